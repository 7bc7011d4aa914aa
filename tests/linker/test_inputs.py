"""Archives, scripts, response files and the search for libraries."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from support.linking import MAIN

CALLER = "int a(void); int main(void) { return a(); }"


@pytest.fixture
def chain(x86):
    """main.o calls a.o, which calls b.o, which returns 5. Nothing needs idle.o."""
    x86.compile("main.c", CALLER)
    x86.compile("a.c", "int b(void); int a(void) { return b(); }", "-fPIC")
    x86.compile("b.c", "int b(void) { return 5; }", "-fPIC")
    x86.compile("idle.c", "int idle;")
    return x86


@pytest.mark.parametrize("mode", ["rc", "rcS", "rcT", "rcST"])
def test_archives(chain, mode):
    Path("sub").mkdir()
    os.rename("b.o", "a member with a very long näme.o")
    Path("notes.txt").write_text("odd")
    chain.tool(f"ar {mode} sub/libx.a 'a member with a very long näme.o' notes.txt idle.o a.o")
    Path("sub/libempty.a").write_bytes(b"!<arch>\n")
    for line in ("main.o sub/libx.a", "-Lsub -lx -lempty main.o", "main.o -Lsub -l:libx.a -lx"):
        out = chain.link(line)
        out.run(status=5)
        assert "idle" not in out.symbols


def test_thin_archives_within_thin_archives(chain):
    Path("sub").mkdir()
    chain.tool("ar rcT sub/inner.a b.o")
    chain.tool("ar rc sub/plain.a a.o")
    chain.tool("ar rcT outer.a sub/inner.a sub/plain.a")
    chain.link("main.o outer.a").run(status=5)


def test_members_may_share_a_name(chain):
    for name in "ab":
        shutil.copy(f"{name}.o", "same.o")
        chain.tool("ar q libx.a same.o")
    chain.link("main.o -lx").run(status=5)


def test_whole_archives_groups_and_lazy_objects(chain):
    chain.tool("ar rc liba.a a.o idle.o")
    chain.tool("ar rc libb.a b.o")
    assert "idle" in chain.link("main.o -Wl,--whole-archive -la -Wl,--no-whole-archive -lb").symbols
    assert "idle" in chain.link("main.o -la -lb -u idle").symbols
    assert "idle" in chain.link("main.o -la -lb -Wl,--require-defined=idle,--gc-sections").symbols
    chain.link("main.o -Wl,--start-group -lb -la -Wl,--end-group -u nothing").run(status=5)
    chain.refuse("main.o -la -lb -Wl,--require-defined=nothing", "nothing")
    out = chain.link("main.o -Wl,--start-lib b.o idle.o a.o -Wl,--end-lib")
    assert "idle" not in out.symbols
    out.run(status=5)


def test_an_archive_named_twice_and_once_whole(chain):
    chain.tool("ar rc liba.a a.o b.o idle.o")
    whole = "-Wl,--whole-archive -la -Wl,--no-whole-archive"
    chain.link(f"main.o {whole} -la").run(status=5)
    assert "idle" in chain.link(f"-la {whole} main.o").symbols
    chain.refuse(f"main.o {whole} {whole}", "duplicate symbol: idle", "name the file only once")


def test_the_first_provider_wins(chain):
    chain.tool("ar rc libfive.a b.o")
    chain.library("six", "int b(void) { return 6; }")
    chain.compile("seven.c", "__attribute__((weak)) int b(void) { return 7; }")
    chain.tool("ar rc libseven.a seven.o")
    for words, status in {
        "-lfive -lsix": 5,
        "-lsix -lfive": 6,
        "-lseven -lfive": 7,
        "seven.o -lfive": 7,
        "-lsix seven.o": 7,
    }.items():
        chain.link(f"main.o a.o {words}").run(status=status)


def test_a_member_is_not_pulled_for_what_an_earlier_one_brings(x86):
    """GNU ld and lld take members one by one, so they find `b` defined and never open the rival."""
    x86.compile("main.c", "int a(void), b(void); int main(void) { return a() + b(); }")
    x86.compile("both.c", "int a(void) { return 1; } int b(void) { return 2; }")
    x86.compile("rival.c", "int b(void) { return 4; } int c(void) { return 8; }")
    x86.tool("ar rc libboth.a both.o")
    x86.tool("ar rc librival.a rival.o")
    x86.link("main.o -lboth -lrival").run(status=3)


def test_what_pulls_in_a_member(x86):
    for name in ("weak", "common", "tentative", "wanted"):
        value = "" if name == "tentative" else "= 1"
        x86.compile(f"{name}.c", f"int {name} {value}; int with_{name} = 1;", "-fcommon")
    x86.tool("ar rc libx.a weak.o common.o tentative.o wanted.o")
    x86.library("user", "extern int wanted; int use(void) { return wanted; }")
    source = """extern int weak __attribute__((weak)); int common, tentative, use(void);
    int main(void) { printf("%d%d%d%d", !!&weak, common, tentative, use()); }"""
    out = x86.program(source, "-luser -lx", "-fcommon")
    assert out.run() == "0101"
    assert {name for name in out.symbols if name.startswith("with_")} == {"with_common", "with_wanted"}


def test_static_and_dynamic_search(chain):
    chain.tool("ar rc libx.a b.o")
    chain.library("x", "int b(void) { return 6; }")
    Path("first").mkdir()
    shutil.copy("libx.a", "first")
    chain.link("main.o a.o -lx").run(status=6)
    chain.link("main.o a.o -Wl,-Bstatic -lx -Wl,-Bdynamic").run(status=5)
    chain.link("main.o a.o -Wl,--push-state,-static -lx -Wl,--pop-state").run(status=5)
    chain.link("-static main.o a.o -lx").run(status=5)
    assert not chain.ld("-shared a.o -lx -Lfirst -L.").needed
    chain.refuse("-static main.o a.o libx.so", "libx.so", "static")


def test_libraries_for_another_machine_are_passed_over(chain, arm):
    for folder in ("arm", "old", "script", "right"):
        Path(folder).mkdir()
    chain.tool("ar rc right/libx.a b.o")
    arm.compile("other.c", "int b;")
    arm.link("-shared other.o", "arm/libx.so")
    arm.tool("ar rc arm/libx.a other.o")
    chain.compile("old.s", ".globl b\nb: ret", "-m32")
    chain.tool("ar rc old/libx.a old.o")
    Path("script/libx.so").write_text("OUTPUT_FORMAT(elf32-i386) GROUP(old/libx.a)")
    status, _, stderr = chain.attempt(chain.line("main.o a.o -Larm -Lold -Lscript -Lright -lx"), "out")
    assert status == 0, stderr


def test_scripts(chain):
    Path("my libs/é").mkdir(parents=True)
    chain.tool("ar rc 'my libs/é/libb.a' b.o")
    chain.library("unused", "int unused;")
    Path("inner").write_text("INPUT(a.o)")
    script = """\ufeff/* a comment */ OUTPUT_FORMAT("elf64-x86-64", "elf64-x86-64", "elf64-x86-64")
    OUTPUT_ARCH(i386:x86-64) SEARCH_DIR("my libs/é")
    GROUP ( inner, -lb AS_NEEDED ( libunused.so ) )
    EXTERN(b) alias = b; number = 1 + 2 * 4K; PROVIDE(a = 1); PROVIDE(spare = 2); HIDDEN(secret = b + 1);
    """
    Path("libscript.so").write_bytes(script.replace("\n", "\r\n").encode())
    for words in ("-lscript", "libscript.so", "-Wl,-T,libscript.so"):
        out = chain.link(f"main.o -Wl,--no-as-needed {words}")
        out.run(status=5)
        symbols = out.symbols
        assert not out.needed and "spare" not in symbols and symbols["number"].value == 8193
        assert symbols["alias"].value == symbols["b"].value == symbols["secret"].value - 1
        assert symbols["secret"].binding == "LOCAL"


def test_entry_and_versions_from_a_script(chain):
    Path("script").write_text("ENTRY(b) VERSION { V1 { global: a; local: *; }; }")
    library = chain.ld("-shared a.o b.o script")
    assert library.exports == {"a@@V1"} and library.entry == library.symbols["b"].value
    out = chain.ld("a.o b.o script -e a")
    assert out.entry == out.symbols["a"].value


def test_a_script_finds_files_beside_it_and_under_the_sysroot(chain):
    Path("root/lib").mkdir(parents=True)
    Path("root/other").mkdir()
    os.rename("a.o", "root/lib/a.o")
    os.rename("b.o", "root/other/b.o")
    Path("root/lib/libx.so").write_text("GROUP(a.o /other/b.o)")
    for words in ("-L=/lib -lx", "'-L$SYSROOT/lib' -lx", "root/lib/libx.so"):
        assert chain.ld(f"-shared --sysroot={Path('root').absolute()} {words}").exports == {"a", "b"}
    Path("outside").write_text("INPUT(=/other/b.o)")
    assert chain.ld("-shared --sysroot=root outside").exports == {"b"}


def test_response_files(chain):
    os.rename("a.o", "it's é.o")
    os.rename("b.o", "b b.o")
    Path("inner").write_bytes('\ufeff"it\'s é.o"\r\nb\\ b.o\r\n'.encode())
    Path("outer").write_text("\n".join(map(shlex.quote, chain.line("main.o -Wl,--HERE"))).replace("--HERE", "@inner"))
    chain.ld("@outer").run(status=5)


def test_a_library_without_section_headers(chain):
    chain.link("-shared a.o b.o", "liba.so")
    image = bytearray(Path("liba.so").read_bytes())
    image[40:48], image[60:64] = bytes(8), bytes(4)
    Path("liba.so").write_bytes(image)
    chain.link("main.o -la").run(status=5)


def test_embedded_data_and_objects_without_symbols(x86):
    Path("text").write_text("abc")
    x86.tool("objcopy -I binary -O elf64-x86-64 text text.o")
    x86.compile("bare.s", ".data\n.long 1")
    x86.tool("strip bare.o")
    source = """extern char _binary_text_start[], _binary_text_end[];
    int main(void) { fwrite(_binary_text_start, 1, _binary_text_end - _binary_text_start, stdout); }"""
    assert x86.program(source, "text.o bare.o").run() == "abc"


def test_fat_lto_objects_link_by_their_machine_code(x86):
    out = x86.program(MAIN, flags="-flto -ffat-lto-objects -g")
    out.run()
    assert not [name for name in out.sections if "lto_" in name]


def test_more_than_65279_sections(x86):
    count = 66000
    pieces = (f'.section s{n},"a"\n.globl v{n}\nv{n}: .long {n}\n' for n in range(count))
    x86.compile("many.s", "".join(pieces))
    source = "extern int v65520, v65521, v65999; int main(void) { return v65999 - v65521 + v65520 - 65990; }"
    out = x86.program(source, "many.o")
    out.run(status=8)
    assert out.header["Number of section headers"] == "0"
    assert out.sections["s65999"].index == int(out.symbols["v65999"].section)
    x86.ld("-r main.o many.o", "partial.o")
    x86.link("partial.o -Wl,--gc-sections").run(status=8)


def test_members_that_nothing_needs_may_be_anything(x86):
    x86.compile("main.c", MAIN)
    x86.compile("slim.c", "int slim;", "-flto")
    x86.compile("bitcode.c", "int bitcode;", "-flto", "clang")
    x86.compile("narrow.s", ".globl narrow\nnarrow: ret", "-m32")
    x86.library("a", "int a;")
    x86.tool("ar rc libx.a main.o slim.o bitcode.o narrow.o liba.so")
    x86.link("-lx").run()


def test_what_clang_adds_for_its_own_linker(x86):
    """A profile's call graph comes with SHT_REL relocations."""
    x86.compile("a.s", ".globl main\nmain: xor %eax, %eax; ret\n.cg_profile main, main, 3\n.addrsig", "", "clang")
    x86.link("a.o").run()
    x86.ld("-r a.o", "partial.o")
    x86.link("partial.o", linker="bfd").run()


def test_a_script_may_have_any_name(x86):
    x86.start()
    Path("s").write_text("INPUT(start.o)")
    x86.ld(f"s {os.devnull}").run()


def test_binary_input(shop):
    Path("sub").mkdir()
    Path("sub/a-b.txt").write_text("abc")
    source = """extern char _binary_sub_a_b_txt_start[], _binary_sub_a_b_txt_end[], _binary_sub_a_b_txt_size[];
    int main(void) {
        assert(_binary_sub_a_b_txt_end - _binary_sub_a_b_txt_start == 3);
        _binary_sub_a_b_txt_start[0] = 'A';
        fwrite(_binary_sub_a_b_txt_start, 1, (long)_binary_sub_a_b_txt_size, stdout);
    }"""
    back = shop.pick("elf64-x86-64", "elf64-littleaarch64")
    assert shop.program(source, f"-Wl,-b,binary,sub/a-b.txt,-b,{back}", "-fPIC").run() == "Abc"
    shop.ld(f"-r --oformat={back} --format=binary sub/a-b.txt", "text.o")
    assert shop.link("-no-pie main.o text.o", linker="bfd").run() == "Abc"


def test_binary_input_alone_is_for_this_machine(x86):
    Path("text").write_text("abc")
    out = x86.ld("-r -b binary text")
    assert out.header["Machine"] == x86.ld("-r -b binary text", "peer", linker="bfd").header["Machine"]


def test_a_library_replaces_a_member_that_nothing_has_asked_for(chain):
    chain.tool("ar rc libfive.a b.o")
    chain.tool("ar rc libuser.a a.o")
    chain.library("six", "int b(void) { return 6; }")
    for linker in ("bfd", "lld", None):
        chain.link("main.o -Wl,--no-as-needed -lfive -lsix -luser", linker=linker).run(status=6)


def test_nostdlib_searches_only_the_folders_of_the_command_line(x86):
    x86.start()
    Path("root/usr/lib").mkdir(parents=True)
    Path("named").mkdir()
    for path in ("root/usr/lib/libdefault.a", "named/libnamed.a"):
        Path(path).write_bytes(b"!<arch>\n")
    Path("script").write_text("SEARCH_DIR(named)")
    for line in ("start.o --sysroot=root -ldefault", "start.o script -lnamed"):
        x86.ld(line)
        x86.refuse(f"-nostdlib {line}", "cannot find -l", driver=None)
    x86.ld("-nostdlib start.o -Lnamed -lnamed")


def test_the_map_lists_discarded_sections_on_request(x86):
    x86.start(rest='.section .text.unused,"ax"\nret')
    line = "start.o --gc-sections -M"
    assert ".text.unused" in x86.ld(f"{line} --print-map-discarded").stdout.partition("Discarded input sections")[2]
    for options in ("", "--print-map-discarded --no-print-map-discarded"):
        assert ".text.unused" not in x86.ld(f"{line} {options}").stdout


def test_capital_v_lists_the_emulations_and_still_links(x86):
    x86.start()
    out = x86.ld("-V start.o")
    out.run()
    emulations = out.stdout.partition("Supported emulations:")[2].split()
    assert {"elf_x86_64", "aarch64linux"} <= set(emulations)
    assert "elf_x86_64" not in x86.ld("-v start.o").stdout

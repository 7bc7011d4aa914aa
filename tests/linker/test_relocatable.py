"""-r, with the result linked on by us and by GNU ld; and --emit-relocs."""

import re

import pytest

from support.linking import HELLO

FIRST = """
static int own = 1; int common, shared = 2; __thread int tls = 3; static __thread int private = 4;
__attribute__((weak)) int weak(void) { return 0; } __attribute__((visibility("hidden"))) int hidden = 5;
__attribute__((constructor(200))) static void early(void) { printf("first "); }
int first(void) { return own++ + private++ + weak(); }
"""
SECOND = """
static int own = 10; int common, first(void); extern int shared, hidden; extern __thread int tls;
int weak(void) { return 20; } void absent(void) __attribute__((weak));
__attribute__((constructor(101))) static void early(void) { printf("second "); }
int main(void) { printf("%d %d %d %d %d %d %d", own++, first(), common, shared, hidden, tls, !absent); }
"""
PRINTED = "second first 10 25 0 2 5 3 1"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O0", "-O2 -g -gz -ffunction-sections -fdata-sections"])
def test_partial_links_link_on(shop, compiler, flags):
    shop.compile("first.c", FIRST, f"-fPIC -fcommon {flags}", compiler)
    shop.compile("second.c", SECOND, f"-fPIC -fcommon {flags}", compiler)
    partial = shop.link("-r first.o second.o", "partial.o")
    assert partial.header["Type"] == "REL" and not partial.segments and partial.lint() == []
    symbols = partial.symbols
    assert symbols["common"].section == "COM" and symbols["printf"].section == "UND"
    assert (symbols["hidden"].binding, symbols["hidden"].visibility) == ("GLOBAL", "HIDDEN")
    assert (symbols["weak"].binding, symbols["absent"].binding) == ("GLOBAL", "WEAK")
    for linker in (None, "bfd"):
        out = shop.link("partial.o -Wl,--gc-sections", linker=linker)
        assert out.run() == PRINTED and out.segment("GNU_STACK").flags == "RW"
        if "-g" in flags:
            assert "second.c:5" in shop.tool(f"addr2line -e out {out.symbols['main'].value:x}")
    shop.ld("-r first.o second.o", "theirs.o", linker="bfd")
    assert shop.link("theirs.o").run() == PRINTED


def test_options_of_a_partial_link(shop):
    shop.compile("first.c", FIRST, "-fPIC -fcommon -g")
    shop.compile("second.c", SECOND, "-fPIC -fcommon -g")
    shop.compile("idle.c", "int idle;")
    shop.tool("ar rc libx.a first.o idle.o")
    for options in ("-d", "-S", "-x", "-s", "--build-id", "--compress-debug-sections=zlib", "--defsym=alias=main"):
        partial = shop.ld(f"-r second.o libx.a {options}", "partial.o")
        assert "idle" not in partial.symbols
        assert (partial.symbols["common"].section == "COM") == (options != "-d")
        assert (".debug_info" in partial.sections) == (options not in ("-S", "-s"))
        assert (".note.gnu.build-id" in partial.sections) == (options == "--build-id")
        if "compress" in options:
            assert "C" in partial.sections[".debug_info"].flags
        if "alias" in options:
            assert partial.symbols["alias"].value == partial.symbols["main"].value
        assert shop.link("partial.o", linker="bfd").run() == PRINTED
    assert shop.ld("-r idle.o -u wanted").symbols["wanted"].section == "UND"
    assert "__wrap_first" in shop.ld("-r second.o --wrap=first").symbols
    shop.refuse("-r first.o first.o", "duplicate symbol", driver=None)
    shop.library("a", "int a;")
    shop.refuse("-r first.o liba.so", "liba.so", driver=None)


def test_a_partial_link_can_collect_garbage(shop):
    shop.compile("a.c", "int dead(void) { return 1; }" + HELLO, "-ffunction-sections -g")
    assert "dead" not in shop.ld("-r --gc-sections -e main a.o", "partial.o").symbols
    assert shop.link("partial.o").run() == "hello\n"


def test_a_partial_link_keeps_marks_on_sections(shop):
    sections = '.section kept,"aR"\nkept_: .byte 1\n.section .gone,"e"\n.byte 1\n.section .empty,"a"\nnothing:'
    shop.compile("a.s", sections)
    shop.start(rest='.section kept,"a"\n.byte 2')
    partial = shop.ld("-r start.o a.o", "partial.o")
    assert "E" in partial.sections[".gone"].flags and "nothing" in partial.symbols
    assert b"\1" in shop.ld("partial.o --gc-sections").contents("kept")
    shop.compile("stack.c", "int stack;", "-Wa,--execstack")
    assert "X" in shop.ld("-r a.o stack.o").sections[".note.GNU-stack"].flags


def test_emitted_relocations_describe_the_output(shop, kind):
    source = """static int own = 1; int shared = 2, *pointers[] = {&own, &shared}; __thread int tls;
    const char *text[] = {"one", "two"}; int dead(void) { return own; }
    __attribute__((noipa)) int helper(void) { return tls; }
    int main(void) { return puts(text[1]) + helper() + *pointers[0] - 5; }"""
    out = shop.program(source, "-Wl,--emit-relocs,--gc-sections", "-O1 -g -ffunction-sections", kind)
    assert out.run() == "two\n"
    for name in (".text", ".eh_frame", ".debug_info"):
        table = out.sections[f".rela{name}"]
        assert (table.info, table.link) == (out.sections[name].index, out.sections[".symtab"].index)
        assert "A" not in table.flags
    main = out.symbols["main"]
    calls = [row for row in out.relocations if row.table == ".rela.text" and row.symbol == "helper"]
    assert len(calls) == 1 and 0 <= calls[0].offset - main.value < main.size
    # Each pointer's relocation, worked out afresh, gives the address that the pointer has.
    listing = out.readelf("-r").partition("'.rela.data'")[2].partition("Relocation section")[0]
    rows = re.findall(r"^(\w{16}) +\w+ R_\w+64 +(\w{16}) \S+ ([-+]) (\w+)", listing, re.M)
    targets = {int(at, 16): int(value, 16) + int(sign + addend, 16) for at, value, sign, addend in rows}
    start = out.symbols["pointers"].value
    assert (targets[start], targets[start + 8]) == (out.symbols["own"].value, out.symbols["shared"].value)
    text = targets[out.symbols["text"].value + 8] - out.sections[".rodata"].address
    assert out.contents(".rodata")[text:].startswith(b"two\0")
    shop.tool("strip out")
    assert out.run() == "two\n"


def test_a_group_goes_with_its_last_member(x86):
    x86.compile("a.s", '.section .debug_macro,"G",%progbits,sign,comdat\n.byte 1')
    assert ".group" in x86.ld("-r a.o").sections
    assert ".group" not in x86.ld("-r -S a.o").sections


def test_a_kept_function_cannot_lose_its_exception_table(x86):
    table = '.section .gcc_except_table.g,"aG",@progbits,g,comdat\n.Ltable: .byte 255, 255, 1, 0'
    x86.compile("first.s", table)
    x86.compile("second.s", f".text\nf: .cfi_startproc; .cfi_lsda 0x1b, .Ltable; ret; .cfi_endproc\n{table}")
    x86.ld("-r second.o first.o")
    for kind in ("-r", "-shared"):
        x86.refuse(f"{kind} first.o second.o", "second.o:(.eh_frame", "discarded", driver=None)

"""What is refused, and what the message says."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from objsmith import ObjsmithError, link
from support.linking import MAIN
from support.tools import need, run


def test_an_undefined_symbol_comes_with_its_users(shop):
    source = "namespace space { void gone(int); } void user() { space::gone(1); } int main() { space::gone(2); }"
    shop.compile("a.cc", source)
    message = shop.refuse("a.o", "error: undefined symbol: space::gone(int)", "a.o", "user()", "main")
    assert message.count("undefined symbol") == 1
    shop.refuse("a.o -Wl,--no-demangle", "_ZN5space4goneEi", "_Z4userv")
    assert shop.refuse("a.o -Wl,--warn-once").count("referenced by") == 1
    shop.tool("ar rc liba.a a.o")
    shop.refuse("-la", "liba.a(a.o)")


@pytest.mark.parametrize(
    ("user", "definer", "phrase"),
    [
        ("a.c:int colour(void); int main(void) { return colour(); }", "b.c:int color;", "'color'"),
        ("a.c:int Total(void); int main(void) { return Total(); }", "b.c:int total;", "'total'"),
        ("a.cc:int f(int); int main() { return f(1); }", "b.c:int f(int x) { return x; }", 'extern "C"'),
        ("a.c:int f(int); int main(void) { return f(1); }", "b.cc:int f(int x) { return x; }", 'extern "C"'),
        ("a.cc:int f(int); int main() { return f(1); }", "b.cc:int f(long x) { return x; }", "f(long)"),
        ("a.c:extern int v; int main(void) { return v; }", "b.c:static int v;", "static"),
        ("a.cc:struct S { virtual void f(); } s; int main() { S t; }", "b.c:", "first virtual function"),
    ],
)
def test_near_misses(x86, user, definer, phrase):
    x86.compile(*user.split(":", 1))
    x86.compile(*definer.split(":", 1))
    x86.refuse("a.o b.o", "undefined symbol", phrase, driver="g++")


def test_many_undefined_symbols_make_a_short_message(x86):
    x86.start("".join(f"call gone{n}; call gone0\n" for n in range(500)))
    message = x86.refuse("start.o", "more symbols", "more times", driver=None)
    assert message.count("\n") < 150


def test_unused_undefined_symbols_are_no_error(shop):
    shop.start(rest=".globl never\n.hidden unseen")
    shop.ld("start.o").run()


def test_a_hidden_reference_needs_its_own_definition(shop):
    shop.library("a", "int v;")
    shop.compile("b.c", '__attribute__((visibility("hidden"))) extern int v; int f(void) { return v; }', "-fPIC")
    shop.refuse("-shared b.o -la", "undefined hidden symbol: v", "b.o")
    shop.library("user", "extern int v; int use(void) { return v; }")
    shop.compile("main.c", '__attribute__((visibility("hidden"))) int v; int use(void); int main(void) { use(); }')
    shop.refuse("main.o -luser", "libuser.so", "main.o", "'v'")


def test_a_duplicate_names_both_files(shop):
    shop.compile("a.cc", "void twice(int) {} int main() {}")
    shop.compile("b.cc", "void twice(int) {}")
    shop.tool("ar rc libb.a b.o")
    shop.refuse("a.o b.o", "duplicate symbol: twice(int)", "a.o", "b.o")
    shop.refuse("a.o -Wl,--whole-archive -lb -Wl,--no-whole-archive", "a.o", "libb.a(b.o)")


def test_a_reference_into_a_discarded_group(shop):
    group = '.section .data.g,"awG",%progbits,g,comdat\nlocal: .long 1\n'
    shop.start(rest=group)
    shop.compile("b.s", group + ".data\n.quad local")
    shop.refuse("start.o b.o", "b.o", "discarded", driver=None)


def test_warnings_that_objects_carry(x86):
    x86.compile("a.s", '.globl old\nold: ret\n.section .gnu.warning.old\n.string "old is unsafe"')
    x86.compile("main.c", "void old(void); int main(void) { old(); }")
    assert "old is unsafe" in x86.link("main.o a.o", warns=True).stderr
    assert ".gnu.warning.old" not in x86.program(MAIN, "a.o").sections


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("-flto", "bitcode"),
        ("--target=i386-linux-gnu", "32-bit"),
        ("--target=aarch64_be-linux-gnu", "big-endian"),
        ("--target=x86_64-apple-darwin", "Mach-O"),
        ("--target=x86_64-windows-msvc", "COFF"),
        ("--target=riscv64-linux-gnu", "x86"),
        ("--target=aarch64-linux-gnu", "aarch64"),
    ],
)
def test_foreign_objects(x86, flags, phrase):
    x86.start("call f")
    Path("other.c").write_text("void f(void) {}")
    run(need("clang", "clang"), "-c", flags, "other.c")
    x86.refuse("start.o other.o", "other.o", phrase, driver=None)
    run(need("llvm-ar", "llvm"), "rc", "--format=gnu", "libother.a", "other.o")
    x86.refuse("start.o libother.a", "libother.a", phrase, driver=None)


def test_slim_lto_objects(x86):
    x86.compile("main.c", MAIN, "-flto")
    x86.refuse("main.o", "main.o", "LTO", "-ffat-lto-objects")
    x86.tool("ar rc liba.a main.o")
    x86.refuse("-la", "main.o", "LTO", "-ffat-lto-objects")


def test_files_that_are_no_input(x86):
    x86.start()
    x86.ld("start.o", "program")
    x86.ld("-pie start.o", "pie")
    x86.tool("ar rc whole.a start.o")
    Path("source.c").write_text("#include <stdio.h>\nint main(void) { return 0; }\n")
    Path("empty.o").touch()
    Path("folder").mkdir()
    Path("noise").write_bytes(bytes(range(256)))
    Path("cut.o").write_bytes(Path("start.o").read_bytes()[:200])
    Path("cut.a").write_bytes(Path("whole.a").read_bytes()[:200])
    for name, phrase in {
        "source.c": "source",
        "empty.o": "empty",
        "folder": "folder",
        "noise": "",
        "cut.o": "",
        "cut.a": "",
        "absent.o": "No such file",
        "program": "program",
        "pie": "program",
    }.items():
        assert phrase in x86.refuse(f"start.o {name}", name, driver=None).replace(name, "", 1)


def test_a_missing_library_lists_the_folders(x86):
    x86.start()
    x86.refuse("start.o -Lone -Ltwo -lnothing", "-lnothing", "one", "two", driver=None)
    x86.library("a", "int a;")
    x86.refuse("start.o -static -L. -la", "-la", driver=None)
    x86.tool("ar rcT thin.a a.o")
    os.remove("a.o")
    x86.refuse("start.o -u a thin.a", "thin.a", "a.o", driver=None)
    x86.refuse("", "no input", driver=None)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--icf=all", "--icf"),
        ("--gdb-index", "gdb-add-index"),
        ("-m elf_i386", "elf_i386"),
        ("-m aarch64linux", "start.o"),
        ("--oformat=binary", "binary"),
        ("-T sections", "SECTIONS"),
        ("memory", "MEMORY"),
        ("loop", "loop"),
        ("--no-such-option", "--no-such-option"),
        ("-z nonsense", "nonsense"),
    ],
)
def test_what_is_left_out_is_refused_by_name(x86, words, phrase):
    x86.start()
    Path("sections").write_text("SECTIONS { .text : { *(.text) } }")
    Path("memory").write_text("MEMORY { rom : ORIGIN = 0, LENGTH = 1K }")
    Path("loop").write_text("INPUT(loop)")
    x86.refuse(f"start.o {words}", phrase, driver=None)


def test_bad_outputs(x86):
    x86.start()
    Path("folder").mkdir()
    shutil.copy("start.o", "before")
    os.link("start.o", "alias.o")
    for output, phrase in {
        "absent/out": "No such file",
        "folder": "folder",
        "start.o": "input",
        "./alias.o": "input",
        "/dev/full": "No space",
    }.items():
        status, _, stderr = x86.attempt("start.o", output)
        assert status == 1 and phrase in stderr and (output in stderr or phrase == "input")
    assert Path("start.o").read_bytes() == Path("before").read_bytes()


def test_errors_name_the_source_line(shop):
    source = "int gone(void);\nint main(void) {\n  return gone();\n}"
    shop.compile("user.c", source, "-g")
    shop.refuse("user.o", "user.c:3")
    shop.compile("user.c", source)
    shop.refuse("user.o", "user.c")


def test_a_local_symbol_that_is_never_defined(x86):
    x86.compile("a.s", ".globl _start\n_start: jmp helper\n.local helper", compiler="clang")
    x86.refuse("a.o", "'helper' refers to a symbol that lies in no code or data", driver=None)


def test_a_program_tells_faults_apart_by_code(x86):
    def first_fault(*inputs, **options):
        with pytest.raises(ObjsmithError) as raised:
            link(inputs, **options)
        return raised.value.diagnostics[0]

    x86.compile("main.c", "int absent(void); int main(void) { return absent(); }")
    fault = first_fault("main.o")
    assert (fault.code, fault.values["symbol"]) == ("undefined-symbol", b"absent")
    assert {pickle.loads(pickle.dumps(fault))} == {fault}
    assert first_fault("main.o", "main.o").code == "duplicate-symbol"
    assert first_fault("missing.o").code == "file"

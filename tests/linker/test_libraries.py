"""What the libraries of a link need from the program, from archives and from each other."""

from pathlib import Path

CALLS_A = "int a(void); int main(void) { return a(); }"
A_CALLS_B = "int b(void); int a(void) { return b(); }"
B_CALLS_C = "int c(void); int b(void) { return c(); }"


def test_a_dropped_library_that_still_loads_sees_the_program(x86):
    x86.library("b", "int hook(void) { return 1; } int b(void) { return hook(); }")
    x86.library("a", A_CALLS_B, "-lb")
    program = x86.program(f"int hook(void) {{ return 0; }} {CALLS_A}", "-Wl,--as-needed -la -lb")
    assert program.needed == ["liba.so"]
    program.run()


def test_a_chain_of_libraries_that_do_not_name_what_they_use(x86):
    x86.library("c1", "int c(void) { return 0; }")
    x86.tool("ar rc libc2.a c1.o")
    x86.library("b", B_CALLS_C)
    x86.library("a", A_CALLS_B)
    x86.program(CALLS_A, "-Wl,--as-needed -la -lb -lc2").run()
    x86.library("a", A_CALLS_B, "-lb")
    x86.program(CALLS_A, "-Wl,--as-needed -la -lb -lc1").run()


def test_a_versioned_reference_pulls_no_archive_member(x86):
    Path("versions").write_text("V1 { global: b; };")
    x86.library("b", "int b(void) { return 0; }", "-Wl,--version-script=versions")
    x86.library("a", A_CALLS_B, "-lb")
    x86.compile("other.c", "int b(void) { return 7; }")
    x86.tool("ar rc libother.a other.o")
    x86.program(CALLS_A, "-la -lother -Wl,-rpath-link,.").run()


def test_a_dependency_is_found_through_the_loaders_path(x86, monkeypatch):
    x86.library("b", B_CALLS_C)
    x86.library("a", A_CALLS_B, "-lb")
    Path("far").mkdir()
    Path("libb.so").rename("far/libb.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", "far")
    x86.program(f"int c(void) {{ return 0; }} {CALLS_A}", "-la").run(LD_LIBRARY_PATH=".:far")


def test_a_resolver_finds_its_librarys_got_filled(x86):
    source = """int mode = 1; static int right(void) { return 0; } static int wrong(void) { return 9; }
        static void *pick(void) { return mode ? right : wrong; }
        int f(void) __attribute__((ifunc("pick"))); int (*pointer)(void) = f;"""
    x86.library("a", source)
    x86.program("extern int (*pointer)(void); int main(void) { return pointer(); }", "-la").run()

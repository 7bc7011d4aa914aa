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


def test_a_programs_variable_does_not_replace_a_librarys_versioned_function(shop):
    shop.library("a", "#include <time.h>\nint a(void) { return time(0) <= 0; }")
    program = shop.program(f"int time = -1; {CALLS_A}", "-la", "-fno-builtin")
    assert "time" not in program.exports
    program.run()


def test_a_programs_section_bounds_come_before_a_librarys(x86):
    entry = 'static int entry __attribute__((used, section("table"))) = {}; extern int __start_table[];'
    x86.library("a", entry.format(1) + "int a(void) { return *__start_table; }")
    x86.library("b", "extern int __start_table[]; int b(void) { return *__start_table; }")
    main = entry.format(2) + "int a(void), b(void); int main(void) { return 10 * a() + b(); }"
    x86.program(main, "-la -lb").run(status=12)


def test_symbolic_binding_spares_the_dynamic_lists_data(shop):
    shop.library("a", "int value = 1; int a(void) { return value; }", "-Wl,-Bsymbolic,--dynamic-list-data")
    shop.program(f"int value = 0; {CALLS_A}", "-la").run()


def test_a_librarys_auditor_becomes_the_programs(x86):
    x86.library("a", "int a(void) { return 0; }", "-Wl,--audit=watch.so")
    assert x86.program(CALLS_A, "-la -Wl,--depaudit=own.so").dynamic["DEPAUDIT"] == ["own.so:watch.so"]


def test_an_object_warns_of_a_librarys_function(x86):
    x86.library("a", "int a(void) { return 0; }")
    x86.compile("note.s", '.section .gnu.warning.a\n.string "a is old"')
    x86.compile("main.c", CALLS_A)
    assert "a is old" in x86.link("main.o note.o -la", warns=True).stderr


def test_a_library_that_needs_a_newer_version_of_another(x86):
    def build_b(version):
        Path("versions").write_text(version + " { global: b; };")
        x86.library("b", "int b(void) { return 0; }", "-Wl,--version-script=versions")

    build_b("V2")
    x86.library("a", A_CALLS_B, "-lb")
    x86.program(CALLS_A, "-la -Wl,-rpath-link,.").run()
    build_b("V1")
    x86.refuse("main.o -la -Wl,-rpath-link,.", "liba.so: it needs the version V2, which ./libb.so does not have")
    x86.link("main.o -la -Wl,-rpath-link,.,--allow-shlib-undefined")


def test_a_dependency_is_found_through_ld_so_conf(x86):
    for folder in ("root/etc/conf.d", "root/opt"):
        Path(folder).mkdir(parents=True)
    Path("root/etc/ld.so.conf").write_text("# folders\ninclude conf.d/*.conf\ninclude /etc/ld.so.conf\n")
    Path("root/etc/conf.d/opt.conf").write_text("/opt  # ours\n")
    x86.library("b", B_CALLS_C, "-nostdlib")
    x86.library("a", A_CALLS_B, "-nostdlib -lb")
    Path("libb.so").rename("root/opt/libb.so")
    x86.start("call a", ".globl c\nc: ret")
    assert "c" in x86.ld("--sysroot=root -pie start.o liba.so").exports

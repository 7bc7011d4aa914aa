"""Symbol versions, needed and defined."""

from pathlib import Path

import pytest

from support.linking import MAIN

TWO_VERSIONS = """
int old(void) { return 1; } int new(void) { return 2; }
__asm__(".symver old, f@V1; .symver new, f@@V2");
int f(void); int inside(void) { return f(); }
"""
SCRIPT = "V1 { local: old; new; }; V2 { inside; } V1;"


def versioned(shop, source, script, options=""):
    Path("script").write_text(script)
    return shop.library("a", source, f"-Wl,--version-script=script {options}")


def test_imports_get_the_default_version(shop):
    source = 'int main(void) { return strcmp(realpath("/", 0), "/"); }'
    out = shop.program(source)
    out.run()
    assert shop.pick("realpath@GLIBC_2.3", "realpath@GLIBC_2.17") in out.dynamic_symbols


@pytest.mark.parametrize("options", ["", "-Wl,--gc-sections,--hash-style=sysv"])
def test_old_and_new_versions(shop, options):
    library = versioned(shop, TWO_VERSIONS, SCRIPT, options)
    assert library.exports == {"f@V1", "f@@V2", "inside@@V2"}
    assert "Parent 1: V1" in library.readelf("-V")
    source = """int f(void), first(void), second(void), inside(void);
    __asm__(".symver first, f@V1; .symver second, f@V2");
    int main(void) { printf("%d%d%d%d", first(), second(), f(), inside()); }"""
    assert shop.program(source, "-la").run() == "1222"
    assert shop.link("main.o -la", linker="bfd").run() == "1222"
    # The same names resolve among objects and from an archive.
    shop.tool("ar rc static.a a.o")
    assert shop.link("main.o static.a").run() == "1222"
    shop.ld("-r a.o", "partial.o")
    assert shop.link(f"-shared partial.o -Wl,--version-script=script {options}").exports == library.exports


def test_a_hidden_version_meets_no_plain_reference(shop):
    versioned(shop, 'int old(void) { return 1; } __asm__(".symver old, f@V1");', "V1 {};")
    shop.compile("main.c", "int f(void); int main(void) { return f(); }")
    shop.refuse("main.o -la", "undefined symbol: f")
    shop.compile("other.c", 'int g(void); __asm__(".symver g, f@V9"); int main(void) { return g(); }')
    shop.refuse("other.o -la", "f@V9")


def test_copies_of_versioned_data(shop):
    source = 'int old = 1, new = 2; __asm__(".symver old, v@V1; .symver new, v@@V2");'
    versioned(shop, source, "V1 { local: old; new; }; V2 {};")
    source = 'extern int v, first; __asm__(".symver first, v@V1"); int main(void) { return first * 10 + v; }'
    shop.program(source, "-la", kind="no-pie").run(status=12)


@pytest.mark.parametrize(
    "script",
    [
        "{ global: foo*; local: *; };",
        "{ local: foo1; };",
        "A { foo1; }; B { foo*; } A; C { *; } B;",
        "A { global: *; local: foo?; };",
        "A { global: f*; local: foo2; }; B { global: bar; local: *; };",
        "A { foo[12]; }; B { foo[!1]; };",
        'A { global: extern "C++" { space::*; "top(int)"; }; local: *; };',
        'A { extern "C" { bar; }; extern "C++" { foo1; }; missing; };',
        "A { foo*; }; B { f*; }; # comment\n/* and another */",
        "A {};",
    ],
)
def test_scripts_agree_with_gnu_ld(x86, script):
    source = """extern "C" { int foo1, foo2, foo3, bar; } void top(int) {} void top(char) {}
    namespace space { int v; void f() {} }"""
    x86.compile("a.cc", source, "-fPIC")
    Path("script").write_text(script)
    line = "-shared a.o -Wl,--version-script=script"
    assert x86.link(line).exports == x86.link(line, "peer", linker="bfd").exports


@pytest.mark.parametrize(
    ("directives", "script"),
    [
        (".symver f, f@V1", "V1 {};"),
        (".symver f, f@V1", "V1 { f; };"),
        (".symver f, g@@@V1", "V1 {};"),
        (".symver f, g@V1; .symver f, g@@V2", "V1 {}; V2 {};"),
        (".symver f, g@V1, remove", "V1 {};"),
        (".symver f, g@@V1", "V1 { global: g; local: *; };"),
        (".symver f, g@V1", "V1 { global: g; }; V2 { local: *; };"),
        (".symver f, g@@V1", "V1 { local: g; };"),
        (".symver f, g@@V1; .hidden f", "V1 {};"),
        (".symver f, g@V1; .weak f", "V1 {};"),
        (".symver f, f@", "V1 {};"),
    ],
)
def test_symver_agrees_with_gnu_ld(x86, directives, script):
    x86.compile("a.s", f".globl f\n.type f, @function\nf: ret\n{directives}")
    Path("script").write_text(script)
    line = "-shared a.o --version-script=script"
    assert x86.ld(line).exports == x86.ld(line, "peer", linker="bfd").exports


def test_local_symbols_are_bound_and_collected(shop):
    source = "int helper(void) { return 1; } int idle(void) { return 0; } int api(void) { return helper(); }"
    Path("script").write_text("{ global: api; local: *; };")
    library = shop.library("a", source, "-Wl,--version-script=script,--gc-sections", "-ffunction-sections")
    assert not library.relocation_types("helper") and "idle" not in library.symbols
    assert library.symbols["helper"].binding == "LOCAL"


def test_versions_in_a_program(shop):
    Path("script").write_text("V1 { global: shown; local: *; };")
    out = shop.program(f"int shown, other; {MAIN}", "-rdynamic -Wl,--version-script=script")
    assert out.exports == {"shown@@V1"}
    out.run()


def test_a_program_overrides_a_versioned_symbol(shop):
    versioned(shop, "int f(void) { return 1; } int g(void) { return f(); }", "V1 { *; };")
    shop.program("int g(void); int f(void) { return 2; } int main(void) { return g(); }", "-la").run(status=2)


def test_default_symver(shop):
    library = shop.library("a", "int f(void) { return 3; }", "-Wl,--default-symver,-soname,liba.so")
    assert library.exports == {"f@@liba.so"}
    shop.program("int f(void); int main(void) { return f(); }", "-la").run(status=3)


def test_version_mistakes(x86):
    versioned(x86, "int f;", "V1 { f; missing; };", "-Wl,--undefined-version")
    x86.refuse("-shared a.o -Wl,--version-script=script,--no-undefined-version", "missing", "script")
    x86.compile("b.c", TWO_VERSIONS, "-fPIC")
    x86.refuse("-shared b.o -Wl,--version-script=script", "b.o", "V2")
    x86.compile("c.c", 'int other(void) { return 0; } __asm__(".symver other, f@@V1");', "-fPIC")
    Path("script").write_text(SCRIPT)
    x86.refuse("-shared b.o c.o -Wl,--version-script=script", "b.o", "c.o")


def test_a_library_uses_the_programs_copy_of_a_variable_that_has_only_an_old_version(shop):
    Path("script").write_text("V1 { global: x; set; local: *; };")
    source = 'int x = 1; __asm__(".symver x, x@V1"); void set(void) { x = 0; }'
    shop.library("a", source, "-Wl,--version-script=script")
    main = 'extern int x; __asm__(".symver x, x@V1"); void set(void); int main(void) { set(); return x; }'
    shop.program(main, "-la", kind="no-pie").run()


def test_the_base_version_can_be_named(x86):
    Path("script").write_text("V1 { global: f; };")
    source = """int old(void) { return 1; } int new(void) { return 2; }
        __asm__(".symver old, f@; .symver new, f@@V1");"""
    library = x86.library("a", source, "-Wl,--version-script=script")
    assert "f@@V1" in library.symbols
    main = 'int old(void), f(void); __asm__(".symver old, f@"); int main(void) { return 10 * old() + f(); }'
    x86.program(main, "-la").run(status=12)


def test_a_script_can_define_a_versioned_name(x86):
    Path("script").write_text('VERSION { V1 {}; V2 { global: f; } V1; }\n"f@V1" = old;')
    library = x86.library("a", "int old(void) { return 1; } int f(void) { return 2; }", "script")
    assert library.dynamic_symbols["f@V1"].value == library.dynamic_symbols["old"].value
    assert "f@@V2" in library.exports


def test_a_bracket_may_hold_an_escaped_bracket(x86):
    Path("script").write_text(r"{ global: f[^\]b]; local: *; };")
    assert x86.library("a", "int fa = 1, fb = 2;", "-Wl,--version-script=script").exports == {"fa"}


def test_a_name_that_is_not_exported_needs_no_version(x86):
    x86.compile("a.c", TWO_VERSIONS, "-fPIC")
    x86.tool("ar rc liba.a a.o")
    library = x86.library("b", "int f(void); int g(void) { return f(); }", "-la -Wl,--exclude-libs=ALL")
    assert library.exports == {"g"}


def test_wrap_leaves_a_versioned_reference_alone(x86):
    x86.compile("f.c", 'int f_1(void) { return 1; } __asm__(".symver f_1, f@@V1"); int __wrap_f(void) { return 2; }')
    Path("versions").write_text("V1 { global: f; };")
    source = """int f(void), exact(void); __asm__(".symver exact, f@V1");
        int main(void) { printf("%d %d", f(), exact()); }"""
    assert x86.program(source, "f.o -Wl,--wrap=f,--version-script=versions").run() == "2 1"

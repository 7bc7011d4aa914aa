"""Which definition a name gets, and the symbols that the linker defines."""

from pathlib import Path

import pytest

from support.linking import MAIN, PROGRAMS


def test_strong_beats_common_beats_weak(shop):
    weak = "__attribute__((weak))"
    shop.compile("a.c", f"{weak} int x = 1, y = 1, z = 1; int w;", "-fcommon")
    shop.compile("b.c", f"int x = 2, y; {weak} int z = 2; int w = 4;", "-fcommon")
    shop.compile("main.c", 'extern int x, y, z, w; int main(void) { printf("%d%d%d%d", x, y, z, w); }')
    assert shop.link("main.o a.o b.o").run() == "2014"
    assert shop.link("main.o b.o a.o").run() == "2024"


def test_commons_take_the_largest_size_and_alignment(shop):
    shop.compile("a.s", ".comm pad, 1, 1\n.comm c, 4, 4096\n.comm after, 4, 4")
    shop.compile("b.s", ".comm c, 100, 4")
    out = shop.program("extern char c[]; int main(void) { return c[99]; }", "a.o b.o")
    out.run()
    symbol = out.symbols["c"]
    assert (symbol.size, symbol.value % 4096, symbol.type) == (100, 0, "OBJECT")
    assert not symbol.value <= out.symbols["after"].value < symbol.value + 100
    assert "c" in shop.link("main.o a.o b.o -Wl,--warn-common", warns=True).stderr
    shop.refuse("main.o a.o b.o -Wl,--warn-common,--fatal-warnings", "a.o", "b.o")


def test_common_symbols_of_their_own_type(x86):
    x86.compile("a.c", "int c;", "-fcommon -fPIC -Wa,--elf-stt-common=yes")
    assert x86.link("-shared a.o", "liba.so").dynamic_symbols["c"].type == "OBJECT"
    x86.program("extern int c; int main(void) { return c; }", "-la", kind="no-pie").run()


def test_a_common_symbol_and_a_librarys_definition(shop):
    shop.library("a", "int v[400] = {1}; int *fill(void) { return memset(v, -1, sizeof v); }")
    source = "int v[1], a, z, *fill(void); int main(void) { assert(fill() == v); return a || z; }"
    out = shop.program(source, "-la", "-fcommon")
    out.run()
    assert out.dynamic_symbols["v"].size == 1600 or out.dynamic_symbols["v"].section == "UND"


@pytest.mark.parametrize("flags", ["", "-fPIC", "-fno-plt"])
def test_undefined_weak_symbols_are_null(shop, kind, flags):
    source = """
    #define WEAK __attribute__((weak))
    #define HIDDEN __attribute__((weak, visibility("hidden")))
    extern int data WEAK, secret HIDDEN;
    void code(void) WEAK, private(void) HIDDEN;
    void *table[] = {&data, code, &secret, private};
    int main(void) {
        if (code) code();
        if (private) private();
        return &data || &secret || table[0] || table[1] || table[2] || table[3];
    }"""
    shop.program(source, flags=f"-O2 {flags}", kind=kind).run()


def test_undefined_weak_symbols_can_be_met_at_load_time(shop):
    shop.library("late", "int late(void) { return 5; }")
    source = "int late(void) __attribute__((weak)); int main(void) { return late ? late() : 1; }"
    shop.compile("main.c", source, "-fPIC")
    preload = {"LD_PRELOAD": "liblate.so"}
    for options in ("-pie", "-no-pie -Wl,-z,dynamic-undefined-weak"):
        out = shop.link(f"main.o {options}")
        assert out.dynamic_symbols["late"].binding == "WEAK"
        out.run(status=5, **preload)
    out = shop.link("main.o -Wl,-z,nodynamic-undefined-weak")
    assert "late" not in out.dynamic_symbols
    out.run(status=1, **preload)


@pytest.mark.parametrize("options", ["-shared", "-pie --no-dynamic-linker"])
def test_distance_to_an_undefined_weak_symbol_behind_a_test(shop, options):
    """Hand-written code tests the GOT's slot, and only then uses the distance."""
    body = shop.pick(
        "cmpq $0, w@GOTPCREL(%rip); je 1f; lea w(%rip), %rax; call w\n1:",
        "adrp x1, :got:w; ldr x1, [x1, :got_lo12:w]; cbz x1, 1f; adrp x0, w; add x0, x0, :lo12:w; bl w\n1:",
    )
    shop.start(body, ".weak w\n.hidden w")
    out = shop.ld(f"start.o {options}")
    if "no-dynamic" in options:
        out.run()


def test_absolute_symbols_do_not_move(shop, kind):
    shop.compile("a.s", ".globl small, large, zero\nsmall = 0x1234\nlarge = 0x123456789a\nzero = 0")
    source = """extern char small[], large[], zero[], given[];
    char *table[] = {small, large + 1, zero, given};
    int main(void) { printf("%p %p %p %p %p %p %p", small, large, given, table[0], table[1], table[2], table[3]); }"""
    shop.compile("main.c", source, "-fPIC")
    out = shop.link(f"{PROGRAMS[kind][1]} main.o a.o -Wl,--defsym=given=0x77")
    assert out.run() == "0x1234 0x123456789a 0x77 0x1234 0x123456789b (nil) 0x77"
    assert out.symbols["large"].section == out.symbols["given"].section == "ABS"


def test_absolute_symbols_of_a_library(shop):
    shop.compile("a.s", ".globl number\n.type number, %object\nnumber = 0x1234")
    shop.link("-shared a.o", "liba.so")
    source = 'extern char number[]; char *p = number; int main(void) { printf("%p %p", number, p); }'
    assert shop.program(source, "-la", "-fPIC").run() == "0x1234 0x1234"


def test_visibility(shop):
    source = """
    #define IS(what) __attribute__((visibility(what), noipa))
    IS("default") int open_(void) { return 1; }
    IS("protected") int guarded(void) { return 1; }
    IS("hidden") int hidden(void) { return 1; }
    IS("internal") int internal(void) { return 1; }
    int narrowed(void) { return 1; }
    void show(void) { printf("%d%d%d%d%d", open_(), guarded(), hidden(), internal(), narrowed()); }"""
    shop.compile("b.s", ".hidden narrowed\n.data\n.quad narrowed")
    library = shop.library("a", source, "b.o")
    assert library.exports == {"open_", "guarded", "show"}
    assert library.dynamic_symbols["guarded"].visibility == "PROTECTED"
    assert library.symbols["hidden"].binding == library.symbols["narrowed"].binding == "LOCAL"
    rivals = "".join(
        f"int {name}(void) {{ return 2; }}" for name in ("open_", "guarded", "hidden", "internal", "narrowed")
    )
    out = shop.program(rivals + "void show(void); int main(void) { show(); }", "-la")
    assert out.run() == "21111"
    assert "open_" in out.exports and not {"hidden", "main"} & out.exports


def test_comdat_keeps_the_first_group(shop):
    for name, value in (("a", 1), ("b", 2)):
        shop.compile(
            f"{name}.s",
            f"""
            .section .data.v,"awG",%progbits,signature,comdat
            .globl v; v: .long {value}
            .section set,"aG",%progbits,signature,comdat
            .byte {value}
            .section set,"aG",%progbits,plain
            .byte {value + 2}
            .section .gnu.linkonce.d.old,"aw"
            .globl old; old: .long {value}
            .section .rodata.{name},"aG",%progbits,.rodata.{name},comdat
            .globl {name}; {name}: .long {value}""",
        )
    source = """extern int v, old, a, b; extern char __start_set[], __stop_set[];
    int main(void) {
        printf("%d %d %d %d ", v, old, a, b);
        for (char *p = __start_set; p < __stop_set; p++) putchar('0' + *p);
    }"""
    assert shop.program(source, "a.o b.o").run() == "1 1 1 2 134"
    assert shop.link("main.o b.o a.o").run() == "2 2 1 2 243"


def test_linker_defined_symbols(shop, kind):
    source = r"""
    #include <link.h>
    extern char __executable_start[], etext[], _etext[], __etext[], edata[], _edata[], __bss_start[], end[], _end[];
    extern ElfW(Ehdr) __ehdr_start;
    extern void (*__init_array_start[])(), (*__init_array_end[])(), (*__fini_array_start[])(),
        (*__fini_array_end[])(), (*__preinit_array_start[])(), (*__preinit_array_end[])();
    extern int __start_set[], __stop_set[], __start_none[] __attribute__((weak));
    extern char _DYNAMIC_[] __asm__("_DYNAMIC") __attribute__((weak));
    __attribute__((section("set"), used)) static int one = 1, two = 2;
    int data = 1, zero;
    #define RISE(a, b) assert((uintptr_t)(a) <= (uintptr_t)(b))
    #define SAME(a, b) RISE(a, b); RISE(b, a)
    int main(void) {
        assert(!memcmp(__ehdr_start.e_ident, "\177ELF", 4));
        SAME(__executable_start, &__ehdr_start); SAME(etext, _etext); SAME(etext, __etext);
        SAME(edata, _edata); SAME(end, _end);
        RISE(__executable_start, main); RISE(main, etext); RISE(etext, &data); RISE(&data + 1, edata);
        RISE(edata, __bss_start); RISE(__bss_start, &zero); RISE(&zero + 1, end);
        SAME(__preinit_array_start, __preinit_array_end);
        RISE(__init_array_start + 1, __init_array_end); RISE(__fini_array_start + 1, __fini_array_end);
        assert(__stop_set - __start_set == 2 && __start_set[0] + __start_set[1] == 3 && !__start_none);
        return !_DYNAMIC_;
    }"""
    shop.program(source, "-Wl,--gc-sections", kind=kind).run(status=int(kind == "static"))


def test_a_program_may_use_the_linkers_names(shop):
    source = """int end = 1, etext = 2, edata = 3, __start_set = 4; __attribute__((section("set"))) int member;
    int main(void) { return end + etext + edata + __start_set; }"""
    shop.program(source).run(status=10)


def test_a_library_may_use_symbols_that_the_programs_link_defines(shop):
    source = """extern char __start_set[], __stop_set[], given[];
    long size(void) { return __stop_set - __start_set + (long)given; }"""
    shop.library("a", source)
    source = """__attribute__((section("set"))) char bytes[5] = {1};
    long size(void); int main(void) { return size(); }"""
    shop.program(source, "-la -Wl,--defsym=given=16").run(status=21)


def test_each_library_has_its_own_section_bounds(shop):
    source = """extern char __start_set[], __stop_set[];
    __attribute__((section("set"), used)) static char bytes[N] = {1};
    int NAME(void) { return __stop_set - __start_set; }"""
    shop.library("a", source, flags="-DN=3 -DNAME=inside")
    source += "int inside(void); int main(void) { return inside() * 10 + own(); }"
    shop.program(source, "-la -rdynamic", "-DN=5 -DNAME=own").run(status=35)


def test_wrap(shop):
    shop.compile("a.c", "int f(void) { return 1; } int near(void) { return f(); }")
    shop.compile("w.c", "int __real_f(void); int __wrap_f(void) { return 10 + __real_f(); }")
    shop.tool("ar rc libw.a w.o a.o")
    source = """int f(void), __real_atoi(const char *), (*pointer)(void) = f;
    int __wrap_atoi(const char *text) { return 100 + __real_atoi(text); }
    int main(void) { printf("%d %d %d", f(), pointer(), atoi("5")); }"""
    options = "-Wl,--wrap=f,-wrap,atoi,--wrap=unused,--gc-sections"
    assert shop.program(source, f"-lw {options}").run() == "11 11 105"
    shop.compile("near.c", "int near(void); int main(void) { return near(); }")
    shop.link("near.o -lw -Wl,--wrap=f").run(status=1)
    shop.refuse("main.o a.o -Wl,--wrap=f,--wrap=atoi", "undefined symbol: __wrap_f")


def test_defsym(shop, kind):
    shop.compile("a.c", "int table[] = {1, 2, 3}; int real(void) { return 4; }", "-ffunction-sections")
    shop.tool("ar rc liba.a a.o")
    source = """extern int third, chained, overridden; int alias(void);
    int main(void) { printf("%d %d %d", third, chained, alias()); }"""
    options = "--defsym=third=table+8,--defsym,alias=real,--defsym=chained=third-4,--gc-sections"
    assert shop.program(source, f"-la -Wl,{options}", kind=kind).run() == "3 2 4"


def test_defsym_overrides_and_fails_clearly(shop):
    shop.compile("a.c", "int f(void) { return 1; } int g(void) { return 2; }")
    shop.program("int f(void); int main(void) { return f(); }", "a.o -Wl,--defsym=f=g").run(status=2)
    shop.refuse("main.o -Wl,--defsym=f=missing", "missing")
    shop.refuse("main.o -Wl,--defsym=f=g,--defsym=g=f", "depends on itself")


def test_defsym_of_a_librarys_function(shop):
    shop.compile("main.c", 'int say(const char *); int main(void) { say("hi"); }')
    status, _, stderr = shop.attempt(shop.line("main.o -Wl,--defsym=say=puts"), "out")
    assert status == 1 and "puts" in stderr


def test_entry_point(shop):
    shop.start(rest='.section .text.other,"ax"\n.globl other\nother: nop')
    shop.tool("ar rc liba.a start.o")
    for line in ("start.o -e other", "--entry=other liba.a --gc-sections", "-shared start.o -eother"):
        out = shop.ld(line)
        assert out.entry == out.symbols["other"].value
    assert shop.ld("start.o -e 0x1234").entry == 0x1234
    shop.refuse("start.o -e missing", "entry", "missing", driver=None)
    shop.compile("a.s", "nop")
    out = shop.ld("a.o", warns=True)
    assert "_start" in out.stderr and out.entry == out.sections[".text"].address


def test_multiple_definitions_on_request(shop):
    shop.compile("a.c", "int v = 1;")
    shop.compile("b.c", "int v = 2;")
    shop.program("extern int v; int main(void) { return v; }", "a.o b.o -Wl,-z,muldefs").run(status=1)
    shop.link("main.o b.o a.o -Wl,--allow-multiple-definition").run(status=2)


def test_stripping_and_discarding(shop):
    shop.compile("a.s", ".data\nlocal: .long 0\n.Ltemporary: .long 0\n.globl g\ng: .long 0", "-Wa,-L")
    shop.compile("main.c", MAIN, "-g")
    names = {"local", ".Ltemporary", "g", "main.c"}
    for option, kept in {
        "-X": names - {".Ltemporary"},
        "--discard-none": names,
        "-x": {"g"},
        "-S": shop.pick(names, names - {".Ltemporary"}),  # gcc passes -X on AArch64
        "-s": set(),
    }.items():
        out = shop.link(f"main.o a.o -Wl,{option}")
        assert names & set(out.symbols) == kept, option
        assert (".debug_info" in out.sections) == (option not in ("-S", "-s"))
        assert (".symtab" in out.sections) == (option != "-s")
        out.run()


def test_names_need_not_be_utf8(shop):
    Path("a.s").write_bytes(b'.data\n.globl "caf\xe9 x"\n.type "caf\xe9 x", %object\n"caf\xe9 x": .long 7\n')
    Path("b.s").write_bytes(b'.data\n.globl pointer\npointer: .quad "caf\xe9 x"\n')
    shop.tool("as a.s -o a.o")
    shop.tool("as b.s -o b.o")
    shop.link("-shared a.o", "liba.so")
    shop.program("extern int *pointer; int main(void) { return *pointer; }", "b.o -la -Wl,-Map=map,--cref").run(
        status=7
    )
    shop.refuse("main.o b.o", "undefined symbol: caf\\xe9 x")


def test_just_symbols(shop):
    shop.start(rest=".data\n.globl there\nthere: .long 1")
    first = shop.ld("start.o", "first")
    shop.compile("a.s", ".globl here\nhere: nop\n.data\n.quad there")
    out = shop.ld("a.o -e here -R first")
    assert int.from_bytes(out.contents(".data"), "little") == first.symbols["there"].value


def test_a_call_to_an_absolute_address_from_a_pie(shop):
    """The program puts a `ret` there first."""
    source = f"""#include <sys/mman.h>
    void fixed(void);
    int main(void) {{
        int *code = mmap((void *)0x70000000, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        *code = {shop.pick(0xC3, 0xD65F03C0)};
        __builtin___clear_cache(code, code + 1);
        fixed();
    }}"""
    shop.program(source, "-Wl,--defsym=fixed=0x70000000").run()


def test_a_library_imports_a_name_that_is_only_declared(shop):
    shop.compile("a.s", ".globl wanted")
    assert shop.ld("-shared a.o").dynamic_symbols["wanted"].section == "UND"


def test_sorted_commons(shop):
    shop.start(rest=".comm small, 1, 1\n.comm large, 8, 8\n.comm middle, 2, 2")
    symbols = shop.ld("start.o --sort-common").symbols
    assert symbols["large"].value < symbols["middle"].value < symbols["small"].value


def test_wrap_leaves_the_name_that_defsym_defines(x86):
    x86.start(rest=".data\n.quad 0\n.reloc 0, R_X86_64_64, 0x10")
    assert x86.ld("start.o --wrap=f --defsym=f=0x1234").contents(".data") == (0x10).to_bytes(8, "little")


def test_an_alias_of_a_later_alias_has_its_type(x86):
    source = """static int right(void) { return 0; } static void *pick(void) { return right; }
        int f(void) __attribute__((ifunc("pick"))), g(void); int main(void) { return g(); }"""
    Path("aliases").write_text("g = h; h = f;")
    x86.program(source, "aliases").run()


def test_temporary_labels_stay_unless_they_are_merged(shop):
    source = '.data\n.Lplain: .quad .Lmerged\n.section .rodata.str1.1,"aMS",%progbits,1\n.Lmerged: .string "a"'
    shop.compile("a.s", source, "-Wa,-L")
    assert {name for name in shop.ld("-shared a.o").symbols if name.startswith(".L")} == {".Lplain"}


def test_only_the_symbols_in_a_file_are_retained(x86):
    Path("names").write_bytes(b"\xef\xbb\xbfkept\r\nnear\r\nabsent\r\n")
    source = "static int near, far; int kept(void) { return near++; } int lost(void) { return far++; }"
    library = x86.library("a", source, "-nostdlib -Wl,-s,--retain-symbols-file=names")
    assert set(library.symbols) == {"kept", "near"}
    assert library.exports == {"kept", "lost"}


def test_the_visibility_of_section_bounds(x86):
    source = 'int x __attribute__((section("t"))); extern int __start_t[]; int *f(void) { return __start_t; }'
    for level, shown in {"hidden": None, "default": "DEFAULT", "protected": "PROTECTED"}.items():
        symbol = x86.library("a", source, f"-Wl,-z,start-stop-visibility={level}").dynamic_symbols.get("__start_t")
        assert (symbol and symbol.visibility) == shown


def test_an_excluded_section_defines_nothing(x86):
    x86.start()
    x86.compile("a.s", '.section .text.spare,"axe"\n.globl _start\n_start: ud2')
    x86.ld("a.o start.o").run()

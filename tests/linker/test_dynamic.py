"""The GOT, the PLT, copies, IFUNCs, preemption and the dynamic section."""

import ctypes
import os
from pathlib import Path

import pytest

import objsmith
from support.linking import HELLO, MAIN, PROGRAMS


def test_copies_keep_their_aliases_alignment_and_protection(shop):
    source = """
    char small = 1; int wide[64] __attribute__((aligned(256))) = {5}; const int fixed = 7;
    int *const relocated = wide;
    extern int alias[64] __attribute__((weak, alias("wide"))), unused[64] __attribute__((alias("wide")));
    void bump(void) { unused[0]++; }"""
    shop.library("a", source)
    source = """
    extern char small, **environ; extern int wide[], alias[], *const relocated; extern const int fixed;
    void bump(void);
    int main(int count, char **words) {
        int *volatile p = wide, *volatile q = alias;
        bump();
        assert(small == 1 && p == q && *p == 6 && (long)p % 256 == 0 && fixed == 7 && relocated == p);
        assert(environ == words + count + 1);
        if (count > 1) *(volatile int *)&fixed = 0;
    }"""
    out = shop.program(source, "-la", kind="no-pie")
    out.run()
    out.run("write", status=-11)
    assert sum(row.type == "COPY" for row in out.relocations) == 5
    assert out.dynamic_symbols["alias"].binding == "WEAK"
    shop.refuse("-no-pie main.o -la -Wl,-z,nocopyreloc", "nocopyreloc", "-fPIC")


def test_protected_symbols_of_a_library_are_not_copied(shop):
    source = """__attribute__((visibility("protected"))) int v = 1;
    __attribute__((visibility("protected"))) void *f(void) { v++; return f; }"""
    shop.library("a", source)
    shop.compile("data.c", "extern int v; int main(void) { return v; }", "-fno-pie")
    shop.refuse("-no-pie data.o -la", "protected", "'v'", "liba.so")
    shop.compile("code.c", "void *f(void); int main(void) { return f() != f; }", "-fno-pie")
    shop.refuse("-no-pie code.o -la", "protected", "'f'", "liba.so")
    shop.program("extern int v; void *f(void); int main(void) { return f() == f ? v : 0; }", "-la", "-fPIC").run(
        status=2
    )


@pytest.mark.parametrize("options", ["", "-Wl,-z,now"])
def test_a_function_has_one_address(shop, options):
    shop.library("a", "void *f(void) { return f; } int called(void) { return 0; }")
    shop.compile("pic.c", "void *f(void); void *through_got(void) { f(); return f; }", "-fPIC -fno-plt")
    source = """void *f(void), *through_got(void), *writable = f, *const fixed = f; int called(void);
    int main(void) {
        assert(f() == f && writable == f && through_got() == f && *(void *volatile *)&fixed == f);
        return called();
    }"""
    out = shop.program(source, f"pic.o -la {options}", kind="no-pie")
    out.run()
    assert out.dynamic_symbols["f"].value and out.dynamic_symbols["f"].section == "UND"
    assert not out.dynamic_symbols["called"].value


IFUNC = """
static int real(void) { return 42; }
static void *choose(void) { return real; }
int chosen(void) __attribute__((ifunc("choose")));
static int private(void) __attribute__((ifunc("choose")));
int (*pointers[])(void) = {chosen, private};
void *address(void) { assert(private() == 42 && pointers[1]() == 42 && pointers[1] == private); return chosen; }
"""
IFUNC_USER = """int chosen(void), (*mine)(void) = chosen; extern int (*pointers[])(void); void *address(void);
int use(void) { assert(chosen == address() && mine == chosen && pointers[0] == chosen); return chosen() + mine(); }"""
IFUNC_MAIN = "int use(void); int main(void) { return use(); }"


@pytest.mark.parametrize("flags", ["", "-fPIC", "-fPIC -fno-plt"])
def test_ifunc_in_a_program(shop, kind, flags):
    shop.compile("a.c", IFUNC, f"{PROGRAMS[kind][0]} {flags}")
    shop.compile("use.c", IFUNC_USER, PROGRAMS[kind][0])
    shop.program(IFUNC_MAIN, "a.o use.o -Wl,--gc-sections", kind=kind).run(status=84)


@pytest.mark.parametrize("kind", ["pie", "no-pie"])
def test_ifunc_in_a_library(shop, kind):
    assert shop.library("a", IFUNC).dynamic_symbols["chosen"].type == "IFUNC"
    shop.compile("use.c", IFUNC_USER.replace("&& pointers[0] == chosen", ""), PROGRAMS[kind][0])
    out = shop.program(IFUNC_MAIN, "use.o -la", kind=kind)
    assert out.dynamic_symbols["chosen"].type == "FUNC"
    out.run(status=84)


@pytest.mark.parametrize("options", ["-Wl,-Bsymbolic", "-Wl,-Bsymbolic-functions"])
def test_ifunc_bound_within_its_library(shop, options):
    shop.library("a", IFUNC, options)
    shop.compile("use.c", IFUNC_USER, "-fPIC")
    shop.program(IFUNC_MAIN, "use.o -la").run(status=84)


@pytest.mark.parametrize("kind", ["pie", "no-pie"])
def test_ifunc_that_a_program_exports(shop, kind):
    shop.library("use", IFUNC_USER)
    shop.program(IFUNC + IFUNC_MAIN, "-luse", kind=kind).run(status=84)


@pytest.mark.parametrize("options", ["", "-Wl,-z,now"])
def test_an_ifunc_resolver_may_call_a_library(shop, options):
    shop.library("a", "int level(void) { return 1; }")
    source = """int level(void); static int real(void) { return 3; }
    static void *choose(void) { return level() ? real : 0; }
    static int f(void) __attribute__((ifunc("choose")));
    int (*pointer)(void) = f; int main(void) { return f() + pointer(); }"""
    shop.program(source, f"-la {options}").run(status=6)


PREEMPTED = """int data = 1; int code(void) { return 1; } int other(void) { return 1; }
__attribute__((weak)) int weak(void) { return 1; }
void show(void) { printf("%d%d%d%d", data, code(), other(), weak()); }"""


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ("-O1", "2222"),
        ("-Bsymbolic", "1111"),
        ("-Bsymbolic-functions", "2111"),
        ("-Bsymbolic-non-weak", "1112"),
        ("-Bsymbolic-non-weak-functions", "2112"),
        ("-Bsymbolic,-Bno-symbolic", "2222"),
        ("--dynamic-list=list", "1211"),
        ("--dynamic-list-data", "2111"),
        ("-Bsymbolic,--export-dynamic-symbol=oth*", "1121"),
        ("-Bsymbolic,--export-dynamic-symbol-list=list", "1211"),
        ("--export-dynamic-symbol=other", "2222"),
    ],
)
def test_preemption(shop, options, printed):
    Path("list").write_text("{ code; };")
    library = shop.library("a", PREEMPTED, f"-Wl,{options}")
    assert library.exports == {"data", "code", "other", "weak", "show"}
    assert ("SYMBOLIC" in library.flags) == (options == "-Bsymbolic")
    rivals = PREEMPTED.replace("1", "2").partition("void show")[0]
    assert shop.program(rivals + "void show(void); int main(void) { show(); }", "-la").run() == printed


def test_what_a_program_exports(shop):
    Path("list").write_text('{ one; extern "C++" { "space::f(int)"; }; };')
    source = """int one, two, three = 3; __attribute__((visibility("hidden"))) int secret;
    namespace space { void f(int) {} } int main() {}"""
    shop.compile("main.cc", source, "-fdata-sections -ffunction-sections")
    names = {"one", "two", "three", "secret", "main", "_ZN5space1fEi"}
    for options, exported in {
        "-E,--no-export-dynamic": set(),
        "-E": names - {"secret"},
        "--export-dynamic-symbol=t*,--export-dynamic-symbol=secret": {"two", "three"},
        "--dynamic-list=list": {"one", "_ZN5space1fEi"},
        "--export-dynamic-symbol-list=list": {"one", "_ZN5space1fEi"},
        "--dynamic-list-data": {"one", "two", "three"},
    }.items():
        assert shop.link(f"main.o -Wl,--gc-sections,{options}").exports & names == exported, options


def test_exclude_libs(shop):
    for name in "abc":
        shop.compile(f"{name}.c", f"int {name}(void) {{ return 0; }}", "-fPIC")
        shop.tool(f"ar rc lib{name}.a {name}.o")
    shop.compile("top.c", "int a(void), b(void), c(void); int top(void) { return a() + b() + c(); }", "-fPIC")
    for value, left in {"liba.a": "bc", "liba.a:libc.a": "b", "liba.a,libb.a": "c", "ALL": ""}.items():
        library = shop.ld(f"-shared top.o liba.a libb.a libc.a --exclude-libs {value}")
        assert library.exports == {"top", *left}
    os.rename("b.o", "b(1).o")
    shop.tool("ar rc odd.a 'b(1).o'")
    assert shop.ld("-shared --whole-archive liba.a odd.a --exclude-libs=odd.a").exports == {"a"}


def test_as_needed(shop):
    for name in ("used", "idle", "weak", "dead"):
        shop.library(name, f"int {name}(void) {{ return 0; }}")
    source = """int used(void), dead(void), weak(void) __attribute__((weak));
    void never(void) { dead(); } int main(void) { return used() + !!weak; }"""
    everything = "-lused -lidle -lweak -ldead -lused"
    out = shop.program(source, f"-Wl,--as-needed {everything}", "-ffunction-sections")
    assert out.needed == ["libused.so", "libdead.so"]
    out.run()
    assert shop.link(f"main.o -u idle -Wl,--as-needed {everything}").needed == out.needed
    assert len(shop.link(f"main.o -Wl,--no-as-needed {everything}").needed) == 4
    line = "main.o -Wl,--as-needed,--push-state,--no-as-needed -lidle -Wl,--pop-state -lweak -lused -ldead"
    assert shop.link(line).needed == ["libidle.so", "libused.so", "libdead.so"]
    assert "libidle.so" in shop.link(f"main.o -Wl,--as-needed {everything} -Wl,--no-as-needed -lidle").needed


def test_as_needed_serves_other_libraries(shop):
    shop.library("low", "int low(void) { return 3; }")
    source = "int low(void); int high(void) { return low(); }"
    shop.library("loose", source)
    shop.library("tied", source, "-llow")
    out = shop.program("int high(void); int main(void) { return high(); }", "-Wl,--as-needed -lloose -llow")
    assert out.needed == ["libloose.so", "liblow.so"]
    out.run(status=3)
    assert shop.link("main.o -Wl,--as-needed -ltied -llow").needed == ["libtied.so"]


def test_dependencies_of_libraries(shop):
    Path("deep").mkdir()
    shop.library("low", "extern int back; int gone(void); int low(void) { return back; }")
    shop.library("high", "int low(void); int high(void) { return low(); }", "-llow")
    os.rename("liblow.so", "deep/liblow.so")
    source = "int back = 4, high(void); int main(void) { return high(); }"
    out = shop.program(source, "-lhigh -Wl,-rpath-link,deep,--gc-sections", "-fdata-sections")
    assert out.needed == ["libhigh.so"]
    out.run(status=4, LD_LIBRARY_PATH=".:deep")
    shop.compile("direct.c", "int back, low(void), high(void); int main(void) { return low() + high(); }")
    shop.refuse("direct.o -lhigh -Wl,-rpath-link,deep", "undefined symbol: low", "liblow.so")
    shop.compile("lacking.c", "int high(void); int main(void) { return high(); }")
    shop.refuse("lacking.o -lhigh -Wl,-rpath-link,deep", "back", "liblow.so")


def test_the_name_of_a_needed_library(shop):
    Path("sub").mkdir()
    shop.compile("a.c", "int a;", "-fPIC")
    shop.link("-shared a.o", "sub/liba.so")
    shop.link("-shared a.o -Wl,-h,named.so.2", "sub/libb.so")
    shop.compile("main.c", MAIN)
    for words, name in {
        "-Lsub -la": "liba.so",
        "-Lsub -l:liba.so": "liba.so",
        "sub/liba.so": "sub/liba.so",
        "sub/libb.so -Lsub -lb": "named.so.2",
    }.items():
        assert shop.link(f"main.o -Wl,--no-as-needed {words}").needed == [name]


def test_run_paths(shop, monkeypatch):
    shop.library("a", "int a(void) { return 9; }")
    source = "int a(void); int main(void) { return a(); }"
    out = shop.program(source, "-la -Wl,-rpath,/nowhere,-rpath='$ORIGIN',-R,.,-rpath,/nowhere")
    assert out.dynamic["RUNPATH"] == ["/nowhere:$ORIGIN:."] and "RPATH" not in out.dynamic
    out.run(status=9, LD_LIBRARY_PATH="")
    out = shop.link("main.o -la -Wl,-rpath,/x,--disable-new-dtags")
    assert out.dynamic["RPATH"] == ["/x"] and "RUNPATH" not in out.dynamic
    monkeypatch.setenv("LD_RUN_PATH", "/y")
    assert shop.link("main.o -la").dynamic["RUNPATH"] == ["/y"]


def test_dynamic_tags_and_flags(shop):
    source = 'void first(void) { puts("first"); } void last(void) { puts("last"); }'
    shop.library("a", source, "-Wl,-init,first,--fini=last,--gc-sections", "-fvisibility=hidden")
    assert shop.program(HELLO, "-Wl,--no-as-needed -la").run() == "first\nhello\nlast\n"
    library = shop.ld("-shared a.o -F f.so -f x.so -f y.so --audit a.so --audit b.so -P d.so")
    tags = [library.dynamic[tag] for tag in ("FILTER", "AUXILIARY", "AUDIT", "DEPAUDIT")]
    assert tags == [["f.so"], ["x.so", "y.so"], ["a.so:b.so"], ["d.so"]]
    assert not {"INIT", "FINI"} & set(library.dynamic)
    keywords = "origin global globalaudit initfirst interpose loadfltr nodefaultlib nodelete nodlopen nodump now"
    line = "-shared a.o " + " ".join(f"-z {keyword}" for keyword in keywords.split())
    assert shop.ld(line).flags >= shop.ld(line, linker="bfd").flags
    assert shop.link("main.o -Wl,-I,/my/loader").contents(".interp") == b"/my/loader\0"


def test_a_library_that_is_also_a_program(shop):
    loader = shop.program(MAIN).contents(".interp")[:-1].decode()
    source = f"""const char loader[] __attribute__((section(".interp"))) = "{loader}";
    void _exit(int); void begin(void) {{ _exit(6); }}"""
    shop.library("a", source, "-Wl,-e,begin,--gc-sections").run(status=6)


def test_undefined_symbols_by_option(shop):
    shop.compile("a.c", "int gone(void); int a(void) { return gone(); }", "-fPIC")
    shop.compile("main.c", "int a(void); int main(int count, char **words) { return count > 1 && a(); }")
    assert shop.link("-shared a.o", "liba.so").dynamic_symbols["gone"].section == "UND"
    for option in ("--no-undefined", "-z,defs", "--unresolved-symbols=report-all"):
        shop.refuse(f"-shared a.o -Wl,{option}", "undefined symbol: gone")
    shop.link("-shared a.o -Wl,-z,defs,-z,undefs", "other.so")
    shop.link("-shared a.o -Wl,-z,defs,--warn-unresolved-symbols", "other.so", warns=True)
    shop.refuse("main.o -la", "liba.so", "undefined symbol: gone")
    shop.refuse("main.o -la -Wl,--unresolved-symbols=ignore-in-object-files", "gone")
    shop.refuse("main.o a.o -Wl,--unresolved-symbols=ignore-in-shared-libs", "gone")
    shop.refuse("-shared main.o -la -Wl,--no-allow-shlib-undefined", "gone")
    shop.link("main.o -la -Wl,--allow-shlib-undefined").run()
    shop.link("main.o -la -Wl,--unresolved-symbols=ignore-in-shared-libs").run()
    for option in ("-pie", "-no-pie", "-static"):
        shop.link(f"{option} main.o a.o -Wl,--unresolved-symbols=ignore-all").run()
    out = shop.link("main.o a.o -Wl,--warn-unresolved-symbols", warns=True)
    assert "warning: undefined symbol: gone" in out.stderr
    out.run()
    shop.refuse("main.o a.o -Wl,--warn-unresolved-symbols,--fatal-warnings", "gone")
    shop.link("main.o a.o -Wl,--warn-unresolved-symbols,-w")


def test_functions_with_their_own_calling_convention(arm):
    arm.compile("a.s", ".globl f\n.type f, %function\n.variant_pcs f\nf: ret\n.globl g\ng: b f")
    library = arm.ld("-shared a.o")
    assert "AARCH64_VARIANT_PCS" in library.dynamic and "[VARIANT_PCS]" in library.readelf("--dyn-syms")
    arm.compile("b.s", ".globl h\nh: b f")
    assert "AARCH64_VARIANT_PCS" in arm.ld("-shared b.o out", "user.so").dynamic


def test_a_library_names_no_loader(x86):
    """Some compiler drivers pass the option whatever they make."""
    assert not x86.library("a", "int a;", "-Wl,--dynamic-linker=/my/loader").segment("INTERP")


def test_tools_can_name_the_plt_entries(shop):
    shop.compile("main.c", HELLO)
    for keyword in ("lazy", "now", shop.pick("ibtplt", "force-bti")):
        assert "<puts@plt>" in shop.link(f"main.o -Wl,-w,-z,{keyword}").code("main"), keyword


def test_run_paths_keep_their_padding(x86):
    """CMake reserves room with colons, and looks for the very same text when it installs."""
    for padded in ("::::::", "/build:::::"):
        assert x86.library("a", "int a;", f"-Wl,-rpath,{padded}").dynamic["RUNPATH"] == [padded]


def test_sysv_hashes_of_few_long_names_and_many_short_ones(x86):
    names = ["long" * 20_000, *(f"short{number}" for number in range(100))]
    x86.library("hashed", "".join(f"int {name} = {n};" for n, name in enumerate(names)), "-Wl,--hash-style=sysv")
    library = ctypes.CDLL("./libhashed.so")
    assert [ctypes.c_int.in_dll(library, name).value for name in names] == list(range(len(names)))


def test_a_librarys_weak_data_start_is_the_programs(shop):
    shop.compile(
        "gc.c", "extern char __data_start[] __attribute__((weak)); char *start(void) { return __data_start; }", "-fPIC"
    )
    objsmith.link(["gc.o"], "libgc.so", kind="shared", exports=["start"])
    shop.compile("a.c", "char *start(void); int v = 1; int main(void) { return (char *)&v - start() > 99u; }", "-fPIC")
    objsmith.link(["a.o", "./libgc.so"], "out")
    shop.machine.run("./out")


def test_a_library_that_expects_a_helper_gets_libgcc_s(shop):
    divide = "{ volatile __int128 a = 4, b = 2; return a / b - 2; }"
    shop.compile("h.c", f"int h(void) {divide}", "-fPIC")
    shop.ld("-shared h.o", "libh.so")
    shop.compile("a.c", f"int h(void), own(void); int main(void) {{ return h() + own(); }} int own(void) {divide}")
    objsmith.link(["a.o", "./libh.so"], "out")
    shop.machine.run("./out")


def test_an_ifunc_in_a_library_from_link_has_one_address(shop):
    source = """static int one(void) { return 1; } static void *choose(void) { return one; }
    int f(void) __attribute__((ifunc("choose"))); void *inside(void) { return f; }"""
    shop.compile("f.c", source, "-fPIC")
    objsmith.link(["f.o"], "libf.so", kind="shared")
    user = "int f(void); void *inside(void); int main(void) { return f() + (inside() == f); }"
    shop.program(user, "-lf", kind="no-pie").run(status=2)


def test_a_library_that_binds_its_own_calls_shares_its_function_addresses(shop):
    source = """int own(void) { return 1; } void *table[] = {own}; void *inside(void) { return own; }
    int calls(void) { return own(); } int error(void) { return 7; } int (*volatile also_in_libc)(void) = error;"""
    shop.compile("own.c", source, "-fPIC")
    objsmith.link(["own.o"], "libown.so", kind="shared")
    source = """int own(void), calls(void); extern void *table[], *inside(void); extern int (*also_in_libc)(void);
    int main(void) { return (inside() != own) + (table[0] != own) + (also_in_libc() != 7); }"""
    shop.program(source, "-Wl,--no-as-needed -lc -lown", kind="no-pie").run()
    shop.program("int own(void) { return 2; } int calls(void); int main(void) { return calls(); }", "-lown").run(
        status=1
    )

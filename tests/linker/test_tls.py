"""Thread-local storage: every model, in every kind of output."""

import pytest

from support.linking import PROGRAMS

MODELS = ["global-dynamic", "local-dynamic", "initial-exec", "local-exec"]
USER = """
extern __thread int shared_$, other;
__thread int shared_$ = 1;
static __thread int first = 2, second, third = 3;
__attribute__((visibility("hidden"))) __thread long hidden_$[4] = {0, 0, 4};
int step_$(void) { return shared_$++ + first++ + second++ + third++ + hidden_$[2]++; }
int *address_$(void) { return &shared_$; }
"""
DRIVER = """
#include <pthread.h>
#define USE(n) { int step_##n(void), *address_##n(void); extern __thread int shared_##n; \\
    assert(step_##n() == 10 && step_##n() == 15 && address_##n() == &shared_##n && shared_##n == 3); }
__thread char own = 7;
static void *work(void *unused) { assert(own++ == 7); USES return 0; }
int main(void) { pthread_t t; work(0); pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
"""


def dialects(shop):
    return shop.pick(
        ["", "-fno-plt", "-mtls-dialect=gnu2", "-mcmodel=large", "-fno-plt -Wa,-mrelax-relocations=no"],
        ["-mtls-dialect=desc", "-mtls-dialect=trad", "-mtls-size=32", "-mcmodel=tiny", "-mtls-size=12"],
    )


def compile_users(shop, models):
    """Make an object for each model and dialect; return their names and a program that uses all."""
    variants = [f"-ftls-model={model} {dialect}" for model in models for dialect in dialects(shop)]
    for number, flags in enumerate(variants):
        shop.compile(f"u{number}.c", USER.replace("$", str(number)), f"-O2 -fPIC {flags}")
    numbers = range(len(variants))
    return " ".join(f"u{n}.o" for n in numbers), DRIVER.replace("USES", "".join(f"USE({n})" for n in numbers))


@pytest.mark.parametrize("options", ["", "-Wl,--no-relax"])
def test_models_in_a_program(shop, kind, options):
    objects, source = compile_users(shop, MODELS)
    out = shop.program(source, f"{objects} {options}", kind=kind)
    out.run()
    if not options:
        assert not [name for name in out.relocation_types() if "TLS" in name or "TP" in name]


@pytest.mark.parametrize("options", ["", "-Wl,-Bsymbolic,-z,now"])
def test_models_in_a_library(shop, options):
    objects, source = compile_users(shop, MODELS[:3])
    library = shop.link(f"-shared {objects} {options}", "liba.so")
    assert "STATIC_TLS" in library.flags
    shop.program(source, "-la").run()


@pytest.mark.parametrize("kind", ["pie", "no-pie"])
def test_a_program_reaches_a_librarys_variables(shop, kind):
    shop.library("a", "__thread int pad[5] = {1}, v = 6; int *inside(void) { return &v; }")
    numbers = range(len(dialects(shop)))
    for n, flags in enumerate(dialects(shop)):
        shop.compile(f"u{n}.c", f"extern __thread int v; int *f{n}(void) {{ return &v; }}", f"-O2 -fPIC {flags}")
    checks = "".join(f"int *f{n}(void); assert(f{n}() == &v);" for n in numbers)
    source = f"extern __thread int v; int *inside(void); int main(void) {{ {checks} return *inside(); }}"
    out = shop.program(source, " ".join(f"u{n}.o" for n in numbers) + " -la", kind=kind)
    out.run(status=6)
    assert shop.pick("TPOFF64", "TLS_TPREL64") in out.relocation_types("v")


def test_a_library_reaches_a_programs_variables_and_may_be_loaded_late(shop):
    source = """extern __thread int v; static __thread int big[100000] = {2};
    int get(void) { return v + big[0]++; }"""
    for name, flags in (("a", ""), ("b", shop.pick("-mtls-dialect=gnu2", "-mtls-dialect=trad"))):
        assert "STATIC_TLS" not in shop.library(name, source, flags=flags).flags
    source = """#include <dlfcn.h>
    __thread int v = 10;
    int get(const char *name) { return ((int (*)(void))dlsym(dlopen(name, RTLD_LAZY), "get"))(); }
    int main(void) { return get("liba.so") + get("libb.so") + get("libb.so"); }"""
    shop.program(source, "-rdynamic").run(status=37)


@pytest.mark.parametrize(
    "variables",
    [
        "__thread char a = 1; __thread char b __attribute__((aligned(256)));",
        "__thread char a __attribute__((aligned(4096))) = 1; __thread char b, pad[5];",
        "__thread char a; __thread char b __attribute__((aligned(64))), pad[70000];",
    ],
)
def test_alignment(shop, kind, variables):
    source = f"""{variables}
    int data = 9;
    int main(void) {{
        char *volatile p = &a, *volatile q = &b;
        assert((long)p % __alignof__(a) == 0 && (long)q % __alignof__(b) == 0);
        assert(*p == {int("= 1" in variables)} && *q == 0 && data == 9);
    }}"""
    out = shop.program(source, flags="-fdata-sections", kind=kind)
    out.run()
    assert out.segment("TLS").address % out.segment("TLS").align == 0


def test_symbols_hold_offsets(shop):
    library = shop.library("a", "__thread int a = 1; __thread int b;")
    assert (library.symbols["a"].value, library.dynamic_symbols["b"].value) == (0, 4)
    assert (library.segment("TLS").file_size, library.segment("TLS").size) == (4, 8)


def test_common_and_undefined_weak_variables(shop, kind):
    shop.compile("a.s", ".tls_common common, 8, 8")
    source = """extern __thread long common; extern __thread int absent __attribute__((weak));
    __thread long other = 1;
    int main(int count, char **words) { common += 3; return count > 5 ? absent : common + other; }"""
    shop.program(source, "a.o", kind=kind).run(status=4)
    shop.compile("main.c", source, "-fPIC")
    shop.link(f"{PROGRAMS[kind][1]} main.o a.o").run(status=4)


def test_wrong_uses_are_refused(shop):
    shop.compile("exec.c", "__thread int v; int f(void) { return v; }", "-ftls-model=local-exec")
    shop.refuse("-shared exec.o", "exec.o", "'v'", "-fPIC")
    shop.compile("plain.c", "extern int v; int main(void) { return v; }")
    shop.refuse("plain.o exec.o", "'v'", "thread-local")
    shop.compile("tls.c", "extern __thread int v; int main(void) { return v; }")
    shop.library("a", "int v = 1;")
    shop.refuse("tls.o a.o", "'v'", "thread-local")
    shop.refuse("tls.o -la", "'v'", "thread-local")


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_program_drops_aarch64s_call_of_tls_get_addr(arm, is_imported):
    variables = "__thread char pad[70000] = {1}; __thread int v = 6;"
    arm.library("a", variables)
    arm.compile("u.c", "extern __thread int v; int get(void) { return v; }", "-O2 -fPIC -mtls-dialect=trad")
    main = "int get(void); int main(void) { return get(); }"
    out = arm.program(main if is_imported else variables + main, "u.o" + " -la" * is_imported)
    out.run(status=6)
    assert "tpidr_el0" in out.code("get") and "__tls_get_addr" not in out.code("get")
    assert out.relocation_types("v") == ({"TLS_TPREL64"} if is_imported else set())


def test_an_unusual_call_of_tls_get_addr_stays(arm):
    body = "str x30, [sp, -16]!; adrp x0, :tlsgd:v; add x0, x0, :tlsgd_lo12:v; bl __tls_get_addr; ldr w0, [x0]"
    arm.compile("u.s", f".globl get\n.type get,%function\nget: {body}; ldr x30, [sp], 16; ret")
    out = arm.program("__thread int v = 6; int get(void); int main(void) { return get(); }", "u.o")
    out.run(status=6)
    assert "__tls_get_addr" in out.code("get")

"""The direct route against the linked one, and what is special to each."""

import os
import random
import re
from ctypes import CDLL, CFUNCTYPE, c_char_p, c_int, c_long, c_void_p, cast

import pytest

from objsmith import ObjectWriter, ObjsmithError, Ref, archive, link, load
from support.loading import PYTHON, Note, by_route, call, mappings, permissions, route_of, saved
from support.machines import HOST, X86
from support.objects import returning, snippet
from support.programs import calling, compiled, constant, from_llvm
from support.tools import need, run

MODELS = ["-fPIC", "-fpic -O2", "-fPIC -Os -fno-plt -fcommon", "-fPIC -O1 -ffunction-sections -fdata-sections -g"]
MODELS += ["-fPIC -O1 -mcmodel=large", "-fno-pic -mcmodel=large"] if HOST is X86 else ["-fno-pic -mcmodel=large"]


def random_writers(rng):
    """Return some writers whose functions and pointers lead to each other, and the value that each function gives."""
    writers = [ObjectWriter(HOST.target) for _ in range(rng.randint(1, 3))]
    values = {"callback": 77, "earlier": 78}
    variables = {}
    for number in range(rng.choice([1, 4, 40])):
        obj, name, kind = rng.choice(writers), f"f{number}", rng.random()
        options = {"align": rng.choice([None, 4, 64, 8192]), "binding": rng.choice(["global", "weak"])}
        options["section"] = rng.choice([None, None, ".text.hot", "custom"])
        if kind < 0.2:
            values[name] = rng.randrange(1 << 16)
            obj.function(name, returning(HOST, values[name]), **options)
        elif kind < 0.6:
            callee = rng.choice(list(values))
            obj.function(name, **snippet(HOST, rng.choice(["jump", "jump by got"]), callee), **options)
            values[name] = values[callee]
        else:
            variable, holder, values[name] = f"v{number}", rng.choice(writers), rng.randrange(1 << 16) * (kind < 0.9)
            contents = values[name].to_bytes(rng.choice([4, 8, 3000]), "little")
            shape = {"align": rng.choice([4, 32, 4096]), "visibility": rng.choice(["default", "hidden"])}
            if values[name]:
                rng.choice([holder.data, holder.rodata])(variable, contents, **shape)
            else:
                holder.zeros(variable, len(contents), **shape)
            variables[variable] = shape
            obj.function(name, **snippet(HOST, "load", variable), **options)
    table = [rng.choice(list(values)) for _ in range(rng.randint(1, 30))]
    refs = [(8 * row, Ref.POINTER, name) for row, name in enumerate(table)]
    rng.choice(writers).data("table", bytes(8 * len(table)), refs=refs, align=8)
    return writers, values, variables, table


@pytest.mark.parametrize("seed", range(40))
def test_random_modules_behave_alike_by_both_routes(seed):
    writers, values, variables, table = random_writers(random.Random(seed))
    options = {
        "symbols": {"callback": CFUNCTYPE(c_int)(lambda: 77)},
        "modules": [load([constant(HOST, "earlier", 78)])],
    }
    seen = []
    for route in ("direct", "linked"):
        with load(by_route(route, *writers), **options) as module:
            assert route_of(module) == route
            assert {name: call(module, name) for name in values if name in module} == dict([*values.items()][2:])
            pointers = (c_void_p * len(table)).from_address(module.address("table"))
            assert [CFUNCTYPE(c_int)(pointer)() for pointer in pointers] == [values[name] for name in table]
            assert all(module.address(name) == at for name, at in zip(table, pointers, strict=True) if name in module)
            assert all(module.address(name) % variables[name]["align"] == 0 for name in variables if name in module)
            seen.append({name: permissions(module.address(name)) for name in module.names if HOST is X86})
            seen.append(module.names)
    assert seen[:2] == seen[2:]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("options", MODELS)
def test_compiled_code_is_placed_directly(options, compiler):
    source = """int total, unset; static const char *const words[] = {"a", "bb", "ccc"};
    extern int missing __attribute__((weak));
    long (*const operations[])(long) = {labs};
    __attribute__((constructor(200))) static void second(void) { total *= 10; }
    __attribute__((constructor(101))) static void first(void) { total = 4; }
    long f(int n) {
      switch (n) { case 0: return total; case 1: return strlen(words[n + unset]); case 2: return operations[unset](-n);
                   case 3: return !&missing; case 4: return ((__int128) n << 70) / ((__int128) total << 60); }
      return stdout != 0;
    }"""
    module = load([compiled(HOST, source, options, compiler=compiler)])
    assert route_of(module) == "direct"
    assert [*map(module.function("f", c_long, c_int), range(6))] == [40, 2, 2, 1, 102, 1]


def test_archives_and_repeated_names_are_placed_directly_too():
    archive([constant(HOST, "g", 5), calling(HOST, "unused", "nowhere")], "g.a")
    weak = compiled(HOST, "__attribute__((weak)) int h(void) { return 1; } int common[2];", "-fPIC -fcommon")
    strong = compiled(HOST, "int h(void) { return 2; } int common[900];", "-fPIC -fcommon")
    module = load([calling(HOST, "f", "g"), weak, strong, "g.a"])
    assert (route_of(module), call(module), call(module, "h")) == ("direct", 5, 2)
    with pytest.raises(ObjsmithError, match="duplicate symbol: h"):
        load([strong, constant(HOST, "h", 3)])


@pytest.mark.parametrize(
    "source",
    [
        '__attribute__((section("items"), used)) static int item = 6; extern int __start_items[];'
        "int f(void) { return *__start_items; }",
        "static int six(void) { return 6; } static void *choose(void) { return six; }"
        'int f(void) __attribute__((ifunc("choose")));',
        "static int value; static void set(void) { value = 6; } int f(void) { return value; }"
        '__attribute__((section(".ctors"), used)) static void (*entry)(void) = set;',
        "static int value; void _init(void) { value = 6; } int f(void) { return value; }",
    ],
    ids=["section bounds", "indirect function", ".ctors", "_init"],
)
def test_what_needs_a_link_gets_one(source):
    module = load([compiled(HOST, source)])
    assert (route_of(module), call(module)) == ("linked", 6)


ASKING = """#include <dlfcn.h>
int own(void) { return VALUE + (dlopen("absent", 0) != 0); } int getppid(void) { return 0; }
__attribute__((visibility("hidden"))) int secret(void) { return 0; }
void *find(long handle, const char *name) { return dlsym((void *) handle, name); }
const char *name_at(long offset) { Dl_info info; return dladdr((char *) own + offset, &info) ? info.dli_sname : 0; }"""


def test_dlsym_and_dladdr_know_a_modules_own_names(route):
    link([constant(HOST, "in_library", 3)], "libother.so", kind="shared")
    files = (saved(f"{value}.o", ASKING, route, f"-fPIC -D_GNU_SOURCE -DVALUE={value}") for value in (1, 2))
    modules = [load([constant(HOST, "first", 0), file], libraries=["./libother.so"]) for file in files]
    for value, module in enumerate(modules, 1):
        find = module.function("find", c_void_p, c_long, c_char_p)
        default, following = 0, -1  # RTLD_DEFAULT and RTLD_NEXT
        results = [CFUNCTYPE(c_int)(find(default, name))() for name in (b"own", b"getppid", b"in_library", b"getpid")]
        assert results == [value, 0, 3, os.getpid()] and route_of(module) == route
        assert CFUNCTYPE(c_int)(find(following, b"getppid"))() == os.getppid()
        assert find(default, b"secret") is None
        assert module.function("name_at", c_char_p, c_long)(5) == b"own"
        address = module.address("own")
        del find
        module.close()
        assert permissions(address) is None


def test_the_address_of_a_function_that_keeps_pointers_is_the_c_librarys(route):
    source = """#include <pthread.h>\n#include <signal.h>
    void *const table[] = {pthread_create}; void *f(void) { if (!table[0]) sigaction(0, 0, 0); return sigaction; }"""
    with load([saved("f.o", source, route)]) as module:
        addresses = module.function("f", c_void_p)(), c_void_p.from_address(module.address("table")).value
    assert addresses == tuple(cast(CDLL(None)[name], c_void_p).value for name in ("sigaction", "pthread_create"))


def test_code_in_init_and_fini_runs_with_an_aligned_stack(route):
    notes, instruction = [], "call" if HOST is X86 else "bl"
    source = f"""static void say(int n) {{ note(n + (long) __builtin_frame_address(0) % 16); }}
    __attribute__((used)) static void one(void) {{ say(1); }} __attribute__((used)) static void four(void) {{ say(4); }}
    __attribute__((constructor)) static void two(void) {{ say(2); }}
    __attribute__((destructor)) static void three(void) {{ say(3); }}
    __asm__(".pushsection .init, \\"ax\\"; .p2align 3; {instruction} one;"
            ".section .fini, \\"ax\\"; {instruction} four; .popsection");"""
    with load([saved("f.o", source, route)], symbols={"note": Note(notes.append)}) as module:
        assert route_of(module) == route
    assert notes == [1, 2, 3, 4]


def test_each_kind_of_section_has_its_protection(route):
    source = "const int fixed = 1; const int *const pointer = &fixed; int variable = 2, zero; void f(void) {}"
    module = load([saved("f.o", source, route)])
    expected = {"f": "r-x", "pointer": "r--", "variable": "rw-", "zero": "rw-"} | (
        {"fixed": "r--"} if HOST is X86 else {}
    )
    assert {name: permissions(module.address(name)) for name in expected} == expected
    assert "rwx" not in [mode for start, _, mode in mappings() if abs(start - module.address("f")) < 1 << 16]


def test_no_page_is_ever_writable_and_executable():
    text = "@v = thread_local global i32 3\n@w = global i32 4\ndefine i32 @f() { %x = load i32, ptr @w\n ret i32 %x }"
    saved("direct.o", 'int f(void) { return puts("") * 0 + 4; }')
    with open("linked.o", "wb") as file:
        file.write(from_llvm(HOST, text.replace("thread_local", "internal thread_local"), codemodel="large"))
    script = """import ctypes, objsmith
for name in 'direct.o', 'linked.o': print(objsmith.load([name]).function('f', ctypes.c_int)())"""
    done = run(need("strace", "strace"), "-e", "trace=mmap,mprotect,pkey_mprotect", *PYTHON, "-c", script)
    assert done.stdout.split() == ["4", "4"] and "PROT_READ|PROT_EXEC" in done.stderr
    assert not re.findall(".*PROT_WRITE.PROT_EXEC.*", done.stderr)


def test_a_section_that_is_writable_and_executable_is_refused():
    obj = compiled(HOST, '__asm__(".section .both, \\"awx\\"; nop");')
    with pytest.raises(ObjsmithError, match=r"\.both would be both writable and executable"):
        load([obj])


def test_the_erratum_of_the_cortex_a53_is_avoided():
    if HOST is X86:
        pytest.skip("needs an AArch64 process")
    source = """int value = 7; __asm__(".text; .p2align 12; .skip 4092; .globl f; .type f, %function;"
    "f: adrp x1, value; ldr x2, [sp]; ldr w0, [x1, :lo12:value]; ret");"""
    module = load([compiled(HOST, source)])
    assert (route_of(module), call(module)) == ("linked", 7)


@pytest.mark.parametrize("seed", range(3))
def test_damaged_objects_are_refused_or_leave_other_modules_whole(seed, monkeypatch):
    monkeypatch.setattr("objsmith.loader.linux.host.start", lambda *_: None)  # the damage may make up a constructor
    source = 'int count = 1, common; const char *text = "abc"; int f(void) { return count + strlen(text) + common; }'
    data, rng = compiled(HOST, source, "-fPIC -fcommon"), random.Random(seed)
    neighbours, outcomes = [], set()
    for _ in range(150):
        neighbours.append(load([data]))
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        try:
            outcomes.add(route_of(load([bytes(damaged[: rng.choice([None] * 9 + [rng.randrange(len(data))])])])))
        except ObjsmithError:
            outcomes.add("refused")
    assert {*map(call, neighbours)} == {4} and {"direct", "refused"} <= outcomes


def test_huge_data_leaves_the_next_modules_data_within_reach():
    huge = ObjectWriter(HOST.target)
    huge.zeros("zeros", 5 << 29)
    small = compiled(HOST, "static char zeros[20 << 20]; int f(void) { return ++zeros[0]; }")
    with load([huge]), load([small]) as module:
        assert (route_of(module), call(module)) == ("direct", 1)

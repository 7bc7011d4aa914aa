"""Every kind of output runs, is well formed and is safe by default."""

from pathlib import Path

import pytest

from support.linking import HELLO, MAIN, PROGRAMS, Elf

EVERYTHING = r"""
#include <errno.h>
#include <pthread.h>
__thread int counter = 5;
int data = 3, zeros[1000], *const pointer = &data;
__attribute__((constructor)) static void before(void) { data++; }
static void after(void) { puts("bye"); }
static void *work(void *unused) { counter += 10; pthread_exit((void *)(long)counter); }
int main(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, 0, work, 0);
    pthread_join(thread, &result);
    atexit(after);
    assert(!fopen("/no/such/file", "r") && errno == ENOENT);
    fprintf(stdout, "%d %d %d %ld %.1f\n", *pointer, zeros[999], counter, (long)result, atof("2.5"));
}
"""
PRINTED = "4 0 5 15 2.5\nbye\n"


def test_each_kind_of_program(shop, kind):
    out = shop.program(EVERYTHING, flags="-g -O1", kind=kind)
    assert out.run() == PRINTED
    assert out.header["Type"] == ("DYN" if PROGRAMS[kind][0] == "-fPIE" else "EXEC")
    assert ("PIE" in out.flags) == (out.header["Type"] == "DYN")
    assert bool(out.segment("INTERP")) == bool(out.dynamic.get("NEEDED")) == ("static" not in kind)
    assert bool(out.segment("DYNAMIC")) == (kind != "static")
    assert out.entry == out.symbols["_start"].value
    assert out.segment("GNU_STACK").flags == "RW"
    assert "TEXTREL" not in out.flags
    assert {load.align for load in out.loads} == {shop.pick(0x1000, 0x10000)}
    relro = out.segment("GNU_RELRO")
    assert (relro.address + relro.size) % shop.pick(0x1000, 0x10000) == 0
    for name in (".init_array", ".fini_array", ".got", ".tdata"):
        assert relro.address <= out.sections[name].address < relro.address + relro.size
    assert out.lint() == []

    for command in ("strip out -o copy", "objcopy out copy", "strip -g out -o copy"):
        shop.tool(command)
        assert Elf(shop.machine, "copy").run() == PRINTED


def test_shared_library(shop):
    source = "int base = 40; static int two = 2, *p = &two; int answer(void) { return base + *p; }"
    library = shop.library("a", source, "-Wl,-soname,liba.so.1")
    assert library.exports == {"base", "answer"}
    assert library.dynamic["SONAME"] == ["liba.so.1"]
    assert not library.segment("INTERP") and "PIE" not in library.flags and "DEBUG" not in library.dynamic
    assert library.lint() == []
    shop.tool("strip liba.so -o liba.so.1")
    out = shop.program("int answer(void); int main(void) { return answer(); }", "-la")
    assert out.needed == ["liba.so.1"] and "DEBUG" in out.dynamic
    out.run(status=42)
    shop.link("main.o -la", linker="bfd").run(status=42)


@pytest.mark.parametrize("options", ["", "-pie --no-dynamic-linker", "-s", "--gc-sections", "-z norelro"])
def test_no_library_at_all(shop, options):
    shop.start(shop.pick("mov $7, %eax", "mov x0, 7"))
    out = shop.ld(f"start.o {options}")
    out.run(status=7)
    assert out.lint() == []


def test_empty_library(shop):
    shop.compile("empty.s", "")
    library = shop.ld("-shared empty.o", "libempty.so")
    assert library.exports == set()
    shop.program(MAIN, "-Wl,--no-as-needed -lempty").run()


def test_relro_is_enforced(shop):
    source = "int a, *const p = &a; int main(void) { *(int *volatile *)&p = 0; }"
    shop.program(source, flags="-w").run(status=-11)
    out = shop.link("main.o -Wl,-z,norelro")
    assert not out.segment("GNU_RELRO")
    out.run()


def test_binding_now_protects_the_whole_got(shop):
    lazy = shop.program(HELLO, "-Wl,-z,now,-z,lazy")
    assert not lazy.flags & {"NOW", "BIND_NOW"}
    assert lazy.run() == lazy.run(LD_BIND_NOW="1") == "hello\n"
    out = shop.link("main.o -Wl,-z,now")
    relro = out.segment("GNU_RELRO")
    assert out.flags >= {"NOW", "BIND_NOW"} and out.run() == "hello\n"
    slots = [row.offset for row in out.relocations if row.symbol]
    assert slots and all(0 <= slot - relro.address < relro.size for slot in slots)


@pytest.mark.parametrize("kind", ["pie", "static-pie", "no-pie"])
def test_packed_relative_relocations(shop, kind):
    source = """
    int v[300];
    #define FOUR(n) v + n, v + n + 1, v + n + 2, v + n + 3
    #define MANY(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12), FOUR(n + 16)
    int *dense[] = {MANY(0), MANY(20), MANY(40), MANY(60), MANY(80), MANY(100), MANY(120)};
    int *sparse[400] = {[0] = v, [63] = v + 63, [64] = v + 64, [127] = v + 127, [299] = v + 299};
    struct __attribute__((packed)) { char c; int *p; char d[3]; int *q; } odd = {1, v + 9, "", v + 8};
    int main(void) {
        for (int i = 0; i < 140; i++) assert(dense[i] == v + i);
        int set = 0;
        for (int i = 0; i < 400; i++) set += sparse[i] && sparse[i] == v + i ? 1 : sparse[i] ? 99 : 0;
        assert(set == 5 && odd.p == v + 9 && odd.q == v + 8);
    }"""
    out = shop.program(source, "-Wl,-z,pack-relative-relocs", kind=kind)
    out.run()
    assert ("RELR" in out.dynamic) == (kind != "no-pie")
    assert sum(row.type == "RELATIVE" for row in out.relocations) <= 2
    assert ("GLIBC_ABI_DT_RELR" in out.readelf("-V")) == (kind == "pie")


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_hash_styles(shop, style):
    names = [f"v{number * 7919:x}" for number in range(300)]
    source = "".join(f"int {name} = {number};" for number, name in enumerate(names))
    library = shop.library("a", source, f"-Wl,--hash-style={style}")
    assert ("GNU_HASH" in library.dynamic, "HASH" in library.dynamic) == (style != "sysv", style != "gnu")
    assert library.lint() == []
    source = """#include <dlfcn.h>
    int main(void) {
        void *library = dlopen("liba.so", RTLD_NOW);
        char name[20];
        for (int i = 0; i < 600; i++) {
            sprintf(name, "v%x", i * 7919);
            int *found = dlsym(library, name);
            assert(i < 300 ? *found == i : !found);
        }
    }"""
    shop.program(source, f"-Wl,--hash-style={style}").run()


def test_text_relocations_need_asking_for(shop):
    shop.compile("table.s", ".text\n.globl table\n.p2align 3\ntable: .quad value, puts")
    source = "int value; extern void *table[]; int main(void) { return table[0] != &value || table[1] != puts; }"
    shop.compile("main.c", source)
    shop.refuse("main.o table.o", "table.o", "'value'", "read-only")
    out = shop.link("main.o table.o -Wl,-z,notext")
    assert "TEXTREL" in out.flags and "TEXTREL" in out.dynamic
    out.run()


def test_the_stack(shop):
    source = """
    int call(int (*f)(void)) { return f(); }
    int main(int count, char **words) { int nested(void) { return count + 4; } return call(nested); }"""
    shop.compile("main.c", source)
    shop.refuse("main.o", "main.o", "executable stack", "-z execstack")
    out = shop.link("main.o -Wl,-z,execstack,-z,stack-size=0x900000")
    assert out.segment("GNU_STACK").flags == "RWE" and out.segment("GNU_STACK").size == 0x900000
    out.run(status=5)
    assert shop.link("main.o -Wl,-z,noexecstack").segment("GNU_STACK").flags == "RW"

    Path("bare.s").write_text(".globl _start\n_start: nop\n")
    shop.tool("as bare.s -o bare.o")
    assert shop.ld("bare.o").segment("GNU_STACK").flags == "RW"


def test_writable_code_is_refused(shop):
    shop.start(rest='.section .both,"awx"\nnop')
    shop.refuse("start.o", ".both", "start.o", driver=None)


def test_a_library_that_has_start_can_be_run(shop):
    shop.start(rest=".hidden _start")
    library = shop.ld("-shared --gc-sections start.o")
    assert library.entry == library.symbols["_start"].value != 0
    library.run()

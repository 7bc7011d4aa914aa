"""Objects link without a warning under four linkers, and do what they were written to do."""

import pytest

from objsmith import ObjectWriter, Ref, cfi, read
from support.machines import ARM, X86
from support.objects import LINKERS, link_with, lint, returning, snippet
from support.tools import run

MAIN = r"""
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#define CHECK(x) if (!(x)) printf("failed: %s\n", #x)
extern const char *first(void), *second(void), *tail(void), *with_nul(void), *const pointers[2];
extern int load(void), *hidden_address(void), *zeroed_address(void), *shared_address(void), *absent(void);
extern int one(void), other_name(void), overridden(void), inline_copy(void), chosen(void), laid_out(void);
extern int say(const char *), say_by_got(const char *), part[], *table_start(void), *table_stop(void);
extern void store(void), *in_aligned(void), *const fixed;
extern int *initial_exec(void), *descriptor(void), *general_dynamic(void), *local_dynamic(void);
extern int *theirs(void);
extern __thread int ours, zero_in_thread;
__thread int defined_in_c = 12;
int overridden(void) { return 2; }
void early(void) { puts("early"); }
void late(void) { puts("late"); }
void goodbye(void) { puts("goodbye"); }
void last(void) { puts("last"); }
static void *in_thread(void *unused) {
  CHECK(ours == 11 && zero_in_thread == 0);
  CHECK(initial_exec() == &ours && descriptor() == &ours && *theirs() == 12);
#ifdef TRADITIONAL
  CHECK(general_dynamic() == &ours);
#endif
#ifdef __x86_64__
  CHECK(*local_dynamic() == 13);
#endif
  ours = zero_in_thread = 99;
  return unused;
}
int main(int is_moved, char **unused) {
  is_moved -= 1;
  printf("%s %s %s %s %s\n", first(), second(), tail(), pointers[0], pointers[1]);
  CHECK(!memcmp(with_nul(), "a\0b", 4));
  CHECK(load() == 7); store(); CHECK(*hidden_address() == 42);
  CHECK(zeroed_address()[999] == 0 && *shared_address() == 0 && absent() == 0);
  CHECK(one() == 1 && other_name() == 1 && overridden() == 2 && inline_copy() == 3);
  CHECK(chosen() == 4 && laid_out() == 5 && part[0] == 6);
  CHECK(is_moved || fixed == (void *)0x1234);  // in a movable image, GNU's linkers move it too
  CHECK((unsigned long)in_aligned() % 4096 == 0);
  CHECK(table_stop() - table_start() == 6 && table_start()[3] == 2);
  say("said"); say_by_got("said again");
  pthread_t thread;
  in_thread(0); pthread_create(&thread, 0, in_thread, 0); pthread_join(thread, 0);
}
"""
OUTPUT = "early\nlate\nfirst second ond first second\nsaid\nsaid again\ngoodbye\nlast\n"


def word(*values):
    return b"".join(value.to_bytes(4, "little") for value in values)


def everything(machine, *, traditional_tls, is_library, **options):
    obj = ObjectWriter(machine.target, "everything.toy", **options)

    def function(name, purpose, target, addend=0, **more):
        return obj.function(name, **snippet(machine, purpose, target, addend), **more)

    first, second = obj.string("first"), obj.string("second")
    function("first", "address", first, unwind=[], lines=[(0, 1)])
    function("second", "address", second)
    function("tail", "address", second, 3)
    function("with_nul", "address", obj.string(b"a\0b"))
    obj.rodata("pointers", bytes(16), refs=[(0, Ref.POINTER, first), (8, Ref.POINTER, second)])
    function("load", "load", "hidden")
    function("store", "store 42", "hidden")
    function("hidden_address", "address", obj.data("hidden", word(7), visibility="hidden"))
    function("zeroed_address", "address", obj.zeros(None, 4000))
    function("shared_address", "got", obj.common("shared", 4))
    function("absent", "got", obj.declare("nowhere", binding="weak"))
    function("in_aligned", "address", obj.rodata("aligned", b"x", binding="local", align=4096))
    obj.alias("other_name", obj.function("one", returning(machine, 1), visibility="protected", unwind=[]))
    obj.alias("part", obj.data("whole", word(5, 6), binding="local"), 4)
    obj.function("overridden", returning(machine, 9), binding="weak", unwind=[])
    add_inline_copy(obj, machine, 3)
    resolver = function(None, "address", obj.function(None, returning(machine, 4)))
    obj.indirect_function("chosen", resolver)
    number = obj.absolute("number", 0x1234, binding="local")
    obj.data("fixed", bytes(8), refs=[(0, Ref.POINTER, number)])
    function("say", "jump", "puts")
    function("say_by_got", "jump by got", "puts")

    own = obj.section(".text.own")
    own.append(b"abc", is_code=False)
    start = own.append(snippet(machine, "jump", "")["code"], 16)
    own.refer(start + (machine is X86), Ref.CALL, own.symbol, own.append(returning(machine, 5), 4))
    own.define("laid_out", start, own.size - start, unwind=[])
    for row in (1, 2):
        obj.data(None, word(row, 0, 0), section=obj.section("toy_table", "awR"))
    for edge in ("start", "stop"):
        function(f"table_{edge}", "got", f"__{edge}_toy_table")

    obj.data("ours", word(11), thread_local=True)
    obj.zeros("zero_in_thread", 4, thread_local=True)
    function("initial_exec", "initial exec" if is_library else "local exec", "ours")
    function("theirs", "initial exec", "defined_in_c")
    function("descriptor", "descriptor", "ours")
    if traditional_tls:
        function("general_dynamic", "general dynamic", "ours")
    if machine is X86:
        function("local_dynamic", "local dynamic", obj.data("mine", word(13), thread_local=True, binding="local"))

    obj.constructor(function(None, "jump", "late"))
    obj.constructor("early", priority=200)
    obj.destructor("last", priority=101)
    obj.destructor("goodbye")
    obj.export_data(b"for importers only")
    return obj


def add_inline_copy(obj, machine, value):
    constant = obj.rodata(None, word(value), comdat="inline_copy")
    obj.function("inline_copy", **snippet(machine, "load", constant), comdat=True, unwind=[])


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    objects = {}

    def compile_main(machine, traditional_tls):
        if (key := (machine, traditional_tls)) not in objects:
            path = objects[key] = tmp_path_factory.mktemp("main") / "main.o"
            options = ["-DTRADITIONAL"] * traditional_tls
            run(machine.tool("gcc"), "-fPIC", *options, "-c", "-xc", "-", "-o", path, input=MAIN)
        return objects[key]

    return compile_main


@pytest.mark.parametrize("kind", ["pie", "no-pie", "shared"])
@pytest.mark.parametrize("linker", LINKERS)
def test_every_feature_runs(machine, linker, kind, compiled, tmp_path):
    # For AArch64, lld knows thread-locals in libraries only by descriptors.
    traditional_tls = machine is X86 or linker == "bfd"
    is_split = kind != "pie"
    everything(
        machine,
        traditional_tls=traditional_tls,
        is_library=kind == "shared",
        function_sections=is_split,
        data_sections=is_split,
    ).write(tmp_path / "a.o")
    copy = ObjectWriter(machine.target)
    add_inline_copy(copy, machine, 8)
    copy.write(tmp_path / "b.o")
    inputs, options = [tmp_path / "a.o", tmp_path / "b.o"], [f"-{kind}", *["-Wl,--gc-sections"] * is_split]
    if kind == "shared":
        inputs, options = [link_with(machine, linker, tmp_path / "liba.so", *inputs, *options)], []
    program = link_with(machine, linker, tmp_path / "a", compiled(machine, traditional_tls), *inputs, *options)
    assert machine.run(program, *["moved"] * (kind != "no-pie")).stdout == OUTPUT
    image = inputs[0] if kind == "shared" else program
    assert b"for importers only" not in image.read_bytes()
    segments = run(machine.tool("readelf"), "-Wld", image).stdout
    assert "TEXTREL" not in segments
    assert next(line for line in segments.splitlines() if "GNU_STACK" in line).split()[-2] == "RW"


@pytest.mark.parametrize("is_split", [False, True])
def test_elfutils_finds_no_fault(machine, is_split, tmp_path):
    options = {"function_sections": is_split, "data_sections": is_split, "features": machine.target.features}
    everything(machine, traditional_tls=True, is_library=True, **options).write(tmp_path / "a.o")
    lint(tmp_path / "a.o")
    ObjectWriter(machine.target).write(tmp_path / "empty.o")
    lint(tmp_path / "empty.o")


def test_features_reach_the_library(machine, tmp_path):
    features, shown = (["ibt", "shstk"], "IBT, SHSTK") if machine is X86 else (["pac", "bti"], "BTI, PAC")
    obj = ObjectWriter(machine.target, features=features)
    obj.function("f", returning(machine, 0))
    obj.write(tmp_path / "a.o")
    library = link_with(machine, "bfd", tmp_path / "a.so", "-shared", "-nostdlib", tmp_path / "a.o")
    assert f"feature: {shown}" in run(machine.tool("readelf"), "-n", library).stdout


def test_more_sections_than_the_header_can_count(tmp_path):
    count, obj = 66_000, ObjectWriter(X86.target, function_sections=True)
    codes = [returning(X86, number % 251) for number in range(count)]
    obj.functions([f"f{number}" for number in range(count)], codes)
    obj.function("main", **snippet(X86, "jump", f"f{count - 1}"), unwind=[(0, cfi.same_value("rbx"))])
    again = read(obj.to_bytes())
    assert again.symbol("main").section == ".text.main"
    assert again.symbol("main").section_index > count
    assert again.to_bytes() == obj.to_bytes()
    again.write(tmp_path / "a.o")
    for linker in ("bfd", "lld"):
        X86.run(link_with(X86, linker, tmp_path / "a", tmp_path / "a.o"), status=(count - 1) % 251)


def test_disassemblers_can_tell_data_from_code(tmp_path):
    obj = ObjectWriter(ARM.target)
    obj.function("f", returning(ARM, 1))
    obj.rodata("pool", returning(ARM, 2), section=".text")
    obj.function("g", returning(ARM, 3))
    obj.write(tmp_path / "a.o")
    listing = run(ARM.tool("objdump"), "-d", tmp_path / "a.o").stdout
    assert listing.count("\tret") == 2
    assert "#0x2" not in listing
    marks = [(one.name, one.value) for one in read(tmp_path / "a.o").symbols if one.name.startswith("$")]
    assert marks == [("$x", 0), ("$d", 8), ("$x", 16)]

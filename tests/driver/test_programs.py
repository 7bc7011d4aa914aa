"""Programs and libraries from `link()`, run on both machines."""

import re

import pytest

from objsmith import LinkError, ObjectWriter, PositionDependentError, Ref, archive, link, read
from objsmith.runtime.stored import stored_archive
from support.machines import X86
from support.objects import lint, snippet
from support.programs import calling, compiled, constant, from_llvm, hello
from support.tools import need, run

LIFE_CYCLE = r"""
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
static __thread int local = 7;
static void bye(void) { puts("atexit"); }
static void quick(void) { puts("quick"); fflush(stdout); }
static void child(void) { puts("atfork"); }
__attribute__((constructor(200))) static void second(void) { puts("second"); }
__attribute__((constructor(101))) static void first(void) { puts("first"); }
__attribute__((destructor)) static void last(void) { puts("destructor"); }
int main(int count, char **words) {
    atexit(bye), at_quick_exit(quick), pthread_atfork(0, 0, child);
    printf("%d %s %d\n", count, words[1], local), fflush(stdout);
    if (!fork()) quick_exit(0);
    wait(0);
    return 3;
}"""
EXCEPTIONS = r"""
#include <iostream>
#include <stdexcept>
struct Noisy { ~Noisy() { std::cout << "unwound "; } };
static struct Global { ~Global() { std::cout << "end\n"; } } global;
int main() {
    try { Noisy noisy; throw std::runtime_error("boom "); } catch (std::exception &e) { std::cout << e.what(); }
}
"""
LLVM_PROGRAM = r"""
@early = private constant [6 x i8] c"early\00"
@format = private constant [9 x i8] c"%g %lld\0A\00"
@angle = global double 7.5
@wide = global i128 36893488147419103232
@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 65535, ptr @setup, ptr null}]
declare i32 @puts(ptr)
declare i32 @printf(ptr, ...)
define internal void @setup() {
  call i32 @puts(ptr @early)
  ret void
}
define i32 @main(i32 %count) {
  %angle = load double, ptr @angle
  %rest = frem double %angle, 3.0
  %wide = load i128, ptr @wide
  %one = sext i32 %count to i128
  %divisor = shl i128 %one, 60
  %more = add i128 %divisor, 1
  %quotient = sdiv i128 %wide, %more
  %short = trunc i128 %quotient to i64
  call i32 (ptr, ...) @printf(ptr @format, double %rest, i64 %short)
  ret i32 0
}"""
_EXIT_42 = {"x86_64": "bf2a000000 b83c000000 0f05", "aarch64": "40058052 a80b80d2 010000d4"}


def needed(elf):
    return re.findall(r"NEEDED.*\[(.*)\]", elf.readelf("-d"))


def test_hello_is_a_hardened_pie(machine, build):
    program = build([hello(machine)])
    assert program.run() == "hello\n"
    assert needed(program) == ["libc.so.6"]
    assert "NOW PIE" in program.readelf("-d")
    assert program.segment("GNU_RELRO") and program.segment("GNU_EH_FRAME")
    assert program.segment("GNU_STACK").flags == "RW"
    loads = [segment for segment in program.segments if segment.type == "LOAD"]
    assert {segment.align for segment in loads} == {0x1000 if machine is X86 else 0x10000}
    assert all((segment.address - segment.offset) % segment.align == 0 for segment in loads)
    lint(program.path)


def test_every_kind_of_input_gives_the_same_program(machine, tmp_path):
    obj = hello(machine)
    obj.write("héllo world.o")
    archive([obj], "hello.a")
    forms = [obj, obj.to_bytes(), bytearray(obj.to_bytes()), read(obj.to_bytes()), tmp_path / "héllo world.o"]
    images = {link([form], sysroot=machine.sysroot).to_bytes() for form in forms}
    assert len(images) == 1
    link(["hello.a"], "program", sysroot=machine.sysroot)
    assert machine.run("./program").stdout == "hello\n"


@pytest.mark.parametrize(
    "options", [{}, {"pie": False}, {"static": True}, {"gc_sections": True, "strip": True}], ids=str
)
def test_constructors_and_exit_handlers(machine, build, options):
    program = build([compiled(machine, LIFE_CYCLE, "-fPIC -fstack-protector-all")], **options)
    assert program.run("x", status=3) == "first\nsecond\n2 x 7\natfork\nquick\natexit\ndestructor\n"
    assert (program.segment("INTERP") is None) == ("static" in options)


@pytest.mark.parametrize("static", [False, True])
def test_cxx_exceptions(machine, build, static):
    program = build([compiled(machine, EXCEPTIONS, language="c++")], libraries=["stdc++"], static=static)
    assert program.run() == "unwound boom end\n"


def test_clang_objects(machine, build):
    source = 'int main(void) { fprintf(stdout, "%s", "clang"); }'
    assert build([compiled(machine, source, "-O2 -g", compiler="clang")]).run() == "clang"


def test_imports_have_their_default_version(machine, build):
    assert build([compiled(machine, 'int main(void) { puts(realpath("/.", 0)); }')]).run().startswith("/")


def test_helpers_that_gcc_calls(machine, build):
    source = "int n; int main(void) { return __atomic_add_fetch(&n, 5, __ATOMIC_SEQ_CST); }"
    source += 'int f(void) { return __builtin_cpu_supports("sse2"); }' * (machine is X86)
    build([compiled(machine, source)]).run(status=5)


@pytest.mark.parametrize(
    ("options", "kind"),
    [({}, "EXEC"), ({"reloc": "pic"}, None), ({"reloc": "pic", "codemodel": "small"}, "DYN")],
    ids=str,
)
def test_llvmlite_programs(machine, build, options, kind):
    program = build([from_llvm(machine, LLVM_PROGRAM, **options)])
    assert program.run() == "early\n1.5 31\n"
    assert needed(program) == ["libc.so.6", "libm.so.6"]
    assert kind is None or re.search(rf"Type: +{kind}", program.readelf("-h"))


@pytest.mark.parametrize("options", [{"kind": "shared"}, {"pie": True}], ids=str)
def test_llvmlite_defaults_name_the_option_to_change(machine, build, options, tmp_path):
    with pytest.raises(PositionDependentError, match='reloc="pic"'):
        build([from_llvm(machine, LLVM_PROGRAM)], **options)
    assert not list(tmp_path.iterdir())


def test_narrow_address_in_a_library_is_refused(machine, build):
    obj = ObjectWriter(machine.target, source="narrow.toy")
    kind = "R_X86_64_32" if machine is X86 else "R_AARCH64_ABS32"
    obj.data("slot", bytes(4), refs=[(0, kind, "puts")])
    with pytest.raises(LinkError, match=f"narrow.toy.*{kind} against 'puts'"):
        build([obj], kind="shared")


@pytest.mark.parametrize("entry", [None, "begin"])
def test_freestanding_programs_need_no_library(machine, build, tmp_path, entry):
    obj = ObjectWriter(machine.target)
    obj.function(entry or "_start", bytes.fromhex(_EXIT_42[machine.name]))
    (tmp_path / "empty").mkdir()
    program = build([obj], sysroot="empty", entry=entry)
    program.run(status=42)
    assert not program.segment("INTERP") and not program.segment("DYNAMIC")
    assert build([obj], "beside-libc", entry=entry).path.read_bytes() == program.path.read_bytes()


def test_library_that_takes_the_address_of_its_own_globals(machine, build):
    obj = hello(machine, name="greet")
    obj.data("counter", (5).to_bytes(4, "little"))
    obj.function("count", **snippet(machine, "load", "counter"))
    obj.function("self", **snippet(machine, "address", "self"))
    build([obj], "libown.so", kind="shared")
    source = "int count(void); int main(void) { greet(); return count(); }"
    assert build([compiled(machine, source)], libraries=["own"], library_paths=["."]).run(status=5) == "hello\n"


def test_program_and_library_share_a_copied_variable(machine, build):
    build([compiled(machine, "int shared = 1; int get(void) { return shared; }")], "libv.so", kind="shared")
    source = "extern int shared; int main(void) { shared = 9; return get(); }"
    build([compiled(machine, source, "-fno-pic"), "libv.so"]).run(status=9)


def test_library_runs_its_exit_handlers_when_it_is_unloaded(machine, build):
    source = 'static void bye(void) { puts("bye"); } __attribute__((constructor)) void hi(void) { atexit(bye); }'
    build([compiled(machine, source)], "libbye.so", kind="shared")
    source = '#include <dlfcn.h>\nint main(void) { dlclose(dlopen("libbye.so", RTLD_NOW)); puts("closed"); }'
    assert build([compiled(machine, source)], libraries=["dl"]).run() == "bye\nclosed\n"


def test_general_dynamic_thread_locals_take_their_function_from_the_loader(machine, build):
    obj = ObjectWriter(machine.target)
    obj.data("local", (6).to_bytes(4, "little"), thread_local=True)
    obj.function("where", **snippet(machine, "general dynamic", "local"))
    assert any(name.startswith("ld-linux") for name in needed(build([obj], "libtls.so", kind="shared")))
    build([compiled(machine, "int *where(void); int main(void) { return *where(); }"), "libtls.so"]).run(status=6)


def test_exports_soname_and_rpath(machine, build):
    objects = [constant(machine, name, 4) for name in ("api_one", "api_two", "inner")]
    library = build(objects, "libapi.so.1", kind="shared", soname="libapi.so.1", exports=["api_*"])
    assert sorted(re.findall(r"FUNC.* (\w+)$", library.readelf("--dyn-syms"), re.M)) == ["api_one", "api_two"]
    main = compiled(machine, "int main(void) { return api_two(); }")
    program = build([main], libraries=["api"], library_paths=["."], rpath=["$ORIGIN"], exports=["main"])
    machine.run(program.path, status=4)
    assert " main" in program.readelf("--dyn-syms")
    with pytest.raises(LinkError, match="'api_three' is to be exported, but is not defined"):
        build(objects, kind="shared", exports=["api_three"])


def test_hardware_protections_survive_the_start_up_code(machine, build):
    option, shown = ("-fcf-protection", "IBT, SHSTK") if machine is X86 else ("-mbranch-protection=standard", "BTI")
    assert shown in build([compiled(machine, "int main(void) { return 0; }", f"-fPIC {option}")]).readelf("-n")


def test_relocatable_output(machine, build):
    build([hello(machine), constant(machine, "other", 1)], "joined.o", kind="relocatable")
    assert build(["joined.o"]).run() == "hello\n"


def test_gdb_walks_from_a_constructor_to_the_start():
    link([compiled(X86, LIFE_CYCLE)], "program")
    commands = ["set backtrace past-main", "break first", "run", "backtrace"]
    trace = run(need("gdb", "gdb"), "-nx", "-batch", *(f"-ex={command}" for command in commands), "program").stdout
    assert re.search(r"#0.* first .*#1.* __libc_csu_init .* _start \(\)\n$", trace, re.S)


@pytest.mark.parametrize("variables", ["char filled = 1, empty;", "char filled, empty;"])
@pytest.mark.parametrize("options", [{}, {"pie": False}, {"static": True}], ids=str)
def test_data_start_lies_before_every_variable(machine, build, variables, options):
    source = """extern char __data_start[], data_start[], _end[];
int main(void) {
    char *volatile start = __data_start, *volatile alias = data_start, sum = 0;
    for (volatile char *byte = start; byte < _end; byte++) sum += *byte;  /* as a garbage collector does */
    printf("%d %d", start == alias, start <= &filled && start <= &empty && &filled < _end && &empty < _end);
}"""
    assert build([compiled(machine, variables + source)], **options).run() == "1 1"


def test_our_own_code_costs_a_program_no_hardware_protection(machine, build):
    features, shown = (["ibt", "shstk"], "IBT, SHSTK") if machine is X86 else (["bti", "pac", "gcs"], "BTI, PAC, ")
    obj = ObjectWriter(machine.target, features=features)
    names = ["main", "atexit", "stat", "fcntl64", *map(bytes.decode, stored_archive("helpers", machine.name).names)]
    obj.data("main", bytes(8 * len(names)), refs=[(8 * row, Ref.POINTER, name) for row, name in enumerate(names)])
    assert shown in build([obj], glibc="2.17").readelf("-n")


def test_main_in_an_archive_brings_its_own_definitions_before_the_c_library_is_searched(machine, build):
    archive([calling(machine, "main", "rand"), constant(machine, "rand", 4)], "libmain.a")
    build(["libmain.a"]).run(status=4)

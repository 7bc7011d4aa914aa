"""Exceptions, `backtrace`, gdb and perf see through loaded code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from objsmith import load
from support.loading import Note, by_route, call, in_new_process, route_of, saved
from support.machines import HOST, X86
from support.programs import compiled, from_llvm, hello
from support.tools import need, run

CXX = r"""
#include <execinfo.h>
#include <stdexcept>
extern "C" { void note(int); int relay(void); }
static struct Global { Global() { note(1); } ~Global() { note(4); } } global;
struct Guard { ~Guard() { note(2); } };
inline int &counter() { static int count = 10; return count; }
extern "C" int count() { return ++counter(); }
extern "C" int fail() { Guard guard; throw std::length_error("three"); }
extern "C" int attempt() { try { return relay(); } catch (std::exception &error) { return strlen(error.what()); } }
extern "C" int depth() { void *frames[4]; return backtrace(frames, 4); }
"""
RELAY = "int relay(void) { return fail() + 1; }"
THROWER = """extern "C" int fail() { throw 6; }
extern "C" int attempt(int (*relay)()) { try { return relay(); } catch (int number) { return number; } }"""
WITH_LINES = """define i32 @answer() !dbg !3 { ret i32 42, !dbg !DILocation(line: 7, scope: !3) }
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "answer.toy", directory: ".")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "answer", file: !1, line: 7, type: !DISubroutineType(types: !{}), unit: !0,
                            spFlags: DISPFlagDefinition)"""


def gdb(commands, *arguments):
    words = [need("gdb", "gdb"), "-nx", "-batch", *(f"-ex={command}" for command in commands), *arguments]
    done = run(*words, status=None)
    return done.stdout + done.stderr


def test_exceptions_backtrace_constructors_and_destructors(route):
    inputs = by_route(route, compiled(HOST, CXX, language="c++"), compiled(HOST, RELAY, "-fPIC -O2"))
    for _ in range(3):
        notes = []
        with load(inputs, symbols={"note": Note(notes.append)}, libraries=["stdc++"]) as module:
            assert notes == [1] and route_of(module) == route
            assert call(module, "attempt") == len("three")
            assert call(module, "depth") == 4
            assert call(module, "count") == 11
        assert notes == [1, 2, 4]


def test_a_library_with_its_own_unwinder_throws_through_modules(route):
    flags = ["-shared", "-static-libgcc", "-static-libstdc++", "-Wl,--exclude-libs,ALL"]
    run(HOST.tool("g++"), *flags, saved("throw.o", THROWER, language="c++"), "-o", "libthrow.so")
    user = compiled(HOST, RELAY + "int f(void) { return attempt(relay); }")
    modules = [load(by_route(route, user), libraries=["./libthrow.so"]) for _ in range(9)]
    for module in modules[::2]:
        module.close()
    assert [*map(call, modules[1::2])] == [6] * 4


def test_code_without_unwind_records_stops_a_walk_even_after_its_neighbour_has_gone():
    source = "#include <execinfo.h>\nint f(void) { void *frames[9]; return backtrace(frames, 9) + 0 * getpid(); }"
    neighbour = load([compiled(HOST, source + "char filler[1] = {1}; const char more[9000] = {1};")])
    bare = load([compiled(HOST, source, "-fPIC -fno-asynchronous-unwind-tables -fno-unwind-tables")])
    assert call(neighbour) > 3
    neighbour.close()
    assert call(bare) == 1


@pytest.mark.skipif(HOST is not X86, reason="it steps by x86-64's trap flag")
def test_the_stack_can_be_walked_from_every_instruction_of_a_call_through_a_stub(route):
    handler = """#include <execinfo.h>\n#include <signal.h>
    int depths[99], count; static void trap(int) { void *frames[99]; depths[count++] = backtrace(frames, 99); }
    extern "C" void prepare() { trap(0), count = 0, signal(SIGTRAP, trap); }"""
    # The tripwire before `signal` is a stub too.
    source = """static void step(long flags) { __builtin_ia32_writeeflags_u64(flags); }
    void f(void) { long flags = __builtin_ia32_readeflags_u64(); step(flags | 256), signal(0, 0), step(flags); }"""
    saved("handler.o", handler, language="c++"), saved("f.o", source, route)
    script = """
handler = load(["handler.o"])
handler.function("prepare", None)()
load(["f.o"]).function("f", None)()
print(*(c_int * c_int.from_address(handler.address("count")).value).from_address(handler.address("depths")))"""
    depths = [*map(int, in_new_process(script).split())]
    assert len(depths) > 15 and max(depths) - min(depths) == 1


def test_gdb_shows_frames_and_lines(route):
    hello(HOST, name="greet").write("greet.o")
    script = f"import objsmith; objsmith.load(['greet.o'], perf={route == 'linked'}).function('greet', None)()"
    commands = ["set breakpoint pending on", "break hello.toy:2", "run", "break puts", "continue", "backtrace 3"]
    trace = gdb(["set environment TMPDIR .", *commands], "--args", sys.executable, "-c", script)
    assert re.search(r"(?s)Breakpoint 1, greet .*#1 .* greet \(\) at \S*hello.toy:2\n#2 .*ffi", trace)


def test_gdb_shows_the_names_and_frames_of_a_writer_that_never_became_a_file():
    # sub $0x108, %rsp; call getppid; add $0x108, %rsp; ret. Only its unwind record leads out of such a frame.
    script = """import objsmith.writer.assembled
objsmith.writer.assembled.Assembled.to_bytes = None
obj, code = objsmith.ObjectWriter(objsmith.X86_64), bytes.fromhex("4881ec08010000 e800000000 4881c408010000 c3")
obj.function("inner", code, refs=[(8, objsmith.Ref.CALL, "getppid")], binding="local")
obj.function("outer", code, refs=[(8, objsmith.Ref.CALL, "inner")])
obj.data("variable", bytes([5, 0, 0, 0]))
objsmith.load([obj]).function("outer", None)()"""
    commands = ["set breakpoint pending on", "break outer", "run", "break getppid", "continue", "backtrace 4"]
    shown = gdb([*commands, "print (int) variable"], "--args", sys.executable, "-c", script)
    assert re.search(r"(?s)Breakpoint 1, .* outer .*#1 .* inner \(\)\n#2 .* outer \(\)\n#3 .*ffi.*\$1 = 5", shown)


def test_gdb_stops_in_code_that_is_not_in_text(route):
    Path("answer.o").write_bytes(from_llvm(HOST, WITH_LINES))
    script = f"""import ctypes, objsmith
for _ in range(2):
    with objsmith.load(['answer.o'], perf={route == "linked"}) as module:
        print('got', module.function('answer', ctypes.c_int)(), flush=True)"""
    commands = ["set environment TMPDIR .", "set breakpoint pending on", "break answer", "run", "continue", "continue"]
    shown = gdb(commands, "--args", sys.executable, "-c", script)
    assert shown.count("answer () at answer.toy:7") == shown.count("got 42") == 2


def test_gdb_that_attaches_later_sees_open_modules_only():
    saved(
        "wait.o",
        'int variable = 31;\nvoid wait_here(void) { dprintf(1, "\\n"); for (;;) pause(); }',
        options="-fPIC -g",
    )
    saved("gone.o", "void gone_function(void) {}")
    script = """import ctypes, objsmith
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER: anyone may attach
first, module, last = (objsmith.load([name]) for name in ("gone.o", "wait.o", "gone.o"))
first.close(), last.close()
module.function("wait_here", None)()"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            shown = gdb(["backtrace 9", "print variable", "print gone_function"], "-p", process.pid)
        finally:
            process.kill()
    assert re.search(r"wait_here \(\) at <stdin>:5\n#\d .*ffi", shown)
    assert "$1 = 31" in shown and 'No symbol "gone_function"' in shown


def test_perf_names_functions(tmp_path):
    Path("spin.o").write_bytes(compiled(HOST, "void spin_here(void) { for (volatile int n = 0; n < 1e8; n++); }"))
    script = "import objsmith; objsmith.load(['spin.o'], perf=True).function('spin_here', None)()"
    perf, environment = need("perf", "linux-perf"), {**os.environ, "TMPDIR": str(tmp_path)}
    if run(perf, "record", "-Ne", "cpu-clock", "-o", "probe.data", "true", status=None).returncode:
        pytest.skip("this kernel does not let perf record")
    run(
        perf,
        "record",
        "-BNe",
        "cpu-clock",
        "-o",
        "perf.data",
        "-F",
        "200",
        sys.executable,
        "-c",
        script,
        env=environment,
    )
    assert "spin_here" in run(perf, "script", "-i", "perf.data", "-F", "ip,sym").stdout

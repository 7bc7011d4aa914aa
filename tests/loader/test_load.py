"""What loaded code can do, and where its names come from."""

import ctypes
import mmap
import os
import re
import sys
import threading
import zlib
from ctypes import CFUNCTYPE, c_char_p, c_double, c_int, c_ulong, c_void_p, py_object
from pathlib import Path

import pytest

from objsmith import LinkError, LoadError, ObjectWriter, UsageError, archive, embed, link, load
from support.machines import ARM, HOST, X86
from support.objects import snippet
from support.programs import calling, compiled, constant, from_llvm, hello
from support.tools import need, run

HELPERS = """
@scale = global double 3.0
define double @mix(double %x, i64 %n) {
  %half = fptrunc double %x to half
  %back = fpext half %half to double
  %scale = load double, ptr @scale
  %rest = frem double %back, %scale
  %wide = sext i64 %n to i128
  %quotient = sdiv i128 36893488147419103232, %wide
  %whole = sitofp i128 %quotient to double
  %sum = fadd double %rest, %whole
  ret double %sum
}"""
CXX = r"""
#include <execinfo.h>
#include <mutex>
#include <stdexcept>
extern "C" { void note(int); int relay(void); }
static struct Global { Global() { note(1); } ~Global() { note(4); } } global;
struct Guard { ~Guard() { note(2); } };
inline int &counter() { static int count; return count; }
static std::once_flag once;
extern "C" int count() { std::call_once(once, [] { counter() += 10; }); return ++counter(); }
extern "C" int fail() { Guard guard; throw std::length_error("three"); }
extern "C" int attempt() { try { return relay(); } catch (std::exception &error) { return strlen(error.what()); } }
extern "C" int depth() { void *frames[4]; return backtrace(frames, 4); }
"""


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(module, name="f"):
    return module.function(name, c_int)()


def test_functions_and_data():
    with load([constant(HOST, "f", 42), embed({"text": b"abc"})]) as module:
        assert call(module) == 42
        assert ctypes.string_at(module.address("text_start")) == b"abc"
        assert ctypes.cast(module.function("f", c_int), c_void_p).value == module.address("f")
        assert module.names == ["f", "text_end", "text_size", "text_start"]
        assert "f" in module and "puts" not in module
        with pytest.raises(LoadError, match="not a function"):
            module.function("text_start", None)
        with pytest.raises(LoadError, match="did you mean 'text_size'"):
            module.address("text_sise")
        with pytest.raises(LoadError, match="does not define 'puts'"):
            module.address("puts")
        for signature in [(c_int, int), ([],), (c_int, [c_int]), (int,), (str,)]:
            with pytest.raises(UsageError, match="ctypes types"):
                module.function("f", *signature)


def test_a_modules_own_names_win_over_the_process():
    assert call(load([calling(HOST, "f", "getpid"), constant(HOST, "getpid", 7)])) == 7


def test_names_resolve_in_order():
    link([constant(HOST, "getpid", 3)], "libpid.so.1", kind="shared")
    sources = {
        "symbols": {"getpid": CFUNCTYPE(c_int)(lambda: 1)},
        "modules": [load([constant(HOST, "getpid", 2)])],
        "libraries": ["pid"],
    }
    for expected in (1, 2, 3, os.getpid()):
        with load([calling(HOST, "f", "getpid")], library_paths=["."], **sources) as module:
            assert call(module) == expected
        sources = dict(list(sources.items())[1:])


def test_libraries_archives_and_modules_as_inputs():
    link([calling(HOST, "middle", "getppid")], "middle.so", kind="shared")
    archive([calling(HOST, "inner", "middle"), calling(HOST, "unused", "nowhere")], "inner.a")
    earlier = load([calling(HOST, "g", "inner"), "inner.a", "middle.so"])
    assert call(load([calling(HOST, "f", "g"), earlier])) == os.getppid()


def test_system_libraries():
    module = load([calling(HOST, "f", "crc32"), calling(HOST, "g", "cbrt")], libraries=["z", "m", "pthread"])
    assert module.function("f", c_ulong, c_ulong, c_char_p, c_int)(0, b"abc", 3) == zlib.crc32(b"abc")
    assert module.function("g", c_double, c_double)(8) == 2


def test_imports_have_their_default_version():
    assert load([calling(HOST, "f", "realpath")]).function("f", c_char_p, c_char_p, c_void_p)(b"/.", None) == b"/"


def test_targets_at_any_distance():
    variable, modules, gaps = c_int(5), [], []
    for value in range(4):
        obj = calling(HOST, "f", "far")
        obj.function("where", **snippet(HOST, "got", "variable"))
        far = load([constant(HOST, "far", value)])
        gaps.append(mmap.mmap(-1, 5 << 30, prot=0))
        modules.append((load([obj], symbols={"far": far.address("far"), "variable": ctypes.pointer(variable)}), far))
    for value, (module, _) in enumerate(modules):
        assert call(module) == value
        assert module.function("where", c_void_p)() == ctypes.addressof(variable)
    # The interpreter's own code is far from every mapping.
    obj = calling(HOST, "f", "version")
    assert (
        load([obj], symbols={"version": ctypes.pythonapi.Py_GetVersion}).function("f", c_char_p)()
        == sys.version.encode()
    )


@pytest.mark.parametrize("options", [{"reloc": "pic", "codemodel": "small"}, *[{}] * (HOST is X86)], ids=str)
def test_llvmlite_and_compiler_helpers(options):
    mix = load([from_llvm(HOST, HELPERS, **options)]).function("mix", c_double, c_double, ctypes.c_int64)
    assert mix(7.5, 1 << 60) == 33.5


def test_exceptions_backtrace_constructors_and_destructors():
    obj = compiled(HOST, CXX, language="c++")
    relay = compiled(HOST, "int relay(void) { return fail() + 1; }", "-fPIC -O2")
    for _ in range(3):
        notes = []
        with load([obj, relay], symbols={"note": CFUNCTYPE(None, c_int)(notes.append)}, libraries=["stdc++"]) as module:
            assert notes == [1]
            assert call(module, "attempt") == len("three")
            assert call(module, "depth") == 4
            assert call(module, "count") == 11
        assert notes == [1, 2, 4]


def test_exit_handlers_run_on_close():
    notes = []
    source = "static void bye(void) { note(1); } int f(void) { return atexit(bye); }"
    with load([compiled(HOST, source)], symbols={"note": CFUNCTYPE(None, c_int)(notes.append)}) as module:
        assert call(module) == 0 and not notes
    assert notes == [1]


@pytest.mark.parametrize("model", ["general dynamic", "descriptor", "initial exec"])
def test_thread_locals_within_and_between_modules(model):
    owner, user = ObjectWriter(HOST.target), ObjectWriter(HOST.target)
    owner.data("local", (6).to_bytes(4, "little"), thread_local=True)
    owner.function("f", **snippet(HOST, model, "local"))
    user.function("f", **snippet(HOST, model, "local"))
    first = load([owner])
    functions = [module.function("f", ctypes.POINTER(c_int)) for module in (first, load([user], modules=[first]))]
    functions[0]()[0] = 9
    seen = []
    thread = threading.Thread(target=lambda: seen.extend(function()[0] for function in functions))
    thread.start()
    thread.join()
    assert seen == [6, 6] and functions[1]()[0] == 9
    assert c_int.from_address(first.address("local")).value == 9


def test_functions_that_use_the_python_api():
    convert = load([calling(HOST, "f", "PyNumber_Long")]).function("f", py_object, py_object, python_api=True)
    assert convert("12") == 12
    with pytest.raises(ValueError, match="invalid literal"):
        convert("twelve")


def test_a_thread_local_is_never_bound_to_a_namesake_in_the_process():
    owner, user = ObjectWriter(HOST.target), ObjectWriter(HOST.target)
    owner.zeros("time", 8, thread_local=True)
    user.function("f", **snippet(HOST, "descriptor", "time"))
    with pytest.raises(LoadError, match="thread-local 'time'"):
        load([user], modules=[load([owner])])


def test_what_cannot_be_loaded():
    with pytest.raises(LoadError, match=r"(?s)undefined symbol: nowhere.*<input 1>.*symbols="):
        load([calling(HOST, "f", "nowhere")])
    with pytest.raises(LoadError, match="but this process runs on"):
        load([hello(ARM if HOST is X86 else X86)])
    with pytest.raises(LinkError, match="cannot find the library 'absent'"):
        load([hello(HOST)], libraries=["absent"])
    with pytest.raises(UsageError, match="must be in a file"):
        load([link([hello(HOST)], kind="shared", soname="libhello.so")])
    obj = ObjectWriter(HOST.target)
    obj.zeros("huge", 1 << 20, thread_local=True)
    obj.function("f", **snippet(HOST, "initial exec", "huge"))
    with pytest.raises(LoadError, match="general dynamic"):
        load([obj])
    obj = ObjectWriter(HOST.target)
    obj.function("f", **snippet(HOST, "address", "environ"))
    with pytest.raises(LinkError, match=r"(?s)'environ'.*Ref\.GOT"):
        load([obj])


@pytest.mark.parametrize("value", [0, None, -1, 1 << 64, True, c_void_p(), CFUNCTYPE(None)(), print, "puts", c_int(1)])
def test_bad_addresses(value):
    with pytest.raises(UsageError, match=r"symbols\['g'\]: .* is no address"):
        load([calling(HOST, "f", "g")], symbols={"g": value})


def test_gdb_shows_frames_and_lines():
    hello(HOST, name="greet").write("greet.o")
    script = "import objsmith; objsmith.load(['greet.o']).function('greet', None)()"
    commands = ["set breakpoint pending on", "break hello.toy:2", "run", "break puts", "continue", "backtrace 3"]
    gdb = [need("gdb", "gdb"), "-nx", "-batch", *(f"-ex={command}" for command in commands)]
    trace = run(*gdb, "--args", sys.executable, "-c", script).stdout
    assert re.search(r"(?s)Breakpoint 1, greet .*#1 .* greet \(\) at \S*hello.toy:2\n#2 .*ffi", trace)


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

import ctypes
import re
import sys

from objsmith import Ref, link, load
from support.machines import HOST
from support.programs import constant, hello
from support.tools import ROOT, need_module, run


def example(name, *arguments):
    return run(sys.executable, ROOT / "examples" / name, *arguments, env={"PATH": "/nowhere"}).stdout


def test_hello():
    assert re.search(r"(?s)\nhello\n.*unwind table.*main.*sp ?\+ ?16", example("hello.py"))


def test_hello_on_a_machine_that_cannot_run_it():
    script = (
        "import platform, runpy, sys; platform.machine = lambda: 'arm64'; runpy.run_path(sys.argv[1], None, '__main__')"
    )
    shown = run(sys.executable, "-c", script, ROOT / "examples/hello.py").stdout
    assert re.search(r"(?s)cannot run it.*unwind table.*x30", shown)


def test_llvmlite_program():
    need_module("llvmlite")
    assert "hypotenuse(5, 12) = 13.0" in example("llvmlite_program.py", "program")
    assert run("./program").stdout == "hypotenuse: 5\n"


def test_jit():
    text = "abs(7 - x * 5) * (x + 5000000000) - abs(x - 3)"
    assert example("jit.py", text).endswith(f"{[eval(text, {'x': x}) for x in range(5)]}\n")


def test_one_object_becomes_a_program_a_library_and_a_callable(capfd):
    obj = hello(HOST)
    obj.data("table", bytes(8), refs=[(0, Ref.POINTER, "main")])
    constant(HOST, "more", 1).write("more.o")
    link([obj], "hello")
    assert run("./hello").stdout == "hello\n"
    link([obj, "more.o"], "libhello.so", kind="shared", libraries=["m"])
    assert ctypes.CDLL("./libhello.so").more() == 1
    with load([obj]) as module:
        assert module.function("main", ctypes.c_int)() == 0
        assert ctypes.c_void_p.from_address(module.address("table")).value == module.address("main")
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "hello\n"

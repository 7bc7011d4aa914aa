import ctypes
import math
import re
import sys
from pathlib import Path

from objsmith import Ref, link, load
from support.machines import ARM, HOST
from support.programs import constant, hello
from support.systems import aarch64_python, run_on
from support.tools import ROOT, need_module, run
from support.wine import linux_only


def example(name, *arguments):
    return run(sys.executable, ROOT / "examples" / name, *arguments, env={"PATH": "/nowhere"}).stdout


def test_hello():
    assert re.search(r"(?s)\nhello\n.*unwind table.*main.*sp ?\+ ?16", example("hello.py"))


@linux_only("the example makes a Windows program there")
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


def test_llvmlite_wheel(machine):
    need_module("llvmlite"), need_module("auditwheel")
    example("llvmlite_wheel.py", "dist")
    (wheel,) = Path("dist").glob(f"*manylinux2014_{machine.name}.whl")
    shown = run(sys.executable, "-m", "auditwheel", "show", wheel).stdout
    assert int(re.search(rf'platform tag:\s+"manylinux_2_(\d+)_{machine.name}"', " ".join(shown.split()))[1]) <= 17
    install = ["install", "--no-index", "--target=.", f"--platform=manylinux2014_{machine.name}", "--no-deps", wheel]
    run(sys.executable, "-m", "pip", *install)
    script = "import kernel; print(kernel.softplus(0), kernel.mulmod(2**63 + 5, 2**62 + 1, 10**18 + 9))"
    done = run(sys.executable, "-c", script) if machine.is_host else run_on(ARM, "2.17", aarch64_python(), "-c", script)
    assert done.stdout == f"{math.log(2)} {(2**63 + 5) * (2**62 + 1) % (10**18 + 9)}\n"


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

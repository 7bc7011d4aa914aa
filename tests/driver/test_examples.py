import re
import sys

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

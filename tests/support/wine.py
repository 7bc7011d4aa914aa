"""Windows programs under wine, and the tools that make and judge Windows files."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from support import tools

IS_WINDOWS = os.name == "nt"
RIG = tools.CONDA_TOOLS / "wine"  # as .ci/setup-wine.sh lays it out
MSVC, GNU = "x86_64-pc-windows-msvc", "x86_64-w64-windows-gnu"


def rig_file(name):
    """Return the path of a file of the rig, such as "cpython/ucrtbase.dll"."""
    return tools.need_file(RIG / name, f"it with .ci/setup-wine.sh {RIG}")


def run(program, *arguments, **options):
    """Run a Windows program, as `tools.run` runs any other."""
    return tools.run(*([] if IS_WINDOWS else [rig_file("run")]), program, *arguments, **options)


def python(*arguments, **options):
    """Run Windows' Python, which can import this checkout's objsmith and the tests' support."""
    folders = ";".join(str(tools.ROOT / name) for name in ("src", "tests", "."))
    environment = {**os.environ, "PYTHONPATH": folders, **options.pop("env", {})}
    return tools.run(sys.executable if IS_WINDOWS else rig_file("python"), *arguments, env=environment, **options)


@cache
def compile_c(source, *options, triple=MSVC, language="c"):
    """Return clang's COFF object. The language may also be "c++" or "assembler"."""
    command = [tools.need("clang-16", "clang-16"), f"--target={triple}", "-w", "-O1", *options]
    return _output_of([*command, "-c", "-x", language, "-", "-o", "-"], source)


def assemble(source, triple=MSVC):
    """Return the COFF object for some assembly in AT&T syntax."""
    return compile_c(source, triple=triple, language="assembler")


def mingw(name):
    """Return the path of MinGW's gcc, ld, dlltool and so on."""
    return tools.need(f"x86_64-w64-mingw32-{name}", "gcc-mingw-w64-x86-64-win32")


def lld_link(*arguments, **options):
    """Run lld-link, with no default library."""
    return tools.run(tools.need("lld-link-16", "lld-16"), "/nodefaultlib", *arguments, **options)


def readobj(*arguments):
    """Return what llvm-readobj prints."""
    return tools.run(tools.need("llvm-readobj-16", "llvm-16"), *arguments).stdout


def _output_of(command, source):
    done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


# Windows' headers are not at hand, so the tests' C code gets these declarations.
PRELUDE = """
typedef __SIZE_TYPE__ size_t;
int printf(const char *, ...), puts(const char *), atexit(void (*)(void));
#define EXPORT __declspec(dllexport)
#define IMPORT __declspec(dllimport)
#define WEAK __attribute__((weak))
"""


def c(source, *options, triple=MSVC):
    """Compile C code that may use the declarations of PRELUDE."""
    return compile_c(PRELUDE + source, *options, triple=triple)


def save(name, data):
    """Write a file, and return its path."""
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(name)


def library(name, *objects):
    """Make a static library with llvm-lib, and return its path."""
    members = [save(f"{Path(name).stem}_member_{number}.obj", data) for number, data in enumerate(objects)]
    tools.run(tools.need("llvm-lib-16", "llvm-16"), f"/out:{name}", *members)
    return Path(name)


def complaints(image):
    """Return pefile's warnings about an image, but for its remark that a small file is mostly padding."""
    return [warning for warning in image.get_warnings() if not warning.startswith("Byte 0x")]


def linux_only(reason):
    """Mark a test that cannot run under Windows' Python, as .ci/run-wine runs the suite."""
    return pytest.mark.skipif(IS_WINDOWS, reason=f"not on Windows: {reason}")

"""Links for Windows, against lld-link on the same objects. The programs are checked under wine."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import objsmith
from benchmarks.harness import CONDA_TOOLS, Case, Runner, tool

_FUNCTIONS_AN_OBJECT = 500
_MAIN = """
int puts(const char *), f0(int);
void exit(int);
int main(void) { puts(f0(0) ? "hello" : "wrong"); exit(0); }
"""


def cases(work: Path, size: str) -> Iterator[Case]:
    compileall.compile_dir(Path(objsmith.__file__).parent, quiet=1)  # as an installation does
    if size == "small":
        yield _case(work, "hello", _objects(work, 1), target=5)
        return
    count = 5_000 if size == "usual" else 100_000
    for options in ((), ("-ffunction-sections",)):
        title = f"{count:,} functions{', a COMDAT each' * bool(options)}"
        objects, target = _objects(work, count, *options), 0.5 if size == "large" else None
        yield _case(work, title, objects, target)
        if size == "large":
            yield _case(work, title, objects, None, is_command=True)
    yield _case(work, f"{count:,} functions from ObjectWriter", _written(work, count), 0.5 if size == "large" else None)


def _case(work: Path, title: str, objects: list[Path], target: float | None, is_command: bool = False) -> Case:
    """lld-link gets an import library and starts at main. objsmith also adds its start-up code."""
    ours, theirs, imports = work / "ours.exe", work / "lld.exe", work / "ucrt.lib"
    (work / "ucrt.def").write_text("LIBRARY ucrtbase.dll\nEXPORTS\nputs\nexit\n")
    subprocess.run([tool("llvm-dlltool-16"), "-m", "i386:x86-64", "-d", work / "ucrt.def", "-l", imports], check=True)
    peer = [tool("lld-link-16"), "/nodefaultlib", "/entry:main", "/subsystem:console", "/opt:noref", f"/out:{theirs}"]
    command = [Path(sys.executable).with_name("objsmith"), "link", *objects, "-o", ours]
    return Case(
        "objsmith link, for Windows" if is_command else "link() for Windows",
        title,
        Runner(command if is_command else partial(objsmith.link, objects, ours), partial(_check, ours)),
        {"lld-link": Runner([*peer, *objects, imports], partial(_check, theirs))},
        {"lld-link": target} if target else {},
    )


def _check(program: Path) -> None:
    assert subprocess.check_output([CONDA_TOOLS / "wine/run", program]).strip() == b"hello"


def _objects(work: Path, count: int, *options: str) -> list[Path]:
    """Compile functions that each have a frame, use a variable and a string, and call two others."""
    paths = []
    for first in range(0, count, _FUNCTIONS_AN_OBJECT):
        paths.append(path := work / f"{count}{''.join(options)}-{first}.obj")
        if not path.exists():
            numbers = range(first, min(first + _FUNCTIONS_AN_OBJECT, count))
            source = _MAIN * (first == 0) + "".join(_function(number, count) for number in numbers)
            command = [
                tool("clang-16"),
                "--target=x86_64-pc-windows-msvc",
                "-O0",
                *options,
                "-c",
                "-xc",
                "-",
                "-o",
                path,
            ]
            subprocess.run(command, input=source.encode(), check=True)
    return paths


def _written(work: Path, count: int) -> list[Path]:
    """Write one object of tiny functions that each call the next, and so have an unwind record."""
    obj = objsmith.ObjectWriter(objsmith.WINDOWS_X86_64)
    code = bytes.fromhex("4883ec28 e800000000 90 4883c428 c3")
    for number in range(count):
        obj.function(f"function_{number}", code, refs=[(5, objsmith.Ref.CALL, f"function_{(number + 1) % count}")])
    obj.write(path := work / f"written-{count}.obj")
    return [*_objects(work, 1), path]


def _function(number: int, count: int) -> str:
    def name(other: int) -> str:
        return f"generated_function_{other}" if other else "f0"

    near, far = name((number + 1) % count), name(number * 7919 % count)
    body = f'return n ? {near}(n - 1) + {far}(n - 1) + "text {number % 1000}"[n] : ++calls{number // 50};'
    variable = f"static int calls{number // 50};" * (number % 50 == 0)
    return f"{variable} int {near}(int), {far}(int); int {name(number)}(int n) {{ {body} }}\n"

"""`link()` against gcc, and `embed` against objcopy and cp."""

import filecmp
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Case, Runner, tool
from objsmith import X86_64, ObjectWriter, Ref, cfi, embed, link

_FUNCTIONS = {"small": 1, "usual": 100, "large": 1000}
_EMBEDDED_BYTES = {"small": 10_000, "usual": 100_000_000, "large": 1_000_000_000}
_FRAME = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (12, cfi.def_cfa_offset(8))]


def cases(work: Path, size: str) -> Iterator[Case]:
    """Yield the rows for one size of input."""
    for glibc in (None, "2.17"):
        case = _link_case(work, _FUNCTIONS[size], glibc)
        yield case
        if size == "small":
            yield replace(case, input=f"{case.input}, 20 times in a row", streak=20)
    yield from _embed_cases(work, _EMBEDDED_BYTES[size])


def _written(count: int) -> ObjectWriter:
    """Return functions that each return abs(-42), which they get from the C library."""
    obj, code = ObjectWriter(X86_64), bytes.fromhex("55 bfd6ffffff e800000000 5d c3")
    for name in ("main", *(f"f{number}" for number in range(1, count))):
        obj.function(name, code, refs=[(7, Ref.CALL, "abs")], unwind=_FRAME)
    return obj


def _functions(count: int) -> str:
    return f"{count:,} function{'s' * (count > 1)}"


def _expect(value: object, expected: object) -> None:
    assert value == expected, f"got {value!r}, not {expected!r}"


def _link_case(work: Path, count: int, glibc: str | None) -> Case:
    source, ours, theirs = work / f"{count}.o", work / "ours", work / "theirs"
    _written(count).write(source)

    def exits_with_42(program: Path) -> Callable[[], None]:
        return lambda: _expect(subprocess.run([program]).returncode, 42)

    return Case(
        f'`link(glibc="{glibc}")` in a running process' if glibc else "`link()` in a running process",
        _functions(count),
        Runner(lambda: link([source], ours, glibc=glibc), exits_with_42(ours)),
        {"gcc": Runner([tool("gcc"), source, "-o", theirs], exits_with_42(theirs))},
        {"gcc": 5} if count == 1 else {},
    )


def _embed_cases(work: Path, size: int) -> Iterator[Case]:
    data, output, back = work / "data", work / "data.o", work / "back"
    with open(data, "wb") as file:
        block = os.urandom(min(size, 1_000_000))
        file.writelines([block] * (size // len(block)))

    def check() -> None:
        subprocess.run([tool("objcopy"), "-Obinary", "-j.rodata.data", "-j.lrodata.data", output, back], check=True)
        os.truncate(back, size)
        _expect(filecmp.cmp(data, back, shallow=False), True)
        back.unlink()

    def clear() -> None:
        output.unlink(missing_ok=True)

    peers = {
        "objcopy": Runner([tool("objcopy"), "-Ibinary", "-Oelf64-x86-64", data, output], prepare=clear),
        "cp": Runner([tool("cp"), "--reflink=never", data, output], prepare=clear),
    }
    command = [Path(sys.executable).with_name("objsmith"), "embed", data, "-o", output]
    yield Case("`embed()`", f"{size / 1e6:,g} MB", Runner(lambda: embed([data], output), check, clear), peers)
    yield Case("`objsmith embed`", f"{size / 1e6:,g} MB", Runner(command, check, clear), peers)
    clear()
    data.unlink()

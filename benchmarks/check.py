"""The whole command `objsmith check` on a library, against disassembling it, which is the least a peer would do."""

import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from benchmarks.harness import Case, Runner, tool

_LIBRARY_OF_SIZE = {"small": "libz.so.1", "usual": "libstdc++.so.6", "large": "libLLVM-14.so.1"}
# Finding a wrong table is a result too, and the harness wants the exit code 0.
_CHECK = '"$0" check "$1" | grep -q "unwind records checked"'


def cases(work: Path, size: str) -> Iterator[Case]:
    name = _LIBRARY_OF_SIZE[size]
    paths = glob(f"/usr/lib/*-linux-gnu/{name}")
    if not paths:
        raise SystemExit(f"{name} is missing: run benchmarks/install.sh")
    yield Case(
        "Check unwind tables",
        name,
        Runner(["sh", "-c", _CHECK, Path(sys.executable).with_name("objsmith"), paths[0]]),
        {"objdump -d": Runner([tool("objdump"), "-d", paths[0]])},
        {"objdump -d": 5} if size == "large" else {},
    )

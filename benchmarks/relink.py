"""The whole command `ld.objsmith --incremental` after one object is recompiled, against a whole link by a peer.

Each row is a series of edits, in a seeded random order, so that its worst case includes those that outgrow their room.
"""

import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import objsmith
from benchmarks import _workloads
from benchmarks._workloads import Workload, output
from benchmarks.harness import Case, Runner, tool
from benchmarks.link import LINKER, NO_FORK

_ROUNDS = 40
# A compiler takes longer than this. Meanwhile we copy the image ahead of time, and mold cleans up after itself.
_PAUSE_SECONDS = 0.4
_WITHOUT_SERVER = "import sys, objsmith.cli.main as main; sys.exit(main.ld_main())"
_CHECK = 'if (getenv("PATH") == getenv("PATH") + {}) return 1;'
_LIBC_CALLS = ("srand(1);", 'puts("");', 'if (!getenv("PATH")) perror("path");', "drand48();", "system(0);")
# What each state of `main` has in place of BODY.
_SERIES = {
    "a body changed": [" ".join(map(_CHECK.format, range(1, count + 2))) for count in (0, 1, 2, 4, 7, 12, 20, 40)],
    "other callees and strings": [_CHECK.format(1), *(_CHECK.format(1) + call for call in _LIBC_CALLS)],
    "a symbol and a member added": [_CHECK.format(1), 'if (!getenv("PATH")) spare(1);'],
}
_HEADERS = ("IR/IRBuilder", "IR/Verifier", "Analysis/LoopInfo", "Support/CommandLine", "Object/ELF", "MC/MCStreamer")
_UNIT_COUNT = 96


def cases(work: Path, size: str) -> Iterator[Case]:
    body, _, member = _SERIES
    with tempfile.TemporaryDirectory() as sockets:  # a server of our own
        os.environ["XDG_RUNTIME_DIR"] = sockets
        try:
            if size == "small":
                yield from _cases(work, _workloads.hello(), "GNU ld", {body: 0.67})
            elif size == "usual":
                yield from _cases(work, _workloads.static_cxx(), "mold", {})
                yield from _cases(work, _workloads.cpython(work), "mold", {body: 2})
            else:
                yield from _cases(work, _workloads.llvm(), "mold", {body: 4, member: 2})
                yield from _cases(work, _debug_build(work), "mold", {body: 2})
        finally:
            output(LINKER.with_name("objsmith"), "server", "stop")


def _cases(work: Path, load: Workload, peer: str, targets: Mapping[str, float]) -> Iterator[Case]:
    main, spare, ours, theirs = (work / name for name in (f"{load.name}.o", "libspare.a", "ours", "theirs"))
    output("gcc", "-c", "-xc", "-", "-o", work / "spare.o", given="int spare(int x) { return x; }")
    objsmith.archive([work / "spare.o"], spare)
    for number, (title, bodies) in enumerate(_SERIES.items()):
        states = [_state(work, load, f"{number}-{each}-", body) for each, body in enumerate(bodies)]
        shutil.copyfile(states[0], main)
        line = load.response_file(work, main, spare)

        def recompile(series: Iterator[Path] = _series(states)) -> None:  # noqa: B008
            time.sleep(_PAUSE_SECONDS)
            shutil.copyfile(next(series), main)

        def check(line: str = line) -> None:
            load.check(ours)
            output(Path(sys.executable), "-c", _WITHOUT_SERVER, "--incremental", line, "-o", theirs)
            assert ours.read_bytes() == theirs.read_bytes()
            theirs.unlink()

        relink = Runner([LINKER, "--incremental", line, "-o", ours], check, recompile)
        whole = Runner(
            [tool("mold" if peer == "mold" else "ld.bfd"), line, "-o", theirs],
            partial(load.check, theirs),
            partial(time.sleep, _PAUSE_SECONDS),
            memory_options=NO_FORK * (peer == "mold"),
        )
        target = {peer: targets[title]} if title in targets else {}
        yield Case(f"Relink, {title}", load.label, relink, {peer: whole}, target, least_rounds=_ROUNDS)
        if ours.exists():  # the row was run: its last link must be right too
            check()
            ours.unlink()


def _state(work: Path, load: Workload, suffix: str, body: str) -> Path:
    """Compile one state of the program's own object. One that calls `spare` also defines a function more."""
    added = "int added(int x) { return x; }\n" * ("spare" in body)
    return replace(load, name=load.name + suffix, source=added + load.source.replace("BODY", body)).object(work)


def _series(states: list[Path]) -> Iterator[Path]:
    generator, state = random.Random(0), states[0]
    while True:
        yield (state := generator.choice([other for other in states if other != state]))


def _debug_build(work: Path) -> Workload:
    """Many large objects from `g++ -g`, with the same inline functions and types, as in a debug build of C++."""
    flags = (*output("llvm-config-16", "--cxxflags").split(), "-O0", "-g", "-fkeep-inline-functions")
    units = [work / f"unit{number}.o" for number in range(_UNIT_COUNT)]
    for number, unit in enumerate(units):
        if unit.exists():
            continue
        if number < len(_HEADERS):
            source = f'#include "llvm/{_HEADERS[number]}.h"\n'
            output("g++", *flags, "-c", "-xc++", "-", "-o", unit, given=source)
        else:  # compiling them all would take many minutes
            shutil.copyfile(units[number % len(_HEADERS)], unit)
    source = '#include "llvm/IR/IRBuilder.h"\nint main() { BODY puts("hello"); }'
    libraries = ("-Wl,--unresolved-symbols=ignore-all", *output("llvm-config-16", "--ldflags", "--libs").split())
    megabytes = sum(unit.stat().st_size for unit in units) >> 20
    label = f"C++ with -g, {_UNIT_COUNT + 1} objects of {megabytes} MB"
    return Workload("g", label, "g++", source, flags, tuple(map(str, units)), libraries)

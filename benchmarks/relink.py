"""`Session().link` after one object is recompiled, output written, against a whole link by mold."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import objsmith
from benchmarks import _workloads
from benchmarks._workloads import Workload, output
from benchmarks.harness import Case, Runner, tool
from benchmarks.link import NO_FORK

_EDITS = {1: "Relink, a body changed", 2: "Relink, a symbol and a member added"}


def cases(work: Path, size: str) -> Iterator[Case]:
    shared = work.with_name("link")  # the cold links' inputs
    shared.mkdir(exist_ok=True)
    if size == "small":
        yield from _cases(work, shared, _workloads.hello(), None)
    elif size == "usual":
        yield from _cases(work, shared, _workloads.static_cxx(), 1)
        yield from _cases(work, shared, _workloads.cpython(shared), 1)
    else:
        yield from _cases(work, shared, _workloads.llvm(), 2)


def _cases(work: Path, shared: Path, load: Workload, target: float | None) -> Iterator[Case]:
    main, spare, ours, theirs = (work / name for name in (f"{load.name}.o", "libspare.a", "ours", "theirs"))
    output("gcc", "-c", "-xc", "-", "-o", work / "spare.o", given="int spare(int x) { return x; }")
    objsmith.archive([work / "spare.o"], spare)
    inputs = [main, spare, *load.archives]
    for edit, title in _EDITS.items():
        states, session = cycle([load.object(shared, edit), load.object(shared, 0)]), objsmith.Session()

        def recompile(states: Iterator[Path] = states) -> None:
            shutil.copyfile(next(states), main)

        def check() -> None:
            load.check(ours)
            assert ours.read_bytes() == objsmith.link(inputs, **load.api).to_bytes()

        recompile()
        session.link(inputs, ours, **load.api)
        mold = Runner(
            [tool("mold"), load.response_file(work, main, spare), "-o", theirs],
            partial(load.check, theirs),
            memory_options=NO_FORK,
        )
        relink = Runner(partial(session.link, inputs, ours, **load.api), check, recompile)
        yield Case(title, load.label, relink, {"mold": mold}, {"mold": target} if target and edit == 1 else {})

"""Time objsmith and its peers in turn, and check what each produced."""

import gc
import os
import shutil
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SIZES = ("small", "usual", "large")
CONDA_TOOLS = Path(os.environ.get("OBJSMITH_TOOLS", "~/.cache/objsmith-tools")).expanduser()


@dataclass(frozen=True)
class Timed:
    """What a call returns when it knows its own time, as a peer that leaves out its start-up does."""

    seconds: float


@dataclass(frozen=True)
class Runner:
    """One contender: a call in this process, or a command."""

    work: Callable[[], object] | Sequence[str | Path]
    check: Callable[[], object] | None = None  # raises if the output does not work; not timed
    prepare: Callable[[], object] | None = None  # runs before each timing; not timed
    cwd: Path | None = None
    memory_options: Sequence[str] = ()  # added to a command when its memory is measured


@dataclass(frozen=True)
class Case:
    """One job on one input, for objsmith and its peers."""

    work: str
    input: str
    ours: Runner
    peers: Mapping[str, Runner]
    targets: Mapping[str, float] = field(default_factory=dict)  # by peer: its time over ours, at least
    streak: int = 1  # each timing is the mean of this many runs in a row, as when a JIT is at work
    least_rounds: int = 3


@dataclass(frozen=True)
class Result:
    seconds: float  # the median
    worst_seconds: float
    peak_bytes: int


def tool(name: str) -> str:
    """Return the path of a peer, conda-forge's build if there is one."""
    native = [str(folder) for folder in sorted(CONDA_TOOLS.glob("*/bin")) if not folder.parent.name.endswith("aarch64")]
    folders = [*native, os.environ["PATH"]]
    path = shutil.which(name, path=os.pathsep.join(folders))
    if path is None:
        raise SystemExit(f"{name} is missing: run benchmarks/install.sh")
    return path


def measure(runners: Sequence[Runner], budget_seconds: float, streak: int, least_rounds: int = 3) -> list[Result]:
    """Return each runner's median time over interleaved rounds, after one round of warming up."""
    for runner in runners:
        _time(runner)
        if runner.check:
            runner.check()
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + budget_seconds
    while len(rounds) < least_rounds or (len(rounds) < 41 and time.perf_counter() < deadline):
        rounds.append([_time(runner, streak) for runner in runners])
    series = map(sorted, zip(*rounds, strict=True))
    return [
        Result(times[len(times) // 2], times[-1], _peak_bytes(runner))
        for times, runner in zip(series, runners, strict=True)
    ]


def _time(runner: Runner, streak: int = 1) -> float:
    seconds = 0.0
    for number in range(streak):
        if runner.prepare:
            runner.prepare()
        if not number:
            gc.collect()
        start = time.perf_counter()
        if callable(runner.work):
            outcome = runner.work()
        else:
            outcome = subprocess.run(runner.work, check=True, cwd=runner.cwd, stdout=subprocess.DEVNULL)
        seconds += outcome.seconds if isinstance(outcome, Timed) else time.perf_counter() - start
    return seconds / streak


def _peak_bytes(runner: Runner) -> int:
    """Return a command's peak resident memory, or the most that a call held of Python's and NumPy's heap."""
    if runner.prepare:
        runner.prepare()
    if callable(runner.work):
        tracemalloc.start()
        runner.work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak
    command = [tool("time"), "-f", "%M", *runner.work, *runner.memory_options]
    done = subprocess.run(command, check=True, cwd=runner.cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    return int(done.stderr.split()[-1]) * 1024

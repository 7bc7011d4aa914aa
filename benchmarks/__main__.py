"""Run the benchmarks, and print a row for each job, input and peer. Times are medians."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

import benchmarks
from benchmarks.harness import SIZES, Case, Result, measure

TOPICS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name != "harness" and not module.name.startswith("_")
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", default=TOPICS, help=f"any of: {', '.join(TOPICS)}")
    parser.add_argument("--size", choices=SIZES, action="append", help="default: all three")
    parser.add_argument("--match", default="", help="only the rows whose work or input holds this text")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend on a row")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="where inputs are kept")
    arguments = parser.parse_args()
    print("| Work | Input | objsmith | Its worst | Peer | Peer's time | Speed-up | Target | Peak MB: ours, peer's |")
    print("|---|---|--:|--:|---|--:|--:|---|--:|")
    for topic in arguments.topics:
        work = arguments.work.resolve() / topic
        work.mkdir(parents=True, exist_ok=True)
        for size in arguments.size or SIZES:
            for case in import_module(f"benchmarks.{topic}").cases(work, size):
                if arguments.match in f"{case.work} {case.input}":
                    runners = [case.ours, *case.peers.values()]
                    _print_rows(case, measure(runners, arguments.seconds, case.streak, case.least_rounds))


def _print_rows(case: Case, results: list[Result]) -> None:
    ours = results[0]
    for name, peer in zip(case.peers, results[1:], strict=True):
        ratio = peer.seconds / ours.seconds
        goal = case.targets.get(name)
        target = "" if goal is None else f"{goal:.3g}x {'met' if ratio >= goal else '**missed**'}"
        memory = f"{ours.peak_bytes / 1e6:.0f}, {peer.peak_bytes / 1e6:.0f}"
        times = _time(ours.seconds), _time(ours.worst_seconds), name, _time(peer.seconds)
        cells = [case.work, case.input, *times, f"{ratio:.3g}x", target, memory]
        print(f"| {' | '.join(cells)} |", flush=True)


def _time(seconds: float) -> str:
    milliseconds = seconds * 1000
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


main()

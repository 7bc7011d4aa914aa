"""Time the passes of a link, for `--stats`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Stopwatch:
    """Runs passes, and adds up their times by name."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    def run(self, step: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Run a pass."""
        start = perf_counter()
        result = step(*arguments)
        self.seconds[step.__name__] += perf_counter() - start
        return result


def time_lines(seconds: Mapping[str, float]) -> list[str]:
    """List the time of each pass, in the order in which they first ran."""
    rows = [*seconds.items(), ("all passes", sum(seconds.values()))]
    return [f"{1000 * time:9.2f} ms  {name.strip('_').replace('_', ' ')}" for name, time in rows]

"""Time the passes of a link, for `--stats`."""

from collections import defaultdict
from collections.abc import Callable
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

"""Time the passes of a link."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Stopwatch:
    """Runs passes, and adds up the time of each."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def run(self, step: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        """Call a pass."""
        start = time.perf_counter()
        result = step(*args, **kwargs)
        self.seconds[step.__name__] = self.seconds.get(step.__name__, 0) + time.perf_counter() - start
        return result

    def lines(self) -> list[str]:
        """Give the time of each pass, in the order in which they first ran."""
        rows = [*self.seconds.items(), ("all passes", sum(self.seconds.values()))]
        return [f"{1000 * seconds:9.2f} ms  {name.replace('_', ' ')}" for name, seconds in rows]

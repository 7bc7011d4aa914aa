"""Share work among forks of this process. Following a function is Python's work, which threads would not speed up."""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_forks(function: Callable[[_Item], _Result], items: Sequence[_Item], processes: int) -> list[_Result]:
    """Return `function` of each item, with up to `processes` at work. Forks are used on Linux only."""
    results: dict[int, _Result] = {}

    def share(first: int) -> dict[int, _Result]:
        return {number: function(items[number]) for number in range(first, len(items), processes)}

    if sys.platform == "linux" and (processes := min(processes, len(os.sched_getaffinity(0)))) > 1:
        with ExitStack() as stack:
            pipes = []
            with suppress(OSError):
                for first in range(1, processes):
                    pipes.append(_start(partial(share, first), stack))
            results = share(0)
            for pipe in pipes:
                with suppress(EOFError, pickle.UnpicklingError):
                    results |= pickle.load(pipe)
    # The share of a fork that failed is done here, and so raises its error here.
    return [results[number] if number in results else function(item) for number, item in enumerate(items)]


def _start(work: Callable[[], object], stack: ExitStack) -> IO[bytes]:
    """Return the pipe on which a fork will send the result of `work`. Leaving `stack` ends the fork."""
    assert sys.platform == "linux"
    reading, writing = os.pipe()
    pipe = stack.enter_context(open(reading, "rb"))  # noqa: SIM115
    with open(writing, "wb") as output:
        child = os.fork()
        if not child:
            try:
                pipe.close()
                pickle.dump(work(), output)
                output.flush()
            finally:
                os._exit(0)
    stack.callback(os.waitpid, child, 0)
    stack.callback(os.kill, child, signal.SIGKILL)
    return pipe

"""Sharing batches among threads. They overlap only while NumPy or a page fault has released the interpreter."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_MOST_THREADS = 3  # more would only wait for the interpreter


def thread_count() -> int:
    """Return how many threads a large link should use."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


def run_all(step: Callable[..., _Result], jobs: list[Any], threads: int) -> list[_Result]:
    """Run the jobs on this thread and some others. As in a plain loop, the first job's error is the one raised.

    Importing `concurrent.futures` would cost more than the threads gain on a link of middle size.
    """

    def run(number: int) -> _Result:
        arguments, jobs[number] = jobs[number], None  # what only this job needs can be freed after it
        return step(*arguments)

    if threads == 1 or len(jobs) < 2:
        return list(map(run, range(len(jobs))))
    import threading

    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}
    numbers = iter(range(len(jobs)))

    def work() -> None:
        while not errors and (number := next(numbers, None)) is not None:
            try:
                results[number] = run(number)
            except BaseException as error:
                errors[number] = error

    def help_out(busy_processor: int) -> None:
        # Linux tends to leave a short-lived thread on the processor that started it, where it would gain nothing.
        if sys.platform == "linux":
            with suppress(OSError):
                os.sched_setaffinity(0, os.sched_getaffinity(0) - {busy_processor})
        work()

    helpers, processor = [], ctypes.CDLL(None).sched_getcpu() if sys.platform == "linux" else 0
    try:
        for _ in range(min(threads, len(jobs)) - 1):
            helper = threading.Thread(target=help_out, args=(processor,), daemon=True)
            helper.start()
            helpers.append(helper)
    except RuntimeError:
        pass  # the system allows no more threads, so those that there are do all the jobs
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors.pop(min(errors))
    return [results[number] for number in range(len(jobs))]

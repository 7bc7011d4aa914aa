"""Sharing batches among threads. They overlap only while NumPy or a page fault has released the interpreter."""

import os
import sys
from _thread import allocate_lock, start_new_thread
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

    This thread waits only for jobs that another has begun, so a helper that starts late, or never, costs nothing.
    """

    def run(number: int) -> _Result:
        arguments, jobs[number] = jobs[number], None  # what only this job needs can be freed after it
        return step(*arguments)

    if threads == 1 or len(jobs) < 2:
        return list(map(run, range(len(jobs))))
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}
    numbers, locks = iter(range(len(jobs))), [allocate_lock() for _ in range(min(threads, len(jobs)) - 1)]

    def work() -> None:
        while not errors and (number := next(numbers, None)) is not None:
            try:
                results[number] = run(number)
            except BaseException as error:
                errors[number] = error

    def help_out(lock: Any) -> None:
        with lock:
            work()

    with suppress(RuntimeError):  # the system allows no more threads
        for lock in locks:
            start_new_thread(help_out, (lock,))
    work()
    list(numbers)  # after an error, leave no job for a helper that has yet to start
    for lock in locks:
        with lock:
            pass
    if errors:
        raise errors.pop(min(errors))
    return [results.pop(number) for number in range(len(jobs))]

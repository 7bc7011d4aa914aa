"""Make `fork` wait while another thread is opening or closing a library."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_gate = threading.RLock()
_threads_inside: list[int] = []


@contextmanager
def holding_off_fork() -> Iterator[None]:
    """A child that is forked during `dlopen` would inherit the dynamic linker's lists half changed.

    Threads do not exclude each other here: that lock and the dynamic linker's could be taken in either order.
    """
    with _gate:
        _threads_inside.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _threads_inside.remove(thread)


def _before_fork() -> None:
    _gate.acquire()
    while set(_threads_inside) - {threading.get_ident()}:
        _gate.release()  # a library's constructor may need to get in, before its `dlopen` can end
        time.sleep(0.0001)
        _gate.acquire()


os.register_at_fork(before=_before_fork, after_in_parent=_gate.release, after_in_child=_gate.release)

"""Reference counts for what native code needs.

Python's own counts would not do. The garbage collector finalizes the objects of a cycle in any order, and
could unmap a module before it ran the destructors of one that calls it.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

# Guards a few lines at a time, never a call of loaded code. A finalizer may interrupt its holder, hence an RLock.
lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Resource:
    """Something with holders. When the last one releases it, it is cleaned up and releases what it needs."""

    __slots__ = ("__weakref__", "cleanups", "holders", "kept", "needs", "reprieves")

    def __init__(self) -> None:
        self.holders = 1  # its maker
        self.cleanups: list[tuple[Any, ...]] = []  # each a function and its arguments; the latest runs first
        self.needs: list[Resource] = []  # each is held; the latest is released first
        self.kept: list[object] = []  # Python objects that native code points to
        # Asked in turn after the last holder has gone. One that finds a further use revives it, and returns True.
        self.reprieves: tuple[Callable[[Any], bool], ...] = ()

    def hold(self) -> bool:
        """Add a holder, unless the last one has already gone."""
        with lock:
            if not self.holders:
                return False
            self.holders += 1
            return True

    def release(self) -> None:
        """Remove a holder. This loops where it could recurse, since modules may form a chain of any length."""
        pending = [self]
        if _postponed:
            with lock:
                pending[:0], _postponed[:] = _postponed, []
        while pending:
            resource = pending.pop()
            with lock:
                resource.holders -= 1
                if resource.holders:
                    continue
            if resource.reprieves and any(reprieve(resource) for reprieve in resource.reprieves):
                continue
            resource.clean_up()
            pending += resource.needs
            resource.needs.clear()
            resource.kept.clear()

    def revive(self) -> None:
        """Give a resource that has lost its last holder a new one, the caller."""
        self.holders = 1

    def postpone(self) -> None:
        """Revive it only until the next release of any resource."""
        self.revive()
        with lock:
            _postponed.append(self)

    def clean_up(self) -> None:
        """Run the cleanups that have not run yet."""
        while self.cleanups:
            function, *arguments = self.cleanups.pop()
            function(*arguments)


_postponed: list[Resource] = []
_Held = TypeVar("_Held", bound=Resource, covariant=True)


class Claim(Generic[_Held]):
    """One hold on a resource, which lasts until Python frees this object."""

    __slots__ = ("__weakref__", "resource")
    # The module's globals may be gone by the time that the interpreter frees the last claims.
    _is_exiting = staticmethod(sys.is_finalizing)
    _leak = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

    def __init__(self, resource: _Held) -> None:
        self.resource = resource

    def __del__(self) -> None:
        if self._is_exiting():
            self._abandon()
        else:
            self.resource.release()

    def _abandon(self) -> None:
        """Leave the code and all that it points to in place, for other threads and for C's exit handlers.

        Callbacks are let go. They can no longer run, and would keep their globals from ever being finalized.
        """
        pending: list[Resource] = [self.resource]
        for resource in pending:
            if resource.holders > 0:
                resource.holders = -1  # it has been seen
                pending += resource.needs
                self._leak([one for one in resource.kept if not callable(one)])


def keep_forever(resource: Resource) -> None:
    """Hold a resource for as long as the process lasts."""
    if resource.hold():
        _forever.append(Claim(resource))


_forever: list[Claim[Resource]] = []
roots: list[Any] = [_forever]  # the containers that keep claims for as long as Python runs

"""An arena under Windows: reserved address space, with one growable function table.

`RtlAddFunctionTable` for each module would make every stack walk in the process search a list of them.
"""

import ctypes

import numpy as np

from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.columns.arrays import Ints
from objsmith.columns.buffers import at_every_byte
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.arena import PAGE, Arena, by_address
from objsmith.loader.part import DATA
from objsmith.loader.resources import Resource
from objsmith.loader.windows import system

_COMMIT, _RESERVE, _DECOMMIT = 0x1000, 0x2000, 0x4000
_PROTECTION_OF_REGION = (0x20, 0x02, 0x04)  # PAGE_EXECUTE_READ, PAGE_READONLY, PAGE_READWRITE
_ENTRY_SIZE = RUNTIME_FUNCTION.itemsize
_ENTRY = np.dtype(f"V{_ENTRY_SIZE}")
_old_protection = ctypes.byref(ctypes.c_uint32())


class WindowsArena(Arena):
    """The entries of unloaded code stay in the table, since no address is looked up there."""

    def reserve(self) -> int:
        base: int = system.allocate(None, self.size, _RESERVE, _PROTECTION_OF_REGION[DATA]) or _fail("reserve")
        self._table = ctypes.c_void_p()
        self._start_table(base)
        return base

    def commit(self, address: int, size: int, region: int) -> None:
        if not system.allocate(address, size, _COMMIT, _PROTECTION_OF_REGION[DATA]):
            _fail("allocate")

    def protect(self, address: int, size: int, region: int) -> None:
        if not system.protect(address, size, _PROTECTION_OF_REGION[region], _old_protection):
            _fail("protect")

    def discard(self, address: int, size: int) -> None:
        system.free(address, size, _DECOMMIT)

    def clear(self) -> None:
        system.delete_table(self._table)
        self.discard(self.base, self.size)
        self._start_table(self.base)

    def add_unwind(self, memory: Resource, code: range, targets: Ints, offsets: Ints) -> None:
        """The relocations are the first of each entry of `.pdata`, which is copied."""
        _, places = by_address(targets, offsets, code)
        start, end = self.entry_count, self.entry_count + len(places)
        if (missing := end * _ENTRY_SIZE - self._committed) > 0:
            self.commit(self.base + self._committed, size := missing + -missing % PAGE, DATA)
            self._committed += size
        entries = at_every_byte(self.array, _ENTRY)
        entries[start * _ENTRY_SIZE : end * _ENTRY_SIZE : _ENTRY_SIZE] = entries[places]
        self.entry_count = end

    def add_stubs(self, start: int, size: int) -> None:
        """Windows takes code that has no entry for such code."""

    def publish_unwind(self) -> None:
        system.grow_table(self._table, self.entry_count)

    def _start_table(self, base: int) -> None:
        self.commit(base, PAGE, DATA)
        self._committed = PAGE
        end = base + min(self.size, 1 << 31)  # code comes before data, which may be larger than a table can cover
        if system.add_table(ctypes.byref(self._table), base, 0, self.table_size // _ENTRY_SIZE, base, end):
            _fail("register")


def _fail(action: str) -> int:
    hint = "free some memory or close some modules; the process must also be allowed to generate code"
    raise LoadError(Diagnostic("", f"cannot {action} the module's memory: {system.last_error()}", hint))

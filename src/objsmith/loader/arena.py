"""Address space that many modules share.

An arena is one reservation: an unwind table, then a region each for code, constants and data. Neighbouring pages
have the same protection, so the kernel counts a whole region as one mapping, and all of a module is within reach of
32-bit offsets. Code is given rising addresses, which keeps the unwind table sorted as it is appended to.
"""

import ctypes
import mmap
import threading
from abc import ABC, abstractmethod
from typing import ClassVar

from objsmith.columns.arrays import Ints
from objsmith.columns.buffers import as_bytes
from objsmith.loader.part import CODE, CONSTANTS, DATA, CannotPlace
from objsmith.loader.resources import Resource

PAGE = mmap.PAGESIZE
_USUAL_SIZES = (64 << 20, 16 << 20, 16 << 20)  # by region
_AHEAD = 16 * PAGE  # pages are made ready in runs, which is cheaper than one by one
_REACH = 1 << 31  # of a 32-bit offset
_PATIENCE = 0.2  # seconds


class _Region:
    """What is left of a region."""

    def __init__(self, kind: int, start: int, size: int) -> None:
        self.kind, self.start, self.end = kind, start, start + size
        self.unused = self.ready = start  # the first page that was never given out, and the first that is not committed
        self.shared: Resource | None = None  # a page that small blocks share
        self.shared_unused = self.shared_end = 0

    def stop_sharing(self) -> None:
        page, self.shared, self.shared_end = self.shared, None, 0
        if page:
            page.release()


class Arena(ABC):
    """One reservation. A subclass has the calls of an operating system, and the form of its unwind table.

    A module is placed between making the arena or `with_room`, which take the arena's lock, and `finish`.
    """

    _all: ClassVar[list["Arena"]] = []

    def __init__(self, sizes: list[int]) -> None:
        self.table_size = _table_size(sizes)
        self.size = self.table_size + sum(sizes)
        self.base = self.reserve()
        self.array = as_bytes((ctypes.c_char * self.size).from_address(self.base))
        self.bytes = self.array.data
        self.entry_count = 0  # in the unwind table
        first = self.base + self.table_size
        self._regions = [_Region(kind, first + sum(sizes[:kind]), sizes[kind]) for kind in (CODE, CONSTANTS, DATA)]
        self._in_use: set[int] = set()  # the first address of each run of pages
        self._writable: list[tuple[int, int, int]] = []  # the arguments of `protect` for what `finish` must protect
        self._busy = threading.Lock()
        self._busy.acquire()

    @abstractmethod
    def reserve(self) -> int:
        """Reserve `size` bytes, tell the unwinder that the first `table_size` are a table, and return the address."""

    @abstractmethod
    def commit(self, address: int, size: int, region: int) -> None:
        """Make unused pages ready to be written. They hold zeros."""

    @abstractmethod
    def protect(self, address: int, size: int, region: int) -> None:
        """Give pages the protection of a region."""

    @abstractmethod
    def discard(self, address: int, size: int) -> None:
        """Give the memory of some pages back to the system."""

    @abstractmethod
    def clear(self) -> None:
        """Empty the unwind table, and make every page unused again."""

    @abstractmethod
    def add_unwind(self, memory: Resource, code: range, targets: Ints, offsets: Ints) -> None:
        """Enter a module's functions in the table until `memory` ends, given the relocations of `Part.unwind`."""

    @abstractmethod
    def add_stubs(self, start: int, size: int) -> None:
        """Enter code that leaves the stack as a call made it. Such code comes before a module's functions."""

    @abstractmethod
    def publish_unwind(self) -> None:
        """Let unwinders see `entry_count` entries."""

    @classmethod
    def with_room(cls, sizes: list[int], alignments: list[int]) -> "Arena":
        """Return an arena with room for a module's blocks, and with its lock held.

        The lock's holder may be this very thread, interrupted by a finalizer that loads, or one that a fork left
        behind. So after a short wait, another arena is taken.
        """
        for arena in reversed(cls._all):
            if arena._busy.acquire(True, _PATIENCE):
                if arena._fits(sizes, alignments) or (arena._recycle() and arena._fits(sizes, alignments)):
                    return arena
                arena._busy.release()
        arena = cls(region_sizes(sizes, alignments, _USUAL_SIZES))
        cls._all.append(arena)
        return arena

    @classmethod
    def place_code(cls, owner: Resource, code: bytes) -> int:
        """Return the address of a copy of a position-independent stub, which lasts as long as `owner`."""
        sizes, alignments = [len(code), 0, 0], [PAGE, 1, 1]
        arena = cls.with_room(sizes, alignments)
        try:
            start = arena.allocate(owner, sizes, alignments)[CODE]
            ctypes.memmove(start, code, len(code))
            arena.add_stubs(start, len(code))
        finally:
            arena.finish()
        return start

    def allocate(self, memory: Resource, sizes: list[int], alignments: list[int]) -> list[int]:
        """Return the address of each region's block of writable zeros, which last as long as `memory`."""
        code, constants, data = self._regions
        # Code never shares a page: another thread could be running in it, so it could not be made writable.
        start = self._take_pages(memory, code, sizes[CODE], alignments[CODE])
        # A region with nothing but empty sections needs no block, but their symbols must still be within reach.
        return [
            start,
            self._take_bytes(memory, constants, sizes[CONSTANTS], alignments[CONSTANTS]) if sizes[CONSTANTS] else start,
            self._take_bytes(memory, data, sizes[DATA], alignments[DATA]) if sizes[DATA] else start,
        ]

    def finish(self) -> None:
        """Give the new blocks their protection, and let other threads have the arena."""
        try:
            while self._writable:
                self.protect(*self._writable.pop())
            self.publish_unwind()  # after a system call, so that no processor sees the count before the entries
        finally:
            self._busy.release()

    def _take_bytes(self, memory: Resource, region: _Region, size: int, alignment: int) -> int:
        if size + alignment > PAGE // 2:
            return self._take_pages(memory, region, size, alignment)
        page, start = region.shared, region.shared_unused
        start += -start % alignment
        if page is None or start + size > region.shared_end:
            region.stop_sharing()
            start = self._take_pages(page := Resource(), region, PAGE, PAGE)
            region.shared, region.shared_end = page, start + PAGE
        elif region.kind == CONSTANTS:
            self.protect(start & -PAGE, PAGE, DATA)
            self._writable.append((start & -PAGE, PAGE, CONSTANTS))
        region.shared_unused = start + size
        page.hold()
        memory.needs.append(page)
        return start

    def _take_pages(self, owner: Resource, region: _Region, size: int, alignment: int) -> int:
        start = region.unused + -region.unused % alignment
        size += -size % PAGE
        if start + size > region.ready:
            first, end = max(start, region.ready), min(start + size + _AHEAD, region.end)
            self.commit(first, end - first, region.kind)
            region.ready = end
        region.unused = start + size
        self._in_use.add(start)
        owner.cleanups.append((Arena._free_pages, self, start, size))
        if region.kind != DATA:
            self._writable.append((start, size, region.kind))
        return start

    def _free_pages(self, start: int, size: int) -> None:
        # The pages keep their protection. A hole with another would split the mapping, and those are limited.
        self.discard(start, size)
        self._in_use.remove(start)

    def _fits(self, sizes: list[int], alignments: list[int]) -> bool:
        code, constants, data = self._regions
        data_end = data.unused + sizes[DATA] + alignments[DATA] + PAGE
        return (
            code.unused + sizes[CODE] + alignments[CODE] + PAGE <= code.end
            and constants.unused + sizes[CONSTANTS] + alignments[CONSTANTS] + PAGE <= constants.end
            and data_end <= data.end
            # An arena that was made for huge data must not put another module's out of its code's reach.
            and (data_end - self.base <= _REACH or code.unused == code.start)
        )

    def _recycle(self) -> bool:
        """Start again from the lowest addresses, if every module has gone."""
        for region in self._regions:
            region.stop_sharing()
        if self._in_use or self._regions[CODE].unused == self._regions[CODE].start:
            return False
        self.clear()
        self.entry_count = 0
        for region in self._regions:
            region.unused = region.ready = region.start
        return True


def region_sizes(sizes: list[int], alignments: list[int], least: tuple[int, ...] = (0, 0, 0)) -> list[int]:
    """Return the sizes of the regions of a new arena with room for a module's blocks."""
    # Powers of two let an arena that was made for one large module serve the next.
    needs = (size + alignment + PAGE for size, alignment in zip(sizes, alignments, strict=True))
    sizes = [max(usual, 1 << need.bit_length()) for usual, need in zip(least, needs, strict=True)]
    if _table_size(sizes) + sizes[CODE] + sizes[CONSTANTS] > _REACH:
        raise CannotPlace.because("", "the code and constants are too large for 32-bit offsets", "split the module")
    return sizes


def _table_size(sizes: list[int]) -> int:
    """Unwind records are constants, and none is smaller than its entry. Stubs need two entries for a page at most."""
    return sizes[CONSTANTS] + max(PAGE, sizes[CODE] // 256)


def by_address(functions: Ints, records: Ints, code: range) -> tuple[Ints, Ints]:
    """Sort some functions' addresses, and their unwind records with them. Those outside `code` are left out."""
    if len(functions) > 1:
        order = functions.argsort(kind="stable")
        functions, records = functions[order], records[order]
    if functions.item(0) not in code or functions.item(-1) not in code:
        first, last = functions.searchsorted([code.start, code.stop]).tolist()
        return functions[first:last], records[first:last]
    return functions, records

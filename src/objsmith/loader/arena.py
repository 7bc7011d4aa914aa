"""Address space that many modules share.

An arena is one reservation: an unwind table, then a region each for code, constants and data. Neighbouring pages
have the same protection, so the kernel counts a whole region as one mapping, and all of a module is within reach of
32-bit offsets. Code is given rising addresses, which keeps the unwind table sorted as it is appended to.
"""

import ctypes
import mmap
import threading
from abc import ABC, abstractmethod
from operator import add
from typing import Self

from objsmith.columns.arrays import Ints
from objsmith.columns.buffers import as_bytes
from objsmith.loader.counting import Resource
from objsmith.loader.part import CODE, CONSTANTS, DATA, CannotPlace

PAGE = mmap.PAGESIZE
_USUAL_SIZES = (64 << 20, 16 << 20, 16 << 20)  # by region
_REACH = 1 << 31  # of a 32-bit offset
_PATIENCE = 0.2  # seconds


class Arena(ABC):
    """One reservation. A subclass has the calls of an operating system, and the form of its unwind table."""

    _all: "list[Arena]" = []  # noqa: RUF012

    def __init__(self, sizes: list[int]) -> None:
        # Unwind records are constants, and none is smaller than its entry in the table.
        self.table_size = sizes[CONSTANTS]
        self.size = self.table_size + sum(sizes)
        self.base = self.reserve()
        self.array = as_bytes((ctypes.c_char * self.size).from_address(self.base))
        self.bytes = self.array.data
        self._starts = [self.base + self.table_size + sum(sizes[:region]) for region in (CODE, CONSTANTS, DATA)]
        self._ends = [start + size for start, size in zip(self._starts, sizes, strict=True)]
        self._unused = self._starts.copy()  # by region: the first page that was never given out
        # By region: a page that small modules share, the first free byte in it, and its end.
        self._shared: list[tuple[Resource, int, int] | None] = [None, None, None]
        self._in_use: set[int] = set()  # the first address of each run of pages
        self.entry_count = 0  # in the unwind table
        self.busy = threading.Lock()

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
    def publish_unwind(self) -> None:
        """Let unwinders see `entry_count` entries. This follows `seal`, whose system call orders it after them."""

    @classmethod
    def with_room(cls, sizes: list[int], alignments: list[int]) -> Self:
        """Return an arena with room for a module, and with its `busy` lock held.

        Its holder may be this very thread, interrupted by a finalizer that loads, or one that a fork left behind.
        So after a short wait, another arena is taken.
        """
        needs = [size + alignment + PAGE for size, alignment in zip(sizes, alignments)]  # noqa: B905
        for arena in reversed(cls._all):
            if arena.busy.acquire(True, _PATIENCE):
                if arena._fits(needs) or (arena._recycle() and arena._fits(needs)):
                    return arena  # type: ignore[return-value]
                arena.busy.release()
        # Powers of two let an arena that was made for one large module serve the next.
        sizes = [max(usual, 1 << need.bit_length()) for usual, need in zip(_USUAL_SIZES, needs, strict=True)]
        if sizes[CODE] + 2 * sizes[CONSTANTS] > _REACH:
            raise CannotPlace.because("", "the code and constants are too large for 32-bit offsets", "split the module")
        arena = cls(sizes)
        arena.busy.acquire()
        cls._all.append(arena)
        return arena

    def allocate(self, memory: Resource, region: int, size: int, alignment: int) -> int:
        """Return the address of writable zeros, which last as long as `memory`."""
        # Code never shares a page: another thread could be running in it, so it could not be made writable.
        if region == CODE or size + alignment > PAGE // 2:
            return self._take_pages(memory, region, size, alignment)
        page, start, end = self._shared[region] or (None, 0, 0)
        start += -start % alignment
        if page is None or start + size > end:
            self._stop_sharing(region)
            page = Resource()
            start = self._take_pages(page, region, PAGE, PAGE)
            end = start + PAGE
        elif region == CONSTANTS:
            self.protect(end - PAGE, PAGE, DATA)
        self._shared[region] = page, start + size, end
        page.hold()
        memory.needs.append(page)
        return start

    def seal(self, address: int, size: int, region: int) -> None:
        """Give what `allocate` returned its final protection."""
        start = address & -PAGE
        self.protect(start, (address + size - start + PAGE - 1) & -PAGE, region)

    def _take_pages(self, owner: Resource, region: int, size: int, alignment: int) -> int:
        start = self._unused[region]
        start += -start % alignment
        size += -size % PAGE
        self.commit(start, size, region)
        self._unused[region] = start + size
        self._in_use.add(start)
        owner.cleanups.append((self._free_pages, start, size))
        return start

    def _free_pages(self, start: int, size: int) -> None:
        # The pages keep their protection. A hole with another would split the mapping, and those are limited.
        self.discard(start, size)
        self._in_use.remove(start)

    def _fits(self, needs: list[int]) -> bool:
        code, constants, data = map(add, self._unused, needs)
        code_end, constants_end, data_end = self._ends
        if code > code_end or constants > constants_end or data > data_end:
            return False
        # An arena that was made for huge data must not put another module's out of its code's reach.
        return data - self.base <= _REACH or self._unused == self._starts

    def _stop_sharing(self, region: int) -> None:
        shared, self._shared[region] = self._shared[region], None
        if shared:
            shared[0].release()

    def _recycle(self) -> bool:
        """Start again from the lowest addresses, if every module has gone."""
        self._stop_sharing(CONSTANTS)
        self._stop_sharing(DATA)
        if self._in_use:
            return False
        if self._unused != self._starts:
            self.clear()
            self._unused, self.entry_count = self._starts.copy(), 0
        return True


def by_address(functions: Ints, code: range) -> tuple[Ints, Ints]:
    """Return the order that sorts some functions' addresses, and the result. Those outside `code` are left out."""
    order = functions.argsort(kind="stable")
    functions = functions.take(order)
    if functions.item(0) not in code or functions.item(-1) not in code:
        first, last = functions.searchsorted([code.start, code.stop]).tolist()
        return order[first:last], functions[first:last]
    return order, functions

"""An arena under Linux: the `.bss` of an otherwise empty shared library.

Every unwinder, a statically linked one too, asks the dynamic linker which library holds an address, and searches
that library's `PT_GNU_EH_FRAME` table. Here the table is in the `.bss`, and grows as modules are placed.
`__register_frame` would tell only libgcc_s, and before GCC 13 it makes every throw in the process walk a list.
"""

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Sequence

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.arena import PAGE, Arena, by_address
from objsmith.loader.image import Exports
from objsmith.loader.linux import blank_library, debugger, dl
from objsmith.loader.linux.blank_library import BlankLibrary
from objsmith.loader.part import DATA
from objsmith.loader.resources import Resource

_PROTECTION_OF_REGION = (mmap.PROT_READ | mmap.PROT_EXEC, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE)
# These are quick and never wait for another thread, so they keep the interpreter's lock.
_libc = ctypes.PyDLL(None, use_errno=True)
_mprotect, _madvise = _libc.mprotect, _libc.madvise
_mprotect.argtypes = _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_mmap = dl.c_function(
    "mmap", ctypes.c_long, dl.Pointer, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long, use_errno=True
)
_REPLACE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x10  # MAP_FIXED
_POPULATE_WRITE = 23  # since Linux 5.14; before that it fails, and the pages come one fault at a time

_TABLE_HEADER = bytes.fromhex("011b033b")  # version 1; the encodings of the pointer, the count and the entries
_COUNT, _ENTRIES = 8, 12  # offsets in the table
_TWO_ENTRIES = struct.Struct("<4i")  # each is the offset of a function, and of its FDE
_PC_BEGIN = np.array(8)  # its offset in an FDE; NumPy would convert a plain number at each use


def protect(address: int, size: int, region: int) -> None:
    """Give pages the protection of a region.

    The pages of new code have never been executable, so the kernel also brings the instruction cache up to date.
    """
    if _mprotect(address, size, _PROTECTION_OF_REGION[region]):
        raise _failure("protect")


def _failure(action: str) -> LoadError:
    code = ctypes.get_errno()
    hint = dl.MEMORY_HINT if code == errno.ENOMEM else "the system's security policy must let processes generate code"
    return LoadError(Diagnostic("", f"cannot {action} the module's memory: {os.strerror(code)}", hint))


class LinuxArena(Arena):
    """It is never unmapped, which musl could not do; once it is full and its modules have gone, it is used again."""

    protect = staticmethod(protect)

    def reserve(self) -> int:
        library = self._open_library()
        base, start = library.arena, library.start - library.arena
        self._empty_fde, self._stub_fde = start + blank_library.EMPTY_FDE, start + blank_library.STUB_FDE
        header = _TABLE_HEADER + struct.pack("<i", start + blank_library.FRAMES - len(_TABLE_HEADER))
        ctypes.memmove(base, header, len(header))
        self._base_array = np.array(base)
        self._count = ctypes.c_uint32.from_address(base + _COUNT)
        words = as_bytes((ctypes.c_char * self.table_size).from_address(base))[_ENTRIES:].view(np.int32)
        self._functions, self._records = words[0::2], words[1::2]
        return base

    def commit(self, address: int, size: int, region: int) -> None:
        if region != DATA:  # most of a large .bss may never be touched
            _madvise(address, size, _POPULATE_WRITE)

    def discard(self, address: int, size: int) -> None:
        _madvise(address, size, mmap.MADV_DONTNEED)

    def clear(self) -> None:
        self._count.value = 0
        # The first page has the table's header. Discarding the rest would fail if the process has locked its memory.
        if _mmap(self.base + PAGE, self.size - PAGE, _PROTECTION_OF_REGION[DATA], _REPLACE, -1, 0) == -1:
            raise _failure("map")

    def add_unwind(self, memory: Resource, code: range, targets: Ints, offsets: Ints) -> None:
        """The relocations are those that give each FDE its function."""
        functions, fields = by_address(targets, offsets, code)
        start, end = self.entry_count, self.entry_count + len(functions)
        self._functions[start:end] = functions - self._base_array
        self._records[start:end] = fields - _PC_BEGIN
        self.entry_count = end
        memory.cleanups.append((_forget, self._records, start, end, self._empty_fde))

    def add_stubs(self, start: int, size: int) -> None:
        """The FDE covers every address, so a second entry marks where the stubs end."""
        start -= self.base
        offset = _ENTRIES + 8 * self.entry_count
        _TWO_ENTRIES.pack_into(self.bytes, offset, start, self._stub_fde, start + size, self._empty_fde)
        self.entry_count += 2

    def publish_unwind(self) -> None:
        self._count.value = self.entry_count

    def _open_library(self) -> BlankLibrary:
        library = BlankLibrary(self.table_size, self.size)
        debugger.offer_interface(library.start + blank_library.DESCRIPTOR, library.start + blank_library.HOOK)
        return library


class PrivateArena(LinuxArena):
    """An arena for one module that calls `dlsym` or `dladdr`, which answer for the library that calls them."""

    def __init__(self, sizes: list[int], owner: Resource, names: list[bytes], needed: Sequence[str]) -> None:
        self._owner, self._names, self._needed = owner, names, needed
        if not self._all:  # gdb's list of modules must be in a library that stays
            LinuxArena.with_room([0, 0, 0], [1, 1, 1]).finish()
        super().__init__(sizes)

    def add_names(self, exports: Exports, sizes: Column) -> None:
        """Tell the dynamic linker of the placed module's names. `sizes` has a row for each of theirs."""
        if rows := list(exports.row_of_name.values()):
            infos = np.frombuffer(exports.types, np.uint8)[rows] | elf.STB_GLOBAL << 4
            self._library.add_symbols(list(exports.row_of_name), infos, np.take(exports.addresses, rows), sizes[rows])

    def _open_library(self) -> BlankLibrary:
        count = len(self._names)
        room = {"most_symbols": count, "most_name_bytes": count + sum(map(len, self._names))}
        self._library = BlankLibrary(self.table_size, self.size, needed=self._needed, owner=self._owner, **room)
        return self._library


def _forget(records: Ints, start: int, end: int, empty_fde: int) -> None:
    records[start:end] = empty_fde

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
from itertools import accumulate

import numpy as np

from objsmith.columns.arrays import Ints
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, SYMBOL, file_header, pack
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.arena import PAGE, Arena, by_address
from objsmith.loader.counting import Resource
from objsmith.loader.linux import debugger, dl
from objsmith.loader.machines import host_machine
from objsmith.loader.part import DATA

_PROTECTION_OF_REGION = (mmap.PROT_READ | mmap.PROT_EXEC, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE)
# These are quick and never wait for another thread, so they keep the interpreter's lock.
_libc = ctypes.PyDLL(None, use_errno=True)
_mprotect, _madvise = _libc.mprotect, _libc.madvise
_mprotect.argtypes = _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_POPULATE_WRITE = 23  # since Linux 5.14; before that it fails, and the pages come one fault at a time

# The library's file is mapped twice, as code at address 0 and as data a page later. The arena follows.
_HOOK, _DESCRIPTOR, _FRAMES, _DYNAMIC, _HASH, _TABLES = 0x200, 0x220, 0x240, 0x280, 0x300, 0x320
_ARENA = 2 * PAGE
# A CIE, an FDE that covers no address, and the end of the list. The entries of unloaded code point to that FDE.
_EMPTY_FRAMES = bytes.fromhex(
    "14000000 00000000 017a5200 01781001 1b000000 00000000  10000000 1c000000 00000000 00000000 00000000  00000000"
)
_EMPTY_FDE = _FRAMES + 24 - _ARENA  # from the table's start
_TABLE_HEADER = bytes.fromhex("011b033b")  # version 1; the encodings of the pointer, the count and the entries
_COUNT, _ENTRIES = 8, 12  # offsets in the table
_PC_BEGIN = 8  # its offset in an FDE


def protect(address: int, size: int, region: int) -> None:
    """Give pages the protection of a region.

    The pages of new code have never been executable, so the kernel also brings the instruction cache up to date.
    """
    if _mprotect(address, size, _PROTECTION_OF_REGION[region]):
        code = ctypes.get_errno()
        hint = (
            dl.MEMORY_HINT
            if code == errno.ENOMEM
            else "the system's security policy must let this process generate code"
        )
        raise LoadError(Diagnostic("", f"cannot protect the module's memory: {os.strerror(code)}", hint))


class LinuxArena(Arena):
    """It is never unmapped, which musl could not do; once it is full and its modules have gone, it is used again."""

    protect = staticmethod(protect)

    def reserve(self) -> int:
        # The descriptor stays open for a debugger that attaches later.
        handle, _, _ = dl.open_in_memory(_library(self.table_size, self.size), "")
        start = dl.base_of(handle)
        debugger.offer_interface(start + PAGE + _DESCRIPTOR, start + _HOOK)
        base = start + _ARENA
        header = _TABLE_HEADER + struct.pack("<i", _FRAMES - _ARENA - len(_TABLE_HEADER))
        ctypes.memmove(base, header, len(header))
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
        protect(self.base, self.size, DATA)
        # A process that has locked its memory cannot discard pages, and new modules count on zeros.
        if _madvise(self.base + PAGE, self.size - PAGE, mmap.MADV_DONTNEED):
            self.array[PAGE:] = 0

    def add_unwind(self, memory: Resource, code: range, targets: Ints, offsets: Ints) -> None:
        """The relocations are those that give each FDE its function."""
        order, functions = by_address(targets, code)
        start, end = self.entry_count, self.entry_count + len(order)
        self._functions[start:end] = functions - self.base
        self._records[start:end] = offsets.take(order) - _PC_BEGIN
        self.entry_count = end
        memory.cleanups.append((_forget, self._records, start, end))

    def publish_unwind(self) -> None:
        self._count.value = self.entry_count


def _forget(records: Ints, start: int, end: int) -> None:
    records[start:end] = _EMPTY_FDE


def _library(table_size: int, size: int) -> bytearray:
    """Return a library with an arena of `size` bytes, and with the two symbols that gdb looks for.

    It is written here because importing the linker would take longer than a thousand loads.
    """
    machine = host_machine()
    names = [b"", b".text", b".data", b".symtab", b".strtab", debugger.HOOK_NAME, debugger.DESCRIPTOR_NAME]
    name_at = list(accumulate((len(name) + 1 for name in names), initial=0))
    symbols = b"".join(
        [
            pack(SYMBOL),
            pack(SYMBOL, name=name_at[5], info=elf.STB_GLOBAL << 4 | elf.STT_FUNC, shndx=1, value=_HOOK, size=8),
            pack(SYMBOL, name=name_at[6], info=elf.STB_GLOBAL << 4 | elf.STT_OBJECT, shndx=2, value=PAGE + _DESCRIPTOR),
        ]
    )
    strings_at = _TABLES + len(symbols)
    sections_at = strings_at + name_at[-1] + -name_at[-1] % 8
    file_size = sections_at + 5 * SECTION_HEADER.itemsize
    # The hash table is empty, so the dynamic linker finds no symbol here.
    tags = {elf.DT_HASH: _HASH, elf.DT_SYMTAB: _TABLES, elf.DT_STRTAB: strings_at, elf.DT_STRSZ: name_at[-1]}
    dynamic = np.array([*tags.items(), (elf.DT_SYMENT, SYMBOL.itemsize), (elf.DT_NULL, 0)], "<u8").tobytes()
    read, write = elf.PF_R, elf.PF_R | elf.PF_W
    segments = [  # type, flags, offset, address twice, size in the file and in memory, alignment
        (elf.PT_LOAD, read | elf.PF_X, 0, 0, 0, file_size, file_size, PAGE),
        (elf.PT_LOAD, write, 0, PAGE, PAGE, file_size, PAGE + size, PAGE),
        (elf.PT_DYNAMIC, write, _DYNAMIC, PAGE + _DYNAMIC, PAGE + _DYNAMIC, len(dynamic), len(dynamic), 8),
        (elf.PT_GNU_EH_FRAME, read, 0, _ARENA, _ARENA, 0, table_size, 4),
        (elf.PT_GNU_STACK, write, 0, 0, 0, 0, 0, 16),
    ]
    code, data = elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC | elf.SHF_WRITE
    sections = [  # name, type, flags, address, offset, size, link, info, alignment, entry size
        (name_at[1], elf.SHT_PROGBITS, code, _HOOK, _HOOK, len(machine.do_nothing), 0, 0, 4, 0),
        (name_at[2], elf.SHT_PROGBITS, data, PAGE + _DESCRIPTOR, _DESCRIPTOR, len(debugger.DESCRIPTOR), 0, 0, 8, 0),
        (name_at[3], elf.SHT_SYMTAB, 0, 0, _TABLES, len(symbols), 4, 1, 8, SYMBOL.itemsize),
        (name_at[4], elf.SHT_STRTAB, 0, 0, strings_at, name_at[-1], 0, 0, 1, 0),
    ]
    fields = {"machine": machine.target.machine, "phoff": FILE_HEADER.itemsize, "shoff": sections_at}
    header, null_section = file_header(len(sections) + 1, 4, type=elf.ET_DYN, phnum=len(segments), **fields)
    pieces = {
        0: header + np.array(segments, PROGRAM_HEADER).tobytes(),
        _HOOK: machine.do_nothing,
        _DESCRIPTOR: debugger.DESCRIPTOR,
        _FRAMES: _EMPTY_FRAMES,
        _DYNAMIC: dynamic,
        _HASH: struct.pack("<4I", 1, 1, 0, 0),
        _TABLES: symbols + b"\0".join(names),
        sections_at: null_section + np.array(sections, SECTION_HEADER).tobytes(),
    }
    contents = bytearray(file_size)
    for offset, piece in pieces.items():
        contents[offset : offset + len(piece)] = piece
    return contents

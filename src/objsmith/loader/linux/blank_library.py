"""A shared library that is all but empty when it is loaded, and is filled in afterwards.

The dynamic linker reads a library's symbols, and an unwinder its `PT_GNU_EH_FRAME` table, only when it needs them.
Here both are in `.bss`, so they can grow:

    code    the headers, the hook for gdb, and the unwind records below
    data    a second mapping of the file, which ends with the start of the hash table
    .bss    the rest of the hash table, the dynamic symbols, their names, and then an arena

The file is written here because importing the linker would take longer than a thousand loads.
"""

import ctypes
import os
import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import Column
from objsmith.columns.buffers import as_bytes
from objsmith.columns.records import pack
from objsmith.elf import constants as elf
from objsmith.elf.records import DYNAMIC, FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, SYMBOL, file_header
from objsmith.loader.arena import PAGE
from objsmith.loader.linux import debugger, dl
from objsmith.loader.linux.in_memory import open_in_memory, open_until
from objsmith.loader.machines import host_machine
from objsmith.loader.resources import Resource

# Offsets in the file, which are also addresses in the code.
HOOK, FRAMES, _DESCRIPTOR, _STATIC_SYMBOLS = 0x200, 0x220, 0x280, 0x2A0
DESCRIPTOR = PAGE + _DESCRIPTOR
EMPTY_FDE = FRAMES + 24  # it covers no address
STUB_FDE = EMPTY_FDE + 24  # it covers the whole arena, and says that the stack is as a call leaves it
# Its length, id, version, augmentation, factors, return column, the encoding of addresses, and its rows.
_CIE = struct.Struct("<IIB3sBBB2s7s")
_FDE = struct.Struct("<IIii4x")  # its length, its distance from the CIE, its first address, and how many it covers
_NAMES = [b"", b".text", b".data", b".symtab", b".strtab", debugger.HOOK_NAME, debugger.DESCRIPTOR_NAME]
_SECTION_COUNT = 5
# The hash table has one bucket, so all symbols form one chain, and adding one needs no hashing.
_EMPTY_HASH = struct.pack("<4I", 1, 1, 0, 0)
_SYMBOL_COUNT, _BUCKET, _CHAIN = 1, 2, 3  # its words


class BlankLibrary:
    """Makes and loads the library. Without an `owner` it is never unloaded."""

    def __init__(
        self,
        table_size: int = 0,
        arena_size: int = 0,
        *,
        most_symbols: int = 0,
        most_name_bytes: int = 0,
        needed: Sequence[str] = (),
        owner: Resource | None = None,
    ) -> None:
        names = [*_NAMES, *map(os.fsencode, needed)]
        self._name_at = list(accumulate((len(name) + 1 for name in names), initial=0))
        self._strings_at = _STATIC_SYMBOLS + 3 * SYMBOL.itemsize
        self._dynamic_at = align_up(self._strings_at + self._name_at[-1], 8)
        self._sections_at = self._dynamic_at + (7 + len(needed)) * DYNAMIC.itemsize
        self._hash_at = self._sections_at + _SECTION_COUNT * SECTION_HEADER.itemsize
        # From here on these are addresses.
        self._symbols_at = align_up(PAGE + self._hash_at + len(_EMPTY_HASH) + 4 * most_symbols, 8)
        self._unused_names = self._symbols_at + (1 + most_symbols) * SYMBOL.itemsize
        self._arena_at = align_up(self._unused_names + most_name_bytes, PAGE)

        contents = self._file(b"\0".join(names), table_size, arena_size)
        # The descriptor of a permanent library stays open, for a debugger that attaches later.
        self.handle = (open_until(owner, contents, "") if owner else open_in_memory(contents, ""))[0]
        self.start = dl.base_of(self.handle)
        self.arena = self.start + self._arena_at
        self._hash = self._memory(PAGE + self._hash_at, 4 * (_CHAIN + 1 + most_symbols)).view(np.uint32)
        self._symbols = self._memory(self._symbols_at, self._unused_names - self._symbols_at).view(SYMBOL)

    def has_room(self, name: bytes) -> bool:
        """Tell whether one more symbol fits."""
        return self._hash[_SYMBOL_COUNT] < len(self._symbols) and self._unused_names + len(name) < self._arena_at

    def add_symbols(self, names: list[bytes], infos: Column, addresses: Column, sizes: Column) -> tuple[Column, int]:
        """Add dynamic symbols. Return their records, and the address of the first one's name."""
        first, text = int(self._hash[_SYMBOL_COUNT]), b"\0".join(names)
        last, text_at = first + len(names) - 1, self._unused_names
        self._unused_names += len(text) + 1
        ctypes.memmove(self.start + text_at, text, len(text))
        records, lengths = self._symbols[first : last + 1], np.fromiter(map(len, names), np.int64) + 1
        records["name"] = lengths.cumsum() - lengths + (text_at - PAGE - self._strings_at)
        records["info"], records["shndx"], records["value"], records["size"] = infos, 1, addresses - self.start, sizes
        self._hash[_CHAIN + first : _CHAIN + last + 1] = np.arange(first - 1, last)
        self._hash[_SYMBOL_COUNT], self._hash[_BUCKET] = last + 1, last
        return records, self.start + text_at

    def _memory(self, address: int, size: int) -> Column:
        return as_bytes((ctypes.c_char * size).from_address(self.start + address))

    def _file(self, strings: bytes, table_size: int, arena_size: int) -> bytearray:
        machine, dynamic = host_machine(), self._dynamic()
        size, arena, read, write = self._hash_at + len(_EMPTY_HASH), self._arena_at, elf.PF_R, elf.PF_R | elf.PF_W
        segments = [  # type, flags, offset, address twice, size in the file and in memory, alignment
            (elf.PT_LOAD, read | elf.PF_X, 0, 0, 0, _DESCRIPTOR, _DESCRIPTOR, PAGE),
            (elf.PT_LOAD, write, 0, PAGE, PAGE, size, arena - PAGE + arena_size, PAGE),
            (elf.PT_DYNAMIC, write, self._dynamic_at, *[PAGE + self._dynamic_at] * 2, len(dynamic), len(dynamic), 8),
            (elf.PT_GNU_STACK, write, 0, 0, 0, 0, 0, 16),
            *[(elf.PT_GNU_EH_FRAME, read, 0, arena, arena, 0, table_size, 4)] * bool(table_size),
        ]
        fields = {"machine": machine.target.machine, "phoff": FILE_HEADER.itemsize, "shoff": self._sections_at}
        header, null_section = file_header(_SECTION_COUNT, 4, type=elf.ET_DYN, phnum=len(segments), **fields)
        symbols, sections = self._tables_for_gdb()
        unwinding = machine.target.unwinding
        factors = unwinding.code_factor, unwinding.data_factor & 0x7F  # each is one byte of LEB128
        pieces = {
            0: header + np.array(segments, PROGRAM_HEADER).tobytes(),
            HOOK: machine.do_nothing,
            FRAMES: _CIE.pack(20, 0, 1, b"zR", *factors, unwinding.return_column, b"\x01\x1b", unwinding.entry_state),
            # Zeros after this end the records, so only the table leads to the next one.
            EMPTY_FDE: _FDE.pack(16, EMPTY_FDE + 4 - FRAMES, 0, 0),
            STUB_FDE: _FDE.pack(16, STUB_FDE + 4 - FRAMES, arena - STUB_FDE - 8, min(arena_size, (1 << 31) - 1)),
            _DESCRIPTOR: debugger.DESCRIPTOR,
            _STATIC_SYMBOLS: symbols + strings,
            self._dynamic_at: dynamic + null_section + sections + _EMPTY_HASH,
        }
        contents = bytearray(size)
        for offset, piece in pieces.items():
            contents[offset : offset + len(piece)] = piece
        return contents

    def _dynamic(self) -> bytes:
        strings = PAGE + self._strings_at
        entries = [
            *((elf.DT_NEEDED, offset) for offset in self._name_at[len(_NAMES) : -1]),
            (elf.DT_HASH, PAGE + self._hash_at),
            (elf.DT_SYMTAB, self._symbols_at),
            (elf.DT_SYMENT, SYMBOL.itemsize),
            (elf.DT_STRTAB, strings),
            (elf.DT_STRSZ, self._arena_at - strings),
            (elf.DT_FLAGS, elf.DF_SYMBOLIC),  # its own names come first
            (elf.DT_NULL, 0),
        ]
        return np.array(entries, DYNAMIC).tobytes()

    def _tables_for_gdb(self) -> tuple[bytes, bytes]:
        """Return a `.symtab` with the two symbols that gdb looks for, and the section headers."""
        _, text, data, symtab, strtab, hook, descriptor, *_, end = self._name_at
        symbols = [
            pack(SYMBOL),
            pack(SYMBOL, name=hook, info=elf.STB_GLOBAL << 4 | elf.STT_FUNC, shndx=1, value=HOOK, size=8),
            pack(SYMBOL, name=descriptor, info=elf.STB_GLOBAL << 4 | elf.STT_OBJECT, shndx=2, value=DESCRIPTOR),
        ]
        executable, writable = elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC | elf.SHF_WRITE
        sections = [  # name, type, flags, address, offset, size, link, info, alignment, entry size
            (text, elf.SHT_PROGBITS, executable, HOOK, HOOK, 8, 0, 0, 4, 0),
            (data, elf.SHT_PROGBITS, writable, DESCRIPTOR, _DESCRIPTOR, len(debugger.DESCRIPTOR), 0, 0, 8, 0),
            (symtab, elf.SHT_SYMTAB, 0, 0, _STATIC_SYMBOLS, 3 * SYMBOL.itemsize, 4, 1, 8, SYMBOL.itemsize),
            (strtab, elf.SHT_STRTAB, 0, 0, self._strings_at, end, 0, 0, 1, 0),
        ]
        return b"".join(symbols), np.array(sections, SECTION_HEADER).tobytes()

"""The files from which gdb learns a placed part's names, frames and lines: objects whose sections have addresses."""

import ctypes
import struct
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from objsmith.columns.records import struct_of
from objsmith.elf import constants as elf
from objsmith.elf.identify import IDENTITY
from objsmith.elf.records import FILE_HEADER, SECTION_HEADER, SYMBOL
from objsmith.loader.elf_attributes import SECTION_FLAGS
from objsmith.loader.part import Part

if TYPE_CHECKING:
    from objsmith.writer.assembled import Assembled

_FILE_FIELDS = "magic word_size byte_order ident_version type machine version shoff ehsize shentsize shnum shstrndx"
_FILE_HEADER = struct_of(FILE_HEADER, *_FILE_FIELDS.split())
_SECTION_HEADER = struct_of(SECTION_HEADER, *SECTION_HEADER.names or ())
_WORD, _ADDRESS = struct.Struct("<Q"), 16  # sh_addr, and where a section header has it
_HEADER_SIZE = SECTION_HEADER.itemsize
_NAMES = b"\0.text\0.data\0.eh_frame\0"
_TEXT, _DATA, _EH_FRAME = (_NAMES.index(name) for name in (b".text", b".data", b".eh_frame"))


def symbol_file(part: Part, addresses: list[int]) -> memoryview:
    """Return a part's file, in memory that is ours to keep."""
    if part.assembled:
        return _summary(part.assembled, part.symbol_names, addresses)
    file = memoryview(bytearray(part.file)) if part.file.readonly else part.file
    table, count = part.section_table
    for number, _, _, _, _ in part.sections:
        if number < count:
            _WORD.pack_into(file, table + number * _HEADER_SIZE + _ADDRESS, addresses[number])
    return file


def _summary(obj: "Assembled", names: list[bytes], addresses: list[int]) -> memoryview:
    """Return a file for a writer that has no debug information: its symbols and its relocated unwind records.

    That takes a fraction of the time of writing the object, and gdb reads the code itself from memory.
    """
    symbols = np.empty(len(names), SYMBOL)
    starts = accumulate(map(len, names), initial=len(_NAMES))
    symbols["name"] = [start + row for row, start in zip(range(len(names)), starts)]  # noqa: B905
    symbols["info"], symbols["other"], symbols["shndx"] = obj.attributes, 0, obj.section
    symbols["value"], symbols["size"] = obj.value, obj.size
    strings = _NAMES + b"\0".join(names) + b"\0"
    count = len(obj.sections) + 2
    symbols_at = FILE_HEADER.itemsize + count * _HEADER_SIZE
    strings_at = symbols_at + symbols.nbytes
    frames, headers = b"", [bytes(_HEADER_SIZE)]
    for section, address in zip(obj.sections[1:], addresses[1:]):  # noqa: B905
        name, kind, flags = (
            _TEXT if section.flags & elf.SHF_EXECINSTR else _DATA,
            elf.SHT_NOBITS,
            section.flags & SECTION_FLAGS,
        )
        if section.name == ".eh_frame":
            name, kind = _EH_FRAME, elf.SHT_PROGBITS
            frames = ctypes.string_at(address, section.size)
        offset = strings_at + len(strings)
        headers.append(_SECTION_HEADER.pack(name, kind, flags, address, offset, section.size, 0, 0, 1, 0))
    symtab = _SECTION_HEADER.pack(0, elf.SHT_SYMTAB, 0, 0, symbols_at, symbols.nbytes, count - 1, 1, 8, SYMBOL.itemsize)
    strtab = _SECTION_HEADER.pack(0, elf.SHT_STRTAB, 0, 0, strings_at, len(strings), 0, 0, 1, 0)
    size = FILE_HEADER.itemsize
    header = _FILE_HEADER.pack(
        *IDENTITY,
        elf.EV_CURRENT,
        elf.ET_REL,
        obj.target.machine,
        elf.EV_CURRENT,
        size,
        size,
        _HEADER_SIZE,
        count,
        count - 1,
    )
    return memoryview(bytearray().join([header, *headers, symtab, strtab, symbols.tobytes(), strings, frames]))

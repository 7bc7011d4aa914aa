"""`-b binary`: any file as an object, with the section and the names that GNU ld gives it."""

import re

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, NULL_SECTION, ObjectFile, Section, SymbolTable


def wrap_raw(path: str, data: bytes, machine: int) -> bytes:
    """Return an object with `data` in `.data`, and the symbols `_binary_PATH_start`, `_end` and `_size`."""
    stem = b"_binary_" + re.sub(rb"[^0-9A-Za-z]", b"_", encode_name(path))
    symbols = SymbolTable(
        name=Strings.of([b"", stem + b"_start", stem + b"_end", stem + b"_size"]),
        info=np.array([elf.STB_LOCAL, *[elf.STB_GLOBAL] * 3]) << 4,
        other=np.zeros(4, np.int64),
        section=np.array([elf.SHN_UNDEF, 1, 1, ABSOLUTE]),
        value=np.array([0, 0, len(data), len(data)]),
        size=np.zeros(4, np.int64),
    )
    section = Section(".data", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_WRITE, 1, len(data), data)
    return ObjectFile(machine, [NULL_SECTION, section], symbols).to_bytes()

"""Naming places and symbols of the inputs in messages."""

from typing import SupportsIndex

import numpy as np

from objsmith.columns.arrays import Mask, where
from objsmith.elf import constants as elf
from objsmith.errors import printable
from objsmith.linker.model.tables import Objects


def place(objects: Objects, section: SupportsIndex, offset: SupportsIndex | None = None) -> str:
    """Return "main.o:(.text+0x1c)"."""
    row = section.__index__()
    suffix = "" if offset is None else f"+{offset.__index__() % 2**64:#x}"
    return f"{objects.files.name[objects.sections.file[row]]}:({printable(objects.section_name(row))}{suffix})"


def readable(name: bytes, demangle: bool) -> str:
    """Return a symbol's name as its source spells it, if `demangle` is set."""
    if not demangle:
        return printable(name)
    from objsmith.linking import spelling

    return printable(spelling.demangle(name))


def symbol_name(objects: Objects, symbol: SupportsIndex, demangle: bool) -> str:
    """Return the name of a symbol; a section symbol goes by its section's."""
    symbols, row = objects.symbols, symbol.__index__()
    if symbols.type[row] == elf.STT_SECTION and symbols.section[row] >= 0:
        return printable(objects.section_name(int(symbols.section[row])))
    return readable(objects.symbol_names(np.array([row]))[0], demangle)


def symbols_named(objects: Objects, text: bytes, is_candidate: Mask) -> list[int]:
    """Search some symbols for a name. Unlike `Names.find`, this also finds local ones."""
    rows = where(is_candidate & (objects.symbols.name_length == len(text)))
    return [row for row, name in zip(rows.tolist(), objects.symbol_names(rows).tolist(), strict=True) if name == text]

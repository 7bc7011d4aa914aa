"""What the placer needs to know of one object, whatever its format."""

import ctypes
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.errors import Diagnostic, LoadError

if TYPE_CHECKING:
    from objsmith.writer.assembled import Assembled

# Where a section goes. Each region has one protection: executable, read-only, writable.
CODE, CONSTANTS, DATA = range(3)

# These are plain tuples, because a load makes several of each and has only microseconds.
# A section's number, region, alignment, size and contents. With an alignment of 0 it continues the one before it.
Placement = tuple[int, int, int, int, bytes | memoryview]
# An undefined symbol, its name, whether it is weak, and whether it means a pointer to that name, as `__imp_` does.
Import = tuple[int, bytes, bool, bool]
# Columns: the patched section, offset, type, symbol and addend. Each field lies in its section; each symbol exists.
Relocations = tuple[Ints, Column, Column, Column, Column]
# The rank, section number and size of arrays of pointers to functions. With a size of 0, the section is the function.
Calls = Sequence[tuple[Any, int, int]]

_FEW_STRINGS = 16
# Given a `c_char_p`: the address in it, and the array of strings that is at that address.
_ADDRESS_IN, _STRINGS_IN = struct.Struct("<q").unpack, ctypes.POINTER(ctypes.c_char_p).from_buffer


class File:
    """An input of `load`."""

    def __init__(
        self, label: str, data: memoryview | None, *, is_path: bool = False, assembled: "Assembled | None" = None
    ) -> None:
        self.label, self._data, self.is_path, self.assembled = label, data, is_path, assembled

    def contents(self) -> memoryview | None:
        """Return the bytes; None for a path that holds no object, but a library or an archive."""
        if self._data is None and self.assembled:
            self._data = memoryview(self.assembled.to_bytes())
        return self._data


class Part:
    """One object, which a `view` function fills in. Sections and symbols are numbered as in the object."""

    file: memoryview
    section_table: tuple[int, int]  # of an ELF file: where its section headers are, and how many
    assembled: "Assembled | None" = None  # a writer has this in place of a file,
    symbol_names: list[bytes]  # and these
    section_count: int
    symbol_section: Column  # a symbol that is in no placed section counts from address 0
    symbol_value: Ints
    symbol_size: Column  # only from ELF and writers
    symbol_type: bytes  # STT_ numbers
    definitions: dict[bytes, int]  # the symbol of each global name
    hidden: Sequence[bytes] = ()  # names that only the module's other parts may use
    relocations: Relocations | None = None
    unwind: Ints | None = None  # the relocations from which the system's unwind table is made
    constructors: Calls = ()
    destructors: Calls = ()

    def __init__(self, label: str) -> None:
        self.label = label
        self.sections: list[Placement] = []
        self.imports: list[Import] = []

    def add_section(self, region: int, alignment: int, size: int, contents: bytes = b"") -> int:
        """Add a section that is not in the object, and return its number."""
        self.sections.append((self.section_count, region, alignment, size, contents))
        self.section_count += 1
        return self.section_count - 1

    def add_commons(self, symbols: list[int], shapes: list[tuple[int, int]]) -> None:
        """Give each of some common symbols a section of its own, with an alignment and a size."""
        section = self.symbol_section.astype(np.int64)
        section[section >= self.section_count] += len(symbols)  # a reserved number must stay past the last section
        section[symbols] = [self.add_section(DATA, alignment, size) for alignment, size in shapes]
        self.symbol_section, self.symbol_value = section, self.symbol_value.copy()
        self.symbol_value[symbols] = 0


def strings_at(table: bytes, starts: Column) -> list[bytes]:
    """Return the NUL-terminated strings that start at some places inside a table."""
    if len(starts) <= _FEW_STRINGS:
        return [table[start : table.index(0, start)] for start in starts.tolist()]
    # ctypes reads an array of pointers to them several times as fast.
    pointers = np.add(starts, _ADDRESS_IN(ctypes.c_char_p(table))[0], dtype=np.int64).tobytes()
    strings: list[bytes] = _STRINGS_IN(ctypes.c_char_p(pointers))[: len(starts)]
    return strings


class NotPlain(Exception):
    """An object has something that a quick view does not understand, so a linker must read it."""


class CannotPlace(LoadError):
    """The objects cannot be placed as they are. Under Linux the linker takes over, and loads them or says why not."""

    @classmethod
    def because(cls, label: str, what: str, hint: str = "") -> Self:
        """Make the error for one object."""
        return cls(Diagnostic(label, what, hint))


class NameClash(CannotPlace):
    """Several parts define one name. A linker chooses between them, or says why it cannot."""

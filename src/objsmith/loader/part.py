"""What the placer needs to know of one object, whatever its format."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.errors import Diagnostic, LoadError

# Where a section goes. Each region has one protection: executable, read-only, writable.
CODE, CONSTANTS, DATA = range(3)

# A section's number, region, alignment, size and contents. With an alignment of 0 it continues the one before it.
Placement = tuple[int, int, int, int, bytes | memoryview]
# The rank, section number and size of arrays of pointers to functions. With a size of 0, the section is the function.
Calls = list[tuple[Any, int, int]]
# An undefined symbol, its name, whether it is weak, and whether it means a pointer to that name, as `__imp_` does.
Import = tuple[int, bytes, bool, bool]


class File(NamedTuple):
    """An input of `load`."""

    label: str
    data: memoryview | None  # our own copy; None for a path that holds no object, but a library or an archive
    is_path: bool = False


class Relocations(NamedTuple):
    """The relocations of the sections that are placed, with explicit addends. The placer checks them."""

    section: Ints
    offset: Column
    type: Column
    symbol: Column
    addend: Column


class Part:
    """One object, which a format's `view` fills in. Sections and symbols are numbered as in its file."""

    section_count: int
    symbol_section: Column  # a symbol that is in no placed section counts from address 0
    symbol_value: Ints
    symbol_type: bytes  # STT_ numbers
    definitions: dict[bytes, int]  # the symbol of each global name
    hidden: Sequence[bytes] = ()  # names that only the module's other parts may use
    relocations: Relocations | None = None
    unwind: Ints | None = None  # the relocations from which the system's unwind table is made

    def __init__(self, label: str, file: memoryview) -> None:
        self.label, self.file = label, file
        self.sections: list[Placement] = []
        self.imports: list[Import] = []
        self.constructors: Calls = []
        self.destructors: Calls = []

    def add_section(self, region: int, alignment: int, size: int, contents: bytes = b"") -> int:
        """Add a section that is not in the file, and return its number."""
        self.sections.append((self.section_count, region, alignment, size, contents))
        self.section_count += 1
        return self.section_count - 1

    def add_commons(self, symbols: list[int], shapes: list[tuple[int, int]]) -> None:
        """Give each of some common symbols a section of its own, with an alignment and a size."""
        # A reserved section number must stay past the last section.
        section = self.symbol_section.astype(np.int64)
        section[section >= self.section_count] += len(symbols)
        section[symbols] = [self.add_section(DATA, alignment, size) for alignment, size in shapes]
        self.symbol_section, self.symbol_value = section, self.symbol_value.copy()
        self.symbol_value[symbols] = 0


class CannotPlace(LoadError):
    """The objects cannot be placed as they are. Under Linux the linker takes over, and loads them or says why not."""

    @classmethod
    def because(cls, label: str, what: str, hint: str = "") -> "CannotPlace":
        """Make the error for one object."""
        return cls(Diagnostic(label, what, hint))


class NameClash(CannotPlace):
    """Several parts define one name. A linker chooses between them, or says why it cannot."""

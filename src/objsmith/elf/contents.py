"""What an ELF object consists of: a list of sections, and its symbols and relocations as columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen

Buffer = bytes | memoryview


class Stream(Protocol):
    """A section's contents that are too large to hold: `chunks()` yields exactly the section's size."""

    def chunks(self) -> Iterator[Buffer]:
        """Yield the bytes in order."""


class Section(NamedTuple):
    """A section header with its contents. `type` and `flags` are the gABI's SHT_ and SHF_ numbers."""

    name: str
    type: int
    flags: int = 0
    align: int = 1
    size: int = 0
    data: Buffer = b""  # `size` bytes as stored; empty for SHT_NOBITS and where there is a `stream`
    entry_size: int = 0
    link: int = 0
    info: int = 0
    group: int = 0  # the index of the SHT_GROUP section that it belongs to
    address: int = 0
    file_offset: int = 0  # where it was read from
    stream: Stream | None = None


NULL_SECTION = Section("", elf.SHT_NULL, align=0)


class SymbolTable(Frozen):
    """Symbols as columns. Row 0 is the null symbol, and local symbols precede the rest."""

    name: Strings
    info: Column  # binding << 4 | type
    other: Column  # the visibility is its low two bits
    section: Ints  # an index into `ObjectFile.sections`; 0 for undefined; or ABSOLUTE, COMMON
    value: Column
    size: Column

    def __len__(self) -> int:
        return len(self.info)


class RelocationTable(Frozen):
    """Relocations as columns. Those of one section keep their order."""

    section: Ints  # the section that it patches; 0 for most of a program's, whose offsets are addresses
    offset: Column
    type: Column
    symbol: Column  # a row of the symbol table that `source` links to
    addend: Column
    source: Ints | None = None  # the SHT_RELA section that it was read from

    def __len__(self) -> int:
        return len(self.section)


_NO_ROWS = np.zeros(0, np.int64)
NO_SYMBOLS = SymbolTable(Strings.of([b""]), *np.zeros((5, 1), np.int64))
NO_RELOCATIONS = RelocationTable(*[_NO_ROWS] * 6)


class ObjectContents(Frozen):
    """All that the encoder needs of an `ObjectFile`."""

    machine: int  # e_machine
    sections: Sequence[Section]  # the first is NULL_SECTION
    symbol_table: SymbolTable = NO_SYMBOLS
    relocation_table: RelocationTable = NO_RELOCATIONS
    name: str = "<object>"  # for messages
    osabi: int = elf.ELFOSABI_NONE
    flags: int = 0  # e_flags
    names_section: int = 0  # the section that holds section names, if there is one yet
    adds_stack_note: bool = False  # append the empty .note.GNU-stack that makes the stack not executable
    type: int = elf.ET_REL  # programs and libraries can be read, but not written
    dynamic_symbol_table: SymbolTable = NO_SYMBOLS

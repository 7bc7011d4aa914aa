"""The input objects as tables of columns.

Files are read in batches of a few megabytes. A batch's tables number their rows from 0; `Objects`
joins them into one table each for the whole link. Work on section contents and relocations stays
with the batch, where it fits the processor's cache and a session can keep it.

The codes that columns hold are plain integers: NumPy would widen a column to 64 bits to compare it with an enum.
"""

from collections.abc import Mapping
from typing import Annotated, SupportsIndex

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, where
from objsmith.columns.strings import Hashes, Strings
from objsmith.elf import constants as elf
from objsmith.errors import printable
from objsmith.frozen import Frozen, Table, fields_of
from objsmith.linking.disk.mapping import Buffer

# What `Symbols.section` holds in place of a row.
UNDEFINED, ABSOLUTE, COMMON, LARGE_COMMON, NO_CONTENT = -1, -2, -3, -4, -5

# Columns that point into another table. Joining batches moves their values, but for negative codes.
SourceRows = Annotated[Ints, "source"]
FileRows = Annotated[Ints, "file"]
SectionRows = Annotated[Ints, "section"]
SymbolRows = Annotated[Ints, "symbol"]
GroupRows = Annotated[Ints, "group"]
KeyRows = Annotated[Ints, "key"]
StemRows = Annotated[Ints, "stem"]
PoolOffsets = Annotated[Ints, "pool"]


def is_common(section: Ints) -> Mask:
    """Flag the values of `Symbols.section` that mean a common symbol."""
    flags: Mask = (section == COMMON) | (section == LARGE_COMMON)
    return flags


def is_code(types: Column) -> Mask:
    """Flag the symbol types that mean a function."""
    flags: Mask = (types == elf.STT_FUNC) | (types == elf.STT_GNU_IFUNC)
    return flags


def is_other_sort(types: Column, others: Column) -> Mask:
    """Flag the pairs of symbol types of which one means a function and the other a variable."""
    flags: Mask = (is_code(types) != is_code(others)) & (types != elf.STT_NOTYPE) & (others != elf.STT_NOTYPE)
    return flags


class Files(Table):
    """One row an object file or archive member, in command-line order."""

    name: Column  # str: "main.o" or "libc.a(puts.o)"
    archive: Column  # str: the archive that it is a member of, or ""
    source: SourceRows  # the file on disk that holds it, counted in command-line order


class Sections(Table):
    """One row a section with contents of its own: no symbol, string, relocation or group tables."""

    file: FileRows
    name: PoolOffsets
    stem: StemRows  # of `Objects.stems`
    type: Column
    flags: Ints
    size: Ints  # once decompressed
    align: Ints  # at least 1
    entsize: Ints
    group: GroupRows  # or NONE
    link: SectionRows  # the section that an SHF_LINK_ORDER one describes, or NONE
    reloc_count: Ints


class Symbols(Table):
    """One row a symbol table entry, local ones and each file's null entry included."""

    file: FileRows
    name: PoolOffsets
    name_length: Ints
    section: SectionRows  # or one of the negative codes above
    value: Ints  # offset in the section; the alignment of a common symbol
    size: Ints
    type: Column
    binding: Column
    other: Column  # visibility in the low two bits
    key: KeyRows  # NONE for a local symbol

    def coincide(self, rows: Ints, others: Ints) -> Mask:
        """Flag the pairs of symbols that name the same place."""
        is_same: Mask = (self.section[rows] == self.section[others]) & (self.value[rows] == self.value[others])
        return is_same


class Groups(Table):
    """One row a section group."""

    file: FileRows
    symbol: SymbolRows  # its signature; NONE for a .gnu.linkonce section, whose name is the signature
    key: KeyRows  # NONE if it is no COMDAT group


class Keys(Table):
    """One row a name that files share, once for each batch: that of a global symbol, or a group's signature."""

    start: PoolOffsets
    length: Ints  # without a default version: "f" for "f@@V", but all of "f@V"
    hash: Hashes


class Versioned(Table):
    """One row a global symbol whose name has a version, as `.symver` makes them."""

    symbol: SymbolRows
    base: Column  # bytes: the name before the @
    version: Column  # bytes
    is_default: Column  # @@


class Unlinkable(Table):
    """One row a file of code that cannot be linked, such as LTO bitcode. A member matters only if it is needed."""

    source: SourceRows
    fault: Column  # Diagnostic
    names: Column  # tuple[bytes, ...]: what the archive's index says that it defines


class Objects(Table):
    """The tables of some object files."""

    files: Files
    sections: Sections
    symbols: Symbols
    groups: Groups
    keys: Keys
    versioned: Versioned
    unlinkable: Unlinkable
    pool: Bytes  # all string tables, end to end and padded
    stems: tuple[bytes, ...]  # the distinct section names, with `.text.main` counted as `.text`

    @property
    def tables(self) -> list[Table]:
        """The fields that are tables, in order."""
        return [self.files, self.sections, self.symbols, self.groups, self.keys, self.versioned, self.unlinkable]

    def section_bounds(self) -> Ints:
        """Return where each file's sections start, and then where the last one's end."""
        return self.sections.file.searchsorted(np.arange(len(self.files.name) + 1, dtype=self.sections.file.dtype))

    def file_of(self, symbol: int) -> str:
        """Return the name of the file that holds a symbol."""
        return str(self.files.name[self.symbols.file[symbol]])

    def symbol_names(self, rows: Ints) -> Strings:
        """Return the names of some symbols."""
        return Strings(self.pool, self.symbols.name[rows], self.symbols.name_length[rows])

    def section_names(self, rows: Ints) -> Strings:
        """Return the whole names of some sections."""
        return Strings.terminated(self.pool, self.sections.name[rows])

    def section_name(self, row: SupportsIndex) -> bytes:
        """Return the whole name of a section."""
        start, size = int(self.sections.name[row]), 64
        while (end := self.pool[start : start + size].tobytes().find(b"\0")) < 0:
            size *= 4
        return self.pool[start : start + end].tobytes()

    def place(self, section: SupportsIndex, offset: SupportsIndex | None = None) -> str:
        """Return "main.o:(.text+0x1c)", for a message."""
        suffix = "" if offset is None else f"+{offset.__index__() % 2**64:#x}"
        return f"{self.files.name[self.sections.file[section]]}:({printable(self.section_name(section))}{suffix})"

    def label(self, symbol: int, demangle: bool) -> str:
        """Return a symbol's name, for a message. A section symbol goes by its section's."""
        if self.symbols.type[symbol] == elf.STT_SECTION and self.symbols.section[symbol] >= 0:
            return printable(self.section_name(self.symbols.section[symbol]))
        return readable(self.symbol_names(np.array([symbol]))[0], demangle)

    def symbols_named(self, text: bytes, is_candidate: Mask) -> list[int]:
        """Search some symbols for a name. Unlike `Names.find`, this also finds local ones."""
        rows = where(is_candidate & (self.symbols.name_length == len(text)))
        return [row for row, name in zip(rows.tolist(), self.symbol_names(rows).tolist(), strict=True) if name == text]


class Batch(Table):
    """Some neighbouring input files, and where in their bytes each section is."""

    objects: Objects
    buffer: Buffer
    position: Ints  # by section
    stored_size: Ints  # by section; differs from its size if it is compressed
    reloc_position: Ints  # by section
    header_index: Ints  # by section: its number in its file
    file_position: Ints  # by file
    file_size: Ints
    symbol_bounds: Ints  # by file
    source_count: int  # files on disk; an archive that is split over batches counts in the last

    def contents(self, row: int) -> bytes:
        """Return a section's bytes, as they are stored."""
        return self.buffer.data[self.position[row] :][: self.stored_size[row]].tobytes()


class Span(Frozen):
    """Where a batch's rows are in the tables of the whole link."""

    files: slice
    sections: slice
    symbols: slice


class Relocations(Table):
    """One row a relocation of a batch."""

    holder: Ints  # the section that it changes; past the last section, a record of `.eh_frame`
    offset: Ints  # in that section or record
    kind: Column  # row of `Kinds.types`
    symbol: Ints
    addend: Ints

    def take(self, rows: Ints) -> "Relocations":
        """Return some rows."""
        return Relocations(*[column.take(rows) for column in fields_of(self)])


Inflated = Mapping[int, bytes]  # the contents of compressed sections, by row


def readable(name: bytes, demangle: bool) -> str:
    """Return a symbol's name as its source spells it, if `demangle` is set."""
    if not demangle:
        return printable(name)
    from objsmith.linking import spelling

    return printable(spelling.demangle(name))

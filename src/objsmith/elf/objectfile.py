"""An ELF file in memory: a list of sections, and its symbols and relocations as columns."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import Column, Ints
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath, replacing
from objsmith.frozen import Frozen

EXPORT_SECTION = ".objsmith.export"

# In `SymbolTable.section`, reserved indices are negative, so that they never clash with a real one.
RESERVED_BASE = 0x10000
ABSOLUTE = elf.SHN_ABS - RESERVED_BASE
COMMON = elf.SHN_COMMON - RESERVED_BASE

BINDINGS = {"local": elf.STB_LOCAL, "global": elf.STB_GLOBAL, "weak": elf.STB_WEAK, "unique": elf.STB_GNU_UNIQUE}
SYMBOL_TYPES = {
    "notype": elf.STT_NOTYPE,
    "object": elf.STT_OBJECT,
    "func": elf.STT_FUNC,
    "section": elf.STT_SECTION,
    "file": elf.STT_FILE,
    "common": elf.STT_COMMON,
    "tls": elf.STT_TLS,
    "ifunc": elf.STT_GNU_IFUNC,
}

Buffer = bytes | memoryview
_Row = TypeVar("_Row", bound=tuple[Any, ...])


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


class SymbolEntry(NamedTuple):
    """One symbol, in words. A section's symbol goes by the section's name."""

    name: str
    value: int
    size: int
    type: str  # "func", "object", "tls", "ifunc", "section", "file", "common" or "notype"
    binding: str  # "local", "global", "weak" or "unique"
    visibility: str
    section: str | None  # its name, "*ABS*" or "*COM*"; None if the symbol is undefined
    section_index: int


class RelocationEntry(NamedTuple):
    """One relocation. A target's `reloc_by_number` names its `type`."""

    section: str
    offset: int
    type: int
    symbol: str
    addend: int
    section_index: int
    symbol_index: int


class Entries(Sequence[_Row]):
    """A read-only list whose items are made as they are asked for, which spares the garbage collector."""

    def __init__(self, row_type: type[_Row], *columns: list[Any]) -> None:
        self._row_type, self._columns = row_type, columns

    def __len__(self) -> int:
        return len(self._columns[0])

    def __iter__(self) -> Iterator[_Row]:
        return map(tuple.__new__, repeat(self._row_type), zip(*self._columns, strict=True))

    @overload
    def __getitem__(self, index: int) -> _Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[_Row]: ...
    def __getitem__(self, index: int | slice) -> _Row | list[_Row]:
        if isinstance(index, slice):
            return list(Entries(self._row_type, *(column[index] for column in self._columns)))
        return tuple.__new__(self._row_type, [column[index] for column in self._columns])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entries | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class ObjectFile(Frozen):
    """An ELF object. Sections and symbols have the indices that they have in the file.

    `symbols` and `relocations` give one item at a time; `symbol_table` and `relocation_table`
    hold the same as NumPy columns. `to_bytes()` writes the symbol, string, relocation and group
    sections afresh from the columns, and appends any of them that `sections` lacks.
    """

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

    def __repr__(self) -> str:
        return (
            f"<ObjectFile {self.name!r}: {len(self.sections)} sections, {len(self.symbol_table)} symbols,"
            f" {len(self.relocation_table)} relocations>"
        )

    @cached_property
    def symbols(self) -> Entries[SymbolEntry]:
        """Every symbol by index, the null one too."""
        return self._entries(self.symbol_table)

    @cached_property
    def dynamic_symbols(self) -> Entries[SymbolEntry]:
        """The same for the `.dynsym` of a program or library."""
        return self._entries(self.dynamic_symbol_table)

    @cached_property
    def relocations(self) -> Entries[RelocationEntry]:
        """Every relocation, in the file's order."""
        table = self.relocation_table
        names, rows = self._symbol_names(self.symbol_table), table.symbol.astype(np.int64)
        if self.type != elf.ET_REL and table.source is not None:
            links = np.array([section.link for section in self.sections], np.int64)
            types = np.array([section.type for section in self.sections], np.int64)
            rows += (types[links[table.source]] == elf.SHT_DYNSYM) * len(names)
            names += self._symbol_names(self.dynamic_symbol_table)
        return Entries(
            RelocationEntry,
            _pick([section.name for section in self.sections], table.section),
            table.offset.tolist(),
            table.type.tolist(),
            _pick(names, rows),
            table.addend.tolist(),
            table.section.tolist(),
            table.symbol.tolist(),
        )

    @property
    def source(self) -> str | None:
        """The source file that the object names first, or None."""
        rows = (self.symbol_table.info & 0xF == elf.STT_FILE).nonzero()[0]
        return decode_name(self.symbol_table.name[rows[0]]) if len(rows) else None

    @property
    def export_data(self) -> bytes | None:
        """The blob that `ObjectWriter.export_data` stored, or None."""
        found = self._section_of_name.get(EXPORT_SECTION)
        return None if found is None else bytes(found.data)

    def section(self, name: str) -> Section:
        """Return the first section of this name."""
        if name not in self._section_of_name:
            raise UsageError(Diagnostic(self.name, f"there is no section {name!r}", "look in `sections`"))
        return self._section_of_name[name]

    def symbol(self, name: str) -> SymbolEntry:
        """Return the symbol of this name; a global one rather than a local one."""
        if name not in self._symbol_of_name:
            raise UsageError(Diagnostic(self.name, f"there is no symbol {name!r}", "look in `symbols`"))
        return self._symbol_of_name[name]

    def to_bytes(self) -> bytes:
        """Return the object as a file for any linker."""
        return b"".join(self.pieces())

    def write(self, path: StrPath) -> None:
        """Write the object to a file, a piece at a time; a failure leaves the old file whole."""
        with replacing(path) as file:
            file.writelines(self.pieces())

    def pieces(self) -> Iterator[Buffer]:
        """Yield the file's bytes in order, without copying any section's contents."""
        from objsmith.elf.encode import encode  # it imports this module

        return encode(self)

    _pieces = pieces

    @cached_property
    def _section_of_name(self) -> dict[str, Section]:
        return {section.name: section for section in reversed(self.sections)}

    @cached_property
    def _symbol_of_name(self) -> dict[str, SymbolEntry]:
        return {symbol.name: symbol for symbol in self.symbols}

    def _symbol_names(self, table: SymbolTable) -> list[str]:
        names = table.name.decoded()
        is_section = (table.info & 0xF == elf.STT_SECTION) & (table.section > 0)
        for row, section in zip(is_section.nonzero()[0].tolist(), table.section[is_section].tolist(), strict=True):
            names[row] = self.sections[section].name
        return names

    def _entries(self, table: SymbolTable) -> Entries[SymbolEntry]:
        # Reserved indices are negative, and so count from the end.
        reserved = ["*RESERVED*"] * (RESERVED_BASE - elf.SHN_LORESERVE)
        places = [None, *(section.name for section in self.sections[1:]), *reserved]
        places[ABSOLUTE], places[COMMON] = "*ABS*", "*COM*"
        return Entries(
            SymbolEntry,
            self._symbol_names(table),
            table.value.tolist(),
            table.size.tolist(),
            _pick(_words(SYMBOL_TYPES), table.info & 0xF),
            _pick(_words(BINDINGS), table.info >> 4),
            _pick(_words(elf.VISIBILITIES), table.other & 3),
            _pick(places, table.section),
            table.section.tolist(),
        )


def _words(number_of_word: dict[str, int]) -> list[str]:
    word_of_number = {number: word for word, number in number_of_word.items()}
    return [word_of_number.get(number) or str(number) for number in range(16)]


def _pick(items: Sequence[str | None], rows: Column) -> list[Any]:
    picked: list[Any] = np.array(items, object)[rows].tolist()
    return picked

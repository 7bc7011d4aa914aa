"""An ELF file in memory, as `read()` returns it and the writers build it."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import Column
from objsmith.elf import constants as elf
from objsmith.elf.contents import NO_RELOCATIONS as NO_RELOCATIONS
from objsmith.elf.contents import NULL_SECTION as NULL_SECTION
from objsmith.elf.contents import Buffer as Buffer
from objsmith.elf.contents import ObjectContents
from objsmith.elf.contents import RelocationTable as RelocationTable
from objsmith.elf.contents import Section as Section
from objsmith.elf.contents import Stream as Stream
from objsmith.elf.contents import SymbolTable as SymbolTable
from objsmith.elf.records import RESERVED_BASE
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath, replacing
from objsmith.frozen import cached_property

EXPORT_SECTION = ".objsmith.export"

# Values of `SymbolTable.section`.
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

_Row = TypeVar("_Row", bound=tuple[Any, ...])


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


class ObjectFile(ObjectContents):
    """An ELF object. Sections and symbols have the indices that they have in the file.

    `symbols` and `relocations` give one item at a time; `symbol_table` and `relocation_table`
    hold the same as NumPy columns. `to_bytes()` writes the symbol, string, relocation and group
    sections afresh from the columns, and appends any of them that `sections` lacks.
    """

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
        from objsmith.elf.encode import encode

        return encode(self)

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

"""Look into ELF files of any kind and machine, to show them. `read` is for objects to be written again.

`View` reads each kind of table for all its files at once, when it is first asked for; a `File` is
one file's share. An archive of 2,000 members thus costs a few array operations, not 2,000 times as many.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import NONE, Ints, bounds_of, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.records import named_tuples as named_tuples
from objsmith.elf import constants as elf
from objsmith.elf.compression import decompress
from objsmith.elf.entries import section_names
from objsmith.elf.headers import Headers
from objsmith.elf.lenient import find_relocations, read_all_relocations, read_symbols
from objsmith.elf.records import GNU_MAGIC
from objsmith.elf.segments import Image
from objsmith.frozen import Frozen, cached_property

_SIZED_TYPES = (elf.STT_FUNC, elf.STT_OBJECT, elf.STT_GNU_IFUNC)


class Section(NamedTuple):
    """A section header, with its name."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Place(NamedTuple):
    """What a pointer refers to."""

    section: int  # in an object, the index of the section that `address` counts from; else 0
    address: int
    symbol: str = ""  # the name that a relocation gives it, unless that is a section's


class Symbols(Frozen):
    """The entries of all symbol tables, end to end. The last row is a null symbol of no table."""

    bounds: list[int]  # the section at row r of the headers holds bounds[r] to bounds[r + 1]
    name: list[str]  # a section symbol has its section's
    value: list[int]
    size: list[int]
    info: list[int]
    other: list[int]
    section: list[int]  # an index in the symbol's file, ABSOLUTE or COMMON
    section_row: Ints  # the same as a row of the headers, or NONE


class Relocations(Frozen):
    """The entries of all SHT_RELA sections, end to end."""

    bounds: list[int]  # as in `Symbols`
    offset: list[int]
    type: list[int]
    symbol: list[int]  # a row of `Symbols`
    addend: list[int]


class View:
    """Some ELF files that lie in one buffer."""

    def __init__(self, data: bytes, starts: Sequence[int], sizes: Sequence[int], names: Sequence[str]) -> None:
        self.data = data
        self.headers = Headers(as_bytes(data), starts, sizes, names)
        self.section_types: list[int] = self.headers.outline.type.tolist()  # by row

    def files(self) -> list["File"]:
        """Return each file's share."""
        return [File(self, number) for number in range(len(self.headers.names))]

    @cached_property
    def section_names(self) -> list[str]:
        """By row of the headers."""
        return section_names(self.headers)

    @cached_property
    def sections(self) -> list[Section]:
        """By row of the headers."""
        records = self.headers.records
        columns = [records[field].tolist() for field in (records.dtype.names or ())[2:]]
        types = np.where(self.headers.outline.type == elf.SHT_NULL, elf.SHT_NULL, records["type"]).tolist()
        return named_tuples(Section, zip(self.section_names, types, *columns, strict=True))

    @cached_property
    def symbols(self) -> Symbols:
        """The symbols of `.symtab` and `.dynsym` alike."""
        headers = self.headers
        tables = where((headers.outline.type == elf.SHT_SYMTAB) | (headers.outline.type == elf.SHT_DYNSYM))
        entries, counts = read_symbols(headers, tables)
        names, section, file = entries.name.decoded(), entries.section, headers.outline.file[tables].repeat(counts)
        row = headers.outline.bounds[file] + section
        row[(section <= 0) | (row >= headers.outline.bounds[file + 1])] = NONE
        is_section = (entries.info & 0xF == elf.STT_SECTION) & (row != NONE)
        for symbol, named_row in zip(where(is_section).tolist(), row[is_section].tolist(), strict=True):
            names[symbol] = self.section_names[named_row]
        columns = [column.tolist() for column in (entries.value, entries.size, entries.info, entries.other, section)]
        value, size, info, other, indices = columns
        for column in columns:
            column.append(0)
        bounds = self._bounds(tables, counts)
        return Symbols(bounds, [*names, ""], value, size, info, other, indices, np.append(row, NONE))

    @cached_property
    def relocations(self) -> Relocations:
        """The relocations that have addends, which on our machines are all."""
        tables, counts, _, linked = found = find_relocations(self.headers)
        offset, kind, symbol, addend = read_all_relocations(self.headers, found)
        symbol_bounds = np.array(self.symbols.bounds)
        first = symbol_bounds[linked]
        symbol = np.where(symbol == 0, symbol_bounds[-1], first.repeat(counts) + symbol)
        columns = offset, kind, symbol, addend
        return Relocations(self._bounds(tables, counts), *(column.tolist() for column in columns))

    def _bounds(self, tables: Ints, counts: Ints) -> list[int]:
        """Return where the entries of each row of the headers start."""
        count_of_row = np.zeros(len(self.headers.outline.type), np.int64)
        count_of_row[tables] = counts
        bounds: list[int] = bounds_of(count_of_row).tolist()
        return bounds


class File(Image):
    """One file of a `View`. Sections go by their index in the file."""

    def __init__(self, view: View, number: int) -> None:
        super().__init__(view.headers, number)
        self.view, self.machine, self.is_object = view, self.header["machine"], self.header["type"] == elf.ET_REL

    @classmethod
    def of(cls, data: bytes, name: str) -> "File":
        """Open a file that stands alone."""
        return View(data, [0], [len(data)], [name]).files()[0]

    @cached_property
    def sections(self) -> list[Section]:
        """By index, the null section included."""
        return self.view.sections[self.rows.start : self.rows.stop]

    def where(self, index: int) -> str:
        """Name a section for a message."""
        return f"{self.name}:({self.section_name(index)})"

    def section_name(self, index: int) -> str:
        """Return a section's name, or its index in brackets if there is no such section."""
        return self.view.section_names[self.rows[index]] if 0 <= index < len(self.rows) else f"[{index}]"

    def named(self, name: str) -> list[int]:
        """Return the sections with this name that have bytes. `.debug_X` also finds `.zdebug_X`."""
        names, sections = (name, name.replace(".debug", ".zdebug", 1)), enumerate(self.sections)
        return [index for index, section in sections if section.name in names and section.type != elf.SHT_NOBITS]

    def typed(self, *types: int) -> list[int]:
        """Return the sections that have one of these types."""
        own = self.view.section_types[self.rows.start : self.rows.stop]
        return [index for index, kind in enumerate(own) if kind in types]

    def code_at(self, section: int, address: int, size: int) -> bytes:
        """Return up to `size` bytes at a `Place`'s section and address."""
        if size <= 0:
            return b""
        if not self.is_object:
            return self.loaded_from(address, "the code", size)
        if not 0 < section < len(self.sections) or not 0 <= address < self.sections[section].size:
            raise self.error(f"a function at {self.section_name(section)}+{address:#x} lies outside its section")
        header = self.sections[section]
        size = 0 if header.type == elf.SHT_NOBITS else min(size, header.size - address)
        return self.bytes_at(header.offset + address, size, "the code")

    def contents(self, index: int) -> bytes:
        """Return a section's bytes, decompressed."""
        if not 0 <= index < len(self.rows):
            raise self.error(f"section {index} does not exist")
        section = self.sections[index]
        if section.type in (elf.SHT_NULL, elf.SHT_NOBITS):
            return b""
        data = self.bytes_at(section.offset, section.size, section.name)
        is_gnu = section.name.startswith(".zdebug") and data.startswith(GNU_MAGIC)
        return decompress(data, self.where(index)) if is_gnu or section.flags & elf.SHF_COMPRESSED else data

    def symbol_rows(self, index: int | None = None) -> range:
        """Return the rows of `view.symbols` that one table holds, or all of this file's."""
        return self._share(self.view.symbols.bounds, index)

    def linked_symbols(self, index: int) -> range:
        """Return the rows of `view.symbols` that a section's `link` leads to, if it leads to a table."""
        link = self.sections[index].link
        return self.symbol_rows(link) if link < len(self.rows) else range(0)

    def relocation_rows(self, index: int | None = None) -> range:
        """Return the rows of `view.relocations` that one section holds, or all of this file's."""
        return self._share(self.view.relocations.bounds, index)

    def _share(self, bounds: list[int], index: int | None) -> range:
        if index is None:
            return range(bounds[self.rows.start], bounds[self.rows.stop])
        return range(bounds[self.rows[index]], bounds[self.rows[index] + 1])

    @cached_property
    def relocation_tables(self) -> dict[int, list[int]]:
        """For each section of an object, the sections that relocate it. A linked file has all under 0."""
        tables: dict[int, list[int]] = {}
        for index in self.typed(elf.SHT_RELA):
            if self.is_object or self.sections[index].flags & elf.SHF_ALLOC:
                tables.setdefault(self.sections[index].info if self.is_object else 0, []).append(index)
        return tables

    def pointers(self, index: int) -> dict[int, Place]:
        """Return what each relocated field of an object's section refers to, by offset."""
        places = {}
        for table in self.relocation_tables.get(index, ()) if self.is_object else ():
            relocations, symbols = self.view.relocations, self.view.symbols
            for row in self.relocation_rows(table):
                if relocations.type[row]:
                    symbol = relocations.symbol[row]
                    name = "" if symbols.info[symbol] & 0xF == elf.STT_SECTION else symbols.name[symbol]
                    address = symbols.value[symbol] + relocations.addend[row]
                    places[relocations.offset[row]] = Place(symbols.section[symbol], address, name)
        return places

    def named_symbols(self) -> list[int]:
        """Return the rows of the symbols that name a place in a section: not files, sections or markers."""
        symbols = self.view.symbols
        info, section, name = symbols.info, symbols.section, symbols.name
        return [
            row
            for row in self.symbol_rows()
            if section[row] > 0
            and (info[row] & 0xF in _SIZED_TYPES or (not info[row] & 0xF and name[row][:1] not in "$."))
        ]

    def place_of(self, row: int) -> tuple[int, int]:
        """Return a symbol's section and address, as a `Place` has them."""
        symbols = self.view.symbols
        return symbols.section[row] if self.is_object else 0, symbols.value[row]

    @cached_property
    def symbol_at(self) -> dict[tuple[int, int], int]:
        """The symbol that starts at each place. Of aliases, one that has a type, is global and plain wins."""
        info, name = self.view.symbols.info, self.view.symbols.name

        def rank(row: int) -> tuple[bool, bool, int]:
            underscores = len(name[row]) - len(name[row].lstrip("_"))
            return info[row] & 0xF == elf.STT_NOTYPE, info[row] >> 4 == elf.STB_LOCAL, underscores

        rows: dict[tuple[int, int], int] = {}
        for row in self.named_symbols():
            place = self.place_of(row)
            if (other := rows.setdefault(place, row)) != row and rank(row) < rank(other):
                rows[place] = row
        return rows

    def name_at(self, section: int, address: int) -> str:
        """Return the name of the symbol that starts there, or an empty string."""
        return self.view.symbols.name[self.symbol_at.get((section, address), -1)]

"""Decode the entries of ELF's tables, for any number of tables at once: names, section indices and relocations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, bounds_of, distinct, first_set, locate, where
from objsmith.columns.buffers import at_every_byte, join_ranges, join_records
from objsmith.columns.strings import PADDING, Strings
from objsmith.elf import constants as elf
from objsmith.elf.headers import Headers
from objsmith.elf.outline import DAMAGED, WORD_SIZE
from objsmith.elf.records import RELA
from objsmith.errors import Diagnostic, FormatError

# Names may share their bytes, so a small file could hold gigabytes of them.
MAX_NAME_BYTES_PER_FILE_BYTE = 16
NO_FIELD_SIZES = np.zeros(1, np.int64)  # for a machine whose relocation types we do not know
# NumPy takes an array of no dimensions faster than a Python integer.
_ONE, _RELA_SIZE = np.array(1), np.array(RELA.itemsize)
_SIGNED = np.dtype(np.int64)


class Names:
    """Where some names are: the first `counts[0]` in the string table at row `tables[0]`, and so on."""

    def __init__(self, tables: Ints, counts: Ints, offsets: Column, first_of_symbols: int) -> None:
        self.tables, self.counts, self.offsets = tables, counts, offsets
        self.first_of_symbols = first_of_symbols  # the first table whose names are those of symbols, and not sections

    def kind(self, table: int) -> str:
        """Tell what one of the tables names."""
        return "section" if table < self.first_of_symbols else "symbol"


def check_names(headers: Headers, names: Names) -> int:
    """Check that names start and end inside their string tables. Return the size of the largest table."""
    tables, counts, offsets = names.tables, names.counts, names.offsets
    sizes = headers.size[tables]
    if (row := first_set(offsets >= sizes.repeat(counts))) != NONE:
        table, number = locate(row, counts)
        number += table < names.first_of_symbols  # the null section has no name
        what = f"the name of {names.kind(table)} {number} starts at {offsets[row]:#x}, past the table's end"
        raise headers.damage(tables[table], what)
    last_bytes = headers.data[headers.position[tables] + sizes - _ONE].tobytes()
    if rest := last_bytes.lstrip(b"\0"):
        raise headers.damage(tables[-len(rest)], "the string table does not end with a NUL")
    return max([0, *sizes.tolist()])


def read_names(headers: Headers, names: Names) -> Strings:
    """Return names that `check_names` has passed. They lie in a copy of the string tables, which has each one once."""
    tables, counts, offsets = names.tables, names.counts, names.offsets
    rows = distinct(tables)
    pool, bounds = join_ranges(headers.data, headers.position[rows], headers.size[rows], PADDING)
    strings = Strings.terminated(pool, bounds[rows.searchsorted(tables)].repeat(counts) + offsets)
    before = bounds_of(strings.length)[bounds_of(counts)]
    total, limit = before[1:] - before[:-1], MAX_NAME_BYTES_PER_FILE_BYTE
    if (table := first_set(total > limit * np.array(headers.sizes, np.int64)[headers.outline.file[tables]])) != NONE:
        what = f"{names.kind(table)} names add up to {total[table]} bytes, over {limit} times the file's size"
        raise headers.damage(tables[table], what)
    return strings


def section_names(headers: Headers) -> list[str]:
    """Return the name of each row of the headers of any kind of file. A file need not name its sections."""
    outline = headers.outline
    has_names = outline.names_row != outline.bounds[:-1]
    rows, tables = where(has_names[outline.file] & (outline.type != elf.SHT_NULL)), outline.names_row[has_names]
    counts = np.bincount(outline.file[rows], minlength=len(has_names))[has_names]
    names = np.full(len(outline.type), "", object)
    names[rows] = checked_names(headers, Names(tables, counts, headers.records["name"][rows], len(tables))).decoded()
    result: list[str] = names.tolist()
    return result


def checked_names(headers: Headers, names: Names) -> Strings:
    """Check and read names whose tables may be of any type."""
    headers.outline.check_string_tables(names.tables, headers.refuse)
    headers.refuse(headers.size[names.tables] == 0, "it is used as a string table but is empty", rows=names.tables)
    check_names(headers, names)
    return read_names(headers, names)


def extended_indices(headers: Headers, tables: Ints, counts: Ints, symbols: Ints) -> Column:
    """Return the section indices of some symbols from the SHT_SYMTAB_SHNDX sections."""
    outline = headers.outline
    extensions = where(outline.type == elf.SHT_SYMTAB_SHNDX)
    extension_of_row = np.zeros(len(outline.type), np.int64)
    extension_of_row[outline.linked(extensions, "link", headers.refuse)] = extensions
    bounds = bounds_of(counts)
    table = bounds.searchsorted(symbols, "right") - 1
    extension, wanted = extension_of_row[tables[table]], counts[table]
    found = headers.size[extension] // WORD_SIZE * (extension > 0)
    what = "{} symbols have {} extended section indices"
    headers.refuse(found != wanted, what, wanted, found, rows=tables[table])
    indices = at_every_byte(headers.data, "<u4")[headers.position[extension] + WORD_SIZE * (symbols - bounds[table])]
    outline.follow(extension, indices, "a symbol", headers.refuse)
    return indices


class RelocationTables:
    """Where some tables of RELA records are, and what their entries must stay within. All is by table."""

    def __init__(self, position: Ints, counts: Ints, symbol_counts: Ints, patched_sizes: Ints | None) -> None:
        self.position, self.counts, self.symbol_counts = position, counts, symbol_counts
        self.patched_sizes = patched_sizes  # None where offsets are addresses


class Relocations(NamedTuple):
    """The entries of some tables, end to end."""

    offset: Column
    type: Ints
    symbol: Ints
    addend: Ints


def read_relocations(
    data: Bytes, tables: RelocationTables, field_sizes: Ints, place: Callable[[int, int], str]
) -> Relocations:
    """Read and check relocations.

    `field_sizes` is by relocation type, and ends with a 0 for all higher types. `place` names a table and an offset.
    """
    counts, symbol_counts, patched_sizes = tables.counts, tables.symbol_counts, tables.patched_sizes
    records = join_records(data, tables.position, counts * _RELA_SIZE, RELA)
    offset, types, symbol = records["offset"], records["type"].astype(_SIGNED), records["symbol"].astype(_SIGNED)
    is_bad = symbol >= symbol_counts.repeat(counts)
    if patched_sizes is not None:
        room = patched_sizes.repeat(counts)
        room -= field_sizes.take(types, mode="clip")
        is_bad |= offset > room
    if (row := first_set(is_bad)) != NONE:
        table, _ = locate(row, counts)
        what = f"a relocation names symbol {symbol[row]}, which does not exist"
        if patched_sizes is not None and symbol[row] < symbol_counts[table]:
            what = f"a relocation at {offset[row]:#x} lies past its section's end at {patched_sizes[table]:#x}"
        raise FormatError(Diagnostic(place(table, int(offset[row])), what, DAMAGED))
    return Relocations(offset, types, symbol, records["addend"])

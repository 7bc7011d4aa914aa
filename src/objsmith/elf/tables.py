"""Decode the entries, names and section indices of any number of tables, for `read` and `view` alike."""

from typing import Any

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, bounds_of, where
from objsmith.columns.buffers import join_ranges
from objsmith.columns.strings import PADDING, Strings
from objsmith.elf import constants as elf
from objsmith.elf.headers import Headers
from objsmith.elf.objectfile import RESERVED_BASE

# Names may share their bytes, so a small file could hold gigabytes of them.
MAX_NAME_BYTES_PER_FILE_BYTE = 16
WORD = np.dtype("<u4")


def read_entries(data: Bytes, headers: Headers, tables: Ints, record: np.dtype[Any]) -> tuple[Column, Ints]:
    """Return the entries of the sections at the rows `tables`, end to end, and how many each has."""
    counts = headers.entry_counts(tables, record.itemsize)
    return join_ranges(data, headers.position[tables], headers.size[tables])[0].view(record), counts


def read_names(data: Bytes, headers: Headers, tables: Ints, counts: Ints, starts: Column, kind: str) -> Strings:
    """Return the names at `starts`: the first `counts[0]` from the string table at row `tables[0]`, and so on."""
    headers.check_string_tables(data, tables)
    sizes = headers.size[tables]
    if len(tables) > 1:
        headers.refuse(sizes.cumsum() > len(data), lambda _: "too many symbol tables share it", tables)
    text, bounds = join_ranges(data, headers.position[tables], sizes, PADDING)
    position = bounds[:-1].repeat(counts)
    position += starts
    if np.count_nonzero(is_outside := position >= bounds[1:].repeat(counts)):
        number = np.arange(len(starts)) - bounds_of(counts)[:-1].repeat(counts)
        headers.refuse(
            is_outside,
            lambda i: f"the name of {kind} {number[i]} starts at {starts[i]:#x}, past the table's end",
            tables.repeat(counts),
        )
    names = Strings.terminated(text, position)
    if (total := int(np.add.reduce(names.length))) > (limit := MAX_NAME_BYTES_PER_FILE_BYTE * len(data)):
        what = f"{kind} names add up to {total} bytes, over {MAX_NAME_BYTES_PER_FILE_BYTE} times the file's size"
        headers.refuse(names.length.cumsum() > limit, lambda _: what, tables.repeat(counts))
    return names


def read_symbol_sections(data: Bytes, headers: Headers, tables: Ints, counts: Ints, shndx: Column) -> Ints:
    """Return the section index of each symbol of `tables`, however large. Reserved indices become negative."""
    section = shndx.astype(np.int64)
    section -= (section >= elf.SHN_LORESERVE) * RESERVED_BASE
    if not np.count_nonzero(is_extended := shndx == elf.SHN_XINDEX):
        return section
    extensions = where(headers.type == elf.SHT_SYMTAB_SHNDX)
    extension_of_row = np.zeros(len(headers.type), np.int64)
    extension_of_row[headers.follow(extensions, headers.records["link"][extensions], "sh_link")] = extensions
    needs_extension = np.diff(bounds_of(is_extended)[bounds_of(counts)]) > 0
    tables, wanted = tables[needs_extension], counts[needs_extension]
    extensions = extension_of_row[tables]
    found = headers.size[extensions] // WORD.itemsize * (extensions > 0)
    headers.refuse(found != wanted, lambda i: f"{wanted[i]} symbols have {found[i]} extended section indices", tables)
    indices = read_entries(data, headers, extensions, WORD)[0]
    section[is_extended] = indices[is_extended[needs_extension.repeat(counts)]]
    return section

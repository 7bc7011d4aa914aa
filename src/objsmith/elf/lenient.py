"""The symbols and relocations of ELF files of any kind, checked only as far as decoding needs.

Programs and libraries do not follow the rules that `elf.tables` has for objects, and `objsmith dump` shows what it
can of an object that breaks them.
"""

from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Ints, where
from objsmith.columns.buffers import join_records
from objsmith.elf import constants as elf
from objsmith.elf.contents import SymbolTable
from objsmith.elf.entries import (
    NO_FIELD_SIZES,
    Names,
    Relocations,
    RelocationTables,
    checked_names,
    extended_indices,
    read_relocations,
)
from objsmith.elf.headers import Headers
from objsmith.elf.outline import EXTENDED, count_entries
from objsmith.elf.records import RELA, RESERVED_BASE, SYMBOL


def read_symbols(headers: Headers, tables: Ints) -> tuple[SymbolTable, Ints]:
    """Return the symbols of SHT_SYMTAB or SHT_DYNSYM sections in any kind of file, and how many each one has."""
    strings = headers.outline.linked(tables, "link", headers.refuse)
    is_shared = (headers.size[strings].cumsum() > len(headers.data)) & (headers.outline.type[strings] == elf.SHT_STRTAB)
    headers.refuse(is_shared, "too many symbol tables share it", rows=strings)
    counts = _count_entries(headers, tables, SYMBOL.itemsize)
    records = join_records(headers.data, headers.position[tables], headers.size[tables], SYMBOL)
    section = records["shndx"].astype(np.int64)
    section[where(section >= elf.SHN_LORESERVE)] -= RESERVED_BASE
    if len(extended := where(section == EXTENDED)):
        section[extended] = extended_indices(headers, tables, counts, extended)
    names = checked_names(headers, Names(strings, counts, records["name"], 0))
    return SymbolTable(names, records["info"], records["other"], section, records["value"], records["size"]), counts


class RelocationSections(NamedTuple):
    """The SHT_RELA sections of files of any kind. All but the counts are rows of the headers."""

    rows: Ints
    counts: Ints
    patched: Ints
    symbol_tables: Ints


def find_relocations(headers: Headers) -> RelocationSections:
    """List the relocation tables of files of any kind."""
    outline, refuse = headers.outline, headers.refuse
    rows = where(outline.type == elf.SHT_RELA)
    counts = _count_entries(headers, rows, RELA.itemsize)
    return RelocationSections(rows, counts, outline.linked(rows, "info", refuse), outline.linked(rows, "link", refuse))


def read_all_relocations(headers: Headers, found: RelocationSections) -> Relocations:
    """Read those tables. Only their symbols are checked."""
    rows, counts, _, linked = found
    # A program's relocations may have no symbol table, and then all name the null symbol.
    is_table = (headers.outline.type[linked] == elf.SHT_SYMTAB) | (headers.outline.type[linked] == elf.SHT_DYNSYM)
    symbol_counts = np.maximum(headers.size[linked] // SYMBOL.itemsize * is_table, 1)
    tables = RelocationTables(headers.position[rows], counts, symbol_counts, None)
    return read_relocations(headers.data, tables, NO_FIELD_SIZES, lambda table, _: headers.place(rows[table]))


def _count_entries(headers: Headers, rows: Ints, entry_size: int) -> Ints:
    return count_entries(headers.size[rows], np.full(len(rows), entry_size), rows, headers.refuse)

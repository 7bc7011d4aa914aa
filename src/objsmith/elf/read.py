"""Read one ELF file into an `ObjectFile`."""

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.contents import NO_SYMBOLS
from objsmith.elf.headers import Headers, headers_of_file
from objsmith.elf.objectfile import (
    NO_RELOCATIONS,
    NULL_SECTION,
    ObjectFile,
    RelocationTable,
    Section,
    SymbolTable,
)
from objsmith.elf.records import RELA
from objsmith.elf.tables import (
    StringPool,
    check_relocation_tables,
    check_symbols,
    find_relocations,
    find_symbol_tables,
    read_groups,
    read_relocations,
    read_section_names,
    read_symbols,
)
from objsmith.errors import Diagnostic, FormatError

_KIND_OF_FILE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library or program"}


def read_object(data: bytes, name: str) -> ObjectFile:
    """Read a file that must be a relocatable object."""
    obj = read_elf(data, name)
    if obj.type != elf.ET_REL:
        kind = _KIND_OF_FILE.get(obj.type, f"of ELF type {obj.type}")
        raise FormatError(
            Diagnostic(name, f"the file is {kind}, not a relocatable object", "pass a .o file, as cc -c writes")
        )
    return obj


def read_elf(data: bytes | memoryview, name: str) -> ObjectFile:
    """Read an object, program or library as far as its section headers describe it."""
    headers = headers_of_file(as_bytes(data), name)
    file = headers.files[0]
    if not len(headers.type):
        return ObjectFile(int(file["machine"]), [NULL_SECTION], name=name, type=int(file["type"]))
    symbols, dynamic_symbols = _symbols(headers, elf.SHT_SYMTAB), _symbols(headers, elf.SHT_DYNSYM)
    return ObjectFile(
        machine=int(file["machine"]),
        sections=_sections(headers, len(symbols)),
        symbol_table=symbols,
        relocation_table=_relocations(headers, len(symbols), len(dynamic_symbols)),
        name=name,
        osabi=int(file["osabi"]),
        flags=int(file["flags"]),
        names_section=int(headers.names_row[0]),
        type=int(file["type"]),
        dynamic_symbol_table=dynamic_symbols,
    )


def _sections(headers: Headers, symbol_count: int) -> list[Section]:
    rows = where(headers.type != elf.SHT_NULL)
    names = [b""] * len(rows)
    if headers.names_row[0]:
        names = read_section_names(headers, rows, StringPool(headers, headers.names_row)).tolist()
    groups, group_of_row = read_groups(headers, np.array([symbol_count])), np.zeros(len(headers.type), np.int64)
    group_of_row[groups.members] = groups.row[groups.group_of_member]
    sections, data = [NULL_SECTION] * len(headers.type), headers.data.data
    columns = headers.records, headers.type, headers.position, headers.size, group_of_row
    for row, name, record, kind, position, stored, group in zip(
        rows.tolist(), map(decode_name, names), *(column[rows].tolist() for column in columns), strict=True
    ):
        _, stored_kind, flags, address, offset, size, link, info, align, entry_size = record
        if stored_kind == elf.SHT_CREL:
            name, size, align, entry_size = name.replace(".crel", ".rela", 1), stored, 8, RELA.itemsize
        contents = b"" if kind == elf.SHT_NOBITS else bytes(data[position : position + size])
        sections[row] = Section(
            name, kind, flags, align, size, contents, entry_size, link, info, group, address, offset
        )
    return sections


def _symbols(headers: Headers, table_type: int) -> SymbolTable:
    if not np.count_nonzero(headers.type == table_type):
        return NO_SYMBOLS
    tables, string_tables = find_symbol_tables(headers, table_type)
    symbols = read_symbols(headers, tables, string_tables, StringPool(headers, string_tables))
    check_symbols(headers, symbols)
    return SymbolTable(symbols.name, symbols.info, symbols.other, symbols.section, symbols.value, symbols.size)


def _relocations(headers: Headers, symbol_count: int, dynamic_symbol_count: int) -> RelocationTable:
    tables, is_object = find_relocations(headers), headers.files["type"][0] == elf.ET_REL
    if is_object:
        check_relocation_tables(headers, tables)
    rows, counts, patched, symbol_table = tables.row, tables.counts, tables.patched, tables.symbol_table
    if not len(rows):
        return NO_RELOCATIONS
    limits = np.where(headers.type[symbol_table] == elf.SHT_DYNSYM, dynamic_symbol_count, symbol_count)
    records = read_relocations(
        headers.data, headers.position[rows], counts, limits, lambda i, _: headers.place(rows[i])
    )
    offset = records["offset"]
    if is_object:
        # Offsets into a compressed section count its unpacked bytes.
        is_compressed = headers.records["flags"][patched] & elf.SHF_COMPRESSED != 0
        ends = np.where(is_compressed, -1, headers.size[patched]).view(np.uint64).repeat(counts)
        what = "a relocation at {:#x} lies past its section's end at {:#x}"
        headers.refuse(offset > ends, lambda i: what.format(offset[i], ends[i]), rows, counts)
    kind, symbol, addend = records["type"], records["symbol"], records["addend"]
    return RelocationTable(patched.repeat(counts), offset, kind, symbol, addend, rows.repeat(counts))

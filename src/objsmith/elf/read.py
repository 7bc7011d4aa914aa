"""Read one ELF file into an `ObjectFile`."""

import numpy as np

from objsmith.columns.arrays import Ints, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.contents import NO_SYMBOLS
from objsmith.elf.entries import NO_FIELD_SIZES, section_names
from objsmith.elf.headers import Headers, headers_of_file
from objsmith.elf.identify import kind_of
from objsmith.elf.lenient import find_relocations, read_all_relocations, read_symbols
from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.elf.records import RELA
from objsmith.elf.tables import Tables
from objsmith.errors import Diagnostic, FormatError

_KIND_OF_FILE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library or program"}


def read_object(data: bytes, name: str, field_sizes: Ints = NO_FIELD_SIZES) -> ObjectFile:
    """Read a file that must be a relocatable object. `field_sizes` are its target's."""
    obj = read_elf(data, name, field_sizes)
    if obj.type != elf.ET_REL:
        kind = _KIND_OF_FILE.get(obj.type, f"of ELF type {obj.type}")
        raise FormatError(
            Diagnostic(name, f"the file is {kind}, not a relocatable object", "pass a .o file, as cc -c writes")
        )
    return obj


def read_elf(data: bytes | memoryview, name: str, field_sizes: Ints = NO_FIELD_SIZES) -> ObjectFile:
    """Read an object, program or library as far as its section headers describe it."""
    headers = headers_of_file(as_bytes(data), name)
    (file_type, machine), file = kind_of(data), headers.files[0]
    group_of_row = np.zeros(len(headers.size), np.int64)
    if file_type == elf.ET_REL:
        tables = Tables(headers)
        roles, groups = tables.roles, tables.groups
        names, symbols = tables.section_names.decoded(), _object_symbols(tables)
        group_of_row[groups.members] = roles.groups[groups.group_of_member]
        rows, counts, patched = roles.relocation_tables, tables.relocation_tables.counts, roles.patched
        relocations, dynamic_symbols = tables.relocations(field_sizes), NO_SYMBOLS
    else:
        names = [text for text, kind in zip(section_names(headers), headers.outline.type, strict=True) if kind]
        symbols, dynamic_symbols = _image_symbols(headers, elf.SHT_SYMTAB), _image_symbols(headers, elf.SHT_DYNSYM)
        rows, counts, patched, _ = found = find_relocations(headers)
        relocations = read_all_relocations(headers, found)
    offset, kind, symbol, addend = map(np.copy, relocations)  # the caller may change the columns
    return ObjectFile(
        machine=machine,
        sections=_sections(headers, names, group_of_row),
        symbol_table=symbols,
        relocation_table=RelocationTable(patched.repeat(counts), offset, kind, symbol, addend, rows.repeat(counts)),
        name=name,
        osabi=int(file["osabi"]),
        flags=int(file["flags"]),
        names_section=headers.outline.names_row.item(0),
        type=file_type,
        dynamic_symbol_table=dynamic_symbols,
    )


def _sections(headers: Headers, names: list[str], group_of_row: Ints) -> list[Section]:
    """`names` are those of the headers that are not null."""
    types, data = headers.outline.type, headers.data.data
    rows, sections = where(types != elf.SHT_NULL), [NULL_SECTION] * max(len(types), 1)
    columns = headers.records, types, headers.position, headers.size, group_of_row
    for row, name, record, kind, position, stored, group in zip(
        rows.tolist(), names, *(column[rows].tolist() for column in columns), strict=True
    ):
        _, stored_kind, flags, address, offset, size, link, info, align, entry_size = record
        if stored_kind == elf.SHT_CREL:
            name, size, align, entry_size = name.replace(".crel", ".rela", 1), stored, 8, RELA.itemsize
        contents = b"" if kind == elf.SHT_NOBITS else bytes(data[position : position + size])
        sections[row] = Section(
            name, kind, flags, align, size, contents, entry_size, link, info, group, address, offset
        )
    return sections


def _object_symbols(tables: Tables) -> SymbolTable:
    """The columns are copies, which the caller may change."""
    if not len(records := tables.symbols.copy()):
        return NO_SYMBOLS
    section = tables.symbol_section.copy()
    return SymbolTable(
        tables.symbol_names, records["info"], records["other"], section, records["value"], records["size"]
    )


def _image_symbols(headers: Headers, table_type: int) -> SymbolTable:
    rows = headers.outline.symbol_tables(table_type, headers.refuse)
    symbols, counts = read_symbols(headers, rows)
    what = "a symbol is in section {}, which does not exist"
    headers.refuse(symbols.section >= len(headers.size), what, symbols.section, rows=rows, counts=counts)
    return symbols if len(symbols) else NO_SYMBOLS

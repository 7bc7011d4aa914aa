"""Read one ELF file into an `ObjectFile`. Every index and size is checked here, once."""

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import Bytes, Column, Ints, Mask, bounds_of, expand_ranges, mask_of, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED, Headers, read_headers
from objsmith.elf.objectfile import (
    NO_RELOCATIONS,
    NO_SYMBOLS,
    NULL_SECTION,
    ObjectFile,
    RelocationTable,
    Section,
    SymbolTable,
)
from objsmith.elf.records import RELA, SYMBOL
from objsmith.elf.tables import WORD, read_entries, read_names, read_symbol_sections
from objsmith.errors import Diagnostic, FormatError
from objsmith.sources import Linkable, contents_of, name_of

# By section type; the last flag stands for all higher types.
_IS_UNPATCHABLE = mask_of(np.array([elf.SHT_NULL, elf.SHT_RELA, elf.SHT_SYMTAB, elf.SHT_GROUP]), elf.SHT_GROUP + 2)
_KIND_OF_FILE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library or program"}


def read(source: Linkable) -> ObjectFile:
    """Read a relocatable object from a path, from bytes, or from a writer."""
    return read_object(contents_of(source, "read"), name_of(source))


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
    buffer = as_bytes(data)
    headers = read_headers(buffer, np.zeros(1, np.int64), np.array([len(buffer)]), [name])
    file = headers.files[0]
    if not len(headers.type):
        return ObjectFile(int(file["machine"]), [NULL_SECTION], name=name, type=int(file["type"]))
    reader = _Reader(buffer, headers, is_object=file["type"] == elf.ET_REL)
    symbols, dynamic_symbols = reader.symbols(elf.SHT_SYMTAB), reader.symbols(elf.SHT_DYNSYM)
    return ObjectFile(
        machine=int(file["machine"]),
        sections=reader.sections(len(symbols)),
        symbol_table=symbols,
        relocation_table=reader.relocations(len(symbols), len(dynamic_symbols)),
        name=name,
        osabi=int(file["osabi"]),
        flags=int(file["flags"]),
        names_section=int(headers.names_row[0]),
        type=int(file["type"]),
        dynamic_symbol_table=dynamic_symbols,
    )


class _Reader:
    """Decodes the tables of one file whose headers are known to be sound."""

    def __init__(self, data: Bytes, headers: Headers, *, is_object: bool) -> None:
        self.data, self.headers, self.is_object = data, headers, is_object
        self.link, self.info = headers.records["link"], headers.records["info"]
        self.types = set(headers.type.tolist())
        if is_object:
            self._refuse_other_relocation_formats()

    def sections(self, symbol_count: int) -> list[Section]:
        headers, records = self.headers, self.headers.records
        names = [""] * len(records)
        if headers.names_row[0]:
            starts = records["name"] * (headers.type != elf.SHT_NULL)
            found = read_names(self.data, headers, headers.names_row, headers.bounds[1:], starts, "section")
            names = list(map(decode_name, found.tolist()))
        view, stored_sizes = self.data.data, (headers.size * (headers.type != elf.SHT_NOBITS)).tolist()
        rows = zip(names, records.tolist(), stored_sizes, self._groups(symbol_count).tolist(), strict=True)
        next(rows)
        return [NULL_SECTION] + [
            Section(
                name, kind, flags, align, size, bytes(view[at : at + stored]), entry, link, info, group, address, at
            )
            if kind
            else NULL_SECTION
            for name, (_, kind, flags, address, at, size, link, info, align, entry), stored, group in rows
        ]

    def symbols(self, table_type: int) -> SymbolTable:
        if table_type not in self.types:
            return NO_SYMBOLS
        headers = self.headers
        rows = self._only(table_type, "symbol table")
        records, counts = read_entries(self.data, headers, rows, SYMBOL)
        headers.refuse(headers.size[rows] == 0, lambda _: "the symbol table lacks its null symbol", rows)
        strtab = headers.follow(rows, self.link[rows], "sh_link")
        names = read_names(self.data, headers, strtab, counts, records["name"], "symbol")
        owner = rows.repeat(len(records))

        def refuse(is_bad: Mask, what: str, values: Column) -> None:
            headers.refuse(is_bad, lambda i: f"symbol {i} '{decode_name(names[i])}' {what.format(values[i])}", owner)

        section = read_symbol_sections(self.data, headers, rows, counts, records["shndx"])
        refuse(section >= len(headers.type), "is in section {}, which does not exist", section)
        info = records["info"]
        if self.is_object:
            first_global = int(self.info[rows[0]])
            refuse(
                (info < 1 << 4) != (np.arange(len(records)) < max(first_global, 1)),
                f"has binding {{}}, but the local symbols are the first {first_global}",
                info >> 4,
            )
            refuse(names.length[:1] != 0, "should be the null symbol", info)
        return SymbolTable(names, info, records["other"], section, records["value"], records["size"])

    def relocations(self, symbol_count: int, dynamic_symbol_count: int) -> RelocationTable:
        if elf.SHT_RELA not in self.types:
            return NO_RELOCATIONS
        headers = self.headers
        rows = where(headers.type == elf.SHT_RELA)
        records, counts = read_entries(self.data, headers, rows, RELA)
        patched = headers.follow(rows, self.info[rows], "sh_info")
        link_type = headers.type[headers.follow(rows, self.link[rows], "sh_link")]
        source, symbol, offset = rows.repeat(counts), records["symbol"], records["offset"]
        limits = np.where(link_type == elf.SHT_DYNSYM, dynamic_symbol_count, symbol_count)
        headers.refuse(
            symbol >= limits.repeat(counts),
            lambda i: f"the relocation at {offset[i]:#x} names symbol {symbol[i]}, which does not exist",
            source,
        )
        if self.is_object:
            headers.refuse(link_type != elf.SHT_SYMTAB, lambda _: "sh_link does not name the symbol table", rows)
            self._check_places(rows, patched, counts, offset)
        return RelocationTable(patched.repeat(counts), offset, records["type"], symbol, records["addend"], source)

    def _check_places(self, rows: Ints, patched: Ints, counts: Ints, offset: Column) -> None:
        headers = self.headers
        headers.refuse(
            _IS_UNPATCHABLE.take(headers.type[patched], mode="clip"),
            lambda i: f"it relocates section {patched[i]}, which holds no code or data",
            rows,
        )
        # Offsets into a compressed section count its unpacked bytes.
        is_compressed = headers.records["flags"][patched] & elf.SHF_COMPRESSED != 0
        limits = np.where(is_compressed, -1, headers.size[patched]).view(np.uint64).repeat(counts)
        headers.refuse(
            offset > limits,
            lambda i: f"a relocation at {offset[i]:#x} lies past its section's end at {limits[i]:#x}",
            rows.repeat(counts),
        )

    def _groups(self, symbol_count: int) -> Ints:
        """Return for each section the SHT_GROUP section that lists it, or 0."""
        headers = self.headers
        group_of_section = np.zeros(len(headers.type), np.int64)
        if elf.SHT_GROUP not in self.types:
            return group_of_section
        rows = where(headers.type == elf.SHT_GROUP)
        words, counts = read_entries(self.data, headers, rows, WORD)
        headers.refuse(counts == 0, lambda _: "the group lacks its flag word", rows)
        signature = self.info[rows]
        headers.refuse(
            signature >= symbol_count,
            lambda i: f"the group's signature is symbol {signature[i]}, which does not exist",
            rows,
        )
        group = rows.repeat(counts - 1)
        members = headers.follow(group, words[expand_ranges(bounds_of(counts)[:-1] + 1, counts - 1)], "the group")
        group_of_section[members] = group
        headers.refuse(
            (group_of_section[members] != group) | (headers.type[members] == elf.SHT_NULL),
            lambda i: f"the group lists section {members[i]}, which is unused or in another group",
            group,
        )
        return group_of_section

    def _only(self, section_type: int, what: str) -> Ints:
        rows = where(self.headers.type == section_type)
        if len(rows) > 1:
            raise self._error(int(rows[1]), f"it is a second {what}")
        return rows

    def _refuse_other_relocation_formats(self) -> None:
        if self.types.isdisjoint((elf.SHT_REL, elf.SHT_CREL)):
            return
        headers = self.headers
        rows = where((headers.type == elf.SHT_REL) | (headers.type == elf.SHT_CREL))
        patched = headers.follow(rows, self.info[rows], "sh_info")
        # LLVM lists a call graph this way, in a section that no output gets. It passes through as bytes.
        for row in rows[headers.type[patched] != elf.SHT_LLVM_CALL_GRAPH_PROFILE][:1].tolist():
            form = "SHT_REL" if headers.type[row] == elf.SHT_REL else "SHT_CREL"
            raise self._error(row, f"relocations in {form} form are not supported", "have the assembler write SHT_RELA")

    def _error(self, row: int, what: str, hint: str = DAMAGED) -> FormatError:
        return FormatError(Diagnostic(f"{self.headers.names[0]}: section {row}", what, hint))

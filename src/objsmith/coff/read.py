"""Read COFF objects, usual and big, into columns.

An object is a header, a table of section headers, each section's bytes and relocations, a table of symbols, and
a table of long names. Only the headers are read file by file. The rest is read and checked for all files at once.
"""

import base64
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff import records
from objsmith.coff.identify import is_object, machine_name
from objsmith.coff.tables import (
    COMMON,
    DEBUG,
    FIELD_SIZE,
    UNDEFINED,
    Objects,
    Relocations,
    Sections,
    StringTables,
    Symbols,
    blocks,
)
from objsmith.columns.arrays import (
    NONE,
    Bytes,
    Column,
    Ints,
    Mask,
    bounds_of,
    expand_ranges,
    first_of_group,
    owners,
    where,
)
from objsmith.columns.buffers import at_every_byte, gather
from objsmith.columns.factorize import factorize
from objsmith.columns.records import record
from objsmith.columns.strings import PADDING
from objsmith.errors import Diagnostic, FormatError

_HEADER = struct.Struct("<HH4xIIH2x")  # machine, sections, where the symbols are, symbols, optional header's size
_BIG_HEADER = struct.Struct("<6xH4x16s16xIII")  # machine, class, sections, where the symbols are, symbols
# Symbols of both sizes start and end alike. In a usual object, only the low half of `section` belongs to it.
_SYMBOL_HEAD = record("name_head:u4 name_offset:u4 value:u4 section:i4")
_SYMBOL_TAIL = record("type:u2 storage_class:u1 aux_count:u1")
_ALIGN_OF_CODE = np.array([16, *(1 << power for power in range(14)), 0])
_REBUILD = "the object is damaged: rebuild it"


class _Files(NamedTuple):
    """One row for each file. Places are in the joined data."""

    start: Ints
    size: Ints
    sections_start: Ints
    section_count: Ints
    first_section: Ints
    symbols_start: Ints
    record_count: Ints  # symbols and auxiliary records
    first_record: Ints
    record_size: Ints
    strings_start: Ints
    strings_size: Ints


def read_objects(files: Sequence[tuple[str, bytes | memoryview]]) -> Objects:
    """Read x86-64 objects, each given with the label that messages call it by."""
    return _Reader(files).read()


def _read_header(label: str, data: bytes | memoryview) -> tuple[int, int, int, int, int]:
    """Return where the section headers are, their count, where the symbols are, their count and their size."""
    head = bytes(data[: _BIG_HEADER.size])
    is_big = head.startswith(coff.ANONYMOUS_MAGIC)
    if not is_object(head):
        raise FormatError(Diagnostic(label, f"not a COFF object: it starts with {head[:8].hex(' ')}", "check the path"))
    if len(head) < (_BIG_HEADER if is_big else _HEADER).size:
        raise FormatError(Diagnostic(label, f"the COFF header is cut off after {len(head)} bytes", _REBUILD))
    if is_big:
        machine, class_id, section_count, symbols, record_count = _BIG_HEADER.unpack(head)
        sections, record_size = _BIG_HEADER.size, records.BIG_SYMBOL.itemsize
        if class_id != coff.BIG_CLASS_ID:
            what = "the object holds no machine code; it may be for Microsoft's link-time code generation"
            raise FormatError(Diagnostic(label, what, "compile without /GL"))
    else:
        machine, section_count, symbols, record_count, optional_size = _HEADER.unpack_from(head)
        sections, record_size = _HEADER.size + optional_size, records.SYMBOL.itemsize
    if machine != coff.IMAGE_FILE_MACHINE_AMD64:
        what = f"the object is for {machine_name(machine)}; only x86-64 is supported on Windows"
        raise FormatError(Diagnostic(label, what, "compile for x86_64-pc-windows-msvc"))
    for table, end in (
        ("section headers", sections + section_count * records.SECTION_HEADER.itemsize),
        ("symbols", symbols + record_count * record_size),
    ):
        if end > len(data):
            raise FormatError(Diagnostic(label, f"the {table} end at {end:#x}, past the file's end", _REBUILD))
    return sections, section_count, symbols, record_count, record_size


def _string_table(label: str, data: bytes | memoryview, start: int) -> memoryview:
    """Return the names in the table at `start`, without the size that it begins with."""
    size = int.from_bytes(data[start : start + 4], "little") if start else 0
    if start + size > len(data):
        what = f"the string table ends at {start + size:#x}, past the file's end"
        raise FormatError(Diagnostic(label, what, _REBUILD))
    return memoryview(data)[start + 4 : start + size]


class _Reader:
    def __init__(self, files: Sequence[tuple[str, bytes | memoryview]]) -> None:
        self.labels = [label for label, _ in files]
        rows, tables = [], []
        start = first_section = first_record = 0
        strings = all_strings = sum(len(data) for _, data in files)
        for label, data in files:
            sections, section_count, symbols, record_count, record_size = _read_header(label, data)
            table = _string_table(label, data, symbols and symbols + record_count * record_size)
            # Zeros take the place of the table's size, so that offset 0 names nothing. One more ends the last name.
            table_size = 4 + len(table) + 1
            section_part = start + sections, section_count, first_section
            symbol_part = start + symbols, record_count, first_record, record_size
            rows.append((start, len(data), *section_part, *symbol_part, strings, table_size))
            tables.append((strings + 4, table))
            start, strings = start + len(data), strings + table_size
            first_section, first_record = first_section + section_count, first_record + record_count
        self.files = _Files(*np.array(rows, np.int64).reshape(len(rows), len(_Files._fields)).T.copy())
        self.data: Bytes = np.zeros(strings + PADDING, np.uint8)
        memory = self.data.data
        for start, piece in [*((row[0], data) for row, (_, data) in zip(rows, files, strict=True)), *tables]:
            memory[start : start + len(piece)] = piece
        self.string_tables = StringTables(self.files.strings_start, all_strings)

    def read(self) -> Objects:
        files = self.files
        file = owners(files.section_count)
        places = expand_ranges(files.sections_start, files.section_count, records.SECTION_HEADER.itemsize)
        headers = gather(self.data, places, records.SECTION_HEADER)
        names, name = self._section_names(at_every_byte(self.data, "<i8")[places], file)
        symbols, aux_count, symbol_of_record = self._symbols()
        sections = self._sections(headers, file, name, symbols, aux_count)
        relocations = self._relocations(headers, sections, symbol_of_record)
        objects = Objects(self.labels, self.data, self.string_tables, names, sections, symbols, relocations)
        if len(weak := where(symbols.is_weak)):
            self._follow_fallbacks(objects, weak, aux_count, symbol_of_record)
        return objects

    def _refuse(self, is_bad: Mask, file: Ints, describe: Callable[[int], str], hint: str = _REBUILD) -> None:
        """Raise an error about the first row that is flagged, if there is one."""
        if np.count_nonzero(is_bad):
            row = int(is_bad.argmax())
            raise FormatError(Diagnostic(self.labels[file[row]], describe(row), hint))

    def _section_names(self, fields: Ints, file: Ints) -> tuple[list[bytes], Ints]:
        """Return the names, and each section's position among them."""
        distinct, name = factorize(fields)
        names: list[bytes] = distinct.view("S8").tolist()
        offset_of_name = [_long_name_offset(text) if text[:1] == b"/" else 0 for text in names]
        if not any(offset_of_name):
            return [text.partition(b"\0")[0] for text in names], name
        offset = np.array(offset_of_name)[name]
        is_bad = (offset < 0) | (offset >= self.files.strings_size[file])
        self._refuse(is_bad, file, lambda row: f"the section name {names[name[row]]!r} is not in the string table")
        # A long name's field means another name in each file, so each such section gets a name of its own.
        is_short, long = np.array(offset_of_name) == 0, where(offset)
        short_names = [text.partition(b"\0")[0] for text in distinct[is_short].view("S8").tolist()]
        name = is_short.cumsum()[name] - 1
        name[long] = np.arange(len(short_names), len(short_names) + len(long))
        long_names = self.string_tables.strings(self.data, self.files.strings_start[file[long]] + offset[long])
        return short_names + long_names.to_table()[0].tobytes().split(b"\0")[:-1], name

    def _sections(self, headers: Column, file: Ints, name: Ints, symbols: Symbols, aux_count: Column) -> Sections:
        files = self.files
        flags, size, offset = (headers[field].astype(np.int64) for field in ("flags", "size", "offset"))
        align = _ALIGN_OF_CODE[flags >> coff.ALIGN_SHIFT & 0xF]
        self._refuse(align == 0, file, lambda row: f"the section flags {flags[row]:#x} give no valid alignment")
        is_stored = (offset != 0) & (size != 0) & (flags & coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA == 0)
        self._refuse(
            is_stored & (offset + size > files.size[file]),
            file,
            lambda row: f"a section of {size[row]} bytes at {offset[row]:#x} passes the file's end",
        )
        self._refuse_overlap(size * is_stored, file, "sections")
        start = np.where(is_stored, files.start[file] + offset, NONE)
        return Sections(file, name, flags, align, size, start, *self._comdats(flags, file, symbols, aux_count))

    def _refuse_overlap(self, size: Ints, file: Ints, what: str) -> None:
        """Ranges that share their bytes would let a small file fill the memory."""
        total = np.bincount(file, size, len(self.labels))
        if np.count_nonzero(is_bad := total > self.files.size):
            self._refuse(is_bad, np.arange(len(total)), lambda row: f"{what} of {total[row]:.0f} bytes in all overlap")

    def _comdats(self, flags: Ints, file: Ints, symbols: Symbols, aux_count: Column) -> tuple[Ints, Ints, Ints]:
        """Return each section's selection, leader and parent.

        A COMDAT's own symbol has an auxiliary record that says how to select it. The first other symbol names it.
        """
        files, count = self.files, len(flags)
        selection, parent = np.zeros(count, np.int64), np.arange(count)
        is_comdat = flags & coff.IMAGE_SCN_LNK_COMDAT != 0
        if not np.count_nonzero(is_comdat):
            return selection, selection + NONE, parent
        members = where(is_comdat.take(symbols.section, mode="clip") & (symbols.section >= 0))
        is_own = (aux_count != 0) & (symbols.storage_class == coff.IMAGE_SYM_CLASS_STATIC) & (symbols.type == 0)
        own, others = members[is_own[members]], members[~is_own[members]]
        leader = first_of_group(symbols.section[others], others, count)
        section, own_file = symbols.section[own], symbols.file[own]
        record_size = files.record_size[own_file]
        aux = gather(self.data, symbols.record[own] + record_size, records.AUX_SECTION)
        selection[section] = aux["selection"]
        is_bad = selection > coff.IMAGE_COMDAT_SELECT_LARGEST
        self._refuse(is_bad, file, lambda row: f"a COMDAT has the unknown selection {selection[row]}")

        is_big = record_size == records.BIG_SYMBOL.itemsize
        number = aux["associated"] + (aux["associated_high"].astype(np.int64) << 16) * is_big
        is_child = aux["selection"] == coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE
        is_bad = is_child & ((number == 0) | (number > files.section_count[own_file]))
        self._refuse(is_bad, own_file, lambda row: f"a COMDAT goes with section {number[row]}, which does not exist")
        parent[section] = np.where(is_child, files.first_section[own_file] + number - 1, section)
        # A parent may have a parent. Each round halves the length of such chains.
        for _ in range(count.bit_length()):
            if not np.count_nonzero((grandparent := parent[parent]) != parent):
                break
            parent = grandparent
        is_bad = selection[parent] == coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE
        self._refuse(is_bad, file, lambda _: "associative COMDAT sections go with each other in a circle")
        return selection, leader, parent

    def _symbols(self) -> tuple[Symbols, Column, Ints]:
        """Return the symbols, their counts of auxiliary records, and each record's row (NONE if it is auxiliary)."""
        files = self.files
        tables = zip(files.symbols_start.tolist(), files.record_count.tolist(), files.record_size.tolist(), strict=True)
        last_bytes = [self.data[start + size - 1 : start + size * count : size] for start, count, size in tables]
        aux_count = np.concatenate([self.data[:0], *last_bytes])
        rows = _primary_records(aux_count)
        symbol_of_record = np.full(len(aux_count), NONE, np.int32)
        symbol_of_record[rows] = np.arange(len(rows), dtype=np.int32)
        ends = rows.searchsorted(files.first_record + files.record_count)
        file = np.arange(len(ends), dtype=np.int32).repeat(np.diff(ends, prepend=0))
        kinds = np.int64, np.int32, np.int64, np.uint16, np.uint8, np.bool_, np.bool_
        columns: list[Column] = [np.empty(len(rows), kind) for kind in kinds]
        for block in blocks(len(rows)):
            for column, values in zip(
                columns, self._symbol_fields(rows[block], file[block].astype(np.int64)), strict=True
            ):
                column[block] = values
        columns.append(np.full(len(rows), NONE, np.int32))  # the fallbacks
        return Symbols(file, *columns), aux_count.take(rows), symbol_of_record

    def _symbol_fields(self, rows: Ints, file: Ints) -> tuple[Column, ...]:
        """Return the columns of `Symbols` from `record` to `is_weak`, for some records."""
        files = self.files
        index, record_size = rows - files.first_record.take(file), files.record_size.take(file)
        place = files.symbols_start.take(file) + index * record_size
        heads = gather(self.data, place, _SYMBOL_HEAD)
        tails = gather(self.data, place + record_size - _SYMBOL_TAIL.itemsize, _SYMBOL_TAIL)
        is_cut_off = index + tails["aux_count"] >= files.record_count.take(file)
        self._refuse(is_cut_off, file, lambda _: "a symbol's auxiliary records pass the end of the symbol table")
        offset = heads["name_offset"]
        is_bad = (heads["name_head"] == 0) & (offset >= files.strings_size.take(file))
        self._refuse(is_bad, file, lambda row: f"a symbol's name at {offset[row]:#x} is not in the string table")

        # A usual object's 16 bits are unsigned, except for the negative numbers at their very top.
        narrow = ((heads["section"] - coff.IMAGE_SYM_DEBUG) & 0xFFFF) + coff.IMAGE_SYM_DEBUG
        number = np.where(record_size == records.SYMBOL.itemsize, narrow, heads["section"])
        is_bad = (number > files.section_count.take(file)) | (number < coff.IMAGE_SYM_DEBUG)
        self._refuse(is_bad, file, lambda row: f"a symbol is in section {number[row]}, which does not exist")
        section = files.first_section.take(file) * (number > 0) + number - 1  # also UNDEFINED, ABSOLUTE and DEBUG
        value, storage_class = heads["value"], tails["storage_class"]
        is_external = (storage_class == coff.IMAGE_SYM_CLASS_EXTERNAL) & (section != DEBUG)
        section[is_external & (section == UNDEFINED) & (value != 0)] = COMMON
        is_weak = storage_class == coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL
        return place, section, value, tails["type"], storage_class, is_external | is_weak, is_weak

    def _symbol_rows(self, index: Column, file: Ints, symbol_of_record: Ints, user: str) -> Ints:
        """Return the rows for some files' own symbol indices."""

        def describe(row: int) -> str:
            return f"{user} refers to record {index[row]} of the symbol table, which is no symbol"

        self._refuse(index >= self.files.record_count[file], file, describe)
        rows = symbol_of_record.take(self.files.first_record[file] + index)
        self._refuse(rows == NONE, file, describe)
        return rows

    def _follow_fallbacks(self, objects: Objects, weak: Ints, aux_count: Column, symbol_of_record: Ints) -> None:
        """Finish the weak externals' rows, as `Symbols` describes them."""
        symbols = objects.symbols
        file = symbols.file[weak]
        self._refuse(aux_count[weak] == 0, file, lambda _: "a weak external names no fallback")
        aux = gather(self.data, symbols.record[weak] + self.files.record_size[file], records.AUX_WEAK_EXTERNAL)
        fallback = self._symbol_rows(aux["fallback"], file, symbol_of_record, "a weak external")
        section, value = symbols.section[fallback], symbols.value[fallback]
        is_null = (section < UNDEFINED) & (value == 0)
        symbols.section[weak] = np.where(is_null | (section <= DEBUG), UNDEFINED, section)
        symbols.value[weak] = value
        symbols.fallback[weak] = np.where(is_null, NONE, fallback)
        # Assemblers invent a global name for a fallback, and two objects may come up with the same one.
        is_invented = [name.startswith(b".weak.") for name in objects.symbol_names(fallback).tolist()]
        symbols.is_global[fallback[np.array(is_invented) & ~symbols.is_weak[fallback]]] = False

    def _relocations(self, headers: Column, sections: Sections, symbol_of_record: Ints) -> Relocations:
        files, step = self.files, records.RELOCATION.itemsize
        count, offset = headers["relocation_count"].astype(np.int64), headers["relocations_offset"].astype(np.int64)
        start, file_size = files.start[sections.file] + offset, files.size[sections.file]
        if len(many := where(count == coff.RELOCATION_OVERFLOW)):
            many = many[(sections.flags[many] & coff.IMAGE_SCN_LNK_NRELOC_OVFL != 0) & (offset[many] < file_size[many])]
            count[many] = np.maximum(at_every_byte(self.data, "<u4")[start[many]], 1) - 1
            start[many] += step
            offset[many] += step
        size = count * step
        self._refuse(
            (offset + size > file_size) & (count != 0),
            sections.file,
            lambda row: f"{count[row]} relocations at {offset[row]:#x} pass the file's end",
        )
        self._refuse_overlap(size, sections.file, "relocations")

        section = np.arange(len(count), dtype=np.int32).repeat(count)
        columns: list[Column] = [np.empty(len(section), kind) for kind in (np.uint32, np.int32, np.uint16)]
        table = Relocations(section, *columns)
        start -= bounds_of(size)[:-1]  # so that a relocation's row, times the step, leads on to its record
        room = sections.size * (sections.start != NONE)
        for block in blocks(len(section)):
            own = section[block].astype(np.int64)
            found = gather(
                self.data, start.take(own) + np.arange(block.start * step, block.stop * step, step), records.RELOCATION
            )
            table.offset[block], table.type[block] = found["offset"], found["type"]
            file = sections.file.take(own)
            self._check_fields(table.offset[block], table.type[block], room.take(own), file)
            table.symbol[block] = self._symbol_rows(found["symbol"], file, symbol_of_record, "a relocation")
        return table

    def _check_fields(self, offset: Column, types: Column, room: Ints, file: Ints) -> None:
        is_unknown = types >= len(FIELD_SIZE)
        hint = "MinGW's gcc writes a type of its own with -mcmodel=large: leave that out, or else rebuild the object"
        self._refuse(is_unknown, file, lambda row: f"relocation type {types[row]} is not supported", hint)
        self._refuse(
            offset + FIELD_SIZE.take(types) > room,
            file,
            lambda row: f"a relocation at {offset[row]:#x} is outside its section, which holds {room[row]} bytes",
        )


def _long_name_offset(field: bytes) -> int:
    """Return the offset in a name such as "/123" or "//AAmJaA", or NONE if it is malformed."""
    try:
        if field[1:2] == b"/":
            return int.from_bytes(base64.b64decode(field[2:].rjust(8, b"A"), validate=True), "big") or NONE
        return int(field[1:]) or NONE
    except ValueError:
        return NONE


def _primary_records(aux_count: Column) -> Ints:
    """Return the records that are symbols, given what each would have as its count of auxiliary records.

    An auxiliary record nearly always has 0 there. One that holds a file's name may not, and then seems to own
    the records after it. Only where such claims overlap must the table be walked in order.
    """
    heads = where(aux_count)
    counts = aux_count[heads].astype(np.int64)
    ends = heads + counts
    is_claimed = np.maximum.accumulate(ends)[:-1] >= heads[1:]
    if np.count_nonzero(is_claimed):
        doubtful, end = where(np.append(is_claimed, False) | np.append(False, is_claimed)), NONE
        for row, head, own_end in zip(
            doubtful.tolist(), heads[doubtful].tolist(), ends[doubtful].tolist(), strict=True
        ):
            if head <= end:
                counts[row] = 0
            else:
                end = own_end
    is_primary = np.ones(len(aux_count) + 256, np.bool_)  # with room for a count that is too large
    is_primary[expand_ranges(heads + 1, counts)] = False
    return where(is_primary[: len(aux_count)])

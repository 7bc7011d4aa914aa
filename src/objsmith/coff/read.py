"""The one reader of COFF objects, usual and big. `read()`, `link()`, `load()` and `objsmith dump` all use it.

An object is a header, a table of section headers, each section's bytes and relocations, a table of symbols, and
a table of long names. Only the first header is read file by file. The rest is read and checked for all files at once:
`coff.outline` has the rules that need no offset or size, and this module has the others.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import NoReturn

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff import records
from objsmith.coff.identify import is_object, machine_name
from objsmith.coff.outline import outline_of, symbol_outline_of
from objsmith.coff.tables import COMMON, DEBUG, FIELD_SIZE, UNDEFINED, Objects, Relocations, Sections, Symbols
from objsmith.columns.arrays import NONE, Column, Ints, Mask, bounds_of, first_set, next_zeros, where
from objsmith.columns.buffers import as_bytes, at_every_byte, gather, join_buffers, join_records
from objsmith.columns.records import struct_of
from objsmith.columns.strings import PADDING, Strings, may_exceed
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import cached_property

_COUNTS = ("machine", "section_count", "symbols_offset", "symbol_count")
_HEADER = struct_of(records.FILE_HEADER, *_COUNTS, "optional_header_size")
_BIG_HEADER = struct_of(records.BIG_FILE_HEADER, *_COUNTS, "class_id")
_SECTION_SIZE, _SYMBOL_SIZE = records.SECTION_HEADER.itemsize, records.SYMBOL.itemsize
_REBUILD = "the object is damaged: rebuild it"
_MAX_NAME_SHARING = 64  # names may overlap, but add up to at most so many times the file's size
_SHORT_NAME = _MAX_NAME_SHARING * _SYMBOL_SIZE  # each name has a record, so names of this length stay below that
_SIZE_FIELD, _PADDING = bytes(4), bytes(PADDING)
_FIELD_SIZE = np.append(FIELD_SIZE, 1 << 32)  # an unknown type fits no section
# NumPy takes an array of no dimensions faster than a Python integer.
_ZERO, _RELOCATION_SIZE = np.array(0), np.array(records.RELOCATION.itemsize)
_NO_TEXT, _HALF = np.array(0, np.uint64), np.array(32, np.uint64)
_SIGNED = np.dtype(np.int64)
# The rows of `Tables._by_file`. Starts are in `data`, but that of a string table is in `strings`.
_START, _SIZE, _SYMBOLS_START, _STRINGS_START, _STRINGS_SIZE, _SECTION_COUNT, _RECORD_COUNT, _RECORD_SIZE = range(8)


def read_objects(files: Sequence[tuple[str, bytes | memoryview]]) -> Objects:
    """Read x86-64 objects, each given with the label that messages call it by."""
    return Tables(files).objects()


class Tables:
    """The checked tables of some objects, but for weak externals. `objects` puts them in the terms of a linker."""

    size: Ints  # by section
    stored: Ints  # by section: how many bytes it has in the file, which is all or none
    start: Ints  # by section: where those are in `data`
    relocation_counts: Ints  # by section
    relocations: tuple[Ints, Ints, Ints]  # the offset, the symbol's row and the type of each
    name_offsets: Ints  # by symbol: where its name is in its file's string table, or 0 if it is in its record
    records: Column  # of the symbol tables; only `name` and `value` are in the same place in each

    def __init__(self, files: Sequence[tuple[str, bytes | memoryview]]) -> None:
        string_pieces: list[bytes | memoryview] = []
        pieces, sections, symbols, facts = [], [], [], []
        start = strings_start = 0
        for label, data in files:
            sections_at, section_count, symbols_at, record_count, record_size, strings = _read_header(label, data)
            pieces.append(data)
            # Zeros take the place of the table's size, so that offset 0 names nothing. One more ends the last name.
            string_pieces += _SIZE_FIELD, strings, b"\0"
            sections.append(data[sections_at : sections_at + section_count * _SECTION_SIZE])
            symbols.append(data[symbols_at : symbols_at + record_count * record_size])
            size, strings_size = len(data), len(strings) + 5
            facts.append(
                (start, size, start + symbols_at, strings_start, strings_size, section_count, record_count, record_size)
            )
            start, strings_start = start + size, strings_start + strings_size
        columns = [*zip(*facts)] or [()] * 8  # noqa: B905
        self._files, self._by_file = files, np.array(columns, _SIGNED)
        section_counts, record_counts, record_sizes = columns[5:]
        self.strings = b"".join(string_pieces)
        self.data = join_buffers([*pieces, self.strings, _PADDING])

        headers = np.frombuffer(b"".join(sections), records.SECTION_HEADER)
        self.outline = outline_of(headers, section_counts, self._refuse)
        if records.BIG_SYMBOL.itemsize in record_sizes:
            padded = [np.frombuffer(table, f"V{size}").astype("V20") for table, size in zip(symbols, record_sizes)]  # noqa: B905
            self.records = np.concatenate(padded).view(records.BIG_SYMBOL)
        else:
            self.records = np.frombuffer(b"".join(symbols), records.SYMBOL)
        symbol_facts = record_counts, record_sizes, section_counts, self.outline.key
        self.symbol_outline = symbol_outline_of(self.records, symbol_facts, self._refuse)
        self._check_names()
        self._read_relocations(self._check_ranges(headers))

    @cached_property
    def section_names(self) -> list[bytes]:
        """The names that `Outline.name` counts in."""
        outline = self.outline
        if not len(outline.long):
            return outline.short_names
        start = self._by_file[_STRINGS_START][outline.file[outline.long]] + outline.long_offsets
        names = Strings.terminated(self.data[-len(self.strings) - PADDING :], start)
        return outline.short_names + names.to_table()[0].tobytes().split(b"\0")[:-1]

    def objects(self) -> Objects:
        """Return the tables as a linker uses them."""
        own, found, by_file = self.outline, self.symbol_outline, self._by_file
        start = np.where(self.stored, self.start, NONE)
        comdats = found.selection, found.leader, found.parent
        sections = Sections(own.file, own.name, own.flags, own.align, self.size, start, *comdats)
        record_size, index = by_file[_RECORD_SIZE], found.record - bounds_of(found.record_counts).take(found.file)
        value, section = self.records["value"][found.record].astype(np.int64), found.section.astype(np.int32)
        section[found.is_external & (section == UNDEFINED) & (value != 0)] = COMMON
        is_weak = found.storage_class == coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL
        symbols = Symbols(
            file=found.file,
            record=by_file[_SYMBOLS_START].take(found.file) + index * record_size.take(found.file),
            section=section,
            value=value,
            type=found.type,
            storage_class=found.storage_class,
            aux_count=found.aux_count,
            is_global=found.is_external | is_weak,
            is_weak=is_weak,
            fallback=np.full(len(value), NONE, np.int32),
        )
        offset, symbol, types = self.relocations
        patched = np.arange(len(start), dtype=np.int32).repeat(self.relocation_counts)
        relocations = Relocations(patched, offset.astype(np.uint32), symbol.astype(np.int32), types.astype(np.uint16))
        strings_start = by_file[_STRINGS_START] + (len(self.data) - PADDING - len(self.strings))
        labels = [label for label, _ in self._files]
        objects = Objects(
            labels, self.data, strings_start, record_size, self.section_names, sections, symbols, relocations
        )
        if len(weak := where(is_weak)):
            self._follow_fallbacks(objects, weak)
        return objects

    def _refuse(self, is_bad: Mask, file: Ints, what: str, *values: Column, hint: str = _REBUILD) -> None:
        """Raise for the first flagged row, with its `values` in the braces of `what`."""
        if (row := first_set(is_bad)) != NONE:
            _fail(self._files[file[row]][0], what.format(*map(itemgetter(row), values)), hint)

    def _check_names(self) -> None:
        sections, symbols, limit = self.outline, self.symbol_outline, self._by_file[_STRINGS_SIZE]
        field = self.records["name"][symbols.record]
        self.name_offsets = offset = ((field >> _HALF) * (field << _HALF == _NO_TEXT)).view(_SIGNED)
        what = "a symbol's name at {:#x} is not in the string table"
        self._refuse(offset >= limit[symbols.file], symbols.file, what, offset)
        if len(sections.long):
            file, what = sections.file[sections.long], "a section's name at {:#x} is not in the string table"
            self._refuse(sections.long_offsets >= limit[file], file, what, sections.long_offsets)
        if may_exceed(self.strings, _SHORT_NAME):
            file = np.concatenate([symbols.file, sections.file[sections.long]])
            start = self._by_file[_STRINGS_START].take(file) + np.concatenate([offset, sections.long_offsets])
            total = np.bincount(file, next_zeros(as_bytes(self.strings), start) - start, len(limit))
            what = f"names add up to {{:.0f}} bytes, over {_MAX_NAME_SHARING} times the file's size"
            self._refuse(total > _MAX_NAME_SHARING * self._by_file[_SIZE], np.arange(len(limit)), what, total)

    def _check_ranges(self, headers: Column) -> Ints:
        """Check where the sections' bytes and relocations are. Return where the latter are in `data`."""
        outline, file = self.outline, self.outline.file
        file_start, file_size = self._by_file[_START][file], self._by_file[_SIZE][file]
        self.size = size = headers["size"].astype(_SIGNED)
        offset, table = headers["offset"].astype(_SIGNED), headers["relocations_offset"].astype(_SIGNED)
        self.relocation_counts = count = headers["relocation_count"].astype(_SIGNED)
        if len(many := outline.overflowing):
            many = many[(count[many] == coff.RELOCATION_OVERFLOW) & (table[many] + _RELOCATION_SIZE <= file_size[many])]
            count[many] = np.maximum(at_every_byte(self.data, "<u4")[file_start[many] + table[many]], 1) - 1
            table[many] += _RELOCATION_SIZE
        self.stored = stored = size * outline.may_store * np.sign(offset)
        is_bad = np.minimum(offset, file_size) + stored > file_size
        self._refuse(is_bad, file, "a section of {} bytes at {:#x} passes the file's end", size, offset)
        table, table_size = np.minimum(table, file_size), count * _RELOCATION_SIZE
        self._refuse(table + table_size > file_size, file, "{} relocations at {:#x} pass the file's end", count, table)
        # Ranges that share their bytes would let a small file fill the memory.
        total = np.bincount(file, stored + table_size)[file]
        self._refuse(total > file_size, file, "sections and relocations of {:.0f} bytes in all overlap", total)
        self.start = file_start + offset
        start: Ints = file_start + table
        return start

    def _read_relocations(self, start: Ints) -> None:
        count = self.relocation_counts
        patched = where(count)
        found = join_records(self.data, start[patched], count[patched] * _RELOCATION_SIZE, records.RELOCATION)
        offset, types, index = found["offset"].astype(_SIGNED), found["type"].astype(_SIGNED), found["symbol"]
        file, room = self.outline.file.repeat(count), self.stored.repeat(count)
        if first_set(is_bad := offset + _FIELD_SIZE.take(types, mode="clip") > room) != NONE:
            hint = (
                "MinGW's gcc writes a type of its own with -mcmodel=large: leave that out, or else rebuild the object"
            )
            self._refuse(types >= len(FIELD_SIZE), file, "relocation type {} is not supported", types, hint=hint)
            what = "a relocation at {:#x} is outside its section, which holds {} bytes"
            self._refuse(is_bad, file, what, offset, room)
        self.relocations = offset, self._symbol_rows(index, file, "a relocation"), types

    def _symbol_rows(self, index: Column, file: Ints, user: str) -> Ints:
        """Return the rows for some files' own symbol indices."""
        symbols = self.symbol_outline
        places = np.minimum(index, symbols.record_counts[file])
        places += symbols.first_index[file]
        rows: Ints = symbols.row_of_index[places]
        self._refuse(rows < _ZERO, file, user + " refers to record {} of the symbol table, which is no symbol", index)
        return rows

    def _follow_fallbacks(self, objects: Objects, weak: Ints) -> None:
        """Finish the weak externals' rows, as `Symbols` describes them."""
        symbols = objects.symbols
        file = symbols.file[weak]
        self._refuse(symbols.aux_count[weak] == 0, file, "a weak external names no fallback")
        aux = gather(self.data, symbols.record[weak] + objects.record_size[file], records.AUX_WEAK_EXTERNAL)
        fallback = self._symbol_rows(aux["fallback"], file, "a weak external")
        section, value = symbols.section[fallback], symbols.value[fallback]
        is_null = (section < UNDEFINED) & (value == 0)
        symbols.section[weak] = np.where(is_null | (section <= DEBUG), UNDEFINED, section)
        symbols.value[weak] = value
        symbols.fallback[weak] = np.where(is_null, NONE, fallback)
        # Assemblers invent a global name for a fallback, and two objects may come up with the same one.
        is_invented = [name.startswith(b".weak.") for name in objects.symbol_names(fallback).tolist()]
        symbols.is_global[fallback[np.array(is_invented) & ~symbols.is_weak[fallback]]] = False


def _read_header(label: str, data: bytes | memoryview) -> tuple[int, int, int, int, int, bytes | memoryview]:
    """Return where the section headers are and their count; the same of the symbols, and their size; and the names."""
    size, head = len(data), bytes(data[: _BIG_HEADER.size])
    is_big = head.startswith(coff.ANONYMOUS_MAGIC)
    if not is_object(head):
        _fail(label, f"not a COFF object: it starts with {head[:8].hex(' ')}", "check the path")
    if size < (_BIG_HEADER if is_big else _HEADER).size:
        _fail(label, f"the COFF header is cut off after {size} bytes")
    if is_big:
        machine, class_id, section_count, symbols, record_count = _BIG_HEADER.unpack(head)
        sections, record_size = _BIG_HEADER.size, records.BIG_SYMBOL.itemsize
        if class_id != coff.BIG_CLASS_ID:
            what = "the object holds no machine code; it may be for Microsoft's link-time code generation"
            _fail(label, what, "compile without /GL")
    else:
        machine, section_count, symbols, record_count, optional_size = _HEADER.unpack_from(head)
        sections, record_size = _HEADER.size + optional_size, _SYMBOL_SIZE
    if machine != coff.IMAGE_FILE_MACHINE_AMD64:
        what = f"the object is for {machine_name(machine)}; only x86-64 is supported on Windows"
        _fail(label, what, "compile for x86_64-pc-windows-msvc")
    if (end := sections + section_count * _SECTION_SIZE) > size:
        _fail(label, f"the section headers end at {end:#x}, past the file's end")
    if (strings := symbols + record_count * record_size) > size:
        _fail(label, f"the symbols end at {strings:#x}, past the file's end")
    # The string table begins with its size.
    if (end := strings + int.from_bytes(data[strings : strings + 4], "little") if symbols else 0) > size:
        _fail(label, f"the string table ends at {end:#x}, past the file's end")
    return sections, section_count, symbols, record_count, record_size, data[strings + 4 : end]


def _fail(label: str, what: str, hint: str = _REBUILD) -> NoReturn:
    raise FormatError(Diagnostic(label, what, hint))

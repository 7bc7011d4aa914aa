"""The one serialiser of COFF objects."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from objsmith.binary import encode_name
from objsmith.coff import constants as coff
from objsmith.coff.records import (
    AUX_SECTION,
    BIG_FILE_HEADER,
    BIG_SYMBOL,
    FILE_HEADER,
    RELOCATION,
    SECTION_HEADER,
    SYMBOL,
)
from objsmith.columns.arrays import Column, Ints, bounds_of, stable_order, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.records import bytes_of
from objsmith.columns.strings import PADDING, Strings
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath, replacing

Buffer = bytes | memoryview

_MAX_FILE_SIZE = (1 << 32) - 1
_MAX_AUX_COUNT = 255
_SIZE_FIELD = 4  # the string table starts with its own size
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(coff.NAME_SIZE + 1)], np.uint64)


class Section(NamedTuple):
    """A section. Its number is its position, counted from 1."""

    name: str
    flags: int  # IMAGE_SCN_, without the alignment and the COMDAT flag
    align: int
    size: int
    chunks: Iterable[Buffer]  # its bytes; none if it is uninitialised
    selection: int = 0  # IMAGE_COMDAT_SELECT_, if it is a COMDAT
    associated: int = 0  # the number of the section that an associative one stays or goes with


class Symbols(NamedTuple):
    """The symbols other than the sections' own. The first that lies in a COMDAT section is its key."""

    name: Strings
    value: Ints
    section: Ints  # a number, or IMAGE_SYM_UNDEFINED or IMAGE_SYM_ABSOLUTE
    type: Ints
    storage_class: Ints
    fallback: Ints  # of a weak external: the row of the symbol that it stands for if nothing defines it


class Relocations(NamedTuple):
    """Relocations, whose addends are already in their fields."""

    section: Ints
    offset: Ints
    type: Ints
    symbol: Ints  # a row of `Symbols`; or, negated, the number of the section whose symbol it is


class CoffObject(NamedTuple):
    """A COFF object. One with too many sections for the usual header is written as a big object."""

    machine: int
    sections: list[Section]
    symbols: Symbols
    relocations: Relocations
    source: str | None = None

    def to_bytes(self) -> bytes:
        """Return the object as a file for any linker."""
        return b"".join(encode(self))

    def write(self, path: StrPath) -> None:
        """Write the object to a file, a piece at a time; a failure leaves the old file whole."""
        with replacing(path) as file:
            file.writelines(encode(self))


def encode(obj: CoffObject) -> Iterator[Buffer]:
    """Yield the file's bytes in order: headers, contents, relocations, symbols, names. It has no timestamp."""
    sections = obj.sections
    is_big = len(sections) > coff.MAX_SECTIONS
    header_size = (BIG_FILE_HEADER if is_big else FILE_HEADER).itemsize
    header_names, symbol_names, long_names = _section_names(sections)
    flags, align, size, selection, associated = (
        np.array([(*section[1:4], *section[5:]) for section in sections], np.int64).reshape(-1, 5).T
    )
    relocation_count = np.bincount(obj.relocations.section, minlength=len(sections) + 1)[1:]
    overflows = relocation_count >= coff.RELOCATION_OVERFLOW
    stored_size = size * (flags & coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA == 0)
    starts = bounds_of(np.concatenate([stored_size, (relocation_count + overflows) * RELOCATION.itemsize]))
    starts += header_size + len(sections) * SECTION_HEADER.itemsize

    headers = np.zeros(len(sections), SECTION_HEADER)
    headers["name"], headers["size"] = header_names, size
    headers["offset"] = starts[: len(sections)] * (stored_size > 0)
    headers["relocations_offset"] = starts[len(sections) : -1] * (relocation_count > 0)
    headers["relocation_count"] = np.minimum(relocation_count, coff.RELOCATION_OVERFLOW)
    headers["flags"] = (
        flags
        | np.bitwise_count(2 * align - 1).astype(np.int64) << coff.ALIGN_SHIFT
        | (selection != 0) * coff.IMAGE_SCN_LNK_COMDAT
        | overflows * coff.IMAGE_SCN_LNK_NRELOC_OVFL
    )
    definitions = np.zeros(len(sections), AUX_SECTION)
    definitions["size"], definitions["relocation_count"] = size, headers["relocation_count"]
    definitions["selection"] = selection
    definitions["associated"], definitions["associated_high"] = associated, associated >> 16

    table = _SymbolTable(obj, BIG_SYMBOL if is_big else SYMBOL)
    table.put_sections(symbol_names, definitions)
    table.put_symbols(obj.symbols, _SIZE_FIELD + len(long_names))
    names = obj.symbols.name.data[: 1 - PADDING].data
    names_size = _SIZE_FIELD + len(long_names) + len(names)
    if (total := int(starts[-1]) + table.records.nbytes + names_size) > _MAX_FILE_SIZE:
        what = f"the object would take {total} bytes, and COFF allows 4 GiB"
        raise UsageError(Diagnostic(obj.source or "", what, "split it into several objects"))

    counts = len(sections), int(starts[-1]), len(table.records)
    if is_big:
        fields = coff.ANONYMOUS_MAGIC, coff.BIG_VERSION, obj.machine, 0, coff.BIG_CLASS_ID, bytes(16), *counts
        yield np.array(fields, BIG_FILE_HEADER).tobytes()
    else:
        yield np.array((obj.machine, counts[0], 0, *counts[1:], 0, 0), FILE_HEADER).tobytes()
    yield bytes_of(headers)
    for section in sections:
        yield from section.chunks
    yield _relocation_records(obj.relocations, table.index_of(obj.relocations.symbol), relocation_count, overflows)
    yield bytes_of(table.records)
    yield names_size.to_bytes(_SIZE_FIELD, "little") + long_names
    yield names


class _SymbolTable:
    """The records: the source file's, each section's with its definition, and then the other symbols'."""

    def __init__(self, obj: CoffObject, record: np.dtype[np.void]) -> None:
        source = encode_name(obj.source or "")[-_MAX_AUX_COUNT * record.itemsize :]
        source += bytes(-len(source) % record.itemsize)
        self._first_section = len(source) // record.itemsize + bool(source)
        self._first_symbol = self._first_section + 2 * len(obj.sections)
        self._is_weak = obj.symbols.storage_class == coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL
        bounds = bounds_of(self._is_weak + 1) + self._first_symbol
        self._index = bounds[:-1]
        self.records = np.zeros(bounds[-1], record)
        if source:
            section = np.array(coff.IMAGE_SYM_DEBUG).astype(record["section"])
            name = int.from_bytes(b".file", "little")
            self.records[0] = name, 0, section, 0, coff.IMAGE_SYM_CLASS_FILE, self._first_section - 1
            self.records[1 : self._first_section] = np.frombuffer(source, record)

    def index_of(self, symbols: Ints) -> Ints:
        """Return the position of the record of each of some rows, or negated section numbers."""
        sections = np.arange(self._first_symbol - 2, self._first_section - 1, -2)
        return np.concatenate([self._index, sections]).take(symbols)

    def put_sections(self, names: list[bytes], definitions: Column) -> None:
        """Fill in the sections' symbols."""
        records = self.records[self._first_section : self._first_symbol]
        symbols = records[::2]
        symbols["name"] = np.array(names, "S8").view("<u8")
        symbols["section"] = np.arange(1, len(names) + 1)
        symbols["storage_class"], symbols["aux_count"] = coff.IMAGE_SYM_CLASS_STATIC, 1
        auxiliary = records.view(np.uint8).reshape(-1, records.itemsize)[1::2]
        auxiliary[:, : AUX_SECTION.itemsize] = definitions.view(np.uint8).reshape(-1, AUX_SECTION.itemsize)

    def put_symbols(self, symbols: Symbols, names_start: int) -> None:
        """Fill in the other symbols, whose names' buffer lies at `names_start` in the string table."""
        names, weak = symbols.name, where(self._is_weak)
        rows = self._index if len(weak) else slice(self._first_symbol, None)
        inline = at_every_byte(names.data, "<u8")[names.start] & _LOW_BYTES.take(names.length, mode="clip")
        in_table = (names.start + names_start).view(np.uint64) << np.uint64(32)
        self.records["name"][rows] = np.where(names.length > coff.NAME_SIZE, in_table, inline)
        self.records["value"][rows], self.records["section"][rows] = symbols.value, symbols.section
        self.records["type"][rows], self.records["storage_class"][rows] = symbols.type, symbols.storage_class
        if len(weak):
            self.records["aux_count"][self._index[weak]] = 1
            # The two fields of an AUX_WEAK_EXTERNAL lie where a symbol has its name.
            fields = self._index[symbols.fallback[weak]] | coff.IMAGE_WEAK_EXTERN_SEARCH_ALIAS << 32
            self.records["name"][self._index[weak] + 1] = fields


def _section_names(sections: list[Section]) -> tuple[list[bytes], list[bytes], bytes]:
    """Return each section's name as its header and as its symbol give it, and the long names for the string table."""
    in_headers, in_symbols, table = [], [], bytearray()
    for section in sections:
        in_header = in_symbol = name = encode_name(section.name)
        if len(name) > coff.NAME_SIZE or name.startswith(b"/"):
            offset = _SIZE_FIELD + len(table)
            table += name + b"\0"
            in_header, in_symbol = b"/%d" % offset, (offset << 32).to_bytes(coff.NAME_SIZE, "little")
            if offset > coff.MAX_DECIMAL_OFFSET:
                in_header = b"//" + bytes(_BASE64[offset >> shift & 63] for shift in range(30, -1, -6))
        in_headers.append(in_header)
        in_symbols.append(in_symbol)
    return in_headers, in_symbols, bytes(table)


def _relocation_records(table: Relocations, symbol: Ints, count: Ints, overflows: Column) -> Buffer:
    """Return the records by section. Where a header cannot hold their number, an extra first record does."""
    records = np.empty(len(symbol), RELOCATION)
    records["offset"], records["symbol"], records["type"] = table.offset, symbol, table.type
    opaque = records.view(f"V{RELOCATION.itemsize}")
    if np.count_nonzero(table.section[1:] < table.section[:-1]):
        opaque = opaque[stable_order(table.section)]
    if np.count_nonzero(overflows):
        extra = np.zeros(np.count_nonzero(overflows), RELOCATION)
        extra["offset"] = count[overflows] + 1
        opaque = np.insert(opaque, bounds_of(count)[:-1][overflows], extra.view(opaque.dtype))
    return bytes_of(opaque)

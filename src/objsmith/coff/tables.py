"""COFF objects as columns. The tables cover any number of files, and rows are numbered across all of them."""

import re
from collections.abc import Iterator

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import constants as coff
from objsmith.columns.arrays import Bytes, Column, Ints, Mask, next_zeros, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.strings import Strings
from objsmith.frozen import Frozen, cached_property

# In place of a symbol's section. A DEBUG symbol, such as a source file's name, has no address.
UNDEFINED, ABSOLUTE, DEBUG, COMMON = -1, -2, -3, -4

# By relocation type: the size of the field, and what it holds beyond the addend. REL32 counts from the field's end.
FIELD_SIZE = np.array([0, 8, 4, 4, 4, 4, 4, 4, 4, 4, 2, 4])
STORED_BIAS = np.array([0, 0, 0, 0, 4, 5, 6, 7, 8, 9, 0, 0])
_UNUSED_BITS, _WORD = 64 - 8 * FIELD_SIZE, np.dtype("<i8")

_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_GROUP = re.compile(rb"([^\0]?[^$.\0]*)[^\0]*\0")
_BLOCK_ROWS = 1 << 13
_MAX_SOURCE_NAME = 4096


def group_of(name: bytes) -> bytes:
    """Return a section's name up to its `$` or its second dot: `.text$f` and `.text.startup` are both `.text`."""
    group: bytes = _GROUP.findall(name + b"\0")[0]
    return group


def addends_at(data: Bytes, fields: Ints, types: Column) -> Ints:
    """Return the addends in relocations' fields, with the meaning that ELF gives them: the place is a field's start."""
    addends: Ints = at_every_byte(data, _WORD)[fields]
    unused = _UNUSED_BITS.take(types)
    addends <<= unused
    addends >>= unused
    addends -= STORED_BIAS.take(types)
    return addends


def blocks(count: int) -> Iterator[slice]:
    """Split rows into blocks whose temporary arrays stay in the processor's cache."""
    return (slice(start, min(start + _BLOCK_ROWS, count)) for start in range(0, count, _BLOCK_ROWS))


class Sections(Frozen):
    """One row for each section header."""

    file: Ints
    name: Ints  # in `Objects.section_names`
    flags: Ints  # IMAGE_SCN_*
    align: Ints
    size: Ints
    start: Ints  # of the contents, in `Objects.data`; NONE if it is empty or all zeros
    selection: Ints  # IMAGE_COMDAT_SELECT_*; 0 unless the section is a COMDAT
    leader: Ints  # the symbol that names a COMDAT, or NONE
    parent: Ints  # the section that an associative COMDAT stays or goes with; for any other, its own row


class Symbols(Frozen):
    """One row for each symbol; auxiliary records have none.

    A weak external takes the section and value of its fallback, so that it reads like ELF's weak symbols:
    a weak definition if the fallback is defined, and a weak reference if that is undefined or absolute 0.
    """

    file: Ints
    record: Ints  # where the symbol is in `Objects.data`
    section: Ints  # a row of `Sections`, or UNDEFINED, ABSOLUTE, DEBUG or COMMON
    value: Ints  # the offset in the section; a common symbol's size
    type: Column
    storage_class: Column
    aux_count: Column
    is_global: Mask
    is_weak: Mask
    fallback: Ints  # of a weak external: the symbol that stands in for it, or NONE


class Relocations(Frozen):
    """One row for each relocation, by rising section. Each field lies within its section's contents."""

    section: Ints
    offset: Column
    symbol: Ints
    type: Column  # IMAGE_REL_AMD64_*


class Objects(Frozen):
    """Some COFF objects. Every index and range in the tables has been checked."""

    labels: list[str]  # by file: what messages call it
    data: Bytes  # the files end to end, then their string tables
    strings_start: Ints  # by file: where its table of long names is; each ends with a NUL
    record_size: Ints  # by file: of a symbol
    section_names: list[bytes]  # a name may be here more than once
    sections: Sections
    symbols: Symbols
    relocations: Relocations

    @cached_property
    def groups(self) -> tuple[list[bytes], Ints]:
        """The names of the sections' groups, as `group_of` gives them, and each section's place among those."""
        of_name = _GROUP.findall(b"\0".join([*self.section_names, b""]))
        number_of_group = {group: number for number, group in enumerate(dict.fromkeys(of_name))}
        numbers = np.fromiter(map(number_of_group.__getitem__, of_name), np.int32, len(of_name))
        return [*number_of_group], numbers.take(self.sections.name)

    def symbol_names(self, rows: Ints) -> Strings:
        """Return the names of some symbols."""
        start, length = self.symbols.record[rows], np.empty(len(rows), np.int64)
        is_long = np.empty(len(rows), np.bool_)
        for block in blocks(len(rows)):
            field = at_every_byte(self.data, "<u8")[start[block]]
            # The lowest bit that is set here is in the field's first zero byte.
            zeros = (field - _LOW_BITS) & ~field & _HIGH_BITS
            length[block] = np.bitwise_count(~zeros & (zeros - np.uint64(1))) >> 3
            is_long[block] = field.astype(np.uint32) == 0
            in_table = self.strings_start.take(self.symbols.file[rows[block]]) + (field >> np.uint64(32)).view(np.int64)
            np.copyto(start[block], in_table, where=is_long[block])
        if len(long := where(is_long)):
            first = self.strings_start.item(0)
            length[long] = next_zeros(self.data[first:], start[long] - first) + first - start[long]
        return Strings(self.data, start, length)

    def symbol_name(self, row: int) -> bytes:
        """Return the name of one symbol."""
        return self.symbol_names(np.array([row]))[0]

    def source_name(self, row: int) -> bytes:
        """Return the name that a `.file` symbol's auxiliary records hold or, from GNU as, point to."""
        record_size = self.record_size[self.symbols.file[row]]
        start = self.symbols.record[row] + record_size
        field = self.data[start : start + self.symbols.aux_count.item(row) * record_size].tobytes()
        if field.startswith(bytes(4)):
            start = self.strings_start[self.symbols.file[row]] + int.from_bytes(field[4:8], "little")
            field = self.data[start : start + _MAX_SOURCE_NAME].tobytes()
        return field.partition(b"\0")[0]

    def addends(self, rows: Ints | slice = slice(None)) -> Ints:
        """Return some relocations' addends, as `addends_at` does."""
        relocations = self.relocations
        fields = self.sections.start.take(relocations.section[rows]) + relocations.offset[rows]
        return addends_at(self.data, fields, relocations.type[rows])

    def contents(self, section: int) -> bytes:
        """Return a section's bytes; none for a section of zeros."""
        start = self.sections.start[section]
        return self.data[start : start + self.sections.size[section]].tobytes() if start >= 0 else b""

    def sections_named(self, name: bytes) -> Ints:
        """Return the sections with a name."""
        if name not in self.section_names:
            return self.sections.name[:0]
        is_match = np.array([other == name for other in self.section_names], np.bool_)
        return where(is_match[self.sections.name])

    def place(self, section: int, offset: int | None = None) -> str:
        """Name a section, or a byte of it, for a message."""
        name = decode_name(self.section_names[self.sections.name[section]])
        return f"{self.labels[self.sections.file[section]]}:({name}{'' if offset is None else f'+{offset:#x}'})"

    def is_code(self, sections: Ints) -> Mask:
        """Flag the executable ones among some sections."""
        is_code: Mask = self.sections.flags[sections] & coff.IMAGE_SCN_MEM_EXECUTE != 0
        return is_code

"""Read and check the file and section headers of any number of ELF files in one buffer."""

from collections.abc import Sequence
from itertools import repeat
from operator import itemgetter
from typing import NoReturn

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, bounds_of, first_set, locate
from objsmith.columns.buffers import gather
from objsmith.columns.records import struct_of
from objsmith.elf import constants as elf
from objsmith.elf.identify import IDENTITY, not_elf
from objsmith.elf.outline import DAMAGED as DAMAGED
from objsmith.elf.outline import MAX_ALIGNMENT as MAX_ALIGNMENT
from objsmith.elf.outline import outline_of
from objsmith.elf.records import FILE_HEADER, SECTION_HEADER
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import cached_property

_HEADER_SIZE = SECTION_HEADER.itemsize
_FILE_FIELDS = struct_of(FILE_HEADER, "magic", "word_size", "byte_order", "shoff", "shentsize", "shnum", "shstrndx")
_LARGE_COUNTS = struct_of(SECTION_HEADER, "size", "link")
_SIGNED, _UNSIGNED = np.dtype(np.int64), np.dtype(np.uint64)


class Headers:
    """The section headers of some files, end to end. Every section with bytes lies inside its file."""

    data: Bytes  # the buffer that holds the files
    memory: memoryview  # the same, which is quicker to slice
    names: Sequence[str]  # by file
    starts: Ints  # by file: where it is in the buffer
    sizes: Sequence[int]  # by file
    table_offsets: Sequence[int]  # by file: where its section headers are in it
    _counts: tuple[int, ...]  # by file: of its section headers
    records: Column  # SECTION_HEADER by row
    position: Ints  # by row: where its bytes start in the buffer; meaningless for SHT_NOBITS
    size: Ints  # by row; not bounded for SHT_NOBITS

    def __init__(self, data: Bytes, starts: Sequence[int], sizes: Sequence[int], names: Sequence[str]) -> None:
        """Read the headers of the files that lie at `starts` in `data`."""
        self.data, self.memory, self.names = data, data.data, names
        found = [*map(_find_section_table, repeat(self.memory), starts, sizes, names)]
        tables, self.table_offsets, self._counts, names_indices = zip(*found) if found else [()] * 4  # noqa: B905
        self.records = records = np.frombuffer(b"".join(tables), SECTION_HEADER)
        self.outline = outline = outline_of(records, (self._counts, names_indices), self.refuse)
        self.starts, self.sizes = np.array(starts, _SIGNED), sizes

        limit, given, size = np.array(sizes, _UNSIGNED).repeat(outline.counts), records["offset"], records["size"]
        inside, stored = np.minimum(given, limit), size * outline.has_bytes
        self.refuse(stored > limit - inside, "{:#x} bytes at {:#x} pass the file's end at {:#x}", size, given, limit)
        # Sections that shared their bytes could make a small file cost any amount of memory.
        total, limit = np.add.reduceat(stored, outline.null_rows), limit[outline.null_rows]
        what = "the file's sections overlap: they hold {:#x} bytes, and the file {:#x}"
        self.refuse(total > limit, what, total, limit, rows=outline.null_rows)
        self.position, self.size = self.starts.repeat(outline.counts) + inside.astype(_SIGNED), size.astype(_SIGNED)
        if len(outline.crel_rows):
            self._decode_crel(outline.crel_rows)

    @cached_property
    def files(self) -> Column:
        """FILE_HEADER by file."""
        return gather(self.data, self.starts, FILE_HEADER)

    def contents(self, row: int) -> memoryview:
        """Return the bytes of a section that has some."""
        start = self.position.item(row)
        return self.memory[start : start + self.size.item(row)]

    def place(self, row: int) -> str:
        """Name a section for a message."""
        file, index = locate(row, np.array(self._counts))
        return f"{self.names[file]}: section {index}"

    def damage(self, row: int, what: str, hint: str = DAMAGED) -> FormatError:
        """Return an error about a section."""
        return FormatError(Diagnostic(self.place(row), what, hint))

    def refuse(
        self,
        is_bad: Mask,
        what: str,
        *values: Column,
        rows: Ints | None = None,
        counts: Ints | None = None,
        hint: str = DAMAGED,
    ) -> None:
        """Raise for the first flagged item, with its `values` in the braces of `what`.

        Items are sections, or those at `rows`, or `counts` entries of each of those.
        """
        if (item := first_set(is_bad)) != NONE:
            row = item if rows is None else rows.item(item if counts is None else locate(item, counts)[0])
            raise self.damage(row, what.format(*map(itemgetter(item), values)), hint)

    def _decode_crel(self, rows: Ints) -> None:
        """Append the compact relocations to a copy of the buffer as RELA records, so that no reader meets them."""
        from objsmith.elf.crel import decode_crel

        def refuse(is_bad: Mask, what: str) -> None:
            self.refuse(is_bad, f"its SHT_CREL relocations {what}", rows=rows)

        records, counts = decode_crel(self.data, self.position[rows], self.size[rows], refuse)
        self.size[rows] = counts * records.itemsize
        self.position[rows] = len(self.data) + bounds_of(self.size[rows])[:-1]
        self.data = np.concatenate([self.data, records.view(np.uint8)])
        self.memory = self.data.data


def headers_of_file(data: Bytes, name: str) -> Headers:
    """Read the headers of a file that stands alone."""
    return Headers(data, (0,), (len(data),), (name,))


def _find_section_table(memory: memoryview, start: int, size: int, name: str) -> tuple[memoryview, int, int, int]:
    """Return a file's section headers, their offset and their count, and the index of the section with their names."""
    if size < FILE_HEADER.itemsize or (fields := _FILE_FIELDS.unpack_from(memory, start))[:3] != IDENTITY:
        raise FormatError(not_elf(name, memory[start : start + min(size, FILE_HEADER.itemsize)].tobytes()))
    _, _, _, offset, entry_size, count, names_index = fields
    if not offset:
        return memory[:0], 0, 0, 0
    if entry_size != _HEADER_SIZE:
        _fail(name, f"section headers have {entry_size} bytes each, not {_HEADER_SIZE}")
    if offset > size - _HEADER_SIZE:
        _fail(name, f"the section headers start at {offset:#x}, but the file ends at {size:#x}")
    if not count or names_index == elf.SHN_XINDEX:
        # Numbers that overflow the file header stand in the null section header.
        large_count, large_index = _LARGE_COUNTS.unpack_from(memory, start + offset)
        count, names_index = count or large_count, large_index if names_index == elf.SHN_XINDEX else names_index
    if (end := offset + count * _HEADER_SIZE) > size:
        _fail(name, f"{count} section headers at {offset:#x} pass the file's end at {size:#x}")
    if names_index >= count > 0:
        _fail(name, f"section names are in section {names_index} of {count}")
    return memory[start + offset : start + end], offset, count, count and names_index


def _fail(name: str, what: str) -> NoReturn:
    raise FormatError(Diagnostic(name, what, DAMAGED))

"""Read and validate the file and section headers of any number of ELF files in one buffer."""

from collections.abc import Callable, Sequence

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, bounds_of, owners, where
from objsmith.columns.buffers import gather, join_ranges
from objsmith.elf import constants as elf
from objsmith.elf.identify import not_elf
from objsmith.elf.records import FILE_HEADER, SECTION_HEADER
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import Frozen, replace

MAX_ALIGNMENT = 1 << 30
DAMAGED = "the file is damaged: rebuild it"
_HEADER_SIZE = SECTION_HEADER.itemsize


class Headers(Frozen):
    """The section headers of some files, end to end. Every section with bytes lies inside its file."""

    data: Bytes  # the buffer that holds the files
    names: Sequence[str]  # by file
    starts: Ints  # by file: where it is in the buffer
    sizes: Ints  # by file
    files: Column  # FILE_HEADER by file
    bounds: Ints  # file f has the rows bounds[f] to bounds[f + 1], its null header included
    records: Column  # SECTION_HEADER by row
    type: Column  # by row; an SHT_CREL section is decoded, and then looks like an SHT_RELA one
    file: Ints  # by row
    position: Ints  # by row: where its bytes start in the buffer; meaningless for SHT_NOBITS
    size: Ints  # by row; not bounded for SHT_NOBITS
    names_row: Ints  # by file: the row of its section-name table, or of its null header if it has none

    def place(self, row: int) -> str:
        """Name a section for a message."""
        return f"{self.names[self.file[row]]}: section {row - self.bounds[self.file[row]]}"

    def refuse(
        self,
        is_bad: Column,
        what: Callable[[int], str],
        rows: Ints | None = None,
        counts: Ints | None = None,
        hint: str = DAMAGED,
    ) -> None:
        """Raise for the first flagged item. Items are sections, or those at `rows`, or `counts` entries of each."""
        if np.count_nonzero(is_bad):
            item = int(where(is_bad)[0])
            row = item if rows is None else int((rows if counts is None else rows.repeat(counts))[item])
            raise FormatError(Diagnostic(self.place(row), what(item), hint))

    def follow(self, rows: Ints, indices: Column, field: str) -> Ints:
        """Turn section indices that the sections at `rows` hold into rows."""
        file = self.file[rows]
        linked: Ints = self.bounds[file] + indices
        self.refuse(
            linked >= self.bounds[file + 1],
            lambda i: f"{field} names section {indices[i]}, which does not exist",
            rows,
        )
        return linked

    def entry_counts(self, rows: Ints, entry_size: int) -> Ints:
        """Return how many entries each table at `rows` has."""
        sizes = self.size[rows]
        self.refuse(
            sizes % entry_size != 0,
            lambda i: f"size {sizes[i]} is no multiple of the entry size {entry_size}",
            rows,
        )
        return sizes // entry_size


def read_headers(data: Bytes, starts: Ints, sizes: Ints, names: Sequence[str]) -> Headers:
    """Read the headers of the files that lie at `starts` in `data`."""

    def refuse(is_bad: Mask, what: Callable[[int], str]) -> None:
        if np.count_nonzero(is_bad):
            file = int(is_bad.argmax())
            raise FormatError(Diagnostic(names[file], what(file), DAMAGED))

    files = _read_file_headers(data, starts, sizes, names)
    limits = sizes.astype(np.uint64)
    table = files["shoff"]
    has_table = table != 0
    refuse(
        has_table & (files["shentsize"] != _HEADER_SIZE),
        lambda f: f"section headers have {files['shentsize'][f]} bytes each, not {_HEADER_SIZE}",
    )
    refuse(
        table > limits - _HEADER_SIZE,
        lambda f: f"the section headers start at {table[f]:#x}, but the file ends at {sizes[f]:#x}",
    )
    table_starts = starts + table.astype(np.int64)
    # Counts that overflow the file header stand in the null section header.
    null = gather(data, table_starts, SECTION_HEADER)
    wide_counts = np.where(files["shnum"] == 0, null["size"], files["shnum"]) * has_table
    refuse(
        wide_counts > (limits - table) // _HEADER_SIZE,
        lambda f: f"{wide_counts[f]} section headers at {table[f]:#x} pass the file's end at {sizes[f]:#x}",
    )
    counts = wide_counts.astype(np.int64)
    names_index = np.where(files["shstrndx"] == elf.SHN_XINDEX, null["link"], files["shstrndx"]) * (counts > 0)
    refuse(
        (names_index >= counts) & (counts > 0),
        lambda f: f"section names are in section {names_index[f]} of {counts[f]}",
    )

    records = join_ranges(data, table_starts, counts * _HEADER_SIZE)[0].view(SECTION_HEADER)
    bounds, file = bounds_of(counts), owners(counts)
    types, offset, size = records["type"].copy(), records["offset"].copy(), records["size"].copy()
    types[bounds[:-1][counts > 0]] = elf.SHT_NULL
    headers = Headers(
        data=data,
        names=names,
        starts=starts,
        sizes=sizes,
        files=files,
        bounds=bounds,
        records=records,
        type=types,
        file=file,
        position=starts.repeat(counts) + offset.view(np.int64),
        size=size.view(np.int64),
        names_row=bounds[:-1] + names_index,
    )
    limit = limits.repeat(counts)
    is_present = types != elf.SHT_NULL
    has_bytes = is_present & (types != elf.SHT_NOBITS)
    headers.refuse(
        ((offset > limit) | (size > limit - offset)) & has_bytes,
        lambda row: f"{size[row]:#x} bytes at {offset[row]:#x} pass the file's end at {limit[row]:#x}",
    )
    # Sections that shared their bytes could make a small file cost any amount of memory.
    stored_before = bounds_of(size * has_bytes)[bounds]
    total = stored_before[1:] - stored_before[:-1]
    refuse(total > sizes, lambda f: f"its sections overlap: they hold {total[f]:#x} bytes, and the file {sizes[f]:#x}")
    align = records["addralign"].copy()
    headers.refuse(
        is_bad_alignment(align) & is_present,
        lambda row: f"alignment {align[row]:#x} is not a power of two up to {MAX_ALIGNMENT:#x}",
    )
    return _with_crel_decoded(headers) if np.count_nonzero(types == elf.SHT_CREL) else headers


def headers_of_file(data: Bytes, name: str) -> Headers:
    """Read the headers of a file that stands alone."""
    return read_headers(data, np.zeros(1, np.int64), np.array([len(data)]), [name])


def is_bad_alignment(align: Column) -> Mask:
    """Flag the values that are neither 0 nor a power of two up to the limit."""
    is_bad: Mask = (align & (align - align.dtype.type(1)) != 0) | (align.view(np.uint64) > MAX_ALIGNMENT)
    return is_bad


def _with_crel_decoded(headers: Headers) -> Headers:
    """Append the compact relocations to a copy of the buffer as RELA records, so that no reader meets them."""
    from objsmith.elf.crel import decode_crel

    def refuse(is_bad: Mask, what: str) -> None:
        headers.refuse(is_bad, lambda _: f"its SHT_CREL relocations {what}", rows)

    rows = where(headers.type == elf.SHT_CREL)
    records, counts = decode_crel(headers.data, headers.position[rows], headers.size[rows], refuse)
    headers.type[rows], headers.size[rows] = elf.SHT_RELA, counts * records.itemsize
    headers.position[rows] = len(headers.data) + bounds_of(headers.size[rows])[:-1]
    return replace(headers, data=np.concatenate([headers.data, records.view(np.uint8)]))


def _read_file_headers(data: Bytes, starts: Ints, sizes: Ints, names: Sequence[str]) -> Column:
    is_bad = sizes < FILE_HEADER.itemsize
    if not np.count_nonzero(is_bad):
        files = gather(data, starts, FILE_HEADER)
        is_bad = files.view(np.uint64)[:: FILE_HEADER.itemsize // 8] & np.uint64(0xFFFF_FFFF_FFFF) != elf.IDENT
    for file in where(is_bad)[:1].tolist():
        head = data[starts[file] : starts[file] + min(sizes[file], FILE_HEADER.itemsize)]
        raise FormatError(not_elf(names[file], head.tobytes()))
    return files

"""Reading, writing and copying at many byte offsets of a buffer at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, bounds_of, group_rows, where

# From this size on, one slice copy a range is cheaper than array indexing.
_LARGE_RANGE = 1024
# Array indexing has a fixed cost for each size class, worth about this many slice copies in all.
_FEW_RANGES = 256
_FEW_TABLES = 16  # up to this many, it is quicker for Python to join them
# From this size on, it pays to copy with NumPy, which lets other threads run meanwhile.
_SHARED_RANGE = 1 << 15
_HUGE_BYTES = 1 << 22  # from this size on, NumPy asks for huge pages, which saves a page fault for every 4 KiB
_BYTE = np.dtype(np.uint8)
_CACHE_BYTES = 1 << 18
_LOG2 = np.array([max(size, 1).bit_length() - 1 for size in range(_LARGE_RANGE)], np.uint8)


def as_bytes(data: Any) -> Bytes:
    """View any contiguous buffer as an array of bytes."""
    return np.frombuffer(data, _BYTE)


def at_every_byte(data: Bytes, dtype: Any) -> Column:
    """View `data` so that item i is the `dtype` value at byte i. Index it; `take` would copy it whole."""
    item = np.dtype(dtype)
    return np.ndarray((max(len(data) - item.itemsize + 1, 0),), item, data, 0, (1,))


def gather(data: Bytes, offsets: Ints, record: np.dtype[Any]) -> Column:
    """Return the records at `offsets`. Opaque items move twice as fast as structured ones."""
    return at_every_byte(data, f"V{record.itemsize}")[offsets].view(record)


def windows(data: Bytes, offsets: Ints, width: int) -> Bytes:
    """Return a matrix whose rows are the `width` bytes at each offset."""
    return at_every_byte(data, f"V{width}")[offsets].view(np.uint8).reshape(len(offsets), width)


def holds_byte(data: Bytes, byte: bytes) -> bool:
    """Tell whether a byte occurs. Python searches faster than NumPy compares, even if it must copy each piece."""
    return any(byte in data[start : start + _CACHE_BYTES].tobytes() for start in range(0, len(data), _CACHE_BYTES))


def copy_ranges(out: Bytes, out_starts: Ints, source: Bytes, source_starts: Ints, sizes: Ints) -> None:
    """Copy `sizes[i]` bytes from `source_starts[i]` to `out_starts[i]`; the targets must not overlap."""
    if len(sizes) > _FEW_RANGES:
        small = where((sizes < _LARGE_RANGE) & (sizes > 0))
        for log2, rows in group_rows(_LOG2[sizes[small]]):
            ranges = small[rows]
            _copy_by_both_ends(out, out_starts[ranges], source, source_starts[ranges], sizes[ranges], 1 << log2)
        large = where(sizes >= _LARGE_RANGE)
        out_starts, source_starts, sizes = out_starts[large], source_starts[large], sizes[large]
    target, origin = out.data, source.data
    for to, start, size in zip(out_starts.tolist(), source_starts.tolist(), sizes.tolist(), strict=True):
        if size < _SHARED_RANGE:
            target[to : to + size] = origin[start : start + size]
        else:
            out[to : to + size] = source[start : start + size]


def _copy_by_both_ends(out: Bytes, to: Ints, source: Bytes, starts: Ints, sizes: Ints, width: int) -> None:
    """A range of `width` to `2 * width` bytes is covered by its first and its last `width` bytes."""
    target, origin = at_every_byte(out, f"V{width}"), at_every_byte(source, f"V{width}")
    tails = sizes - width
    to_tails, start_tails = to + tails, starts + tails
    step = _CACHE_BYTES // width
    for first in range(0, len(sizes), step):
        part = slice(first, first + step)
        target[to[part]] = origin[starts[part]]
        target[to_tails[part]] = origin[start_tails[part]]


def join_ranges(source: Bytes, starts: Ints, sizes: Ints, padding: int = 0) -> tuple[Bytes, Ints]:
    """Return the ranges end to end, followed by `padding` zeros, and their bounds in the result."""
    bounds = bounds_of(sizes)
    joined = np.empty(bounds[-1] + padding, np.uint8)
    joined[bounds[-1] :] = 0
    copy_ranges(joined, bounds[:-1], source, starts, sizes)
    return joined, bounds


def join_buffers(pieces: Sequence[bytes | memoryview]) -> Bytes:
    """Return some buffers end to end. The result may be read-only."""
    if (size := sum(map(len, pieces))) < _HUGE_BYTES:
        return np.frombuffer(b"".join(pieces), _BYTE)
    joined, start = np.empty(size, np.uint8), 0
    memory = joined.data
    for piece in pieces:
        memory[start : (start := start + len(piece))] = piece
    return joined


def join_records(source: Bytes, starts: Ints, sizes: Ints, record: np.dtype[Any]) -> Column:
    """Return the records that fill some ranges, end to end. The result may be a view of `source`."""
    if len(starts) == 1:
        return np.frombuffer(source, record, sizes.item() // record.itemsize, starts.item())
    if len(starts) > _FEW_TABLES:
        return join_ranges(source, starts, sizes)[0].view(record)
    memory, pieces = source.data, []
    for start, size in zip(starts.tolist(), sizes.tolist()):  # noqa: B905
        pieces.append(memory[start : start + size])
    return np.frombuffer(b"".join(pieces), record)

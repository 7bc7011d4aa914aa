"""Column types, and idioms for ranges and groups of rows."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

# As `numpy.typing.NDArray`, whose module takes a while to import.
Ints = np.ndarray[Any, np.dtype[np.signedinteger[Any]]]
Mask = np.ndarray[Any, np.dtype[np.bool_]]
Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Column = np.ndarray[Any, np.dtype[Any]]

NONE = -1  # a row number that names no row
_FEW_SEARCHES = 1024  # for fewer, a binary search is quicker than any table


def where(mask: Column) -> Ints:
    """Return the rows at which `mask` is set."""
    return mask.nonzero()[0]


def first_set(mask: Mask) -> int:
    """Return the first row at which `mask` is set, or NONE. On a few rows it is several times as fast as NumPy."""
    return mask.tobytes().find(1)


def mask_of(rows: Ints, count: int) -> Mask:
    """Return `count` flags, set at `rows`."""
    mask = np.zeros(count, np.bool_)
    mask[rows] = True
    return mask


def columns_of(rows: Sequence[tuple[Any, ...]], *types: type) -> list[Column]:
    """Return the first fields of some tuples as columns, one for each of `types`."""
    return [np.fromiter(map(itemgetter(field), rows), kind, len(rows)) for field, kind in enumerate(types)]


def lookup(column: Column, rows: Ints, default: int) -> Column:
    """Return `column[rows]`, with `default` wherever the row is negative."""
    padded = np.empty(len(column) + 1, column.dtype)
    padded[0] = default
    padded[1:] = column
    return padded.take(rows + 1, mode="clip")


def bounds_of(sizes: Column) -> Ints:
    """Return where each of back-to-back ranges starts, and then where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=bounds[1:])
    return bounds


def locate(element: int, sizes: Ints) -> tuple[int, int]:
    """Return which of some back-to-back ranges holds an element, and the element's place in that range."""
    bounds = bounds_of(sizes)
    number = int(bounds.searchsorted(element, "right")) - 1
    return number, element - int(bounds[number])


def owners(sizes: Ints) -> Ints:
    """Return, for each element of back-to-back ranges, the number of its range."""
    return np.arange(len(sizes)).repeat(sizes)


def expand_ranges(starts: Ints, counts: Ints, step: int = 1) -> Ints:
    """Return `start, start + step, ...` (`count` values) for each range, end to end."""
    bounds = bounds_of(counts) * step
    values: Ints = (starts - bounds[:-1]).repeat(counts)
    values += np.arange(0, bounds[-1], step)
    return values


def run_starts(keys: Column) -> Mask:
    """Flag each row whose key differs from the one before it."""
    is_start = np.empty(len(keys), np.bool_)
    is_start[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
    return is_start


def distinct(values: Column) -> Column:
    """Return the sorted distinct values; several times as fast as `np.unique` on integers."""
    ordered = values.copy()
    ordered.sort()
    return ordered[run_starts(ordered)]


def is_among(values: Column, members: Column) -> Mask:
    """Flag the values that are in `members`. `np.isin` may import `numpy.ma`, which takes longer than a small link."""
    ordered = distinct(members)
    is_member: Mask = ordered.searchsorted(values) != ordered.searchsorted(values, "right")
    return is_member


def range_finder(starts: Ints, end: int) -> Callable[[Ints], Ints]:
    """Return a function from positions to the back-to-back ranges that hold them. `starts` rise strictly, from 0.

    It counts the set bits up to each position in a map of the starts: several times as fast as a search.
    """
    if len(starts) < _FEW_SEARCHES:
        return lambda positions: starts.searchsorted(positions, "right") - 1
    words = np.zeros((end >> 6) + 1, np.uint64)
    np.add.at(words, starts >> 6, np.uint64(1) << (starts & 63).view(np.uint64))
    last_before = bounds_of(np.bitwise_count(words)) - 1

    def find(positions: Ints) -> Ints:
        word = positions >> 6
        numbers: Ints = last_before.take(word)
        numbers += np.bitwise_count(words.take(word) << (~positions & 63).view(np.uint64))
        return numbers

    return find


def next_zeros(data: Bytes, positions: Ints) -> Ints:
    """Return where the first zero byte is, at or after each position. `data` must end with one.

    It keeps a bit for each byte, finds the first 64-bit word with one set, and counts that word's trailing zeros.
    """
    if len(data) + 64 * len(positions) < 64 * _FEW_SEARCHES:
        zeros = where(data == 0)
        return zeros[zeros.searchsorted(positions)]
    words = np.zeros((len(data) >> 6) + 2, "<u8")
    for start in range(0, len(data), 1 << 18):  # a mask of this size stays in the cache
        bits = np.packbits(data[start : start + (1 << 18)] == 0, bitorder="little")
        words.view(np.uint8)[start >> 3 :][: len(bits)] = bits
    index, shift = positions >> 6, (positions & 63).astype(np.uint64)
    word = words.take(index) >> shift << shift
    later, has_zero = where(word == 0), words != 0
    index[later] = where(has_zero).take(has_zero.cumsum().take(index[later]))
    word[later] = words.take(index[later])
    found: Ints = index << 6 | np.bitwise_count(~word & word - np.uint64(1))
    return found


def stable_order(keys: Column) -> Ints:
    """Return the rows by rising key, ties in row order. Keys lie in [0, 2**31)."""
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def group_rows(keys: Column) -> list[tuple[int, Ints]]:
    """Return each distinct key with its rows, both rising. Keys lie in [0, 2**31)."""
    if len(keys) and not np.count_nonzero(keys != keys[0]):
        return [(keys.item(0), np.arange(len(keys)))]
    order = keys.argsort(kind="stable") if keys.itemsize <= 2 else stable_order(keys)
    ordered = keys[order]
    starts = where(run_starts(ordered))
    edges = [*starts.tolist(), len(keys)]
    return [(key, order[edges[run] : edges[run + 1]]) for run, key in enumerate(ordered[starts].tolist())]


def first_of_group(group_of_row: Ints, rows: Ints, group_count: int) -> Ints:
    """Return for each group the lowest of `rows` in it, or NONE. The two arrays run in step."""
    first = np.full(group_count, NONE, np.int64)
    # As an unsigned number, NONE is the highest.
    np.minimum.at(first.view(np.uint64), group_of_row, rows.astype(np.uint64))
    return first


def aligned_starts(sizes: Ints, alignments: Ints) -> Ints:
    """Lay out items from offset 0, each at the next multiple of its power-of-two alignment.

    The distance between two items that both have some alignment is a multiple of it, so padding
    can be settled one alignment at a time, from the lowest. Between neighbours that both have it, that is done first.
    """
    strides = sizes.astype(np.int64)
    strides[:-1] += -strides[:-1] & (np.minimum(alignments[:-1], alignments[1:]) - 1)
    needed = int(np.bitwise_or.reduce(alignments)) & ~1
    while needed:
        alignment = needed & -needed
        needed ^= alignment
        is_head = alignments >= alignment
        is_head[1:] &= ~is_head[:-1]
        is_head[0] = True
        heads = where(is_head)
        strides[heads[1:] - 1] += -np.add.reduceat(strides, heads)[:-1] & (alignment - 1)
    return bounds_of(strides)[:-1]

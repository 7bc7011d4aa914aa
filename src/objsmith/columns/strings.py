"""A column of byte strings, hashed and deduplicated in bulk."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from objsmith.columns.arrays import (
    NONE,
    Bytes,
    Column,
    Ints,
    Mask,
    bounds_of,
    distinct,
    expand_ranges,
    group_rows,
    next_zeros,
    run_starts,
    where,
)
from objsmith.columns.buffers import as_bytes, holds_byte, join_ranges, windows
from objsmith.frozen import Frozen

Hashes = np.ndarray[Any, np.dtype[np.uint64]]

PADDING = 256  # readable bytes that must follow the last string
_CACHE_BYTES = 1 << 18
_BLOCK_ROWS = 1 << 15  # temporary columns of this length stay in the cache, and cause no page faults
_WIDTH_STEP = 32


class Strings(Frozen):
    """Byte strings as ranges of one buffer. They may overlap, as names that share a suffix do."""

    data: Bytes  # ends with PADDING bytes that belong to no string
    start: Ints
    length: Ints

    @classmethod
    def of(cls, items: Sequence[bytes]) -> "Strings":
        """Make a column of Python strings; each is followed by a NUL in `data`."""
        length = np.fromiter(map(len, items), np.int64, len(items))
        return cls(as_bytes(b"\0".join([*items, bytes(PADDING)])), bounds_of(length + 1)[:-1], length)

    @classmethod
    def terminated(cls, data: Bytes, start: Ints) -> "Strings":
        """Make a column of the NUL-terminated strings at `start`; `data` ends with PADDING zeros."""
        return cls(data, start, next_zeros(data, start) - start)

    @classmethod
    def concatenate(cls, parts: Sequence["Strings"]) -> "Strings":
        """Join columns end to end."""
        bases = bounds_of(np.array([len(part.data) for part in parts])).tolist()
        return cls(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.start + base for part, base in zip(parts, bases, strict=False)]),
            np.concatenate([part.length for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, row: int) -> bytes:
        start = self.start[row]
        return self.data[start : start + self.length[row]].tobytes()

    def tolist(self) -> list[bytes]:
        """Return the strings as Python objects."""
        data = self.data.data
        ranges = zip(self.start.tolist(), (self.start + self.length).tolist(), strict=True)
        return [data[start:end].tobytes() for start, end in ranges]

    def decoded(self) -> list[str]:
        """Return the strings, which hold no NUL, as `binary.decode_name` would give each."""
        return self.to_table()[0].tobytes().decode("utf-8", "surrogateescape").split("\0")[:-1]

    def take(self, rows: Ints | slice) -> "Strings":
        """Return some rows, sharing the buffer."""
        return Strings(self.data, self.start[rows], self.length[rows])

    def holding(self, byte: bytes) -> Ints:
        """Return the rows of the strings that have a byte anywhere after their first. It is quick if none has."""
        if not holds_byte(self.data, byte):
            return self.start[:0]
        marks = where(self.data == ord(byte))
        return where(marks.searchsorted(self.start + 1) < marks.searchsorted(self.start + self.length))

    def to_table(self) -> tuple[Bytes, Ints]:
        """Return the strings end to end, each followed by a NUL, and where each starts."""
        table, bounds = join_ranges(self.data, self.start, self.length + 1)
        table[bounds[1:] - 1] = 0
        return table, bounds[:-1]

    def padded(self, rows: Ints, width: int) -> Column:
        """Return a matrix of words: one of `rows` a line, filled up with zeros to `width` bytes."""
        matrix = windows(self.data, self.start[rows], width).view(np.uint64)
        matrix &= windows(_ones_then_zeros(width), width - self.length[rows], width).view(np.uint64)
        return matrix


def may_exceed(table: bytes | memoryview, length: int) -> bool:
    """Tell whether a table of NUL-terminated strings may have one that is longer than `length`."""
    if len(table) <= length:
        return False
    # Such a string would fill at least one of these blocks.
    return bool(np.count_nonzero(np.minimum.reduceat(as_bytes(table), np.arange(0, len(table), length // 2))))


def width_classes(length: Ints) -> Iterator[tuple[Ints, int]]:
    """Split rows into cache-sized batches, each with a width to pad its strings to."""
    for first in range(0, len(length), _BLOCK_ROWS):
        block = length[first : first + _BLOCK_ROWS]
        longest = int(np.maximum.reduce(block))
        if longest <= PADDING and longest * len(block) <= _CACHE_BYTES:
            yield np.arange(first, first + len(block)), min((longest + 8) & ~7, PADDING)
            continue
        steps = (block + (_WIDTH_STEP - 1)) // _WIDTH_STEP
        steps += -steps & ((steps > 4) * 3)  # long strings are rare, so they share wider classes
        for step_count, rows in group_rows(steps.astype(np.uint8) if longest < 4096 else steps):
            width = max(step_count * _WIDTH_STEP, 8)
            batch = max(_CACHE_BYTES // width, 1)
            for start in range(0, len(rows), batch):
                yield rows[start : start + batch] + first, width


def hash_strings(strings: Strings) -> Hashes:
    """Return a hash of each string. Its high bits are the good ones, and equal hashes prove nothing."""
    hashes = strings.length.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for rows, width in width_classes(strings.length):
        hashes[rows] += strings.padded(rows, width) @ _multipliers(width // 8)
    return hashes


def intern(strings: Strings, hashes: Hashes) -> tuple[Ints, Ints]:
    """Number distinct strings by first appearance. Return each row's number and each number's first row."""
    index = StringIndex.of(strings, hashes)
    heads = where(run_starts(index.packed & ~index.row_mask))
    if len(heads) == len(strings):
        return heads, heads
    order = np.bitwise_and(index.packed, index.row_mask, out=index.packed).view(np.int64)
    first = order.take(heads)
    leader = np.empty_like(order)  # by row: the first row with the same hash
    leader[order] = first.repeat(np.append(heads[1:], len(order)) - heads)

    first_with_text: dict[bytes, int] = {}  # for strings that only share their hash with their leader
    for start in range(0, len(leader), _BLOCK_ROWS):
        block = leader[start : start + _BLOCK_ROWS]
        rows = start + where(block != np.arange(start, start + len(block)))
        for row in rows[differ(strings.take(rows), strings.take(leader[rows]))].tolist():
            leader[row] = first_with_text.setdefault(strings[row], row)
    first = np.sort(np.concatenate([first, np.array([*first_with_text.values()], np.int64)]))
    order[first] = np.arange(len(first))  # `order` is done with, so reuse it: from a first row to its number
    return order.take(leader), first


class StringIndex(Frozen):
    """Strings sorted by hash, for looking up many at once."""

    strings: Strings
    packed: Hashes  # rising; the high bits of a hash, then the row
    row_mask: np.uint64

    @classmethod
    def of(cls, strings: Strings, hashes: Hashes) -> "StringIndex":
        """Index `strings`, whose hashes are given."""
        row_mask = np.uint64((1 << len(strings).bit_length()) - 1)
        packed = hashes & ~row_mask
        packed |= np.arange(len(strings), dtype=np.uint64)
        packed.sort()
        return cls(strings, packed, row_mask)

    def candidates(self, hashes: Hashes) -> Ints:
        """Return the rows, rising, whose strings may have one of `hashes`."""
        low = self.packed.searchsorted(hashes & ~self.row_mask)
        rows = self.packed.take(expand_ranges(low, self.packed.searchsorted(hashes | self.row_mask, "right") - low))
        return distinct((rows & self.row_mask).view(np.int64))

    def find(self, needles: Strings, hashes: Hashes) -> Ints:
        """Return the first row that equals each needle, or NONE."""
        found = np.full(len(needles), NONE)
        if not len(self.packed) or not len(needles):
            return found
        wanted = hashes & ~self.row_mask
        pending = wanted.argsort()  # searches in rising order stay in the cache
        place = self.packed.searchsorted(wanted[pending])
        while len(pending):
            rows = self.packed.take(place, mode="clip") ^ wanted[pending]
            hits = where((rows <= self.row_mask) & (place < len(self.packed)))
            if not len(hits):
                break
            pending, place, candidates = pending[hits], place[hits], rows[hits].view(np.int64)
            is_other = differ(needles.take(pending), self.strings.take(candidates))
            found[pending] = np.where(is_other, NONE, candidates)
            pending, place = pending[is_other], place[is_other] + 1
        return found


def differ(left: Strings, right: Strings) -> Mask:
    """Flag the rows at which two columns of one length hold different strings."""
    differs: Mask = left.length != right.length
    length = np.minimum(left.length, right.length)
    for rows, width in width_classes(length):
        difference = windows(left.data, left.start[rows], width).view(np.uint64)
        difference ^= windows(right.data, right.start[rows], width).view(np.uint64)
        difference &= windows(_ones_then_zeros(width), width - length[rows], width).view(np.uint64)
        if np.count_nonzero(difference):
            differs[rows] |= difference.any(axis=1)
    return differs


def _ones_then_zeros(width: int) -> Bytes:
    return as_bytes(b"\xff" * width + bytes(width))


def _multipliers(count: int) -> Column:
    return _odd_random_words(max(count - 1, 255).bit_length())[:count]


@cache
def _odd_random_words(log2_count: int) -> Column:
    words = np.arange(1, (1 << log2_count) + 1, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words *= np.uint64(multiplier)
        words ^= words >> np.uint64(29)
    return words | np.uint64(1)

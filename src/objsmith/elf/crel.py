"""SHT_CREL, the compact form of relocations that `clang -Wa,--crel` writes.

A table is all LEB128 numbers. The first holds the count of entries, a flag for addends, and a shift for offsets.
Each entry is then the step to its offset, with three flags below it that say which steps follow: to its symbol,
its type and its addend.
"""

from collections.abc import Callable

import numpy as np

from objsmith.binary import MAX_LEB128_BYTES
from objsmith.columns.arrays import Bytes, Column, Ints, Mask, bounds_of, expand_ranges, where
from objsmith.columns.buffers import join_ranges
from objsmith.elf.records import RELA

_HAS_ADDENDS, _FLAG_BITS = 4, 3


def decode_crel(data: Bytes, positions: Ints, sizes: Ints, refuse: Callable[[Mask, str], None]) -> tuple[Column, Ints]:
    """Return the tables' entries as RELA records, and how many each has. `refuse` gets a flag for each table."""
    refuse(sizes == 0, "are cut off")
    text, byte_bounds = join_ranges(data, positions, sizes)
    refuse(text[byte_bounds[1:] - 1] >= 0x80, "are cut off")
    unsigned, signed, starts = _numbers(text)
    bounds = starts.searchsorted(byte_bounds)
    head = unsigned[bounds[:-1]]
    refuse((head & _HAS_ADDENDS == 0) & (head >> _FLAG_BITS != 0), "have no addends")
    counts = (head >> _FLAG_BITS).view(np.int64)
    refuse(counts >= np.diff(bounds), "are cut off")

    following = np.arange(1, len(unsigned) + 1) + np.bitwise_count(unsigned & 7)
    entry, first = _walk(following, bounds[:-1] + 1, counts), bounds_of(counts)[:-1]
    limit = bounds[1:].repeat(counts)
    is_cut = (entry >= limit) | (following.take(entry, mode="clip") > limit)
    refuse(np.diff(bounds_of(is_cut)[bounds_of(counts)]) > 0, "are cut off")

    def sums(steps: Column) -> Ints:
        totals = bounds_of(steps.view(np.int64))
        return totals[1:] - totals[first].repeat(counts)

    records, flags = np.empty(len(entry), RELA), unsigned[entry]
    # A step backwards wraps around, in the bits that the flags leave.
    offset = sums(flags >> _FLAG_BITS) & (1 << 64 - _FLAG_BITS) - 1
    records["offset"] = offset << (head & 3).view(np.int64).repeat(counts)
    for bit, column in enumerate((records["symbol"], records["type"], records["addend"])):
        is_present = (flags >> bit & 1).view(np.int64)
        entry += is_present
        column[:] = sums(signed[entry] * is_present)
    return records, counts


def _numbers(text: Bytes) -> tuple[Column, Ints, Ints]:
    """Return the low 64 bits of each LEB128 number, read both ways, and where it starts."""
    ends = where(text < 0x80) + 1
    starts = np.concatenate([[0], ends[:-1]])
    value, rows = np.zeros(len(ends), np.uint64), np.arange(len(ends))
    for byte in range(MAX_LEB128_BYTES):
        value[rows] |= (text[starts[rows] + byte] & 0x7F).astype(np.uint64) << 7 * byte
        rows = rows[starts[rows] + byte + 1 < ends[rows]]
    spare = np.maximum(64 - 7 * (ends - starts), 0)
    return value, value.view(np.int64) << spare >> spare, starts


def _walk(following: Ints, starts: Ints, counts: Ints) -> Ints:
    """Return the first `counts[i]` nodes of the path from each start. Each round doubles the length of a jump."""
    jump = np.minimum(np.append(following, len(following)), len(following))
    node, distance = starts.repeat(counts), expand_ranges(np.zeros_like(counts), counts)
    for bit in range(int(distance.max(initial=0)).bit_length()):
        rows = where(distance >> bit & 1)
        node[rows], jump = jump[node[rows]], jump[jump]
    return node

"""The hash tables by which a dynamic linker finds dynamic symbols."""

from functools import cache

import numpy as np

from objsmith.columns.arrays import Column, Ints, run_starts, stable_order
from objsmith.columns.strings import Strings, width_classes
from objsmith.elf.versions import sysv_hash, sysv_hash_step

_BLOOM_SHIFT = 26
_BLOOM_BITS_A_SYMBOL = 12
_FEW_NAMES = 24  # the SysV hash takes a step for each byte; NumPy pays only if it steps this many names at once
_INVERSE_OF_33 = pow(33, -1, 1 << 32)


def gnu_hashes(names: Strings) -> Ints:
    """Return `h = h * 33 + byte` from 5381, as 33**length * (5381 + the sum of byte[i] / 33**(i + 1))."""
    hashes = np.zeros(len(names), np.uint32)
    for rows, width in width_classes(names.length):
        size = 1 << width.bit_length()
        sums = names.padded(rows, width).view(np.uint8).astype(np.uint32) @ _powers(_INVERSE_OF_33, size)[1 : width + 1]
        hashes[rows] = (sums + np.uint32(5381)) * _powers(33, size)[names.length[rows]]
    return hashes.astype(np.int64)


def gnu_bucket_count(symbol_count: int) -> int:
    """Return the number of buckets; `.dynsym` must be sorted by hash modulo this."""
    return symbol_count // 4 | 1


def gnu_hash_table(hashes: Ints, first_index: int) -> bytes:
    """Return `.gnu.hash` for the symbols from `first_index` on."""
    bucket_count = gnu_bucket_count(len(hashes))
    bloom = np.zeros(1 << (len(hashes) * _BLOOM_BITS_A_SYMBOL // 64).bit_length(), "<i8")
    np.bitwise_or.at(bloom, hashes >> 6 & len(bloom) - 1, 1 << (hashes & 63) | 1 << (hashes >> _BLOOM_SHIFT & 63))
    bucket = hashes % bucket_count
    is_first = run_starts(bucket)
    buckets = np.zeros(bucket_count, "<u4")
    buckets[bucket[is_first]] = first_index + is_first.nonzero()[0]
    chains = hashes | 1  # the low bit ends a chain
    chains[:-1] ^= ~is_first[1:]
    header = np.array([bucket_count, first_index, len(bloom), _BLOOM_SHIFT], "<u4")
    return b"".join(part.tobytes() for part in (header, bloom, buckets, chains.astype("<u4")))


def sysv_hash_table(names: Strings) -> bytes:
    """Return `.hash` for the symbols after the null one."""
    hashes = np.zeros(len(names), np.int64)
    for rows, width in width_classes(names.length):
        if len(rows) < _FEW_NAMES:
            hashes[rows] = list(map(sysv_hash, names.take(rows).tolist()))
            continue
        state = np.zeros(len(rows), np.int64)
        for column in names.padded(rows, width).view(np.uint8).T[: names.length[rows].max()]:
            state = np.where(column, sysv_hash_step(state, column), state)
        hashes[rows] = state
    bucket_count = len(names) // 2 | 1
    order = stable_order(hashes % bucket_count)
    bucket, index = hashes[order] % bucket_count, order + 1
    is_first = run_starts(bucket)
    buckets, chains = np.zeros(bucket_count, "<u4"), np.zeros(len(names) + 1, "<u4")
    buckets[bucket[is_first]] = index[is_first]
    chains[index[:-1]] = index[1:] * ~is_first[1:]
    return b"".join(part.tobytes() for part in (np.array([bucket_count, len(chains)], "<u4"), buckets, chains))


@cache
def _powers(base: int, count: int) -> Column:
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return factors.cumprod(dtype=np.uint32)

"""Number the values of a column that holds few distinct ones, without sorting it."""

import numpy as np

from objsmith.columns.arrays import Ints, where

_MAX_TABLE_BITS = 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def factorize(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values, in no set order, and each row's position among them."""
    values = values.astype(np.int64, copy=False)
    if not len(values):
        return values, values
    bits = min(len(values).bit_length() + 5, _MAX_TABLE_BITS)
    hashes = values.view(np.uint64) * _MULTIPLIER
    hashes >>= np.uint64(64 - bits)
    slots = hashes.view(np.int64)
    table = np.zeros(1 << bits, np.int64)
    table[slots] = values
    # Only slot 0 can hold the value 0.
    is_used = table != 0
    is_used[0] = is_used[0] or not values.all()
    used = where(is_used)
    found = table[used]
    table[used] = np.arange(len(used))
    positions = table.take(slots)
    evicted = where(found.take(positions) != values)
    if len(evicted):
        others, other_positions = np.unique(values[evicted], return_inverse=True)
        positions[evicted] = other_positions + len(found)
        found = np.concatenate([found, others])
    return found, positions

"""LEB128 numbers, a column at a time."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, where


def uleb128_sizes(values: Column) -> Ints:
    """Return how many bytes each value takes. Values are not negative."""
    sizes = np.ones(len(values), np.int64)
    for shift in range(7, int(values.max(initial=0)).bit_length(), 7):
        sizes += values >= 1 << shift
    return sizes


def sleb128_sizes(values: Ints) -> Ints:
    """Return how many bytes each signed value takes."""
    wide = values.astype(np.int64, copy=False)
    magnitudes = (wide ^ (wide >> 63)).view(np.uint64)
    return uleb128_sizes(magnitudes << np.uint64(1))


def put_leb128(out: Bytes, starts: Ints, values: Column, sizes: Ints) -> None:
    """Write each value at its start, in `sizes` bytes. A signed column shifts its sign in."""
    while len(values):
        out[starts] = values.astype(np.uint8) & 0x7F
        longer = where(sizes > 1)
        if not len(longer):
            break
        starts = starts.take(longer)
        out[starts] |= 0x80
        starts, values, sizes = starts + 1, values.take(longer) >> 7, sizes.take(longer) - 1


def get_uleb128(data: Bytes, last_bytes: Ints, sizes: Ints, longest: int) -> Ints:
    """Return the numbers of `sizes` bytes that end at `last_bytes`. Sizes are at most `longest`, up to 9."""
    values = data.take(last_bytes).astype(np.int64)
    for back in range(1, longest):
        longer = where(sizes > back)
        values[longer] = values.take(longer) << 7 | data.take(last_bytes.take(longer) - back) & 0x7F
    return values

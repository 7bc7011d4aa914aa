"""Split bytes into items of varying size, given the size that an item would have at each byte."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints

_BYTES_A_DOUBLING = 500  # from this size on, and at each double of it, one more doubling pays
_MAX_DOUBLINGS = 4


def chase(sizes: Bytes, stops: Ints) -> Ints:
    """Return where items start, and then the end. `stops` rise from 0 to the end; no item runs over one.

    Each start depends on the one before it, which NumPy cannot follow. So it makes links that skip 2, 4, 8...
    items; Python follows only the longest, and the starts between are filled in from the shorter ones.
    """
    end = len(sizes)
    # Small links stay in the processor's cache.
    kind = np.min_scalar_type(end + 255) if end >= _BYTES_A_DOUBLING else np.dtype(np.int64)
    following: Column = np.arange(end + 1, dtype=kind)
    links = following[:-1]
    links += sizes
    np.minimum(links, stops[1:].astype(kind).repeat(stops[1:] - stops[:-1]), out=links)
    shorter = []
    for _ in range(min((end // _BYTES_A_DOUBLING).bit_length(), _MAX_DOUBLINGS)):
        shorter.append(following)
        following = following.take(following, mode="wrap")
    link, position, found = following.data, 0, [0]
    while position < end:
        position = link[position]
        found.append(position)
    start = np.array(found)
    for following in reversed(shorter):
        start = start.repeat(2)
        start[1::2] = following.take(start[::2], mode="wrap")
    return start[: start.searchsorted(end) + 1] if shorter else start

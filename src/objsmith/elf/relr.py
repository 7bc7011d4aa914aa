"""SHT_RELR: relative relocations, packed as addresses and bitmaps."""

import numpy as np

from objsmith.columns.arrays import Ints, bounds_of, distinct, run_starts

_WORDS_IN_BITMAP = 63
EMPTY_BITMAP = 1


def pack_relative(places: Ints) -> Ints:
    """Encode aligned addresses as RELR: an address, then odd words whose other bits mark the words after it."""
    word = distinct(places) >> 3
    is_address = np.ones(len(word), np.bool_)
    is_address[1:] = word[1:] - word[:-1] > _WORDS_IN_BITMAP
    run = is_address.cumsum() - 1
    bitmap, bit = np.divmod(word - word[is_address][run] - 1, _WORDS_IN_BITMAP)  # an address counts as bitmap -1
    entry = bounds_of(is_address | run_starts(bitmap))[1:] - 1
    entries = np.zeros(entry[-1] + 1 if len(entry) else 0, np.int64)
    np.bitwise_or.at(entries, entry, np.where(is_address, word << 3, 2 << bit | EMPTY_BITMAP))
    return entries

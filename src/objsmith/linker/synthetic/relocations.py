"""Relocations for the loader: `.rela.dyn`, and the packed relative ones of `.relr.dyn`."""

import numpy as np

from objsmith.columns.arrays import Column, Ints, bounds_of, distinct, run_starts
from objsmith.elf.records import RELA

_WORDS_IN_BITMAP = 63
EMPTY_BITMAP = 1


def rela_records(places: Ints, number: Ints | int, symbols: Ints | int, addends: Ints | int) -> Column:
    """Return one record for each place."""
    records = np.empty(len(places), RELA)
    records["offset"], records["type"], records["symbol"], records["addend"] = (
        places,
        number,
        symbols,
        addends,
    )
    return records


def pack_relative(places: Ints) -> Ints:
    """Encode aligned addresses as RELR: an address, then odd words whose other bits mark the words after it."""
    word = distinct(places) >> 3
    is_address = np.ones(len(word), np.bool_)
    is_address[1:] = word[1:] - word[:-1] > _WORDS_IN_BITMAP
    run = is_address.cumsum() - 1
    bitmap, bit = np.divmod(word - word[is_address][run] - 1, _WORDS_IN_BITMAP)  # an address is its run's bitmap -1
    entry = bounds_of(is_address | run_starts(bitmap))[1:] - 1
    entries = np.zeros(entry[-1] + 1 if len(entry) else 0, np.int64)
    np.bitwise_or.at(entries, entry, np.where(is_address, word << 3, 2 << bit | EMPTY_BITMAP))
    return entries

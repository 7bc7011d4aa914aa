"""Find where exceptions lead, from the call-site tables of functions: from a call to its *landing pad*."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.columns.arrays import Ints, expand_ranges, mask_of, owners, where
from objsmith.dwarf.lsda import CallSite

# By function that has an LSDA: its call sites, or None if they cannot be read.
Handlers = Mapping[int, Sequence[CallSite] | None]


class Throws(NamedTuple):
    """The edges along which exceptions go."""

    source: Ints  # rising rows
    landing_pad: Ints  # by source: a row
    unknown: list[int]  # the functions in which they may go elsewhere


def find_throws(code: Instructions, handlers: Handlers) -> Throws:
    """Return the edges from each call in a call site; in one without a call, from its first instruction."""
    table = [(function, *site) for function in sorted(handlers) for site in handlers[function] or ()]
    function, *offsets = np.array(table, np.int64).reshape(-1, 4).T
    position = code.bounds[function] + offsets
    start, end, landing_pad = code.start.searchsorted(position)
    misfits = function[(code.start[landing_pad] != position[2]) | (start == end)]
    fits = ~mask_of(misfits, len(code.origin))[function]
    start, end, landing_pad = start[fits], end[fits], landing_pad[fits]
    calls = where(code.is_call(slice(None)))
    first, stop = calls.searchsorted([start, end])
    source = np.concatenate([calls[expand_ranges(first, stop - first)], start[first == stop]])
    landing_pad = np.concatenate([landing_pad[owners(stop - first)], landing_pad[first == stop]])
    order = source.argsort()
    unknown = [function for function, sites in handlers.items() if sites is None]
    return Throws(source[order], landing_pad[order], unknown + misfits.tolist())

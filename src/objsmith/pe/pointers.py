"""The addresses in an image that change when it is loaded."""

import numpy as np

from objsmith.coff import image_records as pe
from objsmith.columns.arrays import Bytes, Ints, bounds_of, expand_ranges, run_starts, where
from objsmith.columns.buffers import as_bytes
from objsmith.pe.headers import PAGE_SIZE

# Pointers that stand in for the slots of `__imp_X`, where the objects define X themselves.
LOCAL_SLOTS = b".rdata$objsmith.slots"
# For tools/windows/imported_pointers.c: three words for each pointer to a DLL's variable.
PATCHES, PATCH_SIZE = b".rdata$objsmith.patches", 12

_BLOCK_HEADER = 4  # in 16-bit words: the page's RVA, and the block's size


def encode_base_relocations(places: Ints) -> Bytes:
    """Return the `.reloc` section, which tells Windows to adjust the 64-bit addresses at `places`.

    It has a block for each page: a header, and then for each place a type and an offset in 16 bits.
    """
    places = np.sort(places)
    heads = where(run_starts(places // PAGE_SIZE))
    counts = np.diff(heads, append=len(places))
    bounds = bounds_of(_BLOCK_HEADER + counts + counts % 2)  # a block is padded to 4 bytes
    words = np.zeros(bounds[-1], "<u2")
    words[expand_ranges(bounds[:-1] + _BLOCK_HEADER, counts)] = pe.IMAGE_REL_BASED_DIR64 << 12 | places % PAGE_SIZE
    pairs = words.view("<u4")
    pairs[bounds[:-1] // 2] = places[heads] & -PAGE_SIZE
    pairs[bounds[:-1] // 2 + 1] = 2 * (bounds[1:] - bounds[:-1])
    return as_bytes(words)

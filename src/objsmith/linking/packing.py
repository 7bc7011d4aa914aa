"""Pack input sections into output sections, each at the next multiple of its alignment."""

import numpy as np

from objsmith.columns.arrays import Ints, aligned_starts
from objsmith.errors import Diagnostic, LinkError

ADDRESS_LIMIT = 1 << 47  # of a process on both machines


def pack_runs(size: Ints, align: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """Return each section's offset in its output, and each output's size.

    Output n holds the sections from `bounds[n]` to `bounds[n + 1]`, at least one.
    """
    if size.sum(dtype=np.float64) >= ADDRESS_LIMIT:
        raise too_large()
    align = align.copy()
    align[bounds[:-1]] = np.maximum.reduceat(align, bounds[:-1])  # each output starts at a multiple of its largest
    offset, last = aligned_starts(size, align), bounds[1:] - 1
    offset -= offset[bounds[:-1]].repeat(bounds[1:] - bounds[:-1])
    return offset, offset[last] + size[last]


def too_large() -> LinkError:
    """Return the error for an image that no address space holds."""
    what = "the output would pass the end of the address space"
    return LinkError(Diagnostic("", what, "make its data smaller, or start it lower", code="limit"))

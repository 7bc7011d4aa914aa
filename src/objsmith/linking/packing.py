"""Pack input sections into output sections, each at the next multiple of its alignment."""

import numpy as np

from objsmith.columns.arrays import Ints, aligned_starts, bounds_of, stable_order, where
from objsmith.errors import Diagnostic, LinkError

ADDRESS_LIMIT = 1 << 47  # of a process on both machines


def pack_sections(output: Ints, size: Ints, align: Ints, output_count: int) -> tuple[Ints, Ints, Ints]:
    """Pack sections into the outputs that `output` numbers, keeping their order within each.

    Return each section's offset in its output, each output's size, and each output's alignment.
    """
    order, counts = stable_order(output), np.bincount(output, minlength=output_count)
    used = where(counts)
    bounds, ordered_align = bounds_of(counts[used]), align.take(order)
    offset, output_size, output_align = np.empty_like(order), np.zeros_like(counts), np.ones_like(counts)
    ordered_align[bounds[:-1]] = output_align[used] = np.maximum.reduceat(ordered_align, bounds[:-1])
    offset[order], output_size[used] = pack_runs(size.take(order), ordered_align, bounds)
    return offset, output_size, output_align


def pack_runs(size: Ints, align: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """As `pack_sections`, for sections that are already sorted by output. Return the offsets and the outputs' sizes.

    Output n holds the sections from `bounds[n]` to `bounds[n + 1]`, at least one. The first of them must
    carry the alignment of the whole output.
    """
    if size.sum(dtype=np.float64) >= ADDRESS_LIMIT:
        raise too_large()
    offset, last = aligned_starts(size, align), bounds[1:] - 1
    offset -= offset[bounds[:-1]].repeat(bounds[1:] - bounds[:-1])
    return offset, offset[last] + size[last]


def too_large() -> LinkError:
    """Return the error for an image that no address space holds."""
    what = "the output would pass the end of the address space"
    return LinkError(Diagnostic("", what, "make its data smaller, or start it lower", code="limit"))

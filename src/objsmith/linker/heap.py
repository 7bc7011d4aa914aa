"""Make memory cheap for a large link."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_BLOCK = 30 << 20  # just under the largest size that glibc's allocator will serve from its heap
_WORTHWHILE = 4 << 20
_MOST_BLOCKS = 64


@contextmanager
def prepared_heap(input_bytes: int) -> Iterator[None]:
    """Give the allocator a stretch of huge pages to carve the link's many middle-sized arrays from.

    Page faults would otherwise take a third of a large link. NumPy asks for huge pages under any large
    array, and the request outlives the array; the block that is held keeps the stretch below it from
    going back to the system. No page is touched here, so with another allocator this does nothing.
    """
    held = None
    if input_bytes >= _WORTHWHILE:
        np.empty(_BLOCK, np.uint8)  # once a mapped block is freed, smaller ones come from the heap
        count = min(2 * input_bytes // _BLOCK + 2, _MOST_BLOCKS)
        held = [np.empty(_BLOCK - 4096, np.uint8) for _ in range(count)].pop()
    yield
    del held

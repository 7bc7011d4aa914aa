"""Size classes: the room that an incremental link gives each piece of the output, so that it can grow in place.

A class depends on the size alone, never on earlier links. That is why a relink can equal a cold link.
"""

from functools import lru_cache

import numpy as np

from objsmith.columns.arrays import Ints

# The smallest steps between classes. Archives are edited less often than objects, so they get less room.
MEMBER_STEP, OBJECT_STEP = 16, 256  # for one file's share of an output section
ARCHIVE_BATCH_STEP, OBJECT_BATCH_STEP = 256, 2048  # for one batch's share
SECTION_STEP = 512  # for a whole output section

_KEPT_BITS = 5  # so the room to spare is at most a sixteenth, and on average a fortieth


def least_batch_steps(has_objects: list[bool], symbol_count: int) -> tuple[int, ...]:
    """Return each batch's smallest step. A few objects in front of large archives get more: moving those is slow."""
    symbols_each = symbol_count // max(sum(has_objects), 1)
    step = max(OBJECT_BATCH_STEP, 1 << symbols_each.bit_length() >> _KEPT_BITS)
    return tuple(step if flag else ARCHIVE_BATCH_STEP for flag in has_objects)


def size_classes(sizes: Ints, least_steps: Ints) -> Ints:
    """Round sizes up to the next multiple of a step that grows with the size."""
    bit_lengths = np.frexp(sizes)[1].astype(np.int64)
    steps = np.maximum(1 << bit_lengths >> _KEPT_BITS, least_steps)
    classes: Ints = (sizes // steps + 1) * steps
    return classes


@lru_cache(maxsize=1024)
def size_class(size: int, least_step: int) -> int:
    """As `size_classes`, for one size."""
    return int(size_classes(np.array([size]), np.array([least_step]))[0])

"""Find the functions that store over a register which they have saved.

Stores to the stack are too many and too varied to be part of an outline. So each outline notes where its saved
registers lie at each step, and all stores are compared with that in bulk.
"""

from functools import lru_cache
from struct import Struct

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.frames import CACHE_SIZE, NO_AREA, Frame, Interpreter
from objsmith.code.inference import Inference
from objsmith.code.outlines import Outlines
from objsmith.columns.arrays import Ints, bounds_of, owners

_AREAS = Struct("=4q")  # start and end from the stack pointer, then from the frame pointer


@lru_cache(CACHE_SIZE)
def _areas(interpreter: Interpreter, frame: Frame | None) -> bytes:
    machine = interpreter.forms.machine
    if frame is None:
        return _AREAS.pack(*NO_AREA, *NO_AREA)
    return _AREAS.pack(*frame.save_area(machine.stack_pointer), *frame.save_area(machine.frame_pointer))


def save_areas(inference: Inference) -> bytes:
    """Return where the saved registers lie at each step."""
    interpreter, frames = inference.graph.interpreter, inference.frames
    return b"".join([_areas(interpreter, frames.get(node)) for node in inference.graph.outline.node])


def overwriting_saves(code: Instructions, outlines: Outlines, areas: list[bytes], number: Ints) -> Ints:
    """Return the function of each store into a save area. `number` picks a function's `areas`, which may be empty."""
    step = owners(np.diff(outlines.stores.searchsorted(outlines.row_of_step)))
    function = owners(np.diff(outlines.first_step))[step]
    counts = np.array([len(steps) for steps in areas]) // _AREAS.size
    is_known = counts[number[function]] > 0
    rows, function = outlines.stores[is_known], function[is_known]
    step = step[is_known] - outlines.first_step[function]
    base, scale, mask, size = code.forms.store.take(code.form[rows], axis=0).T
    table = np.frombuffer(b"".join(areas), np.int64).reshape(-1, 2)
    start, end = table.take(2 * (bounds_of(counts)[number[function]] + step) + base, axis=0).T
    offset = (code.operand[rows] & mask) * scale
    overwriting: Ints = function[(offset < end) & (offset > start - size)]
    return overwriting

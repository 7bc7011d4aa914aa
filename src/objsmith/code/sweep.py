"""Split a stretch of code into instructions, from its first byte to its last."""

from typing import NamedTuple

import numpy as np

from objsmith.code.chasing import chase
from objsmith.code.forms import UNKNOWN_FORM, Forms
from objsmith.columns.arrays import Bytes, Ints, where

PADDING = 32  # bytes that must follow the code, since reads of whole words pass its end


class Swept(NamedTuple):
    """Instructions, as columns."""

    start: Ints  # with one more entry: where the last one ends
    layout: Ints
    form: Ints
    operand: Ints  # the first field's low 32 bits, with its sign


def sweep(forms: Forms, code: Bytes, stops: Ints) -> Swept:
    """Decode `code` up to the last of `stops`, which rise from 0. One that runs over a stop is cut, and unknown."""
    machine, size = forms.machine, int(stops[-1])
    layouts, layout = machine.layouts, machine.find_layouts(code, size)
    cut = None
    if machine.fixed_size:
        start = np.arange(0, size + 1, machine.fixed_size)
        words = code[:size].view("<i4")
        layout = layout.astype(np.int64)
        key, operand = words.astype(np.int64), words.copy()
    else:
        start = chase(layouts.size.take(layout, mode="wrap"), stops)
        first = start[:-1]
        layout = layout.take(first, mode="wrap").astype(np.int64)
        key = np.ndarray((size + 16,), "<i8", code, 0, (1,))[first + layouts.key_offset.take(layout, mode="wrap")]
        operand = np.ndarray((size + 16,), "<i4", code, 0, (1,))[first + layouts.field_offset.take(layout, mode="wrap")]
        cut = where(start[1:] - first != layouts.size.take(layout, mode="wrap"))
    key |= layouts.key_filler.take(layout, mode="wrap")
    operand <<= layouts.left_shift.take(layout, mode="wrap")
    operand >>= layouts.right_shift.take(layout, mode="wrap")
    form = forms.numbers(key)
    if cut is not None and len(cut):
        form[cut], layout[cut] = UNKNOWN_FORM, 0
    return Swept(start, layout, form, operand)

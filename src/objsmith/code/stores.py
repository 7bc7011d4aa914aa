"""Find the functions that may store over a register which they have saved.

Stores are too many and too varied to be part of an outline. So each outline notes where its saved registers lie at
each step, and all stores are compared with that in bulk.
"""

from functools import lru_cache
from itertools import repeat
from struct import Struct

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.forms import OVERWRITES_SCRATCH, written_registers
from objsmith.code.frames import CACHE_SIZE, Frame, Interpreter
from objsmith.code.inference import Inference
from objsmith.code.outlines import Outlines
from objsmith.columns.arrays import NONE, Ints, bounds_of, expand_ranges, where

_AREA = Struct("=4q")  # the stack pointer and the frame pointer, or 0; where the slots start and end
_UNKNOWN_POINTER = -1 << 40
_LOOKAHEAD = 64  # instructions


@lru_cache(CACHE_SIZE)
def _area(interpreter: Interpreter, frame: Frame | None) -> bytes:
    if frame is None or not frame.slots:
        return bytes(_AREA.size)
    machine, last = interpreter.forms.machine, max(frame.slots)
    pointers = (frame.values.get(one, _UNKNOWN_POINTER) for one in (machine.stack_pointer, machine.frame_pointer))
    return _AREA.pack(*pointers, min(frame.slots), last + interpreter.size_of(frame.slots[last]))


def save_areas(inference: Inference) -> bytes:
    """Return where the saved registers lie at each step."""
    return b"".join(map(_area, repeat(inference.graph.interpreter), inference.frame_of_step))


def overwriting_saves(code: Instructions, outlines: Outlines, areas: list[bytes], number: Ints) -> list[int]:
    """Return the functions with a store into a save area. `number` picks a function's `areas`, which may be empty."""
    rows, machine = outlines.stores, code.forms.machine
    area_count = np.array([len(steps) for steps in areas]) // _AREA.size
    area = expand_ranges(bounds_of(area_count)[number], outlines.first_step[1:] - outlines.first_step[:-1])
    area = area.astype(np.int32).repeat(outlines.row_of_step[1:] - outlines.row_of_step[:-1]).take(rows)
    table = np.frombuffer(b"".join(areas), np.int64).reshape(-1, 4)
    stack, frame, start, end = table.take(area, axis=0, mode="clip").T
    base, offset, scale, mask, size, pointer = code.forms.store.take(code.form.take(rows), axis=0).T
    address = np.where(base == machine.frame_pointer, frame, _UNKNOWN_POINTER)
    np.copyto(address, stack, where=base == machine.stack_pointer)
    address += (code.operand.take(rows) & mask) * scale + offset
    copy = _follow_pointers(address, base, pointer)
    suspects = where((address < end) & (address + size > start))
    if not len(suspects):
        return []
    function, found = code.function_of(rows[suspects]), set()
    is_judged = area_count[number[function]] > 0
    if copy is not None:
        source = np.where(copy[suspects] == NONE, rows[suspects], rows[copy[suspects]])
        is_judged &= source >= code.first[function]
    else:
        source = rows[suspects]
    columns = np.array([function, source, rows[suspects], base[suspects]])
    for owner, since, row, register in columns.T[is_judged].tolist():
        if owner not in found and not _is_overwritten(code, register, since + 1, row):
            found.add(owner)
    return sorted(found)


def _follow_pointers(address: Ints, base: Ints, pointer: Ints) -> Ints | None:
    """Count the stores through other registers from the last address on the stack that was put in their register.

    Return for each store the one that took that address, or NONE.
    """
    copies, others = where((pointer != NONE) & (address > 0)), where((address < 0) & (pointer == NONE))
    if not len(copies) or not len(others):
        return None
    keys = pointer[copies].astype(np.int64) << 32 | copies
    keys.sort()
    latest = keys.take(keys.searchsorted(base[others].astype(np.int64) << 32 | others) - 1)
    is_found = (latest >> 32 == base[others]) & (latest & 0xFFFFFFFF < others)
    others, latest = others[is_found], latest[is_found] & 0xFFFFFFFF
    address[others] += address[latest] - _UNKNOWN_POINTER
    copy = np.full(len(address), NONE)
    copy[others] = latest
    return copy


def _is_overwritten(code: Instructions, register: int, start: int, end: int) -> bool:
    """Tell whether some rows are seen to change a register."""
    forms = code.forms
    is_scratch = register not in forms.bit_of_register
    return any(
        register in written_registers(forms.all[number]) or (is_scratch and forms.traits[number] & OVERWRITES_SCRATCH)
        for number in code.form[start : min(end, start + _LOOKAHEAD)].tolist()
    )

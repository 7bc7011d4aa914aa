"""Find the functions whose outline does not do them justice, because their body writes what their frames rely on.

Writes to registers and to memory are too many and too varied to be part of an outline. So each outline notes what
must stay as it is at each step, and all writes are compared with that in bulk.
"""

from functools import lru_cache
from itertools import accumulate, repeat
from struct import Struct

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.forms import OVERWRITES_SCRATCH, written_registers
from objsmith.code.frames import CACHE_SIZE, MOVED, Frame, Interpreter
from objsmith.code.inference import Inference
from objsmith.code.outlines import Outlines
from objsmith.columns.arrays import NONE, Ints, expand_ranges, where

# By step: the stack pointer and the frame pointer; where the slots start and end; a free word among them, in which
# compilers put a variable; and `Frame.exposed`.
_STACK, _FRAME, _START, _END, _GAP, _EXPOSED = _COLUMNS = range(6)
_RELIANCE = Struct(f"={len(_COLUMNS)}q")
RELIANCE_SIZE = _RELIANCE.size
_UNKNOWN_POINTER = -1 << 40
_WORD = 8
_LOOKAHEAD = 64  # instructions


@lru_cache(CACHE_SIZE)
def _reliance(interpreter: Interpreter, frame: Frame | None) -> bytes:
    if frame is None:
        return bytes(_RELIANCE.size)
    machine = interpreter.forms.machine
    stack, base = (frame.values.get(one, _UNKNOWN_POINTER) for one in (machine.stack_pointer, machine.frame_pointer))
    ends = {slot + interpreter.size_of(value) for slot, value in frame.slots.items()}
    gap = min((one for one in ends if all(not one <= slot < one + _WORD for slot in frame.slots)), default=0)
    start, end = min(frame.slots, default=0), max(ends, default=0)
    if frame.ceiling:  # the stack pointer may be lower, so a store that would pass the slots may hit them too
        stack, end, gap = frame.ceiling, MOVED, 0
    return _RELIANCE.pack(stack, base, start, end, gap, frame.exposed)


def reliance_of(inference: Inference) -> bytes:
    """Return what the frame relies on at each step."""
    return b"".join(map(_reliance, repeat(inference.graph.interpreter), inference.frame_of_step))


def disturbed(code: Instructions, outlines: Outlines, reliances: list[bytes], number: Ints) -> list[int]:
    """Return the functions that write a register or a slot that their frame relies on. `number` picks a reliance."""
    table = np.frombuffer(b"".join(reliances), np.int64).reshape(-1, len(_COLUMNS))
    first_entry = np.array([0, *accumulate(map(len, reliances))]) // _RELIANCE.size
    entry = expand_ranges(first_entry[number], outlines.first_step[1:] - outlines.first_step[:-1])
    steps = where(table[:, _EXPOSED].take(entry) & outlines.overwrites)
    found = (outlines.first_step.searchsorted(steps, "right") - 1).tolist() if len(steps) else []
    if len(rows := outlines.stores):
        entry_of_row = entry.astype(np.int32).repeat(outlines.row_of_step[1:] - outlines.row_of_step[:-1])
        found += _overwriting_slots(code, rows, table.take(entry_of_row.take(rows), axis=0))
    return found


def _overwriting_slots(code: Instructions, rows: Ints, reliance: Ints) -> list[int]:
    """Return the functions of those stores that may hit a slot."""
    machine = code.forms.machine
    base, offset, scale, mask, size, pointer = code.forms.store.take(code.form.take(rows), axis=0).T
    address = np.where(base == machine.frame_pointer, reliance[:, _FRAME], _UNKNOWN_POINTER)
    np.copyto(address, reliance[:, _STACK], where=base == machine.stack_pointer)
    address += (code.operand.take(rows) & mask) * scale + offset
    source = _follow_pointers(address, base, pointer)
    is_suspect = (address < reliance[:, _END]) & (address + size > reliance[:, _START])
    # Where paths with different stack pointers share a node, only the full outline can place a store.
    is_suspect |= (reliance[:, _STACK] < 0) & (base == machine.stack_pointer) & (pointer == NONE)
    suspects = where(is_suspect)
    if not len(suspects):
        return []
    into_gap = address[suspects] - reliance[suspects, _GAP]
    suspects = suspects[(into_gap < 0) | (into_gap + size[suspects] > _WORD)]
    row, since = rows[suspects], rows[source[suspects]]
    function = code.function_of(row)
    columns = np.array([function, base[suspects], since + 1, row]).T[since >= code.first[function]]
    return [owner for owner, *stretch in columns.tolist() if not _is_overwritten(code, *stretch)]


def _follow_pointers(address: Ints, base: Ints, pointer: Ints) -> Ints:
    """Count each store through another register from the last address on the stack that was put in that register.

    Return for each store the one that took its address, which may be itself.
    """
    source = np.arange(len(address))
    copies, others = where((pointer != NONE) & (address > 0)), where((address < 0) & (pointer == NONE))
    if len(copies) and len(others):
        keys = np.sort(pointer[copies].astype(np.int64) << 32 | copies)
        latest = keys.take(keys.searchsorted(base[others].astype(np.int64) << 32 | others) - 1)
        is_found = (latest >> 32 == base[others]) & (latest & 0xFFFFFFFF < others)
        others = others[is_found]
        source[others] = latest[is_found] & 0xFFFFFFFF
        address[others] += address[source[others]] - _UNKNOWN_POINTER
    return source


def _is_overwritten(code: Instructions, register: int, start: int, end: int) -> bool:
    """Tell whether some rows are seen to change a register."""
    forms = code.forms
    is_scratch = register not in forms.bit_of_register
    return any(
        register in written_registers(forms.all[number]) or (is_scratch and forms.traits[number] & OVERWRITES_SCRATCH)
        for number in code.form[start : min(end, start + _LOOKAHEAD)].tolist()
    )

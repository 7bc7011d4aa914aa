"""Say in Windows' unwind codes what one function's `cfi` rows say.

Rows give a state for every address. Windows has one prologue, which builds one frame, and then holds that frame to
be in place everywhere but in an epilogue. So the rows are split into those that build the frame, which become codes,
and the rest, which must either keep that frame or lie over an epilogue.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from struct import pack
from typing import NamedTuple

from objsmith.binary import Cursor
from objsmith.dwarf.frame_program import RegisterNames, Rules, run, state_on_entry
from objsmith.dwarf.operation import register_count, unpack
from objsmith.seh import codes
from objsmith.targets.x86_64.unwinding import UNWINDING

NO_ROW = -1

_NAMES = RegisterNames(UNWINDING.register_names)
_CURSOR = Cursor(b"", "the unwind rows")
ENTRY = state_on_entry(UNWINDING)
_ONE_PROLOGUE = "save every register and reserve all stack in one prologue, before the first branch"


class Undescribable(Exception):
    """Windows has no way to say what holds from some row on."""

    def __init__(self, row: int, what: str, hint: str) -> None:
        self.row, self.what, self.hint = row, what, hint


class _Frame(NamedTuple):
    """The state after the rows of one offset."""

    row: int  # the last of them
    base: str  # the register that the CFA counts from
    depth: int  # the CFA's distance from it
    saved: Mapping[str, int]  # each register's distance below the CFA


class Prologue(NamedTuple):
    """The codes for a sequence of operations, whatever offsets the rows have."""

    codes: tuple[tuple[int, bytes], ...]  # in the prologue's order: the row that gives its offset, and its other bytes
    frame_field: int  # the frame register, with its offset in units of 16 above it
    row_count: int  # of the rows that build the frame
    has_frame: bool
    # From the first row of each pair up to the second, or to the end at NO_ROW, the frame is not in place.
    frameless: tuple[tuple[int, int], ...]
    restored: tuple[tuple[int, int], ...]  # in the same way, where the frame is in place but a register is not saved
    settled_row: int  # from here on, the address that saves count from stays as it is
    early_save_row: int  # the first save before that, whose code has to wait until then; or NO_ROW
    has_skippable_save: bool  # whether a branch between `settled_row` and the prologue's end could pass a save by


@lru_cache(maxsize=4096)
def prologue_of(ops: tuple[int, ...], starts_offset: tuple[bool, ...]) -> Prologue:
    """Return the prologue for checked rows. `starts_offset` flags each row whose offset differs from the one before."""
    frames = [_Frame(NO_ROW, "rsp", 8, {}), *_frames(ops, starts_offset)]
    count = 1
    while count < len(frames) and _builds_on(frames[count], frames[count - 1]):
        count += 1
    while count > 1 and frames[count - 1][1:] == frames[count - 2][1:]:
        count -= 1
    building, body, rest = frames[:count], frames[count - 1], frames[count:]
    settled = next(frame for frame in building if frame[1:3] == body[1:3])
    stack_codes, saves = _stack_codes(building)
    frame_field, base_depth = 0, body.depth
    if body.base != "rsp":
        before = building[building.index(settled) - 1]
        frame_field, base_depth = _frame_pointer(settled, before, saves)
        if base_depth > before.depth:
            stack_codes.append((settled.row, _allocation(settled.row, base_depth - before.depth)))
        stack_codes.append((settled.row, bytes([codes.SET_FPREG])))
    save_codes = [(max(row, settled.row), _save(row, name, base_depth - depth)) for row, name, depth in saves]
    framed = [frame for frame in rest if frame[1:3] == body[1:3]]
    for frame in framed:
        for name, _ in frame.saved.items() - body.saved.items():
            raise Undescribable(frame.row, f"{name} is saved outside the prologue", _ONE_PROLOGUE)
    late_saves = body.saved.keys() - settled.saved.keys()
    return Prologue(
        (*stack_codes, *save_codes),
        frame_field,
        body.row + 1,
        count > 1,
        _stretches(rest, lambda frame: frame[1:3] != body[1:3]),
        _stretches(rest, lambda frame: frame[1:3] == body[1:3] and len(frame.saved) < len(body.saved)),
        settled.row,
        next((row for row, _, _ in saves if row < settled.row), NO_ROW),
        any(late_saves - frame.saved.keys() for frame in framed),
    )


def encode_info(prologue: Prologue, offsets: Sequence[int]) -> bytes:
    """Return the UNWIND_INFO for a prologue whose rows stand at `offsets`."""
    size = offsets[prologue.row_count - 1] if prologue.row_count else 0
    if size > codes.MAX_PROLOGUE:
        what = f"the frame is still being built, and a prologue may take only {codes.MAX_PROLOGUE} bytes"
        raise Undescribable(prologue.row_count - 1, what, f"{_ONE_PROLOGUE}; or set a frame pointer")
    slots = b"".join(b"%c%b" % (offsets[row], code) for row, code in reversed(prologue.codes))
    if len(slots) // 2 > codes.MAX_SLOTS:
        raise Undescribable(prologue.row_count - 1, "the prologue has too many steps", "reserve the stack at once")
    return bytes([codes.VERSION, size, len(slots) // 2, prologue.frame_field]) + slots + bytes(-len(slots) % 4)


def _frames(ops: tuple[int, ...], starts_offset: tuple[bool, ...]) -> list[_Frame]:
    instructions, last_rows = [], []
    for row, op in enumerate(ops):
        if starts_offset[row] or not row:
            last_rows.append(row)
        last_rows[-1] = row
        parts = unpack(op)
        assert parts is not None, "the rows have been checked"
        kind, arguments = parts
        count = register_count(kind)
        registers = [UNWINDING.registers.get(register, register) for register in arguments[:count]]
        instructions.append((len(last_rows), kind, (*registers, *arguments[count:])))
    return list(map(_frame, last_rows, run(instructions, ENTRY, _NAMES, _CURSOR)[0][1:]))


def _frame(row: int, rules: Rules) -> _Frame:
    if rules.cfa.register not in codes.REGISTERS:
        raise Undescribable(
            row, f"the CFA is {rules.cfa}", "keep a frame pointer, and realign the stack after it is set"
        )
    if rules.registers.get("rip") != ENTRY.registers["rip"]:
        what = f"the return address is {rules.registers.get('rip')}, and not where the call put it"
        raise Undescribable(row, what, "leave it on the stack")
    saved = {}
    for name, rule in rules.registers.items():
        if name != "rip" and rule.kind != "same_value":
            if rule.kind != "offset" or name not in (*codes.REGISTERS, *codes.XMM_REGISTERS):
                hint = "only general registers and xmm0 to xmm15 can be saved, and only on the stack"
                raise Undescribable(row, f"the caller's {name} is in {rule}", hint)
            saved[name] = -rule.offset
    return _Frame(row, rules.cfa.register, rules.cfa.offset, saved)


def _builds_on(frame: _Frame, before: _Frame) -> bool:
    if not before.saved.items() <= frame.saved.items():
        return False
    if before.base == "rsp":
        return frame.base != "rsp" or frame.depth >= before.depth
    return frame[1:3] == before[1:3]


def _stack_codes(building: list[_Frame]) -> tuple[list[tuple[int, bytes]], list[tuple[int, str, int]]]:
    """Return the codes that move the stack pointer, and the row, register and depth of each save that is no push."""
    stack_codes, saves = [], []
    for before, frame in pairwise(building):
        growth = frame.depth - before.depth if frame.base == "rsp" else 0
        for name, depth in frame.saved.items():
            if name in before.saved:
                continue
            if growth == 8 and depth == frame.depth and name in codes.REGISTERS:
                stack_codes.append((frame.row, bytes([codes.PUSH_NONVOL | codes.REGISTERS.index(name) << 4])))
                growth = 0
            else:
                saves.append((frame.row, name, depth))
        if growth:
            stack_codes.append((frame.row, _allocation(frame.row, growth)))
    return stack_codes, saves


def _frame_pointer(frame: _Frame, before: _Frame, saves: list[tuple[int, str, int]]) -> tuple[int, int]:
    """Return the header's frame field, and how far below the CFA the address lies that saves count from.

    That address is the frame pointer less a multiple of 16, and saves must lie above it. Where registers are pushed
    after the frame pointer is set, it is put below them, and the codes claim that the stack reached down that far.
    """
    distance = max([before.depth, frame.depth, *(depth for _, _, depth in saves)]) - frame.depth
    distance += -distance % 16
    if distance > codes.MAX_FRAME_OFFSET or frame.base == "rax":
        what = f"the frame pointer {frame.base} lies {distance} bytes above the stack pointer or a saved register"
        hint = f"set rbp with lea, at most {codes.MAX_FRAME_OFFSET} bytes above them"
        raise Undescribable(frame.row, "rax is the frame pointer" if frame.base == "rax" else what, hint)
    return codes.REGISTERS.index(frame.base) | distance, frame.depth + distance


def _allocation(row: int, size: int) -> bytes:
    if size % 8 or size >> 32:
        raise Undescribable(row, f"the stack grows by {size} bytes", "reserve a multiple of 8, under 4 GiB")
    if size <= codes.MAX_SMALL_ALLOCATION:
        return bytes([codes.ALLOC_SMALL | size // 8 - 1 << 4])
    return (
        pack("<BH", codes.ALLOC_LARGE, size // 8) if size // 8 < 1 << 16 else pack("<BI", codes.ALLOC_LARGE | 16, size)
    )


def _save(row: int, name: str, offset: int) -> bytes:
    if offset >> 32:
        what = (
            f"{name} is saved {-offset} bytes below the stack pointer" if offset < 0 else f"{name} is saved too far up"
        )
        raise Undescribable(row, what, "Windows has no red zone: reserve the stack first")
    if name in codes.REGISTERS:
        number, unit, near, far = codes.REGISTERS.index(name), 8, codes.SAVE_NONVOL, codes.SAVE_NONVOL_FAR
    else:
        number, unit, near, far = codes.XMM_REGISTERS.index(name), 16, codes.SAVE_XMM128, codes.SAVE_XMM128_FAR
    if offset % unit or offset // unit >> 16:
        return pack("<BI", far | number << 4, offset)
    return pack("<BH", near | number << 4, offset // unit)


def _stretches(frames: list[_Frame], is_in: Callable[[_Frame], bool]) -> tuple[tuple[int, int], ...]:
    """Return the rows at which each run of some frames starts and ends."""
    edges: list[int] = []
    for frame in frames:
        if is_in(frame) != len(edges) % 2:
            edges.append(frame.row)
    edges += [NO_ROW] * (len(edges) % 2)
    return tuple(zip(edges[::2], edges[1::2], strict=True))

"""Windows' function table: `.pdata` lists the functions, and `.xdata` says how each builds its frame.

Windows takes a function that is not listed for a leaf, and reads a return address from the top of its stack. So a
frame that cannot be described is refused, where ELF's table would just leave the function out.
"""

from collections.abc import Iterator
from itertools import compress, repeat
from operator import not_

import numpy as np

from objsmith.code.references import is_surely_code
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.columns.arrays import NONE, Ints, distinct, expand_ranges, mask_of, stable_order, where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import Section
from objsmith.errors import Diagnostic, UsageError
from objsmith.seh import codes
from objsmith.seh.encoder import EncodedUnwind, FrameError, Ranges, encode_unwind
from objsmith.seh.epilogue import EPILOGUE, FRAME_BUILDING, NOT_AFTER_CALL, PLAIN_EPILOGUE, compiled
from objsmith.targets.instructions import Flow
from objsmith.targets.windows_x86_64.relocations import R
from objsmith.writer.expand import Expanded
from objsmith.writer.frames import UNWANTED_REASON, Frames
from objsmith.writer.inspection import decode_functions
from objsmith.writer.layout import Layout

_RETURN = 0xC3
_IS_JUMP = mask_of(np.array([Flow.BRANCH, Flow.JUMP, Flow.INDIRECT_JUMP]), len(Flow))
_FILLERS = (Flow.PADDING, Flow.TRAP)
_ONE_PROLOGUE = "build the whole frame in one prologue, before the first branch"
_EPILOGUE_HINT = (
    "end with `add rsp` or `lea rsp`, pops, and `ret` or a tail call (48 ff e0, not ff e0), with nothing between them;"
    f" {_ONE_PROLOGUE}; and set a frame pointer if the stack pointer moves after that"
)


def add_function_table(layout: Layout, references: Expanded | None, frames: Frames) -> int:
    """Add `.xdata` and `.pdata`, whose entries go by section and offset. Return the index of `.pdata`, or 0."""
    for underived, reason in frames.reason_of_function.items():
        if reason is not UNWANTED_REASON:
            what = f"no unwind rows can be derived for it, and Windows would take it for a leaf: {reason}"
            hint = "mend the code; or, if it is right, give unwind=, or unwind=False if no stack walk will cross it"
            raise UsageError(
                Diagnostic(f"function '{layout.names[underived]}'", what, hint, code="undescribable-frame")
            )
    function, size = frames.function, layout.size.take(frames.function)
    if not np.count_nonzero(size):
        return 0
    start = layout.position(function)
    try:
        table = encode_unwind(size, frames.row_count, frames.offset, frames.op)
        for fault in _contradictions(layout, references, function, start, size, table):
            raise fault
    except FrameError as error:
        what = f"Windows cannot describe its frame at offset {error.offset}: {error.what}"
        place = f"function '{layout.names[function[error.function]]}'"
        raise UsageError(Diagnostic(place, what, error.hint, code="undescribable-frame")) from None

    info = table.info
    if np.count_nonzero(start[1:] <= start[:-1]) or not size.all():
        order = where(size)
        order = order[stable_order(start[order])]
        function, size, info = function[order], size[order], info[order]
    entries = bytes(len(function) * RUNTIME_FUNCTION.itemsize)
    xdata = layout.add_sections(
        [
            Section(".xdata", elf.SHT_PROGBITS, elf.SHF_ALLOC, codes.INFO_ALIGN, len(table.data), table.data.data),
            Section(".pdata", elf.SHT_PROGBITS, elf.SHF_ALLOC, 4, len(entries), entries),
        ]
    )
    symbol, addend = np.empty((2, len(function), 3), np.int64)  # an entry's start, end and information
    section_symbol, value = layout.by_section(function)
    symbol[:, :2], symbol[:, 2] = section_symbol[:, None], layout.section_symbols[xdata]
    addend[:, 0], addend[:, 1], addend[:, 2] = value, value + size, info
    layout.relocate(xdata + 1, np.arange(0, len(entries), 4), R["ADDR32NB"].number, symbol.ravel(), addend.ravel())
    return xdata + 1


def _contradictions(
    layout: Layout, references: Expanded | None, ids: Ints, start: Ints, size: Ints, table: EncodedUnwind
) -> Iterator[FrameError]:
    """Yield the places where the code is not what the table takes for granted.

    Patterns of bytes settle nearly all. Only the functions that they leave in doubt are decoded.
    """
    data = layout.contents.data

    def unmatched(pattern: bytes, ranges: Ranges) -> list[tuple[int, int, int]]:
        if not len(ranges.function):
            return []
        base = start.take(ranges.function)
        matches = map(
            compiled(pattern).fullmatch, repeat(data.data), (base + ranges.start).tolist(), (base + ranges.end).tolist()
        )
        rows = list(compress(range(len(base)), map(not_, matches)))
        return list(zip(*(column[rows].tolist() for column in ranges), strict=True)) if rows else []

    for function, low, high in unmatched(FRAME_BUILDING, table.early_saves):
        what = f"a register is saved here, but other work is done before the frame is complete at offset {high}"
        yield FrameError(function, low, what, "reserve the stack and set any frame pointer first")
    open_ended = table.framed[data.take((start + size).take(table.framed) - 1) != _RETURN]
    ends = unmatched(NOT_AFTER_CALL, Ranges(open_ended, size[open_ended], size[open_ended]))
    frameless = unmatched(PLAIN_EPILOGUE, table.frameless) + ends
    late_saves = unmatched(FRAME_BUILDING, table.late_saves)
    if not frameless and not late_saves:
        return
    doubted = distinct(np.array([function for function, _, _ in frameless + late_saves]))
    code = decode_functions(layout, references, ids[doubted])[0]

    def rows_of(ranges: list[tuple[int, int, int]]) -> tuple[Ints, Ints, Ints, Ints]:
        """Return each range's function in `code`, and its first row; then each row in the ranges, and its range."""
        function, low, high = np.array(ranges, np.int64).reshape(-1, 3).T
        number = doubted.searchsorted(function)
        first, stop = (code.start.searchsorted(code.bounds[number] + edge) for edge in (low, high))
        return number, first, expand_ranges(first, stop - first), np.arange(len(ranges)).repeat(stop - first)

    def fault(row: int, what: str, hint: str) -> FrameError:
        number = int(code.function_of(np.array([row]))[0])
        return FrameError(
            int(doubted[number]), int(code.start[row] - code.bounds[number]), f"{code.show(row)} {what}", hint
        )

    number, first, rows, part = rows_of(frameless)
    for row in (first - 1)[np.isin(code.flow[first - 1], (Flow.CALL, Flow.INDIRECT_CALL))].tolist():
        if is_surely_code(code, row):
            yield fault(row, "would return to an address where its frame is gone", "put int3 (cc) after the call")
    jumps = rows[code.flow[rows] == Flow.JUMP]
    jumped_to, offset = code.destinations(jumps)
    inner_jumps = set(code.start[jumps[(jumped_to == code.function_of(jumps)) & (offset > 0)]].tolist())
    for row, end in zip(rows.tolist(), code.bounds[number[part] + 1].tolist(), strict=True):
        match = compiled(EPILOGUE).match(code.data.data, int(code.start[row]), end)
        is_filler = code.flow[row] in _FILLERS and not code.is_reached(row)
        if (not match or match.start("jump") in inner_jumps) and not is_filler and is_surely_code(code, row):
            yield fault(row, "runs without the function's whole frame, and is no part of an epilogue", _EPILOGUE_HINT)

    number, _, rows, part = rows_of(late_saves)
    is_jump = _IS_JUMP[code.flow[rows]]
    rows, part = rows[is_jump], part[is_jump]
    jumped_to, offset = code.destinations(rows)
    prologue_end = np.array([high for _, _, high in late_saves], np.int64)[part]
    leaves = (code.flow[rows] == Flow.INDIRECT_JUMP) | (jumped_to == NONE) | (offset >= prologue_end)
    for row in rows[leaves].tolist():
        yield fault(row, "passes by a register's save, so that only some paths save it", _ONE_PROLOGUE)

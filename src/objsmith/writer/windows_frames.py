"""Check that functions are what their Windows unwind codes take for granted.

The codes describe one prologue. They are right elsewhere only if the frame stays as that prologue left it, up to an
epilogue that the unwinder can recognise. Patterns of bytes settle this for nearly all functions, and only those that
they leave in doubt are decoded.
"""

from collections.abc import Iterator
from itertools import compress, repeat
from operator import not_

import numpy as np

from objsmith.binary import Cursor
from objsmith.code.decoding import Instructions
from objsmith.code.unwinding import Rows, follow
from objsmith.columns.arrays import NONE, Bytes, Ints, distinct, expand_ranges, mask_of, owners
from objsmith.seh import epilogue
from objsmith.seh.encoder import EncodedUnwind, FrameError, Ranges
from objsmith.seh.epilogue import compiled
from objsmith.seh.rules import read_info, rows_of, rules_of
from objsmith.targets.instructions import Flow
from objsmith.writer.expand import Expanded
from objsmith.writer.inspection import decode_functions
from objsmith.writer.layout import Layout

_RETURN = 0xC3
_IS_JUMP = mask_of(np.array([Flow.BRANCH, Flow.JUMP, Flow.INDIRECT_JUMP]), len(Flow))
_FILLERS = (Flow.PADDING, Flow.TRAP)
_ONE_PROLOGUE = "build the whole frame in one prologue, before the first branch"
_KEEP_SLOTS = "leave a saved register in its slot until the epilogue"
_PLAIN_JUMP = "jump within a function through a register, with no REX.W prefix: ff e0, not 48 ff e0 or ff 25"
_EPILOGUE_HINT = (
    "end with `add rsp` or `lea rsp`, pops, and `ret` or a tail call (48 ff e0, not ff e0), with nothing between them;"
    f" {_ONE_PROLOGUE}; and set a frame pointer if the stack pointer moves after that"
)

_Range = tuple[int, int, int]  # a function, and the offsets that a part of it starts and ends at


def contradictions(
    layout: Layout, references: Expanded | None, ids: Ints, start: Ints, size: Ints, table: EncodedUnwind
) -> Iterator[FrameError]:
    """Yield the places where the table would be wrong. `start` is each function's position in the layout's contents."""
    data = layout.contents.data

    def unmatched(pattern: bytes, ranges: Ranges) -> list[_Range]:
        if not len(ranges.function):
            return []
        base = start.take(ranges.function)
        lows, highs = (base + ranges.start).tolist(), (base + ranges.end).tolist()
        matches = map(compiled(pattern).fullmatch, repeat(data.data), lows, highs)
        rows = list(compress(range(len(base)), map(not_, matches)))
        return list(zip(*(column[rows].tolist() for column in ranges), strict=True)) if rows else []

    for function, low, high in unmatched(epilogue.FRAME_BUILDING, table.early_saves):
        what = f"a register is saved here, but other work is done before the frame is complete at offset {high}"
        yield FrameError(function, low, what, "reserve the stack and set any frame pointer first")
    open_ended = table.framed[data.take((start + size).take(table.framed) - 1) != _RETURN]
    frameless = unmatched(epilogue.PLAIN_EPILOGUE, table.frameless)
    frameless += unmatched(epilogue.NOT_AFTER_CALL, Ranges(open_ended, size[open_ended], size[open_ended]))
    late_saves = unmatched(epilogue.FRAME_BUILDING, table.late_saves)
    restored = unmatched(epilogue.RESTORING, table.restored)
    jumping = _with_tail_jump_in_frame(data, start, size, table)
    if suspects := [function for function, _, _ in frameless + late_saves + restored] + jumping:
        functions = distinct(np.array(suspects))
        doubted = _Doubted(functions, decode_functions(layout, references, ids[functions])[0])
        yield from doubted.outside_epilogues(frameless)
        yield from doubted.skipped_saves(late_saves)
        yield from doubted.released_slots(restored)
        yield from doubted.wrong_rules(sorted({*(function for function, _, _ in restored), *jumping}), table)


def _with_tail_jump_in_frame(data: Bytes, start: Ints, size: Ints, table: EncodedUnwind) -> list[int]:
    """Return the functions that may have, with their frame in place, a jump that Windows takes for a tail call."""
    places = np.array([match.start() for match in compiled(epilogue.TAIL_JUMP_OPCODE).finditer(data.data)], np.int64)
    if not len(places):
        return []

    def count(low: Ints, high: Ints) -> Ints:
        return places.searchsorted(high) - places.searchsorted(low)

    function, low, high = table.frameless
    inside = count(start, start + size)
    np.subtract.at(inside, function, count(start[function] + low, start[function] + high))
    found: list[int] = table.framed[inside[table.framed] > 0].tolist()
    return found


class _Doubted:
    """Some decoded functions. `code` numbers them by their position in `functions`."""

    def __init__(self, functions: Ints, code: Instructions) -> None:
        self._functions, self._code = functions, code

    def outside_epilogues(self, frameless: list[_Range]) -> Iterator[FrameError]:
        """Yield the instructions that run without the frame and are in no epilogue, and the calls that return there."""
        code = self._code
        first, rows, _ = self._rows(frameless)
        for row in (first - 1)[code.is_call(first - 1)].tolist():
            if code.is_surely_code(row):
                what = "would return to an address where its frame is gone"
                yield self._fault(row, what, "put int3 (cc) after the call")
        jumps = rows[code.flow[rows] == Flow.JUMP]
        jumped_to, offset = code.destinations(jumps)
        inner_jumps = set(code.start[jumps[(jumped_to == code.function_of(jumps)) & (offset > 0)]].tolist())
        for row, end in zip(rows.tolist(), code.bounds[code.function_of(rows) + 1].tolist(), strict=True):
            match = compiled(epilogue.EPILOGUE).match(code.data.data, int(code.start[row]), end)
            is_filler = code.flow[row] in _FILLERS and not code.is_reached(row)
            if (not match or match.start("jump") in inner_jumps) and not is_filler and code.is_surely_code(row):
                what = "runs without the function's whole frame, and is no part of an epilogue"
                yield self._fault(row, what, _EPILOGUE_HINT)

    def skipped_saves(self, late_saves: list[_Range]) -> Iterator[FrameError]:
        """Yield the branches that leave a prologue before its last save."""
        code = self._code
        _, rows, part = self._rows(late_saves)
        is_jump = _IS_JUMP[code.flow[rows]]
        rows, part = rows[is_jump], part[is_jump]
        jumped_to, offset = code.destinations(rows)
        prologue_end = np.array([high for _, _, high in late_saves], np.int64)[part]
        leaves = (code.flow[rows] == Flow.INDIRECT_JUMP) | (jumped_to == NONE) | (offset >= prologue_end)
        for row in rows[leaves].tolist():
            yield self._fault(row, "passes by a register's save, so that only some paths save it", _ONE_PROLOGUE)

    def released_slots(self, restored: list[_Range]) -> Iterator[FrameError]:
        """Yield the instructions at which Windows would read a restored register from below the stack pointer."""
        code = self._code
        _, rows, _ = self._rows(restored)
        for row, end in zip(rows.tolist(), code.bounds[code.function_of(rows) + 1].tolist(), strict=True):
            before, here = code.start[row - 1 : row + 1].tolist()
            follows_release = compiled(epilogue.RELEASE).fullmatch(code.data.data, before, here)
            if follows_release and not compiled(epilogue.EPILOGUE).match(code.data.data, here, end):
                what = "runs after the slot of a register that is restored early was given up"
                yield self._fault(row, what, f"{_KEEP_SLOTS}, in which only pops follow a pop")

    def wrong_rules(self, functions: list[int], table: EncodedUnwind) -> Iterator[FrameError]:
        """Yield the places where Windows would go wrong: it reads a reused slot, or takes a jump for a tail call.

        The codes are turned back into rows, and those are checked against the code as a caller's would be.
        """
        code, numbers = self._code, self._functions.searchsorted(functions)
        tables = []
        for function, number in zip(functions, numbers.tolist(), strict=True):
            low, high = code.bounds[number : number + 2].tolist()
            starts = code.start[code.first[number] : code.first[number + 1]] - low
            info = read_info(Cursor(table.data.data, ".xdata", int(table.info[function])))
            tables.append(rows_of(rules_of(info, code.data[low:high].tobytes(), starts.tolist())))
        if not tables:
            return
        offset, op = np.array([row for rows in tables for row in rows], np.int64).reshape(-1, 2).T.copy()
        given = Rows(numbers, np.array(list(map(len, tables))), offset, op)
        for finding in follow(code, np.zeros(len(self._functions), np.bool_), given).findings:
            what = f"{finding.register} is restored early, and its slot no longer holds it at {finding.instruction}"
            hint = _KEEP_SLOTS
            if compiled(epilogue.EPILOGUE).match(code.data.data, int(code.bounds[finding.function]) + finding.offset):
                what, hint = (
                    f"{finding.instruction} looks like the end of an epilogue, but keeps the frame",
                    _PLAIN_JUMP,
                )
            yield FrameError(int(self._functions[finding.function]), finding.offset, what, hint)

    def _rows(self, ranges: list[_Range]) -> tuple[Ints, Ints, Ints]:
        """Return each range's first row; and each row in the ranges, with the number of its range."""
        function, low, high = np.array(ranges, np.int64).reshape(-1, 3).T
        base = self._code.bounds[self._functions.searchsorted(function)]
        first, stop = (self._code.start.searchsorted(base + edge) for edge in (low, high))
        return first, expand_ranges(first, stop - first), owners(stop - first)

    def _fault(self, row: int, what: str, hint: str) -> FrameError:
        code = self._code
        number = int(code.function_of(np.array([row]))[0])
        offset = int(code.start[row] - code.bounds[number])
        return FrameError(int(self._functions[number]), offset, f"{code.show(row)} {what}", hint)

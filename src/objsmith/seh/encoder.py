"""Encode `.xdata` for many functions. Most share their operations, so each distinct sequence is worked out once."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, bounds_of, expand_ranges, owners, run_starts, where
from objsmith.columns.buffers import as_bytes
from objsmith.seh.prologue import NO_ROW, Prologue, Undescribable, encode_info, prologue_of

_STARTS_OFFSET = 63  # an operation has 63 bits, so the top one is free for this flag


class Ranges(NamedTuple):
    """Parts of functions, by offset."""

    function: Ints
    start: Ints
    end: Ints


class EncodedUnwind(NamedTuple):
    """The table, and what it takes for granted about the code. The caller has the code, and must see to those."""

    data: Bytes
    info: Ints  # by function: where its UNWIND_INFO lies in `data`
    framed: Ints  # the functions that have a frame
    frameless: Ranges  # must be epilogues
    restored: Ranges  # must leave the slots of the restored registers alone
    early_saves: Ranges  # must change no saved register
    late_saves: Ranges  # must not be left by a branch


class FrameError(Exception):
    """Windows cannot describe a function's frame at some offset."""

    def __init__(self, function: int, offset: int, what: str, hint: str) -> None:
        self.function, self.offset, self.what, self.hint = function, offset, what, hint


def encode_unwind(size: Ints, row_count: Ints, offset: Ints, op: Ints) -> EncodedUnwind:
    """Encode functions whose rows, which lie end to end, have passed the checks of `dwarf.frame_rules`."""
    bounds = bounds_of(row_count)
    first = bounds[:-1]
    starts_offset = run_starts(offset)
    starts_offset[first[row_count > 0]] = True
    examples, shape = _distinct_runs(op | starts_offset.astype(np.int64) << _STARTS_OFFSET, first, bounds[1:])
    prologues: list[Prologue] = []
    infos: list[bytes] = []
    function = 0
    try:
        for function in examples:
            rows = slice(bounds[function], bounds[function + 1])
            prologues.append(prologue_of(tuple(op[rows].tolist()), tuple(starts_offset[rows].tolist())))
        building_rows, has_frame, settled_row, early_save_row, has_skippable_save = np.array(
            [(one.row_count, one.has_frame, *one[-3:]) for one in prologues], np.int64
        ).T
        # A function's UNWIND_INFO depends on its shape, and on the offsets in its prologue.
        keys = offset | shape.repeat(row_count) << 32
        examples, number = _distinct_runs(keys, first, first + building_rows.take(shape))
        for function in examples:
            infos.append(
                encode_info(prologues[shape[function]], offset[bounds[function] : bounds[function + 1]].tolist())
            )
    except Undescribable as error:
        raise FrameError(function, int(offset[first[function] + error.row]), error.what, error.hint) from None
    start_of_info: dict[bytes, int] = {}
    length = 0
    for info in infos:
        if start_of_info.setdefault(info, length) == length:
            length += len(info)

    def ranges(function: Ints, start_row: Ints, end_row: Ints) -> Ranges:
        if not len(function):
            return Ranges(function, function, function)
        base = first.take(function)
        end = np.where(end_row == NO_ROW, size.take(function), offset.take(base + end_row))
        return Ranges(function, np.where(start_row == NO_ROW, 0, offset.take(base + start_row)), end)

    def stretches(pairs_of_shape: list[tuple[tuple[int, int], ...]]) -> Ranges:
        if not any(pairs_of_shape):
            return Ranges(shape[:0], shape[:0], shape[:0])
        counts, pairs = np.array(list(map(len, pairs_of_shape))), np.array(list(chain(*pairs_of_shape)))
        pair = expand_ranges(bounds_of(counts).take(shape), counts := counts.take(shape))
        return ranges(owners(counts), *pairs.take(pair, axis=0).T)

    early, late = where((early_save_row != NO_ROW).take(shape)), where(has_skippable_save.take(shape))
    return EncodedUnwind(
        as_bytes(b"".join(start_of_info)),
        np.array([start_of_info[info] for info in infos]).take(number),
        where(has_frame.take(shape)),
        stretches([one.frameless for one in prologues]),
        stretches([one.restored for one in prologues]),
        ranges(early, early_save_row[shape[early]], settled_row[shape[early]]),
        ranges(late, settled_row[shape[late]], building_rows[shape[late]] - 1),
    )


def _distinct_runs(values: Ints, starts: Ints, ends: Ints) -> tuple[list[int], Ints]:
    """Number some runs of a column by their contents. Return the first run with each number, and each run's number."""
    runs = map(values.tobytes().__getitem__, map(slice, (starts * 8).tolist(), (ends * 8).tolist()))
    first_of_run: dict[bytes, int] = {}
    first = np.fromiter(map(first_of_run.setdefault, runs, range(len(starts))), np.int64, len(starts))
    examples = list(first_of_run.values())
    return examples, np.array(examples).searchsorted(first)

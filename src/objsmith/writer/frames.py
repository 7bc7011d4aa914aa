"""Decide which functions get an unwind record, and with which rows: those given, or those that the code implies."""

import re
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Ints, Mask, bounds_of, expand_ranges, mask_of, where
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.draft import DERIVED, UNWANTED
from objsmith.writer.expand import Expanded
from objsmith.writer.layout import Layout

UNWANTED_REASON = "it was added with unwind=False"
_COLD_PART = re.compile(r"\.cold(\.\d+)?$")
_COLD_REASON = "compilers give this name to a part of another function, which jumps here with its own frame in place"
_ENTRY_REASON = "the system starts a program here, so there is no caller to return to"


class Frames(NamedTuple):
    """The functions that get a record, in the order of the calls, and their rows end to end."""

    function: Ints  # ids
    row_count: Ints
    offset: Ints
    op: Ints
    reason_of_function: dict[int, str]  # by id, for those that get none


def settle_frames(layout: Layout, references: Expanded | None) -> Frames:
    """Check the references and the given rows against the code, if the draft asks for it, and derive the rest."""
    draft = layout.draft
    function, count = draft.frames.columns()
    offset, op = draft.frame_rows.columns()
    if draft.is_laid_out_by_caller:
        is_kept = _without_overlaps(layout, function, count)
        function, count = function[is_kept], count[is_kept]
    reasons: dict[int, str] = {}
    if np.count_nonzero(count == DERIVED) and (uncalled := _never_called(layout)):
        is_uncalled = mask_of(np.array(list(uncalled)), len(layout.names))[function] & (count == DERIVED)
        reasons = {symbol: uncalled[symbol] for symbol in function[is_uncalled].tolist()}
        count = np.where(is_uncalled, UNWANTED, count)
    is_derived = count == DERIVED
    if layout.target.instructions is None:
        reasons |= dict.fromkeys(function[is_derived].tolist(), f"objsmith cannot read {layout.target.name} code")
    elif draft.checks or np.count_nonzero(is_derived):
        from objsmith.writer.inspection import inspect_code  # its tables take time to load

        derived, declined = inspect_code(layout, references, function, count, offset, op)
        reasons |= declined
        if len(derived.function):
            count, offset, op = _merged(count, offset, op, *derived)
    for symbol in reasons.keys() & draft.handlers.keys():
        what = f"it has a personality routine, but no unwind rows can be derived for it: {reasons[symbol]}"
        raise UsageError(Diagnostic(f"function '{layout.names[symbol]}'", what, "give unwind="))
    if np.count_nonzero(has_none := count < 0):
        reasons = dict.fromkeys(function[count == UNWANTED].tolist(), UNWANTED_REASON) | reasons
        function, count = function[~has_none], count[~has_none]
    return Frames(function, count, offset, op, reasons)


def _never_called(layout: Layout) -> dict[int, str]:
    """Return the symbols whose names show that no call enters them, with the reason."""
    found = {}
    if "." in (joined := "".join(layout.names)) and ".cold" in joined:  # the first search is far quicker
        found = {symbol: _COLD_REASON for symbol, name in enumerate(layout.names) if _COLD_PART.search(name)}
    if "_start" in layout.draft.ids and not layout.draft.is_coff:
        found[layout.draft.ids["_start"]] = _ENTRY_REASON
    return found


def _merged(
    count: Ints, offset: Ints, op: Ints, derived: Ints, derived_count: Ints, derived_offset: Ints, derived_op: Ints
) -> tuple[Ints, Ints, Ints]:
    """Put the derived rows among the given ones. `derived` are positions in `count`."""
    all_count = count.copy()
    all_count[derived] = derived_count
    if not len(op) or not len(derived_op):
        return (all_count, offset, op) if len(op) else (all_count, derived_offset, derived_op)
    bounds = bounds_of(np.maximum(all_count, 0))
    is_derived_row = mask_of(expand_ranges(bounds[derived], derived_count), int(bounds[-1]))
    all_offset, all_op = np.empty((2, len(is_derived_row)), np.int64)
    all_offset[is_derived_row], all_op[is_derived_row] = derived_offset, derived_op
    all_offset[~is_derived_row], all_op[~is_derived_row] = offset, op
    return all_count, all_offset, all_op


def _without_overlaps(layout: Layout, function: Ints, count: Ints) -> Mask:
    """Flag the functions that no other covers. An address can have only one record, which serves its other names."""
    start, size = layout.position(function), layout.size[function]
    if (start[1:] >= (start + size)[:-1]).all():
        return np.ones(len(start), np.bool_)
    # Of those that start together, one with rows comes first, and then the longest.
    order = np.lexsort((count == UNWANTED, -size, count <= 0, start))
    order = order[size[order] > 0]
    covered = order[1:][start[order[1:]] < np.maximum.accumulate((start + size)[order])[:-1]]
    for symbol in function[covered[where(count[covered] > 0)[:1]]].tolist():
        what = f"it has unwind rows, but offset {layout.value[symbol]} lies in another function"
        raise UsageError(Diagnostic(f"function '{layout.names[symbol]}'", what, "give the rows to the outer one"))
    return ~mask_of(covered, len(start))

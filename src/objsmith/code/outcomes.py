"""Give each function its share of what came of following the distinct outlines, at its own offsets."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from objsmith.code.checking import Mismatch
from objsmith.code.decoding import Instructions
from objsmith.code.deriving import OP_SIZE
from objsmith.code.outlines import Outlines
from objsmith.code.paths import Fault
from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, expand_ranges, is_among, where
from objsmith.targets.instructions import Flow


class Rows(NamedTuple):
    """The unwind rows of some functions."""

    function: Ints  # rising
    count: Ints  # type: ignore[assignment]  # by function
    offset: Ints  # all rows end to end
    op: Ints


class Finding(NamedTuple):
    """A given rule that the code contradicts. Rules are spelt as `objsmith dump` shows them."""

    function: int
    offset: int  # of the first instruction at which the rule is wrong
    instruction: str
    previous: str  # the instruction before it, which is the one that a missing row would describe
    register: str  # a name, "cfa", "ra_sign_state" or "args_size"
    given: str
    needed: str

    def __str__(self) -> str:
        after = f", after {self.previous}" if self.previous else ""
        return (
            f"at offset {self.offset} ({self.offset:#x}), {self.instruction}{after}:"
            f" the unwind rows give {self.register} = {self.given}, but the code needs {self.register} = {self.needed}"
        )


class BadCall(NamedTuple):
    """A call that breaks the calling convention."""

    function: int
    offset: int
    end: int  # the offset after it
    why: str


class Followed(NamedTuple):
    """What came of following some functions."""

    rows: Rows  # of those that were wanted and are proven; a true leaf has none
    declined: dict[int, str]  # why each of the other wanted ones is not proven
    findings: list[Finding]  # the first of each function
    bad_calls: list[BadCall]  # if they were asked for


class Outcome(NamedTuple):
    """What came of one outline."""

    steps: bytes = b""  # by derived row, as int64
    ops: bytes = b""
    fault: Fault | None = None
    mismatch: Mismatch | None = None
    framed_exits: Collection[int] = ()  # the steps that jump to other code with a frame in place
    only_jumps_out: bool = False  # it has an exit and no return
    is_full: bool = False
    reliance: bytes = b""  # by step of a short outline: see `disturbed`
    bad_calls: Sequence[Fault] = ()
    ends_framed: bool = False  # control may run off its end with a frame in place


class Collector(NamedTuple):
    """The outcomes of some functions."""

    code: Instructions
    outlines: Outlines
    outcomes: list[Outcome]
    number: Ints  # by function: its outcome

    def collect(self, wanted: Mask) -> Followed:
        """Return the rows, reasons and findings by function."""
        declined: dict[int, str] = {}
        findings, bad_calls = [], []
        has_news = [bool(outcome.fault or outcome.mismatch or outcome.bad_calls) for outcome in self.outcomes]
        for function in where(np.array(has_news)[self.number]).tolist() if any(has_news) else ():
            outcome = self.outcomes[self.number[function]]
            if outcome.fault and wanted[function]:
                step, why = outcome.fault
                declined[function] = why if step == NONE else self._at(int(self.code.first[function]) + step, why)
            if outcome.mismatch:
                findings.append(self._finding(function, outcome.mismatch))
            for step, why in outcome.bad_calls:
                row = int(self.code.first[function]) + step
                offset, size = self.code.offset_of(row), int(self.code.start[row + 1] - self.code.start[row])
                bad_calls.append(BadCall(function, offset, offset + size, why))
        if len(wanted) > 1 and wanted.any():
            declined |= {one: why for one, why in (*self._entered_by_jumps(), *self._run_into()) if wanted[one]}
        if declined:
            wanted = wanted.copy()
            wanted[list(declined)] = False
        return Followed(self._rows(where(wanted)), declined, findings, bad_calls)

    def _at(self, row: int, why: str) -> str:
        return f"at offset {self.code.offset_of(row)}, {self.code.show(row)}: {why}"

    def _finding(self, function: int, mismatch: Mismatch) -> Finding:
        row = int(self.code.first[function]) + mismatch.step
        previous = self.code.show(row - 1) if mismatch.step else ""
        return Finding(function, self.code.offset_of(row), self.code.show(row), previous, *mismatch[1:])

    def _entered_by_jumps(self) -> list[tuple[int, str]]:
        """Find the functions that are part of another, as a compiler's cold parts are."""
        code, outlines, outcomes = self.code, self.outlines, self.outcomes
        exits = outlines.exits
        if not len(exits):
            return []
        source = code.function_of(exits)
        matters = np.array([bool(outcome.framed_exits) or outcome.only_jumps_out for outcome in outcomes])
        chosen = where(matters[self.number[source]])
        if not len(chosen):
            return []
        exits, source = exits[chosen], source[chosen]
        target, offset = code.destinations(exits)
        # Unoptimised code jumps to its own end after a call that never returns.
        is_last = (code.flow[exits] == Flow.JUMP) & code.is_call(exits - 1)
        target[is_last & (code.origin[target] + offset == code.origin[source] + np.diff(code.bounds)[source])] = NONE
        short_step = outlines.row_of_step.searchsorted(exits, "right") - 1 - outlines.first_step[source]
        columns = np.array([source, self.number[source], target, offset, short_step, exits - code.first[source]])
        found = []
        for function, number, other, place, step, full_step in columns.T[
            (target != NONE) & (target != source)
        ].tolist():
            outcome = outcomes[number]
            if place and outcome.only_jumps_out and outcomes[self.number[other]].ops:
                found.append((function, "it jumps into the body of a function with a frame, so it is part of that one"))
            elif (full_step if outcome.is_full else step) in outcome.framed_exits:
                found.append((other, "another function jumps into it with a frame in place"))
        return found

    def _run_into(self) -> list[tuple[int, str]]:
        """Find the functions into which the one before them runs on, as in assembly with several entry points."""
        code, ends_framed = self.code, [outcome.ends_framed for outcome in self.outcomes]
        if not any(ends_framed):
            return []
        before = where(np.array(ends_framed)[self.number])
        before = before[is_among(code.flow[code.first[before + 1] - 1], np.array([Flow.NEXT, Flow.BRANCH]))]
        # Clang keeps the `bti` of a case that cannot run, and nothing after it.
        before = before[[code.forms.all[form].name != "bti" for form in code.form[code.first[before + 1] - 1]]]
        after = where(is_among(code.origin, code.origin[before] + np.diff(code.bounds)[before]))
        return [(one, "the function before it runs into it with a frame in place") for one in after.tolist()]

    def _rows(self, functions: Ints) -> Rows:
        if not len(functions):
            return Rows(functions, functions, functions, functions)
        code, outlines, outcomes = self.code, self.outlines, self.outcomes
        all_steps, all_ops, *_ = zip(*outcomes, strict=True)
        counts = np.array([len(own) // OP_SIZE for own in all_ops])
        steps, ops = np.frombuffer(b"".join(all_steps), np.int64), np.frombuffer(b"".join(all_ops), np.int64)
        number = self.number[functions]
        count = counts[number]
        chosen = expand_ranges(bounds_of(counts)[number], count)
        first, row_of_step = outlines.first_step[functions], outlines.row_of_step
        if outcomes[-1].is_full:  # the steps of full outlines are instructions: number them after the others
            is_full = np.array([outcome.is_full for outcome in outcomes])[number]
            first = np.where(is_full, len(row_of_step) + code.first[functions], first)
            position = np.concatenate([code.start[row_of_step], code.start])
        else:
            position = code.start[row_of_step]
        offset = position.take(first.repeat(count) + steps.take(chosen))
        offset -= code.bounds[functions].repeat(count)
        return Rows(functions, count, offset, ops.take(chosen))

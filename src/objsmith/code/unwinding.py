"""Derive unwind rows from decoded functions, and check the rows that were given for them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from objsmith.code.checking import Mismatch, first_mismatch, may_disagree, other_registers, rules_by_step
from objsmith.code.decoding import Instructions
from objsmith.code.deriving import derive_rows
from objsmith.code.forms import LEAVES, RETURNS
from objsmith.code.frames import Interpreter, interpreter_of
from objsmith.code.inference import infer
from objsmith.code.outlines import STEP_SIZE, Outline, Outlines
from objsmith.code.paths import Fault, Graph
from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, expand_ranges, where
from objsmith.targets.instructions import Flow

# What to do with a function, as bits.
_DERIVE, _CHECK, _HAS_HANDLER = 1, 2, 4
_MAX_REMEMBERED_STEPS = 64  # short outlines recur from one object to the next, as when a JIT is at work
_MAX_FULL_STEPS = 300_000  # each takes 450 bytes
_NO_ROWS = np.zeros(0, np.int64)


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
    register: str  # a name, "cfa" or "ra_sign_state"
    given: str
    needed: str

    def __str__(self) -> str:
        after = f", after {self.previous}" if self.previous else ""
        return (
            f"at offset {self.offset} ({self.offset:#x}), {self.instruction}{after}:"
            f" the unwind rows give {self.register} = {self.given}, but the code needs {self.register} = {self.needed}"
        )


class Followed(NamedTuple):
    """What came of following some functions."""

    rows: Rows  # of those that were wanted and are proven; a true leaf has none
    declined: dict[int, str]  # why each of the other wanted ones is not proven
    findings: list[Finding]  # the first of each function


class _Outcome(NamedTuple):
    """What came of one outline."""

    steps: Sequence[int] = ()  # by derived row
    ops: Sequence[int] = ()
    fault: Fault | None = None
    mismatch: Mismatch | None = None
    framed_exits: frozenset[int] = frozenset()  # the steps that jump to other code with a frame in place
    only_jumps_out: bool = False  # it has an exit and no return
    is_full: bool = False


_TOO_LARGE = _Outcome(
    fault=Fault(NONE, f"its frame is unusual, and it has more than {_MAX_FULL_STEPS:,} instructions"), is_full=True
)


def follow(code: Instructions, wanted: Mask, given: Rows | None = None, has_handler: Mask | None = None) -> Followed:
    """Derive rows for the `wanted` functions, and check the `given` ones. `has_handler` marks those with an LSDA."""
    interpreter, count = interpreter_of(code.forms), len(wanted)
    job = wanted.astype(np.uint8)
    if has_handler is not None:
        job[has_handler] |= _HAS_HANDLER
    ruled, programs = None, [b""] * count
    if given is not None and len(given.function):
        job[given.function] |= _CHECK
        ruled, programs = _place_rows(code, given)
    outlines = Outlines(code, ruled)
    steps = outlines.steps
    shapes = [steps[start:end] for start, end in pairwise((outlines.first_step * STEP_SIZE).tolist())]
    number_of_key: dict[tuple[bytes, bytes, int], int] = {}
    numbers = [
        number_of_key.setdefault(key, len(number_of_key)) for key in zip(shapes, programs, job.tolist(), strict=True)
    ]
    settled = [
        (_remembered if len(key[0]) <= _MAX_REMEMBERED_STEPS * STEP_SIZE else _follow_short)(interpreter, *key)
        for key in number_of_key
    ]
    outcomes = [outcome or _Outcome() for outcome in settled]
    number = np.array(numbers, np.int64)
    if None in settled:
        for function in where(np.array([outcome is None for outcome in settled])[number]).tolist():
            number[function] = len(outcomes)
            if code.first[function + 1] - code.first[function] > _MAX_FULL_STEPS:
                outcomes.append(_TOO_LARGE)
                continue
            outline = outlines.in_full(function)
            outcomes.append(_follow(interpreter, outline, programs[function], int(job[function])) or _Outcome())
    return _Collector(code, outlines, outcomes, number).collect(wanted)


def forget() -> None:
    """Forget the outlines that were followed before, as a benchmark of code that is new to the process must."""
    _remembered.cache_clear()


def _place_rows(code: Instructions, given: Rows) -> tuple[Ints, list[bytes]]:
    """Return the instruction from which each given row holds, and each function's operations."""
    function, op = given.function.repeat(given.count), given.op
    ruled = code.start.searchsorted(code.bounds[function] + given.offset)
    is_inside = ruled < code.first[1:][function]
    if np.count_nonzero(is_inside) < len(ruled):
        ruled, op = ruled[is_inside], op[is_inside]
    ops = op.astype(np.int64, copy=False).tobytes()
    return ruled, [ops[start:end] for start, end in pairwise((ruled.searchsorted(code.first) * 8).tolist())]


def _follow_short(interpreter: Interpreter, steps: bytes, program: bytes, job: int) -> _Outcome | None:
    return _follow(interpreter, Outline.unpack(steps), program, job)


_remembered = lru_cache(maxsize=4096)(_follow_short)


def _follow(interpreter: Interpreter, outline: Outline, program: bytes, job: int) -> _Outcome | None:
    """Return what comes of an outline, or None if it takes the full one to say."""
    if not outline.node:
        return _Outcome(fault=Fault(NONE, "it has no code"))
    entry, rules, is_full = interpreter.entry, [], outline.is_full
    if job & _CHECK:
        rules = rules_by_step(interpreter, outline.row_count, memoryview(program).cast("q").tolist())
        entry = interpreter.entry_with(other_registers(interpreter, rules)) if is_full else entry
    inference = infer(Graph(interpreter, outline), entry, bool(job & _HAS_HANDLER))
    if not is_full and job & _CHECK and (inference.fault or may_disagree(inference, rules)):
        return None
    rows = derive_rows(inference) if job & _DERIVE else ([], [])
    fault = rows if isinstance(rows, Fault) else None
    if fault and fault.step != NONE and not is_full:
        return None
    steps, ops = ([], []) if isinstance(rows, Fault) else rows
    mismatch = first_mismatch(inference, rules) if is_full and job & _CHECK else None
    framed_exits: frozenset[int] = frozenset()
    if inference.graph.all_traits & LEAVES:
        exits = (
            (step, inference.frames.get(outline.node[step]))
            for step, traits in enumerate(outline.traits)
            if traits & LEAVES
        )
        framed_exits = frozenset(step for step, frame in exits if frame and not (frame.is_as_on_entry or frame.fault))
    only_jumps_out = inference.graph.all_traits & (LEAVES | RETURNS) == LEAVES
    return _Outcome(steps, ops, fault, mismatch, framed_exits, only_jumps_out, is_full)


class _Collector(NamedTuple):
    """Gives each function its share of the outcomes."""

    code: Instructions
    outlines: Outlines
    outcomes: list[_Outcome]
    number: Ints  # by function: its outcome

    def collect(self, wanted: Mask) -> Followed:
        declined: dict[int, str] = {}
        findings = []
        has_news = [bool(outcome.fault or outcome.mismatch) for outcome in self.outcomes]
        for function in where(np.array(has_news)[self.number]).tolist() if any(has_news) else ():
            outcome = self.outcomes[self.number[function]]
            if outcome.fault and wanted[function]:
                step, why = outcome.fault
                declined[function] = why if step == NONE else self._at(int(self.code.first[function]) + step, why)
            if outcome.mismatch:
                findings.append(self._finding(function, outcome.mismatch))
        if len(wanted) > 1 and len(self.outlines.exits) and wanted.any():
            declined |= {function: why for function, why in self._entered_by_jumps() if wanted[function]}
        if declined:
            wanted = wanted.copy()
            wanted[list(declined)] = False
        return Followed(self._rows(where(wanted)), declined, findings)

    def _offset(self, row: int) -> int:
        code = self.code
        return int(code.start[row] - code.bounds[code.function_of(np.array([row]))[0]])

    def _at(self, row: int, why: str) -> str:
        return f"at offset {self._offset(row)}, {self.code.show(row)}: {why}"

    def _finding(self, function: int, mismatch: Mismatch) -> Finding:
        row = int(self.code.first[function]) + mismatch.step
        previous = self.code.show(row - 1) if mismatch.step else ""
        return Finding(function, self._offset(row), self.code.show(row), previous, *mismatch[1:])

    def _entered_by_jumps(self) -> list[tuple[int, str]]:
        """Find the functions that are part of another, as a compiler's cold parts are."""
        code, outlines, outcomes = self.code, self.outlines, self.outcomes
        exits = outlines.exits
        source = code.function_of(exits)
        matters = np.array([bool(outcome.framed_exits) or outcome.only_jumps_out for outcome in outcomes])
        chosen = where(matters[self.number[source]])
        if not len(chosen):
            return []
        exits, source = exits[chosen], source[chosen]
        target, offset = code.destinations(exits)
        # Unoptimised code jumps to its own end after a call that never returns.
        is_last = (code.flow[exits] == Flow.JUMP) & np.isin(code.flow[exits - 1], (Flow.CALL, Flow.INDIRECT_CALL))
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

    def _rows(self, functions: Ints) -> Rows:
        if not len(functions):
            return Rows(functions, _NO_ROWS, _NO_ROWS, _NO_ROWS)
        code, outlines, outcomes = self.code, self.outlines, self.outcomes
        counts = np.array([len(outcome.ops) for outcome in outcomes])
        steps = np.fromiter(chain.from_iterable([outcome.steps for outcome in outcomes]), np.int64)
        ops = np.fromiter(chain.from_iterable([outcome.ops for outcome in outcomes]), np.int64)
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

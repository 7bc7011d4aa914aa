"""Derive unwind rows from decoded functions, and check the rows that were given for them."""

from functools import lru_cache
from io import BytesIO

import numpy as np

from objsmith.code.arguments import PUSHES_ARGUMENTS
from objsmith.code.calls import bad_calls
from objsmith.code.checking import Mismatch, first_mismatch, wrong_arguments
from objsmith.code.comparing import may_disagree
from objsmith.code.decoding import Instructions
from objsmith.code.deriving import derive_rows
from objsmith.code.forms import LEAVES, RETURNS, STOPS
from objsmith.code.frames import Interpreter, interpreter_of
from objsmith.code.given import arguments_by_step, other_registers, rules_by_step
from objsmith.code.inference import Inference, infer
from objsmith.code.landing_pads import Handlers, find_throws
from objsmith.code.outcomes import Collector, Followed, Outcome
from objsmith.code.outcomes import Finding as Finding
from objsmith.code.outcomes import Rows as Rows
from objsmith.code.outlines import STEP_SIZE, Outline, Outlines
from objsmith.code.paths import Fault, Graph
from objsmith.code.writes import RELIANCE_SIZE, disturbed, reliance_of
from objsmith.columns.arrays import NONE, Ints, Mask, where
from objsmith.dwarf.operation import Kind, kind_of

# What to do with a function, as bits.
_DERIVE, _CHECK, _JUDGE_CALLS, _HAS_LANDING_PADS, _HAS_UNKNOWN_PADS = 1, 2, 4, 8, 16
_MAX_REMEMBERED_STEPS = 64  # short outlines recur from one object to the next, as when a JIT is at work
_MAX_FULL_STEPS = 300_000  # each takes 450 bytes
_NO_ROWS = b"", b""
_SUSPICION = Mismatch(NONE, "", "", "")
_TOO_LARGE = Outcome(
    fault=Fault(NONE, f"its frame is unusual, and it has more than {_MAX_FULL_STEPS:,} instructions"), is_full=True
)


def follow(
    code: Instructions,
    wanted: Mask,
    given: Rows | None = None,
    handlers: Handlers | None = None,
    *,
    judges_calls: bool = False,
) -> Followed:
    """Derive rows for the `wanted` functions, and check the `given` ones."""
    interpreter, count = interpreter_of(code.forms), len(wanted)
    job = wanted.astype(np.uint8)
    if judges_calls:
        job |= _JUDGE_CALLS
    throws = find_throws(code, handlers) if handlers else None
    if throws:
        job[code.function_of(throws.source)] |= _HAS_LANDING_PADS
        job[throws.unknown] |= _HAS_UNKNOWN_PADS
    ruled, programs = None, [b""] * count
    if given is not None and len(given.function):
        job[given.function] |= _CHECK
        ruled, programs = _place_rows(code, given, bool(throws))
    outlines = Outlines(code, wanted, ruled, throws)
    keys = zip(_split(outlines.steps, outlines.first_step), programs, job.tolist(), strict=True)
    number_of_key: dict[tuple[bytes, bytes, int], int] = {}
    numbers = list(map(number_of_key.setdefault, keys, iter(number_of_key.__len__, None)))
    settled = [
        (_remembered if len(key[0]) <= _MAX_REMEMBERED_STEPS * STEP_SIZE else _follow_short)(interpreter, *key)
        for key in number_of_key
    ]
    # An outline that settles nothing relies on nothing.
    outcomes = [
        outcome or Outcome(reliance=bytes(len(key[0]) // STEP_SIZE * RELIANCE_SIZE))
        for outcome, key in zip(settled, number_of_key, strict=True)
    ]
    number = np.array(numbers, np.int64)
    unsettled = disturbed(code, outlines, [outcome.reliance for outcome in outcomes], number)
    if None in settled:
        unsettled += where(np.array([outcome is None for outcome in settled])[number]).tolist()
    for function in sorted(set(unsettled)):
        number[function] = len(outcomes)
        if code.first[function + 1] - code.first[function] > _MAX_FULL_STEPS:
            outcomes.append(_TOO_LARGE)
        else:
            outline = outlines.in_full(function)
            outcomes.append(_follow(interpreter, outline, programs[function], int(job[function])) or Outcome())
    return Collector(code, outlines, outcomes, number).collect(wanted)


def forget() -> None:
    """Forget the outlines followed so far. Only the benchmarks call this, so that each round meets new code."""
    _remembered.cache_clear()


def _place_rows(code: Instructions, given: Rows, has_handlers: bool) -> tuple[Ints, list[bytes]]:
    """Return the instruction from which each given row holds, and each function's operations."""
    function, op = given.function.repeat(given.count), given.op
    position = code.bounds[function] + given.offset
    ruled = code.start.searchsorted(position)
    if has_handlers:  # an unwinder looks up a call's last byte, so a size of arguments inside the call holds for it
        for row in where(code.start.take(ruled, mode="clip") != position).tolist():
            ruled[row] -= kind_of(int(op[row])) == Kind.GNU_ARGS_SIZE and not (row and ruled[row - 1] == ruled[row])
    is_inside = ruled < code.first[1:][function]
    if np.count_nonzero(is_inside) < len(ruled):
        ruled, op = ruled[is_inside], op[is_inside]
    return ruled, _split(op.astype(np.int64, copy=False), ruled.searchsorted(code.first))


def _split(table: Ints, bounds: Ints) -> list[bytes]:
    """Return the bytes of the rows between each two bounds."""
    sizes = (bounds[1:] - bounds[:-1]) * (table.nbytes // max(len(table), 1))
    return list(map(BytesIO(table.tobytes()).read, sizes.tolist()))


def _follow_short(interpreter: Interpreter, steps: bytes, program: bytes, job: int) -> Outcome | None:
    return _follow(interpreter, Outline.unpack(steps), program, job)


_remembered = lru_cache(maxsize=1 << 14)(_follow_short)


def _follow(interpreter: Interpreter, outline: Outline, program: bytes, job: int) -> Outcome | None:
    """Return what comes of an outline, or None if it takes the full one to say."""
    if not outline.node:
        return Outcome(fault=Fault(NONE, "it has no code"))
    is_full, mismatch = outline.is_full, None
    if job & _CHECK:
        inference, mismatch = _check(interpreter, outline, memoryview(program).cast("q").tolist(), job)
    else:
        inference = infer(Graph(interpreter, outline), interpreter.entry, bool(job & _HAS_UNKNOWN_PADS))
    # Only for the landing pads of a full outline is it known what they expect of a call's arguments.
    is_open = (job & _HAS_UNKNOWN_PADS and job & _DERIVE) or (job & _HAS_LANDING_PADS and not is_full)
    if is_open and not inference.fault and (call := inference.arguments.pushing_call()) is not None:
        inference.fault = Fault(call, PUSHES_ARGUMENTS)
    rows = derive_rows(inference) if job & _DERIVE else _NO_ROWS
    rows, fault = (_NO_ROWS, rows) if isinstance(rows, Fault) else (rows, None)
    calls = bad_calls(inference) if job & _JUDGE_CALLS else []
    if not is_full and (inference.fault or mismatch or calls or (fault and fault.step != NONE)):
        return None
    graph, frames = inference.graph, inference.frame_of_step
    exits = {step for step in graph.exit_steps if (at := frames[step]) and not (at.is_as_on_entry or at.fault)}
    only_jumps_out = graph.all_traits & (LEAVES | RETURNS) == LEAVES
    reliance = b"" if is_full else reliance_of(inference)
    return Outcome(*rows, fault, mismatch, exits, only_jumps_out, is_full, reliance, calls, _ends_framed(inference))


def _check(interpreter: Interpreter, outline: Outline, ops: list[int], job: int) -> tuple[Inference, Mismatch | None]:
    """Follow a function with its given rows. In a short outline, a mismatch is only a suspicion."""
    rules, has_handler = rules_by_step(interpreter, outline.row_count, ops), bool(job & _HAS_UNKNOWN_PADS)
    if not outline.is_full:
        graph = Graph(interpreter, outline, [given.replaceable for given in rules])
        inference = infer(graph, interpreter.entry, has_handler)
        pops_arguments = job & _HAS_LANDING_PADS and Kind.GNU_ARGS_SIZE in map(kind_of, ops)
        return inference, _SUSPICION if pops_arguments or may_disagree(inference, rules) else None
    entry = interpreter.entry_with(other_registers(interpreter, rules))
    arguments = arguments_by_step(outline.row_count, ops) if outline.landing_pads else None
    inference = infer(Graph(interpreter, outline), entry, has_handler, arguments)
    mismatch = first_mismatch(inference, rules)
    if arguments and not mismatch and inference.arguments.pushing_call() is not None:
        mismatch = wrong_arguments(infer(Graph(interpreter, outline), entry, has_handler), arguments)
    return inference, mismatch


def _ends_framed(inference: Inference) -> bool:
    outline = inference.graph.outline
    frame = inference.frames.get(outline.node[-1])
    if not frame or outline.traits[-1] & STOPS:
        return False
    return not inference.graph.interpreter.after(frame, outline.form[-1], outline.operand[-1]).is_as_on_entry

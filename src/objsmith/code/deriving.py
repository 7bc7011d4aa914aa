"""Turn the frames of a function into unwind rows."""

from array import array
from functools import lru_cache, reduce
from itertools import repeat
from operator import attrgetter, or_
from typing import cast
from weakref import WeakValueDictionary

from objsmith.code.expressions import Expression
from objsmith.code.forms import CALLS, IS_CODE, JUMPS_INDIRECTLY, LEAVES, RETURNS, STOPS
from objsmith.code.frames import CACHE_SIZE, CFA, MOVED, Frame, Interpreter, base_of
from objsmith.code.inference import Inference
from objsmith.code.paths import Fault
from objsmith.columns.arrays import NONE
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import Rule
from objsmith.targets.instructions import Key

SAME = Rule("same_value")


OP_SIZE = 8  # operations are packed as int64


def _packed(*ops: int) -> bytes:
    return array("q", ops).tobytes()


@lru_cache(CACHE_SIZE)
def _repeated(number: int, size: int) -> bytes:
    return _packed(number) * (size // OP_SIZE)


_REMEMBER, _RESTORE = _packed(cfi.remember_state()), _packed(cfi.restore_state())


class Style:
    """The choices between equally true rules, which hold for a whole function. Get one from `style_with`."""

    def __init__(self, interpreter: Interpreter, bases: tuple[int, ...], saved: int) -> None:
        self.interpreter = interpreter
        self.bases = bases  # the registers to count from where they can be, before the stack pointer
        self.saved = saved  # a bit for each register whose slot is named from the save on, not only once it changes


style_with = lru_cache(maxsize=1024)(Style)


class Description:
    """The rules for one frame. Equal rules are one object."""

    def __init__(self, cfa: Rule, registers: tuple[Rule, ...], key: int, needs_full_outline: bool) -> None:
        self.cfa = cfa
        self.registers = registers  # in the order of `Forms.preserved`
        self.key = key  # that the return address is signed with
        self.needs_full_outline = needs_full_outline  # a rule names a copy, which only every instruction can vouch for


_descriptions: WeakValueDictionary[object, Description] = WeakValueDictionary()
_has_frame_pointer, _changed_saves = attrgetter("has_frame_pointer"), attrgetter("changed_saves")


def style_of(inference: Inference) -> Style:
    """Choose how to describe a function's frames."""
    graph, frames = inference.graph, inference.frames.values()
    bases, frame_pointer = graph.bases, graph.interpreter.forms.machine.frame_pointer
    if frame_pointer not in bases and any(map(_has_frame_pointer, frames)):
        bases = (frame_pointer, *bases)
    # A register that is pushed and neither changed nor popped only makes room, and its slot may be overwritten.
    saved = reduce(or_, set(map(_changed_saves, frames)), graph.loaded)
    for step in graph.exit_steps:  # the code that it jumps to with its frame, such as a cold part, may change them all
        for register in frame.saved if (frame := inference.frame_of_step[step]) else ():
            saved |= 1 << register
    return style_with(graph.interpreter, bases, saved)


@lru_cache(CACHE_SIZE)
def describe(frame: Frame, style: Style) -> Description:
    """Return rules for a frame. Those that it has lost are "undefined"."""
    interpreter = style.interpreter
    preferred = (*style.bases, interpreter.stack_pointer)
    cfa = _cfa_rule(interpreter, frame, preferred)
    rules, needs_full_outline = [], cfa.kind != "def_cfa"
    for register, value in interpreter.entry_values:
        slot = frame.saved.get(register)
        if frame.values.get(register) == value and (slot is None or not style.saved >> register & 1):
            rules.append(SAME)
        elif slot is not None and interpreter.is_safe(frame, slot):
            rules.append(Rule("offset", None, slot - CFA))
        else:
            rules.append(_rule_of_copy(interpreter, frame, register, preferred))
            needs_full_outline = True
    parts = cfa, tuple(rules), frame.key or Key.UNSIGNED, needs_full_outline
    return _descriptions.get(parts) or _descriptions.setdefault(parts, Description(*parts))


def _best_register(frame: Frame, base: int, preferred: tuple[int, ...]) -> int | None:
    """Return a register whose value counts from a base."""
    for register in preferred:
        if base_of(frame.values.get(register)) == base:
            return register
    return min(frame.registers_from(base), default=None)


def _cfa_rule(interpreter: Interpreter, frame: Frame, preferred: tuple[int, ...]) -> Rule:
    if (register := _best_register(frame, CFA, preferred)) is not None:
        return Rule("def_cfa", interpreter.names[register], CFA - frame.values[register])
    if (register := _best_register(frame, MOVED, preferred)) is not None and (slots := frame.slots_with_cfa()):
        load = Expression(register, slots[-1] - frame.values[register], True, CFA - frame.slots[slots[-1]])
        return Rule("def_cfa_expression", expression=load.encode())
    return Rule("undefined")


def _rule_of_copy(interpreter: Interpreter, frame: Frame, register: int, preferred: tuple[int, ...]) -> Rule:
    """Return the rule for a register that has no save at a fixed distance from the CFA."""
    slots, holders = frame.copies_of(register, interpreter.stack_pointer)
    moved = _best_register(frame, MOVED, preferred)
    for slot in sorted(slots, key=lambda slot: slot != frame.saved.get(register)):
        if base_of(slot) == CFA:
            return Rule("offset", None, slot - CFA)
        if moved is not None:
            return Rule("expression", expression=Expression(moved, slot - frame.values[moved]).encode())
    if holders:
        return SAME if register in holders else Rule("register", interpreter.names[holders[0]])
    return Rule("undefined")


@lru_cache(CACHE_SIZE)
def _operations(interpreter: Interpreter, old: Description, new: Description) -> bytes | None:
    """Return the operations that lead from one description to another, or None if there are none for it."""
    unwinding = interpreter.forms.target.unwinding
    numbers, ops, cfa = unwinding.registers, [], new.cfa
    if cfa.kind != "def_cfa":
        ops += [cfi.def_cfa_expression(cfa.expression)] if cfa != old.cfa else []
    elif cfa.offset < 0 and cfa.offset % unwinding.data_factor:
        return None
    elif cfa.register == old.cfa.register:
        ops += [cfi.def_cfa_offset(cfa.offset)] if cfa.offset != old.cfa.offset else []
    elif old.cfa.kind == "def_cfa" and cfa.offset == old.cfa.offset:
        ops.append(cfi.def_cfa_register(numbers[cfa.register or ""]))
    else:
        ops.append(cfi.def_cfa(numbers[cfa.register or ""], cfa.offset))
    for register, before, rule in zip(interpreter.forms.preserved, old.registers, new.registers, strict=True):
        if rule == before:
            continue
        if rule.offset % unwinding.data_factor:
            return None
        if rule.kind == "offset":
            ops.append(cfi.offset(register, rule.offset))
        elif rule.kind == "expression":
            ops.append(cfi.expression(register, rule.expression))
        else:
            ops.append(cfi.restore(register) if rule == SAME else cfi.register(register, numbers[rule.register or ""]))
    return _packed(*ops, *[cfi.negate_ra_state()] * (bool(old.key) != bool(new.key)))


def doubt_about_entry(inference: Inference) -> Fault | None:
    """Return a sign that a function is not entered by a call, as a cold part or a signal trampoline is not."""
    graph = inference.graph
    reached = graph.all_traits
    if len(inference.frames) < len(graph.traits):
        reached = reduce(or_, map(graph.traits.__getitem__, inference.frames))
    if reached & RETURNS:
        return None
    if (call := graph.misaligned_call(inference.frames)) is not None:
        return Fault(call, "it calls with a misaligned stack and never returns, so a call may not be its way in")
    if not reached & (CALLS | STOPS | LEAVES | JUMPS_INDIRECTLY):
        return Fault(NONE, "control runs off its end")
    return None


def derive_rows(inference: Inference) -> tuple[bytes, bytes] | Fault:
    """Return the step and the operation of each row, packed."""
    if fault := inference.fault or doubt_about_entry(inference):
        return fault
    interpreter, outline = inference.graph.interpreter, inference.graph.outline
    states = list(map(describe, _without_gaps(inference), repeat(style_of(inference))))
    keys = set()
    for state in set(states):
        if state.needs_full_outline and not outline.is_full:
            return Fault(0, "a rule names a copy")  # nobody reads this: any fault has the full outline followed
        keys.add(state.key)
    if Key.B in keys and Key.A in keys:
        return Fault(NONE, "it signs its return address with both keys, and a record can name only one")
    changes = list(map(_operations, repeat(interpreter), states, states[1:]))
    if None in changes:
        return Fault(changes.index(None), "a slot or the CFA lies at an offset that rows cannot express")
    rows = cast("list[bytes]", changes)
    _shorten(rows, states)
    if Key.B in keys:
        rows[0] = _packed(cfi.b_key_frame()) + rows[0]
    if outline.landing_pads and any(inference.arguments.size_of_call.values()):
        # Unwinders differ on whether restore_state changes the size, so each call says it.
        for call, size in inference.arguments.size_of_call.items():
            rows[call] += _packed(cfi.gnu_args_size(size))
    return b"".join(map(_repeated, range(len(rows)), map(len, rows))), b"".join(rows)


def _without_gaps(inference: Inference) -> list[Frame]:
    """Return the frame on entry, and one for each step.

    Code that cannot run gets the frame before it. Padding gets the one after it, as a jump table may lead into that.
    """
    graph = inference.graph
    if len(inference.frames) == len(graph.traits):
        return [graph.interpreter.entry, *cast("list[Frame]", inference.frame_of_step)]
    frames = [graph.interpreter.entry]
    for count, (frame, traits) in enumerate(zip(inference.frame_of_step, graph.outline.traits, strict=True), 2):
        if frame or traits & (IS_CODE | STOPS):
            frames += [frame or frames[-1]] * (count - len(frames))
    return frames + frames[-1:] * (len(graph.outline.node) + 1 - len(frames))


def _shorten(rows: list[bytes], states: list[Description]) -> None:
    """Go back to a remembered state where that is shorter, as after an epilogue in the middle.

    `states` has the one before each step's rows, and then the last.
    """
    left_at: dict[Description, int] = {}  # the last step that has each state before it
    seen = 0
    for step in [step for step, ops in enumerate(rows) if len(ops) > 2 * OP_SIZE]:
        left_at.update(zip(states[seen : step + 1], range(seen, step + 1), strict=True))
        seen = step + 1
        if (earlier := left_at.get(states[step + 1])) is not None:
            rows[earlier], rows[step] = _REMEMBER + rows[earlier], _RESTORE
            left_at.clear()  # remembering from before this restore would cross it

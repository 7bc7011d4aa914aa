"""Turn the frames of a function into unwind rows."""

from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from objsmith.code.expressions import Expression
from objsmith.code.forms import CALLS, IS_CODE, JUMPS_INDIRECTLY, LEAVES, RETURNS, STOPS
from objsmith.code.frames import CACHE_SIZE, CFA, MOVED, Frame, Interpreter, base_of, entry_value
from objsmith.code.inference import Inference
from objsmith.code.paths import Fault
from objsmith.columns.arrays import NONE
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import Rule
from objsmith.targets.instructions import Key

SAME = Rule("same_value")


class Style(NamedTuple):
    """The choices between equally true rules, which hold for a whole function."""

    bases: tuple[int, ...]  # the registers to count from where they can be, before the stack pointer
    saved: frozenset[int]  # the registers whose slot is named from the save on, and not only once they change


class Description:
    """The rules for one frame. Equal rules are one object."""

    def __init__(self, cfa: Rule, registers: tuple[Rule, ...], key: int, needs_full_outline: bool) -> None:
        self.cfa = cfa
        self.registers = registers  # in the order of `Forms.preserved`
        self.key = key  # that the return address is signed with
        self.needs_full_outline = needs_full_outline  # a rule names a copy, which only every instruction can vouch for


_descriptions: WeakValueDictionary[object, Description] = WeakValueDictionary()
_rule = lru_cache(maxsize=1024)(Rule)


def style_of(inference: Inference) -> Style:
    """Choose how to describe a function's frames."""
    graph, interpreter, frames = inference.graph, inference.graph.interpreter, set(inference.frames.values())
    frame_pointer = interpreter.forms.machine.frame_pointer
    bases = graph.bases
    if frame_pointer not in bases and any(frame.has_frame_pointer for frame in frames):
        bases = (frame_pointer, *bases)
    # A register that is pushed and neither changed nor popped only makes room, and its slot may be overwritten.
    saved = set(graph.loaded)
    for frame in frames:
        if not saved.issuperset(frame.saved):
            saved.update(one for one in frame.saved if frame.values.get(one) != entry_value(one))
    if graph.all_traits & LEAVES:  # the code that it jumps to with its frame, such as a cold part, may change them all
        saved.update(*[frame.saved for node, frame in inference.frames.items() if graph.traits[node] & LEAVES])
    return Style(bases, frozenset(saved))


@lru_cache(CACHE_SIZE)
def describe(interpreter: Interpreter, frame: Frame, style: Style) -> Description:
    """Return rules for a frame. Those that it has lost are "undefined"."""
    preferred = (*style.bases, interpreter.stack_pointer)
    cfa = _cfa_rule(interpreter, frame, preferred)
    rules, needs_full_outline = [], cfa.kind != "def_cfa"
    for register, value in interpreter.entry_values:
        slot = frame.saved.get(register)
        if frame.values.get(register) == value and (slot is None or register not in style.saved):
            rules.append(SAME)
        elif slot is not None and interpreter.is_safe(frame, slot):
            rules.append(_rule("offset", None, slot - CFA))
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
def _operations(interpreter: Interpreter, old: Description, new: Description) -> tuple[int, ...] | None:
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
    return (*ops, *[cfi.negate_ra_state()] * (bool(old.key) != bool(new.key)))


def doubt_about_entry(inference: Inference) -> Fault | None:
    """Return a sign that a function is not entered by a call, as a cold part or a signal trampoline is not."""
    reached = 0
    for node in inference.frames:
        reached |= inference.graph.traits[node]
    if reached & RETURNS:
        return None
    if (call := inference.graph.misaligned_call(inference.frames)) is not None:
        return Fault(call, "it calls with a misaligned stack and never returns, so a call may not be its way in")
    if not reached & (CALLS | STOPS | LEAVES | JUMPS_INDIRECTLY):
        return Fault(NONE, "control runs off its end")
    return None


def derive_rows(inference: Inference) -> tuple[list[int], list[int]] | Fault:
    """Return the step and the operation of each row."""
    if fault := inference.fault or doubt_about_entry(inference):
        return fault
    interpreter, outline, style = inference.graph.interpreter, inference.graph.outline, style_of(inference)
    changes = [(0, describe(interpreter, interpreter.entry, style))]
    start = 0  # of this step, or of the unreached padding before it: a jump table may lead into that
    for step, node in enumerate(outline.node):
        frame = inference.frames.get(node)
        if frame and (description := describe(interpreter, frame, style)) is not changes[-1][1]:
            if description.needs_full_outline and not outline.is_full:
                return Fault(step, "the outline is not enough")
            changes.append((start, description))
        if frame or outline.traits[step] & (IS_CODE | STOPS):
            start = step + 1
    keys = {description.key for _, description in changes}
    if {Key.A, Key.B} <= keys:
        return Fault(NONE, "it signs its return address with both keys, and a record can name only one")
    rows = _rows(interpreter, changes)
    others = [(0, cfi.b_key_frame())] if Key.B in keys else []
    if any(inference.arguments.values()):  # unwinders differ on whether restore_state changes it, so each call says it
        others += [(call, cfi.gnu_args_size(size)) for call, size in inference.arguments.items()]
    if isinstance(rows, Fault) or not others:
        return rows
    merged = sorted([*zip(*rows, strict=True), *others], key=itemgetter(0))
    return [step for step, _ in merged], [op for _, op in merged]


def _rows(interpreter: Interpreter, changes: list[tuple[int, Description]]) -> tuple[list[int], list[int]] | Fault:
    """Spell out each change. After an epilogue in the middle, going back to a remembered state is shorter."""
    groups: list[tuple[int, ...]] = [()]
    last_use: dict[Description, int] = {changes[0][1]: 0}
    restored = 0  # remembering from before the last restore would cross it
    for number in range(1, len(changes)):
        step, description = changes[number]
        ops = _operations(interpreter, changes[number - 1][1], description)
        if ops is None:
            return Fault(step, "a slot or the CFA lies at an offset that rows cannot express")
        earlier = last_use.get(description, -1)
        if len(ops) > 2 and earlier >= restored:
            groups[earlier + 1] = (cfi.remember_state(), *groups[earlier + 1])
            ops, restored = (cfi.restore_state(),), number
        groups.append(ops)
        last_use[description] = number
    steps = [step for (step, _), ops in zip(changes, groups, strict=True) for _ in ops]
    return steps, [op for ops in groups for op in ops]

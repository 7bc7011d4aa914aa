"""Turn the frames of a function into unwind rows."""

from functools import lru_cache
from typing import NamedTuple

from objsmith.code.expressions import Expression
from objsmith.code.forms import CALLS, IS_CODE, JUMPS_INDIRECTLY, LEAVES, RETURNS, STOPS
from objsmith.code.frames import CACHE_SIZE, CFA, MOVED, Frame, Interpreter, base_of, entry_value
from objsmith.code.inference import Inference
from objsmith.code.paths import Fault
from objsmith.columns.arrays import NONE
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import Rule

SAME = Rule("same_value")


class Style(NamedTuple):
    """The choices between equally true rules, which hold for a whole function."""

    bases: tuple[int, ...]  # the registers to count from where they can be, before the stack pointer
    saved: frozenset[int]  # the registers whose slot is named from the save on, and not only once they change


class Description:
    """The rules for one frame. Equal rules are one object."""

    __slots__ = ("cfa", "is_signed", "needs_full_outline", "registers")

    def __init__(self, cfa: Rule, registers: tuple[Rule, ...], is_signed: bool, needs_full_outline: bool) -> None:
        self.cfa = cfa
        self.registers = registers  # in the order of `Forms.preserved`
        self.is_signed = is_signed
        self.needs_full_outline = needs_full_outline  # a rule names a copy, which only every instruction can vouch for


_description = lru_cache(CACHE_SIZE)(Description)


def style_of(inference: Inference) -> Style:
    """Choose how to describe a function's frames."""
    interpreter, frames = inference.graph.interpreter, set(inference.frames.values())
    frame_pointer = interpreter.forms.machine.frame_pointer
    bases = inference.graph.bases
    if frame_pointer not in bases and any(frame.has_frame_pointer for frame in frames):
        bases = (frame_pointer, *bases)
    # A register that is pushed and neither changed nor popped only makes room, and its slot may be overwritten.
    saved = set(inference.graph.loaded)
    for frame in frames:
        if not saved.issuperset(frame.saved):
            saved.update(one for one in frame.saved if frame.values.get(one) != entry_value(one))
    return Style(bases, frozenset(saved))


@lru_cache(CACHE_SIZE)
def describe(interpreter: Interpreter, frame: Frame, style: Style) -> Description:
    """Return rules for a frame. Those that it has lost are "undefined"."""
    names, stack_pointer = interpreter.names, interpreter.stack_pointer

    def best_from(base: int) -> int | None:
        registers = frame.registers_from(base)
        return next((one for one in (*style.bases, stack_pointer, *registers) if one in registers), None)

    cfa, moved = Rule("undefined"), best_from(MOVED)
    if (register := best_from(CFA)) is not None:
        cfa = Rule("def_cfa", names[register], CFA - frame.values[register])
    elif moved is not None and (slots := frame.slots_with_cfa()):
        load = Expression(moved, slots[-1] - frame.values[moved], True, CFA - frame.slots[slots[-1]])
        cfa = Rule("def_cfa_expression", expression=load.encode())

    rules, needs_full_outline = [], cfa.kind != "def_cfa"
    for register in interpreter.forms.preserved:
        slot = frame.saved.get(register)
        if frame.values.get(register) == entry_value(register) and (slot is None or register not in style.saved):
            rules.append(SAME)
            continue
        if slot is not None and base_of(slot) == CFA:
            rules.append(Rule("offset", None, slot - CFA))
            continue
        needs_full_outline = True
        slots, holders = frame.copies_of(register, stack_pointer)
        slots = sorted((one for one in slots if base_of(one) == CFA or moved is not None), key=lambda one: one != slot)
        if slots and base_of(slots[0]) == CFA:
            rules.append(Rule("offset", None, slots[0] - CFA))
        elif slots and moved is not None:
            rules.append(Rule("expression", expression=Expression(moved, slots[0] - frame.values[moved]).encode()))
        elif holders:
            rules.append(SAME if register in holders else Rule("register", names[holders[0]]))
        else:
            rules.append(Rule("undefined"))
    return _description(cfa, tuple(rules), bool(frame.is_signed), needs_full_outline)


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
    return (*ops, *[cfi.negate_ra_state()] * (old.is_signed != new.is_signed))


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
    return _rows(interpreter, changes)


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

"""Compare the given unwind rules at one place with the frame there.

Two tables can differ and both be right: the CFA may count from either pointer, and a popped register's old rule
still holds. So a rule is judged by what it would yield.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat

from objsmith.code.deriving import SAME
from objsmith.code.expressions import Expression, parse_expression
from objsmith.code.frames import CACHE_SIZE, CFA, MOVED, Frame, Interpreter, base_of, entry_value
from objsmith.code.given import Given
from objsmith.code.inference import Inference
from objsmith.columns.arrays import NONE
from objsmith.dwarf.frame_program import State

THE_CFA, THE_SIGNATURE = -2, -3  # in place of a register
# What it takes for a mismatch to be proof. All but the first need a function that was followed without a fault.
NOTHING = 0
NO_FAULT = 1
AN_IGNORED_MOVE = 2  # the CFA's register has an unknown value, which is wrong if the rule ignores a change to it
A_CHANGE = 3  # a register seems to have lost its value: some instruction must change it
EVERY_WAY_IN = 4  # a slot seems not to have been written: no path here may be hidden from us


@lru_cache(CACHE_SIZE)
def compare(interpreter: Interpreter, frame: Frame | None, given: Given) -> list[tuple[int, int]]:
    """Return what each mismatch takes to be proof, and its register; the surest comes first."""
    names, forms = interpreter.names, interpreter.forms
    rules = given.state.registers
    if frame is None:
        return []
    if rules.get(names[forms.return_address], SAME).kind == "undefined" or names[interpreter.stack_pointer] in rules:
        return []  # the rows end the stack here, or describe another one
    return sorted(_mismatches(interpreter, frame, given), key=lambda found: found[0])


def _number(interpreter: Interpreter, name: str | None) -> int:
    return interpreter.forms.target.unwinding.registers.get(name or "", NONE)


def cfa_expression(interpreter: Interpreter, state: State) -> Expression | None:
    """Return the rule for the CFA, if it has a shape that we can judge."""
    if state.cfa.kind == "def_cfa":
        return Expression(_number(interpreter, state.cfa.register), state.cfa.offset)
    return parse_expression(state.cfa.expression)


def _mismatches(interpreter: Interpreter, frame: Frame, given: Given) -> Iterator[tuple[int, int]]:
    names, forms, state = interpreter.names, interpreter.forms, given.state
    numbers = forms.target.unwinding.registers
    if cfa := cfa_expression(interpreter, state):
        value = frame.values.get(cfa.register)
        value = None if value is None else value + cfa.offset
        value = frame.slots.get(value or NONE) if cfa.loads else value
        if value is not None and base_of(value) == CFA:
            if value + cfa.addend != CFA:
                yield NOTHING, THE_CFA
        else:
            # The stack pointer cannot lie above a save that is still needed.
            is_too_near = cfa.register == interpreter.stack_pointer and not cfa.loads
            is_too_near &= any(base_of(slot) == CFA and slot < CFA - cfa.offset for slot in frame.saved.values())
            yield (
                NO_FAULT if is_too_near or base_of(value) == entry_value(cfa.register) else AN_IGNORED_MOVE,
                THE_CFA,
            )
    if frame.key is not None and frame.key != given.key * state.is_return_signed:
        yield NOTHING, THE_SIGNATURE
    for register in dict.fromkeys([*forms.preserved, *(numbers.get(name, NONE) for name in state.registers)]):
        if register not in forms.bit_of_register and register not in forms.machine.general_registers:
            continue
        rule, value = state.registers.get(names[register], SAME), entry_value(register)
        if rule.kind == "offset":
            held = frame.slots.get(CFA + rule.offset)
            if held != value:
                is_elsewhere = held is not None or base_of(frame.saved.get(register)) == CFA
                yield NOTHING if is_elsewhere else EVERY_WAY_IN, register
        elif rule.kind == "expression" and (place := parse_expression(rule.expression)) and not place.loads:
            base = frame.values.get(place.register)
            is_lost = base is not None and base_of(base) == MOVED and frame.slots.get(base + place.offset) != value
            if is_lost and value in frame.slots.values():
                yield NO_FAULT, register
        elif rule.kind in ("same_value", "register"):
            held = frame.values.get(numbers.get(rule.register, NONE) if rule.register else register)
            is_findable = value in frame.slots.values() or value in frame.values.values()
            if held != value and is_findable and (held is not None or rule.kind == "same_value"):
                yield A_CHANGE if held is None else NOTHING, register


def may_disagree(inference: Inference, rules: list[Given]) -> bool:
    """Tell whether any rule is not seen to be right."""
    return any(map(compare, repeat(inference.graph.interpreter), inference.frame_of_step, rules))

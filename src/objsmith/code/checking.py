"""Compare given unwind rows with the frames of a function.

Two tables can differ and both be right: the CFA may count from either pointer, and a popped register's old rule
still holds. So a rule is judged by what it would yield, and is wrong only where the code proves that.
"""

from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from objsmith.code.deriving import SAME, describe, style_of
from objsmith.code.expressions import Expression, parse_expression
from objsmith.code.forms import CALLS, IS_CODE, RETURNS, written_registers
from objsmith.code.frames import CACHE_SIZE, CFA, MOVED, Frame, Interpreter, base_of, entry_value
from objsmith.code.given import Given
from objsmith.code.inference import Inference
from objsmith.code.paths import Graph
from objsmith.columns.arrays import NONE
from objsmith.dwarf.frame_program import State
from objsmith.targets.instructions import Action, Flow

_THE_CFA, _THE_SIGNATURE = -2, -3  # in place of a register
# What it takes for a mismatch to be proof. All but the first need a function that was followed without a fault.
_NOTHING = 0
_NO_FAULT = 1
_AN_IGNORED_MOVE = 2  # the CFA's register has an unknown value, which is wrong if the rule ignores a change to it
_A_CHANGE = 3  # a register seems to have lost its value: some instruction must change it
_EVERY_WAY_IN = 4  # a slot seems not to have been written: no path here may be hidden from us


class Mismatch(NamedTuple):
    """A rule that the code contradicts."""

    step: int
    register: str  # a name, "cfa" or "ra_sign_state"
    given: str
    needed: str


@lru_cache(CACHE_SIZE)
def _compare(interpreter: Interpreter, frame: Frame, given: Given) -> list[tuple[int, int]]:
    """Return what each mismatch takes to be proof, and its register; the surest comes first."""
    names, forms = interpreter.names, interpreter.forms
    rules = given.state.registers
    if rules.get(names[forms.return_address], SAME).kind == "undefined" or names[interpreter.stack_pointer] in rules:
        return []  # the rows end the stack here, or describe another one
    return sorted(_mismatches(interpreter, frame, given.state), key=lambda found: found[0])


def _number(interpreter: Interpreter, name: str | None) -> int:
    return interpreter.forms.target.unwinding.registers.get(name or "", NONE)


def _cfa_expression(interpreter: Interpreter, state: State) -> Expression | None:
    if state.cfa.kind == "def_cfa":
        return Expression(_number(interpreter, state.cfa.register), state.cfa.offset)
    return parse_expression(state.cfa.expression)


def _mismatches(interpreter: Interpreter, frame: Frame, state: State) -> Iterator[tuple[int, int]]:
    names, forms = interpreter.names, interpreter.forms
    numbers = forms.target.unwinding.registers
    if cfa := _cfa_expression(interpreter, state):
        value = frame.values.get(cfa.register)
        value = None if value is None else value + cfa.offset
        value = frame.slots.get(value or NONE) if cfa.loads else value
        if value is not None and base_of(value) == CFA:
            if value + cfa.addend != CFA:
                yield _NOTHING, _THE_CFA
        else:
            yield _NO_FAULT if base_of(value) == entry_value(cfa.register) else _AN_IGNORED_MOVE, _THE_CFA
    if frame.is_signed is not None and frame.is_signed != state.is_return_signed:
        yield _NOTHING, _THE_SIGNATURE
    for register in dict.fromkeys([*forms.preserved, *(numbers.get(name, NONE) for name in state.registers)]):
        if register not in forms.bit_of_register and register not in forms.machine.general_registers:
            continue
        rule, value = state.registers.get(names[register], SAME), entry_value(register)
        if rule.kind == "offset":
            held = frame.slots.get(CFA + rule.offset)
            if held != value:
                is_elsewhere = held is not None or base_of(frame.saved.get(register)) == CFA
                yield _NOTHING if is_elsewhere else _EVERY_WAY_IN, register
        elif rule.kind == "expression" and (place := parse_expression(rule.expression)) and not place.loads:
            base = frame.values.get(place.register)
            is_lost = base is not None and base_of(base) == MOVED and frame.slots.get(base + place.offset) != value
            if is_lost and value in frame.slots.values():
                yield _NO_FAULT, register
        elif rule.kind in ("same_value", "register"):
            held = frame.values.get(numbers.get(rule.register, NONE) if rule.register else register)
            is_findable = value in frame.slots.values() or value in frame.values.values()
            if held != value and is_findable and (held is not None or rule.kind == "same_value"):
                yield _A_CHANGE if held is None else _NOTHING, register


def may_disagree(inference: Inference, rules: list[Given]) -> bool:
    """Tell whether any rule is not seen to be right."""
    interpreter, frames = inference.graph.interpreter, inference.frames
    for node, given in zip(inference.graph.outline.node, rules, strict=True):
        if node in frames and _compare(interpreter, frames[node], given):
            return True
    return False


def first_mismatch(inference: Inference, rules: list[Given]) -> Mismatch | None:
    """Return the first rule that a function's full outline proves wrong."""
    graph, frames = inference.graph, inference.frames
    found = {step: each for step in sorted(frames) if (each := _compare(graph.interpreter, frames[step], rules[step]))}
    start = next((step for step, traits in enumerate(graph.outline.traits) if traits & IS_CODE), 0)
    if not found or (start in found and not _is_entered_by_call(inference, found)):
        return None
    trust, changed = _trust_by_root(inference, rules), _changed_registers(graph)
    saved_unseen = set()
    for step, mismatches in found.items():
        root = inference.root_of[step]
        if root in inference.call_of_root and root <= step < graph.landing(root - 1):  # padding after a call
            continue
        for needs, register in mismatches:
            if needs > (min(trust[root], _NOTHING) if inference.fault else trust[root]):
                break
            if needs == _EVERY_WAY_IN and (register in saved_unseen or _follows_unseen_save(inference, step, register)):
                saved_unseen.add(register)
                continue
            if needs == _A_CHANGE and register not in changed:
                continue
            if needs != _AN_IGNORED_MOVE or _ignores_move(inference, rules, step):
                return _explain(inference, rules[step].state, step, register)
    return None


def _is_entered_by_call(inference: Inference, mismatched: Container[int]) -> bool:
    """Tell whether a call enters a function although its first rules say otherwise, as a cold part's rightly do."""
    graph, frames = inference.graph, inference.frames
    if inference.fault:
        return False
    if any(graph.traits[step] & RETURNS for step in frames) and graph.misaligned_call(frames) is None:
        return True
    # With another way in, the rules would seem wrong throughout, and not right once a frame is built.
    first_steps = (step for step, root in inference.root_of.items() if not root)
    return any(frames[step].depth > frames[0].depth and step not in mismatched for step in first_steps)


def _trust_by_root(inference: Inference, rules: list[Given]) -> dict[int, int]:
    """Return for each trial the most demanding mismatch that its frames can prove, or NONE."""
    trust, borne_out = {0: _EVERY_WAY_IN}, inference.borne_out()
    calling = {root for step, root in inference.root_of.items() if inference.graph.traits[step] & CALLS}
    for root in filter(None, dict.fromkeys(inference.root_of.values())):  # each comes after the one that leads to it
        call = inference.call_of_root.get(root)
        if call is not None:
            # Rows that change after a call say that it never returns; the code must prove that it does.
            is_unchanged = rules[call] is rules[inference.graph.landing(call)]
            own = _EVERY_WAY_IN if is_unchanged else _A_CHANGE if root in borne_out else NONE
            trust[root] = min(own, trust[inference.root_of[call]])
        elif inference.fault or not inference.has_hidden_entries:
            trust[root] = NONE
        elif root in borne_out:
            trust[root] = _A_CHANGE
        else:  # a landing pad calls, which tells it from data
            trust[root] = _NO_FAULT if inference.has_handler and root in calling else NONE
    return trust


def _changed_registers(graph: Graph) -> set[int]:
    """Return the registers that a function writes, other than by loading them from its frame."""
    forms = graph.interpreter.forms
    bases = {forms.machine.stack_pointer, *graph.bases}
    changed = {forms.return_address}
    for form in map(forms.all.__getitem__, set(graph.outline.form)):
        others = [one for one in form.effects if one.action is not Action.LOAD or one.source not in bases]
        changed.update(written_registers(form._replace(effects=tuple(others))))
    return changed


def _follows_unseen_save(inference: Inference, step: int, register: int) -> bool:
    """Tell whether the instruction before a step may have saved a register by a way that we do not track."""
    forms, before = inference.graph.interpreter.forms, inference.frames.get(step - 1)
    if not before or any(register in frame.saved for frame in inference.frames.values()):
        return False
    form = forms.all[inference.graph.outline.form[step - 1]]
    stores = [effect for effect in form.effects if effect.action is Action.STORE]
    if not stores:  # such as a store with an index
        return form.flow is Flow.NEXT and not form.effects and not form.overwritten
    is_plain = all(one.register in forms.machine.general_registers and one.source in before.values for one in stores)
    return not is_plain and form.name != "push"


def _ignores_move(inference: Inference, rules: list[Given], step: int) -> bool:
    """Tell whether a rule for the CFA that was right stays as it is after a change to its register."""
    interpreter, state, before = inference.graph.interpreter, rules[step].state, inference.frames.get(step - 1)
    if not before or rules[step - 1].state.cfa != state.cfa or _compare(interpreter, before, rules[step - 1]):
        return False
    cfa, form = _cfa_expression(interpreter, state), interpreter.forms.all[inference.graph.outline.form[step - 1]]
    if not cfa or cfa.register not in written_registers(form):
        return False
    # A stack pointer that comes from memory or from another register could have the value that it had.
    effects = [effect for effect in form.effects if effect.register == cfa.register]
    is_copy = any(one.action is Action.LOAD or one.source != cfa.register for one in effects)
    return not (is_copy and cfa.register == interpreter.stack_pointer)


def _explain(inference: Inference, state: State, step: int, register: int) -> Mismatch:
    interpreter, frame = inference.graph.interpreter, inference.frames[step]
    if register == _THE_SIGNATURE:
        words = "unsigned", "signed"
        return Mismatch(step, "ra_sign_state", words[state.is_return_signed], words[not state.is_return_signed])
    style = style_of(inference)
    if register == _THE_CFA:
        base = _number(interpreter, state.cfa.register)
        needed = describe(interpreter, frame, style._replace(bases=(base, *style.bases))).cfa
        return Mismatch(step, "cfa", str(state.cfa), str(needed))
    name, preserved = interpreter.names[register], interpreter.forms.preserved
    needed = describe(interpreter, frame, style).registers[preserved.index(register)] if register in preserved else SAME
    return Mismatch(step, name, str(state.registers.get(name, SAME)), str(needed))

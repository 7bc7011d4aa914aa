"""Compare given unwind rows with the frames of a function.

Two tables can differ and both be right: the CFA may count from either pointer, and a popped register's old rule
still holds. So a rule is judged by what it would yield, and is wrong only where the code proves that.
"""

from collections.abc import Container, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import repeat
from typing import NamedTuple

from objsmith.code.deriving import SAME, describe, style_of, style_with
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
    register: str  # a name, "cfa", "ra_sign_state" or "args_size"
    given: str
    needed: str


@lru_cache(CACHE_SIZE)
def _compare(interpreter: Interpreter, frame: Frame | None, given: Given) -> list[tuple[int, int]]:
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


def _cfa_expression(interpreter: Interpreter, state: State) -> Expression | None:
    if state.cfa.kind == "def_cfa":
        return Expression(_number(interpreter, state.cfa.register), state.cfa.offset)
    return parse_expression(state.cfa.expression)


def _mismatches(interpreter: Interpreter, frame: Frame, given: Given) -> Iterator[tuple[int, int]]:
    names, forms, state = interpreter.names, interpreter.forms, given.state
    numbers = forms.target.unwinding.registers
    if cfa := _cfa_expression(interpreter, state):
        value = frame.values.get(cfa.register)
        value = None if value is None else value + cfa.offset
        value = frame.slots.get(value or NONE) if cfa.loads else value
        if value is not None and base_of(value) == CFA:
            if value + cfa.addend != CFA:
                yield _NOTHING, _THE_CFA
        else:
            # The stack pointer cannot lie above a save that is still needed.
            is_too_near = cfa.register == interpreter.stack_pointer and not cfa.loads
            is_too_near &= any(base_of(slot) == CFA and slot < CFA - cfa.offset for slot in frame.saved.values())
            yield (
                _NO_FAULT if is_too_near or base_of(value) == entry_value(cfa.register) else _AN_IGNORED_MOVE,
                _THE_CFA,
            )
    if frame.key is not None and frame.key != given.key * state.is_return_signed:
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
    return any(map(_compare, repeat(inference.graph.interpreter), inference.frame_of_step, rules))


def first_mismatch(inference: Inference, rules: list[Given]) -> Mismatch | None:
    """Return the first rule that a function's full outline proves wrong."""
    graph, frames = inference.graph, inference.frames
    found = {step: each for step in sorted(frames) if (each := _compare(graph.interpreter, frames[step], rules[step]))}
    start = next((step for step, traits in enumerate(graph.outline.traits) if traits & IS_CODE), 0)
    if not found or (start in found and not _is_entered_by_call(inference, found)):
        return None
    trust, changed = _trust_by_root(inference, rules), cache(partial(_is_changed_anywhere, graph))
    saved_unseen, excused = set(), set()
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
            if needs == _A_CHANGE:
                is_change = _is_change(inference, rules, step, register)
                if not (is_change or (is_change is None and (step - 1, register) not in excused and changed(register))):
                    excused.add((step, register))
                    continue
            if needs != _AN_IGNORED_MOVE or _ignores_move(inference, rules, step):
                return _explain(inference, rules[step], step, register)
    return None


def wrong_arguments(inference: Inference, given: Sequence[int]) -> Mismatch | None:
    """Return the first call whose landing pad needs another number of bytes popped than the given rows say."""
    graph, landing_pads = inference.graph, inference.graph.outline.landing_pads
    calls = [step for step, traits in enumerate(graph.outline.traits) if traits & CALLS]
    # Compilers join two call sites into one even if a call between them cannot throw, and so needs no row.
    pads = [None, *map(landing_pads.get, calls), None]
    between = {call for number, call in enumerate(calls) if pads[number] == pads[number + 1] == pads[number + 2]}
    for call, size in sorted(inference.arguments.size_of_call.items()) if not inference.fault else ():
        if size not in (0, given[call]) and call not in between:
            return Mismatch(call, "args_size", str(given[call]), str(size))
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
    landing_pads = set(inference.graph.outline.landing_pads.values())
    calling = {root for step, root in inference.root_of.items() if inference.graph.traits[step] & CALLS}
    for root in filter(None, dict.fromkeys(inference.root_of.values())):  # each comes after the one that leads to it
        call = inference.call_of_root.get(root)
        if call is not None:
            # Rows that change after a call say that it never returns; the code must prove that it does.
            is_unchanged = rules[call] is rules[inference.graph.landing(call)]
            own = _EVERY_WAY_IN if is_unchanged else _A_CHANGE if root in borne_out else NONE
            trust[root] = min(own, trust.get(inference.root_of[call], NONE))
        elif inference.fault or not (inference.has_hidden_entries or root in landing_pads):
            trust[root] = NONE
        elif root in borne_out:
            trust[root] = _A_CHANGE
        else:  # a landing pad calls, which tells it from data
            trust[root] = _NO_FAULT if root in landing_pads or (inference.has_handler and root in calling) else NONE
    return trust


def _is_change(inference: Inference, rules: list[Given], step: int, register: int) -> bool | None:
    """Tell whether the instruction before a step proves a register changed; None if it does not write it."""
    graph, name = inference.graph, inference.graph.interpreter.names[register]
    if step - 1 not in inference.frames or register not in written_registers(graph.form_at(step - 1)):
        return None
    # A rule that changes here says that the instruction brings the caller's value back, by a way that we do not track.
    is_restored = inference.frames[step - 1].values.get(register) is None and name in rules[step - 1].state.registers
    return not is_restored and not graph.outline.may_keep_value(step - 1)


def _is_changed_anywhere(graph: Graph, register: int) -> bool:
    """Tell whether a function changes a register, other than by loading it from its frame."""
    forms = graph.interpreter.forms
    bases, writing = {forms.machine.stack_pointer, *graph.bases}, set()
    for number in set(graph.outline.form):
        others = [one for one in forms.all[number].effects if one.action is not Action.LOAD or one.source not in bases]
        if register in written_registers(forms.all[number]._replace(effects=tuple(others))):
            writing.add(number)
    steps = (step for step, number in enumerate(graph.outline.form) if number in writing)
    return register == forms.return_address or not all(map(graph.outline.may_keep_value, steps))


def _follows_unseen_save(inference: Inference, step: int, register: int) -> bool:
    """Tell whether the instruction before a step may have put a register in its slot by a way that we do not track."""
    forms, before = inference.graph.interpreter.forms, inference.frames.get(step - 1)
    if not before:
        return False
    value, form = entry_value(register), inference.graph.form_at(step - 1)
    # A store that we take at its widest may have missed the slot, or left in it what it held.
    is_lost_here = value in before.slots.values() and value not in inference.frames[step].slots.values()
    if not is_lost_here and any(register in frame.saved for frame in inference.frames.values()):
        return False
    stores = [effect for effect in form.effects if effect.action in (Action.STORE, Action.FILL)]
    if not stores:  # such as a store with an index
        return form.flow is Flow.NEXT and not form.effects and not form.overwritten
    is_plain = all(one.register in forms.machine.general_registers and one.source in before.values for one in stores)
    return not is_plain and form.name != "push"


def _ignores_move(inference: Inference, rules: list[Given], step: int) -> bool:
    """Tell whether a rule for the CFA that was right stays as it is after a change to its register."""
    interpreter, state, before = inference.graph.interpreter, rules[step].state, inference.frames.get(step - 1)
    if not before or rules[step - 1].state.cfa != state.cfa or _compare(interpreter, before, rules[step - 1]):
        return False
    outline, cfa, form = inference.graph.outline, _cfa_expression(interpreter, state), inference.graph.form_at(step - 1)
    if (
        cfa
        and outline.traits[step] & CALLS
        and cfa.register not in (*interpreter.forms.preserved, interpreter.stack_pointer)
    ):
        return True  # the callee may overwrite the register
    if not cfa or cfa.register not in written_registers(form) or outline.may_keep_value(step - 1):
        return False
    alignment = interpreter.forms.machine.call_alignment
    if form.name == "and" and -alignment <= outline.operand[step - 1] < 0 and before.depth % alignment == 0:
        return False  # the stack pointer has that alignment already
    # A stack pointer that comes from memory or from another register could have the value that it had.
    effects = [effect for effect in form.effects if effect.register == cfa.register]
    is_copy = any(one.action is Action.LOAD or one.source != cfa.register for one in effects)
    return not (is_copy and cfa.register == interpreter.stack_pointer)


def _explain(inference: Inference, given: Given, step: int, register: int) -> Mismatch:
    interpreter, frame, state = inference.graph.interpreter, inference.frames[step], given.state
    if register == _THE_SIGNATURE:
        words = "unsigned", "signed", "signed with the B key, by cfi.b_key_frame()"
        return Mismatch(step, "ra_sign_state", words[given.key * state.is_return_signed], words[frame.key or 0])
    style = style_of(inference)
    if register == _THE_CFA:
        base = _number(interpreter, state.cfa.register)
        needed = describe(frame, style_with(interpreter, (base, *style.bases), style.saved)).cfa
        return Mismatch(step, "cfa", str(state.cfa), str(needed))
    name, preserved = interpreter.names[register], interpreter.forms.preserved
    needed = describe(frame, style).registers[preserved.index(register)] if register in preserved else SAME
    return Mismatch(step, name, str(state.registers.get(name, SAME)), str(needed))

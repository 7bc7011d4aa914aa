"""Find the first given unwind rule that a function's code proves wrong.

A rule that does not match its frame is only a suspicion: the frame may lack what we did not track, or lie on a path
that we only assumed.
"""

from collections.abc import Container, Sequence
from functools import cache, partial
from typing import NamedTuple

from objsmith.code.comparing import (
    A_CHANGE,
    AN_IGNORED_MOVE,
    EVERY_WAY_IN,
    NO_FAULT,
    NOTHING,
    THE_CFA,
    THE_SIGNATURE,
    cfa_expression,
    compare,
)
from objsmith.code.deriving import SAME, describe, style_of, style_with
from objsmith.code.forms import CALLS, IS_CODE, RETURNS, written_registers
from objsmith.code.frames import entry_value
from objsmith.code.given import Given
from objsmith.code.inference import Inference
from objsmith.code.paths import Graph
from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import Action, Flow


class Mismatch(NamedTuple):
    """A rule that the code contradicts."""

    step: int
    register: str  # a name, "cfa", "ra_sign_state" or "args_size"
    given: str
    needed: str


def first_mismatch(inference: Inference, rules: list[Given]) -> Mismatch | None:
    """Return the first rule that a function's full outline proves wrong."""
    graph, frames = inference.graph, inference.frames
    found = {step: each for step in sorted(frames) if (each := compare(graph.interpreter, frames[step], rules[step]))}
    start = next((step for step, traits in enumerate(graph.outline.traits) if traits & IS_CODE), 0)
    if not found or (start in found and not _is_entered_by_call(inference, found)):
        return None
    trust, proofs = _trust_by_root(inference, rules), _Proofs(inference, rules)
    for step, mismatches in found.items():
        root = inference.root_of[step]
        if root in inference.call_of_root and root <= step < graph.landing(root - 1):  # padding after a call
            continue
        for needs, register in mismatches:
            if needs > (min(trust[root], NOTHING) if inference.fault else trust[root]):
                break
            if proofs.holds(needs, step, register):
                return _explain(inference, rules[step], step, register)
    return None


class _Proofs:
    """Looks for what the mismatches of one function need. Ask by rising step."""

    def __init__(self, inference: Inference, rules: list[Given]) -> None:
        self._inference, self._rules = inference, rules
        self._is_changed_anywhere = cache(partial(_is_changed_anywhere, inference.graph))
        self._saved_unseen: set[int] = set()  # registers
        self._may_be_unchanged: set[tuple[int, int]] = set()  # a step and a register

    def holds(self, needs: int, step: int, register: int) -> bool:
        """Tell whether a mismatch has what it needs."""
        if needs == EVERY_WAY_IN:
            if _follows_unseen_save(self._inference, step, register):
                self._saved_unseen.add(register)
            return register not in self._saved_unseen
        if needs == A_CHANGE:
            if not self._is_changed(step, register):
                self._may_be_unchanged.add((step, register))
            return (step, register) not in self._may_be_unchanged
        return needs != AN_IGNORED_MOVE or _ignores_move(self._inference, self._rules, step)

    def _is_changed(self, step: int, register: int) -> bool:
        graph, before = self._inference.graph, self._inference.frames.get(step - 1)
        if not before or register not in written_registers(graph.form_at(step - 1)):
            return (step - 1, register) not in self._may_be_unchanged and self._is_changed_anywhere(register)
        # A rule that ends here says that the instruction brings the caller's value back, by a way that we do not track.
        had_rule = graph.interpreter.names[register] in self._rules[step - 1].state.registers
        return not (had_rule and register not in before.values) and not graph.outline.may_keep_value(step - 1)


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
    trust, borne_out = {0: EVERY_WAY_IN}, inference.borne_out()
    landing_pads = set(inference.graph.outline.landing_pads.values())
    calling = {root for step, root in inference.root_of.items() if inference.graph.traits[step] & CALLS}
    for root in filter(None, dict.fromkeys(inference.root_of.values())):  # each comes after the one that leads to it
        call = inference.call_of_root.get(root)
        if call is not None:
            # Rows that change after a call say that it never returns; the code must prove that it does.
            is_unchanged = rules[call] is rules[inference.graph.landing(call)]
            own = EVERY_WAY_IN if is_unchanged else A_CHANGE if root in borne_out else NONE
            trust[root] = min(own, trust.get(inference.root_of[call], NONE))
        elif inference.fault or not (inference.has_hidden_entries or root in landing_pads):
            trust[root] = NONE
        elif root in borne_out:
            trust[root] = A_CHANGE
        else:  # a landing pad calls, which tells it from data
            trust[root] = NO_FAULT if root in landing_pads or (inference.has_handler and root in calling) else NONE
    return trust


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
    if not before or rules[step - 1].state.cfa != state.cfa or compare(interpreter, before, rules[step - 1]):
        return False
    outline, cfa, form = inference.graph.outline, cfa_expression(interpreter, state), inference.graph.form_at(step - 1)
    if not cfa:
        return False
    if outline.traits[step] & CALLS and cfa.register not in (*interpreter.forms.preserved, interpreter.stack_pointer):
        return True  # the callee may overwrite the register
    if cfa.register not in written_registers(form) or outline.may_keep_value(step - 1):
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
    if register == THE_SIGNATURE:
        words = "unsigned", "signed", "signed with the B key, by cfi.b_key_frame()"
        return Mismatch(step, "ra_sign_state", words[given.key * state.is_return_signed], words[frame.key or 0])
    style = style_of(inference)
    if register == THE_CFA:
        base = interpreter.forms.target.unwinding.registers.get(state.cfa.register or "", NONE)
        needed = describe(frame, style_with(interpreter, (base, *style.bases), style.saved)).cfa
        return Mismatch(step, "cfa", str(state.cfa), str(needed))
    name, preserved = interpreter.names[register], interpreter.forms.preserved
    needed = describe(frame, style).registers[preserved.index(register)] if register in preserved else SAME
    return Mismatch(step, name, str(state.registers.get(name, SAME)), str(needed))

"""Compare given unwind rows with the frames of a function.

Two tables can differ and both be right: the CFA may count from either pointer, and a popped register's old rule
still holds. So a rule is judged by what it would yield, and is wrong only where the code proves that.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from objsmith.binary import Cursor
from objsmith.code.deriving import SAME, describe, style_of
from objsmith.code.forms import CALLS, IS_CODE, RETURNS, written_registers
from objsmith.code.frames import CACHE_SIZE, CFA, Frame, Interpreter, base_of, entry_value
from objsmith.code.paths import Paths
from objsmith.columns.arrays import NONE
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import RegisterNames, Rule, State, decode, run
from objsmith.dwarf.operation import Kind, unpack
from objsmith.targets.instructions import Action

_THE_CFA, _THE_SIGNATURE = -2, -3  # in place of a register
_REMEMBER, _RESTORE = cfi.remember_state(), cfi.restore_state()
_NOWHERE = Cursor(b"", "unwind rows")
# How sure a mismatch is.
_PLAIN = 0  # whatever else the function does
_IF_CONSISTENT = 1  # if no register was saved or restored in a way that we cannot see
_IF_JUST_MOVED = 2  # the CFA's register has an unknown value, which is wrong if the rule ignores a change to it


class Given:
    """The rules that given rows put in force. Equal rules are one object."""

    __slots__ = ("state",)

    def __init__(self, cfa: Rule, registers: frozenset[tuple[str, Rule]], *others: object) -> None:
        self.state = State(cfa, dict(sorted(registers)), *others)  # type: ignore[arg-type]


class Mismatch(NamedTuple):
    """A rule that the code contradicts."""

    step: int
    register: str  # a name, "cfa" or "ra_sign_state"
    given: str
    needed: str


_given = lru_cache(CACHE_SIZE)(Given)


def _as_given(state: State) -> Given:
    return _given(state.cfa, frozenset(item for item in state.registers.items() if item[1] != SAME), *state[2:])


@lru_cache(maxsize=8)
def _on_entry(interpreter: Interpreter) -> Given:
    unwinding = interpreter.forms.target.unwinding
    instructions = decode(Cursor(unwinding.entry_state, ""), unwinding.code_factor, unwinding.data_factor)
    return _as_given(run(instructions, State(), RegisterNames(interpreter.names), _NOWHERE)[1])


@lru_cache(CACHE_SIZE)
def _after_row(interpreter: Interpreter, given: Given, op: int) -> Given:
    numbers, names = interpreter.forms.target.unwinding.registers, RegisterNames(interpreter.names)
    kind, arguments = unpack(op) or (Kind.GNU_ARGS_SIZE, (0,))
    arguments = tuple(numbers[one] if isinstance(one, str) else one for one in arguments)
    if kind is Kind.RESTORE:
        name = names[arguments[0]]
        rule = _on_entry(interpreter).state.registers.get(name, SAME)
        return _as_given(given.state._replace(registers={**given.state.registers, name: rule}))
    return _as_given(run([(0, kind, arguments)], given.state, names, _NOWHERE)[1])


def rules_by_step(interpreter: Interpreter, row_count: Sequence[int], ops: Sequence[int]) -> list[Given]:
    """Return the given rules at each step."""
    given, remembered, position, rules = _on_entry(interpreter), [], 0, []
    for count in row_count:
        if count:
            for op in ops[position : position + count]:
                if op == _REMEMBER:
                    remembered.append(given)
                else:
                    given = remembered.pop() if op == _RESTORE else _after_row(interpreter, given, op)
            position += count
        rules.append(given)
    return rules


def other_registers(interpreter: Interpreter, rules: list[Given]) -> tuple[int, ...]:
    """Return the registers that rules name although no caller needs them preserved."""
    numbers, machine = interpreter.forms.target.unwinding.registers, interpreter.forms.machine
    names = {name for given in set(rules) for name in (given.state.cfa.register, *given.state.registers)}
    others = {numbers[name] for name in names if name in numbers}.difference(interpreter.forms.preserved)
    return tuple(sorted(number for number in others if number in machine.general_registers))


@lru_cache(CACHE_SIZE)
def _compare(interpreter: Interpreter, frame: Frame, given: Given) -> tuple[int, int] | None:
    """Return how sure the surest mismatch is, and its register."""
    names, forms = interpreter.names, interpreter.forms
    rules = given.state.registers
    if rules.get(names[forms.return_address], SAME).kind == "undefined" or names[interpreter.stack_pointer] in rules:
        return None  # the rows end the stack here, or describe another one
    return min(_mismatches(interpreter, frame, given.state), key=lambda found: found[0], default=None)


def _mismatches(interpreter: Interpreter, frame: Frame, state: State) -> Iterator[tuple[int, int]]:
    names, forms = interpreter.names, interpreter.forms
    numbers = forms.target.unwinding.registers
    if state.cfa.kind == "def_cfa":
        register = numbers.get(state.cfa.register or "", NONE)
        value = frame.values.get(register)
        if value is not None and base_of(value) == CFA:
            if value + state.cfa.offset != CFA:
                yield _PLAIN, _THE_CFA
        else:
            yield _IF_CONSISTENT if value == entry_value(register) else _IF_JUST_MOVED, _THE_CFA
    if frame.is_signed is not None and frame.is_signed != state.is_return_signed:
        yield _PLAIN, _THE_SIGNATURE
    for register in dict.fromkeys([*forms.preserved, *(numbers.get(name, NONE) for name in state.registers)]):
        if register not in forms.bit_of_register and register not in forms.machine.general_registers:
            continue
        rule, value = state.registers.get(names[register], SAME), entry_value(register)
        if rule.kind == "offset":
            held = frame.slots.get(CFA + rule.offset)
            if held != value:
                is_elsewhere = held is not None or base_of(frame.saved.get(register)) == CFA
                yield _PLAIN if is_elsewhere else _IF_CONSISTENT, register
        elif rule.kind in ("same_value", "register"):
            held = frame.values.get(numbers.get(rule.register, NONE) if rule.register else register)
            is_findable = value in frame.slots.values() or value in frame.values.values()
            if held != value and is_findable and (held is not None or rule.kind == "same_value"):
                yield _IF_CONSISTENT if held is None else _PLAIN, register


def may_disagree(paths: Paths, rules: list[Given]) -> bool:
    """Tell whether any rule is not seen to be right."""
    interpreter, frames = paths.interpreter, paths.frames
    for node, given in zip(paths.outline.node, rules, strict=True):
        if node in frames and _compare(interpreter, frames[node], given):
            return True
    return False


def first_mismatch(paths: Paths, rules: list[Given]) -> Mismatch | None:
    """Return the first rule that a function's full outline proves wrong."""
    interpreter, frames = paths.interpreter, paths.frames
    found = {step: both for step in sorted(frames) if (both := _compare(interpreter, frames[step], rules[step]))}
    if not found:
        return None
    returning = paths.leading_to_return()
    start = next((step for step, traits in enumerate(paths.outline.traits) if traits & IS_CODE), 0)
    if start in found and (paths.fault or not any(paths.traits[step] & RETURNS for step in returning)):
        return None  # the rows say that no call enters it, and the code does not say otherwise
    is_sure = {0: True}
    for root in dict.fromkeys(paths.root_of.values()):  # each comes after the one that leads to it
        call = paths.call_of_root.get(root)
        if call is not None:
            # Rows that change after a call say that it never returns; the code must prove that it does.
            follows = is_sure[paths.root_of[call]] and rules[call] is rules[paths.landing(call)]
            is_sure[root] = follows or (root in returning and is_sure[paths.root_of[call]])
        elif root:
            is_sure[root] = paths.has_hidden_entries and root in returning and not paths.fault
    for step, (sureness, register) in found.items():
        if not is_sure[paths.root_of[step]] or not paths.traits[step] & IS_CODE:
            continue
        if sureness == _PLAIN or (
            not paths.fault and (sureness == _IF_CONSISTENT or _ignores_move(paths, rules, step))
        ):
            return _explain(paths, rules[step].state, step, register)
    return None


def _ignores_move(paths: Paths, rules: list[Given], step: int) -> bool:
    """Tell whether the instruction before a step does arithmetic on the CFA's register, and the rule stays."""
    forms, cfa = paths.interpreter.forms, rules[step].state.cfa
    if step - 1 not in paths.frames or rules[step - 1].state.cfa != cfa or paths.traits[step] & CALLS:
        return False
    form, register = forms.all[paths.outline.form[step - 1]], forms.target.unwinding.registers.get(cfa.register or "")
    is_copy = any(effect.action in (Action.ADD, Action.LOAD) for effect in form.effects)
    return register in written_registers(form) and not is_copy


def _explain(paths: Paths, state: State, step: int, register: int) -> Mismatch:
    interpreter, frame = paths.interpreter, paths.frames[step]
    if register == _THE_SIGNATURE:
        words = "unsigned", "signed"
        return Mismatch(step, "ra_sign_state", words[state.is_return_signed], words[not state.is_return_signed])
    style = style_of(paths)
    if register == _THE_CFA:
        base = interpreter.forms.target.unwinding.registers.get(state.cfa.register or "", NONE)
        needed = describe(interpreter, frame, style._replace(bases=(base, *style.bases))).cfa
        return Mismatch(step, "cfa", str(state.cfa), str(needed))
    name, preserved = interpreter.names[register], interpreter.forms.preserved
    needed = describe(interpreter, frame, style).registers[preserved.index(register)] if register in preserved else SAME
    return Mismatch(step, name, str(state.registers.get(name, SAME)), str(needed))

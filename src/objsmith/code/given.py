"""Run given unwind rows, to find the rules at each step. Each change to a set of rules is worked out once."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, islice
from weakref import WeakValueDictionary

from objsmith.binary import Cursor
from objsmith.code.deriving import SAME
from objsmith.code.frames import CACHE_SIZE, Interpreter
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import State, run, state_on_entry
from objsmith.dwarf.operation import Kind, unpack
from objsmith.targets.instructions import Key

_REMEMBER, _RESTORE, _B_KEY = map(int, (cfi.remember_state(), cfi.restore_state(), cfi.b_key_frame()))
_NOWHERE = Cursor(b"", "unwind rows")


class Given:
    """The rules that given rows put in force. Equal rules are one object."""

    def __init__(self, state: State, key: int, replaceable: int) -> None:
        self.state = state
        self.replaceable = replaceable  # the traits that overwrite the registers which have a rule
        self.key = key  # that the function signs with, where it does


_givens: WeakValueDictionary[object, Given] = WeakValueDictionary()


def _as_given(interpreter: Interpreter, state: State, key: int) -> Given:
    registers = sorted(item for item in state.registers.items() if item[1] != SAME)
    facts = interpreter, key, state.cfa, *registers, *state[2:]
    if known := _givens.get(facts):
        return known
    state, names = state._replace(registers=dict(registers)), interpreter.names
    bits = {bit for register, bit in interpreter.forms.bit_of_register.items() if names[register] in state.registers}
    return _givens.setdefault(facts, Given(state, key, sum(bits)))


@lru_cache(maxsize=8)
def _on_entry(interpreter: Interpreter, key: int = Key.A) -> Given:
    return _as_given(interpreter, state_on_entry(interpreter.forms.target.unwinding), key)


@lru_cache(CACHE_SIZE)
def _after_row(interpreter: Interpreter, given: Given, op: int) -> Given:
    numbers, names = interpreter.forms.target.unwinding.registers, interpreter.names
    parts = unpack(op)
    assert parts
    kind, arguments = parts
    arguments = tuple(numbers[one] if isinstance(one, str) else one for one in arguments)
    if kind is Kind.RESTORE_STATE:  # a damaged file restores what it never remembered
        return given
    if kind is Kind.RESTORE:
        name = names[arguments[0]]
        rule = _on_entry(interpreter).state.registers.get(name, SAME)
        return _as_given(interpreter, given.state._replace(registers={**given.state.registers, name: rule}), given.key)
    return _as_given(interpreter, run([(0, kind, arguments)], given.state, names, _NOWHERE)[1], given.key)


def rules_by_step(interpreter: Interpreter, row_count: Sequence[int], ops: Sequence[int]) -> list[Given]:
    """Return the given rules at each step."""
    given = _on_entry(interpreter, Key.B if _B_KEY in ops else Key.A)
    after_rows, remembered = [given], []
    for op in ops:
        if op == _REMEMBER:
            remembered.append(given)
        else:
            given = remembered.pop() if op == _RESTORE and remembered else _after_row(interpreter, given, op)
        after_rows.append(given)
    return list(map(after_rows.__getitem__, accumulate(row_count)))


def arguments_by_step(row_count: Sequence[int], ops: Sequence[int]) -> list[int]:
    """Return at each step the bytes that the given rows make the unwinder pop for a landing pad."""
    sizes, size, remaining = [], 0, iter(ops)
    for count in row_count:
        for kind, arguments in filter(None, map(unpack, islice(remaining, count))) if count else ():
            size = arguments[0] if kind is Kind.GNU_ARGS_SIZE else size
        sizes.append(size)
    return sizes


def other_registers(interpreter: Interpreter, rules: list[Given]) -> tuple[int, ...]:
    """Return the registers that rules name although no caller needs them preserved."""
    numbers, machine = interpreter.forms.target.unwinding.registers, interpreter.forms.machine
    names = {name for given in set(rules) for name in (given.state.cfa.register, *given.state.registers)}
    others = {numbers[name] for name in names if name and name in numbers}.difference(interpreter.forms.preserved)
    return tuple(sorted(number for number in others if number in machine.general_registers))

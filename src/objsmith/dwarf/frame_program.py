"""Decode call-frame instructions, and run them to find the rules that hold at each offset."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from objsmith.binary import Cursor
from objsmith.dwarf import opcodes as dw
from objsmith.dwarf.operation import Kind
from objsmith.elf.view import named_tuples
from objsmith.targets.model import Unwinding

MAX_REGISTERS = 256  # that one record gives a rule; each offset copies them
_MAX_REGISTER = 0xFFFF

# An offset in the function, an operation, and the arguments of its `cfi` function.
Instruction = tuple[int, Kind, tuple[Any, ...]]

# Operands: a register; a number that is plain (u), factored (f), signed and factored (s) or
# negated and factored (n); an expression.
FORM_OF_OPCODE = {
    dw.OFFSET_EXTENDED: (Kind.OFFSET, "rf"),
    dw.OFFSET_EXTENDED_SF: (Kind.OFFSET, "rs"),
    dw.GNU_NEGATIVE_OFFSET_EXTENDED: (Kind.OFFSET, "rn"),
    dw.VAL_OFFSET: (Kind.VAL_OFFSET, "rf"),
    dw.VAL_OFFSET_SF: (Kind.VAL_OFFSET, "rs"),
    dw.RESTORE_EXTENDED: (Kind.RESTORE, "r"),
    dw.UNDEFINED: (Kind.UNDEFINED, "r"),
    dw.SAME_VALUE: (Kind.SAME_VALUE, "r"),
    dw.REGISTER: (Kind.REGISTER, "rr"),
    dw.REMEMBER_STATE: (Kind.REMEMBER_STATE, ""),
    dw.RESTORE_STATE: (Kind.RESTORE_STATE, ""),
    dw.DEF_CFA: (Kind.DEF_CFA, "ru"),
    dw.DEF_CFA_SF: (Kind.DEF_CFA, "rs"),
    dw.DEF_CFA_REGISTER: (Kind.DEF_CFA_REGISTER, "r"),
    dw.DEF_CFA_OFFSET: (Kind.DEF_CFA_OFFSET, "u"),
    dw.DEF_CFA_OFFSET_SF: (Kind.DEF_CFA_OFFSET, "s"),
    dw.DEF_CFA_EXPRESSION: (Kind.DEF_CFA_EXPRESSION, "e"),
    dw.EXPRESSION: (Kind.EXPRESSION, "re"),
    dw.VAL_EXPRESSION: (Kind.VAL_EXPRESSION, "re"),
    dw.NEGATE_RA_STATE: (Kind.NEGATE_RA_STATE, ""),
    dw.NEGATE_RA_STATE_WITH_PC: (Kind.NEGATE_RA_STATE, ""),  # the signature also covers the signing address
    dw.GNU_ARGS_SIZE: (Kind.GNU_ARGS_SIZE, "u"),
}
# A member of an enum is slow to look up.
_DEF_CFA_OFFSET, _OFFSET, _RESTORE = Kind.DEF_CFA_OFFSET, Kind.OFFSET, Kind.RESTORE
SIZE_OF_ADVANCE = {dw.ADVANCE_LOC1: 1, dw.ADVANCE_LOC2: 2, dw.ADVANCE_LOC4: 4}


class Rule(NamedTuple):
    """How to find the CFA or a caller's register. `kind` is the name of the `cfi` function that says so."""

    kind: str
    register: str | None = None  # of "def_cfa" and "register"
    offset: int = 0  # of "def_cfa", "offset" and "val_offset"
    expression: bytes = b""

    def __str__(self) -> str:
        return _TEXT_OF_KIND[self.kind].format(self.register, self.offset, self.expression.hex())


_TEXT_OF_KIND = {
    "def_cfa": "{0}{1:+}",
    "def_cfa_expression": "expr({2})",
    "offset": "[cfa{1:+}]",
    "val_offset": "cfa{1:+}",
    "register": "{0}",
    "expression": "[expr({2})]",
    "val_expression": "expr({2})",
    "undefined": "undefined",
    "same_value": "same",
}
_UNDEFINED = Rule("undefined")
_rule = lru_cache(maxsize=1024)(Rule)  # a few rules make up most tables


class Rules(NamedTuple):
    """The rules in force from `offset` of a function on."""

    offset: int
    cfa: Rule
    registers: Mapping[str, Rule]  # by name; a register that is left out has no rule
    is_return_signed: bool = False


class RegisterNames(dict[int, str]):
    """A target's register names by number; any other number n is called "reg<n>"."""

    def __missing__(self, number: int) -> str:
        return f"reg{number}"


def decode(cursor: Cursor, code_factor: int, data_factor: int) -> list[Instruction]:
    """Read instructions up to the cursor's end. Advances and padding leave none."""
    instructions: list[Instruction] = []
    data, position, end, offset = cursor.data, cursor.offset, cursor.end, 0
    while position < end:
        opcode = data[position]
        position += 1
        # Most instructions take one or two bytes, and need no cursor.
        if opcode >= dw.RESTORE:
            instructions.append((offset, _RESTORE, (opcode - dw.RESTORE,)))
        elif dw.ADVANCE_LOC <= opcode < dw.OFFSET:
            offset += (opcode - dw.ADVANCE_LOC) * code_factor
        elif opcode == dw.DEF_CFA_OFFSET and position < end and data[position] < 0x80:
            instructions.append((offset, _DEF_CFA_OFFSET, (data[position],)))
            position += 1
        elif opcode >= dw.OFFSET and position < end and data[position] < 0x80:
            instructions.append((offset, _OFFSET, (opcode - dw.OFFSET, data[position] * data_factor)))
            position += 1
        elif opcode != dw.NOP:
            cursor.offset = position
            if opcode in FORM_OF_OPCODE:
                kind, letters = FORM_OF_OPCODE[opcode]
                operands = letters and [_operand(cursor, letter, data_factor) for letter in letters]
                instructions.append((offset, kind, tuple(operands)))
            elif opcode in SIZE_OF_ADVANCE:
                offset += cursor.integer(SIZE_OF_ADVANCE[opcode]) * code_factor
            elif opcode >= dw.OFFSET:
                instructions.append((offset, _OFFSET, (opcode - dw.OFFSET, cursor.uleb() * data_factor)))
            else:
                raise cursor.error(f"call-frame instruction {opcode:#04x} is not supported", "", position - 1)
            position = cursor.offset
    return instructions


def _operand(cursor: Cursor, letter: str, data_factor: int) -> int | bytes:
    if letter == "s":
        return cursor.sleb() * data_factor
    number = cursor.uleb()
    if letter == "e":
        return cursor.bytes(number)
    if letter == "r" and number > _MAX_REGISTER:
        raise cursor.error(f"register {number} is above the highest, {_MAX_REGISTER}")
    return number if letter in "ru" else number * (data_factor if letter == "f" else -data_factor)


class State(NamedTuple):
    """The rules, and the CFA's register and offset, which outlive an expression that takes their place."""

    cfa: Rule = _UNDEFINED
    registers: Mapping[str, Rule] = {}
    is_return_signed: bool = False
    register: str | None = None
    offset: int = 0


def run(
    instructions: list[Instruction], entry: State, names: RegisterNames, cursor: Cursor
) -> tuple[list[Rules], State]:
    """Return the rules at offset 0 and wherever they change, and the last state. `cursor` places errors."""
    cfa, registers, is_signed, base, distance = entry
    here, saved, table, remembered = 0, dict(registers), [], []
    mentioned = set()
    for offset, kind, arguments in instructions:
        if offset != here:
            table.append((here, cfa, saved.copy(), is_signed))
            here = offset
        if kind is _DEF_CFA_OFFSET:
            distance = arguments[0]
            if cfa.kind == "def_cfa":
                cfa = _rule("def_cfa", base, distance)
        elif kind in _RULE_OF_KIND:
            saved[names[arguments[0]]] = _RULE_OF_KIND[kind](arguments[-1], names)
            mentioned.add(arguments[0])
            if len(mentioned) > MAX_REGISTERS:
                raise cursor.error(f"more than {MAX_REGISTERS} registers get a rule")
        elif kind is _RESTORE:
            name = names[arguments[0]]
            if name in registers:
                saved[name] = registers[name]
            else:
                saved.pop(name, None)
        elif kind is Kind.REMEMBER_STATE:
            remembered.append((cfa, saved.copy(), is_signed, base, distance))
        elif kind is Kind.RESTORE_STATE:
            if not remembered:
                raise cursor.error(f"restore_state at offset {offset:#x} finds nothing remembered")
            cfa, saved, is_signed, base, distance = remembered.pop()
        elif kind is Kind.DEF_CFA or kind is Kind.DEF_CFA_REGISTER:
            base, distance = names[arguments[0]], arguments[1] if kind is Kind.DEF_CFA else distance
            cfa = _rule("def_cfa", base, distance)
        elif kind is Kind.DEF_CFA_EXPRESSION:
            cfa = Rule("def_cfa_expression", expression=arguments[0])
        elif kind is Kind.NEGATE_RA_STATE:
            is_signed = not is_signed
    table.append((here, cfa, saved, is_signed))
    return named_tuples(Rules, table), State(cfa, saved, is_signed, base, distance)


def state_on_entry(unwinding: Unwinding) -> State:
    """Return the rules that hold at a function's first byte."""
    cursor = Cursor(unwinding.entry_state, "the entry state")
    instructions = decode(cursor, unwinding.code_factor, unwinding.data_factor)
    return run(instructions, State(), RegisterNames(unwinding.register_names), cursor)[1]


_RULE_OF_KIND: dict[Kind, Callable[[Any, RegisterNames], Rule]] = {
    Kind.OFFSET: lambda offset, _: _rule("offset", None, offset),
    Kind.VAL_OFFSET: lambda offset, _: Rule("val_offset", None, offset),
    Kind.REGISTER: lambda holder, names: Rule("register", names[holder]),
    Kind.EXPRESSION: lambda expression, _: Rule("expression", expression=expression),
    Kind.VAL_EXPRESSION: lambda expression, _: Rule("val_expression", expression=expression),
    Kind.UNDEFINED: lambda *_: _UNDEFINED,
    Kind.SAME_VALUE: lambda *_: Rule("same_value"),
}

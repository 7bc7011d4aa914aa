"""A call-frame operation as one 63-bit number, so that lists and NumPy columns hold it alike.

From the top: 5 bits of kind, 22 of register, 36 of signed operand. A register's name or an
expression does not fit, so a token made from its checksum stands for it.
"""

from binascii import crc32
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from operator import index
from typing import Any

from objsmith.errors import Diagnostic, UsageError

Register = str | int

_OPERAND_BITS, _REGISTER_BITS = 36, 22
_OPERAND_LIMIT = 1 << _OPERAND_BITS - 1
_REGISTER_LIMIT = 1 << 16  # numbers lie below, tokens for names from here on
_name_of_token: dict[int, bytes] = {}
_expression_of_token: dict[int, bytes] = {}


class Kind(IntEnum):
    """The operations, under the names of the `cfi` functions."""

    DEF_CFA = 1
    DEF_CFA_REGISTER = 2
    DEF_CFA_OFFSET = 3
    OFFSET = 4
    VAL_OFFSET = 5
    REGISTER = 6
    RESTORE = 7
    UNDEFINED = 8
    SAME_VALUE = 9
    DEF_CFA_EXPRESSION = 10
    EXPRESSION = 11
    VAL_EXPRESSION = 12
    NEGATE_RA_STATE = 13
    GNU_ARGS_SIZE = 14
    REMEMBER_STATE = 15
    RESTORE_STATE = 16
    ADJUST_CFA_OFFSET = 17
    REL_OFFSET = 18
    B_KEY_FRAME = 19


_KIND_OF_NUMBER = {int(kind): kind for kind in Kind}
# The arguments of each kind: a register, a number, a second register (s) or an expression.
_SIGNATURE = {
    **dict.fromkeys([Kind.DEF_CFA, Kind.OFFSET, Kind.VAL_OFFSET, Kind.REL_OFFSET], "rn"),
    **dict.fromkeys([Kind.DEF_CFA_REGISTER, Kind.RESTORE, Kind.UNDEFINED, Kind.SAME_VALUE], "r"),
    **dict.fromkeys([Kind.DEF_CFA_OFFSET, Kind.ADJUST_CFA_OFFSET, Kind.GNU_ARGS_SIZE], "n"),
    **dict.fromkeys([Kind.EXPRESSION, Kind.VAL_EXPRESSION], "re"),
    **dict.fromkeys([Kind.NEGATE_RA_STATE, Kind.REMEMBER_STATE, Kind.RESTORE_STATE, Kind.B_KEY_FRAME], ""),
    Kind.DEF_CFA_EXPRESSION: "e",
    Kind.REGISTER: "rs",
}


class Op(int):
    """What a `cfi` function returns. It is an integer, so an `int64` array can hold it."""

    __slots__ = ()

    def __repr__(self) -> str:
        parts = unpack(self)
        return f"Op({int(self)})" if parts is None else _spell(*parts)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = unpack(self)
        return (Op, (int(self),)) if parts is None else (pack, (parts[0], *parts[1]))


def pack(kind: Kind, *arguments: Any) -> Op:
    """Return the operation of `kind` with these arguments."""
    register = operand = 0
    try:
        for letter, argument in zip(_SIGNATURE[kind], arguments, strict=True):
            if letter == "r":
                register = register_code(argument)
            else:
                operand = _CODE_OF_OPERAND[letter](argument)
    except ValueError as error:
        raise UsageError(Diagnostic(_spell(kind, arguments), *error.args)) from None
    return Op((kind << _REGISTER_BITS | register) << _OPERAND_BITS | operand & (1 << _OPERAND_BITS) - 1)


def unpack(op: int) -> tuple[Kind, tuple[Any, ...]] | None:
    """Return an operation's kind and arguments, or None if `pack` did not make this number."""
    kind, register = divmod(op >> _OPERAND_BITS, 1 << _REGISTER_BITS)
    operand = (op + _OPERAND_LIMIT) % (1 << _OPERAND_BITS) - _OPERAND_LIMIT
    if kind not in _KIND_OF_NUMBER:
        return None
    kind = _KIND_OF_NUMBER[kind]
    arguments = tuple([_VALUE_OF_LETTER[one](register if one == "r" else operand) for one in _SIGNATURE[kind]])
    return None if None in arguments else (kind, arguments)


def kind_of(op: int) -> int:
    """Return an operation's `Kind` as a number."""
    return op >> _REGISTER_BITS + _OPERAND_BITS


@cache
def register_count(kind: Kind) -> int:
    """Return how many of a kind's arguments, from the first, are registers."""
    return sum(letter in "rs" for letter in _SIGNATURE[kind])


def register_code(register: Any) -> int:
    """Return the bits that stand for a register's number or name."""
    if isinstance(register, str):
        name = register.lower().removeprefix("%").encode("utf-8", "backslashreplace")
        return _token(_name_of_token, name, range(_REGISTER_LIMIT, 1 << _REGISTER_BITS))
    if not hasattr(register, "__index__") or not 0 <= index(register) < _REGISTER_LIMIT:
        raise ValueError(f"{register!r} is no register", "give a register's name or its DWARF number")
    return index(register)


def _register_of(code: int) -> Register | None:
    if 0 <= code < _REGISTER_LIMIT:
        return code
    return _name_of_token[code].decode() if code in _name_of_token else None


def _number_code(number: Any) -> int:
    if not hasattr(number, "__index__") or not -_OPERAND_LIMIT <= index(number) < _OPERAND_LIMIT:
        raise ValueError(f"{number!r} is not a whole number of bytes within 32 GiB of zero")
    return index(number)


def _expression_code(expression: Any) -> int:
    if not isinstance(expression, bytes | bytearray | memoryview) or not expression:
        raise ValueError(f"{expression!r} is no DWARF expression", "give its bytes, without their length")
    return _token(_expression_of_token, bytes(expression), range(1 << 32))


def _token(table: dict[int, bytes], value: bytes, tokens: range) -> int:
    position = crc32(value)
    while table.setdefault(tokens[position % len(tokens)], value) != value:
        position += 1
    return tokens[position % len(tokens)]


def _spell(kind: Kind, arguments: tuple[Any, ...]) -> str:
    return f"cfi.{kind.name.lower()}({', '.join(map(repr, arguments))})"


_CODE_OF_OPERAND = {"n": _number_code, "s": register_code, "e": _expression_code}
_VALUE_OF_LETTER: dict[str, Callable[[int], Any]] = {
    "r": _register_of,
    "n": int,
    "s": _register_of,
    "e": _expression_of_token.get,
}

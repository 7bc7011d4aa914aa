"""Work out the value of a script's expression, and whether it moves with the image."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from objsmith.binary import as_signed
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.model.options import Expression


class Value(NamedTuple):
    """A number modulo 2**64. `anchor` labels what it is relative to, or is None if it is absolute."""

    number: int
    anchor: str | None = None


def evaluate(expression: Expression, look_up: Callable[[str, str], Value], where: str) -> Value:
    """Return an expression's value. The branch of ?: that is not taken may name what does not exist.

    `look_up` is given "symbol" or a function such as ADDR, and a name. `where` is the place, for messages.
    """
    function, operands = expression.operator, expression.operands
    if not operands:
        return look_up(function, expression.name) if expression.name else Value(expression.number)
    if function == "?":
        return evaluate(operands[1 if evaluate(operands[0], look_up, where).number else 2], look_up, where)
    values = [evaluate(operand, look_up, where) for operand in operands]
    if function in ("MAX", "MIN"):
        return (max if function == "MAX" else min)(values, key=lambda value: value.number)
    if function in ("/", "%") and not values[1].number:
        raise LinkError(Diagnostic(where, "division by zero", code="bad-assignment"))
    number = _ARITHMETIC[function](*[value.number for value in values]) % 2**64
    return Value(number, _anchor(function, *values) if len(values) == 2 else None)


def _anchor(function: str, left: Value, right: Value) -> str | None:
    """An address stays one when an absolute number moves it, rounds it or sets its low bits."""
    if function in ("+", "&", "|") and left.anchor is None:
        left, right = right, left
    is_rounded_down = function == "&" and as_signed(right.number) < 0
    is_kept = right.anchor is None and (function in ("+", "-", "|", "ALIGN") or is_rounded_down)
    return left.anchor if is_kept else None


def _quotient(left: int, right: int) -> int:
    """Divide as C divides signed numbers: toward zero."""
    left, right = as_signed(left), as_signed(right)
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_ARITHMETIC: dict[str, Callable[..., int]] = {
    "neg": operator.neg,
    "~": operator.invert,
    "!": operator.not_,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - _quotient(left, right) * right,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
    "ABSOLUTE": operator.pos,
    "ALIGN": lambda value, alignment: value + -value % (alignment or 1),
    "LOG2CEIL": lambda value: max(value - 1, 0).bit_length(),
}

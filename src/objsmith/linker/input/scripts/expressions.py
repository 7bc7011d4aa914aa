"""Parse the expressions of linker scripts, which are C's with a few functions."""

from collections.abc import Iterator

from objsmith.linker.input.scripts.lexer import PATH, SYMBOL, Lexer
from objsmith.linker.model.options import Expression

MAX_OPERANDS = 256  # in one expression; this bounds the recursion of whatever walks it

# An operator stands before any other that it starts with.
_PRECEDENCE = {
    "||": 2, "&&": 3, "==": 7, "!=": 7, "<<": 9, ">>": 9, "<=": 8, ">=": 8, "<": 8, ">": 8,
    "|": 4, "^": 5, "&": 6, "+": 10, "-": 10, "*": 11, "/": 11, "%": 11, "?": 1,
}  # fmt: skip
_UNARY = {"-": "neg", "~": "~", "!": "!", "+": ""}
_OPERAND_COUNT = {"ABSOLUTE": 1, "ALIGN": 2, "LOG2CEIL": 1, "MAX": 2, "MIN": 2}
_FUNCTIONS_OF_A_NAME = ("ADDR", "ALIGNOF", "CONSTANT", "DEFINED", "LOADADDR", "SIZEOF")
_CONSTANTS = ("COMMONPAGESIZE", "MAXPAGESIZE")
_SCALE_OF_SUFFIX, _BASE_OF_SUFFIX = {"k": 1 << 10, "m": 1 << 20}, {"h": 16, "x": 16, "d": 10, "o": 8, "b": 2}
NO_LOCATION_COUNTER = "the location counter '.' has a value only in SECTIONS, which is not supported"
_UNSUPPORTED = {".": NO_LOCATION_COUNTER, "SIZEOF_HEADERS": "SIZEOF_HEADERS is not supported"}


def parse_expression(lexer: Lexer, allowance: Iterator[int] | None = None, lowest: int = 1) -> Expression:
    """Read operands joined by operators of at least the precedence `lowest`. Each uses up an item of `allowance`."""
    allowance = allowance or iter(range(MAX_OPERANDS))
    left = _operand(lexer, allowance)
    while _PRECEDENCE.get(operator := next(filter(lexer.sees, _PRECEDENCE), ""), 0) >= lowest:
        lexer.expect(operator)
        operands = [left, parse_expression(lexer, allowance, 1 if operator == "?" else _PRECEDENCE[operator] + 1)]
        if operator == "?":
            lexer.expect(":")
            operands.append(parse_expression(lexer, allowance))
        left = Expression(operator, tuple(operands))
    return left


def _operand(lexer: Lexer, allowance: Iterator[int]) -> Expression:
    if next(allowance, None) is None:
        what = f"an expression has more than {MAX_OPERANDS} operands and brackets"
        raise lexer.error(what, "split it into several assignments")
    if sign := next(filter(lexer.accept, _UNARY), None):
        operand = _operand(lexer, allowance)
        return Expression(_UNARY[sign], (operand,)) if _UNARY[sign] else operand
    is_quoted = lexer.sees('"')
    word = "" if lexer.sees("(") else lexer.word(SYMBOL, "a number or a symbol")
    if not is_quoted and "0" <= word[:1] <= "9":
        return Expression("number", number=_number(lexer, word))
    if not is_quoted and word in _UNSUPPORTED:
        raise lexer.error(_UNSUPPORTED[word], "use a symbol such as _end, or ADDR(section)")
    if is_quoted or not lexer.accept("("):
        return Expression("symbol", name=word)
    inner = _call(lexer, word, allowance) if word else parse_expression(lexer, allowance)
    lexer.expect(")")
    return inner


def _call(lexer: Lexer, function: str, allowance: Iterator[int]) -> Expression:
    if function in _FUNCTIONS_OF_A_NAME:
        name = lexer.word(PATH, "a name")
        if function == "CONSTANT" and name not in _CONSTANTS:
            raise lexer.error(f"unknown constant '{name}'", f"use {' or '.join(_CONSTANTS)}")
        return Expression(function.removeprefix("LOAD"), name=name)  # without SECTIONS, all is loaded where it runs
    if function not in _OPERAND_COUNT:
        known = ", ".join(sorted([*_OPERAND_COUNT, *_FUNCTIONS_OF_A_NAME]))
        raise lexer.error(f"the function {function} is not supported", f"the functions are {known}")
    operands = [parse_expression(lexer, allowance)]
    while lexer.accept(","):
        operands.append(parse_expression(lexer, allowance))
    if function == "ALIGN" and len(operands) == 1:
        raise lexer.error(NO_LOCATION_COUNTER, "say what to align: ALIGN(value, alignment)")
    if len(operands) != _OPERAND_COUNT[function]:
        raise lexer.error(f"{function} takes {_OPERAND_COUNT[function]} operands, not {len(operands)}")
    return Expression(function, tuple(operands))


def _number(lexer: Lexer, word: str) -> int:
    scale = _SCALE_OF_SUFFIX.get(word[-1].lower(), 1)
    digits = word[: len(word) - (scale > 1)].lower()
    base = 8 if digits.startswith("0") else 10
    if digits.startswith("0x"):
        digits, base = digits[2:], 16
    elif digits[-1] in _BASE_OF_SUFFIX:
        digits, base = digits[:-1], _BASE_OF_SUFFIX[digits[-1]]
    if not digits or digits.strip("0123456789abcdef"[:base]):
        raise lexer.error(f"'{word}' is not a number in base {base}")
    if len(digits := digits.lstrip("0")) > 64 or (number := int(digits or "0", base) * scale) >> 64:
        raise lexer.error(f"{word} does not fit in 64 bits")
    return number

"""Parse the expressions of linker scripts, which are C's with a few functions."""

from objsmith.linker.input.scripts.lexer import PATH, SYMBOL, Lexer
from objsmith.linker.model.options import Expression

MAX_OPERANDS = 256  # in one expression; this bounds the recursion of whatever walks it

# An operator stands before any other that it starts with.
_PRECEDENCE = {
    b"||": 2, b"&&": 3, b"==": 7, b"!=": 7, b"<<": 9, b">>": 9, b"<=": 8, b">=": 8, b"<": 8, b">": 8,
    b"|": 4, b"^": 5, b"&": 6, b"+": 10, b"-": 10, b"*": 11, b"/": 11, b"%": 11, b"?": 1,
}  # fmt: skip
_UNARY = {b"-": "neg", b"~": "~", b"!": "!"}
_OPERAND_COUNT = {"ABSOLUTE": 1, "ALIGN": 2, "LOG2CEIL": 1, "MAX": 2, "MIN": 2}
_FUNCTIONS_OF_A_NAME = ("ADDR", "ALIGNOF", "CONSTANT", "DEFINED", "LOADADDR", "SIZEOF")
_CONSTANTS = ("COMMONPAGESIZE", "MAXPAGESIZE")
_BASE_OF_SUFFIX = {"h": 16, "x": 16, "d": 10, "o": 8, "b": 2}
_SCALE_OF_SUFFIX = {"k": 1 << 10, "m": 1 << 20}
NO_LOCATION_COUNTER = "the location counter '.' has a value only in SECTIONS, which is not supported"
USE_A_SYMBOL = "use a symbol such as _end, or ADDR(section)"


def parse_expression(lexer: Lexer) -> Expression:
    """Read one expression."""
    return _Parser(lexer).expression()


class _Parser:
    def __init__(self, lexer: Lexer) -> None:
        self._lexer = lexer
        self._operand_count = 0

    def expression(self, lowest: int = 1) -> Expression:
        """Read operands joined by operators of at least the precedence `lowest`."""
        lexer = self._lexer
        left = self._operand()
        while True:
            operator = next(filter(lexer.sees, _PRECEDENCE), None)
            if operator is None or _PRECEDENCE[operator] < lowest:
                return left
            lexer.expect(operator)
            if operator == b"?":
                chosen = self.expression()
                lexer.expect(b":")
                left = Expression("?", (left, chosen, self.expression()))
            else:
                left = Expression(operator.decode(), (left, self.expression(_PRECEDENCE[operator] + 1)))

    def _operand(self) -> Expression:
        lexer = self._lexer
        self._operand_count += 1
        if self._operand_count > MAX_OPERANDS:
            what = f"an expression has more than {MAX_OPERANDS} operands and brackets"
            raise lexer.error(what, "split it into several assignments")
        if lexer.accept(b"("):
            inner = self.expression()
            lexer.expect(b")")
            return inner
        if lexer.accept(b"+"):
            return self._operand()
        for token, operator in _UNARY.items():
            if lexer.accept(token):
                return Expression(operator, (self._operand(),))
        is_quoted = lexer.sees(b'"')
        word = lexer.word(SYMBOL, "a number or a symbol")
        if is_quoted or word not in _OPERAND_COUNT or not lexer.accept(b"("):
            return Expression("symbol", name=word) if is_quoted else self._leaf(word)
        operands = [self.expression()]
        while lexer.accept(b","):
            operands.append(self.expression())
        if word == "ALIGN" and len(operands) == 1:
            raise lexer.error(NO_LOCATION_COUNTER, "say what to align: ALIGN(value, alignment)")
        if len(operands) != _OPERAND_COUNT[word]:
            raise lexer.error(f"{word} takes {_OPERAND_COUNT[word]} operands, not {len(operands)}")
        lexer.expect(b")")
        return Expression(word, tuple(operands))

    def _leaf(self, word: str) -> Expression:
        lexer = self._lexer
        if "0" <= word[0] <= "9":
            return Expression("number", number=self._number(word))
        if word == ".":
            raise lexer.error(NO_LOCATION_COUNTER, USE_A_SYMBOL)
        if word == "SIZEOF_HEADERS":
            raise lexer.error("SIZEOF_HEADERS is not supported", USE_A_SYMBOL)
        if not lexer.accept(b"("):
            return Expression("symbol", name=word)
        if word not in _FUNCTIONS_OF_A_NAME:
            known = ", ".join(sorted([*_OPERAND_COUNT, *_FUNCTIONS_OF_A_NAME]))
            raise lexer.error(f"the function {word} is not supported", f"the functions are {known}")
        name = lexer.word(PATH, "a name")
        if word == "CONSTANT" and name not in _CONSTANTS:
            raise lexer.error(f"unknown constant '{name}'", f"use {' or '.join(_CONSTANTS)}")
        lexer.expect(b")")
        # Without SECTIONS, a section is loaded where it runs.
        return Expression("ADDR" if word == "LOADADDR" else word, name=name)

    def _number(self, word: str) -> int:
        digits = word.lower()
        scale = _SCALE_OF_SUFFIX.get(digits[-1], 1)
        if scale > 1:
            digits = digits[:-1]
        if digits.startswith("0x"):
            digits, base = digits[2:], 16
        elif digits[-1] in _BASE_OF_SUFFIX:
            digits, base = digits[:-1], _BASE_OF_SUFFIX[digits[-1]]
        else:
            base = 8 if digits.startswith("0") else 10
        if not digits or digits.strip("0123456789abcdef"[:base]):
            raise self._lexer.error(f"'{word}' is not a number in base {base}")
        digits = digits.lstrip("0") or "0"
        if len(digits) > 64 or (number := int(digits, base) * scale) >> 64:
            raise self._lexer.error(f"{word} does not fit in 64 bits")
        return number

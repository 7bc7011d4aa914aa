"""From a source file to tokens."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from objsmith import Diagnostic

from .tree import CompileError, Place

KEYWORDS = {"const", "else", "extern", "fn", "if", "import", "let", "return", "while"}
ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}
TOKEN = re.compile(
    r"""
      (?P<space>   \s+ | \#.* )
    | (?P<number>  \d\w* )
    | (?P<name>    \w+ )
    | (?P<string>  " (?: [^"\\] | \\. )* " )
    | (?P<mark>    \.\.\. | && | \|\| | [<>=!]=? | [-+*/%(){},;.] )
    | (?P<stray>   . )
    """,
    re.VERBOSE,
)
NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, and what "surrogateescape" makes of a byte that is not UTF-8


class Token(NamedTuple):
    """`kind` is "name", "number", "string", "end", or the text of a keyword or a mark."""

    kind: str
    text: str
    place: Place


def scan(path: Path) -> Iterator[Token]:
    """Yield a file's tokens, and then one of the kind "end"."""
    try:
        lines = path.read_text("utf-8-sig", "surrogateescape").split("\n")
    except OSError as error:
        raise CompileError(Diagnostic(str(path), f"cannot read it: {error.strerror}")) from None
    for number, line in enumerate(lines, 1):
        if bad := NOT_TEXT.search(line):
            raise CompileError.at(
                Place(str(path), number, bad.start() + 1), "this is not UTF-8 text", "save it as UTF-8"
            )
        for match in TOKEN.finditer(line):
            kind, text, place = str(match.lastgroup), match[0], Place(str(path), number, match.start() + 1)
            if kind == "stray":
                raise CompileError.at(
                    place, "the string does not end on its line" if text == '"' else f"stray {text!r}"
                )
            if kind != "space":
                yield Token(text if kind == "mark" or text in KEYWORDS else kind, text, place)
    yield Token("end", "", Place(str(path), len(lines), len(lines[-1]) + 1))


def value_of(token: Token) -> int | str:
    """Return what a number or a string stands for."""
    if token.kind == "number":
        if not re.fullmatch("[0-9]{1,19}", token.text) or int(token.text) >= 1 << 63:
            raise CompileError.at(token.place, f"{token.text} is not a decimal number below 2**63")
        return int(token.text)

    def unescape(match: re.Match[str]) -> str:
        if match[1] not in ESCAPES:
            raise CompileError.at(token.place, f"the string has an unknown escape, {match[0]}", r"use \n, \t, \" or \\")
        return ESCAPES[match[1]]

    return re.sub(r"\\(.)", unescape, token.text[1:-1])

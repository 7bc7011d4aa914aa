"""Read a module-definition (.def) file: a DLL's name and its exports, as text.

LIBRARY user32.dll
EXPORTS
    MessageBoxA
    counter DATA          ; a variable
    area = shape_area @7  ; the DLL's name for a symbol, and its ordinal
"""

import re

from objsmith.binary import encode_name
from objsmith.coff.linkage import MAX_ORDINAL, Export
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import Frozen

_TOKEN = re.compile(r'"[^"]*"?|;.*|==|[=,]|[^\s=,;"]+')
_STATEMENTS = ("LIBRARY", "NAME", "EXPORTS", "STACKSIZE", "HEAPSIZE", "VERSION", "DESCRIPTION")
_UNSUPPORTED = ("SECTIONS", "SEGMENTS", "IMPORTS", "STUB")
_END = ""


class Definitions(Frozen):
    """A .def file. A size is (reserved, committed) in bytes, with 0 for what the file does not say."""

    label: str
    module: bytes  # the file name of the DLL or program; empty if the file does not say
    exports: list[Export]
    stack: tuple[int, int]
    heap: tuple[int, int]
    version: tuple[int, int]


def read_definitions(data: bytes, label: str) -> Definitions:
    """Parse a .def file, which messages call `label`."""
    if b"\0" in data:
        what = "the file holds NUL bytes, as one in UTF-16 does"
        raise FormatError(Diagnostic(label, what, "save it as UTF-8; in PowerShell, with Out-File -Encoding utf8"))
    return _Parser(data.decode("utf-8-sig", "surrogateescape"), label).parse()


def parse_number(text: str, limit: int) -> int | None:
    """Return a decimal or 0x number that is at most `limit`, or None if `text` is none."""
    if not re.fullmatch(r"[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}", text):
        return None
    number = int(text, 16 if "x" in text.lower() else 10)
    return number if number <= limit else None


class _Parser:
    def __init__(self, text: str, label: str) -> None:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        found = [(token, number) for number, line in lines for token in _TOKEN.findall(line) if token[0] != ";"]
        self.tokens = [(_END, found[-1][1] if found else 1), *reversed(found)]
        self.label, self.line = label, 1

    def parse(self) -> Definitions:
        if self._peek() == _END:
            raise self._error("the file has no statement", "check the step that wrote it")
        module, exports = b"", []
        stack = heap = version = (0, 0)
        while (statement := self._take()) != _END:
            match statement:
                case "LIBRARY" | "NAME":
                    module = self._module(b".dll" if statement == "LIBRARY" else b".exe")
                case "EXPORTS":
                    while not self._is_at_statement():
                        exports.append(self._export())
                case "STACKSIZE":
                    stack = self._sizes()
                case "HEAPSIZE":
                    heap = self._sizes()
                case "VERSION":
                    major, _, minor = self._take().partition(".")
                    version = self._number(major, 0xFFFF), self._number(minor or "0", 0xFFFF)
                case "DESCRIPTION":
                    self._take()
                case _ if statement in _UNSUPPORTED:
                    raise self._error(f"the {statement} statement is not supported", "take it out")
                case _:
                    hint = f"a statement starts with one of {', '.join(_STATEMENTS)}, in capitals"
                    raise self._error(f"unknown statement '{statement[:60]}'", hint)
        return Definitions(self.label, module, exports, stack, heap, version)

    def _module(self, suffix: bytes) -> bytes:
        name = b"" if self._is_at_statement() or self._peek() == "BASE" else self._name()
        if self._accept("BASE"):  # Windows chooses the address, whatever the file would prefer
            self._accept("=")
            self._number(self._take(), 1 << 64)
        return name if b"." in name or not name else name + suffix

    def _export(self) -> Export:
        export = Export(self._name())
        if self._accept("="):
            export = export.standing_for(self._name())
        while True:
            if re.fullmatch(r"@[0-9]*|@0[xX]\w+", self._peek()):
                ordinal = self._number(self._take()[1:] or self._take(), MAX_ORDINAL)
                if not ordinal:
                    raise self._error("an ordinal is 0", "ordinals start at 1")
                export = export._replace(ordinal=ordinal)
            elif self._accept("NONAME"):
                if not export.ordinal:
                    raise self._error("NONAME needs an ordinal before it", "write it as in: name @7 NONAME")
                export = export._replace(is_nameless=True)
            elif self._accept("DATA") or self._accept("CONSTANT"):
                export = export._replace(is_data=True)
            elif self._accept("PRIVATE"):
                export = export._replace(is_private=True)
            elif self._accept("=="):
                export = export._replace(public_name=self._name())
            elif self._peek().upper() in ("DATA", "NONAME", "PRIVATE") and self.tokens[-1][1] == self.line:
                word = self._take()  # as the name of a second export, it would silently leave the first unmarked
                raise self._error(f"'{word}' follows an export", f"write {word.upper()}, or start a new line")
            else:
                return export

    def _sizes(self) -> tuple[int, int]:
        reserved = self._number(self._take(), 1 << 47)
        return reserved, self._number(self._take(), reserved) if self._accept(",") else 0

    def _name(self) -> bytes:
        token = self._take()
        if token.startswith('"') and (len(token) < 3 or not token.endswith('"')):
            raise self._error(f"the name {token[:60]} is empty or has no closing quote")
        if token in (_END, "=", "==", ","):
            raise self._error(f"expected a name, not {repr(token) if token else 'the end of the file'}")
        return encode_name(token.strip('"'))

    def _number(self, token: str, limit: int) -> int:
        number = parse_number(token, limit)
        if number is None:
            raise self._error(f"expected a number up to {limit}, not '{token[:60]}'")
        return number

    def _peek(self) -> str:
        return self.tokens[-1][0]

    def _is_at_statement(self) -> bool:
        return self._peek() in (*_STATEMENTS, *_UNSUPPORTED, _END)

    def _take(self) -> str:
        token, self.line = self.tokens.pop() if len(self.tokens) > 1 else self.tokens[0]
        return token

    def _accept(self, word: str) -> bool:
        return self._peek() == word and bool(self._take())

    def _error(self, what: str, hint: str = "") -> FormatError:
        return FormatError(Diagnostic(f"{self.label}:{self.line}", what, hint))

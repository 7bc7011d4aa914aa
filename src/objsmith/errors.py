"""The errors that bad input causes. `assert` is for our own bugs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_FAULTS = 20  # how many faults of one kind an error lists


class Diagnostic(NamedTuple):
    """One fault: where it is, what it is (with the offending value), and the way out.

    `where`, `what`, `hint` and `notes` are for people, and their wording may change. A program tells faults
    apart by `code`, such as "undefined-symbol", and finds the particulars in `values`, such as
    `values["symbol"]`. A fault with no code of its own has that of its error: "usage", "format", "file",
    "link" or "load".
    """

    where: str
    what: str
    hint: str = ""
    notes: tuple[str, ...] = ()
    code: str = ""
    values: Mapping[str, Any] = {}

    def __hash__(self) -> int:
        return hash((self.where, self.what))

    def __str__(self) -> str:
        lines = [f"{self.where}: {self.what}" if self.where else self.what]
        lines += [f"  {note}" for note in self.notes]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(printable(line) for line in lines)


class ObjsmithError(Exception):
    """Base of every error that bad input causes. `diagnostics` holds one entry a fault."""

    _code = "error"

    def __init__(self, *diagnostics: Diagnostic) -> None:
        self.diagnostics = tuple(item if item.code else item._replace(code=self._code) for item in diagnostics)
        super().__init__(*self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class UsageError(ObjsmithError, ValueError):
    """A call or a command line asks for something that cannot be."""

    _code = "usage"


class FormatError(ObjsmithError):
    """A file is damaged, or is not of a kind that objsmith reads."""

    _code = "format"


class FileError(ObjsmithError):
    """The operating system would not read or write a file."""

    _code = "file"


class LinkError(ObjsmithError):
    """Well-formed inputs do not add up to a correct output."""

    _code = "link"


class PositionDependentError(LinkError):
    """The code only works at a fixed address, but the output is to be position-independent."""


class LoadError(ObjsmithError):
    """Code cannot be loaded into this process, or its module is closed."""

    _code = "load"


def printable(name: str | bytes) -> str:
    """Return `name` as text that is safe on a terminal: control characters and stray bytes are escaped."""
    text = name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    is_stray_byte = 0xDC80 <= ord(char) <= 0xDCFF
    return f"\\x{ord(char) & 0xFF:02x}" if is_stray_byte else ascii(char)[1:-1]

"""Cut a script into words. What a word may hold depends on where it stands, so the parser names the kind."""

import re

from objsmith.binary import decode_name
from objsmith.errors import Diagnostic, FormatError

# The kinds of word. A comment ends any of them. The two colons of a C++ name do not end a pattern.
PATH = r'(?:[^\0- \x7f"(),;{}/]|/(?!\*))*+'
SYMBOL = r"[^\0-#%-,/:-?\[-^`{-\x7f-]*"  # letters, digits, $ . @ _, and all beyond ASCII
PATTERN = r"""(?:::|[^\0- \x7f"#'(),/:;{}])*+"""
_BLANKS_AND_COMMENTS = re.compile(r"(?:[ \t\n\f\v]+|#[^\n]*|/\*.*?\*/)*+", re.DOTALL)
# What a word processor or web page leaves behind. In a name, it would silently match nothing.
_LOOKALIKES = frozenset("\u00a0\u2009\u200b\u202f\u3000\ufeff\u2018\u2019\u201c\u201d")
_EXCERPT_SIZE = 40


def plain_text(data: bytes, name: str) -> bytes:
    """Return a text file without its byte order mark, and with Unix line ends."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise FormatError(Diagnostic(name, "the file is UTF-16 text", "save it as UTF-8"))
    if b"\0" in data:
        what = f"the file is not UTF-8 text: it starts with {data[:8].hex(' ')} and holds a NUL byte"
        raise FormatError(Diagnostic(name, what, "check the path"))
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class Lexer:
    """A position in a script, always at the start of a token or at the end."""

    def __init__(self, data: bytes, name: str, *, has_lines: bool = True) -> None:
        self._text, self._name, self._has_lines = decode_name(plain_text(data, name)), name, has_lines
        self._line, self._offset = 1, 0
        self._advance(0)

    @property
    def is_at_end(self) -> bool:
        """Whether only blanks and comments are left."""
        return self._offset == len(self._text)

    def where(self) -> str:
        """Name the next token's file and line."""
        return f"{self._name}:{self._line}" if self._has_lines else self._name

    def error(self, what: str, hint: str = "") -> FormatError:
        """Return an error about the next token."""
        return FormatError(Diagnostic(self.where(), what, hint))

    def unexpected(self, wanted: str, hint: str = "") -> FormatError:
        """Return an error that says what should have come next."""
        excerpt = self._text[self._offset : self._offset + _EXCERPT_SIZE].partition("\n")[0]
        return self.error(f"expected {wanted}, found " + (f"'{excerpt.rstrip()}'" if excerpt else "the end"), hint)

    def sees(self, token: str | tuple[str, ...]) -> bool:
        """Tell whether this punctuation comes next."""
        return self._text.startswith(token, self._offset)

    def accept(self, token: str) -> bool:
        """Step over this punctuation if it comes next."""
        if is_next := self.sees(token):
            self._advance(self._offset + len(token))
        return is_next

    def expect(self, token: str) -> None:
        """Step over punctuation that must come next."""
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def word(self, kind: str, wanted: str = "") -> str:
        """Read a word of one kind, or any text in quotes. Unless one is `wanted`, return "" before punctuation."""
        is_quoted = self.sees('"')
        token = self._match(re.compile(r'"[^"\n]*"' if is_quoted else kind), self._offset)
        if is_quoted and len(token) <= 2:
            raise self.error("a name in quotes is empty" if token else "a quote is not closed")
        if wanted and not token:
            raise self.unexpected(wanted)
        if not is_quoted and not _LOOKALIKES.isdisjoint(token):
            what = f"'{token}' holds U+{ord(min(_LOOKALIKES.intersection(token))):04X}"
            raise self.error(what, "retype it with plain spaces and quotes, or put the name in quotes")
        self._advance(self._offset + len(token))
        return token.strip('"')

    def _match(self, pattern: re.Pattern[str], offset: int) -> str:
        return found[0] if (found := pattern.match(self._text, offset)) else ""

    def _advance(self, offset: int) -> None:
        self._offset = offset + len(self._match(_BLANKS_AND_COMMENTS, offset))
        self._line += self._text.count("\n", offset, min(self._offset, len(self._text) - 1))
        if self.sees("/*"):
            raise self.error("a comment is not closed", "end it with */")

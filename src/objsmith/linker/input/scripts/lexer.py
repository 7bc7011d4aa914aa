"""Cut a script into words. What a word may hold depends on where it stands, so the parser names the kind.

There is no regular expression here: compiling one takes longer than reading the C library's script.
"""

from objsmith.binary import decode_name
from objsmith.errors import Diagnostic, FormatError

_BLANKS = b" \t\n\f\v"
_CONTROLS = bytes(range(0x20)) + b"\x7f"
# What a word processor or web page leaves behind. In a name, it would silently match nothing.
_LOOKALIKES = frozenset("\u00a0\u2009\u200b\u202f\u3000\ufeff\u2018\u2019\u201c\u201d")
_EXCERPT_SIZE = 40


def _flags(members: bytes) -> bytes:
    """Return a table for `bytes.translate` that gives 1 for `members` and 0 for the rest."""
    table = bytearray(256)
    for byte in members:
        table[byte] = 1
    return bytes(table)


# A kind of word is the set of bytes that end it.
PATH = _flags(_CONTROLS + b' "(),;{}')
SYMBOL = _flags(_CONTROLS + b" !\"#%&'()*+,-/:;<=>?[\\]^`{|}~")
PATTERN = _flags(_CONTROLS + b" \"#'(),/:;{}")
_IS_BLANK = _flags(_BLANKS)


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

    def __init__(self, text: bytes, name: str, *, has_lines: bool = True) -> None:
        self._text = text
        self._name = name
        self._has_lines = has_lines
        self._is_blank = text.translate(_IS_BLANK) + b"\0"
        self._ends_of_kind: dict[bytes, bytes] = {}
        self._line, self._counted = 1, 0
        self._offset = 0
        self._advance(0)

    @property
    def is_at_end(self) -> bool:
        """Whether only blanks and comments are left."""
        return self._offset == len(self._text)

    def where(self) -> str:
        """Name the next token's file and line."""
        if not self._has_lines:
            return self._name
        offset = min(self._offset, len(self._text) - 1)
        self._line += self._text.count(b"\n", self._counted, max(offset, 0))
        self._counted = offset
        return f"{self._name}:{self._line}"

    def error(self, what: str, hint: str = "") -> FormatError:
        """Return an error about the next token."""
        return FormatError(Diagnostic(self.where(), what, hint))

    def unexpected(self, wanted: str, hint: str = "") -> FormatError:
        """Return an error that says what should have come next."""
        excerpt = self._text[self._offset : self._offset + _EXCERPT_SIZE].partition(b"\n")[0]
        found = f"'{decode_name(excerpt.rstrip())}'" if excerpt else "the end"
        return self.error(f"expected {wanted}, found {found}", hint)

    def sees(self, token: bytes | tuple[bytes, ...]) -> bool:
        """Tell whether this punctuation comes next."""
        return self._text.startswith(token, self._offset)

    def accept(self, token: bytes) -> bool:
        """Step over this punctuation if it comes next."""
        if not self._text.startswith(token, self._offset):
            return False
        self._advance(self._offset + len(token))
        return True

    def expect(self, token: bytes) -> None:
        """Step over punctuation that must come next."""
        if not self.accept(token):
            raise self.unexpected(f"'{token.decode()}'")

    def word(self, kind: bytes, wanted: str) -> str:
        """Read a word of one kind, or any text in quotes."""
        word = self.optional_word(kind)
        if not word:
            raise self.unexpected(wanted)
        return word

    def optional_word(self, kind: bytes) -> str:
        """Read as `word` does, or return "" if punctuation comes next."""
        text, start = self._text, self._offset
        if text.startswith(b'"', start):
            return self._quoted()
        if kind not in self._ends_of_kind:
            # A comment ends any word. The two colons of a C++ name do not end a pattern.
            marked = text.replace(b"/*", b"  ")
            marked = marked.replace(b"::", b"__") if kind is PATTERN else marked
            self._ends_of_kind[kind] = marked.translate(kind) + b"\1"
        end = self._ends_of_kind[kind].find(1, start)
        word = decode_name(text[start:end])
        if not word.isascii() and not _LOOKALIKES.isdisjoint(word):
            what = f"'{word}' holds U+{ord(min(_LOOKALIKES.intersection(word))):04X}"
            raise self.error(what, "retype it with plain spaces and quotes, or put the name in quotes")
        self._advance(end)
        return word

    def _quoted(self) -> str:
        end = self._text.find(b'"', self._offset + 1)
        word = self._text[self._offset + 1 : end]
        if end < 0 or b"\n" in word:
            raise self.error("a quote is not closed")
        if not word:
            raise self.error("a name in quotes is empty")
        self._advance(end + 1)
        return decode_name(word)

    def _advance(self, offset: int) -> None:
        text = self._text
        while True:
            self._offset = offset = self._is_blank.find(0, offset)
            if not text.startswith((b"/*", b"#"), offset):
                return
            if text.startswith(b"#", offset):
                offset = text.find(b"\n", offset) + 1 or len(text)
            elif (end := text.find(b"*/", offset + 2)) >= 0:
                offset = end + 2
            else:
                raise self.error("a comment is not closed", "end it with */")

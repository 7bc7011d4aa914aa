"""The wrapper in which Go keeps a blob: the first member of an `ar` archive.

!<arch>\\n  __.PKGDEF's 60-byte header  go object ...\\n  more lines  $$B\\n  u  blob  \\n$$\\n  other members
"""

from io import RawIOBase
from typing import Self

from objsmith.errors import Diagnostic, FormatError
from objsmith.exportdata.layout import FINGERPRINT_SIZE, SUPPORTED
from objsmith.files import StrPath, read_bytes
from objsmith.frozen import Frozen

_MAGIC = b"!<arch>\n"
_NAME = slice(8, 24)
_SIZE = slice(56, 66)
_MEMBER_START = 68
_OPENING, _UNIFIED, _CLOSING = b"\n$$B\n", b"u", b"\n$$\n"
_READ_STEP = 1 << 22


class Archive(Frozen):
    """A compiled Go package, cut into the parts around its blob."""

    member_header: bytes
    """The archive's magic and the first member's header."""
    preamble: bytes
    """The lines in front of the blob, from "go object" on."""
    blob: bytes
    padding: bytes
    """What follows the first member if its size is odd."""
    other_members: bytes

    @classmethod
    def read(cls, source: StrPath | bytes, name: str = "<archive>") -> Self:
        """Read a whole archive from a path or from bytes."""
        if not isinstance(source, bytes):
            source, name = read_bytes(source), str(source)
        if not source.startswith(_MAGIC):
            raise FormatError(Diagnostic(name, "not a Go archive", "use a file made by `go tool compile`"))
        start, end = _find_blob(source, name)
        member_end = end + len(_CLOSING)
        next_member = member_end + member_end % 2
        return cls(
            member_header=source[:_MEMBER_START],
            preamble=source[_MEMBER_START : start - len(_OPENING + _UNIFIED)],
            blob=source[start:end],
            padding=source[member_end:next_member] or b"\0",
            other_members=source[next_member:],
        )

    def with_blob(self, blob: bytes) -> Self:
        """Return the archive around another blob, which takes the old fingerprint.

        The machine code and every importer hold copies of that fingerprint, which Go's linker compares.
        """
        return self.replace(blob=blob[:-FINGERPRINT_SIZE] + self.blob[-FINGERPRINT_SIZE:])

    def to_bytes(self) -> bytes:
        """Return the archive's bytes."""
        member = b"".join([self.preamble, _OPENING, _UNIFIED, self.blob, _CLOSING])
        header = bytearray(self.member_header)
        header[_SIZE] = b"%-10d" % len(member)
        return b"".join([header, member, self.padding * (len(member) % 2), self.other_members])


def unwrap(contents: bytes, name: str) -> bytes:
    """Return the blob of an archive; anything else is taken to be a bare blob."""
    if not contents.startswith(_MAGIC):
        return contents
    start, end = _find_blob(contents, name)
    return contents[start:end]


def read_leading_part(file: RawIOBase) -> bytes:
    """Read a file, but stop after an archive's first member: the machine code is many times larger."""
    header = _read_up_to(file, _MEMBER_START)
    if not header.startswith(_MAGIC):
        # A blob starts with a small version number; whatever else this is may never end.
        return header + file.readall() if header[2:4] == b"\0\0" and any(header) else header
    size = header[_SIZE].strip()
    return header + _read_up_to(file, int(size)) if size.isdigit() else header


def _read_up_to(file: RawIOBase, size: int) -> bytes:
    """Read in steps, since `size` is unchecked and a pipe may deliver less than was asked for."""
    parts = []
    while size and (part := file.read(min(size, _READ_STEP))):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _find_blob(contents: bytes, name: str) -> tuple[int, int]:
    def error(what: str, hint: str = "") -> FormatError:
        return FormatError(Diagnostic(name, what, hint))

    if len(contents) < _MEMBER_START:
        raise error(f"truncated at offset {len(contents):#x}, in the archive's first header")
    if contents[_NAME].rstrip(b" /") != b"__.PKGDEF":
        raise error(f"not a Go archive: its first member is {contents[_NAME].rstrip()!r}, not __.PKGDEF")
    size = contents[_SIZE].strip()
    if not size.isdigit():
        raise error(f"the size of __.PKGDEF, at offset {_SIZE.start:#x}, is {size!r}")
    member_end = _MEMBER_START + int(size)
    if member_end > len(contents):
        raise error(f"truncated at offset {len(contents):#x}, in __.PKGDEF, which ends at {member_end:#x}")
    opening = contents.find(_OPENING, _MEMBER_START, member_end)
    if opening < 0 or not contents.startswith(b"go object ", _MEMBER_START):
        raise error("__.PKGDEF lacks its `go object` line or its `$$B` line")
    start, end = opening + len(_OPENING + _UNIFIED), member_end - len(_CLOSING)
    kind = contents[start - 1 : start]
    if kind != _UNIFIED:
        described = (
            "the indexed format of Go 1.19 and earlier" if kind == b"i" else f"the unknown format {kind!r}"
        )
        raise error(f"the export data is in {described}", SUPPORTED)
    if end < start or contents[end:member_end] != _CLOSING:
        raise error(f"__.PKGDEF does not end with `$$`, at offset {end:#x}")
    return start, end

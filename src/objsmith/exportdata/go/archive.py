"""The wrapper in which Go keeps a blob: the first member of an `ar` archive.

!<arch>\\n  __.PKGDEF's 60-byte header  go object ...\\n  more lines  $$B\\n  u  blob  \\n$$\\n  other members
"""

from io import BytesIO
from typing import BinaryIO, Self

from objsmith.errors import Diagnostic, FormatError
from objsmith.exportdata.layout import FINGERPRINT_SIZE, SUPPORTED
from objsmith.files import StrPath, read_bytes
from objsmith.frozen import Frozen

MAGIC = b"!<arch>\n"
HEADER_SIZE = 68  # the magic, and the first member's header
_NAME, _SIZE = slice(8, 24), slice(56, 66)
_OPENING, _UNIFIED, _CLOSING = b"$$B\n", b"u", b"\n$$\n"
_MAX_PREAMBLE = 1 << 20
_READ_STEP = 1 << 24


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
        if not source.startswith(MAGIC):
            raise FormatError(Diagnostic(name, "not a Go archive", "use a file made by `go tool compile`"))
        file = BytesIO(source)
        header = file.read(HEADER_SIZE)
        preamble, blob = read_first_member(header, file, name)
        padding = file.read(file.tell() % 2) or b"\0"
        return cls(header, preamble, blob, padding, file.read())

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


def read_first_member(header: bytes, file: BinaryIO, name: str) -> tuple[bytes, bytes]:
    """Return the preamble and the blob that follow `header`. The machine code, far larger, is not read."""
    size = _member_size(header, name)
    preamble = bytearray()
    while (line := file.readline(_MAX_PREAMBLE - len(preamble))) not in (_OPENING, b""):
        preamble += line
    blob_size = size - len(preamble) - len(_OPENING + _UNIFIED + _CLOSING)
    if not line or blob_size < 0 or not preamble.startswith(b"go object "):
        raise _error(name, "__.PKGDEF is truncated, or lacks its `go object` line or its `$$B` line")
    kind = file.read(len(_UNIFIED))
    if kind == b"i":
        raise _error(name, "the export data is in the indexed format of Go 1.19 and earlier", SUPPORTED)
    if kind not in (_UNIFIED, b""):
        raise _error(name, f"the export data is in the unknown format {kind!r}", SUPPORTED)
    blob, closing = _read_up_to(file, blob_size), file.read(len(_CLOSING))
    if len(closing) < len(_CLOSING):
        end = HEADER_SIZE + len(preamble) + len(line + kind) + len(blob) + len(closing)
        raise _error(name, f"truncated at offset {end:#x}, in __.PKGDEF, which ends at {HEADER_SIZE + size:#x}")
    if closing != _CLOSING:
        raise _error(name, f"__.PKGDEF does not end with `$$`, at offset {HEADER_SIZE + size:#x}")
    return bytes(preamble), blob


def _member_size(header: bytes, name: str) -> int:
    if len(header) < HEADER_SIZE:
        raise _error(name, f"truncated at offset {len(header):#x}, in the archive's first header")
    if header[_NAME].rstrip(b" /") != b"__.PKGDEF":
        raise _error(name, f"not a Go archive: its first member is {header[_NAME].rstrip()!r}, not __.PKGDEF")
    size = header[_SIZE].strip()
    if not size.isdigit():
        raise _error(name, f"the size of __.PKGDEF, at offset {_SIZE.start:#x}, is {size!r}")
    return int(size)


def _read_up_to(file: BinaryIO, size: int) -> bytes:
    """Read in steps, since `size` is unchecked."""
    parts = []
    while size and (part := file.read(min(size, _READ_STEP))):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _error(name: str, what: str, hint: str = "") -> FormatError:
    return FormatError(Diagnostic(name, what, hint))

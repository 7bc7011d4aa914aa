"""The wrapper in which Go keeps a blob: the first member of an `ar` archive.

!<arch>\\n  __.PKGDEF's 60-byte header  go object ...\\n  more lines  $$B\\n  u  blob  \\n$$\\n  other members
"""

from typing import BinaryIO

from objsmith.errors import Diagnostic, FormatError
from objsmith.exportdata.versions import SUPPORTED

MAGIC = b"!<arch>\n"
GO_ARCHIVE_START = MAGIC + b"__.PKGDEF"
HEADER_SIZE = 68  # the magic, and the first member's header
_NAME_FIELD, SIZE_FIELD = slice(8, 24), slice(56, 66)
OPENING, UNIFIED, CLOSING = b"$$B\n", b"u", b"\n$$\n"
_MAX_PREAMBLE = 1 << 20
_READ_STEP = 1 << 24


def read_first_member(header: bytes, file: BinaryIO, name: str) -> tuple[bytes, bytes]:
    """Return the preamble and the blob that follow `header`. The machine code, far larger, is not read."""
    size = _member_size(header, name)
    preamble = bytearray()
    while (line := file.readline(_MAX_PREAMBLE - len(preamble))) not in (OPENING, b""):
        preamble += line
    blob_size = size - len(preamble) - len(OPENING + UNIFIED + CLOSING)
    if not line or blob_size < 0 or not preamble.startswith(b"go object "):
        raise _error(name, "__.PKGDEF is truncated, or lacks its `go object` line or its `$$B` line")
    kind = file.read(len(UNIFIED))
    if kind == b"i":
        raise _error(name, "the export data is in the indexed format of Go 1.19 and earlier", SUPPORTED)
    if kind not in (UNIFIED, b""):
        raise _error(name, f"the export data is in the unknown format {kind!r}", SUPPORTED)
    blob, closing = _read_up_to(file, blob_size), file.read(len(CLOSING))
    if len(closing) < len(CLOSING):
        end = HEADER_SIZE + len(preamble) + len(line + kind) + len(blob) + len(closing)
        raise _error(name, f"truncated at offset {end:#x}, in __.PKGDEF, which ends at {HEADER_SIZE + size:#x}")
    if closing != CLOSING:
        raise _error(name, f"__.PKGDEF does not end with `$$`, at offset {HEADER_SIZE + size:#x}")
    return bytes(preamble), blob


def _member_size(header: bytes, name: str) -> int:
    if len(header) < HEADER_SIZE:
        raise _error(name, f"truncated at offset {len(header):#x}, in the archive's first header")
    if header[_NAME_FIELD].rstrip(b" /") != b"__.PKGDEF":
        raise _error(name, f"not a Go archive: its first member is {header[_NAME_FIELD].rstrip()!r}, not __.PKGDEF")
    size = header[SIZE_FIELD].strip()
    if not size.isdigit():
        raise _error(name, f"the size of __.PKGDEF, at offset {SIZE_FIELD.start:#x}, is {size!r}")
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

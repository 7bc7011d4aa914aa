"""A compiled Go package as a whole, so that its export data can be replaced."""

from io import BytesIO
from typing import Self

from objsmith.errors import Diagnostic, FormatError
from objsmith.exportdata.wire_format import FINGERPRINT_SIZE
from objsmith.exportdata.wrapper import CLOSING, HEADER_SIZE, MAGIC, OPENING, SIZE_FIELD, UNIFIED, read_first_member
from objsmith.files import StrPath, read_bytes
from objsmith.frozen import Frozen, replace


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
        return replace(self, blob=blob[:-FINGERPRINT_SIZE] + self.blob[-FINGERPRINT_SIZE:])

    def to_bytes(self) -> bytes:
        """Return the archive's bytes."""
        member = b"".join([self.preamble, OPENING, UNIFIED, self.blob, CLOSING])
        header = bytearray(self.member_header)
        header[SIZE_FIELD] = b"%-10d" % len(member)
        return b"".join([header, member, self.padding * (len(member) % 2), self.other_members])

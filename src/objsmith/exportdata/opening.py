"""Finding the blob in whatever the caller has: a path, bytes, or an object that carries one."""

import os
from io import DEFAULT_BUFFER_SIZE, BytesIO
from typing import BinaryIO, Protocol

from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata import wrapper
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.wire_format import GoSection, Section
from objsmith.files import StrPath, reporting
from objsmith.sources import name_of


class Carrier(Protocol):
    """Anything that holds a blob, as an `ObjectFile` does."""

    @property
    def export_data(self) -> bytes | None:
        """The blob, or None if there is none."""


class _ObjectWriter(Protocol):
    """Its `export_data` is the method that stores the blob."""

    @property
    def exported(self) -> bytes | None: ...


Source = ExportData | StrPath | bytes | bytearray | memoryview | Carrier | _ObjectWriter


def read(source: Source, sections: type[Section] | None = GoSection, *, name: str | None = None) -> ExportData:
    """Open a bare blob, a Go archive, or the export data in an `ObjectFile` or `ObjectWriter`.

    No element is decoded yet. `sections` are those of the file's language; None counts them, and names
    them by number. `name` stands for the source in messages; a path names itself.
    """
    if isinstance(source, ExportData):
        return source
    if isinstance(source, str | os.PathLike):
        name = name or os.fspath(source)
        with reporting(source, "read"), open(source, "rb", DEFAULT_BUFFER_SIZE) as file:
            return ExportData(_read_blob(file, name), sections, name)
    if isinstance(source, bytes | bytearray | memoryview):
        name, contents = name or "<export data>", bytes(source)
    else:
        name = name or getattr(source, "name", None) or name_of(source, "object")
        contents = _carried_by(source, name)
    if contents.startswith(wrapper.MAGIC):
        contents = _read_blob(BytesIO(contents), name)
    return ExportData(contents, sections, name)


def may_be_export_data(head: bytes) -> bool:
    """Tell whether a file starts as an archive does, or with a small version number, as a blob does."""
    return head.startswith(wrapper.MAGIC) or (head[2:4] == bytes(2) and any(head))


def _read_blob(file: BinaryIO, name: str) -> bytes:
    header = file.read(wrapper.HEADER_SIZE)
    if header.startswith(wrapper.MAGIC):
        return wrapper.read_first_member(header, file, name)[1]
    return header + file.read() if may_be_export_data(header) else header  # anything else may have no end


def _carried_by(source: Carrier | _ObjectWriter, name: str) -> bytes:
    blob = getattr(source, "exported", getattr(source, "export_data", NotImplemented))
    if blob is None:
        raise FormatError(Diagnostic(name, "holds no export data", "add it with ObjectWriter.export_data()"))
    if not isinstance(blob, bytes | bytearray | memoryview):
        what = f"cannot read export data from a {type(source).__name__}"
        raise UsageError(Diagnostic("read", what, "pass a path, bytes, an ObjectWriter or an ObjectFile"))
    return bytes(blob)

"""Open the files that `objsmith export` is given, which may be pipes."""

import os

import objsmith
from objsmith import exportdata
from objsmith.coff.identify import is_object as is_coff_object
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata import ExportData, GoSection, Section, go
from objsmith.exportdata.go.modules import starts_import_config
from objsmith.exportdata.opening import may_be_export_data
from objsmith.files import reporting

_HEAD_SIZE = 64


def open_api(path: str, module: str | None) -> "go.Package | dict[str, go.Package]":
    """Open one package, or a module: a folder or an importcfg file."""
    if os.path.isdir(path):
        return go.read_module(path, module=module)
    head, piped = peek(path)
    if starts_import_config(head):
        return go.read_module(piped or path, module=module)
    if module is not None:
        raise UsageError(Diagnostic(path, "is one package, and --module is for a folder or an importcfg file"))
    return go.read(open_peeked(path, head, piped, GoSection))


def open_export_data(path: str, sections: type[Section] | None = GoSection) -> ExportData:
    """Open a bare blob, a Go archive, or an object that carries a blob."""
    return open_peeked(path, *peek(path), sections)


def peek(path: str) -> tuple[bytes, bytes | None]:
    """Return a file's first bytes. A pipe can be read only once, so return all that it holds too."""
    with reporting(path, "read"), open(path, "rb") as file:
        head = file.read(_HEAD_SIZE)
        if os.path.isfile(path):
            return head, None
        # A device may have no end, so read on only in what we know.
        return head, head + file.read() if may_be_export_data(head) or starts_import_config(head) else head


def open_peeked(path: str, head: bytes, piped: bytes | None, sections: type[Section] | None) -> ExportData:
    """Do the same, given what `peek` returned."""
    if starts_import_config(head):
        raise UsageError(Diagnostic(path, "is a list of packages, and this command takes one", "name a file in it"))
    if piped is not None:
        return exportdata.read(piped, sections, name=path)
    if head.startswith(elf.MAGIC) or is_coff_object(head):
        return exportdata.read(objsmith.read(path), sections, name=path)
    if not may_be_export_data(head):
        from objsmith.elf.identify import known_other_kind

        if mistake := known_other_kind(path, head):
            raise FormatError(mistake)
    return exportdata.read(path, sections)

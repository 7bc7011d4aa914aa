"""Turn a path into the files that it holds, so that one bad member of an archive hides no other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Union

from objsmith.coff.identify import is_windows_input
from objsmith.elf import constants as elf
from objsmith.elf.archive import Archive, is_archive, read_archive
from objsmith.elf.identify import not_elf
from objsmith.elf.view import File, View
from objsmith.errors import Diagnostic, FormatError, ObjsmithError
from objsmith.files import read_bytes, reporting

if TYPE_CHECKING:
    from objsmith.code.subjects import Subject
    from objsmith.dump.windows_files import WindowsFile
    from objsmith.dwarf.unwind_record import UnwindRecord

AnyFile = Union[File, "WindowsFile"]

_HEAD_SIZE = 64


class Other(NamedTuple):
    """A file or member that cannot be shown."""

    name: str
    size: int
    reason: Diagnostic
    is_error: bool  # an archive may hold files of any kind


def open_path(path: str) -> Iterator["AnyFile | Other"]:
    """Yield the file at `path`, or the members of the archive there."""
    try:
        yield from open_bytes(_read(path), path)
    except ObjsmithError as error:
        yield Other(path, 0, error.diagnostics[0], True)


def open_bytes(data: bytes, path: str) -> Iterator["AnyFile | Other"]:
    """Yield the file with these contents, or its members."""
    if not is_archive(data):
        yield _open(data, path)
        return
    archive = read_archive(data, path)
    if not archive.names:
        yield Other(path, 0, Diagnostic(path, "the archive has no members"), False)
    names = [f"{path}({name})" for name in archive.names]
    together = {} if archive.is_thin else _view_together(data, archive, names)
    read = lru_cache(maxsize=1)(_read)
    for number, (name, start, size) in enumerate(zip(names, archive.starts, archive.sizes, strict=True)):
        if number in together:
            yield together.pop(number)
            continue
        try:
            holder = read(os.path.join(os.path.dirname(path), archive.names[number])) if archive.is_thin else data
            member = holder[start : start + size] if start else holder
            if member.startswith(elf.MAGIC) or is_windows_input("", member):
                yield _open(member, name)
            else:
                yield Other(name, size, not_elf(name, member[:_HEAD_SIZE]), False)
        except ObjsmithError as error:
            yield Other(name, size, error.diagnostics[0], True)


def subject_of(file: AnyFile, records: "Sequence[UnwindRecord]") -> "Subject":
    """Return what is needed to check some of a file's unwind records against its code."""
    from objsmith.code.subjects import Subject, elf_subject

    if isinstance(file, File):
        return elf_subject(file, records)
    return Subject(file.name, file.target, file.code_parts(), file.relocated_names(), records)


def _open(data: bytes, name: str) -> AnyFile:
    if not is_windows_input("", data):
        return File.of(data, name)
    from objsmith.dump.windows_files import WindowsFile

    return WindowsFile(data, name)


def _view_together(data: bytes, archive: Archive, names: list[str]) -> dict[int, File]:
    """Return the ELF members by number, or none of them if one is damaged."""
    members = [number for number, start in enumerate(archive.starts) if data.startswith(elf.MAGIC, start)]
    if members:
        with suppress(FormatError):
            starts, sizes = [archive.starts[n] for n in members], [archive.sizes[n] for n in members]
            view = View(data, starts, sizes, [names[number] for number in members])
            _ = view.relocations  # which reads, and so checks, every table that the members share
            return dict(zip(members, view.files(), strict=True))
    return {}


def _read(path: str) -> bytes:
    """Read a file, but only the start of one that is of no use: it may be huge, or endless."""
    with reporting(path, "read"), open(path, "rb") as file:
        head = file.read(_HEAD_SIZE)
        if not head.startswith(elf.MAGIC) and not is_archive(head) and not is_windows_input("", head):
            return head
        return read_bytes(path) if file.seekable() else head + file.read()

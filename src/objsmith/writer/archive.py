"""Gather objects into a static library."""

import os
from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.archive import Member, encode_archive
from objsmith.elf.objectfile import ObjectFile
from objsmith.elf.read import Source, read_elf
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.files import StrPath, read_bytes, write_bytes


@runtime_checkable
class Writer(Protocol):
    """An `ObjectWriter`, an `ObjectFile`, or anything else that gives an object's bytes."""

    def to_bytes(self) -> bytes:
        """Return the object."""


def archive(inputs: Iterable[Source | Writer] | Mapping[str, Source | Writer], output: StrPath) -> None:
    """Write a static library, with a symbol index, of writers, `ObjectFile`s, bytes and paths.

    A member is named after its file, or else "member1.o" and so on by its position; to choose the names,
    pass a mapping. Equal inputs give equal bytes, and an old `output` is replaced, not added to.
    """
    if isinstance(inputs, str | bytes | os.PathLike) or not isinstance(inputs, Iterable):
        raise UsageError(Diagnostic("archive", "the inputs are not a list", "write archive([input], output)"))
    if isinstance(inputs, Mapping):
        named = list(inputs.items())
    else:
        named = [(_member_name(item, number), item) for number, item in enumerate(inputs, 1)]
    members = []
    first = None
    for name, item in named:
        data, label = _contents(item, name, output)
        obj = read_elf(data, label)
        first = first or obj
        if obj.machine != first.machine:
            what = f"it is for machine {obj.machine}, but {first.name} is for machine {first.machine}"
            raise UsageError(Diagnostic(label, what, "make one archive for each machine"))
        members.append(Member(name, data, _defined_names(obj)))
    write_bytes(output, encode_archive(members))


def _member_name(item: Source | Writer, number: int) -> str:
    if isinstance(item, str | os.PathLike):
        return os.path.basename(item)
    if isinstance(item, ObjectFile) and not item.name.startswith("<"):
        return os.path.basename(item.name)
    return f"member{number}.o"


def _contents(item: Source | Writer, name: str, output: StrPath) -> tuple[bytes, str]:
    """Return an input's bytes, and what messages call it."""
    if isinstance(item, str | os.PathLike):
        data = read_bytes(item)
        if os.path.exists(output) and os.path.samefile(item, output):
            what = "the file is both an input and the output"
            raise UsageError(Diagnostic(os.fspath(item), what, "choose another name for the output"))
        return data, os.fspath(item)
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item), name
    if isinstance(item, Writer) and not isinstance(item, int):  # an int has to_bytes too
        return item.to_bytes(), name
    what = f"{name} would be made of a {type(item).__name__}"
    raise UsageError(Diagnostic("archive", what, "pass a writer, an ObjectFile, bytes or a path"))


def _defined_names(obj: ObjectFile) -> list[bytes]:
    if obj.type != elf.ET_REL:
        what = "the file is a program or shared library, not a relocatable object"
        raise FormatError(Diagnostic(obj.name, what, "pass a .o file, as cc -c writes"))
    table = obj.symbol_table
    names = table.name.tolist()
    if b"__gnu_lto_slim" in names:
        what = "the object holds gcc's bytecode for link-time optimisation, and no machine code"
        raise FormatError(Diagnostic(obj.name, what, "compile without -flto, or with -ffat-lto-objects"))
    is_defined = (table.info >> 4 != elf.STB_LOCAL) & (table.section != elf.SHN_UNDEF)
    return [names[row] for row in where(is_defined).tolist()]

"""Gather objects into a static library."""

import os
from collections.abc import Iterable, Mapping

from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.archive import Member, encode_archive
from objsmith.elf.objectfile import ObjectFile
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.files import StrPath, refuse_overwriting, write_bytes
from objsmith.reading.files import read_any_object
from objsmith.sources import Linkable, as_list, contents_of
from objsmith.targets import machine_name


def archive(inputs: Iterable[Linkable] | Mapping[str, Linkable], output: StrPath) -> None:
    """Write a static library, with a symbol index, of writers, `ObjectFile`s, bytes and paths: all ELF, or all COFF.

    A member is named after its file, or else "member1.o" and so on by its position; to choose the names,
    pass a mapping. Equal inputs give equal bytes, and an old `output` is replaced, not added to.
    """
    if isinstance(inputs, Mapping):
        named = list(inputs.items())
    else:
        named = [(_member_name(item, number), item) for number, item in enumerate(as_list(inputs, "inputs"), 1)]
    refuse_overwriting(output, [item for _, item in named if isinstance(item, str | os.PathLike)])
    members = []
    first = None
    for name, item in named:
        data, label = contents_of(item, name), os.fspath(item) if isinstance(item, str | os.PathLike) else name
        obj = read_any_object(data, label)
        first = first or obj
        if obj.machine != first.machine:
            what = f"it is for {machine_name(obj.machine)}, but {first.name} is for {machine_name(first.machine)}"
            raise UsageError(Diagnostic(label, what, "make one archive for each machine"))
        members.append(Member(name, data, _defined_names(obj)))
    write_bytes(output, encode_archive(members))


def _member_name(item: Linkable, number: int) -> str:
    if isinstance(item, str | os.PathLike):
        return os.path.basename(item)
    if isinstance(item, ObjectFile) and not item.name.startswith("<"):
        return os.path.basename(item.name)
    return f"member{number}.o"


def _defined_names(obj: ObjectFile) -> list[bytes]:
    table = obj.symbol_table
    names = table.name.tolist()
    if b"__gnu_lto_slim" in names:
        what = "the object holds gcc's bytecode for link-time optimisation, and no machine code"
        raise FormatError(Diagnostic(obj.name, what, "compile without -flto, or with -ffat-lto-objects"))
    is_defined = (table.info >> 4 != elf.STB_LOCAL) & (table.section != elf.SHN_UNDEF)
    return [names[row] for row in where(is_defined).tolist()]

"""Tell from the inputs which system a link is for, and refuse to guess where a wrong guess would go unnoticed."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing

from objsmith import targets
from objsmith.coff.identify import is_windows_input
from objsmith.columns.arrays import Bytes, where
from objsmith.elf import constants as elf
from objsmith.elf.archive import THIN_MAGIC, is_archive, read_archive
from objsmith.elf.headers import headers_of_file
from objsmith.elf.identify import kind_of
from objsmith.errors import Diagnostic, FormatError, LinkError
from objsmith.linker.input.peek import guess_target, thin_members
from objsmith.linker.model.options import Input
from objsmith.linking.disk.input_files import HEAD_SIZE, Source
from objsmith.linking.disk.mapping import opened
from objsmith.runtime.peek import read_start
from objsmith.targets.model import Target


def target_of(inputs: Sequence[Input]) -> Target:
    """Return the target of the first input that has one."""
    first = inputs[0]
    head = start_of(first, HEAD_SIZE)
    if head.startswith(elf.MAGIC):
        inputs = [Input(first.name, data=head)]  # spares reading it again
    elif is_archive(head):
        with closing(_objects_in(first, limit=1)) as members:
            head = next((data[:HEAD_SIZE].tobytes() for _, data in members), b"")
    return targets.by_name("windows_x86_64") if is_windows_input(first.name, head) else guess_target(inputs)


def start_of(item: Input, size: int) -> bytes:
    """Return an input's first bytes; none if it is a pipe, which can be read only once, or cannot be read."""
    return item.data[:size] if item.data is not None else (read_start(item.name, size) or b"")


def refuse_unknown_convention(inputs: Sequence[Input], target: Target) -> None:
    """On a Windows host, refuse x86-64 ELF objects that another tool wrote.

    By default llvmlite there emits ELF with Windows' calling convention. Nothing in the file says so, and a
    Linux program made of it would read its arguments from the wrong registers.
    """
    if target.architecture != targets.by_name("windows_x86_64").architecture:
        return
    for name, data in (found for item in inputs for found in _objects_in(item)):
        if kind_of(data.data) == (elf.ET_REL, target.machine) and _is_from_another_tool(name, data):
            what = "an x86-64 ELF object made on Windows may use either system's calling convention"
            hint = (
                'for Windows, have llvmlite emit COFF: create_target_machine(codemodel="small");'
                ' if it was compiled for Linux, pass target="x86_64" (--target x86_64)'
            )
            raise LinkError(Diagnostic(name, what, hint, code="unknown-convention"))


def _is_from_another_tool(name: str, data: Bytes) -> bool:
    """Our writers put the symbols' names after the symbols, and last the sections' names, in the sections' order.

    LLVM, GNU as and NASM each do otherwise.
    """
    try:
        headers = headers_of_file(data, name)
    except FormatError:
        return False  # the linker refuses it, if it is needed
    records = headers.records
    symbol_tables = where(headers.outline.type == elf.SHT_SYMTAB)
    names_rise = (records["name"][1:] > records["name"][:-1]).all()
    names_are_last = headers.outline.names_row[0] == len(records) - 1
    return not (names_rise and names_are_last and (records["link"][symbol_tables] > symbol_tables).all())


def _objects_in(item: Input, limit: int | None = None) -> Generator[tuple[str, Bytes], None, None]:
    """Yield the name and contents of an input, or of each member if it is an archive."""
    if item.data is None and not os.path.isfile(item.name):
        return
    source = Source.on_disk(item.name) if item.data is None else Source.in_memory(item.name, item.data)
    for file in thin_members(source)[:limit] if source.head.startswith(THIN_MAGIC) else [source]:
        with opened(file) as data:
            if not is_archive(file.head):
                yield file.name, data
                continue
            archive = read_archive(data.data, file.name, limit)
            for name, start, size in zip(archive.names, archive.starts, archive.sizes, strict=True):
                yield f"{file.name}({name})", data[start : start + size]

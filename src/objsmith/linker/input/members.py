"""List the objects in a batch's files, and set aside the archive members that we cannot link."""

from collections.abc import Sequence

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, where
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive, read_index
from objsmith.elf.headers import Headers, read_headers
from objsmith.elf.identify import is_foreign_code, known_other_kind
from objsmith.elf.records import FILE_HEADER, pack
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.peek import header_field, wrong_machine
from objsmith.linker.input.sources import Source
from objsmith.linker.model.tables import Files, Stranger
from objsmith.targets.model import Target

_SLIM_MARK = b"__gnu_lto_slim"
_KIND_OF_TYPE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library"}
_CLASS, _TYPE_AND_MACHINE = slice(0, 6), slice(16, 20)  # of the file header


def read_files(
    data: Bytes, sources: Sequence[Source], source_starts: list[int], target: Target
) -> tuple[Files, Headers, tuple[Stranger, ...]]:
    """Read the headers of every object for `target`. Archives may hold other things too, such as metadata."""
    model = pack(
        FILE_HEADER,
        magic=elf.MAGIC,
        word_size=elf.ELFCLASS64,
        byte_order=elf.ELFDATA2LSB,
        type=elf.ET_REL,
        machine=target.machine,
    )
    wanted_class, wanted_kind = model[_CLASS], model[_TYPE_AND_MACHINE]
    names: list[str] = []
    places: list[int] = []  # source, start and size, for each name
    archives = [source.archive for source in sources]
    strangers: list[Stranger] = []
    for number, (source, base) in enumerate(zip(sources, source_starts, strict=True)):
        contents = data.data[base : base + source.size]
        members = [(source.name, 0, source.size)]
        if is_archive(contents[:8].tobytes()):
            archive, archives[number] = read_archive(contents, source.name), source.name
            share, share_count = source.share
            members = [
                (f"{source.name}({name})", start, size)
                for name, start, size in zip(archive.names, archive.starts, archive.sizes, strict=True)
                if (start - 1) * share_count // source.size == share
            ]
        odd = []
        for name, start, size in members:
            head = contents[start : start + min(size, FILE_HEADER.itemsize)].tobytes()
            if head[_TYPE_AND_MACHINE] == wanted_kind and head[_CLASS] == wanted_class:
                names.append(name)
                places += number, base + start, size
            elif not start or head.startswith(elf.MAGIC) or is_foreign_code(head):
                odd.append((_why_not(name, head, target), start))
        index = read_index(contents) if any(start for _, start in odd) else {}
        strangers += [Stranger(number, fault, _defined(index, start)) for fault, start in odd]
    source_of_file, starts, sizes = np.array(places, np.int64).reshape(-1, 3).T
    headers = read_headers(data, starts, sizes, names)
    _check_relocation_formats(headers)
    archive_of_file = np.array(archives, object)[source_of_file]
    return Files(np.array(names, object), archive_of_file, source_of_file.copy()), headers, tuple(strangers)


def slim_lto_objects(
    data: Bytes,
    sources: Sequence[Source],
    source_starts: list[int],
    files: Files,
    headers: Headers,
    names: Strings,
    file_of_symbol: Ints,
) -> tuple[Stranger, ...]:
    """Return gcc's LTO objects that hold no machine code."""
    candidates = where(names.length == len(_SLIM_MARK))
    indices: dict[int, dict[int, list[bytes]]] = {}
    strangers = []
    for row, text in zip(candidates.tolist(), names.take(candidates).tolist(), strict=True):
        if text == _SLIM_MARK:
            file = file_of_symbol[row]
            source = int(files.source[file])
            start = int(headers.starts[file]) - source_starts[source]
            if source not in indices:
                indices[source] = (
                    read_index(data.data[source_starts[source] :][: sources[source].size]) if start else {}
                )
            what, hint = (
                "an LTO object holds no machine code, and LTO is not supported",
                "compile without -flto, or add -ffat-lto-objects",
            )
            strangers.append(
                Stranger(source, Diagnostic(files.name[file], what, hint), _defined(indices[source], start))
            )
    return tuple(strangers)


def _defined(index: dict[int, list[bytes]], start: int) -> tuple[bytes, ...]:
    return tuple(name for name in index.get(start, ()) if name != _SLIM_MARK)


def _why_not(name: str, head: bytes, target: Target) -> Diagnostic:
    if fault := known_other_kind(name, head) or wrong_machine(name, header_field(head, "machine"), target):
        return fault
    kind = header_field(head, "type")
    what = f"the file is {_KIND_OF_TYPE.get(kind, f'of ELF type {kind}')}, not an object"
    return Diagnostic(name, what, "compile with -c to get an object")


def _check_relocation_formats(headers: Headers) -> None:
    """Only SHT_RELA is applied. LLVM uses SHT_REL for its call graph profile, which we do not copy."""
    rows = where((headers.type == elf.SHT_REL) | (headers.type == elf.SHT_CREL))
    if len(rows):
        relocated = headers.follow(rows, headers.records["info"][rows], "sh_info")
        is_harmless = (headers.type[relocated] == elf.SHT_LLVM_CALL_GRAPH_PROFILE) & (headers.type[rows] == elf.SHT_REL)
        for row in rows[~is_harmless][:1].tolist():
            what = "relocations in the SHT_REL or SHT_CREL format are not supported"
            raise LinkError(
                Diagnostic(headers.names[headers.file[row]], what, "assemble without --crel, to get SHT_RELA")
            )

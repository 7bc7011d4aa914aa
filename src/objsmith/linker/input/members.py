"""List the objects in a batch's files, and set aside those that cannot be linked."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, columns_of, where
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive, read_index
from objsmith.elf.headers import Headers
from objsmith.elf.identify import is_foreign_code, kind_of, known_other_kind
from objsmith.elf.tables import Tables
from objsmith.errors import Diagnostic, FormatError
from objsmith.linker.input.peek import thin_index, wrong_machine
from objsmith.linker.model.tables import Files, Unlinkable
from objsmith.linking.disk.input_files import HEAD_SIZE, Source
from objsmith.targets.model import Target

_SLIM_LTO = b"__gnu_lto_slim"  # a symbol of gcc's LTO objects that hold no machine code
_KIND_OF_TYPE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library"}


class _Member(NamedTuple):
    """An object file, or a member of an archive."""

    name: str
    archive: str
    source: int
    start: int  # in the batch's buffer
    size: int
    offset: int  # in its archive; 0 for a file of its own


class Members:
    """The objects for `target` among some files, which lie at `starts` in `data`. Archives may hold other things."""

    def __init__(self, data: Bytes, sources: Sequence[Source], starts: list[int], target: Target) -> None:
        memory, wanted = data.data, (elf.ET_REL, target.machine)
        self._sources = sources
        self._index = cache(lambda number: read_index(memory[starts[number] :][: sources[number].size]))
        self._thin_index = cache(lambda path: thin_index(Source.on_disk(path)) if os.path.isfile(path) else {})
        self._objects: list[_Member] = []
        self._unlinkable: list[tuple[_Member, Diagnostic]] = []
        for member in _members(memory, sources, starts):
            if kind_of(contents := memory[member.start : member.start + member.size]) == wanted:
                self._objects.append(member)
                continue
            head = contents[:HEAD_SIZE].tobytes()
            if head.startswith(elf.MAGIC) or is_foreign_code(head) or not member.offset:
                self._unlinkable.append((member, _why_not(member.name, head, target)))
        try:
            self.tables = _read(data, self._objects)
        except FormatError:
            # GNU ld opens only the members that it needs, so damage to another must not fail the link.
            for member, error in (damaged := dict(_damaged(data, self._objects))).items():
                if not sources[member.source].is_lazy or self._indexed_names(member) is None:
                    raise error from None
                self._unlinkable.append((member, error.diagnostics[0]))
            self._objects = [member for member in self._objects if member not in damaged]
            self.tables = _read(data, self._objects)
        self.files = Files(*columns_of(self._objects, object, object, np.int64))

    def set_aside_slim_lto(self, file_of_symbol: Ints) -> None:
        """Note the files that hold only gcc's intermediate code."""
        what = "an LTO object holds no machine code, and LTO is not supported"
        hint, names = "compile without -flto, or add -ffat-lto-objects", self.tables.symbol_names
        for file in [file_of_symbol[row] for row in where(names.length == len(_SLIM_LTO)) if names[row] == _SLIM_LTO]:
            member = self._objects[file]
            self._unlinkable.append((member, Diagnostic(member.name, what, hint, code="lto-object")))

    def unlinkable_table(self) -> Unlinkable:
        """Return the files that were set aside."""
        rows = []
        for member, fault in sorted(self._unlinkable, key=lambda pair: pair[0].source):
            own = fault, tuple(name for name in self._indexed_names(member) or () if name != _SLIM_LTO)
            rows.append((member.source, *(self._sources[member.source].missing or own)))
        return Unlinkable(*columns_of(rows, np.int64, object, object))

    def _indexed_names(self, member: _Member) -> Sequence[bytes] | None:
        """Return what an archive's index says that a member defines, or None if there is no index to ask."""
        if not member.offset:
            return self._thin_index(member.archive).get(member.name)
        return index.get(member.offset, ()) if (index := self._index(member.source)) else None


def _members(memory: memoryview, sources: Sequence[Source], starts: list[int]) -> Iterator[_Member]:
    for number, (source, base) in enumerate(zip(sources, starts, strict=True)):
        if not is_archive(source.head):
            yield _Member(source.name, source.archive, number, base, source.size, 0)
            continue
        archive, (share, share_count) = read_archive(memory[base : base + source.size], source.name), source.share
        first, end = (source.size * edge // share_count for edge in (share, share + 1))
        for name, offset, size in zip(archive.names, archive.starts, archive.sizes, strict=True):
            if first < offset <= end:
                yield _Member(f"{source.name}({name})", source.name, number, base + offset, size, offset)


def _read(data: Bytes, objects: list[_Member]) -> Tables:
    names, _, _, starts, sizes, _ = zip(*objects, strict=True) if objects else [()] * len(_Member._fields)
    return Tables(Headers(data, starts, sizes, names))


def _damaged(data: Bytes, objects: list[_Member]) -> Iterator[tuple[_Member, FormatError]]:
    """Yield each file that the reader refuses, searching by halves."""
    try:
        _read(data, objects)
    except FormatError as error:
        if half := len(objects) // 2:
            yield from chain(_damaged(data, objects[:half]), _damaged(data, objects[half:]))
        else:
            yield objects[0], error


def _why_not(name: str, head: bytes, target: Target) -> Diagnostic:
    file_type, machine = kind_of(head)
    if fault := known_other_kind(name, head) or wrong_machine(name, machine, target):
        return fault
    kind = _KIND_OF_TYPE.get(file_type, f"of ELF type {file_type}")
    return Diagnostic(
        name, f"the file is {kind}, not an object", "compile with -c to get an object", code="not-an-object"
    )

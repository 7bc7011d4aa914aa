"""List the objects in a batch's files, and set aside those that cannot be linked."""

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, columns_of, where
from objsmith.columns.records import named_tuples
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
        self._data, self._sources, self._target = data, sources, target
        self._index = cache(lambda number: read_index(data.data[starts[number] :][: sources[number].size]))
        self._thin_index = cache(lambda path: thin_index(Source.on_disk(path)) if os.path.isfile(path) else {})
        self._unlinkable: list[tuple[_Member, Diagnostic]] = []
        self._objects = _members(data.data, sources, starts)
        try:
            self.tables = self._read(self._objects)
        except FormatError:
            self._objects = self._without_damaged([*filter(self._is_object, self._objects)])
            self.tables = self._read(self._objects)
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

    def _read(self, members: list[_Member]) -> Tables:
        names, _, _, starts, sizes, _ = zip(*members, strict=True) if members else [()] * len(_Member._fields)
        headers = Headers(self._data, starts, sizes, names)
        if np.count_nonzero((headers.files["type"] != elf.ET_REL) | (headers.files["machine"] != self._target.machine)):
            raise FormatError  # `_is_object` explains it
        return Tables(headers)

    def _is_object(self, member: _Member) -> bool:
        """Set aside what is code, but no object for the target. Other members of an archive are ignored."""
        head = self._data[member.start :][: min(member.size, HEAD_SIZE)].tobytes()
        if kind_of(head) == (elf.ET_REL, self._target.machine):
            return True
        if head.startswith(elf.MAGIC) or is_foreign_code(head) or not member.offset:
            self._unlinkable.append((member, _why_not(member.name, head, self._target)))
        return False

    def _without_damaged(self, members: list[_Member]) -> list[_Member]:
        """Search by halves. GNU ld opens only the members that it needs, so damage to another must not fail a link."""
        try:
            self._read(members)
        except FormatError as error:
            if half := len(members) // 2:
                return self._without_damaged(members[:half]) + self._without_damaged(members[half:])
            if not self._sources[members[0].source].is_lazy or self._indexed_names(members[0]) is None:
                raise FormatError(*error.diagnostics) from None
            self._unlinkable.append((members[0], error.diagnostics[0]))
            return []
        return members

    def _indexed_names(self, member: _Member) -> Sequence[bytes] | None:
        """Return what an archive's index says that a member defines, or None if there is no index to ask."""
        if not member.offset:
            return self._thin_index(member.archive).get(member.name)
        return index.get(member.offset, ()) if (index := self._index(member.source)) else None


def _members(memory: memoryview, sources: Sequence[Source], starts: list[int]) -> list[_Member]:
    rows: list[tuple[str, str, int, int, int, int]] = []
    for number, (source, base) in enumerate(zip(sources, starts, strict=True)):
        if not is_archive(source.head):
            rows.append((source.name, source.archive, number, base, source.size, 0))
            continue
        archive, (share, share_count) = read_archive(memory[base : base + source.size], source.name), source.share
        first, end, path = source.size * share // share_count, source.size * (share + 1) // share_count, source.name
        places = zip(archive.names, archive.starts, archive.sizes, strict=True)
        rows += [
            (f"{path}({name})", path, number, base + at, size, at) for name, at, size in places if first < at <= end
        ]
    return named_tuples(_Member, rows)


def _why_not(name: str, head: bytes, target: Target) -> Diagnostic:
    file_type, machine = kind_of(head)
    if fault := known_other_kind(name, head) or wrong_machine(name, machine, target):
        return fault
    kind = _KIND_OF_TYPE.get(file_type, f"of ELF type {file_type}")
    return Diagnostic(
        name, f"the file is {kind}, not an object", "compile with -c to get an object", code="not-an-object"
    )

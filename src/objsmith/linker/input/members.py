"""List the objects in a batch's files, and set aside those that cannot be linked."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, is_among, where
from objsmith.columns.buffers import gather
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive, read_index
from objsmith.elf.headers import Headers
from objsmith.elf.identify import is_foreign_code, kind_of, known_other_kind
from objsmith.elf.records import FILE_HEADER
from objsmith.elf.tables import Tables
from objsmith.errors import Diagnostic, FormatError
from objsmith.linker.input.peek import wrong_machine
from objsmith.linker.model.tables import Files, Unlinkable
from objsmith.linking.disk.input_files import HEAD_SIZE, Source
from objsmith.targets.model import Target

_SLIM_LTO = b"__gnu_lto_slim"  # a symbol of gcc's LTO objects that hold no machine code
_KIND_OF_TYPE = {elf.ET_EXEC: "a program", elf.ET_DYN: "a shared library"}


class Members:
    """The objects for `target` among some files, which lie at `starts` in `data`. Archives may hold other things."""

    def __init__(self, data: Bytes, sources: Sequence[Source], starts: list[int], target: Target) -> None:
        self._index = cache(lambda number: read_index(data.data[starts[number] :][: sources[number].size]))
        self._source_starts = starts
        names: list[str] = []
        offsets, sizes, counts = [], [], []
        for source, base in zip(sources, starts, strict=True):
            before = len(names)
            if is_archive(source.head):
                archive = read_archive(data.data[base : base + source.size], source.name)
                share, share_count = source.share
                limits = [source.size * number // share_count + 1 for number in (share, share + 1)]
                own = slice(*np.searchsorted(archive.starts, limits))
                names += [f"{source.name}({name})" for name in archive.names[own]]
                offsets += archive.starts[own]
                sizes += archive.sizes[own]
            else:
                names.append(source.name)
                offsets.append(0)
                sizes.append(source.size)
            counts.append(len(names) - before)
        source_of, size = np.arange(len(sources)).repeat(counts), np.array(sizes, np.int64)
        start = np.array(starts, np.int64)[source_of] + np.array(offsets, np.int64)

        rows = where(size >= HEAD_SIZE)
        heads = gather(data, start[rows], FILE_HEADER)
        is_elf64 = heads.view(np.uint64)[:: HEAD_SIZE // 8] << 16 == elf.IDENT << 16
        rows = rows[is_elf64 & (heads["type"] == elf.ET_REL) & (heads["machine"] == target.machine)]
        self.unlinkable: list[tuple[int, Diagnostic, tuple[bytes, ...]]] = []
        for row in sorted(set(range(len(names))).difference(rows.tolist())) if len(rows) < len(names) else ():
            head = data[start[row] :][: min(sizes[row], HEAD_SIZE)].tobytes()
            if not offsets[row] or head.startswith(elf.MAGIC) or is_foreign_code(head):
                self._set_aside(source_of[row], start[row], _why_not(names[row], head, target))

        name = np.array(names, object)

        def read(rows: Ints) -> Tables:
            return Tables(Headers(data, start[rows].tolist(), size[rows].tolist(), name[rows].tolist()))

        try:
            self.tables = read(rows)
        except FormatError:
            # GNU ld opens only the members that it needs, so damage to another must not fail the link.
            for row, error in (damaged := dict(_damaged(rows, read))).items():
                if not (offsets[row] and sources[source_of[row]].is_lazy and self._index(source_of[row])):
                    raise error from None
                self._set_aside(source_of[row], start[row], error.diagnostics[0])
            self.tables = read(rows := rows[~is_among(rows, np.array([*damaged]))])
        archives = np.array([source.name if is_archive(source.head) else source.archive for source in sources], object)
        self.files = Files(name[rows], archives[source_of[rows]], source_of[rows])

    def set_aside_slim_lto(self, file_of_symbol: Ints) -> None:
        """Note the files that hold only gcc's intermediate code."""
        what = "an LTO object holds no machine code, and LTO is not supported"
        hint, names = "compile without -flto, or add -ffat-lto-objects", self.tables.names[1]
        for file in [file_of_symbol[row] for row in where(names.length == len(_SLIM_LTO)) if names[row] == _SLIM_LTO]:
            fault = Diagnostic(self.files.name[file], what, hint, code="lto-object")
            self._set_aside(self.files.source[file], self.tables.headers.starts[file], fault)

    def unlinkable_table(self) -> Unlinkable:
        """Return the files that were set aside."""
        rows = sorted(self.unlinkable, key=lambda row: row[0])
        fault, names = (np.fromiter((row[field] for row in rows), object, len(rows)) for field in (1, 2))
        return Unlinkable(np.array([row[0] for row in rows], np.int64), fault, names)

    def _set_aside(self, source: int, start: int, fault: Diagnostic) -> None:
        offset = int(start) - self._source_starts[source]
        names = self._index(source).get(offset, ()) if offset else ()
        self.unlinkable.append((source, fault, tuple(name for name in names if name != _SLIM_LTO)))


def _damaged(rows: Ints, read: Callable[[Ints], Tables]) -> Iterator[tuple[int, FormatError]]:
    """Yield each file that the reader refuses, searching by halves."""
    try:
        read(rows)
    except FormatError as error:
        if len(rows) == 1:
            yield rows.item(), error
        else:
            for half in np.array_split(rows, 2):
                yield from _damaged(half, read)


def _why_not(name: str, head: bytes, target: Target) -> Diagnostic:
    file_type, machine = kind_of(head)
    if fault := known_other_kind(name, head) or wrong_machine(name, machine, target):
        return fault
    kind = _KIND_OF_TYPE.get(file_type, f"of ELF type {file_type}")
    return Diagnostic(
        name, f"the file is {kind}, not an object", "compile with -c to get an object", code="not-an-object"
    )

"""What there is to check in a file: its code, its unwind records, and the functions that have none."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from objsmith import targets
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf import constants as elf
from objsmith.elf.view import File
from objsmith.targets.model import Target

MAX_OVERLAP = 4  # `.eh_frame` and `.debug_frame` may both cover the code; much more would only cost time


class Subject(NamedTuple):
    """What there is to check in one file, whichever its format. Sections are numbered as its records number them."""

    name: str
    target: Target | None  # None for a machine that we do not know
    parts: Sequence[tuple[int, int, bytes | memoryview]]  # the section, address and bytes of each stretch of code
    relocated: Mapping[int, Sequence[tuple[int, str]]]  # by section: each relocation's offset and symbol, rising
    records: Sequence[UnwindRecord]
    defines: Callable[[str], bool] | None = None  # tells the file's own symbols, whose calls a compiler may misalign

    def relocations_between(self, section: int, start: int, end: int) -> Sequence[tuple[int, str]]:
        """Return the relocations in a stretch of code."""
        places = self.relocated.get(section, ())
        return places[bisect_left(places, (start,)) : bisect_left(places, (end,))]


class Unrecorded(NamedTuple):
    """A function without an unwind record."""

    section: int
    start: int
    size: int
    name: str
    fault: str  # why no record could be derived either; empty if one could


def elf_subject(file: File, records: Sequence[UnwindRecord]) -> Subject:
    """Return what there is to check for some of an ELF file's records."""
    parts: list[tuple[int, int, bytes | memoryview]]
    relocated = {}
    if file.is_object:
        indices = [index for index, section in enumerate(file.sections) if section.flags & elf.SHF_EXECINSTR]
        parts = [(index, 0, file.contents(index)) for index in indices]
        for index in filter(file.relocation_tables.__contains__, indices):
            offset, symbol, name = file.view.relocations.offset, file.view.relocations.symbol, file.view.symbols.name
            rows = (row for table in file.relocation_tables[index] for row in file.relocation_rows(table))
            relocated[index] = sorted([(offset[row], name[symbol[row]]) for row in rows])
    else:
        segments = [segment for segment in file.segments if segment.type == elf.PT_LOAD and segment.flags & elf.PF_X]
        if sum(segment.file_size for segment in segments) > MAX_OVERLAP * file.size:
            raise file.error("its segments hold the same code many times over")
        parts = [(0, one.address, _without_copy(file, one.offset, one.file_size)) for one in segments]

    @cache
    def own_names() -> set[str]:
        symbols = file.view.symbols
        return {symbols.name[row] for row in file.symbol_rows() if symbols.section[row]}

    return Subject(
        file.name, targets.by_machine(file.machine), parts, relocated, records, lambda name: name in own_names()
    )


def _without_copy(file: File, offset: int, size: int) -> bytes | memoryview:
    is_whole = offset + size <= file.size == len(file.view.data)  # and no member of an archive
    return memoryview(file.view.data)[offset : offset + size] if is_whole else file.bytes_at(offset, size, "the code")

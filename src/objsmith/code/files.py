"""Check the unwind records of objects, programs and libraries against their code."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from objsmith import targets
from objsmith.code.decoding import NEVER_RETURNING, Instructions, References, decode
from objsmith.code.forks import map_in_forks
from objsmith.code.records import handlers_of, rows_of_records
from objsmith.code.unwinding import Finding, follow
from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of
from objsmith.columns.buffers import as_bytes
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.elf.view import File
from objsmith.errors import Diagnostic, FormatError
from objsmith.targets.model import Target

_BATCH_SIZE = 1 << 20  # bytes of code that are held decoded at a time
_BATCHES_A_PROCESS = 4  # fewer would not pay for the forms and frames that each process learns anew
_OWN_CONVENTION = ("__", "mcount")  # compilers call probes and profiling hooks before the frame is built
_MAX_OVERLAP = 4  # `.eh_frame` and `.debug_frame` may both cover the code; much more would only cost time


class Subject(NamedTuple):
    """What there is to check in one file, whichever its format. Sections are numbered as its records number them."""

    name: str
    target: Target | None  # None for a machine that we do not know
    parts: Sequence[tuple[int, int, bytes | memoryview]]  # the section, address and bytes of each stretch of code
    relocated: Mapping[int, Sequence[tuple[int, str]]]  # by section: each relocation's offset and symbol, rising
    records: Sequence[UnwindRecord]
    defines: Callable[[str], bool] | None = None  # tells the file's own symbols, whose calls a compiler may misalign


class Checked(NamedTuple):
    """What came of checking one file."""

    functions: int  # how many records were compared with their code
    findings: list[tuple[UnwindRecord, Finding]]  # the first wrong rule of each record, in the order of the records
    bad_calls: list[tuple[UnwindRecord, str]]  # the first call of each function that breaks the calling convention


class Unrecorded(NamedTuple):
    """A function without an unwind record."""

    section: int
    start: int
    size: int
    name: str
    fault: str  # why no record could be derived either; empty if one could


_Function = TypeVar("_Function", UnwindRecord, Unrecorded)


class Batch(NamedTuple, Generic[_Function]):
    """Some functions that are decoded together."""

    target: Target
    subjects: Sequence[Subject]
    data: Bytes
    # By function.
    owners: list[int]  # numbers in `subjects`
    records: list[_Function]
    start: Ints  # in `data`
    size: Ints

    def decode(self) -> Instructions:
        """Decode the functions. In an object, what has a relocation is taken to lead out of them."""
        rows = []
        for function, (owner, record) in enumerate(zip(self.owners, self.records, strict=True)):
            if self.subjects[owner].relocated:
                inside = _between(self.subjects[owner], record.section, record.start, record.start + record.size)
                rows += [(function, offset - record.start, name in NEVER_RETURNING) for offset, name in inside]
        functions, offsets, never_return = np.array(rows, np.int64).reshape(-1, 3).T
        nowhere = np.full(len(rows), NONE)
        references = References(functions, offsets, nowhere, nowhere, never_return != 0)
        return decode(self.target, self.data, self.start, self.size, references)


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
        if sum(segment.file_size for segment in segments) > _MAX_OVERLAP * file.size:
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


def check_files(subjects: Sequence[Subject], processes: int = 1) -> list[Checked]:
    """Compare records with code, for many files at once. Nothing is checked for a machine without tables.

    With several `processes`, much code is shared among forks of this one, which must then have no other threads.
    """
    batches = list(batches_of(subjects, [[one for one in each.records if not one.signal_frame] for each in subjects]))
    counts = Counter(chain.from_iterable(batch.owners for batch in batches))
    checked = [Checked(counts[number], [], []) for number in range(len(subjects))]
    results = map_in_forks(_check, batches, min(processes, len(batches) // _BATCHES_A_PROCESS))
    for batch, (findings, bad_calls) in zip(batches, results, strict=True):
        for finding in findings:
            checked[batch.owners[finding.function]].findings.append((batch.records[finding.function], finding))
        for function, message in bad_calls.items():
            checked[batch.owners[function]].bad_calls.append((batch.records[function], message))
    return checked


def _check(batch: Batch[UnwindRecord]) -> tuple[list[Finding], dict[int, str]]:
    records, code = batch.records, batch.decode()
    wanted, has_names = np.zeros(len(records), np.bool_), bool(len(code.reference_position))
    followed = follow(code, wanted, rows_of_records(records), handlers_of(records), judges_calls=has_names)
    bad_calls: dict[int, str] = {}
    for call in followed.bad_calls:
        subject, record = batch.subjects[batch.owners[call.function]], records[call.function]
        # The field of a call comes after its opcode.
        for _, name in _between(subject, record.section, record.start + call.offset + 1, record.start + call.end):
            if not name.startswith(_OWN_CONVENTION) and not (subject.defines and subject.defines(name)):
                bad_calls.setdefault(call.function, f"at offset {call.offset}, the call to {name}: {call.why}")
    return followed.findings, bad_calls


def _between(subject: Subject, section: int, start: int, end: int) -> Sequence[tuple[int, str]]:
    """Return the relocations in a stretch of code."""
    places = subject.relocated.get(section, ())
    return places[bisect_left(places, (start,)) : bisect_left(places, (end,))]


def unrecorded_functions(file: File, subject: Subject) -> list[Unrecorded]:
    """Return the functions of an ELF file at which a stack walk would stop, by address."""
    symbols, starts = file.view.symbols, set(map(attrgetter("section", "start"), subject.records))
    rows = [row for row in file.symbol_rows() if symbols.info[row] & 0xF == elf.STT_FUNC and symbols.size[row]]
    rows = [row for row in rows if symbols.section[row] > 0 and file.place_of(row) not in starts]
    covered, found = sorted(map(attrgetter("section", "start", "size"), subject.records)) if rows else [], {}
    for row in rows:
        place = file.place_of(row)
        section, start, size = covered[bisect_left(covered, place) - 1] if covered else (NONE, 0, 0)
        if not (section == place[0] and 0 <= place[1] - start < size):
            found[place] = Unrecorded(*place, symbols.size[row], file.name_at(*place), "")
    functions = []
    for batch in batches_of([subject], [sorted(found.values())]) if found else ():
        declined = follow(batch.decode(), np.ones(len(batch.records), np.bool_)).declined
        functions += [one._replace(fault=declined.get(number, "")) for number, one in enumerate(batch.records)]
    return functions


def batches_of(subjects: Sequence[Subject], functions: Sequence[Sequence[_Function]]) -> Iterator[Batch[_Function]]:
    """Yield those of each file's functions that lie in its code."""
    for target in dict.fromkeys(subject.target for subject in subjects):
        if not (target and target.instructions and target.convention):
            continue
        owners: list[int] = []
        records: list[_Function] = []
        starts: list[int] = []
        parts, position = [], 0
        for number, subject in enumerate(subjects):
            if subject.target is target:
                _locate(subject, functions[number], position, records, starts)
                owners += [number] * (len(records) - len(owners))
                parts += [code for _, _, code in subject.parts]
                position += sum(len(code) for _, _, code in subject.parts)
        data, start = as_bytes(parts[0] if len(parts) == 1 else b"".join(parts)), np.array(starts, np.int64)
        size = np.array([record.size for record in records], np.int64)
        bounds: Ints = bounds_of(size)
        for low, high in pairwise(sorted({*bounds.searchsorted(range(0, bounds[-1], _BATCH_SIZE)), len(records)})):
            part = slice(low, high)
            yield Batch(target, subjects, data, owners[part], records[part], start[part], size[part])


def _locate(
    subject: Subject, functions: Sequence[_Function], position: int, records: list[_Function], starts: list[int]
) -> None:
    """Add the records that lie in a file's code, and their starts if its parts lie end to end from `position`."""
    stretches: dict[int, list[tuple[int, int, int]]] = {}
    for section, address, code in subject.parts:
        stretches.setdefault(section, []).append((address, address + len(code), position - address))
        position += len(code)
    allowance = _MAX_OVERLAP * sum(len(code) for _, _, code in subject.parts)
    for record in functions:
        for low, high, shift in stretches.get(record.section, ()):
            if low <= record.start < record.start + record.size <= high:
                records.append(record)
                starts.append(record.start + shift)
                allowance -= record.size
                break
    if allowance < 0:
        raise FormatError(Diagnostic(subject.name, "its unwind records cover the same code many times over", DAMAGED))

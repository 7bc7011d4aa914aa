"""Check the unwind records of objects, programs and libraries against their code."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from objsmith.code.batches import Batch, batches_of
from objsmith.code.forks import map_in_forks
from objsmith.code.records import handlers_of, rows_of_records
from objsmith.code.subjects import Subject, Unrecorded
from objsmith.code.unwinding import Finding, follow
from objsmith.columns.arrays import NONE
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf import constants as elf
from objsmith.elf.view import File

_BATCHES_A_PROCESS = 4  # fewer would not pay for the forms and frames that each process learns anew
_OWN_CONVENTION = ("__", "mcount")  # compilers call probes and profiling hooks before the frame is built


class Checked(NamedTuple):
    """What came of checking one file."""

    functions: int  # how many records were compared with their code
    findings: list[tuple[UnwindRecord, Finding]]  # the first wrong rule of each record, in the order of the records
    bad_calls: list[tuple[UnwindRecord, str]]  # the first call of each function that breaks the calling convention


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
        start, end = record.start + call.offset + 1, record.start + call.end
        for _, name in subject.relocations_between(record.section, start, end):
            if not name.startswith(_OWN_CONVENTION) and not (subject.defines and subject.defines(name)):
                bad_calls.setdefault(call.function, f"at offset {call.offset}, the call to {name}: {call.why}")
    return followed.findings, bad_calls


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

"""Check the unwind records of an object, program or library against its code."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from objsmith import targets
from objsmith.code.decoding import NEVER_RETURNING, Instructions, References, decode
from objsmith.code.records import rows_of_records
from objsmith.code.unwinding import Finding, follow
from objsmith.columns.arrays import NONE, Bytes, bounds_of
from objsmith.columns.buffers import as_bytes
from objsmith.dwarf.frame_reader import Record
from objsmith.elf import constants as elf
from objsmith.elf.view import File
from objsmith.targets.model import Target

_BATCH_SIZE = 4 << 20  # bytes of code that are held decoded at a time
_MAX_OVERLAP = 4  # `.eh_frame` and `.debug_frame` may both cover the code; much more would only cost time


class Checked(NamedTuple):
    """What came of checking one file."""

    functions: int  # how many records were compared with their code
    findings: list[tuple[Record, Finding]]  # the first wrong rule of each record, in the order of the records


def check_file(file: File, records: Sequence[Record]) -> Checked:
    """Compare some of a file's records with its code. Nothing is checked for a machine without tables."""
    target = targets.by_machine(file.machine)
    if target is None or not target.instructions or not target.convention:
        return Checked(0, [])
    count, findings = 0, []
    for batch, code in decode_records(file, target, records):
        has_handler = np.array([record.has_lsda for record in batch])
        followed = follow(code, np.zeros(len(batch), np.bool_), rows_of_records(batch), has_handler)
        count += len(batch)
        findings += [(batch[finding.function], finding) for finding in followed.findings]
    return Checked(count, findings)


def decode_records(
    file: File, target: Target, records: Sequence[Record]
) -> Iterator[tuple[list[Record], Instructions]]:
    """Decode the functions that have code and are entered by no signal, a batch at a time."""
    data, stretches = _code_of(file)
    kept, places = [], []
    for record in records:
        for address, size, position in stretches.get(record.section, ()):
            if address <= record.start < record.start + record.size <= address + size and not record.signal_frame:
                kept.append(record)
                places.append((position + record.start - address, record.size))
                break
    if not kept:
        return
    start, size = np.array(places).T
    bounds, fields = bounds_of(size), _relocated_fields(file)
    if bounds[-1] > _MAX_OVERLAP * len(data):
        raise file.error("its unwind records cover the same code many times over")
    for low, high in pairwise(np.unique([*bounds.searchsorted(range(0, bounds[-1], _BATCH_SIZE)), len(kept)]).tolist()):
        references = _references(fields, kept[low:high]) if fields else None
        yield kept[low:high], decode(target, data, start[low:high], size[low:high], references)


def _code_of(file: File) -> tuple[Bytes, dict[int, list[tuple[int, int, int]]]]:
    """Return a file's code, and by a record's `section` the address, size and position of each stretch of it."""
    if file.is_object:
        indices = [index for index, section in enumerate(file.sections) if section.flags & elf.SHF_EXECINSTR]
        parts = [(index, 0, file.contents(index)) for index in indices]
    else:
        segments = [segment for segment in file.segments if segment.type == elf.PT_LOAD and segment.flags & elf.PF_X]
        parts = [(0, one.address, file.bytes_at(one.offset, one.file_size, "the code")) for one in segments]
    stretches: dict[int, list[tuple[int, int, int]]] = {}
    position = 0
    for section, address, code in parts:
        stretches.setdefault(section, []).append((address, len(code), position))
        position += len(code)
    return as_bytes(b"".join(code for _, _, code in parts)), stretches


def _relocated_fields(file: File) -> dict[int, list[tuple[int, bool]]]:
    """Return the relocations in each code section of an object, rising: the offset, and whether it never returns."""
    fields: dict[int, list[tuple[int, bool]]] = {}
    for section, tables in file.relocation_tables.items() if file.is_object else ():
        if section < len(file.sections) and file.sections[section].flags & elf.SHF_EXECINSTR:
            offset, symbol, name = file.view.relocations.offset, file.view.relocations.symbol, file.view.symbols.name
            rows = (row for table in tables for row in file.relocation_rows(table))
            fields[section] = sorted((offset[row], name[symbol[row]] in NEVER_RETURNING) for row in rows)
    return fields


def _references(fields: dict[int, list[tuple[int, bool]]], records: list[Record]) -> References:
    rows = []
    for function, record in enumerate(records):
        places = fields.get(record.section, [])
        low, high = (bisect_left(places, (edge,)) for edge in (record.start, record.start + record.size))
        rows += [(function, offset - record.start, never_returns) for offset, never_returns in places[low:high]]
    functions, offsets, never_return = np.array(rows, np.int64).reshape(-1, 3).T
    nowhere = np.full(len(rows), NONE)
    return References(functions, offsets, nowhere, nowhere, never_return != 0)

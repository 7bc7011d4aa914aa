"""Find the code of some files' functions, and group it into batches that are decoded together."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from objsmith.code.decoding import NEVER_RETURNING, Instructions, References, decode
from objsmith.code.subjects import MAX_OVERLAP, Subject, Unrecorded
from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of
from objsmith.columns.buffers import as_bytes
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf.headers import DAMAGED
from objsmith.errors import Diagnostic, FormatError
from objsmith.targets.model import Target

_BATCH_SIZE = 1 << 20  # bytes of code that are held decoded at a time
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
            if (subject := self.subjects[owner]).relocated:
                inside = subject.relocations_between(record.section, record.start, record.start + record.size)
                rows += [(function, offset - record.start, name in NEVER_RETURNING) for offset, name in inside]
        functions, offsets, never_return = np.array(rows, np.int64).reshape(-1, 3).T
        nowhere = np.full(len(rows), NONE)
        references = References(functions, offsets, nowhere, nowhere, never_return != 0)
        return decode(self.target, self.data, self.start, self.size, references)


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
    allowance = MAX_OVERLAP * sum(len(code) for _, _, code in subject.parts)
    for record in functions:
        for low, high, shift in stretches.get(record.section, ()):
            if low <= record.start < record.start + record.size <= high:
                records.append(record)
                starts.append(record.start + shift)
                allowance -= record.size
                break
    if allowance < 0:
        raise FormatError(Diagnostic(subject.name, "its unwind records cover the same code many times over", DAMAGED))

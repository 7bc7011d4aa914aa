"""The bytes that each relocation patches, and the faults that show in those alone, in code or in data."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, where
from objsmith.targets.model import Target


class Relocations(NamedTuple):
    """What some references have become. Those of one reference follow each other."""

    position: Ints  # in the data
    offset: Ints  # the same as the caller counts it, for messages
    kind: Ints  # its reference's `Ref`; or its type, if that was given by name
    type: Ints


class Fault(NamedTuple):
    """What is wrong with one relocation, and the way out."""

    row: int
    what: str
    hint: str


class Patches:
    """One target's fields, as columns by relocation type."""

    def __init__(self, target: Target) -> None:
        self._word_size = target.instruction_align
        self.field_size, self.field_mask = np.zeros((2, max(target.reloc_by_number) + 1), np.int64)
        for reloc in target.relocations:
            size, bits = reloc.field.size, reloc.field.bits
            whole = (1 << 8 * size) - 1 if size < 8 else -1
            self.field_size[reloc.number] = size
            self.field_mask[reloc.number] = sum((1 << part.count) - 1 << part.to for part in bits) or whole

    def overlaps(self, relocations: Relocations) -> Iterator[Fault]:
        """Yield the relocations that patch another's bytes."""
        start, size = relocations.position, self.field_size.take(relocations.type)
        if not np.count_nonzero((start + size)[:-1] > start[1:]):
            return
        rows = where(size)
        rows = rows[start[rows].argsort(kind="stable")]
        for pair in where((start + size)[rows[:-1]] > start[rows[1:]]).tolist():
            earlier, row = rows[pair : pair + 2].tolist()
            if start[earlier] == start[row]:
                yield Fault(row, "another reference is at the same offset", "give one reference for each field")
            else:
                offset = relocations.offset[row] - (start[row] - start[earlier])
                what = f"it starts inside the {size[earlier]} bytes of the reference at offset {offset}"
                yield Fault(row, what, "give one reference for each field")

    def filled_fields(self, data: Bytes, relocations: Relocations, words: Ints) -> Iterator[Fault]:
        """Yield the relocations whose field is not zero. `words` are the 8 bytes at each."""
        held = words & self.field_mask.take(relocations.type)
        for row in where(held).tolist():
            size, position = self.field_size[relocations.type[row]], relocations.position[row]
            what = f"its field is not zero, and the linker would drop what it holds: {self._show(data, position, size)}"
            yield Fault(row, what, "leave the field zero, and give a distance from the target as the addend")

    def _show(self, data: Bytes, position: int, size: int) -> str:
        field = data[position : position + size].tobytes()
        return field[::-1].hex() if self._word_size == size else field.hex(" ")


@lru_cache(maxsize=8)
def patches_of(target: Target) -> Patches:
    """Return a target's fields."""
    return Patches(target)

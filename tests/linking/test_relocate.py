"""The format-neutral steps of linking, against plain loops."""

import random

import numpy as np
import pytest

from objsmith.binary import align_up
from objsmith.linking.packing import pack_runs
from objsmith.linking.relocate import relocate


def test_few_relocations_are_applied_as_many_are(machine):
    """Plain integers and columns take the same formulas; tests/targets judges the columns by GNU ld."""
    generator, types = random.Random(1), machine.target.reloc_by_number
    numbers = [number for number in types for _ in range(12)]
    offsets = [8 * row for row in range(len(numbers))]
    targets = [generator.choice([-8, -1, 1, 8]) * generator.getrandbits(generator.randrange(1, 50)) for _ in numbers]
    before = generator.randbytes(8 * len(numbers))
    in_bulk, singly = (np.frombuffer(bytearray(before), np.uint8) for _ in range(2))
    failures = relocate(in_bulk, 0x5000, types, numbers, offsets, targets, 0x7010)
    assert failures == [
        (row, value)
        for row, (number, offset, target) in enumerate(zip(numbers, offsets, targets, strict=True))
        for _, value in relocate(singly, 0x5000, types, [number], [offset], [target], 0x7010)
    ]
    assert 0 < len(failures) < len(numbers)
    assert in_bulk.tobytes() == singly.tobytes() != before


@pytest.mark.parametrize("count", [0, 1, 200])
def test_sections_are_packed_in_order(count):
    output, size, log2 = np.random.default_rng(count).integers(0, [[5], [100], [7]], (3, count))
    output.sort()
    offsets, sizes = [], {}
    for number, length, align in zip(output.tolist(), size.tolist(), (1 << log2).tolist(), strict=True):
        offsets.append(align_up(sizes.get(number, 0), align))
        sizes[number] = offsets[-1] + length
    packed = pack_runs(size, 1 << log2, output.searchsorted([*sizes, 5]))
    assert [column.tolist() for column in packed] == [offsets, list(sizes.values())]

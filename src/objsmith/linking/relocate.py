"""Evaluate relocations from their rows: `field = target - base`, checked against the row's range.

A *target* is the relocation's operand (a symbol's address, a GOT slot's, ...) plus its addend. A *place* is the
address of the field. The formulas take a column of relocations of one type, or a single one as plain integers:
the same lines serve a million relocations and a module that has three.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, group_rows, where
from objsmith.columns.buffers import as_bytes, at_every_byte
from objsmith.targets.linker_abi import Template
from objsmith.targets.relocations import Base, Bits, Field, RelocType

Numbers = TypeVar("Numbers", int, Ints)

_PAGE_MASK = ~0xFFF
_WORD_OF_SIZE = {size: np.dtype(f"<u{size}") for size in (1, 2, 4, 8)}
_FEW = 24  # up to this many relocations, a NumPy call for each step costs more than a loop
_PLACE, _PAGE, _GOT, _GOT_PAGE, _IMAGE = Base.PLACE, Base.PAGE, Base.GOT, Base.GOT_PAGE, Base.IMAGE


def relocate(
    image: Bytes,
    address: int,
    types: Mapping[int, RelocType],
    numbers: Sequence[int] | Ints,
    offsets: Sequence[int] | Ints,
    targets: Sequence[int] | Ints,
    origin: int = 0,
) -> list[tuple[int, int]]:
    """Apply relocations of mixed types to an image that will be at `address`.

    Return the row and the value of each one that does not fit its field. The caller must then discard the image.
    """
    failures = []
    if len(numbers) <= _FEW:
        columns = [item.tolist() if isinstance(item, np.ndarray) else item for item in (numbers, offsets, targets)]
        for row, (number, offset, target) in enumerate(zip(*columns, strict=True)):
            reloc = types[number]
            value = field_values(reloc, target, address + offset, origin)
            if misfits(reloc, value):
                failures.append((row, value))
            store(reloc.field, image, offset, value)
        return failures
    all_offsets, all_targets = np.asarray(offsets, np.int64), np.asarray(targets, np.int64)
    for number, rows in group_rows(np.asarray(numbers, np.uint16)):
        reloc, own_offsets = types[number], all_offsets.take(rows)
        values = field_values(reloc, all_targets.take(rows), address + own_offsets, origin)
        if not all_fit(reloc, values):
            bad = where(misfits(reloc, values))
            failures += zip(rows[bad].tolist(), values[bad].tolist(), strict=True)
        store(reloc.field, image, own_offsets, values)
    return sorted(failures)


def field_values(reloc: RelocType, targets: Numbers, places: Numbers, origin: int = 0) -> Numbers:
    """Return the values that go into the fields. `origin` is the GOT's address, or in a PE file the image's."""
    base = reloc.base
    if base is _PLACE:
        return targets - places
    if base is _PAGE:
        return (targets & _PAGE_MASK) - (places & _PAGE_MASK)
    if base is _GOT or base is _IMAGE:
        return targets - origin
    if base is _GOT_PAGE:
        return targets - (origin & _PAGE_MASK)
    return targets


def misfits(reloc: RelocType, values: Numbers) -> Any:
    """Flag the values that are misaligned or out of range: a mask for a column, a bool for one value."""
    is_bad = values & (reloc.align - 1) != 0
    if fits := reloc.fits:
        is_bad |= (values < fits.start) | (values >= fits.stop)
    return is_bad


def all_fit(reloc: RelocType, values: Ints) -> bool:
    """Tell whether `misfits` would flag none of some values, without making a mask."""
    if reloc.fits and (np.minimum.reduce(values) < reloc.fits.start or np.maximum.reduce(values) >= reloc.fits.stop):
        return False
    return reloc.align == 1 or not np.bitwise_or.reduce(values) & (reloc.align - 1)


def store(field: Field, image: Bytes, offsets: Numbers, values: Numbers) -> None:
    """Write `values` into the fields at `offsets`, cutting off the bits that a field has no room for."""
    if not field.size:
        return
    if isinstance(offsets, int):
        data, size = image.data, field.size
        if field.bits:
            values = _merged(field, values, int.from_bytes(data[offsets : offsets + size], "little"))
        data[offsets : offsets + size] = (values % (1 << 8 * size)).to_bytes(size, "little")
    else:
        words = at_every_byte(image, _WORD_OF_SIZE[field.size])
        words[offsets] = _merged(field, values, words[offsets].astype(np.int64)) if field.bits else values


def _merged(field: Field, values: Numbers, old: Numbers) -> Numbers:
    """Return instructions with `values` in the bits of their fields."""
    if field.positive_bit is not None:
        sign = values >> 63
        old = old & ~(1 << field.positive_bit) | ~sign & (1 << field.positive_bit)
        values = values ^ sign
    return move_bits(field.bits, values, old)


def move_bits(moves: tuple[Bits, ...], values: Numbers, words: Numbers) -> Numbers:
    """Return `words` with some bits replaced by bits of `values`."""
    for bits in moves:
        mask = (1 << bits.count) - 1
        words = words & ~(mask << bits.to) | (values >> bits.low & mask) << bits.to
    return words


def fill_template(template: Template, addresses: Ints, **operands: Ints | int) -> tuple[Bytes, Mask]:
    """Return a copy of a PLT entry or thunk for each address, end to end, and flag the copies that cannot reach."""
    code = as_bytes(bytearray(template.code * len(addresses)))
    starts = np.arange(0, len(code), len(template.code))
    is_bad = np.zeros(len(addresses), np.bool_)
    for patch in template.patches:
        targets = np.full(len(addresses), patch.addend) + operands[patch.operand]
        values = field_values(patch.type, targets, addresses + patch.offset)
        is_bad |= misfits(patch.type, values)
        store(patch.type.field, code, starts + patch.offset, values)
    return code, is_bad

"""How a relocation type is described: `field = operand + addend - base`, within a range."""

from enum import IntEnum

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask
from objsmith.columns.buffers import at_every_byte
from objsmith.frozen import Frozen

PAGE_MASK = ~0xFFF


class Operand(IntEnum):
    """What a relocation wants to know of its symbol."""

    NONE = 0
    SYMBOL = 1  # its address
    CALLEE = 2  # an address to branch to: its own, or its PLT entry's
    GOT_SLOT = 3  # the address of a slot that holds its address
    GOT_BASE = 4  # the address of the GOT, whatever the symbol
    SIZE = 5
    TP_OFFSET = 6  # its distance from the thread pointer
    DTP_OFFSET = 7  # its distance from the start of its module's thread-local block
    TP_OFFSET_SLOT = 8  # a slot that holds its TP_OFFSET
    TLS_INDEX_SLOT = 9  # a pair of slots for __tls_get_addr: its module and DTP_OFFSET
    TLS_MODULE_SLOT = 10  # the same for offset 0 of this module
    TLS_DESCRIPTOR_SLOT = 11
    TLS_BLOCK = 12  # the TP_OFFSET of the program's thread-local block
    LOADER_ONLY = 13  # a dynamic relocation, which has no place in an object


class Base(IntEnum):
    """What the operand is measured from."""

    ZERO = 0
    PLACE = 1
    PAGE = 2  # from the place's 4 KiB page to the operand's
    WITHIN_PAGE = 3  # as ZERO, but only the low 12 bits count, and they are the same wherever the image loads
    GOT = 4
    GOT_PAGE = 5


class Bits(Frozen):
    """`count` bits of a value from bit `low` up, which go to bit `to` of a word."""

    low: int
    count: int
    to: int


class Field(Frozen):
    """The bytes that a relocation changes: a little-endian word, or some bits of one."""

    size: int
    bits: tuple[Bits, ...] = ()
    # For instruction pairs such as MOVZ and MOVN: this bit is set for a value from 0 up;
    # it is cleared, and the value inverted, below.
    positive_bit: int | None = None

    def store(self, data: Bytes, offsets: Ints, values: Ints) -> None:
        """Write `values` into the fields at `offsets`."""
        if not self.size:
            return
        words = at_every_byte(data, f"<i{self.size}")
        if not self.bits:
            words[offsets] = values.astype(words.dtype, copy=False)
            return
        old = words[offsets].astype(np.int64)
        if self.positive_bit is not None:
            sign = values >> 63
            old = old & ~(1 << self.positive_bit) | ~sign & (1 << self.positive_bit)
            values = values ^ sign
        words[offsets] = move_bits(self.bits, values, old).astype(words.dtype)


def move_bits(moves: tuple[Bits, ...], values: Ints, words: Ints) -> Ints:
    """Return `words` with some bits replaced by bits of `values`."""
    for bits in moves:
        mask = (1 << bits.count) - 1
        words = words & ~(mask << bits.to) | (values >> bits.low & mask) << bits.to
    return words


NO_FIELD, BYTE, HALF, WORD, DOUBLE_WORD = map(Field, (0, 1, 2, 4, 8))


def word32(*bits: Bits, positive_bit: int | None = None) -> Field:
    """Describe bits of a 32-bit instruction."""
    return Field(4, bits, positive_bit)


def signed(bits: int) -> range:
    """Return the values of a two's-complement number."""
    return range(-(1 << bits - 1), 1 << bits - 1)


def unsigned(bits: int) -> range:
    """Return the values of an unsigned number."""
    return range(1 << bits)


def either_sign(bits: int) -> range:
    """Return the values of a field that its reader may take as signed or as unsigned."""
    return range(-(1 << bits - 1), 1 << bits)


class RelocType(Frozen):
    """One relocation type. Writing, linking, dumping and diagnostics all read this row."""

    number: int
    name: str
    operand: Operand
    base: Base = Base.ZERO
    field: Field = NO_FIELD
    fits: range | None = None  # None: the value is cut to the field without a check
    align: int = 1  # the value must be a multiple of this

    def relative(self, operands: Ints, places: Ints, got: int = 0) -> Ints:
        """Return the values of the fields, given the operands with their addends."""
        match self.base:
            case Base.PLACE:
                return operands - places
            case Base.PAGE:
                return (operands & PAGE_MASK) - (places & PAGE_MASK)
            case Base.GOT:
                return operands - got
            case Base.GOT_PAGE:
                return operands - (got & PAGE_MASK)
            case _:
                return operands

    def holds(self, values: Ints) -> bool:
        """Tell whether all of some values fit; quicker than `misfits`."""
        if self.fits and (np.minimum.reduce(values) < self.fits.start or np.maximum.reduce(values) >= self.fits.stop):
            return False
        return self.align == 1 or not np.bitwise_or.reduce(values) & (self.align - 1)

    def misfits(self, values: Ints) -> Mask:
        """Flag the values that are out of range or misaligned."""
        if self.fits is None:
            is_bad = np.zeros(len(values), np.bool_)
        else:
            is_bad = (values < self.fits.start) | (values >= self.fits.stop)
        if self.align > 1:
            is_bad |= values & (self.align - 1) != 0
        return is_bad


class Pattern(Frozen):
    """Instruction bytes around an offset: those under `mask` must equal `value`."""

    start: int  # from the offset
    value: bytes
    mask: bytes

    @classmethod
    def of_bytes(cls, start: int, text: str) -> "Pattern":
        """Parse hex bytes such as "8b 05/c7 ..": a byte, a byte under a mask, any byte."""
        parts = [("00/00" if part == ".." else f"{part}/ff").split("/") for part in text.split()]
        return cls(start, *(bytes.fromhex("".join(part[side] for part in parts)) for side in (0, 1)))

    @classmethod
    def of_word(cls, value: int, mask: int) -> "Pattern":
        """Match the 32-bit instruction at the offset."""
        return cls(0, value.to_bytes(4, "little"), mask.to_bytes(4, "little"))

    def matches(self, data: Bytes, offsets: Ints, lows: Ints, highs: Ints) -> Mask:
        """Flag the offsets where the pattern matches and lies within `data[low:high]`."""
        starts = offsets + self.start
        is_match: Mask = (starts >= lows) & (starts + len(self.value) <= highs)
        for distance, (value, mask) in enumerate(zip(self.value, self.mask, strict=True)):
            if mask and len(data):
                is_match &= data.take(starts + distance, mode="clip") & mask == value
        return is_match

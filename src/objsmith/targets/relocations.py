"""How a relocation type is described: `field = operand + addend - base`, within a range."""

from enum import IntEnum

from objsmith.columns.arrays import Bytes, Ints, Mask
from objsmith.frozen import Frozen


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
    SECTION_OFFSET = 14  # COFF: its distance from the start of its output section
    SECTION_NUMBER = 15  # COFF: the number of its output section


class Base(IntEnum):
    """What the operand is measured from."""

    ZERO = 0
    PLACE = 1
    PAGE = 2  # from the place's 4 KiB page to the operand's
    WITHIN_PAGE = 3  # as ZERO, but only the low 12 bits count, and they are the same wherever the image loads
    GOT = 4
    GOT_PAGE = 5
    IMAGE = 6  # the image's first byte; COFF calls the result an RVA


class Bits(Frozen):
    """`count` bits of a value from bit `low` up, which go to bit `to` of a word."""

    low: int
    count: int
    to: int


class Field(Frozen):
    """The bytes that a relocation changes: a little-endian word, or some bits of one."""

    size: int
    bits: tuple[Bits, ...] = ()
    # The bit that tells MOVZ from MOVN. It is set for a value from 0 up. For a negative value it is cleared,
    # and the value is inverted.
    positive_bit: int | None = None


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

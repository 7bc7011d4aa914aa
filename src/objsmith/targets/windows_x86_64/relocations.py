"""The relocation types of COFF on x86-64.

A row means what it does for ELF: `field = operand + addend - base`, where the place is the field's first byte.
A COFF file keeps the addend in the field, and counts REL32 from the field's end: `STORED_BIAS` converts.
"""

from objsmith.targets.relocations import (
    DOUBLE_WORD,
    HALF,
    NO_FIELD,
    WORD,
    Base,
    Field,
    Operand,
    RelocType,
    either_sign,
    signed,
    unsigned,
)

_IMMEDIATE_SIZES = range(1, 6)  # REL32_1 to REL32_5 are for a field that this many bytes of its instruction follow
_ROWS: tuple[tuple[int, str, Operand, Base, Field, range | None], ...] = (
    (0, "ABSOLUTE", Operand.NONE, Base.ZERO, NO_FIELD, None),
    (1, "ADDR64", Operand.SYMBOL, Base.ZERO, DOUBLE_WORD, None),
    (2, "ADDR32", Operand.SYMBOL, Base.ZERO, WORD, unsigned(32)),
    (3, "ADDR32NB", Operand.SYMBOL, Base.IMAGE, WORD, unsigned(32)),
    (4, "REL32", Operand.SYMBOL, Base.PLACE, WORD, signed(32)),
    *((4 + size, f"REL32_{size}", Operand.SYMBOL, Base.PLACE, WORD, signed(32)) for size in _IMMEDIATE_SIZES),
    (10, "SECTION", Operand.SECTION_NUMBER, Base.ZERO, HALF, unsigned(16)),
    (11, "SECREL", Operand.SECTION_OFFSET, Base.ZERO, WORD, either_sign(32)),
)

# By ABI name, without the prefix.
R = {
    name: RelocType(number, f"IMAGE_REL_AMD64_{name}", operand, base, field, fits)
    for number, name, operand, base, field, fits in _ROWS
}

# By type number: a field in an object holds the addend plus this.
STORED_BIAS = tuple(4 + row.number - R["REL32"].number if row.base == Base.PLACE else 0 for row in R.values())

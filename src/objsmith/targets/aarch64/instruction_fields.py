"""The fields of an AArch64 instruction, and the forms of those that only write a register."""

from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import Form

FP, LR, SP, V0 = 29, 30, 31, 64  # DWARF numbers


def bits(word: int, low: int, count: int) -> int:
    """Return a field of an instruction."""
    return word >> low & (1 << count) - 1


def signed_bits(word: int, low: int, count: int) -> int:
    """Return a field that has a sign."""
    return bits(word, low, count) - (bits(word, low + count - 1, 1) << count)


def general(word: int, low: int) -> int:
    """Return the register in a field where 31 means zero: NONE for that."""
    number = bits(word, low, 5)
    return NONE if number == 31 else number


def writing(*registers: int, name: str = "") -> Form:
    """Return an instruction that only writes some registers."""
    return Form(name, overwritten=tuple(register for register in registers if register != NONE))


def writes_general(word: int) -> Form:
    """Return an instruction that writes the general register in its lowest field."""
    return writing(general(word, 0))


def writes_general_or_sp(word: int) -> Form:
    """Return one for which 31 in that field is the stack pointer."""
    return writing(bits(word, 0, 5))


def writes_vector(word: int) -> Form:
    """Return one that writes the vector register in that field."""
    return writing(V0 + bits(word, 0, 5))

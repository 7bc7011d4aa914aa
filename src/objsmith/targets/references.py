"""Kinds of reference, and how a target says which relocations each becomes."""

from enum import IntEnum

from objsmith.frozen import Frozen
from objsmith.targets.relocations import Bits, Pattern, RelocType

REGISTER_MASK = 0x1F  # the bits of a register's number in an instruction


class Ref(IntEnum):
    """A kind of reference, in a compiler's terms. Each target says which relocations it becomes.

    Its offset is that of the 4-byte field on x86-64, and of the first instruction on AArch64.
    Members are integers, so NumPy columns hold them; being negative, none is a relocation's number.
    """

    CALL = -101  # a call or a jump
    ADDRESS = -102  # the target's address, counted from the instruction
    GOT = -103  # the same for a slot that holds the address; for what may lie in another library
    POINTER = -104  # in data: the address itself
    RELATIVE = -105  # in data: 32 bits of distance from the field, as in a jump table
    CALLEE = -106  # as ADDRESS, of a function that is only called: it may be that of a stub
    # x86-64: as ADDRESS and GOT, in an instruction that has an immediate of this many bits after the field.
    ADDRESS_IMM8 = -107
    ADDRESS_IMM16 = -108
    ADDRESS_IMM32 = -109
    GOT_IMM8 = -110
    GOT_IMM32 = -111
    TLS_LOCAL_EXEC = -112  # a thread-local's distance from the thread pointer; for programs only
    TLS_INITIAL_EXEC = -113  # a slot that holds that distance
    TLS_GENERAL_DYNAMIC = -114  # the argument of __tls_get_addr for a thread-local
    TLS_LOCAL_DYNAMIC = -115  # the same for the start of this module's thread-locals
    TLS_OFFSET = -116  # a thread-local's distance from that start
    TLS_DESCRIPTOR = -117  # the whole sequence that calls a thread-local's descriptor

    def __repr__(self) -> str:
        return f"Ref.{self.name}"


class Step(Frozen):
    """One relocation of a reference."""

    type: RelocType
    distance: int = 0  # from the reference's offset
    bias: int = 0  # added to the reference's addend


class Expansion(Frozen):
    """The relocations that a reference becomes, if the code at its offset matches `when`.

    A reference that matches none of its kind's expansions is refused.
    """

    steps: tuple[Step, ...]
    when: Pattern | None = None


def single(reloc: RelocType) -> tuple[Expansion]:
    """Return the one expansion of a kind that is just one relocation."""
    return (Expansion((Step(reloc),)),)


class Site(Frozen):
    """The instructions that a relocation can patch, on a machine whose instructions are 32-bit words."""

    name: str
    forms: tuple[tuple[int, int], ...]  # one or two: an instruction's fixed bits, and their mask
    page_register: Bits | None = None  # if it computes a page's address: the register that gets it
    base_register: Bits | None = None  # if it adds an offset within a page: the register that it adds to
    is_whole: bool = True  # whether it holds a whole value, and not one part of several

    def matches(self, word: int) -> bool:
        """Tell whether a word is one of the instructions."""
        return any(word & mask == value for value, mask in self.forms)

"""What instructions do with the address in their field, as far as that shows a reference to be wrong or missing.

The x86-64 functions take an instruction's bytes up to its displacement from rip, of which the last is the ModRM byte.
"""

import re
from collections.abc import Sequence

from objsmith.columns.arrays import Ints, Mask
from objsmith.targets.references import REGISTER_MASK, Ref

_READS_ADDRESS = re.compile(
    rb"""(?:
        \xff [\x15\x25\x35]                                         # call, jmp, push
      | [\x48-\x4f] [\x03\x0b\x13\x1b\x23\x2b\x33\x39\x3b\x85\x8b] .  # 64 bits: arithmetic, cmp, test, mov
      | [\x48-\x4f] (?: [\x81\x83] \x3d | \xf7 \x05 )               # cmp and test with an immediate
      | [\x48-\x4f] \x0f (?: [\x40-\x4f\x6e] | \x3a \x22 ) .        # cmov, movq, pinsrq
      | (?: \xf3 [\x40-\x4f]? \x0f \x7e | \x0f [\x12\x16] ) .       # movq, movlps, movhps, movddup
      | (?: \xc5 | \xc4. | \x62.. ) . [\x12\x16\x22\x6e\x7e] .      # those again, with VEX or EVEX
      | (?: \xc4 | \x62. ) .. [\x19\x59] .                          # vbroadcastsd, vpbroadcastq
    )\Z""",
    re.DOTALL | re.VERBOSE,
)
_TOUCHES_NO_MEMORY = re.compile(rb"(?:\x8d|\x0f[\x0d\x18-\x1f]).\Z", re.DOTALL)  # lea, prefetches and no-ops
_BASE_SHIFT = 5  # of the register that an AArch64 instruction counts from; that of its result is 0


def reads_address(head: bytes) -> bool:
    """Tell whether an x86-64 instruction only reads 8 bytes as one integer, which is all that a GOT slot is for."""
    return bool(_READS_ADDRESS.search(head))


def touches_memory(head: bytes) -> bool:
    """Tell whether an x86-64 instruction reads or writes at the address in its field."""
    return not _TOUCHES_NO_MEMORY.search(head)


def is_literal_load(word: int) -> bool:
    """Tell whether an AArch64 instruction loads a register from some distance; `prfm` does not."""
    return word & 0x3B000000 == 0x18000000 and word >> 24 != 0xD8


def is_narrow_add(words: Ints) -> Mask:
    """Flag AArch64's `add` of an immediate to a 32-bit register."""
    is_add: Mask = words & 0xFFC00000 == 0x11000000
    return is_add


def is_zero_page(words: Ints) -> Mask:
    """Flag AArch64's `adrp` with a zero field."""
    is_page: Mask = words & 0xFFFFFFE0 == 0x90000000
    return is_page


def adds_nothing_to(page: int, following: int) -> bool:
    """Tell whether an AArch64 `add`, load or store counts a zero offset from what the `adrp` before it computed."""
    has_zero_offset = following & 0xFFFFFC00 == 0x91000000 or following & 0x3B3FFC00 == 0x39000000
    return has_zero_offset and following >> _BASE_SHIFT & REGISTER_MASK == page & REGISTER_MASK


def unmet_register_rule(kind: int, words: Sequence[int]) -> str:
    """Return what an AArch64 sequence for a thread-local lacks, if anything. Linkers rewrite it without looking."""
    result = [word & REGISTER_MASK for word in words]
    base = [word >> _BASE_SHIFT & REGISTER_MASK for word in words]
    if kind == Ref.TLS_INITIAL_EXEC and result[1] != result[0]:
        return "ldr must load the register that adrp sets"
    if kind in (Ref.TLS_GENERAL_DYNAMIC, Ref.TLS_LOCAL_DYNAMIC) and result[1]:
        return "add must set x0"
    if kind == Ref.TLS_DESCRIPTOR and (result[2], base[2], base[3]) != (0, result[0], result[1]):
        return "add must set x0 from the register that adrp sets, and blr must call the one that ldr loads"
    return ""

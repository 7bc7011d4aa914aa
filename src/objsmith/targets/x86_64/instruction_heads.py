"""Take an x86-64 instruction's *head* apart: its prefixes, opcode, ModRM and SIB byte."""

from typing import NamedTuple

from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import Action, Effect

# DWARF numbers, by the numbers in instructions.
GENERAL = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))
VECTOR = (*range(17, 33), *range(67, 83))
RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI = GENERAL[:8]
_ESCAPES = {1: 0x0F, 2: 0x0F38, 3: 0x0F3A}  # by map
_LEGACY_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")


class Head(NamedTuple):
    """An instruction's prefixes, opcode and ModRM, taken apart."""

    map: int  # 0 for one-byte opcodes, 1 after 0F, 2 after 0F 38, and so on
    opcode: int
    code: int  # the two as the manuals write them, such as 0x0F38F1; maps 5 and on have their number in front
    prefixes: bytes  # the legacy ones, and the one that a vector prefix stands for
    rex: int  # or the same bits from a vector prefix, with EVEX's high bit of reg as 0x10
    vector: int | None  # the register in a vector prefix
    is_evex: bool
    vector_size: int  # in bytes
    modrm: int
    sib: int

    @property
    def is_wide(self) -> bool:
        return bool(self.rex & 8)

    @property
    def is_short(self) -> bool:
        return 0x66 in self.prefixes and not self.is_wide

    @property
    def operand_size(self) -> int:
        """In bytes, for an instruction on general registers that is not one on single bytes."""
        return 8 if self.is_wide else 2 if self.is_short else 4

    @property
    def extension(self) -> int:
        """ModRM's reg field, where it is part of the opcode."""
        return self.modrm >> 3 & 7

    @property
    def reg(self) -> int:
        return self.extension | (self.rex & 4) << 1

    @property
    def rm(self) -> int | None:
        """The register in ModRM's rm field, or None if the operand is in memory."""
        return self.modrm & 7 | (self.rex & 1) << 3 if self.modrm >= 0xC0 else None

    @property
    def in_opcode(self) -> int:
        return self.opcode & 7 | (self.rex & 1) << 3

    def at_memory(self, action: Action, register: int, size: int = NONE, unit: int = 1) -> tuple[Effect, ...]:
        """Return an effect on the memory operand, if its address is a register plus a displacement.

        After an EVEX prefix, a displacement of one byte counts in `unit`s.
        """
        mod, low = self.modrm >> 6, self.modrm & 7
        has_index = low == 4 and (self.sib >> 3 & 7 != 4 or self.rex & 2)
        low = self.sib & 7 if low == 4 else low
        if mod == 3 or (mod, low) == (0, 5) or has_index or not {0x64, 0x65, 0x67}.isdisjoint(self.prefixes):
            return ()
        scale = unit if mod == 1 and self.is_evex else int(mod > 0)
        return (Effect(action, register, GENERAL[low | (self.rex & 1) << 3], scale=scale, other=size),)


def take_apart(code: bytes) -> Head:
    """Return the head that some bytes start with."""
    code += b"\xff" * 8
    at = rex = number = length = 0
    while code[at] in _LEGACY_PREFIXES or code[at] >> 4 == 4:
        rex = code[at] if code[at] >> 4 == 4 else 0
        at += 1
    prefixes, first, second, vector = code[:at], code[at], code[at + 1], None
    if first == 0x0F:
        number = {0x38: 2, 0x3A: 3}.get(second, 1)
        at += 1 if number == 1 else 2
    elif first in (0xC4, 0xC5, 0x62) or (first == 0x8F and second & 0x1F >= 8):
        # A vector prefix holds its register numbers inverted. Its two-byte form is short for the other.
        second, third = (second & 0x80 | 0x61, second & 0x7F) if first == 0xC5 else (second, code[at + 2])
        rex, vector, number = 0x40 | third >> 7 << 3 | ~second >> 5 & 7, ~third >> 3 & 15, second & 0x0F
        prefixes += (b"", b"\x66", b"\xf3", b"\xf2")[third & 3]
        length = code[at + 3] >> 5 & 3 if first == 0x62 else third >> 2 & 1
        if first == 0x62:
            rex, vector = rex | ~second & 0x10, vector | (~code[at + 3] & 8) << 1
        at += {0xC5: 2, 0x62: 4}.get(first, 3)
    return Head(
        number,
        code[at],
        _ESCAPES.get(number, number) << 8 | code[at],
        prefixes,
        rex,
        vector,
        first == 0x62,
        16 << length,
        code[at + 1],
        code[at + 2],
    )

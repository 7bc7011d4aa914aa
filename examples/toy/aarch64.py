"""AArch64 code. The accumulator is x0, and slot n is at sp + 8 * n."""

import struct

from objsmith import Ref, cfi

from .assembler import Assembler, Label

LOAD, STORE = 0xF9400000, 0xF9000000
MOVZ, MOVK = 0xD2800000, 0xF2800000
SUB_SP, BRANCH = 0xD10003FF, 0x14000000

# cset encodes the opposite of its condition.
OPPOSITE = {"==": 0x1, "!=": 0x0, "<": 0xA, ">=": 0xB, "<=": 0xC, ">": 0xD}
# x0 = x1 <operator> x0
OPERATORS = {
    "+": [0x8B000020],  # add x0, x1, x0
    "-": [0xCB000020],  # sub x0, x1, x0
    "*": [0x9B007C20],  # mul x0, x1, x0
    "/": [0x9AC00C20],  # sdiv x0, x1, x0
    "%": [0x9AC00C22, 0x9B008440],  # sdiv x2, x1, x0; msub x0, x2, x0, x1
    **{operator: [0xEB00003F, 0x9A9F07E0 | code << 12] for operator, code in OPPOSITE.items()},  # cmp x1, x0; cset x0
}


class AArch64Assembler(Assembler):
    """The standard convention, with x29 as the frame pointer."""

    def enter(self, arity: int) -> None:
        self._emit(0xA9BF7BFD)  # stp x29, x30, [sp, -16]!
        self.describe_frame(cfi.def_cfa_offset(16), cfi.offset("x29", -16), cfi.offset("x30", -8))
        self._emit(0x910003FD)  # mov x29, sp
        self.describe_frame(cfi.def_cfa_register("x29"))
        self.frame_size_at = len(self.code)
        self._emit(SUB_SP)  # sub sp, sp, frame_size
        for slot in range(arity):
            self._move(STORE, slot, slot)

    def leave(self, frame_size: int) -> None:
        self._emit(0x910003BF, 0xA8C17BFD)  # mov sp, x29; ldp x29, x30, [sp], 16
        self.describe_frame(cfi.def_cfa("sp", 0), cfi.restore("x29"), cfi.restore("x30"))
        self._emit(0xD65F03C0)  # ret
        struct.pack_into("<I", self.code, self.frame_size_at, SUB_SP | frame_size << 10)
        for offset, label in self.jumps:
            struct.pack_into("<I", self.code, offset, BRANCH | (label.offset - offset) // 4 & 0x3FFFFFF)

    def number(self, value: int) -> None:
        self._emit(MOVZ | (value & 0xFFFF) << 5)
        for quarter in (1, 2, 3):
            if bits := value >> 16 * quarter & 0xFFFF:
                self._emit(MOVK | quarter << 21 | bits << 5)

    def address(self, symbol: str) -> None:
        self.refer(Ref.ADDRESS, symbol)  # one reference covers both instructions
        self._emit(0x90000000, 0x91000000)  # adrp x0, symbol; add x0, x0, :lo12:symbol

    def load(self, slot: int) -> None:
        self._move(LOAD, 0, slot)

    def store(self, slot: int) -> None:
        self._move(STORE, 0, slot)

    def apply(self, operator: str, slot: int) -> None:
        self._move(LOAD, 1, slot)
        self._emit(*OPERATORS[operator])

    def call(self, symbol: str, slots: range) -> None:
        for register, slot in enumerate(slots):
            self._move(LOAD, register, slot)
        self.refer(Ref.CALL, symbol)
        self._emit(0x94000000)  # bl symbol

    def widen(self) -> None:
        self._emit(0x93407C00)  # sxtw x0, w0

    def jump(self, label: Label, *, if_zero: bool = False) -> None:
        if if_zero:
            self._emit(0xB5000040)  # cbnz x0, past the branch: cbz would reach only 1 MiB
        self.jumps.append((len(self.code), label))
        self._emit(BRANCH)

    def _move(self, opcode: int, register: int, slot: int) -> None:
        """ldr or str between a register and [sp, 8 * slot]"""
        self._emit(opcode | slot << 10 | 31 << 5 | register)

    def _emit(self, *instructions: int) -> None:
        self.code += struct.pack(f"<{len(instructions)}I", *instructions)

"""AArch64 code. The accumulator is x0, and slot n is at sp + 8 * n."""

from objsmith import Label, Ref

from .assembler import Assembler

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
        self.code.emit([0xA9BF7BFD, 0x910003FD])  # stp x29, x30, [sp, -16]!; mov x29, sp
        self.frame_size_at = len(self.code)
        self.code.emit(SUB_SP)  # sub sp, sp, frame_size
        for slot in range(arity):
            self._move(STORE, slot, slot)

    def leave(self, frame_size: int) -> None:
        self.code.emit([0x910003BF, 0xA8C17BFD, 0xD65F03C0])  # mov sp, x29; ldp x29, x30, [sp], 16; ret
        self.code.patch(self.frame_size_at, SUB_SP | frame_size << 10)

    def number(self, value: int) -> None:
        self.code.emit(MOVZ | (value & 0xFFFF) << 5)
        for quarter in (1, 2, 3):
            if bits := value >> 16 * quarter & 0xFFFF:
                self.code.emit(MOVK | quarter << 21 | bits << 5)

    def address(self, symbol: str) -> None:
        self.code.emit([0x90000000, 0x91000000], Ref.ADDRESS, symbol)  # adrp x0, symbol; add x0, x0, :lo12:symbol

    def load(self, slot: int) -> None:
        self._move(LOAD, 0, slot)

    def store(self, slot: int) -> None:
        self._move(STORE, 0, slot)

    def apply(self, operator: str, slot: int) -> None:
        self._move(LOAD, 1, slot)
        self.code.emit(OPERATORS[operator])

    def call(self, symbol: str, slots: range) -> None:
        for register, slot in enumerate(slots):
            self._move(LOAD, register, slot)
        self.code.emit(0x94000000, Ref.CALL, symbol)  # bl symbol

    def widen(self) -> None:
        self.code.emit(0x93407C00)  # sxtw x0, w0

    def jump(self, label: Label, *, if_zero: bool = False) -> None:
        if if_zero:
            self.code.emit(0xB5000040)  # cbnz x0, past the branch: cbz would reach only 1 MiB
        self.code.jump(BRANCH, label)

    def _move(self, opcode: int, register: int, slot: int) -> None:
        """ldr or str between a register and [sp, 8 * slot]"""
        self.code.emit(opcode | slot << 10 | 31 << 5 | register)

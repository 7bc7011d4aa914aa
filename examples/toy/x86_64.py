"""x86-64 code. The accumulator is rax, and the slots lie just above what a call passes on the stack."""

import struct

from objsmith import Label, Ref

from .assembler import Assembler

RAX, RCX, RDX, RSI, RDI, R8, R9 = 0, 1, 2, 6, 7, 8, 9
LOAD, STORE = 0x8B, 0x89

# idiv can trap on a divisor of 0 or -1, and for those the product is the quotient that we want.
DIVIDE = (
    "488d5101 4883fa01 7706"  # lea rdx, [rcx + 1]; cmp rdx, 1; ja 1f
    "480fafc1 eb05"  # imul rax, rcx; jmp 2f
    "4899 48f7f9"  # 1: cqo; idiv rcx; 2:
)
SETCC = {"==": 0x94, "!=": 0x95, "<": 0x9C, ">=": 0x9D, "<=": 0x9E, ">": 0x9F}
# rax = rax <operator> rcx
OPERATORS = {
    "+": "4801c8",  # add rax, rcx
    "-": "4829c8",  # sub rax, rcx
    "*": "480fafc1",  # imul rax, rcx
    "/": DIVIDE,
    "%": f"4989c0 {DIVIDE} 480fafc8 4c89c0 4829c8",  # mov r8, rax; ...; imul rcx, rax; mov rax, r8; sub rax, rcx
    **{operator: f"4839c8 0f{opcode:x}c0 0fb6c0" for operator, opcode in SETCC.items()},  # cmp; setcc al; movzx eax, al
}


class X86Assembler(Assembler):
    """The System V convention, with rbp as the frame pointer."""

    arguments: tuple[int, ...] = RDI, RSI, RDX, RCX, R8, R9
    outgoing = 0  # words below the slots, for the functions that this one calls

    def enter(self, arity: int) -> None:
        self.code.emit("55 4889e5 4881ec")  # push rbp; mov rbp, rsp; sub rsp, frame_size
        self.frame_size_at = len(self.code)
        self.code.emit(bytes(4))
        for slot in range(arity):
            if slot < len(self.arguments):
                self._move(STORE, self.arguments[slot], slot)
            else:
                self.code.emit([0x48, LOAD, 0x45, 16 + 8 * slot])  # mov rax, [rbp + 16 + 8 * slot]
                self.store(slot)

    def leave(self, frame_size: int) -> None:
        self.code.emit("c9 c3")  # leave; ret
        self.code.patch(self.frame_size_at, struct.pack("<i", frame_size + 8 * self.outgoing))

    def number(self, value: int) -> None:
        self.code.emit(b"\x48\xb8" + struct.pack("<q", value))  # mov rax, value

    def address(self, symbol: str) -> None:
        self.code.emit("488d0500000000", Ref.ADDRESS, symbol)  # lea rax, [rip + symbol]

    def load(self, slot: int) -> None:
        self._move(LOAD, RAX, slot)

    def store(self, slot: int) -> None:
        self._move(STORE, RAX, slot)

    def apply(self, operator: str, slot: int) -> None:
        self.code.emit("4889c1")  # mov rcx, rax
        self.load(slot)
        self.code.emit(OPERATORS[operator])

    def call(self, symbol: str, slots: range) -> None:
        for position, slot in enumerate(slots):
            if position < len(self.arguments):
                self._move(LOAD, self.arguments[position], slot)
            else:
                self.load(slot)
                self.store(position - self.outgoing)
        # xor eax, eax, which tells a variadic function that no argument is a float; call symbol
        self.code.emit("31c0 e800000000", Ref.CALL, symbol)

    def widen(self) -> None:
        self.code.emit("4898")  # cdqe

    def jump(self, label: Label, *, if_zero: bool = False) -> None:
        self.code.jump("4885c0 0f8400000000" if if_zero else "e900000000", label)  # test rax, rax; jz, or jmp

    def _move(self, opcode: int, register: int, slot: int) -> None:
        """mov between a register and a slot"""
        prefix, operands = 0x48 | (register >> 3) << 2, 0x84 | (register & 7) << 3
        self.code.emit(struct.pack("<BBBBi", prefix, opcode, operands, 0x24, 8 * (self.outgoing + slot)))


class WindowsAssembler(X86Assembler):
    """Microsoft's convention: four arguments go in registers, and every argument has its word on the stack."""

    arguments = RCX, RDX, R8, R9
    outgoing = 6

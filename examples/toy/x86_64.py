"""x86-64 code. The accumulator is rax, and slot n is at rsp + 8 * n."""

import struct

from objsmith import Ref, cfi

from .assembler import Assembler, Label

RAX, RCX, RDX, RSI, RDI, R8, R9 = 0, 1, 2, 6, 7, 8, 9
ARGUMENTS = [RDI, RSI, RDX, RCX, R8, R9]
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
    "%": f"4889c6 {DIVIDE} 480fafc8 4889f0 4829c8",  # mov rsi, rax; ...; imul rcx, rax; mov rax, rsi; sub rax, rcx
    **{operator: f"4839c8 0f{opcode:x}c0 0fb6c0" for operator, opcode in SETCC.items()},  # cmp; setcc al; movzx eax, al
}


class X86Assembler(Assembler):
    """The System V convention, with rbp as the frame pointer."""

    def enter(self, arity: int) -> None:
        self._emit("55")  # push rbp
        self.describe_frame(cfi.def_cfa_offset(16), cfi.offset("rbp", -16))
        self._emit("4889e5")  # mov rbp, rsp
        self.describe_frame(cfi.def_cfa_register("rbp"))
        self._emit("4881ec")  # sub rsp, frame_size
        self.frame_size_at = len(self.code)
        self.code += bytes(4)
        for slot in range(arity):
            self._move(STORE, ARGUMENTS[slot], slot)

    def leave(self, frame_size: int) -> None:
        self._emit("c9")  # leave
        self.describe_frame(cfi.def_cfa("rsp", 8), cfi.restore("rbp"))
        self._emit("c3")  # ret
        struct.pack_into("<i", self.code, self.frame_size_at, frame_size)
        for offset, label in self.jumps:
            struct.pack_into("<i", self.code, offset, label.offset - (offset + 4))

    def number(self, value: int) -> None:
        self._emit("48b8")  # mov rax, value
        self.code += struct.pack("<q", value)

    def address(self, symbol: str) -> None:
        self._emit("488d05")  # lea rax, [rip + symbol]
        self.refer(Ref.ADDRESS, symbol)
        self.code += bytes(4)

    def load(self, slot: int) -> None:
        self._move(LOAD, RAX, slot)

    def store(self, slot: int) -> None:
        self._move(STORE, RAX, slot)

    def apply(self, operator: str, slot: int) -> None:
        self._emit("4889c1")  # mov rcx, rax
        self.load(slot)
        self._emit(OPERATORS[operator])

    def call(self, symbol: str, slots: range) -> None:
        for position, slot in enumerate(slots):
            self._move(LOAD, ARGUMENTS[position], slot)
        self._emit("31c0")  # xor eax, eax: a variadic function is told that no argument is a float
        self._emit("e8")  # call symbol
        self.refer(Ref.CALL, symbol)
        self.code += bytes(4)

    def widen(self) -> None:
        self._emit("4898")  # cdqe

    def jump(self, label: Label, *, if_zero: bool = False) -> None:
        self._emit("4885c0 0f84" if if_zero else "e9")  # test rax, rax; jz label, or jmp label
        self.jumps.append((len(self.code), label))
        self.code += bytes(4)

    def _move(self, opcode: int, register: int, slot: int) -> None:
        """mov between a register and [rsp + 8 * slot]"""
        prefix, operands = 0x48 | (register >> 3) << 2, 0x84 | (register & 7) << 3
        self.code += struct.pack("<BBBBi", prefix, opcode, operands, 0x24, 8 * slot)

    def _emit(self, hexadecimal: str) -> None:
        self.code += bytes.fromhex(hexadecimal)

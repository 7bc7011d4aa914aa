"""A tiny JIT: compile an integer expression in x to machine code, and call it.

Usage: python jit.py ["3 * x * x + abs(x - 10)"]
"""

import ast
import ctypes
import sys
from collections.abc import Callable

from objsmith import AARCH64, ObjectWriter, Ref, Reference, UnwindRow, cfi, host_target, load

# A stack machine: the result is in rax or x0, x is in the frame, and a pushed value takes 16 bytes.
X86_64_CODE = {
    "enter": "55 4889e5 57 57",  # push %rbp; mov %rsp, %rbp; push %rdi; push %rdi
    "leave": "c9 c3",  # leave; ret
    "x": "488b45f8",  # mov -8(%rbp), %rax
    "number": "488b0500000000",  # mov number(%rip), %rax
    "call": "4889c7 e800000000",  # mov %rax, %rdi; call
    "push": "50 50",
    "pop": "59 59",  # into %rcx
    ast.Add: "4801c8",
    ast.Sub: "4829c8",
    ast.Mult: "480fafc1",
}
AARCH64_CODE = {
    "enter": "fd7bbea9 fd030091 e00b00f9",  # stp x29, x30, [sp, #-32]!; mov x29, sp; str x0, [sp, #16]
    "leave": "fd7bc2a8 c0035fd6",  # ldp x29, x30, [sp], #32; ret
    "x": "a00b40f9",  # ldr x0, [x29, #16]
    "number": "00000090 000040f9",  # adrp x0, number; ldr x0, [x0, :lo12:number]
    "call": "00000094",  # bl
    "push": "e00f1ff8",
    "pop": "e10741f8",  # into x1
    ast.Add: "0000018b",
    ast.Sub: "000001cb",
    ast.Mult: "007c019b",
}
IS_ARM = host_target() is AARCH64


def frame_rules(size: int) -> list[UnwindRow]:
    """Say where the caller's frame is, so that debuggers and exceptions can cross the function."""
    if IS_ARM:
        saved = [(4, cfi.def_cfa_offset(32)), (4, cfi.offset("x29", -32)), (4, cfi.offset("x30", -24))]
        restored = [(size - 4, rule) for rule in (cfi.restore("x29"), cfi.restore("x30"), cfi.def_cfa("sp", 0))]
        return [*saved, (8, cfi.def_cfa_register("x29")), *restored]
    saved = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16))]
    return [*saved, (4, cfi.def_cfa_register("rbp")), (size - 1, cfi.def_cfa("rsp", 8))]


def compile_expression(text: str) -> Callable[[int], int]:
    obj = ObjectWriter(host_target())
    code = bytearray()
    refs: list[Reference] = []

    def emit(name: object, reference: tuple[Ref, str] | None = None) -> None:
        start = len(code)
        code.extend(bytes.fromhex((AARCH64_CODE if IS_ARM else X86_64_CODE)[name]))
        if reference:  # its offset is the first instruction's on AArch64, and the field's on x86-64
            refs.append((start if IS_ARM else len(code) - 4, *reference))

    def visit(node: ast.expr) -> None:
        match node:
            case ast.Name("x"):
                emit("x")
            case ast.Constant(int(value)):
                emit("number", (Ref.ADDRESS, obj.rodata(None, value.to_bytes(8, "little"))))
            case ast.Call(ast.Name("abs"), [argument]):
                visit(argument)
                emit("call", (Ref.CALL, "labs"))  # load() finds it in the C library
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                visit(right)
                emit("push")
                visit(left)
                emit("pop")
                emit(type(operator))
            case _:
                raise SystemExit(f"cannot compile {ast.unparse(node)}: use x, whole numbers, +, -, * and abs()")

    emit("enter")
    visit(ast.parse(text, mode="eval").body)
    emit("leave")
    obj.function("expression", code, refs=refs, unwind=frame_rules(len(code)))
    return load([obj]).function("expression", ctypes.c_int64, ctypes.c_int64)


if __name__ == "__main__":
    source = sys.argv[1] if len(sys.argv) > 1 else "3 * x * x + abs(x - 10)"
    function = compile_expression(source)
    print(f"{source} for x from 0 to 4: {[function(x) for x in range(5)]}")

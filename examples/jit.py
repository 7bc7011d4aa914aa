"""A tiny JIT: compile an integer expression in x to machine code, and call it.

Usage: python jit.py ["3 * x * x + abs(x - 10)"]
"""

import ast
import ctypes
import sys
from collections.abc import Callable

from objsmith import AARCH64, WINDOWS_X86_64, X86_64, Code, ObjectWriter, Ref, host_target, load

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
# Windows passes the argument in rcx, and a callee may use the 32 bytes above its return address.
WINDOWS_CODE = X86_64_CODE | {
    "enter": "55 4889e5 51 51",  # push %rbp; mov %rsp, %rbp; push %rcx; push %rcx
    "call": "4889c1 4883ec20 e800000000 4883c420",  # mov %rax, %rcx; sub $32, %rsp; call; add $32, %rsp
}
CODE = {X86_64: X86_64_CODE, AARCH64: AARCH64_CODE, WINDOWS_X86_64: WINDOWS_CODE}[host_target()]


def compile_expression(text: str) -> Callable[[int], int]:
    obj, code = ObjectWriter(host_target()), Code(host_target())

    def visit(node: ast.expr) -> None:
        match node:
            case ast.Name("x"):
                code.emit(CODE["x"])
            case ast.Constant(int(value)):
                code.emit(CODE["number"], Ref.ADDRESS, obj.rodata(None, value.to_bytes(8, "little")))
            case ast.Call(ast.Name("abs"), [argument]):
                visit(argument)
                code.emit(CODE["call"], Ref.CALL, "llabs")  # load() finds it in the C library
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                visit(right)
                code.emit(CODE["push"])
                visit(left)
                code.emit(CODE["pop"])
                code.emit(CODE[type(operator)])
            case _:
                raise SystemExit(f"cannot compile {ast.unparse(node)}: use x, whole numbers, +, -, * and abs()")

    code.emit(CODE["enter"])
    visit(ast.parse(text, mode="eval").body)
    code.emit(CODE["leave"])
    obj.function("expression", code)  # its unwind table is derived, so debuggers and exceptions can cross it
    return load([obj]).function("expression", ctypes.c_int64, ctypes.c_int64)


if __name__ == "__main__":
    source = sys.argv[1] if len(sys.argv) > 1 else "3 * x * x + abs(x - 10)"
    function = compile_expression(source)
    print(f"{source} for x from 0 to 4: {[function(x) for x in range(5)]}")

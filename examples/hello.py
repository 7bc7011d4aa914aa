"""Write an object, link it, run it, and show its unwind table. No assembler, linker or C compiler is used."""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from objsmith import AARCH64, WINDOWS_X86_64, X86_64, Code, ObjectWriter, Ref, Target, link
from objsmith.cli.main import main as objsmith_command


def hello(target: Target) -> ObjectWriter:
    obj, code = ObjectWriter(target, source="hello.toy"), Code(target)
    greeting = obj.string("hello")
    if target is AARCH64:
        code.emit(0xF81F0FFE)  # str x30, [sp, -16]!
        code.emit([0x90000000, 0x91000000], Ref.ADDRESS, greeting)  # adrp x0, greeting; add x0, x0, :lo12:greeting
        code.emit(0x94000000, Ref.CALL, "puts")  # bl puts
        code.emit([0x52800000, 0xF84107FE, 0xD65F03C0])  # mov w0, 0; ldr x30, [sp], 16; ret
    else:
        # The first argument goes in rdi on Linux, and in rcx on Windows, where a callee also gets 32 bytes of stack.
        code.emit("55 4883ec20")  # push rbp; sub rsp, 32
        code.emit("488d3d00000000" if target is X86_64 else "488d0d00000000", Ref.ADDRESS, greeting)  # lea
        code.emit("e800000000", Ref.CALL, "puts")  # call puts
        code.emit("31c0 4883c420 5d c3")  # xor eax, eax; add rsp, 32; pop rbp; ret
    obj.function("main", code)
    return obj


def main() -> None:
    machine, is_windows = platform.machine(), sys.platform == "win32"
    obj = hello(WINDOWS_X86_64 if is_windows else AARCH64 if machine in ("aarch64", "arm64") else X86_64)
    with tempfile.TemporaryDirectory() as folder:
        path, program = Path(folder, "hello.o"), Path(folder, "hello.exe" if is_windows else "hello")
        obj.write(path)
        print(f"Wrote hello.o for {obj.target.name}: {path.stat().st_size} bytes.")
        link([obj], program)
        print(f"Linked {program.name}: {program.stat().st_size} bytes.", flush=True)
        if is_windows or (sys.platform == "linux" and machine == obj.target.name):
            print("It prints:\n", flush=True)
            subprocess.run([program], check=True)
        else:
            print(f"This machine ({sys.platform}, {machine}) cannot run it: it is for Linux.")
        print("\nThe unwind table in hello.o, which was derived from the code:\n")
        objsmith_command(["dump", "--unwind", str(path)])


if __name__ == "__main__":
    main()

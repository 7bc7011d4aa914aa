"""Write an object, link it, run it, and show its unwind table. No assembler, linker or C compiler is used."""

import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from objsmith import AARCH64, X86_64, ObjectWriter, Ref, cfi, link
from objsmith.cli.main import main as objsmith_command


def for_x86_64() -> ObjectWriter:
    obj = ObjectWriter(X86_64, source="hello.toy")
    obj.function(
        "main",
        # push %rbp; lea greeting(%rip), %rdi; call puts; xor %eax, %eax; pop %rbp; ret
        bytes.fromhex("55 488d3d00000000 e800000000 31c0 5d c3"),
        refs=[(4, Ref.ADDRESS, obj.string("hello")), (9, Ref.CALL, "puts")],
        unwind=[(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (16, cfi.def_cfa_offset(8))],
    )
    return obj


def for_aarch64() -> ObjectWriter:
    obj = ObjectWriter(AARCH64, source="hello.toy")
    obj.function(
        "main",
        # str x30, [sp, #-16]!; adrp x0, greeting; add x0, x0, ...; bl puts; mov w0, #0; ldr x30, [sp], #16; ret
        bytes.fromhex("fe0f1ff8 00000090 00000091 00000094 00008052 fe0741f8 c0035fd6"),
        refs=[(4, Ref.ADDRESS, obj.string("hello")), (12, Ref.CALL, "puts")],
        unwind=[
            (4, cfi.def_cfa_offset(16)),
            (4, cfi.offset("x30", -16)),
            (24, cfi.restore("x30")),
            (24, cfi.def_cfa_offset(0)),
        ],
    )
    return obj


def main() -> None:
    machine = platform.machine()
    obj = for_aarch64() if machine in ("aarch64", "arm64") else for_x86_64()
    with tempfile.TemporaryDirectory() as folder:
        path, program = Path(folder, "hello.o"), Path(folder, "hello")
        obj.write(path)
        print(f"Wrote hello.o for {obj.target.name}: {path.stat().st_size} bytes.")
        if sys.platform == "linux" and machine == obj.target.name:
            link([obj], program)
            print(f"Linked hello: {program.stat().st_size} bytes. It prints:\n", flush=True)
            subprocess.run([program], check=True)
        else:
            print(f"This machine ({sys.platform}, {machine}) cannot run it: that takes Linux on x86-64 or AArch64.")
            print("link() works here too, given a Linux C library with sysroot=.")
        print("\nThe unwind table in hello.o:\n")
        objsmith_command(["dump", "--unwind", str(path)])


if __name__ == "__main__":
    main()

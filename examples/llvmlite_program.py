"""Make a program and a callable of llvmlite's output, with no toolchain.

Usage: python llvmlite_program.py [OUTPUT]
"""

import ctypes
import sys

from llvmlite import binding as llvm

from objsmith import link, load

SOURCE = r"""
@format = private constant [16 x i8] c"hypotenuse: %g\0A\00"
declare i32 @printf(ptr, ...)
declare double @hypot(double, double)

define double @hypotenuse(double %a, double %b) noinline {
  %c = call double @hypot(double %a, double %b)
  ret double %c
}

define i32 @main() {
  %c = call double @hypotenuse(double 3.0, double 4.0)
  call i32 (ptr, ...) @printf(ptr @format, double %c)
  ret i32 0
}
"""


def main() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A program can be made of llvmlite's defaults too, but a library needs these two options.
    machine = llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")
    obj = machine.emit_object(llvm.parse_assembly(SOURCE))

    output = sys.argv[1] if len(sys.argv) > 1 else "hypotenuse"
    link([obj], output)
    print(f"Wrote the program {output}")

    with load([obj]) as module:
        hypotenuse = module.function("hypotenuse", ctypes.c_double, ctypes.c_double, ctypes.c_double)
        print(f"In this process, hypotenuse(5, 12) = {hypotenuse(5, 12)}")


if __name__ == "__main__":
    main()

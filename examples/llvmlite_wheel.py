"""Compile a kernel with llvmlite, and ship it as a CPython extension in manylinux2014 wheels.

Usage: python llvmlite_wheel.py [FOLDER]

It writes one wheel for x86-64 and one for AArch64, on any host, with no compiler, C library or Python headers.
"""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

from llvmlite import binding as llvm

from objsmith import link

KERNEL = r"""
; log(1 + e^x), which calls the maths library.
define internal double @softplus(double %x) {
  %power = call double @llvm.exp.f64(double %x)
  %result = call double @log1p(double %power)
  ret double %result
}
declare double @log1p(double)

; a * b mod m with no overflow. For the 128-bit remainder, LLVM calls a compiler helper.
define internal i64 @mulmod(i64 %a, i64 %b, i64 %m) {
  %wide_a = zext i64 %a to i128
  %wide_b = zext i64 %b to i128
  %wide_m = zext i64 %m to i128
  %product = mul i128 %wide_a, %wide_b
  %rest = urem i128 %product, %wide_m
  %result = trunc i128 %rest to i64
  ret i64 %result
}
"""

# The module uses only CPython's stable ABI, so one file serves every version from 3.11 on.
MODULE = r"""
declare i32 @PyArg_ParseTuple(ptr, ptr, ...)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyLong_FromUnsignedLongLong(i64)
declare ptr @PyModuleDef_Init(ptr)
declare void @PyErr_SetNone(ptr)
@PyExc_ZeroDivisionError = external global ptr

@one_double = private constant [2 x i8] c"d\00"
define internal ptr @call_softplus(ptr %module, ptr %args) {
  %place = alloca double
  %status = call i32 (ptr, ptr, ...) @PyArg_ParseTuple(ptr %args, ptr @one_double, ptr %place)
  %failed = icmp eq i32 %status, 0
  br i1 %failed, label %raise, label %compute
compute:
  %x = load double, ptr %place
  %result = call double @softplus(double %x)
  %object = call ptr @PyFloat_FromDouble(double %result)
  ret ptr %object
raise:
  ret ptr null
}

@three_words = private constant [4 x i8] c"KKK\00"
define internal ptr @call_mulmod(ptr %module, ptr %args) {
  %at_a = alloca i64
  %at_b = alloca i64
  %at_m = alloca i64
  %status = call i32 (ptr, ptr, ...) @PyArg_ParseTuple(ptr %args, ptr @three_words, ptr %at_a, ptr %at_b, ptr %at_m)
  %failed = icmp eq i32 %status, 0
  br i1 %failed, label %raise, label %check
check:
  %m = load i64, ptr %at_m
  %is_zero = icmp eq i64 %m, 0
  br i1 %is_zero, label %refuse, label %compute
compute:
  %a = load i64, ptr %at_a
  %b = load i64, ptr %at_b
  %result = call i64 @mulmod(i64 %a, i64 %b, i64 %m)
  %object = call ptr @PyLong_FromUnsignedLongLong(i64 %result)
  ret ptr %object
refuse:
  %error = load ptr, ptr @PyExc_ZeroDivisionError
  call void @PyErr_SetNone(ptr %error)
  br label %raise
raise:
  ret ptr null
}

%PyMethodDef = type { ptr, ptr, i32, ptr }                ; name, function, flags (1 is METH_VARARGS), docstring
%PyModuleDef = type { [5 x i64], ptr, ptr, i64, ptr, [4 x ptr] }  ; object header, name, docstring, size, methods

@module_name = private constant [7 x i8] c"kernel\00"
@softplus_name = private constant [9 x i8] c"softplus\00"
@mulmod_name = private constant [7 x i8] c"mulmod\00"
@methods = internal global [3 x %PyMethodDef] [
  %PyMethodDef { ptr @softplus_name, ptr @call_softplus, i32 1, ptr null },
  %PyMethodDef { ptr @mulmod_name, ptr @call_mulmod, i32 1, ptr null },
  %PyMethodDef zeroinitializer
]
@definition = internal global %PyModuleDef {
  [5 x i64] [i64 1, i64 0, i64 0, i64 0, i64 0], ptr @module_name, ptr null, i64 0, ptr @methods,
  [4 x ptr] zeroinitializer
}

define ptr @PyInit_kernel() {
  %module = call ptr @PyModuleDef_Init(ptr @definition)
  ret ptr %module
}
"""


def extension(machine: str) -> bytes:
    """Return the extension module for "x86_64" or "aarch64"."""
    target = llvm.Target.from_triple(f"{machine}-unknown-linux-gnu")
    obj = target.create_target_machine(reloc="pic", codemodel="small").emit_object(llvm.parse_assembly(KERNEL + MODULE))
    # manylinux2014 is the systems with glibc 2.17 or later.
    return link([obj], kind="shared", glibc="2.17").to_bytes()


def write_wheel(folder: Path, machine: str) -> Path:
    """Write a wheel: a zip file of the extension, its metadata, and a list of their checksums."""
    tag, info = f"cp311-abi3-manylinux2014_{machine}", "kernel-1.0.dist-info"
    files = {
        "kernel.abi3.so": extension(machine),
        f"{info}/METADATA": b"Metadata-Version: 2.1\nName: kernel\nVersion: 1.0\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: objsmith\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = folder / f"kernel-1.0-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def main() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "dist")
    folder.mkdir(parents=True, exist_ok=True)
    for machine in ("x86_64", "aarch64"):
        print(f"Wrote {write_wheel(folder, machine)}")


if __name__ == "__main__":
    main()

"""Inputs for `link()` and `load()`: from our writer, from compilers and from llvmlite."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from objsmith import ObjectWriter, Ref, cfi, host_target
from support.machines import HOST
from support.objects import returning, snippet
from support.tools import need, need_module

_HELLO = {
    "x86_64": (
        "55 488d3d00000000 e800000000 31c0 5d c3",
        (4, 9),
        [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (16, cfi.def_cfa_offset(8))],
    ),
    "aarch64": (
        "fe0f1ff8 00000090 00000091 00000094 00008052 fe0741f8 c0035fd6",
        (4, 12),
        [(4, cfi.def_cfa_offset(16)), (4, cfi.offset("x30", -16)), (24, cfi.def_cfa_offset(0))],
    ),
}
_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))


def hello(machine, text="hello", name="main"):
    """Return a writer with a function that prints a line."""
    code, (string_at, call_at), unwind = _HELLO[machine.name]
    obj = ObjectWriter(machine.target, source="hello.toy")
    refs = [(string_at, Ref.ADDRESS, obj.string(text)), (call_at, Ref.CALL, "puts")]
    obj.function(name, bytes.fromhex(code), refs=refs, unwind=unwind, lines=[(0, 1), (unwind[0][0], 2)])
    return obj


def constant(machine, name, value):
    """Return a writer with a function that returns a 16-bit number."""
    obj = ObjectWriter(machine.target)
    obj.function(name, returning(machine, value), unwind=[])
    return obj


def native(name, value):
    """The same for the target that this process can load, which may be Windows'."""
    obj = ObjectWriter(host_target())
    obj.function(name, returning(HOST, value))
    return obj


def calling(machine, name, callee):
    """Return a writer with a function that jumps to another."""
    obj = ObjectWriter(machine.target)
    obj.function(name, **snippet(machine, "jump", callee))
    return obj


@cache
def compiled(machine, source, options="-fPIC", language="c", compiler="gcc"):
    """Return the object that gcc or clang makes of some C or C++."""
    clang = [need("clang", "clang"), f"--target={machine.name}-linux-gnu"] if compiler == "clang" else None
    command = [*(clang or [machine.tool("gcc")]), "-w", *options.split(), "-c", "-x", language, "-", "-o"]
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run([*command, output.name], input=(_HEADERS + source).encode(), check=True)
        return Path(output.name).read_bytes()


def from_llvm(machine, text, **options):
    """Return the object that llvmlite makes of some IR; `options` go to `create_target_machine`."""
    llvm = need_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{machine.name}-unknown-linux-gnu")
    return target.create_target_machine(**options).emit_object(llvm.parse_assembly(text))

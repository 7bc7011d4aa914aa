"""gdb breaks, steps and shows a backtrace in code that keeps no frame pointer."""

import re
import sys

import pytest

import objsmith
from objsmith import Line, ObjectWriter, Ref, cfi
from support.debugging import debug
from support.machines import HOST, X86
from support.tools import run

MAIN = "fn main()\n  let n = 40\n  n = middle(n)\n  return n - 42\nfn middle(n)\n  n += 1\n  return leaf(n)\n"
LIBRARY = "fn leaf(n)\n  n += 1\n  return n\n"

# For each function: the prologue, the code of each of its lines, and the epilogue.
CODE = {
    "x86_64": {
        "main": ["4883ec18", "bf28000000", "e800000000", "83e82a", "4883c418 c3"],
        "middle": ["4883ec18", "ffc7", "e800000000", "4883c418 c3"],
        "leaf": ["4883ec18", "ffc7", "89f8", "4883c418 c3"],
    },
    "aarch64": {
        "main": ["fe0f1ef8", "00058052", "00000094", "00a80051", "fe0742f8 c0035fd6"],
        "middle": ["fe0f1ef8", "00040011", "00000094", "fe0742f8 c0035fd6"],
        "leaf": ["fe0f1ef8", "00040011", "1f2003d5", "fe0742f8 c0035fd6"],
    },
}


def debuggee(machine):
    obj = ObjectWriter(machine.target, source="main.toy")
    for name, callee, file, first_line, place in [
        ("main", "middle", None, 1, {}),
        ("middle", "leaf", None, 5, {"section": ".text.other", "binding": "local"}),
        ("leaf", None, "lib.toy", 1, {"comdat": True}),
    ]:
        pieces = [bytes.fromhex(piece) for piece in CODE[machine.name][name]]
        starts = [len(b"".join(pieces[:number])) for number in range(len(pieces))]
        if machine is X86:
            unwind = [(4, cfi.def_cfa_offset(32)), (starts[-1] + 4, cfi.def_cfa_offset(8))]
        else:
            unwind = [(4, cfi.def_cfa_offset(32)), (4, cfi.offset("lr", -32))]
            unwind += [(starts[-1] + 4, cfi.def_cfa_offset(0)), (starts[-1] + 4, cfi.restore("lr"))]
        obj.function(
            name,
            b"".join(pieces),
            refs=[(starts[2] + (machine is X86), Ref.CALL, callee)] if callee else [],
            unwind=unwind,
            lines=[Line(at, first_line + n, 3, file, prologue_end=n == 1) for n, at in enumerate(starts[:-1])],
            **place,
        )
    # Where this is collected, its rows must not pass for those of the code that stays.
    obj.function("unused", bytes(1 << 17), lines=[(0, 8), (32, 9)], section=".text.unused", binding="local")
    return obj


def gdb(machine, folder, *command):
    (folder / "main.toy").write_text(MAIN)
    (folder / "lib.toy").write_text(LIBRARY)
    before = ["set breakpoint pending on", "break main.toy:3", "break leaf"]
    after = ["step", "next", "continue", "backtrace 3", "next", "finish", "continue"]
    return debug(machine, command, before=before, after=after, cwd=folder)


def check_session(output):
    expected = [
        r"Breakpoint 1, main \(\) at (\./)?main.toy:3\n3\t  n = middle\(n\)\n",
        # On x86-64, gdb's `step` skips only a prologue that sets up a frame pointer.
        r"middle \(\) at (\./)?main.toy:(5\n5\tfn middle\(n\)\n6\t|6\n6\t  n \+= 1\n7\t)",
        r"Breakpoint 2, leaf \(\) at (\./)?lib.toy:2\n2\t  n \+= 1\n",
        r"#0  leaf \(\) at (\./)?lib.toy:2\n",
        r"#1  0x\w+ in middle \(\) at (\./)?main.toy:7\n",
        r"#2  0x\w+ in main \(\) at (\./)?main.toy:3\n",
        r"3\t  return n\n",
        r"in middle \(\) at (\./)?main.toy:7\n",
        "exited normally",
    ]
    assert re.search(".*".join(expected), output, re.S), output


@pytest.mark.parametrize("linker", ["ld", "objsmith"])
def test_in_a_program(machine, linker, tmp_path):
    program = tmp_path / "program"
    if linker == "ld":
        debuggee(machine).write(tmp_path / "main.o")
        run(machine.tool("gcc"), tmp_path / "main.o", "-Wl,--gc-sections", "-o", program)
    else:
        objsmith.link([debuggee(machine)], program, sysroot=machine.sysroot, gc_sections=True)
    check_session(gdb(machine, tmp_path, program))


def test_in_loaded_code(tmp_path):
    debuggee(HOST).write(tmp_path / "main.o")
    script = (
        "import ctypes, objsmith\n"
        "with objsmith.load(['main.o']) as module:\n"
        "    raise SystemExit(module.function('main', ctypes.c_int)())\n"
    )
    (tmp_path / "host.py").write_text(script)
    check_session(gdb(HOST, tmp_path, sys.executable, "host.py"))

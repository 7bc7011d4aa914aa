"""A user's script, for an installed objsmith: the main job, then every command. It passes strict mypy.

Usage: first_use.py FIXTURES [--write-only]. It writes into the current folder. With --write-only it runs
and loads nothing that it makes, and needs no C library.
"""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import objsmith
from objsmith import AARCH64, X86_64, ObjectWriter, Ref, exportdata
from objsmith.cli.main import ld_main, main

EXIT_WITH_42 = {X86_64: "bf2a000000 b83c000000 0f05", AARCH64: "40058052 a80b8052 010000d4"}
HELLO = {
    X86_64: ("55 488d3d00000000 e800000000 31c0 5d c3", 9),
    AARCH64: ("fe0f1ff8 00000090 00000091 00000094 00008052 fe0741f8 c0035fd6", 12),
}


def write_everything(fixtures: Path, command: Callable[..., None]) -> None:
    for target, code in EXIT_WITH_42.items():
        obj = ObjectWriter(target, source="exit.toy")
        obj.function("_start", bytes.fromhex(code), unwind=[], lines=[(0, 1)])
        obj.rodata("line_ends", b"\n\r\n\x1a" * 100_000)
        obj.export_data(exportdata.read(fixtures / "base.a"))
        obj.write(f"{target.name}.o")
        assert exportdata.read(obj).to_bytes() == objsmith.read(f"{target.name}.o").export_data
        objsmith.archive([obj], f"{target.name}.a")
        # Each output but the first replaces a file that an earlier link read or wrote.
        session, empty = objsmith.Session(), Path("empty")
        empty.mkdir(exist_ok=True)
        for _ in range(2):
            linked = session.link([f"{target.name}.o"], f"{target.name}.exit", sysroot=empty)
            obj.write(f"{target.name}.o")
        assert linked.to_bytes() == Path(f"{target.name}.exit").read_bytes()
        command("objsmith", "embed", __file__, "-o", "data.o", "--target", target.name)
        command("objsmith", "link", f"{target.name}.o", "data.o", "--sysroot=empty", "-o", f"{target.name}.link")
        command("ld.objsmith", f"{target.name}.a", "-u", "_start", "--build-id", "-o", f"{target.name}.ld")
        command("objsmith", "dump", f"{target.name}.ld", f"{target.name}.a", "--demangle")
    command("objsmith", "export", "api", "x86_64.o")
    command("objsmith", "export", "dump", "x86_64.o", "--summary")
    command("objsmith", "export", "link", str(fixtures / "base.a"), "-o", "base.export")
    command("objsmith", "export", "diff", "base.export", "aarch64.o")


def run_everything() -> None:
    target = objsmith.host_target()
    for suffix in ("exit", "link", "ld"):
        assert subprocess.run([f"./{target.name}.{suffix}"]).returncode == 42
    code, call_at = HELLO[target]
    obj = ObjectWriter(target)
    refs: list[objsmith.Reference] = [(4, Ref.ADDRESS, obj.string("hello")), (call_at, Ref.CALL, "puts")]
    obj.function("main", bytes.fromhex(code), refs=refs)
    objsmith.link([obj], "hello")
    assert subprocess.check_output(["./hello"]) == b"hello\n"
    with objsmith.load([obj]) as module:
        assert module.function("main", ctypes.c_int)() == 0


def as_script(program: str, *arguments: str) -> None:
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)


def in_process(program: str, *arguments: str) -> None:
    assert (main if program == "objsmith" else ld_main)(arguments) == 0


if __name__ == "__main__":
    assert Path(objsmith.__file__).is_relative_to(sys.prefix), "this is not the installed copy"
    if "--write-only" in sys.argv:
        write_everything(Path(sys.argv[1]), in_process)
    else:
        write_everything(Path(sys.argv[1]), as_script)
        run_everything()

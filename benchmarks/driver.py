"""`link()` against gcc, `load()` against gcc with ctypes and against llvmlite, and `embed` against objcopy and cp."""

import _ctypes
import ctypes
import filecmp
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Case, Runner, tool
from objsmith import X86_64, ObjectWriter, Ref, cfi, embed, link, load

_FUNCTIONS = {"small": 1, "usual": 100, "large": 1000}
_EMBEDDED_BYTES = {"small": 10_000, "usual": 100_000_000, "large": 1_000_000_000}
_CRYPTO = "/usr/lib/x86_64-linux-gnu/libcrypto.a"
_FRAME = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (12, cfi.def_cfa_offset(8))]


def cases(work: Path, size: str) -> Iterator[Case]:
    """Yield the rows for one size of input."""
    for case in (_link_case(work, _FUNCTIONS[size]), _load_case(work, _FUNCTIONS[size])):
        yield case
        if size == "small":
            yield replace(case, input=f"{case.input}, 20 times in a row", streak=20)
    if size == "usual":
        yield _large_load_case(work)
    yield from _embed_cases(work, _EMBEDDED_BYTES[size])


def _written(count: int) -> ObjectWriter:
    """Return functions that each return abs(-42), which they get from the C library."""
    obj, code = ObjectWriter(X86_64), bytes.fromhex("55 bfd6ffffff e800000000 5d c3")
    for name in ("main", *(f"f{number}" for number in range(1, count))):
        obj.function(name, code, refs=[(7, Ref.CALL, "abs")], unwind=_FRAME)
    return obj


def _functions(count: int) -> str:
    return f"{count:,} function{'s' * (count > 1)}"


def _expect(value: object, expected: object) -> None:
    assert value == expected, f"got {value!r}, not {expected!r}"


def _link_case(work: Path, count: int) -> Case:
    source, ours, theirs = work / f"{count}.o", work / "ours", work / "theirs"
    _written(count).write(source)

    def exits_with_42(program: Path) -> Callable[[], None]:
        return lambda: _expect(subprocess.run([program]).returncode, 42)

    return Case(
        "`link()` in a running process",
        _functions(count),
        Runner(lambda: link([source], ours), exits_with_42(ours)),
        {"gcc": Runner([tool("gcc"), source, "-o", theirs], exits_with_42(theirs))},
        {"gcc": 5} if count == 1 else {},
    )


def _load_case(work: Path, count: int) -> Case:
    source, library = work / f"{count}.o", work / "library.so"
    _written(count).write(source)
    command = [tool("gcc"), "-shared", source, "-o", library]

    def ours() -> None:
        with load([_written(count)]) as module:
            _expect(module.function("main", ctypes.c_int)(), 42)

    def theirs() -> None:
        subprocess.run(command, check=True)
        loaded = ctypes.CDLL(str(library))
        _expect(loaded.main(), 42)
        _ctypes.dlclose(loaded._handle)

    peer = "gcc and ctypes, on the ready object"
    return Case(
        "Write, `load()` and call",
        _functions(count),
        Runner(ours),
        {peer: Runner(theirs)},
        {peer: 5} if count == 1 else {},
    )


def _large_load_case(work: Path) -> Case:
    from llvmlite import binding as llvm

    source = work / "crypto.o"
    if not source.exists():
        subprocess.run([tool("ld.bfd"), "-r", "--whole-archive", _CRYPTO, "-o", source], check=True)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine
    # MCJIT has no stand-in for what glibc keeps in its static part.
    unused = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value
    llvm.add_symbol("atexit", unused)
    name = "OPENSSL_version_major"

    def call(address: int) -> None:
        _expect(ctypes.CFUNCTYPE(ctypes.c_uint)(address)(), 3)

    def ours() -> None:
        with load([source]) as module:
            call(module.address(name))

    def mcjit() -> None:
        with llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine()) as engine:
            engine.add_object_file(str(source))
            engine.finalize_object()
            call(engine.get_function_address(name))

    def orc() -> None:
        with llvm.create_lljit_compiler() as jit:
            builder = llvm.JITLibraryBuilder().add_object_file(str(source)).add_current_process()
            with builder.export_symbol(name).link(jit, "crypto") as tracker:
                call(tracker[name])

    peers = {"llvmlite MCJIT": Runner(mcjit), "llvmlite ORC": Runner(orc)}
    return Case("`load()` and call", "all of libcrypto.a, as one object", Runner(ours), peers, dict.fromkeys(peers, 2))


def _embed_cases(work: Path, size: int) -> Iterator[Case]:
    data, output, back = work / "data", work / "data.o", work / "back"
    with open(data, "wb") as file:
        block = os.urandom(min(size, 1_000_000))
        file.writelines([block] * (size // len(block)))

    def check() -> None:
        subprocess.run([tool("objcopy"), "-Obinary", "-j.rodata.data", "-j.lrodata.data", output, back], check=True)
        os.truncate(back, size)
        _expect(filecmp.cmp(data, back, shallow=False), True)
        back.unlink()

    def clear() -> None:
        output.unlink(missing_ok=True)

    peers = {
        "objcopy": Runner([tool("objcopy"), "-Ibinary", "-Oelf64-x86-64", data, output], prepare=clear),
        "cp": Runner([tool("cp"), "--reflink=never", data, output], prepare=clear),
    }
    command = [Path(sys.executable).with_name("objsmith"), "embed", data, "-o", output]
    yield Case("`embed()`", f"{size / 1e6:,g} MB", Runner(lambda: embed([data], output), check, clear), peers)
    yield Case("`objsmith embed`", f"{size / 1e6:,g} MB", Runner(command, check, clear), peers)
    clear()
    data.unlink()

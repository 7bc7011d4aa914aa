"""Compile the start-up code and the compiler helpers into the archives in src/objsmith/runtime/data.

Usage: python tools/build_runtime.py [ARCHIVE...]

It needs Debian 12's clang-16 and llvm packages; another compiler would give other bytes. Each archive comes with
an index, a line a member: its name, the symbols that it defines, "needs", and the symbols that it refers to.

A link takes whole members, so a source file is compiled once for each function that it marks as a ROUTINE (see
routine.h), or once for each name in a line "// members: NAME...", with -DMEMBER_NAME. Any other file is one member.
"""

import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from objsmith.elf.archive import Member, encode_archive

TOOLS = Path(__file__).resolve().parent
DATA = TOOLS.parent / "src/objsmith/runtime/data"
COMPILER, NM = "clang-16", "llvm-nm"

_FLAGS = (
    "-O2 -std=gnu11 -ffreestanding -nostdlibinc -fwrapv -fno-strict-aliasing -fno-stack-protector -ffp-contract=off"
    " -fasynchronous-unwind-tables -fomit-frame-pointer -fno-ident -fno-addrsig -Wall -Werror -Wno-static-in-inline"
    " -Wno-multichar -Wno-unused-function"
)
# A program has a hardware protection only if all its objects are marked as ready for it.
_X86_64 = "--target=x86_64-linux-gnu -mcx16 -fPIC -fcf-protection=full"
_AARCH64 = "--target=aarch64-linux-gnu -fPIC -mbranch-protection=standard -mno-outline-atomics"
_WINDOWS = "--target=x86_64-pc-windows-msvc -mcx16 -mno-incremental-linker-compatible"
# For each archive: the folder of its sources, and the compiler's flags.
ARCHIVES = {
    "helpers-x86_64": ("helpers", _X86_64),
    "helpers-aarch64": ("helpers", _AARCH64),
    "helpers-windows_x86_64": ("helpers", _WINDOWS),
    "loader-x86_64": ("loader", _X86_64),
    "loader-aarch64": ("loader", _AARCH64),
    "startup-x86_64": ("startup", _X86_64),
    "startup-aarch64": ("startup", _AARCH64),
    "startup-windows_x86_64": ("windows", _WINDOWS),
}

# GNU_PROPERTY_AARCH64_FEATURE_1_AND. clang 16 predates the guarded control stack, which all its code is fit for.
_BTI_PAC, _BTI_PAC_GCS = (b"GNU\0" + struct.pack("<3I", 0xC0000000, 4, bits) for bits in (0b011, 0b111))
# The compiler's own names for COFF's constants and pointers, which every object that uses one defines.
_COMPILER_MADE = ("__real@", "__xmm@", "??_C@", ".refptr.", ".weak.")


class Job(NamedTuple):
    """The making of one member."""

    name: str
    source: Path
    flags: tuple[str, ...] = ()
    text: str = ""  # follows the source


def build(archive: str) -> dict[str, bytes]:
    """Return an archive and its index, by file name."""
    folder, target_flags = ARCHIVES[archive]
    command = [COMPILER, *_FLAGS.split(), *target_flags.split(), f"-I{TOOLS}"]
    jobs = [job for source in sorted((TOOLS / folder).glob("*.[cS]")) for job in _jobs(command, source)]
    members, index = [], []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        paths = list(pool.map(lambda job: _compile(command, job, Path(scratch)), jobs))
        for path, (defined, needed) in zip(paths, _symbols(paths), strict=True):
            if defined:  # a file that is only for another machine defines nothing
                data = path.read_bytes().replace(_BTI_PAC, _BTI_PAC_GCS)
                members.append(Member(path.name, data, [name.encode() for name in defined]))
                index.append(" ".join([path.name, *defined, "needs", *needed]) + "\n")
    return {f"{archive}.a": encode_archive(members), f"{archive}.txt": "".join(index).encode()}


def _jobs(command: list[str], source: Path) -> Iterator[Job]:
    if listed := " ".join(re.findall(r"^// members: (.*)", source.read_text(), re.MULTILINE)).split():
        yield from (Job(name, source, (f"-DMEMBER_{name}",)) for name in listed)
        return
    # Listing the functions of a trial compilation finds those that macros define too.
    trial = [*command, "-DROUTINE=__attribute__((cold))", "-O0", "-S", "-emit-llvm", "-o-", str(source)]
    code = _run(trial) if source.suffix == ".c" else ""
    marked = set(re.findall(r"^attributes (#\d+) = \{[^\n]* cold ", code, re.MULTILINE))
    functions = re.findall(r"^define [^@]*@(\w+)\(.* (#\d+)", code, re.MULTILINE)
    routines = [name for name, attributes in functions if attributes in marked]
    yield from (Job(name, source, text=f"extern __typeof__({name}) {name};") for name in routines)
    if not routines:
        yield Job(source.stem, source)


def _compile(command: list[str], job: Job, folder: Path) -> Path:
    path = folder / f"{job.name}.o"
    language = "c" if job.source.suffix == ".c" else "assembler-with-cpp"
    # Read from a pipe, the source leaves no path of this machine in the object.
    text = f'#include "{job.source}"\n{job.text}\n'
    named = ["-Xclang", "-main-file-name", "-Xclang", job.source.name]
    _run([*command, *job.flags, *named, "-Qunused-arguments", "-c", "-x", language, "-", "-o", str(path)], text)
    return path


def _symbols(paths: list[Path]) -> list[tuple[list[str], list[str]]]:
    """Return the global symbols that each object defines, and those that it leaves undefined."""
    found: dict[str, tuple[list[str], list[str]]] = {str(path): ([], []) for path in paths}
    for line in _run([NM, "--portability", "--print-file-name", "--extern-only", *found]).splitlines():
        path, _, rest = line.partition(": ")
        name, kind = rest.split()[:2]
        if not name.startswith(_COMPILER_MADE):
            found[path][kind in "Uwv"].append(name)
    return list(found.values())


def _run(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    """Write the archives that the command line names, or all."""
    for archive in sys.argv[1:] or ARCHIVES:
        for name, data in build(archive).items():
            (DATA / name).write_bytes(data)


if __name__ == "__main__":
    main()

"""Write the table of glibc's symbols in src/objsmith/runtime/data, from real libraries.

Usage: python tools/build_glibc_table.py FOLDER

FOLDER holds the systems that .ci/setup-glibc.sh installs. src/objsmith/runtime/glibc.py describes the format.
A release is written as its minor number here: 17 is glibc 2.17.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from objsmith import targets
from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.linker.input.library_reader import read_library
from objsmith.linking.disk.input_files import Source
from objsmith.runtime.glibc import NEWEST, OLDEST, library_names
from objsmith.runtime.stored import DATA

RELEASES = (OLDEST, 28, 34, NEWEST)  # those that conda-forge has a system of
# Added to libpthread in 2.30 and 2.31, and moved to libc in 2.34, so none of our systems shows their first library.
_BRIEFLY_IN_PTHREAD = re.compile(r"pthread_(cond|mutex|rwlock)_clock.*|sem_clockwait|pthread_clockjoin_np")
# Not for programs; or, as with pthread_atfork, an old form of what the start-up code has.
_LEFT_OUT = re.compile(r"__.*_version_placeholder|pthread_atfork")
# These took their arguments by value until 2.31, and by pointer since. An object does not say which it means.
_CHANGED_SIGNATURE, _CHANGED_IN = re.compile(r"totalorder.*"), 31
# libgcc_s's versions follow gcc. For each, the first glibc whose manylinux policy allows it on both machines.
_RELEASE_OF_GCC = {3: OLDEST, 4: OLDEST, 7: 27, 11: 34, 12: 35, 13: 39, 14: 39}


class Variable(NamedTuple):
    """What a program must know to hold its own copy of a library's variable."""

    size: int
    align: int
    is_writable: bool
    first_alias: str


class Export(NamedTuple):
    """A symbol, as one release has it."""

    library: str
    variable: Variable | None


def build(machine: str, folder: Path) -> str:
    """Return the table for one machine."""
    systems = {release: _exports(machine, folder / f"{machine}-2.{release}/lib64", release) for release in RELEASES}
    groups = defaultdict(list)
    # A name that the newest release has dropped is left out, since an output must run on every later one.
    for name, version in sorted(systems[NEWEST]):
        found = {release: exports[name, version] for release, exports in systems.items() if (name, version) in exports}
        floors = range(_first_release(version), NEWEST + 1)
        for library, run in groupby(floors, partial(_library_at, name, found)):
            span = list(run)
            groups[version, library, span[0], span[-1]].append(_line(name, found.values()))
    return "".join(
        f"[{library} {version} 2.{first} 2.{last}]\n" + "".join(f"{line}\n" for line in lines)
        for (version, library, first, last), lines in sorted(groups.items(), key=lambda item: _order(*item[0]))
    )


def _line(name: str, exports: Iterable[Export]) -> str:
    """Describe a symbol in a way that suits every release."""
    if not (variables := [export.variable for export in exports if export.variable]):
        return name
    sizes, aligns, writable, aliases = zip(*variables, strict=True)
    return f"{name} {max(sizes)} {max(aligns)} {'rw' if any(writable) else 'r'} {min(aliases)}"


def _library_at(name: str, found: dict[int, Export], floor: int) -> str:
    """Symbols move into libc, and their old library stays as a stub. So naming the old library is always safe."""
    if floor < 34 and _BRIEFLY_IN_PTHREAD.fullmatch(name):
        return "libpthread.so.0"
    return found[max((release for release in found if release <= floor), default=min(found))].library


def _exports(machine: str, folder: Path, release: int) -> dict[tuple[str, str], Export]:
    """Return a system's symbols by name and version. Of two libraries that have one, the first counts."""
    exports: dict[tuple[str, str], Export] = {}
    for file in (name for name in library_names(targets.by_name(machine)) if (folder / name).exists()):
        library = read_library(Source.on_disk(str(folder / file)))
        first_at_address: dict[int, str] = {}
        rows = where(library.is_defined)
        for raw_name, row in sorted(zip(library.names.take(rows).tolist(), rows.tolist(), strict=True)):
            name, version = raw_name.decode(), library.version_names.get(library.version[row], b"").decode()
            is_public = re.fullmatch(r"(GLIBC|GCC)_[\d.]+", version) and not _LEFT_OUT.fullmatch(name)
            # These systems are Red Hat's, which add symbols of later releases. Their libgcc_s is a recent one.
            if not is_public or name == version or _first_release(version) > release:
                continue
            if _CHANGED_SIGNATURE.fullmatch(name) and _first_release(version) < _CHANGED_IN:
                continue
            variable = None
            if library.type[row] == elf.STT_OBJECT:
                address = int(library.value[row])
                align = min(address & -address, int(library.section_align[row]))
                alias = first_at_address.setdefault(address, name)
                variable = Variable(int(library.size[row]), align, not library.is_read_only[row], alias)
            exports.setdefault((name, version), Export(file, variable))
    return exports


def _first_release(version: str) -> int:
    major, minor = _numbers(version)[:2]
    return _RELEASE_OF_GCC.get(major, NEWEST + 1) if version.startswith("GCC") else max(minor, OLDEST)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _order(version: str, library: str, first: int, last: int) -> tuple[object, ...]:
    return _numbers(version), library, first, last


def main() -> None:
    """Write the table of each machine."""
    for machine in targets.NAMES:
        Path(DATA, f"glibc-{machine}.txt").write_bytes(build(machine, Path(sys.argv[1])).encode())


if __name__ == "__main__":
    main()

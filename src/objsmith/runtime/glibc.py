"""The built-in table of glibc's symbols, for linking against a glibc that is not installed.

The *floor* is the oldest release that an output is to run on. It is written as its minor number: 17 is glibc 2.17.
tools/build_glibc_table.py writes one table for each machine, in groups that rise by symbol version:

    [libc.so.6 GLIBC_2.2.5 2.17 2.39]       a library, a symbol version, and the floors that the group is for
    puts                                    a function
    environ 8 8 rw __environ                a variable: size, alignment, protection, and the first of its aliases
"""

import os
import re
from functools import cache
from typing import NamedTuple

import numpy as np

from objsmith.columns.strings import Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, UsageError, printable
from objsmith.files import read_bytes
from objsmith.linker.model.library import SharedLibrary
from objsmith.runtime.stored import DATA
from objsmith.targets.model import Target

OLDEST, NEWEST = 17, 39
DEFAULT_FLOOR = 28

LIBC, LIBM, LIBGCC = "libc.so.6", "libm.so.6", "libgcc_s.so.1"
# By the name that follows -l. In 2.34, libc took over the first four wholly, and much of the next two.
MERGED_LIBRARIES = {"pthread": "libpthread.so.0", "dl": "libdl.so.2", "rt": "librt.so.1", "util": "libutil.so.1"}
LIBRARIES = {
    "c": LIBC,
    "m": LIBM,
    "mvec": "libmvec.so.1",
    "gcc_s": LIBGCC,
    **MERGED_LIBRARIES,
    "anl": "libanl.so.1",
    "resolv": "libresolv.so.2",
}

_HEADING = re.compile(rb"\[(\S+) (\S+) 2\.(\d+) 2\.(\d+)\]\r?\n")  # git on Windows may add the \r
# Versions with no symbol, by which a file says that it needs a feature of the dynamic linker.
_RELEASE_OF_FEATURE = {b"GLIBC_ABI_DT_RELR": 36}
_VARIABLE_SPACING = 1 << 16  # of the addresses that variables are given; more than any size or alignment


class _Group(NamedTuple):
    library: str
    version: bytes
    floors: range
    details_of_name: dict[bytes, bytes]


class _Symbol(NamedTuple):
    name: bytes
    details: bytes  # the rest of a variable's line
    version: bytes
    is_default: bool


def parse_floor(text: object) -> int:
    """Return the floor that a release such as "2.17" stands for."""
    match = re.fullmatch(r"2\.([0-9]{1,3})", text) if isinstance(text, str) else None
    if not match or not OLDEST <= int(match[1]) <= NEWEST:
        hint = f'pass a string from "2.{OLDEST}" to "2.{NEWEST}"; the output also runs on every later release'
        raise UsageError(Diagnostic("glibc", f"{text!r} is not a release that objsmith has the symbols of", hint))
    return int(match[1])


def library_names(target: Target) -> tuple[str, ...]:
    """Return the file names of glibc's libraries and of libgcc_s, in the order in which a link searches them."""
    assert target.linking
    return (*LIBRARIES.values(), os.path.basename(target.linking.interpreter))


@cache
def libraries_at(target: Target, floor: int) -> dict[str, SharedLibrary]:
    """Return each library as a link for `floor` must see it, by file name."""
    groups = [group for group in _groups(target.name) if floor in group.floors]
    # A name means its highest version, even where a later release has stopped offering that one to new programs.
    last_group = {name: group for group in groups for name in group.details_of_name}
    symbols: dict[str, list[_Symbol]] = {file: [] for file in library_names(target)}
    for group in groups:
        symbols[group.library] += [
            _Symbol(name, details, group.version, last_group[name] is group)
            for name, details in group.details_of_name.items()
        ]
    versions = [group.version for group in groups]
    versions += [feature for feature, release in _RELEASE_OF_FEATURE.items() if release <= floor]
    numbers = {version: number for number, version in enumerate(dict.fromkeys(versions), elf.VER_NDX_GLOBAL + 1)}
    return {file: _library(target, floor, file, own, numbers) for file, own in symbols.items()}


def first_floor_with(target: Target, symbol: bytes) -> int | None:
    """Return the lowest floor that has a symbol, which may be written as name@version; None if none has it."""
    return _first_floors(target.name).get(symbol)


def check_library(target: Target, floor: int, library: SharedLibrary) -> None:
    """Refuse a shared library that would not load on a system with the glibc `floor`."""
    files = {name.encode() for name in library_names(target)}
    offered = libraries_at(target, floor)[LIBC].version_names.values()
    lacking = [need for need in library.needed_versions if need.library in files and need.name not in offered]
    if not lacking:
        return
    release, version = max((_first_floor_of(target, need.name), need.name) for need in lacking)
    what = f"the library needs the symbol version {printable(version)}, which a system with glibc 2.{floor} lacks"
    hint = f"use a build of it for glibc 2.{floor}"
    if version == b"GLIBC_PRIVATE":
        what, hint = "the library works only with the build of glibc that it came with", "leave it out"
    elif release <= NEWEST:
        hint += f', or pass glibc="2.{release}" (--glibc 2.{release})'
    values = {"library": library.name, "version": version}
    raise LinkError(Diagnostic(library.name, what, hint, code="library-needs-newer-glibc", values=values))


def _first_floor_of(target: Target, version: bytes) -> int:
    floors = (group.floors.start for group in _groups(target.name) if group.version == version)
    return min(floors, default=_RELEASE_OF_FEATURE.get(version, NEWEST + 1))


@cache
def _groups(machine: str) -> list[_Group]:
    fields = iter(_HEADING.split(read_bytes(os.path.join(DATA, f"glibc-{machine}.txt")))[1:])
    groups = []
    for library, version, first, last, body in zip(*[fields] * 5, strict=True):
        details_of_name = dict(line.partition(b" ")[::2] for line in body.splitlines())
        groups.append(_Group(library.decode(), version, range(int(first), int(last) + 1), details_of_name))
    return groups


@cache
def _first_floors(machine: str) -> dict[bytes, int]:
    return {
        spelling: group.floors.start
        for group in sorted(_groups(machine), key=lambda group: -group.floors.start)  # so that the lowest stays
        for name in group.details_of_name
        for spelling in (name, name + b"@" + group.version)
    }


def _library(target: Target, floor: int, file: str, symbols: list[_Symbol], numbers: dict[bytes, int]) -> SharedLibrary:
    """Return what the linker would read from a real library. `numbers` are those of the symbol versions."""
    count = len(symbols)
    names = Strings.of([symbol.name for symbol in symbols])
    kind = np.full(count, elf.STT_FUNC, np.uint8)
    value, size, align = np.zeros((3, count), np.int64)
    is_read_only = np.zeros(count, np.bool_)
    # The linker knows aliases by their equal addresses, and copies them into a program together.
    address_of_alias: dict[bytes, int] = {}
    for row, symbol in enumerate(symbols):
        if symbol.details:
            length, alignment, protection, alias = symbol.details.split()
            value[row] = address_of_alias.setdefault(alias, (len(address_of_alias) + 1) * _VARIABLE_SPACING)
            kind[row], size[row], align[row] = elf.STT_OBJECT, int(length), int(alignment)
            is_read_only[row] = protection == b"r"
    dynamic_linker = library_names(target)[-1]
    return SharedLibrary(
        name=f"<{file} of glibc 2.{floor}>",
        machine=target.machine,
        soname=file.encode(),
        needed=() if file == dynamic_linker else ((dynamic_linker if file == LIBC else LIBC).encode(),),
        runpath=(),
        auditors=(),
        warnings={},
        version_names={number: version for version, number in numbers.items()},
        needed_versions=(),
        names=names,
        hashes=hash_strings(names),
        is_defined=np.ones(count, np.bool_),
        is_default=np.array([symbol.is_default for symbol in symbols], np.bool_),
        is_weak=np.zeros(count, np.bool_),
        type=kind,
        other=np.zeros(count, np.uint8),
        value=value,
        size=size,
        version=np.array([numbers[symbol.version] for symbol in symbols], np.uint16),
        section=np.ones(count, np.int64),
        section_align=align,
        is_read_only=is_read_only,
    )

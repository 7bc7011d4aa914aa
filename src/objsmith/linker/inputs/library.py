"""What a link needs to know of a shared library."""

from functools import cached_property, lru_cache

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, lookup, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.strings import PADDING, Hashes, StringIndex, Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED, Headers, read_headers
from objsmith.elf.records import DYNAMIC, PROGRAM_HEADER, SYMBOL
from objsmith.elf.versions import read_definitions, string_at
from objsmith.errors import Diagnostic, FormatError, LinkError
from objsmith.frozen import Frozen
from objsmith.linker.inputs.sources import Source
from objsmith.linker.inputs.stems import WARNING_PREFIX


class SharedLibrary(Frozen):
    """A library's dynamic entries and global symbols. Nothing here refers to the file any more."""

    name: str
    machine: int
    soname: bytes | None
    needed: tuple[bytes, ...]
    runpath: tuple[str, ...]
    warnings: dict[bytes, bytes]  # what to tell whoever uses a name
    version_names: dict[int, bytes]  # by number, without the base version

    names: Strings
    hashes: Hashes
    is_defined: Mask
    is_default: Mask  # defined, and found by its plain name
    is_weak: Mask
    type: Column
    other: Column
    value: Column
    size: Column
    version: Column
    section: Column
    section_align: Ints
    is_read_only: Mask  # once the loader has relocated it

    @cached_property
    def definitions(self) -> StringIndex:
        """The names that the library defines in any version."""
        rows = where(self.is_defined)
        return StringIndex.of(self.names.take(rows), self.hashes[rows])

    @cached_property
    def row_of_version(self) -> dict[tuple[bytes, bytes | None], int]:
        """The definitions by name and version."""
        rows = where(self.is_defined)
        versions = map(self.version_names.get, self.version[rows].tolist())
        return dict(zip(zip(self.names.take(rows).tolist(), versions, strict=True), rows.tolist(), strict=True))


@lru_cache(maxsize=128)
def read_library(source: Source) -> SharedLibrary:
    """Read a shared library, once a process for each state of the file."""
    data = source.map()
    headers = read_headers(data, np.zeros(1, np.int64), np.array([len(data)]), [source.name])
    tables = where(headers.type == elf.SHT_DYNSYM)[:1]
    if not len(tables):
        hint = "link with a copy that still has its section headers"
        raise FormatError(Diagnostic(source.name, "the library has no .dynsym section", hint))
    names_row = headers.follow(tables, headers.records["link"][tables], "sh_link")
    headers.check_string_tables(data, names_row)
    strings = _contents(data, headers, names_row[0])
    symbols = np.frombuffer(_of_type(data, headers, elf.SHT_DYNSYM, SYMBOL.itemsize), SYMBOL)
    versions = np.frombuffer(_of_type(data, headers, elf.SHT_GNU_VERSYM, 2) or b"\1\0" * len(symbols), "<u2")
    if len(versions) != len(symbols) or symbols["name"].max(initial=0) >= len(strings):
        raise FormatError(Diagnostic(source.name, ".dynsym disagrees with .dynstr or .gnu.version", DAMAGED))

    entries = np.frombuffer(_of_type(data, headers, elf.SHT_DYNAMIC, DYNAMIC.itemsize), DYNAMIC).tolist()
    if any(tag == elf.DT_FLAGS_1 and value & elf.DF_1_PIE for tag, value in entries):
        raise LinkError(Diagnostic(source.name, "the file is a program, not a library", "link its objects instead"))

    def texts(*tags: int) -> list[bytes]:
        return [string_at(strings, value, source.name) for tag, value in entries if tag in tags]

    is_visible = (symbols["shndx"] == elf.SHN_UNDEF) | (versions != elf.VER_NDX_LOCAL)
    rows = where((symbols["info"] >> 4 != elf.STB_LOCAL) & is_visible)
    symbols, versions = symbols[rows], versions[rows]
    names = Strings.terminated(as_bytes(strings + bytes(PADDING)), symbols["name"].astype(np.int64))
    section = symbols["shndx"].astype(np.int64)
    header = np.where(section < len(headers.type), section, -1)
    defined = read_definitions(_of_type(data, headers, elf.SHT_GNU_VERDEF, 1), strings, source.name)
    return SharedLibrary(
        name=source.name,
        machine=int(headers.files["machine"][0]),
        soname=next(iter(texts(elf.DT_SONAME)), None),
        needed=tuple(texts(elf.DT_NEEDED)),
        runpath=tuple(path for text in texts(elf.DT_RUNPATH, elf.DT_RPATH) for path in decode_name(text).split(":")),
        version_names={version.number: version.name for version in defined if not version.flags & elf.VER_FLG_BASE},
        warnings=_warnings(data, headers),
        names=names,
        hashes=hash_strings(names),
        is_defined=section != elf.SHN_UNDEF,
        is_default=(section != elf.SHN_UNDEF) & (versions < elf.VERSYM_HIDDEN),
        is_weak=symbols["info"] >> 4 == elf.STB_WEAK,
        type=symbols["info"] & 15,
        other=symbols["other"].copy(),
        value=symbols["value"].astype(np.int64),
        size=symbols["size"].astype(np.int64),
        version=versions & (elf.VERSYM_HIDDEN - 1),
        section=section,
        section_align=lookup(headers.records["addralign"].astype(np.int64), header, 1),
        is_read_only=(lookup(headers.records["flags"], header, elf.SHF_WRITE) & elf.SHF_WRITE == 0)
        | _is_in_relro(data, headers, symbols["value"]),
    )


@lru_cache(maxsize=256)
def unmet_references(library: SharedLibrary, others: tuple[SharedLibrary, ...]) -> Ints:
    """Return the rows of the strong references of `library` that none of `others` defines."""
    rows = where(~library.is_defined & ~library.is_weak)
    for other in others:
        if len(rows) and other is not library:
            rows = rows[other.definitions.find(library.names.take(rows), library.hashes[rows]) == NONE]
    return rows


def _contents(data: Bytes, headers: Headers, row: int) -> bytes:
    return data[headers.position[row] : headers.position[row] + headers.size[row]].tobytes()


def _of_type(data: Bytes, headers: Headers, section_type: int, entry_size: int) -> bytes:
    rows = where(headers.type == section_type)[:1]
    headers.entry_counts(rows, entry_size)
    return _contents(data, headers, rows[0]) if len(rows) else b""


def _warnings(data: Bytes, headers: Headers) -> dict[bytes, bytes]:
    names = (
        _contents(data, headers, headers.names_row[0]) if headers.type[headers.names_row[0]] == elf.SHT_STRTAB else b""
    )
    return {
        string_at(names, start + len(WARNING_PREFIX), headers.names[0]): _contents(data, headers, row)
        for row, start in enumerate(headers.records["name"].tolist())
        if names.startswith(WARNING_PREFIX, start) and headers.type[row] == elf.SHT_PROGBITS
    }


def _is_in_relro(data: Bytes, headers: Headers, addresses: Column) -> Mask:
    start, count = int(headers.files["phoff"][0]), int(headers.files["phnum"][0])
    if start + count * PROGRAM_HEADER.itemsize > len(data):
        raise FormatError(Diagnostic(headers.names[0], f"program headers at {start:#x} pass the file's end", DAMAGED))
    segments = np.frombuffer(data, PROGRAM_HEADER, count, start)
    is_inside = np.zeros(len(addresses), np.bool_)
    for segment in segments[segments["type"] == elf.PT_GNU_RELRO][:1]:
        is_inside = addresses - segment["vaddr"] < segment["memsz"]
    return is_inside

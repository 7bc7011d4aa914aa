"""Read a shared library's dynamic entries and symbols."""

from functools import lru_cache

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import lookup, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.strings import PADDING, Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.elf.dynamic import DynamicTables
from objsmith.elf.entries import MAX_NAME_BYTES_PER_FILE_BYTE, section_names
from objsmith.elf.headers import Headers, headers_of_file
from objsmith.elf.records import SYMBOL
from objsmith.elf.versions import read_definitions, read_needs, string_at
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.stems import WARNING_PREFIX
from objsmith.linker.model.library import SharedLibrary
from objsmith.linking.disk.input_files import Source
from objsmith.linking.disk.mapping import opened

_UNKNOWN_ALIGN = 4096  # without section headers, only a symbol's address limits its alignment


@lru_cache(maxsize=128)
def read_library(source: Source) -> SharedLibrary:
    """Read a shared library, and keep the result for as long as the file stays unchanged."""
    with opened(source) as data:
        return _read(source, headers_of_file(data, source.name))


def _read(source: Source, headers: Headers) -> SharedLibrary:
    tables = DynamicTables(headers)
    entries, count = tables.entries, tables.symbol_count()
    strings = tables.table(elf.DT_STRTAB, tables.value_of_tag.get(elf.DT_STRSZ, 0))
    symbols = np.frombuffer(tables.table(elf.DT_SYMTAB, count * SYMBOL.itemsize), SYMBOL)
    versions = np.frombuffer(tables.table(elf.DT_VERSYM, 2 * len(symbols)) or b"\1\0" * len(symbols), "<u2")
    if symbols["name"].max(initial=0) > len(strings):
        raise tables.error(f"a symbol's name lies outside the string table of {len(strings):#x} bytes")
    if any(tag == elf.DT_FLAGS_1 and value & elf.DF_1_PIE for tag, value in entries):
        raise LinkError(Diagnostic(source.name, "the file is a program, not a library", "link its objects instead"))

    def texts(*tags: int) -> list[bytes]:
        return [string_at(strings, value, source.name) for tag, value in entries if tag in tags]

    def paths(*tags: int) -> tuple[str, ...]:
        return tuple(path for text in texts(*tags) for path in decode_name(text).split(":"))

    is_visible = (symbols["shndx"] == elf.SHN_UNDEF) | (versions != elf.VER_NDX_LOCAL)
    rows = where((symbols["info"] >> 4 != elf.STB_LOCAL) & is_visible)
    symbols, versions = symbols[rows], versions[rows]
    names = Strings.terminated(as_bytes(strings + bytes(PADDING)), symbols["name"].astype(np.int64))
    if names.length.sum() > MAX_NAME_BYTES_PER_FILE_BYTE * source.size:
        raise tables.error(f"symbol names add up to over {MAX_NAME_BYTES_PER_FILE_BYTE} times the file's size")
    section = symbols["shndx"].astype(np.int64)
    header = np.where(section < len(headers.outline.type), section, -1)
    defined = read_definitions(tables.versions(elf.DT_VERDEF, elf.SHT_GNU_VERDEF), strings, source.name)
    wanted = read_needs(tables.versions(elf.DT_VERNEED, elf.SHT_GNU_VERNEED), strings, source.name)
    return SharedLibrary(
        name=source.name,
        machine=tables.header["machine"],
        soname=next(iter(texts(elf.DT_SONAME)), None),
        needed=tuple(texts(elf.DT_NEEDED)),
        runpath=paths(elf.DT_RUNPATH, elf.DT_RPATH),
        auditors=paths(elf.DT_AUDIT),
        version_names={version.number: version.name for version in defined if not version.flags & elf.VER_FLG_BASE},
        needed_versions=tuple(version for version in wanted if not version.flags & elf.VER_FLG_WEAK),
        warnings=_warnings(headers),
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
        section_align=lookup(headers.records["addralign"].astype(np.int64), header, _UNKNOWN_ALIGN),
        is_zero_filled=lookup(headers.outline.type, header, 0) == elf.SHT_NOBITS,
        is_read_only=tables.is_read_only(symbols["value"]),
    )


def _warnings(headers: Headers) -> dict[bytes, bytes]:
    types, prefix = headers.outline.type, decode_name(WARNING_PREFIX)
    if not len(types) or WARNING_PREFIX not in headers.contents(headers.outline.names_row.item()).tobytes():
        return {}
    return {
        encode_name(name.removeprefix(prefix)): headers.contents(row).tobytes()
        for row, name in enumerate(section_names(headers))
        if name.startswith(prefix) and types[row] == elf.SHT_PROGBITS
    }

"""The dynamic symbol table, with its strings, versions and hash tables."""

from itertools import accumulate

import numpy as np

from objsmith.columns.arrays import (
    Bytes,
    Column,
    Ints,
    distinct,
    group_rows,
    is_among,
    mask_of,
    stable_order,
    where,
)
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.hash_tables import gnu_bucket_count, gnu_hash_table, gnu_hashes, sysv_hash_table
from objsmith.elf.records import SYMBOL
from objsmith.elf.versions import Version, encode_definitions, encode_needs
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table, replace
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.layout import READ_ONLY, Chunk, Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.exports import MAX_VERSIONS, Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import Copies
from objsmith.linker.synthetic.symtab import SymbolList, fill_symbols, list_symbols

_RELR_VERSION = b"GLIBC_ABI_DT_RELR"  # needing it stops a glibc that is too old to know DT_RELR


class DynamicSymbols(Table):
    """`.dynsym` but for its values, and the sections that go with it."""

    symbols: SymbolList
    sorted_rows: Ints  # the listed symbols' rows in the input table, rising
    sorted_indices: Ints  # in step: their places in the table
    text_entries: list[tuple[int, int]]  # of the dynamic section: a tag, and its string's offset in `.dynstr`

    def indices(self, rows: Ints) -> Ints:
        """Return the places of some symbols in the table."""
        return self.sorted_indices[self.sorted_rows.searchsorted(rows)]


def plan_dynamic_symbols(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    exports: Exports,
    slots: Slots,
    imports: Ints,
    copies: Copies,
    class_of_symbol: Column,
    libraries: tuple[LibraryUse, ...],
    texts: tuple[tuple[int, bytes], ...],
    has_relr: bool,
    options: LinkOptions,
) -> DynamicSymbols:
    """List the exports and the imports that are used. `texts` are the dynamic section's tags and strings."""
    copied = names.of_symbols(np.concatenate([slots.copied, *(block.symbol for block in copies.blocks)]))
    imported = names.of_symbols(imports[class_of_symbol[imports] >= SymbolClass.UNRESOLVED])
    listed = distinct(np.concatenate([where(exports.is_exported), imported, copied]))
    strings, (alias_library, alias_row, alias_symbol) = _without_versions(names).take(listed), copies.aliases.T
    own = listed
    if len(alias_row):  # an alias starts as a second entry for the name that has its address
        own = np.append(listed, names.of_symbols(alias_symbol))
        aliases = [libraries[number].library.names[row] for number, row in zip(alias_library, alias_row, strict=True)]
        strings = Strings.concatenate([Strings(*strings.to_table(), strings.length), Strings.of(aliases)])
    entries, is_copied = list_symbols(objects.symbols, resolution, 0, own[:0], own), mask_of(copied, names.count)[own]
    info, other = entries.records["info"][1:], entries.records["other"][1:]
    is_defined = resolution.origin[own] <= Origin.BUILTIN
    version = np.where(is_defined, exports.version[own], elf.VER_NDX_GLOBAL)

    # An import takes some traits from its library.
    library_row, versions = np.append(resolution.library_row[listed], alias_row), list(exports.versions)
    for number, use in enumerate(libraries):
        if len(items := where(resolution.library[own] == number)):
            library, rows, is_alias = use.library, library_row[items], items >= len(listed)
            info[items[is_alias]], other[items[is_alias]] = elf.STB_GLOBAL << 4 | library.type[rows[is_alias]], 0
            weak = items[is_copied[items] & library.is_weak[rows]]
            info[weak] = elf.STB_WEAK << 4 | info[weak] & 15
            other[items] |= library.other[rows] & 0xFC
            for theirs, picks in group_rows(library.version[rows]):
                if name := library.version_names.get(theirs):
                    version[items[picks]] = _add_need(versions, name, use.needed_name)
    glibc = [item for item in versions if item.library.startswith(b"libc.so.") and item.name.startswith(b"GLIBC_2.")]
    if has_relr and glibc:
        _add_need(versions, _RELR_VERSION, glibc[0].library)

    is_hashed = is_defined | is_copied
    if len(slots.canonical):
        # A canonical PLT entry is the function's address in all modules, so the dynamic linker must find it by name.
        canonical = where(is_among(entries.rows, slots.canonical))
        info[canonical], is_hashed[canonical] = info[canonical] & 0xF0 | elf.STT_FUNC, True
    hashed = where(is_hashed)
    hashes = gnu_hashes(strings.take(hashed))
    by_bucket = stable_order(hashes % gnu_bucket_count(len(hashed)))
    order = np.concatenate([where(~is_hashed), hashed[by_bucket]])
    strings = strings.take(order)
    records = np.zeros(len(order) + 1, SYMBOL)
    records["info"][1:], records["other"][1:] = info[order], other[order]
    chunks, offset_of_text = _string_and_version_tables(records, strings, version[order], versions, texts)
    if options.hash_style != "sysv":
        contents = gnu_hash_table(hashes[by_bucket], len(records) - len(hashed))
        chunks.append(_section(".gnu.hash", elf.SHT_GNU_HASH, 8, contents, 0, ".dynsym"))
    if options.hash_style != "gnu":
        chunks.append(_section(".hash", elf.SHT_HASH, 4, sysv_hash_table(strings), 4, ".dynsym"))
    index_of_entry, by_row = np.empty(len(order), np.int64), entries.rows[: len(listed)].argsort()
    index_of_entry[order] = np.arange(1, len(order) + 1)
    symbols = SymbolList(records, entries.rows[order], tuple(chunks))
    tags = [(tag, offset_of_text[text]) for tag, text in texts]
    return DynamicSymbols(symbols, entries.rows[by_row], index_of_entry[by_row], tags)


def fill_dynamic_symbols(dynsym: DynamicSymbols, slots: Slots, layout: Layout, values: SymbolValues) -> Bytes:
    """Return `.dynsym`."""
    records = fill_symbols(dynsym.symbols, layout, values)[0].view(SYMBOL)
    if len(ifuncs := slots.plt_ifuncs):  # one whose address is taken is exported as its PLT entry
        ifuncs = ifuncs[is_among(ifuncs, slots.canonical) & is_among(ifuncs, dynsym.sorted_rows)]
        rows, plt = dynsym.indices(ifuncs), layout.chunks.get(".plt.sec", layout.chunks[".plt"])
        records["value"][rows], records["size"][rows] = values.address[ifuncs], 0
        records["shndx"][rows] = plt.section.index
    return records.view(np.uint8)


def _without_versions(names: Names) -> Strings:
    """Return the names, with "f" for "f@V"."""
    strings, spellings = names.index.strings, names.spellings
    if not spellings.pairs:
        return strings
    length = strings.length.copy()
    length[spellings.whole] = length[spellings.exact] = length[spellings.plain]
    return replace(strings, length=length)


def _add_need(versions: list[Version], name: bytes, library: bytes) -> int:
    """Append a library's version that the output needs, after its own, and return its number."""
    if (number := (versions[-1].number if versions else elf.VER_NDX_GLOBAL) + 1) >= MAX_VERSIONS:
        what = f"the versions pass ELF's limit of {MAX_VERSIONS}"
        raise LinkError(Diagnostic("", what, "define fewer", code="limit"))
    versions.append(Version(number, name, library=library))
    return number


def _string_and_version_tables(
    records: Column, names: Strings, version: Column, versions: list[Version], texts: tuple[tuple[int, bytes], ...]
) -> tuple[list[Chunk], dict[bytes, int]]:
    """Give `records` their names. Return the sections, and where in `.dynstr` all other strings are."""
    version_texts = (text for item in versions for text in (item.name, item.library, *item.parents))
    others = dict.fromkeys([b"", *(text for _, text in texts), *version_texts])
    *starts, size = accumulate((len(text) + 1 for text in others), initial=0)
    offset_of_text, (table, offsets) = dict(zip(others, starts, strict=True)), names.to_table()
    records["name"][1:] = size + offsets
    chunks = [
        _section(".dynsym", elf.SHT_DYNSYM, 8, records.nbytes, SYMBOL.itemsize, ".dynstr", info=1),
        _section(".dynstr", elf.SHT_STRTAB, 1, b"\0".join([*others, table.tobytes()]), 0, ""),
    ]
    if versions:
        contents = bytes(2) + version.astype("<u2").tobytes()
        chunks.append(_section(".gnu.version", elf.SHT_GNU_VERSYM, 2, contents, 2, ".dynsym"))
    if defined := [item for item in versions if not item.library]:
        contents = encode_definitions(defined, offset_of_text.__getitem__)
        chunks.append(_section(".gnu.version_d", elf.SHT_GNU_VERDEF, 8, contents, 0, ".dynstr", len(defined)))
    if needs := versions[len(defined) :]:
        contents, count = encode_needs(needs, offset_of_text.__getitem__), len({need.library for need in needs})
        chunks.append(_section(".gnu.version_r", elf.SHT_GNU_VERNEED, 8, contents, 0, ".dynstr", count))
    return chunks, offset_of_text


def _section(name: str, kind: int, align: int, data: int | bytes, entsize: int, link: str, info: int = 0) -> Chunk:
    return Chunk.whole(name, kind, READ_ONLY, align, data, entsize, link, info)

"""The dynamic symbol table, with its strings, versions and hash tables."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, distinct, is_among, mask_of, stable_order, where
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.hash_tables import gnu_bucket_count, gnu_hash_table, gnu_hashes, sysv_hash_table
from objsmith.elf.records import SYMBOL
from objsmith.elf.versions import Version, encode_definitions, encode_needs
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table, fields_of, replace
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.chunks import READ_ONLY, Chunk, whole_section
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.exports import MAX_VERSIONS, Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import Copies
from objsmith.linker.synthetic.symtab import SymbolList, fill_symbols

_RELR_VERSION = b"GLIBC_ABI_DT_RELR"  # needing it stops a glibc that is too old to know DT_RELR


class DynamicSymbols(Table):
    """`.dynsym` but for its values, and the sections that go with it."""

    symbols: SymbolList
    sorted_rows: Ints  # the listed symbols' rows in the input table, rising
    sorted_indices: Ints  # in step: their places in the table
    text_entries: list[tuple[int, int]]  # of the dynamic section: a tag, and its string's offset in `.dynstr`
    version_counts: tuple[int, int]  # of versions that it defines, and of libraries whose versions it needs
    chunks: tuple[Chunk, ...]

    def indices(self, rows: Ints) -> Ints:
        """Return the places of some symbols in the table."""
        return self.sorted_indices[self.sorted_rows.searchsorted(rows)]


class _Entries(Table):
    """Columns of the table, not yet in order."""

    row: Ints
    info: Column
    other: Column
    version: Column  # for a library's symbol, as that library numbers it
    library: Ints
    is_hashed: Column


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
    entries = _named_entries(
        objects, resolution, exports, slots, libraries, listed, mask_of(copied, names.count)[listed]
    )
    strings = _without_versions(objects, names).take(listed)
    if copies.extra_aliases:
        entries, strings = _with_aliases(entries, strings, copies, libraries)

    hashed = where(entries.is_hashed)
    hashes = gnu_hashes(strings.take(hashed))
    by_bucket = stable_order(hashes % gnu_bucket_count(len(hashed)))
    order = np.concatenate([where(~entries.is_hashed), hashed[by_bucket]])
    strings = strings.take(order)
    version, needs = _number_needs(entries, exports, libraries, has_relr)

    versions = (*exports.versions, *needs)
    offset_of_text, size = {b"": 0}, 1
    version_texts = (text for item in versions for text in (item.name, item.library, *item.parents))
    for text in (*(text for _, text in texts), *version_texts):
        if text not in offset_of_text:
            offset_of_text[text], size = size, size + len(text) + 1
    table, offsets = strings.to_table()
    records = np.zeros(len(order) + 1, SYMBOL)
    records["name"][1:] = offsets + size
    records["info"][1:], records["other"][1:] = entries.info[order], entries.other[order]

    def section(name: str, kind: int, align: int, data: int | bytes, entsize: int, link: str, info: int = 0) -> Chunk:
        return whole_section(name, kind, READ_ONLY, align, data, entsize, link, info)

    chunks = [
        section(".dynsym", elf.SHT_DYNSYM, 8, records.nbytes, SYMBOL.itemsize, ".dynstr", info=1),
        section(".dynstr", elf.SHT_STRTAB, 1, b"\0".join([*offset_of_text, table.tobytes()]), 0, ""),
    ]
    if options.hash_style != "sysv":
        contents = gnu_hash_table(hashes[by_bucket], len(records) - len(hashed))
        chunks.append(section(".gnu.hash", elf.SHT_GNU_HASH, 8, contents, 0, ".dynsym"))
    if options.hash_style != "gnu":
        chunks.append(section(".hash", elf.SHT_HASH, 4, sysv_hash_table(strings), 4, ".dynsym"))
    counts = len(exports.versions), len({need.library for need in needs})
    if versions:
        contents = bytes(2) + version[order].astype("<u2").tobytes()
        chunks.append(section(".gnu.version", elf.SHT_GNU_VERSYM, 2, contents, 2, ".dynsym"))
    if exports.versions:
        contents = encode_definitions(exports.versions, offset_of_text.__getitem__)
        chunks.append(section(".gnu.version_d", elf.SHT_GNU_VERDEF, 8, contents, 0, ".dynstr", counts[0]))
    if needs:
        contents = encode_needs(needs, offset_of_text.__getitem__)
        chunks.append(section(".gnu.version_r", elf.SHT_GNU_VERNEED, 8, contents, 0, ".dynstr", counts[1]))

    index_of_entry = np.empty(len(order), np.int64)
    index_of_entry[order] = np.arange(1, len(order) + 1)
    by_row = entries.row[: len(listed)].argsort()
    symbols = SymbolList(records, entries.row[order])
    tags = [(tag, offset_of_text[text]) for tag, text in texts]
    return DynamicSymbols(symbols, entries.row[by_row], index_of_entry[by_row], tags, counts, tuple(chunks))


def fill_dynamic_symbols(dynsym: DynamicSymbols, slots: Slots, layout: Layout, values: SymbolValues) -> Bytes:
    """Return `.dynsym`."""
    records = fill_symbols(dynsym.symbols, values, layout)[0]
    if len(ifuncs := slots.plt_ifuncs):  # one whose address is taken is exported as its PLT entry
        ifuncs = ifuncs[is_among(ifuncs, slots.canonical) & is_among(ifuncs, dynsym.sorted_rows)]
        rows, plt = dynsym.indices(ifuncs), layout.chunks.get(".plt.sec", layout.chunks[".plt"])
        records["value"][rows], records["size"][rows] = values.address[ifuncs], 0
        records["shndx"][rows] = plt.section.index
    return records.view(np.uint8)


def _named_entries(
    objects: Objects,
    resolution: Resolution,
    exports: Exports,
    slots: Slots,
    libraries: tuple[LibraryUse, ...],
    listed: Ints,
    is_copied: Column,
) -> _Entries:
    row, library = resolution.symbol[listed], resolution.library[listed]
    types, binding, version = resolution.type[listed], resolution.binding[listed], exports.version[listed]
    other = objects.symbols.other[row] & 0xFC | resolution.visibility[listed]
    is_defined = resolution.origin[listed] <= Origin.BUILTIN
    version[~is_defined] = elf.VER_NDX_GLOBAL
    for number, use in enumerate(libraries):
        if len(items := where(library == number)):
            rows = resolution.library_row[listed[items]]
            version[items] = use.library.version[rows]
            binding[items[is_copied[items] & use.library.is_weak[rows]]] = elf.STB_WEAK
            other[items] |= use.library.other[rows] & 0xFC
    is_hashed = is_defined | is_copied
    if len(slots.canonical):
        # A canonical PLT entry is the function's address in all modules, so the dynamic linker must find it by name.
        is_canonical = is_among(row, slots.canonical)
        types[is_canonical], is_hashed = elf.STT_FUNC, is_hashed | is_canonical
    types[types == elf.STT_COMMON] = elf.STT_OBJECT
    return _Entries(row, binding << 4 | types, other, version, library, is_hashed)


def _without_versions(objects: Objects, names: Names) -> Strings:
    """Return the names, with "f" for "f@V"."""
    strings, versioned = names.index.strings, objects.versioned
    if not len(versioned.symbol):
        return strings
    length = strings.length.copy()
    exact = names.find(base + b"@" + version for base, version in zip(versioned.base, versioned.version, strict=True))
    length[exact[exact != NONE]] = [len(base) for base in versioned.base[exact != NONE]]
    return replace(strings, length=length)


def _with_aliases(
    entries: _Entries, strings: Strings, copies: Copies, libraries: tuple[LibraryUse, ...]
) -> tuple[_Entries, Strings]:
    rows, texts = [], []
    for number, row, symbol in copies.extra_aliases:
        library = libraries[number].library
        info = (elf.STB_WEAK if library.is_weak[row] else elf.STB_GLOBAL) << 4 | library.type[row]
        rows.append((symbol, info, 0, library.version[row], number, True))
        texts.append(library.names[row])
    pairs = zip(fields_of(entries), zip(*rows, strict=True), strict=True)
    joined = (np.concatenate([column, np.array(new, column.dtype)]) for column, new in pairs)
    table, offsets = strings.to_table()
    compact = Strings(table, offsets, strings.length)
    return _Entries(*joined), Strings.concatenate([compact, Strings.of(texts)])


def _number_needs(
    entries: _Entries, exports: Exports, libraries: tuple[LibraryUse, ...], has_relr: bool
) -> tuple[Column, list[Version]]:
    """Number the libraries' versions that are used, after the output's own."""
    version = entries.version.astype(np.int64)
    items = where(entries.library != NONE)
    keys = entries.library[items].astype(np.int64) << 16 | version[items]
    used = distinct(keys)
    first = max(len(exports.versions), 1) + 1
    needs: list[Version] = []
    numbers = []
    for key in used.tolist():
        use = libraries[key >> 16]
        if name := use.library.version_names.get(key & 0xFFFF):
            needs.append(Version(first + len(needs), name, library=use.needed_name))
        numbers.append(needs[-1].number if name else elf.VER_NDX_GLOBAL)
    version[items] = np.array(numbers, np.int64)[used.searchsorted(keys)]
    if has_relr:
        glibc = [need for need in needs if need.library.startswith(b"libc.so.") and need.name.startswith(b"GLIBC_2.")]
        needs += [Version(first + len(needs), _RELR_VERSION, library=need.library) for need in glibc[:1]]
    if first + len(needs) > MAX_VERSIONS:
        raise LinkError(
            Diagnostic("", f"{first + len(needs)} versions pass ELF's limit of {MAX_VERSIONS}", "define fewer")
        )
    return version, needs

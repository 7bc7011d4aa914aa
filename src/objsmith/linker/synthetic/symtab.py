"""The symbol table that debuggers and profilers read, and the records of both symbol tables."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, lookup, mask_of, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.records import SYMBOL
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table
from objsmith.linker.model.layout import ABSOLUTE_INDEX, Chunk, Layout, SymbolValues
from objsmith.linker.model.layout_rules import OutputKey
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import ABSOLUTE, UNDEFINED, Objects, Symbols
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import Copies

_TEMPORARY_PREFIX = int.from_bytes(b".L", "little")


class SymbolList(Table):
    """A symbol table before layout: the null symbol, perhaps symbols for output sections, and then input symbols."""

    records: Column  # with names, types and visibilities
    rows: Ints  # the input symbols, which give the last records their values
    chunks: tuple[Chunk, ...] = ()  # the table, and the sections that go with it
    described: tuple[OutputKey, ...] = ()  # the output sections that have a symbol

    def index_chunks(self, section_count: int) -> list[Chunk]:
        """Return `.symtab_shndx`, if an output of about so many sections needs it. A few more are added later."""
        chunk = Chunk.whole(".symtab_shndx", elf.SHT_SYMTAB_SHNDX, 0, 4, 4 * len(self.records), 4, ".symtab")
        return [chunk] if section_count + 8 >= elf.SHN_LORESERVE else []


def list_imports(objects: Objects, names: Names, resolution: Resolution, slots: Slots, options: LinkOptions) -> Ints:
    """Return the symbols from outside to list: those that relocations use, objects declare, or options ask for."""
    if options.gc_sections:
        return slots.referenced
    origin = resolution.origin
    rows = resolution.symbol[(origin == Origin.LIBRARY) | (origin == Origin.UNDEFINED)]
    rows = rows[(objects.symbols.binding[rows] != elf.STB_WEAK) & (objects.symbols.section[rows] < 0)]
    if options.kind != "shared" or options.undefined_in_objects == "error":  # list no name that is missing
        rows = rows[origin[names.of_symbols(rows)] == Origin.LIBRARY]
    return np.concatenate([slots.referenced, rows, resolution.symbol[names.find(options.undefined)]])


def plan_symbol_table(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    exports: Exports,
    is_selected: Mask,
    is_live: Mask,
    imports: Ints,
    copies: Copies,
    described: tuple[OutputKey, ...],
    options: LinkOptions,
) -> SymbolList:
    """List local symbols by file, then globals that became local, then the others."""
    symbols, origin = objects.symbols, resolution.origin
    is_placed = lookup(is_live, symbols.section, False) | (symbols.section == ABSOLUTE)
    locals_ = _local_symbols(objects, is_placed, is_selected, options)
    is_listed = np.where(origin == Origin.OBJECT, lookup(is_placed, resolution.symbol, False), origin <= Origin.BUILTIN)
    if options.retained is not None:
        is_listed &= mask_of(names.find(options.retained), names.count + 1)[:-1]  # the extra flag takes the NONE rows
    used_imports = np.concatenate([imports, *(block.symbol for block in copies.blocks)])
    is_listed |= mask_of(used_imports, len(is_placed) + 1).take(resolution.symbol) & (origin != Origin.UNUSED)
    demoted = where(is_listed & exports.is_local) if options.discard != "all" else locals_[:0]
    listed = np.concatenate([demoted, where(is_listed & ~exports.is_local)])
    # Tools take a local symbol to be of the STT_FILE before it, so a nameless one goes before the demoted symbols.
    # An input's null symbol serves as its row.
    divider = where((symbols.section[:1] == UNDEFINED) & (symbols.name_length[:1] == 0) & (len(demoted) > 0))
    locals_ = np.concatenate([locals_, divider])

    table = list_symbols(symbols, resolution, len(described), locals_, listed)
    strings, offsets = list_names(objects, names, resolution, is_selected, 1, locals_, listed).to_table()
    if len(strings) >= 1 << 32:
        what = "the symbols' names pass ELF's limit of 4 GiB"
        raise LinkError(Diagnostic("", what, "strip them with -s", code="limit"))
    table.records["name"][1 + len(described) :] = offsets[1:]
    info, end = table.records["info"], 1 + len(described) + len(locals_)
    info[end - len(divider) : end] = elf.STT_FILE
    info[end : (first_global := end + len(demoted))] &= 15  # STB_LOCAL
    chunks = (
        Chunk.whole(".symtab", elf.SHT_SYMTAB, 0, 8, table.records.nbytes, SYMBOL.itemsize, ".strtab", first_global),
        Chunk.whole(".strtab", elf.SHT_STRTAB, 0, 1, strings),
    )
    return SymbolList(table.records, table.rows, chunks, described)


def list_symbols(symbols: Symbols, resolution: Resolution, sections: int, locals_: Ints, listed: Ints) -> SymbolList:
    """List so many section symbols, then some local symbols, then the definitions of the names in `listed`."""
    rows = np.concatenate([locals_, resolution.symbol[listed]])
    records = np.zeros(1 + sections + len(rows), SYMBOL)
    info = resolution.binding[listed] << 4 | resolution.type[listed]
    records["info"][1:] = np.concatenate([np.full(sections, elf.STT_SECTION, np.uint8), symbols.type[locals_], info])
    other = symbols.other[rows]
    other[len(locals_) :] = other[len(locals_) :] & 0xFC | resolution.visibility[listed]
    records["other"][1 + sections :] = other
    return SymbolList(records, rows)


def list_names(
    objects: Objects, names: Names, resolution: Resolution, is_selected: Mask, empty: int, locals_: Ints, listed: Ints
) -> Strings:
    """Return so many empty names, then those of `list_symbols`, with any default version that resolution cut off."""
    symbols, start, length = objects.symbols, names.index.strings.start, names.index.strings.length
    if len(rows := objects.versioned.symbol[objects.versioned.is_default]):
        rows = rows[symbols.coincide(rows, resolution.definition[rows]) & is_selected[symbols.file[rows]]]
        start, length, numbers = start.copy(), length.copy(), names.of_symbols(rows)
        start[numbers], length[numbers] = symbols.name[rows], symbols.name_length[rows]
    start = np.concatenate([np.zeros(empty, np.int64), symbols.name[locals_], start[listed]])
    length = np.concatenate([np.zeros(empty, np.int64), symbols.name_length[locals_], length[listed]])
    return Strings(names.index.strings.data, start, length)


def _local_symbols(objects: Objects, is_placed: Mask, is_selected: Mask, options: LinkOptions) -> Ints:
    """Return the local symbols worth keeping, of those that have a place in the output."""
    symbols = objects.symbols
    if options.discard == "all":
        return np.zeros(0, np.int64)
    rows = where(is_placed & (symbols.binding == elf.STB_LOCAL) & (symbols.type != elf.STT_SECTION))
    is_wanted = is_selected[symbols.file[rows]]
    if options.discard != "none":
        is_dropped = at_every_byte(objects.pool, "<u2")[symbols.name[rows]] == _TEMPORARY_PREFIX
        if options.discard == "merged":
            is_dropped &= lookup(objects.sections.flags, symbols.section[rows], 0) & elf.SHF_MERGE != 0
        is_wanted &= ~is_dropped
    if options.retained is not None:
        retained = set(options.retained)
        is_wanted &= np.array([name in retained for name in objects.symbol_names(rows).tolist()], np.bool_)
    return rows[is_wanted]


def fill_symbols(symbols: SymbolList, layout: Layout, values: SymbolValues) -> tuple[Bytes, Bytes]:
    """Return the finished records, and a `.symtab_shndx` for them."""
    records = symbols.records.view("V24").copy().view(SYMBOL)
    first = len(records) - len(symbols.rows)
    index = np.zeros(len(records), np.int64)
    index[first:] = values.index.take(symbols.rows)
    types = records["info"] & 15
    index[records["info"] == elf.STT_FILE] = ABSOLUTE_INDEX  # the divider too, whose row is a null symbol
    records["info"][where(types == elf.STT_COMMON)] ^= elf.STT_COMMON ^ elf.STT_OBJECT  # it has room by now
    records["value"][first:] = values.value.take(symbols.rows)
    records["size"][first:] = values.size.take(symbols.rows) * (index[first:] != elf.SHN_UNDEF)
    if symbols.described:
        sections = list(map(layout.by_key().__getitem__, symbols.described))
        index[1:first] = [section.index for section in sections]
        records["value"][1:first] = [section.address % 2**64 for section in sections]
    thread_local = where((types == elf.STT_TLS) & (index > 0))
    records["value"][thread_local] -= np.uint64(layout.landmarks["tls"] % 2**64)
    is_extended = index >= elf.SHN_LORESERVE
    records["shndx"] = np.where(index == ABSOLUTE_INDEX, elf.SHN_ABS, np.where(is_extended, elf.SHN_XINDEX, index))
    return records.view(np.uint8), (index * is_extended).astype("<u4").view(np.uint8)


def has_gnu_symbols(info: Column) -> bool:
    """Tell whether a file must be marked for GNU: only then do tools read IFUNC and unique symbols as such."""
    info = np.ascontiguousarray(info)
    return bool(np.count_nonzero((info & 15 == elf.STT_GNU_IFUNC) | (info >> 4 == elf.STB_GNU_UNIQUE)))

"""Turn a batch of object files into the linker's tables. `elf.tables` decodes and checks them."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, bounds_of, columns_of, lookup, mask_of, where
from objsmith.columns.strings import Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.elf.records import RESERVED_BASE, SECTION_HEADER
from objsmith.elf.tables import Tables
from objsmith.frozen import replace
from objsmith.linker.input.members import Members
from objsmith.linker.input.stems import find_stems, rows_with_prefix
from objsmith.linker.model import tables
from objsmith.linker.model.tables import Batch, Groups, Keys, Objects, Sections, Symbols, Versioned
from objsmith.linking.disk.input_files import Source
from objsmith.linking.disk.mapping import Buffer, load
from objsmith.targets.model import Target

MAX_SIZE = 1 << 40  # of one section or common symbol


def ingest(sources: tuple[Source, ...], target: Target) -> Batch:
    """Read the sections, symbols and groups of all objects in `sources`, archive members included."""
    buffer, starts = load(sources)
    members = Members(buffer.data, sources, starts, target)
    found = members.tables
    headers, roles, outline = found.headers, found.roles, found.headers.outline
    rows = roles.contents  # the headers that become `Sections`
    section_of_row = np.full(len(outline.type), tables.NO_CONTENT, np.int32)
    section_of_row[rows] = np.arange(len(rows))
    symbol_counts = np.zeros(len(headers.names), np.int64)
    symbol_counts[outline.file[roles.symbol_tables]] = found.counts.symbols
    symbol_bounds = bounds_of(symbol_counts)
    reloc_position, reloc_count = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int32)
    patched, relocations = section_of_row[roles.patched], found.relocation_tables
    reloc_position[patched], reloc_count[patched] = relocations.position, relocations.counts

    names = found.section_names.take(where(section_of_row.take(roles.used) >= 0))
    symbols = _symbols(found, section_of_row, target)
    sections, stems = _sections(found, section_of_row, names, reloc_count)
    groups, linkonce = _groups(found, symbol_bounds, section_of_row, sections, stems)
    keys, groups, versioned = _keys(names, symbols, groups, linkonce)
    if len(rows_with_prefix(sections.stem, stems, b".gnu.lto_")):
        members.set_aside_slim_lto(symbols.file)
    unlinkable = members.unlinkable_table()
    return Batch(
        objects=Objects(members.files, sections, symbols, groups, keys, versioned, unlinkable, names.data, stems),
        buffer=buffer if headers.data is buffer.data else Buffer(headers.data),
        position=headers.position[rows],
        stored_size=headers.size[rows],
        reloc_position=reloc_position,
        header_index=(rows - outline.bounds.take(sections.file)).astype(np.int32),
        file_position=headers.starts,
        file_size=np.array(headers.sizes, np.int64),
        symbol_bounds=symbol_bounds,
        source_count=sum(source.share[0] + 1 == source.share[1] for source in sources),
    )


def _symbols(found: Tables, section_of_row: Ints, target: Target) -> Symbols:
    outline, counts = found.headers.outline, found.counts.symbols
    names, index = found.symbol_names, found.symbol_section
    info, other, file = found.symbol_outline.info, found.symbol_outline.other, outline.file[found.roles.symbol_tables]
    value, size, binding = found.symbols["value"].astype(np.int64), found.symbols["size"].astype(np.int64), info >> 4
    section = section_of_row.take(outline.bounds[file].repeat(counts) + index, mode="clip")
    # Nothing can define a local symbol that has a name but no section; it stays NO_CONTENT.
    section[(index == 0) & ((binding != elf.STB_LOCAL) | (names.length == 0))] = tables.UNDEFINED
    section[where(index < 0)] = tables.ABSOLUTE
    if len(rows := found.symbol_outline.commons):
        code = index[rows] + RESERVED_BASE
        is_large = code == (target.linking and target.linking.large_common_index)
        is_unsupported = ~is_large & (code != elf.SHN_COMMON) | (size[rows].view(np.uint64) >= MAX_SIZE)
        what = "is common, and over 1 TiB or of a kind that is not supported"
        found.refuse_symbol(mask_of(rows[is_unsupported], len(index)), what)
        section[rows] = np.where(is_large, tables.LARGE_COMMON, tables.COMMON)
    columns = file.astype(np.int32).repeat(counts), names.start, names.length.astype(np.int32), section
    return Symbols(*columns, value, size, info & 15, binding, other, np.full_like(section, NONE))


def _sections(
    found: Tables, section_of_row: Ints, names: Strings, reloc_count: Ints
) -> tuple[Sections, tuple[bytes, ...]]:
    headers, roles, rows = found.headers, found.roles, found.roles.contents
    records = headers.records.view("V64").take(rows).view(SECTION_HEADER)
    stem, stems = find_stems(names)
    size, align = records["size"].astype(np.int64), records["addralign"].astype(np.int64)
    flags = records["flags"].view(np.int64) & 0xFFFFFFFF  # no ABI gives the high half a meaning
    link, group = np.full((2, len(rows)), NONE, np.int32)
    link[section_of_row[roles.ordered]] = np.maximum(section_of_row[roles.ordered_by], NONE)
    packed = section_of_row[found.unpacked.rows]
    size[packed], align[packed] = found.unpacked.size, found.unpacked.align
    flags[packed] |= elf.SHF_COMPRESSED
    is_huge, hint = size.view(np.uint64) >= MAX_SIZE, "map so much memory when the program runs"
    headers.refuse(is_huge, "size {:#x} passes the limit of 1 TiB", size.view(np.uint64), rows=rows, hint=hint)
    file, types = headers.outline.file[rows].astype(np.int32), headers.outline.type[rows]
    align, entsize = np.maximum(align, 1), np.minimum(records["entsize"], MAX_SIZE).view(np.int64)
    return Sections(file, names.start, stem, types, flags, size, align, entsize, group, link, reloc_count), stems


def _groups(
    found: Tables, symbol_bounds: Ints, section_of_row: Ints, sections: Sections, stems: tuple[bytes, ...]
) -> tuple[Groups, Ints]:
    """Fill in `sections.group`. Return the groups, with key 0 for a COMDAT one, and the .gnu.linkonce sections.

    Each of those, the forerunners of COMDAT, is a group of its own. They come last.
    """
    own, file = found.groups, found.headers.outline.file[found.roles.groups]
    member = section_of_row[own.members]
    sections.group[member[member >= 0]] = own.group_of_member[member >= 0]
    rows = rows_with_prefix(sections.stem, stems, b".gnu.linkonce.")
    rows = rows[sections.group[rows] == NONE]
    sections.group[rows] = len(file) + np.arange(len(rows))
    symbol = np.concatenate([symbol_bounds[file] + own.signature, rows * 0 + NONE])
    key = np.concatenate([np.where(own.flags & elf.GRP_COMDAT, 0, NONE), rows * 0])
    return Groups(np.concatenate([file, sections.file[rows]]), symbol, key), rows


def _keys(section_names: Strings, symbols: Symbols, groups: Groups, linkonce: Ints) -> tuple[Keys, Groups, Versioned]:
    """List the names that files share, and give each COMDAT group its own among them."""
    pool, symbol = section_names.data, where(symbols.binding != elf.STB_LOCAL)
    start, length = symbols.name[symbol], symbols.name_length[symbol].astype(np.int64)
    versioned = _split_versions(Strings(pool, start, length), symbol)
    is_comdat = groups.key != NONE
    if len(private := where(is_comdat & (lookup(symbols.binding, groups.symbol, elf.STB_LOCAL) == elf.STB_LOCAL))):
        # Such a group goes by the name of a local symbol or, if that has none, of a section.
        local = groups.symbol[private[: len(private) - len(linkonce)]]
        section = np.append(np.where(symbols.name_length[local], NONE, symbols.section[local]), linkonce)
        own_start, own_length = (np.append(column[local], linkonce) for column in (symbols.name, symbols.name_length))
        by_section = section_names.take(section[section >= 0])
        own_start[section >= 0], own_length[section >= 0] = by_section.start, by_section.length
        start, length = np.append(start, own_start), np.append(length, own_length)
    strings = Strings(pool, start, length)
    key, first = intern(strings, hashes := hash_strings(strings))  # now, while the names are in the cache
    symbols.key[symbol] = key[: len(symbol)]
    group_key = np.where(is_comdat, lookup(symbols.key, groups.symbol, NONE), NONE)
    group_key[private] = key[len(symbol) :]
    return Keys(start[first], length[first], hashes[first]), replace(groups, key=group_key), versioned


def _split_versions(names: Strings, symbol: Ints) -> Versioned:
    """Find the names with an @, and cut `names.length` before each @@."""
    rows: list[tuple[int, bytes, bytes, bool]] = []
    for key in names.holding(b"@").tolist():
        base, _, version = names[key].partition(b"@")
        if is_default := version.startswith(b"@"):
            names.length[key] = len(base)
        rows.append((symbol[key], base, version.lstrip(b"@"), is_default))
    return Versioned(*columns_of(rows, np.int64, object, object, np.bool_))

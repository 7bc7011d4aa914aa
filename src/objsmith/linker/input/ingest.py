"""Turn a batch of object files into the linker's tables. `elf.tables` decodes and checks them."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, is_among, lookup, mask_of, where
from objsmith.columns.buffers import at_every_byte, gather, holds_byte
from objsmith.columns.strings import Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.elf import tables as reader
from objsmith.elf.headers import Headers, is_bad_alignment
from objsmith.elf.records import COMPRESSION_HEADER, GNU_COMPRESSION_HEADER_SIZE, RESERVED_BASE, SECTION_HEADER
from objsmith.frozen import replace
from objsmith.linker.input.members import SLIM_LTO_MARK, Members
from objsmith.linker.input.stems import GNU_COMPRESSED, find_stems, rows_with_prefix
from objsmith.linker.model import tables
from objsmith.linker.model.tables import Batch, Groups, Keys, Objects, Sections, Symbols, Versioned
from objsmith.linking.disk.input_files import Source
from objsmith.linking.disk.mapping import Buffer, load
from objsmith.targets.model import Target

MAX_SIZE = 1 << 40  # of one section or common symbol
_VERSIONED_TYPES = (np.int64, object, object, np.bool_)
_NO_VERSIONS = Versioned(*(np.zeros(0, kind) for kind in _VERSIONED_TYPES))
_IS_UNKNOWN_BINDING = ~mask_of(np.array([elf.STB_LOCAL, elf.STB_GLOBAL, elf.STB_WEAK, elf.STB_GNU_UNIQUE]), 16)


def ingest(sources: tuple[Source, ...], target: Target) -> Batch:
    """Read the sections, symbols and groups of all objects in `sources`, archive members included."""
    buffer, starts = load(sources)
    members = Members(buffer.data, sources, starts, target)
    headers = members.headers
    symbol_tables, symbol_strings = reader.find_symbol_tables(headers, elf.SHT_SYMTAB)
    name_tables = headers.names_row[headers.bounds[1:] - headers.bounds[:-1] > 1]
    string_tables = np.append(symbol_strings, name_tables[~is_among(name_tables, symbol_strings)])
    pool = reader.StringPool(headers, string_tables)

    is_section = reader.has_contents(headers.type)
    is_section[string_tables] = False
    rows = where(is_section)  # the headers that become `Sections`
    section_of_row = np.full(len(is_section), tables.NO_CONTENT, np.int32)
    section_of_row[rows] = np.arange(len(rows))

    entries = reader.read_symbols(headers, symbol_tables, symbol_strings, pool)
    reader.check_symbols(headers, entries)
    symbols = _symbols(headers, entries, section_of_row, target)
    symbol_counts = np.zeros(len(headers.names), np.int64)
    symbol_counts[headers.file[symbol_tables]] = entries.counts
    symbol_bounds = bounds_of(symbol_counts)

    reloc_position, reloc_count = _relocations(headers, rows, section_of_row)
    names = reader.read_section_names(headers, rows, pool)
    sections, stems = _sections(headers, rows, section_of_row, names, reloc_count)
    groups = _groups(
        headers, reader.read_groups(headers, symbol_counts), symbol_bounds, section_of_row, sections, stems
    )
    keys, groups, versioned = _keys(pool.data, names, sections, symbols, groups)
    if len(rows_with_prefix(sections.stem, stems, b".gnu.lto_")):
        marked = where(entries.name.length == len(SLIM_LTO_MARK))
        members.set_aside_slim_lto(
            symbols.file[marked[[text == SLIM_LTO_MARK for text in entries.name.take(marked).tolist()]]]
        )
    return Batch(
        objects=Objects(
            members.files, sections, symbols, groups, keys, versioned, members.unlinkable_table(), pool.data, stems
        ),
        buffer=buffer if headers.data is buffer.data else Buffer(headers.data),
        position=headers.position[rows],
        stored_size=headers.size[rows],
        reloc_position=reloc_position,
        header_index=(rows - headers.bounds.take(sections.file)).astype(np.int32),
        file_position=headers.starts,
        file_size=headers.sizes,
        symbol_bounds=symbol_bounds,
        source_count=sum(source.share[0] + 1 == source.share[1] for source in sources),
    )


def _symbols(headers: Headers, entries: reader.SymbolEntries, section_of_row: Ints, target: Target) -> Symbols:
    names, index, binding = entries.name, entries.section, entries.info >> 4
    entries.refuse(headers, _IS_UNKNOWN_BINDING.take(binding), lambda row: f"has the unknown binding {binding[row]}")
    file = headers.file[entries.tables]
    section = section_of_row.take(headers.bounds[file].repeat(entries.counts) + index, mode="clip")
    # Nothing can define a local symbol that has a name but no section; it stays NO_CONTENT.
    section[(index == 0) & ((binding != elf.STB_LOCAL) | (names.length == 0))] = tables.UNDEFINED
    value, size = entries.value.astype(np.int64), entries.size.astype(np.int64)
    reserved = where(index < 0)
    section[reserved] = tables.ABSOLUTE
    if len(rows := reserved[index[reserved] != elf.SHN_ABS - RESERVED_BASE]):
        code = index[rows] + RESERVED_BASE
        is_large = code == (target.linking and target.linking.large_common_index)
        is_bad = ~is_large & (code != elf.SHN_COMMON) | (binding[rows] == elf.STB_LOCAL)
        is_bad |= is_bad_alignment(value[rows]) | (entries.size[rows] >= MAX_SIZE)
        what = "has the section index {:#x}, which is unknown; or is common, and local, misaligned or over 1 TiB"
        entries.refuse(headers, mask_of(rows[is_bad], len(index)), lambda row: what.format(index[row] + RESERVED_BASE))
        section[rows] = np.where(is_large, tables.LARGE_COMMON, tables.COMMON)
    columns = file.astype(np.int32).repeat(entries.counts), names.start, names.length.astype(np.int32), section
    return Symbols(*columns, value, size, entries.info & 15, binding, entries.other.copy(), np.full_like(section, NONE))


def _relocations(headers: Headers, rows: Ints, section_of_row: Ints) -> tuple[Ints, Ints]:
    """Return where each section's relocations are, and how many."""
    found = reader.find_relocations(headers)
    reader.check_relocation_tables(headers, found)
    section = section_of_row[found.patched]
    is_empty = (section < 0) | (headers.type[found.patched] == elf.SHT_NOBITS) & (found.counts > 0)
    headers.refuse(is_empty, lambda _: "it relocates a section that has no bytes", found.row)
    table, counts = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int32)
    table[section], counts[section] = found.row, found.counts
    headers.refuse(table[section] != found.row, lambda _: "its section has a second relocation table", found.row)
    return headers.position.take(table), counts


def _sections(
    headers: Headers, rows: Ints, section_of_row: Ints, names: Strings, reloc_count: Ints
) -> tuple[Sections, tuple[bytes, ...]]:
    records = headers.records.view("V64").take(rows).view(SECTION_HEADER)
    stem, stems = find_stems(names)
    size, align = records["size"].astype(np.int64), records["addralign"].astype(np.int64)
    flags = records["flags"].view(np.int64) & 0xFFFFFFFF  # no ABI gives the high half a meaning
    types, link, group = headers.type[rows], np.full(len(rows), NONE, np.int32), np.full(len(rows), NONE, np.int32)

    def refuse_unless_compressible(packed: Ints, header_size: int, wrong_flags: int) -> None:
        is_bad = (size[packed] < header_size) | (types[packed] == elf.SHT_NOBITS) | (flags[packed] & wrong_flags != 0)
        headers.refuse(is_bad, lambda _: "it claims to be compressed, but is allocated or too short", rows[packed])

    present_flags = np.bitwise_or.reduce(flags)
    if present_flags & elf.SHF_LINK_ORDER:
        linked = where((flags & elf.SHF_LINK_ORDER != 0) & (records["link"] != 0))
        link[linked] = np.maximum(
            section_of_row[headers.follow(rows[linked], records["link"][linked], "sh_link")], NONE
        )
    if present_flags & elf.SHF_COMPRESSED:
        refuse_unless_compressible(
            packed := where(flags & elf.SHF_COMPRESSED), COMPRESSION_HEADER.itemsize, elf.SHF_ALLOC
        )
        inner = gather(headers.data, headers.position[rows[packed]], COMPRESSION_HEADER)
        size[packed], align[packed] = inner["size"].view(np.int64), inner["addralign"].view(np.int64)
        headers.refuse(is_bad_alignment(align), lambda row: f"bad alignment {align[row]:#x}", rows)
    if len(packed := rows_with_prefix(stem, stems, GNU_COMPRESSED)):
        refuse_unless_compressible(packed, GNU_COMPRESSION_HEADER_SIZE, elf.SHF_ALLOC | elf.SHF_COMPRESSED)
        size[packed] = at_every_byte(headers.data, ">i8")[headers.position[rows[packed]] + 4]
        flags[packed] |= elf.SHF_COMPRESSED
    is_huge = size.view(np.uint64) >= MAX_SIZE
    headers.refuse(is_huge, lambda row: f"size {int(size[row]) % 2**64:#x} passes the limit of 1 TiB", rows)
    file, entsize = headers.file[rows].astype(np.int32), np.minimum(records["entsize"], MAX_SIZE).view(np.int64)
    align = np.maximum(align, 1)
    return Sections(file, names.start, stem, types, flags, size, align, entsize, group, link, reloc_count), stems


def _groups(
    headers: Headers,
    found: reader.Groups,
    symbol_bounds: Ints,
    section_of_row: Ints,
    sections: Sections,
    stems: tuple[bytes, ...],
) -> Groups:
    """Return the groups, with key 0 for a COMDAT one, and fill in `sections.group`."""
    file = symbol = key = found.row
    if len(found.row):
        file, key = headers.file[found.row], np.where(found.flags & elf.GRP_COMDAT, 0, NONE)
        symbol, member = symbol_bounds[file] + found.signature, section_of_row[found.members]
        sections.group[member[member >= 0]] = found.group_of_member[member >= 0]
    # Each .gnu.linkonce section, the forerunner of COMDAT, is a group of its own.
    if len(rows := rows_with_prefix(sections.stem, stems, b".gnu.linkonce.")):
        rows = rows[sections.group[rows] == NONE]
        sections.group[rows] = len(file) + np.arange(len(rows))
        file, symbol, key = (
            np.append(file, sections.file[rows]),
            np.append(symbol, rows * 0 + NONE),
            np.append(key, rows * 0),
        )
    return Groups(file, symbol, key)


def _keys(
    pool: Bytes, section_names: Strings, sections: Sections, symbols: Symbols, groups: Groups
) -> tuple[Keys, Groups, Versioned]:
    """List the names that files share, and give each COMDAT group its own among them."""
    symbol = where(symbols.binding != elf.STB_LOCAL)
    start, length = symbols.name[symbol], symbols.name_length[symbol].astype(np.int64)
    versioned = _split_versions(Strings(pool, start, length), symbol) if holds_byte(pool, b"@") else _NO_VERSIONS
    is_comdat = groups.key != NONE
    if len(private := where(is_comdat & (lookup(symbols.binding, groups.symbol, elf.STB_LOCAL) == elf.STB_LOCAL))):
        own_start, own_length = _signatures(section_names, sections, symbols, groups, private)
        start, length = np.append(start, own_start), np.append(length, own_length)
    strings = Strings(pool, start, length)
    key, first = intern(strings, hashes := hash_strings(strings))  # now, while the names are in the cache
    symbols.key[symbol] = key[: len(symbol)]
    group_key = np.where(is_comdat, lookup(symbols.key, groups.symbol, NONE), NONE)
    group_key[private] = key[len(symbol) :]
    return Keys(start[first], length[first], hashes[first]), replace(groups, key=group_key), versioned


def _signatures(
    section_names: Strings, sections: Sections, symbols: Symbols, groups: Groups, rows: Ints
) -> tuple[Ints, Ints]:
    """Return the names of groups whose signature is a local symbol, a section symbol or a section's name."""
    symbol = groups.symbol[rows]
    named = where(symbol != NONE)
    start, length = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    start[named], length[named] = symbols.name[symbol[named]], symbols.name_length[symbol[named]]
    if len(nameless := where(length == 0)):
        section_of_group = np.full(len(groups.key) + 1, NONE)
        section_of_group[sections.group] = np.arange(len(sections.group))
        section = section_of_group[rows]
        section[named] = symbols.section[symbol[named]]
        nameless = nameless[section[nameless] >= 0]
        start[nameless], length[nameless] = (
            section_names.start[section[nameless]],
            section_names.length[section[nameless]],
        )
    return start, length


def _split_versions(names: Strings, symbol: Ints) -> Versioned:
    """Find the names with an @, and cut `names.length` before each @@."""
    rows: list[tuple[int, bytes, bytes, bool]] = []
    marks = where(names.data == ord("@"))
    for key in where(marks.searchsorted(names.start + 1) < marks.searchsorted(names.start + names.length)).tolist():
        base, _, version = names[key].partition(b"@")
        if is_default := version.startswith(b"@"):
            names.length[key] = len(base)
        rows.append((symbol[key], base, version.lstrip(b"@"), is_default))
    return Versioned(*(np.array([row[field] for row in rows], kind) for field, kind in enumerate(_VERSIONED_TYPES)))

"""Parse a batch of object files into tables. Every index is validated here, once."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, bounds_of, distinct, mask_of, owners, where
from objsmith.columns.buffers import at_every_byte, gather, holds_byte, join_ranges
from objsmith.columns.strings import PADDING, Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.elf.headers import MAX_ALIGNMENT, Headers
from objsmith.elf.records import COMPRESSION_HEADER, RELA, SECTION_HEADER, SYMBOL
from objsmith.linker.input.members import read_files, slim_lto_objects
from objsmith.linker.input.sources import Source, load
from objsmith.linker.input.stems import GNU_COMPRESSED, GNU_COMPRESSED_HEADER, KNOWN_STEMS, find_stems
from objsmith.linker.model import tables
from objsmith.linker.model.tables import Batch, Buffer, Groups, Keys, Objects, Sections, Symbols, Versioned
from objsmith.targets.model import Target

MAX_SIZE = 1 << 40  # of one section or common symbol
_VERSIONED_TYPES = (np.int64, object, object, np.bool_)
_NO_VERSIONS = Versioned(*(np.zeros(0, kind) for kind in _VERSIONED_TYPES))
_BOOKKEEPING = (elf.SHT_NULL, elf.SHT_SYMTAB, elf.SHT_RELA, elf.SHT_REL, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX)
_IS_CONTENT = ~mask_of(np.array(_BOOKKEEPING), max(_BOOKKEEPING) + 2)
_IS_BINDING = mask_of(np.array([elf.STB_LOCAL, elf.STB_GLOBAL, elf.STB_WEAK, elf.STB_GNU_UNIQUE]), 16)


def ingest(sources: tuple[Source, ...], target: Target) -> Batch:
    """Read the sections, symbols and groups of all objects in `sources`, archive members included."""
    data, starts = load(sources)
    files, headers, strangers = read_files(data, sources, starts, target)
    symbol_tables = where(headers.type == elf.SHT_SYMTAB)
    table_file = headers.file[symbol_tables]
    headers.refuse(table_file[1:] == table_file[:-1], lambda _: "a second symbol table", symbol_tables[1:])
    symbol_names = headers.follow(symbol_tables, headers.records["link"][symbol_tables], "sh_link")
    has_sections = headers.bounds[1:] - headers.bounds[:-1] > 1
    string_tables = distinct(np.concatenate([symbol_names, headers.names_row[has_sections]]))
    headers.check_string_tables(data, string_tables)
    pool, pool_bounds = join_ranges(data, headers.position[string_tables], headers.size[string_tables], PADDING)
    pool_start = np.zeros(len(headers.type), np.int64)
    pool_start[string_tables] = pool_bounds[:-1]

    is_content = _IS_CONTENT.take(headers.type, mode="clip")
    is_content[string_tables] = False
    rows = where(is_content)
    section_of_header = np.full(len(is_content), tables.NO_CONTENT, np.int32)
    section_of_header[rows] = np.arange(len(rows))
    reader = _Reader(data, headers, pool, pool_start, rows, section_of_header)

    symbols, symbol_bounds = reader.read_symbols(symbol_tables, symbol_names, target)
    reloc_position, reloc_count = reader.find_relocations()
    groups, group_of_section = reader.read_groups(symbol_bounds)
    sections, stems = reader.read_sections(group_of_section, reloc_count)
    sections, groups = _with_linkonce_groups(sections, groups, stems)
    keys, groups, versioned = _find_keys(pool, sections, symbols, groups, holds_byte(pool, b"@"))
    if any(stem.startswith(b".gnu.lto_") for stem in stems[len(KNOWN_STEMS) :]):
        strangers += slim_lto_objects(
            data, sources, starts, files, headers, Strings(pool, symbols.name, symbols.name_length), symbols.file
        )
    objects = Objects(files, sections, symbols, groups, keys, versioned, pool, stems)
    return Batch(
        objects=objects,
        buffer=Buffer(data),
        position=headers.position[rows],
        stored_size=headers.size[rows],
        reloc_position=reloc_position,
        header_index=(rows - headers.bounds.take(sections.file)).astype(np.int32),
        file_position=headers.starts,
        file_size=headers.sizes,
        symbol_bounds=symbol_bounds,
        source_count=sum(source.share[0] + 1 == source.share[1] for source in sources),
        strangers=strangers,
    )


class _Reader:
    """Reads tables out of validated headers. `rows` are the headers that become `Sections`."""

    def __init__(
        self,
        data: Bytes,
        headers: Headers,
        pool: Bytes,
        pool_start: Ints,
        rows: Ints,
        section_of_header: Ints,
    ) -> None:
        self.data, self.headers, self.pool, self.pool_start = data, headers, pool, pool_start
        self.rows, self.section_of_header = rows, section_of_header

    def read_sections(self, group: Ints, reloc_count: Ints) -> tuple[Sections, tuple[bytes, ...]]:
        headers, rows = self.headers, self.rows
        records = headers.records.view("V64").take(rows).view(SECTION_HEADER)
        file = headers.file[rows]
        name = self._names(records["name"], headers.names_row[file], rows)
        stem, stems = find_stems(self.pool, name)
        flags, size, align = (records[field].astype(np.int64) for field in ("flags", "size", "addralign"))
        types, link = headers.type[rows], np.full(len(rows), NONE, np.int32)
        flags &= 0xFFFFFFFF  # no ABI gives the high half a meaning
        present_flags = np.bitwise_or.reduce(flags)
        if present_flags & elf.SHF_LINK_ORDER:
            linked = where((flags & elf.SHF_LINK_ORDER != 0) & (records["link"] != 0))
            described = headers.follow(rows[linked], records["link"][linked], "sh_link")
            link[linked] = np.maximum(self.section_of_header[described], NONE)
        if present_flags & elf.SHF_COMPRESSED:
            packed = where(flags & elf.SHF_COMPRESSED)
            is_bad = (size[packed] < COMPRESSION_HEADER.itemsize) | (types[packed] == elf.SHT_NOBITS)
            is_bad |= flags[packed] & elf.SHF_ALLOC != 0
            headers.refuse(is_bad, lambda _: "it is marked compressed, but is allocated or too short", rows[packed])
            inner = gather(self.data, headers.position[rows[packed]], COMPRESSION_HEADER)
            size[packed], align[packed] = inner["size"].view(np.int64), inner["addralign"].view(np.int64)
            headers.refuse(_is_bad_alignment(align), lambda row: f"bad alignment {align[row]:#x}", rows)
        if any(text.startswith(GNU_COMPRESSED) for text in stems[len(KNOWN_STEMS) :]):
            packed = where(np.array([text.startswith(GNU_COMPRESSED) for text in stems])[stem])
            is_bad = (size[packed] < GNU_COMPRESSED_HEADER) | (types[packed] == elf.SHT_NOBITS)
            is_bad |= flags[packed] & (elf.SHF_ALLOC | elf.SHF_COMPRESSED) != 0
            headers.refuse(is_bad, lambda _: "it is named as compressed, but is allocated or too short", rows[packed])
            size[packed] = at_every_byte(self.data, ">i8")[headers.position[rows[packed]] + 4]
            flags[packed] |= elf.SHF_COMPRESSED
        too_large = size.view(np.uint64) >= MAX_SIZE
        headers.refuse(too_large, lambda row: f"size {int(size[row]) % 2**64:#x} passes the limit of 1 TiB", rows)
        headers.refuse((types == elf.SHT_NOBITS) & (reloc_count > 0), lambda _: "it has relocations but no bytes", rows)
        entsize = np.minimum(records["entsize"], MAX_SIZE).astype(np.int64)
        columns = (
            file.astype(np.int32),
            name,
            stem,
            types,
            flags,
            size,
            np.maximum(align, 1),
            entsize,
            group,
            link,
        )
        return Sections(*columns, reloc_count), stems

    def read_symbols(self, symbol_tables: Ints, string_tables: Ints, target: Target) -> tuple[Symbols, Ints]:
        headers = self.headers
        counts = headers.entry_counts(symbol_tables, SYMBOL.itemsize)
        records = join_ranges(self.data, headers.position[symbol_tables], headers.size[symbol_tables])[0].view(SYMBOL)
        table = symbol_tables.repeat(counts)
        file = headers.file[symbol_tables].repeat(counts)
        count_of_file = np.zeros(len(headers.names), np.int64)
        count_of_file[headers.file[symbol_tables]] = counts
        bounds = bounds_of(count_of_file)
        names = Strings.terminated(self.pool, self._names(records["name"], string_tables.repeat(counts), table))
        info = records["info"].copy()
        binding = info >> 4
        headers.refuse(
            ~_IS_BINDING.take(binding), lambda row: f"symbol {names[row]!r} has binding {binding[row]}", table
        )

        index = records["shndx"].astype(np.int64)
        reserved = where(index >= elf.SHN_LORESERVE)
        codes = index[reserved]
        index[reserved] = 0
        if len(extended := reserved[codes == elf.SHN_XINDEX]):
            index[extended] = self._extended_indices(bounds, table[extended])[extended]
        section = self.section_of_header.take(headers.follow(table, index, "a symbol"))
        # Nothing can define a local symbol that has a name but no section; it stays NO_CONTENT.
        section[(index == 0) & ((binding != elf.STB_LOCAL) | (names.length == 0))] = tables.UNDEFINED
        value, size = records["value"].astype(np.int64), records["size"].astype(np.int64)
        large_common = target.linking and target.linking.large_common_index
        for code in set(codes.tolist()) - {elf.SHN_XINDEX}:
            rows = reserved[codes == code]
            meaning = {
                elf.SHN_ABS: tables.ABSOLUTE,
                elf.SHN_COMMON: tables.COMMON,
                large_common: tables.LARGE_COMMON,
            }
            is_bad = np.full(len(rows), code not in meaning)
            if code != elf.SHN_ABS:
                is_bad |= _is_bad_alignment(value[rows]) | (size[rows].view(np.uint64) >= MAX_SIZE)
                is_bad |= binding[rows] == elf.STB_LOCAL
            what = f"a symbol with section index {code:#x} is unknown, local, misaligned or over 1 TiB"
            headers.refuse(is_bad, lambda _, what=what: what, table[rows])  # type: ignore[misc]
            section[rows] = meaning[code]
        columns = file.astype(np.int32), names.start, names.length.astype(np.int32), section, value, size
        return Symbols(*columns, info & 15, binding, records["other"].copy()), bounds

    def find_relocations(self) -> tuple[Ints, Ints]:
        """Return where each section's relocations are, and how many."""
        headers = self.headers
        rows = where(headers.type == elf.SHT_RELA)
        section = self.section_of_header[headers.follow(rows, headers.records["info"][rows], "sh_info")]
        headers.refuse(section < 0, lambda _: "it relocates a section that has no contents", rows)
        table_of_section = np.zeros(len(self.rows), np.int64)
        table_of_section[section] = rows
        headers.refuse(table_of_section[section] != rows, lambda _: "its section has a second relocation table", rows)
        counts = np.zeros(len(self.rows), np.int32)
        counts[section] = headers.entry_counts(rows, RELA.itemsize)
        return headers.position.take(table_of_section), counts

    def read_groups(self, symbol_bounds: Ints) -> tuple[Groups, Ints]:
        """Return the groups, with key 0 for a COMDAT one, and the group of each section."""
        headers = self.headers
        rows = where(headers.type == elf.SHT_GROUP)
        group_of_section = np.full(len(self.rows), NONE, np.int32)
        if not len(rows):
            return Groups(rows, rows, rows), group_of_section
        counts = headers.entry_counts(rows, 4)
        headers.refuse(counts == 0, lambda _: "the group is empty", rows)
        file = headers.file[rows]
        symbol = symbol_bounds[file] + headers.records["info"][rows]
        headers.refuse(symbol >= symbol_bounds[file + 1], lambda _: "the group's signature symbol does not exist", rows)
        words, bounds = join_ranges(self.data, headers.position[rows], headers.size[rows])
        entries, heads = words.view("<u4"), bounds[:-1] // 4
        key = np.where(entries[heads] & elf.GRP_COMDAT, 0, NONE)
        entries[heads] = 0  # the flag word now names the null section, which is no member
        group = owners(counts)
        section = self.section_of_header.take(headers.follow(rows.repeat(counts), entries, "the group"))
        members = where(section >= 0)
        group_of_section[section[members]] = group[members]
        return Groups(file, symbol, key), group_of_section

    def _names(self, offsets: Column, string_tables: Ints, rows: Ints) -> Ints:
        """Turn offsets in string tables into offsets in the pool."""
        wide = offsets.astype(np.int64)
        is_outside = wide >= self.headers.size.take(string_tables)
        self.headers.refuse(is_outside, lambda item: f"a name at {wide[item]:#x} lies outside its string table", rows)
        wide += self.pool_start.take(string_tables)
        return wide

    def _extended_indices(self, symbol_bounds: Ints, needed_by: Ints) -> Ints:
        """Return the section indices from SHT_SYMTAB_SHNDX sections, by symbol."""
        headers = self.headers
        indices = np.zeros(symbol_bounds[-1], np.int64)
        has_table = np.zeros(len(headers.names), np.bool_)
        for row in where(headers.type == elf.SHT_SYMTAB_SHNDX).tolist():
            file = headers.file[row]
            first, last = symbol_bounds[file : file + 2]
            if headers.size[row] == 4 * (last - first):
                indices[first:last] = np.frombuffer(self.data, "<u4", last - first, headers.position[row])
                has_table[file] = True
        headers.refuse(
            ~has_table[headers.file[needed_by]], lambda _: "its .symtab_shndx is missing or short", needed_by
        )
        return indices


def _is_bad_alignment(align: Ints) -> Column:
    return (align & (align - 1) != 0) | (align.view(np.uint64) > MAX_ALIGNMENT)  # type: ignore[no-any-return]


def _with_linkonce_groups(sections: Sections, groups: Groups, stems: tuple[bytes, ...]) -> tuple[Sections, Groups]:
    """Make each .gnu.linkonce section, the forerunner of COMDAT, a group of its own."""
    if not any(stem.startswith(b".gnu.linkonce.") for stem in stems[len(KNOWN_STEMS) :]):
        return sections, groups
    is_linkonce = np.array([stem.startswith(b".gnu.linkonce.") for stem in stems])
    rows = where(is_linkonce[sections.stem] & (sections.group == NONE))
    group = sections.group.copy()
    group[rows] = len(groups.file) + np.arange(len(rows))
    return sections.replace(group=group), Groups(
        np.concatenate([groups.file, sections.file[rows]]),
        np.concatenate([groups.symbol, np.full(len(rows), NONE)]),
        np.concatenate([groups.key, np.zeros(len(rows), np.int64)]),
    )


def _find_keys(
    pool: Bytes, sections: Sections, symbols: Symbols, groups: Groups, may_have_versions: bool
) -> tuple[Keys, Groups, Versioned]:
    symbol = where(symbols.binding != elf.STB_LOCAL)
    start, length = symbols.name[symbol], symbols.name_length[symbol].astype(np.int64)
    versioned = _split_versions(Strings(pool, start, length), symbol) if may_have_versions else _NO_VERSIONS
    if len(groups.key):
        key_of_symbol = np.full(len(symbols.name) + 1, NONE)
        key_of_symbol[symbol] = np.arange(len(symbol))
        key = np.where(groups.key == NONE, NONE, key_of_symbol[groups.symbol])
        if len(private := where((key == NONE) & (groups.key != NONE))):
            signatures = _signatures(pool, sections, symbols, groups, private)
            key[private] = len(symbol) + np.arange(len(private))
            symbol = np.concatenate([symbol, np.full(len(private), NONE)])
            start, length = (
                np.concatenate([start, signatures.start]),
                np.concatenate([length, signatures.length]),
            )
        groups = groups.replace(key=key)
    return Keys(symbol, start, length, hash_strings(Strings(pool, start, length))), groups, versioned


def _signatures(pool: Bytes, sections: Sections, symbols: Symbols, groups: Groups, rows: Ints) -> Strings:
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
        names = Strings.terminated(pool, sections.name[section[nameless]])
        start[nameless], length[nameless] = names.start, names.length
    return Strings(pool, start, length)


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

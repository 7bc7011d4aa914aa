"""All that ELF's tables say apart from names, offsets, values and the sizes of code and data, decoded and checked.

That part is an object's *outline*: which sections it has, how they refer to each other, how many entries its tables
have, and in which section each symbol is. A JIT's objects differ little in these, so those of small files are
remembered.
"""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import (
    NONE,
    Column,
    Ints,
    Mask,
    bounds_of,
    is_among,
    mask_of,
    owners,
    where,
)
from objsmith.columns.buffers import as_bytes
from objsmith.columns.remember import Numbers, kept_with_source, remembered
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA, RESERVED_BASE, SECTION_HEADER, SYMBOL
from objsmith.frozen import Frozen

MAX_ALIGNMENT = 1 << 30
DAMAGED = "the file is damaged: rebuild it"
WORD_SIZE = 4  # of an entry of SHT_GROUP or SHT_SYMTAB_SHNDX
EXTENDED = elf.SHN_XINDEX - RESERVED_BASE  # as a symbol's section: look in SHT_SYMTAB_SHNDX

# By section type; the last flag stands for all higher types.
_IS_TABLE = mask_of(
    np.array([elf.SHT_NULL, elf.SHT_SYMTAB, elf.SHT_RELA, elf.SHT_REL, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX]),
    elf.SHT_SYMTAB_SHNDX + 2,
)
_LOCAL, _GLOBAL, _UNKNOWN = range(3)
_KIND_OF_BINDING = {elf.STB_LOCAL: _LOCAL, elf.STB_GLOBAL: _GLOBAL, elf.STB_WEAK: _GLOBAL, elf.STB_GNU_UNIQUE: _GLOBAL}
_KIND_OF_INFO = b"".join(bytes([_KIND_OF_BINDING.get(binding, _UNKNOWN)]) * 16 for binding in range(16))
_ENTRY_SIZES = np.array([RELA.itemsize, SYMBOL.itemsize, WORD_SIZE])


# `Headers.refuse`, or for symbols `Tables.refuse_symbol`. They name the file, of which an outline knows nothing.
Refuse = Callable[..., None]


class Outline(Frozen):
    """The outline of some files' section headers. A *row* is a header, counted through all the files."""

    counts: Ints  # by file: its headers, the null one included
    bounds: Ints  # file f has the rows bounds[f] to bounds[f + 1]
    names_row: Ints  # by file: the row of its section-name table, or of its null header if it has none
    null_rows: Ints  # the first row of each file that has any
    records: Column  # SECTION_HEADER by row; do not read `name`, `offset` or `size` here
    file: Ints  # by row
    type: Column  # by row; an SHT_CREL section is decoded, and then looks like an SHT_RELA one
    has_bytes: Column  # by row: 1 or 0, to multiply a size by
    crel_rows: Ints

    def follow(self, rows: Ints, indices: Column, field: str, refuse: Refuse) -> Ints:
        """Turn section indices that the sections at `rows` hold into rows."""
        file = self.file[rows]
        refuse(indices >= self.counts[file], field + " names section {}, which does not exist", indices, rows=rows)
        linked: Ints = self.bounds[file] + indices
        return linked

    def linked(self, rows: Ints, field: str, refuse: Refuse) -> Ints:
        """Return the rows that the field "link" or "info" of some headers leads to."""
        return self.follow(rows, self.records[field][rows], f"sh_{field}", refuse)

    def symbol_tables(self, table_type: int, refuse: Refuse) -> Ints:
        """Return the rows of the SHT_SYMTAB or the SHT_DYNSYM sections, of which a file has at most one."""
        rows = where(self.type == table_type)
        refuse(self.file[rows[1:]] == self.file[rows[:-1]], "it is a second symbol table", rows=rows[1:])
        return rows

    def check_string_tables(self, rows: Ints, refuse: Refuse) -> None:
        """Check the type of the sections that names are taken from."""
        refuse(self.type[rows] != elf.SHT_STRTAB, "it is used as a string table but is none", rows=rows)


@remembered(SECTION_HEADER, ignoring=("name", "offset", "size"))
def outline_of(records: Column, facts: tuple[Numbers, Numbers], refuse: Refuse) -> Outline:
    """Return the outline of files of any kind, given each one's count of headers and the index of its names."""
    counts, names_index = np.array(facts, np.int64)
    bounds, types = bounds_of(counts), records["type"].copy()
    types[null_rows := bounds[:-1][counts > 0]] = elf.SHT_NULL
    is_used, align = types != elf.SHT_NULL, records["addralign"].copy()
    refuse(
        is_bad_alignment(align) & is_used, f"alignment {{:#x}} is not a power of two up to {MAX_ALIGNMENT:#x}", align
    )
    types[crel_rows := where(types == elf.SHT_CREL)] = elf.SHT_RELA
    has_bytes = (is_used & (types != elf.SHT_NOBITS)).astype(np.uint64)
    names_row = bounds[:-1] + names_index
    return Outline(counts, bounds, names_row, null_rows, records, owners(counts), types, has_bytes, crel_rows)


def is_bad_alignment(align: Column) -> Mask:
    """Flag the values that are neither 0 nor a power of two up to the limit."""
    is_bad: Mask = (align & (align - align.dtype.type(1)) != 0) | (align.view(np.uint64) > MAX_ALIGNMENT)
    return is_bad


class Roles(Frozen):
    """What each section of some objects is for. All but the counts and sizes are rows."""

    used: Ints  # all but the null headers
    used_counts: Ints  # for each file that has sections
    name_tables: Ints  # those files' tables of section names, and then each symbol table's string table
    contents: Ints  # the sections of code or data, which are none of the tables below
    string_tables: Ints  # of symbols, and then of section names only
    symbol_tables: Ints
    symbol_strings: Ints  # by symbol table, as are the next two
    section_counts: Numbers  # of those that st_shndx can name
    local_counts: Ints
    relocation_tables: Ints
    patched: Ints  # by relocation table
    groups: Ints
    ordered: Ints  # the sections with SHF_LINK_ORDER that name another
    ordered_by: Ints
    compressed: Ints  # the sections with SHF_COMPRESSED
    unloaded: Ints  # the other sections with bytes that are not loaded, such as debug information
    patches_unloaded: bool
    tables: Ints  # the relocation tables, the symbol tables and the groups, in that order
    entry_sizes: Ints  # by each of those
    symbols_of_relocations: Ints  # by relocation table: the place of its symbol table among `symbol_tables`
    symbols_of_groups: Ints


@kept_with_source
def roles_of(outline: Outline, refuse: Refuse) -> Roles:
    """Check that the sections of relocatable objects refer to each other as they must."""
    types, records = outline.type, outline.records
    symbol_tables, used = outline.symbol_tables(elf.SHT_SYMTAB, refuse), where(types != elf.SHT_NULL)
    symbol_strings, has_sections = outline.linked(symbol_tables, "link", refuse), outline.counts > 1
    name_tables = outline.names_row[has_sections]
    string_tables = np.concatenate([symbol_strings, name_tables[~is_among(name_tables, symbol_strings)]])
    outline.check_string_tables(string_tables, refuse)
    has_contents = ~_IS_TABLE.take(types, mode="clip")
    has_contents[string_tables] = False
    contents = where(has_contents)
    relocation_tables, patched = _relocation_tables(outline, has_contents, refuse)
    groups = where(types == elf.SHT_GROUP)
    tables = np.concatenate([relocation_tables, symbol_tables, groups])
    table_of_row = np.full(len(types), NONE)
    table_of_row[symbol_tables] = np.arange(len(symbol_tables))

    def symbols_of(rows: Ints) -> Ints:
        table = table_of_row[outline.linked(rows, "link", refuse)]
        refuse(table == NONE, "sh_link does not name the symbol table", rows=rows)
        return table

    flags = records["flags"][contents]
    ordered = contents[flags & elf.SHF_LINK_ORDER != 0]
    ordered, compressed = ordered[records["link"][ordered] != 0], contents[flags & elf.SHF_COMPRESSED != 0]
    is_bad = (types[compressed] == elf.SHT_NOBITS) | (records["flags"][compressed] & elf.SHF_ALLOC != 0)
    refuse(is_bad, "it claims to be compressed, but is allocated or has no bytes", rows=compressed)
    return Roles(
        used=used,
        name_tables=np.concatenate([name_tables, symbol_strings]),
        used_counts=np.bincount(outline.file[used], minlength=len(has_sections))[has_sections],
        contents=contents,
        string_tables=string_tables,
        symbol_tables=symbol_tables,
        symbol_strings=symbol_strings,
        section_counts=tuple(np.minimum(outline.counts[outline.file[symbol_tables]], elf.SHN_LORESERVE).tolist()),
        local_counts=np.maximum(records["info"][symbol_tables], 1),
        relocation_tables=relocation_tables,
        patched=patched,
        groups=groups,
        ordered=ordered,
        ordered_by=outline.linked(ordered, "link", refuse),
        compressed=compressed,
        unloaded=contents[(flags & (elf.SHF_ALLOC | elf.SHF_COMPRESSED) == 0) & (types[contents] != elf.SHT_NOBITS)],
        patches_unloaded=not np.bitwise_and.reduce(records["flags"][patched]) & elf.SHF_ALLOC,
        tables=tables,
        entry_sizes=_ENTRY_SIZES.repeat([len(relocation_tables), len(symbol_tables), len(groups)]),
        symbols_of_relocations=symbols_of(relocation_tables),
        symbols_of_groups=symbols_of(groups),
    )


def _relocation_tables(outline: Outline, has_contents: Mask, refuse: Refuse) -> tuple[Ints, Ints]:
    """Return the SHT_RELA sections, and the sections that they patch."""
    types = outline.type
    if len(rows := where(types == elf.SHT_REL)):
        # LLVM lists a call graph this way, in a section that no output gets.
        is_needed = types[outline.linked(rows, "info", refuse)] != elf.SHT_LLVM_CALL_GRAPH_PROFILE
        what = "relocations in SHT_REL form are not supported"
        refuse(is_needed, what, rows=rows, hint="have the assembler write SHT_RELA")
    rows = where(types == elf.SHT_RELA)
    patched = outline.linked(rows, "info", refuse)
    is_empty = ~has_contents[patched] | (types[patched] == elf.SHT_NOBITS)
    refuse(is_empty, "it relocates section {}, which holds no code or data", outline.records["info"][rows], rows=rows)
    table_of_row = np.empty(len(types), np.int64)
    table_of_row[patched] = rows
    refuse(table_of_row[patched] != rows, "its section has a second relocation table", rows=rows)
    return rows, patched


class Counts(Frozen):
    """How many entries the tables of some objects have."""

    symbols: Ints  # by symbol table
    symbol_facts: tuple[Numbers, Numbers]  # what `symbol_outline_of` needs
    names: Ints  # by `Roles.name_tables`
    relocations: Ints  # by relocation table, as is the next
    usable_symbols: Ints
    group_words: Ints


@remembered(np.dtype(np.int64))
def counts_of(sizes: Ints, roles: Roles, refuse: Refuse) -> Counts:
    """Check the sizes of `roles.tables`."""
    counts, first = count_entries(sizes, roles.entry_sizes, roles.tables, refuse), len(roles.patched)
    symbols, group_words = counts[first : first + len(roles.symbol_tables)], counts[len(counts) - len(roles.groups) :]
    refuse(symbols == 0, "the symbol table lacks its null symbol", rows=roles.symbol_tables)
    local = np.minimum(roles.local_counts, symbols)
    facts = tuple(np.stack([local, symbols - local], 1).ravel().tolist()), roles.section_counts
    names = np.concatenate([roles.used_counts, symbols])
    return Counts(symbols, facts, names, counts[:first], symbols[roles.symbols_of_relocations], group_words)


def count_entries(sizes: Ints, entry_sizes: Ints, rows: Ints, refuse: Refuse) -> Ints:
    """Return how many entries each of the tables at `rows` has."""
    counts, rest = np.divmod(sizes, entry_sizes)
    refuse(rest != 0, "size {} is no multiple of the entry size {}", sizes, entry_sizes, rows=rows)
    return counts


class SymbolOutline(Frozen):
    """The outline of some objects' symbol tables. A row is a symbol, counted through all the tables."""

    info: Column  # binding << 4 | type
    other: Column
    section: Ints  # an index in the symbol's file; a reserved one less RESERVED_BASE, so that it is negative
    extended: Ints  # the rows whose section is EXTENDED
    commons: Ints  # the rows whose section is SHN_COMMON, or one that an ABI reserves for other common symbols


@remembered(SYMBOL, ignoring=("name", "value", "size"))
def symbol_outline_of(records: Column, facts: tuple[Numbers, Numbers], refuse: Refuse) -> SymbolOutline:
    """Check symbol tables, given each one's counts of local and of other symbols, and then its file's of sections."""
    runs, section_counts = np.array(facts[0], np.int64), np.array(facts[1], np.int64)
    local_counts, counts = runs[::2], runs[::2] + runs[1::2]
    info, section = records["info"].copy(), records["shndx"].astype(np.int64)
    kinds = info.tobytes().translate(_KIND_OF_INFO)
    expected = as_bytes(bytes([_LOCAL, _GLOBAL]) * len(counts)).repeat(runs).tobytes()
    if kinds != expected:
        refuse(as_bytes(kinds) == _UNKNOWN, "has the unknown binding {}", info >> 4)
        what = "has binding {}, but the local symbols are the first {}"
        refuse(as_bytes(kinds) != as_bytes(expected), what, info >> 4, local_counts.repeat(counts))

    rows = where(section >= section_counts.repeat(counts))
    index = section[rows]
    section[rows] = index - RESERVED_BASE
    extended = commons = rows[index != elf.SHN_ABS]
    if len(commons):
        extended, index = commons[section[commons] == EXTENDED], records["shndx"]
        is_other = mask_of(commons := commons[section[commons] != EXTENDED], len(info))
        refuse(is_other & (index < elf.SHN_LORESERVE), "is in section {}, which does not exist", index)
        is_bad = is_other & ((index > elf.SHN_HIOS) & (index != elf.SHN_COMMON) | (as_bytes(kinds) == _LOCAL))
        refuse(is_bad, "has the section index {:#x}, which is unknown or only for global symbols", index)
    return SymbolOutline(info, records["other"].copy(), section, extended, commons)

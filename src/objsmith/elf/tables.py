"""The one reader of ELF's names, symbols, groups and relocations, for any number of files at once.

`read()`, the linker and `objsmith dump` all decode tables here. The first two also apply the `check_*` rules, so
they refuse the same objects; `dump` shows what it can of a file that breaks them.
"""

from collections.abc import Callable

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import Bytes, Column, Ints, Mask, bounds_of, expand_ranges, mask_of, next_zeros, where
from objsmith.columns.buffers import at_every_byte, join_ranges
from objsmith.columns.strings import PADDING, Strings
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED, Headers
from objsmith.elf.records import RELA, RESERVED_BASE, SYMBOL
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import Frozen

# Names may share their bytes, so a small file could hold gigabytes of them.
MAX_NAME_BYTES_PER_FILE_BYTE = 16
_WORD_SIZE = 4
# By section type; the last flag stands for all higher types.
_IS_TABLE = mask_of(
    np.array([elf.SHT_NULL, elf.SHT_SYMTAB, elf.SHT_RELA, elf.SHT_REL, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX]),
    elf.SHT_SYMTAB_SHNDX + 2,
)


def has_contents(types: Column) -> Mask:
    """Flag the section types that hold code or data, and not symbols, relocations or a group."""
    is_table: Mask = _IS_TABLE.take(types, mode="clip")
    return ~is_table


class StringPool:
    """A copy of the string tables at some rows of the headers, end to end."""

    def __init__(self, headers: Headers, rows: Ints) -> None:
        sizes = headers.size[rows]
        is_wrong = (headers.type[rows] != elf.SHT_STRTAB) | (sizes == 0)
        headers.refuse(is_wrong, lambda _: "it is used as a string table but is none", rows)
        self.data, bounds = join_ranges(headers.data, headers.position[rows], sizes, PADDING)
        headers.refuse(self.data[bounds[1:] - 1], lambda _: "the string table does not end with a NUL", rows)
        self._headers, self._start_of_row = headers, np.empty(len(headers.type), np.int64)
        self._start_of_row[rows] = bounds[:-1]

    def names(self, tables: Ints, counts: Ints, offsets: Column, kind: str) -> Strings:
        """Return the names at `offsets`: the first `counts[0]` from the table at row `tables[0]`, and so on."""
        headers, sizes, start = self._headers, self._headers.size[tables], offsets.astype(np.int64)
        headers.refuse(
            start >= sizes.repeat(counts),
            lambda i: f"the name of {kind} {_number(i, counts)} starts at {offsets[i]:#x}, past the table's end",
            tables,
            counts,
        )
        bases = self._start_of_row[tables]
        low, high = (int(bases.min()), int((bases + sizes).max())) if len(tables) else (0, 0)
        start += (bases - low).repeat(counts)
        length = next_zeros(self.data[low:high], start) - start  # only these tables are scanned
        names = Strings(self.data, start + low, length)
        bounds = bounds_of(names.length)[bounds_of(counts)]
        total, limit = bounds[1:] - bounds[:-1], MAX_NAME_BYTES_PER_FILE_BYTE
        headers.refuse(
            total > limit * headers.sizes[headers.file[tables]],
            lambda i: f"{kind} names add up to {total[i]} bytes, over {limit} times the file's size",
            tables,
        )
        return names


def read_section_names(headers: Headers, rows: Ints, pool: StringPool) -> Strings:
    """Return the names of the sections at `rows`, which rise, and whose files have a table of names."""
    counts = np.bincount(headers.file[rows], minlength=len(headers.names))
    files = where(counts)
    return pool.names(headers.names_row[files], counts[files], headers.records["name"][rows], "section")


class SymbolEntries(Frozen):
    """The entries of some symbol tables, end to end."""

    tables: Ints  # rows of the headers
    counts: Ints  # by table
    name: Strings
    info: Column  # binding << 4 | type
    other: Column
    section: Ints  # an index in the symbol's file, however large; a reserved one less RESERVED_BASE
    value: Column
    size: Column

    def refuse(self, headers: Headers, is_bad: Mask, what: Callable[[int], str]) -> None:
        """Raise for the first flagged symbol."""

        def describe(row: int) -> str:
            return f"symbol {_number(row, self.counts)} '{decode_name(self.name[row])[:200]}' {what(row)}"

        headers.refuse(is_bad, describe, self.tables, self.counts)


def find_symbol_tables(headers: Headers, table_type: int) -> tuple[Ints, Ints]:
    """Return the rows of the SHT_SYMTAB or SHT_DYNSYM sections, and those of their string tables."""
    tables = where(headers.type == table_type)
    if len(tables) > 1:
        file = headers.file[tables]
        headers.refuse(file[1:] == file[:-1], lambda _: "it is a second symbol table", tables[1:])
    return tables, headers.follow(tables, headers.records["link"][tables], "sh_link")


def read_symbols(headers: Headers, tables: Ints, string_tables: Ints, pool: StringPool) -> SymbolEntries:
    """Decode symbol tables."""
    counts = headers.entry_counts(tables, SYMBOL.itemsize)
    records = join_ranges(headers.data, headers.position[tables], headers.size[tables])[0].view(SYMBOL)
    section = records["shndx"].astype(np.int64)
    if len(reserved := where(section >= elf.SHN_LORESERVE)):
        extended = reserved[section[reserved] == elf.SHN_XINDEX]
        section[reserved] -= RESERVED_BASE
        if len(extended):
            section[extended] = _extended_indices(headers, tables, counts, extended)
    names = pool.names(string_tables, counts, records["name"], "symbol")
    info = records["info"].copy()
    return SymbolEntries(tables, counts, names, info, records["other"], section, records["value"], records["size"])


def check_symbols(headers: Headers, symbols: SymbolEntries) -> None:
    """Check that each symbol's section exists, and that an object's table starts with its null and local symbols."""
    tables, counts, section, info = symbols.tables, symbols.counts, symbols.section, symbols.info
    headers.refuse(counts == 0, lambda _: "the symbol table lacks its null symbol", tables)
    file, starts = headers.file[tables], bounds_of(counts)[:-1]
    section_counts = headers.bounds[file + 1] - headers.bounds[file]
    if np.count_nonzero(np.maximum.reduceat(section, starts) >= section_counts):
        is_outside = section >= section_counts.repeat(counts)
        symbols.refuse(headers, is_outside, lambda row: f"is in section {section[row]}, which does not exist")
    if not np.count_nonzero(headers.files["type"] != elf.ET_REL):
        local_counts = np.maximum(headers.records["info"][tables], 1)
        symbols.refuse(
            headers,
            (info < 1 << 4) != (np.arange(len(info)) < (starts + local_counts).repeat(counts)),
            lambda row: (
                f"has binding {info[row] >> 4}, but the local symbols are the first {local_counts.repeat(counts)[row]}"
            ),
        )
        headers.refuse(symbols.name.length[starts], lambda _: "its first symbol should be the null symbol", tables)


class Groups(Frozen):
    """The section groups of some files."""

    row: Ints  # of the headers
    flags: Column
    signature: Column  # a symbol's index in the group's file
    members: Ints  # rows of the headers, for all groups
    group_of_member: Ints


def read_groups(headers: Headers, symbol_count_of_file: Ints) -> Groups:
    """Decode and check the SHT_GROUP sections."""
    rows = where(headers.type == elf.SHT_GROUP)
    if not len(rows):
        return Groups(rows, rows, rows, rows, rows)
    counts = headers.entry_counts(rows, _WORD_SIZE) - 1
    headers.refuse(counts < 0, lambda _: "the group lacks its flag word", rows)
    signature = headers.records["info"][rows]
    headers.refuse(
        signature >= symbol_count_of_file[headers.file[rows]],
        lambda i: f"the group's signature is symbol {signature[i]}, which does not exist",
        rows,
    )
    words, position = at_every_byte(headers.data, "<u4"), headers.position[rows]
    indices, holder = words[expand_ranges(position + _WORD_SIZE, counts, _WORD_SIZE)], rows.repeat(counts)
    members = headers.follow(holder, indices, "the group")
    holder_of_row = np.empty(len(headers.type), np.int32)
    holder_of_row[members] = holder
    headers.refuse(
        (holder_of_row[members] != holder) | (headers.type[members] == elf.SHT_NULL),
        lambda i: f"the group lists section {indices[i]}, which is unused or in another group",
        holder,
    )
    return Groups(rows, words[position], signature, members, np.arange(len(rows)).repeat(counts))


class RelocationTables(Frozen):
    """The SHT_RELA sections of some files. All but the counts are rows of the headers."""

    row: Ints
    counts: Ints
    patched: Ints
    symbol_table: Ints


def find_relocations(headers: Headers) -> RelocationTables:
    """List the relocation tables without reading their entries."""
    rows = where(headers.type == elf.SHT_RELA)
    patched = headers.follow(rows, headers.records["info"][rows], "sh_info")
    symbol_table = headers.follow(rows, headers.records["link"][rows], "sh_link")
    return RelocationTables(rows, headers.entry_counts(rows, RELA.itemsize), patched, symbol_table)


def check_relocation_tables(headers: Headers, tables: RelocationTables) -> None:
    """Check that each table of an object has addends, uses its symbol table, and patches code or data."""
    rows, patched = tables.row, tables.patched
    is_unlinked = headers.type[tables.symbol_table] != elf.SHT_SYMTAB
    headers.refuse(is_unlinked, lambda _: "sh_link does not name the symbol table", rows)
    headers.refuse(
        ~has_contents(headers.type[patched]),
        lambda i: f"it relocates section {headers.records['info'][rows[i]]}, which holds no code or data",
        rows,
    )
    if len(rows := where(headers.type == elf.SHT_REL)):
        # LLVM lists a call graph this way, in a section that no output gets.
        patched = headers.follow(rows, headers.records["info"][rows], "sh_info")
        is_needed = headers.type[patched] != elf.SHT_LLVM_CALL_GRAPH_PROFILE
        what = "relocations in SHT_REL form are not supported"
        headers.refuse(is_needed, lambda _: what, rows, hint="have the assembler write SHT_RELA")


def read_relocations(
    data: Bytes, positions: Ints, counts: Ints, symbol_counts: Ints, place: Callable[[int, int], str]
) -> Column:
    """Return the RELA records of some tables, and check their symbols. `place` names a table and an offset."""
    records = join_ranges(data, positions, counts * RELA.itemsize)[0].view(RELA)
    filled, symbol, limits = where(counts), records["symbol"], np.maximum(symbol_counts, 1)
    if np.count_nonzero(np.maximum.reduceat(symbol, bounds_of(counts)[filled]) >= limits[filled]):
        row = int((symbol >= limits.repeat(counts)).argmax())
        where_ = place(int(counts.cumsum().searchsorted(row, "right")), int(records["offset"][row]))
        raise FormatError(Diagnostic(where_, f"a relocation names symbol {symbol[row]}, which does not exist", DAMAGED))
    return records


def _extended_indices(headers: Headers, tables: Ints, counts: Ints, symbols: Ints) -> Column:
    """Return the section indices of some symbols from the SHT_SYMTAB_SHNDX sections."""
    extensions = where(headers.type == elf.SHT_SYMTAB_SHNDX)
    extension_of_row = np.zeros(len(headers.type), np.int64)
    extension_of_row[headers.follow(extensions, headers.records["link"][extensions], "sh_link")] = extensions
    bounds = bounds_of(counts)
    table = bounds.searchsorted(symbols, "right") - 1
    extension, wanted = extension_of_row[tables[table]], counts[table]
    found = headers.size[extension] // _WORD_SIZE * (extension > 0)
    what = "{} symbols have {} extended section indices"
    headers.refuse(found != wanted, lambda i: what.format(wanted[i], found[i]), tables[table])
    return at_every_byte(headers.data, "<u4")[headers.position[extension] + _WORD_SIZE * (symbols - bounds[table])]


def _number(row: int, counts: Ints) -> int:
    """Return an entry's number in its own table."""
    bounds = bounds_of(counts)
    return row - int(bounds[bounds.searchsorted(row, "right") - 1])

"""The one reader of ELF objects. `read()`, `link()` and `load()` all take an object's tables from here.

So they refuse the same damaged files, in the same words. `elf.outline` has the rules that need no offset or size,
and this module has the rest. It reads any number of files at once, and one small file in a few dozen NumPy calls.
"""

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import (
    NONE,
    Column,
    Ints,
    Mask,
    bounds_of,
    expand_ranges,
    first_set,
    locate,
    mask_of,
    where,
)
from objsmith.columns.buffers import at_every_byte, gather, join_records
from objsmith.columns.strings import Strings, may_exceed
from objsmith.elf import constants as elf
from objsmith.elf import entries
from objsmith.elf.entries import Names, Relocations, RelocationTables
from objsmith.elf.headers import Headers
from objsmith.elf.outline import WORD_SIZE, counts_of, is_bad_alignment, roles_of, symbol_outline_of
from objsmith.elf.records import COMPRESSION_HEADER, GNU_COMPRESSION_HEADER, GNU_MAGIC, SYMBOL
from objsmith.frozen import Frozen, cached_property

_GNU_COMPRESSED = int.from_bytes(b".zdebug_", "little")  # how the name of such a section starts
# Each name has a record in the file, so names of up to this length cannot add up to more than the limit.
_SHORT_NAME = entries.MAX_NAME_BYTES_PER_FILE_BYTE * SYMBOL.itemsize
_LONGEST_QUOTE = 200  # of a name in a message


class Groups(Frozen):
    """The section groups of some files, in the order of `Roles.groups`."""

    flags: Column
    signature: Column  # a symbol's index in the group's file
    members: Ints  # rows of the headers, for all groups
    group_of_member: Ints


class Unpacked(Frozen):
    """The compressed sections of some files, and what they hold once they are decompressed."""

    rows: Ints
    size: Ints
    align: Ints


_NO_ROWS = np.zeros(0, np.int64)


class Tables:
    """The checked tables of some relocatable objects. Only the entries of relocation tables are checked later."""

    symbols: Column  # SYMBOL records, of all tables
    symbol_section: Ints  # an index in the symbol's file, however large; a reserved one less RESERVED_BASE
    groups = Groups(_NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS)
    relocation_tables: RelocationTables

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        self.roles = roles = roles_of(headers.outline, headers.refuse)
        self.counts = counts = counts_of(headers.size[roles.tables], roles, headers.refuse)
        self._read_symbols()
        if len(roles.groups):
            self.groups = self._read_groups()
        sizes = headers.size
        if roles.patches_unloaded or len(roles.compressed):
            sizes = sizes.copy()
            sizes[self.unpacked.rows] = self.unpacked.size
        position = headers.position[roles.relocation_tables]
        self.relocation_tables = RelocationTables(
            position, counts.relocations, counts.usable_symbols, sizes[roles.patched]
        )

    @property
    def section_names(self) -> Strings:
        """The names of the sections in `roles.used`."""
        return self._all_names.take(slice(len(self.roles.used)))

    @property
    def symbol_names(self) -> Strings:
        """The names of the symbols. They share a buffer with those of the sections."""
        return self._all_names.take(slice(len(self.roles.used), None))

    def relocations(self, field_sizes: Ints) -> Relocations:
        """Read and check all relocations, given the size of the field of each type."""
        headers, rows = self.headers, self.roles.relocation_tables
        return entries.read_relocations(
            headers.data, self.relocation_tables, field_sizes, lambda table, _: headers.place(rows[table])
        )

    @cached_property
    def unpacked(self) -> Unpacked:
        """The sections with SHF_COMPRESSED, and those in GNU's older form, which only name and contents give away."""
        headers, flagged = self.headers, self.roles.compressed
        is_short = headers.size[flagged] < COMPRESSION_HEADER.itemsize
        headers.refuse(is_short, "it claims to be compressed, but is too short", rows=flagged)
        inner = gather(headers.data, headers.position[flagged], COMPRESSION_HEADER)
        named = self._gnu_compressed()
        rows = np.concatenate([flagged, named])
        sizes = inner["size"], gather(headers.data, headers.position[named], GNU_COMPRESSION_HEADER)["size"]
        align = np.concatenate([inner["addralign"], headers.records["addralign"][named]])
        headers.refuse(is_bad_alignment(align), "its contents have the bad alignment {:#x}", align, rows=rows)
        size = np.concatenate(sizes, dtype=np.int64, casting="unsafe")
        headers.refuse(size < 0, "its contents have the bad size {:#x}", size.view(np.uint64), rows=rows)
        return Unpacked(rows, size, align.view(np.int64))

    def refuse_symbol(self, is_bad: Mask, what: str, *values: Column) -> None:
        """Raise for the first flagged symbol, with its `values` in the braces of `what`."""
        if (row := first_set(is_bad)) != NONE:
            table, number = locate(row, self.counts.symbols)
            text = self.headers.contents(self.roles.symbol_strings[table])[self.symbols["name"][row] :]
            name = decode_name(text[:_LONGEST_QUOTE].tobytes().partition(b"\0")[0])
            what = f"symbol {number} '{name}' " + what.format(*[column[row] for column in values])
            raise self.headers.damage(self.roles.symbol_tables[table], what)

    @cached_property
    def _all_names(self) -> Strings:
        names = entries.read_names(self.headers, self._names)
        nulls = len(self.roles.used) + bounds_of(self.counts.symbols)[:-1]  # a null symbol's name does not count
        names.start[nulls], names.length[nulls] = names.start[nulls] + names.length[nulls], 0
        return names

    def _read_symbols(self) -> None:
        headers, roles, counts, tables = self.headers, self.roles, self.counts, self.roles.symbol_tables
        self.symbols = symbols = join_records(headers.data, headers.position[tables], headers.size[tables], SYMBOL)
        offsets = np.concatenate((headers.records["name"][roles.used], symbols["name"]))
        self._names = Names(roles.name_tables, counts.names, offsets, len(roles.used_counts))
        # Reading the names checks their total length. A linker, which reads many files at once, needs them anyway.
        if entries.check_names(headers, self._names) > _SHORT_NAME and (
            len(headers.names) > 1 or self._may_have_long_name()
        ):
            _ = self._all_names

        self.symbol_outline = outline = symbol_outline_of(symbols, counts.symbol_facts, self.refuse_symbol)
        self.symbol_section = outline.section
        if len(rows := outline.extended):
            self.symbol_section = outline.section.copy()
            self.symbol_section[rows] = entries.extended_indices(headers, tables, counts.symbols, rows)
        if len(rows := outline.commons):
            is_bad = mask_of(rows[is_bad_alignment(symbols["value"][rows])], len(symbols))
            self.refuse_symbol(is_bad, "is common, with the bad alignment {:#x}", symbols["value"])

    def _may_have_long_name(self) -> bool:
        return any(may_exceed(self.headers.contents(row), _SHORT_NAME) for row in self.roles.string_tables.tolist())

    def _read_groups(self) -> Groups:
        headers, rows, counts = self.headers, self.roles.groups, self.counts.group_words - 1
        headers.refuse(counts < 0, "the group lacks its flag word", rows=rows)
        signature = headers.records["info"][rows]
        is_bad = signature >= self.counts.symbols[self.roles.symbols_of_groups]
        headers.refuse(is_bad, "the group's signature is symbol {}, which does not exist", signature, rows=rows)
        words, position = at_every_byte(headers.data, "<u4"), headers.position[rows]
        indices, holder = words[expand_ranges(position + WORD_SIZE, counts, WORD_SIZE)], rows.repeat(counts)
        members = headers.outline.follow(holder, indices, "the group", headers.refuse)
        holder_of_row = np.empty(len(headers.size), np.int32)
        holder_of_row[members] = holder
        is_bad = (holder_of_row[members] != holder) | (headers.outline.type[members] == elf.SHT_NULL)
        headers.refuse(is_bad, "the group lists section {}, which is unused or in another group", indices, rows=holder)
        return Groups(words[position], signature, members, np.arange(len(rows)).repeat(counts))

    def _gnu_compressed(self) -> Ints:
        headers, outline, rows = self.headers, self.headers.outline, self.roles.unloaded
        rows = rows[headers.size[rows] >= GNU_COMPRESSION_HEADER.itemsize]
        table, offset = outline.names_row[outline.file[rows]], headers.records["name"][rows]
        has_room = where(offset + 8 < headers.size[table])
        heads = at_every_byte(headers.data, "<u8")[(headers.position[table] + offset)[has_room]]
        rows = rows[has_room[heads == _GNU_COMPRESSED]]
        has_magic: Mask = gather(headers.data, headers.position[rows], GNU_COMPRESSION_HEADER)["magic"] == GNU_MAGIC
        return np.extract(has_magic, rows)

"""All that COFF's section headers and symbols say apart from offsets, sizes, values and symbols' names, checked.

That part is an object's *outline*. A JIT's objects have few different outlines, so those of small files are remembered.
"""

import base64
from typing import Any, Protocol

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.records import AUX_SECTION, BIG_SYMBOL, SECTION_HEADER, SYMBOL
from objsmith.coff.tables import DEBUG
from objsmith.columns.arrays import NONE, Column, Ints, Mask, bounds_of, expand_ranges, first_of_group, owners, where
from objsmith.columns.factorize import factorize
from objsmith.columns.remember import Numbers, remembered
from objsmith.frozen import Frozen

_ALIGN_OF_CODE = np.array([16, *(1 << power for power in range(14)), 0])


class Refuse(Protocol):
    """Raises for the first flagged item."""

    def __call__(self, is_bad: Mask, file: Ints, what: str, *values: Column) -> None:
        """`file` has each item's file. The braces in `what` are filled with the item's `values`."""


class Outline(Frozen):
    """The outline of some files' section headers. Columns have one row for each header."""

    file: Ints
    flags: Ints
    align: Ints
    may_store: Ints  # 1, or 0 for a section of zeros
    name: Ints  # in `short_names`, and past their end in the names of the sections `long`
    short_names: list[bytes]
    long: Ints  # the sections whose names are in the string table
    long_offsets: Ints
    overflowing: Ints  # the sections whose count of relocations may stand in the first of them
    key: bytes  # the flags, as part of a dictionary's key


@remembered(SECTION_HEADER, ignoring=("size", "offset", "relocations_offset", "relocation_count"))
def outline_of(headers: Column, counts: Numbers, refuse: Refuse) -> Outline:
    """Check section headers, given how many each file has."""
    file, flags = owners(np.array(counts, np.int64)), headers["flags"].astype(np.int64)
    align = _ALIGN_OF_CODE[flags >> coff.ALIGN_SHIFT & 0xF]
    refuse(align == 0, file, "the section flags {:#x} give no valid alignment", flags)
    may_store = (flags & coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA == 0).astype(np.int64)

    distinct, name = factorize(headers["name"].view(np.int64))
    fields = distinct.view("S8")
    offset = np.array([_long_name_offset(text) if text[:1] == b"/" else 0 for text in fields.tolist()], np.int64)
    refuse(offset[name] < 0, file, "the section name {} is not in the string table", headers["name"])
    # A long name's field means another name in each file, so each such section gets a name of its own.
    short_names = [text.partition(b"\0")[0] for text in fields[offset == 0].tolist()]
    long = where(offset[name])
    long_offsets, name = offset[name[long]], (offset == 0).cumsum()[name] - 1
    name[long] = np.arange(len(short_names), len(short_names) + len(long))
    overflowing = where(flags & coff.IMAGE_SCN_LNK_NRELOC_OVFL)
    return Outline(file, flags, align, may_store, name, short_names, long, long_offsets, overflowing, flags.tobytes())


def _long_name_offset(field: bytes) -> int:
    """Return the offset in a name such as "/123" or "//AAmJaA", or NONE if it is malformed."""
    try:
        if field[1:2] == b"/":
            return int.from_bytes(base64.b64decode(field[2:].rjust(8, b"A"), validate=True), "big") or NONE
        return int(field[1:]) or NONE
    except ValueError:
        return NONE


class SymbolOutline(Frozen):
    """The outline of some files' symbol tables. Columns have one row for each symbol; auxiliary records have none."""

    record: Ints  # its place among the records of all files
    file: Ints
    section: Ints  # a row of the headers, or UNDEFINED, ABSOLUTE or DEBUG
    type: Column
    storage_class: Column
    aux_count: Column
    is_external: Mask
    record_counts: Ints  # by file
    first_index: Ints  # by file: where its records start in `row_of_index`
    row_of_index: Ints  # each record's row, or NONE if it is auxiliary; a further NONE ends each file's
    selection: Ints  # by section, as are the next two; `Sections` explains them
    leader: Ints
    parent: Ints


@remembered(SYMBOL, ignoring=("name", "value"))
def symbol_outline_of(records: Column, facts: tuple[Numbers, Numbers, Numbers, bytes], refuse: Refuse) -> SymbolOutline:
    """Check symbol tables, given each file's count of records, their size, its count of sections, and `Outline.key`.

    If any file is a big object, the records of the others are padded to the same size.
    """
    counts, record_sizes, section_counts = np.array(facts[:3], np.int64)
    file_of_record, bounds = owners(counts), bounds_of(counts)
    usual = _viewed_as(records, SYMBOL)
    # A usual object's 16 bits are unsigned, except for the negative numbers at their very top.
    narrow = ((usual["section"].astype(np.int64) - coff.IMAGE_SYM_DEBUG) & 0xFFFF) + coff.IMAGE_SYM_DEBUG
    columns = [narrow, usual["type"], usual["storage_class"], usual["aux_count"].copy()]
    if records.itemsize == BIG_SYMBOL.itemsize:
        is_big, big = record_sizes.repeat(counts) == records.itemsize, records.view(BIG_SYMBOL)
        fields = big["section"], big["type"], big["storage_class"], big["aux_count"]
        columns = [np.where(is_big, field, column) for field, column in zip(fields, columns, strict=True)]
    record = _primary_records(columns[-1])
    file, (number, kind, storage_class, aux_count) = file_of_record[record], (column[record] for column in columns)

    is_cut_off = record + aux_count >= bounds[1:].take(file)
    refuse(is_cut_off, file, "a symbol's auxiliary records pass the end of the symbol table")
    is_bad = (number > section_counts.take(file)) | (number < coff.IMAGE_SYM_DEBUG)
    refuse(is_bad, file, "a symbol is in section {}, which does not exist", number)
    section_bounds = bounds_of(section_counts)
    section = section_bounds.take(file) * (number > 0) + number - 1  # also UNDEFINED, ABSOLUTE and DEBUG
    row_of_index = np.full(len(records) + len(counts), NONE)
    row_of_index[record + file] = np.arange(len(record))
    is_external = (storage_class == coff.IMAGE_SYM_CLASS_EXTERNAL) & (section != DEBUG)

    every_section = np.arange(section_bounds.item(-1))
    comdats = every_section * 0, every_section * 0 + NONE, every_section
    if np.count_nonzero(is_comdat := np.frombuffer(facts[3], np.int64) & coff.IMAGE_SCN_LNK_COMDAT != 0):
        # A COMDAT's own symbol has an auxiliary record that says how to select it. The first other symbol names it.
        members = where(is_comdat.take(section, mode="clip") & (section >= 0))
        is_own = ((aux_count != 0) & (storage_class == coff.IMAGE_SYM_CLASS_STATIC) & (kind == 0))[members]
        own, others = members[is_own], members[~is_own]
        aux = _viewed_as(records.view(f"V{records.itemsize}").take(record[own] + 1), AUX_SECTION)
        selection, parent = _comdats(aux, section[own], file[own], section_bounds, record_sizes, refuse)
        comdats = selection, first_of_group(section[others], others, len(is_comdat)), parent
    by_file = counts, bounds[:-1] + np.arange(len(counts))
    return SymbolOutline(
        record, file, section, kind, storage_class, aux_count, is_external, *by_file, row_of_index, *comdats
    )


def _comdats(
    aux: Column, section: Ints, file: Ints, section_bounds: Ints, record_sizes: Ints, refuse: Refuse
) -> tuple[Ints, Ints]:
    """Return each section's selection and parent, given the auxiliary record, section and file of each COMDAT."""
    count, given = section_bounds.item(-1), aux["selection"]
    selection, parent = np.zeros(count, np.int64), np.arange(count)
    refuse(given > coff.IMAGE_COMDAT_SELECT_LARGEST, file, "a COMDAT has the unknown selection {}", given)
    is_big = record_sizes[file] == BIG_SYMBOL.itemsize
    number = aux["associated"] + (aux["associated_high"].astype(np.int64) << 16) * is_big
    is_child, associated = given == coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE, section_bounds[file] + number - 1
    is_bad = is_child & ((number == 0) | (associated >= section_bounds[file + 1]))
    refuse(is_bad, file, "a COMDAT goes with section {}, which does not exist", number)
    selection[section], parent[section] = given, np.where(is_child, associated, section)
    # A parent may have a parent. Each round halves the length of such chains.
    for _ in range(count.bit_length()):
        if not np.count_nonzero((grandparent := parent[parent]) != parent):
            break
        parent = grandparent
    is_bad = selection[parent[section]] == coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE
    refuse(is_bad, file, "associative COMDAT sections go with each other in a circle")
    return selection, parent


def _viewed_as(records: Column, record: np.dtype[Any]) -> Column:
    """View the first bytes of each of some records as another kind of record."""
    return np.ndarray(len(records), record, records.view(np.uint8), 0, (records.itemsize,))


def _primary_records(aux_count: Column) -> Ints:
    """Return the records that are symbols, given what each would have as its count of auxiliary records.

    An auxiliary record nearly always has 0 there. One that holds a file's name may not, and then seems to own
    the records after it. Only where such claims overlap must the table be walked in order.
    """
    heads = where(aux_count)
    counts = aux_count[heads].astype(np.int64)
    ends = heads + counts
    is_claimed = np.maximum.accumulate(ends)[:-1] >= heads[1:]
    if np.count_nonzero(is_claimed):
        doubtful, end = where(np.append(is_claimed, False) | np.append(False, is_claimed)), NONE
        for row, head, own_end in zip(
            doubtful.tolist(), heads[doubtful].tolist(), ends[doubtful].tolist(), strict=True
        ):
            if head <= end:
                counts[row] = 0
            else:
                end = own_end
    is_primary = np.ones(len(aux_count) + 256, np.bool_)  # with room for a count that is too large
    is_primary[expand_ranges(heads + 1, counts)] = False
    return where(is_primary[: len(aux_count)])

"""Choose one copy of each COMDAT: a section, such as an inline function or a constant, that many objects may hold."""

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.groups import UNWIND_TABLE, in_groups
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import NONE, Ints, Mask, first_of_group, lookup, mask_of, where


def discarded_sections(objects: Objects, name_of_symbol: Ints, name_count: int, order: Ints) -> Mask:
    """Flag the copies that lose, and the sections that go with them.

    `name_of_symbol` numbers the global names, with NONE for a local symbol. `order` lists the sections that are
    linked, in the order of their files. Copies that may not replace each other are all kept, so that the caller
    finds their symbol defined twice.
    """
    sections = objects.sections
    name = lookup(name_of_symbol, sections.leader[order], NONE)
    selection = sections.selection[order]
    rows = where((name != NONE) & (selection != 0) & (selection != coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE))
    copies, name, selection = order[rows], name[rows], selection[rows]
    size = sections.size[copies]
    is_eligible = np.ones(len(copies), np.bool_)
    if np.count_nonzero(is_by_size := selection == coff.IMAGE_COMDAT_SELECT_LARGEST):
        largest = np.zeros(name_count, np.int64)
        np.maximum.at(largest, name, size)
        is_eligible = ~mask_of(name[is_by_size], name_count)[name] | (size == largest[name])
    winner = first_of_group(name[is_eligible], where(is_eligible), name_count)[name]

    loses = copies[winner] != copies
    if not np.count_nonzero(loses):
        return np.zeros(len(sections.file), np.bool_)
    for rule in (selection, selection[winner]):
        loses &= rule != coff.IMAGE_COMDAT_SELECT_NODUPLICATES
        loses &= (rule != coff.IMAGE_COMDAT_SELECT_SAME_SIZE) | (size == size[winner])
        for row in where(loses & (rule == coff.IMAGE_COMDAT_SELECT_EXACT_MATCH)).tolist():
            loses[row] = objects.contents(copies[row]) == objects.contents(copies[winner[row]])
    is_discarded = mask_of(copies[loses], len(sections.file))[sections.parent]
    # GNU as does not say which function's section a .pdata goes with. One that describes no kept code goes too.
    table, code = unwind_entries(objects)
    is_discarded[table[~mask_of(table[~is_discarded[code]], len(is_discarded))[table]]] = True
    return is_discarded


def unwind_entries(objects: Objects) -> tuple[Ints, Ints]:
    """Return, for each entry of the `.pdata` sections, its own section and that of its function."""
    relocations = objects.relocations
    rows = where(in_groups(objects, UNWIND_TABLE)[relocations.section])
    rows = rows[relocations.offset[rows] % RUNTIME_FUNCTION.itemsize == 0]
    code = objects.symbols.section[relocations.symbol[rows]]
    return relocations.section[rows[code >= 0]], code[code >= 0]

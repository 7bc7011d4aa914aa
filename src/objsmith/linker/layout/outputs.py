"""Assign input sections to output sections, order them within each, and give them their offsets there."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, distinct, lookup, stable_order
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.frozen import Table, replace
from objsmith.linker.model.describe import place
from objsmith.linker.model.layout import Layout, Output, Outputs, combined_type
from objsmith.linker.model.layout_rules import (
    LAST,
    PLACEMENT_FLAGS,
    OutputKey,
    is_ctors,
    output_key,
    output_of,
    rule_of,
)
from objsmith.linker.model.tables import Objects, Sections
from objsmith.linking.packing import pack_runs


class Packed(Table):
    """The input sections' places within their outputs."""

    offset: Ints  # in step with `Outputs.members`
    size: list[int]  # by output
    padding: list[int]  # by output: how much of its size follows its last member


def assign_outputs(
    objects: Objects, link_order: Ints, is_copied: Mask, large_flag: int, is_incremental: bool
) -> Outputs:
    """Group the sections that are copied whole. The rules are consulted once for each sort of section."""
    sections = objects.sections
    rows = link_order[is_copied[link_order]]
    flags = sections.flags[rows]
    # A sort is a stem with these traits: all its sections are placed alike.
    traits = (sections.type[rows] == elf.SHT_NOBITS) << 32 | flags & (PLACEMENT_FLAGS | large_flag)
    sort = sections.stem[rows].astype(np.int64) << 34 | traits
    # A .ctors without relocations holds only the end marks of old start-up files. In .init_array they would be called.
    is_old = list(map(is_ctors, objects.stems))
    is_end_mark = np.zeros(len(is_copied), np.bool_)
    if any(is_old):
        is_end_mark = np.array(is_old)[sections.stem] & (sections.reloc_count == 0)
        sort |= is_end_mark[rows].astype(np.int64) << 33
    sorts = distinct(sort)
    sort_of_row = sorts.searchsorted(sort)
    example = np.zeros(len(sorts), np.int64)
    example[sort_of_row[::-1]] = np.arange(len(rows))[::-1]

    found: dict[OutputKey, tuple[int, int, int]] = {}  # number, type, flags
    placings = [(0, 0)] * len(sorts)
    for number in example.argsort().tolist():
        row = int(rows[example[number]])
        stem, own_flags = objects.stems[sections.stem[row]], int(sections.flags[row]) & (PLACEMENT_FLAGS | large_flag)
        name, rank = (stem, LAST) if is_end_mark[row] else output_of(stem)
        own_type = rule_of(name).array_type or int(sections.type[row])
        key = output_key(name, own_flags)
        output, old_type, old_flags = found.get(key, (len(found), own_type, own_flags))
        found[key] = output, combined_type(old_type, own_type), old_flags | own_flags
        _check_flags(objects, row, name, old_flags | own_flags)
        placings[number] = output, rank

    order_of_placing = {placing: order for order, placing in enumerate(sorted(set(placings)))}
    order = np.array([order_of_placing[placing] for placing in placings], np.int64).take(sort_of_row)
    members = rows[stable_order(order)]
    output_of_sort = np.array([output for output, _ in placings], np.int64)
    bounds = bounds_of(np.bincount(output_of_sort.take(sort_of_row), minlength=len(found)))
    for (name, _), (output, _, _) in found.items() if is_incremental else ():
        if rule_of(name).has_room or name.startswith(b".debug"):  # each file and each batch must be in one piece
            members[bounds[output] : bounds[output + 1]].sort()
    align = _alignments(sections, members, bounds)
    symbols = objects.symbols
    is_named = np.zeros(len(is_copied) + 1, np.bool_)
    is_named[np.maximum(symbols.section[symbols.type != elf.STT_SECTION], NONE)] = True
    has_symbols = np.logical_or.reduceat(is_named[members], bounds[:-1])
    described = np.maximum.reduceat(sections.link[members], bounds[:-1]).tolist()
    facts = zip(found.items(), align[bounds[:-1]].tolist(), has_symbols.tolist(), described, strict=True)
    outputs = tuple(
        Output(key[0], kind, bits | elf.SHF_LINK_ORDER * (link != NONE), most, named, link)
        for (key, (_, kind, bits)), most, named, link in facts
    )
    return Outputs(outputs, members, bounds, align, np.sort(order) if max(described, default=NONE) != NONE else None)


def pack(outputs: Outputs, size_of_section: Ints, gaps: tuple[Ints, Ints] | None) -> Packed:
    """Lay out each output's members. `gaps` are positions in `Outputs.members`, and the room after each."""
    size = size_of_section.take(outputs.members)
    if gaps:
        size[gaps[0]] += gaps[1]
    offset, totals = pack_runs(size, outputs.align, outputs.bounds)
    last = outputs.bounds[1:] - 1
    return Packed(offset, totals.tolist(), (size[last] - size_of_section[outputs.members[last]]).tolist())


def sort_by_link_order(outputs: Outputs, sections: Sections, layout: Layout) -> Outputs:
    """Sort SHF_LINK_ORDER sections by the addresses of those that they describe; any others go first, as in GNU ld.

    One layout is enough to learn that order. From then on, the same `outputs` come back.
    """
    if outputs.unsorted_runs is None:
        return outputs
    link = sections.link[outputs.members]
    # An empty section comes before one that starts at the same address. The file offset orders those not loaded.
    keys = (lookup(column, link, 0).view(np.uint64) for column in (sections.size, layout.offset, layout.address))
    members = outputs.members[np.lexsort((*keys, link != NONE, outputs.unsorted_runs))]
    align = np.where(members == outputs.members, outputs.align, _alignments(sections, members, outputs.bounds))
    return replace(outputs, members=members, align=align, unsorted_runs=None)


def _alignments(sections: Sections, members: Ints, bounds: Ints) -> Ints:
    align = sections.align[members]
    align[bounds[:-1]] = np.maximum.reduceat(align, bounds[:-1])
    return align


def _check_flags(objects: Objects, row: int, name: bytes, flags: int) -> None:
    if flags & elf.SHF_ALLOC and flags & elf.SHF_WRITE and flags & elf.SHF_EXECINSTR:
        what = f"output section {printable(name)} would be both writable and executable"
        hint = "put code and writable data into different sections; code that changes itself can call mprotect"
        raise LinkError(Diagnostic(place(objects, row), what, hint))

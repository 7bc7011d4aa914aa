"""Assign input sections to output sections, order them within each, and give them their offsets there."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, distinct, first_of_group, lookup, mask_of, stable_order
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.frozen import replace
from objsmith.linker.model.layout import CODE, WRITABLE, Layout, Output, Outputs, OutputSection, combined_type
from objsmith.linker.model.layout_rules import LAST, PLACEMENT_FLAGS, OutputKey, is_ctors, output_key
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects, Sections
from objsmith.linking.packing import pack_runs

_END_MARK = 1 << 33


def assign_outputs(objects: Objects, link_order: Ints, is_copied: Mask, options: LinkOptions) -> Outputs:
    """Group the sections that are copied whole. The rules are consulted once for each sort of section."""
    sections, symbols, rules = objects.sections, objects.symbols, options.layout
    rows = link_order[is_copied[link_order]]
    flags = sections.flags[rows] & (PLACEMENT_FLAGS | options.linking.large_flag)
    # A sort is a stem with these traits: all its sections are placed alike.
    sort = sections.stem[rows].astype(np.int64) << 34 | (sections.type[rows] == elf.SHT_NOBITS) << 32 | flags
    # A .ctors without relocations holds only the end marks of old start-up files. In .init_array they would be called.
    if any(is_old := list(map(is_ctors, objects.stems))):
        sort |= _END_MARK * (np.array(is_old)[sections.stem] & (sections.reloc_count == 0))[rows]
    sorts = distinct(sort)
    sort_of_row = sorts.searchsorted(sort)
    example = first_of_group(sort_of_row, np.arange(len(rows)), len(sorts))

    found: dict[OutputKey, tuple[int, int, int]] = {}  # number, type, flags
    placings = [(0, 0)] * len(sorts)
    for number in example.argsort().tolist():
        row = int(rows[example[number]])
        stem, own_flags = objects.stems[sections.stem[row]], flags.item(example[number])
        name, rank = (stem, LAST) if sorts[number] & _END_MARK else rules.output_of(stem)
        own_type = rules.rule_of(name).array_type or int(sections.type[row])
        key = output_key(name, own_flags)
        output, old_type, old_flags = found.get(key, (len(found), own_type, own_flags))
        found[key] = output, combined_type(old_type, own_type), old_flags | own_flags
        if (old_flags | own_flags) & (WRITABLE | CODE) == WRITABLE | CODE:
            what = f"output section {printable(name)} would be both writable and executable"
            hint = "put code and writable data into different sections; code that changes itself can call mprotect"
            raise LinkError(Diagnostic(objects.place(row), what, hint, code="writable-code"))
        placings[number] = output, rank

    order_of_placing = {placing: order for order, placing in enumerate(sorted(set(placings)))}
    order = np.array([order_of_placing[placing] for placing in placings], np.int64).take(sort_of_row)
    members = rows[stable_order(order)]
    output_of_sort = np.array([output for output, _ in placings], np.int64)
    bounds = bounds_of(np.bincount(output_of_sort.take(sort_of_row), minlength=len(found)))
    for (name, _), (output, _, _) in found.items() if options.incremental else ():
        if rules.rule_of(name).has_room or name.startswith(b".debug"):  # each file and each batch must be in one piece
            members[bounds[output] : bounds[output + 1]].sort()
    align = sections.align[members]
    is_named = mask_of(np.maximum(symbols.section[symbols.type != elf.STT_SECTION], NONE), len(is_copied) + 1)
    columns = align, is_named[members], sections.link[members]
    largest, has_symbols, described = (np.maximum.reduceat(column, bounds[:-1]).tolist() for column in columns)
    facts = zip(found.items(), largest, has_symbols, described, strict=True)
    outputs = tuple(
        Output(name, kind, bits | elf.SHF_LINK_ORDER * (link != NONE), most, rules.rule_of(name), named, link)
        for ((name, _), (_, kind, bits)), most, named, link in facts
    )
    return Outputs(outputs, members, bounds, align, np.sort(order) if max(described, default=NONE) != NONE else None)


def pack(outputs: Outputs, sections: Sections, size_with_room: Ints) -> tuple[list[OutputSection], Ints]:
    """Lay out each output's members. Return the outputs with their sizes, and each member's offset in its output."""
    offset, totals = pack_runs(size_with_room.take(outputs.members), outputs.align, outputs.bounds)
    last = outputs.members[outputs.bounds[1:] - 1]
    padding = size_with_room[last] - sections.size[last]
    return list(map(OutputSection, outputs.sections, totals.tolist(), padding.tolist())), offset


def sort_by_link_order(outputs: Outputs, sections: Sections, layout: Layout) -> Outputs:
    """Sort SHF_LINK_ORDER sections by the addresses of those that they describe; any others go first, as in GNU ld.

    One layout is enough to learn that order. From then on, the same `outputs` come back.
    """
    if outputs.unsorted_runs is None:
        return outputs
    link = sections.link[outputs.members]
    # An empty section comes before one that starts at the same address. The file offset orders those not loaded.
    keys = (lookup(column, link, 0).view(np.uint64) for column in (sections.size, layout.offset, layout.address))
    order = np.lexsort((*keys, link != NONE, outputs.unsorted_runs))
    return replace(outputs, members=outputs.members[order], align=outputs.align[order], unsorted_runs=None)

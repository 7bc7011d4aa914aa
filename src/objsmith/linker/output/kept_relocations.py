"""--emit-relocs: write the relocations that were applied, against the output's symbol table."""

import numpy as np

from objsmith.columns.arrays import NONE, Column, group_rows, lookup
from objsmith.linker.layout.sections import OutputSection
from objsmith.linker.model.parts import Contents
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER
from objsmith.linker.stages.plan import Placed, Planned, holder_places
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.synthetic.kept_relocations import holder_homes, homes, kept_fixups, part_key
from objsmith.linker.synthetic.relocations import rela_records


def fill_kept_relocations(
    link: Resolved, analysed: Analysed, planned: Planned, placed: Placed, described: list[OutputSection]
) -> Contents:
    """A symbol that the table lacks is replaced by its output section's, plus an offset."""
    assert planned.symbol_table
    layout, listed = placed.layout, planned.symbol_table.symbols.rows
    home = homes(link, planned.outputs, planned.parts, planned.stand_ins)[1]
    base = np.array([section.address for section in described], np.int64)
    home_of_symbol = lookup(home, link.objects.symbols.section, NONE)
    index, bias = home_of_symbol + 1, placed.values.own - lookup(base, home_of_symbol, 0)
    index[listed], bias[listed] = 1 + len(described) + np.arange(len(listed)), 0
    numbers = np.array([reloc.number for reloc in link.kinds.types])

    groups: list[tuple[Column, Column]] = []
    for number, unit in enumerate(analysed.units):
        address, home_of_holder = (
            holder_places(analysed, number, planned.frames, layout)[0],
            holder_homes(unit, home),
        )
        for fixups in kept_fixups(link, unit):
            symbol = link.resolution.definition[unit.span.symbols][fixups.symbol]
            records = rela_records(
                address[fixups.holder] + fixups.offset,
                numbers[fixups.kind],
                index[symbol],
                fixups.addend + bias[symbol],
            )
            groups.append((home_of_holder[fixups.holder], records))
        frames, fdes = unit.frames, unit.live_frames.fdes
        holder, function = len(address) - len(frames.cie) + fdes, frames.function[fdes]
        addend = address[function] + frames.function_offset[fdes] - base[home_of_holder[function]]
        records = rela_records(
            address[holder] + FUNCTION_POINTER,
            numbers[frames.pointer_kind[fdes]],
            home_of_holder[function] + 1,
            addend,
        )
        groups.append((home_of_holder[holder], records))
    owner, records = (np.concatenate(side) for side in zip(*groups, strict=True))
    return {
        part_key(number): records[rows[records["offset"][rows].argsort(kind="stable")]].tobytes()
        for number, rows in group_rows(owner)
    }

"""Fill the room that an incremental link leaves in DWARF sections.

Debuggers walk these sections from one unit to the next, so a gap must itself be a valid unit that describes nothing.
"""

from typing import NamedTuple

from objsmith.dwarf import empty_units
from objsmith.dwarf.empty_units import ABBREVIATION_TABLE
from objsmith.elf import constants as elf
from objsmith.linker.model.layout import Block, Chunk, Layout

INFO, LOCLISTS, _ABBREV, _LOC = b".debug_info", b".debug_loclists", b".debug_abbrev", b".debug_loc"
_FILLER_OF_SECTION = {
    b".debug_line": empty_units.line_table,
    b".debug_rnglists": empty_units.range_lists_5,
    _LOC: empty_units.location_list,
    LOCLISTS: empty_units.location_lists_5,
}
# Other debug sections get no room: they are small, or nothing refers into them, so moving them is cheap.
PADDED_SECTIONS = (INFO, _ABBREV, b".debug_ranges", *_FILLER_OF_SECTION)
ABBREVIATIONS = Chunk("padding", _ABBREV, elf.SHT_PROGBITS, 0, 1, len(ABBREVIATION_TABLE), contents=ABBREVIATION_TABLE)


class Gap(NamedTuple):
    """The room after one batch's share of a debug section."""

    name: bytes
    batch: int
    after: int  # the share's last input section
    start: int  # counted from that section's start
    size: int


def fill_gaps(gaps: tuple[Gap, ...], layout: Layout) -> list[Block]:
    """Return the units that cover the gaps. In `.debug_abbrev` and `.debug_ranges`, zeros will do."""
    # A unit's offset in its section is its address, since debug sections are at address 0.
    starts = {(gap.name, gap.batch): layout.address.item(gap.after) + gap.start for gap in gaps}
    blocks: list[Block] = []
    for name, batch, after, start, size in gaps:
        if name == INFO:
            lists = starts.get((_LOC, batch)), starts.get((LOCLISTS, batch))
            data = empty_units.compile_units(size, layout.chunks[ABBREVIATIONS.key].address, *lists)
        elif name in _FILLER_OF_SECTION:
            data = _FILLER_OF_SECTION[name](size)
        else:
            continue
        blocks.append((layout.offset.item(after) + start, data))
    return blocks

"""Detours around processor errata: an instruction moves to an island, and control jumps there and back."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, lookup, where
from objsmith.columns.buffers import at_every_byte, join_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.layout.islands import Islands, Shores, code_sections, write_code
from objsmith.linker.layout.place import Layout
from objsmith.linker.model.parts import CODE
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.targets.linking import Errata, Erratum


def _chosen_errata(link: Resolved) -> list[Erratum]:
    """Return the errata to work around."""
    known = link.linking.errata.by_name if link.linking.errata else {}
    return [erratum for name, erratum in known.items() if name in link.options.errata]


def detour_bytes(shores: Shores, link: Resolved, analysed: Analysed, layout: Layout) -> Ints:
    """Return how much room each island needs for detours."""
    hits = (_possible_hits(erratum, link, analysed, layout) for erratum in _chosen_errata(link))
    counts = np.bincount(shores.nearest(np.concatenate([shores.address[:0], *hits])), minlength=len(shores.address))
    return counts * (2 * len(link.linking.errata.jump.code) if link.linking.errata else 0)


def write_detours(
    image: Bytes, islands: Islands, shores: Shores, link: Resolved, analysed: Analysed, layout: Layout
) -> None:
    """Move each instruction that would trigger an erratum to an island, and jump there and back."""
    found = []
    for erratum in _chosen_errata(link):
        for section in code_sections(layout):
            places = section.address + erratum.find(image[section.offset :][: section.size], section.address)
            # As when room was made, a place belongs to the island nearest the end of its period.
            period = erratum.period or 1
            island = shores.nearest((places + period // 2) // period * period)
            found.append(np.array([places, np.full(len(places), section.offset - section.address), island]))
    if not (errata := link.linking.errata) or not any(hits.size for hits in found):
        return
    hits = np.concatenate(found, axis=1)
    hits = hits[:, _is_code(hits[0], errata, link, analysed, layout)]
    (places, to_offset, island), size = hits[:, hits[2].argsort(kind="stable")], len(errata.jump.code)
    skip = 2 * size * (np.arange(len(island)) - island.searchsorted(island))
    if np.count_nonzero(skip >= islands.detour_bytes[island]):
        what = "relocations turn instructions into a sequence that triggers an erratum"
        raise LinkError(Diagnostic("", what, "link without working around it"))
    detours = shores.address[island] + islands.thunk_bytes[island] + skip
    island_to_offset = shores.offset[island] - shores.address[island]
    instructions = at_every_byte(image, f"V{size}")
    instructions[detours + island_to_offset] = instructions[places + to_offset]
    write_code(image, errata.jump, detours + size, island_to_offset, places + size)
    write_code(image, errata.jump, places, to_offset, detours)


def _possible_hits(erratum: Erratum, link: Resolved, analysed: Analysed, layout: Layout) -> Ints:
    """Whether a place is hit is known only once the code is relocated, so every place that could be gets room."""
    places = [layout.address[:0]]
    if period := erratum.period:
        ends = (np.arange(item.address // period + 1, item.end // period + 1) for item in code_sections(layout))
        return np.concatenate([*places, *ends]) * period
    for unit in analysed.units:
        sections, step = unit.batch.objects.sections, link.target.instruction_align
        rows = where(
            analysed.is_copied[unit.span.sections] & (sections.flags & CODE == CODE) & (sections.type != elf.SHT_NOBITS)
        )
        code, bounds = join_ranges(unit.batch.buffer.data, unit.batch.position[rows], sections.size[rows] & -step)
        hits, address = erratum.find(code, 0), layout.address[unit.span.sections][rows]
        row = bounds.searchsorted(hits, side="right") - 1
        places.append(address[row] + hits - bounds[row])
    return np.concatenate(places)


def _is_code(places: Ints, errata: Errata, link: Resolved, analysed: Analysed, layout: Layout) -> Column:
    """Flag the places that a mapping symbol of their own input section marks as code, as opposed to data."""
    symbols = link.objects.symbols
    start = at_every_byte(link.objects.pool, "S3")[symbols.name]
    is_code, is_data = (np.isin(start, [marker, marker + b"."]) for marker in (errata.code_marker, errata.data_marker))
    is_in_code = lookup(analysed.is_copied & (link.objects.sections.flags & CODE == CODE), symbols.section, False)
    rows = where((is_code | is_data) & is_in_code & (symbols.binding == elf.STB_LOCAL))
    rows = rows[symbols.value[rows] < link.objects.sections.size[symbols.section[rows]]]
    section = symbols.section[rows]
    address = layout.address[section] + symbols.value[rows]
    order = address.argsort(kind="stable")
    code_end = np.where(is_code[rows], layout.address[section] + link.objects.sections.size[section], 0)[order]
    # The instruction before a place must be code of the same section too, or control would not come from there.
    is_inside: Mask = places < lookup(code_end, address[order].searchsorted(places - 1, side="right") - 1, 0)
    return is_inside & (places < lookup(code_end, address[order].searchsorted(places, side="right") - 1, 0))

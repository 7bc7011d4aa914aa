"""Work around processor errata: the instruction at fault moves to a veneer, and control jumps there and back."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, lookup, where
from objsmith.columns.buffers import at_every_byte, join_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.layout.islands import Islands, write_code
from objsmith.linker.model.layout import CODE, Layout
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.targets.linker_abi import Errata


def veneer_bytes(islands: Islands, batches: list[ScannedBatch], layout: Layout, options: LinkOptions) -> Ints:
    """Return how much room each island needs. Only relocated code shows a fault, so every possible one gets room."""
    places, errata = [layout.address[:0]], options.linking.errata
    for erratum in errata.chosen(options.errata) if errata else ():
        if period := erratum.period:
            ends = ((item.address // period + 1, item.end // period + 1) for item in layout.code_sections())
            places += [period * np.arange(*bounds) for bounds in ends]
            continue
        for batch in batches:
            sections, rows = batch.input.objects.sections, batch.copied
            rows = rows[sections.flags[rows] & CODE == CODE]
            whole_words = sections.size[rows] & -islands.align
            code, bounds = join_ranges(batch.input.buffer.data, batch.input.position[rows], whole_words)
            hits, address = erratum.find(code, 0), layout.address[batch.span.sections][rows]
            row = bounds.searchsorted(hits, side="right") - 1
            places.append(address[row] + hits - bounds[row])
    counts = np.bincount(islands.nearest(np.concatenate(places)), minlength=len(islands.address))
    return counts * (2 * len(errata.jump.code) if errata else 0)


def write_veneers(
    image: Bytes, errata: Errata, asked: tuple[str, ...], islands: Islands, objects: Objects, layout: Layout
) -> tuple[Ints, Column] | None:
    """Move each instruction that would trigger an erratum to an island. Return their offsets, and the instructions."""
    found = []
    for erratum in errata.chosen(asked):
        for section in layout.code_sections():
            places = section.address + erratum.find(image[section.offset :][: section.size], section.address)
            # Choose the island that got room for this place: the one nearest the end of its period.
            period = erratum.period or 1
            island = islands.nearest((places + period // 2) // period * period)
            found.append(np.array([places, island]))
    if not any(hits.size for hits in found):
        return None
    hits = np.concatenate(found, axis=1)
    hits = hits[:, _is_code(hits[0], errata, objects, layout)]
    (places, island), size = hits[:, hits[1].argsort(kind="stable")], len(errata.jump.code)
    skip = 2 * size * (np.arange(len(island)) - island.searchsorted(island))
    if np.count_nonzero(skip >= islands.veneer_bytes[island]):
        what = "relocations turn instructions into a sequence that triggers an erratum"
        raise LinkError(Diagnostic("", what, "link without working around it", code="erratum"))
    veneers = islands.address[island] + islands.thunk_bytes[island] + skip
    instructions, offsets = at_every_byte(image, f"V{size}"), layout.file_offsets(places)
    instructions[layout.file_offsets(veneers)] = moved = instructions[offsets]
    write_code(image, layout, errata.jump, np.append(veneers + size, places), np.append(places + size, veneers))
    return offsets, moved


def _is_code(places: Ints, errata: Errata, objects: Objects, layout: Layout) -> Mask:
    """Flag the places that a mapping symbol of their own input section marks as code, as opposed to data."""
    symbols, sections = objects.symbols, objects.sections
    start = at_every_byte(objects.pool, "S3")[symbols.name]
    is_code, is_data = (np.isin(start, [marker, marker + b"."]) for marker in (errata.code_marker, errata.data_marker))
    is_in_code = lookup((layout.index != 0) & (sections.flags & CODE == CODE), symbols.section, False)
    rows = where((is_code | is_data) & is_in_code & (symbols.binding == elf.STB_LOCAL))
    rows = rows[symbols.value[rows] < sections.size[symbols.section[rows]]]
    section = symbols.section[rows]
    address = layout.address[section] + symbols.value[rows]
    order = address.argsort(kind="stable")
    code_end = np.where(is_code[rows], layout.address[section] + sections.size[section], 0)[order]
    # The instruction before a place must be code of the same section too, or control would not come from there.
    is_inside: Mask = places < lookup(code_end, address[order].searchsorted(places - 1, side="right") - 1, 0)
    return is_inside & (places < lookup(code_end, address[order].searchsorted(places, side="right") - 1, 0))

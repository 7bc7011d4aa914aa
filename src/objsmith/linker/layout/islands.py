"""Room among the code for what the linker adds to it: range thunks, and detours around an erratum."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, bounds_of, distinct, lookup, run_starts, where
from objsmith.columns.buffers import at_every_byte, copy_ranges, join_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linker.layout.place import Layout
from objsmith.linker.layout.sections import THUNKS, OutputSection
from objsmith.linker.layout.values import Values
from objsmith.linker.parts import CODE, Part
from objsmith.linker.passes.builtins import is_c_identifier
from objsmith.linker.passes.outputs import Outputs
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.targets.linking import Errata, Erratum, Linking, Template

_DISTANCE_BITS = 40


class Islands(Frozen):
    """Each island follows an input section, but for the last, which is an output section of its own."""

    anchors: Ints  # positions in `Outputs.members`
    thunk_bytes: Ints  # by island
    detour_bytes: Ints
    is_guarded: bool  # indirect branches must land on a pad

    def gaps(self, align: int) -> Ints:
        """Return the room to leave after each anchor."""
        room = (self.thunk_bytes + self.detour_bytes)[:-1]
        return room + align * (room > 0)

    def last_part(self, align: int) -> Part:
        """Return the last island."""
        return Part(
            THUNKS.decode(),
            THUNKS,
            elf.SHT_PROGBITS,
            CODE,
            align,
            int(self.thunk_bytes[-1] + self.detour_bytes[-1]),
        )


class Shores(Frozen):
    """Islands in one layout, and the thunks that it needs."""

    address: Ints  # by island
    offset: Ints
    keys: Ints  # by thunk, rising: its island, and the distance from there to its target
    thunk_address: Ints

    def nearest(self, places: Ints) -> Ints:
        """Return the island that is closest to each place."""
        order = self.address.argsort()
        return order[((self.address[order][1:] + self.address[order][:-1]) // 2).searchsorted(places)]

    def keys_of(self, places: Ints, targets: Ints) -> Ints:
        """Return the key of the thunk for each branch, or NONE if no thunk could reach that far."""
        island = self.nearest(places)
        distance = targets - self.address[island] + (1 << _DISTANCE_BITS - 1)
        return np.where(distance >> _DISTANCE_BITS == 0, island << _DISTANCE_BITS | distance, NONE)

    def targets_of(self, keys: Ints) -> Ints:
        """Return where thunks lead."""
        distance = (keys & (1 << _DISTANCE_BITS) - 1) - (1 << _DISTANCE_BITS - 1)
        return distance + self.address.take(keys >> _DISTANCE_BITS)

    def pad_keys(self, targets: Ints, reach: int) -> Ints:
        """Return the key of each target's landing pad: its thunk in the island beside it, if there is one."""
        is_beside = np.abs(targets - self.address[self.nearest(targets)]) < reach * 7 // 8
        return np.where(is_beside, self.keys_of(targets, targets), NONE)

    def redirect(self, places: Ints, targets: Ints) -> Ints:
        """Return where branches that fall short go instead."""
        keys = self.keys_of(places, targets)
        return np.where(keys == NONE, targets, lookup(self.thunk_address, self.keys.searchsorted(keys), 0))


def branch_reach(linking: Linking) -> int:
    """Return how far every branch that can take a thunk reaches."""
    return min(branch.fits.stop for branch in linking.thunks.branches if branch.fits) if linking.thunks else 1 << 62


def plan_islands(outputs: Outputs, size_of_section: Ints, link: Resolved, is_guarded: bool) -> Islands:
    """Put an empty island after every half reach of code, if there is that much."""
    reach, anchors = branch_reach(link.linking), [np.zeros(0, np.int64)]
    code = [number for number, output in enumerate(outputs.sections) if output.flags & CODE == CODE]
    ends = {
        number: size_of_section[outputs.members[slice(*outputs.bounds[number : number + 2])]].cumsum()
        for number in code
    }
    if link.options.section_starts or sum(int(end[-1]) for end in ends.values()) > reach // 2:
        for number, end in ends.items():
            name = outputs.sections[number].name
            # Control falls through the pieces of .init and .fini, and a program may walk from __start_X to __stop_X.
            if name not in (b".init", b".fini") and not is_c_identifier(name):
                firsts = where(run_starts(end // (reach // 2)))[1:]
                anchors.append(outputs.bounds[number] + distinct(np.concatenate([firsts - 1, firsts, [len(end) - 1]])))
    positions = np.concatenate(anchors)
    no_room = np.zeros(len(positions) + 1, np.int64)
    return Islands(positions, no_room, no_room, is_guarded)


def survey(
    islands: Islands, outputs: Outputs, link: Resolved, analysed: Analysed, layout: Layout, values: Values
) -> tuple[Islands, Shores]:
    """Find the thunks that a layout needs. The islands come back as they are if they have room, and larger if not."""
    linking, align = link.linking, link.target.instruction_align
    anchor, last = outputs.members[islands.anchors], layout.parts[THUNKS.decode()]
    skip = (layout.address[anchor] + link.objects.sections.size[anchor] + (align - 1) & -align) - layout.address[anchor]
    address, offset = (
        np.append(layout.address[anchor] + skip, last.address),
        np.append(layout.offset[anchor] + skip, last.offset),
    )
    shores = Shores(address, offset, address[:0], address[:0])
    code = _code_sections(layout)
    thunk_bytes = detour_bytes = np.zeros(len(address), np.int64)
    extent = max((item.end for item in code), default=0) - min((item.address for item in code), default=0)
    if linking.thunks and (extent >= branch_reach(linking) or analysed.slots.calls_absolute):
        keys = _thunk_keys(shores, link, analysed, layout, values)
        if islands.is_guarded:
            pads = shores.pad_keys(shores.targets_of(keys), branch_reach(linking))
            keys = distinct(np.concatenate([keys, pads[pads != NONE]]))
        island, size = keys >> _DISTANCE_BITS, len(linking.thunks.template.code)
        counts = np.bincount(island, minlength=len(address))
        shores = shores.replace(
            keys=keys,
            thunk_address=address[island] + size * (np.arange(len(keys)) - bounds_of(counts)[island]),
        )
        thunk_bytes = counts * size
    if linking.errata and (errata := chosen_errata(link)):
        places = np.concatenate([address[:0], *(_possible_hits(erratum, link, analysed, layout) for erratum in errata)])
        detour_bytes = np.bincount(shores.nearest(places), minlength=len(address)) * 2 * len(linking.errata.jump.code)
    if np.count_nonzero((thunk_bytes > islands.thunk_bytes) | (detour_bytes > islands.detour_bytes)):
        islands = islands.replace(
            thunk_bytes=np.maximum(thunk_bytes, islands.thunk_bytes),
            detour_bytes=np.maximum(detour_bytes, islands.detour_bytes),
        )
    return islands, shores


def write_thunks(image: Bytes, islands: Islands, shores: Shores, linking: Linking) -> None:
    """Write the thunks into their islands."""
    if not linking.thunks or not len(shores.keys):
        return
    address, targets = shores.thunk_address, shores.targets_of(shores.keys)
    to_offset = (shores.offset - shores.address)[shores.keys >> _DISTANCE_BITS]
    pads = shores.pad_keys(targets, branch_reach(linking)) if islands.is_guarded else np.full(len(targets), NONE)
    is_pad = pads == shores.keys
    _write(image, linking.thunks.landing, address[is_pad], to_offset[is_pad], targets[is_pad])
    hops = np.where(pads == NONE, targets, address[shores.keys.searchsorted(pads)])
    _write(image, linking.thunks.template, address[~is_pad], to_offset[~is_pad], hops[~is_pad])


def chosen_errata(link: Resolved) -> list[Erratum]:
    """Return the errata to work around."""
    known = link.linking.errata.by_name if link.linking.errata else {}
    return [erratum for name, erratum in known.items() if name in link.options.errata]


def write_detours(
    image: Bytes, islands: Islands, shores: Shores, link: Resolved, analysed: Analysed, layout: Layout
) -> None:
    """Move each instruction that would trigger an erratum to an island, and jump there and back."""
    found = []
    for erratum in chosen_errata(link):
        for section in _code_sections(layout):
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
    _write(image, errata.jump, detours + size, island_to_offset, places + size)
    _write(image, errata.jump, places, to_offset, detours)


def _possible_hits(erratum: Erratum, link: Resolved, analysed: Analysed, layout: Layout) -> Ints:
    """Whether a place is hit is known only once the code is relocated, so every place that could be gets room."""
    places = [layout.address[:0]]
    if period := erratum.period:
        ends = (np.arange(item.address // period + 1, item.end // period + 1) for item in _code_sections(layout))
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


def _code_sections(layout: Layout) -> list[OutputSection]:
    return [section for section in layout.sections if section.flags & CODE == CODE and section.size]


def _thunk_keys(shores: Shores, link: Resolved, analysed: Analysed, layout: Layout, values: Values) -> Ints:
    keys, branches = [shores.keys], link.linking.thunks.branches if link.linking.thunks else ()
    for unit in analysed.units:
        for fixups in unit.scanned.fixups:
            if (branch := link.kinds.types[fixups.kind]) in branches:
                places = layout.address[unit.span.sections].take(fixups.holder, mode="clip") + fixups.offset
                targets = values.callee[unit.span.symbols].take(fixups.symbol) + fixups.addend
                far = where(branch.misfits(targets - places) & (targets % branch.align == 0))
                keys.append(shores.keys_of(places[far], targets[far]))
    found = np.concatenate(keys)
    return distinct(found[found != NONE])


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


def _write(image: Bytes, template: Template, addresses: Ints, to_offset: Ints, targets: Ints) -> None:
    code, misses = template.fill(addresses, target=targets)
    for row in where(misses)[:1].tolist():
        what = f"a thunk at {addresses[row]:#x} cannot reach {targets[row] % 2**64:#x}"
        raise LinkError(Diagnostic("", what, "move the code closer, or call through a register"))
    size = len(template.code)
    copy_ranges(image, addresses + to_offset, code, size * np.arange(len(addresses)), np.full(len(addresses), size))

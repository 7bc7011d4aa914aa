"""Give an address to each input section, and to each part that the linker makes.

Addresses here are RVAs: they count from the start of the image, where the headers are.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from objsmith.binary import align_up
from objsmith.coff.groups import UNWIND_TABLE, in_groups
from objsmith.coff.tables import Objects, group_of
from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, bounds_of, stable_order
from objsmith.columns.buffers import as_bytes
from objsmith.columns.factorize import factorize
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linking.packing import pack_runs
from objsmith.pe.headers import PAGE_SIZE, OutputSection, headers_size
from objsmith.pe.outputs import ZEROS, Output, choose_outputs
from objsmith.pe.settings import Settings

MAX_IMAGE_SIZE = 1 << 31  # what a 32-bit displacement spans

_PERMISSION_BITS, _PERMISSION_SHIFT = 4, 28  # the top four flags: shared, execute, read, write
_MAX_OUTPUTS = 0xFFFF


class Part(NamedTuple):
    """Something that the linker makes. It is placed like an input section of that name."""

    name: bytes
    permissions: int
    size: int
    align: int


class Items(Frozen):
    """The input sections and the parts, in the image's order: by output, then group, then name, then file."""

    source: Ints  # a position in the input sections followed by the parts
    rank: Ints  # of the name, in `names`
    size: Ints
    align: Ints
    is_stored: Mask  # whether the file holds its bytes
    names: list[bytes]  # sorted
    group_bounds: Ints  # where each group of each output starts, and where the last ends


class Layout(Frozen):
    """Where everything is."""

    outputs: list[OutputSection]  # by rising address; none is empty
    address_of_section: Ints  # by input section; 0 for one that is not in the image
    address_of_part: dict[bytes, int]
    end: int
    items: Items
    address_of_item: Ints
    items_of_group: dict[bytes, range]

    def bounds(self, name: bytes) -> tuple[int, int]:
        """Return the range of a group or, if `name` has a `$`, of the sections whose names begin with it."""
        items, rows = self.items, self.items_of_group.get(group_of(name) if b"$" in name else name, range(0))
        if b"$" in name:
            ranks = bisect_left(items.names, name), bisect_right(items.names, name, key=lambda own: own[: len(name)])
            first, stop = items.rank[rows.start : rows.stop].searchsorted(ranks).tolist()
            rows = rows[first:stop]
        if not rows:
            return 0, 0
        return int(self.address_of_item[rows[0]]), int(self.address_of_item[rows[-1]] + items.size[rows[-1]])


def put(memory: Bytes, address: int, data: object) -> None:
    """Copy bytes or an array into the image."""
    contents = as_bytes(data)
    memory[address : address + len(contents)] = contents


def lay_out(objects: Objects, sections: Ints, parts: Sequence[Part], settings: Settings, has_rebasing: bool) -> Layout:
    """Place `sections`, which are in the order of their files, and `parts`."""
    outputs, items = _sort(objects, sections, parts, settings)
    output_bounds = items.group_bounds[bounds_of(np.array([len(output.groups) for output in outputs]))]
    firsts, align = output_bounds[:-1], items.align.copy()
    align[firsts] = np.maximum.reduceat(align, firsts)
    offset, size = pack_runs(items.size, align, output_bounds)
    stored_size = np.maximum.reduceat((offset + items.size) * items.is_stored, firsts)

    count = int(np.count_nonzero(size)) + has_rebasing
    if count > _MAX_OUTPUTS:
        what = f"the output would have {count} sections; the limit is {_MAX_OUTPUTS}"
        raise LinkError(Diagnostic("", what, "name sections GROUP$NAME, so that those of one group are joined"))
    placed, starts, end = [], [], headers_size(count)
    for output, alignment, length, stored in zip(
        outputs, align[firsts].tolist(), size.tolist(), stored_size.tolist(), strict=True
    ):
        # Windows allows no gap between sections, so an alignment beyond a page is padding inside the section.
        address = align_up(end, PAGE_SIZE)
        starts.append(start := align_up(address, alignment))
        if length:
            end = start + length
            stored += start - address if stored else 0
            placed.append(OutputSection(output.name, output.permissions, address, end - address, stored))
    if end >= MAX_IMAGE_SIZE:
        what = f"the image would take {end:#x} bytes; Windows loads at most {MAX_IMAGE_SIZE:#x}"
        raise LinkError(Diagnostic("", what, "allocate large arrays at run time, or read them from a file"))

    address_of_item = offset + np.repeat(starts, output_bounds[1:] - firsts)
    address_of_source, address_of_section = np.empty_like(offset), np.zeros(len(objects.sections.file), np.int64)
    address_of_source[items.source] = address_of_item
    address_of_section[sections] = address_of_source[: len(sections)]
    address_of_part = dict(zip((part.name for part in parts), address_of_source[len(sections) :].tolist(), strict=True))
    groups = [group for output in outputs for group in output.groups]
    # If a group's sections differ so much that they go to several outputs, its bounds are those in the first.
    items_of_group = dict(reversed([*zip(groups, starmap(range, pairwise(items.group_bounds.tolist())), strict=True)]))
    return Layout(placed, address_of_section, address_of_part, end, items, address_of_item, items_of_group)


def _sort(objects: Objects, sections: Ints, parts: Sequence[Part], settings: Settings) -> tuple[list[Output], Items]:
    table, (group_names, group) = objects.sections, objects.groups
    keys, kind = factorize(group[sections] << _PERMISSION_BITS | table.flags[sections] >> _PERMISSION_SHIFT)
    kinds = [(group_names[key >> _PERMISSION_BITS], key << _PERMISSION_SHIFT & 0xFFFFFFFF) for key in keys.tolist()]
    kinds += [(group_of(part.name), part.permissions) for part in parts]
    outputs, position_of_kind = choose_outputs(kinds, settings)
    position = np.array(position_of_kind)[np.append(kind, np.arange(len(keys), len(kinds)))]

    all_names = [*objects.section_names, *(part.name for part in parts)]
    names = sorted(dict.fromkeys(all_names))
    rank_of_name = dict(zip(names, range(len(names)), strict=True))
    name = np.append(table.name[sections], np.arange(len(objects.section_names), len(all_names)))
    rank = np.fromiter(map(rank_of_name.__getitem__, all_names), np.int64, len(all_names))[name]
    by_name = stable_order(rank)
    source = by_name[stable_order(position[by_name])]

    def joined(of_section: Column, of_part: list[int]) -> Column:
        return np.concatenate([of_section[sections], np.array(of_part, of_section.dtype)])[source]

    align = np.where(in_groups(objects, UNWIND_TABLE), 4, table.align)  # padding there would be read as entries
    return outputs, Items(
        source=source,
        rank=rank[source],
        size=joined(table.size, [part.size for part in parts]),
        align=joined(align, [part.align for part in parts]),
        is_stored=joined(table.start != NONE, [group_of(part.name) != ZEROS for part in parts]),
        names=names,
        group_bounds=bounds_of(np.bincount(position)),
    )

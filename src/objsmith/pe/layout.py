"""Give an address to each input section, and to each part that the linker makes.

Addresses here are RVAs: they count from the start of the image, where the headers are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from objsmith.binary import align_up
from objsmith.coff.groups import UNWIND_TABLE, group_of, in_groups
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, stable_order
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


class Run(NamedTuple):
    """All the input sections or the part with one name, which lie side by side."""

    name: bytes
    start: int
    end: int


class Layout(Frozen):
    """Where everything is."""

    outputs: list[OutputSection]  # by rising address; none is empty
    runs: list[Run]
    address_of_section: Ints  # by input section; 0 for one that is not in the image
    address_of_part: dict[bytes, int]
    end: int

    def bounds(self, name: bytes) -> tuple[int, int]:
        """Return the range of a group or, if `name` has a `$`, of the sections whose names begin with it."""
        is_prefix = b"$" in name
        runs = [run for run in self.runs if run.name.startswith(name) and (is_prefix or group_of(run.name) == name)]
        return (runs[0].start, runs[-1].end) if runs else (0, 0)


def put(memory: Bytes, address: int, data: object) -> None:
    """Copy bytes or an array into the image."""
    contents = as_bytes(data)
    memory[address : address + len(contents)] = contents


def lay_out(objects: Objects, sections: Ints, parts: Sequence[Part], settings: Settings, has_rebasing: bool) -> Layout:
    """Place `sections`, which are in the order of their files, and `parts`. Below, both are called items."""
    outputs, run, size, align, is_stored = _items(objects, sections, parts, settings)
    run_names = [name for output in outputs for name in output.runs]
    order = stable_order(run)
    size, align = size[order], align[order]
    run_bounds = bounds_of(np.bincount(run))
    output_bounds = run_bounds[bounds_of(np.array([len(output.runs) for output in outputs]))]
    firsts = output_bounds[:-1]
    align[firsts] = np.maximum.reduceat(align, firsts)
    offset, output_size = pack_runs(size, align, output_bounds)
    stored_size = np.maximum.reduceat((offset + size) * is_stored[order], firsts)

    count = int(np.count_nonzero(output_size)) + has_rebasing
    if count > _MAX_OUTPUTS:
        what = f"the output would have {count} sections; the limit is {_MAX_OUTPUTS}"
        raise LinkError(Diagnostic("", what, "name sections GROUP$NAME, so that those of one group are joined"))
    placed, starts, end = [], [], headers_size(count)
    for output, alignment, length, stored in zip(
        outputs, align[firsts].tolist(), output_size.tolist(), stored_size.tolist(), strict=True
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

    offset += np.repeat(starts, output_bounds[1:] - firsts)
    ranges = offset[run_bounds[:-1]].tolist(), (offset + size)[run_bounds[1:] - 1].tolist()
    address_of_item, address_of_section = np.empty_like(offset), np.zeros(len(objects.sections.file), np.int64)
    address_of_item[order] = offset
    address_of_section[sections] = address_of_item[: len(sections)]
    address_of_part = dict(zip((part.name for part in parts), address_of_item[len(sections) :].tolist(), strict=True))
    return Layout(placed, [*map(Run, run_names, *ranges)], address_of_section, address_of_part, end)


def _items(
    objects: Objects, sections: Ints, parts: Sequence[Part], settings: Settings
) -> tuple[list[Output], Ints, Ints, Ints, Mask]:
    """Return the outputs; and for each item its run, size and alignment, and whether the file stores its bytes."""
    table = objects.sections
    keys, kind = factorize(table.name[sections] << _PERMISSION_BITS | table.flags[sections] >> _PERMISSION_SHIFT)
    kinds = [
        (objects.section_names[key >> _PERMISSION_BITS], key << _PERMISSION_SHIFT & 0xFFFFFFFF) for key in keys.tolist()
    ]
    outputs, runs = choose_outputs([*kinds, *((part.name, part.permissions) for part in parts)], settings)

    # Padding in the unwind table would be read as entries.
    align = np.where(in_groups(objects, UNWIND_TABLE), 4, table.align)
    own = np.array(runs)[kind], table.size[sections], align[sections], table.start[sections] != NONE
    added = [
        (run, part.size, part.align, group_of(part.name) != ZEROS)
        for run, part in zip(runs[len(keys) :], parts, strict=True)
    ]
    run, size, align, is_stored = map(np.concatenate, zip(own, np.array(added, np.int64).reshape(-1, 4).T, strict=True))
    return outputs, run, size, align, is_stored != 0

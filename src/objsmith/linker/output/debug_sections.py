"""Write debug sections a part at a time.

They hold most of a debug build's relocations, and no pass before layout needs those. Reading, scanning and applying
them in small parts keeps them in the processor's cache, and out of the link's peak memory.
"""

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, run_starts, where
from objsmith.frozen import replace
from objsmith.linker.input.contents import copy_sections, read_relocations
from objsmith.linker.relocs.actions import Grid, Site
from objsmith.linker.relocs.apply import Targets, apply_relocations
from objsmith.linker.relocs.scan import Fault, ScannedBatch, scan_relocations
from objsmith.linker.sections.merge import Merged, Pieces
from objsmith.linking.memo import Runner

_RELOCATIONS_IN_PART = 1 << 16


def write_debug_sections(
    runner: Runner,
    image: Bytes,
    batches: list[ScannedBatch],
    is_wanted: Mask,
    pieces: list[Pieces],
    merged: Merged,
    grid: Grid,
    targets: Targets,
) -> list[tuple[ScannedBatch, Fault]]:
    """Copy and relocate the sections in `is_wanted`. Return the relocations that fail."""
    jobs = []
    for batch, own_pieces, offsets in zip(batches, pieces, merged.piece_offsets, strict=True):
        rows = where(is_wanted[batch.span.sections])
        part = batch.input.objects.sections.reloc_count[rows].cumsum() // _RELOCATIONS_IN_PART
        parts = np.split(rows, where(run_starts(part)))[1:]
        jobs += [(batch, rows, image, own_pieces, offsets, grid, targets) for rows in parts]
    results = runner.run_each(_write_debug_part, jobs)
    return [(job[0], fault) for job, faults in zip(jobs, results, strict=True) for fault in faults]


def _write_debug_part(
    batch: ScannedBatch, rows: Ints, image: Bytes, pieces: Pieces, piece_offsets: Ints, grid: Grid, targets: Targets
) -> tuple[Fault, ...]:
    source, classes = batch.input, targets.class_of_symbol[batch.span.symbols]
    relocations = read_relocations(source, rows, grid.kinds)
    site = np.full(len(relocations.kind), Site.UNLOADED, np.uint8)
    scan = scan_relocations(source, relocations, site, classes, pieces, piece_offsets, grid)
    if scan.faults:
        return scan.faults
    copy_sections(image, targets.layout.offset[batch.span.sections][rows], source, batch.inflated, rows)
    part = replace(batch, scan=scan).with_labels_moved(grid.kinds)
    faults = apply_relocations(image, part, targets, grid.kinds).faults
    first, last = source.objects.sections.file[rows[[0, -1]]]
    source.buffer.release(int(source.file_position[first]), int(source.file_position[last] + source.file_size[last]))
    return faults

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
from objsmith.linking.memo import Runner

_RELOCATIONS_IN_PART = 1 << 16


def write_debug_sections(
    runner: Runner, image: Bytes, batches: list[ScannedBatch], is_wanted: Mask, grid: Grid, targets: Targets
) -> list[tuple[ScannedBatch, Fault]]:
    """Copy and relocate the sections in `is_wanted`. Return the relocations that fail."""
    jobs = []
    for batch in batches:
        rows = where(is_wanted[batch.span.sections])
        part = batch.input.objects.sections.reloc_count[rows].cumsum() // _RELOCATIONS_IN_PART
        jobs += [(batch, own, image, grid, targets) for own in np.split(rows, where(run_starts(part)))[1:]]
    results = runner.run_each(_write_debug_part, jobs)
    return [(job[0], fault) for job, faults in zip(jobs, results, strict=True) for fault in faults]


def _write_debug_part(batch: ScannedBatch, rows: Ints, image: Bytes, grid: Grid, targets: Targets) -> list[Fault]:
    source, classes = batch.input, targets.class_of_symbol[batch.span.symbols]
    relocations = read_relocations(source, rows, grid.kinds)
    site = np.full(len(relocations.kind), Site.UNLOADED, np.uint8)
    scan = scan_relocations(source, relocations, site, classes, batch.pieces, grid)
    if scan.faults:
        return list(scan.faults)
    copy_sections(image, targets.layout.offset[batch.span.sections][rows], source, batch.inflated, rows)
    part = replace(batch, scan=scan).with_labels_moved(grid.kinds)
    faults = [fault for group in apply_relocations(image, part, targets, grid.kinds) for fault in group.faults]
    first, last = source.objects.sections.file[rows[[0, -1]]]
    source.buffer.release(int(source.file_position[first]), int(source.file_position[last] + source.file_size[last]))
    return faults

"""The stage that decides which contents go into the output, and what their relocations need."""

from itertools import repeat

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import NONE, Column, Ints, Mask, lookup, mask_of, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.tables import Relocations
from objsmith.linker.relocs.actions import NEEDS_FIXED_ADDRESS, grid_of
from objsmith.linker.relocs.classify import Extent, classify
from objsmith.linker.relocs.scan import scan
from objsmith.linker.relocs.slots import collect_slots
from objsmith.linker.sections.commons import allocate_commons, allocate_copies
from objsmith.linker.sections.contents import inflate, read_section_relocations
from objsmith.linker.sections.gc import Graph, build_graph, mark_live
from objsmith.linker.sections.merge import cut_pieces, merge, move_symbols
from objsmith.linker.sections.unwind_records import Frames, choose_frames, split_frames
from objsmith.linker.stages.results import Analysed, Resolved, Unit
from objsmith.linker.symbols.resolution import Origin


def analyse(link: Resolved, runner: Runner) -> tuple[Resolved, Analysed]:
    """Split, collect garbage, merge and scan. The link comes back as a PIE if it prefers and can be one."""
    objects, resolution, batches, keys = link.objects, link.resolution, link.batches, link.batch_keys
    relocations, frames = _read_contents(link, runner)  # these lists and the next are by batch
    inflated = runner.keep_each(inflate, keys, zip(batches, link.by_section(link.kept.is_kept), strict=True))
    graph, is_live = None, link.kept.is_kept
    if link.options.gc_sections:
        graph, is_live = _collect_garbage(link, relocations, frames, runner)
    live = link.by_section(is_live)
    live_frames = runner.keep_each(
        choose_frames, keys, zip(frames, live, link.by_symbol(resolution.definition), strict=True)
    )

    pieces = runner.keep_each(cut_pieces, keys, zip(batches, inflated, live, strict=True))
    merged = runner.keep(merge, pieces)
    moved = runner.keep_each(move_symbols, keys, zip(batches, pieces, merged.piece_offsets, strict=True))
    merged_sections = [cut.section for cut in pieces]
    all_merged = np.concatenate(
        [span.sections.start + rows for span, rows in zip(link.spans, merged_sections, strict=True)]
    )
    is_copied = is_live & (objects.sections.stem != EH_FRAME)
    is_copied[all_merged] = False

    candidates = _candidates(link)
    while True:
        link = candidates.pop(0)
        classes, grid = _classify(link, is_live, all_merged, runner), grid_of(link.kinds, link.linking, link.mode)
        # The last attempt hands each batch's relocations over, so that they are freed once they are sorted.
        handed = relocations if candidates else (relocations.pop(0) for _ in keys)
        jobs = zip(
            batches,
            handed,
            frames,
            live_frames,
            live,
            link.by_symbol(classes),
            pieces,
            merged.piece_offsets,
            repeat(grid),
        )
        scanned = runner.keep_each(scan, [(key, link.mode) for key in keys], jobs)
        if not candidates or not any(
            fault.action in NEEDS_FIXED_ADDRESS for result in scanned for fault in result.faults
        ):
            break
    needs, firsts = tuple(result.needs for result in scanned), tuple(span.symbols.start for span in link.spans)
    slots = runner.keep(collect_slots, needs, firsts, resolution, link.exports, classes, link.mode)
    return link, Analysed(
        units=list(map(Unit, batches, link.spans, inflated, frames, live_frames, merged_sections, moved, scanned)),
        graph=graph,
        is_live=is_live,
        is_copied=is_copied,
        merged=merged,
        class_of_symbol=classes,
        slots=slots,
        commons=runner.keep(allocate_commons, objects.symbols, link.names, resolution, link.linking.large_flag),
        copies=runner.keep(allocate_copies, slots, link.names, resolution, link.located.libraries, link.options),
    )


def without_garbage(link: Resolved, runner: Runner) -> Resolved:
    """Collect the garbage of a relocatable output, in which a group stays whole or goes whole."""
    if not len(link.root_names) and not link.options.gc_keep_exported:
        what = "--gc-sections with -r has nothing to start from"
        raise UsageError(Diagnostic("", what, "name what to keep with -e, -u or --gc-keep-exported"))
    kept, group = link.kept, link.objects.sections.group
    is_live = _collect_garbage(link, *_read_contents(link, runner), runner)[1]
    is_group_dead = mask_of(group[kept.is_kept & ~is_live & (group != NONE)], len(kept.is_group_kept))
    is_kept = is_live & ~lookup(is_group_dead, group, False)
    return link.replace(kept=kept.replace(is_kept=is_kept, is_group_kept=kept.is_group_kept & ~is_group_dead))


def _candidates(link: Resolved) -> list[Resolved]:
    """Names mean the same in both kinds of dynamic program, so only what follows them need be tried twice."""
    if not (link.options.prefer_pie and link.mode.kind == "program" and link.mode.is_dynamic):
        return [link]
    return [link.replace(options=link.options.replace(kind="pie"), mode=link.mode._replace(kind="pie")), link]


def _read_contents(link: Resolved, runner: Runner) -> tuple[list[Relocations], list[Frames]]:
    jobs = list(zip(link.batches, link.by_section(link.kept.is_kept), repeat(link.kinds)))
    relocations = runner.keep_each(read_section_relocations, link.batch_keys, jobs)
    return relocations, runner.keep_each(split_frames, link.batch_keys, jobs)


def _collect_garbage(
    link: Resolved, relocations: list[Relocations], frames: list[Frames], runner: Runner
) -> tuple[Graph, Mask]:
    options, origin, is_kept = link.options, link.resolution.origin, link.kept.is_kept
    is_public = (
        (origin == Origin.OBJECT) & ~link.exports.is_local if options.gc_keep_exported else link.exports.is_exported
    )
    hooks = link.names.find((options.init, options.fini, options.entry_symbol))
    roots = np.concatenate([link.root_names, hooks[hooks != NONE], where(is_public)])
    roots = roots[origin[roots] != Origin.UNUSED]
    contents = link.spans, relocations, frames
    graph = runner.keep(build_graph, link.objects, link.resolution, is_kept, roots, *contents, options)
    return graph, runner.keep(mark_live, graph, link.objects.sections, is_kept)


def _classify(link: Resolved, is_live: Mask, merged_sections: Ints, runner: Runner) -> Column:
    objects, resolution, linking = link.objects, link.resolution, link.linking
    is_present = is_live.copy()
    is_present[link.kept.lost_twin] = True
    absolute = merged_sections[:0]
    if resolution.assignments:
        from objsmith.linker.layout.assignments import absolute_assignments

        absolute = absolute_assignments(link)
    size = (objects.sections.size * (is_live & (objects.sections.flags & elf.SHF_ALLOC != 0))).sum(dtype=np.float64)
    size += objects.symbols.size[resolution.commons].sum()
    starts = [as_signed(start) for start in link.options.section_starts.values()]
    if starts and (link.mode.is_pic or ".text" not in link.options.section_starts or link.options.image_base):
        starts.append(as_signed(link.options.image_base or (0 if link.mode.is_pic else linking.image_base)))
    reach = linking.direct_reach * 3 // 4  # the rest is for padding and generated sections
    is_scattered = max(starts, default=0) - min(starts, default=0) > reach - min(size, reach)
    extent = Extent(is_data_near=bool(size <= reach) and not is_scattered, is_code_near=not is_scattered)
    facts = is_present, merged_sections, absolute, link.mode, extent, linking.large_flag, link.options
    return runner.keep(classify, objects, resolution, link.exports, *facts, key=link.mode)

"""A link, from options to an image, as straight-line code over passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, lookup, mask_of, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.linker.heap import prepared_heap
from objsmith.linker.inputs.ingest import ingest
from objsmith.linker.inputs.join import batch_key, join
from objsmith.linker.inputs.locate import Located, locate
from objsmith.linker.inputs.requests import entry_name, request_object, requested_names
from objsmith.linker.inputs.sources import in_batches
from objsmith.linker.inputs.stems import EH_FRAME
from objsmith.linker.linked import Linked, LinkReport
from objsmith.linker.memo import Runner
from objsmith.linker.options import LinkOptions
from objsmith.linker.output.destination import Allocate, OutputFile, in_memory
from objsmith.linker.output.emit import emit
from objsmith.linker.passes.actions import grid_of
from objsmith.linker.passes.classify import Mode, classify
from objsmith.linker.passes.contents import inflate, read_section_relocations
from objsmith.linker.passes.exports import decide_exports, pin, symbols_reached_directly
from objsmith.linker.passes.frames import Frames, choose_frames, split_frames
from objsmith.linker.passes.keep import keep_sections
from objsmith.linker.passes.kinds import kinds_of
from objsmith.linker.passes.live import Graph, build_graph, mark_live
from objsmith.linker.passes.merge import cut_pieces, merge, move_symbols
from objsmith.linker.passes.names import intern_names, match_library
from objsmith.linker.passes.resolve import Origin, resolve
from objsmith.linker.passes.scan import scan
from objsmith.linker.passes.select import select
from objsmith.linker.passes.slots import collect_slots
from objsmith.linker.passes.space import allocate_commons, allocate_copies
from objsmith.linker.plan import Placed, plan, settle
from objsmith.linker.report.checks import Findings, check_features, check_objects, check_references
from objsmith.linker.report.warnings import due_warnings, read_warnings
from objsmith.linker.stages import Analysed, Resolved, Unit
from objsmith.linker.synthetic.notes import files_with_sections, merge_properties, read_properties
from objsmith.linker.tables import Relocations

_Observer = Callable[[LinkReport], object]


def link_image(options: LinkOptions, runner: Runner | None = None) -> Linked:
    """Link in memory. With a `Memo` as the runner, passes whose inputs are unchanged do not run again."""
    image, report = _link_guarded(options, runner or Runner(), in_memory, None)
    return Linked(**vars(report), image=image)


@contextmanager
def link_file(
    options: LinkOptions, runner: Runner | None = None, on_failure: _Observer | None = None
) -> Iterator[LinkReport]:
    """Link to `options.output`, which appears all at once when the block ends well.

    If the link fails after its inputs are chosen, `on_failure` gets the report so far.
    """
    with OutputFile(options.output, executable=options.kind != "relocatable") as output:
        yield _link_guarded(options, runner or Runner(), output.allocate, on_failure)[1]


def _link_guarded(
    options: LinkOptions, runner: Runner, allocate: Allocate, on_failure: _Observer | None
) -> tuple[Bytes, LinkReport]:
    try:
        with runner.linking():
            located = runner.run(locate, options, runner)
            with prepared_heap(sum(source.size for source in located.sources)):
                link = _resolve(located, runner)
                try:
                    return _link(link, runner, allocate)
                except LinkError:
                    if on_failure:
                        on_failure(LinkReport((), dict(runner.seconds), link, None, None, None))
                    raise
    except MemoryError:
        hint = "check the sizes and alignments of the inputs' sections"
        raise LinkError(Diagnostic(options.output, "out of memory", hint)) from None


def _link(link: Resolved, runner: Runner, allocate: Allocate) -> tuple[Bytes, LinkReport]:
    options = link.options
    findings = Findings(options.fatal_warnings)
    runner.run(check_objects, link, findings)
    properties = _properties(link, findings, runner)
    if options.kind == "relocatable":
        from objsmith.linker.output.relocatable import write_relocatable

        findings.stop_on_errors()
        link = _without_garbage(link, runner) if options.gc_sections else link
        joined, homes = runner.run(write_relocatable, link, properties)
        image = allocate(len(joined))
        image[:] = joined
        return image, LinkReport(
            tuple(findings.warnings), dict(runner.seconds), link, None, None, (homes.index, homes.offset)
        )

    findings.add("warning", _carried_warnings(link, runner))
    analysed = _analyse(link, runner)
    runner.run(check_references, link, analysed, findings)
    findings.stop_on_errors()
    if any(unit.scanned.faults for unit in analysed.units):
        from objsmith.linker.report.relocations import explain_faults

        raise explain_faults(link, analysed, [unit.scanned.faults for unit in analysed.units])
    planned = plan(link, analysed, properties, runner)
    placed = settle(link, analysed, planned, runner)
    entry = _entry_address(link, placed, findings)
    findings.stop_on_errors()
    image = emit(link, analysed, planned, placed, entry, runner, allocate)
    return image, LinkReport(tuple(findings.warnings), dict(runner.seconds), link, analysed, placed, None)


def _resolve(located: Located, runner: Runner) -> Resolved:
    """Read the inputs, choose among them, and bind every name."""
    options, libraries = located.options, located.libraries
    target = options.target
    if not target or not (linking := target.linking):
        raise UsageError(Diagnostic("", f"{target} does not describe how to link", "give the target a `linking` value"))
    requests = request_object(located, target.machine)
    is_lazy = (*located.is_lazy, *[False] * len(requests))
    groups = in_batches((*located.sources, *requests), is_lazy)
    batches = [runner.keep(ingest, group, target, key=batch_key(group)) for group in groups]
    objects, spans = join(runner, batches, groups)

    names = runner.keep(intern_names, objects.pool, objects.keys, objects.symbols, objects.versioned, options.wrapped)
    matches = [
        runner.keep(match_library, library, names, objects.versioned, key=library.name)
        for library in (*(use.library for use in libraries), *located.dependencies)
    ]
    roots, assigned = requested_names(names, options)
    selection = runner.keep(
        select,
        objects.files,
        objects.symbols,
        names,
        is_lazy,
        libraries,
        matches[: len(libraries)],
        roots,
        assigned,
    )
    is_selected = selection.is_selected
    kept = runner.keep(
        keep_sections,
        objects.sections,
        objects.stems,
        objects.groups,
        names.of_key,
        is_selected,
        options,
        linking,
    )
    needed = [number for number, is_needed in enumerate(selection.is_needed) if is_needed]
    offers = [(number, libraries[number], matches[number]) for number in needed]
    resolution = runner.keep(resolve, objects, names, is_selected, kept.is_kept, offers, options)
    loaded = [*(matches[number] for number in needed), *matches[len(libraries) :]]
    mode, kinds, pinned = Mode.of(options, bool(needed)), kinds_of(target, linking), roots[:0]
    if options.symbolic == "direct" and mode.is_shared:
        reached = [
            span.symbols.start
            + runner.keep(symbols_reached_directly, batch, kept.is_kept[span.sections], kinds, key=span.key)
            for batch, span in zip(batches, spans, strict=True)
        ]
        resolution, pinned = runner.run(pin, objects, names, resolution, np.concatenate(reached))
    exports = runner.keep(decide_exports, objects, names, resolution, loaded, pinned, options)
    return Resolved(
        located,
        options,
        target,
        linking,
        kinds,
        mode,
        batches,
        spans,
        objects,
        names,
        roots,
        selection,
        kept,
        resolution,
        exports,
    )


def _properties(link: Resolved, findings: Findings, runner: Runner) -> dict[int, int]:
    is_selected, properties = link.selection.is_selected, {}
    for batch, span in zip(link.batches, link.spans, strict=True):
        found = runner.keep(read_properties, batch, is_selected[span.files], key=span.key)
        properties.update({span.files.start + file: values for file, values in found.items()})
    check_features(link, properties, findings)
    count = int(np.count_nonzero(files_with_sections(link.objects, is_selected))) if properties else 0
    return merge_properties(properties, count, link.options, link.target, link.linking)


def _carried_warnings(link: Resolved, runner: Runner) -> list[Diagnostic]:
    is_selected = link.selection.is_selected
    carried = [
        warning
        for batch, span in zip(link.batches, link.spans, strict=True)
        for warning in runner.keep(read_warnings, batch, is_selected[span.files], key=span.key)
    ]
    return runner.keep(
        due_warnings, carried, link.located.libraries, link.objects, link.names, link.resolution, is_selected
    )


def _read_contents(link: Resolved, runner: Runner) -> tuple[list[Relocations], list[Frames]]:
    jobs = [
        (batch, link.kept.is_kept[span.sections], span.key)
        for batch, span in zip(link.batches, link.spans, strict=True)
    ]
    relocations = [runner.keep(read_section_relocations, batch, mask, link.kinds, key=key) for batch, mask, key in jobs]
    return relocations, [runner.keep(split_frames, batch, mask, link.kinds, key=key) for batch, mask, key in jobs]


def _without_garbage(link: Resolved, runner: Runner) -> Resolved:
    """Collect the garbage of a relocatable output, in which a group stays whole or goes whole."""
    if not len(link.root_names) and not link.options.gc_keep_exported:
        what = "--gc-sections with -r has nothing to start from"
        raise UsageError(Diagnostic("", what, "name what to keep with -e, -u or --gc-keep-exported"))
    is_live, sections = _collect_garbage(link, *_read_contents(link, runner), runner)[1], link.objects.sections
    is_dead = lookup(
        mask_of(sections.group[link.kept.is_kept & ~is_live] + 1, len(link.kept.is_group_kept) + 1)[1:],
        sections.group,
        False,
    )
    is_group_kept = link.kept.is_group_kept.copy()
    is_group_kept[sections.group[is_dead]] = False
    return link.replace(kept=link.kept.replace(is_kept=is_live & ~is_dead, is_group_kept=is_group_kept))


def _analyse(link: Resolved, runner: Runner) -> Analysed:
    """Decide which contents go into the output, and what their relocations need."""
    objects, options, resolution, kinds = link.objects, link.options, link.resolution, link.kinds
    is_kept, located = link.kept.is_kept, list(zip(link.batches, link.spans, strict=True))
    relocations, frames = _read_contents(link, runner)
    inflated = [runner.keep(inflate, batch, is_kept[span.sections], key=span.key) for batch, span in located]
    graph, is_live = _collect_garbage(link, relocations, frames, runner) if options.gc_sections else (None, is_kept)

    pieces = [
        runner.keep(cut_pieces, batch, inflated[n], is_live[span.sections], key=span.key)
        for n, (batch, span) in enumerate(located)
    ]
    merged = runner.keep(merge, pieces)
    merged_sections = np.concatenate(
        [span.sections.start + cut.section for span, cut in zip(link.spans, pieces, strict=True)]
    )
    is_copied, is_present = is_live & (objects.sections.stem != EH_FRAME), is_live.copy()
    is_copied[merged_sections], is_present[link.kept.lost_twin] = False, True

    absolute = _absolute_names(link)
    loaded_size = objects.sections.size.sum(
        where=is_live & (objects.sections.flags & elf.SHF_ALLOC != 0), dtype=np.float64
    )
    is_huge = bool(loaded_size + objects.symbols.size[resolution.commons].sum() > link.linking.direct_reach * 3 // 4)
    facts = is_present, merged_sections, absolute, link.mode, is_huge, link.linking.large_flag, options
    classes = runner.keep(classify, objects, resolution, link.exports, *facts)

    units, grid = [], grid_of(kinds, link.linking, link.mode)
    for n, (batch, span) in enumerate(located):
        live, offsets = is_live[span.sections], merged.piece_offsets[n]
        live_frames = runner.keep(choose_frames, frames[n], live, resolution.definition[span.symbols], key=span.key)
        moved = runner.keep(move_symbols, batch.objects, pieces[n], offsets, key=span.key)
        scanned = runner.keep(
            scan,
            batch,
            relocations.pop(0),
            frames[n],
            live_frames,
            live,
            classes[span.symbols],
            pieces[n],
            offsets,
            grid,
            key=span.key,
        )
        units.append(Unit(batch, span, inflated[n], frames[n], live_frames, pieces[n].section, moved, scanned))

    needs, firsts = (
        tuple(unit.scanned.needs for unit in units),
        tuple(span.symbols.start for span in link.spans),
    )
    slots = runner.keep(collect_slots, needs, firsts, resolution, link.exports, classes, link.mode)
    commons = runner.keep(allocate_commons, objects.symbols, link.names, resolution, link.linking.large_flag)
    copies = runner.keep(allocate_copies, slots, link.names, resolution, link.located.libraries, options)
    return Analysed(units, graph, is_live, is_copied, merged, classes, slots, commons, copies)


def _collect_garbage(
    link: Resolved, relocations: list[Relocations], frames: list[Frames], runner: Runner
) -> tuple[Graph, Mask]:
    options, exports = link.options, link.exports
    is_public = (
        (link.resolution.origin == Origin.OBJECT) & ~exports.is_local
        if options.gc_keep_exported
        else exports.is_exported
    )
    hooks = link.names.find((options.init, options.fini))
    roots = np.concatenate([link.root_names, hooks[hooks != NONE], where(is_public)])
    roots = roots[link.resolution.origin[roots] != Origin.UNUSED]
    graph = runner.keep(
        build_graph,
        link.objects,
        link.resolution,
        link.kept.is_kept,
        roots,
        link.spans,
        relocations,
        frames,
        options,
    )
    return graph, runner.keep(mark_live, graph, link.objects.sections, link.kept.is_kept)


def _absolute_names(link: Resolved) -> Ints:
    if not link.resolution.assignments:
        return np.zeros(0, np.int64)
    from objsmith.linker.layout.assignments import absolute_assignments

    return absolute_assignments(link.objects.symbols, link.names, link.resolution, link.options, link.linking)


def _entry_address(link: Resolved, placed: Placed, findings: Findings) -> int:
    text = entry_name(link.options)
    name = link.names.find([text or "_start"])[0]
    if text and name != NONE and link.resolution.origin[name] <= Origin.BUILTIN:
        return int(placed.values.address[link.resolution.symbol[name]])
    if not link.options.entry:
        # Build systems link without start-up code to test for symbols, so this is no error.
        code = placed.layout.named(b".text")
        hint = "define it, or name another with -e; the program starts at .text"
        findings.add("warning" if text else "ignore", [Diagnostic("", "cannot find the entry symbol _start", hint)])
        return code.address if code and text else 0
    try:
        return int(link.options.entry, 0)
    except ValueError:
        raise LinkError(
            Diagnostic("", f"the entry symbol '{text}' is not defined", "check the name, and that it is global")
        ) from None

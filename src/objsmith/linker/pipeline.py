"""A link, as one list of passes.

A pass takes the tables that it reads and returns new ones. `cached` passes depend on their arguments alone, so a
`Session` skips them while those stay the same. `*_each` passes run once for each batch of input files, on several
threads if the link is large. Rare features are imported where they are used, to keep the command's start short.
"""

# Every list that is zipped here has one item for each batch.
# ruff: noqa: B905

from collections.abc import Callable
from itertools import repeat

import numpy as np

from objsmith.columns.arrays import Bytes, Column, mask_of, where
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.frozen import replace
from objsmith.linker.input.contents import inflate, read_section_relocations
from objsmith.linker.input.ingest import ingest
from objsmith.linker.input.join import batch_keys, join
from objsmith.linker.input.locate import Located, locate
from objsmith.linker.input.mapping import guarding
from objsmith.linker.input.sources import in_batches
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.layout.outputs import assign_outputs, sort_by_link_order
from objsmith.linker.layout.pack import pack
from objsmith.linker.layout.place import place
from objsmith.linker.layout.symbol_values import compute_values
from objsmith.linker.linked import Linked, LinkReport
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import kinds_of
from objsmith.linker.model.size_classes import batch_step, flag_objects
from objsmith.linker.model.tables import Buffer, Span
from objsmith.linker.output.destination import Allocate, OutputFile, in_memory
from objsmith.linker.output.image import Canvas, chunk_blocks, header_blocks
from objsmith.linker.relocs.actions import grid_of
from objsmith.linker.relocs.apply import Targets
from objsmith.linker.relocs.classify import Mode, classify, estimate_extent, modes_to_try, own_functions
from objsmith.linker.relocs.scan import ScannedBatch, copied_sections, scan
from objsmith.linker.relocs.slots import collect_slots
from objsmith.linker.report import checks
from objsmith.linker.report.warnings import due_warnings, read_warnings
from objsmith.linker.sections.comdat import keep_sections, traced_sections
from objsmith.linker.sections.flags import unify_flags, with_flags
from objsmith.linker.sections.merge import cut_pieces, join_merged, merge, merge_alone, merged_sections, move_symbols
from objsmith.linker.sections.unwind_records import choose_frames, split_frames
from objsmith.linker.symbols.exports import decide_exports, follow_shadows, pin, symbols_reached_directly
from objsmith.linker.symbols.names import intern_names, match_libraries
from objsmith.linker.symbols.requests import request_object
from objsmith.linker.symbols.resolution import resolve
from objsmith.linker.symbols.selection import select
from objsmith.linker.synthetic import notes
from objsmith.linker.synthetic.bss import allocate_commons, allocate_copies
from objsmith.linker.synthetic.dynamic import fill_dynamic, interpreter_chunks, plan_dynamic, text_entries
from objsmith.linker.synthetic.dynsym import fill_dynamic_symbols, plan_dynamic_symbols
from objsmith.linker.synthetic.eh_frame import fill_frames, frame_chunks, plan_frames
from objsmith.linker.synthetic.got import fill_got, plan_got
from objsmith.linker.synthetic.plt import fill_plt, plan_plt
from objsmith.linker.synthetic.rela_dyn import fill_rela_dyn, grow_rela_dyn, plan_rela_dyn
from objsmith.linker.synthetic.symtab import fill_symbol_table, has_gnu_symbols, list_imports, plan_symbol_table

Observer = Callable[[LinkReport], object]


def link_image(options: LinkOptions, runner: Runner | None = None) -> Linked:
    """Link in memory. With a `Memo` as the runner, passes whose inputs are unchanged do not run again."""
    if _is_patched(options):
        return _link_patched(options, runner or Runner(), None, None, None)
    image, report = _link(options, runner or Runner(), in_memory, None)
    return Linked(**vars(report), contents=lambda: image)


def link_file(
    options: LinkOptions,
    runner: Runner | None = None,
    *,
    on_success: Observer | None = None,
    on_failure: Observer | None = None,
) -> Linked:
    """Link to `options.output`, which appears all at once, after `on_success` has returned.

    If the link fails after its inputs are chosen, `on_failure` gets the report so far.
    """
    if _is_patched(options):
        return _link_patched(options, runner or Runner(), options.output, on_success, on_failure)
    with OutputFile(options.output, executable=options.kind != "relocatable") as output:
        report = _link(options, runner or Runner(), output.allocate, on_failure)[1]
        if on_success:
            on_success(report)
    return Linked(**vars(report), contents=output.contents)


def _is_patched(options: LinkOptions) -> bool:
    """A relocatable or compressed output has no fixed places to patch."""
    return options.incremental and options.kind != "relocatable" and options.compress_debug == "none"


def _link_patched(
    options: LinkOptions, runner: Runner, path: str | None, on_success: Observer | None, on_failure: Observer | None
) -> Linked:
    from objsmith.linker.output.patching import PatchedCanvas

    canvas = runner.lasting(PatchedCanvas)
    report = _link(options, runner, in_memory, on_failure, canvas)[1]
    if on_success:
        on_success(report)
    return Linked(**vars(report), contents=runner.run(canvas.deliver, path, runner.remembers))


def _link(
    options: LinkOptions, runner: Runner, allocate: Allocate, on_failure: Observer | None, canvas: Canvas | None = None
) -> tuple[Bytes, LinkReport]:
    canvas = canvas or Canvas(allocate if options.compress_debug == "none" else in_memory)
    early_reports: list[LinkReport] = []
    try:
        with runner.linking():
            located = runner.run(locate, options)
            with guarding(located.sources):
                return _run_passes(located, runner, canvas, allocate, early_reports.append)
    except LinkError:
        if on_failure and early_reports:
            on_failure(early_reports[0])
        raise
    except MemoryError:
        hint = "check the sizes and alignments of the inputs' sections"
        raise LinkError(Diagnostic(options.output, "out of memory", hint, code="out-of-memory")) from None


def _run_passes(
    located: Located, runner: Runner, canvas: Canvas, allocate: Allocate, on_resolved: Observer
) -> tuple[Bytes, LinkReport]:
    run, run_each, cached, cached_each = runner.run, runner.run_each, runner.cached, runner.cached_each

    # input/: read the files' sections and symbols into tables.
    options, libraries, target = located.options, located.libraries, located.options.target
    if not target or not (linking := target.linking):
        raise UsageError(Diagnostic("", f"{target} does not describe how to link", "give the target a `linking` value"))
    runner.prepare_for(sum(source.size for source in located.sources), options.max_threads)
    kinds, requests = kinds_of(target, linking), request_object(located, target.machine)
    groups = in_batches((*located.sources, *requests), options.incremental)
    keys = batch_keys(groups)
    objects, spans, inputs = join(runner, cached_each(ingest, keys, zip(groups, repeat(target))))
    sections, symbols = objects.sections, objects.symbols
    may_be_edited, steps = [False] * len(keys), None  # by batch; `steps` say how finely its sizes are rounded up
    if options.incremental:
        is_object = cached(flag_objects, objects.files)
        may_be_edited = [bool(np.count_nonzero(is_object[span.files])) for span in spans]
        steps = tuple(map(batch_step, may_be_edited))

    # symbols/: choose the archive members, libraries and COMDAT groups, and bind each name to one definition.
    names = cached(intern_names, objects.pool, objects.keys, symbols, objects.versioned, options.wrapped)
    matches = cached(match_libraries, located.graph, names, objects.versioned)
    selection = cached(
        select, objects.files, symbols, names, located.operands, located.graph, matches, options, objects.unlinkable
    )
    is_selected, no_rows = selection.is_selected, selection.roots[:0]
    kept = cached(keep_sections, objects, names.of_key, is_selected, selection.rank, options, linking)
    resolution = cached(resolve, objects, names, selection, kept.is_kept, located.graph, matches, options)
    mode = Mode.of(options, bool(selection.needed))
    pinned, kept_rows = no_rows, _by_section(kept.is_kept, spans)
    if binds_own_calls := options.symbolic == "direct" and mode.is_shared:
        reached = cached_each(symbols_reached_directly, keys, zip(inputs, kept_rows, repeat(kinds)))
        rows = np.concatenate([span.symbols.start + rows for span, rows in zip(spans, reached)])
        resolution, pinned = run(pin, objects, names, resolution, rows)
    loaded = located.graph, matches, selection.is_loaded
    exports = cached(decide_exports, objects, names, resolution, *loaded, pinned, options)
    if len(exports.shadowed):
        resolution = replace(resolution, definition=cached(follow_shadows, resolution, exports))
    report = LinkReport(options, runner.seconds, located, objects, names, selection, kept, resolution, exports)
    on_resolved(report)

    # Check the chosen objects, and merge their GNU properties.
    findings, selected = checks.Findings(options.fatal_warnings), [is_selected[span.files] for span in spans]
    run(checks.check_definitions, objects, names, resolution, inputs, spans, options, findings)
    run(checks.check_sections, objects, kept, is_selected, options, findings)
    if options.kind != "relocatable":
        carried = [item for items in cached_each(read_warnings, keys, zip(inputs, selected)) for item in items]
        findings.add("warning", cached(due_warnings, carried, libraries, objects, names, resolution, is_selected))
    firsts = tuple(span.files.start for span in spans)
    found = cached_each(notes.read_properties, keys, zip(inputs, firsts, selected, repeat(target), repeat(linking)))
    properties_of_file = {file: values for own in found for file, values in own.items()}
    run(checks.check_features, objects, is_selected, properties_of_file, target, options, findings)
    properties = run(notes.merge_properties, properties_of_file, objects, is_selected, options, target, linking)

    # sections/: read relocations and unwind records, collect garbage, and merge equal strings.
    if options.kind != "relocatable" and (flags := cached(unify_flags, objects, kept.is_kept)) is not None:
        objects, inputs = with_flags(objects, inputs, spans, flags)
        sections = objects.sections
    # The relocations of debug sections wait until those are written, unless they are to be kept.
    may_wait = not (
        runner.remembers or options.incremental or options.emit_relocations or options.kind == "relocatable"
    )
    is_read = kept.is_kept & (traced_sections(sections) | (sections.reloc_count == 0)) if may_wait else kept.is_kept
    read_rows = _by_section(is_read, spans)
    relocations = cached_each(read_section_relocations, keys, zip(inputs, read_rows, repeat(kinds)))
    frames = cached_each(split_frames, keys, zip(inputs, kept_rows, repeat(kinds)))
    inflated = cached_each(inflate, keys, zip(inputs, kept_rows))
    graph, is_live = None, kept.is_kept
    if options.gc_sections:
        from objsmith.linker.sections.gc import build_graph, list_references, mark_live, root_names, without_garbage

        roots = run(root_names, names, resolution, exports, selection.roots, options)
        own_sections = (batch.objects.sections for batch in inputs)
        references = cached_each(list_references, keys, zip(own_sections, read_rows, relocations, may_be_edited))
        graph = cached(build_graph, objects, resolution, kept.is_kept, roots, spans, references, frames, options)
        is_live = cached(mark_live, graph, sections, kept.is_kept)
        if options.kind == "relocatable":
            kept = without_garbage(kept, sections, is_live)
            is_live = kept.is_kept
    live = _by_section(is_live, spans)
    live_frames = cached_each(choose_frames, keys, zip(frames, live, _by_symbol(resolution.definition, spans)))
    frame_tables = list(zip(frames, live_frames))
    if options.kind == "relocatable":
        from objsmith.linker.output import relocatable
        from objsmith.linker.output.relocatable_symbols import list_symbols, place_symbols, wanted_locals

        findings.stop_on_errors()
        eh_frame = run(plan_frames, frame_tables, None, target.unwinding)
        labels = eh_frame.labels(inputs, frame_tables)
        objects, relocations = run(relocatable.move_labels, objects, spans, relocations, labels, kinds)
        joined, homes = run(relocatable.join_sections, objects, kept, inputs, spans, inflated, target.nop)
        places = run(place_symbols, objects, names, resolution, joined, homes, options, linking)
        uses = [*zip(spans, relocations), *zip(spans, (item.relocations for item in frames))]
        is_wanted = run(wanted_locals, objects, is_selected, is_live, uses, options)
        table = run(list_symbols, objects, names, resolution, is_selected, is_wanted, places, joined, homes)
        moved = run(relocatable.move_relocations, objects, spans, relocations, is_live, joined, homes, table, kinds)
        moved += run(relocatable.join_frames, spans, frame_tables, eh_frame, joined, homes, table)
        runs_stack = len(notes.stack_executors(sections, is_selected)) > 0
        image = run(relocatable.encode, joined, table, moved, properties, runs_stack, kinds, target, options, allocate)
        return image, replace(report, warnings=tuple(findings.warnings), kept=kept, joined=(homes.index, homes.offset))
    pieces = cached_each(cut_pieces, keys, zip(inputs, inflated, live))
    if has_debug := np.count_nonzero(kept.is_kept) > np.count_nonzero(is_read):
        run_each(Buffer.release, [(batch.buffer,) for batch in inputs])
    merged = cached(join_merged, cached_each(merge_alone, keys, zip(pieces, steps))) if steps else cached(merge, pieces)
    merged_symbols = cached_each(move_symbols, keys, zip(inputs, pieces, merged.piece_offsets))
    replaced = merged_sections(spans, pieces, merged)
    is_merged = mask_of(np.concatenate([no_rows, *(rows for rows, _ in replaced)]), len(is_live))
    is_copied = is_live & ~is_merged & (sections.stem != EH_FRAME)

    # relocs/: relax what can be, and find what needs a GOT slot, a PLT entry, a copy or a dynamic relocation.
    absolute = own_code = no_rows
    if binds_own_calls:
        own_code = run(own_functions, resolution, exports, located.graph, matches)
    if resolution.assignments:
        from objsmith.linker.layout.assignments import absolute_assignments

        absolute = run(absolute_assignments, symbols, names, resolution, options, linking)
    modes = modes_to_try(options, mode)
    for mode in modes:
        extent = run(estimate_extent, objects, resolution.commons, is_live, mode, options, linking)
        facts = kept, is_live, is_merged, absolute, own_code, extent, mode, linking.large_flag, options
        classes = cached(classify, objects, resolution, exports, *facts, key=mode)
        # The last attempt hands each batch's relocations over, so that they are freed as soon as they are scanned.
        handed = (relocations.pop(0) for _ in keys) if mode is modes[-1] else relocations
        grid, own_classes = grid_of(kinds, linking, mode), _by_symbol(classes, spans)
        jobs = zip(inputs, handed, frames, live_frames, live, own_classes, pieces, merged.piece_offsets, repeat(grid))
        scans = cached_each(scan, [(key, mode) for key in keys], jobs)
        if not any(item.needs_fixed_address for item in scans):
            break
    options = options if mode.kind == options.kind else replace(options, kind="pie")
    needs, firsts = tuple(item.needs for item in scans), tuple(span.symbols.start for span in spans)
    slots = cached(collect_slots, needs, firsts, resolution, exports, classes, mode, linking)

    # synthetic/: size the generated sections. `.eh_frame` comes first, since its records hold relocations too.
    plt = run(plan_plt, slots, notes.is_guarded(properties, options, target, linking), mode, linking)
    plt_rules = plt.form.unwind if len(plt.symbols) and options.plt_unwind else None
    eh_frame = run(plan_frames, frame_tables, plt_rules, target.unwinding, steps)
    copied = cached_each(copied_sections, keys, zip(inputs, _by_section(is_copied & is_read, spans)))
    record_places = eh_frame.record_offsets, eh_frame.record_bounds, eh_frame.labels(inputs, frame_tables)
    columns = inputs, spans, inflated, copied, merged_symbols, frames, live_frames, *record_places, scans
    batches = [ScannedBatch(*row).with_labels_moved(kinds) for row in zip(*columns)]
    commons = cached(allocate_commons, symbols, names, resolution, linking.large_flag)
    copies = cached(allocate_copies, slots, names, resolution, libraries, options)
    run(checks.check_references, objects, names, resolution, is_selected, located, batches, slots, classes, findings)
    run(checks.check_libraries, objects, names, resolution, exports, selection.is_loaded, located, findings)
    run(checks.check_text_relocations, batches, options, findings)
    findings.stop_on_errors()
    checks.check_relocations(
        [(batch, batch.scan.faults) for batch in batches], objects, names, resolution, located, kinds
    )

    outputs = cached(assign_outputs, objects, kept.order, is_copied, linking.large_flag, options.incremental)
    got = cached(plan_got, slots, classes, mode, linking.dynamic)
    blocks = (*commons, *copies.blocks)
    chunks = [*merged.chunks, *(block.chunk for block in blocks), got.chunk, *plt.chunks, notes.COMMENT]
    chunks += notes.note_chunks(properties, options, options.build_id)
    if len(frame_sections := where(is_live & (sections.stem == EH_FRAME))) or plt_rules:
        chunks += frame_chunks(eh_frame, options.eh_frame_header)
        replaced.append((frame_sections, ".eh_frame"))
    rela_dyn = run(plan_rela_dyn, batches, got, len(copies.relocated), kinds, options.pack_relative_relocations)
    imports = cached(list_imports, objects, names, resolution, slots, options)
    dynsym = dynamic = emitted = symtab = None
    if mode.is_dynamic:
        texts = text_entries([libraries[number] for number in selection.needed], options)
        used = slots, imports, copies, classes, libraries, texts, rela_dyn.is_packed
        dynsym = cached(plan_dynamic_symbols, objects, names, resolution, exports, *used, options)
        changes_text = any(item.text_relocations for item in scans)
        dynamic = run(plan_dynamic, names, resolution, slots, dynsym, plt, rela_dyn, changes_text, options, linking)
        chunks += [*dynsym.chunks, *interpreter_chunks(outputs, options, linking)]
    if options.emit_relocations:
        from objsmith.linker.synthetic.emit_relocs import plan_emitted_relocations

        emitted = run(plan_emitted_relocations, batches, outputs, chunks, replaced, kinds)
        chunks += emitted.chunks
    if options.strip != "all" or emitted:
        listed = is_selected, is_live, imports, copies, emitted.outputs if emitted else ()
        symtab = cached(plan_symbol_table, objects, names, resolution, exports, *listed, options)
        chunks += symtab.chunks
        chunks += symtab.index_chunks(len(outputs.sections) + len(chunks))

    # layout/: give out addresses, again while thunks or packed relocations need more room. Usually once is enough.
    sizes, room, islands, thunks = sections.size, None, None, None
    if steps:
        from objsmith.linker.layout.room import find_shares, leave_room
        from objsmith.linker.synthetic.debug_padding import ABBREVIATIONS, fill_gaps

        shares = cached(find_shares, outputs, sections, is_object, tuple(span.files.start for span in spans), steps)
        room = run(leave_room, shares, sections.size)
        outputs, sizes = replace(outputs, align=shares.align), room.size
        chunks += [ABBREVIATIONS] * bool(room.debug_gaps)
    if linking.thunks or linking.errata:
        from objsmith.linker.layout.islands import plan_islands
        from objsmith.linker.layout.thunks import find_thunks
        from objsmith.linker.layout.veneers import veneer_bytes, write_veneers

        islands = run(plan_islands, outputs, sizes, target.instruction_align, linking.thunks, options)
    while True:
        packed = run(pack, outputs, sizes, islands.gaps() if islands else None)
        sized = [*chunks, *rela_dyn.chunks(), *([islands.last_chunk()] if islands else [])]
        sized += [dynamic.chunk(outputs, packed.size, sized)] if dynamic else []
        layout = run(place, outputs, packed, sized, replaced, kept, options, linking)
        generated = blocks, slots, plt
        values = run(
            compute_values, symbols, names, resolution, libraries, batches, *generated, layout, options, linking
        )
        islands = old_islands = islands and islands.placed(outputs, sizes, layout)
        if islands:
            reach = slots.calls_absolute, plt.is_guarded
            thunks = run(find_thunks, linking.thunks, islands, batches, layout, values, kinds, *reach)
            veneers = run(veneer_bytes, linking.errata, options.errata, islands, batches, layout)
            islands = islands.with_room(thunks.island_bytes() if thunks else 0, veneers)
        old_rela_dyn, rela_dyn = rela_dyn, run(grow_rela_dyn, rela_dyn, batches, got, kinds, layout)
        old_outputs, outputs = outputs, run(sort_by_link_order, outputs, sections, layout)
        if islands is old_islands and rela_dyn is old_rela_dyn and outputs is old_outputs:
            break
    entry = run(checks.entry_address, names, resolution, layout, values, options, findings)
    findings.stop_on_errors()

    # output/: copy and relocate the inputs, fill the generated sections, and hash the result.
    fillers = run(fill_gaps, room.debug_gaps, layout) if room else []
    image = run(canvas.prepare, layout, dict(zip(keys, batches)), islands, fillers, target.nop)
    dynamic_index, redirect = dynsym.indices if dynsym else np.zeros_like, thunks.redirect if thunks else None
    targets = Targets(layout, values, slots, resolution.definition, classes, dynamic_index, redirect)
    applied = run_each(canvas.copy_and_relocate, zip(keys, batches, repeat(targets), repeat(kinds)))
    faults = [(batch, item.faults) for batch, item in zip(batches, applied)]
    if has_debug:
        from objsmith.linker.output.debug_sections import in_parts, write_debug_part

        run_each(Buffer.release, [(batch.buffer,) for batch in inputs])
        parts = [
            (batch, rows, image, own_pieces, offsets, grid, targets)
            for batch, own_pieces, offsets in zip(batches, pieces, merged.piece_offsets)
            for rows in in_parts(batch, is_copied & ~is_read)
        ]
        faults += zip((part[0] for part in parts), run_each(write_debug_part, parts))
    checks.check_relocations(faults, objects, names, resolution, located, kinds)
    if thunks:
        run(thunks.write, image)
    if islands and (errata := linking.errata):
        canvas.note_moved_code(run(write_veneers, image, errata, options.errata, islands, objects, layout))
    contents = run(fill_frames, eh_frame, batches, layout)
    contents |= run(fill_plt, plt, layout, values.value, dynamic_index(slots.plt_imports), linking.dynamic)
    contents[".got"], got_records = run(fill_got, got, targets)
    if dynsym and dynamic:
        records = [*(group for item in applied for group in item.dynamic), *got_records]
        records.append(copies.records(targets, linking.dynamic.copy))
        contents |= run(fill_rela_dyn, rela_dyn, records, dynsym.symbols.records, kinds.relative_number)
        contents[".dynsym"] = run(fill_dynamic_symbols, dynsym, slots, layout, values)
        contents[".dynamic"] = run(fill_dynamic, dynamic, layout, values)
    if symtab:
        contents |= run(fill_symbol_table, symtab, layout, values)
        if emitted:
            contents |= run(emitted.fill, batches, symbols, symtab.symbols.rows, targets, kinds)
    run(canvas.write_blocks, [*chunk_blocks(layout, contents), *fillers])
    report = replace(report, options=options, graph=graph, is_live=is_live, placed=(layout, values, is_copied))
    if options.compress_debug != "none":
        from objsmith.linker.output.compress import compress_debug_sections

        canvas.image, layout = run(compress_debug_sections, image, layout, options.compress_debug, allocate)
    is_gnu = any(has_gnu_symbols(table.symbols.records["info"]) for table in (symtab, dynsym) if table)
    run(canvas.write_blocks, run(header_blocks, layout, entry, is_gnu, target.machine, options))
    if isinstance(options.build_id, str):
        run(canvas.write_build_id, layout, options.build_id)
    return canvas.image, replace(report, warnings=tuple(findings.warnings))


def _by_section(column: Column, spans: list[Span]) -> list[Column]:
    return [column[span.sections] for span in spans]


def _by_symbol(column: Column, spans: list[Span]) -> list[Column]:
    return [column[span.symbols] for span in spans]

"""A link, as one list of passes.

Each local variable is a table, or a list with one item for each batch of input files. A pass takes the tables that
it reads and returns new ones. `cached` passes depend on their arguments alone, so a `Session` skips them while those
stay the same. `*_each` passes run once for each batch, on several threads if the link is large. Rare features are
imported where they are used, to keep the command's start short.
"""

# ruff: noqa: B905

from collections.abc import Callable
from itertools import chain, repeat

import numpy as np

from objsmith.columns.arrays import Column, where
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import replace
from objsmith.linker.input.contents import inflate, read_section_relocations
from objsmith.linker.input.ingest import ingest
from objsmith.linker.input.join import batch_keys, batch_steps, join
from objsmith.linker.input.locate import Located
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.layout.outputs import assign_outputs, pack, sort_by_link_order
from objsmith.linker.layout.place import place
from objsmith.linker.layout.symbol_values import absolute_assignments, compute_values
from objsmith.linker.model.relocation_types import kinds_of
from objsmith.linker.model.tables import Span
from objsmith.linker.output.image import Canvas, chunk_blocks, header_blocks
from objsmith.linker.relocs.actions import NEEDS_FIXED_ADDRESS, grid_of
from objsmith.linker.relocs.apply import Targets
from objsmith.linker.relocs.classify import classify, estimate_reach, modes_to_try, own_functions
from objsmith.linker.relocs.scan import ScannedBatch, copied_sections, scan
from objsmith.linker.relocs.slots import collect_slots
from objsmith.linker.report.checks import Checks, read_warnings
from objsmith.linker.report.link_report import LinkReport
from objsmith.linker.sections.comdat import keep_sections, sections_to_read
from objsmith.linker.sections.flags import unify_flags, with_flags
from objsmith.linker.sections.merge import cut_pieces, merge, merged_sections, move_symbols
from objsmith.linker.sections.unwind_records import choose_frames, split_frames
from objsmith.linker.symbols.exports import decide_exports, follow_shadows, pin, symbols_reached_directly
from objsmith.linker.symbols.names import contested_names, intern_names, match_libraries, request_object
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
from objsmith.linker.synthetic.symtab import fill_symbols, has_gnu_symbols, list_imports, plan_symbol_table
from objsmith.linking.disk.input_files import in_batches
from objsmith.linking.disk.mapping import Buffer
from objsmith.linking.memo import Runner


def run_passes(
    located: Located, runner: Runner, canvas: Canvas, on_resolved: Callable[[LinkReport], object]
) -> LinkReport:
    """Link the files in `located` onto `canvas`. `on_resolved` gets a first report, for use if the link then fails."""
    run, run_each, cached, cached_each = runner.run, runner.run_each, runner.cached, runner.cached_each
    options, libraries, target = located.options, located.libraries, located.options.target
    if not target or not (linking := target.linking):
        raise UsageError(Diagnostic("", f"{target} does not describe how to link", "give the target a `linking` value"))
    kinds = kinds_of(target, linking)

    # 1. Read the files' sections and symbols into tables.
    groups = in_batches((*located.sources, *request_object(located, target.machine)), options.incremental)
    runner.prepare_for([sum(item.size // item.share[1] for item in group) for group in groups], options.max_threads)
    keys = batch_keys(groups)
    objects, spans, inputs = join(runner, cached_each(ingest, keys, zip(groups, repeat(target))))
    has_room = options.incremental and options.kind != "relocatable"
    steps = cached(batch_steps, objects.files, spans) if has_room else (0,) * len(spans)

    # 2. Choose the archive members, libraries and COMDAT groups, and bind each name to one definition.
    names = cached(intern_names, objects, options.wrapping)
    matches = cached(match_libraries, located.graph, names)
    contested = cached(contested_names, objects.symbols, names, matches, options)
    if len(contested) or len(objects.versioned.symbol):
        from objsmith.linker.symbols.spellings import add_spellings

        names = cached(add_spellings, objects, names, located.graph, contested)
        matches = cached(match_libraries, located.graph, names, key=add_spellings)
    selection = cached(select, objects, names, located.operands, matches, options)
    names, is_selected = replace(names, of_global=selection.name_of_global), selection.is_selected
    kept = cached(keep_sections, objects, names.of_key, selection, options)
    selected_files, kept_rows = [is_selected[span.files] for span in spans], _by_section(kept.is_kept, spans)
    resolution = cached(resolve, objects, names, selection, kept.is_kept, matches, options)
    if options.symbolic == "direct" and options.kind == "shared":
        reached = cached_each(symbols_reached_directly, keys, zip(inputs, kept_rows, repeat(kinds)))
        rows = np.concatenate([span.symbols.start + rows for span, rows in zip(spans, reached)])
        resolution = run(pin, objects, names, resolution, rows)
    exports = cached(decide_exports, objects, names, resolution, matches, selection.is_loaded, options)
    if len(exports.shadowed):
        resolution = replace(resolution, definition=cached(follow_shadows, resolution, exports))
    report = LinkReport(options, runner.seconds, located, objects, names, selection, kept, resolution)
    on_resolved(report)

    # 3. Check the chosen objects, and merge their GNU properties.
    checks = Checks(report)
    run(checks.check_definitions, inputs, spans)
    run(checks.check_sections, kept.is_kept, is_selected)
    if options.kind != "relocatable":  # -r keeps the warnings' sections for the final link
        run(checks.check_warnings, cached_each(read_warnings, keys, zip(inputs, selected_files)))
    found = cached_each(notes.read_properties, keys, zip(inputs, selected_files, repeat(target), repeat(linking)))
    stated = {span.files.start + file: own[file] for span, own in zip(spans, found) for file in own}
    is_counted = notes.files_with_sections(objects, is_selected)
    run(checks.check_features, stated, is_counted, target)
    properties = run(notes.merge_properties, stated, is_counted, options, target)

    # 4. Read relocations and unwind records, and collect garbage.
    objects, inputs = with_flags(objects, inputs, spans, cached(unify_flags, objects, kept.is_kept, options))
    sections, symbols = objects.sections, objects.symbols
    is_read = run(sections_to_read, sections, kept.is_kept, runner.remembers, options)
    read_rows = _by_section(is_read, spans)
    relocations = cached_each(read_section_relocations, keys, zip(inputs, read_rows, repeat(kinds)))
    frames = cached_each(split_frames, keys, zip(inputs, kept_rows, repeat(kinds)))
    inflated = cached_each(inflate, keys, zip(inputs, kept_rows))
    graph, is_live = None, kept.is_kept
    if options.gc_sections:
        from objsmith.linker.sections import gc

        roots = run(gc.root_symbols, names, resolution, exports, selection.roots, options)
        references = cached_each(gc.list_references, keys, zip(inputs, read_rows, relocations, repeat(has_room)))
        graph = cached(gc.build_graph, objects, resolution, kept.is_kept, roots, spans, references, frames, options)
        del references  # it would keep a column of every relocation
        is_live = cached(gc.mark_live, graph, sections, kept.is_kept)
    live = _by_section(is_live, spans)
    # An incremental link shares CIEs only within a batch, so it need not follow their symbols across batches.
    definitions = [None] * len(spans) if has_room else _by_symbol(resolution.definition, spans)
    live_frames = cached_each(choose_frames, keys, zip(frames, live, definitions))
    if options.kind == "relocatable":  # -r ends here
        from objsmith.linker.output import relocatable

        checks.stop_on_errors()
        eh_frame = run(plan_frames, live_frames, None, target.unwinding, steps)
        parts = list(map(relocatable.Part, inputs, spans, inflated, relocations, eh_frame.batches))
        joined = run(relocatable.join_sections, objects, kept, is_live, parts, eh_frame.end, target.nop)
        carried = run(relocatable.gather_relocations, parts, is_live, kinds)
        homes = run(relocatable.place_symbols, objects, names, resolution, parts, joined, options)
        whole = run(relocatable.make_object, objects, names, resolution, is_selected, joined, homes, carried, options)
        canvas.image = run(relocatable.encode, whole, properties, options, canvas.allocate)
        return replace(report, warnings=tuple(checks.warnings), joined=(joined.index, joined.offset))

    # 5. Merge equal strings and constants.
    # An incremental link merges each batch alone, so that an edit moves no other batch's strings.
    alone = range(len(keys)) if has_room else repeat(0)
    pieces = cached_each(cut_pieces, keys, zip(inputs, inflated, live, repeat(options.layout), alone))
    if has_debug := np.count_nonzero(kept.is_kept) > np.count_nonzero(is_read):
        run_each(Buffer.release, [(batch.buffer,) for batch in inputs])
    sharing = [[own] for own in pieces] if has_room else [pieces]
    merged, piece_offsets = zip(*cached_each(merge, keys[: len(sharing)], zip(sharing, steps)))
    pieces = [replace(own, offset=offset) for own, offset in zip(pieces, chain(*piece_offsets))]
    merged_symbols = cached_each(move_symbols, keys, zip((batch.objects for batch in inputs), pieces))
    replaced, is_merged = run(merged_sections, spans, pieces)
    is_copied = is_live & ~is_merged & (sections.stem != EH_FRAME)

    # 6. Relax what can be, and find what needs a GOT slot, a PLT entry, a copy or a dynamic relocation.
    own_code = run(own_functions, resolution, exports, matches, options)
    absolute = run(absolute_assignments, symbols, names, resolution, options)
    for mode in (modes := modes_to_try(options, bool(selection.needed))):
        reach = run(estimate_reach, objects, resolution.commons, is_live, mode, options)
        classes = cached(
            classify, objects, resolution, exports, kept, is_live, is_merged, absolute, own_code, reach, mode, options,
            key=mode,
        )  # fmt: skip
        # The last attempt hands each batch's relocations over, so that they are freed as soon as they are scanned.
        handed = (relocations.pop(0) for _ in keys) if mode is modes[-1] else relocations
        grid = grid_of(kinds, mode)
        jobs = zip(inputs, handed, live_frames, live, _by_symbol(classes, spans), pieces, repeat(grid))
        scans = cached_each(scan, [(key, mode) for key in keys], jobs)
        if not any(fault.action in NEEDS_FIXED_ADDRESS for item in scans for fault in item.faults):
            break
    options = replace(options, kind="pie") if mode.is_pic and options.kind == "program" else options
    slots = cached(collect_slots, scans, spans, resolution, exports, classes, mode, options)

    # 7. Place the unwind records, which hold relocations too. That completes the batches; check their references.
    plt = run(plan_plt, slots, notes.is_guarded(properties, options, target), mode, linking)
    plt_rules = plt.form.unwind if len(plt.symbols) and options.plt_unwind else None
    eh_frame = run(plan_frames, live_frames, plt_rules, target.unwinding, steps)
    copied = cached_each(copied_sections, keys, zip(inputs, _by_section(is_copied & is_read, spans)))
    columns = inputs, spans, inflated, pieces, copied, merged_symbols, eh_frame.batches, scans
    batches = [ScannedBatch(*row).with_labels_moved(kinds) for row in zip(*columns)]
    run(checks.check_references, batches, slots.referenced, classes)
    run(checks.check_libraries, matches, selection.is_loaded, exports.is_exported, is_live)
    run(checks.check_text_relocations, batches)
    checks.stop_on_errors()
    run(checks.check_relocations, [(batch, fault) for batch in batches for fault in batch.scan.faults], kinds)

    # 8. Choose the output sections, and size the generated ones.
    outputs = cached(assign_outputs, objects, kept.order, is_copied, options)
    copies = cached(allocate_copies, slots, names, resolution, libraries, options)
    bss = (*cached(allocate_commons, symbols, names, resolution, linking.large_flag), *copies.blocks)
    got_chunk, got = cached(plan_got, slots, classes, mode, linking.dynamic)
    rela_dyn = run(plan_rela_dyn, batches, got, len(copies.relocated), kinds, options.pack_relative_relocations)
    imports = cached(list_imports, objects, names, resolution, slots, options)
    chunks = [*chain(*merged), *(block.chunk for block in bss), got_chunk, *plt.chunks, notes.COMMENT]
    chunks += notes.note_chunks(properties, options, options.build_id)
    if len(frame_sections := where(is_live & (sections.stem == EH_FRAME))) or plt_rules:
        chunks += frame_chunks(eh_frame, options.eh_frame_header)
        replaced.append((frame_sections, ".eh_frame"))
    dynsym = dynamic = emitted = symtab = None
    if mode.is_dynamic:
        texts = text_entries([libraries[number] for number in selection.needed], options)
        dynsym = cached(
            plan_dynamic_symbols, objects, names, resolution, exports, slots, imports, copies, classes, libraries,
            texts, rela_dyn.is_packed, options,
        )  # fmt: skip
        changes_text = any(item.text_relocations for item in scans)
        dynamic = run(plan_dynamic, names, resolution, changes_text, slots, dynsym, plt, rela_dyn, options)
        chunks += [*dynsym.symbols.chunks, *interpreter_chunks(outputs, options)]
    if options.emit_relocations:
        from objsmith.linker.synthetic.emit_relocs import plan_emitted_relocations

        emitted = run(plan_emitted_relocations, batches, outputs, chunks, replaced, kinds)
        chunks += emitted.chunks
    if options.strip != "all" or emitted:
        symtab = cached(
            plan_symbol_table, objects, names, resolution, exports, is_selected, is_live, imports, copies,
            emitted.outputs if emitted else (), options,
        )  # fmt: skip
        chunks += [*symtab.chunks, *symtab.index_chunks(len(outputs.sections) + len(chunks))]

    # 9. Give out addresses, again while thunks or packed relocations need more room. Usually once is enough.
    sizes, room, islands, thunks = sections.size, None, None, None
    if options.incremental:
        from objsmith.linker.layout.room import find_shares, leave_room

        shares = cached(find_shares, outputs, sections, objects.files, spans, steps)
        room = run(leave_room, shares, sections.size)
        outputs, sizes, chunks = replace(outputs, align=shares.align), room.size, chunks + room.chunks()
    if linking.thunks or linking.errata:
        from objsmith.linker.layout.islands import find_thunks, plan_islands
        from objsmith.linker.layout.veneers import veneer_bytes, write_veneers

        islands = run(plan_islands, outputs, sizes, target.instruction_align, options)
    dynamic_index = dynsym.indices if dynsym else np.zeros_like
    while True:
        packed, offsets = run(pack, outputs, sections, islands.with_gaps(outputs, sizes) if islands else sizes)
        sized = [*chunks, *rela_dyn.chunks(), *([islands.last_chunk()] if islands else [])]
        sized += [dynamic.chunk(packed, sized)] if dynamic else []
        layout = run(place, outputs, packed, offsets, sized, replaced, kept, options)
        values = run(compute_values, symbols, names, resolution, libraries, batches, bss, plt, layout, options)
        targets = Targets(layout, values, slots, resolution.definition, classes, dynamic_index)
        islands = islands and islands.placed(outputs, sizes, layout)
        before = outputs, rela_dyn, islands
        outputs = run(sort_by_link_order, outputs, sections, layout)
        rela_dyn = run(grow_rela_dyn, rela_dyn, batches, got, kinds, layout)
        if islands:
            thunks = run(find_thunks, islands, batches, targets, kinds, plt.is_guarded)
            veneers = run(veneer_bytes, islands, batches, layout, options)
            islands = islands.with_room(thunks.island_bytes() if thunks else 0, veneers)
        if (outputs, rela_dyn, islands) == before:  # tables compare by identity
            break
    entry = run(checks.entry_address, layout, values)
    checks.stop_on_errors()

    # 10. Copy the input sections into the image, and apply their relocations.
    fillers = run(room.fillers, layout) if room else []
    image = run(canvas.prepare, layout, dict(zip(keys, batches)), islands, fillers, target.nop, options)
    targets = replace(targets, redirect=thunks.redirect) if thunks else targets
    applied = run_each(canvas.copy_and_relocate, zip(keys, batches, repeat(targets), repeat(kinds)))
    faults = [(batch, fault) for batch, own in zip(batches, applied) for group in own for fault in group.faults]
    if has_debug:
        from objsmith.linker.output.debug_sections import write_debug_sections

        faults += write_debug_sections(runner, image, batches, is_copied & ~is_read, grid, targets)
    run(checks.check_relocations, faults, kinds)
    if thunks:
        run(thunks.write, image, layout)
    if islands and (errata := linking.errata):
        canvas.note_moved_code(run(write_veneers, image, errata, options.errata, islands, objects, layout))

    # 11. Fill the generated sections.
    contents = run(fill_frames, eh_frame, batches, layout)
    contents |= run(fill_plt, plt, targets, linking.dynamic)
    contents[".got"], got_records = run(fill_got, got, targets)
    if dynsym and dynamic:
        records = [group.dynamic for own in applied for group in own if group.dynamic is not None]
        records += [*got_records, copies.records(targets, linking.dynamic.copy)]
        contents |= run(fill_rela_dyn, rela_dyn, records, dynsym.symbols.records, linking.dynamic.relative)
        contents[".dynsym"] = run(fill_dynamic_symbols, dynsym, slots, layout, values)
        contents[".dynamic"] = run(fill_dynamic, dynamic, layout, values)
    if symtab:
        contents[".symtab"], contents[".symtab_shndx"] = run(fill_symbols, symtab, layout, values)
    if symtab and emitted:
        contents |= run(emitted.fill, batches, symbols, symtab.rows, targets, kinds)
    run(canvas.write_blocks, [*chunk_blocks(layout, contents), *fillers])
    report = replace(report, options=options, graph=graph, is_live=is_live, placed=(layout, values, is_copied))

    # 12. Finish the file: compress, write the headers, and hash it all into the build id.
    if options.compress_debug != "none":
        from objsmith.linker.output.compress import compress_debug_sections

        canvas.image, layout = run(compress_debug_sections, image, layout, options.compress_debug, canvas.allocate)
    is_gnu = any(has_gnu_symbols(table.records["info"]) for table in (symtab, dynsym and dynsym.symbols) if table)
    run(canvas.write_blocks, run(header_blocks, layout, entry, is_gnu, target.machine, options))
    if isinstance(options.build_id, str):
        run(canvas.write_build_id, layout, options.build_id)
    return replace(report, warnings=tuple(checks.warnings))


def _by_section(column: Column, spans: list[Span]) -> list[Column]:
    return [column[span.sections] for span in spans]


def _by_symbol(column: Column, spans: list[Span]) -> list[Column]:
    return [column[span.symbols] for span in spans]

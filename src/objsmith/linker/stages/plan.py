"""The stage that sizes every generated section and then settles all addresses."""

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Ints, group_rows, where
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA
from objsmith.frozen import Frozen
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.layout.detours import detour_bytes
from objsmith.linker.layout.islands import Islands, Shores, plan_islands
from objsmith.linker.layout.outputs import OutputKey, Outputs, assign_outputs
from objsmith.linker.layout.place import Layout, place
from objsmith.linker.layout.sections import pack
from objsmith.linker.layout.thunks import ThunkTable, find_thunks
from objsmith.linker.layout.values import Values, compute_values
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.parts import READ_ONLY, Part, whole_section
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.synthetic import dynamic, notes
from objsmith.linker.synthetic.dynsym import DynamicSymbols, plan_dynamic_symbols
from objsmith.linker.synthetic.eh_frame import FramePlan, frame_parts, plan_frames
from objsmith.linker.synthetic.got import GotPlan, plan_got
from objsmith.linker.synthetic.plt import PltPlan, plan_plt
from objsmith.linker.synthetic.relocations import pack_relative
from objsmith.linker.synthetic.symtab import SymbolTable, list_imports, plan_symbol_table
from objsmith.version import VERSION

_COMMENT = whole_section(
    ".comment",
    elf.SHT_PROGBITS,
    elf.SHF_MERGE | elf.SHF_STRINGS,
    1,
    f"Linker: objsmith {VERSION}\0".encode(),
    entsize=1,
)
_NO_ROWS = np.zeros(0, np.int64)


class Planned(Frozen):
    """The output's contents, without addresses."""

    outputs: Outputs
    parts: list[Part]  # those whose size does not depend on addresses
    stand_ins: list[tuple[Ints, str]]  # input sections that a part replaces, and its key
    got: GotPlan
    plt: PltPlan
    frames: FramePlan
    dynamic_symbols: DynamicSymbols | None
    symbol_table: SymbolTable | None
    described: list[OutputKey]  # the outputs that have a section symbol, for --emit-relocs
    # Of the loader's relocations outside the PLT:
    relative_count: int
    other_count: int
    is_packed: bool  # the relative ones go into .relr.dyn


class Placed(Frozen):
    """The output's addresses."""

    layout: Layout
    values: Values
    entries: list[dynamic.Entry]
    islands: Islands | None
    shores: Shores | None
    thunks: ThunkTable | None


def plan(link: Resolved, analysed: Analysed, properties: dict[int, int], runner: Runner) -> Planned:
    """Decide on the output sections and the generated ones."""
    objects, options, linking, slots = link.objects, link.options, link.linking, analysed.slots
    outputs = runner.keep(assign_outputs, objects, analysed.is_copied, linking.large_flag)
    got = runner.keep(plan_got, slots, analysed.class_of_symbol, link.mode, linking)
    features = properties.get(link.target.feature_property or NONE, 0)
    is_guarded = options.guarded_plt or features & link.target.features.get(linking.guard, 0)
    plt = plan_plt(slots, bool(is_guarded), link.mode, linking)
    plt_rules = plt.form.unwind if len(plt.symbols) and options.plt_unwind else None
    frames = runner.run(
        plan_frames,
        [(unit.frames, unit.live_frames) for unit in analysed.units],
        plt_rules,
        link.target.unwinding,
    )
    spaces = (*analysed.commons, *analysed.copies.spaces)
    parts = [*analysed.merged.parts, *(space.part for space in spaces), got.part, *plt.parts, _COMMENT]
    parts += notes.note_parts(properties, options)

    stand_ins = [
        (unit.span.sections.start + unit.merged_sections[items], analysed.merged.parts[number].key)
        for unit, part_of_section in zip(analysed.units, analysed.merged.part_of_section, strict=True)
        for number, items in (group_rows(part_of_section) if len(part_of_section) else ())
    ]
    frame_sections = where(analysed.is_live & (objects.sections.stem == EH_FRAME))
    if len(frame_sections) or plt_rules:
        parts += frame_parts(frames, analysed.units, options.eh_frame_header)
        stand_ins.append((frame_sections, ".eh_frame"))

    relative, others = _dynamic_relocation_counts(link, analysed, got)
    is_packed = options.pack_relative_relocations and relative > 0
    imports = runner.keep(list_imports, objects, link.names, link.resolution, slots, options)
    dynamic_symbols = None
    if link.mode.is_dynamic:
        texts = tuple(text for _, text in dynamic.text_entries(link))
        facts = link.names, link.resolution, link.exports, slots, imports, analysed.copies, analysed.class_of_symbol
        dynamic_symbols = runner.keep(
            plan_dynamic_symbols, objects, *facts, link.located.libraries, texts, is_packed, options
        )
        parts += [*dynamic_symbols.parts, *_interpreter(link, outputs)]
    described: list[OutputKey] = []
    if options.emit_relocations:
        from objsmith.linker.synthetic.kept_relocations import plan_kept_relocations

        described, relocation_parts = plan_kept_relocations(link, analysed, outputs, parts, stand_ins)
        parts += relocation_parts
    symbol_table = None
    if options.strip != "all" or options.emit_relocations:
        used = np.concatenate([imports, *(space.symbol for space in analysed.copies.spaces)])
        facts_ = (
            link.names,
            link.resolution,
            link.exports,
            link.selection.is_selected,
            analysed.is_live,
            used,
        )
        symbol_table = runner.keep(plan_symbol_table, objects, *facts_, len(described), options)
        parts += symbol_table.parts
        if len(outputs.sections) + len(parts) + 8 >= elf.SHN_LORESERVE:
            size = 4 * len(symbol_table.symbols.records)
            parts.append(whole_section(".symtab_shndx", elf.SHT_SYMTAB_SHNDX, 0, 4, size, entsize=4, link=".symtab"))
    return Planned(
        outputs,
        parts,
        stand_ins,
        got,
        plt,
        frames,
        dynamic_symbols,
        symbol_table,
        described,
        relative,
        others,
        is_packed,
    )


def settle(link: Resolved, analysed: Analysed, planned: Planned, runner: Runner) -> Placed:
    """Lay out the image until the sizes that depend on addresses stop growing. Usually once is enough."""
    sizes = link.objects.sections.size
    has_islands = link.linking.thunks or link.linking.errata
    islands = plan_islands(planned.outputs, sizes, link) if has_islands else None
    relative, others, is_packed = planned.relative_count, planned.other_count, planned.is_packed
    room = (0, 0) if is_packed else (relative, 0)  # relative relocations in .rela.dyn; words in .relr.dyn
    while True:
        gaps = (islands.anchors, islands.gaps()) if islands else (_NO_ROWS, _NO_ROWS)
        packed = runner.run(pack, planned.outputs, sizes, *gaps)
        parts = [
            *planned.parts,
            *_relocation_parts(room[0] + others, room[1]),
            *([islands.last_part()] if islands else []),
        ]
        entries = []
        if planned.dynamic_symbols:
            present = {output.name for output, size in zip(planned.outputs.sections, packed.size, strict=True) if size}
            present.update(part.section for part in parts if part.size)
            entries = dynamic.plan_entries(
                link, analysed, planned.dynamic_symbols, planned.plt, present, relative * (not is_packed)
            )
            parts.append(dynamic.dynamic_part(entries))
        layout = runner.run(
            place, planned.outputs, packed, parts, planned.stand_ins, len(sizes), link.options, link.linking
        )
        layout.address[link.kept.lost_twin] = layout.address[link.kept.kept_twin]
        values = runner.run(compute_values, link, analysed, planned.plt, layout)
        grown, shores, thunks = islands, None, None
        if islands:
            shores = islands.shores(planned.outputs, sizes, layout)
            thunks = runner.run(find_thunks, shores, planned.plt.is_guarded, link, analysed, layout, values)
            grown = islands.with_room(
                thunks.island_bytes() if thunks else 0, detour_bytes(shores, link, analysed, layout)
            )
        needed = _packed_sizes(link, analysed, planned, layout) if is_packed else room
        if grown is islands and needed[0] <= room[0] and needed[1] <= room[1]:
            return Placed(layout, values, entries, islands, shores, thunks)
        islands, room = grown, (max(needed[0], room[0]), max(needed[1], room[1]))


def holder_places(analysed: Analysed, number: int, frames: FramePlan, layout: Layout) -> tuple[Ints, Ints]:
    """Return the address and the file offset of everything that holds a batch's relocations."""
    unit = analysed.units[number]
    address, offset = layout.address[unit.span.sections], layout.offset[unit.span.sections]
    if not len(unit.frames.cie):
        return address, offset
    spot, records = layout.parts[".eh_frame"], frames.record_offsets[number]
    return np.concatenate([address, spot.address + records]), np.concatenate([offset, spot.offset + records])


def _interpreter(link: Resolved, outputs: Outputs) -> list[Part]:
    path = link.options.interpreter
    path = link.linking.interpreter if path is None else path
    if not path or link.mode.is_shared or any(output.name == b".interp" for output in outputs.sections):
        return []
    return [whole_section(".interp", elf.SHT_PROGBITS, READ_ONLY, 1, encode_name(path) + b"\0")]


def _dynamic_relocation_counts(link: Resolved, analysed: Analysed, got: GotPlan) -> tuple[int, int]:
    relative, others = got.relocation_count(link.linking.dynamic.relative)
    for unit in analysed.units:
        for fixups in unit.scanned.fixups:
            relative += len(fixups.holder) * (fixups.kind == link.kinds.relative)
            others += len(fixups.holder) * (fixups.kind in link.kinds.symbolic.values())
    return relative, others + len(analysed.copies.relocated)


def _relocation_parts(record_count: int, word_count: int) -> list[Part]:
    records = whole_section(
        ".rela.dyn",
        elf.SHT_RELA,
        READ_ONLY,
        8,
        record_count * RELA.itemsize,
        entsize=RELA.itemsize,
        link=".dynsym",
    )
    words = whole_section(".relr.dyn", elf.SHT_RELR, READ_ONLY, 8, 8 * word_count, entsize=8)
    return [part for part in (records, words) if part.size]


def _packed_sizes(link: Resolved, analysed: Analysed, planned: Planned, layout: Layout) -> tuple[int, int]:
    """Return how many relative relocations are at places that RELR cannot name, and its size for the rest."""
    places = [
        layout.parts[".got"].address + 8 * words.slot
        for words in planned.got.words
        if words.relocation == link.linking.dynamic.relative
    ]
    for number, unit in enumerate(analysed.units):
        address = holder_places(analysed, number, planned.frames, layout)[0]
        places += [
            address[fixups.holder] + fixups.offset
            for fixups in unit.scanned.fixups
            if fixups.kind == link.kinds.relative
        ]
    joined = np.concatenate(places)
    is_aligned = joined % 8 == 0
    return len(joined) - int(np.count_nonzero(is_aligned)), len(pack_relative(joined[is_aligned]))

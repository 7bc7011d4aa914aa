"""Build the image: input sections, generated sections, headers, and last the build id."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, is_among
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA, SECTION_HEADER
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.layout.detours import write_detours
from objsmith.linker.layout.place import Layout
from objsmith.linker.layout.sections import THUNKS
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.parts import CODE, Contents
from objsmith.linker.output.apply import copy_and_relocate
from objsmith.linker.output.destination import MAX_PADDING, Allocate, in_memory
from objsmith.linker.output.headers import file_size, write_headers
from objsmith.linker.stages.plan import Placed, Planned
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.synthetic import notes
from objsmith.linker.synthetic.dynamic import fill_dynamic
from objsmith.linker.synthetic.eh_frame import write_frames
from objsmith.linker.synthetic.got import fill_got
from objsmith.linker.synthetic.plt import entry_addresses, fill_plt
from objsmith.linker.synthetic.relocations import EMPTY_BITMAP, pack_relative, rela_records
from objsmith.linker.synthetic.symtab import fill_symbols, has_gnu_symbols

_WRITTEN_IN_PLACE = (".eh_frame", THUNKS.decode())


def emit(
    link: Resolved, analysed: Analysed, planned: Planned, placed: Placed, entry: int, runner: Runner, allocate: Allocate
) -> Bytes:
    """Return the output file."""
    layout = placed.layout
    method = link.options.compress_debug
    image = runner.run(_blank_image, link, analysed, layout, allocate if method == "none" else in_memory)
    contents: Contents = {}
    if ".eh_frame" in layout.parts:
        contents |= runner.run(write_frames, image, planned.frames, analysed.units, layout, link.kinds)
    jobs = [(image, number, link, analysed, planned, placed) for number in range(len(analysed.units))]
    applied = runner.run_each(copy_and_relocate, jobs)
    if any(result.faults for result in applied):
        from objsmith.linker.report.relocations import explain_faults

        raise explain_faults(link, analysed, [result.faults for result in applied])
    if placed.thunks and link.linking.thunks:
        placed.thunks.write(image, link.linking.thunks)
    if placed.islands and placed.shores:
        runner.run(write_detours, image, placed.islands, placed.shores, link, analysed, layout)
    records = [records for result in applied for records in result.records]
    contents |= runner.run(_fill_loader_tables, link, analysed, planned, placed, records)
    contents |= runner.run(_fill_symbol_table, link, analysed, planned, placed)
    runner.run(_write_parts, image, layout, contents)
    if method != "none":
        from objsmith.linker.output.compress import compress_debug_sections

        image, layout = runner.run(compress_debug_sections, image, layout, method, allocate)
    runner.run(write_headers, image, layout, link, entry, _uses_gnu_extensions(planned))
    if isinstance(style := link.options.build_id, str):
        identifier, spot = runner.run(notes.build_id, image, style), layout.parts[notes.BUILD_ID]
        image[spot.offset + spot.size - len(identifier) : spot.offset + spot.size] = as_bytes(identifier)
    return image


def _blank_image(link: Resolved, analysed: Analysed, layout: Layout, allocate: Allocate) -> Bytes:
    size, sections = file_size(layout), link.objects.sections
    if size > MAX_PADDING:
        filled = sum(
            spot.size
            for spot in layout.parts.values()
            if spot.section.has_bytes and not spot.section.name.startswith(b".bss")
        )
        filled += sections.size[
            analysed.is_copied & (sections.type != elf.SHT_NOBITS)
        ].sum() + SECTION_HEADER.itemsize * len(layout.sections)
        if size - filled > MAX_PADDING:
            what = f"the output would hold {size - filled:#x} bytes of padding; the limit is {MAX_PADDING:#x}"
            raise LinkError(Diagnostic("", what, "lower the sections' alignments, and keep zero-filled data in .bss"))
    image = allocate(size)
    nop = link.target.nop
    for section in layout.sections:
        if section.flags & CODE == CODE:  # control falls through the gaps in .init and .fini
            image[section.offset :][: section.size - section.size % len(nop)].view(f"<u{len(nop)}")[:] = int.from_bytes(
                nop, "little"
            )
    return image


def _fill_loader_tables(
    link: Resolved, analysed: Analysed, planned: Planned, placed: Placed, records: list[Column]
) -> Contents:
    layout, values, types, symbols = (
        placed.layout,
        placed.values,
        link.linking.dynamic,
        planned.dynamic_symbols,
    )

    def indices(rows: Ints) -> Ints:
        return symbols.indices(rows) if symbols else rows[:0]

    contents = fill_plt(planned.plt, layout, values.own, indices(analysed.slots.plt_imports), types)
    contents[".got"], got_records = fill_got(planned.got, layout, values.address, indices)
    if not symbols:
        return contents
    copied = analysed.copies.relocated
    records = [*records, *got_records, rela_records(values.own[copied], types.copy, indices(copied), 0)]
    contents |= _fill_relocations(_with_ifuncs_last(records, symbols.symbols.records), layout, types.relative)
    contents[".dynamic"] = fill_dynamic(placed.entries, layout, values)
    table = fill_symbols(symbols.symbols, values, layout)[0]
    ifuncs = analysed.slots.plt_ifuncs
    if len(ifuncs):  # one whose address is taken is exported as its PLT entry
        entries = entry_addresses(planned.plt, layout)[planned.plt.import_count :][: len(ifuncs)]
        is_moved = is_among(ifuncs, analysed.slots.canonical) & is_among(ifuncs, symbols.sorted_rows)
        rows = indices(ifuncs[is_moved])
        table["value"][rows], table["size"][rows], table["shndx"][rows] = (
            entries[is_moved],
            0,
            layout.parts.get(".plt.sec", layout.parts[".plt"]).section.index,
        )
    contents[".dynsym"] = table.view(np.uint8)
    return contents


def _with_ifuncs_last(groups: list[Column], symbols: Column) -> list[Column]:
    """Binding a library's own IFUNC runs its resolver, which needs the rest of the library relocated."""
    is_ifunc = symbols["info"] & 15 == elf.STT_GNU_IFUNC
    if not np.count_nonzero(is_ifunc):
        return groups
    return [group[is_ifunc[group["symbol"]] == is_last] for is_last in (False, True) for group in groups]


def _fill_relocations(groups: list[Column], layout: Layout, relative: int) -> Contents:
    """Relative relocations go first, where DT_RELACOUNT lets the loader hurry through them."""
    contents: Contents = {}
    groups = sorted((group for group in groups if len(group)), key=lambda group: group["type"][0] != relative)
    if ".relr.dyn" in layout.parts:
        is_packed = [(group["type"] == relative) & (group["offset"] % 8 == 0) for group in groups]
        words = pack_relative(
            np.concatenate([group["offset"][mask] for group, mask in zip(groups, is_packed, strict=True)]).astype(
                np.int64
            )
        )
        spare = np.full(layout.parts[".relr.dyn"].size // 8 - len(words), EMPTY_BITMAP)
        contents[".relr.dyn"] = np.concatenate([words, spare]).astype("<i8").tobytes()
        groups = [group[~mask] for group, mask in zip(groups, is_packed, strict=True)]
        spare_records = (
            layout.parts[".rela.dyn"].size // RELA.itemsize - sum(map(len, groups))
            if ".rela.dyn" in layout.parts
            else 0
        )
        groups.append(np.zeros(spare_records, RELA))
    if ".rela.dyn" in layout.parts:
        contents[".rela.dyn"] = np.concatenate([group.view(np.uint8) for group in groups])
    return contents


def _fill_symbol_table(link: Resolved, analysed: Analysed, planned: Planned, placed: Placed) -> Contents:
    if not planned.symbol_table:
        return {}
    section_of_key = placed.layout.by_key() if planned.described else {}
    described = [section_of_key[key] for key in planned.described]
    records, extension = fill_symbols(planned.symbol_table.symbols, placed.values, placed.layout, described)
    contents: Contents = {".symtab": records.view(np.uint8), ".symtab_shndx": extension.view(np.uint8)}
    if described:
        from objsmith.linker.output.kept_relocations import fill_kept_relocations

        contents |= fill_kept_relocations(link, analysed, planned, placed, described)
    return contents


def _write_parts(image: Bytes, layout: Layout, contents: Contents) -> None:
    for section in layout.sections:
        for part, start in section.parts:
            if part.type != elf.SHT_NOBITS and part.key not in _WRITTEN_IN_PLACE:
                data = contents[part.key] if part.contents is None else part.contents
                assert len(data) == part.size, f"{part.key} was planned with {part.size} bytes, but has {len(data)}"
                image[section.offset + start : section.offset + start + part.size] = as_bytes(data)


def _uses_gnu_extensions(planned: Planned) -> bool:
    tables = planned.symbol_table, planned.dynamic_symbols
    return any(has_gnu_symbols(table.symbols.records["info"]) for table in tables if table)

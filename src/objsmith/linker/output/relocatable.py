"""`-r`: join objects into one that can be linked again. Relocations are carried over, not applied."""

from typing import Any

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, is_among, lookup, mask_of, stable_order, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.encode import encode as encode_object
from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, RelocationTable, Section
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.stems import EH_FRAME, GNU_COMPRESSED
from objsmith.linker.layout.outputs import is_pair_list, output_name
from objsmith.linker.model.describe import place
from objsmith.linker.output.destination import MAX_PADDING, Allocate, in_memory
from objsmith.linker.output.relocatable_symbols import Homes, SymbolMap, list_symbols
from objsmith.linker.report.checks import stack_executors
from objsmith.linker.sections.contents import copy_sections, inflate, read_section_relocations
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER, choose_frames, split_frames
from objsmith.linker.stages.results import Resolved
from objsmith.linker.synthetic import notes
from objsmith.linker.synthetic.eh_frame import copy_records, plan_frames
from objsmith.linker.synthetic.symtab import has_gnu_symbols
from objsmith.linking.packing import pack_runs
from objsmith.linking.relocate import store

_Columns = tuple[Ints, Ints, Ints, Ints, Ints]  # of relocations: output section, offset, kind, output symbol, addend


def write_relocatable(link: Resolved, properties: dict[int, int], allocate: Allocate) -> tuple[Bytes, Homes]:
    """Return the joined object, and where the input sections went."""
    options = link.options
    sections, homes = _join_sections(link)
    symbols = list_symbols(link, sections, homes)
    columns = [*_section_relocations(link, sections, homes, symbols), *_add_frames(link, sections, homes, symbols)]
    section, offset, kind, symbol, addend = (np.concatenate(column) for column in zip(*columns, strict=True))
    numbers = np.array([reloc.number for reloc in link.kinds.types])
    for group in where(homes.of_group).tolist():
        index = homes.of_group[group]
        sections[index] = sections[index]._replace(info=int(symbols.index[link.objects.groups.symbol[group]]))
    if options.compress_debug != "none":
        sections = [_compressed(item, link) for item in sections]
    is_executable = len(stack_executors(link)) > 0 if options.executable_stack is None else options.executable_stack
    sections.append(Section(".note.GNU-stack", elf.SHT_PROGBITS, elf.SHF_EXECINSTR * is_executable))

    def encode(identifier: object, allocate: Allocate) -> Bytes:
        parts = notes.note_parts(properties, options.replace(build_id=identifier))
        extra = [
            Section(part.key, part.type, part.flags, part.align, part.size, bytes(part.contents or b""))
            for part in parts
        ]
        is_gnu = has_gnu_symbols(symbols.table.info) or any(item.flags & elf.SHF_GNU_RETAIN for item in sections)
        relocations = RelocationTable(section, offset, numbers[kind], symbol, addend)
        osabi = elf.ELFOSABI_GNU if is_gnu else elf.ELFOSABI_NONE
        joined = ObjectFile(link.target.machine, sections + extra, symbols.table, relocations, osabi=osabi)
        pieces = list(encode_object(joined))
        image, end = allocate(sum(map(len, pieces))), 0
        view = image.data
        for piece in pieces:
            view[end : end + len(piece)] = piece
            end += len(piece)
        return image

    style = options.build_id
    return encode(notes.build_id(encode(style, in_memory), style) if isinstance(style, str) else style, allocate), homes


def _join_sections(link: Resolved) -> tuple[list[Section], Homes]:
    """Join sections that are alike in name and kind. Members of groups stay with their group."""
    objects, is_kept = link.objects, link.kept.is_kept
    table, groups = objects.sections, objects.groups
    has_members = mask_of(table.group[is_kept & (table.group != NONE)], len(groups.key))  # -S may take them all
    real_groups = where(link.kept.is_group_kept & has_members & (groups.symbol != NONE))
    of_group = np.zeros(len(groups.key), np.int64)
    of_group[real_groups] = 1 + np.arange(len(real_groups))
    words = (groups.key[real_groups] != NONE).tolist()
    sections = [
        NULL_SECTION,
        *(Section(".group", elf.SHT_GROUP, 0, 4, 4, int(word).to_bytes(4, "little"), 4) for word in words),
    ]

    rows = where(is_kept & (table.stem != EH_FRAME))
    flags = table.flags[rows] & ~elf.SHF_COMPRESSED
    # Pieces keep their alignment when merged, so sections that differ in it stay apart.
    traits = (
        table.type[rows],
        flags,
        table.entsize[rows],
        lookup(of_group, table.group[rows], 0),
        table.link[rows],
    )
    merge_align = table.align[rows] * (flags & elf.SHF_MERGE != 0)
    number_of_key: dict[tuple[Any, ...], int] = {}
    names = [
        output_name(name)[0] if name.startswith(GNU_COMPRESSED) else name
        for name in objects.section_names(rows).tolist()
    ]
    keys = zip(
        names,
        *(column.tolist() for column in (*traits, merge_align)),
        strict=True,
    )
    output = np.array([number_of_key.setdefault(key, len(number_of_key)) for key in keys], np.int64)
    members = rows[stable_order(output)]
    bounds = bounds_of(np.bincount(output, minlength=len(number_of_key)))
    counts, align, size = np.diff(bounds), table.align[members], table.size[members]
    align[bounds[:-1]] = np.maximum.reduceat(align, bounds[:-1])
    start, sizes = pack_runs(size, align, bounds)
    index, offset = np.zeros((2, len(is_kept)), np.int64)
    index[rows], offset[members] = len(sections) + output, start

    has_bytes = table.type[members[bounds[:-1]]] != elf.SHT_NOBITS
    places = bounds_of(sizes * has_bytes)
    if places[-1] - size[has_bytes.repeat(counts)].sum() > MAX_PADDING:
        raise LinkError(
            Diagnostic(
                "",
                f"the output would hold over {MAX_PADDING:#x} bytes of padding",
                "lower the sections' alignments",
            )
        )
    data = _contents(
        link,
        places,
        output,
        rows,
        offset,
        where(has_bytes & (table.flags[members[bounds[:-1]]] & elf.SHF_EXECINSTR != 0)),
    ).data
    shapes = zip(
        number_of_key,
        align[bounds[:-1]].tolist(),
        sizes.tolist(),
        places.tolist(),
        places[1:].tolist(),
        strict=False,
    )
    for (name, kind, flag_bits, entsize, group, linked, _), alignment, total, first, last in shapes:
        link_index = int(index[linked]) if linked != NONE else 0
        sections.append(
            Section(
                decode_name(name),
                kind,
                flag_bits,
                alignment,
                total,
                data[first:last],
                entsize,
                link_index,
                0,
                group,
            )
        )
    frame_rows = where(is_kept & (table.stem == EH_FRAME))
    if len(frame_rows):
        index[frame_rows] = len(sections)
        sections.append(Section(".eh_frame", int(table.type[frame_rows[0]]), elf.SHF_ALLOC, 4))
    lost, twin = link.kept.lost_twin, link.kept.kept_twin
    index[lost], offset[lost] = index[twin], offset[twin]
    return sections, Homes(index, offset, of_group, len(sections) - 1 if len(frame_rows) else 0)


def _contents(link: Resolved, places: Ints, output: Ints, rows: Ints, offset: Ints, code: Ints) -> Bytes:
    """Return the outputs' bytes end to end."""
    inflated = [
        inflate(batch, link.kept.is_kept[span.sections]) for batch, span in zip(link.batches, link.spans, strict=True)
    ]
    data, nop = np.zeros(places[-1], np.uint8), link.target.nop
    for first, last in zip(places[code].tolist(), places[code + 1].tolist(), strict=True):
        data.data[first:last] = (nop * ((last - first) // len(nop) + 1))[: last - first]
    start = np.full(len(offset), NONE)
    start[rows] = np.where(link.objects.sections.type[rows] == elf.SHT_NOBITS, NONE, places[output] + offset[rows])
    for batch, span, contents in zip(link.batches, link.spans, inflated, strict=True):
        own = where(start[span.sections] != NONE)
        copy_sections(data, start[span.sections][own], batch, contents, own)
    return data


def _section_relocations(link: Resolved, sections: list[Section], homes: Homes, symbols: SymbolMap) -> list[_Columns]:
    columns: list[_Columns] = []
    for batch, span in zip(link.batches, link.spans, strict=True):
        table = read_section_relocations(batch, link.kept.is_kept[span.sections], link.kinds)
        holder, symbol = table.holder + span.sections.start, table.symbol + span.symbols.start
        index, addend = symbols.index[symbol], table.addend + symbols.bias[symbol]
        home, offset = homes.index[holder], homes.offset[holder] + table.offset
        for row in where(index == NONE).tolist():  # a reference to discarded code becomes a tombstone
            section = sections[home[row]]
            if section.flags & elf.SHF_ALLOC and not section.name.startswith(".gcc_except_table"):
                where_ = place(link.objects, holder[row], table.offset[row])
                hint = "refer to a COMDAT group from outside by its global symbols only"
                raise LinkError(Diagnostic(where_, "a relocation refers to a discarded section", hint))
            mark = np.array([is_pair_list(encode_name(section.name))], np.int64)
            store(link.kinds.types[table.kind[row]].field, as_bytes(section.data), offset[row : row + 1], mark)
        rows = where(index != NONE)
        columns.append((home[rows], offset[rows], table.kind[rows].astype(np.int64), index[rows], addend[rows]))
    return columns


def _add_frames(link: Resolved, sections: list[Section], homes: Homes, symbols: SymbolMap) -> list[_Columns]:
    """Fill in `.eh_frame`, without the records of discarded functions, and return its relocations."""
    if not homes.frames:
        return []
    tables = []
    for batch, span in zip(link.batches, link.spans, strict=True):
        frames = split_frames(batch, link.kept.is_kept[span.sections], link.kinds)
        tables.append(
            (
                frames,
                choose_frames(frames, link.kept.is_kept[span.sections], link.resolution.definition[span.symbols]),
            )
        )
    plan = plan_frames(tables, None, link.target.unwinding)
    data, found = np.zeros(plan.end, np.uint8), []
    for (frames, live), span, offset_of_record in zip(tables, link.spans, plan.record_offsets, strict=True):
        start = copy_records(data, frames, live, offset_of_record)
        function = frames.function[live.fdes] + span.sections.start
        addend = homes.offset[function] + frames.function_offset[live.fdes]
        found.append(
            (
                start + FUNCTION_POINTER,
                frames.pointer_kind[live.fdes],
                symbols.of_section[homes.index[function]],
                addend,
            )
        )
        others = frames.relocations.take(
            where(is_among(frames.relocations.holder, np.concatenate([live.cies, live.fdes])))
        )
        symbol = others.symbol + span.symbols.start
        index = np.maximum(symbols.index[symbol], 0)
        found.append(
            (
                offset_of_record[others.holder] + others.offset,
                others.kind,
                index,
                others.addend + symbols.bias[symbol],
            )
        )
    sections[homes.frames] = sections[homes.frames]._replace(size=len(data), data=data.data)
    offset, *rest = (np.concatenate(column).astype(np.int64) for column in zip(*found, strict=True))
    rows = np.unique(offset, return_index=True)[1]  # in order, and once for a CIE that batches share
    return [(np.full(len(rows), homes.frames), offset[rows], rest[0][rows], rest[1][rows], rest[2][rows])]


def _compressed(section: Section, link: Resolved) -> Section:
    from objsmith.linker.output.compress import compressed

    method = link.options.compress_debug
    if (
        method == "none"
        or not section.name.startswith(".debug")
        or section.flags & elf.SHF_ALLOC
        or not len(section.data)
    ):
        return section
    name, flags, align, data = compressed(encode_name(section.name), section.flags, section.align, section.data, method)
    return section._replace(name=decode_name(name), flags=flags, align=align, size=len(data), data=data)

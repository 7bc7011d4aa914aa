"""`-r`: join objects into one that can be linked again. Relocations are carried over, not applied."""

from typing import Any

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, is_among, lookup, mask_of, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.compression import compressed
from objsmith.elf.encode import encode as encode_object
from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, RelocationTable, Section
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import replace
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.model.describe import place
from objsmith.linker.model.layout_rules import tombstone, uncompressed_name
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds, kinds_of
from objsmith.linker.model.tables import Batch, Inflated, Objects, Relocations, Span
from objsmith.linker.output.relocatable_symbols import Homes, SymbolMap, list_symbols, place_symbols, wanted_locals
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER, Frames, LiveFrames, choose_frames
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution
from objsmith.linker.synthetic import notes
from objsmith.linker.synthetic.eh_frame import FramePlan, copy_records, plan_frames
from objsmith.linker.synthetic.symtab import has_gnu_symbols
from objsmith.linking.disk.destination import Allocate, check_padding, in_memory
from objsmith.linking.packing import pack_sections
from objsmith.linking.relocate import store

_Columns = tuple[Ints, Ints, Ints, Ints, Ints]  # of relocations: output section, offset, kind, output symbol, addend


def write_relocatable(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_selected: Mask,
    kept: Kept,
    is_live: Mask,
    batches: list[Batch],
    spans: list[Span],
    relocations: list[Relocations],
    frames: list[Frames],
    inflated: list[Inflated],
    properties: dict[int, int],
    options: LinkOptions,
    allocate: Allocate,
) -> tuple[Bytes, tuple[Ints, Ints]]:
    """Return the joined object, and each input section's output section and offset there."""
    target, group = options.target, objects.sections.group
    assert target and target.linking
    kinds = kinds_of(target, target.linking)
    # After garbage collection, a group stays whole or goes whole.
    is_group_dead = mask_of(group[kept.is_kept & ~is_live & (group != NONE)], len(kept.is_group_kept))
    is_kept = is_live & ~lookup(is_group_dead, group, False)
    kept = replace(kept, is_kept=is_kept, is_group_kept=kept.is_group_kept & ~is_group_dead)

    tables = list(zip(spans, frames, strict=True))
    live = [choose_frames(own, is_kept[span.sections], resolution.definition[span.symbols]) for span, own in tables]
    plan = plan_frames(batches, frames, live, None, target.unwinding, ())
    value, relocations = objects.symbols.value.copy(), list(relocations)
    for number, (span, table, labels) in enumerate(zip(spans, relocations, plan.labels, strict=True)):
        if labels:
            rows, offsets = labels.named()
            value[span.symbols][rows] = offsets
            addend = labels.addends(table.holder, table.symbol, table.addend, kinds.code_bias[table.kind])
            relocations[number] = replace(table, addend=addend)
    objects = replace(objects, symbols=replace(objects.symbols, value=value))

    sections, homes = _join_sections(objects, kept, batches, spans, inflated, target.nop)
    places = place_symbols(objects, names, resolution, sections, homes, options, target.linking)
    uses = [*zip(spans, relocations, strict=True), *((span, own.relocations) for span, own in tables)]
    is_wanted = wanted_locals(objects, is_selected, is_kept, uses, options)
    symbols = list_symbols(objects, names, resolution, is_selected, is_wanted, places, sections, homes)
    moved = _move_relocations(objects, spans, relocations, is_kept, sections, homes, symbols, kinds)
    moved += _join_frames(tables, live, plan, sections, homes, symbols) if homes.frames else []
    section, offset, kind, symbol, addend = (np.concatenate(column) for column in zip(*moved, strict=True))
    joined = RelocationTable(section, offset, kinds.numbers[kind], symbol, addend)

    is_executable = options.executable_stack
    is_executable = (
        len(notes.stack_executors(objects.sections, is_selected)) > 0 if is_executable is None else is_executable
    )
    sections = [_compressed(item, options) for item in sections]
    sections.append(Section(".note.GNU-stack", elf.SHT_PROGBITS, elf.SHF_EXECINSTR * is_executable))
    is_gnu = has_gnu_symbols(symbols.table.info) or any(item.flags & elf.SHF_GNU_RETAIN for item in sections)
    osabi = elf.ELFOSABI_GNU if is_gnu else elf.ELFOSABI_NONE

    def encode(build_id: str | bytes | None, allocate: Allocate) -> Bytes:
        chunks = notes.note_chunks(properties, options, build_id)
        extra = [Section(c.key, c.type, c.flags, c.align, c.size, bytes(c.contents or b"")) for c in chunks]
        pieces = list(encode_object(ObjectFile(target.machine, sections + extra, symbols.table, joined, osabi=osabi)))
        image, end = allocate(sum(map(len, pieces))), 0
        view = image.data
        for piece in pieces:
            view[end : end + len(piece)] = piece
            end += len(piece)
        return image

    style = options.build_id
    build_id = notes.build_id(encode(style, in_memory).data, style) if isinstance(style, str) else style
    return encode(build_id, allocate), (homes.index, homes.offset)


def _join_sections(
    objects: Objects, kept: Kept, batches: list[Batch], spans: list[Span], inflated: list[Inflated], nop: bytes
) -> tuple[list[Section], Homes]:
    """Join sections that are alike in name and kind. Members of groups stay with their group."""
    table, groups, is_kept = objects.sections, objects.groups, kept.is_kept
    has_members = mask_of(table.group[is_kept & (table.group != NONE)], len(groups.key))  # -S may take them all
    real_groups = where(kept.is_group_kept & has_members & (groups.symbol != NONE))
    of_group = np.zeros(len(groups.key), np.int64)
    of_group[real_groups] = 1 + np.arange(len(real_groups))
    words = (bytes([is_comdat, 0, 0, 0]) for is_comdat in (groups.key[real_groups] != NONE).tolist())
    sections = [NULL_SECTION, *(Section(".group", elf.SHT_GROUP, 0, 4, 4, word, 4) for word in words)]

    rows = kept.order[(is_kept & (table.stem != EH_FRAME))[kept.order]]
    slots = where(table.link[rows] != NONE)  # SHF_LINK_ORDER: sort them as the sections that they describe
    position = np.zeros(len(is_kept), np.int64)
    position[rows] = np.arange(len(rows))
    rows[slots] = rows[slots[position[table.link[rows[slots]]].argsort(kind="stable")]]
    flags, group = table.flags[rows] & ~elf.SHF_COMPRESSED, lookup(of_group, table.group[rows], 0)
    merge_align = table.align[rows] * (flags & elf.SHF_MERGE != 0)  # merging keeps each piece's alignment
    traits = table.type[rows], flags, table.entsize[rows], group, table.link[rows], merge_align
    names = map(uncompressed_name, objects.section_names(rows).tolist())
    number_of_key: dict[tuple[Any, ...], int] = {}
    keys = zip(names, *(column.tolist() for column in traits), strict=True)
    output = np.array([number_of_key.setdefault(key, len(number_of_key)) for key in keys], np.int64)
    index, offset = np.zeros((2, len(is_kept)), np.int64)
    index[rows] = len(sections) + output
    offset[rows], sizes, aligns = pack_sections(output, table.size[rows], table.align[rows], len(number_of_key))

    has_bytes = table.type[rows] != elf.SHT_NOBITS
    stored = sizes * mask_of(output[has_bytes], len(sizes))
    check_padding(int(stored.sum() - table.size[rows[has_bytes]].sum()))
    data, ends = np.zeros(stored.sum(), np.uint8), stored.cumsum()
    shapes = zip(number_of_key, aligns.tolist(), sizes.tolist(), (ends - stored).tolist(), ends.tolist(), strict=True)
    for (name, kind, bits, entsize, member_of, linked, _), align, size, first, last in shapes:
        contents, link = data.data[first:last], int(index[linked]) if linked != NONE else 0
        if bits & elf.SHF_EXECINSTR:
            contents[:] = (nop * (len(contents) // len(nop) + 1))[: len(contents)]
        sections.append(Section(decode_name(name), kind, bits, align, size, contents, entsize, link, 0, member_of))
    start = np.full(len(offset), NONE)
    start[rows[has_bytes]] = ((ends - stored)[output] + offset[rows])[has_bytes]
    for batch, span, own_inflated in zip(batches, spans, inflated, strict=True):
        own = where(start[span.sections] != NONE)
        copy_sections(data, start[span.sections][own], batch, own_inflated, own)

    if len(frame_rows := where(is_kept & (table.stem == EH_FRAME))):
        index[frame_rows] = len(sections)
        sections.append(Section(".eh_frame", int(table.type[frame_rows[0]]), elf.SHF_ALLOC, 4))
    index[kept.lost_twin], offset[kept.lost_twin] = index[kept.kept_twin], offset[kept.kept_twin]
    return sections, Homes(index, offset, of_group, len(sections) - 1 if len(frame_rows) else 0)


def _move_relocations(
    objects: Objects,
    spans: list[Span],
    relocations: list[Relocations],
    is_kept: Mask,
    sections: list[Section],
    homes: Homes,
    symbols: SymbolMap,
    kinds: Kinds,
) -> list[_Columns]:
    """Express the relocations in the output's sections and symbols. One against discarded code becomes a tombstone."""
    columns: list[_Columns] = []
    for span, table in zip(spans, relocations, strict=True):
        table = table.take(where(is_kept[span.sections][table.holder]))
        holder, symbol = table.holder + span.sections.start, table.symbol + span.symbols.start
        index, addend = symbols.index[symbol], table.addend + symbols.bias[symbol]
        home, offset = homes.index[holder], homes.offset[holder] + table.offset
        for row in where(index == NONE).tolist():
            section, field = sections[home[row]], kinds.types[table.kind[row]].field
            if section.flags & elf.SHF_ALLOC and not section.name.startswith(".gcc_except_table"):
                what, spot = (
                    "a relocation refers to a discarded section",
                    place(objects, holder[row], table.offset[row]),
                )
                hint = "refer to a COMDAT group from outside by its global symbols only"
                raise LinkError(Diagnostic(spot, what, hint, code="discarded-section"))
            store(field, as_bytes(section.data), int(offset[row]), tombstone(encode_name(section.name)))
        rows = where(index != NONE)
        columns.append((home[rows], offset[rows], table.kind[rows].astype(np.int64), index[rows], addend[rows]))
    return columns


def _join_frames(
    tables: list[tuple[Span, Frames]],
    live_frames: list[LiveFrames],
    plan: FramePlan,
    sections: list[Section],
    homes: Homes,
    symbols: SymbolMap,
) -> list[_Columns]:
    """Fill in `.eh_frame`, without the records of discarded functions, and return its relocations."""
    data, found = np.zeros(plan.end, np.uint8), []
    for (span, frames), live, offset_of_record in zip(tables, live_frames, plan.record_offsets, strict=True):
        places = copy_records(data, frames, live, offset_of_record) + FUNCTION_POINTER
        function = frames.function[live.fdes] + span.sections.start
        addend = homes.offset[function] + frames.function_offset[live.fdes]
        found.append((places, frames.pointer_kind[live.fdes], symbols.of_section[homes.index[function]], addend))
        is_live = is_among(frames.relocations.holder, np.concatenate([live.cies, live.fdes]))
        others = frames.relocations.take(where(is_live))
        symbol, places = others.symbol + span.symbols.start, offset_of_record[others.holder] + others.offset
        found.append((places, others.kind, np.maximum(symbols.index[symbol], 0), others.addend + symbols.bias[symbol]))
    sections[homes.frames] = sections[homes.frames]._replace(size=len(data), data=data.data)
    offset, kind, symbol, addend = (np.concatenate(column).astype(np.int64) for column in zip(*found, strict=True))
    rows = np.unique(offset, return_index=True)[1]  # in order, and once for a CIE that batches share
    return [(np.full(len(rows), homes.frames), offset[rows], kind[rows], symbol[rows], addend[rows])]


def _compressed(section: Section, options: LinkOptions) -> Section:
    method, is_debug = options.compress_debug, section.name.startswith(".debug") and not section.flags & elf.SHF_ALLOC
    if method == "none" or not is_debug or not len(section.data):
        return section
    name, flags, align, data = compressed(encode_name(section.name), section.flags, section.align, section.data, method)
    return section._replace(name=decode_name(name), flags=flags, align=align, size=len(data), data=data)

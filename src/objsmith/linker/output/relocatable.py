"""`-r`: join objects into one that can be linked again. Relocations are carried over, not applied."""

from typing import Any

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, lookup, mask_of, stable_order, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf import objectfile
from objsmith.elf.compression import compressed
from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.elf.records import RESERVED_BASE
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, fields_of, replace
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.layout.assignments import evaluate_assignments
from objsmith.linker.model import tables
from objsmith.linker.model.layout import Chunk
from objsmith.linker.model.layout_rules import tombstone, uncompressed_name
from objsmith.linker.model.options import Expression, LinkOptions
from objsmith.linker.model.relocation_types import Kinds, kinds_of
from objsmith.linker.model.tables import Batch, Inflated, Objects, Relocations, Span
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER, PlacedFrames
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic import notes
from objsmith.linker.synthetic.bss import allocate_commons, common_shapes
from objsmith.linker.synthetic.eh_frame import copy_records
from objsmith.linker.synthetic.symtab import has_gnu_symbols, list_names, list_symbols
from objsmith.linking.disk.destination import Allocate, check_padding
from objsmith.linking.packing import pack_runs
from objsmith.linking.relocate import store

_OFFSET_BITS = 44  # there are no addresses, so expressions see `section index << _OFFSET_BITS | offset`

_Homes = tuple[Ints, Ints, Ints]  # by input symbol: its section, value and size in the output


class Part(Frozen):
    """What one batch of input files gives to the output."""

    input: Batch
    span: Span
    inflated: Inflated
    relocations: Relocations
    frames: PlacedFrames


class Joined(Frozen):
    """The output's sections so far, and where the inputs went. An index of 0 means nowhere."""

    sections: list[Section]
    is_live: Mask  # by input section, as are the next two
    index: Ints
    offset: Ints
    groups: Ints  # the input groups that stay; their sections come first


def join_sections(
    objects: Objects, kept: Kept, is_live: Mask, parts: list[Part], frames_size: int, nop: bytes
) -> Joined:
    """Join sections that are alike in name and kind. Members of groups stay with their group."""
    table, groups = objects.sections, objects.groups
    stay = where(mask_of(table.group[is_live & (table.group != NONE)], len(groups.key)) & (groups.symbol != NONE))
    of_group = np.zeros(len(groups.key), np.int64)
    of_group[stay] = 1 + np.arange(len(stay))
    words = (bytes([is_comdat, 0, 0, 0]) for is_comdat in (groups.key[stay] != NONE).tolist())
    sections = [NULL_SECTION, *(Section(".group", elf.SHT_GROUP, 0, 4, 4, word, 4) for word in words)]

    rows = kept.order[(is_live & (table.stem != EH_FRAME))[kept.order]]
    rows, output, keys = _sort_into_outputs(objects, rows, of_group)
    index, offset = np.zeros((2, len(is_live)), np.int64)
    index[rows] = len(sections) + output
    bounds = bounds_of(np.bincount(output))
    offset[rows], sizes = pack_runs(table.size[rows], table.align[rows], bounds)
    aligns = np.maximum.reduceat(table.align[rows], bounds[:-1])

    # All sections' contents lie end to end in one buffer.
    has_bytes = table.type[rows] != elf.SHT_NOBITS
    stored = sizes * mask_of(output[has_bytes], len(sizes))
    check_padding(int(stored.sum() - table.size[rows[has_bytes]].sum()))
    data, ends = np.zeros(stored.sum(), np.uint8), stored.cumsum()
    shapes = zip(keys, aligns.tolist(), sizes.tolist(), (ends - stored).tolist(), ends.tolist(), strict=True)
    for (name, kind, bits, entsize, member_of, linked, _), align, size, first, last in shapes:
        contents, link = data.data[first:last], int(index[linked]) if linked != NONE else 0
        if bits & elf.SHF_EXECINSTR:
            contents[:] = (nop * (len(contents) // len(nop) + 1))[: len(contents)]
        sections.append(Section(decode_name(name), kind, bits, align, size, contents, entsize, link, 0, member_of))
    start, frames = np.full(len(offset), NONE), np.zeros(frames_size, np.uint8)
    start[rows[has_bytes]] = ((ends - stored)[output] + offset[rows])[has_bytes]
    for part in parts:
        own = where(start[part.span.sections] != NONE)
        copy_sections(data, start[part.span.sections][own], part.input, part.inflated, own)
        copy_records(frames, part.frames)
    if len(rows := where(is_live & (table.stem == EH_FRAME))):
        index[rows] = len(sections)
        sections.append(Section(".eh_frame", int(table.type[rows[0]]), elf.SHF_ALLOC, 4, frames_size, frames.data))
    index[kept.lost_twin], offset[kept.lost_twin] = index[kept.kept_twin], offset[kept.kept_twin]
    return Joined(sections, is_live, index, offset, stay)


def _sort_into_outputs(objects: Objects, rows: Ints, of_group: Ints) -> tuple[Ints, Ints, list[tuple[Any, ...]]]:
    """Return the sections in their new order, each one's output, and what each output's members have in common."""
    table, position = objects.sections, np.zeros(len(objects.sections.file), np.int64)
    position[rows] = np.arange(len(rows))
    slots = where(table.link[rows] != NONE)  # SHF_LINK_ORDER: sort them as the sections that they describe
    rows[slots] = rows[slots[position[table.link[rows[slots]]].argsort(kind="stable")]]
    flags, group = table.flags[rows] & ~elf.SHF_COMPRESSED, lookup(of_group, table.group[rows], 0)
    merge_align = table.align[rows] * (flags & elf.SHF_MERGE != 0)  # merging keeps each piece's alignment
    traits = table.type[rows], flags, table.entsize[rows], group, table.link[rows], merge_align
    names = map(uncompressed_name, objects.section_names(rows).tolist())
    number_of_key: dict[tuple[Any, ...], int] = {}
    keys = zip(names, *(column.tolist() for column in traits), strict=True)
    output = np.array([number_of_key.setdefault(key, len(number_of_key)) for key in keys], np.int64)
    return rows[stable_order(output)], np.sort(output), list(number_of_key)


def gather_relocations(parts: list[Part], is_live: Mask, kinds: Kinds) -> Relocations:
    """Return the live relocations, numbered as in the whole link. Those of `.eh_frame` have their final offsets.

    An FDE describes a section, whatever symbol it names. Sections count as further symbols, after the last.
    """
    others, records = [], []
    for part in parts:
        frames, section, symbol = part.frames, part.span.sections.start, part.span.symbols.start
        own = part.relocations.take(where(is_live[part.span.sections][part.relocations.holder]))
        objects, addend = part.input.objects, own.addend
        if len(frames.labels):
            addend = frames.moved_addends(objects, own.holder, own.symbol, addend, kinds.code_bias[own.kind])
        others.append([section + own.holder, own.offset, own.kind, symbol + own.symbol, addend])
        own, fdes, holder = frames.relocations, frames.fdes, section + frames.section
        offset = frames.offset[own.holder] + own.offset
        records.append([holder[own.holder], offset, own.kind, symbol + own.symbol, own.addend])
        offset, code = frames.offset[fdes] + FUNCTION_POINTER, parts[-1].span.symbols.stop + section + frames.function
        records.append([holder[fdes], offset, frames.pointer_kind[fdes], code[fdes], frames.function_offset[fdes]])
    unwind = Relocations(*map(np.concatenate, zip(*records, strict=True)))
    unwind = unwind.take(np.unique(unwind.offset, return_index=True)[1])  # in order, and once for a shared CIE
    return Relocations(*map(np.concatenate, zip(*others, fields_of(unwind), strict=True)))


def place_symbols(
    objects: Objects, names: Names, resolution: Resolution, parts: list[Part], joined: Joined, options: LinkOptions
) -> _Homes:
    """Return where each input symbol is. Under -d, this appends sections for the common symbols to `joined`."""
    symbols, signatures = objects.symbols, objects.groups.symbol[joined.groups]
    section, size = lookup(joined.index, symbols.section, 0), symbols.size.copy()
    value = symbols.value + lookup(joined.offset, symbols.section, 0)
    for part in parts:
        rows, offsets = part.frames.moved_labels(part.input.objects)
        value[part.span.symbols][rows] = offsets
    section[symbols.section == tables.ABSOLUTE] = objectfile.ABSOLUTE
    # The assembler puts a signature that names no code or data into the group's own section.
    in_group = where(symbols.section[signatures] == tables.NO_CONTENT)
    section[signatures[in_group]] = 1 + in_group
    undefined = resolution.symbol[resolution.origin == Origin.UNDEFINED]
    section[undefined] = value[undefined] = size[undefined] = 0
    if options.define_common:
        for block in allocate_commons(symbols, names, resolution, options.linking.large_flag):
            section[block.symbol], value[block.symbol] = len(joined.sections), block.offset
            size[block.symbol] = block.size
            joined.sections.append(_section_of(block.chunk))
    else:
        commons, common_size, common_align = common_shapes(symbols, names, resolution)
        large = (options.linking.large_common_index or elf.SHN_COMMON) - RESERVED_BASE
        section[commons] = np.where(symbols.section[commons] == tables.LARGE_COMMON, large, objectfile.COMMON)
        value[commons], size[commons] = common_align, common_size

    def address(row: int) -> int:
        return int(section[row]) << _OFFSET_BITS | int(value[row])

    results = evaluate_assignments(symbols, names, resolution, options, None, address)
    for name, assignment in resolution.assignments:
        (number, anchor), row = results[name], resolution.symbol[name]
        is_astray = anchor and not 0 < number >> _OFFSET_BITS <= section.max()
        if is_astray or not _is_offset_from_one_symbol(assignment.value):
            what = f"with -r, '{assignment.name}' can only be a number, or a defined symbol plus a number"
            hint = "make the assignment in the final link"
            raise LinkError(Diagnostic(assignment.where, what, hint, code="bad-assignment"))
        section[row] = number >> _OFFSET_BITS if anchor else objectfile.ABSOLUTE
        value.view(np.uint64)[row] = number % (1 << _OFFSET_BITS) if anchor else number
    return section, value, size


def make_object(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_selected: Mask,
    joined: Joined,
    homes: _Homes,
    relocations: Relocations,
    options: LinkOptions,
) -> ObjectFile:
    """List the symbols, and express the relocations and the groups' signatures in them."""
    symbols, sections, (section, value, size) = objects.symbols, list(joined.sections), homes
    described, signatures = np.arange(1 + len(joined.groups), len(sections)), objects.groups.symbol[joined.groups]
    is_wanted = (symbols.binding == elf.STB_LOCAL) & (symbols.type != elf.STT_SECTION) & (section != 0)
    is_wanted &= is_selected[symbols.file] & lookup(joined.is_live, symbols.section, True)
    if options.discard == "all" or options.strip == "all":  # keep only what a relocation or a group names
        is_wanted &= mask_of(np.append(signatures, relocations.symbol[relocations.symbol < len(value)]), len(value))
    is_collected = (resolution.origin == Origin.OBJECT) & (lookup(section, resolution.symbol, 0) == 0)
    # The names that options only mention are weak symbols of a made-up object, which has no sections.
    is_real = lookup(notes.files_with_sections(objects, is_selected), lookup(symbols.file, resolution.symbol, 0), True)
    is_listed = (resolution.origin != Origin.UNUSED) & ~is_collected & (is_real | (resolution.binding != elf.STB_WEAK))
    chosen, heads = (where(is_wanted), where(is_listed)), np.zeros(1 + len(described), np.int64)
    listed = list_symbols(symbols, resolution, len(described), *chosen)
    table = SymbolTable(
        list_names(objects, names, resolution, is_selected, len(heads), *chosen),
        listed.records["info"],
        listed.records["other"],
        np.concatenate([[0], described, section[listed.rows]]),
        *(np.append(heads, column[listed.rows]) for column in (value, size)),
    )

    # A symbol that is not listed becomes its output section's symbol plus an offset, or NONE if it was discarded.
    symbol_of_section = np.full(len(sections), NONE)
    symbol_of_section[described] = 1 + np.arange(len(described))
    index, bias = lookup(symbol_of_section, section, 0), value.copy()
    index[(symbols.binding == elf.STB_LOCAL) & (symbols.section == tables.UNDEFINED)] = 0
    index[listed.rows], bias[listed.rows] = len(heads) + np.arange(len(listed.rows)), 0
    index = np.append(index[resolution.definition], symbol_of_section[joined.index])
    bias = np.append(bias[resolution.definition], joined.offset)
    for number, signature in enumerate(index[signatures].tolist(), 1):
        sections[number] = sections[number]._replace(info=signature)
    assert options.target
    moved = _move_relocations(objects, joined, relocations, index, bias, kinds_of(options.target, options.linking))

    is_executable = options.executable_stack
    if is_executable is None:
        is_executable = len(notes.stack_executors(objects.sections, is_selected)) > 0
    sections = [_compressed(item, options) for item in sections]
    sections.append(Section(".note.GNU-stack", elf.SHT_PROGBITS, elf.SHF_EXECINSTR * is_executable))
    is_gnu = has_gnu_symbols(table.info) or any(item.flags & elf.SHF_GNU_RETAIN for item in sections)
    return ObjectFile(options.target.machine, sections, table, moved, osabi=elf.ELFOSABI_GNU * is_gnu)


def encode(whole: ObjectFile, properties: dict[int, int], options: LinkOptions, allocate: Allocate) -> Bytes:
    """Add the notes, and return the file. A build id is the hash of the file with zeros in its place."""

    def pieces(build_id: str | bytes | None) -> list[bytes | memoryview]:
        extra = map(_section_of, notes.note_chunks(properties, options, build_id))
        return list(replace(whole, sections=[*whole.sections, *extra]).pieces())

    style = options.build_id
    final = pieces(notes.build_id(b"".join(pieces(style)), style) if isinstance(style, str) else style)
    image, end = allocate(sum(map(len, final))), 0
    view = image.data
    for piece in final:
        view[end : end + len(piece)] = piece
        end += len(piece)
    return image


def _move_relocations(
    objects: Objects, joined: Joined, relocations: Relocations, index: Ints, bias: Ints, kinds: Kinds
) -> RelocationTable:
    """Give each relocation its symbol's `index`, and add its `bias`. One against discarded code becomes a tombstone."""
    is_lost = index[relocations.symbol] == NONE
    for holder, offset, kind, *_ in zip(*fields_of(relocations.take(where(is_lost))), strict=True):
        home, field = joined.sections[joined.index[holder]], kinds.types[kind].field
        if home.flags & elf.SHF_ALLOC and not home.name.startswith(".gcc_except_table"):
            what = "a relocation refers to a discarded section"
            hint = "refer to a COMDAT group from outside by its global symbols only"
            raise LinkError(Diagnostic(objects.place(holder, offset), what, hint, code="discarded-section"))
        store(field, as_bytes(home.data), int(joined.offset[holder] + offset), tombstone(encode_name(home.name)))
    holder, offset, kind, symbol, addend = fields_of(relocations.take(where(~is_lost)))
    offset, addend = offset + joined.offset[holder], addend + bias[symbol]
    return RelocationTable(joined.index[holder], offset, kinds.numbers[kind], index[symbol], addend)


def _section_of(chunk: Chunk) -> Section:
    return Section(chunk.section.decode(), chunk.type, chunk.flags, chunk.align, chunk.size, bytes(chunk.contents or 0))


def _compressed(section: Section, options: LinkOptions) -> Section:
    method, is_debug = options.compress_debug, section.name.startswith(".debug") and not section.flags & elf.SHF_ALLOC
    if method == "none" or not is_debug or not len(section.data):
        return section
    name, flags, align, data = compressed(encode_name(section.name), section.flags, section.align, section.data, method)
    return section._replace(name=decode_name(name), flags=flags, align=align, size=len(data), data=data)


def _is_offset_from_one_symbol(expression: Expression) -> bool:
    def is_constant(part: Expression) -> bool:
        return not part.name and all(map(is_constant, part.operands))

    if expression.operator in ("+", "-") and is_constant(expression.operands[1]):
        return _is_offset_from_one_symbol(expression.operands[0])
    return expression.operator == "symbol" or is_constant(expression)

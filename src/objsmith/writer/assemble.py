"""From a draft to an assembled object: expand the references, read the code, and add the unwind and line tables."""

from functools import lru_cache

import numpy as np

from objsmith.columns.arrays import NONE, Bytes
from objsmith.dwarf.frame_encoder import TABLE_ALIGN, EncodedFrames, encode_frame_columns
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import Section
from objsmith.targets.model import Target
from objsmith.writer import windows
from objsmith.writer.arguments import binding_of
from objsmith.writer.assembled import Assembled, encoded_names
from objsmith.writer.draft import Draft
from objsmith.writer.elf_finisher import finish_elf
from objsmith.writer.expand import expand_references
from objsmith.writer.frames import Frames, settle_frames
from objsmith.writer.layout import Layout

_MOST_REMEMBERED_ROWS = 32


def assemble(draft: Draft) -> Assembled:
    """Return the object so far. Raise `UsageError` if a reference or an unwind row contradicts the code."""
    layout = Layout(draft)
    if draft.is_coff:
        from objsmith.writer.coff_finisher import finish_coff
        from objsmith.writer.coff_limits import refuse_unsupported
        from objsmith.writer.function_table import add_function_table

        refuse_unsupported(layout)
    references = None
    if draft.references:
        references = expand_references(layout, windows.through_pointers(layout) if draft.is_coff else None)
    frames = settle_frames(layout, references)
    if draft.sizeless:
        from objsmith.writer.sizeless import settle_sizeless

        frames.reason_of_function.update(settle_sizeless(layout, references))
    function_table = add_function_table(layout, references, frames) if draft.is_coff else 0
    if len(frames.function) and not draft.is_coff:
        _add_eh_frame(layout, frames)
    if draft.lined:
        _add_lines(layout)
    return Assembled(
        draft.target,
        windows.renamed(layout.sections) if draft.is_coff else layout.sections,
        layout.section_symbols,
        layout.names,
        layout.section,
        layout.value,
        layout.size,
        layout.attributes,
        layout.defined,
        layout.undefined,
        layout.relocations(),
        {layout.names[function]: reason for function, reason in frames.reason_of_function.items()},
        finish_coff if draft.is_coff else finish_elf,
        draft.declared,
        layout.separate_sections,
        function_table,
    )


def _add_eh_frame(layout: Layout, frames: Frames) -> None:
    function, lsda = frames.function, None
    columns = layout.size.take(function), frames.row_count, frames.offset, frames.op
    if given := layout.draft.handlers:
        handlers = np.zeros((len(layout.names), 3), np.int64)
        handlers[list(given)] = list(given.values())
        personality, lsda, is_signal = handlers[function].T
        table = encode_frame_columns(
            layout.target,
            *columns,
            personality=np.where(personality, personality, NONE),
            has_lsda=lsda != 0,
            is_signal=is_signal != 0,
        )
    elif len(function) == 1 and len(frames.op) <= _MOST_REMEMBERED_ROWS:
        table = _remembered_table(layout.target, *[column.astype(np.int64, copy=False).tobytes() for column in columns])
    else:
        table = encode_frame_columns(layout.target, *columns)
    index = layout.add_sections([_table(".eh_frame", table.data, elf.SHF_ALLOC, TABLE_ALIGN)])
    offset, (symbol, addend) = table.function_field, layout.by_section(function)
    if lsda is not None:
        offset = np.concatenate([offset, table.personality_field, table.lsda_field])
        symbol = np.concatenate([symbol, table.personality, lsda[lsda != 0]])
        addend = np.concatenate([addend, np.zeros(len(offset) - len(addend), np.int64)])
        order = offset.argsort()
        offset, symbol, addend = offset[order], symbol[order], addend[order]
    layout.relocate(index, offset, layout.target.unwinding.pointer_type.number, symbol, addend)


@lru_cache(maxsize=4096)
def _remembered_table(target: Target, *columns: bytes) -> EncodedFrames:
    """A JIT writes one small function at a time, and few differ in both size and frame."""
    return encode_frame_columns(target, *[np.frombuffer(column, np.int64) for column in columns])


def _add_lines(layout: Layout) -> None:
    from objsmith.dwarf.line_encoder import encode_lines  # most objects have no lines

    draft = layout.draft
    (function,) = draft.lined.columns()
    tables = encode_lines(
        draft.line_rows(),
        encoded_names(layout.names, function),
        layout.section[function],
        layout.value[function],
        layout.size[function],
        binding_of(layout.attributes[function]) != elf.STB_LOCAL,
        draft.directory,
    )
    first = layout.add_sections([_table(table.name, table.data, 0, 1) for table in tables])
    id_of_name = dict(zip((table.name for table in tables), layout.section_symbols[first:], strict=True))
    types = layout.target.unwinding.absolute_types
    for index, table in enumerate(tables, first):
        if table.links:
            offset, symbol, addend = np.array([(field, id_of_name[name], add) for field, name, add in table.links]).T
            layout.relocate(index, offset, types[4].number, symbol, addend)
        places = layout.by_section(function[table.address_function])
        layout.relocate(index, table.address_field, types[8].number, *places)


def _table(name: str, data: Bytes, flags: int, align: int) -> Section:
    return Section(name, elf.SHT_PROGBITS, flags, align, len(data), data.data)

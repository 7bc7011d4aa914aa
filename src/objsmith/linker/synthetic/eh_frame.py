"""The output's `.eh_frame`: shared CIEs, the live FDEs, a terminator; and its search table, `.eh_frame_hdr`."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from objsmith.binary import align_up, sleb128, uleb128
from objsmith.columns.arrays import Bytes, Ints, bounds_of, group_rows
from objsmith.columns.buffers import at_every_byte, copy_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table, fields_of
from objsmith.linker.model.layout import READ_ONLY, Chunk, Contents, Layout
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.sections.unwind_records import CIE_POINTER, FUNCTION_POINTER, LiveFrames, PlacedFrames
from objsmith.linking.relocate import field_values, misfits, store
from objsmith.linking.size_classes import size_class
from objsmith.targets.model import Unwinding

_PCREL_SDATA4, _UDATA4, _DATAREL_SDATA4 = 0x1B, 0x03, 0x3B  # DW_EH_PE_ encodings; a link does not import dwarf/
_HEADER_START = bytes([1, _PCREL_SDATA4, _UDATA4, _DATAREL_SDATA4])
_HEADER_SIZE, _TERMINATOR_SIZE = 12, 4
_END = "end of .eh_frame"  # the chunk that holds the PLT's records and the terminator


class FramePlan(Table):
    """Where records go in the section."""

    batches: list[PlacedFrames]
    end: int  # of the inputs' records
    plt_records: bytes  # they come next: an FDE for the PLT, after its CIE if that is new
    plt_fde: int


def plan_frames(
    tables: list[LiveFrames], plt_rules: bytes | None, unwinding: Unwinding, steps: Sequence[int]
) -> FramePlan:
    """Put each distinct CIE first, since an FDE can only point backwards.

    In an incremental link `steps` are not 0. Each batch then has CIEs of its own, and room after its records.
    """
    offsets, is_incremental = [np.zeros(len(frames.cie), np.int64) for frames in tables], any(steps)
    batches, end, bounds = list(zip(tables, offsets, steps, strict=True)), 0, []
    for group in [[batch] for batch in batches] if is_incremental else [batches]:
        offset_of_cie: dict[object, int] = {}
        start = end
        for frames, offset, _ in group:
            for record, key in zip(frames.cies.tolist(), frames.cie_keys, strict=True):
                if key not in offset_of_cie:
                    offset_of_cie[key], end = end, end + align_up(int(frames.size[record]), 4)
                offset[record] = offset_of_cie[key]
        for frames, offset, step in group:
            edges = bounds_of(frames.size[frames.fdes] + 3 & ~3) + end
            offset[frames.fdes], end = edges[:-1], int(edges[-1])
            if step and end > start:
                end = start + size_class(end - start, step)
            bounds.append((start if step else int(edges[0]), end))
    plt_records, fde_offset = b"", 0
    if plt_rules:
        factors = uleb128(unwinding.code_factor) + sleb128(unwinding.data_factor) + bytes([unwinding.return_column])
        cie = _record(bytes(4) + b"\1zR\0" + factors + bytes([1, _PCREL_SDATA4]) + unwinding.entry_state)
        cie_offset = offset_of_cie.get((cie[4:],), end)
        fde_offset = end + len(cie) * (cie_offset == end)
        fde = _record((fde_offset + CIE_POINTER - cie_offset).to_bytes(4, "little") + bytes(9) + plt_rules)
        plt_records = cie[: fde_offset - end] + fde
    places = zip(tables, offsets, bounds, repeat(end + len(plt_records)))
    placed = [PlacedFrames(*fields_of(frames), *rest) for frames, *rest in places]
    return FramePlan(placed, end, plt_records, fde_offset)


def frame_chunks(plan: FramePlan, has_header: bool) -> list[Chunk]:
    """Size the two sections."""
    end = Chunk(_END, b".eh_frame", elf.SHT_PROGBITS, READ_ONLY, 4, len(plan.plt_records) + _TERMINATOR_SIZE)
    count = sum(len(frames.fdes) for frames in plan.batches) + bool(plan.plt_records)
    header = Chunk.whole(".eh_frame_hdr", elf.SHT_PROGBITS, READ_ONLY, 4, _HEADER_SIZE + 8 * count)
    return [Chunk.whole(".eh_frame", elf.SHT_PROGBITS, READ_ONLY, 8, plan.end), end, *[header] * has_header]


def copy_records(out: Bytes, frames: PlacedFrames) -> Ints:
    """Copy a batch's live records and link each FDE to its CIE. Return the FDEs' offsets."""
    words = at_every_byte(out, "<u4")
    rows = np.concatenate([frames.cies, frames.fdes])
    size, start = frames.size[rows], frames.offset[rows]
    copy_ranges(out, start, frames.data, frames.start[rows], size)
    words[start] = (size + 3 & ~3) - 4
    fde_start: Ints = start[len(frames.cies) :]
    words[fde_start + CIE_POINTER] = fde_start + CIE_POINTER - start[frames.cie_of_fde]
    return fde_start


def write_records(image: Bytes, batch: ScannedBatch, layout: Layout, kinds: Kinds) -> None:
    """Write a batch's records, but for personality and LSDA pointers, which are ordinary relocations."""
    frames, fdes = batch.frames, batch.frames.fdes
    if not len(fdes):
        return
    table, function = layout.chunks[".eh_frame"], _function_addresses(batch, layout)
    out = image[table.offset : table.offset + table.size]
    start = copy_records(out, frames)
    # The last FDE covers any room that follows it: zeros are DW_CFA_nop.
    at_every_byte(out, "<u4")[start[-1]] = frames.bounds[1] - start[-1] - 4
    for kind, items in group_rows(frames.pointer_kind[fdes]):
        pointer, offsets = kinds.types[kind], start[items] + FUNCTION_POINTER
        values = field_values(pointer, function[items], table.address + offsets)
        for item in items[misfits(pointer, values)][:1].tolist():
            code = batch.input.objects.place(frames.function[fdes[item]])
            raise _out_of_reach(code, int(function[item]), table.address)
        store(pointer.field, out, offsets, values)


def fill_frames(plan: FramePlan, batches: list[ScannedBatch], layout: Layout) -> Contents:
    """Return what follows the inputs' records, and the search table."""
    if _END not in layout.chunks:
        return {}
    address, end = layout.chunks[".eh_frame"].address, bytearray(plan.plt_records + bytes(_TERMINATOR_SIZE))
    functions = [_function_addresses(batch, layout) for batch in batches]
    records = [frames.offset.take(frames.fdes) for frames in plan.batches]
    if plan.plt_records:
        plt, field = layout.chunks[".plt"], plan.plt_fde + FUNCTION_POINTER
        fields = np.array([plt.address - (address + field), plt.size])
        if fields[0] != fields.astype(np.int32)[0]:
            raise _out_of_reach(".plt", plt.address, address)
        end[field - plan.end : field - plan.end + 8] = fields.astype("<i4").tobytes()
        functions.append(np.array([plt.address]))
        records.append(np.array([plan.plt_fde]))
    contents: Contents = {_END: bytes(end)}
    if ".eh_frame_hdr" in layout.chunks:
        table = np.concatenate(functions), address + np.concatenate(records)
        contents[".eh_frame_hdr"] = _search_table(*table, address, layout)
    return contents


def _function_addresses(batch: ScannedBatch, layout: Layout) -> Ints:
    frames, fdes = batch.frames, batch.frames.fdes
    return layout.address[batch.span.sections].take(frames.function.take(fdes)) + frames.function_offset.take(fdes)


def _search_table(functions: Ints, records: Ints, frames_address: int, layout: Layout) -> bytes:
    base = layout.chunks[".eh_frame_hdr"].address
    distances, record_distances = functions - base, records - base
    is_too_far = (distances.astype(np.int32) != distances) | (record_distances.astype(np.int32) != record_distances)
    for function in functions[is_too_far][:1].tolist():
        raise _out_of_reach(".eh_frame_hdr", function, base)
    # Each entry is one 64-bit number with the function in its high half, which sorts fast.
    entries = distances << 32 | record_distances & 0xFFFFFFFF
    entries.sort()
    head = np.array([frames_address - base - 4, len(functions)], "<i4")
    return _HEADER_START + head.tobytes() + (entries << 32 | entries >> 32 & 0xFFFFFFFF).astype("<i8").tobytes()


def _record(body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return len(body).to_bytes(4, "little") + body


def _out_of_reach(where: str, function: int, table: int) -> LinkError:
    what = f"code at {function:#x} is over 2 GiB from the unwind tables at {table:#x}"
    hint = "move the sections closer, or compile that code without unwind tables"
    return LinkError(Diagnostic(where, what, hint, code="out-of-reach"))

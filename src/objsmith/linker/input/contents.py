"""Read what a batch's kept sections hold: relocations, and the bytes of compressed ones."""

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, where
from objsmith.columns.buffers import as_bytes, copy_ranges
from objsmith.elf import constants as elf
from objsmith.elf import entries
from objsmith.errors import Diagnostic, FormatError
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.model.relocation_types import UNKNOWN, Kinds
from objsmith.linker.model.tables import Batch, Inflated, Relocations


def read_relocations(batch: Batch, rows: Ints, kinds: Kinds) -> Relocations:
    """Read and validate the relocations of some sections, which must be in rising order."""
    objects = batch.objects
    rows = rows[objects.sections.reloc_count[rows] > 0]
    counts = objects.sections.reloc_count[rows].astype(np.int64)
    file = objects.sections.file[rows]
    first = batch.symbol_bounds[file]
    symbol_counts, sizes = batch.symbol_bounds[file + 1] - first, objects.sections.size[rows]
    tables = entries.RelocationTables(batch.reloc_position[rows], counts, symbol_counts, sizes)
    field_sizes = np.append(kinds.field_size, 0).take(kinds.of_number, mode="clip")
    offset, number, symbol, addend = entries.read_relocations(
        batch.buffer.data, tables, field_sizes, lambda table, at: objects.place(rows[table], at)
    )
    holder, kind = rows.astype(np.int32).repeat(counts), kinds.of_number.take(number, mode="clip")
    if kind.max(initial=0) == UNKNOWN:
        row, hint = kind.argmax(), "it may come from a newer ABI: link with GNU ld, or compile without that feature"
        what = f"unknown relocation type {number[row]}"
        raise FormatError(Diagnostic(objects.place(holder[row], offset[row]), what, hint))
    symbol += first.repeat(counts)
    return Relocations(holder, offset.astype(np.int64), kind, symbol.astype(np.int32), addend.copy())


def read_section_relocations(batch: Batch, is_kept: Mask, kinds: Kinds) -> Relocations:
    """Read the relocations of all kept sections but the unwind tables."""
    return read_relocations(batch, where(is_kept & (batch.objects.sections.stem != EH_FRAME)), kinds)


def inflate(batch: Batch, is_kept: Mask) -> Inflated:
    """Decompress the kept sections that are compressed."""
    rows = where(is_kept & (batch.objects.sections.flags & elf.SHF_COMPRESSED != 0))
    if not len(rows):
        return {}
    from objsmith.elf.compression import decompress

    data, starts, ends = batch.buffer.data.data, batch.position, batch.position + batch.stored_size
    return {row: decompress(data[starts[row] : ends[row]], batch.objects.place(row)) for row in rows.tolist()}


def copy_sections(out: Bytes, starts: Ints, batch: Batch, inflated: Inflated, rows: Ints) -> None:
    """Copy the contents of the sections `rows`, none of them SHT_NOBITS, to `starts`."""
    sections = batch.objects.sections
    if inflated:
        is_packed = sections.flags[rows] & elf.SHF_COMPRESSED != 0
        for start, row in zip(starts[is_packed].tolist(), rows[is_packed].tolist(), strict=True):
            out[start : start + len(inflated[row])] = as_bytes(inflated[row])
        starts, rows = starts[~is_packed], rows[~is_packed]
    copy_ranges(out, starts, batch.buffer.data, batch.position[rows], sections.size[rows])

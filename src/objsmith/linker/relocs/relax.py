"""Relaxation: cheaper instructions where the linker knows more than the compiler did."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, group_rows, is_among, mask_of, where
from objsmith.columns.buffers import as_bytes, at_every_byte
from objsmith.frozen import Frozen, replace
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Relocations
from objsmith.linking.relocate import move_bits
from objsmith.targets.linker_abi import Rewrite

_SHORTCUT_COUNT = 8


class Edit(Frozen):
    """New instructions for some places."""

    holder: Ints
    offset: Ints
    code: Bytes  # one row a place


def relax(
    batch: Batch, relocations: Relocations, rows: Ints, shortcut: Column, kinds: Kinds
) -> tuple[Relocations, list[Edit], Ints]:
    """Rewrite those of `rows` whose code is as expected.

    Return the new relocations, the edits, and the rows of the `__tls_get_addr` calls that the new code replaces.
    """
    chosen, rewrites = np.full(len(rows), NONE), kinds.linking.rewrites
    for key, items in group_rows(relocations.kind[rows] * np.uint16(_SHORTCUT_COUNT) + shortcut):
        reloc = kinds.types[key // _SHORTCUT_COUNT]
        for number, rewrite in enumerate(rewrites):
            if rewrite.type is reloc and rewrite.shortcut == key % _SHORTCUT_COUNT and len(items):
                fits = _fits(batch, relocations, rows[items], rewrite)
                chosen[items[fits]] = number
                items = items[~fits]
    _undo_broken_sequences(relocations, rows, chosen, kinds)
    removed_calls = rows[np.array([*(rewrite.call_distance > 0 for rewrite in rewrites), False])[chosen]] + 1
    if len(removed_calls):
        chosen[mask_of(removed_calls, len(relocations.kind))[rows]] = NONE

    kind, offset, addend = relocations.kind.copy(), relocations.offset.copy(), relocations.addend.copy()
    edits = []
    done = where(chosen != NONE)
    for number, items in group_rows(chosen[done]):
        rewrite, changed = rewrites[number], rows[done[items]]
        holder, start = relocations.holder[changed], offset[changed] + rewrite.pattern.start
        edits.append(Edit(holder, start, _new_code(batch.buffer.data, batch.position[holder] + start, rewrite)))
        kind[changed], addend[changed] = kinds.of_rewrite[number], rewrite.new_addend
        offset[changed] += rewrite.field_shift
    return replace(relocations, kind=kind, offset=offset, addend=addend), edits, removed_calls


def _fits(batch: Batch, relocations: Relocations, rows: Ints, rewrite: Rewrite) -> Mask:
    data, holder, offset = batch.buffer.data, relocations.holder[rows], relocations.offset[rows]
    low = batch.position[holder]
    high = low + batch.stored_size[holder]
    fits: Mask = rewrite.pattern.matches(data, low + offset, low, high) & (relocations.addend[rows] == rewrite.addend)
    if rewrite.call_distance:
        call = np.minimum(rows + 1, len(relocations.holder) - 1)
        fits &= (relocations.holder[call] == holder) & (relocations.offset[call] == offset + rewrite.call_distance)
    if equal_bits := rewrite.equal_bits:
        word = at_every_byte(data, "<u4")[(low + offset)[fits]]
        fits[where(fits)] = (word >> equal_bits.low ^ word >> equal_bits.to) & ((1 << equal_bits.count) - 1) == 0
    return fits


def _undo_broken_sequences(relocations: Relocations, rows: Ints, chosen: Ints, kinds: Kinds) -> None:
    """The steps of a sequence can be far apart, so a symbol's steps are rewritten all or none."""
    is_step = np.array([*(rewrite.is_step for rewrite in kinds.linking.rewrites), False])
    if np.count_nonzero(is_left := chosen == NONE) and len(steps := where(is_step[chosen])):
        operand = np.array([reloc.operand for reloc in kinds.types])[relocations.kind[rows]]
        sequence = operand << 32 | relocations.symbol[rows]
        chosen[steps[is_among(sequence[steps], sequence[is_left])]] = NONE


def _new_code(data: Bytes, starts: Ints, rewrite: Rewrite) -> Bytes:
    code = as_bytes(bytearray(rewrite.code.ljust(4, b"\0") * len(starts))).reshape(len(starts), -1)
    if rewrite.copied_bits:
        heads = np.ndarray(len(starts), "<u4", code, 0, code.strides[:1])
        old = at_every_byte(data, "<u4")[starts].astype(np.int64)
        heads[:] = move_bits(rewrite.copied_bits, old, heads.astype(np.int64))
    return code[:, : len(rewrite.code)].copy()

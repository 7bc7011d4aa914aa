"""The image of an incremental link. A session keeps it, and rewrites only what differs from the last link.

An image is a background, no-ops among code and zeros elsewhere, with things on it that do not overlap: input
sections, each batch's unwind records, and generated blocks. A relink erases the things that have changed or moved,
writes them anew, and in the others stores only the relocated values that differ. A first link is the same with
nothing to keep. Every write marks its pages, so that only those are hashed and written to the file.
"""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, where
from objsmith.columns.buffers import as_bytes, at_every_byte, copy_ranges
from objsmith.files import write_bytes
from objsmith.frozen import Frozen
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.layout.islands import Islands
from objsmith.linker.model.layout import Block, Layout
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.output.image import Canvas, blank_image, block_extents, file_size
from objsmith.linker.relocs.apply import Evaluated, Targets, evaluate, write_edits
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.synthetic.eh_frame import write_records
from objsmith.linker.synthetic.notes import build_id, build_id_block
from objsmith.linking.disk.destination import OutputReader, in_memory
from objsmith.linking.disk.pages import PAGE, ChangedPages
from objsmith.linking.disk.spare import Publisher, can_have_spare
from objsmith.linking.relocate import store
from objsmith.targets.relocations import Base, Operand, RelocType

_Extent = tuple[int, int]  # a file offset and a size


class _Placed(Frozen):
    """Where a batch is in the image."""

    batch: ScannedBatch
    address: Ints  # by holder of relocations
    offset: Ints
    records: _Extent  # its share of `.eh_frame`
    is_stale: Mask  # by holder: it is new or has moved, so it must be written

    def has_records_among(self, holders: Mask) -> bool:
        """Tell whether the unwind records are flagged. They are the last holders, and are written all or none."""
        return bool(len(self.batch.frames.cie) and holders[-1])

    def extents(self, holders: Mask) -> tuple[Ints, Ints]:
        """Return the file offsets and the sizes of some holders."""
        rows = self.batch.copied[holders[self.batch.copied]]
        offset, size = self.records if self.has_records_among(holders) else (0, 0)
        return np.append(self.offset[rows], offset), np.append(self.batch.input.objects.sections.size[rows], size)


class _Relocated(Frozen):
    """The values in a batch's relocated fields, and what they were computed from."""

    symbols: tuple[Column, ...]  # by symbol: address, callee and class
    uses_thunks: bool
    groups: list[Evaluated]


class PatchedCanvas(Canvas):
    """A canvas that remembers what is on it."""

    def __init__(self) -> None:
        super().__init__(in_memory)
        self._pages, self._publisher = ChangedPages(), Publisher()
        self._buffer = in_memory(0)  # the image, and zeros for it to grow into
        self._is_whole = False  # False while the image may disagree with the fields below
        self._code: tuple[bytes, list[_Extent]] = b"", []  # the no-op, and where it is the background
        self._placed: dict[object, _Placed] = {}  # by batch key
        self._relocated: dict[object, _Relocated] = {}
        self._blocks: dict[int, tuple[int, object]] = {}  # by offset: size, and contents once they are written
        self._islands: list[_Extent] = []
        self._moved_code: tuple[Ints, Column] | None = None

    def prepare(
        self, layout: Layout, batches: dict[object, ScannedBatch], islands: Islands | None, fillers: list[Block],
        nop: bytes, options: LinkOptions,
    ) -> Bytes:  # fmt: skip
        """Erase all that cannot stay where it is."""
        size = file_size(layout)
        code = nop, [(section.offset, section.size + section.slack) for section in layout.code_sections()]
        if not self._is_whole or code != self._code or size > len(self._buffer):
            self._start_over(layout, list(batches.values()), code)
        self._is_whole = False
        if self._moved_code:
            offsets, instructions = self._moved_code
            at_every_byte(self._buffer, instructions.dtype)[offsets] = instructions
            self._pages.mark_fields(offsets, instructions.itemsize)
        old_islands, self._islands, self._moved_code = self._islands, islands.extents(layout) if islands else [], None
        uncovered = self._replace_blocks([*block_extents(layout), *((offset, len(data)) for offset, data in fillers)])
        extents = np.array([*old_islands, *uncovered], np.int64).reshape(-1, 2)
        stale = [(extents[:, 0], extents[:, 1]), *self._replace_batches(batches, layout)]
        self._erase(*map(np.concatenate, zip(*stale, strict=True)))
        for extent in self._islands:
            self._pages.mark_range(*extent)
        self._pages.resize(size)
        self.image = self._buffer[:size]
        return self.image

    def copy_and_relocate(self, key: object, batch: ScannedBatch, targets: Targets, kinds: Kinds) -> list[Evaluated]:
        """Write a batch's stale sections, and relocate again the sections in which some value has changed."""
        placed, old, rows = self._placed[key], self._relocated.get(key), batch.span.symbols
        if np.count_nonzero(placed.is_stale):
            self._copy_stale(placed, targets.layout, kinds)
        symbols = targets.values.address[rows], targets.values.callee[rows], targets.class_of_symbol[rows]
        if old:
            groups, redone = self._evaluate_changes(placed, old, symbols, targets, kinds)
        else:
            groups, redone = [evaluate(item, placed.address, targets, rows, kinds) for item in batch.scan.fixups], None
        # All of a section's fields are stored again, in order, so that even overlapping ones end as in a cold link.
        for fixups, group in zip(batch.scan.fixups, groups, strict=True) if redone is None or len(redone) else ():
            if group.values is not None:
                items = slice(None) if redone is None else fixups.rows_in(redone)
                offsets = placed.offset.take(fixups.holder[items]) + fixups.offset[items]
                store(kinds.types[fixups.kind].field, self.image, offsets, group.values[items])
        self._relocated[key] = _Relocated(symbols, bool(targets.redirect), groups)
        return groups

    def note_moved_code(self, moved: tuple[Ints, Column] | None) -> None:
        """Remember instructions that went to veneers, to put them back before the next link."""
        self._moved_code = moved
        if moved:
            self._pages.mark_fields(moved[0], moved[1].itemsize)

    def write_blocks(self, blocks: list[Block]) -> None:
        """Write the blocks, and mark only the pages in which they differ from what is there."""
        for offset, data in blocks:
            if not len(data) or (len(data) > PAGE and self._blocks[offset][1] is data):
                continue
            assert self._blocks[offset][0] == len(data), "a block must go where `prepare` expected it"
            self._blocks[offset] = len(data), data
            if self._pages.mark_differences(self.image, offset, as_bytes(data)):
                self.image[offset : offset + len(data)] = as_bytes(data)

    def write_build_id(self, layout: Layout, style: str) -> None:
        """Hash the hashes of the pages, most of which are known from the last link."""
        offset, identifier = build_id_block(layout, self._pages.hashes(self.image, style, build_id), style)
        super().write_blocks([(offset, identifier)])
        self._pages.mark_range(offset, len(identifier))

    def deliver(self, path: str | None, is_kept: bool) -> Callable[[], Bytes]:
        """Write the finished image to `path`, if there is one. Return what gives its bytes, even after later links.

        Until this is called the image counts as broken, so the link after a failed one starts over.
        """
        self._is_whole = True
        if path is not None and is_kept and can_have_spare(path, len(self.image)):
            self._publisher.publish(path, self.image, self._pages)
            return OutputReader.of(path)
        if path is not None:
            write_bytes(path, self.image.data, executable=True)
        image = self.image.copy() if is_kept else self.image
        return lambda: image

    def _start_over(self, layout: Layout, batches: list[ScannedBatch], code: tuple[bytes, list[_Extent]]) -> None:
        self._placed, self._relocated, self._blocks, self._islands, self._moved_code = {}, {}, {}, [], None
        self._is_whole, self._buffer, self.image, self._code = False, in_memory(0), in_memory(0), code
        self._buffer = blank_image(layout, batches, code[0], lambda size: in_memory(size + size // 4))
        self._pages.reset(len(self._buffer))

    def _replace_blocks(self, extents: list[_Extent]) -> list[_Extent]:
        """Expect blocks at `extents`. Return what the old blocks leave uncovered."""
        before, self._blocks = self._blocks, {offset: (size, None) for offset, size in extents if size}
        left = []
        for offset, (size, data) in before.items():
            covered = self._blocks.get(offset, (0, None))[0]
            if covered == size:
                self._blocks[offset] = size, data
            elif covered < size:
                left.append((offset + covered, size - covered))
        return left

    def _replace_batches(self, batches: dict[object, ScannedBatch], layout: Layout) -> list[tuple[Ints, Ints]]:
        """Find what this link must write of each batch. Return the offsets and sizes of what must go."""
        before, self._placed, gone = self._placed, {}, []
        table = layout.chunks.get(".eh_frame")
        for key, batch in batches.items():
            (address, offset), (start, end) = batch.holder_places(layout), batch.frames.bounds
            records = (table.offset + start, end - start) if table else (0, 0)
            self._placed[key] = new = _Placed(batch, address, offset, records, np.ones(len(offset), np.bool_))
            if key in before and _has_same_contents(before[key].batch, batch):
                old = before.pop(key)
                new.is_stale[:] = _moved_holders(old, new)
                if np.count_nonzero(new.is_stale):
                    gone.append(old.extents(new.is_stale))
        for key, old in before.items():
            gone.append(old.extents(np.ones(len(old.offset), np.bool_)))
            del self._relocated[key]
        return gone

    def _copy_stale(self, placed: _Placed, layout: Layout, kinds: Kinds) -> None:
        batch, is_stale = placed.batch, placed.is_stale
        copied = batch.copied[is_stale[batch.copied]]
        copy_sections(self.image, placed.offset[copied], batch.input, batch.inflated, copied)
        if placed.has_records_among(is_stale):
            write_records(self.image, batch, layout, kinds)
        write_edits(self.image, batch.scan.edits, placed.offset, is_stale)
        self._pages.mark(*placed.extents(is_stale))

    def _evaluate_changes(
        self, placed: _Placed, old: _Relocated, symbols: tuple[Column, ...], targets: Targets, kinds: Kinds
    ) -> tuple[list[Evaluated], Ints]:
        """Bring a batch's values up to date. Return them, and the holders whose fields must be stored."""
        has_moved = reduce(np.logical_or, map(np.not_equal, symbols, old.symbols))
        is_any_moved, stale = np.count_nonzero(has_moved), where(placed.is_stale)
        groups, is_redone, rows = [], placed.is_stale.copy(), placed.batch.span.symbols
        for fixups, group in zip(placed.batch.scan.fixups, old.groups, strict=True):
            reloc, values = kinds.types[fixups.kind], group.values
            if values is None or not _follows_from_symbols(reloc) or old.uses_thunks or targets.redirect:
                group = evaluate(fixups, placed.address, targets, rows, kinds)
                changed = stale[:0] if values is None or group.values is None else where(group.values != values)
            elif is_any_moved or len(stale):
                is_changed = has_moved.take(fixups.symbol)
                is_changed[fixups.rows_in(stale)] = True
                if len(changed := where(is_changed)):
                    part = evaluate(fixups.take(changed), placed.address, targets, rows, kinds)
                    group = _updated(group, changed, part)
            else:
                changed = stale
            groups.append(group)
            if len(changed):
                holders = fixups.holder[changed]
                is_redone[holders] = True
                self._pages.mark_fields(placed.offset[holders] + fixups.offset[changed], reloc.field.size)
        return groups, where(is_redone)

    def _erase(self, starts: Ints, sizes: Ints) -> None:
        """Restore the background."""
        rows = where(sizes)
        if not len(rows):
            return
        starts, sizes, (nop, code) = starts[rows], sizes[rows], self._code
        longest = int(sizes.max())
        background = np.concatenate([in_memory(longest), np.tile(as_bytes(nop), longest // len(nop) + 2)])
        source = np.zeros_like(starts)
        for offset, size in code:
            is_inside = (starts >= offset) & (starts < offset + size)
            source[is_inside] = longest + (starts[is_inside] - offset) % len(nop)
        copy_ranges(self._buffer, starts, background, source, sizes)
        self._pages.mark(starts, sizes)


def _updated(group: Evaluated, rows: Ints, part: Evaluated) -> Evaluated:
    """Put the new values of some rows into a group, in place."""
    for column, news in ((group.values, part.values), (group.dynamic, part.dynamic)):
        if column is not None and news is not None:
            column[rows] = news
    return Evaluated(group.values, group.dynamic, part.faults)


def _follows_from_symbols(reloc: RelocType) -> bool:
    """Tell whether a value depends only on its place and its symbol's address, and not on the GOT or thread-locals."""
    return reloc.operand in (Operand.SYMBOL, Operand.CALLEE) and reloc.base in (Base.ZERO, Base.PLACE, Base.PAGE)


def _has_same_contents(old: ScannedBatch, new: ScannedBatch) -> bool:
    """A session hands back the very same table when a pass's result has not changed, so identity is enough."""
    return all(map(operator.is_, _sources_of_bytes(old), _sources_of_bytes(new)))


def _sources_of_bytes(batch: ScannedBatch) -> tuple[object, ...]:
    records = batch.frames.data, batch.frames.section, batch.frames.fdes, batch.frames.cies, batch.frames.cie_of_fde
    return batch.input.buffer, batch.inflated, batch.copied, batch.scan, *records


def _moved_holders(old: _Placed, new: _Placed) -> Mask:
    """Flag the sections that have moved, and all unwind records if any of them or of their functions has."""
    has_moved: Mask = (old.offset != new.offset) | (old.address != new.address)
    if record_count := len(new.batch.frames.cie):
        is_any_moved = old.records != new.records or np.count_nonzero(has_moved[-record_count:])
        if not is_any_moved and np.count_nonzero(has_moved):
            is_any_moved = np.count_nonzero(has_moved[new.batch.frames.function[new.batch.frames.fdes]])
        has_moved[-record_count:] = is_any_moved
    return has_moved

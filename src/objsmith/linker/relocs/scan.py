"""Decide what each relocation of a batch needs, and sort them by how they are applied.

A relocation's *holder* is what it changes: an input section or, numbered after the last section, an unwind record.
"""

from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Column, Ints, Mask, distinct, expand_ranges, group_rows, is_among, where
from objsmith.elf import constants as elf
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError
from objsmith.frozen import Frozen, Table, fields_of, replace
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model.chunks import CODE, READ_ONLY, WRITABLE
from objsmith.linker.model.describe import place
from objsmith.linker.model.layout import Layout
from objsmith.linker.model.layout_rules import is_ctors, tombstone
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Inflated, Objects, Relocations, Span
from objsmith.linker.relocs.actions import FIRST_FAULT, NEEDS_FIXED_ADDRESS, SKIP, Action, Grid, Site
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.relax import Edit, relax
from objsmith.linker.sections.merge import Pieces, translate
from objsmith.linker.sections.unwind_records import Frames, Labels, LiveFrames
from objsmith.targets.relocations import Base

ACTION_BITS = 5
_EXCEPTION_TABLE = KNOWN_STEMS.index(b".gcc_except_table")
_SITE_OF_FLAGS = np.full(8, Site.UNLOADED, np.uint8)
_SITE_OF_FLAGS[[READ_ONLY, CODE, WRITABLE, WRITABLE | CODE]] = Site.READ_ONLY, Site.CODE, Site.WRITABLE, Site.WRITABLE


class Fixups(Frozen):
    """The relocations of one kind. Holders and symbols are numbered within the batch."""

    kind: int
    holder: Ints  # in rising order
    offset: Ints
    symbol: Ints
    addend: Ints

    def take(self, rows: Ints) -> "Fixups":
        """Return some rows."""
        return Fixups(self.kind, self.holder[rows], self.offset[rows], self.symbol[rows], self.addend[rows])

    def rows_in(self, holders: Ints) -> Ints:
        """Return the rows that change some holders, which must be in rising order."""
        holders = holders.astype(self.holder.dtype)
        first = self.holder.searchsorted(holders)
        return expand_ranges(first, self.holder.searchsorted(holders, side="right") - first)


class Fault(NamedTuple):
    """A relocation that cannot be applied."""

    action: int
    kind: int
    holder: int
    offset: int
    symbol: int
    value: int = 0  # the addend; after layout, what does not fit


class Scan(Table):
    """A batch's relocations, ready to apply."""

    fixups: tuple[Fixups, ...]
    edits: tuple[Edit, ...]
    needs: Ints  # distinct `symbol << ACTION_BITS | action`, for the actions that record their symbol
    text_relocations: tuple[int, ...]  # the read-only holders that the dynamic linker will have to write to
    faults: tuple[Fault, ...]

    @property
    def needs_fixed_address(self) -> bool:
        """Whether some relocation failed only because the output is position-independent."""
        return any(fault.action in NEEDS_FIXED_ADDRESS for fault in self.faults)


class ScannedBatch(Frozen):
    """One batch of input files, ready to be written: all that is known of its contents before layout."""

    input: Batch
    span: Span
    inflated: Inflated
    copied: Ints  # the sections whose bytes are copied as they are
    moved_symbols: tuple[Ints, Ints]  # those in merged sections and `.eh_frame`, and their offsets in the chunks
    frames: Frames
    live_frames: LiveFrames
    record_offsets: Ints  # by row of `frames`: its offset in the output's `.eh_frame`
    record_bounds: tuple[int, int]  # there: the start and end of the records that no other batch shares
    labels: Labels | None
    scan: Scan

    def with_labels_moved(self, kinds: Kinds) -> "ScannedBatch":
        """Return the batch with its symbols in `.eh_frame`, and the references to them, where their records went."""
        if not (labels := self.labels):
            return self
        fixups = tuple(
            replace(item, addend=labels.addends(item.holder, item.symbol, item.addend, kinds.code_bias[item.kind]))
            for item in self.scan.fixups
        )
        rows, offsets = map(np.concatenate, zip(self.moved_symbols, labels.named(), strict=True))
        return replace(self, scan=replace(self.scan, fixups=fixups), moved_symbols=(rows, offsets))

    def in_section(self, holder: int, offset: int) -> tuple[int, int]:
        """Return a relocation's input section and its offset there, even if its holder is an unwind record."""
        frames, record = self.frames, holder - len(self.input.position)
        if record < 0:
            return holder, offset
        first = frames.section.searchsorted(section := frames.section.item(record))
        return section, offset + int(frames.start[record] - frames.start[first])

    def holder_places(self, layout: Layout) -> tuple[Ints, Ints]:
        """Return the address and the file offset of each holder of relocations: the sections, then unwind records."""
        address, offset = layout.address[self.span.sections], layout.offset[self.span.sections]
        if not len(self.frames.cie):
            return address, offset
        table, records = layout.chunks[".eh_frame"], self.record_offsets
        return np.concatenate([address, table.address + records]), np.concatenate([offset, table.offset + records])


def scan(
    batch: Batch,
    relocations: Relocations,
    frames: Frames,
    live_frames: LiveFrames,
    is_live: Mask,
    class_of_symbol: Column,
    pieces: Pieces,
    piece_offsets: Ints,
    grid: Grid,
) -> Scan:
    """Scan the relocations of a batch's sections, and those of its unwind records."""
    objects = batch.objects
    relocations = _with_frame_relocations(_with_ctors_reversed(objects, relocations, is_live), frames, len(is_live))
    site = _sites(objects, is_live, frames, live_frames).take(relocations.holder)
    result = scan_relocations(batch, relocations, site, class_of_symbol, pieces, piece_offsets, grid)
    faults = _frame_faults(frames, live_frames, len(is_live), grid)
    return replace(result, faults=(*result.faults, *faults)) if faults else result


def scan_relocations(
    batch: Batch,
    relocations: Relocations,
    site: Column,
    class_of_symbol: Column,
    pieces: Pieces,
    piece_offsets: Ints,
    grid: Grid,
) -> Scan:
    """Relax what can be, look up every relocation's action, and resolve references into merged sections."""
    objects, kinds = batch.objects, grid.kinds
    symbol_class = class_of_symbol.take(relocations.symbol)
    cells, action = grid.look_up(relocations.kind, symbol_class, site)
    applied = grid.applied_kind.take(cells)
    edits: list[Edit] = []
    shortcut = grid.shortcut.take(cells)
    if len(rows := where(shortcut)):
        relocations, edits, swallowed = relax(batch, relocations, rows, shortcut[rows], kinds, grid.linking)
        cells, action[rows] = grid.look_up(relocations.kind[rows], symbol_class[rows], site[rows])
        applied[rows] = grid.applied_kind.take(cells)
        applied[swallowed], action[swallowed] = SKIP, Action.NONE

    noted = where(action >= Action.NOTE)
    _excuse_tested_weak_symbols(relocations.symbol[noted], symbol_class[noted], action, noted)
    if grid.linking.slots_take_addends:
        has_slot = (
            (action[noted] >= Action.GOT) & (action[noted] < FIRST_FAULT) & (action[noted] != Action.TLS_MODULE_SLOT)
        )
        is_instruction = np.array([bool(reloc.field.bits) for reloc in kinds.types])[relocations.kind[noted]]
        action[noted[has_slot & is_instruction & (relocations.addend[noted] != 0)]] = Action.SLOT_ADDEND
    if len(rows := where((symbol_class == SymbolClass.MERGED) & (applied != SKIP))):
        symbol, addend = relocations.symbol[rows], relocations.addend.copy()
        addend[rows] = translate(objects, pieces, piece_offsets, objects.symbols.section.take(symbol), addend[rows])
        relocations = replace(relocations, addend=addend)

    fixups = [_fixups(objects, relocations, kind, rows, grid) for kind, rows in group_rows(applied) if kind != SKIP]
    return Scan(
        fixups=tuple(fixups),
        edits=tuple(edits),
        needs=distinct(relocations.symbol[noted].astype(np.int64) << ACTION_BITS | action[noted]),
        text_relocations=_read_only_holders(relocations.holder, applied, site, kinds)
        if grid.mode.text_relocations
        else (),
        faults=tuple(_faults(relocations, noted[action[noted] >= FIRST_FAULT], action)),
    )


def copied_sections(batch: Batch, is_copied: Mask) -> Ints:
    """Return those of a batch's sections that are copied whole and have bytes."""
    return where(is_copied & (batch.objects.sections.type != elf.SHT_NOBITS))


def _read_only_holders(holder: Ints, applied: Column, site: Column, kinds: Kinds) -> tuple[int, ...]:
    is_dynamic = is_among(applied, np.array([kinds.relative, *kinds.symbolic.values()]))
    return tuple(distinct(holder[is_dynamic & (site != Site.WRITABLE)]).tolist())


def _excuse_tested_weak_symbols(symbol: Ints, symbol_class: Column, action: Column, rows: Ints) -> None:
    """Allow a PC-relative reference to an undefined weak symbol if the code also loads its address from the GOT.

    Such code tests that address for null first, so it never uses the distance, which would be wrong.
    """
    doubtful = where(action[rows] == Action.NOT_IN_IMAGE)
    if len(doubtful):
        is_tested = is_among(symbol[doubtful], symbol[action[rows] == Action.GOT])
        action[rows[doubtful[is_tested & (symbol_class[doubtful] >= SymbolClass.ABSENT)]]] = Action.NOTE


def _sites(objects: Objects, is_live: Mask, frames: Frames, live_frames: LiveFrames) -> Column:
    sections, count = objects.sections, len(is_live)
    site = np.zeros(count + len(frames.cie), np.uint8)
    site[:count] = _SITE_OF_FLAGS.take(sections.flags & (elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR))
    site[:count][(sections.stem == _EXCEPTION_TABLE) & (site[:count] == Site.READ_ONLY)] = Site.EXCEPTION_TABLE
    site[:count] *= is_live
    site[count + live_frames.fdes] = site[count + live_frames.cies] = Site.READ_ONLY
    return site


def _with_frame_relocations(relocations: Relocations, frames: Frames, section_count: int) -> Relocations:
    if not len(frames.relocations.holder):
        return relocations
    records = replace(frames.relocations, holder=frames.relocations.holder + section_count)
    return Relocations(*map(np.concatenate, zip(fields_of(relocations), fields_of(records), strict=True)))


def _with_ctors_reversed(objects: Objects, relocations: Relocations, is_live: Mask) -> Relocations:
    """`.ctors` and `.dtors` ran in the opposite order to the arrays that they join."""
    is_old = list(map(is_ctors, objects.stems))
    if not any(is_old):
        return relocations
    sections = objects.sections
    is_reversed = np.array(is_old)[sections.stem] & is_live & (sections.reloc_count > 0)
    for row in where(is_reversed & (sections.size != 8 * sections.reloc_count))[:1].tolist():
        what = "the section mixes functions with end marks or other numbers"
        raise LinkError(Diagnostic(place(objects, row), what, "register the functions in .init_array or .fini_array"))
    rows = where(is_reversed[relocations.holder])
    offset = relocations.offset.copy()
    offset[rows] = np.maximum(sections.size[relocations.holder[rows]] - 8 - offset[rows], 0)
    return replace(relocations, offset=offset)


def _fixups(objects: Objects, relocations: Relocations, kind: int, rows: Ints, grid: Grid) -> Fixups:
    holder, addend = relocations.holder.take(rows), relocations.addend.take(rows)
    if kind in grid.kinds.tombstone_of_size.values():
        addend = np.array(list(map(tombstone, objects.stems)))[objects.sections.stem[holder]]
    return Fixups(kind, holder, relocations.offset.take(rows), relocations.symbol.take(rows), addend)


def _faults(relocations: Relocations, rows: Ints, action: Column) -> list[Fault]:
    """Return the first faults, one for each symbol."""
    if not len(rows):
        return []
    rows = np.sort(rows[np.unique(relocations.symbol[rows], return_index=True)[1]])[:MAX_FAULTS]
    columns = relocations.kind, relocations.holder, relocations.offset, relocations.symbol, relocations.addend
    return [Fault(int(action[row]), *(int(column[row]) for column in columns)) for row in rows.tolist()]


def _frame_faults(frames: Frames, live_frames: LiveFrames, section_count: int, grid: Grid) -> list[Fault]:
    """An FDE that holds its function's whole address cannot be in position-independent output."""
    if not grid.mode.is_pic:
        return []
    kind = frames.pointer_kind[live_frames.fdes]
    absolute = [number for number in distinct(kind).tolist() if grid.kinds.types[number].base == Base.ZERO]
    return [
        Fault(Action.NOT_PIC, number, section_count + int(live_frames.fdes[(kind == number).argmax()]), 8, -1)
        for number in absolute
    ]

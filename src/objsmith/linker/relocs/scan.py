"""Decide what each relocation of a batch needs, and sort them by how they are applied.

A relocation's *holder* is what it changes: an input section or, numbered after the last section, an unwind record.
"""

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, Mask, distinct, expand_ranges, group_rows, is_among, where
from objsmith.elf import constants as elf
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError
from objsmith.frozen import Frozen, Table, fields_of, replace
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model.layout import CODE, READ_ONLY, WRITABLE, Layout
from objsmith.linker.model.layout_rules import is_ctors, tombstone
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Inflated, Objects, Relocations, Span
from objsmith.linker.relocs.actions import FIRST_FAULT, SKIP, Action, Grid, Site
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.relax import Edit, relax
from objsmith.linker.sections.merge import Pieces, translate
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER, LiveFrames, PlacedFrames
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


class Fault(Frozen):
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


class ScannedBatch(Frozen):
    """One batch of input files, ready to be written: all that is known of its contents before layout."""

    input: Batch
    span: Span
    inflated: Inflated
    pieces: Pieces
    copied: Ints  # the sections whose bytes are copied as they are
    moved_symbols: tuple[Ints, Ints]  # those in merged sections and `.eh_frame`, and their offsets in the chunks
    frames: PlacedFrames
    scan: Scan

    def with_labels_moved(self, kinds: Kinds) -> "ScannedBatch":
        """Return the batch with its symbols in `.eh_frame`, and the references to them, where their records went."""
        if not len(self.frames.labels):
            return self
        objects, moved = self.input.objects, self.frames.moved_addends
        fixups = tuple(
            replace(item, addend=moved(objects, item.holder, item.symbol, item.addend, kinds.code_bias[item.kind]))
            for item in self.scan.fixups
        )
        rows, offsets = map(np.concatenate, zip(self.moved_symbols, self.frames.moved_labels(objects), strict=True))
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
        table, records = layout.chunks[".eh_frame"], self.frames.offset
        return np.concatenate([address, table.address + records]), np.concatenate([offset, table.offset + records])


def scan(
    batch: Batch, own: Relocations, frames: LiveFrames, is_live: Mask, classes: Column, pieces: Pieces, grid: Grid
) -> Scan:
    """Scan the relocations of a batch's sections, and those of its unwind records. `classes` are by symbol."""
    sections, count = batch.objects.sections, len(is_live)
    relocations = _with_ctors_reversed(batch.objects, own, is_live)
    site = _SITE_OF_FLAGS.take(sections.flags & (WRITABLE | CODE))
    site[(sections.stem == _EXCEPTION_TABLE) & (site == Site.READ_ONLY)] = Site.EXCEPTION_TABLE
    site *= is_live
    if len(frames.relocations.holder):
        records = replace(frames.relocations, holder=frames.relocations.holder + count)
        relocations = Relocations(*map(np.concatenate, zip(fields_of(relocations), fields_of(records), strict=True)))
        site = np.append(site, np.full(len(frames.cie), Site.READ_ONLY, np.uint8))
    result = scan_relocations(batch, relocations, site.take(relocations.holder), classes, pieces, grid)
    # An FDE that holds its function's whole address cannot be in position-independent output.
    for kind, items in group_rows(frames.pointer_kind[frames.fdes]) if grid.mode.is_pic else ():
        if grid.kinds.types[kind].base == Base.ZERO:
            fault = Fault(Action.NOT_PIC, kind, count + int(frames.fdes[items[0]]), FUNCTION_POINTER, NONE)
            result = replace(result, faults=(*result.faults, fault))
    return result


def scan_relocations(
    batch: Batch, relocations: Relocations, site: Column, class_of_symbol: Column, pieces: Pieces, grid: Grid
) -> Scan:
    """Relax what can be, look up every relocation's action, and resolve references into merged sections."""
    objects, kinds = batch.objects, grid.kinds
    symbol_class = class_of_symbol.take(relocations.symbol)
    cells, action = grid.look_up(relocations.kind, symbol_class, site)
    applied = grid.applied_kind.take(cells)
    edits: list[Edit] = []
    shortcut = grid.shortcut.take(cells)
    if len(rows := where(shortcut != 0)):
        relocations, edits, swallowed = relax(batch, relocations, rows, shortcut[rows], kinds)
        cells, action[rows] = grid.look_up(relocations.kind[rows], symbol_class[rows], site[rows])
        applied[rows] = grid.applied_kind.take(cells)
        applied[swallowed], action[swallowed] = SKIP, Action.NONE

    noted = where(action >= Action.NOTE)
    _excuse_tested_weak_symbols(relocations.symbol[noted], symbol_class[noted], action, noted)
    if kinds.linking.slots_take_addends:
        has_slot = (action[noted] >= Action.GOT) & (action[noted] <= Action.TLS_DESCRIPTOR_SLOT)
        is_instruction = np.array([bool(reloc.field.bits) for reloc in kinds.types])[relocations.kind[noted]]
        action[noted[has_slot & is_instruction & (relocations.addend[noted] != 0)]] = Action.SLOT_ADDEND
    if len(rows := where((symbol_class == SymbolClass.MERGED) & (applied != SKIP))):
        symbol, addend = relocations.symbol[rows], relocations.addend.copy()
        addend[rows] = translate(objects, pieces, objects.symbols.section.take(symbol), addend[rows])
        relocations = replace(relocations, addend=addend)

    fixups, text_relocations = [], []
    for kind, rows in group_rows(applied):
        if kind != SKIP:
            holder, addend = relocations.holder.take(rows), relocations.addend.take(rows)
            if kind in kinds.tombstone_of_size.values():
                addend = np.array(list(map(tombstone, objects.stems)))[objects.sections.stem[holder]]
            if grid.mode.text_relocations and kind in (kinds.relative, *kinds.symbolic.values()):
                text_relocations += holder[site[rows] != Site.WRITABLE].tolist()
            fixups.append(Fixups(kind, holder, relocations.offset.take(rows), relocations.symbol.take(rows), addend))
    needs = distinct(relocations.symbol[noted].astype(np.int64) << ACTION_BITS | action[noted])
    if len(bad := noted[action[noted] >= FIRST_FAULT]):  # one for each symbol is enough
        bad = np.sort(bad[np.unique(relocations.symbol[bad], return_index=True)[1]])
    columns = action, relocations.kind, relocations.holder, relocations.offset, relocations.symbol, relocations.addend
    faults = tuple(Fault(*(column.item(row) for column in columns)) for row in bad[:MAX_FAULTS])
    return Scan(tuple(fixups), tuple(edits), needs, tuple(sorted(set(text_relocations))), faults)


def copied_sections(batch: Batch, is_copied: Mask) -> Ints:
    """Return those of a batch's sections that are copied whole and have bytes."""
    return where(is_copied & (batch.objects.sections.type != elf.SHT_NOBITS))


def _excuse_tested_weak_symbols(symbol: Ints, symbol_class: Column, action: Column, rows: Ints) -> None:
    """Allow a PC-relative reference to an undefined weak symbol if the code also loads its address from the GOT.

    Such code tests that address for null first, so it never uses the distance, which would be wrong.
    """
    doubtful = where(action[rows] == Action.NOT_IN_IMAGE)
    if len(doubtful):
        is_tested = is_among(symbol[doubtful], symbol[action[rows] == Action.GOT])
        action[rows[doubtful[is_tested & (symbol_class[doubtful] >= SymbolClass.ABSENT)]]] = Action.NOTE


def _with_ctors_reversed(objects: Objects, relocations: Relocations, is_live: Mask) -> Relocations:
    """`.ctors` and `.dtors` ran in the opposite order to the arrays that they join."""
    if not any(is_old := list(map(is_ctors, objects.stems))):
        return relocations
    sections = objects.sections
    is_reversed = np.array(is_old)[sections.stem] & is_live & (sections.reloc_count > 0)
    for row in where(is_reversed & (sections.size != 8 * sections.reloc_count))[:1].tolist():
        what = "the section mixes functions with end marks or other numbers"
        hint = "register the functions in .init_array or .fini_array"
        raise LinkError(Diagnostic(objects.place(row), what, hint, code="mixed-ctors"))
    rows = where(is_reversed[relocations.holder])
    offset = relocations.offset.copy()
    offset[rows] = np.maximum(sections.size[relocations.holder[rows]] - 8 - offset[rows], 0)
    return replace(relocations, offset=offset)

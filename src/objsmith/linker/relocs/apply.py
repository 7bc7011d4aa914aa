"""Apply a batch's relocations to the image, and list those that are left to the dynamic linker."""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, where
from objsmith.columns.buffers import at_every_byte
from objsmith.elf.records import RELA
from objsmith.errors import MAX_FAULTS
from objsmith.frozen import Frozen
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.relocs.actions import Action
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.relax import Edit
from objsmith.linker.relocs.scan import Fault, Fixups, ScannedBatch
from objsmith.linker.relocs.slots import Slots
from objsmith.linking.relocate import all_fit, field_values, misfits, store
from objsmith.targets.relocations import Base, Operand, RelocType

_NEEDS_PLACE = (Base.PLACE, Base.PAGE)


class Targets(Frozen):
    """Where relocations point, once all addresses are known."""

    layout: Layout
    values: SymbolValues
    slots: Slots
    definition: Ints  # by symbol
    class_of_symbol: Column
    dynamic_index: Callable[[Ints], Ints]  # from definitions to their places in `.dynsym`
    redirect: Callable[[RelocType, Ints, Ints], Ints] | None = None  # from branches' places and targets to thunks

    def operands(self, operand: Operand, rows: slice, symbols: Ints) -> Ints | int:
        """Return an operand of some symbols, which are numbered within the `rows` of their batch."""
        layout, values = self.layout, self.values
        match operand:
            case Operand.SYMBOL:
                return values.address[rows].take(symbols)
            case Operand.CALLEE:
                return values.callee[rows].take(symbols)
            case Operand.TP_OFFSET:
                return values.address[rows].take(symbols) - layout.thread_pointer
            case Operand.DTP_OFFSET:
                return values.address[rows].take(symbols) - layout.landmarks["tls"]
            case Operand.TLS_BLOCK:
                return layout.landmarks["tls"] - layout.thread_pointer
            case Operand.GOT_BASE:
                return layout.landmarks["got"]
            case Operand.NONE:
                return 0
            case Operand.SIZE:
                return values.size[self.definition[rows].take(symbols)]
        return layout.chunks[".got"].address + self.slots.got_offsets(operand, self.definition[rows].take(symbols))


class Evaluated(Frozen):
    """The outcome of one batch's relocations of one kind."""

    values: Ints | None  # for their fields, unless those are left as they are
    dynamic: Column | None = None  # `.rela.dyn` records
    faults: tuple[Fault, ...] = ()


def apply_relocations(image: Bytes, batch: ScannedBatch, targets: Targets, kinds: Kinds) -> list[Evaluated]:
    """Write the relaxed instructions, and then every field. The batch's sections must be in the image."""
    address_of_holder, offset_of_holder = batch.holder_places(targets.layout)
    write_edits(image, batch.scan.edits, offset_of_holder)
    groups = []
    for fixups in batch.scan.fixups:
        group = evaluate(fixups, address_of_holder, targets, batch.span.symbols, kinds)
        if group.values is not None:
            offsets = offset_of_holder.take(fixups.holder) + fixups.offset
            store(kinds.types[fixups.kind].field, image, offsets, group.values)
        groups.append(Evaluated(None, group.dynamic, group.faults))  # the values can be freed
    return groups


def write_edits(image: Bytes, edits: tuple[Edit, ...], offset_of_holder: Ints, is_wanted: Mask | None = None) -> None:
    """Write relaxed instructions: all of them, or those in some holders."""
    for edit in edits:
        item, rows = f"V{edit.code.shape[1]}", slice(None) if is_wanted is None else is_wanted[edit.holder]
        at_every_byte(image, item)[(offset_of_holder[edit.holder] + edit.offset)[rows]] = edit.code.view(item)[rows, 0]


def evaluate(fixups: Fixups, address_of_holder: Ints, targets: Targets, symbols: slice, kinds: Kinds) -> Evaluated:
    """Compute and check the values of one kind of relocation. `symbols` are the rows of their batch."""
    reloc, places = kinds.types[fixups.kind], fixups.offset
    if not reloc.field.size:
        return Evaluated(None)
    is_symbolic, is_relative = fixups.kind in kinds.symbolic.values(), fixups.kind == kinds.relative
    if is_symbolic or is_relative or reloc.base in _NEEDS_PLACE:
        places = address_of_holder.take(fixups.holder) + fixups.offset
    if is_symbolic:
        indices = targets.dynamic_index(targets.definition[symbols][fixups.symbol])
        return Evaluated(None, rela_records(places, reloc.number, indices, fixups.addend))
    wanted = targets.operands(reloc.operand, symbols, fixups.symbol) + fixups.addend
    values = field_values(reloc, wanted, places, targets.layout.landmarks["got"])
    faults = () if all_fit(reloc, values) else _mend_or_report(reloc, fixups, wanted, places, values, targets, symbols)
    return Evaluated(
        values, rela_records(places, kinds.linking.dynamic.relative, 0, values) if is_relative else None, faults
    )


def rela_records(places: Ints, number: Ints | int, symbols: Ints | int, addends: Ints | int) -> Column:
    """Return an `Elf64_Rela` for each place."""
    records = np.empty(len(places), RELA)
    records["offset"], records["type"], records["symbol"], records["addend"] = places, number, symbols, addends
    return records


def _mend_or_report(
    reloc: RelocType, fixups: Fixups, wanted: Ints, places: Ints, values: Ints, targets: Targets, symbols: slice
) -> tuple[Fault, ...]:
    """Send branches that fall short to their thunks, by changing `values`. Return what still does not fit."""
    if reloc.base in _NEEDS_PLACE and (reloc.operand == Operand.CALLEE or reloc.field.bits):
        # An undefined weak symbol is at address 0. An instruction that cannot reach that far points at itself.
        values[(targets.class_of_symbol[symbols][fixups.symbol] == SymbolClass.ABSENT) & misfits(reloc, values)] = 0
    rows = where(misfits(reloc, values))
    if targets.redirect and reloc.base == Base.PLACE:
        far = rows[wanted[rows] % reloc.align == 0]
        values[far] = targets.redirect(reloc, places[far], wanted[far]) - places[far]
        rows = rows[misfits(reloc, values[rows])]
    columns = fixups.holder, fixups.offset, fixups.symbol, values
    shown = rows[:MAX_FAULTS].tolist()
    return tuple(Fault(Action.OVERFLOW, fixups.kind, *(int(column[row]) for column in columns)) for row in shown)

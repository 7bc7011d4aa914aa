"""Copy a batch's sections into the image and apply their relocations."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, where
from objsmith.columns.buffers import at_every_byte
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen
from objsmith.linker.relocs.actions import Action
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.scan import MAX_FAULTS, Fault, Fixups
from objsmith.linker.sections.contents import copy_sections
from objsmith.linker.stages.plan import Placed, Planned, holder_places
from objsmith.linker.stages.results import Analysed, Resolved, Unit
from objsmith.linker.synthetic.got import slot_addresses
from objsmith.linker.synthetic.relocations import rela_records
from objsmith.linking.relocate import all_fit, field_values, misfits, store
from objsmith.targets.relocations import Base, Operand, RelocType

_NEEDS_PLACE = (Base.PLACE, Base.PAGE)


class Applied(Frozen):
    """What is left to do after a batch."""

    records: list[Column]  # for the loader
    faults: list[Fault]


def copy_and_relocate(
    image: Bytes, number: int, link: Resolved, analysed: Analysed, planned: Planned, placed: Placed
) -> Applied:
    """Write one batch. Its bytes are relocated while they are still in the processor's cache."""
    unit, layout, kinds = analysed.units[number], placed.layout, link.kinds
    address_of_holder, offset_of_holder = holder_places(analysed, number, planned.frames, layout)
    rows = where(analysed.is_copied[unit.span.sections] & (unit.batch.objects.sections.type != elf.SHT_NOBITS))
    copy_sections(image, offset_of_holder[rows], unit.batch, unit.inflated, rows)
    for edit in unit.scanned.edits:
        item = f"V{edit.code.shape[1]}"
        at_every_byte(image, item)[offset_of_holder[edit.holder] + edit.offset] = edit.code.view(item)[:, 0]

    records, faults = [], []
    for fixups in unit.scanned.fixups:
        reloc = kinds.types[fixups.kind]
        if not reloc.field.size:
            continue
        holder = fixups.holder.astype(np.intp)
        is_symbolic = fixups.kind in kinds.symbolic.values()
        is_dynamic = is_symbolic or fixups.kind == kinds.relative
        places = (
            address_of_holder.take(holder) + fixups.offset
            if is_dynamic or reloc.base in _NEEDS_PLACE
            else fixups.offset
        )
        if is_symbolic:
            assert planned.dynamic_symbols
            symbols = planned.dynamic_symbols.indices(link.resolution.definition[unit.span.symbols][fixups.symbol])
            records.append(rela_records(places, reloc.number, symbols, fixups.addend))
            continue
        operands = _operands(reloc, fixups, unit, link, analysed, planned, placed) + fixups.addend
        values = field_values(reloc, operands, places, layout.landmarks["got"])
        if not all_fit(reloc, values):
            is_absent = analysed.class_of_symbol[unit.span.symbols][fixups.symbol] == SymbolClass.ABSENT
            faults += _mend_or_report(reloc, fixups, operands, places, values, is_absent, link, placed)
        store(reloc.field, image, offset_of_holder.take(holder) + fixups.offset, values)
        if is_dynamic:
            records.append(rela_records(places, link.linking.dynamic.relative, 0, values))
    return Applied(records, faults)


def _operands(
    reloc: RelocType,
    fixups: Fixups,
    unit: Unit,
    link: Resolved,
    analysed: Analysed,
    planned: Planned,
    placed: Placed,
) -> Ints | int:
    layout, values, span = placed.layout, placed.values, unit.span.symbols
    match reloc.operand:
        case Operand.SYMBOL:
            return values.address[span].take(fixups.symbol)
        case Operand.CALLEE:
            return values.callee[span].take(fixups.symbol)
        case Operand.TP_OFFSET:
            return values.address[span].take(fixups.symbol) - layout.thread_pointer
        case Operand.DTP_OFFSET:
            return values.address[span].take(fixups.symbol) - layout.landmarks["tls"]
        case Operand.TLS_BLOCK:
            return layout.landmarks["tls"] - layout.thread_pointer
        case Operand.GOT_BASE:
            return layout.landmarks["got"]
        case Operand.NONE:
            return 0
    definition = link.resolution.definition[span].take(fixups.symbol)
    if reloc.operand == Operand.SIZE:
        return values.size[definition]
    return slot_addresses(planned.got, analysed.slots, layout, reloc.operand, definition)


def _mend_or_report(
    reloc: RelocType,
    fixups: Fixups,
    operands: Ints,
    places: Ints,
    values: Ints,
    is_absent: Mask,
    link: Resolved,
    placed: Placed,
) -> list[Fault]:
    """Send branches that fall short to their thunks, by changing `values`. Return what still does not fit."""
    if reloc.base in _NEEDS_PLACE and (reloc.operand == Operand.CALLEE or reloc.field.bits):
        values[is_absent & misfits(reloc, values)] = 0  # an instruction that cannot reach address 0 means its own
    rows = where(misfits(reloc, values))
    if placed.thunks and link.linking.thunks and reloc in link.linking.thunks.branches:
        far = rows[operands[rows] % reloc.align == 0]
        values[far] = placed.thunks.redirect(places[far], operands[far]) - places[far]
        rows = rows[misfits(reloc, values[rows])]
    columns = fixups.holder, fixups.offset, fixups.symbol, values
    return [
        Fault(Action.OVERFLOW, fixups.kind, *(int(column[row]) for column in columns))
        for row in rows[:MAX_FAULTS].tolist()
    ]

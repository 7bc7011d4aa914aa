"""The global offset table (`.got`): addresses, and what the thread-local models look up."""

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen
from objsmith.linker.model.layout import WRITABLE, Chunk
from objsmith.linker.relocs.apply import Targets, rela_records
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.linker.relocs.slots import Slots
from objsmith.targets.linker_abi import DynamicTypes
from objsmith.targets.relocations import Operand


class Words(Frozen):
    """Slots that are filled alike."""

    slot: Ints
    symbol: Ints
    value: Operand | int | None  # of the symbol, or a number; None if the dynamic linker looks the symbol up
    relocation: int  # the type of dynamic relocation, with that value as its addend; 0 for none


def plan_got(slots: Slots, class_of_symbol: Column, mode: Mode, types: DynamicTypes) -> tuple[Chunk, list[Words]]:
    """Size the table, and say what fills each slot. A program's thread-locals are in module 1, at known offsets."""
    shared, offset = mode.is_shared, Operand.DTP_OFFSET
    own_module = (0, types.tls_module) if shared else (1, 0)
    # For each of a symbol's slots: the relocation if it is imported; its value and relocation if it is not.
    recipes: dict[Operand, list[tuple[int, Operand | int, int]]] = {
        Operand.GOT_SLOT: [(types.got, Operand.SYMBOL, types.relative * mode.is_pic)],
        Operand.TP_OFFSET_SLOT: [(types.tp_offset, offset if shared else Operand.TP_OFFSET, types.tp_offset * shared)],
        Operand.TLS_INDEX_SLOT: [(types.tls_module, *own_module), (types.dtp_offset, offset, 0)],
        Operand.TLS_DESCRIPTOR_SLOT: [(types.tls_descriptor, offset, types.tls_descriptor), (0, 0, 0)],
    }
    words = []
    for run in slots.got:
        first = run.first + run.width * np.arange(len(run.symbols))
        if run.operand == Operand.TLS_MODULE_SLOT:
            words.append(Words(first, run.symbols, *own_module))
            continue
        classes = class_of_symbol[run.symbols]
        is_import = classes >= SymbolClass.UNRESOLVED
        is_number = (classes == SymbolClass.ABSOLUTE) | (classes == SymbolClass.BOUND) | (classes == SymbolClass.ABSENT)
        is_number &= run.operand == Operand.GOT_SLOT
        for step, (imported, value, relocation) in enumerate(recipes[run.operand]):
            cases = (is_import, None, imported), (is_number, value, 0), (~is_import & ~is_number, value, relocation)
            words += [
                Words(first[mask] + step, run.symbols[mask], what, how) for mask, what, how in cases if mask.any()
            ]
    return Chunk.whole(".got", elf.SHT_PROGBITS, WRITABLE, 8, 8 * slots.got_count, entsize=8), words


def fill_got(got: list[Words], targets: Targets) -> tuple[bytes, list[Column]]:
    """Return the table and its `.rela.dyn` records."""
    layout, table, records = targets.layout, np.zeros(targets.slots.got_count, "<i8"), []
    if targets.slots.has_got_header:
        table[0] = layout.chunks[".dynamic"].address
    for words in got:
        value = words.value
        values = targets.operands(value, slice(None), words.symbol) if isinstance(value, Operand) else value or 0
        table[words.slot] = values
        if words.relocation:
            symbols = targets.dynamic_index(words.symbol) if value is None else 0
            places = layout.chunks[".got"].address + 8 * words.slot
            records.append(rela_records(places, words.relocation, symbols, values))
    return table.tobytes(), records

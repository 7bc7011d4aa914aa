"""The global offset table (`.got`): addresses, and what the thread-local models look up."""

from typing import Literal

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen, Table
from objsmith.linker.model.chunks import WRITABLE, Chunk, whole_section
from objsmith.linker.relocs.apply import Targets, rela_records
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.linker.relocs.slots import Slots
from objsmith.targets.linker_abi import DynamicTypes
from objsmith.targets.relocations import Operand

_Value = Literal["import", "zero", "one", "address", "tp offset", "dtp offset"]


class Words(Frozen):
    """Slots that are filled alike."""

    slot: Ints
    symbol: Ints
    value: _Value  # "import": the dynamic linker looks the symbol up
    relocation: int  # the type of dynamic relocation, with that value as its addend; 0 for none


class Got(Table):
    """What fills each slot."""

    words: tuple[Words, ...]
    chunk: Chunk


def plan_got(slots: Slots, class_of_symbol: Column, mode: Mode, types: DynamicTypes) -> Got:
    """Decide each slot's contents. A program's thread-locals are in module 1, at known offsets."""
    shared = mode.is_shared
    own_module: tuple[_Value, int] = ("zero", types.tls_module) if shared else ("one", 0)
    # For each of a symbol's slots: the relocation if it is imported; its value and relocation if it is not.
    recipes: dict[Operand, list[tuple[int, _Value, int]]] = {
        Operand.GOT_SLOT: [(types.got, "address", types.relative * mode.is_pic)],
        Operand.TP_OFFSET_SLOT: [(types.tp_offset, "dtp offset" if shared else "tp offset", types.tp_offset * shared)],
        Operand.TLS_INDEX_SLOT: [(types.tls_module, *own_module), (types.dtp_offset, "dtp offset", 0)],
        Operand.TLS_DESCRIPTOR_SLOT: [(types.tls_descriptor, "dtp offset", types.tls_descriptor), (0, "zero", 0)],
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
            for mask, how in ((is_import, imported), (is_number, 0), (~is_import & ~is_number, relocation)):
                if np.count_nonzero(mask):
                    words.append(
                        Words(first[mask] + step, run.symbols[mask], "import" if mask is is_import else value, how)
                    )
    return Got(tuple(words), whole_section(".got", elf.SHT_PROGBITS, WRITABLE, 8, 8 * slots.got_count, entsize=8))


def fill_got(got: Got, targets: Targets) -> tuple[bytes, list[Column]]:
    """Return the table and its `.rela.dyn` records."""
    layout, address = targets.layout, targets.values.address
    table, records = np.zeros(got.chunk.size // 8, "<i8"), []
    if targets.slots.has_got_header:
        table[0] = layout.chunks[".dynamic"].address
    bases = {"address": 0, "tp offset": layout.thread_pointer, "dtp offset": layout.landmarks["tls"]}
    for words in got.words:
        values = address[words.symbol] - bases[words.value] if words.value in bases else int(words.value == "one")
        table[words.slot] = values
        if words.relocation:
            symbols = targets.dynamic_index(words.symbol) if words.value == "import" else 0
            places = layout.chunks[".got"].address + 8 * words.slot
            records.append(rela_records(places, words.relocation, symbols, values))
    return table.tobytes(), records

"""The global offset table: addresses, and what the thread-local models look up."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen
from objsmith.linker.layout.place import Layout
from objsmith.linker.model.parts import WRITABLE, Part, whole_section
from objsmith.linker.model.tables import Table
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.synthetic.relocations import rela_records
from objsmith.targets.linking import Linking
from objsmith.targets.relocations import Operand

_Value = Literal["import", "zero", "one", "address", "tp offset", "dtp offset"]


class Words(Frozen):
    """Slots that are filled alike."""

    slot: Ints
    symbol: Ints
    value: _Value  # "import": the loader looks the symbol up
    relocation: int  # the type that the loader applies with that value as its addend; 0 for none


class GotPlan(Table):
    """Where each symbol's slots are, and what fills them."""

    tables: dict[int, tuple[int, int]]  # by operand: the first slot, and slots a symbol
    words: tuple[Words, ...]
    has_header: bool
    part: Part

    def relocation_count(self, relative: int) -> tuple[int, int]:
        """Return how many relative relocations the table needs, and how many others."""
        total = sum(len(words.slot) for words in self.words if words.relocation)
        count = sum(len(words.slot) for words in self.words if words.relocation == relative)
        return count, total - count


def plan_got(slots: Slots, class_of_symbol: Column, mode: Mode, linking: Linking) -> GotPlan:
    """Decide each slot's contents. A program's thread-locals are in module 1, at known offsets."""
    types, shared = linking.dynamic, mode.is_shared
    has_header = linking.got_base == ".got" and mode.is_dynamic
    own_module: tuple[_Value, int] = ("zero", types.tls_module) if shared else ("one", 0)
    # For each of a symbol's slots: the relocation if it is imported; its value and relocation if it is not.
    recipes: list[tuple[Operand, Ints, list[tuple[int, _Value, int]]]] = [
        (Operand.GOT_SLOT, slots.got, [(types.got, "address", types.relative * mode.is_pic)]),
        (
            Operand.TP_OFFSET_SLOT,
            slots.tp_offset,
            [(types.tp_offset, "dtp offset" if shared else "tp offset", types.tp_offset * shared)],
        ),
        (
            Operand.TLS_INDEX_SLOT,
            slots.tls_index,
            [(types.tls_module, *own_module), (types.dtp_offset, "dtp offset", 0)],
        ),
        (
            Operand.TLS_DESCRIPTOR_SLOT,
            slots.tls_descriptor,
            [(types.tls_descriptor, "dtp offset", types.tls_descriptor), (0, "zero", 0)],
        ),
    ]
    count, tables, words = int(has_header), {}, []
    for operand, symbols, recipe in recipes:
        tables[int(operand)] = count, len(recipe)
        if not len(symbols):
            continue
        first = count + len(recipe) * np.arange(len(symbols))
        count += len(recipe) * len(symbols)
        classes = class_of_symbol[symbols]
        is_import = classes >= SymbolClass.UNRESOLVED
        is_number = (classes == SymbolClass.ABSOLUTE) | (classes == SymbolClass.BOUND) | (classes == SymbolClass.ABSENT)
        is_number &= operand == Operand.GOT_SLOT
        for step, (imported, value, relocation) in enumerate(recipe):
            cases: list[tuple[Column, _Value, int]] = [
                (is_import, "import", imported),
                (is_number, value, 0),
                (~is_import & ~is_number, value, relocation),
            ]
            words += [
                Words(first[mask] + step, symbols[mask], what, how)
                for mask, what, how in cases
                if np.count_nonzero(mask)
            ]
    if slots.has_tls_module:
        tables[Operand.TLS_MODULE_SLOT] = count, 0
        words.append(Words(np.array([count]), np.zeros(1, np.int64), *own_module))
        count += 2
    return GotPlan(
        tables,
        tuple(words),
        has_header,
        whole_section(".got", elf.SHT_PROGBITS, WRITABLE, 8, 8 * count, entsize=8),
    )


def slot_addresses(plan: GotPlan, slots: Slots, layout: Layout, operand: Operand, symbols: Ints) -> Ints:
    """Return the address of each symbol's slot of one sort."""
    holders = {
        Operand.TP_OFFSET_SLOT: slots.tp_offset,
        Operand.TLS_INDEX_SLOT: slots.tls_index,
        Operand.TLS_DESCRIPTOR_SLOT: slots.tls_descriptor,
    }.get(operand, slots.got)
    first, stride = plan.tables[operand]
    return layout.parts[".got"].address + 8 * (first + stride * holders.searchsorted(symbols))


def fill_got(
    plan: GotPlan, layout: Layout, address: Ints, dynamic_index: Callable[[Ints], Ints]
) -> tuple[bytes, list[Column]]:
    """Return the table and its relocations."""
    spot = layout.parts[".got"]
    table, records = np.zeros(spot.size // 8, "<i8"), []
    if plan.has_header:
        table[0] = layout.parts[".dynamic"].address
    bases = {"address": 0, "tp offset": layout.thread_pointer, "dtp offset": layout.landmarks["tls"]}
    for words in plan.words:
        values = address[words.symbol] - bases[words.value] if words.value in bases else int(words.value == "one")
        table[words.slot] = values
        if words.relocation:
            symbols = dynamic_index(words.symbol) if words.value == "import" else 0
            records.append(rela_records(spot.address + 8 * words.slot, words.relocation, symbols, values))
    return table.tobytes(), records

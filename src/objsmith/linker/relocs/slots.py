"""Collect what the relocations asked for: GOT slots, PLT entries and copies, each once for a symbol."""

import numpy as np

from objsmith.columns.arrays import Column, Ints, distinct, where
from objsmith.linker.model.tables import Table
from objsmith.linker.relocs.actions import Action
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.linker.relocs.scan import ACTION_BITS
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.resolution import Resolution


class Slots(Table):
    """Rising rows of the symbols that stand for their names, by what they need."""

    referenced: Ints  # all that need anything, or are not plainly in the image
    got: Ints
    tp_offset: Ints
    tls_index: Ints
    tls_descriptor: Ints
    has_tls_module: bool
    copied: Ints
    # The PLT has these three runs of entries.
    plt_imports: Ints
    plt_ifuncs: Ints
    plt_bound: Ints
    canonical: Ints  # functions whose PLT entry is their address for other images too
    calls_absolute: bool


def collect_slots(
    needs: tuple[Ints, ...],
    first_symbols: tuple[int, ...],
    resolution: Resolution,
    exports: Exports,
    class_of_symbol: Column,
    mode: Mode,
) -> Slots:
    """Join the needs of all batches, whose symbols are numbered from `first_symbols`."""
    joined = np.concatenate([part + (first << ACTION_BITS) for part, first in zip(needs, first_symbols, strict=True)])
    joined = distinct(resolution.definition[joined >> ACTION_BITS] << ACTION_BITS | joined & ((1 << ACTION_BITS) - 1))
    symbol, action = joined >> ACTION_BITS, joined & ((1 << ACTION_BITS) - 1)
    symbol_class = class_of_symbol[symbol]

    ifuncs = addressed = symbol[:0]
    if np.count_nonzero(class_of_symbol == SymbolClass.IFUNC):
        is_ifunc = symbol_class == SymbolClass.IFUNC
        # Libraries are relocated before the program, whose resolvers therefore cannot run for them.
        shared = resolution.symbol[exports.is_exported] if not mode.is_shared and mode.has_loader else symbol[:0]
        shared = shared[class_of_symbol[shared] == SymbolClass.IFUNC]
        ifuncs = distinct(np.concatenate([symbol[is_ifunc], shared]))
        addressed = np.concatenate([symbol[is_ifunc & (action != Action.PLT)], shared])
    is_called = (action == Action.PLT) | (action == Action.CANONICAL_PLT)
    return Slots(
        referenced=distinct(symbol),
        got=symbol[action == Action.GOT],
        tp_offset=symbol[action == Action.TP_OFFSET_SLOT],
        tls_index=symbol[action == Action.TLS_INDEX_SLOT],
        tls_descriptor=symbol[action == Action.TLS_DESCRIPTOR_SLOT],
        has_tls_module=Action.TLS_MODULE_SLOT in action,
        copied=symbol[action == Action.COPY],
        plt_imports=distinct(symbol[is_called & (symbol_class >= SymbolClass.UNRESOLVED)]),
        plt_ifuncs=ifuncs,
        plt_bound=symbol[is_called & (symbol_class == SymbolClass.BOUND)],
        canonical=distinct(np.concatenate([symbol[action == Action.CANONICAL_PLT], addressed])),
        calls_absolute=len(where((action == Action.NOTE) & (symbol_class == SymbolClass.ABSOLUTE))) > 0,
    )

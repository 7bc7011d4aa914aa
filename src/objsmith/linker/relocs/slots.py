"""Collect what the relocations asked for: GOT slots, PLT entries and copies, each once for a symbol."""

import numpy as np

from objsmith.columns.arrays import Column, Ints, distinct
from objsmith.frozen import Frozen, Table
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Span
from objsmith.linker.relocs.actions import SLOTS, Action
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.linker.relocs.scan import ACTION_BITS, Scan
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.resolution import Resolution
from objsmith.targets.relocations import Operand


class GotRun(Frozen):
    """Neighbouring GOT slots that serve one operand."""

    operand: Operand
    symbols: Ints  # rising
    first: int  # the number of the first slot
    width: int  # slots for each symbol


class Slots(Table):
    """Symbols by what they need, as rows of the symbol table. A global one is there as its name's definition."""

    referenced: Ints  # all that need anything, or are not plainly in the image
    got: tuple[GotRun, ...]  # only those that have symbols
    got_count: int  # of slots
    has_got_header: bool  # slot 0 holds the address of the dynamic section
    copied: Ints
    # The PLT has these three runs of entries.
    plt_imports: Ints
    plt_ifuncs: Ints
    plt_bound: Ints
    canonical: Ints  # functions whose PLT entry is their address for other images too
    calls_absolute: bool

    def got_offsets(self, operand: Operand, symbols: Ints) -> Ints:
        """Return where in the GOT each symbol's slot for an operand is."""
        run = next(run for run in self.got if run.operand == operand)
        position = run.symbols.searchsorted(symbols) * (operand != Operand.TLS_MODULE_SLOT)
        return 8 * (run.first + run.width * position)


def collect_slots(
    scans: list[Scan],
    spans: list[Span],
    resolution: Resolution,
    exports: Exports,
    class_of_symbol: Column,
    mode: Mode,
    options: LinkOptions,
) -> Slots:
    """Join the needs of all batches."""
    pairs = zip(scans, spans, strict=True)
    joined = np.concatenate([scan.needs + (span.symbols.start << ACTION_BITS) for scan, span in pairs])
    if len(read := resolution.symbol[resolution.read_imports]):
        wanted = np.where(class_of_symbol[read] == SymbolClass.IMPORTED_CODE, Action.CANONICAL_PLT, Action.COPY)
        joined = np.append(joined, read << ACTION_BITS | wanted)
    users = joined >> ACTION_BITS
    joined = distinct(resolution.definition[users] << ACTION_BITS | joined & ((1 << ACTION_BITS) - 1))
    symbol, action = joined >> ACTION_BITS, joined & ((1 << ACTION_BITS) - 1)
    symbol_class, is_asked = class_of_symbol[symbol], np.bincount(action, minlength=1 << ACTION_BITS).tolist()

    has_header = options.linking.got_base == ".got" and mode.is_dynamic
    runs, count = [], int(has_header)
    for asking, operand in enumerate(SLOTS, Action.GOT):
        if is_asked[asking]:
            # One pair of slots finds this module's own block, whichever symbol asks for it.
            symbols = np.zeros(1, np.int64) if operand == Operand.TLS_MODULE_SLOT else symbol[action == asking]
            runs.append(GotRun(operand, symbols, count, 1 if asking < Action.TLS_INDEX_SLOT else 2))
            count += runs[-1].width * len(symbols)

    ifuncs = addressed = symbol[:0]
    if np.count_nonzero(class_of_symbol == SymbolClass.IFUNC):
        is_ifunc = symbol_class == SymbolClass.IFUNC
        # Libraries are relocated before the program, so they cannot run its resolvers: they get its PLT entries.
        exported = resolution.symbol[exports.is_exported] if not mode.is_shared and mode.has_loader else symbol[:0]
        exported = exported[class_of_symbol[exported] == SymbolClass.IFUNC]
        ifuncs = distinct(np.concatenate([symbol[is_ifunc], exported]))
        addressed = np.concatenate([symbol[is_ifunc & (action != Action.PLT)], exported])
    is_canonical = action == Action.CANONICAL_PLT
    is_called = (action == Action.PLT) | is_canonical
    imports = distinct(symbol[is_called & (symbol_class >= SymbolClass.UNRESOLVED)])
    if options.incremental:  # by their last user, falling: an edit to an early object then moves no entry
        last_user = np.zeros(len(class_of_symbol), np.int32)
        last_user[resolution.definition[users]] = users
        imports = imports[(-last_user[imports]).argsort()]
    return Slots(
        referenced=distinct(symbol),
        got=tuple(runs),
        got_count=count,
        has_got_header=has_header,
        copied=symbol[action == Action.COPY],
        plt_imports=imports,
        plt_ifuncs=ifuncs,
        plt_bound=symbol[is_called & (symbol_class == SymbolClass.BOUND)],
        canonical=distinct(np.concatenate([symbol[is_canonical], addressed])),
        calls_absolute=bool(np.count_nonzero((action == Action.NOTE) & (symbol_class == SymbolClass.ABSOLUTE))),
    )

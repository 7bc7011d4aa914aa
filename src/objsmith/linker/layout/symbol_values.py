"""The final value of every symbol."""

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import Ints, Mask, lookup, where
from objsmith.elf import constants as elf
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.layout import ABSOLUTE_INDEX, Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import ABSOLUTE, Symbols
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import BssBlock
from objsmith.linker.synthetic.plt import PltPlan, entry_addresses


def absolute_assignments(symbols: Symbols, names: Names, resolution: Resolution, options: LinkOptions) -> Ints:
    """Return the assigned names whose values do not move with the image. Made-up addresses serve to find out."""
    if not resolution.assignments:
        return np.zeros(0, np.int64)
    from objsmith.linker.layout.assignments import evaluate_assignments

    values = evaluate_assignments(symbols, names, resolution, options, None, lambda row: row + 1 << 12)
    return np.array([name for name, value in values.items() if value.anchor is None], np.int64)


def compute_values(
    symbols: Symbols,
    names: Names,
    resolution: Resolution,
    libraries: tuple[LibraryUse, ...],
    batches: list[ScannedBatch],
    blocks: tuple[BssBlock, ...],
    plt: PltPlan,
    layout: Layout,
    options: LinkOptions,
) -> SymbolValues:
    """Add each symbol's offset to its section's address, then fill in the symbols that have no input section."""
    value, size = lookup(layout.address, symbols.section, 0), symbols.size.copy()
    for batch in batches:
        rows, offsets = batch.moved_symbols
        value[batch.span.symbols][rows] += offsets - batch.input.objects.symbols.value[rows]
    value += symbols.value
    index = lookup(layout.index.astype(np.int32), symbols.section, 0)
    index[symbols.section == ABSOLUTE] = ABSOLUTE_INDEX

    others = where((resolution.origin != Origin.OBJECT) & (resolution.origin != Origin.UNUSED))
    rows = resolution.symbol[others]
    value[rows] = size[rows] = index[rows] = 0
    for number, use in enumerate(libraries):
        imported = others[resolution.library[others] == number]
        size[resolution.symbol[imported]] = use.library.size[resolution.library_row[imported]]
    for block in blocks:
        home, rows = layout.chunks[block.chunk.key], block.symbol
        value[rows], size[rows], index[rows] = home.address + block.offset, block.size, home.section.index
    if resolution.builtins:
        rows = resolution.symbol[list(resolution.builtins)]
        value[rows], index[rows] = _builtin_places(resolution, layout)
    if resolution.bound:
        rows = resolution.symbol[list(resolution.bound)]
        value[rows], index[rows] = list(map(as_signed, resolution.bound.values())), ABSOLUTE_INDEX
    entries = entry_addresses(plt, layout)
    value[plt.symbols[plt.canonical]] = entries[plt.canonical]
    if resolution.assignments:  # last, because they read the values so far
        from objsmith.linker.layout.assignments import evaluate_assignments

        results = evaluate_assignments(symbols, names, resolution, options, layout, value.item)
        size[resolution.symbol[list(resolution.aliases)]] = size[resolution.symbol[list(resolution.aliases.values())]]
        rows = resolution.symbol[list(results)]
        value[rows] = [as_signed(result.number) for result in results.values()]
        index[rows] = _indices_at(layout, value[rows], resolution.type[list(results)] == elf.STT_TLS)
        index[rows[[result.anchor is None for result in results.values()]]] = ABSOLUTE_INDEX

    seen = value.copy()
    seen[plt.symbols[plt.ifuncs]] = entries[plt.ifuncs]
    # An undefined weak thread-local is never accessed, but its offset must still fit the instructions.
    absent = others[(resolution.origin[others] == Origin.UNDEFINED) & (resolution.type[others] == elf.STT_TLS)]
    seen[resolution.symbol[absent]] = layout.landmarks["tls"]
    address = callee = seen.take(resolution.definition)
    if len(entries) > len(entries[plt.ifuncs]):
        seen[plt.symbols] = entries
        callee = seen.take(resolution.definition)
    return SymbolValues(value, size, index, address, callee)


def _builtin_places(resolution: Resolution, layout: Layout) -> tuple[Ints, Ints]:
    """Return the addresses and section indices of the symbols that the linker defines, such as `_end`."""
    sections = {section.name: section for section in reversed(layout.sections)}
    places = [
        (home.address + (home.size - home.padding) * builtin.is_end, home.index)
        if (home := sections.get(builtin.section))
        else (layout.landmarks[builtin.landmark or "start"], 0)  # a section that is absent starts where it ends
        for builtin in resolution.builtins.values()
    ]
    address, index = np.array(places, np.int64).T
    is_tls = resolution.type[list(resolution.builtins)] == elf.STT_TLS
    return address, np.where(index, index, _indices_at(layout, address, is_tls))


def _indices_at(layout: Layout, addresses: Ints, is_tls: Mask) -> Ints:
    """Return the index of the loaded section that each address is in, or follows."""
    indices, both = np.ones(len(addresses), np.int64), elf.SHF_ALLOC | elf.SHF_TLS
    for flags, mask in ((elf.SHF_ALLOC, ~is_tls), (both, is_tls)):
        sections = (item for item in layout.sections if item.size and item.flags & both == flags)
        if np.count_nonzero(mask) and (starts := sorted((item.address, item.index) for item in sections)):
            start, index = np.array(starts).T
            indices[mask] = lookup(index, start.searchsorted(addresses[mask], side="right") - 1, 1)
    return indices

"""The final value of every symbol."""

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import Ints, Mask, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.layout import ABSOLUTE_INDEX, Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Symbols
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import BssBlock
from objsmith.linker.synthetic.plt import PltPlan, entry_addresses
from objsmith.targets.linker_abi import Linking


def absolute_assignments(
    symbols: Symbols, names: Names, resolution: Resolution, options: LinkOptions, linking: Linking
) -> Ints:
    """Return the assigned names whose values do not move with the image. Made-up addresses serve to find out."""
    if not resolution.assignments:
        return np.zeros(0, np.int64)
    from objsmith.linker.layout.assignments import evaluate_assignments

    values = evaluate_assignments(symbols, names, resolution, options, linking, None, lambda row: row + 1 << 12)
    return np.array([name for name, value in values.items() if value.anchor is None], np.int64)


def compute_values(
    symbols: Symbols,
    names: Names,
    resolution: Resolution,
    libraries: tuple[LibraryUse, ...],
    batches: list[ScannedBatch],
    blocks: tuple[BssBlock, ...],
    slots: Slots,
    plt: PltPlan,
    layout: Layout,
    options: LinkOptions,
    linking: Linking,
) -> SymbolValues:
    """Add each symbol's offset to its section's address, then fill in the symbols that have no input section."""
    value, size = lookup(layout.address, symbols.section, 0), symbols.size.copy()
    for batch in batches:
        rows, offsets = batch.moved_symbols
        value[batch.span.symbols][rows] += offsets - batch.input.objects.symbols.value[rows]
    value += symbols.value

    others = where((resolution.origin != Origin.OBJECT) & (resolution.origin != Origin.UNUSED))
    moved = np.sort(resolution.symbol[others])
    index = np.zeros(len(moved), np.int64)
    value[moved] = size[moved] = 0

    def put(rows: Ints, addresses: Ints | list[int], section_index: Ints | int) -> None:
        value[rows], index[moved.searchsorted(rows)] = addresses, section_index

    for number, use in enumerate(libraries):
        imported = others[resolution.library[others] == number]
        size[resolution.symbol[imported]] = use.library.size[resolution.library_row[imported]]
    for block in blocks:
        location = layout.chunks[block.chunk.key]
        put(block.symbol, location.address + block.offset, location.section.index)
        size[block.symbol] = block.size
    if resolution.builtins:
        put(resolution.symbol[list(resolution.builtins)], *_builtin_places(resolution, layout))
    if resolution.bound:
        put(resolution.symbol[list(resolution.bound)], list(map(as_signed, resolution.bound.values())), ABSOLUTE_INDEX)
    if resolution.assignments:  # last, because they read the values so far
        from objsmith.linker.layout.assignments import evaluate_assignments

        results = evaluate_assignments(symbols, names, resolution, options, linking, layout, value.item)
        size[resolution.symbol[list(resolution.aliases)]] = size[resolution.symbol[list(resolution.aliases.values())]]
        numbers = np.array([as_signed(result.number) for result in results.values()])
        indices = _indices_at(layout, numbers, resolution.type[list(results)] == elf.STT_TLS)
        indices[[result.anchor is None for result in results.values()]] = ABSOLUTE_INDEX
        put(resolution.symbol[list(results)], numbers, indices)

    entries, import_count = entry_addresses(plt, layout), len(slots.plt_imports)
    if len(slots.canonical):
        canonical = where(is_among(slots.plt_imports, slots.canonical))
        value[slots.plt_imports[canonical]] = entries[canonical]
    seen = value.copy()
    seen[slots.plt_ifuncs] = entries[import_count : import_count + len(slots.plt_ifuncs)]
    # An undefined weak thread-local is never accessed, but its offset must still fit the instructions.
    absent = others[(resolution.origin[others] == Origin.UNDEFINED) & (resolution.type[others] == elf.STT_TLS)]
    seen[resolution.symbol[absent]] = layout.landmarks["tls"]
    address = callee = seen.take(resolution.definition)
    if import_count or len(slots.plt_bound):
        seen[plt.symbols] = entries
        callee = seen.take(resolution.definition)
    return SymbolValues(value, size, moved, index, address, callee)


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

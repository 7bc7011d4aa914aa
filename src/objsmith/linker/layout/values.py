"""The final value of every symbol."""

from collections.abc import Iterator

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import Ints, Mask, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.linker.layout.place import Layout
from objsmith.linker.model.tables import ABSOLUTE, Table
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.plt import PltPlan, entry_addresses

ABSOLUTE_INDEX = -1  # SHN_ABS could be a real index in a large file


class Values(Table):
    """By symbol row."""

    # Of the symbols that stand for their names, as a symbol table shows them:
    own: Ints
    size: Ints
    moved: Ints  # the rows, rising, that are not where their input section is
    moved_index: Ints  # in step: the output section's index, 0 or ABSOLUTE_INDEX
    # Of every symbol, as a relocation sees it:
    address: Ints
    callee: Ints


def compute_values(link: Resolved, analysed: Analysed, plt: PltPlan, layout: Layout) -> Values:
    """Work out addresses from the layout."""
    symbols, resolution, slots = link.objects.symbols, link.resolution, analysed.slots
    own = lookup(layout.address, symbols.section, 0)
    for unit in analysed.units:
        rows, offsets = unit.moved_symbols
        own[unit.span.symbols][rows] += offsets - unit.batch.objects.symbols.value[rows]
    own += symbols.value

    names = where((resolution.origin != Origin.OBJECT) & (resolution.origin != Origin.UNUSED))
    moved = np.sort(resolution.symbol[names])
    index = np.zeros(len(moved), np.int64)
    size = symbols.size.copy()
    own[moved] = size[moved] = 0

    def put(rows: Ints | int, addresses: Ints | int, section_index: Ints | int) -> None:
        own[rows], index[moved.searchsorted(rows)] = addresses, section_index

    for number, use in enumerate(link.located.libraries):
        imported = names[resolution.library[names] == number]
        size[resolution.symbol[imported]] = use.library.size[resolution.library_row[imported]]
    for space in (*analysed.commons, *analysed.copies.spaces):
        spot = layout.parts[space.part.key]
        put(space.symbol, spot.address + space.offset, spot.section.index)
        size[space.symbol] = space.size
    for rows, addresses, indices in _linker_defined(link, layout, own, size):
        put(rows, addresses, indices)

    entries = entry_addresses(plt, layout)
    imports, ifuncs = np.split(entries[: len(slots.plt_imports) + len(slots.plt_ifuncs)], [len(slots.plt_imports)])
    if len(slots.canonical):
        is_canonical = is_among(slots.plt_imports, slots.canonical)
        own[slots.plt_imports[is_canonical]] = imports[is_canonical]
    seen = own.copy()
    seen[slots.plt_ifuncs] = ifuncs
    # An absent thread-local is never accessed, but its offset must fit the instructions.
    seen[
        resolution.symbol[
            names[(resolution.origin[names] == Origin.UNDEFINED) & (resolution.type[names] == elf.STT_TLS)]
        ]
    ] = layout.landmarks["tls"]
    reference = callee = seen.take(resolution.definition)
    if len(slots.plt_imports) or len(slots.plt_bound):
        seen[plt.symbols] = entries
        callee = seen.take(resolution.definition)
    return Values(own, size, moved, index, reference, callee)


def section_indices(rows: Ints, section: Ints, values: Values, layout: Layout) -> Ints:
    """Return the output section index of some symbols, whose input sections are given."""
    index = lookup(layout.index, section, 0)
    index[section == ABSOLUTE] = ABSOLUTE_INDEX
    if len(values.moved):
        is_moved = np.zeros(len(values.own), np.bool_)
        is_moved[values.moved] = True
        items = where(is_moved.take(rows))
        index[items] = values.moved_index[values.moved.searchsorted(rows[items])]
    return index


def _linker_defined(link: Resolved, layout: Layout, own: Ints, size: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield symbols with their addresses and section indices. Assignments come last: they read `own`."""
    resolution = link.resolution
    sections = {section.name: section for section in reversed(layout.sections)}

    def located(addresses: dict[int, int], is_absolute: Mask | bool) -> tuple[Ints, Ints, Ints]:
        names, values = np.array(list(addresses)), np.array(list(map(as_signed, addresses.values())))
        indices = _indices_at(layout, values, resolution.type[names] == elf.STT_TLS)
        return resolution.symbol[names], values, np.where(is_absolute, ABSOLUTE_INDEX, indices)

    if resolution.builtins:
        homes = [sections.get(builtin.section) for builtin in resolution.builtins.values()]
        addresses = [
            # The bounds of a section that does not exist are equal, and in the image.
            home.address + (home.size - home.island_size) * builtin.is_end
            if home
            else layout.landmarks[builtin.landmark or "start"]
            for builtin, home in zip(resolution.builtins.values(), homes, strict=True)
        ]
        rows, values, indices = located(dict(zip(resolution.builtins, addresses, strict=True)), False)
        own_index = np.array([home.index if home else 0 for home in homes])
        yield rows, values, np.where(own_index, own_index, indices)
    if resolution.bound:
        values = np.array(list(map(as_signed, resolution.bound.values())))
        yield resolution.symbol[list(resolution.bound)], values, np.full(len(values), ABSOLUTE_INDEX)
    if resolution.assignments:
        from objsmith.linker.layout.assignments import evaluate_assignments

        results = evaluate_assignments(link, layout, own.item)
        size[resolution.symbol[list(resolution.aliases)]] = size[resolution.symbol[list(resolution.aliases.values())]]
        is_absolute = np.array([value.anchor is None for value in results.values()])
        yield located({name: value.number for name, value in results.items()}, is_absolute)


def _indices_at(layout: Layout, addresses: Ints, is_tls: Mask) -> Ints:
    """Return the index of the loaded section that each address is in, or follows."""
    indices = np.ones(len(addresses), np.int64)
    for flags, mask in ((elf.SHF_ALLOC, ~is_tls), (elf.SHF_ALLOC | elf.SHF_TLS, is_tls)):
        sections = (
            item for item in layout.sections if item.size and item.flags & (elf.SHF_ALLOC | elf.SHF_TLS) == flags
        )
        if np.count_nonzero(mask) and (starts := sorted((item.address, item.index) for item in sections)):
            start, index = np.array(starts).T
            indices[mask] = lookup(index, start.searchsorted(addresses[mask], side="right") - 1, 1)
    return indices

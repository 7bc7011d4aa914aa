"""The final value of every symbol."""

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import Ints, lookup, where
from objsmith.elf import constants as elf
from objsmith.linker.layout.place import Layout
from objsmith.linker.passes.builtins import Builtin
from objsmith.linker.passes.resolve import Origin
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.synthetic.plt import PltPlan, entry_addresses
from objsmith.linker.tables import ABSOLUTE, Table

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

    def put(rows: Ints | int, addresses: Ints | int, section_index: int) -> None:
        own[rows], index[moved.searchsorted(rows)] = addresses, section_index

    for number, use in enumerate(link.located.libraries):
        imported = names[resolution.library[names] == number]
        size[resolution.symbol[imported]] = use.library.size[resolution.library_row[imported]]
    for space in (*analysed.commons, *analysed.copies.spaces):
        spot = layout.parts[space.part.key]
        put(space.symbol, spot.address + space.offset, spot.section.index)
        size[space.symbol] = space.size
    sections = {section.name: section for section in reversed(layout.sections)}
    for name, builtin in resolution.builtins.items():
        section = sections.get(builtin.section)
        address = (
            _builtin_address(builtin, layout) if section is None else section.end if builtin.is_end else section.address
        )
        put(
            resolution.symbol[name],
            address,
            section.index if section else index_at(layout, address, builtin.type == elf.STT_TLS),
        )
    for name, address in resolution.bound.items():
        put(resolution.symbol[name], as_signed(address), ABSOLUTE_INDEX)
    if resolution.assignments:
        from objsmith.linker.layout.assignments import evaluate_assignments

        values = evaluate_assignments(symbols, link.names, resolution, link.options, link.linking, layout, own.item)
        for name, assignment in dict(resolution.assignments).items():
            number, anchor = values[name]
            is_tls = resolution.type[name] == elf.STT_TLS
            put(
                resolution.symbol[name],
                as_signed(number),
                index_at(layout, as_signed(number), is_tls) if anchor else ABSOLUTE_INDEX,
            )
            if (source := assignment.value).operator == "symbol":
                size[resolution.symbol[name]] = size[resolution.symbol[link.names.find([source.name])[0]]]

    entries = entry_addresses(plt, layout)
    imports, ifuncs = np.split(entries[: len(slots.plt_imports) + len(slots.plt_ifuncs)], [len(slots.plt_imports)])
    if len(slots.canonical):
        is_canonical = np.isin(slots.plt_imports, slots.canonical)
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


def index_at(layout: Layout, address: int, is_tls: bool) -> int:
    """Return the index of the loaded section that an address is in, or follows."""
    wanted = elf.SHF_ALLOC | elf.SHF_TLS * is_tls
    sections = [item for item in layout.sections if item.size and item.flags & (elf.SHF_ALLOC | elf.SHF_TLS) == wanted]
    return max(((item.address, item.index) for item in sections if item.address <= address), default=(0, 1))[1]


def _builtin_address(builtin: Builtin, layout: Layout) -> int:
    """The bounds of a section that does not exist are equal, and in the image."""
    return layout.landmarks[builtin.landmark or "start"]

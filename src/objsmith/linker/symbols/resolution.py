"""Symbol resolution: bind every name to one definition.

A strong definition beats a common symbol, which beats a weak definition; among equals, the first file linked
wins. A name that no object defines may be the linker's own, or come from a shared library.
"""

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, Mask, distinct, first_of_group, lookup, where
from objsmith.elf import constants as elf
from objsmith.frozen import Table, replace
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model.options import Assignment, LinkOptions
from objsmith.linker.model.tables import COMMON, LARGE_COMMON, NO_CONTENT, UNDEFINED, Codes, Objects, Symbols
from objsmith.linker.symbols.linker_defined import Builtin, builtins
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linker.symbols.selection import Selection


class Origin(Codes):
    """Where a name's definition comes from. Up to BUILTIN, it is in the output."""

    OBJECT = 0
    COMMON = 1
    ASSIGNED = 2
    BUILTIN = 3
    BOUND = 4
    LIBRARY = 5
    UNDEFINED = 6
    UNUSED = 7  # only files that are not linked have it


# Of a name's symbols, the one with the lowest rank wins, and of those the first that is linked.
_STRONG, _COMMON, _WEAK, _REFERENCE, _WEAK_REFERENCE, _UNUSED = range(6)
_ORIGIN_OF_RANK = np.array(
    [Origin.OBJECT, Origin.COMMON, Origin.OBJECT, Origin.UNDEFINED, Origin.UNDEFINED, Origin.UNUSED], np.int8
)
_STRICTER_VISIBILITY = (elf.STV_PROTECTED, elf.STV_HIDDEN, elf.STV_INTERNAL)


class Resolution(Table):
    """What each name resolves to. Its winning symbol represents it; without a definition, its first reference does."""

    definition: Ints  # by symbol: the row of its name's winning symbol; for a local symbol, its own
    symbol: Ints  # by name, as are the next ones
    origin: Column
    type: Column
    binding: Column  # weak for an import only if every reference is
    visibility: Column  # the strictest that any of its symbols asks for
    library: Ints  # or NONE
    library_row: Ints
    duplicates: Ints  # strong definitions that lost
    commons: Ints  # all common symbols of selected files, winners or not
    builtins: dict[int, Builtin]
    assignments: list[tuple[int, Assignment]]  # those in force, in order, each with its name
    aliases: dict[int, int]  # for a name that is assigned another, the one at the end of the chain
    bound: dict[int, int]


def resolve(
    objects: Objects,
    names: Names,
    selection: Selection,
    is_kept: Mask,
    graph: LibraryGraph,
    matches: Matches,
    options: LinkOptions,
) -> Resolution:
    """Choose among objects first, then the linker's own symbols, bound addresses and libraries, in order."""
    symbols = objects.symbols
    file = symbols.file.take(names.symbol)
    used = where(selection.is_selected.take(file))
    row, name = names.symbol[used], names.of_global[used]
    rank = _rank(symbols, row, is_kept)
    # One number sorts by rank, then by the order of the files, and ends in the row.
    best = np.full(names.count, _UNUSED << 60)
    np.minimum.at(best, name, rank.astype(np.int64) << 60 | (selection.rank << 32).take(file[used]) | row)
    symbol, best_rank = best & 0xFFFFFFFF, best >> 60
    definition = np.arange(len(symbols.file))
    definition[row] = winner = symbol[name]

    visibility = np.zeros(names.count, np.uint8)
    asked = symbols.other[row] & 3
    restricted = where(asked)
    for level in _STRICTER_VISIBILITY if len(restricted) else ():
        visibility[name[restricted[asked[restricted] == level]]] = level
    binding = symbols.binding.take(symbol) if len(row) else visibility.copy()
    binding[best_rank == _REFERENCE] = elf.STB_GLOBAL
    if not options.gnu_unique:
        binding[binding == elf.STB_GNU_UNIQUE] = elf.STB_WEAK
    resolution = Resolution(
        definition=definition,
        symbol=symbol,
        origin=_ORIGIN_OF_RANK.take(best_rank),
        type=symbols.type.take(symbol) if len(row) else visibility.copy(),
        binding=binding,
        visibility=visibility,
        library=np.full(names.count, NONE, np.int32),
        library_row=np.zeros(names.count, np.int32),
        duplicates=_duplicates(symbols, row, winner, rank),
        commons=row[rank == _COMMON],
        builtins={},
        assignments=[],
        aliases={},
        bound={},
    )
    _assign(resolution, names, options.assignments)
    if options.kind != "relocatable":
        _add_builtins(resolution, objects, names, is_kept, options, bool(selection.needed))
        _bind(resolution, names, options)
        _import(resolution, symbols, names, selection.needed, graph, matches)
    return resolution


def _rank(symbols: Symbols, rows: Ints, is_kept: Mask) -> Column:
    section, binding = symbols.section[rows], symbols.binding[rows]
    rank = (binding != elf.STB_GLOBAL) * np.int8(_WEAK)
    rank[~lookup(is_kept, section, True) | (section == NO_CONTENT)] = _REFERENCE
    references = where(section == UNDEFINED)
    rank[references] = np.where(binding[references] == elf.STB_WEAK, _WEAK_REFERENCE, _REFERENCE)
    rank[(section == COMMON) | (section == LARGE_COMMON)] = _COMMON
    return rank  # type: ignore[no-any-return]


def _duplicates(symbols: Symbols, rows: Ints, winner: Ints, rank: Column) -> Ints:
    """Return the strong definitions that lost, other than those at the winner's own address."""
    losers = where((rank == _STRONG) & (winner != rows))
    rows, winner = rows[losers], winner[losers]
    if not len(rows):
        return rows
    return rows[~symbols.coincide(rows, winner)]


def _define(resolution: Resolution, name: int, origin: int, visibility: int, symbol_type: int) -> None:
    resolution.origin[name], resolution.type[name], resolution.binding[name] = (
        origin,
        symbol_type,
        elf.STB_GLOBAL,
    )
    if resolution.visibility[name] in (elf.STV_DEFAULT, elf.STV_PROTECTED) and visibility != elf.STV_DEFAULT:
        resolution.visibility[name] = visibility


def _assign(resolution: Resolution, names: Names, assignments: tuple[Assignment, ...]) -> None:
    """Define the names of --defsym and scripts. `x = DEFINED(x) ? x : 1` is settled now, while objects alone count."""
    if not assignments:
        return
    numbers = names.find(assignment.name for assignment in assignments).tolist()
    for name, assignment in zip(numbers, assignments, strict=True):
        if name == NONE:
            continue
        is_defined, value = resolution.origin[name] < Origin.UNDEFINED, assignment.value
        if value.operator == "?" and (value.operands[0].operator, value.operands[0].name) == (
            "DEFINED",
            assignment.name,
        ):
            value = value.operands[1 if is_defined else 2]
        is_idle = is_defined and (value.operator, value.name) == ("symbol", assignment.name)
        if not is_idle and (not assignment.is_provided or resolution.origin[name] == Origin.UNDEFINED):
            resolution.assignments.append((name, replace(assignment, value=value)))
            _define(resolution, name, Origin.ASSIGNED, elf.STV_HIDDEN * assignment.is_hidden, elf.STT_NOTYPE)
    texts = {
        name: item.value.name for name, item in dict(resolution.assignments).items() if item.value.operator == "symbol"
    }
    source_of = {
        name: source for name, source in zip(texts, names.find(texts.values()).tolist(), strict=True) if source != NONE
    }
    for name in list(source_of):
        chain = []
        while name in source_of:  # each link is followed once, so a cycle ends too
            chain.append(name)
            name = source_of.pop(name)
        root = resolution.aliases.get(name, name)
        resolution.aliases.update(dict.fromkeys(chain, root))
        resolution.type[chain] = resolution.type[root]


def _add_builtins(
    resolution: Resolution,
    objects: Objects,
    names: Names,
    is_kept: Mask,
    options: LinkOptions,
    has_libraries: bool,
) -> None:
    stem = objects.sections.stem
    stems = [objects.stems[number] for number in distinct(stem[is_kept & (stem >= len(KNOWN_STEMS))]).tolist()]
    table = builtins(stems, options, is_dynamic=has_libraries or options.kind != "program")
    for name, builtin in zip(names.find(table).tolist(), table.values(), strict=True):
        if name != NONE and resolution.origin[name] == Origin.UNDEFINED:
            resolution.builtins[name] = builtin
            _define(resolution, name, Origin.BUILTIN, builtin.visibility, builtin.type)


def _bind(resolution: Resolution, names: Names, options: LinkOptions) -> None:
    if options.binder:
        open_names = where((resolution.origin == Origin.UNDEFINED) & (resolution.visibility == elf.STV_DEFAULT))
        texts, types = names.index.strings.take(open_names).tolist(), resolution.type[open_names].tolist()
        for name, found in zip(open_names.tolist(), map(options.binder, texts, types), strict=True):
            if found is not None:
                resolution.origin[name], resolution.bound[name] = Origin.BOUND, found


def _import(
    resolution: Resolution,
    symbols: Symbols,
    names: Names,
    needed: tuple[int, ...],
    graph: LibraryGraph,
    matches: Matches,
) -> None:
    """Give each open name to the first of the needed libraries that defines it."""
    place = np.full(len(graph.libraries), NONE)
    place[list(needed)] = range(len(needed))
    rows = where(matches.is_definition & (place[matches.library] != NONE))
    rows = rows[place[matches.library[rows]].argsort(kind="stable")]
    name, symbol, theirs = matches.name[rows], matches.symbol[rows], graph.symbols
    is_open = resolution.origin[name] == Origin.UNDEFINED
    if len(resolution.commons):
        # As in GNU ld, a common symbol only declares a variable that a library defines, if that is large enough.
        size = np.zeros(names.count, np.int64)
        np.maximum.at(size, names.of_symbols(resolution.commons), symbols.size[resolution.commons])
        is_large_enough = theirs.size[symbol] >= size[name] + theirs.is_weak[symbol]
        is_open |= (
            (resolution.origin[name] == Origin.COMMON) & (theirs.type[symbol] == elf.STT_OBJECT) & is_large_enough
        )
    rows = where(is_open & (resolution.visibility[name] == elf.STV_DEFAULT))
    rows = rows[first_of_group(name[rows], rows, names.count)[name[rows]] == rows]
    name, symbol = name[rows], symbol[rows]
    resolution.origin[name] = Origin.LIBRARY
    resolution.library[name], resolution.library_row[name] = theirs.library[symbol], theirs.row[symbol]
    resolution.type[name] = np.where(theirs.type[symbol] == elf.STT_GNU_IFUNC, elf.STT_FUNC, theirs.type[symbol])

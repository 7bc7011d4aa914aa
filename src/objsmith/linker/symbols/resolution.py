"""Symbol resolution: bind every name to one definition.

The search for archive members has settled which object or shared library defines a name. An assignment overrides
either. A name that no object defines may also be the linker's own, or be given an address by the caller.
"""

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, Mask, distinct, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.frozen import Table, replace
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model import tables
from objsmith.linker.model.options import Assignment, Expression, LinkOptions
from objsmith.linker.model.tables import NO_CONTENT, UNDEFINED, Objects
from objsmith.linker.symbols.linker_defined import Builtin, builtins
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linker.symbols.selection import Selection


class Origin:
    """Where a name's definition comes from. Up to BUILTIN, it is in the output."""

    OBJECT = 0
    COMMON = 1
    ASSIGNED = 2
    BUILTIN = 3
    BOUND = 4
    LIBRARY = 5
    UNDEFINED = 6
    UNUSED = 7  # only files that are not linked have it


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
    least_common_size: Ints  # by name, if there are any: the size that the libraries' variables have
    builtins: dict[int, Builtin]
    assignments: list[tuple[int, Assignment]]  # those in force, in order, each with its name
    aliases: dict[int, int]  # for a name that is assigned another, the one at the end of the chain
    bound: dict[int, int]
    read_imports: Ints = np.zeros(0, np.int64)  # libraries' names that assignments read, from a copy or a PLT entry
    pinned: Ints = np.zeros(0, np.int64)  # the names that always bind within the output


def resolve(
    objects: Objects, names: Names, selection: Selection, is_kept: Mask, matches: Matches, options: LinkOptions
) -> Resolution:
    """Take the objects' definitions first, then the linker's own symbols, bound addresses and libraries, in order."""
    symbols = objects.symbols
    used = where(selection.is_selected.take(symbols.file.take(names.symbol)))
    row, name = names.symbol[used], names.of_global[used]
    section, binding = symbols.section.take(row), symbols.binding.take(row)
    is_common = tables.is_common(section)
    is_defined = (section != UNDEFINED) & (section != NO_CONTENT) & lookup(is_kept, section, True)
    origin, symbol = np.full(names.count, Origin.UNUSED, np.int8), np.zeros(names.count, np.int64)
    winners = where(is_defined & (selection.definer.take(name) == row))
    origin[name[winners]], symbol[name[winners]] = is_common[winners] * Origin.COMMON, row[winners]
    others = where(origin.take(name) == Origin.UNUSED)[::-1]  # backwards, so that a name's first symbol stays
    origin[name[others]], symbol[name[others]] = Origin.UNDEFINED, row[others]
    strong = others[(binding[others] != elf.STB_WEAK) | (section[others] != UNDEFINED)]
    definition = np.arange(len(symbols.file))
    definition[row] = winner = symbol[name]

    visibility, asked = np.zeros(names.count, np.uint8), symbols.other.take(row) & 3
    losers = where(is_defined & ~is_common & (binding != elf.STB_WEAK) & (winner != row))
    if options.allow_multiple_definition:  # a duplicate is ignored altogether
        # Once an assignment has replaced an object's definition, even a weak one is a duplicate.
        closed_at = np.full(names.count, len(selection.time) + len(selection.is_loaded))
        closed_at[list(selection.overridden_at)] = list(selection.overridden_at.values())
        is_late = selection.time[symbols.file[row]] >= closed_at[name]
        asked[losers] = asked[is_defined & ~is_common & is_late] = elf.STV_DEFAULT
    restricted = where(asked)
    np.minimum.at(visibility.view(np.int8), name[restricted], asked[restricted].view(np.int8) - 4)  # 1 is the strictest
    is_unique = (binding[losers] == elf.STB_GNU_UNIQUE) & (symbols.binding[winner[losers]] == elf.STB_GNU_UNIQUE)
    resolution = Resolution(
        definition=definition,
        symbol=symbol,
        origin=origin,
        type=lookup(symbols.type, symbol, 0),
        binding=lookup(symbols.binding, symbol, 0),
        visibility=visibility & 3,
        library=np.full(names.count, NONE, np.int32),
        library_row=np.zeros(names.count, np.int32),
        duplicates=row[losers[~is_unique & ~symbols.coincide(row[losers], winner[losers])]],
        commons=row[is_common],
        least_common_size=np.zeros(names.count if is_common.any() else 0, np.int64),
        builtins={},
        assignments=[],
        aliases={},
        bound={},
    )
    resolution.binding[name[strong]] = elf.STB_GLOBAL
    if selection.assignments:
        _assign(resolution, names, selection)
    if options.kind == "relocatable":
        return resolution

    _supply(resolution, objects, names, is_kept, bool(selection.needed) or options.kind != "program", options)
    rows = where((selection.imported != NONE) & (resolution.origin == Origin.UNDEFINED))
    theirs, graph, resolution.origin[rows] = selection.imported[rows], matches.graph, Origin.LIBRARY
    resolution.library[rows], resolution.library_row[rows] = graph.library[theirs], graph.row[theirs]
    resolution.type[rows] = np.where(graph.type[theirs] == elf.STT_GNU_IFUNC, elf.STT_FUNC, graph.type[theirs])
    if len(resolution.commons):
        _size_commons(resolution, objects, names, selection, matches)
    if resolution.assignments and options.kind != "shared":
        return replace(resolution, read_imports=_read_imports(resolution, names, options))
    return resolution


def _read_imports(resolution: Resolution, names: Names, options: LinkOptions) -> Ints:
    """A program can give a library's variable an address of its own, and at a fixed address a function too."""
    read = distinct(names.among(text for _, item in resolution.assignments for text in item.value.symbols()))
    is_fixed, kind = options.kind == "program" and not options.prefer_pie, resolution.type[read]
    can_have_address = (kind == elf.STT_FUNC) & is_fixed | (kind == elf.STT_OBJECT) & options.copy_relocations
    return read.take(where((resolution.origin[read] == Origin.LIBRARY) & can_have_address))


def _define(resolution: Resolution, name: int, origin: int, visibility: int, kind: int) -> None:
    resolution.origin[name], resolution.type[name], resolution.binding[name] = origin, kind, elf.STB_GLOBAL
    if resolution.visibility[name] in (elf.STV_DEFAULT, elf.STV_PROTECTED) and visibility != elf.STV_DEFAULT:
        resolution.visibility[name] = visibility


def _assign(resolution: Resolution, names: Names, selection: Selection) -> None:
    """Define the names of --defsym and scripts. DEFINED is settled now: it counts files and earlier assignments."""

    def settled(part: Expression) -> Expression:
        if part.operator == "DEFINED":
            name = names.among([part.name])
            is_imported = (selection.imported[name] != NONE) & (part.name not in selection.provided_late)
            is_defined = (resolution.origin[name] < Origin.UNDEFINED) | is_imported
            return Expression("number", number=int(is_defined.any()))
        is_chosen = part.operator == "?" and part.operands[0].operator == "number"
        return part.operands[1 if part.operands[0].number else 2] if is_chosen else part

    numbers = names.find(assignment.name for assignment in selection.assignments).tolist()
    for name, assignment in zip(numbers, selection.assignments, strict=True):
        value = assignment.value.rewritten(settled)
        if resolution.origin[name] >= Origin.UNDEFINED or (value.operator, value.name) != ("symbol", assignment.name):
            resolution.assignments.append((name, replace(assignment, value=value)))
            _define(resolution, name, Origin.ASSIGNED, elf.STV_HIDDEN * assignment.is_hidden, elf.STT_NOTYPE)
    last = dict(resolution.assignments)
    texts = {name: item.value.name for name, item in last.items() if item.value.operator == "symbol"}
    aliases, source = list(texts), np.arange(names.count)
    source[aliases] = names.find(texts.values())
    for _ in range(len(aliases).bit_length()):  # each round halves every chain
        source = source[source]
    resolution.aliases.update(zip(aliases, source[aliases].tolist(), strict=True))
    resolution.type[aliases] = resolution.type[source[aliases]]


def _supply(
    resolution: Resolution, objects: Objects, names: Names, is_kept: Mask, is_dynamic: bool, options: LinkOptions
) -> None:
    """Define what no object does and the linker can, and then what the caller can."""
    stem = objects.sections.stem
    stems = [objects.stems[number] for number in distinct(stem[is_kept & (stem >= len(KNOWN_STEMS))]).tolist()]
    table = builtins(stems, options, is_dynamic=is_dynamic)
    for name, builtin in zip(names.find(table).tolist(), table.values(), strict=True):
        if name != NONE and resolution.origin[name] == Origin.UNDEFINED:
            resolution.builtins[name] = builtin
            _define(resolution, name, Origin.BUILTIN, builtin.visibility, builtin.type)
    if options.binder:
        rows = where((resolution.origin == Origin.UNDEFINED) & (resolution.visibility == elf.STV_DEFAULT))
        texts, types = names.index.strings.take(rows).tolist(), resolution.type[rows].tolist()
        for name, address in zip(rows.tolist(), map(options.binder, texts, types), strict=True):
            if address is not None:
                resolution.origin[name], resolution.bound[name] = Origin.BOUND, address


def _size_commons(
    resolution: Resolution, objects: Objects, names: Names, selection: Selection, matches: Matches
) -> None:
    """A common symbol grows to the size of a library's variable. If it yields to one, that must be large enough."""
    name, graph = names.of_symbols(resolution.commons), matches.graph
    is_variable = graph.type[matches.symbol] == elf.STT_OBJECT
    rows = where(is_among(matches.name, name) & selection.is_loaded[matches.library] & is_variable)
    np.maximum.at(resolution.least_common_size, matches.name[rows], graph.size[matches.symbol[rows]])
    size, theirs = objects.symbols.size[resolution.commons], lookup(graph.size, selection.imported[name], 0)
    for item in where((resolution.origin[name] == Origin.LIBRARY) & (theirs > 0) & (theirs < size)):
        text, library = names.text(name[item]), graph.libraries[resolution.library[name[item]]].name
        what = f"common symbol {printable(text)} has {size[item]} bytes, but only {theirs[item]} in {library}"
        file, hint = objects.file_of(resolution.commons[item]), "declare it with one size, or rename one of the two"
        raise LinkError(Diagnostic(file, what, hint, (), "common-size", {"symbol": text}))

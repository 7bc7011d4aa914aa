"""Choose the archive members and --as-needed libraries that the link uses.

As in lld, a name comes from the first archive that defines it, wherever the reference stands, unless a
library that defines it comes before that archive or before the reference.
"""

import numpy as np

from objsmith.columns.arrays import (
    NONE,
    Column,
    Ints,
    Mask,
    distinct,
    expand_ranges,
    first_of_group,
    is_among,
    lookup,
    where,
)
from objsmith.elf import constants as elf
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.tables import COMMON, LARGE_COMMON, UNDEFINED, Files, Symbols, Table
from objsmith.linker.symbols.names import Match, Names

# How well a name is defined so far. A common symbol still pulls in a member that initialises it.
_UNDEFINED, _COMMON, _DEFINED = 0, 1, 2
_FIRST, _NEVER = -1, 1 << 62  # places on the command line


class Selection(Table):
    """What is linked, and why."""

    is_selected: Mask  # by file
    rank: Ints  # by file: its place in the order in which files are linked
    is_needed: tuple[bool, ...]  # by library that the link names
    is_loaded: Mask  # by library of the graph: needed, or brought along by one that is
    wanted_name: Ints  # by file: the name that it was pulled in for, or NONE
    wanted_by: Ints  # by file: the symbol that referred to that name; NONE for an option or a library


def select(
    files: Files,
    symbols: Symbols,
    names: Names,
    is_lazy_source: tuple[bool, ...],
    libraries: tuple[LibraryUse, ...],
    graph: LibraryGraph,
    matches: list[Match],
    roots: Ints,
    predefined: Ints,
) -> Selection:
    """Follow references from the objects and from the names in `roots`. Names in `predefined` need nothing."""
    is_lazy = np.array(is_lazy_source, np.bool_)[files.source]
    library_of_name = np.full(names.count, NONE)
    for number, match in reversed(list(enumerate(matches))):
        library_of_name[match.defined] = number
    puller = _Puller(symbols, names, is_lazy, predefined)
    if np.count_nonzero(is_lazy):
        puller.find_providers(files, library_of_name, np.array([use.position for use in libraries], np.int64))
    puller.add(where(~is_lazy))
    puller.want(roots, _FIRST)

    needed: set[int] = set()
    fresh = {number for number, use in enumerate(libraries) if not use.as_needed}
    is_loaded = graph.loaded_with(needed)
    while libraries:
        fresh.update(library_of_name[puller.unmet(libraries, matches, library_of_name)].tolist())
        fresh -= {NONE, *needed}
        if not (fresh := fresh or _unnamed_but_used(graph, is_loaded, len(libraries), names, puller.state_of_name)):
            break
        needed |= fresh
        is_loaded = graph.loaded_with(needed)
        for number in sorted(fresh):
            puller.want(matches[number].wanted, libraries[number].position)
    is_needed = tuple(number in needed for number in range(len(libraries)))
    return Selection(
        puller.is_selected, np.arange(len(is_lazy)), is_needed, is_loaded, puller.wanted_name, puller.wanted_by
    )


def _unnamed_but_used(
    graph: LibraryGraph, is_loaded: Mask, named_count: int, names: Names, state_of_name: Column
) -> set[int]:
    """Return the libraries that a loaded one uses without naming them. GNU ld keeps these too."""
    if not len(unmet := graph.unmet(is_loaded)):
        return set()
    name = names.index.find(graph.references.take(unmet), graph.hashes[unmet])
    offers = graph.first_offers(unmet[lookup(state_of_name, name, _UNDEFINED) == _UNDEFINED])
    return set(offers[(offers != NONE) & (offers < named_count)].tolist())


class _Puller:
    """Pulls in members in rounds. Arrays are by global symbol unless they say otherwise."""

    def __init__(self, symbols: Symbols, names: Names, is_lazy: Mask, predefined: Ints) -> None:
        self.symbols, self.row, self.name, self.is_lazy = symbols, names.symbol, names.of_global, is_lazy
        self.file = symbols.file[self.row]
        section = symbols.section[self.row]
        self.is_common = (section == COMMON) | (section == LARGE_COMMON)
        self.gives = (section != UNDEFINED) * np.int8(_DEFINED) - self.is_common
        self.is_strong = symbols.binding[self.row] != elf.STB_WEAK
        self.is_reference = (section == UNDEFINED) & self.is_strong
        self.bounds = self.file.searchsorted(np.arange(len(is_lazy) + 1, dtype=self.file.dtype))
        self.provider = np.full(len(self.row), NONE)
        self.member_of_name = self.library_position = np.full(names.count, NONE)
        self.state_of_name = np.zeros(names.count, np.int8)
        self.state_of_name[predefined] = _DEFINED
        self.is_selected = np.zeros(len(is_lazy), np.bool_)
        self.wanted_name, self.wanted_by = np.full((2, len(is_lazy)), NONE)

    def find_providers(self, files: Files, library_of_name: Ints, library_position: Ints) -> None:
        offers = where((self.gives != _UNDEFINED) & self.is_lazy[self.file])
        member = first_of_group(self.name[offers], self.file[offers], len(library_of_name))
        self.member_of_name = member
        # A library takes a name from an archive after it, and from one before it that nothing has asked yet.
        self.library_position = lookup(library_position, library_of_name, _NEVER)
        contested = where((library_of_name != NONE) & (member != NONE))
        self.library_position[contested[self.library_position[contested] <= files.source[member[contested]]]] = _FIRST
        asks = where(self.is_reference)
        is_hidden = self.symbols.other[self.row[asks]] & 3 != elf.STV_DEFAULT  # no library can satisfy these
        asks = asks[is_hidden | (files.source[self.file[asks]] < self.library_position[self.name[asks]])]
        self.provider[asks] = member[self.name[asks]]
        if len(commons := where(self.is_common)):
            is_data = self.symbols.type[self.row[offers]] != elf.STT_FUNC
            offers = offers[(self.gives[offers] == _DEFINED) & self.is_strong[offers] & is_data]
            self.provider[commons] = first_of_group(self.name[offers], self.file[offers], len(member))[
                self.name[commons]
            ]

    def add(self, frontier: Ints) -> None:
        """Select some files, and all the members that they lead to."""
        while len(frontier):
            self.is_selected[frontier] = True
            starts = self.bounds[frontier]
            globals_ = expand_ranges(starts, self.bounds[frontier + 1] - starts)
            np.maximum.at(self.state_of_name, self.name[globals_], self.gives[globals_])
            asks = globals_[self.provider[globals_] != NONE]
            asks = asks[self.state_of_name[self.name[asks]] <= self.gives[asks]]
            frontier = self._pull(self.provider[asks], self.name[asks], self.row[asks])

    def want(self, names: Ints, position: int) -> None:
        """Select the members that define some names, which are asked for at a place among the sources."""
        is_open = (self.state_of_name[names] == _UNDEFINED) & (position < self.library_position[names])
        names = names[is_open & (self.member_of_name[names] != NONE)]
        if len(names):
            self.add(self._pull(self.member_of_name[names], names, np.full(len(names), NONE)))

    def unmet(self, libraries: tuple[LibraryUse, ...], matches: list[Match], library_of_name: Ints) -> Ints:
        """Return the names that selected files need of a library: undefined ones, and commons that it defines."""
        names = self.name[(self.is_reference | self.is_common) & self.is_selected[self.file]]
        names = names[(self.state_of_name[names] < _DEFINED) & (library_of_name[names] != NONE)]
        if np.count_nonzero(is_common := self.state_of_name[names] == _COMMON):
            pairs = zip(libraries, matches, strict=True)
            variables = [match.defined[use.library.type[match.definition] == elf.STT_OBJECT] for use, match in pairs]
            names = names[~is_common | is_among(names, np.concatenate(variables))]
        return distinct(names)

    def _pull(self, members: Ints, names: Ints, referrers: Ints) -> Ints:
        # Backwards, so that the first reference is the one on record.
        self.wanted_name[members[::-1]], self.wanted_by[members[::-1]] = names[::-1], referrers[::-1]
        return distinct(members)

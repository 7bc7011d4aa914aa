"""Choose the archive members and --as-needed libraries that the link uses.

`linking.selection` searches the command line in GNU ld's order. This file puts ELF into its terms: a shared
library is one more file, which is lazy under --as-needed, and a reference that only some definitions satisfy
asks for a name of its own.
"""

from collections.abc import Iterable
from itertools import chain, groupby

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, distinct, is_among, lookup, mask_of, owners, where
from objsmith.elf import constants as elf
from objsmith.errors import LinkError
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.input.locate import Operand
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import COMMON, LARGE_COMMON, UNDEFINED, Files, Symbols, Table, Unlinkable
from objsmith.linker.symbols.linker_defined import is_linker_defined
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linker.symbols.requests import requested_names
from objsmith.linking.selection import Group, Mentions, Selector, Step

_MAX_FAULTS = 20


class Selection(Table):
    """What is linked, in what order, and why."""

    roots: Ints  # the names that options ask for: the entry point, -u and the like
    is_selected: Mask  # by file
    rank: Ints  # by file: rises in the order in which files are linked
    needed: tuple[int, ...]  # the libraries that the output depends on, in that order
    is_loaded: Mask  # by library of the graph: needed, or a dependency of one that is
    wanted_name: Ints  # by file: the name that it was pulled in for, or NONE
    wanted_by: Ints
    referrer: Ints  # by file: the one that referred to that name; NONE for an option or a library


def select(
    files: Files,
    symbols: Symbols,
    names: Names,
    operands: tuple[Operand, ...],
    graph: LibraryGraph,
    matches: Matches,
    options: LinkOptions,
    unlinkable: Unlinkable = Unlinkable(*[np.zeros(0, np.int64)] * 3),  # noqa: B008
) -> Selection:
    """Link what GNU ld would, and then what it would have found had the archives come later."""
    file_count = len(files.source)
    search = _Search(symbols, names, file_count, graph, matches, unlinkable)
    selector, steps = search.selector, _steps(operands, files.source, unlinkable.source, search.first_unlinkable)
    roots, assigned = requested_names(names, options)
    selector.define(search.with_variants(assigned))
    selector.want(roots)
    selector.scan(steps)
    while search.prepare_sweep(roots, options) and selector.scan(steps):
        selector.sweep(steps)
    if len(faults := unlinkable.fault[selector.is_selected[search.first_unlinkable :]]):
        raise LinkError(*faults[:_MAX_FAULTS])

    needed = search.needed()
    reason, referrer = selector.reasons()[:file_count], selector.referrers()[:file_count]
    referrer[referrer >= file_count] = NONE
    return Selection(
        roots=roots,
        is_selected=selector.is_selected[:file_count],
        rank=selector.rank()[:file_count],
        needed=tuple(sorted(needed, key=lambda library: selector.position_of[file_count + library])),
        is_loaded=graph.loaded_with(needed),
        wanted_name=lookup(search.plain_name, reason, NONE),
        referrer=referrer,
        wanted_by=np.where(referrer == NONE, NONE, symbols.file.searchsorted(referrer)),
    )


def _steps(
    operands: tuple[Operand, ...], source_of_file: Ints, source_of_unlinkable: Ints, first_unlinkable: int
) -> list[Step | Group]:
    """Turn the command line into ranges of files."""
    edges, file_count = (
        np.arange(max((operand.sources.stop for operand in operands), default=0) + 1),
        len(source_of_file),
    )
    bounds = source_of_file.searchsorted(edges).tolist()
    bad_bounds = (first_unlinkable + source_of_unlinkable.searchsorted(edges)).tolist()

    def step_of(position: int) -> Step | Group:
        sources, library, is_lazy, _ = operands[position]
        if library != NONE:
            return Step(range(file_count + library, file_count + library + 1), is_lazy, position)
        step = Step(range(bounds[sources.start], bounds[sources.stop]), is_lazy)
        bad = range(bad_bounds[sources.start], bad_bounds[sources.stop])
        return Group([step, Step(bad, is_lazy)]) if bad else step

    def nest(positions: Iterable[int], depth: int) -> list[Step | Group]:
        steps: list[Step | Group] = []
        for group, run in groupby(positions, lambda position: operands[position].groups[depth : depth + 1]):
            own = list(run)
            steps += [Group(nest(own, depth + 1))] if group else map(step_of, own)
        return steps

    # Objects that the linker itself makes come after the last operand.
    return [Step(range(bounds[-1], file_count), False), *nest(range(len(operands)), 0)]


class _Search:
    """A `Selector` whose files are the objects, then the named libraries, then the files that cannot be linked.

    A reference that only some definitions satisfy asks for a variant of its name. The numbers run: the
    objects' names; the libraries' own names, by which they satisfy each other; the variants.
    """

    def __init__(
        self,
        symbols: Symbols,
        names: Names,
        file_count: int,
        graph: LibraryGraph,
        matches: Matches,
        unlinkable: Unlinkable,
    ):
        self.names, self.graph, self.file_count, self.is_sweeping = names, graph, file_count, False
        self.first_unlinkable = file_count + graph.named_count
        row, name = names.symbol, names.of_global
        file, section, binding = symbols.file.take(row), symbols.section.take(row), symbols.binding.take(row)
        is_common, is_strong = (section == COMMON) | (section == LARGE_COMMON), binding != elf.STB_WEAK
        defined, asking = where(section != UNDEFINED), where((section == UNDEFINED) & is_strong | is_common)
        asked = name[asking]
        shared = where(matches.is_definition & (matches.library < graph.named_count))
        to_libraries = where(mask_of(matches.name[shared], names.count).take(asked))

        hidden = to_libraries[symbols.other[row[asking[to_libraries]]] & 3 != elf.STV_DEFAULT]
        commons = where(is_common[asking])
        self.hidden = _Variants(asked[hidden], names.count + len(graph.name_hashes))
        unmentioned = _Variants(asked[commons], self.hidden.stop)
        self.common = _Variants(asked[commons], unmentioned.stop)
        parts = np.full(len(graph.name_hashes), NONE), self.hidden.plain, unmentioned.plain, self.common.plain
        self.plain_name = np.concatenate([np.arange(names.count), *parts])
        asked[hidden], asked[commons] = self.hidden.of(asked[hidden]), self.common.of(asked[commons])

        theirs = graph.symbols
        own = Mentions(file[defined], name[defined])
        by_library = Mentions(file_count + matches.library[shared], matches.name[shared])
        private = graph.offers[theirs.library[graph.offers] < graph.named_count]
        offers = [own, by_library, Mentions(file_count + theirs.library[private], self._private(private))]
        offers += self.hidden.repeat(own)
        if len(unlinkable.names):
            listed = names.find(chain.from_iterable(unlinkable.names))
            lister = self.first_unlinkable + owners(np.array(list(map(len, unlinkable.names))))
            offers.append(Mentions(lister[listed != NONE], listed[listed != NONE]))
        self.from_objects = Mentions(file[asking], asked)
        silent, references = [], [self.from_objects]
        if len(commons):
            # A common symbol is replaced by any strong definition, but pulls in only a variable.
            is_firm = is_strong[defined] & ~is_common[defined]
            is_code = is_among(symbols.type[row[defined]], np.array([elf.STT_FUNC, elf.STT_GNU_IFUNC]))
            is_variable = (theirs.type == elf.STT_OBJECT) & ~theirs.is_weak
            offers += self.common.repeat(own, is_firm & ~is_code)
            offers += self.common.repeat(by_library, is_variable[matches.symbol[shared]])
            silent += self.common.repeat(own, is_firm & is_code)
            # GNU ld searches an archive again for it only if it is the name's first mention.
            references += unmentioned.repeat(Mentions(file, name), is_common)
            silent += unmentioned.repeat(Mentions(file, name), ~is_common)
            silent += unmentioned.repeat(Mentions(file_count + matches.library, matches.name))

        # By reference of a library: the name that it asks for. One with a version names its library, too.
        self.name_of_reference = self._private(graph.reference)
        is_plain = ~theirs.is_defined[matches.symbol] & ~theirs.is_weak[matches.symbol]
        is_plain &= ~theirs.is_versioned[matches.symbol]
        self.name_of_reference[graph.reference.searchsorted(matches.symbol[is_plain])] = matches.name[is_plain]
        rows = where((graph.referrer < graph.named_count) & ~theirs.is_versioned[graph.reference])
        self.from_libraries = Mentions(file_count + graph.referrer[rows], self.name_of_reference[rows])
        self.to_libraries = Mentions(file[asking[to_libraries]], asked[to_libraries])

        self.offers, self.references = _joined(offers), _joined([*references, self.from_libraries])
        self.selector = Selector(
            self.first_unlinkable + len(unlinkable.source),
            len(self.plain_name),
            _joined(offers + silent) if silent else self.offers,
            self.references,
            self.offers,
            self._accepts,
            first_idle=self.common.first,
        )

    def with_variants(self, names: Ints) -> Ints:
        """Return some names and their variants."""
        return where(is_among(self.plain_name, names)) if len(names) else names

    def needed(self) -> list[int]:
        """Return the libraries that are selected so far."""
        needed: list[int] = where(self.selector.is_selected[self.file_count : self.first_unlinkable]).tolist()
        return needed

    def prepare_sweep(self, roots: Ints, options: LinkOptions) -> bool:
        """Keep open only the names that GNU ld would leave undefined, and tell whether a file offers any."""
        selector, graph, self.is_sweeping = self.selector, self.graph, True
        unmet = roots[:0]
        if (options.kind != "shared" or options.undefined_in_libraries == "error") and graph.named_count:
            references = graph.unmet(graph.loaded_with(self.needed()))
            selector.want(unmet := self.name_of_reference[references])
        if not len(late := distinct(self.offers.name[selector.is_wanted(self.offers.name)])):
            return False
        selector.forget(late[~is_among(late, np.concatenate([roots, unmet, self._asked_by(self.from_objects)]))])
        plain = late[late < self.names.count]
        is_builtin = list(map(is_linker_defined, self.names.index.strings.take(plain).tolist()))
        provided = self.names.find(assignment.name for assignment in options.assignments)
        selector.define(self.with_variants(np.concatenate([plain[is_builtin], provided[provided != NONE]])))
        selector.define(self.common.of(self.common.plain))
        return True

    def _accepts(self, file: int) -> bool:
        """An --as-needed library is linked for an object, or for a library unless one names it in DT_NEEDED."""
        if not 0 <= (library := file - self.file_count) < self.graph.named_count:
            return True
        asked = [self._asked_by(self.to_libraries)]
        if self.is_sweeping:
            asked.append(self.name_of_reference[self.graph.unmet(self.graph.loaded_with(self.needed()))])
        elif not any(library in self.graph.needs[other] for other in self.needed()):
            asked.append(self._asked_by(self.from_libraries))
        offered = self.offers.name[slice(*self.offers.file.searchsorted([file, file + 1]))]
        return bool(np.count_nonzero(is_among(offered[self.selector.is_wanted(offered)], np.concatenate(asked))))

    def _asked_by(self, references: Mentions) -> Ints:
        return references.name[self.selector.is_selected[references.file]]

    def _private(self, library_symbols: Ints) -> Ints:
        return self.names.count + self.graph.symbols.name[library_symbols]


class _Variants:
    """Further numbers for some names, from `first` on."""

    def __init__(self, plain: Ints, first: int) -> None:
        self.plain, self.first = distinct(plain), first
        self.stop = first + len(self.plain)

    def of(self, names: Ints) -> Ints:
        return self.first + self.plain.searchsorted(names)

    def repeat(self, mentions: Mentions, is_counted: Mask | bool = True) -> list[Mentions]:
        """Return, under their variants, those of `mentions` that have one."""
        if not len(self.plain):
            return []
        rows = where(is_among(mentions.name, self.plain) & is_counted)
        return [Mentions(mentions.file[rows], self.of(mentions.name[rows]))]


def _joined(parts: list[Mentions]) -> Mentions:
    file, name = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = file.argsort(kind="stable")  # quick, since each part is sorted
    return Mentions(file[order], name[order])

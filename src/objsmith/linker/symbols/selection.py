"""Choose the archive members and --as-needed libraries that the link uses.

`linking.selection` searches the command line in GNU ld's order. To it, a shared library is one more file, which
is lazy under --as-needed.
"""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, distinct, is_among, lookup, where
from objsmith.errors import LinkError
from objsmith.frozen import Table
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.input.locate import Operand
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Files, Symbols, Unlinkable
from objsmith.linker.symbols.linker_defined import is_linker_defined
from objsmith.linker.symbols.mentions import ElfMentions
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
    referrer: Ints  # by file: the one that referred to that name; NONE for an option or a library


def select(
    files: Files,
    symbols: Symbols,
    names: Names,
    operands: tuple[Operand, ...],
    graph: LibraryGraph,
    matches: Matches,
    options: LinkOptions,
    unlinkable: Unlinkable,
) -> Selection:
    """Link what GNU ld would, and then what it would have found had the archives come later."""
    file_count = len(files.source)
    mentions = ElfMentions(symbols, names, file_count, graph, matches, unlinkable)
    search, steps = (
        _Search(mentions, graph, len(unlinkable.source)),
        _steps(operands, files.source, unlinkable.source, mentions.first_unlinkable),
    )
    selector, (roots, assigned) = search.selector, requested_names(names, options)
    selector.define(mentions.with_variants(assigned))
    selector.want(roots)
    selector.scan(steps)
    while search.prepare_sweep(names, roots, options) and selector.scan(steps):
        selector.sweep(steps)
    if len(faults := unlinkable.fault[selector.is_selected[mentions.first_unlinkable :]]):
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
        wanted_name=lookup(mentions.plain_name, reason, NONE),
        referrer=referrer,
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
    """A `Selector`, with ELF's rules for when a library is needed and for which names stay undefined."""

    def __init__(self, mentions: ElfMentions, graph: LibraryGraph, unlinkable_count: int) -> None:
        self._mentions, self._graph, self._is_sweeping = mentions, graph, False
        counts = mentions.first_unlinkable + unlinkable_count, len(mentions.plain_name)
        tables = mentions.definitions, mentions.references, mentions.offers
        self.selector = Selector(*counts, *tables, self._accepts, first_idle=mentions.first_common)

    def needed(self) -> list[int]:
        """Return the libraries that are selected so far."""
        flags = self.selector.is_selected[self._mentions.first_library : self._mentions.first_unlinkable]
        needed: list[int] = where(flags).tolist()
        return needed

    def prepare_sweep(self, names: Names, roots: Ints, options: LinkOptions) -> bool:
        """Keep looking only for the names that GNU ld would leave undefined, and tell whether a file offers any."""
        selector, mentions, self._is_sweeping = self.selector, self._mentions, True
        is_checked = options.kind != "shared" or options.undefined_in_libraries == "error"
        selector.want(unmet := self._unmet_in_libraries() if is_checked else roots[:0])
        if not len(late := distinct(mentions.offers.name[selector.is_wanted(mentions.offers.name)])):
            return False
        # A library's own dependency, the linker, a script's PROVIDE or a common symbol takes care of the others.
        selector.forget(late[~is_among(late, np.concatenate([roots, unmet, self._asked(mentions.from_objects)]))])
        plain = late[late < names.count]
        builtin = plain[list(map(is_linker_defined, names.index.strings.take(plain).tolist()))]
        provided = names.find(assignment.name for assignment in options.assignments)
        selector.define(mentions.with_variants(np.append(builtin, provided[provided != NONE])))
        selector.define(np.arange(mentions.first_common, len(mentions.plain_name)))
        return True

    def _accepts(self, file: int) -> bool:
        """An --as-needed library is linked for an object, or for a library unless one names it in DT_NEEDED."""
        mentions = self._mentions
        if not mentions.first_library <= file < mentions.first_unlinkable:
            return True
        asked = self._asked(mentions.objects_to_libraries)
        if self._is_sweeping:
            asked = np.append(asked, self._unmet_in_libraries())
        elif not any(file - mentions.first_library in self._graph.needs[other] for other in self.needed()):
            asked = np.append(asked, self._asked(mentions.from_libraries))
        offered = mentions.offers.name[slice(*mentions.offers.file.searchsorted([file, file + 1]))]
        return bool(np.count_nonzero(is_among(offered[self.selector.is_wanted(offered)], asked)))

    def _asked(self, references: Mentions) -> Ints:
        return references.name[self.selector.is_selected[references.file]]

    def _unmet_in_libraries(self) -> Ints:
        return self._mentions.name_of_reference[self._graph.unmet(self._graph.loaded_with(self.needed()))]

"""ELF's symbols in the terms of `linking.selection`: who defines, offers and asks for each name.

The selector knows one kind of reference, and ELF has several. One that only some definitions satisfy therefore
asks for a variant of its name: a further number, which only those definitions give.
"""

from itertools import chain

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, distinct, is_among, mask_of, owners, where
from objsmith.elf import constants as elf
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.model.tables import COMMON, LARGE_COMMON, UNDEFINED, Symbols, Unlinkable
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linking.selection import Mentions


class ElfMentions:
    """Files are numbered: the objects, the named libraries, the files that cannot be linked.

    Names are numbered: those of the objects, those that only libraries ask of each other, the variants.
    """

    def __init__(
        self,
        symbols: Symbols,
        names: Names,
        first_library: int,
        graph: LibraryGraph,
        matches: Matches,
        unlinkable: Unlinkable,
    ) -> None:
        self.first_library, self.first_unlinkable = first_library, first_library + graph.named_count
        self.plain_name = np.append(np.arange(names.count), np.full(len(graph.name_hashes), NONE))  # by name
        row, name, theirs = names.symbol, names.of_global, graph.symbols
        file, section = symbols.file.take(row), symbols.section.take(row)
        is_common, is_strong = (
            (section == COMMON) | (section == LARGE_COMMON),
            symbols.binding.take(row) != elf.STB_WEAK,
        )
        defined, asking = where(section != UNDEFINED), where((section == UNDEFINED) & is_strong | is_common)
        by_objects, asked = Mentions(file[defined], name[defined]), name[asking]
        self.from_objects = Mentions(file[asking], asked)

        shared = where(matches.is_definition & (matches.library < graph.named_count))
        by_libraries = Mentions(first_library + matches.library[shared], matches.name[shared])
        private = graph.offers[theirs.library[graph.offers] < graph.named_count]
        offers = [
            by_objects,
            by_libraries,
            Mentions(first_library + theirs.library[private], names.count + theirs.name[private]),
        ]
        self.name_of_reference, self.from_libraries = _asked_by_libraries(graph, matches, first_library, names.count)
        references = [self.from_objects, self.from_libraries]
        other_definitions = []  # these satisfy a reference, but do not make an archive give their member
        if len(unlinkable.names):
            listed = names.find(chain.from_iterable(unlinkable.names))
            lister = self.first_unlinkable + owners(np.array(list(map(len, unlinkable.names))))
            offers.append(Mentions(lister[listed != NONE], listed[listed != NONE]))

        # No library satisfies a hidden reference.
        to_libraries = where(mask_of(by_libraries.name, names.count).take(asked))
        if len(rows := to_libraries[symbols.other[row[asking[to_libraries]]] & 3 != elf.STV_DEFAULT]):
            hidden = self._variants(asked[rows])
            asked[rows] = hidden.of(asked[rows])
            offers.append(hidden.among(by_objects))

        self.first_common = len(self.plain_name)
        if len(rows := where(is_common[asking])):
            # GNU ld searches an archive again for a common symbol only if nothing has mentioned its name before.
            unmentioned, everything = self._variants(name[is_common]), Mentions(file, name)
            references.append(unmentioned.among(everything, is_common))
            other_definitions.append(unmentioned.among(everything, ~is_common))
            other_definitions.append(
                unmentioned.among(
                    Mentions(first_library + matches.library, matches.name), matches.library < graph.named_count
                )
            )
            # Any strong definition replaces a common symbol, but only a variable is linked for it.
            self.first_common, common = len(self.plain_name), self._variants(name[is_common])
            asked[rows] = common.of(name[is_common])
            is_final = is_strong[defined] & ~is_common[defined]
            is_code = is_among(symbols.type[row[defined]], np.array([elf.STT_FUNC, elf.STT_GNU_IFUNC]))
            is_variable = ((theirs.type == elf.STT_OBJECT) & ~theirs.is_weak)[matches.symbol[shared]]
            offers += common.among(by_objects, is_final & ~is_code), common.among(by_libraries, is_variable)
            other_definitions.append(common.among(by_objects, is_final & is_code))

        self.objects_to_libraries = Mentions(file[asking[to_libraries]], asked[to_libraries])
        self.offers, self.references = _by_file(offers), _by_file(references)
        self.definitions = _by_file(offers + other_definitions) if other_definitions else self.offers

    def with_variants(self, names: Ints) -> Ints:
        """Return some names and their variants."""
        return where(is_among(self.plain_name, names)) if len(names) else names

    def _variants(self, names: Ints) -> "_Variants":
        variants = _Variants(distinct(names), len(self.plain_name))
        self.plain_name = np.append(self.plain_name, variants.plain)
        return variants


class _Variants:
    def __init__(self, plain: Ints, first: int) -> None:
        self.plain, self.first = plain, first

    def of(self, names: Ints) -> Ints:
        return self.first + self.plain.searchsorted(names)

    def among(self, mentions: Mentions, is_counted: Mask | bool = True) -> Mentions:
        """Return, under their variants, those of `mentions` that have one."""
        rows = where(is_among(mentions.name, self.plain) & is_counted)
        return Mentions(mentions.file[rows], self.of(mentions.name[rows]))


def _asked_by_libraries(
    graph: LibraryGraph, matches: Matches, first_library: int, first_name: int
) -> tuple[Ints, Mentions]:
    """Return the name of each of the graph's references, and those that count. One with a version has its library."""
    theirs = graph.symbols
    name = first_name + theirs.name[graph.reference]
    is_shared = ~(
        theirs.is_defined[matches.symbol] | theirs.is_weak[matches.symbol] | theirs.is_versioned[matches.symbol]
    )
    name[graph.reference.searchsorted(matches.symbol[is_shared])] = matches.name[is_shared]
    rows = where((graph.referrer < graph.named_count) & ~theirs.is_versioned[graph.reference])
    return name, Mentions(first_library + graph.referrer[rows], name[rows])


def _by_file(parts: list[Mentions]) -> Mentions:
    file, name = np.concatenate([part.file for part in parts]), np.concatenate([part.name for part in parts])
    order = file.argsort(kind="stable")  # quick, since each part is in order
    return Mentions(file[order], name[order])

"""Which shared libraries will be loaded with the output, and what they lack."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, first_of_group, mask_of, owners, where
from objsmith.columns.strings import Hashes, Strings
from objsmith.frozen import Frozen
from objsmith.linker.input.library import SharedLibrary


class LibraryGraph(Frozen):
    """Libraries are numbered as the link names them, followed by those that only other libraries name."""

    libraries: tuple[SharedLibrary, ...]
    needs: tuple[tuple[int, ...], ...]  # by library: its DT_NEEDED entries; NONE for one that was not found
    # The strong references of all libraries:
    references: Strings
    hashes: Hashes
    referrer: Ints
    # Pairs of a reference and a library that defines its name:
    offered_to: Ints
    offered_by: Ints
    homeless: tuple[bytes, ...]  # the names that no library defines
    lacking_versions: tuple[tuple[int, bytes, int], ...]  # a library, a version that it needs, the one that lacks it

    def loaded_with(self, numbers: Iterable[int]) -> Mask:
        """Flag some libraries and all that the loader brings along."""
        queue = list(numbers)
        is_loaded = [False] * len(self.libraries)
        for number in queue:
            if number != NONE and not is_loaded[number]:
                is_loaded[number] = True
                queue += self.needs[number]
        return np.array(is_loaded, np.bool_)

    def unmet(self, is_loaded: Mask) -> Ints:
        """Return the references of the loaded libraries that none of them satisfies."""
        is_met = mask_of(self.offered_to[is_loaded[self.offered_by]], len(self.referrer))
        return where(is_loaded[self.referrer] & ~is_met)

    def first_offers(self, references: Ints) -> Ints:
        """Return the first library that could satisfy each reference, or NONE."""
        return first_of_group(self.offered_to, self.offered_by, len(self.referrer))[references]


@lru_cache(maxsize=16)
def library_graph(libraries: tuple[SharedLibrary, ...], names: tuple[bytes | None, ...]) -> LibraryGraph:
    """Relate some libraries, which go by `names` in DT_NEEDED."""
    number_of_name = {name: number for number, name in enumerate(names)}
    rows = [where(~library.is_defined & ~library.is_weak) for library in libraries]
    references = Strings.of(
        [text for library, own in zip(libraries, rows, strict=True) for text in library.names.take(own).tolist()]
    )
    hashes = np.concatenate(
        [np.zeros(0, np.uint64), *(library.hashes[own] for library, own in zip(libraries, rows, strict=True))]
    )
    offers = [where(library.definitions.find(references, hashes) != NONE) for library in libraries]
    offered_to = np.concatenate([np.zeros(0, np.int64), *offers])
    return LibraryGraph(
        libraries=libraries,
        needs=tuple(tuple(number_of_name.get(name, NONE) for name in library.needed) for library in libraries),
        references=references,
        hashes=hashes,
        referrer=owners(np.array(list(map(len, rows)), np.int64)),
        offered_to=offered_to,
        offered_by=owners(np.array(list(map(len, offers)), np.int64)),
        homeless=tuple(references.take(where(~mask_of(offered_to, len(references)))).tolist()),
        lacking_versions=tuple(_lacking_versions(libraries, number_of_name)),
    )


def _lacking_versions(
    libraries: tuple[SharedLibrary, ...], number_of_name: dict[bytes | None, int]
) -> Iterator[tuple[int, bytes, int]]:
    """A loader lets a library without any versions stand in for one that had some."""
    offered = [set(library.version_names.values()) | {library.soname} for library in libraries]
    for number, library in enumerate(libraries):
        for need in library.needed_versions:
            other = number_of_name.get(need.library)
            if other is not None and libraries[other].version_names and need.name not in offered[other]:
                yield number, need.name, other

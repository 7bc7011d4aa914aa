"""The shared libraries of a link as one table: which depends on which, and what each defines and needs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, Mask, bounds_of, mask_of, owners, where
from objsmith.columns.strings import Hashes, StringIndex, Strings, intern
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen, cached_property
from objsmith.linker.model.library import SharedLibrary


class LibrarySymbols(Frozen):
    """One row a global symbol of any library, in the order of the libraries."""

    library: Ints
    row: Ints  # in that library
    name: Ints  # row of `LibraryGraph.index`
    is_defined: Mask
    is_default: Mask  # defined, and found by its plain name
    is_weak: Mask
    is_versioned: Mask
    type: Column
    size: Ints


class LibraryGraph(Frozen):
    """Libraries are numbered as the link names them, followed by those that only other libraries name."""

    libraries: tuple[SharedLibrary, ...]
    named_count: int
    needs: tuple[tuple[int, ...], ...]  # by library: its DT_NEEDED entries; NONE for one that was not found
    lacking_versions: tuple[tuple[int, bytes, int], ...]  # a library, a version that it needs, the one that lacks it
    index: StringIndex  # the distinct names of all their symbols
    name_hashes: Hashes
    symbols: LibrarySymbols
    # One row a strong reference:
    reference: Ints  # row of `symbols`
    references: Strings
    hashes: Hashes
    referrer: Ints

    def loaded_with(self, numbers: Iterable[int]) -> Mask:
        """Flag some libraries and all that the dynamic linker would load along with them."""
        queue = list(numbers)
        is_loaded = [False] * len(self.libraries)
        for number in queue:
            if number != NONE and not is_loaded[number]:
                is_loaded[number] = True
                queue += self.needs[number]
        return np.array(is_loaded, np.bool_)

    def unmet(self, is_loaded: Mask) -> Ints:
        """Return the references of the loaded libraries that none of them satisfies."""
        offers = self.offers[is_loaded[self.symbols.library[self.offers]]]
        is_met = mask_of(self.symbols.name[offers], len(self.name_hashes))
        return where(is_loaded[self.referrer] & ~is_met[self.symbols.name[self.reference]])

    @cached_property
    def offers(self) -> Ints:
        """The symbols that define a name which some library refers to."""
        is_referenced = mask_of(self.symbols.name[self.reference], len(self.name_hashes))
        return where(self.symbols.is_defined & is_referenced[self.symbols.name])

    @cached_property
    def open_names(self) -> list[bytes]:
        """The names that a library may take from the linker: weak, defined by none, `__start_X` or `__stop_X`."""
        symbols = self.symbols
        untyped = where(symbols.is_defined & (symbols.type == elf.STT_NOTYPE) & (symbols.library < self.named_count))
        texts = self.index.strings.take(symbols.name[untyped]).tolist()
        unmet = self.references.take(self.unmet(np.ones(len(self.libraries), np.bool_))).tolist()
        weak = self.index.strings.take(symbols.name[symbols.is_weak & ~symbols.is_defined]).tolist()
        return unmet + weak + [text for text in texts if text.startswith((b"__start_", b"__stop_"))]


@lru_cache(maxsize=16)
def library_graph(libraries: tuple[SharedLibrary, ...], names: tuple[bytes, ...]) -> LibraryGraph:
    """Relate some libraries. The first go by `names` in DT_NEEDED, and their dependencies by their sonames."""
    sonames = [library.soname for library in libraries[len(names) :]]
    number_of_name = {name: number for number, name in enumerate([*names, *sonames])}

    def joined(column: Callable[[SharedLibrary], Column], dtype: type) -> Column:
        return np.concatenate([np.zeros(0, dtype), *map(column, libraries)])

    texts = Strings.concatenate([Strings.of([]), *(library.names for library in libraries)])
    hashes = joined(lambda library: library.hashes, np.uint64)
    name, first = intern(texts, hashes)
    counts = np.array([len(library.names) for library in libraries], np.int64)
    symbols = LibrarySymbols(
        library=owners(counts),
        row=np.arange(len(name)) - bounds_of(counts)[:-1].repeat(counts),
        name=name,
        is_defined=joined(lambda library: library.is_defined, np.bool_),
        is_default=joined(lambda library: library.is_default, np.bool_),
        is_weak=joined(lambda library: library.is_weak, np.bool_),
        is_versioned=joined(lambda library: library.version > elf.VER_NDX_GLOBAL, np.bool_),
        type=joined(lambda library: library.type, np.uint8),
        size=joined(lambda library: library.size, np.int64),
    )
    reference = where(~symbols.is_defined & ~symbols.is_weak)
    return LibraryGraph(
        libraries=libraries,
        named_count=len(names),
        needs=tuple(tuple(number_of_name.get(name, NONE) for name in library.needed) for library in libraries),
        lacking_versions=tuple(_lacking_versions(libraries, number_of_name)),
        index=StringIndex.of(texts.take(first), hashes[first]),
        name_hashes=hashes[first],
        symbols=symbols,
        reference=reference,
        references=texts.take(reference),
        hashes=hashes[reference],
        referrer=symbols.library[reference],
    )


def _lacking_versions(
    libraries: tuple[SharedLibrary, ...], number_of_name: dict[bytes | None, int]
) -> Iterator[tuple[int, bytes, int]]:
    """The dynamic linker lets a library without any versions stand in for one that had some."""
    offered = [set(library.version_names.values()) | {library.soname} for library in libraries]
    for number, library in enumerate(libraries):
        for need in library.needed_versions:
            other = number_of_name.get(need.library)
            if other is not None and libraries[other].version_names and need.name not in offered[other]:
                yield number, need.name, other

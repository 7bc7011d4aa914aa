"""The shared libraries of a link as one table: which depends on which, and what each defines and needs."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, Mask, distinct, expand_ranges, owners
from objsmith.columns.strings import Hashes, StringIndex, Strings, intern
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen, cached_property
from objsmith.linker.model.library import SharedLibrary
from objsmith.linker.model.tables import is_code
from objsmith.linking.precedence import Role


class LibraryGraph(Frozen):
    """Libraries are numbered as the link names them, followed by those that only other libraries name."""

    libraries: tuple[SharedLibrary, ...]
    number_of_name: dict[bytes | None, int]  # by what a DT_NEEDED entry calls a library
    needs: tuple[tuple[int, ...], ...]  # by library: its DT_NEEDED entries; NONE for one that was not found
    index: StringIndex  # the distinct names of all their symbols
    hashes: Hashes
    number_of_version: dict[bytes, int]
    # One row a global symbol, in the order of the libraries:
    library: Ints
    row: Ints  # in that library
    name: Ints  # row of `index`
    version: Ints  # from `number_of_version`; 0 for none
    role: Column  # from `precedence`
    type: Column
    size: Ints
    # Two rows a symbol: for its name, and for the pair of its name and version. Pairs are numbered after the names.
    keys: Ints  # the number of the name or pair; NONE for the pair of a reference with no version
    key_roles: Column  # under its name alone, a symbol has a role only if its version is the default one, or none
    pairs: Ints  # the distinct ones, rising: name << 32 | version
    asked: Ints  # the distinct keys of strong references

    def loaded_with(self, numbers: Iterable[int]) -> Mask:
        """Flag some libraries and all that the dynamic linker would load along with them."""
        queue, is_loaded = list(numbers), np.zeros(len(self.libraries), np.bool_)
        for number in queue:
            if number != NONE and not is_loaded[number]:
                is_loaded[number] = True
                queue += self.needs[number]
        return is_loaded

    @cached_property
    def lacking_versions(self) -> list[tuple[int, bytes, int]]:
        """Each library, a version that it needs, and the library that lacks it. One with no versions lacks none."""
        offered = [{*own.version_names.values(), own.soname} for own in self.libraries]
        return [
            (user, need.name, other)
            for user, library in enumerate(self.libraries)
            for need in library.needed_versions
            if (other := self.number_of_name.get(need.library)) is not None
            if self.libraries[other].version_names and need.name not in offered[other]
        ]

    @cached_property
    def open_names(self) -> list[bytes]:
        """The names that a library may take from the linker: those that it refers to, `__start_X` and `__stop_X`."""
        labels = self.index.strings.take(self.name[self.type == elf.STT_NOTYPE]).tolist()
        bounds = [text for text in labels if text.startswith((b"__start_", b"__stop_"))]
        return self.index.strings.take(self.name[self.role < Role.IMPORT]).tolist() + bounds


@lru_cache(maxsize=16)
def library_graph(libraries: tuple[SharedLibrary, ...], names: tuple[bytes, ...]) -> LibraryGraph:
    """Relate some libraries. The first go by `names` in DT_NEEDED, and their dependencies by their sonames."""
    sonames = [library.soname for library in libraries[len(names) :]]
    number_of_name = {name: number for number, name in enumerate([*names, *sonames])}
    number_of_version = {b"": 0}

    def joined(column: Callable[[SharedLibrary], Column], dtype: type) -> Column:
        return np.concatenate([np.zeros(0, dtype), *map(column, libraries)])

    def versions(library: SharedLibrary) -> Ints:
        numbers = np.zeros(1 << 16, np.int32)
        for own, text in [*library.version_names.items(), *(need[:2] for need in library.needed_versions)]:
            numbers[own] = number_of_version.setdefault(text, len(number_of_version))
        return numbers[library.version]

    texts = Strings.concatenate([Strings.of([]), *(library.names for library in libraries)])
    hashes = joined(lambda library: library.hashes, np.uint64)
    name, first = intern(texts, hashes)
    counts = np.array([len(library.names) for library in libraries], np.int64)
    version, role = joined(versions, np.int32), joined(_roles, np.int16)
    is_plain = joined(lambda own: own.is_default | ~own.is_defined & (own.version <= elf.VER_NDX_GLOBAL), np.bool_)
    pairs = distinct(pair := name.astype(np.int64) << 32 | version)
    keys = np.stack(
        [name, np.where((role < Role.IMPORT) & is_plain, NONE, len(first) + pairs.searchsorted(pair))], axis=1
    )
    return LibraryGraph(
        libraries=libraries,
        needs=tuple(tuple(number_of_name.get(name, NONE) for name in library.needed) for library in libraries),
        number_of_name=number_of_name,
        index=StringIndex.of(texts.take(first), hashes[first]),
        hashes=hashes[first],
        number_of_version=number_of_version,
        library=owners(counts),
        row=expand_ranges(counts * 0, counts),
        name=name,
        version=version,
        role=role,
        type=joined(lambda library: library.type, np.uint8),
        size=joined(lambda library: library.size, np.int64),
        keys=keys.ravel(),
        key_roles=np.stack([role * is_plain, role], axis=1).ravel(),
        pairs=pairs,
        asked=distinct(keys[role == Role.LIBRARY_REFERENCE].ravel()),
    )


def _roles(library: SharedLibrary) -> Column:
    yields = library.is_weak | is_code(library.type) | library.is_zero_filled & (library.size > 0)
    definition = np.where(yields, Role.IMPORT, Role.IMPORTED_VARIABLE)
    reference = np.where(library.is_weak, Role.WEAK_REFERENCE, Role.LIBRARY_REFERENCE)
    return np.where(library.is_defined, definition, reference).astype(np.int16)

"""Give every name that files share one number, and match the libraries' symbols to those numbers."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Bytes, Column, Ints, where
from objsmith.columns.strings import Hashes, StringIndex, Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.linker.input.library import SharedLibrary
from objsmith.linker.model.tables import UNDEFINED, Keys, Symbols, Table, Versioned


class Names(Table):
    """The distinct names, numbered by first appearance, and who bears them."""

    index: StringIndex
    hashes: Hashes
    of_key: Ints
    symbol: Ints  # by global: its row in `Symbols`, rising
    of_global: Ints  # by global: the name that it defines or refers to

    @property
    def count(self) -> int:
        """The number of names."""
        return len(self.index.packed)

    def text(self, name: int) -> bytes:
        """Return one name."""
        return self.index.strings[name]

    def find(self, texts: Iterable[bytes | str]) -> Ints:
        """Return the number of each name, or NONE."""
        return self.index.find(*_needles(tuple(texts)))

    def of_symbols(self, rows: Ints) -> Ints:
        """Return the names of some global symbols."""
        return self.of_global[self.symbol.searchsorted(rows)]


class Match(Table):
    """The names that one library shares with the objects."""

    defined: Ints  # names that it defines
    definition: Ints  # in step: the library's row for each
    wanted: Ints  # names that it needs, and in no other library's version
    mentioned: Ints  # names that it defines or refers to in any way
    versioned_type: Column  # in step: its type for a name that has a version there, else STT_NOTYPE


def intern_names(pool: Bytes, keys: Keys, symbols: Symbols, versioned: Versioned, wrapped: tuple[str, ...]) -> Names:
    """Number the names. References that --wrap or a default version redirect get their target's number."""
    strings = Strings(pool, keys.start, keys.length)
    of_key, first = intern(strings, keys.hash)
    global_keys = where(keys.symbol != NONE)
    hashes = keys.hash[first]
    names = Names(
        StringIndex.of(strings.take(first), hashes), hashes, of_key, keys.symbol[global_keys], of_key[global_keys]
    )
    if np.count_nonzero(versioned.is_default):
        # What defines f@@V also defines f@V.
        rows = where(versioned.is_default & (symbols.section[versioned.symbol] != UNDEFINED))
        exact = names.find(versioned.base[row] + b"@" + versioned.version[row] for row in rows.tolist())
        redirect = _redirection(names, exact, names.of_symbols(versioned.symbol[rows]))
        names = names.replace(of_global=redirect[names.of_global])
    if wrapped:
        old = names.find([*wrapped, *(f"__real_{name}" for name in wrapped)])
        redirect = _redirection(names, old, names.find([*(f"__wrap_{name}" for name in wrapped), *wrapped]))
        is_reference = symbols.section[names.symbol] == UNDEFINED
        names = names.replace(of_global=np.where(is_reference, redirect[names.of_global], names.of_global))
    return names


def match_library(library: SharedLibrary, names: Names, versioned: Versioned) -> Match:
    """Look up a library's symbols among the names."""
    # Most links have far fewer names than a C library has symbols, or far more.
    rows = (
        library.index.candidates(names.hashes) if names.count < len(library.hashes) else np.arange(len(library.hashes))
    )
    found = names.index.find(library.names.take(rows), library.hashes[rows])
    rows, found = rows[found != NONE], found[found != NONE]
    is_default = library.is_default[rows]
    definition, defined = rows[is_default], found[is_default]
    if len(exact := where(~versioned.is_default)):
        keys = zip(versioned.base[exact], versioned.version[exact], strict=True)
        exact_rows = np.array([library.row_of_version.get(key, NONE) for key in keys])
        hits = where(exact_rows != NONE)
        definition = np.concatenate([definition, exact_rows[hits]])
        defined = np.concatenate([defined, names.of_symbols(versioned.symbol[exact[hits]])])
    is_versioned = library.version[rows] > elf.VER_NDX_GLOBAL
    is_wanted = ~(library.is_defined[rows] | library.is_weak[rows] | is_versioned)
    return Match(defined, definition, found[is_wanted], found, library.type[rows] * is_versioned)


def _redirection(names: Names, old: Ints, new: Ints) -> Ints:
    redirect = np.arange(names.count)
    redirect[old[old != NONE]] = new[old != NONE]
    return redirect


@lru_cache(maxsize=16)
def _needles(texts: tuple[bytes | str, ...]) -> tuple[Strings, Hashes]:
    strings = Strings.of([text if isinstance(text, bytes) else encode_name(text) for text in texts])
    return strings, hash_strings(strings)

"""Give every name that files share one number, and match the libraries' symbols to those numbers."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, is_among, where
from objsmith.columns.strings import Hashes, StringIndex, Strings, hash_strings, intern
from objsmith.frozen import Table, replace
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.model.tables import UNDEFINED, Keys, Symbols, Versioned


class Names(Table):
    """The distinct names of global symbols and COMDAT groups, numbered by first appearance."""

    index: StringIndex
    hashes: Hashes
    of_key: Ints  # by row of `Keys`
    symbol: Ints  # by global symbol: its row in `Symbols`, rising
    of_global: Ints  # by global symbol: the name that it defines or refers to

    @property
    def count(self) -> int:
        """The number of names."""
        return len(self.index.packed)

    def text(self, name: int) -> bytes:
        """Return one name."""
        return self.index.strings[name]

    def find(self, texts: Iterable[bytes | str]) -> Ints:
        """Return the number of each name, or NONE."""
        needles = tuple(texts)
        return self.index.find(*_needles(needles)) if needles else np.zeros(0, np.int64)

    def of_symbols(self, rows: Ints) -> Ints:
        """Return the names of some global symbols."""
        return self.of_global[self.symbol.searchsorted(rows)]


class Matches(Table):
    """One row a symbol of a shared library whose name the objects have too, in the order of the libraries."""

    name: Ints
    symbol: Ints  # row of `LibrarySymbols`
    library: Ints
    is_definition: Mask  # it satisfies a reference to the name


def intern_names(pool: Bytes, keys: Keys, symbols: Symbols, versioned: Versioned, wrapped: tuple[str, ...]) -> Names:
    """Number the names. References that --wrap or a default version redirect get their target's number."""
    strings = Strings(pool, keys.start, keys.length)
    of_key, first = intern(strings, keys.hash)
    hashes, rows = keys.hash[first], where(symbols.key != NONE)
    names = Names(StringIndex.of(strings.take(first), hashes), hashes, of_key, rows, of_key.take(symbols.key[rows]))
    if wrapped:
        old = names.find([*wrapped, *(f"__real_{name}" for name in wrapped)])
        redirect = _redirection(names, old, names.find([*(f"__wrap_{name}" for name in wrapped), *wrapped]))
        is_reference = symbols.section[names.symbol] == UNDEFINED
        names = replace(names, of_global=np.where(is_reference, redirect[names.of_global], names.of_global))
    # What defines f@@V also defines f@V. This comes second, because --wrap=f leaves f@V alone.
    if np.count_nonzero(versioned.is_default):
        rows = where(versioned.is_default & (symbols.section[versioned.symbol] != UNDEFINED))
        exact = names.find(versioned.base[rows] + b"@" + versioned.version[rows])
        redirect = _redirection(names, exact, names.of_symbols(versioned.symbol[rows]))
        names = replace(names, of_global=redirect[names.of_global])
    return names


def match_libraries(graph: LibraryGraph, names: Names, versioned: Versioned) -> Matches:
    """Look up the libraries' symbols among the names."""
    # Most links have far fewer names than the C library has, or far more.
    if names.count < len(graph.name_hashes):
        theirs = graph.index.find(names.index.strings, names.hashes)
        ours = np.full(len(graph.name_hashes), NONE)
        ours[theirs[theirs != NONE]] = where(theirs != NONE)
    else:
        ours = names.index.find(graph.index.strings, graph.name_hashes)
    symbol = where((ours != NONE).take(graph.symbols.name))
    name, is_definition = ours[graph.symbols.name[symbol]], graph.symbols.is_default[symbol]
    if exact := _exact_versions(graph, names, versioned):
        order = np.concatenate([symbol, list(exact)]).argsort(kind="stable")
        pairs = (symbol, list(exact)), (name, list(exact.values())), (is_definition, [True] * len(exact))
        symbol, name, is_definition = (np.concatenate(pair)[order] for pair in pairs)
    return Matches(name, symbol, graph.symbols.library[symbol], is_definition)


def _exact_versions(graph: LibraryGraph, names: Names, versioned: Versioned) -> dict[int, int]:
    """Return the libraries' symbols that define a name such as f@V, each with that name."""
    if not len(rows := where(~versioned.is_default)):
        return {}
    symbols, base = graph.symbols, graph.index.find(*_needles(tuple(versioned.base[rows])))
    keys = zip(base.tolist(), versioned.version[rows], strict=True)
    name_of_key = dict(zip(keys, names.of_symbols(versioned.symbol[rows]).tolist(), strict=True))
    found = {}
    for symbol in where(symbols.is_defined & is_among(symbols.name, base)).tolist():
        library = graph.libraries[symbols.library[symbol]]
        key = symbols.name[symbol], library.version_names.get(library.version[symbols.row[symbol]], b"")
        if key in name_of_key:
            found[symbol] = name_of_key[key]
    return found


def _redirection(names: Names, old: Ints, new: Ints) -> Ints:
    redirect = np.arange(names.count)
    redirect[old[old != NONE]] = new[old != NONE]
    return redirect


@lru_cache(maxsize=16)
def _needles(texts: tuple[bytes | str, ...]) -> tuple[Strings, Hashes]:
    strings = Strings.of([text if isinstance(text, bytes) else encode_name(text) for text in texts])
    return strings, hash_strings(strings)

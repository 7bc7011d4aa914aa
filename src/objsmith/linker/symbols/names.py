"""Give every name that files share one number, and match the libraries' symbols to those numbers."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Column, Ints, Mask, is_among, mask_of, where
from objsmith.columns.strings import Hashes, StringIndex, Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.frozen import Table, replace
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.input.locate import Located
from objsmith.linker.model.options import Assignment, LinkOptions
from objsmith.linker.model.tables import UNDEFINED, Objects, Symbols, is_code, is_common
from objsmith.linker.symbols.linker_defined import is_linker_defined
from objsmith.linking.disk.input_files import Source
from objsmith.linking.precedence import Role

_NO_ROWS = np.zeros(0, np.int64)


class Spellings(Table):
    """One row a symbol and version. It goes by three names: the plain f, the exact f@V, and the whole f@@V."""

    pairs: tuple[tuple[bytes, bytes], ...] = ()  # f and V
    plain: Ints = _NO_ROWS
    exact: Ints = _NO_ROWS
    whole: Ints = _NO_ROWS
    of_versioned: Ints = _NO_ROWS  # by row of `Versioned`: a row of this table


class Names(Table):
    """The distinct names of global symbols and COMDAT groups, numbered by first appearance."""

    index: StringIndex  # its strings' buffer starts with `Objects.pool`
    hashes: Hashes
    of_key: Ints  # by row of `Keys`
    symbol: Ints  # by global symbol: its row in `Symbols`, rising
    of_global: Ints  # by global symbol: the name that it defines or refers to
    wrapped: Ints  # by name: what a reference to it means under --wrap
    spellings: Spellings = Spellings()  # only of the symbols whose versions matter; `add_spellings` fills it

    @property
    def count(self) -> int:
        """The number of names."""
        return len(self.hashes)

    def text(self, name: int) -> bytes:
        """Return one name."""
        return self.index.strings[name]

    def find(self, texts: Iterable[bytes | str]) -> Ints:
        """Return the number of each name, or NONE."""
        needles = tuple(texts)
        return self.index.find(*_needles(needles)) if needles else np.zeros(0, np.int64)

    def among(self, texts: Iterable[str]) -> Ints:
        """Return the numbers of those names that the link has."""
        found = self.find(texts)
        return found[where(found != NONE)]

    def in_assignments(self, assignments: Iterable[Assignment]) -> dict[str, int]:
        """Return the numbers of the names that assignments write and read. One search is far quicker than many."""
        texts = [text for assignment in assignments for text in (assignment.name, *assignment.value.symbols())]
        return dict(zip(texts, self.find(texts).tolist(), strict=True))

    def of_symbols(self, rows: Ints) -> Ints:
        """Return the names of some global symbols."""
        return self.of_global[self.symbol.searchsorted(rows)]


class Matches(Table):
    """One row for each name of a library's symbol that the objects have too, or that a library refers to."""

    graph: LibraryGraph
    name: Ints  # those that no object has are numbered from `Names.count` on
    name_count: int
    symbol: Ints  # row of the graph, rising
    library: Ints
    role: Column  # from `precedence`
    defined: Ints  # the objects' names that some library defines, in any version

    def unmet(self, is_loaded: Mask, exported: Ints) -> Ints:
        """Return the strong references of the loaded libraries that neither they nor the names `exported` satisfy."""
        is_used = is_loaded[self.library]
        offered = np.append(self.name[is_used & (self.graph.role[self.symbol] >= Role.IMPORT)], exported)
        is_met = mask_of(self.symbol[mask_of(offered, self.name_count)[self.name]], len(self.graph.name))
        return where(is_used & (self.role == Role.LIBRARY_REFERENCE) & ~is_met[self.symbol])


def request_object(located: Located, machine: int) -> tuple[Source, ...]:
    """Make an object that refers to the names in options and scripts, so that they are numbered like any other."""
    options, graph = located.options, located.graph
    # A reference to a wrapped name means its wrapper, and one to __real_NAME the name itself.
    mentioned = [prefix + name for name in options.wrapped for prefix in ("", "__wrap_", "__real_")]
    for assignment in options.assignments:
        mentioned += [*[assignment.name] * (not assignment.is_provided), *assignment.value.symbols()]
    # A library may take from any output what a script defines, and from a program what the linker does.
    provided, is_program = {encode_name(item.name) for item in options.assignments}, options.kind != "shared"
    if provided or is_program:
        offered = (text for text in graph.open_names if text in provided or (is_program and is_linker_defined(text)))
        mentioned += map(decode_name, offered)
    bindings = dict.fromkeys([*mentioned, *options.undefined], elf.STB_WEAK)
    for name in (*options.required, *options.undefined * (options.kind == "relocatable")):
        bindings[f"__real_{name}" if name in options.wrapped else name] = elf.STB_GLOBAL
    if not bindings:
        return ()
    from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, SymbolTable

    info = np.array([0, *bindings.values()]) << 4
    symbols = SymbolTable(Strings.of([b"", *map(encode_name, bindings)]), info, *np.zeros((4, len(info)), np.int64))
    return (Source.in_memory("<command line>", ObjectFile(machine, [NULL_SECTION], symbols).to_bytes()),)


def intern_names(objects: Objects, wrapping: dict[str, str]) -> Names:
    """Number the names. A reference that --wrap redirects gets its target's number."""
    keys, symbols = objects.keys, objects.symbols
    of_key, first = intern(strings := Strings(objects.pool, keys.start, keys.length), keys.hash)
    hashes, rows = keys.hash[first], where(symbols.key != NONE)
    index, wrapped = StringIndex.of(strings.take(first), hashes), np.arange(len(first))
    names = Names(index, hashes, of_key, rows, of_key.take(symbols.key[rows]), wrapped)
    if not wrapping:
        return names
    wrapped[names.find(wrapping)] = names.find(wrapping.values())
    is_reference = symbols.section[rows] == UNDEFINED
    return replace(names, of_global=np.where(is_reference, wrapped[names.of_global], names.of_global))


def match_libraries(graph: LibraryGraph, names: Names) -> Matches:
    """Look up the libraries' symbols among the names."""
    number = np.full(len(graph.hashes) + len(graph.pairs) + 1, NONE)  # by key; the last entry is for NONE
    # Most links have far fewer names than the C library has, or far more.
    if names.count < len(graph.hashes):
        theirs = graph.index.find(names.index.strings, names.hashes)
        number[theirs] = np.arange(names.count)
    else:
        number[: len(graph.hashes)] = names.index.find(graph.index.strings, graph.hashes)
    if spelled := names.spellings.pairs:
        versions = [graph.number_of_version.get(version, NONE) for _, version in spelled]
        pairs = graph.index.find(*_needles(tuple(base for base, _ in spelled))) << 32 | versions
        rows = where(is_among(pairs, graph.pairs))
        number[len(graph.hashes) + graph.pairs.searchsorted(pairs[rows])] = names.spellings.exact[rows]
    private = graph.asked[number[graph.asked] == NONE]
    number[private], number[NONE] = names.count + np.arange(len(private)), NONE
    rows = where((number != NONE)[graph.keys])
    name, symbol, role = number[graph.keys[rows]], rows >> 1, graph.key_roles[rows]
    is_ours = name < names.count
    defined = name[is_ours & (graph.role[symbol] >= Role.IMPORT)]
    references = where(is_ours & (role != Role.UNSEEN) & (role < Role.IMPORT))
    name[references] = names.wrapped[name[references]]
    return Matches(graph, name, names.count + len(private), symbol, graph.library[symbol], role, defined)


def contested_names(symbols: Symbols, names: Names, matches: Matches, options: LinkOptions) -> Ints:
    """Return the libraries' versioned names that the search may part from their versions.

    These can do that: an object's variable where the library has a function, or the other way round; a weak hidden
    reference; an assignment; and a common symbol, if duplicates are allowed or a script gives versions.
    """
    graph, sorts = matches.graph, np.zeros((2, matches.name_count), np.bool_)
    rows = where((matches.role >= Role.IMPORT) & (graph.version[matches.symbol] != 0))
    sorts[is_code(graph.type[matches.symbol[rows]]).view(np.uint8), matches.name[rows]] = True
    own = where((is_versioned := sorts[0] | sorts[1]).take(names.of_global))
    row, name = names.symbol[own], names.of_global[own]
    is_other = sorts[(~is_code(symbols.type[row])).view(np.uint8), name]
    is_other |= is_common(symbols.section[row]) & (options.allow_multiple_definition or bool(options.versions))
    is_weak_and_hidden = (symbols.binding[row] == elf.STB_WEAK) & (symbols.other[row] & 3 != elf.STV_DEFAULT)
    contested = name[np.where(symbols.section[row] == UNDEFINED, is_weak_and_hidden, is_other)]
    assigned = names.among(assignment.name for assignment in options.assignments)
    return np.append(contested, assigned[is_versioned[assigned]])


@lru_cache(maxsize=16)
def _needles(texts: tuple[bytes | str, ...]) -> tuple[Strings, Hashes]:
    strings = Strings.of([text if isinstance(text, bytes) else encode_name(text) for text in texts])
    return strings, hash_strings(strings)

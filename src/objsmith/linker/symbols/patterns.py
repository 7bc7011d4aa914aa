"""Match symbol names against version scripts and dynamic lists."""

from collections.abc import Sequence

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import Column, Ints, Mask
from objsmith.frozen import cached_property
from objsmith.linker.model.options import SymbolPattern, VersionNode
from objsmith.linking.globs import NameIndex
from objsmith.linking.spelling import demangle

UNMATCHED = -1
LOCAL = -2


def match_versions(names: Sequence[bytes], versions: Sequence[VersionNode]) -> tuple[Ints, list[SymbolPattern]]:
    """Return each name's index in `versions`, LOCAL or UNMATCHED; and the exact exports that match no name.

    As in GNU ld, the first exact pattern decides. Failing that, the last exported glob does, then any
    local glob, then the last exported `*`, then a local `*`.
    """
    finder = _Finder(names)
    exported = [(pattern, index) for index, node in enumerate(versions) for pattern in node.exported]
    local = [(pattern, LOCAL) for node in versions for pattern in node.local]
    # Patterns are applied from the weakest to the strongest, each over those before it.
    version_of_name = np.full(len(names), UNMATCHED, np.int64)
    globs = [(pattern, version) for pattern, version in local + exported if pattern.is_glob]
    for pattern, version in sorted(globs, key=lambda glob: glob[0].text != "*"):
        version_of_name[finder.glob(pattern)] = version

    version_of_row: dict[int, int] = {}
    unused = []
    for index, node in enumerate(versions):
        for patterns, version in ((node.exported, index), (node.local, LOCAL)):
            for pattern in patterns:
                if pattern.is_glob:
                    continue
                rows = finder.exact(pattern)
                for row in rows:
                    version_of_row.setdefault(row, version)
                if not rows and version != LOCAL:
                    unused.append(pattern)
    version_of_name[list(version_of_row)] = list(version_of_row.values())
    return version_of_name, unused


def match_any(names: Sequence[bytes], patterns: Sequence[SymbolPattern]) -> Mask:
    """Flag the names that any of `patterns` matches."""
    is_matched: Mask = match_versions(names, [VersionNode("", tuple(patterns))])[0] == 0
    return is_matched


def is_placed_elsewhere(names: Column, own_versions: Column, versions: Sequence[VersionNode]) -> Mask:
    """Flag the names that a script makes local, or gives another version than their own."""
    node = match_versions(names.tolist(), versions)[0]
    given = np.array([*(encode_name(version.name) for version in versions), None, None], object)[node]
    is_elsewhere: Mask = (node != UNMATCHED) & (given != own_versions)
    return is_elsewhere


class _Finder:
    """Finds the rows that patterns match, and demangles only if a pattern asks for it."""

    def __init__(self, names: Sequence[bytes]) -> None:
        self._names = names

    @cached_property
    def _plain(self) -> NameIndex:
        return NameIndex(list(map(decode_name, self._names)))

    @cached_property
    def _demangled(self) -> NameIndex:
        return NameIndex([_respaced(demangle(name)) for name in self._names])

    def exact(self, pattern: SymbolPattern) -> Sequence[int]:
        if pattern.is_demangled:
            return self._demangled.rows_of_name.get(_respaced(pattern.text), ())
        return self._plain.rows_of_name.get(pattern.text, ())

    def glob(self, pattern: SymbolPattern) -> list[int] | slice:
        if pattern.text == "*":
            return slice(None)
        return (self._demangled if pattern.is_demangled else self._plain).glob(pattern.text)


def _respaced(name: str) -> str:
    """Close nested templates as GNU's demangler does, for which scripts are written; LLVM's writes >>."""
    if ">>" not in name:
        return name
    pieces = name.split("operator>>")
    return "operator>>".join(piece.replace(">>", "> >").replace(">>", "> >") for piece in pieces)

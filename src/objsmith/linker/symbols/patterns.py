"""Match symbol names against version scripts and dynamic lists."""

from collections.abc import Sequence
from functools import cache
from itertools import repeat

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import Ints, Mask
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

    @cache  # so names are demangled only if a pattern asks for it
    def index(is_demangled: bool) -> NameIndex:
        return NameIndex([_respaced(demangle(name)) if is_demangled else decode_name(name) for name in names])

    entries = []
    for number, node in enumerate(versions):
        entries += [*zip(node.exported, repeat(number)), *zip(node.local, repeat(LOCAL))]
    # Patterns are applied from the weakest to the strongest, each over those before it.
    globs = sorted((item for item in entries if item[0].is_glob), key=lambda item: (item[0].text != "*", item[1] >= 0))
    version_of_name, unused = np.full(len(names), UNMATCHED), []
    for pattern, version in globs + [item for item in reversed(entries) if not item[0].is_glob]:
        own, text = index(pattern.is_demangled), _respaced(pattern.text) if pattern.is_demangled else pattern.text
        version_of_name.put(rows := own.glob(text) if pattern.is_glob else own.rows_of_name.get(text, []), version)
        unused += [pattern] if not rows and not pattern.is_glob and version != LOCAL else []
    return version_of_name, unused[::-1]


def match_any(names: Sequence[bytes], patterns: Sequence[SymbolPattern]) -> Mask:
    """Flag the names that any of `patterns` matches."""
    is_matched: Mask = match_versions(names, [VersionNode("", tuple(patterns))])[0] == 0
    return is_matched


def _respaced(name: str) -> str:
    """Close nested templates as GNU's demangler does, for which scripts are written; LLVM's writes >>."""
    if ">>" not in name:
        return name
    pieces = name.split("operator>>")
    return "operator>>".join(piece.replace(">>", "> >").replace(">>", "> >") for piece in pieces)

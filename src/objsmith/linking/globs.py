"""Match names against shell patterns, as lists of exports have them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fnmatch import translate

from objsmith.frozen import cached_property


def is_glob(text: str) -> bool:
    """Tell whether a text is a pattern, and not one exact name."""
    return any(char in text for char in "*?[")


class NameIndex:
    """Names, arranged on demand so that a pattern costs only as much as the names that start like it."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    @cached_property
    def rows_of_name(self) -> dict[str, list[int]]:
        """Several rows may share a name: a constructor's variants demangle alike."""
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self._names):
            rows.setdefault(name, []).append(row)
        return rows

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self._names)), key=self._names.__getitem__)

    def glob(self, text: str) -> list[int]:
        """Return the rows that a glob matches."""
        names = self._names
        prefix = re.split(r"[*?[\\]", text, maxsplit=1)[0]
        rows: Sequence[int] = range(len(names))
        if prefix:

            def start_of(row: int) -> str:
                return names[row][: len(prefix)]

            first = bisect_left(self._order, prefix, key=start_of)
            rows = self._order[first : bisect_right(self._order, prefix, first, key=start_of)]
        if not rows or text == prefix + "*":
            return list(rows)
        matches = re.compile(translate(re.sub(r"\\.|\[[!^]?\]?(?:\\.|[^]])*+\]?", _in_fnmatch_terms, text))).match
        return [row for row in rows if matches(names[row])]


def _in_fnmatch_terms(found: re.Match[str]) -> str:
    """Python's globs know neither backslash escapes nor [^...]."""
    piece = found[0]
    if piece.startswith("\\"):
        return f"[{piece[1]}]" if piece[1] in "*?[" else piece[1]
    if len(piece) < 3 or not piece.endswith("]"):
        return piece
    negation = "!" * (piece[1] in "!^")
    members = re.sub(r"\\(.)", r"\1", piece[1 + len(negation) : -1])
    return f"[{negation}{']' * (']' in members)}{members.replace(']', '')}]"  # only a first ] is a member

"""Section names, reduced to what layout cares about: `.text.main` has the stem `.text`."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.strings import Strings

# These also stand for every name that continues with a dot.
FAMILIES = (
    b".text", b".text.unlikely", b".text.exit", b".text.startup", b".text.hot", b".rodata", b".data",
    b".data.rel.ro", b".bss", b".bss.rel.ro", b".tdata", b".tbss", b".gcc_except_table",
    b".ltext", b".lrodata", b".ldata", b".lbss",
)  # fmt: skip
# Any other name is its own stem. These are listed because nearly every object has them.
_FREQUENT = (b".eh_frame", b".note.GNU-stack", b".note.gnu.property", b".comment", b".llvm_addrsig")
KNOWN_STEMS = FAMILIES + _FREQUENT
EH_FRAME, STACK_NOTE, PROPERTY_NOTE = range(len(FAMILIES), len(FAMILIES) + 3)

WARNING_PREFIX = b".gnu.warning."  # then a name; the section says why not to use it

_WINDOW = "S24"


def _stem_of_window(window: bytes) -> int:
    matches = [stem for stem in FAMILIES if window.startswith(stem + b".")]
    matches += [stem for stem in KNOWN_STEMS if window == stem]
    return KNOWN_STEMS.index(max(matches, key=len)) if matches else NONE


# All names with one stem are neighbours in sorted order, so a binary search among these borders finds a name's stem.
_BORDERS = sorted({b"", *(stem + end for stem in KNOWN_STEMS for end in (b"", b"\1", b".", b"/"))})
_STEM_FROM_BORDER = np.array([NONE, *map(_stem_of_window, _BORDERS)], np.int32)
_BORDER_ARRAY = np.array(_BORDERS, _WINDOW)


def find_stems(names: Strings) -> tuple[Ints, tuple[bytes, ...]]:
    """Return the number of each name's stem, and the stems: the known ones, then all others."""
    stem = _STEM_FROM_BORDER[_BORDER_ARRAY.searchsorted(at_every_byte(names.data, _WINDOW)[names.start], "right")]
    others = where(stem == NONE)
    number_of_name: dict[bytes, int] = {}
    texts = names.take(others).tolist() if len(others) else ()
    stem[others] = [number_of_name.setdefault(text, len(KNOWN_STEMS) + len(number_of_name)) for text in texts]
    return stem, (*KNOWN_STEMS, *number_of_name)


def rows_with_prefix(stem: Ints, stems: tuple[bytes, ...], prefix: bytes) -> Ints:
    """Return the sections whose names start with a prefix that no known stem has."""
    is_match = [text.startswith(prefix) for text in stems[len(KNOWN_STEMS) :]]
    return where(np.array([False] * len(KNOWN_STEMS) + is_match)[stem]) if any(is_match) else stem[:0]

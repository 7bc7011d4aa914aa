"""Functions that a section's `define` was given no size for.

Such a symbol may be a whole function or only a label in one, so no unwind rows can be proven for it. Its code is
still read, up to the next symbol, to check the references.
"""

from copy import copy

import numpy as np

from objsmith.columns.arrays import Ints, where
from objsmith.elf import constants as elf
from objsmith.writer.arguments import binding_of
from objsmith.writer.draft import UNWANTED
from objsmith.writer.expand import Expanded
from objsmith.writer.layout import Layout

_REASON = 'it was defined without a size: give one, or type="notype" if it is only a label'


def settle_sizeless(layout: Layout, references: Expanded | None) -> dict[int, str]:
    """Check their references, and return by id why each has no record. One inside another symbol is left out."""
    (symbols,) = layout.draft.sizeless.columns()
    is_code = np.array([section.flags & elf.SHF_EXECINSTR != 0 for section in layout.sections])
    others = layout.defined[is_code.take(layout.section[layout.defined], mode="clip")]
    others = others[layout.position(others).argsort()]
    starts = layout.position(others)
    covered_until = np.maximum.accumulate(starts + layout.size[others])
    position, section_end = layout.position(symbols), layout.contents.start[layout.section[symbols] + 1]
    following = starts.searchsorted(position, "right")
    extent = np.minimum(np.append(starts, len(layout.contents.data))[following], section_end) - position
    is_alone = (covered_until[following - 1] <= position) & (extent > 0)
    symbols, extent = symbols[is_alone], extent[is_alone]
    if layout.draft.checks and layout.target.instructions is not None:
        # A local symbol may as well mark a table in the code, whose bytes must not be taken for instructions.
        rows = where(binding_of(layout.attributes[symbols]) != elf.STB_LOCAL)
        rows = rows[np.unique(layout.position(symbols[rows]), return_index=True)[1]]  # one name for each place
        _check_references(layout, references, symbols[rows], extent[rows])
    return dict.fromkeys(symbols.tolist(), _REASON)


def _check_references(layout: Layout, references: Expanded | None, symbols: Ints, extent: Ints) -> None:
    from objsmith.writer.inspection import inspect_code  # its tables take time to load

    sized = copy(layout)
    sized.size = layout.size.copy()
    sized.size[symbols] = extent
    no_rows = symbols[:0]
    inspect_code(sized, references, symbols, np.full(len(symbols), UNWANTED), no_rows, no_rows)

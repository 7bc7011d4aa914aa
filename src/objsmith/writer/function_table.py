"""Windows' function table: `.pdata` lists the functions, and `.xdata` says how each builds its frame.

Windows takes a function that is not listed for a leaf, and reads a return address from the top of its stack. So a
frame that cannot be described is refused, where ELF's table would just leave the function out.
"""

import numpy as np

from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.columns.arrays import stable_order, where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import Section
from objsmith.errors import Diagnostic, UsageError
from objsmith.seh import codes
from objsmith.seh.encoder import FrameError, encode_unwind
from objsmith.targets.windows_x86_64.relocations import R
from objsmith.writer.expand import Expanded
from objsmith.writer.frames import UNWANTED_REASON, Frames
from objsmith.writer.layout import Layout
from objsmith.writer.windows_frames import contradictions


def add_function_table(layout: Layout, references: Expanded | None, frames: Frames) -> int:
    """Add `.xdata` and `.pdata`, whose entries go by section and offset. Return the index of `.pdata`, or 0."""
    for underived, reason in frames.reason_of_function.items():
        if reason is not UNWANTED_REASON:
            what = f"no unwind rows can be derived for it, and Windows would take it for a leaf: {reason}"
            hint = "mend the code; or, if it is right, give unwind=, or unwind=False if no stack walk will cross it"
            raise UsageError(
                Diagnostic(f"function '{layout.names[underived]}'", what, hint, code="undescribable-frame")
            )
    function, size = frames.function, layout.size.take(frames.function)
    if not np.count_nonzero(size):
        return 0
    start = layout.position(function)
    try:
        table = encode_unwind(size, frames.row_count, frames.offset, frames.op)
        for fault in contradictions(layout, references, function, start, size, table):
            raise fault
    except FrameError as error:
        what = f"Windows cannot describe its frame at offset {error.offset}: {error.what}"
        place = f"function '{layout.names[function[error.function]]}'"
        raise UsageError(Diagnostic(place, what, error.hint, code="undescribable-frame")) from None

    info = table.info
    if np.count_nonzero(start[1:] <= start[:-1]) or not size.all():
        order = where(size)
        order = order[stable_order(start[order])]
        function, size, info = function[order], size[order], info[order]
    entries = bytes(len(function) * RUNTIME_FUNCTION.itemsize)
    xdata = layout.add_sections(
        [
            Section(".xdata", elf.SHT_PROGBITS, elf.SHF_ALLOC, codes.INFO_ALIGN, len(table.data), table.data.data),
            Section(".pdata", elf.SHT_PROGBITS, elf.SHF_ALLOC, 4, len(entries), entries),
        ]
    )
    symbol, addend = np.empty((2, len(function), 3), np.int64)  # an entry's start, end and information
    section_symbol, value = layout.by_section(function)
    symbol[:, :2], symbol[:, 2] = section_symbol[:, None], layout.section_symbols[xdata]
    addend[:, 0], addend[:, 1], addend[:, 2] = value, value + size, info
    layout.relocate(xdata + 1, np.arange(0, len(entries), 4), R["ADDR32NB"].number, symbol.ravel(), addend.ravel())
    return xdata + 1

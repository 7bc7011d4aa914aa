"""Where exceptions lead: from a call to its *landing pad*, which starts with the frame of that call.

The one difference is that the unwinder may first pop the arguments that the call had pushed. It does so if a
`gnu_args_size` row tells it to, and compilers count on that.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.frames import Frame, Interpreter, base_of
from objsmith.columns.arrays import NONE, Ints, expand_ranges, mask_of, owners, where
from objsmith.dwarf.lsda import CallSite
from objsmith.targets.instructions import Flow

# By function that has an LSDA: its call sites, or None if they cannot be read.
Handlers = Mapping[int, Sequence[CallSite] | None]

_PROBE_INTERVAL = 4096  # a large frame is reserved in steps of this size


class Throws(NamedTuple):
    """The edges along which exceptions go."""

    source: Ints  # rising rows
    landing_pad: Ints  # by source: a row
    unknown: list[int]  # the functions in which they may go elsewhere


def find_throws(code: Instructions, handlers: Handlers) -> Throws:
    """Return the edges from each call in a call site; in one without a call, from its first instruction."""
    table = [(function, *site) for function in sorted(handlers) for site in handlers[function] or ()]
    function, *offsets = np.array(table, np.int64).reshape(-1, 4).T
    position = code.bounds[function] + offsets
    start, end, landing_pad = code.start.searchsorted(position)
    misfits = function[(code.start[landing_pad] != position[2]) | (start == end)]
    fits = ~mask_of(misfits, len(code.origin))[function]
    start, end, landing_pad = start[fits], end[fits], landing_pad[fits]
    calls = where((code.flow == Flow.CALL) | (code.flow == Flow.INDIRECT_CALL))
    first, stop = calls.searchsorted([start, end])
    source = np.concatenate([calls[expand_ranges(first, stop - first)], start[first == stop]])
    landing_pad = np.concatenate([landing_pad[owners(stop - first)], landing_pad[first == stop]])
    order = source.argsort()
    unknown = [function for function, sites in handlers.items() if sites is None]
    return Throws(source[order], landing_pad[order], unknown + misfits.tolist())


def argument_sizes(interpreter: Interpreter, call: Frame, calls: Iterable[Frame], frames: Iterable[Frame]) -> list[int]:
    """Return how many bytes of arguments a call may have pushed, other than none, among a function's other frames."""
    machine, top = interpreter.forms.machine, call.values.get(interpreter.stack_pointer)
    if top is None or not machine.return_address_size:  # where calls do not push, neither do their callers
        return []

    def heights(others: Iterable[Frame]) -> set[int]:
        tops = (one.values.get(interpreter.stack_pointer, 0) for one in others if one.saved == call.saved)
        return {other - top for other in tops if other > top and base_of(other) == base_of(top)}

    # The highest of all is the end of the saves. A frame without a local variable has only that one above its pushes.
    above, sizes = sorted(heights(frames)), heights(calls)
    sizes.update(low for low, high in pairwise(above) if high - low < _PROBE_INTERVAL)
    has_pushed = above[:1] == [machine.return_address_size]
    if has_pushed and call.depth == NONE:  # the first push was lost in the move by an unknown amount
        sizes.add(machine.call_alignment)
    elif has_pushed and len(above) > 1:
        sizes.update(above)
    return sorted(size for size in sizes if size % machine.call_alignment == 0)

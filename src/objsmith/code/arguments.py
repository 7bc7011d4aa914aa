"""Find how many bytes of a call's arguments the unwinder must pop before it enters the call's landing pad.

A landing pad starts with the frame of its call. But compilers expect any pushed arguments to be gone, and say so with
a `gnu_args_size` row. Arguments look like any other use of the stack, so only the landing pad can show their size.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from objsmith.code.entries import Entries
from objsmith.code.forms import CALLS, IS_EVENT, JUMPS_INDIRECTLY, LEAVES, RETURNS
from objsmith.code.frames import Frame, base_of
from objsmith.code.paths import Graph
from objsmith.columns.arrays import NONE

PUSHES_ARGUMENTS = "the call may have pushed arguments, and nothing shows whether its landing pad expects them popped"
_PROBE_INTERVAL = 4096  # a large frame is reserved in steps of this size
_PASSES_CONTROL = CALLS | RETURNS | LEAVES | JUMPS_INDIRECTLY


class Arguments:
    """Those sizes for one function, as its frames become known. `given` has what given rows say, by step."""

    def __init__(self, graph: Graph, frames: dict[int, Frame], entries: Entries, given: Sequence[int] | None) -> None:
        self._graph, self._frames, self._entries, self._given = graph, frames, entries, given
        self.size_of_call: dict[int, int] = {}
        self.open: set[int] = set()  # the calls for which it is not known yet

    def frame_at_landing_pad(self, call: int) -> Frame | None:
        """Return the frame with which an exception leaves a call, or None if that is open."""
        if call not in self.size_of_call:
            if self._given is None and self._possible_sizes(call):
                self.open.add(call)
                return None
            self.size_of_call[call] = self._given[call] if self._given else 0
        return self._graph.interpreter.at_landing_pad(self._frames[call], self.size_of_call[call])

    def pushing_call(self) -> int | None:
        """Return a call that may have pushed arguments. In a short outline, its landing pad can hide its depth."""
        graph, frames = self._graph, self._frames
        may_be_hidden = graph.interpreter.forms.machine.return_address_size and not graph.outline.is_full
        calls = (node for node in frames if graph.traits[node] & CALLS)
        return next((n for n in calls if (may_be_hidden and frames[n].depth == NONE) or self._possible_sizes(n)), None)

    def settle(self) -> Iterator[int]:
        """Yield the open calls whose size has become clear. The caller follows their landing pads in between."""
        settled = NONE
        while settled < len(self.size_of_call):
            settled = len(self.size_of_call)
            for call in sorted(self.open):
                if self._frames[call].depth != NONE and (size := self._only_size(call)) is not None:
                    self.open.remove(call)
                    self.size_of_call[call] = size
                    yield call

    def _only_size(self, call: int) -> int | None:
        """Return the one size that fits a landing pad, or 0 if that sets the stack pointer before it needs it."""
        sizes = 0, *self._possible_sizes(call)
        fitting = {size: tops for size in sizes if (tops := self._stack_pointers(call, size)) is not None}
        if len(fitting) == len(sizes) and all(tops == fitting[0] for tops in fitting.values()):
            return 0
        return min(fitting) if len(fitting) == 1 else None

    def _stack_pointers(self, call: int, size: int) -> dict[int, int | None] | None:
        """Return the stack pointer wherever a landing pad passes control on, or None if it does not fit a size."""
        graph, frames, register = self._graph, self._frames, self._graph.interpreter.stack_pointer
        frame = graph.interpreter.at_landing_pad(frames[call], size)
        trial = graph.spread(graph.outline.landing_pads[call], frame, frames, None)
        tops = {}
        for node in [node for node in trial.frames if graph.traits[node] & _PASSES_CONTROL]:
            top = trial.frames[node].values.get(register)
            if node not in frames:
                tops[node] = top
            elif top != frames[node].values.get(register):
                return None
        return None if trial.fault else tops

    def _possible_sizes(self, call: int) -> list[int]:
        """Return how many bytes of arguments a call may have pushed, other than none."""
        frame, machine = self._frames[call], self._graph.interpreter.forms.machine
        top, word = frame.values.get(machine.stack_pointer), machine.return_address_size
        if not word:  # where calls do not push, neither do their callers
            return []
        if frame.depth == NONE and self._follows_push(call):  # after `alloca`, we cannot count them
            return [machine.call_alignment]
        if top is None:
            return []

        def heights(others: Iterable[Frame]) -> set[int]:
            """How far above the call's the stack pointer is in the frames that save the same registers."""
            tops = (one.values.get(machine.stack_pointer, 0) for one in others if one.saved == frame.saved)
            return {other - top for other in tops if other > top and base_of(other) == base_of(top)}

        self._entries.update()
        above, sizes = sorted(heights(self._entries.distinct)), heights(self._entries.at_calls)
        # The step from the highest reserves the frame itself, unless pushes follow and it may have no local variables.
        sizes.update(low for low, high in pairwise(above) if high - low < _PROBE_INTERVAL)
        if above[:1] == [word] and len(above) > 1:
            sizes.update(above)
        return sorted(size for size in sizes if size % machine.call_alignment == 0)

    def _follows_push(self, call: int) -> bool:
        """Tell whether a push is the last instruction before a call that changes the frame, or calls."""
        traits = self._graph.outline.traits
        last = next((step for step in reversed(range(call)) if traits[step] & (IS_EVENT | CALLS)), call)
        return self._graph.form_at(last).name == "push"

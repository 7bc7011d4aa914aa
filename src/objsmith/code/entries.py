"""The ways into code that no branch leads to: a jump table, a cold part that jumps back, or an exception.

Such code starts with the frame of an indirect jump, of a jump out of the function, or of a call. Those frames are
the *candidates*, and the code itself shows which of them fit.
"""

from itertools import islice

from objsmith.code.forms import CALLS, JUMPS_INDIRECTLY, LEAVES
from objsmith.code.frames import Frame
from objsmith.code.paths import Graph
from objsmith.columns.arrays import NONE


class Entries:
    """The candidates among the frames of one function that are known so far."""

    def __init__(self, graph: Graph, frames: dict[int, Frame], has_handler: bool) -> None:
        self._graph, self._frames, self._has_handler = graph, frames, has_handler
        self._seen = 0  # how many of the nodes have been looked at
        self._is_jump: dict[Frame, bool] = {}  # by the shape at each jump and call
        self.distinct: set[Frame] = set()
        self.at_calls: set[Frame] = set()
        self.candidates: list[Frame] = []
        # Without a handler no call leads anywhere. Code that looks as if one did gets that frame all the same.
        self.usable: list[Frame] = []

    @property
    def has_one_shape(self) -> bool:
        """Whether the frame is the same however code is entered."""
        return len(self._is_jump) <= 1 and len(self.candidates) <= 1

    def is_jump(self, candidate: Frame) -> bool:
        """Tell whether a candidate is the frame at a jump, and not only at a call."""
        return self._is_jump.get(candidate, False)

    def update(self) -> None:
        """Take in the frames that are new."""
        graph, frames, is_changed = self._graph, self._frames, False
        with_frame_pointer = (graph.interpreter.forms.machine.frame_pointer, *graph.bases)
        for node in list(islice(reversed(frames), len(frames) - self._seen))[::-1]:
            traits, frame = graph.traits[node], frames[node]
            self.distinct.add(frame)
            if traits & CALLS:
                self.at_calls.add(frame)
            jumps = bool(traits & JUMPS_INDIRECTLY or (traits & LEAVES and not frame.is_as_on_entry))
            if jumps or traits & CALLS:
                shape = graph.interpreter.in_body(frame, with_frame_pointer if frame.has_frame_pointer else graph.bases)
                if shape not in self._is_jump or (jumps and not self._is_jump[shape]):
                    self._is_jump[shape], is_changed = jumps, True
        self._seen = len(frames)
        if is_changed:
            self._choose_candidates()

    def _choose_candidates(self) -> None:
        # An unwinder pops a call's arguments before it enters a landing pad, so only the shallowest calls count.
        shallowest: dict[object, Frame] = {}
        for frame in sorted(self._is_jump, key=lambda frame: (frame.depth == NONE, frame.depth)):
            shallowest.setdefault(frozenset(frame.saved.items()), frame)
        self._graph.spend(len(self._is_jump))
        jumps = [frame for frame, is_jump in self._is_jump.items() if is_jump]
        calls = [frame for frame in shallowest.values() if not self._is_jump[frame]]
        self.candidates = [*jumps, *calls]
        self.usable = self.candidates if self._has_handler else jumps

    def narrow(self, root: int, fitting: list[Frame]) -> list[Frame]:
        """Of several candidates that fit the code at `root` up to its first calls, return those that remain likely."""
        graph = self._graph
        graph.spend(len(fitting) ** 2)
        jumps = [] if self._has_handler else [frame for frame in fitting if frame in self.usable]
        fitting = [frame for frame in fitting if frame in jumps or all(frame.depth != jump.depth for jump in jumps)]
        sound = [frame for frame in fitting if graph.fits_throughout(root, frame, self._frames)]
        if not sound:
            return fitting
        if graph.knows_fatal_calls:
            return sound
        # A frame that saves more may have failed only after a call that never returns.
        return [frame for frame in fitting if frame in sound or any(saves_more(frame, one) for one in sound)]

    def rivals_of(self, frame: Frame) -> list[Frame]:
        """Return the usable candidates that would give other rules than a frame does."""
        self._graph.spend(len(self.usable) // 8)
        machine = self._graph.interpreter.forms.machine
        base = machine.frame_pointer if frame.has_frame_pointer else machine.stack_pointer
        return [
            one for one in self.usable if one.saved != frame.saved or one.values.get(base) != frame.values.get(base)
        ]


def saves_more(first: Frame, second: Frame) -> bool:
    """Tell whether two frames differ only in that the first saves more registers."""
    return first.depth == second.depth and first.saved.items() > second.saved.items()

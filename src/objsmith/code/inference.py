"""Find the frame at each node of a function, where the code leaves two things unsaid.

It does not say whether a call returns, nor where jump tables and exceptions lead. Both are settled by trial. The
code after a call is followed on trial, and if it does not fit the frame at the call, the call never returns. Code
that no branch reaches is tried with each frame from which it could be entered, and must fit exactly one.
"""

from functools import cached_property
from heapq import heappop, heappush
from itertools import islice

from objsmith.code.forms import CALLS, IS_CODE, JUMPS_INDIRECTLY, LEAVES
from objsmith.code.frames import Frame
from objsmith.code.paths import Fault, Graph, TooTangled, Trial
from objsmith.columns.arrays import NONE

_MAX_ATTEMPTS = 6
_UNFIT = "no branch leads here, and the code fits no frame from which it could be entered"
_AMBIGUOUS = "no branch leads here, and the code fits more than one frame"


def infer(graph: Graph, entry: Frame, has_handler: bool) -> "Inference":
    """Follow a function from its entry. `has_handler` says that exceptions may lead into it."""
    never_returning: set[int] = set()
    first = latest = Inference(graph, has_handler, never_returning)
    try:
        first.run(entry)
        # A call may have been taken to return before a branch showed that the code after it has another frame.
        while latest.fault and latest.suspects and len(never_returning) < _MAX_ATTEMPTS:
            never_returning.add(latest.suspects[0])
            latest = Inference(graph, has_handler, never_returning)
            latest.run(entry)
    except TooTangled:
        latest = Inference(graph, has_handler, never_returning)
        latest.fault = Fault(0, "its paths are too tangled to follow")
        return latest
    return first if latest.fault else latest


class Inference:
    """The frames of one function, and how each was found."""

    def __init__(self, graph: Graph, has_handler: bool, never_returning: set[int]) -> None:
        self.graph, self.has_handler, self._never_returning = graph, has_handler, never_returning
        self.frames: dict[int, Frame] = {}  # by node; code that cannot run has none
        self.fault: Fault | None = None  # the first that was found
        self.root_of: dict[int, int] = {}  # by node: where the trial started that first reached it
        self.call_of_root: dict[int, int] = {}  # for the roots that follow a call
        # The calls that are taken to return. A short outline has no edge for a call, so there all are.
        self._returning: set[int] | None = set() if graph.outline.is_full else None
        self.suspects: list[int] = []  # calls that were assumed to return, and may be to blame for the fault
        self._contested: list[int] = []  # the calls that wait, as a heap
        self._unlikely: list[int] = []  # the calls before code that saves other registers, which are tried last
        self._assumed: dict[int, int] = {}  # by a branch's target that was first reached from a call: that call
        self._refuted: dict[int, Fault] = {}  # by the node after a call: why it does not follow from the call
        self._entries = _Entries(graph)

    def run(self, entry: Frame) -> None:
        """Find the frames."""
        self._commit(0, self.graph.spread(0, entry, self.frames, self._returning, goes_on=True))
        if len(self.frames) < len(self.graph.traits):
            if self._contested and self.graph.all_traits & JUMPS_INDIRECTLY:
                self._enter_cases()
            self._pass_contested()
            self._explain_unreached(entry)
        while self._unlikely:
            call = self._unlikely.pop()
            self._commit(call + 1, self._pass(call))
        if self.has_hidden_entries and not self.fault:
            self._rule_out_other_entries()

    @property
    def has_hidden_entries(self) -> bool:
        """Whether a jump table or an exception may lead into the function."""
        return self.has_handler or bool(self.graph.all_traits & JUMPS_INDIRECTLY)

    @cached_property
    def borne_out(self) -> set[int]:
        """The nodes from which the function goes on to return, or to a tail call."""
        return self.graph.leading_to_return(self.frames, self._returning)

    def _commit(self, root: int, trial: Trial | None) -> None:
        """Adopt a trial's frames, and go on past the calls at which it stopped."""
        graph, frames, calls = self.graph, self.frames, []
        self.fault = self.fault or (trial and trial.fault)
        while trial:
            for node in trial.frames:
                self.root_of.setdefault(node, root)
            frames.update(trial.frames)
            calls += [call for call in trial.calls if graph.edges[call]]
            trial = None
            while calls and not trial:
                call = calls.pop()
                landing = graph.landing(call)
                if landing in graph.branch_targets and landing not in frames:
                    heappush(self._contested, call)
                elif landing in frames and frames[landing].saved != frames[call].saved:
                    self._unlikely.append(call)
                else:
                    root, trial = call + 1, self._pass(call)

    def _pass_contested(self, before: int | None = None) -> None:
        """Try the calls that are followed by the target of a branch. They wait, so that the branch can decide."""
        while self._contested and (before is None or self._contested[0] < before):
            call = heappop(self._contested)
            landing = self.graph.landing(call)
            if landing not in self.frames:
                self._assumed[landing] = call
            elif self.frames[landing].saved != self.frames[call].saved:
                self._unlikely.append(call)
                continue
            self._commit(call + 1, self._pass(call))

    def _pass(self, call: int) -> Trial | None:
        """Follow the code after a call, if it fits."""
        assert self._returning is not None
        frame, landing = self.frames[call], self.graph.landing(call)
        depths = frame.depth, self.frames.get(landing, frame).depth
        if call in self._returning or (depths[0] != depths[1] and NONE not in depths):
            return None
        if call in self._never_returning:
            self._refuted[landing] = Fault(landing, _AMBIGUOUS)
            return None
        self._returning.add(call)
        trial = self.graph.spread(call + 1, frame, self.frames, self._returning)
        if not trial.fault:
            self.call_of_root[call + 1] = call
            return trial
        self._returning.remove(call)
        self._refuted[landing] = trial.fault
        if self._assumed.get(landing) == call:
            del self._assumed[landing]
        if landing not in self.frames and self._blame(trial):
            self.fault = self.fault or trial.fault
        return None

    def _blame(self, trial: Trial) -> bool:
        """Tell whether a failed trial ran into code that has its frame only because a call was assumed to return."""
        calls = [self._assumed[node] for node in trial.frames if node in self._assumed]
        self.suspects += calls[-1:]
        return bool(calls)

    def _unreached(self) -> tuple[list[int], list[int]]:
        """Return the nodes without a frame that no other such node leads to, and all without one."""
        graph = self.graph
        unreached = [node for node, traits in graph.traits.items() if traits & IS_CODE and node not in self.frames]
        followers = {target for node in unreached for target, _, _ in graph.edges[node]}
        followers.update(graph.landing(call) for call in self._contested)
        return [node for node in unreached if node not in followers], unreached

    def _enter_cases(self) -> None:
        """Follow the cases of jump tables, since their branches too can decide what follows a call."""
        for node in self._unreached()[0]:
            self._pass_contested(before=node)
            self._entries.update(self.frames)
            if node not in self.frames and self._entries.has_jumps:
                fitting = self._fitting(node, self._entries.candidates)
                if len(fitting) == 1 and self._entries.is_jump[next(iter(fitting))]:
                    self._commit(node, *fitting.values())

    def _explain_unreached(self, entry: Frame) -> None:
        entries, frames = self._entries, self.frames
        starts, unreached = self._unreached()
        unexplained: dict[int, Fault] = {}
        for number, node in enumerate(
            starts + unreached
        ):  # the middle of a stretch may have another frame than its start
            if node in frames:
                continue
            entries.update(frames)
            is_live = self.has_handler or entries.has_jumps
            # Without a handler no call leads here. If the code looks as if one did, it gets that frame all the same.
            is_optional = not self.has_handler and node in self._refuted
            fitting = self._fitting(
                node, [one for one in entries.candidates if entries.is_jump[one] or not is_optional]
            )
            if (
                not fitting and not is_live and number < len(starts) and node not in self._refuted
            ):  # perhaps a function within the function
                fitting = self._fitting(node, [entry])
            # Code that cannot run may have any rows, but what calls or jumps out looks as if it does run.
            is_active = any(
                self.graph.traits[one] & (CALLS | LEAVES) for trial in fitting.values() for one in trial.frames
            )
            if len({frame.depth for frame in fitting}) > 1 and is_active and not is_live:
                self.fault = self.fault or Fault(node, _AMBIGUOUS)
            elif len(fitting) == 1 or (fitting and not is_live):
                self._commit(node, next(iter(fitting.values())))
                self._pass_contested()
            else:
                unexplained.setdefault(node, Fault(node, _AMBIGUOUS if fitting else _UNFIT))
        if unexplained:
            entries.update(frames)
        is_live = self.has_handler or entries.has_jumps
        for node, fault in (*self._refuted.items(), *(unexplained.items() if is_live else ())):
            if node not in frames and self.graph.traits[node] & IS_CODE:
                self.fault = self.fault or fault

    def _fitting(self, root: int, candidates: list[Frame]) -> dict[Frame, Trial]:
        """Return the candidates that fit the code at `root`, with their trials."""
        trials = {frame: self.graph.spread(root, frame, self.frames, self._returning) for frame in candidates}
        fitting = [frame for frame, trial in trials.items() if not trial.fault]
        if not fitting and self._assumed:
            for trial in trials.values():
                self._blame(trial)
        if len(fitting) > 1:
            jumps = [] if self.has_handler else [frame for frame in fitting if self._entries.is_jump[frame]]
            fitting = [one for one in fitting if one in jumps or all(one.depth != jump.depth for jump in jumps)]
            strictly = [
                frame for frame in fitting if self._is_sound(self.graph.spread(root, frame, self.frames, None))
            ] or fitting
            # Unless we know which calls end landing pads, a frame that saves more may have failed only after one.
            doubted = [] if self.graph.knows_fatal_calls else strictly
            fitting = [one for one in fitting if one in strictly or any(_saves_more(one, other) for other in doubted)]
            if not jumps:
                fitting = [one for one in fitting if not any(_saves_more(other, one) for other in strictly)]
        return {frame: trials[frame] for frame in fitting}

    def _is_sound(self, trial: Trial) -> bool:
        """The stricter test, for a trial in which all calls return: each has an aligned stack too."""
        return not trial.fault and self.graph.misaligned_call(trial.frames) is None

    def _rule_out_other_entries(self) -> None:
        """Code that never returns does not bear out its frame, so no other way in may fit it."""
        graph, entries = self.graph, self._entries
        entries.update(self.frames)
        rivals = [frame for frame in entries.candidates if self.has_handler or entries.is_jump[frame]]
        if len(entries.is_jump) < 2:
            return
        if graph.outline.is_full:
            starts = {root: graph.landing(call) for root, call in self.call_of_root.items()}
            doubtful = [starts.get(root, root) for root in dict.fromkeys(self.root_of.values()) if root]
            doubtful = [node for node in doubtful if node not in self.borne_out and node not in graph.branch_targets]
        else:  # a node may hold a call that never returns, and other code after it
            doubtful = [
                node
                for node in self.frames
                if (graph.traits[node] & CALLS and graph.traits[node] & LEAVES) or node not in self.borne_out
            ]
        for node in doubtful:
            frame = self.frames[node]
            for rival in rivals:
                if _has_same_shape(rival, frame, graph) or _saves_more(frame, rival):
                    continue
                if not graph.outline.is_full or self._is_rival(node, rival):
                    self.fault = Fault(node, "the code never returns, and fits more than one frame")
                    return

    def _is_rival(self, node: int, frame: Frame) -> bool:
        trial = self.graph.spread(node, frame, {}, None)
        # Compilers put a trap after a call that never returns.
        only_traps = not any(self.graph.traits[reached] & (CALLS | LEAVES) for reached in trial.frames)
        return self._is_sound(trial) and not (only_traps and self.root_of[node] in self.call_of_root)


class _Entries:
    """The frames from which code could be entered without a branch: those of indirect jumps, exits and calls."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._seen = graph, 0
        self.is_jump: dict[Frame, bool] = {}  # a call leads to other code only if there is a handler
        self.has_jumps = False
        self._frames: set[Frame] = set()
        self.candidates: list[Frame] = []

    def update(self, frames: dict[int, Frame]) -> None:
        """Take in the frames that are new."""
        graph, is_changed = self._graph, False
        with_frame_pointer = (graph.interpreter.forms.machine.frame_pointer, *graph.bases)
        for node in list(islice(reversed(frames), len(frames) - self._seen))[::-1]:
            traits, frame = graph.traits[node], frames[node]
            self._frames.add(frame)
            jumps = bool(traits & JUMPS_INDIRECTLY or (traits & LEAVES and not frame.is_as_on_entry))
            if jumps or traits & CALLS:
                shape = graph.interpreter.in_body(frame, with_frame_pointer if frame.has_frame_pointer else graph.bases)
                if self.is_jump.get(shape, NONE) < jumps:
                    self.is_jump[shape], is_changed = jumps, True
        self._seen = len(frames)
        if is_changed:
            # An unwinder pops a call's arguments before it enters a landing pad.
            shallowest: dict[object, Frame] = {}
            for frame in sorted(self.is_jump, key=lambda frame: (frame.depth == NONE, frame.depth)):
                shallowest.setdefault(frozenset(frame.saved.items()), frame)
            kept = set(shallowest.values())
            self.candidates = [frame for frame, jumps in self.is_jump.items() if jumps or frame in kept]
            self.candidates += [
                shallower
                for frame in shallowest.values()
                if not self.is_jump[frame]
                for shallower in self._without_arguments(frame)
            ]
            self.has_jumps = any(self.is_jump.values())
            graph.spend(len(self.is_jump) + len(shallowest) * len(self._frames) // 8)

    def _without_arguments(self, call: Frame) -> list[Frame]:
        """Return the frames that a landing pad may have if even the shallowest call seems to have pushed arguments."""
        interpreter = self._graph.interpreter
        word, alignment = interpreter.forms.machine.return_address_size, interpreter.forms.machine.call_alignment
        if not word or call.has_frame_pointer:
            return []
        depths = {frame.depth for frame in self._frames if frame.saved == call.saved and frame.depth < call.depth}
        if call.depth - word not in depths or len(depths) < 2:
            return []
        aligned = sorted(depth for depth in depths if depth % alignment == 0) or [call.depth - alignment]
        shallower = [interpreter.at_depth(call, depth) for depth in aligned]
        for frame in shallower:
            self.is_jump.setdefault(frame, False)
        return shallower


def _has_same_shape(first: Frame, second: Frame, graph: Graph) -> bool:
    machine = graph.interpreter.forms.machine
    register = machine.frame_pointer if second.has_frame_pointer else machine.stack_pointer
    return first.saved == second.saved and first.values.get(register) == second.values.get(register)


def _saves_more(first: Frame, second: Frame) -> bool:
    """Tell whether two frames differ only in that the first saves more registers.

    GCC saves some registers only on the paths that change them. A path that never returns gets all the saves.
    """
    return first.depth == second.depth and first.saved.items() > second.saved.items()

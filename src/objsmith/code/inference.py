"""Find the frame at each node of a function, where the code leaves two things unsaid.

It does not say whether a call returns, nor where jump tables lead. Both are settled by trial. The code after a call
is followed on trial, and if it does not fit the frame at the call, the call never returns. Code that no branch
reaches is tried with each frame from which it could be entered, and must fit exactly one. That goes for landing pads
too, if no call-site table names them.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import filterfalse

from objsmith.code.arguments import PUSHES_ARGUMENTS, Arguments
from objsmith.code.entries import Entries, saves_more
from objsmith.code.forms import CALLS, IS_CODE, JUMPS_INDIRECTLY, LEAVES, RETURNS
from objsmith.code.frames import Frame, entry_value
from objsmith.code.paths import Fault, Graph, TooTangled, Trial
from objsmith.columns.arrays import NONE
from objsmith.frozen import cached_property

_MAX_ATTEMPTS = 6
_UNFIT = "no branch leads here, and the code fits no frame from which it could be entered"
_AMBIGUOUS = "no branch leads here, and the code fits more than one frame"


def infer(graph: Graph, entry: Frame, has_handler: bool, given_arguments: Sequence[int] | None = None) -> "Inference":
    """Follow a function from its entry.

    `has_handler` says that exceptions may lead to places which the outline does not know. `given_arguments` are,
    by step, the bytes that given rows make the unwinder pop.
    """
    never_returning: set[int] = set()
    setting = graph, has_handler, given_arguments, never_returning
    first = latest = Inference(*setting)
    try:
        first.run(entry)
        # A call may have been taken to return before a branch showed that the code after it has another frame.
        while latest.fault and latest.suspects and len(never_returning) < _MAX_ATTEMPTS:
            never_returning.add(latest.suspects[0])
            latest = Inference(*setting)
            latest.run(entry)
    except TooTangled:
        latest = Inference(*setting)
        latest.fault = Fault(0, "its paths are too tangled to follow")
        return latest
    return first if latest.fault else latest


class Inference:
    """The frames of one function, and how each was found. A call's *landing* is the code after it."""

    def __init__(
        self, graph: Graph, has_handler: bool, given_arguments: Sequence[int] | None, never_returning: set[int]
    ) -> None:
        self.graph, self.has_handler, self._never_returning = graph, has_handler, never_returning
        self.has_hidden_entries = has_handler or bool(graph.all_traits & JUMPS_INDIRECTLY)
        self.frames: dict[int, Frame] = {}  # by node; code that cannot run has none
        self.fault: Fault | None = None  # the first that was found
        self.root_of: dict[int, int] = {}  # by node: where the trial started that first reached it
        self.call_of_root: dict[int, int] = {}  # for the roots that follow a call
        self._given_arguments = given_arguments
        self.suspects: list[int] = []  # the calls that were assumed to return, and may be to blame for the fault
        # The calls that are taken to return. A short outline has no step for a call, so there all are.
        self._returning: set[int] | None = set() if graph.outline.is_full else None
        self._contested: list[int] = []  # a heap of the calls that wait for a branch to decide their landing's frame
        self._unlikely: list[int] = []  # the calls whose landing saves other registers, which are tried last
        self._assumed: dict[int, int] = {}  # by a contested landing that no branch decided: its call
        self._refuted: dict[int, Fault] = {}  # by landing: why it does not follow from its call

    @cached_property
    def _entries(self) -> Entries:
        return Entries(self.graph, self.frames, self.has_handler)

    @cached_property
    def arguments(self) -> Arguments:
        """What the unwinder must pop for each landing pad."""
        return Arguments(self.graph, self.frames, self._entries, self._given_arguments)

    @cached_property
    def frame_of_step(self) -> list[Frame | None]:
        """The frame at each step, once all have been found."""
        return list(map(self.frames.get, self.graph.outline.node))

    def run(self, entry: Frame) -> None:
        """Find the frames, from the surest evidence to the least sure."""
        trial = self.graph.spread(0, entry, self.frames, self._returning, goes_on=True)
        self.fault = trial.fault
        if self._returning is None and not self.has_hidden_entries and self.graph.covers_code(trial.frames):
            self.frames.update(trial.frames)  # as for most short outlines, nothing is left to try
            return
        self._adopt(0, trial)
        if self._contested and self.graph.all_traits & JUMPS_INDIRECTLY:
            self._enter_cases()
        self._pass_contested()
        self._settle_arguments()
        if not self.graph.covers_code(self.frames):
            self._explain_unreached(entry)
        while self._unlikely:
            call = self._unlikely.pop()
            self._adopt(call + 1, self._pass(call))
        if self.graph.outline.labels and self.graph.all_traits & JUMPS_INDIRECTLY:
            while not self.fault and self._enter_labels():
                pass
        self._settle_arguments()
        if self.arguments.open:
            self.fault = self.fault or Fault(min(self.arguments.open), PUSHES_ARGUMENTS)
        if self.has_hidden_entries and not self.fault:
            self._rule_out_other_entries()

    def borne_out(self) -> set[int]:
        """Return the nodes from which the function goes on to return, or to a tail call."""
        graph, frames = self.graph, self.frames
        exits = RETURNS | LEAVES | JUMPS_INDIRECTLY
        ends = [node for node, frame in frames.items() if graph.traits[node] & exits and frame.is_as_on_entry]
        found = graph.leading_to(ends, frames, self._returning)
        if graph.all_traits & JUMPS_INDIRECTLY:  # the way there may lead through a jump table
            cases = [frames[root] for root in found.intersection(self.root_of.values()) - {0, *self.call_of_root}]
            shapes = set(map(_shape, cases))
            jumps = [node for node in frames if graph.traits[node] & JUMPS_INDIRECTLY and node not in found]
            jumps = [node for node in jumps if _shape(frames[node]) in shapes]
            found |= graph.leading_to(jumps, frames, self._returning) if jumps else set()
        return found

    def _adopt(self, root: int, trial: Trial | None) -> None:
        """Adopt a trial's frames, and go on past the calls at which it stopped."""
        graph, frames, landing_pads = self.graph, self.frames, self.graph.outline.landing_pads
        calls: list[int] = []
        throwing: list[int] = []
        while trial:
            self.root_of.update(dict.fromkeys(filterfalse(frames.__contains__, trial.frames), root))
            frames.update(trial.frames)
            calls += filter(graph.edges.__getitem__, trial.calls)
            throwing += filter(landing_pads.__contains__, trial.frames) if landing_pads else ()
            trial = None
            while calls and not trial:
                call = calls.pop()
                landing = graph.landing(call)
                if landing in graph.branch_targets and landing not in frames:
                    heappush(self._contested, call)
                elif not self._postpone(call, landing):
                    root, trial = call + 1, self._pass(call)
            # These come last, since the code after a call shows what it had pushed.
            while throwing and not trial:
                root, trial = landing_pads[throwing[-1]], self._throw(throwing.pop())

    def _throw(self, call: int) -> Trial | None:
        """Follow the landing pad of a call, unless it is open how many bytes of arguments are popped for it."""
        frame = self.arguments.frame_at_landing_pad(call)
        if frame is None:
            return None
        trial = self.graph.spread(self.graph.outline.landing_pads[call], frame, self.frames, self._returning)
        if trial.fault:
            self._blame(trial)
            self.fault = self.fault or trial.fault
        return trial

    def _settle_arguments(self) -> None:
        """Enter the landing pads for which that has become clear."""
        for call in self.arguments.settle() if self.graph.outline.landing_pads else ():
            self._adopt(self.graph.outline.landing_pads[call], self._throw(call))
            self._pass_contested()

    def _postpone(self, call: int, landing: int) -> bool:
        is_unlikely = landing in self.frames and self.frames[landing].saved != self.frames[call].saved
        if is_unlikely:
            self._unlikely.append(call)
        return is_unlikely

    def _pass_contested(self, before: int | None = None) -> None:
        while self._contested and (before is None or self._contested[0] < before):
            call = heappop(self._contested)
            landing = self.graph.landing(call)
            if landing not in self.frames:
                self._assumed[landing] = call
            if not self._postpone(call, landing):
                self._adopt(call + 1, self._pass(call))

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
        self._assumed.pop(landing, None)
        if landing not in self.frames and self._blame(trial):
            self.fault = self.fault or trial.fault
        return None

    def _blame(self, trial: Trial) -> bool:
        """Tell whether a failed trial ran into code that has its frame only because a call was assumed to return."""
        calls = [self._assumed[node] for node in trial.frames if node in self._assumed]
        self.suspects += calls[-1:]
        return bool(calls)

    def _unreached(self) -> tuple[list[int], list[int]]:
        """Return the code without a frame: the nodes that no other such node leads to, and the rest."""
        graph = self.graph
        unreached = [node for node, traits in graph.traits.items() if traits & IS_CODE and node not in self.frames]
        followers = {target for node in unreached for target, _, _ in graph.edges[node]}
        for node, traits in graph.traits.items():  # padding passes control on, but does not start a stretch
            if node in followers and not traits & IS_CODE and node not in self.frames:
                followers.update(target for target, _, _ in graph.edges[node])
        followers.update(map(graph.landing, self._contested), graph.outline.landing_pads.values())
        return [node for node in unreached if node not in followers], [node for node in unreached if node in followers]

    def _fitting(self, root: int, candidates: list[Frame]) -> dict[Frame, Trial]:
        """Return the candidates that fit the code at `root`, with their trials."""
        trials = {frame: self.graph.spread(root, frame, self.frames, self._returning) for frame in candidates}
        fitting = [frame for frame, trial in trials.items() if not trial.fault]
        if len(fitting) > 1:
            fitting = self._entries.narrow(root, fitting)
        elif not fitting and self._assumed:
            for trial in trials.values():
                self._blame(trial)
        return {frame: trials[frame] for frame in fitting}

    def _enter_cases(self) -> None:
        """Follow the cases of jump tables early, since their branches too can decide a contested landing."""
        entries = self._entries
        for node in self._unreached()[0]:
            self._pass_contested(before=node)
            entries.update()
            if node not in self.frames:
                fitting = self._fitting(node, entries.candidates)
                if len(fitting) == 1 and entries.is_jump(*fitting):
                    self._adopt(node, *fitting.values())

    def _explain_unreached(self, entry: Frame) -> None:
        if not self.has_hidden_entries:  # the code after a call then needs a branch; a cold part's is only a guess
            lost = (fault for node, fault in self._refuted.items() if self._is_code_without_way_in(node))
            self.fault = self.fault or next(lost, None)
        starts, others = self._unreached()
        is_start, landing_pads = set(starts), set(self.graph.outline.landing_pads.values())
        unexplained: dict[int, Fault] = {}
        # The middle of a stretch may have another frame than its start. Each stretch may add candidates for the others.
        for node in (*starts, *sorted((*starts, *others))):
            if node in landing_pads or (self.arguments.open and node not in is_start):
                continue  # only its call gives a landing pad a frame, and the code after it
            if node not in self.frames and (why := self._explain(node, entry if node in is_start else None)):
                unexplained.setdefault(node, Fault(node, why))
        if unexplained:
            self._entries.update()
        # Where there is no way in, what is left is data or dead.
        can_run = self.has_handler or self._entries.usable
        for node, fault in (*self._refuted.items(), *(unexplained.items() if can_run else ())):
            if node not in self.frames and self.graph.traits[node] & IS_CODE:
                self.fault = self.fault or fault

    def _is_code_without_way_in(self, node: int) -> bool:
        graph = self.graph
        return bool(graph.traits[node] & IS_CODE) and node not in self.frames and node not in graph.branch_targets

    def _explain(self, node: int, entry: Frame | None) -> str:
        """Find a frame for unreached code, or return why there is none. With `entry`, it may be another function."""
        entries = self._entries
        entries.update()
        is_refuted, can_run = node in self._refuted, self.has_handler or bool(entries.usable)
        fitting = self._fitting(node, entries.usable if is_refuted else entries.candidates)
        if not fitting and entry and not can_run and not is_refuted:
            fitting = self._fitting(node, [entry])
        if not fitting or (len(fitting) > 1 and not fitting.keys().isdisjoint(entries.usable)):
            return _AMBIGUOUS if fitting else _UNFIT
        # Several fit only code that cannot run. It may be a landing pad whose LSDA was left out.
        trial = fitting[max(fitting, key=lambda frame: len(frame.saved))]
        if len({frame.depth for frame in fitting}) > 1 and not self.graph.only_traps(trial):
            self.fault = self.fault or Fault(node, _AMBIGUOUS)  # it looks as if it could run after all
        self._adopt(node, trial)
        self._pass_contested()
        self._settle_arguments()
        return ""

    def _enter_labels(self) -> bool:
        """Let indirect jumps lead to the labels that have a frame already. Tell whether that changed any frame.

        A jump is taken to lead to the labels with its own shape. Unless it may be a tail call, it also leads to those
        with no jump's shape, and to all if no code has its own.
        """
        graph, frames, is_changed = self.graph, self.frames, False
        jumps: dict[object, Frame] = {}
        for node, frame in frames.items():
            if graph.traits[node] & JUMPS_INDIRECTLY:
                jumps[_shape(frame)] = graph.interpreter.meet(jumps.get(_shape(frame), frame), frame)
        labels = [label for label in graph.outline.labels if label in frames]
        cases = {_shape(frames[root]) for root in {*self.root_of.values()} - {0, *self.call_of_root}}
        graph.spend(len(frames) + len(jumps) * len(labels))
        strays = [label for label in labels if _shape(frames[label]) not in jumps]
        for shape, frame in jumps.items():
            alike = [label for label in labels if _shape(frames[label]) == shape]
            targets = alike + strays if alike or shape in cases else labels
            for label in alike if frame.is_as_on_entry else targets:
                trial = graph.spread(label, frame, frames, self._returning)
                self.fault, is_changed = self.fault or trial.fault, is_changed or bool(trial.frames)
                self._adopt(label, trial)
        return is_changed

    def _rule_out_other_entries(self) -> None:
        """Code that never returns does not bear out its frame, so no other way in may fit it."""
        graph, entries = self.graph, self._entries
        entries.update()
        if entries.has_one_shape:
            return
        borne_out, is_full = self.borne_out(), graph.outline.is_full
        if is_full:
            roots = [root for root in dict.fromkeys(self.root_of.values()) if root]
            starts = [graph.landing(root - 1) if root in self.call_of_root else root for root in roots]
            nodes = [node for node in starts if node not in graph.branch_targets]
        else:  # a node may hold a call that never returns, and after it other code that leaves
            nodes = [node for node in self.frames if node not in borne_out or graph.traits[node] & CALLS]
            borne_out = {node for node in borne_out if not graph.traits[node] & LEAVES}
        for node in nodes:
            frame = self.frames[node]
            rivals = entries.rivals_of(frame)
            if node in borne_out:  # but a return does not bear out the save of a register that was never changed
                rivals = [rival for rival in rivals if _only_omits_idle_saves(frame, rival)]
            if any(not is_full or self._fits(node, rival) for rival in rivals):
                self.fault = Fault(node, "a call or a jump table may lead here, and the code fits both frames")
                return

    def _fits(self, node: int, rival: Frame) -> bool:
        trial = self.graph.fits_throughout(node, rival, {})
        if trial is None:
            return False
        # Compilers put a trap after a call that never returns.
        return not (self.root_of[node] in self.call_of_root and self.graph.only_traps(trial))


def _shape(frame: Frame) -> object:
    return frame.depth, frozenset(frame.saved.items())


def _only_omits_idle_saves(frame: Frame, rival: Frame) -> bool:
    omitted = frame.saved.keys() - rival.saved.keys()
    return saves_more(frame, rival) and all(frame.values.get(one) == entry_value(one) for one in omitted)

"""Follow every path through a function, and find the frame at each of its nodes.

Two things are not in the code: whether a call returns, and where jump tables and exceptions lead. Both are
settled by trial. The code after a call is followed on trial, and if it does not fit the frame at the call, the
call never returns. Code that no branch reaches is tried with each frame from which it could be entered, and must
fit exactly one.
"""

from heapq import heappop, heappush
from typing import NamedTuple

from objsmith.code.forms import (
    CALLS,
    DATA_FORM,
    IS_CODE,
    IS_UNUSUAL,
    JUMPS_INDIRECTLY,
    LEAVES,
    OVERWRITES,
    OVERWRITES_SCRATCH,
    PLAIN_FORM,
    RETURNS,
    STOPS,
)
from objsmith.code.frames import CFA, Frame, Interpreter, base_of
from objsmith.code.outlines import Outline
from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import Action

_VISITS_A_STEP, _SPARE_VISITS = 40, 2000  # compiled code needs about 2 a step
_AMBIGUOUS = "no branch leads here, and the code fits more than one frame"


class Fault(NamedTuple):
    """Why a function's frames are not proven."""

    step: int
    why: str


class _Trial(NamedTuple):
    frames: dict[int, Frame]  # by node: those that it found or changed
    calls: list[int]  # where it stopped
    fault: Fault | None


class Paths:
    """The frames of one function."""

    def __init__(self, interpreter: Interpreter, outline: Outline, entry: Frame, has_handler: bool) -> None:
        self.interpreter, self.outline, self._has_handler = interpreter, outline, has_handler
        self.frames: dict[int, Frame] = {}  # by node; code that cannot run has none
        self.fault: Fault | None = None  # the first that was found
        self.is_consistent = True  # no fault lies on a path that was followed
        self.root_of: dict[int, int] = {}  # by node: where the trial started that first reached it
        self.call_of_root: dict[int, int] = {}  # for the roots that follow a call
        self._visits_left = _VISITS_A_STEP * len(outline.node) + _SPARE_VISITS
        self._returning: set[int] = set()  # the calls that are taken to return
        self._refuted: dict[int, Fault] = {}  # by the node after a call: why it does not follow from the call
        self._build_graph()
        self._commit(0, self._try(0, entry, self.frames, goes_on=True))
        if outline.is_full:
            self._pass_calls()
        if len(self.frames) < len(self.traits):
            self._explain_unreached(entry)
        if self.has_hidden_entries and not self.fault:
            self._rule_out_other_entries()

    def _build_graph(self) -> None:
        outline, forms = self.outline, self.interpreter.forms
        node_of_step, count = outline.node, len(outline.node)
        self.traits = traits = dict.fromkeys(node_of_step, 0 if outline.is_full else OVERWRITES_SCRATCH)
        self._edges: dict[int, list[tuple[int, int, int]]] = {node: [] for node in traits}  # node, form, operand
        self.all_traits = 0
        self._waiting: list[tuple[bool, int, int]] = []
        for step, (node, own, form, operand) in enumerate(zip(*outline[:4], strict=True)):
            traits[node] |= own
            self.all_traits |= own
            if not own & STOPS and step + 1 < count:
                self._edges[node].append((node_of_step[step + 1], form, operand))
        for step, target in outline.branches.items():
            form = outline.form[step]
            if [effect.action for effect in forms.all[form].effects] == [Action.JUMP_IF_UNEQUAL]:
                self._edges[step].append((target, PLAIN_FORM, 0))
            else:
                self._edges[step] = [(node, PLAIN_FORM, 0) for node, _, _ in self._edges[step]] + [(target, form, 0)]
        self._targets = set(outline.branches.values())
        stack_pointer, frame_pointer = forms.machine.stack_pointer, forms.machine.frame_pointer
        effects = [effect for form in set(outline.form) for effect in forms.all[form].effects]
        self.loaded = {effect.register for effect in effects if effect.action is Action.LOAD}
        sources = {effect.source for effect in effects if effect.register == stack_pointer}
        # The preserved registers from which the stack pointer is restored.
        self.bases = tuple(sorted(sources.intersection(forms.preserved), key=lambda one: (one != frame_pointer, one)))

    @property
    def has_hidden_entries(self) -> bool:
        """Whether a jump table or an exception may lead into the function."""
        return self._has_handler or bool(self.all_traits & JUMPS_INDIRECTLY)

    def _try(
        self, root: int, frame: Frame, known: dict[int, Frame], *, goes_on: bool = False, passes: bool = False
    ) -> _Trial:
        """Spread a frame from `root` until nothing changes, leaving `known` as it is.

        It stops at the first fault unless it `goes_on`, and at calls that may not return unless it `passes` them.
        """
        interpreter, traits_of, edges_of = self.interpreter, self.traits, self._edges
        after, registers_of_form = interpreter.after, interpreter.registers_of_form
        stops_at = CALLS if self.outline.is_full and not passes else 0
        frames: dict[int, Frame] = {}
        calls, fault, pending = [], None, [(root, frame)]
        while pending:
            node, frame = pending.pop()
            traits = traits_of[node]
            if traits & OVERWRITES:
                frame = interpreter.overwritten(frame, traits & (OVERWRITES | CALLS))
            if old := frames.get(node) or known.get(node):
                if old is frame or (frame := interpreter.meet(old, frame)) is old:
                    continue
            frames[node] = frame
            self._visits_left -= 1
            if self._visits_left < 0:
                self.frames.clear()
                return _Trial({}, [], Fault(node, "its paths are too tangled to follow"))
            if frame.fault or traits & IS_UNUSUAL or (traits & RETURNS and not frame.is_as_on_entry):
                fault = fault or Fault(node, frame.fault or self._why(node, frame))
                if not goes_on:
                    break
            if traits & stops_at and node not in self._returning:
                calls.append(node)
                continue
            for target, form, operand in edges_of[node]:
                changes = frame.known & registers_of_form(form) or frame.known < 0 or not frame.known
                pending.append((target, after(frame, form, operand) if changes else frame))
        return _Trial(frames, calls, fault)

    def _why(self, node: int, frame: Frame) -> str:
        if self.traits[node] & RETURNS:
            is_balanced = self._depth(frame) == self._depth(self.interpreter.entry)
            return f"it returns without having restored {'a register' if is_balanced else 'the stack pointer'}"
        if self.traits[node] & CALLS:
            return "it calls into its own body"
        return "control reaches data" if self.outline.form[node] == DATA_FORM else "the instruction is not known"

    def _commit(self, root: int, trial: _Trial) -> None:
        if trial.fault:
            self.fault, self.is_consistent = self.fault or trial.fault, False
        for node in trial.frames:
            self.root_of.setdefault(node, root)
        self.frames.update(trial.frames)
        for call in trial.calls:
            if self._edges[call]:
                # Code that a branch also leads to comes last, so that the branch decides its frame. The deeper
                # of two calls has arguments on the stack, and is the one that does not return to the same code.
                heappush(self._waiting, (self.landing(call) in self._targets, self._depth(self.frames[call]), call))

    def _depth(self, frame: Frame) -> int:
        """Return how far the stack pointer is below the CFA, or NONE."""
        top = frame.values.get(self.interpreter.stack_pointer)
        return CFA - top if top is not None and base_of(top) == CFA else NONE

    def landing(self, call: int) -> int:
        """Return the first step after a call that is no padding, or is the target of a branch."""
        step = call + 1
        while not self.traits[step] & (IS_CODE | STOPS) and step not in self._targets and step + 1 in self.traits:
            step += 1
        return step

    def _pass_calls(self) -> None:
        while self._waiting and self._visits_left >= 0:
            call = heappop(self._waiting)[-1]
            if call in self._returning:
                continue
            frame, landing = self.frames[call], self.landing(call)
            depths = self._depth(frame), self._depth(self.frames.get(landing, frame))
            if depths[0] != depths[1] and NONE not in depths:
                continue
            self._returning.add(call)
            trial = self._try(call + 1, frame, self.frames)
            if trial.fault and self._visits_left >= 0:
                self._returning.remove(call)
                self._refuted[landing] = trial.fault
            else:
                self._refuted.pop(landing, None)
                self.call_of_root[call + 1] = call
                self._commit(call + 1, trial)

    def _entries(self, nodes: list[int], entries: dict[Frame, bool]) -> None:
        """Add the frames at `nodes` from which unreached code could be entered; true for each that surely can."""
        interpreter = self.interpreter
        bases = (interpreter.forms.machine.frame_pointer, *self.bases)
        for node in nodes:
            traits, frame = self.traits[node], self.frames[node]
            jumps = traits & JUMPS_INDIRECTLY or (traits & LEAVES and not frame.is_as_on_entry)
            if jumps or traits & CALLS:
                shape = interpreter.in_body(frame, bases if self.has_frame_pointer(frame) else self.bases)
                entries[shape] = bool(jumps) or entries.get(shape, False)

    def has_frame_pointer(self, frame: Frame) -> bool:
        """Tell whether the frame pointer points at its own saved value, or else is all that leads to the CFA."""
        register = self.interpreter.forms.machine.frame_pointer
        return frame.values.get(register, 0) == frame.saved.get(register) or self._depth(frame) == NONE

    def _candidates(self, entries: dict[Frame, bool]) -> list[Frame]:
        """Leave out the frames of calls with arguments on the stack: an unwinder pops those before a landing pad."""
        shallowest: dict[object, Frame] = {}
        for frame in sorted(entries, key=lambda frame: self._depth(frame) % CFA):
            shallowest.setdefault(frozenset(frame.saved.items()), frame)
        kept = set(shallowest.values())
        return [frame for frame, jumps in entries.items() if jumps or frame in kept]

    def _explain_unreached(self, entry: Frame) -> None:
        unreached = [node for node, traits in self.traits.items() if traits & IS_CODE and node not in self.frames]
        followers = {target for node in unreached for target, _, _ in self._edges[node]}
        entries: dict[Frame, bool] = {}
        candidates: list[Frame] = []
        seen, faults = 0, {}
        # The start of each stretch comes first: its middle may have another frame.
        for node in [node for node in unreached if node not in followers] + unreached:
            if node in self.frames or self._visits_left < 0:
                continue
            if seen < len(self.frames):
                before = dict(entries)
                self._entries(self._nodes_since(seen), entries)
                seen, candidates = len(self.frames), candidates if entries == before else self._candidates(entries)
            is_live = self._has_handler or any(entries.values())
            fitting, fault = self._fitting(node, candidates, self.frames)
            if not fitting and not is_live and node not in self._refuted:  # perhaps a function within the function
                fitting = self._fitting(node, [entry], self.frames)[0]
            if len(fitting) == 1 or (fitting and not is_live):
                self._commit(node, fitting[0])
                self._pass_calls()
            else:
                faults.setdefault(node, Fault(node, _AMBIGUOUS) if fitting else fault)
        is_live = self._has_handler or any(entries.values())
        for node, fault in (*self._refuted.items(), *(faults.items() if is_live else ())):
            if node not in self.frames and self.traits[node] & IS_CODE:
                self.fault = self.fault or fault or Fault(node, "no branch leads here")
        if self._visits_left < 0:
            self.fault, self.is_consistent = Fault(0, "its paths are too tangled to follow"), False

    def _nodes_since(self, count: int) -> list[int]:
        latest = reversed(self.frames)
        return [next(latest) for _ in range(len(self.frames) - count)][::-1]

    def _fitting(
        self, root: int, candidates: list[Frame], known: dict[int, Frame]
    ) -> tuple[list[_Trial], Fault | None]:
        """Return the trials of the candidates that fit the code at `root`, and the fault of one that does not."""
        trials = {frame: self._try(root, frame, known) for frame in candidates}
        fitting = [frame for frame, trial in trials.items() if not trial.fault]
        if len(fitting) > 1:
            fitting = [frame for frame in fitting if self._fits_throughout(root, frame, known)] or fitting
        return [trials[frame] for frame in fitting], next((one.fault for one in trials.values() if one.fault), None)

    def _fits_throughout(self, root: int, frame: Frame, known: dict[int, Frame]) -> bool:
        """The stricter test: all calls return, and each has an aligned stack."""
        trial = self._try(root, frame, known, passes=True)
        return not trial.fault and self.misaligned_call(trial.frames) is None

    def misaligned_call(self, frames: dict[int, Frame]) -> int | None:
        """Return a node that calls with the stack pointer off the convention's alignment."""
        alignment = self.interpreter.forms.machine.call_alignment
        calls = (node for node in frames if self.traits[node] & CALLS)
        return next((node for node in calls if max(self._depth(frames[node]), 0) % alignment), None)

    def _rule_out_other_entries(self) -> None:
        """Code after a call that never returns may belong to another frame, and nothing shows it unless it returns."""
        entries: dict[Frame, bool] = {}
        self._entries(list(self.frames), entries)
        rivals = [frame for frame in self._candidates(entries) if entries[frame] or self._has_handler]
        if len(entries) < 2:
            return
        returning = self.leading_to_return()
        for node, frame in self.frames.items():
            traits = self.traits[node]
            if not traits & CALLS:
                continue
            others = [rival for rival in rivals if not self._has_same_cfa(rival, frame)]
            if not self.outline.is_full:
                is_doubtful = bool(others) and (node not in returning or bool(traits & LEAVES))
            elif node in self._returning and (landing := self.landing(node)) not in returning:
                is_end = not self._edges[landing] and not self.traits[landing] & LEAVES  # a trap, or padding
                is_doubtful = not is_end and landing not in self._targets
                is_doubtful = is_doubtful and any(self._fits_throughout(landing, rival, {}) for rival in others)
            else:
                continue
            if is_doubtful:
                self.fault = Fault(node, "the code after this call fits more than one frame")
                return

    def _has_same_cfa(self, first: Frame, second: Frame) -> bool:
        machine = self.interpreter.forms.machine
        register = machine.frame_pointer if self.has_frame_pointer(second) else machine.stack_pointer
        return first.saved == second.saved and first.values.get(register) == second.values.get(register)

    def leading_to_return(self) -> set[int]:
        """Return the nodes whose frame is borne out: from them, the function goes on to return or to a tail call."""
        sources: dict[int, list[int]] = {}
        for node in self.frames:
            if not (self.outline.is_full and self.traits[node] & CALLS) or node in self._returning:
                for target, _, _ in self._edges[node]:
                    sources.setdefault(target, []).append(node)
        exits = RETURNS | LEAVES | JUMPS_INDIRECTLY
        pending = [node for node, frame in self.frames.items() if self.traits[node] & exits and frame.is_as_on_entry]
        found = set(pending)
        while pending:
            new = set(sources.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

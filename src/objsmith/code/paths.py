"""Spread frames along the paths of a function, until the frame at each node holds on all that lead to it."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from objsmith.code.forms import (
    CALLS,
    DATA_FORM,
    IS_CODE,
    IS_UNUSUAL,
    LEAVES,
    OVERWRITES_PRESERVED,
    OVERWRITES_SCRATCH,
    PLAIN_FORM,
    RETURNS,
    STOPS,
)
from objsmith.code.frames import Frame, Interpreter
from objsmith.code.outlines import Outline
from objsmith.frozen import cached_property
from objsmith.targets.instructions import Action, Form

_VISITS_A_STEP, _SPARE_VISITS = 100, 4000  # compiled code needs about 2 a step


class Fault(NamedTuple):
    """Why a function's frames are not proven."""

    step: int  # NONE if it concerns the whole function
    why: str


class Trial(NamedTuple):
    """What came of spreading one frame."""

    frames: dict[int, Frame]  # by node: those that it found or changed
    calls: list[int]  # where it stopped
    fault: Fault | None


class TooTangled(Exception):
    """Following the function would take more than linear time."""


class Graph:
    """An outline's nodes and edges. A node is known by its first step."""

    def __init__(self, interpreter: Interpreter, outline: Outline, replaceable: Sequence[int] = ()) -> None:
        """`replaceable` has by step the `OVERWRITES_PRESERVED` that given rules allow for, if there are rules."""
        self.interpreter, self.outline = interpreter, outline
        forms, count = interpreter.forms, len(outline.node)
        self.traits: dict[int, int] = {}
        self.edges: dict[int, tuple[tuple[int, int, int], ...]] = {}  # each is a node, a form and an operand
        traits, edges = self.traits, self.edges
        untracked = 0 if outline.is_full else OVERWRITES_SCRATCH
        shared: dict[int, list[tuple[int, int, int]]] = {}  # the edges from a node's later steps
        onward = zip(outline.node[1:], outline.form, outline.operand, strict=False)
        for node, own, edge in zip_longest(outline.node, outline.traits, onward):
            own_edges = (edge,) if edge and not own & STOPS else ()
            if node not in traits:
                traits[node], edges[node] = own | untracked, own_edges
            else:
                traits[node] |= own
                shared.setdefault(node, []).extend(own_edges)
        for node, several in shared.items():
            edges[node] += tuple(several)
        # A short outline does not say which registers are overwritten. So we assume that of each one that is saved.
        self._replaceable = dict.fromkeys(traits, 0 if outline.is_full else OVERWRITES_PRESERVED)
        for node, allowed in zip(outline.node, replaceable, strict=False):
            self._replaceable[node] &= allowed
        for step, target in outline.branches.items():
            # The branch's own form goes on the edge along which a comparison came out equal.
            form = outline.form[step]
            if any(effect.action is Action.JUMP_IF_UNEQUAL for effect in forms.all[form].effects):
                edges[step] += ((target, PLAIN_FORM, 0),)
            else:
                edges[step] = *[(node, PLAIN_FORM, 0) for node, _, _ in edges[step]], (target, form, 0)
        self.all_traits = reduce(or_, set(outline.traits))
        self.branch_targets = {*outline.branches.values(), *outline.landing_pads.values()}
        self.loaded, self.bases = interpreter.restorations(frozenset(outline.form))
        self._visits_left = _VISITS_A_STEP * count + _SPARE_VISITS

    @cached_property
    def knows_fatal_calls(self) -> bool:
        """Whether some call is known never to return."""
        return any(traits & CALLS and traits & STOPS for traits in self.outline.traits)

    @cached_property
    def exit_steps(self) -> list[int]:
        """The steps that jump or branch out of the function."""
        all_steps = enumerate(self.outline.traits) if self.all_traits & LEAVES else ()
        return [step for step, own in all_steps if own & LEAVES]

    def form_at(self, step: int) -> Form:
        """Return the form of a step's last instruction."""
        return self.interpreter.forms.all[self.outline.form[step]]

    def spread(
        self, root: int, frame: Frame, known: dict[int, Frame], returning: set[int] | None, *, goes_on: bool = False
    ) -> Trial:
        """Spread a frame from `root` until nothing changes, leaving `known` as it is.

        It passes only the `returning` calls, or all if that is None. It stops at a fault unless it `goes_on`.
        """
        interpreter, traits_of, edges_of, is_full = self.interpreter, self.traits, self.edges, self.outline.is_full
        after, overwritten, is_idle = interpreter.after, interpreter.overwritten, interpreter.is_idle
        replaceable = self._replaceable
        frames: dict[int, Frame] = {}
        calls, fault, pending = [], None, [(root, frame)]
        while pending:
            node, frame = pending.pop()
            traits = traits_of[node]
            if changes := traits & frame.exposed | frame.idle_saves & replaceable[node]:
                frame = overwritten(frame, changes)
            if node in frames or node in known:
                old = frames.get(node) or known[node]
                if old is frame or (frame := interpreter.meet(old, frame)) is old:
                    continue
                self.spend(1)
            frames[node] = frame
            if frame.fault or traits & IS_UNUSUAL or (traits & RETURNS and not frame.is_as_on_entry):
                fault = fault or Fault(node, frame.fault or self._why(node, frame))
                if not goes_on:
                    break
            if returning is not None and traits & CALLS and node not in returning:
                calls.append(node)
                continue
            for target, form, operand in edges_of[node]:
                # Most instructions of a full outline change nothing, and would only crowd the cache.
                pending.append((target, frame if is_full and is_idle(frame, form) else after(frame, form, operand)))
        self.spend(len(frames) + 1)
        return Trial(frames, calls, fault)

    def fits_throughout(self, root: int, frame: Frame, known: dict[int, Frame]) -> Trial | None:
        """Return the trial of a frame if it passes the stricter test: all calls return, and have an aligned stack."""
        trial = self.spread(root, frame, known, None)
        return trial if not trial.fault and self.misaligned_call(trial.frames) is None else None

    def covers_code(self, frames: dict[int, Frame]) -> bool:
        """Tell whether all nodes but padding and data have a frame."""
        others = self.traits.keys() - frames.keys() if len(frames) < len(self.traits) else ()
        return not any(self.traits[node] & IS_CODE for node in others)

    def only_traps(self, trial: Trial) -> bool:
        """Tell whether the code of a trial neither calls nor jumps out."""
        return not any(self.traits[node] & (CALLS | LEAVES) for node in trial.frames)

    def spend(self, visits: int) -> None:
        """Count work that is done on the function."""
        self._visits_left -= visits
        if self._visits_left < 0:
            raise TooTangled

    def _why(self, node: int, frame: Frame) -> str:
        if self.traits[node] & RETURNS:
            is_balanced = frame.depth == self.interpreter.entry.depth
            return f"it returns without having restored {'a register' if is_balanced else 'the stack pointer'}"
        if self.traits[node] & CALLS:
            return "it calls into its own body"
        if self.outline.form[node] == DATA_FORM:
            return "instructions and data cannot be told apart here: mark the data with Code.data()"
        return "the instruction is not known"

    def landing(self, call: int) -> int:
        """Return the first step after a call that is no padding, or is the target of a branch."""
        step, traits = call + 1, self.traits
        while not traits[step] & (IS_CODE | STOPS) and step not in self.branch_targets and step + 1 in traits:
            step += 1
        return step

    def misaligned_call(self, frames: dict[int, Frame]) -> int | None:
        """Return a node that calls with the stack pointer off the convention's alignment."""
        alignment = self.interpreter.forms.machine.call_alignment
        calls = (node for node in frames if self.traits[node] & CALLS)
        return next((node for node in calls if max(frames[node].depth, 0) % alignment), None)

    def leading_to(self, ends: list[int], frames: dict[int, Frame], returning: set[int] | None) -> set[int]:
        """Return the nodes with a frame from which a path leads to one of `ends`."""
        sources: dict[int, list[int]] = {}
        for node in frames:
            if returning is None or not self.traits[node] & CALLS or node in returning:
                for target, _, _ in self.edges[node]:
                    sources.setdefault(target, []).append(node)
        pending, found = list(ends), set(ends)
        while pending:
            for source in sources.get(pending.pop(), ()):
                if source not in found:
                    found.add(source)
                    pending.append(source)
        return found

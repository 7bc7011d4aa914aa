"""Reduce functions to what matters for their frames, in bulk, so that equal outlines are followed only once.

An *event* is an instruction that builds or takes down the frame. Events, and instructions after which control
stops, end a *run*. A branch leaves the frame as it is, so runs that branches connect have one frame: they are one
*node*. An outline is a function's runs in order, each a *step*, with neighbours of one node merged. Nothing is
left of the body, so most functions share their outline with others. What the body writes is judged in `writes.py`.

A function that its outline does not settle is followed in full, with each instruction a step and a node.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.forms import (
    CALLS,
    IS_CODE,
    IS_EVENT,
    IS_UNUSUAL,
    JUMPS_INDIRECTLY,
    LEAVES,
    OVERWRITES,
    OVERWRITES_PRESERVED,
    OVERWRITES_SCRATCH,
    PLAIN_FORM,
    PUSH_FORM,
    RELOADS,
    SETS_FRAME_POINTER,
    STOPS,
    STORES,
    Forms,
)
from objsmith.code.landing_pads import Throws
from objsmith.columns.arrays import Ints, Mask, distinct, mask_of, where
from objsmith.targets.instructions import Action, Effect, Flow

_SAVE_AREA = 56  # the bytes below a frame pointer where prologues push registers
_MAX_PADDING = 64  # instructions
_NODE, _TRAITS, _FORM, _OPERAND, _ROW_COUNT = _COLUMNS = range(5)  # of a step, as in `Outline`
_SLICES = [slice(column, None, len(_COLUMNS)) for column in _COLUMNS]
STEP_SIZE = 4 * len(_COLUMNS)  # in bytes
_NEXT, _BRANCH, _JUMP, _INDIRECT_JUMP, _CALL = map(
    int, (Flow.NEXT, Flow.BRANCH, Flow.JUMP, Flow.INDIRECT_JUMP, Flow.CALL)
)


class Outline(NamedTuple):
    """One function, by step."""

    node: Sequence[int]  # the first step of its node
    traits: Sequence[int]  # those that hold throughout the step, and whether it STOPS
    form: Sequence[int]  # of its last instruction, if that matters
    operand: Sequence[int]
    row_count: Sequence[int]  # the given rows that come into force at its start
    branches: dict[int, int]  # where a step may go besides the next
    is_full: bool = False
    labels: Sequence[int] = ()  # the steps whose address is taken; in a short outline, they are in the jumps' node
    landing_pads: Mapping[int, int] = {}  # by the step that throws; in a short outline, the two are in one node
    may_keep_value: Callable[[int], bool] = lambda _: True  # by step of a full outline: see `InstructionSet`

    @classmethod
    def unpack(cls, steps: bytes) -> "Outline":
        """Return the outline in the bytes of some of `Outlines.steps`."""
        numbers = memoryview(steps).cast("i").tolist()
        node, traits, form, operand, row_count = map(numbers.__getitem__, _SLICES)
        return cls(node, traits, form, operand, row_count, {})


class Outlines:
    """The outlines of all decoded functions."""

    def __init__(self, code: Instructions, wanted: Mask, ruled: Ints | None, throws: Throws | None) -> None:
        """`wanted` flags those that rows are derived for. `ruled` has each given row's first instruction."""
        self._code, self._ruled, self._throws = code, ruled, throws
        self._traits = traits = _traits_of(code)
        is_jump = (code.flow == _BRANCH) | (code.flow == _JUMP)
        source, target = code.source, code.target
        if len(source):
            is_inner = is_jump[source]
            source, target = source[is_inner], target[is_inner]
            is_jump[source] = False
        self._labels = source[:0]  # the rows whose address is known to be taken
        if len(code.labels) or len(source) < len(code.source):
            self._labels = _labels_of(code)
        if len(self._labels):
            source, target = np.concatenate([[source, target], *_jumps_to(code, self._labels, traits)], axis=1)
        if throws:
            source, target = np.concatenate([[source, target], throws[:2]], axis=1)
        self.exits = where(is_jump)  # the rows that jump or branch out of their function
        traits[self.exits] |= LEAVES

        is_first = np.empty(len(traits) + 1, np.bool_)
        np.not_equal(traits & (IS_EVENT | STOPS), 0, out=is_first[1:])
        is_first[code.first] = True
        if ruled is not None:
            is_first[ruled] = True
        edges = where(is_first)  # by run: its first row; and then the end
        first_run = edges.searchsorted(code.first)
        run_traits, node = np.bitwise_or.reduceat(traits, edges[:-1]), np.arange(len(edges) - 1)
        if len(source):
            run_of_row = node.astype(np.int32).repeat(edges[1:] - edges[:-1])
            source, target = run_of_row.take(source), run_of_row.take(target)
        if np.count_nonzero(source != target):
            node = _components(node, source, target)
            has_rows = False if ruled is None else mask_of(ruled, len(is_first)).take(edges[1:-1])
            run_traits, edges, node, first_run = _merge_neighbours(run_traits, edges, node, first_run, has_rows)
            # Which of a node's steps call makes no difference, so outlines need not differ in it.
            run_traits |= mask_of(node[where(run_traits & CALLS)], len(node))[node] * np.int32(CALLS)
        self.steps = steps = np.zeros((len(node), len(_COLUMNS)), np.int32)
        self.first_step = first_run  # by function, and then the end
        self.row_of_step = edges
        counts = first_run[1:] - first_run[:-1]
        steps[:, _NODE] = node - first_run[:-1].repeat(counts)
        steps[:, _TRAITS] = run_traits & ~(STORES | OVERWRITES)
        if len(setting := where(run_traits & SETS_FRAME_POINTER)):
            # That register may point into the stack for a while, and then serve as any other.
            has_set = mask_of(first_run.searchsorted(setting, "right") - 1, len(counts)).repeat(counts)
            frame_pointer = code.forms.bit_of_register.get(code.forms.machine.frame_pointer, 0)
            steps[:, _TRAITS] |= run_traits * has_set & frame_pointer
        self.overwrites = run_traits & OVERWRITES_PRESERVED  # by step
        last, is_event = edges[1:] - 1, (run_traits & IS_EVENT).astype(np.bool_)
        steps[:, _FORM], steps[:, _OPERAND] = code.form.take(last) * is_event, code.operand.take(last) * is_event
        if ruled is not None:
            steps[:, _ROW_COUNT] = np.bincount(ruled, minlength=len(is_first)).take(edges[:-1])
        self.stores = _stores_of(code, traits, wanted)  # the rows with a store that the outlines leave out

    def in_full(self, function: int) -> Outline:
        """Return the outline of a function in which each instruction is a step."""
        code, forms = self._code, self._code.forms
        first, end = code.first[function : function + 2].tolist()
        rows, count = slice(first, end), end - first
        own = self._traits[rows]
        traits = np.where(own & CALLS, own, own & ~OVERWRITES).tolist()
        form, operand, flow = code.form[rows].tolist(), code.operand[rows].tolist(), code.flow[rows].tolist()
        branches = {}
        last_calls = (code.fatal_rows[slice(*code.fatal_rows.searchsorted([first, end]))] - first).tolist()
        for source, target in code.edges_of(function).items():
            if flow[source] in (_BRANCH, _JUMP):
                branches[source] = target
            elif flow[source] != _CALL:
                # A place whose address is taken may hold data, so a call before it may never return.
                last_calls += [step for step in range(max(target - _MAX_PADDING, 0), target) if traits[step]][-1:]
            elif target == source + 1 and forms.machine.return_address_size:
                form[source], traits[source] = PUSH_FORM, int(forms.traits[PUSH_FORM])  # it takes its own address
        for step in last_calls:
            traits[step] |= STOPS if traits[step] & CALLS else 0
        for step in where(own & STORES).tolist():
            if forms.all[form[step]].is_idle_with_zero and not code.has_immediate(first + step):
                form[step] = PLAIN_FORM
        effects = [
            (step, effect) for step in where(own & IS_EVENT).tolist() for effect in forms.all[form[step]].effects
        ]
        for step, effect in effects:
            if step and effect.action is Action.SUBTRACT_REGISTER:
                # A routine that probes the stack, such as __chkstk, leaves the size in its register.
                traits[step - 1] &= ~(CALLS | OVERWRITES_SCRATCH)
        fills = any(effect.action is Action.FILL for number in set(form) for effect in forms.all[number].effects)
        if not fills and not any(_moves_by_register(forms, effect) for _, effect in effects):
            # No constant can reach the stack, so all may as well be equal: that makes for fewer frames.
            constants = {n for n in set(form) if [one.action for one in forms.all[n].effects] == [Action.CONSTANT]}
            operand = [0 if number in constants else value for number, value in zip(form, operand, strict=True)]
        row_count = [0] * count
        if self._ruled is not None:
            ruled = self._ruled[slice(*self._ruled.searchsorted([first, end]))]
            row_count = np.bincount(ruled - first, minlength=count).tolist()
        labels = (self._labels[slice(*self._labels.searchsorted([first, end]))] - first).tolist()
        landing_pads = {}
        if self._throws:
            own_throws = slice(*self._throws.source.searchsorted([first, end]))
            landing_pads = dict((np.column_stack([one[own_throws] for one in self._throws[:2]]) - first).tolist())

        def may_keep_value(step: int) -> bool:
            return forms.machine.may_keep_value(code.bytes_of(first + step))

        return Outline(
            range(count), traits, form, operand, row_count, branches, True, labels, landing_pads, may_keep_value
        )


def _traits_of(code: Instructions) -> Ints:
    """Return each instruction's traits: those of its form, and those that its operand decides."""
    traits: Ints = code.forms.traits.take(code.form, mode="wrap")
    reloads = where((traits & RELOADS).astype(np.bool_))
    if len(reloads):
        operand = code.operand[reloads]
        traits[reloads] ^= RELOADS
        traits[reloads[(operand < 0) & (operand >= -_SAVE_AREA)]] = IS_CODE | IS_EVENT
    if len(code.source) and len(calls := where(code.flow[code.source] == _CALL)):
        source = code.source[calls]
        is_recursion = code.first[code.function_of(source)] == code.target[calls]
        traits[source[~is_recursion]] |= IS_UNUSUAL
    return traits


def _stores_of(code: Instructions, traits: Ints, wanted: Mask) -> Ints:
    """Return the rows of the `wanted` functions that have a `Store`, or none if all of those are events."""
    count = np.count_nonzero(wanted)
    is_store = (traits[: None if count else 0] & STORES).astype(np.bool_)
    if 0 < count < len(wanted):
        is_store &= wanted.repeat(code.first[1:] - code.first[:-1])
    rows = where(is_store)
    return rows if len(rows) and np.count_nonzero(traits.take(rows) & IS_EVENT) < len(rows) else rows[:0]


def _labels_of(code: Instructions) -> Ints:
    """Return the rows inside functions whose address is taken, by code or by a jump table, rising."""
    known = code.start.searchsorted(np.concatenate([code.labels, code.cases]))
    rows = distinct(np.append(known, code.target[code.flow[code.source] == _NEXT]))
    labels: Ints = rows[code.first[code.function_of(rows)] != rows]
    return labels


def _jumps_to(code: Instructions, labels: Ints, traits: Ints) -> list[Ints]:
    """Return edges that connect all labels and indirect jumps of each function that has both, as pairs of rows."""
    jumps, edges = where(code.flow == _INDIRECT_JUMP), []
    jumps = jumps[traits[jumps] & JUMPS_INDIRECTLY != 0]
    for ours, others in ((labels, jumps), (jumps, labels)):
        function = code.function_of(ours)
        first_other = np.append(others, code.first[-1])[others.searchsorted(code.first[function])]
        edges.append(np.array([ours, first_other])[:, first_other < code.first[function + 1]])
    return edges


def _moves_by_register(forms: Forms, effect: Effect) -> bool:
    if effect.action is Action.ADD:
        return effect.source not in (forms.machine.stack_pointer, forms.machine.frame_pointer)
    return effect.action in (Action.ADD_REGISTER, Action.SUBTRACT_REGISTER)


def _components(lowest: Ints, first: Ints, second: Ints) -> Ints:
    """Return for each vertex the lowest that edges connect it to. `lowest` comes as the vertices' own numbers."""
    while len(apart := where(first != second)):
        first, second = first[apart], second[apart]
        higher = np.maximum(first, second)
        np.minimum.at(lowest, higher, np.minimum(first, second))
        while np.count_nonzero((further := lowest[lowest[higher]]) != lowest[higher]):
            lowest[higher] = further
        first, second = lowest[first], lowest[second]
    while np.count_nonzero((further := lowest[lowest]) != lowest):
        lowest = further
    return lowest


def _merge_neighbours(
    traits: Ints, edges: Ints, node: Ints, first_run: Ints, has_rows: Mask | bool
) -> tuple[Ints, Ints, Ints, Ints]:
    """Merge each run that ends in no event with the next, if that is in the same node and has no given rows."""
    is_kept = np.ones(len(edges), np.bool_)
    is_kept[1:-1] = (node[1:] != node[:-1]) | (traits[:-1] & IS_EVENT).astype(np.bool_) | has_rows
    kept, merging = where(is_kept), where(~is_kept)
    if not len(merging):
        return traits, edges, node, first_run
    step_of_run = np.add.accumulate(is_kept, dtype=np.int64) - 1
    merged = traits.take(kept[1:] - 1)
    np.bitwise_or.at(merged, step_of_run[merging], traits[merging - 1] & ~STOPS)
    return merged, edges.take(kept), step_of_run.take(node.take(kept[:-1])), step_of_run[first_run]

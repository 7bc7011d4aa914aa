"""Decode functions into columns of instructions, and find where their branches go."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from objsmith.code.forms import DATA_FORM, STOPS, UNKNOWN_FORM, Forms, forms_of
from objsmith.code.sweep import PADDING, Swept, sweep
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, mask_of, where
from objsmith.columns.buffers import copy_ranges
from objsmith.frozen import Frozen
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target

_PART_SIZE = 48 << 10  # bytes that are decoded together; the arrays for them fit the processor's cache
_MAX_SWEEPS = 4
_ENTRY_SIZE = 4  # of a jump table
# Other calls are found never to return by trial. Knowing these tells landing pads apart where that cannot.
NEVER_RETURNING = frozenset({
    "_Unwind_Resume", "_ZSt9terminatev", "__assert_fail", "__clang_call_terminate", "__cxa_bad_cast",
    "__cxa_call_unexpected", "__cxa_rethrow", "__cxa_throw", "__stack_chk_fail",
})  # fmt: skip
_NO_ROWS = np.zeros(0, np.int64)
_PC_RELATIVE = int(Field.PC_RELATIVE)


class References(NamedTuple):
    """The fields that a linker will fill in: a branch with one goes where it says, whatever the field holds."""

    function: Ints
    offset: Ints  # of the field; of the instruction if all have one size
    target_function: Ints  # NONE unless it is one of the functions being decoded
    target_offset: Ints
    never_returns: Mask | None = None  # set for those that name one of NEVER_RETURNING


class Fields(NamedTuple):
    """The first field of some instructions: the displacement if there is one, or else the immediate."""

    kind: Bytes  # a `Field`
    offset: Ints  # from the instruction's start
    size: Ints
    immediate_size: Ints  # of a second field, which follows a displacement


class Instructions(Frozen):
    """The instructions of some functions. A position is an offset in `data`; a row is an instruction's number."""

    forms: Forms
    data: Bytes  # the functions end to end, then zeros
    origin: Ints  # by function: where it started in the data that was given
    bounds: Ints  # by function: its position, and then where the last one ends
    first: Ints  # the same as rows
    references: References
    reference_position: Ints
    labels: Ints  # rising positions at which an instruction is known to start
    # By row.
    start: Ints  # with one more entry: where the last instruction ends
    layout: Ints
    form: Ints  # a number in `forms`
    operand: Ints  # the first field's low 32 bits, with its sign
    # Rows whose field is a distance.
    unreferenced: Ints  # those that no reference fills in
    source: Ints  # those that lead to a place in their own function
    target: Ints  # by source: the row there

    @cached_property
    def flow(self) -> Bytes:
        """By row: a `Flow`."""
        return self.forms.flow.take(self.form)

    @cached_property
    def reference_row(self) -> Ints:
        """By reference: the row that holds it."""
        return self.start.searchsorted(self.reference_position, "right") - 1

    @cached_property
    def fatal_rows(self) -> Ints:
        """The rows that refer to a function which never returns, rising."""
        never_returns = self.references.never_returns
        return _NO_ROWS if never_returns is None else np.sort(self.reference_row[never_returns])

    def function_of(self, rows: Ints) -> Ints:
        """Return the function that holds each row."""
        return self.first.searchsorted(rows, "right") - 1

    def fields(self, rows: Ints) -> Fields:
        """Return the first field of some instructions. Where all have one size, only its kind is of use."""
        layouts, layout = self.forms.machine.layouts, self.layout.take(rows)
        columns = layouts.field_offset, layouts.field_size, layouts.immediate_size
        return Fields(layouts.field.take(layout), *[column.take(layout) for column in columns])

    def destinations(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return the function that each of some branches goes to, or NONE, and the offset in it."""
        own = self.function_of(rows)
        place = _destination(self.forms, self.start, self.operand, rows) - self.bounds[own] + self.origin[own]
        size = self.bounds[1:] - self.bounds[:-1]
        order = np.lexsort((size, self.origin))
        function = order[self.origin[order].searchsorted(place, "right") - 1]
        offset = place - self.origin[function]
        function[(offset < 0) | (offset >= size[function])] = NONE
        reference = np.full(len(self.start), NONE, np.int32)
        reference[self.reference_row] = np.arange(len(self.reference_row))
        referenced = where(reference[rows] != NONE)
        chosen = reference[rows[referenced]]
        function[referenced] = self.references.target_function[chosen]
        offset[referenced] = self.references.target_offset[chosen]
        return function, offset

    def edges_of(self, function: int) -> dict[int, int]:
        """Return `target` by `source` for one function, both counted from its first row."""
        first = self.first[function]
        low, high = self.source.searchsorted(self.first[function : function + 2])
        return dict(
            zip((self.source[low:high] - first).tolist(), (self.target[low:high] - first).tolist(), strict=True)
        )

    def is_reached(self, row: int) -> bool:
        """Tell whether branches and straight code lead to a row from its function's start or a label: it is no data."""
        function = int(self.function_of(np.array([row]))[0])
        if function not in self._reached_of_function:
            self._reached_of_function[function] = self._reached(function)
        return row - int(self.first[function]) in self._reached_of_function[function]

    @cached_property
    def _reached_of_function(self) -> dict[int, set[int]]:
        return {}

    def _reached(self, function: int) -> set[int]:
        rows = slice(*self.first[function : function + 2])
        flow, traits = self.flow[rows].tolist(), self.forms.traits[self.form[rows]].tolist()
        edges = self.edges_of(function)
        # What follows a call may be data, if the call never returns. Code then takes its address.
        addressed = {target for source, target in edges.items() if flow[source] == Flow.NEXT}
        labels = self.labels[slice(*self.labels.searchsorted(self.bounds[function : function + 2]))]
        pending, reached = [0, *set(self.start[rows].searchsorted(labels).tolist()) - addressed], set()
        while pending:
            row = pending.pop()
            if row in reached or row >= len(flow) or flow[row] >= Flow.UNKNOWN:
                continue
            reached.add(row)
            if row in edges and flow[row] != Flow.NEXT:
                pending.append(edges[row])
            if not traits[row] & STOPS and not (flow[row] != Flow.NEXT and row + 1 in addressed):
                pending.append(row + 1)
        return reached

    def show(self, row: int) -> str:
        """Return an instruction's bytes, or its word, and its name if the tables have one."""
        code, name = self.data[self.start[row] : self.start[row + 1]].tobytes(), self.forms.all[self.form[row]].name
        text = code[::-1].hex() if self.forms.machine.fixed_size else code.hex(" ")
        return f"{text} ({name})" if name else text


def decode(
    target: Target,
    data: Bytes,
    start: Ints,
    size: Ints,
    references: References | None = None,
    labels: tuple[Ints, Ints] | None = None,
) -> Instructions:
    """Decode the functions that lie at `start` in `data`.

    `labels` are functions and offsets at which instructions start. They help to find code that follows data.
    """
    forms = forms_of(target)
    unit = forms.machine.fixed_size
    bounds = bounds_of(size + -size % unit if unit else size)
    total = int(bounds[-1])
    code = np.zeros(total + PADDING, np.uint8)
    copy_ranges(code, bounds[:-1], data, start, size)
    references = references or References(_NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS)
    position = bounds[references.function] + references.offset
    own = where(references.function == references.target_function)
    redirected = {}
    if len(own):
        own = own[
            (references.target_offset[own] > 0) & (references.target_offset[own] < size[references.function[own]])
        ]
        destination = bounds[references.function[own]] + references.target_offset[own]
        redirected = dict(zip(position[own].tolist(), destination.tolist(), strict=True))
    known = _NO_ROWS if labels is None else np.unique(bounds[labels[0]] + labels[1])
    decoder = _Decoder(forms, code, mask_of(position, len(code)), redirected, _NO_ROWS if unit else known)
    columns = decoder.part(bounds) if total <= _PART_SIZE else decoder.in_parts(bounds)
    first = columns[0].searchsorted(bounds)
    return Instructions(forms, code, start, bounds, first, references, position, known, *columns)


def _destination(forms: Forms, start: Ints, operand: Ints, rows: Ints) -> Ints:
    """Return where the distances in some instructions lead."""
    unit = forms.machine.fixed_size
    destination: Ints = start[rows] + operand[rows] * unit if unit else start[1:][rows] + operand[rows]
    return destination


class _Decoder(NamedTuple):
    """Makes the columns of `Instructions` from `start` on."""

    forms: Forms
    code: Bytes
    is_referenced: Mask  # by position
    redirected: dict[int, int]  # where the references into their own function lead, by their position
    labels: Ints

    def in_parts(self, bounds: Ints) -> tuple[Ints, ...]:
        """Decode many functions, a few at a time."""
        edges = np.unique([*bounds.searchsorted(np.arange(0, bounds[-1], _PART_SIZE)), len(bounds) - 1]).tolist()
        parts, count = [], 0
        for low, high in pairwise(edges):
            start, layout, form, operand, *rows = self.part(bounds[low : high + 1])
            start += bounds[low]
            parts.append((start[:-1], layout.astype(np.int16), form, operand, *[row + count for row in rows]))
            count += len(form)
        starts, *others = zip(*parts, strict=True)
        return np.concatenate([*starts, bounds[-1:]]), *map(np.concatenate, others)

    def part(self, bounds: Ints) -> tuple[Ints, ...]:
        """Decode the functions between `bounds`. Positions and rows count from the first of them.

        Data between instructions puts a sweep out of step. A distance that leads into the middle of an instruction
        shows that, and the sweep is repeated with a stop there.
        """
        base = int(bounds[0])
        stops = bounds = bounds - base if base else bounds
        if len(self.labels):
            stops = np.union1d(stops, self.labels[slice(*self.labels.searchsorted([base, base + bounds[-1]]))] - base)
        for _ in range(_MAX_SWEEPS):
            swept = sweep(self.forms, self.code[base:], stops)
            unreferenced, source, destination = self._distances(swept, base, bounds)
            if not len(source):
                return *swept, unreferenced, source, source
            addressed = destination[self.forms.machine.layouts.field[swept.layout[source]] == _PC_RELATIVE]
            wanted = destination
            if len(addressed):
                wanted = np.concatenate([destination, self._mark_tables(swept, base, bounds, addressed)])
                is_code = swept.form[source] != DATA_FORM
                source, destination = source[is_code], destination[is_code]
            row_at = np.full(bounds[-1] + 1, NONE, np.int32)
            row_at[swept.start] = np.arange(len(swept.start), dtype=np.int32)
            astray = wanted[row_at[wanted] == NONE]
            if not len(astray):
                return *swept, unreferenced, source, row_at[destination]
            stops = np.union1d(stops, astray)
        is_astray = row_at[destination] == NONE
        swept.form[source[is_astray]] = UNKNOWN_FORM
        return *swept, unreferenced, source[~is_astray], row_at[destination[~is_astray]]

    def _distances(self, swept: Swept, base: int, bounds: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the rows that hold a distance themselves; those that stay in their function; and where these lead."""
        layouts = self.forms.machine.layouts
        rows = where(layouts.field.take(swept.layout, mode="clip") >= _PC_RELATIVE)
        field = swept.start[rows] + layouts.field_offset[swept.layout[rows]]
        is_own = ~self.is_referenced[base:][field]
        source = unreferenced = rows[is_own]
        if not len(source) and not self.redirected:
            return source, source, source
        if self.redirected:
            elsewhere = np.array([self.redirected.get(at, NONE) for at in (field + base).tolist()], np.int64) - base
            source = rows
            destination = np.where(is_own, _destination(self.forms, swept.start, swept.operand, rows), elsewhere)
        else:
            destination = _destination(self.forms, swept.start, swept.operand, source)
        first = swept.start[source].searchsorted(bounds)
        count = first[1:] - first[:-1]
        stays = (destination >= bounds[:-1].repeat(count)) & (destination < bounds[1:].repeat(count))
        return unreferenced, source[stays], destination[stays]

    def _mark_tables(self, swept: Swept, base: int, bounds: Ints, addressed: Ints) -> Ints:
        """Mark as data the jump tables among the places whose address is taken. Return their ends and targets.

        An entry is a distance from the table that stays in the function, which no instruction looks like,
        or it is zero and has a reference.
        """
        places = []
        for table in np.unique(addressed).tolist():
            function = int(bounds.searchsorted(table, "right")) - 1
            low, high = bounds[function : function + 2].tolist()
            end, limit = table, high
            while table > low and end + _ENTRY_SIZE <= limit:
                distance = int.from_bytes(self.code[base + end :][:_ENTRY_SIZE].tobytes(), "little", signed=True)
                case = table + distance
                if distance or not self.is_referenced[base + end]:
                    if not (low <= case < table or end + _ENTRY_SIZE <= case < high):
                        break
                    places.append(case - case % (self.forms.machine.fixed_size or 1))
                    limit = min(limit, case) if case > table else limit
                end += _ENTRY_SIZE
            places.append(end)
            swept.form[slice(*swept.start.searchsorted([table, end]))] = DATA_FORM
        return np.array(places, np.int64)

"""Decode functions into columns of instructions."""

from typing import NamedTuple

import numpy as np

from objsmith.code.forms import STOPS, Forms, forms_of
from objsmith.code.sweep import PADDING, Decoder, destination_of
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, distinct, mask_of, where
from objsmith.columns.buffers import copy_ranges
from objsmith.frozen import Frozen, cached_property
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target

# Other calls are found never to return by trial. Knowing these tells landing pads apart where that cannot.
NEVER_RETURNING = frozenset({
    "_Unwind_Resume", "_ZSt9terminatev", "__assert_fail", "__clang_call_terminate", "__cxa_bad_cast",
    "__cxa_call_unexpected", "__cxa_rethrow", "__cxa_throw", "__stack_chk_fail",
})  # fmt: skip
_NO_ROWS = np.zeros(0, np.int64)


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
    labels: Ints  # rising positions to which a jump table, or other code, may lead
    cases: Ints  # the positions to which what looks like a jump table in the code leads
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

    def function_at(self, row: int) -> int:
        """Return the function that holds one row."""
        return int(self.first.searchsorted(row, "right")) - 1

    def offset_of(self, row: int) -> int:
        """Return a row's offset in its function."""
        return int(self.start[row] - self.bounds[self.function_at(row)])

    def is_call(self, rows: Ints | slice) -> Mask:
        """Flag the direct and indirect calls among some rows."""
        flow = self.flow[rows]
        is_call: Mask = (flow == Flow.CALL) | (flow == Flow.INDIRECT_CALL)
        return is_call

    def fields(self, rows: Ints) -> Fields:
        """Return the first field of some instructions. Where all have one size, only its kind is of use."""
        layouts, layout = self.forms.machine.layouts, self.layout.take(rows)
        columns = layouts.field_offset, layouts.field_size, layouts.immediate_size
        return Fields(layouts.field.take(layout), *[column.take(layout) for column in columns])

    def fields_in(self, row: int) -> list[tuple[int, int, int, int]]:
        """Return the position, `Field`, size and following immediate's size of each field of one instruction."""
        field, offset, size, immediate_size = (column.item() for column in self.fields(np.array([row])))
        start = int(self.start[row]) + offset
        both = [(start, field, size, immediate_size), (start + size, Field.IMMEDIATE, immediate_size, 0)]
        return [one for one in both if one[2]]

    def destinations(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return the function that each of some branches goes to, or NONE, and the offset in it."""
        own = self.function_of(rows)
        place = destination_of(self.forms, self.start, self.operand, rows) - self.bounds[own] + self.origin[own]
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
        source, target = self.source[low:high] - first, self.target[low:high] - first
        return dict(zip(source.tolist(), target.tolist(), strict=True))

    def is_reached(self, row: int) -> bool:
        """Tell whether branches and straight code lead to a row from its function's start or a label: it is no data."""
        function = self.function_at(row)
        if function not in self._reached_of_function:
            self._reached_of_function[function] = self._reached(function)
        return row - int(self.first[function]) in self._reached_of_function[function]

    def is_surely_code(self, row: int) -> bool:
        """Tell whether a row is an instruction, and no data that looks like one.

        It is if direct branches lead there. An indirect jump may lead anywhere, so there it is enough that the function
        decodes from end to end and never takes the address of its own bytes, as it would to read data among them.
        """
        if self.is_reached(row):
            return True
        function = self.function_at(row)
        if function not in self._is_function_all_code:
            self._is_function_all_code[function] = self._is_all_code(function)
        return self._is_function_all_code[function]

    def is_surely_run(self, row: int) -> bool:
        """Tell whether what a row does can be judged: it is surely code, in a function that is whole.

        A function that runs off its end is a fragment, and nothing shows what becomes of the values that it loads.
        """
        last_row = self.first[self.function_at(row) + 1] - 1
        return bool(self.flow[last_row] != Flow.NEXT) and self.is_surely_code(row)

    @cached_property
    def _reached_of_function(self) -> dict[int, set[int]]:
        return {}

    @cached_property
    def _is_function_all_code(self) -> dict[int, bool]:
        return {}

    def _is_all_code(self, function: int) -> bool:
        first, stop = self.first[function : function + 2].tolist()
        flow, sources = self.flow[first:stop], self.source[slice(*self.source.searchsorted([first, stop]))]
        reads_itself = np.count_nonzero(self.fields(sources).kind == Field.PC_RELATIVE)
        return Flow.INDIRECT_JUMP in flow and flow.max() < Flow.UNKNOWN and not reads_itself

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

    def bytes_of(self, row: int) -> bytes:
        """Return an instruction's bytes."""
        return self.data[self.start[row] : self.start[row + 1]].tobytes()

    def has_immediate(self, row: int) -> bool:
        """Tell whether an instruction ends with an immediate other than zero."""
        layouts, layout = self.forms.machine.layouts, self.layout[row]
        return any(self.bytes_of(row)[-int(layouts.immediate_size[layout] or layouts.field_size[layout]) :])

    def show(self, row: int) -> str:
        """Return an instruction's bytes, or its word, and its name if the tables have one."""
        code, name = self.bytes_of(row), self.forms.all[self.form[row]].name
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
        function, offset = references.function[own], references.target_offset[own]
        is_inside = (offset > 0) & (offset < size[function])
        own, destination = own[is_inside], (bounds[function] + offset)[is_inside]
        redirected = dict(zip(position[own].tolist(), destination.tolist(), strict=True))
    known = _NO_ROWS if labels is None else distinct(bounds[labels[0]] + labels[1])
    decoder = Decoder(forms, code, mask_of(position, len(code)), redirected, _NO_ROWS if unit else known, [])
    columns = decoder.run(bounds)
    cases = np.array(decoder.cases) if decoder.cases else _NO_ROWS
    first = columns[0].searchsorted(bounds)
    return Instructions(forms, code, start, bounds, first, references, position, known, cases, *columns)

"""Split code into instructions, from its first byte to its last, and find where the distances in them lead."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from objsmith.code.chasing import chase
from objsmith.code.forms import DATA_FORM, UNKNOWN_FORM, Forms
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, distinct, where
from objsmith.targets.instructions import Field, Flow

PADDING = 32  # bytes that must follow the code, since reads of whole words pass its end
_PART_SIZE = 56 << 10  # bytes that are decoded together; the arrays for them fit the processor's cache
_FEWEST_SWEEPS, _MOST_SWEEPS = 4, 200  # each stretch of data in a function may take one more
_ENTRY_SIZE = 4  # of a jump table
_PC_RELATIVE = int(Field.PC_RELATIVE)


class Swept(NamedTuple):
    """Instructions, as columns."""

    start: Ints  # with one more entry: where the last one ends
    layout: Ints
    form: Ints
    operand: Ints  # the first field's low 32 bits, with its sign


def sweep(forms: Forms, code: Bytes, stops: Ints) -> Swept:
    """Decode `code` up to the last of `stops`, which rise from 0. One that runs over a stop is cut, and unknown."""
    machine, size = forms.machine, int(stops[-1])
    layouts, layout = machine.layouts, machine.find_layouts(code, size)
    cut = None
    if machine.fixed_size:
        start = np.arange(0, size + 1, machine.fixed_size)
        words = code[:size].view("<i4")
        layout = layout.astype(np.int64)
        key, operand = words.astype(np.int64), words.copy()
    else:
        start = chase(layouts.size.take(layout, mode="wrap"), stops)
        first = start[:-1]
        layout = layout.take(first, mode="wrap").astype(np.int64)
        key = np.ndarray((size + 16,), "<i8", code, 0, (1,))[first + layouts.key_offset.take(layout, mode="wrap")]
        operand = np.ndarray((size + 16,), "<i4", code, 0, (1,))[first + layouts.field_offset.take(layout, mode="wrap")]
        cut = where(start[1:] - first != layouts.size.take(layout, mode="wrap"))
    key |= layouts.key_filler.take(layout, mode="wrap")
    operand <<= layouts.left_shift.take(layout, mode="wrap")
    operand >>= layouts.right_shift.take(layout, mode="wrap")
    form = forms.numbers(key)
    if cut is not None and len(cut):
        form[cut], layout[cut] = UNKNOWN_FORM, 0
    return Swept(start, layout, form, operand)


def destination_of(forms: Forms, start: Ints, operand: Ints, rows: Ints) -> Ints:
    """Return where the distances in some instructions lead."""
    unit = forms.machine.fixed_size
    destination: Ints = start[rows] + operand[rows] * unit if unit else start[1:][rows] + operand[rows]
    return destination


class Decoder(NamedTuple):
    """Makes the columns of `Instructions` from `start` on."""

    forms: Forms
    code: Bytes
    is_referenced: Mask  # by position
    redirected: dict[int, int]  # where the references into their own function lead, by their position
    labels: Ints
    cases: list[int]  # gets the positions to which the jump tables in the code lead

    def run(self, bounds: Ints) -> tuple[Ints, ...]:
        """Decode the functions between `bounds`, a few at a time."""
        if bounds[-1] <= _PART_SIZE:
            return self._part(bounds)
        edges = sorted({*bounds.searchsorted(np.arange(0, bounds[-1], _PART_SIZE)).tolist(), len(bounds) - 1})
        parts, count = [], 0
        for low, high in pairwise(edges):
            start, layout, form, operand, *rows = self._part(bounds[low : high + 1])
            start += bounds[low]
            parts.append((start[:-1], layout.astype(np.int16), form, operand, *[row + count for row in rows]))
            count += len(form)
        starts, *others = zip(*parts, strict=True)
        return np.concatenate([*starts, bounds[-1:]]), *map(np.concatenate, others)

    def _part(self, bounds: Ints) -> tuple[Ints, ...]:
        """Decode the functions between `bounds`. Positions and rows count from the first of them.

        Data between instructions puts a sweep out of step. A distance that leads into the middle of an instruction
        shows that, and the sweep is repeated with a stop there.
        """
        base = int(bounds[0])
        stops = bounds = bounds - base if base else bounds
        if len(self.labels):
            labels = self.labels[slice(*self.labels.searchsorted([base, base + bounds[-1]]))]
            stops = distinct(np.append(stops, labels - base))
        for _ in range(min(_FEWEST_SWEEPS + 8 * _PART_SIZE // (int(bounds[-1]) + 1), _MOST_SWEEPS)):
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
            stops = distinct(np.append(stops, astray))
        is_astray = row_at[destination] == NONE
        swept.form[source[is_astray]] = DATA_FORM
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
            destination = np.where(is_own, destination_of(self.forms, swept.start, swept.operand, rows), elsewhere)
        else:
            destination = destination_of(self.forms, swept.start, swept.operand, source)
        first = swept.start[source].searchsorted(bounds)
        count = first[1:] - first[:-1]
        stays = (destination >= bounds[:-1].repeat(count)) & (destination < bounds[1:].repeat(count))
        return unreferenced, source[stays], destination[stays]

    def _mark_tables(self, swept: Swept, base: int, bounds: Ints, addressed: Ints) -> Ints:
        """Mark as data the jump tables among the places whose address is taken. Return their ends and targets.

        Only a function with an indirect jump can have one.
        """
        jumps = swept.start[:-1][self.forms.flow[swept.form] == Flow.INDIRECT_JUMP]
        jumping, places = set((bounds.searchsorted(jumps, "right") - 1).tolist()), []
        for table, following in pairwise([*distinct(addressed).tolist(), int(bounds[-1])]):
            function = int(bounds.searchsorted(table, "right")) - 1
            low, high = bounds[function : function + 2].tolist()
            if function in jumping and table > low:
                size, cases = self._read_table(base + table, range(low - table, high - table), following - table)
                swept.form[slice(*swept.start.searchsorted([table, table + size]))] = DATA_FORM
                places += [table + size, *[table + case for case in cases]]
                self.cases.extend(base + table + case for case in cases)
        return np.array(places, np.int64)

    def _read_table(self, position: int, function: range, limit: int) -> tuple[int, list[int]]:
        """Return the size of the jump table at a position, or 0, and its targets. All count from that position.

        An entry is a distance from the table that stays in the function, or it is zero and has a reference.
        """
        size, cases, limit = 0, [], min(limit, function.stop)
        while size + _ENTRY_SIZE <= limit:
            entry = slice(position + size, position + size + _ENTRY_SIZE)
            case = int.from_bytes(self.code[entry].tobytes(), "little", signed=True)
            is_referenced, *is_inside_referenced = self.is_referenced[entry].tolist()
            if case or not is_referenced:
                if case not in function or 0 <= case < size + _ENTRY_SIZE or any(is_inside_referenced):
                    break
                cases.append(case - case % (self.forms.machine.fixed_size or 1))
                limit = min(limit, case) if case > 0 else limit
            size += _ENTRY_SIZE
        # One such distance may be the start of an instruction, as in `mov eax, 1`.
        return (0, []) if size == _ENTRY_SIZE and cases and not self.forms.machine.fixed_size else (size, cases)

"""Check references against the bytes that they will change.

A linker patches a field without looking at it, so a misplaced reference gives a wrong program and no message. All
references are checked in bulk, and only the suspects one by one. Where instructions differ in size, bytes that look
like one may be data, so a suspect is refused only if they are surely code.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.references_uses import is_narrow_add, reads_address, unmet_register_rule
from objsmith.columns.arrays import NONE, Bytes, Ints, mask_of, where
from objsmith.columns.buffers import at_every_byte
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import REGISTER_MASK, Ref, Step
from objsmith.targets.relocations import Base, Operand, RelocType

_FIELD_SIZE = 4  # of a distance on x86-64
_NAME_OF_FIELD = {
    Field.IMMEDIATE: "an immediate",
    Field.DISPLACEMENT: "a displacement from a register",
    Field.PC_RELATIVE: "a displacement from rip",
    Field.BRANCH: "a branch's distance",
}
_USUAL_KINDS = (Ref.CALL, Ref.ADDRESS, Ref.GOT)
_NEARBY = (-1, 1, -2, 2, -3, 3)  # in instructions
_SIZED_ACCESS = re.compile(r"an? \d+-bit load")
_TO_SLOT = (Ref.GOT, Ref.GOT_IMM8, Ref.GOT_IMM32)
# The kinds of one family differ only in the size of the immediate that they allow for.
_FAMILIES = ((Ref.ADDRESS, Ref.ADDRESS_IMM8, Ref.ADDRESS_IMM16, Ref.ADDRESS_IMM32, Ref.CALLEE), _TO_SLOT)


class Relocations(NamedTuple):
    """What some references have become. Those of one reference follow each other."""

    position: Ints  # in the data
    offset: Ints  # the same as the caller counts it, for messages
    kind: Ints  # its reference's `Ref`; or its type, if that was given by name
    type: Ints


class Fault(NamedTuple):
    """What is wrong with one relocation, and the way out."""

    row: int
    what: str
    hint: str


class Demand(NamedTuple):
    """The field that a kind of reference needs, where instructions differ in size."""

    fields: frozenset[Field]
    size: int
    immediate_size: int | None  # of the immediate after the field; None if any will do

    def is_met(self, field: int, size: int, immediate_size: int) -> bool:
        """Tell whether a field will do."""
        return field in self.fields and size == self.size and self.immediate_size in (None, immediate_size)


class ReferenceRules:
    """One target's demands, as columns by kind or type; a `Ref` is negative, and so counts from the end."""

    def __init__(self, target: Target) -> None:
        self.target, self.sites = target, target.sites()
        self.demand_of_kind = {reloc.number: _demand(reloc, None, 0) for reloc in target.relocations}
        for ref, (first, *_) in target.references.items():
            self.demand_of_kind[ref] = _demand(first.steps[0].type, ref, first.steps[0].bias)
        count = max(self.demand_of_kind) + 1 - min(Ref)
        self.field_size, self.field_mask, self.fields, self.sizes, self.sizes_mask = np.zeros((5, count), np.int64)
        for kind, (fields, size, immediate_size) in self.demand_of_kind.items():
            self.fields[kind] = sum(1 << field for field in fields)
            self.sizes[kind] = size | (immediate_size or 0) << 4
            self.sizes_mask[kind] = 0xF if immediate_size is None else 0xFF
        self.is_to_slot = mask_of(np.array(_TO_SLOT), count)
        for reloc in target.relocations:
            size, bits = reloc.field.size, reloc.field.bits
            whole = (1 << 8 * size) - 1 if size < 8 else -1
            self.field_size[reloc.number] = size
            self.field_mask[reloc.number] = sum((1 << part.count) - 1 << part.to for part in bits) or whole
        # Each site has two forms of instruction, or one twice.
        self.site_value, self.site_mask = np.zeros((2, 2, count), np.int64)
        self.page_register = np.full(count, NONE)
        for number, site in self.sites.items():
            self.site_value[:, number], self.site_mask[:, number] = zip(site.forms[0], site.forms[-1], strict=True)
            if site.page_register:
                self.page_register[number] = site.page_register.to

    def faults(
        self, data: Bytes, relocations: Relocations, code: Instructions | None, in_code: Ints | None
    ) -> Iterator[Fault]:
        """Yield the faults, the likeliest causes first. `data` has 8 more bytes after its last field.

        `in_code` are the rows that `code` was given as its references; None stands for all.
        """
        words = at_every_byte(data, "<i8")[relocations.position]
        if self.sites:
            yield from self._wrong_instructions(data, relocations, words)
            yield from self._wrong_registers(relocations, words)
        elif code is not None and len(code.reference_position):
            yield from self._wrong_fields(relocations, code, in_code)
            yield from self._misused_slots(relocations, code, in_code)
        yield from self._overlaps(relocations)
        held = words & self.field_mask.take(relocations.type)
        for row in where(held).tolist():
            size, position = self.field_size[relocations.type[row]], relocations.position[row]
            what = f"its field is not zero, and the linker would drop what it holds: {self._show(data, position, size)}"
            yield Fault(row, what, "leave the field zero, and give a distance from the target as the addend")

    def kind_for(self, kind: int, field: int, size: int, immediate_size: int) -> int | None:
        """Return `kind` if it fits a field, or else its relative for that size of immediate, if there is one."""
        family = next((family for family in _FAMILIES if kind in family), ())
        fitting = (one for one in (kind, *family) if one in self.demand_of_kind)
        return next((one for one in fitting if self.demand_of_kind[one].is_met(field, size, immediate_size)), None)

    def hint_for(self, field: int, size: int, immediate_size: int) -> str:
        """Say which kinds of reference a field takes."""
        if size < _FIELD_SIZE:
            return "use the instruction's form with a 4-byte field"
        if field in (Field.IMMEDIATE, Field.DISPLACEMENT) and size == _FIELD_SIZE:
            whole = (one for one in self.target.relocations if (one.operand, one.base) == (Operand.SYMBOL, Base.ZERO))
            names = " or ".join(repr(one.name) for one in whole if one.field.size == size)
            return (
                "get the address into a register first, with lea from rip and Ref.ADDRESS; this field can hold only a"
                f" thread-local's offset, or an address below 2 GiB in a program at a fixed address ({names})"
            )
        known = (ref for ref in Ref if ref in self.target.references)
        refs = (ref for ref in known if self.demand_of_kind[ref].is_met(field, size, immediate_size))
        return f"that field takes {' or '.join(map(repr, islice(refs, 1 if field == Field.BRANCH else 2)))}"

    def slot_misuse(self, kind: int, head: bytes, instruction: str) -> tuple[str, str] | None:
        """Return the fault and a hint, if a kind is for a GOT slot and the instruction does not read it as an address.

        `head` are the bytes before the field, and `instruction` is for the message.
        """
        if not self.is_to_slot[kind] or reads_address(head):
            return None
        what = f"{Ref(kind)!r} refers to a slot that holds the target's address, and {instruction} does not load it"
        hint = "load all 64 bits with mov (48 8b), and then use the register as the address"
        (step,) = self.target.references[Ref(kind)][-1].steps
        if step.type.operand == Operand.GOT_SLOT:
            hint += f"; if the slot itself is meant, give {step.type.name!r} with the addend {step.bias}"
        return what, hint

    def _show(self, data: Bytes, position: int, size: int) -> str:
        field = data[position : position + size].tobytes()
        return field[::-1].hex() if self.target.instruction_align == size else field.hex(" ")

    def _overlaps(self, relocations: Relocations) -> Iterator[Fault]:
        start, size = relocations.position, self.field_size.take(relocations.type)
        if not np.count_nonzero((start + size)[:-1] > start[1:]):
            return
        rows = where(size)
        rows = rows[start[rows].argsort(kind="stable")]
        for pair in where((start + size)[rows[:-1]] > start[rows[1:]]).tolist():
            earlier, row = rows[pair : pair + 2].tolist()
            if start[earlier] == start[row]:
                yield Fault(row, "another reference is at the same offset", "give one reference for each field")
            else:
                offset = relocations.offset[row] - (start[row] - start[earlier])
                what = f"it starts inside the {size[earlier]} bytes of the reference at offset {offset}"
                yield Fault(row, what, "give one reference for each field")

    def _wrong_instructions(self, data: Bytes, relocations: Relocations, words: Ints) -> Iterator[Fault]:
        """Check by the instructions' fixed bits, where all have one size."""
        types, sites = relocations.type, self.sites
        misses = words & self.site_mask.take(types, axis=1) != self.site_value.take(types, axis=1)
        rows = where(misses[0] & misses[1])
        for row in rows[np.diff(rows, prepend=-2) > 1].tolist() if len(rows) else ():  # one for each reference
            word, site = int(words[row]) & 0xFFFFFFFF, sites[types[row]]
            found = next((f" ({one.name})" for one in sites.values() if one.matches(word)), "")
            what = f"the instruction at offset {relocations.offset[row]} is {word:08x}{found}, and must be {site.name}"
            yield Fault(row, what, self._instruction_hint(data, relocations, row))

    def _wrong_registers(self, relocations: Relocations, words: Ints) -> Iterator[Fault]:
        """Check that the instruction after a `Ref`'s page adds the rest of the address to it, in all 64 bits."""
        page_shift = self.page_register.take(relocations.type)
        pages = where((page_shift != NONE) & (relocations.kind < 0))
        if not len(pages):
            return
        base_shift = next(site.base_register.to for site in self.sites.values() if site.base_register)
        first, second = words[pages] & 0xFFFFFFFF, words[pages + 1] & 0xFFFFFFFF
        page, base = first >> page_shift[pages] & REGISTER_MASK, second >> base_shift & REGISTER_MASK
        names = self.target.unwinding.register_names
        for pair in where(page != base).tolist():
            what = (
                f"{first[pair]:08x} puts the page in {names[page[pair]]},"
                f" but {second[pair]:08x} after it counts from {names[base[pair]]}"
            )
            yield Fault(int(pages[pair]), what, "use the same register in both")
        for pair in where(is_narrow_add(second)).tolist():
            what = f"{second[pair]:08x} adds in 32 bits, which cuts off the top of the address"
            yield Fault(int(pages[pair]), what, f"add in 64 bits: {second[pair] | 1 << 31:08x}")
        for row in pages[relocations.kind[pages] <= Ref.TLS_INITIAL_EXEC].tolist():
            if rule := unmet_register_rule(relocations.kind[row], words[row : row + 4].tolist()):
                yield Fault(row, f"linkers rewrite this sequence, so its {rule}", "use the ABI's own registers")

    def _instruction_hint(self, data: Bytes, relocations: Relocations, row: int) -> str:
        """Name another kind that fits the instructions, or a free place nearby that fits the kind."""
        kind, unit = int(relocations.kind[row]), self.target.instruction_align
        steps = (step for sequence in self._sequences(kind) for step in sequence)
        distance = next(step.distance for step in steps if step.type.number == relocations.type[row])
        position, offset = int(relocations.position[row]) - distance, int(relocations.offset[row]) - distance
        first_row = row - distance // unit
        taken = np.delete(relocations.position, range(first_row, first_row + len(self._sequences(kind)[0])))
        others = [(other, 0) for other in _USUAL_KINDS if kind in (*_USUAL_KINDS, Ref.CALLEE)]
        for meant, move in (*others, *((kind, unit * count) for count in _NEARBY)):
            if offset + move >= 0 and position + move not in taken and self._fits(data, position + move, meant):
                return f"you probably meant {f'offset {offset + move}' if move else repr(meant)}"
        if kind >= 0:
            return "give the offset of the instruction that it patches"
        names = ([self.sites[step.type.number].name for step in sequence] for sequence in self._sequences(kind))
        listed = "; or ".join(dict.fromkeys(_SIZED_ACCESS.sub("a load", " and then ".join(one)) for one in names))
        return f"{Ref(kind)!r} stands on {listed}. For other instructions, name each relocation by its ABI name"

    def _sequences(self, kind: int) -> list[list[Step]]:
        """Return each way in which a kind can patch instructions."""
        if kind >= 0:
            return [[Step(self.target.reloc_by_number[kind])]]
        expansions = self.target.references.get(Ref(kind), ())
        return [[step for step in one.steps if step.type.number in self.sites] for one in expansions]

    def _fits(self, data: Bytes, position: int, kind: int) -> bool:
        def is_empty_site(step: Step) -> bool:
            word = int.from_bytes(data[position + step.distance :][: self.target.instruction_align], "little")
            return self.sites[step.type.number].matches(word) and not word & self.field_mask[step.type.number]

        return any(all(map(is_empty_site, sequence)) for sequence in self._sequences(kind))

    def _wrong_fields(self, relocations: Relocations, code: Instructions, in_code: Ints | None) -> Iterator[Fault]:
        """Check by the decoded fields, where instructions differ in size."""
        kind, row = relocations.kind if in_code is None else relocations.kind[in_code], code.reference_row
        fields, distance = code.fields(row), code.reference_position - code.start.take(row)
        is_suspect = distance != fields.offset
        is_suspect |= (fields.size | fields.immediate_size << 4) & self.sizes_mask.take(kind) != self.sizes.take(kind)
        is_suspect |= self.fields.take(kind) >> fields.kind & 1 == 0
        if not np.count_nonzero(is_suspect):
            return
        size = self.field_size.take(relocations.type if in_code is None else relocations.type[in_code])
        is_on_immediate = (distance == fields.offset + fields.size) & (size == fields.immediate_size)
        is_suspect &= ~(is_on_immediate & (self.fields.take(kind) >> Field.IMMEDIATE & 1 != 0))
        # A field of data may follow a call that never returns. Its zeros decode as an instruction, which no code has.
        may_be_data = (kind >= 0) | (kind == Ref.POINTER) | (kind == Ref.RELATIVE)
        is_suspect &= ~(may_be_data & (code.data[code.start[row]] == 0))
        is_surely_code = code_test(code)
        for suspect in where(is_suspect & (size > 0) & (code.flow[row] < Flow.UNKNOWN)).tolist():
            if is_surely_code(int(row[suspect])):
                relocation = suspect if in_code is None else int(in_code[suspect])
                explanation = self._explain(code, suspect, int(kind[suspect]), int(relocations.offset[relocation]))
                yield Fault(relocation, *explanation)

    def _misused_slots(self, relocations: Relocations, code: Instructions, in_code: Ints | None) -> Iterator[Fault]:
        """Check what instructions do with a GOT slot, where they differ in size. Each distinct one is read once."""
        kind = relocations.kind if in_code is None else relocations.kind[in_code]
        slots = where(self.is_to_slot.take(kind))
        if not len(slots):
            return
        rows = code.reference_row[slots]
        start, position = code.start[rows], code.reference_position[slots]
        heads = at_every_byte(code.data, "<i8")[start] & ~(-1 << 8 * np.minimum(position - start, 7))
        misuses = [head for head in set(heads.tolist()) if not reads_address(head.to_bytes(8, "little").rstrip(b"\0"))]
        if not misuses:
            return
        is_surely_run = use_test(code)
        for suspect in where(np.isin(heads, misuses)).tolist():
            reference, row = int(slots[suspect]), int(rows[suspect])
            head = code.data[start[suspect] : position[suspect]].tobytes()
            if is_surely_run(row) and (misuse := self.slot_misuse(kind[reference], head, code.show(row))):
                yield Fault(reference if in_code is None else int(in_code[reference]), *misuse)

    def _explain(self, code: Instructions, reference: int, kind: int, offset: int) -> tuple[str, str]:
        row, position = int(code.reference_row[reference]), int(code.reference_position[reference])
        origin = position - offset  # where the caller's offsets count from
        instruction = f"the instruction at offset {code.start[row] - origin}, {code.show(row)}"
        first, stop = code.first[code.references.function[reference] :][:2].tolist()
        nearby = [one for one in (row, row + 1, row - 1) if first <= one < stop]
        found = [(one, *field) for one in nearby for field in fields_of(code, one)]
        on_field = next((field for _, start, *field in found if start == position), None)
        moves = [
            (start - origin, meant)
            for one, start, *field in found
            if (meant := self.kind_for(kind, *field)) is not None
            and (start == position or (start not in code.reference_position and (one == row or not on_field)))
        ]
        if on_field is None:
            what = f"it is not on a field of {instruction}"
        else:
            field, size, immediate_size = on_field
            after = f", and a {immediate_size}-byte immediate follows" if immediate_size else ""
            what = f"it does not fit {instruction}: that field is {_NAME_OF_FIELD[Field(field)]}, {size} bytes{after}"
        for meant_offset, meant in moves[:1]:
            changes = [f"offset {meant_offset}"] * (meant_offset != offset) + [repr(meant)] * (meant != kind)
            return what, f"you probably meant {' and '.join(changes)}"
        if on_field is None:
            return what, "give the offset of the field itself, not of its instruction"
        return what, self.hint_for(*on_field)


@lru_cache(maxsize=8)
def reference_rules_of(target: Target) -> ReferenceRules:
    """Return a target's rules."""
    return ReferenceRules(target)


def code_test(code: Instructions) -> Callable[[int], bool]:
    """Return a test of whether a row is surely an instruction, and no data that looks like one.

    It is if direct branches lead there. An indirect jump may lead anywhere, so there it is enough that the function
    decodes from end to end and never takes the address of its own bytes, as it would to read data among them.
    """

    @cache
    def is_all_code(function: int) -> bool:
        first, stop = code.first[function : function + 2].tolist()
        flow, sources = code.flow[first:stop], code.source[slice(*code.source.searchsorted([first, stop]))]
        reads_itself = np.count_nonzero(code.fields(sources).kind == Field.PC_RELATIVE)
        return Flow.INDIRECT_JUMP in flow and flow.max() < Flow.UNKNOWN and not reads_itself

    return lambda row: code.is_reached(row) or is_all_code(code.function_of(np.array([row])).item())


def use_test(code: Instructions) -> Callable[[int], bool]:
    """Return a test of whether what a row does can be judged: it is surely code, in a function that is whole.

    A function that runs off its end is a fragment, and nothing shows what becomes of the values that it loads.
    """
    is_surely_code = code_test(code)

    def is_in_fragment(row: int) -> bool:
        return bool(code.flow[code.first[code.first.searchsorted(row, "right")] - 1] == Flow.NEXT)

    return lambda row: not is_in_fragment(row) and is_surely_code(row)


def fields_of(code: Instructions, row: int) -> list[tuple[int, int, int, int]]:
    """Return the position, `Field`, size and following immediate's size of each field of one instruction."""
    field, offset, size, immediate_size = (column.item() for column in code.fields(np.array([row])))
    start = int(code.start[row]) + offset
    both = [(start, field, size, immediate_size), (start + size, Field.IMMEDIATE, immediate_size, 0)]
    return [one for one in both if one[2]]


def _demand(reloc: RelocType, ref: Ref | None, bias: int) -> Demand:
    size, numbers = reloc.field.size, frozenset({Field.IMMEDIATE, Field.DISPLACEMENT})
    if reloc.base != Base.PLACE:
        return Demand(numbers, size, None)
    if ref is None:  # the caller's addend allows for whatever follows the field
        return Demand(numbers | {Field.PC_RELATIVE, Field.BRANCH}, size, None)
    if not bias:  # it counts from the field, as in data, while the processor counts from the instruction's end
        return Demand(numbers, size, None)
    fields = {Field.BRANCH} if ref is Ref.CALL else {Field.PC_RELATIVE}
    if ref in (Ref.ADDRESS, Ref.CALLEE):
        fields.add(Field.BRANCH)
    return Demand(frozenset(fields), size, -bias - size)

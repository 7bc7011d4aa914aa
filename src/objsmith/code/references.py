"""Check references against the bytes that they will change.

A linker patches a field without looking at it, so a misplaced reference gives a wrong program and no message. All
references are checked in bulk, and only the suspects one by one. Where instructions differ in size, bytes that look
like one may be data, so a suspect is refused only if they are surely code.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions, References, decode
from objsmith.code.unwinding import follow
from objsmith.columns.arrays import NONE, Bytes, Ints, mask_of, where
from objsmith.columns.buffers import at_every_byte
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import REGISTER_MASK, Ref
from objsmith.targets.relocations import Base, RelocType

_FIELD_SIZE = 4  # of a distance on x86-64
_POP = re.compile(rb"\x41?[\x58-\x5f]")
_IS_CALL = mask_of(np.array([Flow.CALL, Flow.INDIRECT_CALL]), len(Flow))
_MAY_BE_FORGOTTEN = _IS_CALL | mask_of(np.array([Flow.JUMP]), len(Flow))
_NAME_OF_FIELD = {
    Field.IMMEDIATE: "an immediate",
    Field.DISPLACEMENT: "a displacement from a register",
    Field.PC_RELATIVE: "a displacement from rip",
    Field.BRANCH: "a branch's distance",
}
# A kind that has these in common with another is the same kind, for another size of immediate.
_FAMILIES = (
    (Ref.ADDRESS, Ref.ADDRESS_IMM8, Ref.ADDRESS_IMM16, Ref.ADDRESS_IMM32, Ref.CALLEE),
    (Ref.GOT, Ref.GOT_IMM8, Ref.GOT_IMM32),
)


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


class ForgottenCall(NamedTuple):
    """A call or jump that goes nowhere."""

    function: int
    offset: int  # of the reference that it lacks
    instruction: str
    kind: Ref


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
            self.page_register[number] = NONE if site.page_register is None else site.page_register.to

    def faults(
        self, data: Bytes, relocations: Relocations, code: Instructions | None, in_code: Ints | None
    ) -> Iterator[Fault]:
        """Yield the faults, the likeliest causes first. `data` has 8 more bytes after its last field.

        `in_code` are the rows that `code` was given as its references; None stands for all.
        """
        words = at_every_byte(data, "<i8")[relocations.position]
        if self.sites:
            yield from self._wrong_instructions(relocations, words)
        elif code is not None and len(code.reference_position):
            yield from self._wrong_fields(relocations, code, in_code)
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

    def _wrong_instructions(self, relocations: Relocations, words: Ints) -> Iterator[Fault]:
        """Check by the instructions' fixed bits, where all have one size."""
        types, sites = relocations.type, self.sites
        misses = words & self.site_mask.take(types, axis=1) != self.site_value.take(types, axis=1)
        for row in where(misses[0] & misses[1]).tolist():
            word, site = int(words[row]) & 0xFFFFFFFF, sites[types[row]]
            found = next((f" ({one.name})" for one in sites.values() if one.matches(word)), "")
            what = f"the instruction at offset {relocations.offset[row]} is {word:08x}{found}, and must be {site.name}"
            yield Fault(row, what, self._instruction_hint(int(relocations.kind[row])))
        # The instruction after a `Ref`'s page adds the rest of the address, to the register that holds the page.
        page_shift = self.page_register.take(types)
        pages = where((page_shift != NONE) & (relocations.kind < 0))
        if len(pages):
            base_shift = next(site.base_register.to for site in sites.values() if site.base_register)
            page, base = (
                words[pages] >> page_shift[pages] & REGISTER_MASK,
                words[pages + 1] >> base_shift & REGISTER_MASK,
            )
            names = self.target.unwinding.register_names
            for pair in where(page != base).tolist():
                row = int(pages[pair])
                what = (
                    f"{words[row] & 0xFFFFFFFF:08x} puts the page in {names[page[pair]]},"
                    f" but {words[row + 1] & 0xFFFFFFFF:08x} after it counts from {names[base[pair]]}"
                )
                yield Fault(row, what, "use the same register in both")

    def _instruction_hint(self, kind: int) -> str:
        if kind >= 0:
            return "give the offset of the instruction that it patches"
        sites = self.sites
        sequences = (
            " and then ".join(sites[step.type.number].name for step in expansion.steps if step.type.number in sites)
            for expansion in self.target.references[Ref(kind)]
        )
        listed = "; or ".join(dict.fromkeys(sequences))
        return f"{Ref(kind)!r} stands on {listed}. For other instructions, name each relocation by its ABI name"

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
        for suspect in where(is_suspect & (size > 0) & (code.flow[row] < Flow.UNKNOWN)).tolist():
            if is_surely_code(code, int(row[suspect])):
                relocation = suspect if in_code is None else int(in_code[suspect])
                explanation = self._explain(code, suspect, int(kind[suspect]), int(relocations.offset[relocation]))
                yield Fault(relocation, *explanation)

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
        fitting = [repr(ref) for ref in self.target.references if self.demand_of_kind[ref].is_met(*on_field)]
        return what, f"that field takes {' or '.join(fitting[:3])}" if fitting else "use the form with a 4-byte field"


@lru_cache(maxsize=8)
def reference_rules_of(target: Target) -> ReferenceRules:
    """Return a target's rules."""
    return ReferenceRules(target)


def is_surely_code(code: Instructions, row: int) -> bool:
    """Tell whether a row is an instruction, and no data that looks like one.

    It is if direct branches lead there. An indirect jump may lead anywhere, so there it is enough that the function
    decodes from end to end and never takes the address of its own bytes, as it would to read data among them.
    """
    if code.is_reached(row):
        return True
    (function,) = code.function_of(np.array([row])).tolist()
    first, stop = code.first[function : function + 2].tolist()
    flow, sources = code.flow[first:stop], code.source[slice(*code.source.searchsorted([first, stop]))]
    reads_itself = np.count_nonzero(code.fields(sources).kind == Field.PC_RELATIVE)
    return Flow.INDIRECT_JUMP in flow and flow.max() < Flow.UNKNOWN and not reads_itself


def fields_of(code: Instructions, row: int) -> list[tuple[int, int, int, int]]:
    """Return the position, `Field`, size and following immediate's size of each field of one instruction."""
    field, offset, size, immediate_size = (column.item() for column in code.fields(np.array([row])))
    start = int(code.start[row]) + offset
    both = [(start, field, size, immediate_size), (start + size, Field.IMMEDIATE, immediate_size, 0)]
    return [one for one in both if one[2]]


def forgotten_calls(target: Target, code: Instructions, *, are_apart: bool) -> Iterator[ForgottenCall]:
    """Yield the calls whose distance is zero with no reference to fill it in.

    Unless the functions `are_apart`, a zero in a function's last instruction rightly leads to the next function.
    """
    rows = code.unreferenced
    if not len(rows):
        return
    rows = rows[(code.operand[rows] == 0) & _MAY_BE_FORGOTTEN[code.flow[rows]]]
    if not len(rows):
        return
    function, flow, is_word_coded = code.function_of(rows), code.flow[rows], target.instruction_align > 1
    if is_word_coded:  # a distance counts from the instruction's start, so a jump by zero is an endless loop
        is_suspect = _IS_CALL[flow]
    else:
        is_last = rows + 1 == code.first[function + 1]
        is_suspect = np.where(is_last, are_apart, _IS_CALL[flow])
    suspects = rows[is_suspect]
    on_purpose = set() if is_word_coded else _calls_for_own_address(target, code, suspects)
    for row in suspects.tolist():
        if row not in on_purpose and is_surely_code(code, row):
            (owner,), fields = code.function_of(np.array([row])).tolist(), code.fields(np.array([row]))
            offset = int(code.start[row] - code.bounds[owner]) + (0 if is_word_coded else fields.offset.item())
            yield ForgottenCall(owner, offset, code.show(row), Ref.CALL if fields.kind[0] == Field.BRANCH else Ref.GOT)


def _calls_for_own_address(target: Target, code: Instructions, suspects: Ints) -> set[int]:
    """Return the calls of the next instruction that are there to push its address.

    The stack tells: it is followed once as the code stands, and once as if the calls had their references.
    """
    rows = suspects[code.flow[suspects] == Flow.CALL]
    if not len(rows):
        return set()
    function = code.function_of(rows)
    wanted, nowhere = mask_of(function, len(code.origin)), np.full(len(rows), NONE)
    added = (function, code.start[rows + 1] - _FIELD_SIZE - code.bounds[function], nowhere, nowhere)
    owner, offset, target_function, target_offset = map(np.append, code.references[:4], added)
    references = References(owner, offset, target_function, target_offset)
    with_references = decode(target, code.data, code.bounds[:-1], np.diff(code.bounds), references)
    fails_as_push, fails_as_call = (follow(one, wanted).declined for one in (code, with_references))
    on_purpose = set()
    for row, caller in zip(rows.tolist(), function.tolist(), strict=True):
        is_popped = _POP.match(code.data[code.start[row + 1] :][:2].tobytes())
        balance = (caller in fails_as_call) - (caller in fails_as_push)
        if balance > 0 or (is_popped and not balance):
            on_purpose.add(row)
    return on_purpose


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

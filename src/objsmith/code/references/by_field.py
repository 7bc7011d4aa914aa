"""Check references by the decoded fields, where instructions differ in size, as on x86-64.

Bytes that look like an instruction may be data, so a suspect is refused only if they are surely code.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions
from objsmith.code.references.patches import Fault, Relocations, patches_of
from objsmith.columns.arrays import Ints, mask_of, where
from objsmith.columns.buffers import at_every_byte
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import Ref
from objsmith.targets.relocations import Base, Operand, RelocType

DISTANCE_SIZE = 4  # of the field of a call, or of a displacement from rip
_NAME_OF_FIELD = {
    Field.IMMEDIATE: "an immediate",
    Field.DISPLACEMENT: "a displacement from a register",
    Field.PC_RELATIVE: "a displacement from rip",
    Field.BRANCH: "a branch's distance",
}
_TO_SLOT = (Ref.GOT, Ref.GOT_IMM8, Ref.GOT_IMM32)
# The kinds of one family differ only in the size of the immediate that they allow for.
_FAMILIES = ((Ref.ADDRESS, Ref.ADDRESS_IMM8, Ref.ADDRESS_IMM16, Ref.ADDRESS_IMM32, Ref.CALLEE), _TO_SLOT)
# The bytes before the field, of each instruction that only reads 8 bytes as one integer. A GOT slot is for no other.
_READS_ADDRESS = re.compile(
    rb"""(?:
        \xff [\x15\x25\x35]                                         # call, jmp, push
      | [\x48-\x4f] [\x03\x0b\x13\x1b\x23\x2b\x33\x39\x3b\x85\x8b] .  # 64 bits: arithmetic, cmp, test, mov
      | [\x48-\x4f] (?: [\x81\x83] \x3d | \xf7 \x05 )               # cmp and test with an immediate
      | [\x48-\x4f] \x0f (?: [\x40-\x4f\x6e] | \x3a \x22 ) .        # cmov, movq, pinsrq
      | (?: \xf3 [\x40-\x4f]? \x0f \x7e | \x0f [\x12\x16] ) .       # movq, movlps, movhps, movddup
      | (?: \xc5 | \xc4. | \x62.. ) . [\x12\x16\x22\x6e\x7e] .      # those again, with VEX or EVEX
      | (?: \xc4 | \x62. ) .. [\x19\x59] .                          # vbroadcastsd, vpbroadcastq
    )\Z""",
    re.DOTALL | re.VERBOSE,
)


class Demand(NamedTuple):
    """The field that a kind of reference needs."""

    fields: frozenset[Field]
    size: int
    immediate_size: int | None  # of the immediate after the field; None if any will do

    def is_met(self, field: int, size: int, immediate_size: int) -> bool:
        """Tell whether a field will do."""
        return field in self.fields and size == self.size and self.immediate_size in (None, immediate_size)


class FieldRules:
    """One target's demands, as columns by kind or type; a `Ref` is negative, and so counts from the end."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.demand_of_kind = {reloc.number: _demand(reloc, None, 0) for reloc in target.relocations}
        for ref, (first, *_) in target.references.items():
            self.demand_of_kind[ref] = _demand(first.steps[0].type, ref, first.steps[0].bias)
        count = max(self.demand_of_kind) + 1 - min(Ref)
        self.fields, self.sizes, self.sizes_mask = np.zeros((3, count), np.int64)
        for kind, (fields, size, immediate_size) in self.demand_of_kind.items():
            self.fields[kind] = sum(1 << field for field in fields)
            self.sizes[kind] = size | (immediate_size or 0) << 4
            self.sizes_mask[kind] = 0xF if immediate_size is None else 0xFF
        self.is_to_slot = mask_of(np.array(_TO_SLOT), count)

    def kind_for(self, kind: int, field: int, size: int, immediate_size: int) -> int | None:
        """Return `kind` if it fits a field, or else its relative for that size of immediate, if there is one."""
        family = next((family for family in _FAMILIES if kind in family), ())
        fitting = (one for one in (kind, *family) if one in self.demand_of_kind)
        return next((one for one in fitting if self.demand_of_kind[one].is_met(field, size, immediate_size)), None)

    def hint_for(self, field: int, size: int, immediate_size: int) -> str:
        """Say which kinds of reference a field takes."""
        if size < DISTANCE_SIZE:
            return "use the instruction's form with a 4-byte field"
        if field in (Field.IMMEDIATE, Field.DISPLACEMENT) and size == DISTANCE_SIZE:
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
        if not self.is_to_slot[kind] or _READS_ADDRESS.search(head):
            return None
        what = f"{Ref(kind)!r} refers to a slot that holds the target's address, and {instruction} does not load it"
        hint = "load all 64 bits with mov (48 8b), and then use the register as the address"
        (step,) = self.target.references[Ref(kind)][-1].steps
        if step.type.operand == Operand.GOT_SLOT:
            hint += f"; if the slot itself is meant, give {step.type.name!r} with the addend {step.bias}"
        return what, hint

    def wrong_fields(self, relocations: Relocations, code: Instructions, in_code: Ints | None) -> Iterator[Fault]:
        """Yield the relocations that are on no field of their kind."""
        kind, row = relocations.kind if in_code is None else relocations.kind[in_code], code.reference_row
        fields, distance = code.fields(row), code.reference_position - code.start.take(row)
        is_suspect = distance != fields.offset
        is_suspect |= (fields.size | fields.immediate_size << 4) & self.sizes_mask.take(kind) != self.sizes.take(kind)
        is_suspect |= self.fields.take(kind) >> fields.kind & 1 == 0
        if not np.count_nonzero(is_suspect):
            return
        size = patches_of(self.target).field_size.take(
            relocations.type if in_code is None else relocations.type[in_code]
        )
        is_on_immediate = (distance == fields.offset + fields.size) & (size == fields.immediate_size)
        is_suspect &= ~(is_on_immediate & (self.fields.take(kind) >> Field.IMMEDIATE & 1 != 0))
        # A field of data may follow a call that never returns. Its zeros decode as an instruction, which no code has.
        may_be_data = (kind >= 0) | (kind == Ref.POINTER) | (kind == Ref.RELATIVE)
        is_suspect &= ~(may_be_data & (code.data[code.start[row]] == 0))
        for suspect in where(is_suspect & (size > 0) & (code.flow[row] < Flow.UNKNOWN)).tolist():
            if code.is_surely_code(int(row[suspect])):
                relocation = suspect if in_code is None else int(in_code[suspect])
                explanation = self._explain(code, suspect, int(kind[suspect]), int(relocations.offset[relocation]))
                yield Fault(relocation, *explanation)

    def misused_slots(self, relocations: Relocations, code: Instructions, in_code: Ints | None) -> Iterator[Fault]:
        """Yield the references to a GOT slot that is not read as an address. Each distinct instruction is read once."""
        kind = relocations.kind if in_code is None else relocations.kind[in_code]
        slots = where(self.is_to_slot.take(kind))
        if not len(slots):
            return
        rows = code.reference_row[slots]
        start, position = code.start[rows], code.reference_position[slots]
        heads = at_every_byte(code.data, "<i8")[start] & ~(-1 << 8 * np.minimum(position - start, 7))
        distinct = {head: head.to_bytes(8, "little").rstrip(b"\0") for head in set(heads.tolist())}
        misuses = [head for head, data in distinct.items() if not _READS_ADDRESS.search(data)]
        for suspect in where(np.isin(heads, misuses)).tolist() if misuses else ():
            reference, row = int(slots[suspect]), int(rows[suspect])
            head = code.data[start[suspect] : position[suspect]].tobytes()
            if code.is_surely_run(row) and (misuse := self.slot_misuse(kind[reference], head, code.show(row))):
                yield Fault(reference if in_code is None else int(in_code[reference]), *misuse)

    def _explain(self, code: Instructions, reference: int, kind: int, offset: int) -> tuple[str, str]:
        row, position = int(code.reference_row[reference]), int(code.reference_position[reference])
        origin = position - offset  # where the caller's offsets count from
        instruction = f"the instruction at offset {code.start[row] - origin}, {code.show(row)}"
        first, stop = code.first[code.references.function[reference] :][:2].tolist()
        nearby = [one for one in (row, row + 1, row - 1) if first <= one < stop]
        found = [(one, *field) for one in nearby for field in code.fields_in(one)]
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
def field_rules_of(target: Target) -> FieldRules:
    """Return a target's rules."""
    return FieldRules(target)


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

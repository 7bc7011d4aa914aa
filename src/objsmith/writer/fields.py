"""Find the field that a reference or a label belongs in, among a few instructions.

Decoding costs far more than a lookup, and a compiler emits the same few instructions again and again with their
fields zero. So each answer is kept.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from objsmith.code.decoding import References, decode
from objsmith.code.references.by_field import field_rules_of
from objsmith.columns.arrays import NONE
from objsmith.columns.buffers import as_bytes
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import Expansion, Ref
from objsmith.targets.relocations import Base, Bits, Operand, RelocType, signed
from objsmith.writer.arguments import Contents, Refusal, as_code, check_integer, shown
from objsmith.writer.kinds import Kind, kinds_of

Instructions = str | int | Sequence[int] | Contents

_MOST_KEPT = 1 << 14
_TO_LABELS = (Ref.CALL, Ref.CALLEE, Ref.ADDRESS, Ref.ADDRESS_IMM8, Ref.ADDRESS_IMM16, Ref.ADDRESS_IMM32)
_REVERSED_RETURN = bytes.fromhex("d65f03c0")  # AArch64's ret; in this order the bytes are no instruction
_Found = TypeVar("_Found")


class Distance(NamedTuple):
    """A field that holds a distance. Offsets count from the first of the instructions."""

    offset: int
    size: int
    origin: int  # what the distance counts from
    reach: range
    align: int
    bits: tuple[Bits, ...]

    def encode(self, distance: int) -> int:
        """Return the field's bits."""
        return sum((distance >> part.low & (1 << part.count) - 1) << part.to for part in self.bits)


class FieldFinder:
    """Answers for one target. Get it from `field_finder_of`."""

    def __init__(self, target: Target) -> None:
        self._target, self._kinds, self.unit = target, kinds_of(target), target.instruction_align
        self._is_decoded = self.unit == 1 and target.instructions is not None
        self._from_text = lru_cache(_MOST_KEPT)(self._parse)
        self.reference_field = lru_cache(_MOST_KEPT)(self._reference_field)
        self.distance_field = lru_cache(_MOST_KEPT)(self._distance_field)
        self.check_use = lru_cache(_MOST_KEPT)(self._check_use)

    def as_bytes(self, instructions: Instructions) -> bytes:
        """Return the bytes of whole instructions, in any form that `Code.emit` takes."""
        if isinstance(instructions, str):
            return self._from_text(instructions)
        if isinstance(instructions, int | list | tuple):
            numbers = [instructions] if isinstance(instructions, int) else instructions
            what, highest = "byte" if self.unit == 1 else "instruction", (1 << 8 * self.unit) - 1
            return b"".join([check_integer(one, what, 0, highest).to_bytes(self.unit, "little") for one in numbers])
        return self._whole(as_code(instructions, self.unit))

    def known_kind(self, kind: Any) -> Kind:
        """Return a kind of reference as a `Ref` or an ABI name, if the target has it."""
        return self._kinds.rule(kind).kind

    def is_bare_field(self, data: bytes, kind: Kind) -> bool:
        """Tell whether some bytes are only the field of a reference in data."""
        rule = self._kinds.rule_of_kind[kind]
        return len(data) == rule.reach and not rule.misaligned and not any(data) and kind not in _TO_LABELS

    def own_distance_field(self, data: bytes, kind: Kind) -> Distance | None:
        """Return the field for a label of the same function, if no linker is needed to fill it in."""
        try:
            return self.distance_field(data, kind) if kind in _TO_LABELS else None
        except Refusal:
            return None

    def _parse(self, text: str) -> bytes:
        try:
            data = self._whole(bytes.fromhex(text))
        except ValueError:
            hint = 'give the bytes of machine code, as in "31c0 c3"; Code is no assembler'
            raise Refusal(f"{shown(text)} is not pairs of hexadecimal digits", hint) from None
        if self.unit > 1 and _REVERSED_RETURN in (data[offset : offset + self.unit] for offset in self._offsets(data)):
            what = f"{shown(text)} spells words, as a disassembler does, but text gives bytes in their order in memory"
            raise Refusal(what, "give the instructions as numbers, as in emit([0x52800000, 0xD65F03C0])")
        return data

    def _whole(self, data: bytes) -> bytes:
        if len(data) % self.unit:
            raise Refusal(
                f"{len(data)} bytes are no whole number of {self.unit}-byte instructions", "use data() for data"
            )
        return data

    def _check_use(self, data: bytes, kind: Kind) -> None:
        """Refuse instructions that have no field for a kind, whether its target turns out a symbol or a label."""
        if not self.own_distance_field(data, kind):
            self.reference_field(data, kind)

    def _reference_field(self, data: bytes, kind: Kind) -> tuple[int, Kind]:
        """Return the offset for a reference, and its kind, which may change to allow for an immediate."""
        if self.is_bare_field(data, kind):
            return 0, kind
        if not self._is_decoded:
            offsets = [(offset, kind) for offset in self._offsets(data) if self._suits(data, offset, kind)]
            return self._only(offsets if self._target.sites() else offsets[:1], data, f"for {kind!r}")
        rules, rule = field_rules_of(self._target), self._kinds.rule_of_kind[kind]
        number = kind if isinstance(kind, Ref) else int(self._kinds.number[rule.code])
        fields, found = self._zero_fields(data), dict[int, list[tuple[int, Kind]]]()
        for offset, *field in fields:
            if (fitting := rules.kind_for(number, *field)) is not None:
                found.setdefault(field[0], []).append((offset, Ref(fitting) if fitting < 0 else kind))
        if fields and not found:
            _, *widest = max(fields, key=lambda field: (field[2], field[1]))
            raise Refusal(f"{kind!r} does not fit the zero field of {data.hex(' ')}", rules.hint_for(*widest))
        # Where there is a choice, an address is what a reference is for, and a zero immediate beside it is a zero.
        best = found.get(Field.PC_RELATIVE) or found.get(Field.BRANCH) or found.get(Field.DISPLACEMENT)
        offset, fitting_kind = self._only(best or found.get(Field.IMMEDIATE, []), data, f"for {kind!r}")
        if misuse := rules.slot_misuse(number, data[:offset], data.hex(" ")):
            raise Refusal(*misuse)
        return offset, fitting_kind

    def _distance_field(self, data: bytes, kind: Kind | None) -> Distance:
        """Return the field for a label: a branch's, or for a kind that takes an address, that of a load or `lea`."""
        is_branch = kind is None or kind is Ref.CALL
        if self._is_decoded:
            wanted = Field.BRANCH if is_branch else Field.PC_RELATIVE
            found = [
                Distance(offset, size, offset + size + immediate_size, signed(8 * size), 1, (Bits(0, 8 * size, 0),))
                for offset, field, size, immediate_size in self._zero_fields(data)
                if field == wanted
            ]
        else:
            found = [
                Distance(offset, reloc.field.size, offset, reloc.fits, reloc.align, reloc.field.bits)
                for offset in self._offsets(data)
                if (reloc := self._relative_type(data, offset, is_branch)) and reloc.fits
            ]
        return self._only(found, data, "for the distance to a label")

    def _zero_fields(self, data: bytes) -> list[tuple[int, int, int, int]]:
        """Return the fields that hold zero, as `fields_in` does, where instructions differ in size."""
        # Out of their function, the instructions' distances lead nowhere. A reference at every byte hides them.
        zeros = np.zeros(len(data), np.int64)
        everywhere = References(zeros, np.arange(len(data)), zeros + NONE, zeros)
        code = decode(self._target, as_bytes(data), np.zeros(1, np.int64), np.array([len(data)]), everywhere)
        for row in (code.flow == Flow.UNKNOWN).nonzero()[0][:1].tolist():
            what = f"the instruction at byte {code.start[row]} of {data.hex(' ')} is cut short, or unknown"
            raise Refusal(what, "give it whole, with zeros in its field; or give function() the offset, in refs=")
        fields = (field for row in range(len(code.flow)) for field in code.fields_in(row))
        return [field for field in fields if not any(data[field[0] : field[0] + field[2]])]

    def _offsets(self, data: bytes) -> range:
        return range(0, len(data), self.unit)

    def _suits(self, data: bytes, offset: int, kind: Kind) -> bool:
        """Tell whether the instructions from `offset` on are those of a kind, where all have one size."""
        expansions = self._kinds.expansions_of(self._kinds.rule_of_kind[kind])
        return any(self._is_expansion(data, offset, expansion) for expansion in expansions)

    def _is_expansion(self, data: bytes, offset: int, expansion: Expansion) -> bool:
        if pattern := expansion.when:  # the rest of a long sequence may come in later calls
            given = zip(data[offset + pattern.start :], pattern.value, pattern.mask, strict=False)
            if any(byte & mask != value for byte, value, mask in given):
                return False
        return all(self._is_site(data, offset + step.distance, step.type) for step in expansion.steps)

    def _is_site(self, data: bytes, offset: int, reloc: RelocType) -> bool:
        word, site = int.from_bytes(data[offset : offset + self.unit], "little"), self._target.sites().get(reloc.number)
        is_zero = not any(word >> part.to & (1 << part.count) - 1 for part in reloc.field.bits)
        return offset + reloc.field.size <= len(data) and is_zero and (site is None or site.matches(word))

    def _relative_type(self, data: bytes, offset: int, is_branch: bool) -> RelocType | None:
        """Return a relocation that would give the instruction at `offset` its distance to a label."""
        if is_branch:
            calls = (one for one in self._target.references.get(Ref.CALL, ()) if one.when and len(one.steps) == 1)
            return next((one.steps[0].type for one in calls if self._is_expansion(data, offset, one)), None)
        types = (self._target.reloc_by_number[number] for number, site in self._target.sites().items() if site.is_whole)
        relative = (one for one in types if (one.operand, one.base) == (Operand.SYMBOL, Base.PLACE))
        return next((one for one in relative if self._is_site(data, offset, one)), None)

    def _only(self, found: list[_Found], data: bytes, purpose: str) -> _Found:
        if len(found) == 1:
            return found[0]
        text = data.hex(" ", self.unit)
        if found:
            raise Refusal(f"{text} has {len(found)} fields {purpose}", "emit the instruction that is meant on its own")
        hint = "give the whole instruction, with zeros in that field"
        hint += "; give adrp and the next one together" if self.unit > 1 else ""
        raise Refusal(f"{text} has no zero field {purpose}", hint)


@lru_cache(maxsize=8)
def field_finder_of(target: Target) -> FieldFinder:
    """Return a target's finder."""
    return FieldFinder(target)

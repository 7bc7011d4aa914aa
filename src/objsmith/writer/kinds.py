"""A target's kinds of reference as tables, and their expansion into relocations."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, expand_ranges, owners, where
from objsmith.columns.buffers import as_bytes
from objsmith.targets.model import Expansion, Ref, Step, Target
from objsmith.targets.relocations import Base, Operand, Pattern, RelocType
from objsmith.writer.arguments import Refusal, shown

Kind = Ref | str | int  # a Ref, or a relocation's ABI name or number

_ADDEND_LIMIT = 1 << 63
_SLOTS = {
    Operand.GOT_SLOT,
    Operand.TP_OFFSET_SLOT,
    Operand.TLS_INDEX_SLOT,
    Operand.TLS_MODULE_SLOT,
    Operand.TLS_DESCRIPTOR_SLOT,
}
_THREAD_LOCAL = {*_SLOTS - {Operand.GOT_SLOT}, Operand.TP_OFFSET, Operand.DTP_OFFSET}
_ADDRESSES = {Operand.SYMBOL, Operand.CALLEE, Operand.GOT_SLOT}
_THROUGH_POINTER = (Ref.GOT, Ref.GOT_IMM8, Ref.GOT_IMM32)
_IN_DATA = (Ref.POINTER, Ref.RELATIVE)


class Rule(NamedTuple):
    """What a reference of one kind must satisfy."""

    code: int  # stands for the kind in columns: the number of its first expansion
    reach: int  # how many bytes from its offset it changes
    misaligned: int  # the bits that its offset must not have
    lowest_addend: int
    highest_addend: int
    is_strict: bool  # whether it is refused unless the code matches a pattern
    is_absolute: bool  # whether the loader must fill it in
    is_thread_local: bool
    is_address: bool  # whether it wants the one address that a thread-local does not have
    kind: Ref | str
    patterns: tuple[Pattern, ...]  # of its expansions in order; a last one that takes any code has none


class Surroundings(NamedTuple):
    """Where some references lie in a buffer, and the function or section that each lies in."""

    data: Bytes
    offset: Ints
    low: Ints
    high: Ints


class Kinds:
    """Every kind of reference that one target has. Get them from `kinds_of`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.rule_of_kind: dict[Kind, Rule] = {}
        self.rule_of_code: list[Rule] = []
        self._expansions: list[Expansion] = []
        for ref, expansions in target.references.items():
            self.rule_of_kind[ref] = self._add(expansions, ref, ref not in _IN_DATA)
        for reloc in target.relocations:
            if reloc.operand != Operand.LOADER_ONLY:
                step = Step(reloc, bias=-target.stored_bias.get(reloc.number, 0))
                rule = self._add((Expansion((step,)),), reloc.name, _is_in_instruction(reloc))
                self.rule_of_kind[reloc.name] = self.rule_of_kind[reloc.number] = rule
        # All that the check of a common reference needs.
        self.plain = {kind: rule[:3] for kind, rule in self.rule_of_kind.items() if not rule.is_strict}
        # By code.
        self.reach, self.misaligned, self.lowest_addend, self.highest_addend, *flags = np.array(
            [rule[1:9] for rule in self.rule_of_code], np.int64
        ).T.copy()
        self.is_strict, _, self.is_thread_local, self.is_address = (flag != 0 for flag in flags)
        self.number, self.own_field = np.array(
            [self._number_and_own_field(rule.kind) for rule in self.rule_of_code]
        ).T.copy()
        self.is_through_pointer = np.array([rule.kind in _THROUGH_POINTER for rule in self.rule_of_code])
        self._step_count = np.array([len(expansion.steps) for expansion in self._expansions], np.int64)
        self._first_step = bounds_of(self._step_count)
        steps = [step for expansion in self._expansions for step in expansion.steps]
        self._type = np.array([step.type.number for step in steps], np.int32)
        self._distance = np.array([step.distance for step in steps], np.int64)
        self._bias = np.array([step.bias for step in steps], np.int64)

    def rule(self, kind: Any) -> Rule:
        """Return the rule for a kind that a caller gave."""
        if isinstance(kind, int | str | np.integer) and kind in self.rule_of_kind:
            return self.rule_of_kind[kind]  # type: ignore[index]
        target = self.target
        if isinstance(kind, Ref):
            raise Refusal(f"{target.name} has no {kind!r}", f"it has {', '.join(map(repr, target.references))}")
        if isinstance(kind, str) and kind in target.reloc_by_name:
            raise Refusal(f"{kind} is for the dynamic loader, and has no place in an object", "use Ref.POINTER")
        raise Refusal(
            f"{shown(kind)} is no kind of reference on {target.name}",
            f"give a Ref, or an ABI name such as {target.unwinding.pointer_type.name!r}",
        )

    def codes_of(self, kinds: Ints) -> Ints:
        """Return the code for each Ref or relocation number in a column; NONE for any other number."""
        numbers = [kind for kind in self.rule_of_kind if not isinstance(kind, str)]
        below = min(numbers) - 1
        code_of_number = np.full(max(numbers) - below + 2, NONE)
        code_of_number[np.array(numbers) - below] = [self.rule_of_kind[kind].code for kind in numbers]
        return code_of_number.take(kinds - below, mode="clip")

    def expansions_of(self, rule: Rule) -> list[Expansion]:
        """Return the ways in which a kind can become relocations."""
        return self._expansions[rule.code : rule.code + len(rule.patterns) + (not rule.is_strict)]

    def distance_of(self, code: int, relocation_type: int) -> int:
        """Return how far from a reference's offset its relocation of some type lies."""
        steps = (step for expansion in self.expansions_of(self.rule_of_code[code]) for step in expansion.steps)
        return next(step.distance for step in steps if step.type.number == relocation_type)

    def present(self, codes: Ints) -> list[Rule]:
        """Return the rules that occur in a column of codes."""
        return [self.rule_of_code[code] for code in where(np.bincount(codes)).tolist()]

    def check_code(self, rule: Rule, contents: bytes, offset: int) -> None:
        """Refuse a strict reference whose instructions are not the ones that linkers expect."""
        around = Surroundings(as_bytes(contents), *np.array([[offset], [0], [len(contents)]]))
        if self.mismatches(rule, around)[0]:
            first = rule.patterns[0]
            start = offset + first.start
            found = contents[max(start, 0) : start + len(first.value)].hex(" ")
            wanted = " or ".join(map(_spelled, rule.patterns))
            raise Refusal(
                f"linkers rewrite its instructions, which must be {wanted}, not {found}",
                "emit the ABI's sequence, or name each relocation by its ABI name",
            )

    def mismatches(self, rule: Rule, around: Surroundings) -> Mask:
        """Flag the references that match none of their kind's patterns."""
        return _choose(rule, around) >= len(rule.patterns)

    def expand(
        self, present: list[Rule], code: Ints, surroundings: Callable[[Ints], Surroundings]
    ) -> tuple[Ints | slice, Ints, Ints | int, Ints]:
        """Return for each relocation its reference, type, distance and bias."""
        expansion = code
        for rule in present:
            if len(rule.patterns) > rule.is_strict:
                rows = where(code == rule.code)
                expansion = code.copy() if expansion is code else expansion
                expansion[rows] = _choose(rule, surroundings(rows)) + rule.code
        step = self._first_step.take(expansion)
        if all(self._is_single(rule) for rule in present):
            return slice(None), self._type.take(step), 0, self._bias.take(step)
        counts = self._step_count.take(expansion)
        step = expand_ranges(step, counts)
        return owners(counts), self._type.take(step), self._distance.take(step), self._bias.take(step)

    def _number_and_own_field(self, kind: Ref | str) -> tuple[int, int]:
        """Return a kind as a Ref or a type's number, and what its addend falls short of the distance from the target.

        On x86-64, the addend that goes with an ABI name already allows for counting from the field's end.
        """
        if isinstance(kind, Ref):
            return kind, 0
        target, reloc = self.target, self.target.reloc_by_name[kind]
        counts_from_end = reloc.base == Base.PLACE and target.instruction_align == 1
        return reloc.number, reloc.field.size * counts_from_end - target.stored_bias.get(reloc.number, 0)

    def _is_single(self, rule: Rule) -> bool:
        return all(len(one.steps) == 1 and not one.steps[0].distance for one in self.expansions_of(rule))

    def _add(self, expansions: tuple[Expansion, ...], kind: Ref | str, is_code: bool) -> Rule:
        steps = [step for expansion in expansions for step in expansion.steps]
        first, biases = steps[0].type, [0, *(step.bias for step in steps)]
        # An addend would move to the next slot, not to the next byte of the target.
        takes_addend = not (isinstance(kind, Ref) and (first.operand in _SLOTS or kind in _THROUGH_POINTER))
        rule = Rule(
            code=len(self._expansions),
            reach=max(step.distance + step.type.field.size for step in steps),
            misaligned=(self.target.instruction_align - 1) * is_code,
            lowest_addend=(-_ADDEND_LIMIT - min(biases)) * takes_addend,
            highest_addend=(_ADDEND_LIMIT - 1 - max(biases)) * takes_addend,
            is_strict=expansions[-1].when is not None,
            is_absolute=first.operand == Operand.SYMBOL and first.base == Base.ZERO,
            is_thread_local=first.operand in _THREAD_LOCAL or kind is Ref.TLS_OFFSET,
            is_address=first.operand in _ADDRESSES,
            kind=kind,
            patterns=tuple(expansion.when for expansion in expansions if expansion.when),
        )
        self._expansions += expansions
        self.rule_of_code += [rule] * len(expansions)
        return rule


@lru_cache(maxsize=8)
def kinds_of(target: Target) -> Kinds:
    """Return a target's kinds."""
    return Kinds(target)


def _choose(rule: Rule, around: Surroundings) -> Ints:
    """Return the first pattern that each reference matches, or the number of patterns."""
    data, offset, low, high = around
    choice = np.zeros(len(offset), np.int64)
    rows = np.arange(len(offset))
    for pattern in rule.patterns:
        missed = where(~pattern.matches(data, offset, low, high))
        if not len(missed):
            break
        rows, offset, low, high = rows[missed], offset[missed], low[missed], high[missed]
        choice[rows] += 1
    return choice


def _is_in_instruction(reloc: RelocType) -> bool:
    return bool(reloc.field.bits) or (not reloc.field.size and reloc.operand != Operand.NONE)


def _spelled(pattern: Pattern) -> str:
    pairs = zip(pattern.value, pattern.mask, strict=True)
    return " ".join(f"{value:02x}" if mask else ".." for value, mask in pairs)

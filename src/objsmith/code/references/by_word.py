"""Check references by their instructions' fixed bits, where all instructions have one size, as on AArch64."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from objsmith.code.references.patches import Fault, Relocations, patches_of
from objsmith.columns.arrays import NONE, Bytes, Ints, where
from objsmith.targets.model import Target
from objsmith.targets.references import REGISTER_MASK, Ref, Step

_USUAL_KINDS = (Ref.CALL, Ref.ADDRESS, Ref.GOT)
_NEARBY = (-1, 1, -2, 2, -3, 3)  # in instructions
_SIZED_ACCESS = re.compile(r"an? \d+-bit load")
_NARROW_ADD, _ADD_MASK = 0x11000000, 0xFFC00000  # add of an immediate to a 32-bit register
BASE_SHIFT = 5  # of the register that an AArch64 instruction counts from; that of its result is 0


class WordRules:
    """The instructions that each of a target's relocations can patch, as columns by type."""

    def __init__(self, target: Target) -> None:
        self.target, self.sites = target, target.sites()
        self._field_mask = patches_of(target).field_mask
        count = len(self._field_mask)
        # Each site has two forms of instruction, or one twice.
        self.site_value, self.site_mask = np.zeros((2, 2, count), np.int64)
        self.page_register = np.full(count, NONE)
        for number, site in self.sites.items():
            self.site_value[:, number], self.site_mask[:, number] = zip(site.forms[0], site.forms[-1], strict=True)
            if site.page_register:
                self.page_register[number] = site.page_register.to

    def wrong_instructions(self, data: Bytes, relocations: Relocations, words: Ints) -> Iterator[Fault]:
        """Yield the relocations that are on another instruction than theirs. `words` are the 8 bytes at each."""
        types, sites = relocations.type, self.sites
        misses = words & self.site_mask.take(types, axis=1) != self.site_value.take(types, axis=1)
        rows = where(misses[0] & misses[1])
        for row in rows[np.diff(rows, prepend=-2) > 1].tolist() if len(rows) else ():  # one for each reference
            word, site = int(words[row]) & 0xFFFFFFFF, sites[types[row]]
            found = next((f" ({one.name})" for one in sites.values() if one.matches(word)), "")
            what = f"the instruction at offset {relocations.offset[row]} is {word:08x}{found}, and must be {site.name}"
            yield Fault(row, what, self._instruction_hint(data, relocations, row))

    def wrong_registers(self, relocations: Relocations, words: Ints) -> Iterator[Fault]:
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
        for pair in where(second & _ADD_MASK == _NARROW_ADD).tolist():
            what = f"{second[pair]:08x} adds in 32 bits, which cuts off the top of the address"
            yield Fault(int(pages[pair]), what, f"add in 64 bits: {second[pair] | 1 << 31:08x}")
        for row in pages[relocations.kind[pages] <= Ref.TLS_INITIAL_EXEC].tolist():
            if rule := _unmet_register_rule(relocations.kind[row], words[row : row + 4].tolist()):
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
            return self.sites[step.type.number].matches(word) and not word & self._field_mask[step.type.number]

        return any(all(map(is_empty_site, sequence)) for sequence in self._sequences(kind))


@lru_cache(maxsize=8)
def word_rules_of(target: Target) -> WordRules:
    """Return a target's rules."""
    return WordRules(target)


def _unmet_register_rule(kind: int, words: Sequence[int]) -> str:
    """Return what an AArch64 sequence for a thread-local lacks, if anything. Linkers rewrite it without looking."""
    result = [word & REGISTER_MASK for word in words]
    base = [word >> BASE_SHIFT & REGISTER_MASK for word in words]
    if kind == Ref.TLS_INITIAL_EXEC and result[1] != result[0]:
        return "ldr must load the register that adrp sets"
    if kind in (Ref.TLS_GENERAL_DYNAMIC, Ref.TLS_LOCAL_DYNAMIC) and result[1]:
        return "add must set x0"
    if kind == Ref.TLS_DESCRIPTOR and (result[2], base[2], base[3]) != (0, result[0], result[1]):
        return "add must set x0 from the register that adrp sets, and blr must call the one that ldr loads"
    return ""

"""Run each check of the references that were given."""

from collections.abc import Iterator

from objsmith.code.decoding import Instructions
from objsmith.code.references.by_field import field_rules_of
from objsmith.code.references.by_word import word_rules_of
from objsmith.code.references.patches import Fault, Relocations, patches_of
from objsmith.columns.arrays import Bytes, Ints
from objsmith.columns.buffers import at_every_byte
from objsmith.targets.model import Target


def wrong_references(
    target: Target, data: Bytes, relocations: Relocations, code: Instructions | None, in_code: Ints | None
) -> Iterator[Fault]:
    """Yield the faults, the likeliest causes first. `data` has 8 more bytes after its last field.

    `in_code` are the rows that `code` was given as its references; None stands for all.
    """
    words = at_every_byte(data, "<i8")[relocations.position]
    if target.sites():
        by_word = word_rules_of(target)
        yield from by_word.wrong_instructions(data, relocations, words)
        yield from by_word.wrong_registers(relocations, words)
    elif code is not None and len(code.reference_position):
        by_field = field_rules_of(target)
        yield from by_field.wrong_fields(relocations, code, in_code)
        yield from by_field.misused_slots(relocations, code, in_code)
    patches = patches_of(target)
    yield from patches.overlaps(relocations)
    yield from patches.filled_fields(data, relocations, words)

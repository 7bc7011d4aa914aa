"""Give all input sections of one output section the same permissions."""

from functools import reduce
from operator import or_

import numpy as np

from objsmith.columns.arrays import Ints, Mask, distinct
from objsmith.elf import constants as elf
from objsmith.frozen import replace
from objsmith.linker.model.layout import WRITABLE
from objsmith.linker.model.layout_rules import PLACEMENT_FLAGS, is_c_identifier
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Batch, Objects, Span

_FLAG_BITS = PLACEMENT_FLAGS.bit_length()
_WRITABLE_CODE = elf.SHF_WRITE | elf.SHF_EXECINSTR


def unify_flags(objects: Objects, is_kept: Mask, options: LinkOptions) -> Ints | None:
    """Return the sections' flags with the union that each output section needs, or None if they have it already.

    This comes before anything that asks whether a section is loaded or writable. Thread-local sections stay apart
    from others of their name. So does code from writable data, unless the section must be in one piece.
    """
    if options.kind == "relocatable":
        return None
    sections = objects.sections
    sort = sections.stem.astype(np.int64) << _FLAG_BITS | sections.flags & PLACEMENT_FLAGS
    sorts_of_output: dict[tuple[bytes, int], list[int]] = {}
    for number in distinct(sort[is_kept]).tolist():
        name = options.layout.output_of(objects.stems[number >> _FLAG_BITS])[0]
        sorts_of_output.setdefault((name, number & elf.SHF_TLS), []).append(number)
    flags = None
    for (name, _), sorts in sorts_of_output.items():
        is_array = options.layout.rule_of(name).array_type != 0
        union = reduce(or_, sorts, WRITABLE * is_array) & PLACEMENT_FLAGS
        is_split = union & _WRITABLE_CODE == _WRITABLE_CODE and not is_array and not is_c_identifier(name)
        for number in sorts:
            withheld = (elf.SHF_WRITE if number & elf.SHF_EXECINSTR else elf.SHF_EXECINSTR) * is_split
            if added := union & ~withheld & ~number:
                flags = sections.flags.copy() if flags is None else flags
                flags[(sort == number) & is_kept] |= added
    return flags


def with_flags(
    objects: Objects, batches: list[Batch], spans: list[Span], flags: Ints | None
) -> tuple[Objects, list[Batch]]:
    """Return the tables with new section flags, if there are any."""
    if flags is None:
        return objects, batches

    def changed(tables: Objects, rows: slice) -> Objects:
        return replace(tables, sections=replace(tables.sections, flags=flags[rows]))

    pairs = zip(batches, spans, strict=True)
    return changed(objects, slice(None)), [replace(b, objects=changed(b.objects, span.sections)) for b, span in pairs]

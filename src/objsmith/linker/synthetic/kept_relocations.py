"""--emit-relocs: plan a `.rela` section for each output section that had relocations applied."""

from collections.abc import Iterator

import numpy as np

from objsmith.columns.arrays import NONE, Ints, owners
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA
from objsmith.linker.layout.outputs import OutputKey, Outputs, output_key
from objsmith.linker.model.parts import Part
from objsmith.linker.relocs.scan import Fixups
from objsmith.linker.stages.results import Analysed, Resolved, Unit


def plan_kept_relocations(
    link: Resolved, analysed: Analysed, outputs: Outputs, parts: list[Part], stand_ins: list[tuple[Ints, str]]
) -> tuple[list[OutputKey], list[Part]]:
    """Return the outputs that get a section symbol, and the relocation sections."""
    keys, home = homes(link, outputs, parts, stand_ins)
    counts = np.zeros(len(keys), np.int64)
    for unit in analysed.units:
        home_of_holder = holder_homes(unit, home)
        holders = [
            *(fixups.holder for fixups in kept_fixups(link, unit)),
            len(home[unit.span.sections]) + unit.live_frames.fdes,
        ]
        counts += np.bincount(home_of_holder[np.concatenate(holders)], minlength=len(keys))
    return keys, [
        Part(
            part_key(number),
            b".rela" + key[0],
            elf.SHT_RELA,
            elf.SHF_INFO_LINK,
            8,
            count * RELA.itemsize,
            RELA.itemsize,
            ".symtab",
            key,
        )
        for number, (key, count) in enumerate(zip(keys, counts.tolist(), strict=True))
        if count
    ]


def part_key(home: int) -> str:
    """Name the relocation section of an output."""
    return f"relocations {home}"


def homes(
    link: Resolved, outputs: Outputs, parts: list[Part], stand_ins: list[tuple[Ints, str]]
) -> tuple[list[OutputKey], Ints]:
    """Number the outputs that stand for input sections. Return their keys, and each input section's number or NONE."""
    number_of_key = {output_key(output.name, output.flags): number for number, output in enumerate(outputs.sections)}
    home = np.full(len(link.objects.sections.file), NONE)
    home[outputs.members] = owners(np.diff(outputs.bounds))
    key_of_part = {part.key: output_key(part.section, part.flags) for part in parts}
    for rows, key in stand_ins:
        home[rows] = number_of_key.setdefault(key_of_part[key], len(number_of_key))
    return list(number_of_key), home


def holder_homes(unit: Unit, home: Ints) -> Ints:
    """Return the output of each of a batch's sections and unwind records."""
    own = home[unit.span.sections]
    return np.concatenate([own, own[unit.frames.section]])


def kept_fixups(link: Resolved, unit: Unit) -> Iterator[Fixups]:
    """Yield the relocations, as relaxation left them, that the ABI has a number for."""
    return (fixups for fixups in unit.scanned.fixups if link.kinds.types[fixups.kind].number >= 0)

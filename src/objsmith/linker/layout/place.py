"""Give every output section, input section and part its address and file offset."""

from collections.abc import Iterable

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import Ints
from objsmith.elf import constants as elf
from objsmith.elf.records import Segment
from objsmith.frozen import Frozen
from objsmith.linker.layout.outputs import OutputKey, Outputs, output_key
from objsmith.linker.layout.sections import (
    OutputSection,
    Packed,
    arrange,
)
from objsmith.linker.layout.segments import place_segments
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.parts import Part, whole_section
from objsmith.linker.model.tables import Table
from objsmith.targets.linking import Linking


class Spot(Frozen):
    """Where a part went."""

    section: OutputSection
    address: int
    offset: int
    size: int


class Layout(Table):
    """Where everything is."""

    sections: list[OutputSection]  # empty ones too; they have a place but no header
    segments: list[Segment]
    parts: dict[str, Spot]
    landmarks: dict[str, int]  # the addresses that `Builtin.landmark` names
    thread_pointer: int  # as an address relative to the thread-local image
    headers_offset: int  # of the section headers, which end the file
    # By input section; 0 for one that is not in the output.
    address: Ints
    offset: Ints
    index: Ints

    def named(self, name: bytes) -> OutputSection | None:
        """Return the first output section with a name."""
        return next((section for section in self.sections if section.name == name), None)

    def by_key(self) -> dict[OutputKey, OutputSection]:
        """Return the output sections by their keys."""
        return {output_key(section.name, section.flags): section for section in reversed(self.sections)}


def place(
    outputs: Outputs,
    packed: Packed,
    parts: list[Part],
    stand_ins: Iterable[tuple[Ints, str]],
    section_count: int,
    options: LinkOptions,
    linking: Linking,
) -> Layout:
    """Lay out the file. Each of `stand_ins` is some input sections that a part replaces, and its key."""
    sections = arrange(outputs, packed, parts, options, linking.large_flag)
    loaded = [section for section in sections if section.flags & elf.SHF_ALLOC]
    thread_local = [section for section in loaded if section.flags & elf.SHF_TLS]
    if thread_local:
        thread_local[0].align = max(section.align for section in thread_local)
    segments = place_segments(loaded, options, linking)
    _add_names(sections)
    offset = max(segment.offset + segment.file_size for segment in segments if segment.type == elf.PT_LOAD)
    for section in sections[len(loaded) :]:
        section.offset = align_up(offset, section.align)
        offset = section.offset + section.size

    spots = {
        part.key: Spot(section, section.address + start, section.offset + start, part.size)
        for section in sections
        for part, start in section.parts
    }
    holders = sorted(
        (section for section in sections if section.number is not None),
        key=lambda section: section.number or 0,
    )
    bases = np.array([(section.address, section.offset, section.index) for section in holders], np.int64).reshape(-1, 3)
    counts = outputs.bounds[1:] - outputs.bounds[:-1]
    address, file_offset, index = np.zeros((3, section_count), np.int64)
    address[outputs.members] = bases[:, 0].repeat(counts) + packed.offset
    file_offset[outputs.members] = bases[:, 1].repeat(counts) + packed.offset
    index[outputs.members] = bases[:, 2].repeat(counts)
    for rows, key in stand_ins:
        address[rows], index[rows] = spots[key].address, spots[key].section.index

    tls = next((segment for segment in segments if segment.type == elf.PT_TLS), Segment(0, 0, 0, 0, 0, 0, 0, 1))
    landmarks = {**_landmarks(loaded, segments), "got": spots[linking.got_base].address, "tls": tls.address}
    gap = -align_up(tls.memory_size, tls.align) if linking.tls_gap is None else align_up(linking.tls_gap, tls.align)
    headers_offset = align_up(offset, 8)
    return Layout(sections, segments, spots, landmarks, tls.address - gap, headers_offset, address, file_offset, index)


def section_names(sections: list[OutputSection]) -> bytes:
    """Return the .shstrtab that follows some sections."""
    return b"\0".join([b"", *(section.name for section in sections if section.has_header), b".shstrtab", b""])


def _add_names(sections: list[OutputSection]) -> None:
    """Append .shstrtab and number the sections. An empty one takes the number of the one before it."""
    names = section_names(sections)
    sections.append(OutputSection(b".shstrtab", elf.SHT_STRTAB, 0, 1))
    sections[-1].append(whole_section(".shstrtab", elf.SHT_STRTAB, 0, 1, names))
    count = 0
    for section in sections:
        count += section.has_header
        section.index = max(count, 1)


def _landmarks(loaded: list[OutputSection], segments: list[Segment]) -> dict[str, int]:
    start = next(segment.address for segment in segments if segment.type == elf.PT_LOAD and segment.offset == 0)
    present = [section for section in loaded if section.takes_addresses]
    end = max((section.end for section in present), default=start)
    end_of_data = max((section.end for section in present if section.has_bytes), default=start)
    bss = next((section.address for section in present if section.name == b".bss"), end)
    return {
        "start": start,
        "end of code": max((section.end for section in present if section.flags & elf.SHF_EXECINSTR), default=start),
        "end of data": min(end_of_data, bss),
        "bss": bss,
        "end": end,
    }

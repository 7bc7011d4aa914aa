"""Give output sections their addresses and file offsets, and group them into segments."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from objsmith.binary import align_up, decode_name
from objsmith.columns.arrays import Ints
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER
from objsmith.errors import Diagnostic, LinkError, UsageError, printable
from objsmith.frozen import Frozen
from objsmith.linker.layout.sections import (
    ADDRESS_LIMIT,
    OutputSection,
    Packed,
    arrange,
    too_large,
)
from objsmith.linker.options import LinkOptions
from objsmith.linker.parts import Part, whole_section
from objsmith.linker.passes.outputs import OutputKey, Outputs, output_key
from objsmith.linker.tables import Table
from objsmith.targets.linking import Linking

_LOWEST_ADDRESS = 0x10000  # Linux maps nothing below it by default
_SEGMENT_OF_SECTION = {
    b".interp": elf.PT_INTERP,
    b".dynamic": elf.PT_DYNAMIC,
    b".note.gnu.property": elf.PT_GNU_PROPERTY,
    b".eh_frame_hdr": elf.PT_GNU_EH_FRAME,
}


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    align: int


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


class _Load:
    """The sections of one PT_LOAD."""

    def __init__(self, flags: int, sections: list[OutputSection], start: int | None = None) -> None:
        self.flags, self.sections, self.start = flags, sections, start
        self.last: OutputSection | None = None  # of those that take addresses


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
    segments = _Placer(loaded, options, linking).place()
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


def _add_names(sections: list[OutputSection]) -> None:
    """Append .shstrtab and number the sections. An empty one takes the number of the one before it."""
    names = b"\0".join([b"", *(section.name for section in sections if section.has_header), b".shstrtab", b""])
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


class _Placer:
    """Places the sections that are loaded."""

    def __init__(self, sections: list[OutputSection], options: LinkOptions, linking: Linking) -> None:
        self.sections, self.options, self.linking = sections, options, linking
        self.page = options.max_page_size or max(linking.page_size, options.common_page_size or 0)
        self.is_code_apart = linking.separate_code if options.separate_code is None else options.separate_code
        self.loads = self._group()
        protected = ([item for item in load.sections if item.is_relro and item.takes_addresses] for load in self.loads)
        self.relro = next(filter(None, protected), [])
        self.relro_page = options.common_page_size or self.page
        self.views = self._other_segments()
        self.has_interpreter = any(kind == elf.PT_INTERP for kind, _ in self.views)
        self.table_size = PROGRAM_HEADER.itemsize * (len(self.loads) + len(self.views) + self.has_interpreter + 1)

    def place(self) -> list[Segment]:
        options = self.options
        base = options.image_base
        if base is None:
            base = self.linking.image_base if options.kind == "program" else 0
        elif base % self.page:
            what = f"the image base {base:#x} is not a multiple of the page size {self.page:#x}"
            raise UsageError(Diagnostic("", what, "choose an aligned address"))
        loads = self._place_from(base)
        if options.image_base is None and any(load.start is not None for load in self.loads):
            loads = self._make_way(loads)
        if clash := self._overlap(loads):
            what = f"the segments at {clash[0].address:#x} and {clash[1].address:#x} overlap or share a page"
            raise LinkError(Diagnostic("", what, "move the sections' start addresses further apart"))
        address = loads[0].address + FILE_HEADER.itemsize
        table = FILE_HEADER.itemsize, address, address, self.table_size, self.table_size
        others = [self._cover(kind, sections) for kind, sections in self.views]
        stack_flags = elf.PF_R | elf.PF_W | elf.PF_X * bool(options.executable_stack)
        return [
            *([Segment(elf.PT_PHDR, elf.PF_R, *table, 8)] if self.has_interpreter else []),
            *(segment for segment in others if segment.type == elf.PT_INTERP),
            *sorted(loads, key=lambda segment: segment.address),
            *(segment for segment in others if segment.type != elf.PT_INTERP),
            Segment(elf.PT_GNU_STACK, stack_flags, 0, 0, 0, 0, options.stack_size, 16),
        ]

    def _permissions(self, flags: int) -> int:
        if flags & elf.SHF_WRITE:
            return elf.PF_R | elf.PF_W
        return elf.PF_R | elf.PF_X * bool(flags & elf.SHF_EXECINSTR or not self.options.read_only_segment)

    def _group(self) -> list[_Load]:
        loads = [_Load(self._permissions(0), [])]
        waiting: list[OutputSection] = []  # sections that take no addresses do not start a segment
        for section in self.sections:
            waiting.append(section)
            flags, last, starts = self._permissions(section.flags), loads[-1].last, self.options.section_starts
            if section.takes_addresses:
                start = starts.get(decode_name(section.name)) if starts else None
                if flags != loads[-1].flags or (last and section.has_bytes > last.has_bytes) or start is not None:
                    loads.append(_Load(flags, [], start))
                loads[-1].last = section
            if flags == loads[-1].flags:
                loads[-1].sections += waiting
                waiting = []
        loads[-1].sections += waiting
        return loads

    def _other_segments(self) -> list[tuple[int, list[OutputSection]]]:
        present = [section for section in self.sections if section.size]
        views = [(_SEGMENT_OF_SECTION[item.name], [item]) for item in present if item.name in _SEGMENT_OF_SECTION]
        previous = None
        for section in present:
            if section.type == elf.SHT_NOTE:
                if (
                    previous
                    and previous.type == elf.SHT_NOTE
                    and previous.align == section.align
                    and not previous.size % section.align
                ):
                    views[-1][1].append(section)
                else:
                    views.append((elf.PT_NOTE, [section]))
            previous = section
        thread_local = [section for section in self.sections if section.flags & elf.SHF_TLS]
        has_tls = any(section.size for section in thread_local)
        return views + [(elf.PT_TLS, thread_local)] * has_tls + [(elf.PT_GNU_RELRO, self.relro)] * bool(self.relro)

    def _place_from(self, base: int) -> list[Segment]:
        segments: list[Segment] = []
        offset = FILE_HEADER.itemsize + self.table_size
        for load in self.loads:
            align = max([self.page, *(section.align for section in load.sections)])
            if not segments:
                start, start_offset = align_up(base, align), 0
            else:
                before = segments[-1]
                if self.is_code_apart and (load.flags | before.flags) & elf.PF_X:
                    offset = align_up(offset, self.page)
                start = align_up(before.address + before.memory_size, self.page) + offset % self.page
                start = self._first_address(load, start) if load.start is None else load.start
                offset = start_offset = offset + (start - offset) % align
            end, file_end = self._place_sections(load, start + offset - start_offset, start_offset - start)
            if (end > ADDRESS_LIMIT and not (self.options.section_starts or self.options.image_base)) or end >= 1 << 63:
                raise too_large()
            offset = max(offset, file_end)
            segments.append(
                Segment(
                    elf.PT_LOAD,
                    load.flags,
                    start_offset,
                    start,
                    start,
                    offset - start_offset,
                    end - start,
                    align,
                )
            )
        return segments

    def _first_address(self, load: _Load, lowest: int) -> int:
        """The loader protects whole pages only, so what it is to protect starts as late as ends it on one."""
        if not self.relro or self.relro[0] not in load.sections:
            return align_up(lowest, load.sections[0].align)
        align = max(section.align for section in load.sections if section.is_relro)
        start = align_up(lowest, align)
        self._place_sections(load, start, 0)
        return start + (-self.relro[-1].end % self.relro_page & -align)

    def _place_sections(self, load: _Load, address: int, to_offset: int) -> tuple[int, int]:
        """Place a segment's sections from `address`. Return where its addresses and its bytes end."""
        file_end, tls_end, is_past_bytes = address + to_offset, address, False
        for section in load.sections:
            is_tls = section.flags & elf.SHF_TLS
            section.address = align_up(max(address, tls_end) if is_tls else address, section.align)
            if (
                load.start is not None
                and section.address != load.start
                and address == load.start
                and section.takes_addresses
            ):
                what = f"{printable(section.name)} cannot start at {load.start:#x}: its alignment is {section.align}"
                raise UsageError(Diagnostic("", what, "choose an aligned address"))
            section.offset = (
                section.address + to_offset if (section.has_bytes and not is_past_bytes) or is_tls else file_end
            )
            if is_tls:
                tls_end = section.end
            if section.takes_addresses or (section.has_header and not is_tls):
                address = align_up(section.end, self.relro_page) if section in self.relro[-1:] else section.end
                file_end = address + to_offset if section.has_bytes and not is_past_bytes else file_end
                is_past_bytes |= not section.has_bytes and section.size > 0
        return address, file_end

    def _make_way(self, loads: list[Segment]) -> list[Segment]:
        """With fixed addresses, the headers go just below .text, or wherever else they are not in the way."""
        fixed = next(number for number, load in enumerate(self.loads) if load.start is not None)
        if ".text" in self.options.section_starts or self._overlap(loads):
            size = loads[fixed - 1].address + loads[fixed - 1].memory_size - loads[0].address
            below = (min(load.address for load in loads[fixed:]) & -self.page) - align_up(size, self.page)
            above = align_up(max(load.address + load.memory_size for load in loads[fixed:]), self.page)
            loads = self._place_from(below if below >= _LOWEST_ADDRESS else above)
        return loads

    def _overlap(self, loads: list[Segment]) -> tuple[Segment, Segment] | None:
        pairs = pairwise(sorted(loads, key=lambda segment: segment.address))
        return next(
            ((low, high) for low, high in pairs if low.address + low.memory_size > high.address & -self.page),
            None,
        )

    def _cover(self, kind: int, sections: list[OutputSection]) -> Segment:
        first = sections[0]
        file_size = max((item.end for item in sections if item.has_bytes), default=first.address) - first.address
        size, align = sections[-1].end - first.address, first.align
        if kind == elf.PT_GNU_RELRO:
            file_size = size = align_up(sections[-1].end, self.relro_page) - first.address
            align = 1
        flags = elf.PF_R | elf.PF_W * (kind == elf.PT_DYNAMIC)
        return Segment(kind, flags, first.offset, first.address, first.address, file_size, size, align)

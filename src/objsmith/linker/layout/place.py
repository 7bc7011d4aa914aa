"""Put the output sections in order, and give them, their input sections and their chunks addresses and offsets."""

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import Ints
from objsmith.elf import constants as elf
from objsmith.elf.records import Segment
from objsmith.linker.layout.segments import SegmentPlacer
from objsmith.linker.model.layout import WRITABLE, Chunk, Layout, Location, Output, Outputs, OutputSection, Replaced
from objsmith.linker.model.layout_rules import ORPHANS, output_key
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.sections.comdat import Kept
from objsmith.linking.size_classes import SECTION_STEP, size_class


def place(
    outputs: Outputs,
    packed: list[OutputSection],
    member_offset: Ints,
    chunks: list[Chunk],
    replaced: Replaced,
    kept: Kept,
    options: LinkOptions,
) -> Layout:
    """Lay out the file: the loaded sections by segment, then the others, then the section headers."""
    linking = options.linking
    sections = sorted(_with_chunks(packed, chunks, options), key=lambda section: _rank(section, options))
    loaded = [section for section in sections if section.flags & elf.SHF_ALLOC]
    if thread_local := [section for section in loaded if section.flags & elf.SHF_TLS]:
        thread_local[0].align = max(section.align for section in thread_local)
    for section in sections if options.incremental else ():
        # Neighbouring notes share a segment, and so do thread-locals, so nothing may come between them.
        if section.size and section.type != elf.SHT_NOTE and not section.flags & elf.SHF_TLS:
            section.slack = size_class(section.size, SECTION_STEP) - section.size
    segments = SegmentPlacer(loaded, options).place()
    _add_names(sections)
    offset = max(segment.offset + segment.file_size for segment in segments if segment.type == elf.PT_LOAD)
    for section in sections[len(loaded) :]:
        section.offset = align_up(offset, section.align)
        offset = section.offset + section.size + section.slack

    locations = {
        chunk.key: Location(chunk, section, section.address + start, section.offset + start, chunk.size)
        for section in sections
        for chunk, start in section.chunks
    }
    bases = np.array([(item.address, item.offset, item.index) for item in packed], np.int64).reshape(-1, 3)
    counts = outputs.bounds[1:] - outputs.bounds[:-1]
    address, file_offset, index = np.zeros((3, len(kept.is_kept)), np.int64)
    address[outputs.members] = bases[:, 0].repeat(counts) + member_offset
    file_offset[outputs.members] = bases[:, 1].repeat(counts) + member_offset
    index[outputs.members] = bases[:, 2].repeat(counts)
    for rows, key in replaced:
        address[rows], index[rows] = locations[key].address, locations[key].section.index
    address[kept.lost_twin] = address[kept.kept_twin]

    tls = next((segment for segment in segments if segment.type == elf.PT_TLS), Segment(0, 0, 0, 0, 0, 0, 0, 1))
    landmarks = {**_landmarks(loaded, segments), "got": locations[linking.got_base].address, "tls": tls.address}
    gap = -align_up(tls.memory_size, tls.align) if linking.tls_gap is None else align_up(linking.tls_gap, tls.align)
    end = align_up(offset, 8)
    return Layout(sections, segments, locations, landmarks, tls.address - gap, end, address, file_offset, index)


def section_names(sections: list[OutputSection]) -> bytes:
    """Return the .shstrtab that follows some sections."""
    return b"\0".join([b"", *(section.name for section in sections if section.has_header), b".shstrtab", b""])


def _with_chunks(sections: list[OutputSection], chunks: list[Chunk], options: LinkOptions) -> list[OutputSection]:
    """Return all output sections, empty ones too. Plain bytes join a section of their name; a table stands alone."""
    by_key: dict[object, OutputSection] = {output_key(section.name, section.flags): section for section in sections}
    for chunk in chunks:
        is_table = chunk.type not in (elf.SHT_PROGBITS, elf.SHT_NOBITS)
        key = chunk.key if is_table else output_key(chunk.section, chunk.flags)
        if key not in by_key:
            rule = options.layout.rule_of(chunk.section)
            by_key[key] = OutputSection(Output(chunk.section, chunk.type, chunk.flags, chunk.align, rule))
            by_key[key].entsize = chunk.entsize
        by_key[key].append(chunk)
    for section in by_key.values():
        is_writable, is_tls = section.flags & WRITABLE == WRITABLE, bool(section.flags & elf.SHF_TLS)
        if is_writable and options.relro:
            section.is_relro = section.rule.is_relro or is_tls or (section.name == b".got.plt" and options.bind_now)
        # The kernel fills only the end of a writable segment with zeros. Anywhere else they must be in the file.
        if not section.has_bytes and not is_tls and (section.is_relro or not is_writable):
            section.type = elf.SHT_PROGBITS
    return list(by_key.values())


def _rank(section: OutputSection, options: LinkOptions) -> tuple[int, ...]:
    """Read-only data, code, thread-locals, RELRO, writable data; the same for large sections; what is not loaded."""
    flags, position = section.flags, options.layout.position[section.rule.name]
    if not flags & elf.SHF_ALLOC:
        return (2, position)
    if flags & elf.SHF_TLS:
        segment = 2
    elif flags & elf.SHF_WRITE:
        segment = 3 if section.is_relro else 4
    else:
        segment = 1 if flags & elf.SHF_EXECINSTR else 0
    # A core dump holds a file's first page, so what identifies the file goes there.
    front = -(1 << 40) if section.name == b".interp" else -section.align if section.type == elf.SHT_NOTE else 0
    return (bool(flags & options.linking.large_flag), segment, not section.has_bytes, front, position)


def _add_names(sections: list[OutputSection]) -> None:
    """Append .shstrtab and number the sections. One without a header takes the number of the one before it."""
    names = section_names(sections)
    sections.append(OutputSection(Output(b".shstrtab", elf.SHT_STRTAB, 0, 1, ORPHANS)))
    sections[-1].append(Chunk.whole(".shstrtab", elf.SHT_STRTAB, 0, 1, names))
    count = 0
    for section in sections:
        count += section.has_header
        section.index = max(count, 1)


def _landmarks(loaded: list[OutputSection], segments: list[Segment]) -> dict[str, int]:
    start = next(segment.address for segment in segments if segment.type == elf.PT_LOAD and segment.offset == 0)
    present = [section for section in loaded if section.takes_addresses]
    end = max((section.end for section in present), default=start)
    end_of_code = max((section.end for section in present if section.flags & elf.SHF_EXECINSTR), default=start)
    end_of_data = max((section.end for section in present if section.has_bytes), default=start)
    bss = next((section.address for section in present if section.name == b".bss"), end)
    data = next((section.address for section in present if section.name == b".data"), bss)
    ends = {"end of code": end_of_code, "end of data": min(end_of_data, bss), "end": end}
    return {"start": start, "data": data, "bss": bss, **ends}

"""Fill the image: input sections with their relocations, the generated chunks, and the headers."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, file_header
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.model.chunks import Contents
from objsmith.linker.model.layout import Layout
from objsmith.linker.model.layout_rules import THUNKS
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.output.destination import MAX_PADDING, Allocate, check_padding
from objsmith.linker.relocs.apply import Applied, Targets, apply_relocations
from objsmith.linker.relocs.scan import ScannedBatch

_WRITTEN_IN_PLACE = (".eh_frame", THUNKS.decode())
_MAX_SEGMENTS = 0xFFFE


def file_size(layout: Layout) -> int:
    """Return the size of the output, which ends with the section headers."""
    return layout.headers_offset + SECTION_HEADER.itemsize * (layout.sections[-1].index + 1)


def blank_image(layout: Layout, batches: list[ScannedBatch], nop: bytes, allocate: Allocate) -> Bytes:
    """Return zeros, but no-ops where the code goes: control falls through the gaps in .init and .fini."""
    size = file_size(layout)
    if size > MAX_PADDING:
        chunks = (chunk for section in layout.sections for chunk, _ in section.chunks)
        filled = sum(chunk.size for chunk in chunks if chunk.type != elf.SHT_NOBITS)
        filled += sum(int(batch.input.objects.sections.size[batch.copied].sum()) for batch in batches)
        check_padding(layout.headers_offset - filled)
    image = allocate(size)
    for section in layout.code_sections():
        words = image[section.offset :][: section.size - section.size % len(nop)].view(f"<u{len(nop)}")
        words[:] = int.from_bytes(nop, "little")
    return image


def copy_and_relocate(image: Bytes, batch: ScannedBatch, targets: Targets, kinds: Kinds) -> Applied:
    """Write one batch. Its bytes are relocated while they are still in the processor's cache."""
    starts = targets.layout.offset[batch.span.sections][batch.copied]
    copy_sections(image, starts, batch.input, batch.inflated, batch.copied)
    return apply_relocations(image, batch, targets, kinds)


def write_chunks(image: Bytes, layout: Layout, contents: Contents) -> None:
    """Write every chunk. `contents` has the bytes of those that depend on addresses."""
    for section in layout.sections:
        for chunk, start in section.chunks:
            if chunk.type != elf.SHT_NOBITS and chunk.key not in _WRITTEN_IN_PLACE:
                data = contents[chunk.key] if chunk.contents is None else chunk.contents
                assert len(data) == chunk.size, f"{chunk.key} was planned with {chunk.size} bytes, but has {len(data)}"
                image[section.offset + start : section.offset + start + chunk.size] = as_bytes(data)


def write_headers(image: Bytes, layout: Layout, entry: int, is_gnu: bool, machine: int, options: LinkOptions) -> None:
    """Write the file header, the program headers and the section headers."""
    if len(layout.segments) > _MAX_SEGMENTS:
        what = f"{len(layout.segments)} segments pass ELF's limit of {_MAX_SEGMENTS}"
        raise LinkError(Diagnostic("", what, "use fewer note sections and fixed addresses"))
    section_of_key = layout.by_key() if options.emit_relocations else {}

    def index(key: int | str | tuple[bytes, int]) -> int:
        if isinstance(key, str):
            return layout.chunks[key].section.index if key in layout.chunks else 0
        return key if isinstance(key, int) else section_of_key[key].index

    rows, name = [], 1
    for item in (section for section in layout.sections if section.has_header):
        chunk = item.chunks[-1][0] if item.chunks else None
        links = (index(chunk.link), index(chunk.info)) if chunk else (0, 0)
        links = links if item.link == NONE else (layout.index.item(item.link), 0)
        extent = item.address % 2**64, item.offset, item.size
        rows.append((name, item.type, item.flags, *extent, *links, item.align, item.entsize))
        name += len(item.name) + 1
    # Linux ignores the addresses of an ET_DYN program, so one that is given an address must not be of that type.
    is_movable = options.kind == "shared" or (options.kind == "pie" and not options.image_base)
    header, null_section = file_header(
        len(rows) + 1,
        len(rows),
        osabi=elf.ELFOSABI_GNU if is_gnu else elf.ELFOSABI_NONE,
        type=elf.ET_DYN if is_movable else elf.ET_EXEC,
        machine=machine,
        entry=entry % 2**64,
        phoff=FILE_HEADER.itemsize,
        phnum=len(layout.segments),
        shoff=layout.headers_offset,
    )
    segments = np.array([tuple(field % 2**64 for field in segment) for segment in layout.segments], PROGRAM_HEADER)
    image.data[: len(header) + segments.nbytes] = header + segments.tobytes()
    image.data[layout.headers_offset :] = null_section + np.array(rows, SECTION_HEADER).tobytes()

"""--compress-debug-sections."""

from copy import copy
from typing import Literal

from objsmith.binary import align_up
from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.compression import compress
from objsmith.linker.layout.place import Layout
from objsmith.linker.output.destination import Allocate
from objsmith.linker.output.headers import file_size


def compress_debug_sections(
    image: Bytes, layout: Layout, method: Literal["zlib", "zstd"], allocate: Allocate
) -> tuple[Bytes, Layout]:
    """Lay out the sections that are not loaded anew, and return the smaller image, still without headers."""
    sections = [section for section in layout.sections if section.flags & elf.SHF_ALLOC]
    end = layout.sections[len(sections)].offset
    pieces = [(0, image[:end])]
    for section in map(copy, layout.sections[len(sections) :]):
        contents = image[section.offset : section.offset + section.size]
        if section.name.startswith(b".debug") and section.size:
            contents = as_bytes(compress(contents.data, section.align, method))
            section.flags, section.align = section.flags | elf.SHF_COMPRESSED, 8
        section.offset, section.size = align_up(end, section.align), len(contents)
        end = section.offset + section.size
        sections.append(section)
        pieces.append((section.offset, contents))
    layout = layout.replace(sections=sections, headers_offset=align_up(end, 8))
    smaller = allocate(file_size(layout))
    for offset, contents in pieces:
        smaller[offset : offset + len(contents)] = contents
    return smaller, layout

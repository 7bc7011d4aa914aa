"""--compress-debug-sections."""

from copy import copy

from objsmith.binary import align_up
from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.compression import Method, compressed
from objsmith.frozen import replace
from objsmith.linker.layout.place import section_names
from objsmith.linker.model.layout import Layout
from objsmith.linker.output.image import file_size
from objsmith.linking.disk.destination import Allocate


def compress_debug_sections(image: Bytes, layout: Layout, method: Method, allocate: Allocate) -> tuple[Bytes, Layout]:
    """Compress the debug sections, move those after them up, and return the smaller image, still without headers."""
    sections = [section for section in layout.sections if section.flags & elf.SHF_ALLOC]
    end = layout.sections[len(sections)].offset
    pieces = [(0, image[:end])]
    for section in map(copy, layout.sections[len(sections) :]):
        contents = image[section.offset : section.offset + section.size]
        if section.name.startswith(b".debug") and section.size:
            section.name, section.flags, section.align, data = compressed(
                section.name, section.flags, section.align, contents.data, method
            )
            contents = as_bytes(data)
        elif section.index == layout.sections[-1].index:
            contents = as_bytes(section_names(sections))
        section.offset, section.size = align_up(end, section.align), len(contents)
        end = section.offset + section.size
        sections.append(section)
        pieces.append((section.offset, contents))
    layout = replace(layout, sections=sections, headers_offset=align_up(end, 8))
    smaller = allocate(file_size(layout))
    for offset, contents in pieces:
        smaller[offset : offset + len(contents)] = contents
    return smaller, layout

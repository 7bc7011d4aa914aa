"""The file header, the program headers and the section headers."""

import numpy as np

from objsmith.columns.arrays import Bytes
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, file_header
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.layout.place import Layout
from objsmith.linker.stages.results import Resolved

_MAX_SEGMENTS = 0xFFFE


def file_size(layout: Layout) -> int:
    """Return the size of the output, which ends with the section headers."""
    return layout.headers_offset + SECTION_HEADER.itemsize * (layout.sections[-1].index + 1)


def write_headers(image: Bytes, layout: Layout, link: Resolved, entry: int, is_gnu: bool) -> None:
    """Write all three."""
    if len(layout.segments) > _MAX_SEGMENTS:
        what = f"{len(layout.segments)} segments pass ELF's limit of {_MAX_SEGMENTS}"
        raise LinkError(Diagnostic("", what, "use fewer note sections and fixed addresses"))
    sections = [section for section in layout.sections if section.has_header]
    section_of_key = layout.by_key() if link.options.emit_relocations else {}

    def index(key: int | str | tuple[bytes, int]) -> int:
        if isinstance(key, str):
            return layout.parts[key].section.index if key in layout.parts else 0
        return key if isinstance(key, int) else section_of_key[key].index

    rows, name = [], 1
    for section in sections:
        part = section.parts[-1][0] if section.parts else None
        links = (index(part.link), index(part.info)) if part else (0, 0)
        rows.append(
            (
                name,
                section.type,
                section.flags,
                section.address % 2**64,
                section.offset,
                section.size,
                *links,
                section.align,
                section.entsize,
            )
        )
        name += len(section.name) + 1
    # Linux ignores the addresses of an ET_DYN program, so one that is given an address must not be of that type.
    is_movable = link.mode.is_shared or (link.mode.is_pic and not link.options.image_base)
    header, null_section = file_header(
        len(sections) + 1,
        len(sections),
        osabi=elf.ELFOSABI_GNU if is_gnu else elf.ELFOSABI_NONE,
        type=elf.ET_DYN if is_movable else elf.ET_EXEC,
        machine=link.target.machine,
        entry=entry % 2**64,
        phoff=FILE_HEADER.itemsize,
        phnum=len(layout.segments),
        shoff=layout.headers_offset,
    )
    front = (
        header
        + np.array([tuple(field % 2**64 for field in segment) for segment in layout.segments], PROGRAM_HEADER).tobytes()
    )
    image.data[: len(front)] = front
    image.data[layout.headers_offset :] = null_section + np.array(rows, SECTION_HEADER).tobytes()

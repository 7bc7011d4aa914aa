"""Refuse the sections and symbols that ELF can describe and COFF cannot."""

from collections.abc import Iterator

from objsmith.coff.constants import MAX_ALIGN
from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON, Section
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.arguments import binding_of, type_of
from objsmith.writer.layout import Layout
from objsmith.writer.sections import MAX_STORED_ZEROS

_MAX_COMMON_ALIGN = 16
_MAX_SECTION_SIZE = (1 << 32) - 1
_SECTION_TYPES = (elf.SHT_NULL, elf.SHT_PROGBITS, elf.SHT_NOBITS, elf.SHT_INIT_ARRAY)


def refuse_unsupported(layout: Layout) -> None:
    """Refuse what COFF has no way to say."""
    refuse_unsupported_sections(layout.sections)
    _refuse(_unsupported_symbols(layout))


def refuse_unsupported_sections(sections: list[Section]) -> None:
    """Refuse the sections that COFF cannot have."""
    _refuse(_unsupported_sections(sections))


def _refuse(faults: Iterator[tuple[str, str, str]]) -> None:
    for place, what, hint in faults:
        raise UsageError(Diagnostic(place, what, hint, code="not-in-coff"))


def _unsupported_sections(sections: list[Section]) -> Iterator[tuple[str, str, str]]:
    for section in sections:
        place = f"section '{section.name}'"
        if section.type not in _SECTION_TYPES:
            what = "COFF has no note, fini_array or preinit_array sections, and no section types of one's own"
            yield place, what, "use constructor() and destructor(), or a section of type progbits"
        if section.align > MAX_ALIGN:
            yield place, f"its alignment is {section.align}, and COFF allows {MAX_ALIGN}", "align it at run time"
        limit = MAX_STORED_ZEROS if section.flags & elf.SHF_TLS else _MAX_SECTION_SIZE
        if section.size > limit:
            yield place, f"it has {section.size} bytes, and COFF allows {limit}", "allocate them at run time"


def _unsupported_symbols(layout: Layout) -> Iterator[tuple[str, str, str]]:
    is_indirect = type_of(layout.attributes) == elf.STT_GNU_IFUNC
    is_unique = binding_of(layout.attributes) == elf.STB_GNU_UNIQUE
    section_of_id = layout.section
    for symbol in where(is_indirect | is_unique | (section_of_id < 0)).tolist():
        place, value, size = f"symbol '{layout.names[symbol]}'", layout.value[symbol], layout.size[symbol]
        if is_indirect[symbol]:
            yield place, "COFF has no indirect functions (IFUNC)", "call through a pointer that a constructor sets"
        if is_unique[symbol]:
            yield place, 'COFF has no binding "unique"', "use comdat=True"
        if section_of_id[symbol] == ABSOLUTE and value >> 32:
            what = f"its value is {value:#x}, and COFF's absolute symbols are unsigned and have 32 bits"
            yield place, what, "use rodata()"
        if section_of_id[symbol] == COMMON and (value > _MAX_COMMON_ALIGN or size > _MAX_SECTION_SIZE):
            what = f"COFF's common symbols have under 4 GiB and are aligned to at most {_MAX_COMMON_ALIGN}"
            yield place, f"it has {size} bytes and alignment {value}; {what}", "use zeros(..., comdat=True)"

"""One view of a COFF object, a Windows program or DLL, or a member of an import library.

Sections are numbered from 1. In an object, an address counts from the start of its section. In an image, it counts
from the image's base (it is an RVA), and goes with section 0.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import constants as coff
from objsmith.coff import identify
from objsmith.coff.image import read_image
from objsmith.coff.import_libraries import read_import_member
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.read import read_objects
from objsmith.coff.tables import Objects
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf.view import Place
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import cached_property
from objsmith.reading.function_table import read_function_table
from objsmith.targets.windows_x86_64 import WINDOWS_X86_64

_JUMP_THROUGH_POINTER, _THUNK_SIZE = b"\xff\x25", 6


class Section(NamedTuple):
    """A section of an object or an image."""

    name: str
    flags: int
    address: int
    offset: int  # in the file
    size: int  # in memory
    stored_size: int
    align: int

    @property
    def is_code(self) -> bool:
        """Whether the section is executable."""
        return bool(self.flags & coff.IMAGE_SCN_MEM_EXECUTE)


class Name(NamedTuple):
    """A name for a place, from a symbol, an export or an import."""

    name: str
    section: int  # the section's number, in an image too
    address: int


class WindowsFile:
    """A file's headers are read at once, and the rest on request."""

    target, machine = WINDOWS_X86_64, WINDOWS_X86_64.machine

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name, self.size = data, name, len(data)
        self.image = read_image(data, name) if identify.is_image(data) else None
        self.imported = read_import_member(data, name) if identify.is_import_member(data) else None
        self.is_object = not self.image and not self.imported
        if self.is_object:
            _ = self.objects

    @cached_property
    def objects(self) -> Objects:
        """The object's tables; of an image, the section names and the symbols, which MinGW's linker leaves in it."""
        return read_objects(
            [] if self.imported else [(self.name, self.image.symbol_table() if self.image else self.data)]
        )

    @cached_property
    def symbol_names(self) -> list[str]:
        """By row of `objects.symbols`."""
        return self.objects.symbol_names(np.arange(len(self.objects.symbols.file))).decoded()

    @cached_property
    def sections(self) -> list[Section]:
        """The sections, the first at index 0."""
        if self.image:
            headers = self.image.sections
            is_long = any(one.name.startswith(b"/") for one in headers)
            names = self._section_names() if is_long else [decode_name(one.name) for one in headers]
            align = self.image.optional["section_align"]
            return [
                Section(name, one.flags, one.address, one.offset, one.size, min(one.stored_size, one.size), align)
                for name, one in zip(names, headers, strict=True)
            ]
        table = self.objects.sections
        stored = table.size * (table.start >= 0)
        columns = table.flags, np.zeros_like(stored), np.maximum(table.start, 0), table.size, stored, table.align
        return [*map(Section, self._section_names(), *(column.tolist() for column in columns))]

    def _section_names(self) -> list[str]:
        names = [*map(decode_name, self.objects.section_names)]
        return [names[number] for number in self.objects.sections.name.tolist()]

    @cached_property
    def records(self) -> list[UnwindRecord]:
        """The entries of the unwind table."""
        return [] if self.imported else read_function_table(self.data, self.name).records

    @cached_property
    def names(self) -> list[Name]:
        """The names of places. Of those at one place, the best comes first."""
        symbols, sections = self.objects.symbols, self.sections
        rows = np.flatnonzero(symbols.section >= 0)
        rows = rows[np.argsort(~symbols.is_global[rows], kind="stable")]
        found = [
            Name(name, index + 1, sections[index].address + value)
            for row, index, value in zip(
                rows.tolist(), symbols.section[rows].tolist(), symbols.value[rows].tolist(), strict=True
            )
            if not (name := self.symbol_names[row]).startswith((".", "$")) and name != sections[index].name
        ]
        if self.image:
            named = []
            # Damage to one of these tables is reported where it is shown, and only costs names here.
            with suppress(FormatError):
                named += [(one.export.name, one.address) for one in self.image.exports()[1] if one.export.name]
            with suppress(FormatError):
                named += [(SLOT_PREFIX + one.source.name, one.slot) for one in self.image.imports() if one.source.name]
            named.append((b"(entry point)", self.image.optional["entry"]))
            number_of = {one.address: number for number, one in enumerate(sections, 1)}
            homes = ((name, self.image.section_at(address), address) for name, address in named)
            found += [
                Name(decode_name(name), number_of[home.address], address) for name, home, address in homes if home
            ]
        return found

    @cached_property
    def _name_of_place(self) -> dict[tuple[int, int], str]:
        return {(one.section * self.is_object, one.address): one.name for one in reversed(self.names)}

    def name_at(self, section: int, address: int) -> str:
        """Return the name of a place, or an empty string. A thunk, `jmp *slot(%rip)`, has its import's name."""
        name = self._name_of_place.get((section, address), "")
        if not name and self.image and self.image.section_at(address):
            code = self.code_at(0, address, _THUNK_SIZE)
            if code.startswith(_JUMP_THROUGH_POINTER):
                slot = address + _THUNK_SIZE + int.from_bytes(code[2:], "little", signed=True)
                return self._name_of_place.get((0, slot), "").removeprefix(SLOT_PREFIX.decode())
        return name

    def section_name(self, number: int) -> str:
        """Return a section's name, or its number in brackets if there is no such section."""
        return self.sections[number - 1].name if 0 < number <= len(self.sections) else f"[{number}]"

    def where(self, number: int) -> str:
        """Name a section for a message."""
        return f"{self.name}:({self.section_name(number)})"

    def named(self, name: str) -> list[int]:
        """Return the sections with a name."""
        return [number for number, section in enumerate(self.sections, 1) if section.name == name]

    def contents(self, number: int) -> bytes:
        """Return the bytes that the file holds for a section."""
        section = self.sections[number - 1]
        return self.data[section.offset : section.offset + section.stored_size]

    def code_at(self, section: int, address: int, size: int) -> bytes:
        """Return up to `size` bytes at a place."""
        if size <= 0:
            return b""
        if self.image:
            return bytes(self.image.stored_from(address, "the code")[:size])
        if not 0 < section <= len(self.sections) or not 0 <= address < self.sections[section - 1].size:
            raise self.error(f"a function at {self.section_name(section)}+{address:#x} lies outside its section")
        home = self.sections[section - 1]
        return self.data[home.offset + address : home.offset + min(address + size, home.stored_size)]

    def code_parts(self) -> list[tuple[int, int, bytes]]:
        """Return the section, address and bytes of each stretch of code."""
        code = ((number, section) for number, section in enumerate(self.sections, 1) if section.is_code)
        return [(number * self.is_object, section.address, self.contents(number)) for number, section in code]

    def relocated_names(self) -> dict[int, list[tuple[int, str]]]:
        """Return, by code section of an object, each relocation's offset and symbol, rising."""
        table, found = self.objects.relocations, dict[int, list[tuple[int, str]]]()
        rows = np.flatnonzero(self.objects.is_code(table.section))
        for index, offset, symbol in sorted(
            zip(*(column[rows].tolist() for column in (table.section, table.offset, table.symbol)), strict=True)
        ):
            found.setdefault(index + 1, []).append((offset, self.symbol_names[symbol]))
        return found

    def pointers(self, number: int) -> dict[int, Place]:
        """Return what each relocated field of an object's section refers to, by offset."""
        table, symbols = self.objects.relocations, self.objects.symbols
        rows = np.flatnonzero(table.section == number - 1)
        symbol = table.symbol[rows]
        places = map(
            Place, (symbols.section[symbol] + 1).tolist(), (symbols.value[symbol] + self.objects.addends(rows)).tolist()
        )
        return dict(zip(table.offset[rows].tolist(), places, strict=True))

    def error(self, what: str) -> FormatError:
        """Return an error about this file."""
        return FormatError(Diagnostic(self.name, what, "the file is damaged: rebuild it"))

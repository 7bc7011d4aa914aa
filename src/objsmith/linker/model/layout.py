"""The output as tables: its sections, and the addresses of everything in them.

They are here, and not in `layout/`, because the generated sections read them too. Addresses are signed, like all
columns: a kernel's, in the upper half of the address space, are negative.
"""

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import NONE, Ints, lookup, where
from objsmith.elf import constants as elf
from objsmith.elf.records import Segment
from objsmith.frozen import Frozen, Table
from objsmith.linker.model.chunks import CODE, Chunk
from objsmith.linker.model.layout_rules import OutputKey, output_key, rule_of
from objsmith.linker.model.tables import ABSOLUTE

ABSOLUTE_INDEX = -1  # stands for SHN_ABS, which could be a real index in a large file
_MERGE_FLAGS = elf.SHF_MERGE | elf.SHF_STRINGS

Replaced = list[tuple[Ints, str]]  # input sections whose contents went into a chunk, and the chunk's key


class Output(Frozen):
    """An output section, as far as its input sections decide."""

    name: bytes
    type: int
    flags: int
    align: int
    has_symbols: bool = False
    link: int = NONE  # with SHF_LINK_ORDER: one of the input sections that it describes


class Outputs(Table):
    """The output sections that hold input sections, in order of first appearance."""

    sections: tuple[Output, ...]
    members: Ints  # input sections, by output and then in their order there
    bounds: Ints  # by output, in `members`
    align: Ints  # by member; the first of each output has the whole output's
    unsorted_runs: Ints | None  # by member: the run of equal rank within which SHF_LINK_ORDER has yet to sort it


class OutputSection:
    """An output section. Layout fills in its place; after that it does not change."""

    def __init__(self, output: Output, size: int = 0, number: int | None = None) -> None:
        self.name, self.type, self.flags, self.align = output.name, output.type, output.flags, output.align
        self.has_symbols, self.link, self.size, self.rule = output.has_symbols, output.link, size, rule_of(output.name)
        self.number = number  # in `Outputs`, if it holds input sections
        self.chunks: list[tuple[Chunk, int]] = []  # each with its offset in the section
        self.entsize = 8 * (output.type in (elf.SHT_PREINIT_ARRAY, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY))
        self.is_relro = False
        self.address = self.offset = self.index = 0
        self.slack = 0  # the room that an incremental link leaves after it
        self.padding = 0  # how much of its size follows its last input section

    @property
    def has_bytes(self) -> bool:
        """Whether it takes room in the file."""
        return self.type != elf.SHT_NOBITS

    @property
    def has_header(self) -> bool:
        """Whether the file shows it. An empty section still has an address."""
        return self.size > 0 or self.has_symbols

    @property
    def takes_addresses(self) -> bool:
        """Whether it takes room in a segment; zero-filled thread-locals exist only in each thread's block."""
        return self.size > 0 and (self.has_bytes or not self.flags & elf.SHF_TLS)

    @property
    def end(self) -> int:
        """The address after its last byte."""
        return self.address + self.size

    def append(self, chunk: Chunk) -> None:
        """Add a chunk at the end. The section keeps an entry size and SHF_MERGE only while all its contents agree."""
        is_first = not self.chunks and self.number is None
        if is_first or self.entsize != chunk.entsize or (self.flags ^ chunk.flags) & _MERGE_FLAGS:
            self.entsize = chunk.entsize * is_first
            self.flags = self.flags & ~_MERGE_FLAGS | chunk.flags & _MERGE_FLAGS * is_first
        self.flags |= chunk.flags & ~_MERGE_FLAGS
        self.type, self.align = combined_type(self.type, chunk.type), max(self.align, chunk.align)
        self.chunks.append((chunk, align_up(self.size, chunk.align)))
        self.size = self.chunks[-1][1] + chunk.size


class Location(Frozen):
    """Where a chunk went."""

    section: OutputSection
    address: int
    offset: int  # in the file
    size: int


class Layout(Table):
    """Where everything is."""

    sections: list[OutputSection]  # empty ones too; they have a place but no header
    segments: list[Segment]
    chunks: dict[str, Location]
    landmarks: dict[str, int]  # the addresses that `Builtin.landmark` names
    thread_pointer: int  # where it would point if the thread-local block were at its address in the image
    headers_offset: int  # of the section headers, which end the file
    # By input section; 0 for one that is not in the output.
    address: Ints
    offset: Ints  # in the file
    index: Ints  # of its output section's header

    def named(self, name: bytes) -> OutputSection | None:
        """Return the first output section with a name."""
        return next((section for section in self.sections if section.name == name), None)

    def by_key(self) -> dict[OutputKey, OutputSection]:
        """Return the output sections by their keys."""
        return {output_key(section.name, section.flags): section for section in reversed(self.sections)}

    def code_sections(self) -> list[OutputSection]:
        """Return the output sections that hold code."""
        return [section for section in self.sections if section.flags & CODE == CODE and section.size]


class SymbolValues(Table):
    """The final values, by symbol row."""

    # What a symbol table shows. Valid for local symbols and for each name's winning definition:
    value: Ints
    size: Ints
    moved: Ints  # the rows, rising, that are in no input section: commons, copies, imports, the linker's own
    moved_index: Ints  # in step: the output section's index, 0 or ABSOLUTE_INDEX
    # What a relocation sees. Valid for every symbol:
    address: Ints
    callee: Ints  # where a call goes, which may be a PLT entry

    def section_indices(self, rows: Ints, section: Ints, layout: Layout) -> Ints:
        """Return the output section index of some symbols, whose input sections are given."""
        index = lookup(layout.index, section, 0)
        index[section == ABSOLUTE] = ABSOLUTE_INDEX
        if len(self.moved):
            is_moved = np.zeros(len(self.value), np.bool_)
            is_moved[self.moved] = True
            items = where(is_moved.take(rows))
            index[items] = self.moved_index[self.moved.searchsorted(rows[items])]
        return index


def combined_type(first: int, second: int) -> int:
    """Return the type of a section that holds sections of two types."""
    return first if first == second else elf.SHT_PROGBITS

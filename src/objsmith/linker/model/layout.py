"""The output as tables: its sections, and the addresses of everything in them.

They are here, and not in `layout/`, because the generated sections read them too. Addresses are signed, like all
columns: a kernel's, in the upper half of the address space, are negative.
"""

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import NONE, Ints
from objsmith.elf import constants as elf
from objsmith.elf.records import Segment
from objsmith.frozen import Frozen, Table
from objsmith.linker.model.chunks import CODE, Chunk
from objsmith.linker.model.layout_rules import OutputKey, Rule, output_key

ABSOLUTE_INDEX = -1  # stands for SHN_ABS, which could be a real index in a large file
_MERGE_FLAGS = elf.SHF_MERGE | elf.SHF_STRINGS

Replaced = list[tuple[Ints, str]]  # input sections whose contents went into a chunk, and the chunk's key


class Output(Frozen):
    """An output section, as far as its input sections decide."""

    name: bytes
    type: int
    flags: int
    align: int
    rule: Rule
    has_symbols: bool = False
    link: int = NONE  # with SHF_LINK_ORDER: one of the input sections that it describes


class Outputs(Table):
    """The output sections that hold input sections, in order of first appearance."""

    sections: tuple[Output, ...]
    members: Ints  # input sections, by output and then in their order there
    bounds: Ints  # by output, in `members`
    align: Ints  # by member
    unsorted_runs: Ints | None  # by member: the run of equal rank within which SHF_LINK_ORDER has yet to sort it


class OutputSection:
    """An output section. Layout fills in its place; after that it does not change."""

    def __init__(self, output: Output, size: int = 0, padding: int = 0) -> None:
        self.name, self.type, self.flags, self.align = output.name, output.type, output.flags, output.align
        self.rule, self.has_symbols, self.link, self.size = output.rule, output.has_symbols, output.link, size
        self.padding = padding  # how much of its size follows its last input section
        self.chunks: list[tuple[Chunk, int]] = []  # each with its offset in the section
        self.entsize = 8 * (output.type in (elf.SHT_PREINIT_ARRAY, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY))
        self.is_relro = False
        self.address = self.offset = self.index = 0
        self.slack = 0  # the room that an incremental link leaves after it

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
        if self.entsize != chunk.entsize or (self.flags ^ chunk.flags) & _MERGE_FLAGS:
            self.entsize, self.flags = 0, self.flags & ~_MERGE_FLAGS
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

    def by_key(self) -> dict[OutputKey, OutputSection]:
        """Return the output sections by their keys."""
        return {output_key(section.name, section.flags): section for section in reversed(self.sections)}

    def code_sections(self) -> list[OutputSection]:
        """Return the output sections that hold code."""
        return [section for section in self.sections if section.flags & CODE == CODE and section.size]

    def file_offsets(self, addresses: Ints) -> Ints:
        """Return where in the file some loaded bytes are."""
        start, offset = np.array(sorted((s.address, s.offset) for s in self.segments if s.type == elf.PT_LOAD)).T
        offsets: Ints = addresses + (offset - start).take(start.searchsorted(addresses, side="right") - 1)
        return offsets


class SymbolValues(Table):
    """The final values, by symbol row."""

    # What a symbol table shows. Valid for local symbols and for each name's winning definition:
    value: Ints
    size: Ints
    index: Ints  # of its output section's header; 0 if it is undefined, or ABSOLUTE_INDEX
    # What a relocation sees. Valid for every symbol:
    address: Ints
    callee: Ints  # where a call goes, which may be a PLT entry


def combined_type(first: int, second: int) -> int:
    """Return the type of a section that holds sections of two types."""
    return first if first == second else elf.SHT_PROGBITS

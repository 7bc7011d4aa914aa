"""Fill the output sections with input sections and generated parts, and put them in order."""

from objsmith.binary import align_up
from objsmith.columns.arrays import Ints
from objsmith.elf import constants as elf
from objsmith.linker.layout.outputs import ARRAY_TYPES, Outputs, combined_type, output_key
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.parts import WRITABLE, Part
from objsmith.linker.model.tables import Table
from objsmith.linking.packing import pack_runs

THUNKS = b".text.thunks"
_MERGE_FLAGS = elf.SHF_MERGE | elf.SHF_STRINGS
_RELRO = (*ARRAY_TYPES, b".ctors", b".dtors", b".jcr", b".data.rel.ro", b".dynamic", b".got", b".bss.rel.ro")
# Within a segment; any other name goes at the `None`.
_ORDER = (
    b".gnu.hash", b".hash", b".dynsym", b".dynstr", b".gnu.version", b".gnu.version_d", b".gnu.version_r",
    b".rela.dyn", b".relr.dyn", b".rela.plt", b".rodata", b".init", b".plt", b".plt.sec", b".text", b".tdata", b".tbss",
    *_RELRO, b".got.plt", b".data", b".bss", None, b".eh_frame_hdr", b".eh_frame", b".gcc_except_table",
    b".fini", THUNKS, b".symtab", b".symtab_shndx", b".strtab",
)  # fmt: skip
_POSITION = {name: position for position, name in enumerate(_ORDER)}


class Packed(Table):
    """The input sections' places within their outputs."""

    offset: Ints  # in step with `Outputs.members`
    size: list[int]  # by output
    island_size: list[int]  # by output: how much of that is a gap after its last member


class OutputSection:
    """An output section. Layout fills in its place; after that it does not change."""

    def __init__(
        self, name: bytes, section_type: int, flags: int, align: int, size: int = 0, number: int | None = None
    ) -> None:
        self.name, self.type, self.flags, self.align, self.size = name, section_type, flags, align, size
        self.number = number  # in `Outputs`, if it holds input sections
        self.parts: list[tuple[Part, int]] = []  # each with its offset
        self.entsize = 8 if section_type in ARRAY_TYPES.values() else 0
        self.is_relro = self.has_symbols = False
        self.address = self.offset = self.index = self.island_size = 0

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

    def append(self, part: Part) -> None:
        """Add a generated part at the end."""
        is_first = not self.parts and self.number is None
        if is_first or self.entsize != part.entsize or (self.flags ^ part.flags) & _MERGE_FLAGS:
            self.entsize = part.entsize * is_first
            self.flags = self.flags & ~_MERGE_FLAGS | part.flags & _MERGE_FLAGS * is_first
        self.flags |= part.flags & ~_MERGE_FLAGS
        self.type, self.align = combined_type(self.type, part.type), max(self.align, part.align)
        self.parts.append((part, align_up(self.size, part.align)))
        self.size = self.parts[-1][1] + part.size


def pack(outputs: Outputs, size_of_section: Ints, anchors: Ints, gaps: Ints) -> Packed:
    """Lay out each output's members, leaving `gaps` after the members at `anchors`."""
    size = size_of_section.take(outputs.members)
    size[anchors] += gaps
    offset, totals = pack_runs(size, outputs.align, outputs.bounds)
    last = outputs.bounds[1:] - 1
    return Packed(offset, totals.tolist(), (size[last] - size_of_section[outputs.members[last]]).tolist())


def arrange(
    outputs: Outputs, packed: Packed, parts: list[Part], options: LinkOptions, large_flag: int
) -> list[OutputSection]:
    """Return all output sections, empty ones too, in the order of their addresses."""
    by_key: dict[object, OutputSection] = {}
    for number, (output, size) in enumerate(zip(outputs.sections, packed.size, strict=True)):
        section = OutputSection(output.name, output.type, output.flags, output.align, size, number)
        section.has_symbols, section.island_size = output.has_symbols, packed.island_size[number]
        by_key[output_key(output.name, output.flags)] = section
    for part in parts:
        is_table = part.type not in (elf.SHT_PROGBITS, elf.SHT_NOBITS)
        key = part.key if is_table else output_key(part.section, part.flags)
        if key not in by_key:
            by_key[key] = OutputSection(part.section, part.type, part.flags, part.align)
        by_key[key].append(part)
    sections = list(by_key.values())
    for section in sections:
        if section.flags & WRITABLE == WRITABLE and options.relro:
            is_bound_now = section.name == b".got.plt" and options.bind_now
            section.is_relro = section.name in _RELRO or is_bound_now or bool(section.flags & elf.SHF_TLS)
        # A loader only clears the end of a writable segment.
        is_cleared = section.flags & elf.SHF_TLS or (section.flags & WRITABLE == WRITABLE and not section.is_relro)
        if not section.has_bytes and not is_cleared:
            section.type = elf.SHT_PROGBITS
    return sorted(sections, key=lambda section: _rank(section, large_flag))


def _rank(section: OutputSection, large_flag: int) -> tuple[int, ...]:
    """Read-only data, code, data that is read-only once relocated, writable data, then large sections."""
    flags = section.flags
    position = _POSITION.get(section.name, _POSITION[None])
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
    return (bool(flags & large_flag), segment, not section.has_bytes, front, position)

"""The parts of a dump for an ELF file."""

from objsmith.dump import structure
from objsmith.dump.functions import Label
from objsmith.dump.linkage import Linkage
from objsmith.dump.parts import Parts, Request
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts, Table
from objsmith.dwarf.frame_reader import Dialects, Record, read_records
from objsmith.dwarf.line_reader import LineRow, read_lines
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER
from objsmith.elf.view import File
from objsmith.errors import Diagnostic
from objsmith.frozen import cached_property


class ElfParts(Parts):
    """An ELF object, program or library."""

    FOREIGN_PARTS = ("directories", "imports", "exports", "directives")
    _file: File

    def __init__(
        self, file: File, request: Request, errors: list[Diagnostic], linkage: Linkage, dialects: Dialects
    ) -> None:
        super().__init__(file, request, errors)
        self._linkage, self._dialects = linkage, dialects

    @cached_property
    def labels(self) -> list[Label]:
        file, symbols, shown = self._file, self._file.view.symbols, self._linkage.symbol_names
        limits = {
            index: section.size + (0 if file.is_object else section.address)
            for index, section in enumerate(file.sections)
            if section.flags & elf.SHF_EXECINSTR
        }
        return [
            Label(*file.place_of(row), symbols.size[row], limits[symbols.section[row]], symbols.name[row], shown[row])
            for row in dict.fromkeys([*file.symbol_at.values(), *file.named_symbols()])
            if symbols.section[row] in limits
        ]

    @cached_property
    def records(self) -> list[Record]:
        return read_records(self._file, self._dialects)

    @cached_property
    def _lines(self) -> list[LineRow]:
        return read_lines(self._file)

    def count_sizes(self, sizes: Sizes) -> None:
        file, symbols, shown = self._file, self._file.view.symbols, self._linkage.symbol_names
        headers = FILE_HEADER.itemsize + SECTION_HEADER.itemsize * len(file.sections)
        headers += PROGRAM_HEADER.itemsize * len(file.segments)
        sections = [
            (
                one.name,
                one.size * (one.type not in (elf.SHT_NULL, elf.SHT_NOBITS)),
                one.size * bool(one.flags & elf.SHF_ALLOC),
            )
            for one in file.sections
            if one.type != elf.SHT_NULL
        ]
        sized = [
            (symbols.size[row], shown[row], file.section_name(symbols.section[row])) for row in file.symbol_at.values()
        ]
        sizes.add(file.size, headers, sections, sized)

    def _relocation_tables(self) -> list[Facts]:
        return self._linkage.relocations(self._file)

    def _relocated_section(self, table: Facts) -> int:
        index: int = table["applies_to_index"]
        sections = self._file.sections
        is_loaded = not 0 < index < len(sections) or sections[index].flags & elf.SHF_ALLOC
        return 0 if is_loaded and not self._file.is_object else index

    def header(self) -> Facts:
        return structure.header(self._file)

    def sections(self) -> Table:
        return structure.sections(self._file)

    def groups(self) -> Table:
        return structure.groups(self._file)

    def segments(self) -> Table:
        return structure.segments(self._file)

    def dynamic(self) -> Table:
        return structure.dynamic(self._file)

    def notes(self) -> Table:
        return structure.notes(self._file)

    def symbols(self) -> list[Facts]:
        tables = self._linkage.symbols(self._file)
        if self.chosen is None:
            return tables
        places, named = {function[:2] for function in self.chosen}, set(self._file.named_symbols())
        for index, table in zip(self._file.typed(elf.SHT_SYMTAB, elf.SHT_DYNSYM), tables, strict=True):
            rows = enumerate(self._file.symbol_rows(index))
            kept = [number for number, row in rows if row in named and self._file.place_of(row) in places]
            table["entries"] = table["entries"].take(kept)
        return [table for table in tables if table["entries"]]

"""The parts of a dump for a COFF object, a Windows program or DLL, or a member of an import library."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff import records, tables
from objsmith.coff.linkage import Import
from objsmith.dump import names, windows_structure
from objsmith.dump.functions import Function, Label, all_functions
from objsmith.dump.parts import Parts
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts, Spellings, Table, all_printable
from objsmith.dump.windows_files import WindowsFile
from objsmith.dwarf.line_reader import LineRow, read_sequences
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import printable
from objsmith.frozen import cached_property

_SPECIAL_SECTIONS = {tables.UNDEFINED: "UND", tables.ABSOLUTE: "ABS", tables.DEBUG: "DEBUG", tables.COMMON: "COMMON"}
_STORAGE_CLASSES = names.named_numbers(names.constants(coff, "IMAGE_SYM_CLASS_"))
_BASE_RELOCATIONS = names.named_numbers(names.constants(pe, "IMAGE_REL_BASED_"))
_PADDING = b"\xcc\x90\0"


class WindowsParts(Parts):
    """A Windows file."""

    FOREIGN_PARTS = ("segments", "dynamic", "notes")
    _file: WindowsFile

    @cached_property
    def labels(self) -> list[Label]:
        file, labels = self._file, []
        for name, number, address in file.names:
            if (home := file.sections[number - 1]).is_code:
                limit = home.address + home.size
                labels.append(Label(number * file.is_object, address, 0, limit, name, self._request.show(name)))
        return labels

    @property
    def records(self) -> list[UnwindRecord]:
        return self._file.records

    def _functions(self, records: Sequence[UnwindRecord]) -> list[Function]:
        """An image has no symbols, and a leaf function no record, so any other code counts as a function too."""
        known = all_functions(self.labels, records)
        others = []
        for section, address, code in [] if self._file.is_object else self._file.code_parts():
            inside = [function for function in known if address <= function.start < address + len(code)]
            edges = [address, *(edge for function in inside for edge in function[1:3]), address + len(code)]
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                if body := code[start - address : end - address].lstrip(_PADDING):
                    others.append(Function(section, end - len(body), end, ""))
        return sorted(known + others)

    @cached_property
    def _lines(self) -> list[LineRow]:
        base = self._file.image.optional["image_base"] if self._file.image else 0
        kept = (rows for rows in read_sequences(self._file) if rows and rows[0].address >= base)  # not discarded
        return [row._replace(address=row.address - base) for rows in kept for row in rows]

    def count_sizes(self, sizes: Sizes) -> None:
        file, sections = self._file, self._file.sections
        headers = records.FILE_HEADER.itemsize + records.SECTION_HEADER.itemsize * len(sections)
        headers = file.image.optional["headers_size"] if file.image else file.size if file.imported else headers
        is_loaded = [not one.flags & coff.NOT_LOADED for one in sections]
        rows = [(one.name, one.stored_size, one.size * loaded) for one, loaded in zip(sections, is_loaded, strict=True)]
        if file.is_object:
            relocations = records.RELOCATION.itemsize * len(file.objects.relocations.type)
            rest = file.size - headers - relocations - sum(one.stored_size for one in sections)
            rows += [("(relocations)", relocations, 0), ("(symbols)", max(rest, 0), 0)]
        elif file.image and (start := file.image.header["symbols_offset"]):
            rows.append(("(symbols)", max(file.size - start, 0), 0))
        # COFF gives a symbol no size, so each reaches to the next.
        best = {
            (one.section, one.address): one.name for one in reversed(file.names) if file.is_object or file.symbol_names
        }
        ends = [(number, one.address + one.size) for number, one in enumerate(sections, 1)]
        symbols = [
            (following[1] - place[1], self._request.show(best[place]), sections[place[0] - 1].name)
            for place, following in pairwise(sorted({*best, *ends}))
            if place in best and following[0] == place[0]
        ]
        sizes.add(file.size, headers, rows, symbols)

    def header(self) -> Facts:
        return windows_structure.header(self._file)

    def sections(self) -> Table:
        return windows_structure.sections(self._file)

    def groups(self) -> Table:
        return windows_structure.groups(self._file, self._shown_names)

    def directories(self) -> Table:
        return windows_structure.directories(self._file)

    def directives(self) -> list[str]:
        return windows_structure.directives(self._file)

    def imports(self) -> Table:
        file = self._file
        found: list[tuple[Import, int | None]] = [(file.imported[1], None)] if file.imported else []
        found += file.image.imports() if file.image else []
        # GNU dlltool writes an object for each import: two bytes, and then its name. Another member names the DLL.
        if file.is_object and file.named(".idata$5"):
            entries = map(file.contents, file.named(".idata$6"))
            found += [(Import(b"", entry[2:].partition(b"\0")[0]), None) for entry in entries if entry]
        show = self._request.show
        rows = [
            (printable(one.dll), show(decode_name(one.name)) or None, one.ordinal or None, slot) for one, slot in found
        ]
        return Table.of_rows("dll name ordinal slot", rows)

    def exports(self) -> Table:
        entries = self._file.image.exports()[1] if self._file.image else []
        starts, rows = {function.start for function in self.chosen or ()}, []
        for export, address in entries:
            if self.chosen is None or address in starts:
                name, kind = self._request.show(decode_name(export.name)), "DATA" if export.is_data else "CODE"
                rows.append((export.ordinal, name or None, address, kind, printable(export.forward) or None))
        return Table.of_rows("ordinal name address type forward", rows)

    @cached_property
    def _shown_names(self) -> Sequence[str]:
        own = self._file.symbol_names
        return [*map(self._request.show, own)] if self._request.demangle else all_printable(own)

    def symbols(self) -> list[Facts]:
        file, objects = self._file, self._file.objects
        symbols, shown = objects.symbols, [*self._shown_names]
        if not shown:
            return []
        for row in np.flatnonzero(symbols.storage_class == coff.IMAGE_SYM_CLASS_FILE).tolist():
            shown[row] = printable(objects.source_name(row))
        section_names = Spellings(lambda index: _SPECIAL_SECTIONS.get(index) or printable(file.section_name(index + 1)))
        starts = np.array([*(one.address for one in file.sections), *[0] * len(_SPECIAL_SECTIONS)])
        value = symbols.value + starts[symbols.section]
        entries = Table(
            {
                "index": ((symbols.record - symbols.record[0]) // objects.record_size[0]).tolist(),
                "name": shown,
                "value": value.tolist(),
                "type": np.where(symbols.type == coff.FUNCTION_TYPE, "FUNC", "NOTYPE").tolist(),
                "binding": np.select([symbols.is_weak, symbols.is_global], ["WEAK", "GLOBAL"], "LOCAL").tolist(),
                "storage_class": _STORAGE_CLASSES.each(symbols.storage_class.tolist()),
                "section": section_names.each(symbols.section.tolist()),
                "section_index": np.maximum(symbols.section + 1, 0).tolist(),
            }
        )
        if self.chosen is not None:
            places = {function[:2] for function in self.chosen}
            is_kept = [
                one["section_index"]
                and (one["section_index"] * file.is_object, one["value"]) in places
                and one["name"] != one["section"]
                for one in entries.to_objects()
            ]
            entries = entries.take(np.flatnonzero(is_kept).tolist())
        return [{"section": None, "entries": entries}] if entries else []

    def _relocation_tables(self) -> list[Facts]:
        file = self._file
        if file.image:
            rows = [(address, _BASE_RELOCATIONS[kind], "", 0) for address, kind in file.image.base_relocations()]
            entries = Table.of_rows("offset type symbol addend", rows)
            return (
                [{"section": ".reloc", "applies_to": None, "applies_to_index": 0, "entries": entries}] if rows else []
            )
        table = file.objects.relocations
        columns = {
            "offset": table.offset.tolist(),
            "type": names.relocation_types(file.machine).each(table.type.tolist()),
            "symbol": [self._shown_names[symbol] for symbol in table.symbol.tolist()],
            "addend": file.objects.addends().tolist(),
        }
        bounds = table.section.searchsorted(np.arange(len(file.sections) + 1)).tolist()
        return [
            {
                "section": (name := printable(file.section_name(number))),
                "applies_to": name,
                "applies_to_index": number,
                "entries": Table(columns, range(start, stop)),
            }
            for number, (start, stop) in enumerate(pairwise(bounds), 1)
            if start < stop
        ]

    def _relocated_section(self, table: Facts) -> int:
        index: int = table["applies_to_index"]
        return index

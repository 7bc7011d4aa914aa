"""The parts of a dump for a COFF object, a Windows program or DLL, or a member of an import library."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff import records, tables
from objsmith.coff.linkage import Import
from objsmith.columns.arrays import group_rows
from objsmith.dump import names
from objsmith.dump.functions import Function, Label, all_functions
from objsmith.dump.parts import Parts
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts, Memo, Table, all_printable
from objsmith.dump.windows_files import WindowsFile
from objsmith.dwarf.line_reader import LineRow, read_sequences
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import printable

_SPECIAL_SECTIONS = {tables.UNDEFINED: "UND", tables.ABSOLUTE: "ABS", tables.DEBUG: "DEBUG", tables.COMMON: "COMMON"}
_SUBSYSTEMS = names.named_numbers({number: name for name, number in pe.SUBSYSTEMS.items()})
_SELECTIONS = names.named_numbers(names.constants(coff, "IMAGE_COMDAT_SELECT_"))
_STORAGE_CLASSES = names.named_numbers(names.constants(coff, "IMAGE_SYM_CLASS_"))
_BASE_RELOCATIONS = names.named_numbers(names.constants(pe, "IMAGE_REL_BASED_"))
_DLL_FLAGS = names.named_flags(names.constants(pe, "IMAGE_DLLCHARACTERISTICS_"), " ")
_SECTION_FLAGS = names.named_flags(
    {
        coff.IMAGE_SCN_MEM_READ: "R",
        coff.IMAGE_SCN_MEM_WRITE: "W",
        coff.IMAGE_SCN_MEM_EXECUTE: "X",
        coff.IMAGE_SCN_MEM_SHARED: "S",
        coff.IMAGE_SCN_MEM_DISCARDABLE: "D",
        coff.IMAGE_SCN_LNK_COMDAT: "G",
        coff.IMAGE_SCN_LNK_INFO: "I",
        coff.IMAGE_SCN_LNK_REMOVE: "E",
    },
    "",
)
_SECTION_TYPES = names.named_flags(names.constants(coff, "IMAGE_SCN_CNT_"), " ")
_CONTENT_FLAGS = sum(names.constants(coff, "IMAGE_SCN_CNT_"))
_SHOWN_OTHERWISE = _CONTENT_FLAGS | coff.IMAGE_SCN_ALIGN_MASK | coff.IMAGE_SCN_LNK_NRELOC_OVFL
_PADDING = b"\xcc\x90\0"


class WindowsParts(Parts):
    """A Windows file."""

    FOREIGN_PARTS = ("segments", "dynamic", "notes")
    _file: WindowsFile

    @cached_property
    def labels(self) -> list[Label]:
        file = self._file
        homes = ((one, file.sections[one.section - 1]) for one in file.names)
        return [
            Label(
                one.section * file.is_object,
                one.address,
                0,
                home.address + home.size,
                one.name,
                self._request.show(one.name),
            )
            for one, home in homes
            if home.is_code
        ]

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
        is_loaded = [not one.flags & (coff.IMAGE_SCN_LNK_REMOVE | coff.IMAGE_SCN_MEM_DISCARDABLE) for one in sections]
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
        file, image = self._file, self._file.image
        kind = "IMPORT" if file.imported else "REL" if not image else "DLL" if image.is_dll else "EXEC"
        facts: Facts = {
            "format": "PE" if image else "COFF",
            "type": kind,
            "machine": file.target.name,
            "size": file.size,
        }
        if image:
            optional = image.optional
            facts |= {field: optional[field] for field in ("entry", "image_base", "image_size", "stack_reserved")}
            facts |= {"subsystem": _SUBSYSTEMS[optional["subsystem"]], "flags": _DLL_FLAGS[optional["dll_flags"]]}
            facts["timestamp"] = image.header["timestamp"]
        return facts

    def sections(self) -> Table:
        rows = [
            (
                number,
                printable(one.name),
                _SECTION_TYPES[one.flags & _CONTENT_FLAGS],
                _SECTION_FLAGS[one.flags & ~_SHOWN_OTHERWISE],
                *one[2:],
            )
            for number, one in enumerate(self._file.sections, 1)
        ]
        return Table.of_rows("index name type flags address offset size file_size align", rows)

    def groups(self) -> Table:
        """Return each COMDAT, with the associative sections that stay or go with it."""
        sections, shown = self._file.objects.sections, self._shown_names
        rows = [
            (
                index + 1,
                shown[leader] if (leader := sections.leader[index]) >= 0 else "",
                True,
                _SELECTIONS[int(sections.selection[index])],
                (members + 1).tolist(),
            )
            for index, members in (group_rows(sections.parent) if sections.selection.any() else ())
            if sections.selection[index]
        ]
        return Table.of_rows("index signature is_comdat selection sections", rows)

    def directories(self) -> Table:
        image, rows = self._file.image, []
        for number, (address, size) in zip(pe.Directory, image.directories if image else (), strict=False):
            # A certificate is not loaded, and its address is an offset in the file.
            home = image.section_at(address) if image and number != pe.Directory.CERTIFICATE else None
            rows += [(number.name, address, size, printable(home.name) if home else "")] * bool(size)
        return Table.of_rows("name address size section", rows)

    def directives(self) -> list[str]:
        text = b" ".join(map(self._file.contents, self._file.named(".drectve")))
        return [printable(word) for word in text.replace(b"\0", b" ").split()]

    def imports(self) -> Table:
        file = self._file
        found: list[tuple[Import, int | None]] = [(file.imported[1], None)] if file.imported else []
        found += file.image.imports() if file.image else []
        show = self._request.show
        rows = [
            (printable(one.dll), show(decode_name(one.name)) or None, one.ordinal or None, slot) for one, slot in found
        ]
        return Table.of_rows("dll name ordinal slot", rows)

    def exports(self) -> Table:
        entries = self._file.image.exports()[1] if self._file.image else []
        places = {function.start for function in self.chosen or ()}
        rows = [
            (
                one.ordinal,
                self._request.show(decode_name(one.name)) or None,
                address,
                "DATA" if one.is_data else "CODE",
                printable(one.forward) or None,
            )
            for one, address in entries
            if self.chosen is None or address in places
        ]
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
        is_big = file.data.startswith(coff.ANONYMOUS_MAGIC)
        record_size = (records.BIG_SYMBOL if is_big else records.SYMBOL).itemsize
        for row in np.flatnonzero(symbols.storage_class == coff.IMAGE_SYM_CLASS_FILE).tolist():
            shown[row] = printable(objects.source_name(row, record_size))
        section_names = Memo(lambda index: _SPECIAL_SECTIONS.get(index) or printable(file.section_name(index + 1)))
        starts = np.array([*(one.address for one in file.sections), *[0] * len(_SPECIAL_SECTIONS)])
        value = symbols.value + starts[symbols.section]
        entries = Table(
            {
                "index": ((symbols.record - symbols.record[0]) // record_size).tolist(),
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
            rows = enumerate(
                zip(entries["section_index"], entries["value"], entries["name"], entries["section"], strict=True)
            )
            kept = [
                row
                for row, (index, at, name, home) in rows
                if index and (index * file.is_object, at) in places and name != home
            ]
            entries = entries.take(kept)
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

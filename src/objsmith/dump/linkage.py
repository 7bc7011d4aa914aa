"""Facts about an ELF file's symbols and relocations."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from objsmith.columns.arrays import NONE, expand_ranges, run_starts, where
from objsmith.dump import names
from objsmith.dump.table import Facts, Spellings, Table, all_printable
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON
from objsmith.elf.versions import read_definitions, read_needs
from objsmith.elf.view import File, View
from objsmith.errors import printable
from objsmith.frozen import cached_property

_SPECIAL_SECTIONS = {elf.SHN_UNDEF: "UND", ABSOLUTE: "ABS", COMMON: "COMMON"}
_VERSION_READERS = ((elf.SHT_GNU_VERDEF, read_definitions, "@@"), (elf.SHT_GNU_VERNEED, read_needs, "@"))


class Linkage:
    """Spells out a view's symbols and relocations for all its files at once, and hands each its part."""

    def __init__(self, view: View, show: Callable[[str], str] | None) -> None:
        self.view = view
        self._show = show

    @cached_property
    def symbol_names(self) -> Sequence[str]:
        """The names as they are shown, by row of the view's symbols."""
        names = self.view.symbols.name
        return list(map(self._show, names)) if self._show else all_printable(names)

    def symbols(self, file: File) -> list[Facts]:
        """Return each symbol table of a file."""
        tables, columns = [], self._symbol_columns
        for index in file.typed(elf.SHT_SYMTAB, elf.SHT_DYNSYM):
            section = self._section_names[file.rows[index]]
            tables.append({"section": section, "entries": Table(columns, file.symbol_rows(index))})
        for index in file.typed(elf.SHT_GNU_VERSYM)[:1]:
            rows, versions = _versions(file, index)
            columns["version"][rows.start : rows.stop] = versions
        return tables

    def relocations(self, file: File) -> list[Facts]:
        """Return each relocation section of a file."""
        tables, section_names, first = [], self._section_names, file.rows.start
        for index in file.typed(elf.SHT_RELA, elf.SHT_RELR, elf.SHT_REL, elf.SHT_CREL):
            name, kind = section_names[first + index], self.view.section_types[first + index]
            if kind == elf.SHT_RELA:
                entries = Table(self._relocation_columns, file.relocation_rows(index))
            elif kind == elf.SHT_RELR and not file.is_object:
                entries = _packed(file, index)
            else:
                what = f"{name} is of type {names.SECTION_TYPES[kind]}"
                raise file.error(f"{what}, which is not supported", "use RELA relocations")
            target = self._section_infos[first + index]
            applies_to = section_names[first + target] if 0 < target < len(file.rows) else None
            tables.append({"section": name, "applies_to": applies_to, "applies_to_index": target, "entries": entries})
        return tables

    @cached_property
    def _section_names(self) -> Sequence[str]:
        return all_printable(self.view.section_names)

    @cached_property
    def _section_infos(self) -> list[int]:
        infos: list[int] = self.view.headers.records["info"].tolist()
        return infos

    @cached_property
    def _symbol_columns(self) -> dict[str, Any]:
        symbols = self.view.symbols
        counts = np.diff(symbols.bounds)
        section = np.array([*self._section_names, ""], object)[symbols.section_row]
        special = where(symbols.section_row == NONE)
        spell = Spellings(lambda index: _SPECIAL_SECTIONS.get(index) or f"[{index}]")
        section[special] = spell.each(map(symbols.section.__getitem__, special.tolist()))
        return {
            "index": expand_ranges(np.zeros_like(counts), counts).tolist(),
            "name": self.symbol_names,
            "version": [""] * len(section),
            "value": symbols.value,
            "size": symbols.size,
            "type": names.SYMBOL_TYPES.each(symbols.info),
            "binding": names.BINDINGS.each(symbols.info),
            "visibility": names.VISIBILITIES.each(symbols.other),
            "section": section.tolist(),
            "section_index": symbols.section,
        }

    @cached_property
    def _relocation_columns(self) -> dict[str, Sequence[Any]]:
        relocations, headers = self.view.relocations, self.view.headers
        machines = headers.files["machine"]
        # Members of one machine follow each other, nearly always all of them.
        firsts = where(run_starts(machines))
        edges = [relocations.bounds[row] for row in headers.outline.bounds[[*firsts, -1]].tolist()]
        types: list[str] = []
        for machine, (start, end) in zip(machines[firsts].tolist(), pairwise(edges), strict=True):
            types += names.relocation_types(machine).each(relocations.type[start:end])
        symbol = list(map(self.symbol_names.__getitem__, relocations.symbol))
        return {"offset": relocations.offset, "type": types, "symbol": symbol, "addend": relocations.addend}


def _versions(file: File, table: int) -> tuple[range, list[str]]:
    """Return the symbols that a version table is for, and each one's "@@DEFAULT", "@OTHER" or ""."""
    suffixes = {}
    for kind, read, mark in _VERSION_READERS:
        for index in file.typed(kind)[:1]:
            strings = file.contents(file.sections[index].link)
            for version in read(file.contents(index), strings, file.where(index)):
                if version.number > elf.VER_NDX_GLOBAL:
                    suffixes[version.number] = mark + printable(version.name)
                    suffixes[version.number | elf.VERSYM_HIDDEN] = "@" + printable(version.name)
    numbers, rows = file.contents(table), file.linked_symbols(table)
    if len(numbers) != 2 * len(rows):
        raise file.error(f"the version table has {len(numbers)} bytes, for {len(rows)} symbols")
    return rows, [suffixes.get(number, "") for number in np.frombuffer(numbers, "<u2").tolist()]


def _packed(file: File, index: int) -> Table:
    """An even word is an address. An odd one's upper bits flag which of the next 63 words follow."""
    contents = file.contents(index)
    if len(contents) % 8:
        raise file.error(f"{file.section_name(index)} has {len(contents)} bytes, no multiple of 8")
    words = np.frombuffer(contents, "<u8")
    number = np.arange(len(words))
    is_bitmap = words & np.uint64(1) != 0
    anchor = np.maximum.accumulate(np.where(is_bitmap, 0, number))
    skipped = (np.maximum(number - anchor - 1, 0) * 63).astype(np.uint64)
    bitmaps = np.where(is_bitmap, words ^ np.uint64(1), np.uint64(1))
    word, bit = np.divmod(where(np.unpackbits(bitmaps.view(np.uint8), bitorder="little")), 64)
    offsets = (words[anchor[word]] + (skipped[word] + bit.astype(np.uint64)) * np.uint64(8)).tolist()
    count = len(offsets)
    return Table({"offset": offsets, "type": ["RELR"] * count, "symbol": [""] * count, "addend": [0] * count})

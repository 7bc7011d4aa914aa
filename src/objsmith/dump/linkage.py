"""Facts about a file's symbols and relocations."""

from collections.abc import Sequence

import numpy as np

from objsmith.columns.arrays import where
from objsmith.dump import names
from objsmith.dump.table import Facts, Memo, Table
from objsmith.elf import constants as elf
from objsmith.elf.versions import read_definitions, read_needs
from objsmith.elf.view import ABSOLUTE, COMMON, File
from objsmith.errors import printable

_SPECIAL_SECTIONS = {elf.SHN_UNDEF: "UND", ABSOLUTE: "ABS", COMMON: "COMMON"}


def symbols(file: File, shown_names: Sequence[str]) -> list[Facts]:
    """Return each symbol table. `shown_names` go by row of the view's symbols."""
    all_symbols = file.view.symbols
    section_names = Memo(lambda index: _SPECIAL_SECTIONS.get(index) or printable(file.section_name(index)))
    tables = []
    for index in file.typed(elf.SHT_SYMTAB, elf.SHT_DYNSYM):
        rows = file.symbol_rows(index)
        part = slice(rows.start, rows.stop)
        info, section = all_symbols.info[part], all_symbols.section[part]
        entries = Table(
            index=range(len(rows)),
            name=shown_names[part],
            version=_versions(file, index, len(rows)),
            value=all_symbols.value[part],
            size=all_symbols.size[part],
            type=names.SYMBOL_TYPES.each(info),
            binding=names.BINDINGS.each(info),
            visibility=names.VISIBILITIES.each(all_symbols.other[part]),
            section=section_names.each(section),
            section_index=section,
        )
        tables.append({"section": section_names[index], "entries": entries})
    return tables


def _versions(file: File, table: int, count: int) -> list[str]:
    """Return "@@NAME" for a symbol that is the default of its name, "@NAME" for another version, or ""."""
    if file.sections[table].type != elf.SHT_DYNSYM or file.typed(elf.SHT_DYNSYM)[0] != table:
        return [""] * count
    suffixes = {}
    for kind, read, mark in (
        (elf.SHT_GNU_VERDEF, read_definitions, "@@"),
        (elf.SHT_GNU_VERNEED, read_needs, "@"),
    ):
        for index in file.typed(kind)[:1]:
            for version in read(
                file.contents(index), file.contents(file.sections[index].link), file.where(index)
            ):
                if version.number > elf.VER_NDX_GLOBAL:
                    suffixes[version.number] = mark + printable(version.name)
                    suffixes[version.number | elf.VERSYM_HIDDEN] = "@" + printable(version.name)
    for index in file.typed(elf.SHT_GNU_VERSYM)[:1]:
        numbers = file.contents(index)
        if len(numbers) != 2 * count:
            raise file.error(f"the version table has {len(numbers)} bytes, for {count} symbols")
        return [suffixes.get(number, "") for number in np.frombuffer(numbers, "<u2").tolist()]
    return [""] * count


def relocations(file: File, shown_names: Sequence[str]) -> list[Facts]:
    """Return each relocation section."""
    tables = []
    indices = file.typed(elf.SHT_RELA, elf.SHT_RELR, elf.SHT_REL, elf.SHT_CREL)
    file.check_disjoint(indices)
    for index in indices:
        section = file.sections[index]
        if section.type == elf.SHT_RELA:
            entries = _with_addends(file, index, shown_names)
        elif section.type == elf.SHT_RELR:
            entries = _packed(file, index)
        else:
            kind = names.SECTION_TYPES[section.type]
            raise file.error(
                f"{section.name} is of type {kind}, which is not supported", "use RELA relocations"
            )
        tables.append(
            {
                "section": printable(section.name),
                "applies_to": printable(file.section_name(section.info)) if section.info else None,
                "applies_to_index": section.info,
                "entries": entries,
            }
        )
    return tables


def _with_addends(file: File, index: int, shown_names: Sequence[str]) -> Table:
    rows, all_relocations = file.relocation_rows(index), file.view.relocations
    part = slice(rows.start, rows.stop)
    return Table(
        offset=all_relocations.offset[part],
        type=names.relocation_types(file.machine).each(all_relocations.type[part]),
        symbol=list(map(shown_names.__getitem__, all_relocations.symbol[part])),
        addend=all_relocations.addend[part],
    )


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
    return Table(offset=offsets, type=["RELR"] * count, symbol=[""] * count, addend=[0] * count)

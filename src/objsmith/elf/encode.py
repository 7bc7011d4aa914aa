"""The one serialiser of relocatable objects.

Sections keep their indices. Those that hold relocations, symbols, names and groups get their contents
from the object's columns, and are appended if they are missing.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import Column, stable_order
from objsmith.columns.records import bytes_of
from objsmith.columns.strings import PADDING, Strings
from objsmith.elf import constants as elf
from objsmith.elf.contents import Buffer, ObjectContents, RelocationTable, Section, SymbolTable
from objsmith.elf.records import FILE_HEADER, RELA, SECTION_HEADER, SYMBOL, file_header
from objsmith.errors import Diagnostic, UsageError

# Linkers go by a section's own alignment; in the file, tables only need to be aligned for reading.
_FILE_ALIGN = 16
_PADDINGS = [bytes(size) for size in range(_FILE_ALIGN)]
_MAX_NAME_BYTES = 1 << 32
_STACK_NOTE = Section(".note.GNU-stack", elf.SHT_PROGBITS)
_SYMTAB = Section(".symtab", elf.SHT_SYMTAB, align=8, entry_size=SYMBOL.itemsize)
_SYMTAB_SHNDX = Section(".symtab_shndx", elf.SHT_SYMTAB_SHNDX, align=4, entry_size=4)
_STRTAB = Section(".strtab", elf.SHT_STRTAB)
_SHSTRTAB = Section(".shstrtab", elf.SHT_STRTAB)
_LINKED_TO_SYMBOLS = frozenset({elf.SHT_RELA, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX})
# A JIT writes many small objects, and their sizes, which are multiples of _FILE_ALIGN, recur.
_file_header = lru_cache(maxsize=256)(file_header)


def encode(obj: ObjectContents) -> Iterator[Buffer]:
    """Yield the file's bytes in order. No section's contents are copied."""
    if obj.type != elf.ET_REL:
        what = "it is a program or library; only relocatable objects can be written back"
        raise UsageError(Diagnostic(obj.name, what))
    sections = list(obj.sections)
    generated = _relocation_sections(sections, obj.relocation_table)
    if obj.adds_stack_note:
        sections.append(_STACK_NOTE)
    symtab = _add_symbol_sections(sections, generated, obj)
    _list_group_members(sections, generated)
    names_index = obj.names_section
    if names_index in (0, sections[symtab].link):
        names_index = _append(sections, _SHSTRTAB)
    names = [encode_name(section.name) for section in sections]
    generated[names_index] = b"\0".join(names) + b"\0"

    headers, end = [], FILE_HEADER.itemsize
    name_starts = accumulate((len(name) + 1 for name in names), initial=0)
    for index, (section, name) in enumerate(zip(sections, name_starts, strict=False)):
        _, kind, flags, align, size, _, entry_size, link, info, _, address, _, _ = section
        if index in generated:
            size = len(generated[index])
        if kind in _LINKED_TO_SYMBOLS:
            link = symtab
        headers.append((name, kind, flags, address, end, size, link, info, align, entry_size))
        if kind != elf.SHT_NOBITS:
            end += size + -size % _FILE_ALIGN
    header, null_section = _file_header(
        len(sections), names_index, type=elf.ET_REL, machine=obj.machine, osabi=obj.osabi, flags=obj.flags, shoff=end
    )

    yield header
    for index, section in enumerate(sections):
        if section.type != elf.SHT_NOBITS and (size := headers[index][5]):
            if section.stream:
                yield from section.stream.chunks()
            else:
                data = generated.get(index, section.data)
                assert len(data) == size, f"section {section.name} has {len(data)} bytes, not {size}"
                yield data
            yield _PADDINGS[-size % _FILE_ALIGN]
    yield null_section
    yield np.array(headers[1:], SECTION_HEADER).tobytes()


def _append(sections: list[Section], section: Section) -> int:
    sections.append(section)
    return len(sections) - 1


def _relocation_sections(sections: list[Section], table: RelocationTable) -> dict[int, Buffer]:
    """Give each section that has relocations a SHT_RELA section; return the contents of those by index."""
    rela_of_section = {}
    generated: dict[int, Buffer] = {}
    for index, section in enumerate(sections):
        if section.type == elf.SHT_RELA:
            rela_of_section[section.info] = index
            generated[index] = b""
    if not len(table):
        return generated
    records = np.empty(len(table), RELA)
    records["offset"], records["type"] = table.offset, table.type
    records["symbol"], records["addend"] = table.symbol, table.addend
    patched = table.section
    if np.count_nonzero(patched[1:] < patched[:-1]):
        order = stable_order(patched)
        records, patched = records.view(f"V{RELA.itemsize}")[order], patched[order]
    data, start = bytes_of(records), 0
    for index, end in enumerate(patched.searchsorted(np.arange(len(sections), dtype=patched.dtype), "right").tolist()):
        if end > start:
            rela = rela_of_section.get(index) or _append(sections, _rela_section(sections[index], index))
            generated[rela] = data[start * RELA.itemsize : end * RELA.itemsize]
            start = end
    return generated


def _rela_section(patched: Section, index: int) -> Section:
    flags = elf.SHF_INFO_LINK | patched.flags & elf.SHF_GROUP
    name = f".rela{patched.name}"
    return Section(name, elf.SHT_RELA, flags, 8, 0, b"", RELA.itemsize, 0, index, patched.group)


def _add_symbol_sections(sections: list[Section], generated: dict[int, Buffer], obj: ObjectContents) -> int:
    """Fill in the symbol table, its names and its extended indices; return the table's index."""
    table = obj.symbol_table
    types = [section.type for section in sections]
    symtab = types.index(elf.SHT_SYMTAB) if elf.SHT_SYMTAB in types else _append(sections, _SYMTAB)
    names, name_starts = _string_table(table.name)
    if len(names) > _MAX_NAME_BYTES:
        raise UsageError(Diagnostic(obj.name, f"symbol names take {len(names)} bytes; ELF allows 4 GiB"))
    records = np.empty(len(table), SYMBOL)
    records["name"] = name_starts * (table.name.length > 0)  # tools know a nameless symbol by the 0
    records["info"], records["other"] = table.info, table.other
    records["value"], records["size"] = table.value, table.size
    records["shndx"] = table.section  # a reserved index wraps back to its 16 bits
    has_extension = elf.SHT_SYMTAB_SHNDX in types
    if has_extension or len(types) > elf.SHN_LORESERVE:
        is_large = table.section >= elf.SHN_LORESERVE
        records["shndx"][is_large] = elf.SHN_XINDEX
        extension = types.index(elf.SHT_SYMTAB_SHNDX) if has_extension else _append(sections, _SYMTAB_SHNDX)
        generated[extension] = bytes_of((table.section * is_large).astype("<u4"))
    strtab = sections[symtab].link or _append(sections, _STRTAB)
    sections[symtab] = _SYMTAB._replace(name=sections[symtab].name, link=strtab, info=_local_count(table))
    generated[symtab], generated[strtab] = bytes_of(records), names
    return symtab


def _local_count(table: SymbolTable) -> int:
    is_local = table.info < 1 << 4
    count = int(np.count_nonzero(is_local))
    assert np.count_nonzero(is_local[:count]) == count, "local symbols must come first"
    return count


def _string_table(names: Strings) -> tuple[Buffer, Column]:
    """Return a string table and each name's place in it. A buffer that already is a tight one is kept."""
    ends = names.start + names.length
    is_tight = len(names.data) - PADDING <= np.add.reduce(names.length) + len(names)
    if is_tight and not names.data[0] and not np.count_nonzero(names.data[ends]):
        return names.data[: np.maximum.reduce(ends) + 1].data, names.start
    table, starts = names.to_table()
    return table.data, starts


def _list_group_members(sections: list[Section], generated: dict[int, Buffer]) -> None:
    """A group's contents are its flag word, which it brings along, and then its members."""
    words = {
        index: [bytes(section.data[:4])] for index, section in enumerate(sections) if section.type == elf.SHT_GROUP
    }
    if words:
        for index, section in enumerate(sections):
            if section.group:
                words[section.group].append(index.to_bytes(4, "little"))
        generated.update(zip(words, map(b"".join, words.values()), strict=True))

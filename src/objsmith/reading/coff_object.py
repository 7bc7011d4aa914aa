"""Show a COFF object as an `ObjectFile`, in ELF's terms."""

from collections.abc import Callable, Iterator

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import constants as coff
from objsmith.coff import tables
from objsmith.coff.read import read_objects
from objsmith.columns.arrays import Ints, where
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import (
    ABSOLUTE,
    COMMON,
    NULL_SECTION,
    Buffer,
    ObjectFile,
    RelocationTable,
    Section,
    SymbolTable,
)

_ELF_FLAG_OF_FLAG = {
    coff.IMAGE_SCN_MEM_WRITE: elf.SHF_WRITE,
    coff.IMAGE_SCN_MEM_EXECUTE: elf.SHF_EXECINSTR,
    coff.IMAGE_SCN_LNK_REMOVE: elf.SHF_EXCLUDE,
    coff.IMAGE_SCN_LNK_COMDAT: elf.SHF_GROUP,
}


class CoffFile(ObjectFile):
    """A COFF object. Its sections keep their numbers, and addends are explicit. Symbols have no sizes."""

    chunks: Callable[[], Iterator[Buffer]] = iter(()).__iter__  # gives the file's bytes

    def pieces(self) -> Iterator[Buffer]:
        """Yield the file's bytes in order."""
        return self.chunks()


def read_coff(data: bytes, name: str) -> CoffFile:
    """Read an object. Writing it back gives the same bytes."""
    objects = read_objects([(name, data)])
    sections = [NULL_SECTION, *(_section(objects, row) for row in range(len(objects.sections.size)))]
    order = np.argsort(objects.symbols.is_global, kind="stable")  # local symbols come first
    index = np.empty_like(order)
    index[order] = np.arange(1, len(order) + 1)
    given = objects.relocations
    relocations = RelocationTable(given.section + 1, given.offset, given.type, index[given.symbol], objects.addends())
    symbols = _symbols(objects, order)
    return CoffFile(coff.IMAGE_FILE_MACHINE_AMD64, sections, symbols, relocations, name, chunks=lambda: iter([data]))


def _section(objects: tables.Objects, row: int) -> Section:
    table = objects.sections
    given, name = int(table.flags[row]), decode_name(objects.section_names[table.name[row]])
    flags = sum(ours for theirs, ours in _ELF_FLAG_OF_FLAG.items() if given & theirs)
    flags |= elf.SHF_ALLOC * (not given & coff.NOT_LOADED) | elf.SHF_TLS * (name.partition("$")[0] == ".tls")
    kind = elf.SHT_NOBITS if given & coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA else elf.SHT_PROGBITS
    start = int(table.start[row])
    data = objects.data.data[start : start + table.size[row]] if start >= 0 else b""
    return Section(name, kind, flags, int(table.align[row]), int(table.size[row]), data)


def _symbols(objects: tables.Objects, order: Ints) -> SymbolTable:
    table = objects.symbols
    section, value = table.section[order], table.value[order]
    storage_class, aux_count = table.storage_class[order], table.aux_count[order]
    is_file, is_common = storage_class == coff.IMAGE_SYM_CLASS_FILE, section == tables.COMMON
    is_function = table.type[order] == coff.FUNCTION_TYPE
    is_section = (storage_class == coff.IMAGE_SYM_CLASS_STATIC) & (aux_count > 0) & ~is_function & (section >= 0)
    kind = np.select(
        [is_file, is_section, is_function, is_common], [elf.STT_FILE, elf.STT_SECTION, elf.STT_FUNC, elf.STT_OBJECT]
    )
    binding = np.select([table.is_weak[order], table.is_global[order]], [elf.STB_WEAK, elf.STB_GLOBAL], elf.STB_LOCAL)
    is_undefined = (section == tables.UNDEFINED) | (table.is_weak[order] & (section == tables.ABSOLUTE) & (value == 0))
    place = np.select([is_undefined, is_common, section < 0], [elf.SHN_UNDEF, COMMON, ABSOLUTE], section + 1)
    names = objects.symbol_names(order).tolist()
    for row in where(is_file).tolist():
        names[row] = objects.source_name(int(order[row]))
    columns = binding << 4 | kind, np.zeros_like(value), place, value * ~is_common, value * is_common
    return SymbolTable(Strings.of([b"", *names]), *(np.append(0, column) for column in columns))

"""A linked module's file, which is changed before the dynamic linker sees it."""

import numpy as np

from objsmith.columns.arrays import Column, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.dynamic import DynamicTables
from objsmith.elf.headers import headers_of_file
from objsmith.elf.objectfile import ABSOLUTE
from objsmith.elf.read import read_elf
from objsmith.elf.records import DYNAMIC, PROGRAM_HEADER
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.arena import PAGE
from objsmith.loader.image import Exports
from objsmith.loader.linux import dl
from objsmith.loader.machines import host_machine

_IGNORED_TAG = elf.DT_VERSYM - 1  # in the range of the operating systems' own, where it means nothing
_CONSTRUCTOR_TAGS = elf.DT_INIT, elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ
_DESTRUCTOR_TAGS = elf.DT_FINI, elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ


class LibraryFile:
    """Reads a shared library's bytes, and edits them in place."""

    def __init__(self, contents: bytearray, label: str) -> None:
        self._contents, self._label, self._file = contents, label, read_elf(data := bytes(contents), label)
        self._tables = DynamicTables(headers_of_file(as_bytes(data), label))
        self._value_of_tag = self._tables.value_of_tag
        table = self._file.dynamic_symbol_table
        types = table.info[table.section != 0] & 0xF
        if elf.STT_GNU_IFUNC in types and not dl.IS_GLIBC:
            raise LoadError(Diagnostic(label, "it has indirect functions (ifunc), which only glibc supports"))
        self.offers_thread_locals = elf.STT_TLS in types

    def take_over_arrays(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Hide the constructors and destructors from the dynamic linker, and return where they are.

        Each is the address and size of an array, or a function's address and 0.
        """
        start = self._file.section(".dynamic").file_offset
        for number, (tag, value) in enumerate(self._tables.entries):
            if tag in _CONSTRUCTOR_TAGS + _DESTRUCTOR_TAGS:
                self._replace(start, number, np.array((_IGNORED_TAG, value), DYNAMIC))
        found = []
        for function, array, size in _CONSTRUCTOR_TAGS, _DESTRUCTOR_TAGS:
            values = self._value_of_tag
            spans = [(values[function], 0)] if function in values else []
            found.append(spans + ([(values[array], values[size])] if values.get(size) else []))
        return found[0], found[1]

    def withhold_execution(self) -> list[tuple[int, int]]:
        """Mark code that has relocations as not executable, and return the pages to make so after loading.

        To apply them, the dynamic linker would make the pages writable and leave them executable meanwhile.
        """
        if elf.DT_TEXTREL not in self._value_of_tag:
            return []
        linking = host_machine().target.linking
        if linking and linking.dynamic.indirect in self._file.relocation_table.type:
            what = "it has both indirect functions and code that is not position-independent"
            raise LoadError(Diagnostic(self._label, what, 'compile with -fPIC, or give llvmlite reloc="pic"'))
        pages = []
        for number, segment in enumerate(self._tables.segments):
            if segment.type == elf.PT_LOAD and segment.flags & elf.PF_X:
                record = np.array(segment._replace(flags=elf.PF_R), PROGRAM_HEADER)
                self._replace(self._tables.header["phoff"], number, record)
                pages.append((segment.address & -PAGE, segment.address + segment.memory_size))
        return pages

    def exports(self, handle: int, base: int) -> Exports:
        """Return the names that the loaded library offers."""
        table = self._file.dynamic_symbol_table
        rows = where(table.section != 0)
        addresses = table.value[rows].view(np.int64) + np.where(table.section[rows] == ABSOLUTE, 0, base)
        names, types = table.name.take(rows).tolist(), (table.info[rows] & 0xF).astype(np.uint8)
        # Only the dynamic linker knows an indirect function's address, and which of a name's versions is meant.
        is_unknown = types != elf.STT_TLS if elf.DT_VERDEF in self._value_of_tag else types == elf.STT_GNU_IFUNC
        for row in where(is_unknown).tolist():
            addresses[row] = dl.find(handle, names[row]) or 0
        return Exports(dict(zip(names, range(len(names)), strict=True)), addresses, types.tobytes())

    def unique_thread_locals(self) -> dict[bytes, int]:
        """Return the offset of each among the library's thread-locals."""
        table = self._file.dynamic_symbol_table
        rows = where(table.info == elf.STB_GNU_UNIQUE << 4 | elf.STT_TLS)
        return dict(zip(table.name.take(rows).tolist(), table.value[rows].tolist(), strict=True))

    def _replace(self, table_offset: int, number: int, record: Column) -> None:
        start = table_offset + number * record.itemsize
        self._contents[start : start + record.itemsize] = record.tobytes()

"""A linked module's file, which is changed before the dynamic linker sees it."""

import numpy as np

from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, Section
from objsmith.elf.read import read_elf
from objsmith.elf.records import DYNAMIC, FILE_HEADER, PROGRAM_HEADER, RELA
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
        self._label, self._file = label, read_elf(bytes(contents), label)
        header = np.frombuffer(contents, FILE_HEADER, 1)[0]
        self._segments = np.frombuffer(contents, PROGRAM_HEADER, header["phnum"], int(header["phoff"]))
        section = self._file.section(".dynamic")
        self._dynamic = np.frombuffer(contents, DYNAMIC, section.size // DYNAMIC.itemsize, section.file_offset)
        self._value_of_tag: dict[int, int] = dict(self._dynamic.tolist())
        table = self._file.dynamic_symbol_table
        types = table.info[table.section != 0] & 0xF
        if elf.STT_GNU_IFUNC in types and not dl.IS_GLIBC:
            raise LoadError(Diagnostic(label, "it has indirect functions (ifunc), which only glibc supports"))
        self.offers_thread_locals = elf.STT_TLS in types

    def take_over_arrays(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Hide the constructors and destructors from the dynamic linker, and return where they are.

        Each is the address and size of an array, or a function's address and 0.
        """
        tags = self._dynamic["tag"]
        found = []
        for function, array, size in _CONSTRUCTOR_TAGS, _DESTRUCTOR_TAGS:
            values = self._value_of_tag
            spans = [(values[function], 0)] if function in values else []
            found.append(spans + ([(values[array], values[size])] if values.get(size) else []))
            tags[(tags == function) | (tags == array) | (tags == size)] = _IGNORED_TAG
        return found[0], found[1]

    def withhold_execution(self) -> list[tuple[int, int]]:
        """Mark code that has relocations as not executable, and return the pages to make so after loading.

        To apply them, the dynamic linker would make the pages writable and leave them executable meanwhile.
        """
        if elf.DT_TEXTREL not in self._value_of_tag:
            return []
        if any(section.type == elf.SHT_RELA and self._is_indirect(section) for section in self._file.sections):
            what = "it has both indirect functions and code that is not position-independent"
            raise LoadError(Diagnostic(self._label, what, 'compile with -fPIC, or give llvmlite reloc="pic"'))
        segments = self._segments
        rows = where((segments["type"] == elf.PT_LOAD) & (segments["flags"] & elf.PF_X != 0))
        segments["flags"][rows] = elf.PF_R
        spans = zip(segments["vaddr"][rows].tolist(), segments["memsz"][rows].tolist(), strict=True)
        return [(start & -PAGE, start + size) for start, size in spans]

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

    def _is_indirect(self, section: Section) -> bool:
        linking = host_machine().target.linking
        assert linking
        return linking.dynamic.indirect in np.frombuffer(section.data, RELA)["type"]

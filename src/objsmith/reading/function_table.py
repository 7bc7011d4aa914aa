"""Read the unwind records of a COFF object, a Windows program or a DLL."""

from abc import ABC, abstractmethod
from struct import Struct

import numpy as np

from objsmith.binary import Cursor, decode_name
from objsmith.code.decoding import decode
from objsmith.coff.identify import is_image
from objsmith.coff.image import Image, read_image
from objsmith.coff.image_records import Directory
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.columns.buffers import as_bytes
from objsmith.dwarf.frame_program import Rules
from objsmith.dwarf.operation import Op
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.dwarf.unwind_table import UnwindTable
from objsmith.elf.headers import DAMAGED
from objsmith.elf.objectfile import ObjectFile
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import cached_property
from objsmith.reading.coff_object import read_coff
from objsmith.seh import codes
from objsmith.seh.rules import ALWAYS, Info, read_info, rows_of, rules_of
from objsmith.targets.windows_x86_64 import WINDOWS_X86_64

Place = tuple[int, int]  # a section's number and an offset; in an image, 0 and an address counted from its base

_FIELD = Struct("<I")
_INFO_FIELD = RUNTIME_FUNCTION.itemsize - _FIELD.size
_MAX_CHAIN = 32  # as Windows allows


def read_function_table(data: bytes, name: str) -> UnwindTable:
    """Return the records of an object or an image. In an image, addresses count from its base."""
    file = _ImageFile(read_image(data, name)) if is_image(data) else _ObjectFile(read_coff(data, name))
    records = [_Record(file, entry) for entry in file.entries()]
    return UnwindTable(name, records, None if is_image(data) else file.section_name, lambda: file.places().items())


class _File(ABC):
    """Where a file's bytes and names are."""

    @abstractmethod
    def entries(self) -> list[Place]:
        """Return where each entry of `.pdata` is."""

    @abstractmethod
    def cursor(self, place: Place) -> Cursor:
        """Return the bytes from a place to the end of its section."""

    @abstractmethod
    def pointer(self, place: Place) -> Place:
        """Return where the 4-byte field at a place points."""

    @abstractmethod
    def places(self) -> dict[str, Place]:
        """Return where each name is defined."""

    @abstractmethod
    def section_name(self, section: int) -> str:
        """Return a section's name."""

    def describe_pointer(self, place: Place) -> str:
        """Return what the field at a place points to, as a symbol or an address."""
        pointed = self.pointer(place)
        return self.name_of_place.get(pointed) or f"{pointed[1]:#x}"

    @cached_property
    def name_of_place(self) -> dict[Place, str]:
        """The name at each place that has one; of several, the last."""
        return {place: name for name, place in self.places().items()}


class _ObjectFile(_File):
    def __init__(self, obj: ObjectFile) -> None:
        self._obj = obj
        table = obj.relocation_table
        self._relocation_at = dict(
            zip(zip(table.section.tolist(), table.offset.tolist(), strict=True), range(len(table)), strict=True)
        )

    def entries(self) -> list[Place]:
        tables = (
            (index, one) for index, one in enumerate(self._obj.sections) if one.name.partition("$")[0] == ".pdata"
        )
        size = RUNTIME_FUNCTION.itemsize
        return [(index, offset) for index, one in tables for offset in range(0, len(one.data) - size + 1, size)]

    def cursor(self, place: Place) -> Cursor:
        section, offset = place
        if section <= 0 or not 0 <= offset <= len(data := self._obj.sections[section].data):
            raise FormatError(
                Diagnostic(self._obj.name, "an unwind record points outside the object's sections", DAMAGED)
            )
        return Cursor(data, f"{self._obj.name}:({self.section_name(section)})", offset)

    def pointer(self, place: Place) -> Place:
        if (row := self._relocation_at.get(place)) is None:
            raise self.cursor(place).error("a field of an unwind record has no relocation", DAMAGED)
        symbols, relocations = self._obj.symbol_table, self._obj.relocation_table
        symbol = relocations.symbol[row]
        return int(symbols.section[symbol]), int(symbols.value[symbol] + relocations.addend[row])

    def describe_pointer(self, place: Place) -> str:
        self.pointer(place)
        return self._obj.relocations[self._relocation_at[place]].symbol

    def places(self) -> dict[str, Place]:
        named = (one for one in self._obj.symbols if one.section_index > 0 and one.type != "section")
        return {one.name: (one.section_index, one.value) for one in named}

    def section_name(self, section: int) -> str:
        return self._obj.sections[section].name if 0 <= section < len(self._obj.sections) else f"[{section}]"


class _ImageFile(_File):
    def __init__(self, image: Image) -> None:
        self._image = image

    def entries(self) -> list[Place]:
        start, _ = self._image.directories[Directory.EXCEPTION]
        count = len(self._image.directory(Directory.EXCEPTION, RUNTIME_FUNCTION))
        return [(0, start + number * RUNTIME_FUNCTION.itemsize) for number in range(count)]

    def cursor(self, place: Place) -> Cursor:
        stored = self._image.stored_from(place[1], "a part of an unwind record")
        return Cursor(stored, f"{self._image.label}:({place[1]:#x})")

    def pointer(self, place: Place) -> Place:
        return 0, self.cursor(place).u32()

    def places(self) -> dict[str, Place]:
        exports = self._image.exports()[1]
        return {decode_name(one.export.name): (0, one.address) for one in exports if one.address and one.export.name}

    def section_name(self, section: int) -> str:
        return ""


class _Record(UnwindRecord):
    """An entry of `.pdata`. Its information is read when it is first asked for."""

    def __init__(self, file: _File, entry: Place) -> None:
        self._file, self._entry = file, entry
        self.section, self.start = file.pointer(entry)
        self.size = max(file.pointer(_after(entry, _FIELD.size))[1] - self.start, 0)

    @property
    def name(self) -> str:
        return self._file.name_of_place.get((self.section, self.start), "")

    @property
    def signal_frame(self) -> bool:
        return any(step.operation == codes.PUSH_MACHFRAME for step in self._read[0].steps)

    @property
    def personality(self) -> str | None:
        info, end = self._read
        return self._file.describe_pointer(end) if info.flags & codes.HAS_HANDLER else None

    @property
    def lsda(self) -> str | None:
        info, end = self._read
        section, offset = _after(end, _FIELD.size)
        prefix = f"{self._file.section_name(section)}+" if section else ""
        return f"{prefix}{offset:#x}" if info.flags & codes.HAS_HANDLER else None

    @property
    def rows(self) -> list[tuple[int, Op]]:
        return rows_of(self.rules)

    @cached_property
    def rules(self) -> list[Rules]:
        info, code = self._read[0], self._file.cursor((self.section, self.start)).bytes(self.size)
        if not info.steps or not code:
            return rules_of(info, code, ())
        instructions = decode(WINDOWS_X86_64, as_bytes(code), np.zeros(1, np.int64), np.array([len(code)]))
        return rules_of(info, code, instructions.start[:-1].tolist())

    @cached_property
    def _read(self) -> tuple[Info, Place]:
        """The information, with the codes of the entries that it is chained to, and where the last one's codes end."""
        entry, own = self._entry, None
        for _ in range(_MAX_CHAIN):
            place = self._file.pointer(_after(entry, _INFO_FIELD))
            cursor = self._file.cursor(place)
            start, info = cursor.offset, read_info(cursor)
            entry = _after(place, cursor.offset - start)
            inherited = [step._replace(offset=ALWAYS) for step in info.steps]
            own = Info(info.flags, own.prologue_size, inherited + own.steps) if own else info
            if not info.flags & codes.IS_CHAINED:
                return own, entry
        raise cursor.error(f"more than {_MAX_CHAIN} unwind records are chained together", DAMAGED)


def _after(place: Place, distance: int) -> Place:
    return place[0], place[1] + distance

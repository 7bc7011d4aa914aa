"""Read the line tables of an object, program or library: DWARF 2 to 5."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from objsmith.binary import Cursor, decode_name
from objsmith.dwarf import line_opcodes as dw
from objsmith.dwarf.discarded import without_discarded
from objsmith.elf.headers import DAMAGED
from objsmith.elf.view import File, Place

MAX_PATH_SIZE = 4096  # entries may share a string, so its length bounds their memory
_WIDE_LENGTH = 0xFFFFFFFF
_SIZE_OF_FORM = {dw.FORM_DATA1: 1, dw.FORM_DATA2: 2, dw.FORM_DATA4: 4, dw.FORM_DATA8: 8, dw.FORM_DATA16: 16}
_STRINGS_OF_FORM = {dw.FORM_STRP: ".debug_str", dw.FORM_LINE_STRP: ".debug_line_str"}


class LineRow(NamedTuple):
    """The source of the code from `address` to the next row's."""

    section: int  # in an object, the index of the section that `address` counts from; else 0
    address: int
    directory: str  # where the compiler ran, which a relative `file` counts from; empty before DWARF 5
    file: str
    line: int
    column: int
    is_statement: bool
    prologue_end: bool
    is_end: bool  # the first address after a sequence; it has no source


class DebugSections(Protocol):
    """What the line tables need of a file, ELF or not. Sections go by index."""

    def named(self, name: str) -> list[int]:
        """Return the sections with a name."""

    def contents(self, index: int) -> bytes:
        """Return a section's bytes."""

    def where(self, index: int) -> str:
        """Name a section for a message."""

    def pointers(self, index: int) -> dict[int, Place]:
        """Return what each relocated field of a section refers to, by offset."""


def read_lines(file: File) -> list[LineRow]:
    """Return the rows of all line tables, in the file's order, but for those of code that the linker discarded."""
    live = without_discarded(file, read_sequences(file), lambda rows: (rows[0].address, rows[-1].address))
    return [row for rows in live for row in rows]


def read_sequences(file: DebugSections) -> list[list[LineRow]]:
    """Return the rows for each stretch of code, in the file's order."""
    sequences: list[list[LineRow]] = []
    strings: dict[int, bytes] = {}
    for index in file.named(".debug_line"):
        cursor, pointers = Cursor(file.contents(index), file.where(index)), file.pointers(index)
        while cursor.remaining:
            start, length, offset_size = cursor.offset, cursor.u32(), 4
            if length == _WIDE_LENGTH:
                length, offset_size = cursor.u64(), 8
            if length > cursor.remaining:
                raise cursor.error(f"a line table of {length:#x} bytes passes its section's end", DAMAGED, start)
            if length:
                unit = Cursor(cursor.data, cursor.place, cursor.offset, cursor.offset + length)
                sequences += _Unit(file, unit, offset_size, pointers, strings).sequences()
            cursor.offset += length
    return sequences


class _Unit:
    """One line table: its header, then its program."""

    def __init__(
        self,
        file: DebugSections,
        cursor: Cursor,
        offset_size: int,
        pointers: dict[int, Place],
        strings: dict[int, bytes],
    ) -> None:
        self._file, self._cursor, self._offset_size = file, cursor, offset_size
        self._pointers, self._strings_of_form = pointers, strings
        version = cursor.u16()
        if not 2 <= version <= 5:
            raise cursor.error(f"a line table of version {version} is not supported")
        if version == 5:
            cursor.bytes(2)  # the sizes of an address and a segment
        program_start = cursor.integer(offset_size) + cursor.offset
        self._step = cursor.u8()
        if version >= 4:
            cursor.u8()  # operations in a VLIW instruction
        self._is_statement = bool(cursor.u8())
        self._line_base, self._line_range, opcode_base = (
            cursor.integer(1, signed=True),
            cursor.u8(),
            cursor.u8(),
        )
        if not self._line_range or not opcode_base:
            raise cursor.error("a line table's line range or opcode base is zero", DAMAGED)
        self._operand_counts = b"\0" + cursor.bytes(opcode_base - 1)
        self._directory = ""
        self._files = self._read_files() if version == 5 else self._read_old_files()
        cursor.offset = program_start

    def _read_old_files(self) -> list[str]:
        cursor = self._cursor
        folders = [b"", *iter(cursor.cstring, b"")]
        files = ["?"]
        for name in iter(cursor.cstring, b""):
            files.append(self._path(folders, cursor.uleb(), name))
            cursor.uleb(), cursor.uleb()  # time and size
        return files

    def _read_files(self) -> list[str]:
        folders = [name for name, _ in self._entries()] or [b""]
        self._directory, folders[0] = decode_name(folders[0]), b""
        return [self._path(folders, folder, name) for name, folder in self._entries()]

    def _path(self, folders: list[bytes], folder: int, name: bytes) -> str:
        prefix = folders[folder][:MAX_PATH_SIZE] if folder < len(folders) else b"?"
        return decode_name(posixpath.join(prefix, name))

    def _entries(self) -> Iterator[tuple[bytes, int]]:
        cursor = self._cursor
        formats = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.u8())]
        for _ in range(cursor.uleb()):
            values = {content: self._value(form) for content, form in formats}
            name, folder = values.get(dw.PATH), values.get(dw.DIRECTORY_INDEX, 0)
            if not isinstance(name, bytes) or not isinstance(folder, int):
                raise cursor.error("an entry of a line table's header has no name or folder", DAMAGED)
            yield name, folder

    def _value(self, form: int) -> int | bytes:
        cursor = self._cursor
        if form in _SIZE_OF_FORM:
            return cursor.integer(_SIZE_OF_FORM[form])
        if form in _STRINGS_OF_FORM:
            if form not in self._strings_of_form:
                sections = self._file.named(_STRINGS_OF_FORM[form])[:1]
                self._strings_of_form[form] = b"".join(map(self._file.contents, sections))
            strings, offset = self._strings_of_form[form], self._pointer(self._offset_size).address
            if not 0 <= offset < len(strings):
                raise cursor.error(f"a name at {offset:#x} lies outside {_STRINGS_OF_FORM[form]}", DAMAGED)
            return strings[offset : offset + MAX_PATH_SIZE].partition(b"\0")[0]
        if form == dw.FORM_STRING:
            return cursor.cstring()[:MAX_PATH_SIZE]
        if form == dw.FORM_UDATA:
            return cursor.uleb()
        if form == dw.FORM_BLOCK:
            return cursor.bytes(cursor.uleb())
        raise cursor.error(f"form {form:#x} in a line table's header is not supported")

    def _pointer(self, size: int) -> Place:
        field, value = self._cursor.offset, self._cursor.integer(size)
        return self._pointers.get(field, Place(0, value))

    def sequences(self) -> Iterator[list[LineRow]]:
        """Run the program. Each sequence of rows covers one stretch of code."""
        while self._cursor.remaining:
            if rows := list(self._sequence()):
                yield rows

    def _sequence(self) -> Iterator[LineRow]:
        cursor, files, opcode_base = self._cursor, self._files, len(self._operand_counts)
        section = address = column = 0
        file = line = 1
        is_statement, prologue_end, is_end = self._is_statement, False, False
        while cursor.offset < cursor.end and not is_end:
            opcode = cursor.u8()
            if opcode >= opcode_base:
                advance, line_step = divmod(opcode - opcode_base, self._line_range)
                address += advance * self._step
                line += line_step + self._line_base
                opcode = dw.COPY
            elif opcode == dw.SET_COLUMN:
                column = cursor.uleb()
            elif opcode == dw.NEGATE_STMT:
                is_statement = not is_statement
            elif opcode == dw.ADVANCE_LINE:
                line += cursor.sleb()
            elif opcode == dw.SET_FILE:
                file = cursor.uleb()
            elif opcode == dw.SET_PROLOGUE_END:
                prologue_end = True
            elif opcode == dw.EXTENDED:
                extended, place = self._extended()
                section, address = place[:2] if place else (section, address)
                is_end = extended == dw.END_SEQUENCE
            else:
                address += self._advance(opcode)
            if opcode == dw.COPY or is_end:
                name = files[file] if file < len(files) else "?"
                yield LineRow(section, address, self._directory, name, line, column, is_statement, prologue_end, is_end)
                prologue_end = False

    def _extended(self) -> tuple[int, Place | None]:
        """Read an extended opcode, and the address if it sets one."""
        cursor = self._cursor
        size = cursor.uleb()
        opcode = cursor.u8() if size else 0
        if opcode == dw.SET_ADDRESS and size <= 9:
            return opcode, self._pointer(size - 1)
        cursor.bytes(max(size - 1, 0))
        return opcode, None

    def _advance(self, opcode: int) -> int:
        """Read any other standard opcode's operands, and return how far it moves the address."""
        cursor = self._cursor
        if opcode == dw.ADVANCE_PC:
            return cursor.uleb() * self._step
        if opcode == dw.CONST_ADD_PC:
            return (255 - len(self._operand_counts)) // self._line_range * self._step
        if opcode == dw.FIXED_ADVANCE_PC:
            return cursor.u16()
        for _ in range(self._operand_counts[opcode]):
            cursor.uleb()
        return 0

"""Read the unwind records of an object, program or library, from `.eh_frame` and `.debug_frame`."""

import re
from collections.abc import Iterator
from itertools import islice
from struct import Struct
from typing import NamedTuple

from objsmith import targets
from objsmith.binary import Cursor
from objsmith.dwarf import opcodes as dw
from objsmith.dwarf.discarded import without_discarded
from objsmith.dwarf.frame_program import Instruction, RegisterNames, Rules, State, decode, run
from objsmith.dwarf.operation import Kind, Op, pack, register_count
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.elf.view import File, Place
from objsmith.errors import FormatError

_WIDE_LENGTH = 0xFFFFFFFF
_ADDRESS_MASK = (1 << 64) - 1
_FORMAT_MASK, _BASE_MASK = 0x0F, 0x70
_ULEB, _SLEB = 0x01, 0x09
_UDATA4, _UDATA8 = 0x03, 0x04
_STRUCT_OF_FORMAT = {form: Struct(f"<{code}") for form, code in zip((0, 2, 3, 4, 10, 11, 12), "QHIQhiq", strict=True)}
_USUAL_FDE, _USUAL_ENCODING = Struct("<IIiiB"), dw.PE_PCREL | dw.PE_SDATA4
_AUGMENTATION = re.compile(b"z[PLRSBG]{0,6}|S?")


class Dialect:
    """What a CIE says about how to read instructions. Equal CIEs of many files share one, and its results."""

    def __init__(self, machine: int, code_factor: int, data_factor: int, has_b_key: bool, initial: Cursor) -> None:
        target = targets.by_machine(machine)
        self.names = RegisterNames(target.unwinding.register_names if target else {})
        self.factors = code_factor, data_factor
        instructions = decode(initial, *self.factors)
        self.entry = run(instructions, State(), self.names, initial)[1]
        usual = decode(Cursor(target.unwinding.entry_state if target else b"", ""), *self.factors)
        # GNU as moves a function's first rows into its CIE.
        self.moved = instructions[len(usual) :] if instructions[: len(usual)] == usual else instructions
        if has_b_key:
            self.moved = [(0, Kind.B_KEY_FRAME, ()), *self.moved]
        self.rules_of_program: dict[bytes, list[Rules]] = {}


class _Cie(NamedTuple):
    dialect: Dialect
    has_augmentation: bool
    encoding: int
    lsda_encoding: int
    personality: Place | None
    is_signal: bool


class Record(UnwindRecord):
    """An FDE."""

    __slots__ = ("_cie", "_file", "_lsda", "_program")

    def __init__(self, file: File, cie: _Cie, place: Place, size: int, lsda: Place | None, program: Cursor) -> None:
        self._file, self._cie, self._lsda, self._program = file, cie, lsda, program
        self.section = place.section
        self.start = place.address
        self.size = size

    @property
    def name(self) -> str:
        return self._file.name_at(self.section, self.start)

    @property
    def signal_frame(self) -> bool:
        return self._cie.is_signal

    @property
    def personality(self) -> str | None:
        return self._describe(self._cie.personality)

    @property
    def lsda(self) -> str | None:
        return self._describe(self._lsda)

    @property
    def has_lsda(self) -> bool:
        """Whether there is an `lsda`; this looks no name up."""
        return self._lsda is not None

    def lsda_bytes(self, size: int) -> bytes:
        """Return up to `size` bytes from the start of the LSDA, or none if it is not in this file."""
        assert self._lsda
        try:
            return self._file.code_at(self._lsda.section, self._lsda.address, size)
        except FormatError:
            return b""

    @property
    def dialect(self) -> Dialect:
        """What the record's CIE says about how to read `program`."""
        return self._cie.dialect

    @property
    def program(self) -> bytes:
        """The call-frame instructions, still encoded."""
        program = self._program
        return bytes(program.data[program.offset : program.end])

    @property
    def rows(self) -> list[tuple[int, Op]]:
        dialect = self._cie.dialect
        rows = []
        for offset, kind, arguments in dialect.moved + self._instructions():
            count = register_count(kind)
            registers = [dialect.names.get(number, number) for number in arguments[:count]]
            rows.append((offset, pack(kind, *registers, *arguments[count:])))
        return rows

    @property
    def rules(self) -> list[Rules]:
        # Records with the same instructions share the list.
        dialect, key = self._cie.dialect, self.program
        rules = dialect.rules_of_program.get(key)
        if rules is None:
            rules = run(self._instructions(), dialect.entry, dialect.names, self._program)[0]
            dialect.rules_of_program[key] = rules
        return rules

    def _instructions(self) -> list[Instruction]:
        program = self._program
        cursor = Cursor(program.data, program.place, program.offset, program.end)
        return decode(cursor, *self._cie.dialect.factors)

    def _describe(self, place: Place | None) -> str | None:
        if place is None:
            return None
        prefix = f"{self._file.section_name(place.section)}+" if place.section else ""
        return place.symbol or self._file.name_at(*place[:2]) or f"{prefix}{place.address:#x}"


Dialects = dict[tuple[int, int, int, bool, bytes], Dialect]


def read_records(file: File, dialects: Dialects | None = None) -> list[Record]:
    """Return a file's records in its own order. Files that share `dialects` decode equal programs once."""
    dialects = {} if dialects is None else dialects
    records: list[Record] = []
    tables = [(index, name == ".debug_frame") for name in (".eh_frame", ".debug_frame") for index in file.named(name)]
    for index, is_debug in tables:
        cursor, address = Cursor(file.contents(index), file.where(index)), file.sections[index].address
        records += _Table(file, cursor, address, file.pointers(index), is_debug, dialects).records()
    records = without_discarded(file, records, lambda record: (record.start, record.start + record.size))
    if not file.sections:
        records += _records_by_segment(file, dialects)
    return records


def _records_by_segment(file: File, dialects: Dialects) -> Iterator[Record]:
    """Find the table as an unwinder does, in a file that has lost its section headers."""
    for segment in [segment for segment in file.segments if segment.type == elf.PT_GNU_EH_FRAME][:1]:
        index = Cursor(file.loaded_from(segment.address, ".eh_frame_hdr"), f"{file.name}:(.eh_frame_hdr)")
        _, pointer_encoding, count_encoding, _ = index.bytes(4)
        address = _Table(file, index, segment.address, {}, False, dialects).pointer(index, pointer_encoding).address
        count = None if count_encoding == dw.PE_OMIT else min(_number(index, count_encoding) & _ADDRESS_MASK, file.size)
        cursor = Cursor(file.loaded_from(address, ".eh_frame"), f"{file.name}:(.eh_frame)")
        yield from islice(_Table(file, cursor, address, {}, False, dialects).records(is_open_ended=True), count)


class _Table:
    """One section of CIEs and FDEs."""

    def __init__(
        self,
        file: File,
        cursor: Cursor,
        address: int,
        pointers: dict[int, Place],
        is_debug: bool,
        dialects: Dialects,
    ) -> None:
        self._file, self._cursor, self._address = file, cursor, address
        self._pointers, self._is_debug, self._dialects = pointers, is_debug, dialects

    def records(self, *, is_open_ended: bool = False) -> Iterator[Record]:
        """Yield the FDEs. A length of zero ends a table whose end is not known otherwise."""
        cursor, cies = self._cursor, dict[int, _Cie]()
        is_linked_eh_frame = not self._is_debug and not self._pointers
        while cursor.offset < cursor.end:
            if is_linked_eh_frame and (record := self._usual_fde(cies)):
                yield record
                continue
            start, length, id_form = cursor.offset, _number(cursor, _UDATA4), _UDATA4
            if length == _WIDE_LENGTH:
                length, id_form = cursor.u64(), _UDATA8 if self._is_debug else _UDATA4
            if not length:
                if is_open_ended:
                    return
                continue
            if length > cursor.remaining:
                raise cursor.error(f"a record of {length:#x} bytes passes the table's end", DAMAGED, start)
            field = cursor.offset
            cursor.offset += length
            body = Cursor(cursor.data, cursor.place, field, cursor.offset)
            identity = _number(body, id_form)
            if identity == ((1 << 8 * (body.offset - field)) - 1 if self._is_debug else 0):
                cies[start] = self._cie(body)
                continue
            if self._is_debug:
                cie_start = self._pointers[field].address if field in self._pointers else identity
            else:
                cie_start = field - identity
            if cie_start not in cies:
                raise cursor.error(f"a record names a CIE at {cie_start:#x}, where there is none", DAMAGED, start)
            yield self._fde(body, cies[cie_start])

    def pointer(self, cursor: Cursor, encoding: int) -> Place:
        """Read a pointer, or look up its relocation."""
        field, value = cursor.offset, _number(cursor, encoding)
        if field in self._pointers:
            return self._pointers[field]
        if encoding & _BASE_MASK not in (0, dw.PE_PCREL):
            raise cursor.error(f"pointer encoding {encoding:#04x} is not supported", offset=field)
        # Zero means "none", whatever it counts from.
        is_relative = value and encoding & dw.PE_PCREL
        return Place(0, (value + self._address + field if is_relative else value) & _ADDRESS_MASK)

    def _usual_fde(self, cies: dict[int, _Cie]) -> Record | None:
        """Read the next record at one go if it has the form of nearly all: a large library has 100,000."""
        cursor = self._cursor
        start, program = cursor.offset, cursor.offset + _USUAL_FDE.size
        if program > cursor.end:
            return None
        length, identity, distance, size, augmentation_size = _USUAL_FDE.unpack_from(cursor.data, start)
        cie, end = cies.get(start + 4 - identity), start + 4 + length
        if not (cie and cie.has_augmentation and cie.encoding == _USUAL_ENCODING):
            return None
        if augmentation_size or not distance or not program <= end <= cursor.end:
            return None
        cursor.offset = end
        place = Place(0, (self._address + start + 8 + distance) & _ADDRESS_MASK)
        return Record(self._file, cie, place, size, None, Cursor(cursor.data, cursor.place, program, end))

    def _fde(self, body: Cursor, cie: _Cie) -> Record:
        place, size, lsda = self.pointer(body, cie.encoding), _number(body, cie.encoding), None
        if cie.has_augmentation and (length := body.uleb()):
            augmentation = _part(body, length)
            if cie.lsda_encoding != dw.PE_OMIT:
                lsda = self.pointer(augmentation, cie.lsda_encoding)
        return Record(self._file, cie, place, size, lsda if lsda and any(lsda) else None, body)

    def _cie(self, body: Cursor) -> _Cie:
        start, version, letters = body.offset, body.u8(), body.cstring()
        if version not in (1, 3, 4) or not _AUGMENTATION.fullmatch(letters):
            what = f"a CIE of version {version} with augmentation {letters[:16]!r} is not supported"
            raise body.error(what, offset=start)
        if version == 4:
            body.bytes(2)  # the sizes of an address and a segment
        factors = body.uleb(), body.sleb()
        body.u8() if version == 1 else body.uleb()  # the return column
        encoding, lsda_encoding, personality = 0, dw.PE_OMIT, None
        augmentation = _part(body, body.uleb() if letters.startswith(b"z") else 0)
        for letter in letters.decode():
            if letter == "P":
                personality = self.pointer(augmentation, augmentation.u8())
            elif letter == "L":
                lsda_encoding = augmentation.u8()
            elif letter == "R":
                encoding = augmentation.u8()
        key = (self._file.machine, *factors, b"B" in letters, bytes(body.data[body.offset : body.end]))
        if key not in self._dialects:
            self._dialects[key] = Dialect(*key[:4], body)
        return _Cie(self._dialects[key], b"z" in letters, encoding, lsda_encoding, personality, b"S" in letters)


def _number(cursor: Cursor, encoding: int) -> int:
    form = encoding & _FORMAT_MASK
    if layout := _STRUCT_OF_FORMAT.get(form):
        start = cursor.offset
        if start + layout.size > cursor.end:
            raise cursor.error(f"truncated: needs {layout.size} bytes, has {cursor.remaining}", DAMAGED)
        cursor.offset += layout.size
        number: int = layout.unpack_from(cursor.data, start)[0]
        return number
    if form in (_ULEB, _SLEB):
        return cursor.uleb() if form == _ULEB else cursor.sleb()
    raise cursor.error(f"pointer encoding {encoding:#04x} is not supported")


def _part(cursor: Cursor, size: int) -> Cursor:
    start = cursor.offset
    cursor.bytes(size)
    return Cursor(cursor.data, cursor.place, start, cursor.offset)

"""Reading the values of one element."""

import builtins
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from operator import length_hint
from typing import NoReturn

from objsmith.binary import Cursor
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata.container import Container
from objsmith.exportdata.markers import calling_frames, describe_mismatch
from objsmith.exportdata.scalars import (
    MAX_INTEGER_BITS,
    MAX_RATIONAL_BITS,
    NEGATIVE_ZERO,
    BigFloat,
    Complex,
    Constant,
    Real,
    ScalarCode,
)
from objsmith.exportdata.wire_format import MARKED_TABLE, STRINGS, Reference, RelIndex, Section, Sync

Table = Sequence[int]
"""A section and then an index for each slot, as the file has them: not yet checked."""

_SHOWN_FRAMES = 8


class ElementReader:
    """Reads an element's values in the order in which `ElementWriter` wrote them.

    Every value is a LEB128 number, so the element is cut into numbers once and each read takes the next.
    """

    __slots__ = ("_rest", "data", "index", "numbers", "section", "table")

    numbers: Iterator[int]
    """The unread values as bare numbers, for a decoder that cannot afford a call for each. Markers are left out."""
    table: Table

    def __init__(self, data: Container, section: Section, index: RelIndex, marker: int | None = None) -> None:
        self.data, self.section, self.index = data, section, index
        element = data.raw(section, index)
        numbers = element if element.isascii() else _split_numbers(element)
        if section == STRINGS or not numbers or len(numbers) < (end := 2 * numbers[0] + 1):
            self._fail_in_table()
        self.table = numbers[1:end]
        self._rest = self.numbers = iter(numbers[end:])

    @property
    def remaining(self) -> int:
        """How many numbers are unread, those of markers included."""
        return length_hint(self._rest)

    def sync(self, marker: int) -> None:
        """Check the next marker, if the file has markers."""

    def uint(self) -> int:
        """Read an unsigned integer."""
        for value in self._rest:
            return value
        raise self.ran_out()

    def length(self) -> int:
        """Read the `uint` in front of a list, and refuse one that the rest of the element cannot hold."""
        value = self.uint()
        if value and value > length_hint(self._rest):
            raise self.error(f"a list of {value} items cannot fit in the rest of the element")
        return value

    def code(self, marker: int) -> int:
        """Read which of several forms follows."""
        return self.uint()

    def ref(self, section: int) -> RelIndex:
        """Read a reference, which must be to an element of `section`."""
        for slot in self._rest:
            if 2 * slot < len(self.table) and self.table[2 * slot] == section:
                index = self.table[2 * slot + 1]
                if index < self.data.counts[section]:
                    return index  # type: ignore[return-value]  # calling RelIndex would double the cost
            raise self._wrong_slot(slot, section)
        raise self.ran_out()

    def reference(self) -> Reference:
        """Read a reference to an element of any section."""
        self.sync(Sync.Ref)
        return self._target(self.uint())

    def follow(self, section: Section, marker: int | None = None) -> "ElementReader":
        """Read a reference to an element of `section`, and start reading that element."""
        return type(self)(self.data, section, self.ref(section), marker)

    def string(self) -> str:
        """Read a string. Bytes that are not UTF-8 become surrogate escapes."""
        return self.data.string(self.ref(STRINGS))

    def constant(self) -> Constant:
        """Read an exact constant."""
        self.sync(Sync.Constant)
        return Complex(self._real(), self._real()) if self.bool() else self._scalar()

    def error(self, what: str, hint: str = "", notes: Sequence[str] = ()) -> FormatError:
        """Return an error that names the file, section, element and offset of the last value read."""
        cursor = self._cursor(self.remaining + 1)
        return FormatError(Diagnostic(cursor.where(cursor.offset), what, hint, tuple(notes)))

    def _scalar(self) -> bool | str | Real:
        match code := self.code(Sync.Scalar):
            case ScalarCode.BOOL:
                return self.bool()
            case ScalarCode.STRING:
                return self.string()
            case ScalarCode.INT64:
                return self.int()
            case ScalarCode.BIG_INTEGER:
                return self._big(MAX_INTEGER_BITS)
            case ScalarCode.RATIONAL:
                numerator, denominator = self._big(MAX_RATIONAL_BITS), self._big(MAX_RATIONAL_BITS)
                if not denominator:
                    raise self.error("a rational constant has the denominator 0")
                return Fraction(numerator, denominator)
            case ScalarCode.BIG_FLOAT:
                text = self.string()
                if (value := BigFloat.parse(text)) is None:
                    raise self.error(f"{text[:40]!r} is not a hexadecimal float")
                return -0.0 if text == NEGATIVE_ZERO else value
        raise self.error(f"unknown kind of constant {code}")

    def _real(self) -> Real:
        value = self._scalar()
        if isinstance(value, bool | str):
            raise self.error(f"part of a complex constant is a {type(value).__name__}")
        return value

    def _big(self, max_bits: int) -> int:
        magnitude = self.bytes()
        if 8 * len(magnitude) > max_bits:
            raise self.error(f"a constant has {8 * len(magnitude)} bits; the limit is {max_bits}")
        value = int.from_bytes(magnitude, "big")
        return -value if self.bool() else value

    def _target(self, slot: int) -> Reference:
        if 2 * slot >= len(self.table):
            raise self.error(f"refers to slot {slot} of a table of {len(self.table) // 2}")
        section, index = self.table[2 * slot : 2 * slot + 2]
        if section >= len(self.data.counts) or index >= self.data.counts[section]:
            self._fail_in_table()
        return Reference(self.data.sections(section), RelIndex(index))

    def _wrong_slot(self, slot: int, section: int) -> FormatError:
        return self.error(f"expected a reference to a {self.data.sections(section).name}, found {self._target(slot)}")

    def _fail_in_table(self) -> NoReturn:
        if self.section == STRINGS:
            raise UsageError(Diagnostic(self.data.name, f"{self.section.name} holds bare strings", "use string()"))
        self.data.table(self.section, self.index)
        raise AssertionError("reading the table by itself explains what is wrong with it")

    def _cursor(self, numbers_left: int) -> Cursor:
        """Return a cursor at the point from which so many whole numbers are left."""
        cursor = self.data.cursor(self.section, self.index)
        for _ in range(len(_split_numbers(bytes(cursor.data))) - numbers_left):
            cursor.uleb()
        return cursor

    def ran_out(self) -> FormatError:
        """Return the error for a value that is wanted when none is left."""
        cursor = self._cursor(0)
        if cursor.remaining:
            cursor.uleb()  # raises: the number is too long, or cut short
        return cursor.error("truncated: the element ends before its last value")

    # Last, since their names hide the built-in types from the annotations below them.
    def bytes(self) -> bytes:
        """Read a string as its bytes."""
        self.sync(Sync.String)
        return self.data.raw(self.data.sections(STRINGS), self.ref(STRINGS))

    def bool(self) -> bool:
        """Read a flag."""
        for value in self._rest:
            if value > 1:
                raise self.error(f"a flag is {value}, not 0 or 1")
            return value == 1
        raise self.ran_out()

    def int(self) -> int:
        """Read a signed integer."""
        zigzag = ElementReader.uint(self)
        return zigzag >> 1 ^ -(zigzag & 1)


class MarkedReader(ElementReader):
    """Reads an element of a file with sync markers, and checks each."""

    __slots__ = ()

    def __init__(self, data: Container, section: Section, index: RelIndex, marker: int | None = None) -> None:
        self.data, self.section, self.index = data, section, index
        numbers = [] if section == STRINGS else _split_numbers(data.raw(section, index))
        self._rest = iter(numbers)
        count = numbers[4] if len(numbers) > 4 else len(numbers)
        if len(numbers) < 5 + 8 * count or [*islice(self._rest, 5)] != [*MARKED_TABLE.before_count, count]:
            self._fail_in_table()
        entries = [*islice(self._rest, 8 * count)]
        self.table = table = [0] * (2 * count)
        table[::2], table[1::2] = entries[4::8], entries[7::8]
        entries[4::8] = entries[7::8] = [0] * count
        if entries != [*MARKED_TABLE.before_section, 0, *MARKED_TABLE.before_index, 0] * count:
            self._fail_in_table()
        self.numbers = self._unmarked_numbers()
        if marker is not None:
            self.sync(marker)

    def values(self) -> Iterator[tuple[int, int | Reference | None]]:
        """Yield each remaining marker with the number or reference that it announces, if any."""
        while self.remaining:
            marker = ElementReader.uint(self)
            self._frame_slots()
            if marker == Sync.Ref:
                yield marker, self._target(self.uint())
            else:
                yield marker, ElementReader.uint(self) if Sync.Bool <= marker <= Sync.Uint else None

    def sync(self, marker: int) -> None:
        """Check the next marker."""
        found = ElementReader.uint(self)
        if found != marker:
            raise self._mismatch(marker, found)
        self._frame_slots()

    def uint(self) -> int:
        """Read an unsigned integer."""
        self.sync(Sync.Uint)
        return super().uint()

    def code(self, marker: int) -> int:
        """Read which of several forms follows."""
        self.sync(marker)
        return self.uint()

    def ref(self, section: int) -> RelIndex:
        """Read a reference, which must be to an element of `section`."""
        self.sync(Sync.Ref)
        self.sync(Sync.Uint)
        return super().ref(section)

    def string(self) -> str:
        """Read a string."""
        self.sync(Sync.String)
        return super().string()

    def _unmarked_numbers(self) -> Iterator[int]:
        while self.remaining:
            marker = ElementReader.uint(self)
            self._frame_slots()
            if Sync.Bool <= marker <= Sync.Uint:
                yield ElementReader.uint(self)

    def _frame_slots(self) -> list[int]:
        return [ElementReader.uint(self) for _ in range(ElementReader.uint(self))]

    def _mismatch(self, expected: int, found: int) -> FormatError:
        (diagnostic,) = self.error(describe_mismatch(expected, found)).diagnostics
        try:
            frames = [self._target(slot) for slot in self._frame_slots()[:_SHOWN_FRAMES]]
            written = [self.data.string(index) for section, index in frames if section == STRINGS]
        except FormatError:
            written = []  # it was no marker at all
        notes = [f"written at {frame}" for frame in written or ["an unknown place: the marker has no frames"]]
        notes += [f"read at {frame}" for frame in calling_frames(3, __name__, type(self.data).__module__)]
        return FormatError(diagnostic._replace(notes=tuple(notes)))

    def bool(self) -> builtins.bool:
        """Read a flag."""
        self.sync(Sync.Bool)
        return super().bool()

    def int(self) -> builtins.int:
        """Read a signed integer."""
        self.sync(Sync.Int)
        return super().int()


def _split_numbers(element: bytes) -> list[int]:
    """Return the LEB128 numbers of `element`, up to the first that is too long or cut short."""
    numbers, rest = [], iter(element)
    try:
        for first in rest:
            if first < 0x80:
                numbers.append(first)
            else:
                second = next(rest)
                numbers.append(first + 0x80 * (second if second < 0x80 else _long(second, rest)) - 0x80)
    except (StopIteration, OverflowError):
        pass  # `ran_out` explains it, if the number is ever asked for
    return numbers


def _long(second: int, rest: Iterator[int]) -> int:
    """Return what follows the first seven bits of a number that takes three bytes or more."""
    value = second - 0x80
    for shift in range(7, 57, 7):
        byte = next(rest)
        value |= (byte & 0x7F) << shift
        if byte < 0x80 and value < 1 << 57:
            return value
    raise OverflowError

"""Byte-level pieces that every format shares: names, alignment, LEB128 and a bounds-checked cursor."""

import os

from objsmith.errors import Diagnostic, FormatError

MAX_LEB128_BYTES = 10  # enough for 64 bits


def encode_name(name: str) -> bytes:
    """Return the bytes of a name; one that `decode_name` made of any bytes comes back as it was."""
    return name.encode("utf-8", "surrogateescape")


def decode_name(name: bytes) -> str:
    """Return a name as a string, even if it is not UTF-8."""
    return name.decode("utf-8", "surrogateescape")


def decode_path(path: bytes) -> str:
    """Return the string that opens the file with these bytes, whatever the locale. On Windows they are UTF-8."""
    return os.fsdecode(path) if os.name == "posix" else decode_name(path)


def align_up(value: int, alignment: int) -> int:
    """Round `value` up to a multiple of `alignment`, a power of two."""
    return (value + alignment - 1) & -alignment


def as_signed(value: int) -> int:
    """Return the two's-complement reading of the low 64 bits of `value`."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def is_power_of_two(value: int) -> bool:
    """Tell whether `value` is 1, 2, 4, 8 and so on."""
    return value > 0 and value & (value - 1) == 0


def uleb128(value: int) -> bytes:
    """Encode a number that is not negative: seven bits a byte, lowest first, the top bit meaning "more"."""
    assert value >= 0
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def sleb128(value: int) -> bytes:
    """Encode a number in two's complement; bit 6 of the last byte is its sign."""
    encoded = bytearray()
    while not -0x40 <= value < 0x40:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value & 0x7F)
    return bytes(encoded)


class Cursor:
    """Reads little-endian values from `data[offset:end]`, and raises `FormatError` past the end.

    `place` names the data in messages, as in "a.o:(.eh_frame)".
    """

    __slots__ = ("data", "end", "offset", "place")

    def __init__(self, data: bytes | memoryview, place: str, offset: int = 0, end: int | None = None) -> None:
        self.data = data
        self.place = place
        self.offset = offset
        self.end = len(data) if end is None else min(end, len(data))

    @property
    def remaining(self) -> int:
        """The number of bytes left to read."""
        return max(self.end - self.offset, 0)

    def where(self, offset: int) -> str:
        """Name the byte at `offset` for a message."""
        return f"{self.place}+{offset:#x}"

    def error(self, what: str, hint: str = "", offset: int | None = None) -> FormatError:
        """Return an error about the byte at `offset`, by default the next one."""
        return FormatError(Diagnostic(self.where(self.offset if offset is None else offset), what, hint))

    def u8(self) -> int:
        """Read one byte."""
        offset = self.offset
        if offset >= self.end:
            raise self._truncated(1)
        self.offset = offset + 1
        return self.data[offset]

    def u16(self) -> int:
        """Read two bytes."""
        return self.integer(2)

    def u32(self) -> int:
        """Read four bytes."""
        return self.integer(4)

    def u64(self) -> int:
        """Read eight bytes."""
        return self.integer(8)

    def integer(self, size: int, *, signed: bool = False) -> int:
        """Read an integer of `size` bytes."""
        return int.from_bytes(self.bytes(size), "little", signed=signed)

    def uleb(self) -> int:
        """Read an unsigned LEB128 number of at most 64 bits."""
        data, start = self.data, self.offset
        offset, value, shift = start, 0, 0
        while offset < self.end:
            byte = data[offset]
            offset += 1
            if shift == 63 and byte > 1:
                raise self.error("a LEB128 number is longer than 64 bits")
            if byte < 0x80:
                self.offset = offset
                return value | byte << shift
            value |= (byte & 0x7F) << shift
            shift += 7
        raise self._truncated(offset - start + 1)

    def sleb(self) -> int:
        """Read a signed LEB128 number of at most 64 bits."""
        start, value = self.offset, 0
        for shift in range(0, 7 * MAX_LEB128_BYTES, 7):
            byte = self.u8()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                value -= (byte & 0x40) << (shift + 1)
                if -(1 << 63) <= value < 1 << 63:
                    return value
                break
        raise self.error("a LEB128 number is longer than 64 bits", offset=start)

    def cstring(self) -> bytes:
        """Read up to a NUL, and step over it."""
        start = self.offset
        for offset in range(start, self.end):
            if not self.data[offset]:
                self.offset = offset + 1
                return bytes(self.data[start:offset])
        raise self.error("truncated: a string has no closing NUL")

    # Last, since its name hides the built-in type from the annotations below it.
    def bytes(self, size: int) -> bytes:
        """Read `size` bytes."""
        start = self.offset
        if not 0 <= size <= self.end - start:
            raise self._truncated(size)
        self.offset = start + size
        return bytes(self.data[start : start + size])

    def _truncated(self, size: int) -> FormatError:
        return self.error(f"truncated: needs {size} byte{'s' * (size != 1)}, has {self.remaining}")

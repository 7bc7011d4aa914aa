import random

import numpy as np
import pytest

from objsmith import FormatError
from objsmith.binary import Cursor, sleb128, uleb128
from objsmith.columns.arrays import bounds_of
from objsmith.columns.leb128 import get_uleb128, put_leb128, sleb128_sizes, uleb128_sizes

RANDOM = random.Random(1)
EDGES = [(1 << bits) + step for bits in range(64) for step in (-1, 0)]
UNSIGNED = [*EDGES, 2**64 - 1, *(RANDOM.getrandbits(RANDOM.randint(1, 64)) for _ in range(300))]
SIGNED = [value for edge in UNSIGNED if edge < 2**63 for value in (edge, -edge - 1)]


def encoded(values, sizes):
    bounds = bounds_of(sizes(values))
    data = np.empty(bounds[-1], np.uint8)
    put_leb128(data, bounds[:-1], values, sizes(values))
    return data, bounds


def test_examples_of_the_dwarf_standard():
    assert [uleb128(value).hex() for value in (2, 127, 128, 12857)] == ["02", "7f", "8001", "b964"]
    assert [sleb128(value).hex() for value in (-2, 127, -127, -129)] == ["7e", "ff00", "817f", "ff7e"]


@pytest.mark.parametrize(
    ("values", "dtype", "encode_one", "sizes", "decode"),
    [
        (UNSIGNED, np.uint64, uleb128, uleb128_sizes, Cursor.uleb),
        (range(256), np.uint8, uleb128, uleb128_sizes, Cursor.uleb),
        (SIGNED, np.int64, sleb128, sleb128_sizes, Cursor.sleb),
        (range(-128, 128), np.int8, sleb128, sleb128_sizes, Cursor.sleb),
        ([], np.int64, sleb128, sleb128_sizes, Cursor.sleb),
    ],
)
def test_columns_equal_a_plain_loop_and_read_back(values, dtype, encode_one, sizes, decode):
    data, bounds = encoded(np.array(values, dtype), sizes)
    pieces = [encode_one(value) for value in values]
    assert data.tobytes() == b"".join(pieces)
    assert np.diff(bounds).tolist() == [len(piece) for piece in pieces]
    cursor = Cursor(data.tobytes(), "data")
    assert [decode(cursor) for _ in values] == list(values)
    assert cursor.remaining == 0


def test_a_column_reads_back():
    values = [value for value in UNSIGNED if value < 2**63]
    data, bounds = encoded(np.array(values), uleb128_sizes)
    assert get_uleb128(data, bounds[1:] - 1, np.diff(bounds), 9).tolist() == values


def test_cursor_reads_fixed_widths_and_strings():
    cursor = Cursor(memoryview(bytes(range(1, 16)) + b"ab\0cd"), "data")
    assert (cursor.u8(), cursor.u16(), cursor.u32()) == (1, 0x0302, 0x07060504)
    assert (cursor.u64(), cursor.cstring(), cursor.bytes(2)) == (0x0F0E0D0C0B0A0908, b"ab", b"cd")


@pytest.mark.parametrize(
    ("data", "read", "message"),
    [
        (b"", Cursor.u8, "truncated: needs 1 byte, has 0"),
        (b"abc", Cursor.u32, "truncated: needs 4 bytes, has 3"),
        (b"abc", Cursor.cstring, "no closing NUL"),
        (b"\x80", Cursor.uleb, "truncated"),
        (b"\xff" * 9 + b"\x02", Cursor.uleb, "longer than 64 bits"),
        (b"\x80" * 20, Cursor.uleb, "longer than 64 bits"),
        (b"\xff" * 9 + b"\x01", Cursor.sleb, "longer than 64 bits"),
        (b"\x80" * 20, Cursor.sleb, "longer than 64 bits"),
    ],
)
def test_cursor_names_the_place_of_a_fault(data, read, message):
    with pytest.raises(FormatError, match=rf"a\.o\+0x2: .*{message}"):
        read(Cursor(b"xx" + data + b"\0", "a.o", 2, 2 + len(data)))

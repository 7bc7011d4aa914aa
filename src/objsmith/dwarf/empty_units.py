"""DWARF units that have an exact size and describe nothing, to cover gaps in debug sections."""

import struct

LEAST_SIZE = 96  # holds the largest of the units below

_COMPILE_UNIT, _LOCATION, _NAME, _DESCRIPTION = 0x11, 0x02, 0x03, 0x5A  # a DW_TAG and three DW_ATs
_FORM_STRING, _FORM_SEC_OFFSET, _UT_COMPILE, _OP_NOP, _LLE_START_END = 0x08, 0x17, 1, b"\x96", 7
_WITH_LOCATION, _WITH_FILLING = 1, 2  # our two abbreviation codes
ABBREVIATION_TABLE = bytes([
    _WITH_LOCATION, _COMPILE_UNIT, 0, _NAME, _FORM_STRING, _LOCATION, _FORM_SEC_OFFSET, 0, 0,
    _WITH_FILLING, _COMPILE_UNIT, 0, _NAME, _FORM_STRING, _DESCRIPTION, _FORM_STRING, 0, 0,
    0,
])  # fmt: skip
_UNIT_NAME = b"<padding>\0"
_LIST_HEADER = struct.pack("<HBBI", 5, 8, 0, 0)  # version, address size, segment size, no table of offsets
_LENGTH_SIZE = 4
_LONGEST_EXPRESSION = 1 << 13


def _unit(body: bytes) -> bytes:
    return len(body).to_bytes(_LENGTH_SIZE, "little") + body


def compile_units(size: int, abbreviations: int, old_list: int | None, new_list: int | None) -> bytes:
    """Return units for `.debug_info`. readelf warns of location lists that no unit refers to, so each given gets one.

    `abbreviations`, `old_list` and `new_list` are offsets in `.debug_abbrev`, `.debug_loc` and `.debug_loclists`.
    """
    header_4, header_5 = (
        struct.pack("<HIB", 4, abbreviations, 8),
        struct.pack("<HBBI", 5, _UT_COMPILE, 8, abbreviations),
    )
    units = b""
    for header, start, skip in ((header_4, old_list, 0), (header_5, new_list, _LENGTH_SIZE + len(_LIST_HEADER))):
        if start is not None:
            units += _unit(header + bytes([_WITH_LOCATION]) + _UNIT_NAME + struct.pack("<I", (start + skip) % 2**32))
    last = header_4 + bytes([_WITH_FILLING]) + _UNIT_NAME
    return units + _unit(last.ljust(size - len(units) - _LENGTH_SIZE - 1) + b"\0")


def line_table(size: int) -> bytes:
    """Return a version 4 table with no rows, whose one directory has a long name of spaces."""
    # Instruction length, operations for each, is_stmt, line base, line range and opcode base.
    header = struct.pack("<BBBbBB", 1, 1, 1, -5, 14, 1).ljust(size - 2 * _LENGTH_SIZE - 5) + bytes(3)
    return _unit(struct.pack("<H", 4) + _unit(header))


def location_list(size: int) -> bytes:
    """Return a DWARF 4 list: a base address, entries for an empty range, and the end mark."""
    base, end = struct.pack("<qq", -1, 0), bytes(16)
    lengths = _expression_lengths(size - len(base) - len(end), 18)
    return base + b"".join(struct.pack("<QQH", 1, 1, length) + _OP_NOP * length for length in lengths) + end


def location_lists_5(size: int) -> bytes:
    """Return a DWARF 5 unit with one such list. Each length is a LEB128 number of exactly two bytes."""
    entries = (
        struct.pack("<BQQBB", _LLE_START_END, 0, 0, length & 0x7F | 0x80, length >> 7) + _OP_NOP * length
        for length in _expression_lengths(size - _LENGTH_SIZE - len(_LIST_HEADER) - 1, 19)
    )
    return _unit(_LIST_HEADER + b"".join(entries) + b"\0")


def range_lists_5(size: int) -> bytes:
    """Return a DWARF 5 unit of empty lists."""
    return _unit(_LIST_HEADER.ljust(size - _LENGTH_SIZE, b"\0"))


def _expression_lengths(size: int, overhead: int) -> list[int]:
    """Split `size` evenly among entries that each take `overhead` bytes and an expression."""
    count = size // _LONGEST_EXPRESSION + 1
    return [(size + number) // count - overhead for number in range(count)]

"""Fill the room that an incremental link leaves in DWARF sections.

Debuggers walk these sections from one unit to the next, so a gap must itself be a valid unit that describes nothing.
"""

import struct
from typing import NamedTuple

from objsmith.elf import constants as elf
from objsmith.linker.model.chunks import Block, Chunk
from objsmith.linker.model.layout import Layout

INFO, LOCLISTS = b".debug_info", b".debug_loclists"
_ABBREV, _LINE, _LOC, _RNGLISTS = b".debug_abbrev", b".debug_line", b".debug_loc", b".debug_rnglists"
# Other debug sections get no room: they are small, or nothing refers into them, so moving them is cheap.
PADDED_SECTIONS = (INFO, _ABBREV, _LINE, _LOC, LOCLISTS, b".debug_ranges", _RNGLISTS)
LEAST_GAP = 96  # holds the largest of the units below

_COMPILE_UNIT, _LOCATION, _NAME, _DESCRIPTION = 0x11, 0x02, 0x03, 0x5A  # a DW_TAG and three DW_ATs
_FORM_STRING, _FORM_SEC_OFFSET, _UT_COMPILE, _OP_NOP, _LLE_START_END = 0x08, 0x17, 1, b"\x96", 7
_WITH_LOCATION, _WITH_FILLING = 1, 2  # our two abbreviation codes
_ABBREVIATIONS = bytes([
    _WITH_LOCATION, _COMPILE_UNIT, 0, _NAME, _FORM_STRING, _LOCATION, _FORM_SEC_OFFSET, 0, 0,
    _WITH_FILLING, _COMPILE_UNIT, 0, _NAME, _FORM_STRING, _DESCRIPTION, _FORM_STRING, 0, 0,
    0,
])  # fmt: skip
ABBREVIATIONS = Chunk("padding", _ABBREV, elf.SHT_PROGBITS, 0, 1, len(_ABBREVIATIONS), contents=_ABBREVIATIONS)
_UNIT_NAME = b"<padding>\0"
_LIST_HEADER = struct.pack("<HBBI", 5, 8, 0, 0)  # version, address size, segment size, no table of offsets
_LENGTH_SIZE = 4
_LONGEST_EXPRESSION = 1 << 13


class Gap(NamedTuple):
    """The room after one batch's share of a debug section."""

    name: bytes
    batch: int
    after: int  # the share's last input section
    start: int  # counted from that section's start
    size: int


def fill_gaps(gaps: tuple[Gap, ...], layout: Layout) -> list[Block]:
    """Return the units that cover the gaps. In `.debug_abbrev` and `.debug_ranges`, zeros will do."""
    # A unit's offset in its section is its address, since debug sections are at address 0.
    starts = {(gap.name, gap.batch): layout.address.item(gap.after) + gap.start for gap in gaps}
    blocks = []
    for name, batch, after, start, size in gaps:
        if name == INFO:
            lists = starts.get((_LOC, batch)), starts.get((LOCLISTS, batch))
            data = _compile_units(size, layout.chunks[ABBREVIATIONS.key].address, *lists)
        elif name == _LINE:
            data = _line_table(size)
        elif name == _LOC:
            data = _location_list(size)
        elif name in (LOCLISTS, _RNGLISTS):
            room = size - _LENGTH_SIZE - len(_LIST_HEADER)
            data = _unit(_LIST_HEADER + (_location_list_5(room) if name == LOCLISTS else bytes(room)))
        else:
            continue
        blocks.append(Block(layout.offset.item(after) + start, data))
    return blocks


def _unit(body: bytes) -> bytes:
    return len(body).to_bytes(_LENGTH_SIZE, "little") + body


def _compile_units(size: int, abbreviations: int, old_list: int | None, new_list: int | None) -> bytes:
    """readelf warns of location lists that no unit refers to, so the batch's filler lists each get a unit."""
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


def _line_table(size: int) -> bytes:
    """Return a version 4 table with no rows, whose one directory has a long name of spaces."""
    # Instruction length, operations for each, is_stmt, line base, line range and opcode base.
    header = struct.pack("<BBBbBB", 1, 1, 1, -5, 14, 1).ljust(size - 2 * _LENGTH_SIZE - 5) + bytes(3)
    return _unit(struct.pack("<H", 4) + _unit(header))


def _location_list(size: int) -> bytes:
    """Return a DWARF 4 list: a base address, entries for an empty range, and the end mark."""
    base, end = struct.pack("<qq", -1, 0), bytes(16)
    lengths = _expression_lengths(size - len(base) - len(end), 18)
    return base + b"".join(struct.pack("<QQH", 1, 1, length) + _OP_NOP * length for length in lengths) + end


def _location_list_5(size: int) -> bytes:
    """The same in DWARF 5. Each length is a LEB128 number of exactly two bytes."""
    entries = (
        struct.pack("<BQQBB", _LLE_START_END, 0, 0, length & 0x7F | 0x80, length >> 7) + _OP_NOP * length
        for length in _expression_lengths(size - 1, 19)
    )
    return b"".join(entries) + b"\0"


def _expression_lengths(size: int, overhead: int) -> list[int]:
    """Split `size` evenly among entries that each take `overhead` bytes and an expression."""
    count = size // _LONGEST_EXPRESSION + 1
    return [(size + number) // count - overhead for number in range(count)]

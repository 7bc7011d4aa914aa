"""Read the call-site table of a language-specific data area (LSDA), in the format that C++, C and Rust share.

The table says at which *landing pad* a function goes on when an exception leaves one of its calls.
"""

from collections.abc import Callable
from typing import NamedTuple

from objsmith.binary import Cursor
from objsmith.dwarf import opcodes as dw
from objsmith.errors import FormatError

_MAX_HEADER_SIZE = 32
_READ_OF_ENCODING: dict[int, Callable[[Cursor], int]] = {0x01: Cursor.uleb, 0x03: Cursor.u32, 0x0B: Cursor.u32}


class CallSite(NamedTuple):
    """Exceptions from `start` up to `end` lead to `landing_pad`. All three count from the function's start."""

    start: int
    end: int
    landing_pad: int


def read_call_sites(first_bytes: Callable[[int], bytes], function_size: int) -> list[CallSite] | None:
    """Return the sites that have a landing pad, by rising offset, or None if this is no table of such a function.

    `first_bytes` returns up to so many bytes from the LSDA's start.
    """
    sites, end = [], 0
    try:
        header = Cursor(first_bytes(_MAX_HEADER_SIZE), "an LSDA")
        if header.u8() != dw.PE_OMIT:  # the landing pads count from another address
            return None
        if header.u8() != dw.PE_OMIT:
            header.uleb()  # where the table of types is
        read, table_end = _READ_OF_ENCODING.get(header.u8()), header.uleb() + header.offset
        if read is None or table_end > _MAX_HEADER_SIZE * (function_size + 1):
            return None
        cursor = Cursor(first_bytes(table_end), "an LSDA", header.offset)
        while cursor.offset < table_end:
            start, size, landing_pad, _ = read(cursor), read(cursor), read(cursor), cursor.uleb()
            if start < end or not size or start + size > function_size or landing_pad >= function_size:
                return None
            end = start + size
            if landing_pad:
                sites.append(CallSite(start, end, landing_pad))
    except FormatError:
        return None
    return sites

"""The DWARF expressions that describe a realigned stack: an address, perhaps a load from it, perhaps an addition."""

from functools import lru_cache
from typing import NamedTuple

from objsmith.binary import Cursor, sleb128, uleb128
from objsmith.errors import ObjsmithError

_BREG0, _DEREF, _PLUS_UCONST, _CONSTU, _MINUS = 0x70, 0x06, 0x23, 0x10, 0x1C
_BREG_COUNT = 32


class Expression(NamedTuple):
    """`register + offset`; or, if it `loads`, what is there plus `addend`."""

    register: int
    offset: int
    loads: bool = False
    addend: int = 0

    def encode(self) -> bytes:
        """Return the expression's bytes."""
        code = bytes([_BREG0 + self.register]) + sleb128(self.offset) + bytes([_DEREF] * self.loads)
        if self.addend < 0:
            return code + bytes([_CONSTU]) + uleb128(-self.addend) + bytes([_MINUS])
        return code + bytes([_PLUS_UCONST]) + uleb128(self.addend) if self.addend else code


@lru_cache(maxsize=1024)
def parse_expression(code: bytes) -> Expression | None:
    """Return the expression in some bytes, or None if they have another shape."""
    cursor = Cursor(code, "an expression")
    try:
        register, offset = cursor.u8() - _BREG0, cursor.sleb()
        loads = bool(cursor.remaining) and cursor.u8() == _DEREF
        addend = cursor.uleb() if cursor.remaining and cursor.u8() == _PLUS_UCONST else 0
    except ObjsmithError:
        return None
    expression = Expression(register, offset, loads, addend if loads else 0)
    return expression if 0 <= register < _BREG_COUNT and expression.encode() == code else None

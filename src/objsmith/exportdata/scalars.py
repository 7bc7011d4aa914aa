"""Exact constants. Python's own types stand for most; these two classes hold the rest."""

import re
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

MAX_INTEGER_BITS = 1 << 17
MAX_RATIONAL_BITS = 1 << 13  # for each part; reducing a fraction takes quadratic time

NEGATIVE_ZERO = "-0"  # as the text of a BIG_FLOAT
_HEX_FLOAT = r"(-?)0x\.([0-9a-f]{1,2048})p([-+][0-9]{1,10})"


class ScalarCode(IntEnum):
    """How a scalar is stored."""

    BOOL = 0
    STRING = 1
    INT64 = 2
    BIG_INTEGER = 3
    RATIONAL = 4
    BIG_FLOAT = 5


class BigFloat(NamedTuple):
    """The number `mantissa * 2**exponent`, for magnitudes at which a `Fraction` would be unwieldy."""

    mantissa: int
    exponent: int

    @classmethod
    def parse(cls, text: str) -> "BigFloat | None":
        """Read what `str` writes, such as "0x.e7b6p+6644". The mantissa comes back odd, or zero."""
        match = re.fullmatch(_HEX_FLOAT, text)
        if match is None:
            return cls(0, 0) if text in ("0", NEGATIVE_ZERO) else None
        sign, digits, exponent = match.groups()
        mantissa = int(sign + digits, 16)
        if not mantissa:
            return cls(0, 0)
        zeros = (mantissa & -mantissa).bit_length() - 1
        return cls(mantissa >> zeros, int(exponent) - 4 * len(digits) + zeros)

    def __str__(self) -> str:
        if not self.mantissa:
            return "0"
        bits = self.mantissa.bit_length()
        digits = f"{abs(self.mantissa) << -bits % 4:x}".rstrip("0")
        return f"{'-' * (self.mantissa < 0)}0x.{digits}p{self.exponent + bits:+}"


Real = int | Fraction | BigFloat | float  # the only float is -0.0, which no fraction equals


class Complex(NamedTuple):
    """A complex number with exact parts."""

    real: Real
    imag: Real


Constant = bool | str | Real | Complex

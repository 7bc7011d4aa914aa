"""Refuse code that would hand an 80-bit `long double` to ucrtbase.dll, where that type is a plain `double`.

MinGW's compilers use 80 bits unless told otherwise. No header of an object says so, but its code does: only such
values are loaded and stored with x87's 10-byte instructions.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import NONE, Ints, is_among, where
from objsmith.errors import Diagnostic, LinkError

_MATHS = """
    acosh asinh atanh cabs cacos cacosh carg casin casinh catan catanh cbrt ccos ccosh cexp cimag clog clog10 conj
    copysign cpow cproj creal csin csinh csqrt ctan ctanh erf erfc exp2 expm1 fdim fma fmax fmin ilogb lgamma llrint
    llround log1p log2 logb lrint lround nan nearbyint nextafter nexttoward norm remainder remquo rint round scalbln
    scalbn tgamma trunc
"""
_OTHERS = "strtold wcstold _strtold_l _wcstold_l nexttoward nexttowardf _ldclass _ldsign _ldtest _ldpcomp"
_FUNCTIONS = frozenset(name.encode() for name in (*(f"{name}l" for name in _MATHS.split()), *_OTHERS.split()))
_FORMATTER = re.compile(rb"(__stdio_common_)?v?[fs]?n?w?(printf|scanf)(_[sp])?")
_CONVERSION = re.compile(rb"%\0?(?:[-+ #'*$.0-9]\0?){0,12}+L\0?[aefgAEFG]")  # narrow or wide
# fld and fstp of 10 bytes. Code in which these bytes do not occur needs no check.
EXTENDED_OPCODE = re.compile(rb"\xdb[\x28-\x2f\x38-\x3f\x68-\x6f\x78-\x7f\xa8-\xaf\xb8-\xbf]")


def may_take_long_double(imported: Iterable[bytes]) -> bool:
    """Tell whether code that imports these names needs the check at all."""
    names = (name.removeprefix(SLOT_PREFIX) for name in imported)
    return any(name in _FUNCTIONS or _FORMATTER.fullmatch(name) for name in names)


def check_long_double(objects: Objects, sections: Ints, imported: Iterable[bytes]) -> None:
    """Check the sections that are linked, given the names that they take from the C library."""
    names = {name.removeprefix(SLOT_PREFIX) for name in imported}
    use = next(map(decode_name, sorted(names & _FUNCTIONS)), None)
    if not use and may_take_long_double(names):
        use = next(_conversions(objects, sections), None)
    if use and (place := next(_extended_instructions(objects, sections), None)):
        what = f"the code has an 80-bit long double, but {use} would take it for a 64-bit one, as ucrtbase.dll does"
        hint = "compile with -mlong-double-64, or convert to double and use that type's function or format"
        raise LinkError(Diagnostic(place, what, hint, code="extended-long-double"))


def _conversions(objects: Objects, sections: Ints) -> Iterator[str]:
    """Yield each conversion such as %Lf in the data, with its place."""
    sections = sections[~objects.is_code(sections)]
    start, size = objects.sections.start[sections], objects.sections.size[sections]
    for match in _CONVERSION.finditer(objects.data.data):
        for row in where((start >= 0) & (start <= match.start()) & (match.end() <= start + size)).tolist():
            text = decode_name(match[0].replace(b"\0", b""))
            yield f"'{text}' at {objects.place(sections[row], match.start() - start[row])}"


def _extended_instructions(objects: Objects, sections: Ints) -> Iterator[str]:
    """Yield the places that load or store 10 bytes. Only decoding can tell those from parts of other instructions."""
    from objsmith.code.decoding import References, decode
    from objsmith.targets.x86_64 import X86_64

    sections = np.sort(sections[objects.is_code(sections) & (objects.sections.start[sections] >= 0)])
    rows = where(is_among(objects.relocations.section, sections))
    function, offset = sections.searchsorted(objects.relocations.section[rows]), objects.relocations.offset[rows]
    references = References(function, offset.astype(np.int64), np.full_like(rows, NONE), np.zeros_like(rows))
    code = decode(X86_64, objects.data, objects.sections.start[sections], objects.sections.size[sections], references)
    places = np.array([match.start() for match in EXTENDED_OPCODE.finditer(code.data.data)], np.int64)
    after_rex = places[code.data[places - 1] >> 4 == 4]
    for place in np.intersect1d(np.append(places, after_rex - 1), code.start).tolist():
        number = code.bounds.searchsorted(place, "right") - 1
        yield objects.place(sections[number], place - code.bounds[number])

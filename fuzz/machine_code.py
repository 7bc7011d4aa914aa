"""Machine code: any bytes are derived or declined, and the check accepts whatever rows were derived."""

import numpy as np

from objsmith import AARCH64, WINDOWS_X86_64, X86_64
from objsmith.code.decoding import decode
from objsmith.code.unwinding import follow
from objsmith.dwarf.lsda import CallSite

_TARGETS = (X86_64, AARCH64, WINDOWS_X86_64)
_X86 = (
    "85ff 7412 55 4889e5 53 4829fc ffd6 488b5df8 c9 c3 90 c3",
    "53 488d1d09000000 486304bb 4801d8 ffe0 08000000 0a000000 5b c3 6a01 6a02 ffd7 0f0b",
    "4c8d542408 4883e4e0 41ff72f8 55 4889e5 4152 ffd7 415a 5d 498d62f8 c3",
    "4c8d9c2400d0ffff 4881ec00100000 4c39dc 75f4 4881c400300000 c3",
)
_ARM = ("e00000b4 3f2303d5 fd7bbea9 f30b00f9 00003fd6 f30b40f9 fd7bc2a8 bf2303d5 c0035fd6",)


def seeds() -> list[bytes]:
    """Return functions, each after a byte that picks the target and the kind of LSDA."""
    return [bytes([first]) + bytes.fromhex(code) for first in range(9) for code in (_ARM if first % 3 == 1 else _X86)]


def check(data: bytes) -> None:
    """Read `data` as that byte and a function."""
    first, code = int.from_bytes(data[:1]), np.frombuffer(data[1:], np.uint8)
    decoded = decode(_TARGETS[first % 3], code, np.array([0]), np.array([len(code)]))
    starts = decoded.start.tolist()
    # All calls lead to one landing pad, which the first byte picks from the last instructions.
    sites = [CallSite(0, len(code), starts[-2 - first // 9 % len(decoded.form)])] if len(code) else []
    handlers = ({}, {0: None}, {0: sites})[first // 3 % 3]
    derived = follow(decoded, np.ones(1, np.bool_), None, handlers)
    assert len(derived.rows.function) + len(derived.declined) == 1
    assert not follow(decoded, np.zeros(1, np.bool_), derived.rows, handlers).findings

"""Which file and which symbol lie at an address of this process."""

import ctypes

import numpy as np

from objsmith.elf.records import SYMBOL
from objsmith.loader.linux import dl

_SYMBOL_RECORD = 1  # RTLD_DL_SYMENT
_dladdr1 = dl.c_function("dladdr1", ctypes.c_int, dl.Pointer, dl.Pointer, dl.Pointer, ctypes.c_int)  # not in musl


class _AddressInfo(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char_p), ("base", dl.Pointer), ("name", ctypes.c_char_p), ("address", dl.Pointer))


def symbol_at(address: int) -> tuple[bytes | None, int]:
    """Return the name and binding of a dynamic symbol that covers an address."""
    info, record = _AddressInfo(), dl.Pointer()
    _dladdr1(address, ctypes.byref(info), ctypes.byref(record), _SYMBOL_RECORD)
    if not record:
        return None, 0
    return info.name, np.frombuffer(ctypes.string_at(record, SYMBOL.itemsize), SYMBOL)["info"].item() >> 4


def mapped_files() -> dict[int, str]:
    """Return the path of each file that the process has mapped from its start, by that mapping's address."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps if " 00000000 " in line and "/" in line]
    return {int(row[0].partition("-")[0], 16): row[-1] for row in rows}

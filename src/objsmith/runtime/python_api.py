"""The names that CPython exports. An extension leaves them undefined, and finds them in the process that imports it."""

import os
import re
from functools import cache

from objsmith.files import read_bytes
from objsmith.runtime.stored import DATA

TABLE_PATH = os.path.join(DATA, "python.txt")  # written by tools/build_python_table.py
PYTHON_NAME = re.compile(rb"_Py|Py[A-Z_]")
# PyPy renames the whole API in this way, so that its extensions and CPython's cannot be mixed up.
_PYPY_PREFIXES = (b"PyPy", b"_PyPy")


def is_python_api(name: bytes) -> bool:
    """Tell whether a release of CPython in the table exports a name, or the running one does, which may be newer."""
    if not PYTHON_NAME.match(name):
        return False
    return name in exported_names() or name.startswith(_PYPY_PREFIXES) or _is_in_this_interpreter(name)


@cache
def exported_names() -> frozenset[bytes]:
    """Return the table's names."""
    return frozenset(read_bytes(TABLE_PATH).partition(b"\n")[2].split())


def _is_in_this_interpreter(name: bytes) -> bool:
    import ctypes

    return name.isascii() and hasattr(ctypes.pythonapi, name.decode())

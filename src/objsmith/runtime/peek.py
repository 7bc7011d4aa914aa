"""Look at a file's first bytes, before a linker reads it."""

import os

from objsmith.elf import constants as elf
from objsmith.elf.identify import kind_of
from objsmith.elf.records import FILE_HEADER


def read_start(path: str, size: int = FILE_HEADER.itemsize) -> bytes | None:
    """Return the first bytes of a regular file, or None if there is none at `path`."""
    try:
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                return file.read(size)
    except OSError:
        return b""  # the linker will say why it cannot be read
    return None


def is_shared(path: str) -> bool:
    """Tell whether a file is a shared library."""
    return starts_shared(read_start(path) or b"")


def starts_shared(head: bytes) -> bool:
    """Tell whether these are the first bytes of a shared library."""
    return kind_of(head)[0] == elf.ET_DYN

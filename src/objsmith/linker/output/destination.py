"""Where an image is built: in memory, or straight in the file that it will be."""

import mmap
from collections.abc import Callable
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.files import claim_blocks, replacing

MAX_PADDING = 1 << 31  # bytes of an output that come from no input and no table

Allocate = Callable[[int], Bytes]  # returns that many zeros


def in_memory(size: int) -> Bytes:
    """Allocate an image that is in no file."""
    return np.zeros(size, np.uint8)


class OutputFile(ExitStack):
    """A file that replaces `path` when the block ends well.

    A large image is built in a mapping of the file, which saves a copy and as much memory.
    """

    def __init__(self, path: str, *, executable: bool) -> None:
        super().__init__()
        self._path, self._executable = path, executable

    def allocate(self, size: int) -> Bytes:
        """Return the file's bytes, to be filled in. No reference to them may outlive the block."""
        file = self.enter_context(replacing(self._path, executable=self._executable))
        # Without its blocks, a full disk would kill the process at some later store.
        if claim_blocks(file, size) and (mapping := _map(file, size)):
            return as_bytes(mapping)
        image = in_memory(size)

        def write_unless_failed(failure: object, *_: object) -> None:
            if failure is None:
                file.write(image.data)

        self.push(write_unless_failed)
        return image


def _map(file: BinaryIO, size: int) -> mmap.mmap | None:
    try:
        with open(file.name, "r+b", buffering=0) as readable:
            return mmap.mmap(readable.fileno(), size)
    except OSError:  # some file systems cannot map for writing
        return None

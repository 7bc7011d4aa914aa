"""Where an image is built: in memory, or straight in the file that it will be."""

import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.errors import Diagnostic, LinkError
from objsmith.files import claim_blocks, replacing

MAX_PADDING = 1 << 31  # bytes of an output that come from no input and no table
_MAPPED_BYTES = 8 << 20

Allocate = Callable[[int], Bytes]  # returns that many zeros


def check_padding(size: int) -> None:
    """Refuse an output that alignments or fixed addresses have blown up."""
    if size > MAX_PADDING:
        what = f"the output would hold {size:#x} bytes of padding; the limit is {MAX_PADDING:#x}"
        raise LinkError(Diagnostic("", what, "lower the sections' alignments, and keep zero-filled data in .bss"))


def in_memory(size: int) -> Bytes:
    """Allocate an image that is in no file."""
    return np.zeros(size, np.uint8)


class OutputFile(ExitStack):
    """A file that replaces `path` when the block ends well.

    A large image is built in a mapping of the file, which saves a copy and as much memory.
    """

    contents: Callable[[], Bytes]  # reads the image back, even after another file has replaced it

    def __init__(self, path: str, *, executable: bool) -> None:
        super().__init__()
        self._path, self._executable = path, executable

    def allocate(self, size: int) -> Bytes:
        """Return the file's bytes, to be filled in. No reference to them may outlive the block."""
        file = self.enter_context(replacing(self._path, executable=self._executable))
        # Without its blocks, a full disk would kill the process at some later store.
        if claim_blocks(file, size) and size >= _MAPPED_BYTES:
            with suppress(OSError), open(file.name, "r+b", buffering=0) as both:  # not every file system can
                mapping, self.contents = mmap.mmap(both.fileno(), size), _Reader(file.name)
                return as_bytes(mapping)
        image = in_memory(size)
        self.contents = lambda: image

        def write_unless_failed(failure: object, *_: object) -> None:
            if failure is None:
                file.write(image.data)

        self.push(write_unless_failed)
        return image


class _Reader:
    """Holds a file open for reading only: a program that is open for writing cannot be run."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __call__(self) -> Bytes:
        return as_bytes(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ))

"""Where an image is built: in memory, or straight in the file that it will be."""

import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.errors import Diagnostic, FileError, LinkError
from objsmith.files import claim_blocks, replacing, reporting

MAX_PADDING = 1 << 31  # bytes of an output that come from no input and no table
_MAPPED_BYTES = 8 << 20

Allocate = Callable[[int], Bytes]  # returns that many zeros


def check_padding(size: int) -> None:
    """Refuse an output that alignments or fixed addresses have blown up."""
    if size > MAX_PADDING:
        what = f"the output would hold {size:#x} bytes of padding; the limit is {MAX_PADDING:#x}"
        hint = "lower the sections' alignments, and keep zero-filled data in .bss"
        raise LinkError(Diagnostic("", what, hint, code="limit"))


def in_memory(size: int) -> Bytes:
    """Allocate an image that is in no file."""
    return np.zeros(size, np.uint8)


class OutputFile(ExitStack):
    """A file that replaces `path` when the block ends well.

    A large image is built in a mapping of the file, which saves a copy and as much memory.
    """

    contents: Callable[[], Bytes]  # returns the image, even after another file has replaced it

    def __init__(self, path: str, *, executable: bool) -> None:
        super().__init__()
        self._path, self._executable = path, executable

    def allocate(self, size: int) -> Bytes:
        """Return the file's bytes, to be filled in. No reference to them may outlive the block."""
        file = self.enter_context(replacing(self._path, executable=self._executable))
        # Reserve the disk space first. Otherwise a full disk would kill the process at a store into the mapping.
        if size >= _MAPPED_BYTES and claim_blocks(file, size):
            path = f"/proc/self/fd/{file.fileno()}"  # the file may have no name yet
            with suppress(OSError), open(path, "r+b", buffering=0) as both:  # if it cannot be mapped, write it
                mapping, reader = mmap.mmap(both.fileno(), size), OutputReader(path, self._path)
                self.contents = reader.read
                self.callback(reader.seal)
                return as_bytes(mapping)
        image = in_memory(size)
        self.contents = lambda: image

        def write_unless_failed(failure: object, *_: object) -> None:
            if failure is None:
                file.write(image.data)

        self.push(write_unless_failed)
        return image


class OutputReader:
    """Reads an output back. It holds the file open for reading only: a program that is open for writing cannot run."""

    def __init__(self, path: str, name: str) -> None:
        self._descriptor, self._name = os.open(path, os.O_RDONLY), name
        weakref.finalize(self, os.close, self._descriptor)

    @classmethod
    def of(cls, path: str) -> Callable[[], Bytes]:
        """Return what reads back a file that has just been finished."""
        with reporting(path, "read"):
            reader = cls(path, path)
        reader.seal()
        return reader.read

    def seal(self) -> None:
        """Note the finished file's time. Adding a nanosecond tells it from a later write in the same clock tick."""
        status = os.fstat(self._descriptor)
        with suppress(OSError):
            os.utime(self._descriptor, ns=(status.st_atime_ns, status.st_mtime_ns + 1))
        self._size, self._time = status.st_size, os.fstat(self._descriptor).st_mtime_ns

    def read(self) -> Bytes:
        """Return the file's bytes, if they are still those of the link."""
        image, done = np.empty(self._size, np.uint8), 0
        with reporting(self._name, "read"):
            while count := os.preadv(self._descriptor, [image[done:].data], done):
                done += count
            status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != (self._size, self._time):
            what, hint = "the output was changed after the link", "take its bytes before changing it, or link again"
            raise FileError(Diagnostic(self._name, what, hint, code="output-changed"))
        return image

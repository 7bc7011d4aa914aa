"""Input files as values: two are equal only if their contents are known to be."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from io import FileIO
from typing import NamedTuple

from objsmith.columns.arrays import Bytes
from objsmith.elf.records import FILE_HEADER
from objsmith.errors import Diagnostic, FileError
from objsmith.files import reporting

HEAD_SIZE = FILE_HEADER.itemsize
# A file could change again within its timestamps' resolution without showing it.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MAX_STREAM_BYTES = 1 << 28
_SIGURG = 23


class Source(NamedTuple):
    """One state of one file."""

    name: str  # for messages
    size: int
    head: bytes  # the first bytes, which tell its kind
    data: bytes | None = None  # the contents, if it is not on disk
    path: str = ""
    identity: tuple[int, int] | None = None  # equal for two paths of one file
    times: tuple[int, int] = (0, 0)  # of the last change to its contents, and to anything
    doubt: object = None  # equals nothing else if the contents could change while the times stay
    is_lazy: bool = False  # its objects are linked only if they are needed
    archive: str = ""  # the thin archive that names it
    share: tuple[int, int] = (0, 1)  # a batch may take only the n-th of so many shares of an archive's members

    @classmethod
    def in_memory(cls, name: str, data: bytes) -> "Source":
        """Wrap contents that are in no file."""
        return cls(name, len(data), data[:HEAD_SIZE], data)

    @classmethod
    def on_disk(cls, path: str, name: str = "") -> "Source":
        """Look at a file as it is now."""
        name, now = name or path, time.time_ns()
        with reporting(name, "read"), FileIO(path) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return cls.in_memory(name, _read_stream(file, name))
            changed = max(status.st_ctime_ns, min(status.st_mtime_ns, now))
            is_settled = now - changed > (_FINE_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS)
            doubt = None if is_settled and not _is_open_for_writing(file) else object()
            head = file.read(HEAD_SIZE)
        identity, times = (status.st_dev, status.st_ino), (status.st_mtime_ns, status.st_ctime_ns)
        return cls(name, status.st_size, head, None, path, identity, times, doubt)

    def read(self) -> bytes:
        """Return the contents."""
        if self.data is not None:
            return self.data
        with reporting(self.name, "read"), FileIO(self.path) as file:
            data = file.readall()
        if len(data) != self.size:
            raise self.changed()
        return data

    def map(self) -> "Bytes":
        """Superseded by `mapping.opened`."""
        from objsmith.linker.input.mapping import load

        return load([self])[0]

    def changed(self) -> FileError:
        """Return the error for a file that is no longer in this state."""
        hint = "link again once it is complete"
        return FileError(Diagnostic(self.name, "the file changed during the link", hint, code="input-changed"))


def _is_open_for_writing(file: FileIO) -> bool:
    """A write through a shared mapping need not change a file's times, but Linux gives no lease while one is possible.

    Only a file's owner may ask.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, _SIGURG)  # a writer would otherwise send SIGIO, which kills
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read_stream(file: FileIO, name: str) -> bytes:
    data = bytearray()
    while piece := file.read(1 << 20):
        data += piece
        if len(data) > _MAX_STREAM_BYTES:
            what = f"a pipe or device gave more than {_MAX_STREAM_BYTES >> 20} MiB"
            raise FileError(Diagnostic(name, what, "save the input as a regular file"))
    return bytes(data)


def in_batches(sources: "Sequence[Source]", is_lazy: object) -> list[tuple[Source, ...]]:
    """Moved to batches.py."""
    from objsmith.linker.input import batches

    return batches.in_batches(sources)

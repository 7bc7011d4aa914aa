"""Input files as values, and their batches. Two sources are equal only if their contents are known to be."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from io import FileIO
from typing import NamedTuple

from objsmith.elf.archive import is_archive
from objsmith.elf.records import FILE_HEADER
from objsmith.errors import Diagnostic, FileError
from objsmith.files import reporting

BATCH_BYTES = 16 << 20
_LEAST_BATCH_BYTES = 256 << 10
MAPPED_BYTES = 128 << 10  # a smaller file is quicker to read than to map
_MOST_SHARES = 16  # each walks all of its archive's member headers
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
    missing: tuple[Diagnostic, tuple[bytes, ...]] | None = None  # a thin archive's member: why, and what it defined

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

    def changed(self) -> FileError:
        """Return the error for a file that is no longer in this state."""
        hint = "link again once it is complete"
        return FileError(Diagnostic(self.name, "the file changed during the link", hint, code="input-changed"))


def in_batches(sources: Sequence[Source], is_incremental: bool) -> list[tuple[Source, ...]]:
    """Split files into runs that are quick to read again when one of them changes."""
    batches: list[list[Source]] = [[]]
    total, has_archive, limit = 0, False, BATCH_BYTES
    if is_incremental:  # an edit costs a whole batch, so even a link of middle size gets many
        limit = min(limit, max(_LEAST_BATCH_BYTES, 1 << sum(map(_weight, sources)).bit_length() >> 5))
    for source in sources:
        weight = _weight(source)
        # Objects are what gets edited, so they stay apart from the large archives that follow them.
        is_large_archive = source.is_lazy and weight >= MAPPED_BYTES
        if batches[-1] and (max(total, weight) >= limit or (is_large_archive and not has_archive)):
            batches.append([])
            total, has_archive = 0, False
        batches[-1].append(source)
        total, has_archive = total + weight, has_archive or is_large_archive
    return [share for batch in batches for share in _shares(tuple(batch))]


def _shares(batch: tuple[Source, ...]) -> list[tuple[Source, ...]]:
    """Split a large archive, so that each share's tables fit the cache."""
    count = min(_weight(batch[0]) // BATCH_BYTES, _MOST_SHARES) if len(batch) == 1 else 0
    if count < 2 or not is_archive(batch[0].head):
        return [batch]
    return [(batch[0]._replace(share=(number, count)),) for number in range(count)]


def _weight(source: Source) -> int:
    """Round a file's size down to a power of two, so that an edit rarely moves the borders between batches."""
    return 1 << source.size.bit_length() >> 1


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

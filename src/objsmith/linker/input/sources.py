"""Input files as values: two are equal only if their contents are known to be."""

import ctypes
import mmap
import os
import stat
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.elf.archive import is_archive
from objsmith.errors import Diagnostic, FileError
from objsmith.files import reporting

BATCH_BYTES = 16 << 20
_MOST_SHARES = 16  # each walks all of its archive's member headers
_MAPPED_BYTES = 128 << 10  # a smaller file is quicker to read than to map
_MAP_FIXED = 0x10
# A file could change again within its timestamps' resolution without showing it.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MAX_STREAM_BYTES = 1 << 28


class Source(NamedTuple):
    """One state of one file."""

    name: str  # for messages
    path: str
    size: int
    identity: object  # equal for two paths of one file
    stamp: object  # changes with the contents
    data: bytes | None = None
    archive: str = ""  # the thin archive that names it
    share: tuple[int, int] = (0, 1)  # a batch may take only the n-th of so many shares of an archive's members

    @classmethod
    def in_memory(cls, name: str, data: bytes) -> "Source":
        """Wrap contents that are in no file."""
        return cls(name, "", len(data), None, None, data)

    @classmethod
    def on_disk(cls, path: str, name: str = "") -> "Source":
        """Look at a file as it is now."""
        with reporting(name or path, "read"):
            now, status = time.time_ns(), os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return cls.in_memory(name or path, _read_stream(path))
        changed = max(status.st_ctime_ns, min(status.st_mtime_ns, now))
        tick = _FINE_TICK_NS if changed % 1_000_000 else _COARSE_TICK_NS
        stamp = (status.st_mtime_ns, status.st_ctime_ns) if now - changed > tick else object()
        return cls(name or path, path, status.st_size, (status.st_dev, status.st_ino), stamp)

    def read(self, limit: int | None = None) -> bytes:
        """Return the contents, or their start."""
        if self.data is not None:
            return self.data[:limit]
        with reporting(self.name, "read"), open(self.path, "rb", buffering=0) as file:
            return file.read(-1 if limit is None else limit)

    def map(self) -> Bytes:
        """Return the contents without reading them."""
        if self.data is not None or not self.size:
            return as_bytes(self.data or b"")
        with reporting(self.name, "read"), open(self.path, "rb", buffering=0) as file:
            self._check_size(os.fstat(file.fileno()).st_size)
            return as_bytes(mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ))

    def put(self, out: Bytes) -> None:
        """Make `out`, which has the file's size, hold its contents."""
        if self.data is not None:
            out[:] = as_bytes(self.data)
            return
        with reporting(self.name, "read"), open(self.path, "rb", buffering=0) as file:
            self._check_size(os.fstat(file.fileno()).st_size)
            if not (self.is_mapped and _map_over(out, file.fileno())):
                done = 0
                while count := file.readinto(out[done:].data):
                    done += count
                self._check_size(done)

    @property
    def is_mapped(self) -> bool:
        """Whether `put` lays the file's pages over its argument, which must then be whole pages of our own."""
        return self.data is None and self.size >= _MAPPED_BYTES and sys.platform == "linux"

    def _check_size(self, size: int) -> None:
        if size != self.size:
            what = f"the file changed from {self.size} to {size} bytes during the link"
            raise FileError(Diagnostic(self.name, what, "link again once it is complete"))


def load(sources: Sequence[Source]) -> tuple[Bytes, list[int]]:
    """Return one range of addresses that holds all of `sources`, and where each starts in it."""
    if len(sources) == 1 and sources[0].data is not None:
        return sources[0].map(), [0]
    starts, end = [], 0
    for source in sources:
        align = mmap.PAGESIZE if source.is_mapped else 1
        starts.append(align_up(end, align))
        end = align_up(starts[-1] + source.size, align)
    if any(source.is_mapped for source in sources):
        data = as_bytes(mmap.mmap(-1, end, mmap.MAP_PRIVATE))  # unmapping it also unmaps what lies over it
    else:
        data = np.empty(end, np.uint8)
    for source, start in zip(sources, starts, strict=True):
        source.put(data[start : start + source.size])
    return data, starts


def in_batches(sources: Sequence[Source], is_lazy: Sequence[bool]) -> list[tuple[Source, ...]]:
    """Split files into runs that are quick to read again when one of them changes."""
    batches: list[list[Source]] = [[]]
    total, has_archive = 0, False
    for source, is_library in zip(sources, is_lazy, strict=True):
        weight = _weight(source)
        # Objects are what gets edited, so they stay apart from the large archives that follow them.
        is_large_archive = is_library and weight >= _MAPPED_BYTES
        if batches[-1] and (max(total, weight) >= BATCH_BYTES or (is_large_archive and not has_archive)):
            batches.append([])
            total, has_archive = 0, False
        batches[-1].append(source)
        total, has_archive = total + weight, has_archive or is_large_archive
    return [share for batch in batches for share in _shares(tuple(batch))]


def _shares(batch: tuple[Source, ...]) -> list[tuple[Source, ...]]:
    """Split a large archive, so that each share's tables fit the cache."""
    count = min(_weight(batch[0]) // BATCH_BYTES, _MOST_SHARES) if len(batch) == 1 else 0
    if count < 2 or not (batch[0].is_mapped or batch[0].data) or not is_archive(batch[0].read(64)):
        return [batch]
    return [(batch[0]._replace(share=(number, count)),) for number in range(count)]


def _weight(source: Source) -> int:
    """Only the size's magnitude counts, so that an edit rarely moves the borders between batches."""
    return 1 << source.size.bit_length() >> 1


def _map_over(out: Bytes, descriptor: int) -> bool:
    """Python's own mmap cannot choose an address, and would keep a descriptor open for each file."""
    address = out.ctypes.data
    flags = mmap.MAP_PRIVATE | _MAP_FIXED
    return bool(_system_mmap()(address, len(out), mmap.PROT_READ, flags, descriptor, 0) == address)


@cache
def _system_mmap() -> Callable[..., object]:
    address, number = ctypes.c_void_p, ctypes.c_int
    signature = ctypes.CFUNCTYPE(address, address, ctypes.c_size_t, number, number, number, ctypes.c_long)
    return signature(("mmap", ctypes.CDLL(None)))


def _read_stream(path: str) -> bytes:
    with open(path, "rb") as file:
        pieces = []
        while piece := file.read(1 << 20):
            pieces.append(piece)
            if len(pieces) << 20 > _MAX_STREAM_BYTES:
                what = f"a pipe or device gave more than {_MAX_STREAM_BYTES >> 20} MiB"
                raise FileError(Diagnostic(path, what, "save the input as a regular file"))
    return b"".join(pieces)

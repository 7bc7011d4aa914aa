"""Input files as values: two are equal only if their contents are known to be."""

import mmap
import os
import stat
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.errors import Diagnostic, FileError
from objsmith.files import reporting

# Files from this size on are mapped and form a batch of their own; smaller ones are read together.
BATCH_BYTES = 4 << 20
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

    def read_into(self, out: Bytes) -> None:
        """Fill `out`, which has the file's size."""
        if self.data is not None:
            out[:] = as_bytes(self.data)
            return
        with reporting(self.name, "read"), open(self.path, "rb") as file:
            self._check_size(file.readinto(out.data))

    def _check_size(self, size: int) -> None:
        if size != self.size:
            what = f"the file changed from {self.size} to {size} bytes during the link"
            raise FileError(Diagnostic(self.name, what, "link again once it is complete"))


def load(sources: Sequence[Source], may_map: bool) -> tuple[Bytes, list[int]]:
    """Return one buffer that holds all of `sources`, and where each starts."""
    if len(sources) == 1 and (sources[0].data is not None or (may_map and sources[0].size >= BATCH_BYTES)):
        return sources[0].map(), [0]
    starts = list(accumulate((source.size for source in sources), initial=0))
    data = np.empty(starts.pop(), np.uint8)
    for source, start in zip(sources, starts, strict=True):
        source.read_into(data[start : start + source.size])
    return data, starts


def in_batches(sources: Sequence[Source]) -> list[tuple[Source, ...]]:
    """Split files into runs of about BATCH_BYTES."""
    batches: list[list[Source]] = [[]]
    total = 0
    for source in sources:
        # Only the size's magnitude counts, so that an edit rarely moves the borders between batches.
        weight = 1 << source.size.bit_length() >> 1
        if batches[-1] and max(total, weight) >= BATCH_BYTES:
            batches.append([])
            total = 0
        batches[-1].append(source)
        total += weight
    return [tuple(batch) for batch in batches]


def _read_stream(path: str) -> bytes:
    with open(path, "rb") as file:
        pieces = []
        while piece := file.read(1 << 20):
            pieces.append(piece)
            if len(pieces) << 20 > _MAX_STREAM_BYTES:
                what = f"a pipe or device gave more than {_MAX_STREAM_BYTES >> 20} MiB"
                raise FileError(Diagnostic(path, what, "save the input as a regular file"))
    return b"".join(pieces)

"""Bring input files into memory, and survive one that is truncated meanwhile.

Large files are mapped. Touching a mapped page that the file no longer has raises SIGBUS, which would kill the
process. While a link runs, a handler puts zeros in place of such a file, and the link then ends in an error.
"""

import ctypes
import mmap
import os
import sys
from _thread import allocate_lock
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import FileIO
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from objsmith.binary import align_up
from objsmith.columns.arrays import Bytes
from objsmith.columns.buffers import as_bytes
from objsmith.files import libc, reporting
from objsmith.linking.disk.input_files import MAPPED_BYTES, Source

_MAP_FIXED, _SIGBUS = 0x10, 7

_files_in: WeakKeyDictionary[mmap.mmap, dict[int, Source]] = WeakKeyDictionary()  # by address
_zeroed: set[object] = set()  # states of files: a copy that keeps its original's time could hide the change
_guards: list[object] = []
_guards_lock = allocate_lock()
_outer_action = ctypes.create_string_buffer(256)  # a struct sigaction, which is only saved and restored


class Buffer:
    """The bytes of a batch's files. It compares by identity, since comparing a mapped file that shrank would crash."""

    def __init__(self, data: Bytes, mapped: Sequence[tuple[int, int]] = ()) -> None:
        self.data = data
        self._mapped = mapped  # the start and end of each file that is mapped

    def release(self, start: int = 0, end: int | None = None) -> None:
        """Take the mapped files' pages in a range out of this process's memory. They come back if they are touched."""
        for first, last in self._mapped:
            first, last = (
                align_up(max(first, start), mmap.PAGESIZE),
                min(last, last if end is None else end) & -mmap.PAGESIZE,
            )
            if first < last:
                libc().madvise(
                    ctypes.c_void_p(self.data.ctypes.data + first), ctypes.c_size_t(last - first), mmap.MADV_DONTNEED
                )


def load(sources: Sequence[Source]) -> tuple[Buffer, list[int]]:
    """Return one range of addresses that holds all of `sources`, and where each starts. Read it under `guarding`."""
    if len(sources) == 1 and sources[0].data is not None:
        return Buffer(as_bytes(sources[0].data)), [0]
    starts, end = [], 0
    for source in sources:
        align = mmap.PAGESIZE if _is_mapped(source) else 1
        starts.append(align_up(end, align))
        end = align_up(starts[-1] + source.size, align)
    mapped: dict[int, Source] = {}
    if any(map(_is_mapped, sources)):
        with reporting(max(sources, key=lambda source: source.size).name, "map"):
            data = as_bytes(space := mmap.mmap(-1, end, mmap.MAP_PRIVATE))  # unmapping it unmaps what lies over it
        _files_in[space] = mapped
    else:
        data = np.empty(end, np.uint8)
    for source, start in zip(sources, starts, strict=True):
        out = data[start : start + source.size]
        if source.data is not None:
            out[:] = as_bytes(source.data)
            continue
        with reporting(source.name, "read"), FileIO(source.path) as file:
            done = os.fstat(file.fileno()).st_size
            if _is_mapped(source) and _map_at(out.ctypes.data, source.size, file.fileno()):
                mapped[out.ctypes.data] = source
            elif done == source.size:
                done = 0
                while count := file.readinto(out[done:].data):
                    done += count
        if done != source.size:
            raise source.changed()
    base = data.ctypes.data if mapped else 0
    return Buffer(data, [(at - base, at - base + source.size) for at, source in mapped.items()]), starts


@contextmanager
def guarding(sources: Sequence[Source]) -> Iterator[None]:
    """Raise at the end of the block, in place of any other error, if a mapped one of `sources` changed in it."""
    if not (mapped := list(filter(_is_mapped, sources))):
        yield
        return
    with _guards_lock:
        if not _guards:
            libc().sigaction(_SIGBUS, None, _outer_action)
            libc().signal(_SIGBUS, _bus_error_handler())
        _guards.append(mapped)
    try:
        yield
    finally:
        with _guards_lock:
            _guards.pop()
            if not _guards:
                libc().sigaction(_SIGBUS, _outer_action, None)
        for source in mapped:
            if (source.identity, source.times) in _zeroed or _state(source)[:2] != (source.size, source.times[0]):
                raise source.changed() from None


@contextmanager
def opened(source: Source) -> Iterator[Bytes]:
    """Give a file's contents for the length of the block."""
    with guarding([source]):
        yield load([source])[0].data[: source.size]


def _is_mapped(source: Source) -> bool:
    return source.data is None and source.size >= MAPPED_BYTES and sys.platform == "linux"


def _state(source: Source) -> tuple[int, int, int]:
    """Return a file's size and times. One that was deleted or renamed over lives on unchanged in its mapping."""
    try:
        status = os.stat(source.path)
    except OSError:
        return source.size, *source.times
    is_same = (status.st_dev, status.st_ino) == source.identity
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if is_same else (source.size, *source.times)


def _map_at(address: int, size: int, descriptor: int) -> bool:
    """Map a file, or zeros for -1. Python's own mmap cannot choose an address, and keeps each file open."""
    flags = mmap.MAP_PRIVATE | _MAP_FIXED | mmap.MAP_ANONYMOUS * (descriptor < 0)
    return bool(_system_mmap()(address, size, mmap.PROT_READ, flags, descriptor, 0) == address)


@cache
def _system_mmap() -> Any:
    address, number = ctypes.c_void_p, ctypes.c_int
    return ctypes.CFUNCTYPE(address, address, ctypes.c_size_t, number, number, number, ctypes.c_long)(("mmap", libc()))


@cache
def _bus_error_handler() -> Any:
    def handle(_number: int) -> None:
        changed = [
            (mapped, address, source)
            for reference in _files_in.keyrefs()
            if (space := reference()) is not None and (mapped := _files_in[space])
            for address, source in list(mapped.items())
            if _state(source) != (source.size, *source.times)
        ]
        for mapped, address, source in changed:
            _zeroed.add((source.identity, source.times))
            _map_at(address, source.size, -1)
            mapped.pop(address, None)
        if not changed:  # the fault is not ours, and recurs for whoever handled it before
            libc().sigaction(_SIGBUS, _outer_action, None)

    return ctypes.CFUNCTYPE(None, ctypes.c_int)(handle)

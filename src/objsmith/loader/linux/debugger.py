"""Tell gdb of directly placed modules, through its JIT interface.

The interface is a list of object files in memory, whose section headers say where each section went. gdb reads
the list when it attaches, and stops in a hook function to hear of each change.
"""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from objsmith.loader.resources import Resource, lock

HOOK_NAME, DESCRIPTOR_NAME = b"__jit_debug_register_code", b"__jit_debug_descriptor"
_VERSION = 1
DESCRIPTOR = struct.pack("<3Q", _VERSION, 0, 0)  # of an empty list
_REGISTER, _UNREGISTER = (action << 32 | _VERSION for action in (1, 2))  # the action shares a word with the version
_Entry = ctypes.c_uint64 * 4
_NEXT, _PREVIOUS = 0, 1  # an entry's words; the file's address and size follow
_ACTION, _CHANGED, _FIRST = 0, 1, 2  # the descriptor's
# All of memory, by word. Unlike a new ctypes object, an index cannot start the garbage collector, and with it a
# finalizer that would find the list half changed.
_words = (ctypes.c_uint64 * (1 << 56)).from_address(0)
# Each entry and its file, by the entry's address. An interrupt may skip a cleanup, and must not free what is listed.
_listed: dict[int, tuple[Any, object]] = {}
_interface: list[tuple[int, Callable[[], None]]] = []


def offer_interface(descriptor: int, hook: int) -> None:
    """Note where a library has the interface's two symbols. Only the first library's are used."""
    _interface.append((descriptor >> 3, ctypes.PYFUNCTYPE(None)(hook)))


def register(owner: Resource, file: memoryview) -> None:
    """List a file for as long as `owner` lasts."""
    entry = _Entry(0, 0, ctypes.addressof(ctypes.c_char.from_buffer(file)), len(file))
    address = ctypes.addressof(entry)
    descriptor, hook = _interface[0]
    _listed[address] = entry, file.obj
    with lock:
        entry[_NEXT] = following = _words[descriptor + _FIRST]
        if following:
            _words[(following >> 3) + _PREVIOUS] = address
        _words[descriptor + _FIRST] = _words[descriptor + _CHANGED] = address
        _words[descriptor + _ACTION] = _REGISTER
        hook()
    owner.cleanups.append((_unregister, address))


def _unregister(address: int) -> None:
    entry, _ = _listed[address]
    descriptor, hook = _interface[0]
    with lock:
        following, previous = entry[_NEXT], entry[_PREVIOUS]
        if following:
            _words[(following >> 3) + _PREVIOUS] = previous
        _words[(previous >> 3) + _NEXT if previous else descriptor + _FIRST] = following
        _words[descriptor + _CHANGED] = address
        _words[descriptor + _ACTION] = _UNREGISTER
        hook()
    del _listed[address]

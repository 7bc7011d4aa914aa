"""The C library and its dynamic linker."""

import ctypes
import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from objsmith.elf.records import SYMBOL
from objsmith.errors import Diagnostic, LoadError

PROCESS = 0  # RTLD_DEFAULT
MEMORY_HINT = "free some memory or close some modules; check the limits vm.max_map_count and ulimit -v"
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_LINK_MAP, _TLS_DATA = 2, 10  # RTLD_DI_ requests
_SYMBOL_RECORD = 1  # RTLD_DL_SYMENT

_process = ctypes.CDLL(None)
Pointer, _Int, _Text = ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p


def c_function(name: str, result: Any, *arguments: Any, use_errno: bool = False) -> Any:
    """Return a function of the C library, or None if this one lacks it."""
    prototype = ctypes.CFUNCTYPE(result, *arguments, use_errno=use_errno)
    return prototype((name, _process)) if hasattr(_process, name) else None


# These give up the interpreter's lock. Whoever has the dynamic linker's may be waiting for it, in a constructor.
_dlopen = c_function("dlopen", Pointer, _Text, _Int)
_dlclose = c_function("dlclose", _Int, Pointer)
_dlerror = c_function("dlerror", _Text)
_dlinfo = c_function("dlinfo", _Int, Pointer, _Int, Pointer)
_dlsym = c_function("dlsym", Pointer, Pointer, _Text)
_dlvsym = c_function("dlvsym", Pointer, Pointer, _Text, _Text)  # not in musl
_dladdr1 = c_function("dladdr1", _Int, Pointer, Pointer, Pointer, _Int)  # not in musl
_memfd_create = c_function("memfd_create", _Int, _Text, ctypes.c_uint, use_errno=True)

IS_GLIBC = hasattr(_process, "gnu_get_libc_version")

_gate = threading.RLock()
_threads_inside: list[int] = []


@contextmanager
def _holding_off_fork() -> Iterator[None]:
    """A child that is forked during `dlopen` would inherit the dynamic linker's lists half changed.

    Threads do not exclude each other here: that lock and the dynamic linker's could be taken in either order.
    """
    with _gate:
        _threads_inside.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _threads_inside.remove(thread)


def _before_fork() -> None:
    _gate.acquire()
    while set(_threads_inside) - {threading.get_ident()}:
        _gate.release()  # a library's constructor may need to get in, before its `dlopen` can end
        time.sleep(0.0001)
        _gate.acquire()


os.register_at_fork(before=_before_fork, after_in_parent=_gate.release, after_in_child=_gate.release)


def open_library(path: str, label: str) -> int:
    """Load a library, bind all its names and run its constructors; return its handle."""
    with _holding_off_fork():
        handle: int | None = _dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        if handle:
            return handle
        reason = os.fsdecode(_dlerror() or b"").replace(f"{path}: ", "")
    hint = ""
    if "static TLS" in reason or "initial-exec" in reason:
        hint = "a process has little room for initial-exec thread-locals: use the general dynamic model"
    elif any(word in reason for word in ("map ", "memory")):
        hint = MEMORY_HINT
    raise LoadError(Diagnostic(label, f"the dynamic linker refused it: {reason}", hint))


def open_if_loaded(name: str) -> int | None:
    """Return a new handle for a library that the process already has."""
    with _holding_off_fork():
        handle: int | None = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD)
    return handle


def open_in_memory(contents: bytes | bytearray, label: str) -> tuple[int, int, str]:
    """Load a library from its bytes. Return its handle, the descriptor through which gdb reads it, and its path."""
    descriptor: int = _memfd_create(b"objsmith", _CLOSE_ON_EXEC) if _memfd_create else -1
    try:
        if descriptor < 0:
            code = ctypes.get_errno() if _memfd_create else errno.ENOSYS
            raise OSError(code, os.strerror(code))
        with open(descriptor, "wb", closefd=False) as file:
            file.write(contents)
        # The process goes by its number because /proc/self would be the debugger's own.
        path = unique_path(f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}", os.fstat(descriptor).st_ino)
        return open_library(path, label), descriptor, path
    except BaseException as error:
        if descriptor >= 0:
            os.close(descriptor)
        if not isinstance(error, OSError):
            raise
        hint = "load() needs a free file descriptor, /proc, and musl or glibc 2.27"
        raise LoadError(Diagnostic(label, f"cannot make a file in memory: {error.strerror}", hint)) from None


def unique_path(path: str, inode: int) -> str:
    """Spell a file's absolute path as no other loaded file has it.

    The dynamic linker answers a path that it has seen with the old library, though the file may have been replaced.
    An inode's number does not recur while its file is mapped, so the path spells that number in "/" and "./".
    """
    folder, name = os.path.split(path)
    bits = f"{inode:b}"[::-1]
    return f"{folder}/{bits.replace('0', '/').replace('1', './')}{name}"


def close_library(handle: int) -> None:
    """Give up a handle. With the last one, the library's destructors run and it is unmapped."""
    with _holding_off_fork():
        _dlclose(handle)


class _LinkMap(ctypes.Structure):
    _fields_ = (("base", ctypes.c_uint64), ("path", _Text))


def _link_map(handle: int) -> _LinkMap:
    pointer = ctypes.POINTER(_LinkMap)()
    _dlinfo(handle, _LINK_MAP, ctypes.byref(pointer))
    return pointer.contents


def base_of(handle: int) -> int:
    """Return the address at which a library was loaded."""
    return int(_link_map(handle).base)


def path_of(handle: int) -> str:
    """Return the path by which a library was first opened."""
    return os.fsdecode(_link_map(handle).path or b"")


def thread_locals_of(handle: int) -> int:
    """Return the address of a library's thread-locals for this thread; 0 if it has not used them."""
    block = Pointer()
    _dlinfo(handle, _TLS_DATA, ctypes.byref(block))
    return block.value or 0


class _AddressInfo(ctypes.Structure):
    _fields_ = (("path", _Text), ("base", Pointer), ("name", _Text), ("address", Pointer))


def _describe(address: int) -> tuple[_AddressInfo, int | None]:
    info, record = _AddressInfo(), Pointer()
    _dladdr1(address, ctypes.byref(info), ctypes.byref(record), _SYMBOL_RECORD)
    return info, record.value


def open_at(address: int) -> int | None:
    """Return a new handle for the library or program that holds an address, even if its file has gone."""
    path = _describe(address)[0].path
    return None if path is None else open_if_loaded(os.fsdecode(path)) or open_if_loaded("")


def symbol_at(address: int) -> tuple[bytes | None, int]:
    """Return the name and binding of a dynamic symbol that covers an address."""
    info, record = _describe(address)
    if not record:
        return None, 0
    return info.name, np.frombuffer(ctypes.string_at(record, SYMBOL.itemsize), SYMBOL)["info"].item() >> 4


def mapped_files() -> dict[int, str]:
    """Return the path of each file that the process has mapped from its start, by that mapping's address."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps if " 00000000 " in line and "/" in line]
    return {int(row[0].partition("-")[0], 16): row[-1] for row in rows}


def find(handle: int, name: bytes) -> int | None:
    """Return the address of a name, which may end in @VERSION, in a library or those that it needs."""
    plain, _, version = name.partition(b"@")
    address: int | None = _dlvsym(handle, plain, version) if version and _dlvsym else _dlsym(handle, plain)
    return address

"""The system's dynamic loader."""

import ctypes
import errno
import os
import threading
from typing import Any

from objsmith.errors import Diagnostic, LoadError

PROCESS = 0  # RTLD_DEFAULT
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

# These calls give up the interpreter's lock, since a constructor may call back into Python.
_process = ctypes.CDLL(None)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """Return a function of the C library, or None if this one lacks it."""
    prototype = ctypes.CFUNCTYPE(result, *arguments, use_errno=True)
    return prototype((name, _process)) if hasattr(_process, name) else None


_dlopen = _function("dlopen", ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
_dlclose = _function("dlclose", ctypes.c_int, ctypes.c_void_p)
_dlerror = _function("dlerror", ctypes.c_char_p)
_dlsym = _function("dlsym", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_dlvsym = _function("dlvsym", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)  # not in musl
_memfd_create = _function("memfd_create", ctypes.c_int, ctypes.c_char_p, ctypes.c_uint)

# A child that is forked while another thread loads would inherit the loader's lists half changed.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def memory_file() -> int:
    """Return the descriptor of a new file in memory. conda's builds of Python have no os.memfd_create."""
    descriptor: int = _memfd_create(b"objsmith", _CLOSE_ON_EXEC) if _memfd_create else -1
    if descriptor < 0:
        code = ctypes.get_errno() if _memfd_create else errno.ENOSYS
        raise OSError(code, os.strerror(code))
    return descriptor


def open_library(path: str, label: str) -> int:
    """Load a library, bind all its names and run its constructors; return its handle."""
    with lock:
        handle: int | None = _dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        if handle:
            return handle
        reason = os.fsdecode(_dlerror() or b"").removeprefix(f"{path}: ")
    hint = ""
    if "static TLS" in reason:
        hint = "a process has little room for initial-exec thread-locals: use the general dynamic model"
    raise LoadError(Diagnostic(label, f"the system's loader refused it: {reason}", hint))


def open_if_loaded(name: bytes) -> int | None:
    """Return a new handle for a library that the process already has."""
    with lock:
        handle: int | None = _dlopen(name, os.RTLD_NOW | os.RTLD_NOLOAD)
    return handle


def close_library(handle: int) -> None:
    """Give up a handle. With the last one, destructors run and the library is unmapped."""
    with lock:
        _dlclose(handle)


def find(handle: int, name: bytes) -> int | None:
    """Return the address of a name, which may end in @VERSION, in a library or those that it needs."""
    plain, _, version = name.partition(b"@")
    address: int | None = _dlvsym(handle, plain, version) if version and _dlvsym else _dlsym(handle, name)
    return address

"""The C library and its dynamic linker."""

import ctypes
import os
from typing import Any

from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.linux.fork_gate import holding_off_fork

PROCESS = 0  # RTLD_DEFAULT
MEMORY_HINT = "free some memory or close some modules; check the limits vm.max_map_count and ulimit -v"
_LINK_MAP, _TLS_DATA = 2, 10  # RTLD_DI_ requests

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

IS_GLIBC = hasattr(_process, "gnu_get_libc_version")


def open_library(path: str, label: str) -> int:
    """Load a library, bind all its names and run its constructors; return its handle."""
    with holding_off_fork():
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
    with holding_off_fork():
        handle: int | None = _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD)
    return handle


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
    with holding_off_fork():
        _dlclose(handle)


class _LinkMap(ctypes.Structure):
    _fields_ = (("base", ctypes.c_uint64), ("path", _Text), ("dynamic", ctypes.c_uint64))


def _link_map(handle: int) -> _LinkMap:
    pointer = ctypes.POINTER(_LinkMap)()
    _dlinfo(handle, _LINK_MAP, ctypes.byref(pointer))
    return pointer.contents


def base_of(handle: int) -> int:
    """Return the address at which a library was loaded."""
    return int(_link_map(handle).base)


def dynamic_section_of(handle: int) -> int:
    """Return the address of a library's dynamic section."""
    return int(_link_map(handle).dynamic)


def path_of(handle: int) -> str:
    """Return the path by which a library was first opened."""
    return os.fsdecode(_link_map(handle).path or b"")


def thread_locals_of(handle: int) -> int:
    """Return the address of a library's thread-locals for this thread; 0 if it has not used them."""
    block = Pointer()
    _dlinfo(handle, _TLS_DATA, ctypes.byref(block))
    return block.value or 0


def find(handle: int, name: bytes) -> int | None:
    """Return the address of a name, which may end in @VERSION, in a library or those that it needs."""
    plain, _, version = name.partition(b"@")
    address: int | None = _dlvsym(handle, plain, version) if version and _dlvsym else _dlsym(handle, plain)
    return address

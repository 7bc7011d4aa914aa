"""Libraries that exist only in memory. gdb reads each through its file descriptor, so the latest keep theirs open."""

import ctypes
import errno
import os
import resource

from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.linux import dl
from objsmith.loader.resources import Resource, lock

PATH_PREFIX = "/proc/./"  # the dot tells our libraries from any that the user opens there
_MOST_DESCRIPTORS = 4096
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_memfd_create = dl.c_function("memfd_create", ctypes.c_int, ctypes.c_char_p, ctypes.c_uint, use_errno=True)
_descriptor_of_handle: dict[int, int] = {}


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
        folder = f"{PATH_PREFIX}{os.readlink('/proc/self')}/fd"
        path = dl.unique_path(f"{folder}/{descriptor}", os.fstat(descriptor).st_ino)
        return dl.open_library(path, label), descriptor, path
    except BaseException as error:
        if descriptor >= 0:
            os.close(descriptor)
        if not isinstance(error, OSError):
            raise
        hint = "load() needs a free file descriptor, /proc, and musl or glibc 2.27"
        raise LoadError(Diagnostic(label, f"cannot make a file in memory: {error.strerror}", hint)) from None


def open_until(owner: Resource, contents: bytearray, label: str, *, keeps_descriptor: bool = False) -> tuple[int, str]:
    """Load a library for as long as `owner` lasts. Return its handle, and its name in the dynamic linker."""
    handle, descriptor, path = open_in_memory(contents, label)
    owner.cleanups.append((dl.close_library, handle))
    if keeps_descriptor:
        owner.cleanups.append((os.close, descriptor))
        return handle, path
    owner.cleanups.append((_close_descriptor, handle))
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _MOST_DESCRIPTORS)
    with lock:
        _descriptor_of_handle[handle] = descriptor
        while len(_descriptor_of_handle) > limit:
            _close_descriptor(next(iter(_descriptor_of_handle)))
    return handle, path


def _close_descriptor(handle: int) -> None:
    with lock:
        if (descriptor := _descriptor_of_handle.pop(handle, None)) is not None:
            os.close(descriptor)

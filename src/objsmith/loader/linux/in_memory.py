"""Libraries that exist only in memory. gdb reads each through its file descriptor, so the latest keep theirs open."""

import os
import resource

from objsmith.loader.linux import dl
from objsmith.loader.resources import Resource, lock

_MOST_DESCRIPTORS = 4096
_descriptor_of_handle: dict[int, int] = {}


def open_until(owner: Resource, contents: bytearray, label: str, *, keeps_descriptor: bool = False) -> tuple[int, str]:
    """Load a library for as long as `owner` lasts. Return its handle, and its name in the dynamic linker."""
    handle, descriptor, path = dl.open_in_memory(contents, label)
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

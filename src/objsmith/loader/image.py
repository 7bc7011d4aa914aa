"""One loaded shared object. It stays mapped for as long as anything refers to its `Image`."""

import os
import resource
import weakref

from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError
from objsmith.files import reporting
from objsmith.linker.linked import Linked
from objsmith.loader import dl

_MOST_DESCRIPTORS = 4096
# A debugger reads a module through its descriptor, so those of the latest modules stay open.
_descriptor_of_handle: dict[int, int] = {}


class Needs:
    """What must outlive a module's code."""

    def __init__(self) -> None:
        self.handles: list[int] = []  # of libraries
        self.images: list[Image] = []
        self.callbacks: list[object] = []

    def release(self) -> None:
        """Give up the libraries."""
        while self.handles:
            dl.close_library(self.handles.pop())


class Image:
    """Maps a linked library, and unmaps it once nothing refers to it: no module, dependant or running call."""

    def __init__(self, linked: Linked, label: str, needs: Needs, *, is_kept_on_disk: bool) -> None:
        self.label = label
        self.type_of_name = _exported_types(linked)
        # Only the linker can tie a later module to a thread-local, and it needs the file for that.
        self.file = linked.to_bytes() if elf.STT_TLS in self.type_of_name.values() else None
        self.path = _save(linked) if is_kept_on_disk else None
        self.handle = dl.open_library(self.path, label) if self.path else _open_in_memory(linked, label)
        # Held here and not by the finalizer, so that a callback that refers to its module is collected with it.
        self.callbacks, needs.callbacks = needs.callbacks, []
        self.calls_python: bool = bool(self.callbacks) or any(image.calls_python for image in needs.images)
        # At exit other threads may still run the code, and the system runs its destructors anyway.
        weakref.finalize(self, _unload, self.handle, needs).atexit = False

    def find(self, name: bytes) -> int | None:
        """Return the address of one of its own names."""
        return dl.find(self.handle, name)


def _exported_types(linked: Linked) -> dict[bytes, int]:
    link = linked.resolved
    rows = link.exports.is_exported.nonzero()[0]
    names = link.names.index.strings.take(rows).to_table()[0].tobytes().split(b"\0")[:-1]
    return dict(zip(names, link.resolution.type[rows].tolist(), strict=True))


def _save(linked: Linked) -> str:
    """perf reads a library's symbols after the process has ended, so the file stays."""
    import tempfile

    with reporting(tempfile.gettempdir(), "write"):
        descriptor, path = tempfile.mkstemp(".so", f"objsmith-{os.getpid()}-")
        with open(descriptor, "wb") as file:
            file.write(linked.contents().data)
    return path


def _open_in_memory(linked: Linked, label: str) -> int:
    descriptor = None
    try:
        descriptor = dl.memory_file()
        with open(descriptor, "wb", closefd=False) as file:
            file.write(linked.contents().data)
        with dl.lock:
            handle = dl.open_library(_unique_path(descriptor), label)
            _descriptor_of_handle[handle], descriptor = descriptor, None
            _close_oldest_descriptors()
    except OSError as error:
        hint = "load() needs a free file descriptor, /proc, and musl or glibc 2.27"
        raise LoadError(Diagnostic(label, f"cannot make a file in memory: {error.strerror}", hint)) from None
    finally:
        if descriptor is not None:
            os.close(descriptor)
    return handle


def _unique_path(descriptor: int) -> str:
    """Spell the descriptor's path as no other loaded file has it.

    The loader answers a path that it has seen with the old library, and descriptor numbers recur.
    Inode numbers do not while the file is mapped, so the path spells that number in "/" and "./".
    It names the process by number because /proc/self would be the debugger's own.
    """
    bits = f"{os.fstat(descriptor).st_ino:b}"[::-1]
    return f"/proc/{os.readlink('/proc/self')}/fd/{bits.replace('0', '/').replace('1', './')}{descriptor}"


def _close_oldest_descriptors() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    while len(_descriptor_of_handle) > min(limit // 8, _MOST_DESCRIPTORS):
        _close_descriptor(next(iter(_descriptor_of_handle)))


def _close_descriptor(handle: int) -> None:
    if (descriptor := _descriptor_of_handle.pop(handle, None)) is not None:
        os.close(descriptor)


def _unload(handle: int, needs: Needs) -> None:
    with dl.lock:
        _close_descriptor(handle)
        dl.close_library(handle)
    needs.release()

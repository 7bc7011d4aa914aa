"""Where names come from under Windows, once `symbols` and `modules` have been asked."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from objsmith.binary import decode_name
from objsmith.coff.linkage import Import
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.binding import OUT_OF_REACH, Binder
from objsmith.loader.exit_handlers import ExitHandlers
from objsmith.loader.image import Image
from objsmith.loader.library_versions import Stamp
from objsmith.loader.machines import host_machine
from objsmith.loader.part import Part
from objsmith.loader.windows import system
from objsmith.loader.windows.arena import WindowsArena
from objsmith.loader.windows.objects import made_up_names, no_thread_locals, view
from objsmith.pe.system import UCRT_NAMES
from objsmith.runtime.stored import StoredArchive, stored_archive

_BESIDE_THE_DLL = 0x1100  # LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR and _DEFAULT_DIRS, as ctypes does
_USUAL_FOLDERS = 0x1000
_EXECUTABLE = 0xF0  # the PAGE_EXECUTE protections
_MemoryInformation = ctypes.c_uint32 * 12
_PROTECTION = 9  # its word in that
_NEAR = 1 << 30
# Our start-up code for programs and DLLs, which means nothing in a module.
_FOR_IMAGES = (b"atexit", b"DllMain", b"_tls_", b"__objsmith_")
_unused_variable = ctypes.c_int()


class WindowsBinder(Binder):
    """Looks in the module's DLLs, and then in Python's, the C library and kernel32.dll."""

    arena_type = WindowsArena
    folders: Sequence[str] = ()
    import_lists: Sequence[Mapping[bytes, Import]] = ()  # of import libraries and .def files
    wanted_libraries: Sequence[str] = ()  # objects ask for these with `#pragma comment(lib)`
    _handles: tuple[int, ...] = ()
    _module_addresses: frozenset[int] = frozenset()

    def open_dll(self, path: str) -> None:
        """Load a DLL for the module to use."""
        stamp, handle = Stamp(path), self._load(os.path.abspath(path))
        stamp.check(handle, self.image.memory)
        self._handles += (handle,)

    def search(self, name: bytes) -> int | None:
        for handle in self._handles:
            if address := system.find(handle, name):
                return int(address)
        for imports in self.import_lists:
            if name in imports:
                return self._import(imports[name])
        return _built_in(name) or self._special(name)

    def supply(self, names: list[bytes]) -> list[Part]:
        wanted = [name for name in names if not name.startswith(_FOR_IMAGES) and not name.endswith(b"CRTStartup")]
        members = (member for archive in _archives() for member in archive.members_for(wanted))
        parts = [*filter(None, (view(f"<objsmith>({item.name})", memoryview(item.data)) for item in members))]
        for part in parts:
            for name in made_up_names(part):
                del part.definitions[name]  # each uses its own copy of a constant, which another may have too
        return parts

    def take_from(self, image: Image, name: bytes, address: int, symbol_type: int) -> int | None:
        self._module_addresses |= {address}
        return super().take_from(image, name, address, symbol_type)

    def nearby(self, address: int, stub: int) -> int:
        """COFF has one relocation for calls and for data, so what the address holds decides."""
        # Windows compilers reach any variable that is not dllimport directly. Modules are all but always in reach.
        if address in self._module_addresses and abs(address - stub) < _NEAR:
            return address
        return stub if not address or address in _system_functions or _is_code(address) else OUT_OF_REACH

    def _special(self, name: bytes) -> int | None:
        if name == b"atexit":
            return ExitHandlers(self.image).address
        if name == b"_tls_index":
            raise no_thread_locals(self.image.label)
        for library in self.wanted_libraries:
            with suppress(LoadError):  # most name a part of the C library, which is no DLL
                if address := system.find(self._load(self._in_folders(f"{library.removesuffix('.lib')}.dll")), name):
                    return int(address)
        return None

    def _import(self, source: Import) -> int | None:
        handle = self._load(self._in_folders(decode_name(source.dll)))
        address: int | None = system.find(handle, source.name or source.ordinal)
        return address

    def _in_folders(self, name: str) -> str:
        paths = (os.path.abspath(os.path.join(folder, name)) for folder in self.folders)
        return next(filter(os.path.isfile, paths), name)

    def _load(self, path: str) -> int:
        handle: int | None = system.load_library(path, None, _BESIDE_THE_DLL if os.path.isabs(path) else _USUAL_FOLDERS)
        if not handle:
            what = f"Windows refused to load it: {system.last_error()}"
            raise LoadError(Diagnostic(path, what, "check that it is for x86-64, and that the DLLs it needs are there"))
        self.image.memory.cleanups.append((system.free_library, handle))
        return handle


_system_functions: set[int] = set()
_address_of_built_in: dict[bytes, int] = {b"_fltused": ctypes.addressof(_unused_variable)}  # nothing reads it


def _built_in(name: bytes) -> int | None:
    """Find a name in the DLLs that last as long as Python does, unless our own code is to stand in for it."""
    if name in _address_of_built_in:
        return _address_of_built_in[name]
    if any(name in archive.names for archive in _archives()):
        return None
    for handle in _system_dlls():
        if address := system.find(handle, UCRT_NAMES.get(name, name)):
            if _is_code(address):
                _system_functions.add(address)
            return _address_of_built_in.setdefault(name, address)
    return None


def _is_code(address: int) -> bool:
    found = _MemoryInformation()
    return bool(system.query(address, found, ctypes.sizeof(found)) and found[_PROTECTION] & _EXECUTABLE)


@cache
def _system_dlls() -> list[int]:
    return [ctypes.pythonapi._handle, *(ctypes.CDLL(name)._handle for name in ("ucrtbase", "kernel32"))]


@cache
def _archives() -> list[StoredArchive]:
    return [stored_archive(kind, host_machine().target.name) for kind in ("startup", "helpers")]

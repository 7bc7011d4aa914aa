"""Find in this process the names that a module leaves undefined."""

import ctypes
import operator
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from objsmith.binary import decode_name
from objsmith.driver.system import GLIBC_MATHS, HELPERS, defined_names
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError, UsageError
from objsmith.linker.input.library import read_library
from objsmith.linker.input.sources import Source
from objsmith.linker.model.options import Input
from objsmith.loader import dl
from objsmith.loader.image import Image, Needs
from objsmith.loader.module import Module, image_of

_FIRST_PAGE, _ADDRESS_LIMIT = 4096, 1 << 63
_POINTERS: Any = (ctypes.c_void_p, ctypes._Pointer, ctypes.Array, ctypes._CFuncPtr)  # type: ignore[attr-defined]


class Binder:
    """Answers the linker's questions for one module, and notes what the answers depend on."""

    def __init__(self, symbols: Mapping[str, Any], modules: Iterable[Module], needs: Needs) -> None:
        self._symbols, self._needs = symbols, needs
        self._images = [image_of(module) for module in modules]
        self._libraries: list[tuple[int, frozenset[bytes]]] = []
        self.thread_locals: set[bytes] = set()  # the process's; the system's loader binds them
        # Whatever has thread-locals is also an input, so that the module can name it as needed.
        self.inputs: list[Input] = []
        for number, image in enumerate(self._images, 1):
            if image.file:
                self.inputs.append(Input(f"<module {number}>", data=image.file, as_needed=True))
                self._hold(image)

    def add_library(self, path: str, *, is_system: bool) -> None:
        """Load a shared library for the module to use."""
        library = read_library(Source.on_disk(path))
        # Two copies of a system library would not share their state, as in a Python that brings its own libstdc++.
        loaded = dl.open_if_loaded(library.soname) if is_system and library.soname else None
        self._needs.handles.append(handle := loaded or dl.open_library(os.path.abspath(path), path))
        self._libraries.append((handle, defined_names(library)))
        if elf.STT_TLS in library.type[library.is_defined]:
            self.inputs.append(Input(os.path.abspath(path), as_needed=True))

    def bind(self, name: bytes, symbol_type: int) -> int | None:
        """Return a name's address; None if it has none, or if it is a thread-local."""
        if symbol_type != elf.STT_TLS and (text := decode_name(name)) in self._symbols:
            return self._given(text)
        for image in self._images:
            if name in image.type_of_name:
                self._hold(image)
                if elf.STT_TLS not in (symbol_type, image.type_of_name[name]):
                    return image.find(name)
                if dl.find(dl.PROCESS, name):
                    what = f"the system's loader would bind its thread-local {decode_name(name)!r} to the process's"
                    raise LoadError(Diagnostic(image.label, what, "rename the thread-local"))
                return None
        address = self._search(name)
        if address and symbol_type == elf.STT_TLS:
            self.thread_locals.add(name)
            return None
        return address

    def _search(self, name: bytes) -> int | None:
        # A library's own dependencies come after the process, which may replace their malloc or copy their data.
        owners = [handle for handle, names in self._libraries if name in names]
        for handle in (*owners, dl.PROCESS, *(handle for handle, _ in self._libraries)):
            if address := dl.find(handle, name):
                return address
        return next(filter(None, (dl.find(handle, name) for handle in _helper_libraries())), None)

    def _given(self, name: str) -> int:
        value = self._symbols[name]
        if isinstance(module := getattr(value, "module", None), Module):
            self._hold(image_of(module))
        elif isinstance(value, _POINTERS):
            self._needs.callbacks.append(value)
        return _address_of(name, value)

    def _hold(self, image: Image) -> None:
        if image not in self._needs.images:
            self._needs.images.append(image)


def _address_of(name: str, value: Any) -> int:
    """Return the address that a value of `symbols=` stands for."""
    where = f"symbols[{name!r}]"
    try:
        is_pointer = isinstance(value, _POINTERS)
        address = (ctypes.cast(value, ctypes.c_void_p).value or 0) if is_pointer else operator.index(value)
    except TypeError:
        hint = "wrap a Python function in ctypes.CFUNCTYPE(...), and pass a variable as ctypes.pointer(variable)"
        raise UsageError(Diagnostic(where, f"a {type(value).__name__} is no address", hint)) from None
    if not _FIRST_PAGE <= address < _ADDRESS_LIMIT:
        raise UsageError(Diagnostic(where, f"{address:#x} is no address in this process", "check where it came from"))
    return address


@cache
def _helper_libraries() -> list[int]:
    """Compilers call maths functions and helpers such as __divti3 on their own."""
    handles = []
    for name in (GLIBC_MATHS, HELPERS):
        with suppress(LoadError):
            handles.append(dl.open_library(name, name))
    return handles

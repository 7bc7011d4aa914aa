"""`load()`."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from objsmith.errors import Diagnostic, LoadError, ObjsmithError, UsageError
from objsmith.files import StrPath, reporting
from objsmith.loader.binding import Binder, Symbols
from objsmith.loader.explain import MACHINE_CODE_HINT, with_advice
from objsmith.loader.image import Image
from objsmith.loader.module import Module, claim_of
from objsmith.loader.part import File
from objsmith.loader.resources import Claim, keep_forever
from objsmith.sources import Linkable, as_list, contents_of, is_writer, name_of

_HOST_OF_PLATFORM = {"linux": "objsmith.loader.linux.host", "win32": "objsmith.loader.windows.host"}
_HEAD_SIZE = 64


class _Host(Protocol):
    """The `host` module of an operating system."""

    def is_object(self, head: bytes) -> bool:
        """Tell a relocatable object from its first bytes."""

    def make_binder(self, image: Image, symbols: Symbols | None, earlier: list[Image]) -> Binder:
        """Return the binder of one module."""

    def load(self, files: list[File], binder: Any, libraries: list[str], folders: list[str], perf: bool) -> None:
        """Load files as the binder's image, and run their constructors."""


def load(
    inputs: Iterable[Linkable | Module],
    *,
    symbols: Symbols | None = None,
    modules: Iterable[Module] = (),
    libraries: Iterable[StrPath] = (),
    library_paths: Iterable[StrPath] = (),
    perf: bool = False,
) -> Module:
    """Load writers, `ObjectFile`s, bytes and paths into this process, as one module, and run its constructors.

    A name that the inputs do not define comes from the first of: `symbols`, the earlier `modules`, `libraries`
    (named as for `link`, and searched for in `library_paths` too), the process, and the maths and helper
    functions that compilers call on their own. One that is in none of them is a `LoadError`.

    `symbols` maps names to addresses, ctypes callbacks and pointers, or callables of other modules. It may also
    be a function that takes a name and returns one of those, or None for a name that is not its own.

    With `perf`, the code is loaded from a temporary file that is left for Linux's perf to read.
    """
    host = _host()
    files: list[File] = []
    earlier: list[Module] = []
    for item in inputs if type(inputs) is list else as_list(inputs, "inputs"):
        if isinstance(item, Module):
            earlier.append(item)
        else:
            files.append(_read(item, len(files) + 1, host))
    if not files:
        raise UsageError(Diagnostic("", "no input files", "name at least one object"))
    for module in () if modules == () else as_list(modules, "modules"):
        if not isinstance(module, Module):
            raise UsageError(Diagnostic("modules", "not every item is a Module", "pass what load() returned"))
        earlier.append(module)
    if not (symbols is None or isinstance(symbols, dict | Mapping) or callable(symbols)):
        what = f"expected a mapping or a function, not a {type(symbols).__name__}"
        raise UsageError(Diagnostic("symbols", what, "write {name: address}"))

    # These keep the earlier modules whole during the load, even if another thread closes them.
    claims = [*map(claim_of, earlier)]
    image = Image(_label(files))
    binder = host.make_binder(image, symbols, [claim.resource for claim in claims])
    try:
        host.load(files, binder, _texts(libraries, "libraries"), _texts(library_paths, "library_paths"), perf)
    except BaseException as error:
        try:
            if isinstance(error, ObjsmithError):
                raise with_advice(error, files, binder) from None
            raise
        finally:
            image.release()
            claims.clear()  # a traceback would keep them
    if binder.hands_out_unseen:
        keep_forever(image.memory)
    return Module(Claim(image), is_pinned=binder.may_hand_out_pointers)


@cache
def _host() -> _Host:
    if sys.platform not in _HOST_OF_PLATFORM:
        what = f"load() needs Linux or Windows, and this is {sys.platform}"
        raise LoadError(Diagnostic("", what, "link() works anywhere"))
    return import_module(_HOST_OF_PLATFORM[sys.platform])


def _read(item: Any, number: int, host: _Host) -> File:
    if type(item) is bytes:
        return File(f"<input {number}>", memoryview(item))
    if not isinstance(item, str | os.PathLike):
        where = f"input {number}"
        if is_writer(item) and hasattr(item, "assembled"):
            return File(name_of(item, where), None, assembled=item.assembled())
        if hasattr(item, "emit"):
            raise UsageError(Diagnostic(where, f"a {type(item).__name__} is only a function's body", MACHINE_CODE_HINT))
        return File(name_of(item, where), memoryview(contents_of(item, where)))
    path = os.fspath(item)
    with reporting(path, "read"), open(path, "rb") as file:
        if not host.is_object(file.peek(_HEAD_SIZE)):
            return File(path, None, is_path=True)
        # NumPy's memory for a large file is neither cleared first nor faulted in by small pages. A pipe has no size.
        size = os.fstat(file.fileno()).st_size
        data = np.empty(size, np.uint8).data if size else memoryview(bytearray(file.read()))
        data = data[: file.readinto(data)] if size else data
    return File(path, data, is_path=True)


def _texts(items: Iterable[StrPath], argument: str) -> list[str]:
    if items == ():
        return []
    from objsmith.driver.arguments import as_texts

    return list(as_texts(items, argument))


def _label(files: list[File]) -> str:
    """Return what messages call the module."""
    if len(files) == 1:
        return files[0].label
    rest = files[1].label if len(files) == 2 else f"{len(files) - 1} more"
    return f"{files[0].label} and {rest}"

"""`link()` for Windows: find the libraries, add our run-time code, and call the PE linker."""

import os
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from objsmith.binary import encode_name
from objsmith.coff.identify import is_object
from objsmith.driver.request import LinkRequest
from objsmith.driver.supplied import SMALL_LINK_SIZE, routines_to_offer
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.files import read_bytes, refuse_overwriting, replacing, reporting
from objsmith.pe.link_report import LinkedImage
from objsmith.pe.options import File, Options
from objsmith.pe.pipeline import link_image
from objsmith.pe.settings import KNOWN_NAMES
from objsmith.runtime.stored import KINDS, stored_objects

# What these would give is built in, or is part of ucrtbase.dll on Windows.
_BUILT_IN = frozenset(
    """c m dl pthread rt gcc mingw32 mingwex kernel32 python3 ucrt ucrtbase ucrtd libucrt libucrtd msvcrt msvcrtd libcmt
    libcmtd oldnames vcruntime vcruntimed libvcruntime libvcruntimed legacy_stdio_definitions""".split()  # noqa: SIM905
)
_SUFFIXES = (".lib", ".dll", ".a", ".def", ".pyd", ".obj", ".o")
_FILE_NAMES = ("{}.lib", "lib{}.dll.a", "lib{}.a", "lib{}.lib", "{}.dll", "lib{}.dll", "{}.def")


def link_windows(request: LinkRequest) -> LinkedImage:
    """Link a program or a DLL, and write it and its import library if the request has paths for them."""
    folders = request.library_paths
    on_disk = _read_together([item.name for item in request.inputs if item.data is None])
    files = [next(on_disk) if item.data is None else File(item.name, item.data) for item in request.inputs]
    files += [file for name in request.libraries for file in named_library(folders, name)]
    if request.soname and os.path.basename(request.soname.replace("\\", "/")) != request.soname:
        raise UsageError(Diagnostic("soname", f"'{request.soname}' is a path", "pass only the DLL's file name"))
    linked = link_image(
        Options(
            files=files,
            runtime=_runtime(request, files),
            find_libraries=partial(_default_library, folders),
            name=encode_name(request.soname or os.path.basename(request.output)),
            is_dll=request.kind == "shared",
            entry=encode_name(request.entry or ""),
            exports=None if request.exports is None else [*map(encode_name, request.exports)],
            gc_sections=request.gc_sections,
            subsystem=request.subsystem or "",
            stack_size=request.stack_size or 0,
        )
    )
    _write(linked, request.output, request.import_library)
    return linked


def _write(linked: LinkedImage, output: str, import_library: str | None) -> None:
    """If either file cannot be written, both stay as they were."""
    for path in filter(None, (output, import_library)):
        refuse_overwriting(path, linked.dependencies)
    if not import_library:
        if output:
            linked.write(output)
        return
    if output and os.path.realpath(output) == os.path.realpath(import_library):
        raise UsageError(Diagnostic(output, "the file is both the output and its import library", "choose another"))
    with replacing(import_library) as file:
        file.write(linked.import_library())
        if output:
            linked.write(output)


def _runtime(request: LinkRequest, files: list[File]) -> list[tuple[str, bytes]]:
    """Return our objects that the link may need."""
    # A library that an object asks for may need any of them.
    objects = (data if is_object(bytes(data[:8])) and not _asks_for_library(data) else None for _, data, _ in files)
    asked = map(encode_name, (request.entry or "", *(request.exports or ())))
    names = routines_to_offer(request.target, objects, [*asked, *KNOWN_NAMES])
    return [item for kind in reversed(KINDS) for item in stored_objects(kind, request.target, names)]


def _asks_for_library(data: bytes | memoryview) -> bool:
    return b"defaultlib" in bytes(data[:SMALL_LINK_SIZE]).lower()


def _system_folders() -> tuple[str, ...]:
    """On Windows, a link finds this Python's DLL and the system's."""
    if sys.platform != "win32":
        return ()
    return sys.base_prefix, os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")


def named_library(folders: tuple[str, ...], name: str) -> list[File]:
    """Return the file for an item of `libraries`, or no file if it is built in. The caller's own counts first."""
    if (os.path.dirname(name) or name.lower().endswith(_SUFFIXES)) and os.path.isfile(name):
        return [_read(name)]
    found = _search(folders, name) or _default_library((), name)
    if found is None:
        hint = "pass the path of its DLL, import library or .def file, or add its folder to library_paths (-L)"
        notes = tuple(f"searched {folder}" for folder in (*folders, *_system_folders()))
        what = f"cannot find the library '{name}'"
        raise LinkError(Diagnostic("", what, hint, notes, "library-not-found", {"name": name}))
    return found


def _default_library(folders: tuple[str, ...], name: str) -> list[File] | None:
    """Return the file for a library's name; no file if it is built in; or None if it cannot be found."""
    return [] if _stem(name).lower() in _BUILT_IN else _search((*folders, *_system_folders()), name)


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(_SUFFIXES) else name


def _search(folders: tuple[str, ...], name: str) -> list[File] | None:
    stem = _stem(name)
    # Objects ask for user32.lib, which user32.dll can stand in for.
    is_any_form = stem == name or name.lower().endswith(".lib")
    candidates = [pattern.format(stem) for pattern in _FILE_NAMES] if is_any_form else [name]
    for folder in filter(os.path.isdir, folders):
        # Windows ignores case, so the same name should find the same file on every host.
        with reporting(folder, "search"):
            spelling = {entry.lower(): entry for entry in sorted(os.listdir(folder))}
        for candidate in candidates:
            for entry in (candidate, spelling.get(candidate.lower(), candidate)):
                if os.path.isfile(path := os.path.join(folder, entry)):
                    return [_read(path)]
    return None


def _read_together(paths: list[str]) -> Iterator[File]:
    """Read files into one array. NumPy asks for huge pages, which saves a page fault for every 4 KiB."""
    sizes = [os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths]
    memory = np.empty(sum(sizes), np.uint8).data
    for path, size in zip(paths, sizes, strict=True):
        with reporting(path, "read"), open(path, "rb") as file:
            data, rest = memory[: file.readinto(memory[:size])], file.read()  # a pipe has no size
        yield File(path, b"".join((data, rest)) if rest else data, path)
        memory = memory[size:]


def _read(path: str) -> File:
    return File(path, read_bytes(path), path)

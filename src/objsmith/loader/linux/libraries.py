"""Find and open the shared libraries that a module names."""

import os
import sys
from functools import lru_cache
from typing import NamedTuple

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.library import read_library
from objsmith.linker.input.sources import Source
from objsmith.loader.counting import Resource
from objsmith.loader.linux import dl
from objsmith.loader.machines import host_machine
from objsmith.loader.part import File
from objsmith.loader.stamps import Stamp
from objsmith.runtime.search import is_shared, starts_shared, system_search

# The process has the C library with its parts, and the binder knows of the other two.
_ALWAYS_THERE = frozenset({"c", "pthread", "dl", "rt", "util", "m", "gcc_s"})


class Library(NamedTuple):
    """A shared library that a module will use."""

    stamp: Stamp
    name: str  # by which the dynamic linker finds this very file
    defined: frozenset[bytes]

    def open(self, memory: Resource) -> int:
        """Load the library for as long as `memory` lasts, and return its handle."""
        handle = dl.open_library(self.name, self.stamp.path)
        memory.cleanups.append((dl.close_library, handle))
        if os.path.isabs(self.name):
            self.stamp.check(handle, memory)
        return handle


def sort_inputs(files: list[File], names: list[str], folders: list[str]) -> tuple[list[File], list[Library]]:
    """Find the named libraries, and separate the shared ones from what is to be linked."""
    candidates = [(file, False) for file in files]
    for name in (name for name in names if name not in _ALWAYS_THERE):
        search = system_search(host_machine().target)
        first = (*folders, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
        installed = (*search.folders, os.path.join(sys.base_prefix, "lib"))  # conda keeps its own there
        path = search.replace(folders=(*first, *installed)).library(name, scripts=False)
        candidates.append((File(path, None, is_path=True), path != name and os.path.dirname(path) in installed))
    objects, libraries = [], []
    for file, is_installed in candidates:
        data = None if file.assembled else file.contents()
        if file.is_path and data is None and is_shared(file.label):
            libraries.append(_library(file.label, is_installed=is_installed))
        elif data and starts_shared(bytes(data[:64])):
            raise UsageError(Diagnostic(file.label, "a shared library must be in a file", "pass its path"))
        else:
            objects.append(file)
    return objects, libraries


def _library(path: str, *, is_installed: bool) -> Library:
    name, stamp = os.path.abspath(path), Stamp(path)
    soname, defined = _contents(name, stamp.inode, stamp.version)
    # Two copies of a system library would not share their state, as in a Python that brings its own libstdc++.
    if is_installed and soname and _is_loaded(soname):
        name = soname
    elif _is_loaded(name):
        name = dl.unique_path(name, stamp.inode)  # what is loaded may be an earlier file at this path
    return Library(stamp, name, defined)


def _is_loaded(name: str) -> bool:
    if handle := dl.open_if_loaded(name):
        dl.close_library(handle)
    return bool(handle)


@lru_cache(maxsize=64)
def _contents(path: str, _inode: int, _version: tuple[int, int]) -> tuple[str, frozenset[bytes]]:
    """Return a library's soname, and the names that it defines in a default version."""
    library = read_library(Source.on_disk(path))
    return decode_name(library.soname or b""), frozenset(library.names.take(where(library.is_default)).tolist())

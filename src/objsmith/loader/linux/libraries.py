"""Find and open the shared libraries that a module names."""

import os
import sys
from functools import cache, lru_cache
from typing import NamedTuple

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import replace
from objsmith.linker.input.library_reader import read_library
from objsmith.linking.disk.input_files import Source
from objsmith.loader.library_versions import Stamp
from objsmith.loader.linux import dl
from objsmith.loader.linux.mappings import mapped_files
from objsmith.loader.linux.unique_table import shares_guard
from objsmith.loader.machines import host_machine
from objsmith.loader.part import File
from objsmith.loader.resources import Resource
from objsmith.loader.tripwires import KEEP_POINTERS
from objsmith.runtime.peek import is_shared, starts_shared
from objsmith.runtime.search import Search, system_search

# The process has the C library with its parts, and the binder knows of the other two.
_ALWAYS_THERE = frozenset({"c", "pthread", "dl", "rt", "util", "m", "gcc_s"})
_kept_forever: set[int] = set()  # handles
_opened_first: set[str] = set()  # the paths of libraries that the process did not have until a module named them


class _Contents(NamedTuple):
    soname: str
    defined: frozenset[bytes]  # in a default version
    needed: tuple[bytes, ...]
    hands_out_pointers: bool  # it may start a thread, as OpenMP's library does, or set a signal handler


class Library(NamedTuple):
    """A shared library that a module will use."""

    stamp: Stamp
    name: str  # by which the dynamic linker finds this very file
    contents: _Contents

    def open(self, memory: Resource) -> int:
        """Load the library for as long as `memory` lasts, and return its handle."""
        handle = dl.open_library(self.name, self.stamp.path)
        memory.cleanups.append((dl.close_library, handle))
        if os.path.isabs(self.name):
            self.stamp.check(handle, memory)
        if handle not in _kept_forever:
            self._check_dependencies(memory)
        return handle

    def _check_dependencies(self, memory: Resource) -> None:
        """Refuse one that has changed since it was loaded, and never unload one that others may come to need."""
        names = [self.name]
        for name in names:
            handle = dl.open_if_loaded(name)
            if not handle:
                continue
            memory.cleanups.append((dl.close_library, handle))
            if os.path.isfile(path := dl.path_of(handle)):
                contents = _contents_of(stamp := Stamp(path))
                if not _is_installed(path):
                    stamp.check(handle, memory)
                    # No module need be using the old one: ctypes may have it, or it could not be unloaded.
                    if name != self.name and mapped_files().get(dl.base_of(handle), "").endswith(" (deleted)"):
                        raise stamp.refusal()
                if (contents.hands_out_pointers or shares_guard(contents.defined)) and handle not in _kept_forever:
                    _kept_forever.add(dl.open_library(name, path))
                names += {*map(decode_name, contents.needed)}.difference(names)


def sort_inputs(files: list[File], names: list[str], folders: list[str]) -> tuple[list[File], list[Library]]:
    """Find the named libraries, and separate the shared ones from what is to be linked."""
    first = (*folders, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    search = replace(_installed(), folders=(*first, *_installed().folders))
    candidates = [(file, False) for file in files]
    for name in (name for name in names if name not in _ALWAYS_THERE):
        path = search.library(name, scripts=False)
        candidates.append((File(path, None, is_path=True), path != name and _is_installed(path)))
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


@cache
def _installed() -> Search:
    search = system_search(host_machine().target)
    return replace(search, folders=(*search.folders, os.path.join(sys.base_prefix, "lib")))  # conda's own are there


def _is_installed(path: str) -> bool:
    return os.path.dirname(os.path.normpath(path)) in _installed().folders


def _library(path: str, *, is_installed: bool) -> Library:
    name, stamp = os.path.abspath(path), Stamp(path)
    contents = _contents_of(stamp)
    # Two copies of a system library would not share their state, as in a Python that brings its own libstdc++.
    if is_installed and name not in _opened_first and contents.soname and _is_loaded(contents.soname):
        name = contents.soname
    elif _is_loaded(name):
        name = dl.unique_path(name, stamp.inode)  # what is loaded may be an earlier file at this path
    else:
        _opened_first.add(name)
    return Library(stamp, name, contents)


def _is_loaded(name: str) -> bool:
    if handle := dl.open_if_loaded(name):
        dl.close_library(handle)
    return bool(handle)


def _contents_of(stamp: Stamp) -> _Contents:
    return _read(os.path.abspath(stamp.path), stamp.inode, stamp.version)


@lru_cache(maxsize=64)
def _read(path: str, _inode: int, _version: tuple[int, int]) -> _Contents:
    library = read_library(Source.on_disk(path))
    defined, imported = (library.names.take(where(mask)).tolist() for mask in (library.is_default, ~library.is_defined))
    soname = decode_name(library.soname or b"")
    return _Contents(soname, frozenset(defined), library.needed, not KEEP_POINTERS.isdisjoint(imported))

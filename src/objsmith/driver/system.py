"""The C library of a system, and the files that a link takes from it."""

import os
import sys
from functools import cache, lru_cache
from typing import Literal

from objsmith.binary import encode_name
from objsmith.columns.arrays import where
from objsmith.driver import startup
from objsmith.driver.search import Search, compiler_folders
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.frozen import Frozen
from objsmith.linker.input.library import SharedLibrary, read_library
from objsmith.linker.input.locate import default_folders
from objsmith.linker.input.sources import Source
from objsmith.targets.model import Target

Libc = Literal["glibc", "musl"]

GLIBC, GLIBC_MATHS, HELPERS = "libc.so.6", "libm.so.6", "libgcc_s.so.1"
# Libraries that a C library may have absorbed, and the file of each in a glibc that has not.
_OLD_PARTS = {"pthread": "libpthread.so.0", "dl": "libdl.so.2", "rt": "librt.so.1", "util": "libutil.so.1"}
PARTS_OF_LIBC = frozenset({"c", *_OLD_PARTS})
_PARTS_OF_MUSL = PARTS_OF_LIBC | {"m", "crypt", "resolv", "xnet"}


class System(Frozen):
    """A C library, or the lack of one."""

    search: Search
    is_static: bool
    libc: Libc | None = None
    interpreter: str = ""
    files: tuple[str, ...] = ()  # each is linked only if it is used
    supplied: tuple[str, ...] = ()  # what our own code must add to it, besides start-up

    def library(self, name: str, search: Search) -> str | None:
        """Return the file of a library that the caller names; None if the C library covers it."""
        if self.libc == "musl" and name in _PARTS_OF_MUSL:
            return None
        if self.libc and name in PARTS_OF_LIBC:
            if self.is_static:
                return None if name == "c" else self.search.file(f"lib{name}.a")
            return next((path for path in self.files if os.path.basename(path) == _OLD_PARTS.get(name)), None)
        # libm.so and libgcc_s.so are scripts that name development files.
        runtime_name = None if self.is_static else {"m": GLIBC_MATHS, "gcc_s": HELPERS}.get(name)
        return (runtime_name and search.file(runtime_name)) or search.library(name, static=self.is_static)

    def absence(self) -> Diagnostic:
        """Say that there is no C library, and where it was looked for."""
        if self.is_static:
            hint = "install the C library's development package (libc6-dev, musl-dev), or do not link statically"
            return self.search.failure("cannot find the static C library: no libc.a", hint)
        hint = "name a root that has one with sysroot (--sysroot), or define _start and call no library"
        return self.search.failure(f"cannot find a C library: no {GLIBC} or musl loader", hint)


def find_system(target: Target, sysroot: str, libc: Libc | None, static: bool) -> System:
    """Look for the C library under `sysroot`, or on this machine."""
    if libc not in (None, "glibc", "musl"):
        raise UsageError(Diagnostic("libc", f"{libc!r} is no C library", 'use "glibc" or "musl"'))
    if not sysroot:
        return _installed(target, libc, static)
    if not os.path.isdir(sysroot):
        raise UsageError(Diagnostic(sysroot, "the sysroot is not a folder", "check the path"))
    return _find(target, sysroot.rstrip("/"), libc, static, prefers_musl=False)


@lru_cache(maxsize=64)
def defined_names(library: SharedLibrary) -> frozenset[bytes]:
    """Return the names that a library defines in a default version."""
    return frozenset(library.names.take(where(library.is_default)).tolist())


@cache
def _installed(target: Target, libc: Libc | None, static: bool) -> System:
    # A musl system may have a libc.so.6 that only imitates glibc.
    return _find(target, "", libc, static, prefers_musl="musl" in getattr(sys.implementation, "_multiarch", ""))


def _find(target: Target, root: str, libc: Libc | None, static: bool, *, prefers_musl: bool) -> System:
    search = Search(target, tuple(default_folders(target, root)), root)
    if static:
        search = search.replace(folders=(*search.folders, *compiler_folders(target, (root, ""))))
    finders = {"musl": _musl, "glibc": _glibc} if prefers_musl else {"glibc": _glibc, "musl": _musl}
    for name, finder in finders.items():
        if libc in (None, name) and target.runtime and (found := finder(search, static)):
            return found
    if libc:
        hint = "install it, or name a root that has it with sysroot (--sysroot)"
        raise LinkError(search.failure(f"cannot find {libc}{' with a libc.a' * static}", hint))
    return System(search, static)


def _glibc(search: Search, static: bool) -> System | None:
    if static:
        return _static(search, "glibc", "libm.a", "libpthread.a")
    path, linking = search.file(GLIBC), search.target.linking
    if not path or not linking:
        return None
    defined = defined_names(read_library(Source.on_disk(path)))
    names = [GLIBC_MATHS, HELPERS, os.path.basename(linking.interpreter)]
    names += [] if b"pthread_create" in defined else _OLD_PARTS.values()
    files = (path, *filter(None, map(search.file, names)))
    supplied = (name for name in (*startup.STATIC_PART, *startup.STAT_FAMILY) if encode_name(name) not in defined)
    return System(search, static, "glibc", linking.interpreter, files, tuple(supplied))


def _musl(search: Search, static: bool) -> System | None:
    target = search.target
    assert target.runtime
    interpreter = target.runtime.musl_interpreter
    if not (path := search.file(os.path.basename(interpreter))):
        return None
    # Where both C libraries are installed, the usual folders hold code that was built for glibc.
    glibc = search.file(GLIBC)
    is_guest = glibc and b"malloc" in defined_names(read_library(Source.on_disk(glibc)))
    own = [f"{search.root}/usr/lib/{target.name}-linux-musl", f"{search.root}/usr/lib/musl/lib"]
    kept = [folder for folder in search.folders if not is_guest or "/gcc" in folder]
    search = search.replace(folders=(*own, *kept))
    if static:
        return _static(search, "musl")
    # The loader is the library. Without a soname it must go by its real name, libc.so.
    files = (os.path.realpath(path), *filter(None, [search.file(HELPERS)]))
    return System(search, static, "musl", interpreter, files, ("__stack_chk_fail_local",))


def _static(search: Search, libc: Libc, *parts: str) -> System | None:
    if not (path := search.file("libc.a")):
        return None
    others = filter(None, map(search.file, (*parts, "libgcc.a", "libgcc_eh.a")))
    return System(search, True, libc, "", (path, *others), ("__stack_chk_fail_local",))

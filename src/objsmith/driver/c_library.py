"""Find the C library that a link for Linux uses: an installed glibc or musl, or else the built-in table of glibc."""

import os
import sys
from collections.abc import Mapping
from functools import cache, lru_cache

from objsmith.columns.arrays import NONE
from objsmith.columns.strings import Strings, hash_strings
from objsmith.driver.request import Libc, LinkRequest
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.frozen import Frozen, replace
from objsmith.linker.input.library_reader import read_library
from objsmith.linker.model.options import Input
from objsmith.linking.disk.input_files import Source
from objsmith.runtime import glibc
from objsmith.runtime.search import Search, gcc_folder, system_search
from objsmith.runtime.stored import has_stored_code
from objsmith.targets.model import Target

_PARTS_OF_MUSL = frozenset({"m", "crypt", "resolv", "xnet", *glibc.MERGED_LIBRARIES})


class CLibrary(Frozen):
    """A C library, or the lack of one. Each of its files is linked only if it is used."""

    search: Search  # for the system's other libraries
    is_static: bool
    name: Libc | None = None
    interpreter: str = ""
    files: Mapping[str, Input] = {}  # by file name
    gcc_files: tuple[Input, ...] = ()  # libgcc, for quad floats and the unwinder
    floor: int | None = None  # set if the files are the built-in table's

    def library(self, name: str, search: Search) -> Input | None:
        """Return a library that the caller names, or None if the C library has taken it over."""
        file = glibc.LIBRARIES.get(name, name.removeprefix(":"))
        if (self.name and name == "c") or (self.name == "musl" and name in _PARTS_OF_MUSL):
            return None
        if self.floor and (table := glibc.libraries_at(search.target, self.floor).get(file)):
            return Input(table.name, library=table) if len(table.names) else None
        if self.name and name in glibc.MERGED_LIBRARIES:
            own = self.files.get(f"lib{name}.a" if self.is_static else file)
            return own and replace(own, as_needed=False)
        if name == "gcc" and self.search.folders:
            search = _with_gcc_folder(search)
        # libm.so and libgcc_s.so are scripts that name development files.
        path = search.file(file) if name in ("m", "gcc_s") and not self.is_static else None
        path = path or search.library(name, static=self.is_static)
        return Input(path, is_static=self.is_static) if path == name else _found_at(path, self.is_static)

    def absence(self) -> Diagnostic:
        """Say that there is no C library, and where it was looked for."""
        if self.is_static:
            hint = "install the C library's development package (libc6-dev, musl-dev), or do not link statically"
            return self.search.failure("cannot find the static C library: no libc.a", hint)
        hint = 'name a root that has one with sysroot (--sysroot), or use the built-in one with glibc="2.28" (--glibc)'
        return self.search.failure(f"cannot find a C library: no {glibc.LIBC} or musl loader", hint)


def find_c_library(request: LinkRequest) -> CLibrary:
    """Return the C library that a request asks for."""
    target, root, static = request.target, request.sysroot.rstrip("/"), request.static
    if request.sysroot and not os.path.isdir(request.sysroot):
        raise UsageError(Diagnostic(request.sysroot, "the sysroot is not a folder", "check the path"))
    if not has_stored_code(target):
        if request.glibc:
            raise UsageError(Diagnostic("glibc", f"there is no table of glibc for {target.name}", "leave it out"))
        return CLibrary(system_search(target, root), static)
    if request.glibc:
        notes = ("with glibc=, this machine's own folders are not searched",)
        search = system_search(target, root) if request.sysroot else Search(target, (), notes=notes)
        return replace(_built_in(target, request.glibc), search=search)

    search = system_search(target, root)
    if request.sysroot or static:
        found = _installed(search, request.libc, static)
    else:
        found = _on_this_machine(target, request.libc, tuple(map(_change_time, search.folders)))
        if not found and request.libc != "musl":
            found = replace(_built_in(target, glibc.DEFAULT_FLOOR), search=search)
    if not found and request.libc:
        hint = "install it, or name a root that has it with sysroot (--sysroot)"
        raise LinkError(search.failure(f"cannot find {request.libc}{' with a libc.a' * static}", hint))
    return found or CLibrary(search, static)


@cache
def _built_in(target: Target, floor: int) -> CLibrary:
    assert target.linking
    tables = glibc.libraries_at(target, floor)
    files = {file: Input(table.name, library=table, as_needed=True) for file, table in tables.items()}
    libgcc = files.pop(glibc.LIBGCC)
    return CLibrary(Search(target, ()), False, "glibc", target.linking.interpreter, files, (libgcc,), floor)


@lru_cache(maxsize=16)
def _on_this_machine(target: Target, libc: Libc | None, _folder_times: tuple[int, ...]) -> CLibrary | None:
    """The answer is kept until a package is installed or removed, which changes the time of a folder."""
    return _installed(system_search(target), libc, static=False)


def _change_time(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return 0


def _installed(search: Search, libc: Libc | None, static: bool) -> CLibrary | None:
    if static:
        search = _with_gcc_folder(search)
    # A musl system may have a libc.so.6 that only imitates glibc.
    prefers_musl = not search.root and "musl" in getattr(sys.implementation, "_multiarch", "")
    finders = {"musl": _musl, "glibc": _glibc} if prefers_musl else {"glibc": _glibc, "musl": _musl}
    return next(filter(None, (find(search, static) for name, find in finders.items() if libc in (None, name))), None)


def _with_gcc_folder(search: Search) -> Search:
    """Also look where gcc keeps its own archives. A cross compiler's are outside its sysroot."""
    folder = gcc_folder(search.target, search.root) or gcc_folder(search.target, "")
    return replace(search, folders=(*search.folders, folder)) if folder else search


def _glibc(search: Search, static: bool) -> CLibrary | None:
    if static:
        # libpthread.a comes last of these: the others need it, and before 2.34 it replaces some members of libc.a.
        return _static(search, "glibc", "libm.a", "libdl.a", "librt.a", "libutil.a", "libpthread.a")
    if not (path := search.file(glibc.LIBC)):
        return None
    assert search.target.linking
    interpreter = search.target.linking.interpreter
    # Before 2.31, the vector forms of __exp_finite and the like were in an archive.
    names = [glibc.LIBC, glibc.LIBM, "libmvec_nonshared.a", glibc.LIBRARIES["mvec"], os.path.basename(interpreter)]
    if not _defines(path, b"pthread_create"):
        names += [*glibc.MERGED_LIBRARIES.values(), glibc.LIBRARIES["anl"], glibc.LIBRARIES["resolv"]]
    libgcc = _found(search, [glibc.LIBGCC], static)
    return CLibrary(search, static, "glibc", interpreter, _found(search, names, static), tuple(libgcc.values()))


def _musl(search: Search, static: bool) -> CLibrary | None:
    machine = search.target.name
    loader = f"ld-musl-{machine}.so.1"
    if not (path := search.file(loader)):
        return None
    # Where both C libraries are installed, the usual folders hold code that was built for glibc.
    has_glibc = (other := search.file(glibc.LIBC)) and _defines(other, b"malloc")
    own = [f"{search.root}/usr/lib/{machine}-linux-musl", f"{search.root}/usr/lib/musl/lib"]
    kept = [folder for folder in search.folders if not has_glibc or "/gcc" in folder]
    search = replace(search, folders=(*own, *kept))
    if static:
        return _static(search, "musl")
    # The dynamic linker is the library. Without a soname it must go by its real name, libc.so.
    files = {loader: _found_at(os.path.realpath(path), static, as_needed=True)}
    libgcc = _found(search, [glibc.LIBGCC], static)
    return CLibrary(search, static, "musl", f"/lib/{loader}", files, tuple(libgcc.values()))


def _static(search: Search, libc: Libc, *parts: str) -> CLibrary | None:
    files = _found(search, [*parts, "libc.a"], static=True)
    libgcc = _found(search, ["libgcc.a", "libgcc_eh.a"], static=True)
    return CLibrary(search, True, libc, "", files, tuple(libgcc.values())) if "libc.a" in files else None


def _defines(path: str, name: bytes) -> bool:
    library, needle = read_library(Source.on_disk(path)), Strings.of([name])
    return bool(library.definitions.find(needle, hash_strings(needle))[0] != NONE)


def _found(search: Search, names: list[str], static: bool) -> dict[str, Input]:
    return {name: _found_at(path, static, as_needed=True) for name in names if (path := search.file(name))}


def _found_at(path: str, static: bool, *, as_needed: bool = False) -> Input:
    """The output does not record the folder of a library that was searched for."""
    return Input(path, by_file_name=True, is_static=static, as_needed=as_needed)

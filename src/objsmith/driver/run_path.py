"""Let an output find, when it runs, the shared libraries that are not installed.

A linker records only a library's name, and the dynamic linker looks for that in the system's folders and in the
output's *run path*. So unless the caller gives `rpath`, the folders where those libraries are now become the run path.
"""

import os

from objsmith.driver.request import LinkRequest
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import replace
from objsmith.linker.input.search_path import default_folders
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.runtime.glibc import LIBC
from objsmith.runtime.peek import is_shared


def with_run_path(options: LinkOptions, request: LinkRequest) -> LinkOptions:
    """Return the options with a run path, and with the libraries named so that it applies to them."""
    libraries = dict.fromkeys(item.name for item in options.inputs if _is_shared_library(item))
    rpath = request.rpath
    if rpath is None:
        folders = dict.fromkeys(os.path.dirname(path) or os.curdir for path in libraries)
        entries = (_entry(request, folder) for folder in folders if not _is_system_folder(request, folder))
        rpath = tuple(dict.fromkeys(filter(None, entries)))
    if not rpath:
        return options
    # A library without a soname is recorded by the path that was given, which would count from the current folder.
    relative = {path for path in libraries if not os.path.isabs(path)}
    inputs = (replace(item, by_file_name=True) if item.name in relative else item for item in options.inputs)
    return replace(options, inputs=tuple(inputs), rpath=rpath)


def _is_shared_library(item: Input) -> bool:
    """A file named *.so counts even if it is a script, which then stands for a library beside it."""
    if item.data is not None or item.library or item.name.endswith((".o", ".a")):
        return False
    return item.name.endswith(".so") or is_shared(item.name)


def _is_system_folder(request: LinkRequest, folder: str) -> bool:
    if request.sysroot and _is_within(folder, request.sysroot):
        return True
    # A folder with a C library is another system's. Its libc.so.6 would not work with the program's dynamic linker.
    return os.path.abspath(folder) in default_folders(request.target, "") or os.path.exists(os.path.join(folder, LIBC))


def _entry(request: LinkRequest, folder: str) -> str | None:
    """A folder that moves with the output counts from $ORIGIN. An absolute one means nothing on another system."""
    # The dynamic linker follows symbolic links to find $ORIGIN, so ".." must count from the real folder.
    origin, real = os.path.realpath(os.path.dirname(request.output)), os.path.realpath(folder)
    is_relative = not os.path.isabs(folder) and os.path.splitdrive(real)[0] == os.path.splitdrive(origin)[0]
    if request.output and (is_relative or _is_within(real, origin)):
        start, path = "$ORIGIN", "/" + os.path.relpath(real, origin).replace(os.sep, "/")
    elif request.glibc or request.sysroot or os.name != "posix":
        return None
    else:
        start, path = "", os.path.abspath(folder)
    if ":" in path or "$" in path:
        what = "the output could not find its library in this folder, since ':' and '$' are special in a run path"
        raise UsageError(Diagnostic(folder, what, "move the library, or say where it will be with rpath (--rpath)"))
    return start + path.removesuffix("/.")


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(os.path.abspath(path), "").startswith(os.path.join(os.path.abspath(folder), ""))

"""`link()` and `Session`."""

import os
import re
import threading
from collections.abc import Callable, Iterable
from typing import Literal

from objsmith.driver import startup
from objsmith.driver.advice import advise, lacks_helpers
from objsmith.driver.inputs import as_text, as_texts, gather
from objsmith.driver.search import compiler_folders
from objsmith.driver.system import Libc, System, find_system
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.files import StrPath
from objsmith.linker.linked import Linked
from objsmith.linker.model.memo import Memo, Runner
from objsmith.linker.model.options import Input, LinkOptions, SymbolPattern, VersionNode
from objsmith.linker.pipeline import link_file, link_image
from objsmith.sources import Linkable
from objsmith.targets.model import Target
from objsmith.targets.runtime import HANDLE

Kind = Literal["program", "shared", "relocatable"]

_KINDS = ("program", "shared", "relocatable")
# An extension finds these in the interpreter that imports it.
_PYTHON_API = re.compile(rb"_Py|Py[A-Z_]")


class _Driver:
    """Turns a call into the linker's options, and chooses the kind of program."""

    def link(
        self,
        inputs: Iterable[Linkable],
        output: StrPath | None = None,
        *,
        kind: Kind = "program",
        libraries: Iterable[StrPath] = (),
        library_paths: Iterable[StrPath] = (),
        sysroot: StrPath | None = None,
        libc: Libc | None = None,
        target: Target | str | None = None,
        static: bool = False,
        pie: bool | None = None,
        entry: str | None = None,
        soname: str | None = None,
        rpath: Iterable[StrPath] = (),
        exports: Iterable[str] | None = None,
        allow_undefined: bool = False,
        gc_sections: bool = False,
        strip: bool = False,
        executable_stack: bool | None = None,
    ) -> Linked:
        """Link writers, `ObjectFile`s, bytes and paths, with the start-up code and C library that they need.

        The result is written to `output`, if there is one, and returned. A program is a PIE if its
        code allows that; `pie` insists either way. One that uses no library needs no loader.

        `libraries` are names ("z"), file names ("libz.so.1") or paths. They are looked for in
        `library_paths` and then in the system's folders, under `sysroot` if it is given. `rpath` tells
        the output where to look when it runs. `libc` chooses where both are installed, and `target` is
        that of the first input by default.

        `exports` are names or globs: the only ones that a library offers, or those that a program
        offers to its libraries. With `allow_undefined`, a library may leave any name to the program
        that loads it; CPython's API is always left so. docs/linking.md has the rest.
        """
        _check_choices(kind, static, pie, allow_undefined)
        files, machine = gather(inputs, target)
        root = "" if sysroot is None else as_text(sysroot, "sysroot")
        system = find_system(machine, root, libc, static)
        search = system.search.replace(folders=(*as_texts(library_paths, "library_paths"), *system.search.folders))
        named = _named_libraries(as_texts(libraries, "libraries"), system, search.folders, kind)
        options = LinkOptions(
            inputs=(*(file.replace(is_static=True) if static else file for file in files), *named),
            output="" if output is None else as_text(output, "output"),
            kind=kind,
            target=machine,
            library_paths=search.folders,
            default_library_paths=False,
            sysroot=root,
            entry=None if entry is None else as_text(entry, "entry"),
            soname=None if soname is None else as_text(soname, "soname"),
            rpath=as_texts(rpath, "rpath"),
            gc_sections=gc_sections,
            strip="all" if strip else "none",
            executable_stack=executable_stack,
        )
        if kind != "relocatable":
            options = _with_exports(_with_runtime(options, system, allow_undefined), exports)
        if kind == "program":
            options = options.replace(kind="pie") if pie else options.replace(prefer_pie=pie is None)
        try:
            return link_with_helpers(options, system, self._run)
        except LinkError as error:
            raise advise(error, system) from None

    def _run(self, options: LinkOptions, runner: Runner | None = None) -> Linked:
        return (link_file if options.output else link_image)(options, runner)


link = _Driver().link


class Session(_Driver):
    """Links again and again, redoing only the work that changed inputs affect.

    `Session().link(...)` takes the arguments of `link` and gives the same bytes. A session remembers
    one link, so keep one for each output. Threads may share it, and take turns.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._memos = {False: Memo(), True: Memo()}  # a second attempt must not undo what the first remembers

    def _run(self, options: LinkOptions, runner: Runner | None = None) -> Linked:
        with self._lock:
            return super()._run(options, self._memos[options.inputs[-1].name.endswith("libgcc.a")])


def link_with_helpers(options: LinkOptions, system: System, attempt: Callable[[LinkOptions], Linked]) -> Linked:
    """Link, and if need be again with gcc's libgcc.a: a few helpers are only there, and it is slow to read."""
    try:
        return attempt(options)
    except LinkError as error:
        is_hopeful = lacks_helpers(error) and not system.is_static
        folders = compiler_folders(system.search.target, (system.search.root, "")) if is_hopeful else ()
        if not folders:
            raise
    return attempt(options.replace(inputs=(*options.inputs, Input(os.path.join(folders[0], "libgcc.a")))))


def _check_choices(kind: str, static: bool, pie: bool | None, allow_undefined: bool) -> None:
    if kind not in _KINDS:
        hint = f"use one of: {', '.join(_KINDS)}; archive() writes static libraries"
        raise UsageError(Diagnostic("kind", f"{kind!r} is no kind of output", hint))
    if kind != "program" and (static or pie is not None):
        what = f"only a program can be {'static' if static else 'a PIE or not'}, and the kind is {kind!r}"
        raise UsageError(Diagnostic("", what, "leave it out; archive() writes static libraries"))
    if static and pie:
        raise UsageError(Diagnostic("", "a static program is linked at a fixed address", "leave out pie"))
    if allow_undefined and kind == "program":
        what = "only a shared library can leave names undefined"
        raise UsageError(Diagnostic("", what, "declare a name weak if the program can do without it"))


def _named_libraries(names: tuple[str, ...], system: System, folders: tuple[str, ...], kind: Kind) -> list[Input]:
    if kind == "relocatable":
        system = system.replace(libc=None, is_static=True)
    search = system.search.replace(folders=folders)
    found = {name: system.library(name, search) for name in names}
    return [
        Input(path, is_static=system.is_static) if path == name else _found(path, system, as_needed=False)
        for name, path in found.items()
        if path
    ]


def _found(path: str, system: System, *, as_needed: bool) -> Input:
    """Name a file as -l:FILE does, so that the output does not record its folder."""
    return Input(f":{os.path.abspath(path)}", is_library=True, is_static=system.is_static, as_needed=as_needed)


def _with_runtime(options: LinkOptions, system: System, allow_undefined: bool) -> LinkOptions:
    """Add the C library, start-up code and the safe settings."""
    is_shared = options.kind == "shared"
    inputs, target = list(options.inputs), system.search.target
    if system.libc:
        if system.is_static:
            inputs.append(startup.startup_archive(target, startup.STATIC_START, "<static start-up code>"))
        inputs += [_found(path, system, as_needed=True) for path in system.files]
        own = (HANDLE,) if is_shared else startup.START
        inputs.append(startup.startup_archive(target, (*own, *system.supplied)))
    return options.replace(
        inputs=tuple(inputs),
        entry=options.entry or (None if is_shared else "_start"),
        interpreter=None if is_shared else system.interpreter or None,
        undefined_in_objects="ignore" if allow_undefined else "error",
        may_be_undefined=_is_python_api if is_shared else None,
        symbolic="direct" if is_shared else "none",
        bind_now=True,
        errata=("cortex-a53-843419",),
        build_id="fast",
    )


def _is_python_api(name: bytes) -> bool:
    return _PYTHON_API.match(name) is not None


def _with_exports(options: LinkOptions, exports: Iterable[str] | None) -> LinkOptions:
    if exports is None:
        return options
    patterns = tuple(
        SymbolPattern(name, "exports", is_glob=any(mark in name for mark in "*?["))
        for name in as_texts(exports, "exports")
    )
    if options.kind != "shared":
        return options.replace(exported=patterns)
    node = VersionNode("", patterns, (SymbolPattern("*", "exports", is_glob=True),))
    return options.replace(versions=(node,), undefined_version=False)

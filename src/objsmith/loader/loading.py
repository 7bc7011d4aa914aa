"""`load()`."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from objsmith.driver import startup
from objsmith.driver.advice import reword, undefined_name
from objsmith.driver.inputs import as_texts, gather
from objsmith.driver.linking import link_with_helpers
from objsmith.driver.search import is_shared, starts_shared
from objsmith.driver.system import PARTS_OF_LIBC, System, find_system
from objsmith.errors import Diagnostic, LinkError, LoadError, UsageError
from objsmith.files import StrPath
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.linker.pipeline import link_image
from objsmith.loader.module import Module
from objsmith.sources import Linkable, as_list
from objsmith.targets.model import Target
from objsmith.targets.runtime import HANDLE

if TYPE_CHECKING:
    from objsmith.loader.binding import Binder

_UNDEFINED_HINT = "define it, or pass it in symbols=, modules= or libraries="


def load(
    inputs: Iterable[Linkable | Module],
    *,
    symbols: Mapping[str, Any] | None = None,
    modules: Iterable[Module] = (),
    libraries: Iterable[StrPath] = (),
    library_paths: Iterable[StrPath] = (),
    perf: bool = False,
) -> Module:
    """Link writers, `ObjectFile`s, bytes and paths in memory, and load the result into this process.

    A name that the inputs do not define comes from the first of: `symbols` (addresses, ctypes
    callbacks and pointers), the earlier `modules`, `libraries` (as for `link`), the process, and the
    system's maths and compiler-helper libraries. One that is in none of them is a `LoadError`.

    With `perf`, the code is loaded from a temporary file that is left for perf to read.
    """
    if not sys.platform.startswith("linux"):
        raise LoadError(Diagnostic("", f"load() needs Linux, and this is {sys.platform}", "link() works anywhere"))
    from objsmith.loader.binding import Binder
    from objsmith.loader.image import Image, Needs

    items = as_list(inputs, "inputs")
    earlier = [*(item for item in items if isinstance(item, Module)), *as_list(modules, "modules")]
    if not all(isinstance(module, Module) for module in earlier):
        raise UsageError(Diagnostic("modules", "not every item is a Module", "pass what load() returned"))
    symbols = {} if symbols is None else symbols
    if not isinstance(symbols, Mapping):
        what = f"expected a mapping, not a {type(symbols).__name__}"
        raise UsageError(Diagnostic("symbols", what, "write {name: address}"))
    files, target = gather([item for item in items if not isinstance(item, Module)], None)
    label, system = _label(files), _host_system(target, files[0].name)

    needs = Needs()
    try:
        binder = Binder(symbols, earlier, needs)
        objects = _add_libraries(
            files, binder, as_texts(libraries, "libraries"), as_texts(library_paths, "library_paths"), system
        )
        options = _options([*objects, *binder.inputs, *_runtime(system, objects, symbols)], target, binder, perf)
        return Module(Image(link_with_helpers(options, system, link_image), label, needs, is_kept_on_disk=perf))
    except BaseException as error:
        needs.release()
        if isinstance(error, LinkError) and any(map(undefined_name, error.diagnostics)):
            raise LoadError(*map(_advise, error.diagnostics)) from None
        raise


def _label(files: tuple[Input, ...]) -> str:
    """Return what messages call the module."""
    if len(files) == 1:
        return files[0].name
    rest = files[1].name if len(files) == 2 else f"{len(files) - 1} more"
    return f"{files[0].name} and {rest}"


def _add_libraries(
    files: tuple[Input, ...], binder: "Binder", names: tuple[str, ...], folders: tuple[str, ...], system: System
) -> list[Input]:
    """Load the shared libraries among the inputs and the named ones; return what is left to link."""
    candidates = [(file, False) for file in files]
    # The process has the C library, and the binder knows of the other two.
    for name in (name for name in names if name not in {*PARTS_OF_LIBC, "m", "gcc_s"}):
        first = (*folders, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
        installed = (*system.search.folders, os.path.join(sys.base_prefix, "lib"))  # conda keeps its own there
        path = system.search.replace(folders=(*first, *installed)).library(name, scripts=False)
        candidates.append((Input(path), path != name and os.path.dirname(path) in installed))
    objects = []
    for file, is_system in candidates:
        if file.data is None and is_shared(file.name):
            binder.add_library(file.name, is_system=is_system)
        elif starts_shared(file.data or b""):
            raise UsageError(Diagnostic(file.name, "a shared library must be in a file", "pass its path"))
        else:
            objects.append(file)
    return objects


def _host_system(target: Target, label: str) -> System:
    if target.name != (host := os.uname().machine):
        hint = f"write it for {host}, or link() it and run it under an emulator"
        raise LoadError(Diagnostic(label, f"the code is for {target.name}, but this process runs on {host}", hint))
    return find_system(target, "", None, False)


def _runtime(system: System, objects: list[Input], symbols: Mapping[str, Any]) -> list[Input]:
    """Return the archive that gives the module its own __dso_handle, atexit and the like."""
    target, names = system.search.target, (HANDLE, *(name for name in system.supplied if name not in symbols))
    is_wanted = target.runtime and startup.may_mention(objects, names)
    return [startup.startup_archive(target, names)] if is_wanted else []


def _options(inputs: list[Input], target: Target, binder: "Binder", perf: bool) -> LinkOptions:
    return LinkOptions(
        inputs=tuple(inputs),
        output="",
        kind="shared",
        target=target,
        # Later modules name this one by it if they use its thread-locals.
        soname=f"objsmith-{os.urandom(8).hex()}",
        binder=binder.bind,
        may_be_undefined=binder.thread_locals.__contains__,
        undefined_in_objects="error",
        # The module's own names mean its own code, whatever the process or an earlier load calls so.
        symbolic="all",
        gnu_unique=False,
        bind_now=True,
        # The pages are private to this process anyway, and the loader protects them again.
        text_relocations=True,
        errata=("cortex-a53-843419",),
        build_id="fast" if perf else None,
    )


def _advise(diagnostic: Diagnostic) -> Diagnostic:
    is_vague = diagnostic.hint.startswith("link the object")
    return reword(diagnostic._replace(hint=_UNDEFINED_HINT) if is_vague else diagnostic)

"""Turn a request into the ELF linker's options, with the C library, start-up code and safe settings."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial

from objsmith.binary import encode_name
from objsmith.driver.c_library import CLibrary, find_c_library
from objsmith.driver.guessing import start_of
from objsmith.driver.request import LinkRequest
from objsmith.driver.run_path import with_run_path
from objsmith.driver.supplied import SMALL_LINK_SIZE, routines_to_offer
from objsmith.elf import constants as elf
from objsmith.elf.archive import encode_archive
from objsmith.errors import LinkError
from objsmith.frozen import replace
from objsmith.linker.api import link_file, link_image
from objsmith.linker.model.library import SharedLibrary
from objsmith.linker.model.options import Input, LinkOptions, SymbolPattern, VersionNode
from objsmith.linking.globs import is_glob
from objsmith.linking.linked import Linked
from objsmith.linking.memo import Runner
from objsmith.runtime import glibc
from objsmith.runtime.peek import starts_shared
from objsmith.runtime.python_api import is_python_api
from objsmith.runtime.stored import LABEL_OF_KIND, has_stored_code, stored_archive
from objsmith.targets.model import Target


def link_linux(request: LinkRequest, runner: Runner | None) -> Linked:
    """Link an ELF program, library or object."""
    libc = find_c_library(request)
    try:
        return _link(request, libc, runner)
    except LinkError as error:
        from objsmith.driver.hints import explain

        # Our helpers are hidden. A library that expects one from its program gets libgcc_s's, if there is that.
        if libc.gcc_files and all(item.code == "hidden-from-library" for item in error.diagnostics):
            with suppress(LinkError):
                return _link(replace(request, inputs=(*request.inputs, *libc.gcc_files)), libc, runner)
        raise explain(error, libc) from None


def _link(request: LinkRequest, libc: CLibrary, runner: Runner | None) -> Linked:
    options = _plain_options(request, libc)
    if request.kind != "relocatable":
        options = with_run_path(options, request)
        options = _with_runtime(options, libc)
        options = _with_safe_settings(options, request, libc)
        options = _with_exports(options, request.exports)
    return (link_file if options.output else link_image)(options, runner)


def _plain_options(request: LinkRequest, libc: CLibrary) -> LinkOptions:
    """Return the options for just what the caller named."""
    search = replace(libc.search, folders=(*request.library_paths, *libc.search.folders))
    if request.kind == "relocatable":
        libc = CLibrary(search, is_static=True)
    files = [replace(file, is_static=True) for file in request.inputs] if request.static else request.inputs
    named = filter(None, (libc.library(name, search) for name in dict.fromkeys(request.libraries)))
    return LinkOptions(
        inputs=(*files, *named),
        output=request.output,
        kind="pie" if request.pie else request.kind,
        prefer_pie=request.kind == "program" and request.pie is None,
        target=request.target,
        library_paths=search.folders,
        default_library_paths=False,
        configured_library_paths=bool(request.sysroot) or (sys.platform == "linux" and not request.glibc),
        sysroot=request.sysroot,
        entry=request.entry,
        soname=request.soname,
        gc_sections=request.gc_sections,
        strip="all" if request.strip else "none",
        executable_stack=request.executable_stack,
        incremental=request.incremental,
    )


def _with_runtime(options: LinkOptions, libc: CLibrary) -> LinkOptions:
    """Add the C library, our own code and libgcc. Each supplies only what nothing before it defines."""
    target, is_program = libc.search.target, options.kind != "shared"
    if not has_stored_code(target):
        return options
    has_static_libc = libc.is_static and libc.name is not None
    roots = [encode_name(options.entry_symbol)] if is_program else []
    routines = None if has_static_libc else routines_to_offer(target, _object_contents(options.inputs), roots)
    may_have_archives = routines is None
    runtime = [
        *libc.files.values(),
        *(_archive("startup", target.name, routines) if libc.name else []),
        *_archive("helpers", target.name, routines),
        *libc.gcc_files,
    ]
    return replace(
        options,
        inputs=(*(_as_group(options.inputs, 1) if may_have_archives else options.inputs), *_as_group(runtime, 2)),
        # Our _start comes after the inputs. Ask for `main` before them, in case it lies in one of their archives.
        undefined=("main",) if is_program and may_have_archives and not options.entry else (),
        wrapped=("_dl_relocate_static_pie",) if has_static_libc else (),  # see tools/startup/constructors.c
        interpreter=libc.interpreter if is_program and libc.interpreter else None,
    )


def _object_contents(inputs: Sequence[Input]) -> Iterator[bytes | None]:
    """Yield the start of each object, and None for an archive or a script. A shared library gets none of our code."""
    for item in (item for item in inputs if not item.library):
        data = start_of(item, SMALL_LINK_SIZE)
        if not starts_shared(data):
            yield data if data.startswith(elf.MAGIC) else None


@lru_cache(maxsize=64)
def _archive(kind: str, machine: str, routines: frozenset[bytes] | None) -> list[Input]:
    """Return the "startup" or "helpers" archive: whole, or the part of it that has `routines`."""
    stored = stored_archive(kind, machine)
    if routines is None:
        return [Input(LABEL_OF_KIND[kind], data=stored.data)]
    members = stored.members_for(routines)
    return [Input(LABEL_OF_KIND[kind], data=encode_archive(members))] if members else []


def _as_group(inputs: Sequence[Input], number: int) -> list[Input]:
    """Have files searched again until nothing new is needed, as by --start-group.

    The C library's files need each other. The caller's archives, in any order, then come before all of those.
    """
    return [replace(item, groups=(number,)) for item in inputs]


def _with_safe_settings(options: LinkOptions, request: LinkRequest, libc: CLibrary) -> LinkOptions:
    is_shared = request.kind == "shared"
    may_be_undefined = _left_to_the_program(request.target, libc.floor, request.allow_undefined)
    return replace(
        options,
        entry=options.entry or (None if is_shared else "_start"),
        undefined_in_objects="error",
        may_be_undefined=may_be_undefined if is_shared else None,
        check_library=_library_check(request.target, libc.floor) if libc.floor else None,
        symbolic="direct" if is_shared else "none",
        bind_now=True,
        errata=("cortex-a53-843419",),
        build_id="fast",
    )


# These two are cached because a session compares options: a new function would look like a change.
@cache
def _left_to_the_program(target: Target, floor: int | None, allow_undefined: bool) -> Callable[[bytes], bool]:
    """Return the test of whether a shared library may leave a name undefined. A name from a later glibc is refused."""
    if allow_undefined:
        return lambda name: not (floor and glibc.first_floor_with(target, name))
    return is_python_api


@cache
def _library_check(target: Target, floor: int) -> Callable[[SharedLibrary], None]:
    return partial(glibc.check_library, target, floor)


def _with_exports(options: LinkOptions, exports: tuple[str, ...] | None) -> LinkOptions:
    if exports is None:
        return options
    patterns = tuple(SymbolPattern(name, "exports", is_glob=is_glob(name)) for name in exports)
    if options.kind != "shared":
        return replace(options, exported=patterns)
    node = VersionNode("", patterns, (SymbolPattern("*", "exports", is_glob=True),))
    return replace(options, versions=(node,), undefined_version=False)

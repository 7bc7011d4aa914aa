"""Choose a module's route under Linux."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from objsmith.errors import PositionDependentError
from objsmith.loader.explain import ImportOutOfReach
from objsmith.loader.linux import debugger, dl
from objsmith.loader.linux.binder import LinuxBinder
from objsmith.loader.linux.constructors import start
from objsmith.loader.linux.objects import add_import, function_rows, is_object, view
from objsmith.loader.linux.symbol_files import symbol_file
from objsmith.loader.machines import host_machine
from objsmith.loader.part import Calls, CannotPlace, File, Part
from objsmith.loader.placer import arrays_of, place
from objsmith.loader.resources import keep_forever
from objsmith.loader.written import view_written

if TYPE_CHECKING:
    from objsmith.elf.objectfile import ObjectFile
    from objsmith.linker.model.options import Input
    from objsmith.loader.linux.libraries import Library

__all__ = ["is_object", "load", "make_binder"]
make_binder = LinuxBinder

Arrays = tuple[Calls, Calls]  # of constructors and destructors


def load(files: list[File], binder: LinuxBinder, names: list[str], folders: list[str], perf: bool) -> None:
    """Load files as the binder's image, and run their constructors."""
    # Only a load that needs them pays for importing the library search and the linker.
    libraries: Sequence[Library] = ()
    parts = None if perf else _view(files)
    if names or parts is None:
        from objsmith.loader.linux.libraries import sort_inputs

        given, (files, libraries) = files, sort_inputs(files, names, folders)
        if files != given and not perf:
            parts = _view(files)
    arrays = None
    if parts:
        if libraries:
            binder.open_libraries(libraries)
        arrays = _place(parts, binder)
    if arrays is None:
        arrays = _load_with_linker(files, libraries, binder, perf)
    if dl.IS_GLIBC and b"__cxa_atexit" in binder.bound and not binder.has_handle:
        keep_forever(binder.image)  # its exit handlers cannot be told from the process's
    if any(arrays):
        start(binder.image, *arrays)


def _view(files: list[File]) -> list[Part] | None:
    """Return the parts of a module, if every file is a plain object."""
    machine, parts = host_machine(), []
    for file in files:
        part = file.assembled and view_written(file.label, file.assembled, machine, add_import, function_rows)
        if not part and not ((data := file.contents()) and (part := view(file.label, data, machine))):
            return None
        parts.append(part)
    return parts


def _place(parts: list[Part], binder: LinuxBinder) -> Arrays | None:
    """Place a module directly, if that can be done."""
    try:
        placed = place(parts, binder, host_machine())
    except CannotPlace as error:
        binder.out_of_reach = error.diagnostics if isinstance(error, ImportOutOfReach) else ()
        return None
    if binder.private_arena:
        binder.private_arena.add_names(binder.image.exports, np.concatenate([part.symbol_size for part in parts]))
    for one in placed:
        debugger.register(binder.image, symbol_file(one.part, one.addresses))
    return arrays_of(placed)


def _load_with_linker(files: list[File], libraries: "Sequence[Library]", binder: LinuxBinder, perf: bool) -> Arrays:
    """Have the linker make one plain object of the inputs, and place that; or else have it make a library."""
    from objsmith.loader.linux.initial_exec import open_with_static_tls
    from objsmith.loader.linux.library_search import LibrarySearch
    from objsmith.loader.linux.linker_calls import as_one_object
    from objsmith.loader.linux.unique import UniqueSymbols, has_unique_symbols

    label = binder.image.label
    inputs, data, obj = as_one_object(files, label)
    if libraries and not binder.libraries:
        open_with_static_tls(obj, [library.name for library in libraries], binder.image)
        binder.open_libraries(libraries)
    if not has_unique_symbols(obj):
        return _place_or_link(inputs, data, obj, binder, perf)
    with closing(LibrarySearch()) as search:
        unique = UniqueSymbols(obj, data, binder, search)
        while True:  # again only if another load or library has brought a copy of one of them meanwhile
            arrays = _place_or_link(*as_one_object([File(label, data)], label), binder, perf)
            if unique.publish():
                return arrays


def _place_or_link(
    inputs: "list[Input]", data: memoryview, obj: "ObjectFile", binder: LinuxBinder, perf: bool
) -> Arrays:
    from objsmith.loader.linux.linked_route import load_linked

    parts = None if perf else _view([File(binder.image.label, data)])
    try:
        return (parts and _place(parts, binder)) or load_linked(inputs, obj, binder, perf=perf)
    except PositionDependentError as error:
        # The linker takes an import's address for an absolute symbol, so its words would mislead.
        raise PositionDependentError(*binder.out_of_reach or error.diagnostics) from None

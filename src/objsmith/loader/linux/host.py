"""Choose a module's route under Linux."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from objsmith.loader.counting import keep_forever
from objsmith.loader.linux import debugger, dl
from objsmith.loader.linux.binder import LinuxBinder
from objsmith.loader.linux.objects import is_object, view
from objsmith.loader.linux.running import start
from objsmith.loader.machines import host_machine
from objsmith.loader.part import CannotPlace, File, Part
from objsmith.loader.placer import functions_in, place

if TYPE_CHECKING:
    from objsmith.loader.linux.libraries import Library

__all__ = ["is_object", "load", "make_binder"]
make_binder = LinuxBinder

Functions = tuple[list[int], list[int]]  # constructors and destructors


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
    functions = None
    if parts:
        if libraries:
            binder.open_libraries(libraries)
        functions = _place(parts, binder)
    if functions is None:
        functions = _load_with_linker(files, libraries, binder, perf)
    if dl.IS_GLIBC and b"__cxa_atexit" in binder.bound and not binder.has_handle:
        keep_forever(binder.image)  # its exit handlers cannot be told from the process's
    start(binder.image, *functions)


def _view(files: list[File]) -> list[Part] | None:
    """Return the parts of a module, if every file is a plain object."""
    machine, parts = host_machine(), []
    for label, data, _ in files:
        if data is None or (part := view(label, data, machine)) is None:
            return None
        parts.append(part)
    return parts


def _place(parts: list[Part], binder: LinuxBinder) -> Functions | None:
    """Place a module directly, if that can be done."""
    image = binder.image
    try:
        placed = place(parts, binder, host_machine())
    except CannotPlace:
        return None
    image.exports = placed.exports
    for part, addresses in zip(parts, placed.section_addresses):  # noqa: B905
        debugger.register(image, part.file, addresses)
    return functions_in(placed.constructors), functions_in(placed.destructors)


def _load_with_linker(files: list[File], libraries: "Sequence[Library]", binder: LinuxBinder, perf: bool) -> Functions:
    """Have the linker make one plain object of the inputs, and place that; or else have it make a library."""
    from objsmith.loader.linux.linked import as_one_object, load_linked, make_room_for_initial_exec
    from objsmith.loader.linux.unique import UniqueNames

    label = binder.image.label
    inputs, data, obj = as_one_object(files, label)
    if libraries and not binder.libraries:
        make_room_for_initial_exec(obj, [library.name for library in libraries], binder.image)
        binder.open_libraries(libraries)
    unique = UniqueNames(obj, data, binder)
    if unique.shared:
        inputs, data, obj = as_one_object([File(label, data)], label)
    parts = None if perf else _view([File(label, data)])
    functions = (parts and _place(parts, binder)) or load_linked(inputs, obj, binder, perf=perf)
    unique.publish()
    return functions

"""Load a module under Windows, where every module is placed directly."""

import ctypes

from objsmith.coff import identify
from objsmith.elf.constants import MAGIC
from objsmith.errors import Diagnostic, LoadError, UsageError
from objsmith.files import reporting
from objsmith.loader.exit_handlers import call_at_end
from objsmith.loader.image import Image
from objsmith.loader.machines import host_machine
from objsmith.loader.part import Calls, CannotPlace, File, NameClash, Part
from objsmith.loader.placer import PlacedPart, arrays_of, functions_in, place
from objsmith.loader.windows.binder import WindowsBinder
from objsmith.loader.windows.objects import add_strong_import, function_rows, view
from objsmith.loader.written import view_written
from objsmith.pe.long_double import EXTENDED_OPCODE, may_take_long_double

is_object = identify.is_object
make_binder = WindowsBinder
_Constructor = ctypes.CFUNCTYPE(ctypes.c_int)
_ELF_REMEDY = 'give llvmlite create_target_machine(codemodel="small"), or write it with ObjectWriter(WINDOWS_X86_64)'


def load(files: list[File], binder: WindowsBinder, names: list[str], folders: list[str], perf: bool) -> None:
    """Load files as the binder's image, and run their constructors."""
    if perf:
        raise UsageError(Diagnostic("perf", "perf is a profiler for Linux", "leave it out"))
    binder.folders = folders
    if names:
        from objsmith.driver.windows import named_library

        found = [file for name in names for file in named_library(tuple(folders), name)]
        files = [*files, *(File(file.path, None, is_path=True) for file in found)]
    try:
        placed = _place(files, binder)
    except CannotPlace as error:
        raise LoadError(*error.diagnostics) from None
    if arrays := arrays_of(placed)[0]:
        _start(binder.image, arrays)


def _place(files: list[File], binder: WindowsBinder) -> list[PlacedPart]:
    machine, parts, objects = host_machine(), [], []
    for file in files:
        part = file.assembled and view_written(file.label, file.assembled, machine, add_strong_import, function_rows)
        if part or ((data := file.contents()) and (part := view(file.label, data))):
            parts.append(part)
        elif _take_dll(file, binder):
            continue
        objects.append(file)
    if not objects:
        raise UsageError(Diagnostic(binder.image.label, "there is no object to load", "open a DLL with ctypes.CDLL"))
    if len(parts) == len(objects) and not _may_pass_long_double(parts, objects):
        try:
            return place(parts, binder, machine)
        except NameClash:
            pass
    from objsmith.loader.windows.joined import join

    return place([join(objects, binder)], binder, machine)


def _may_pass_long_double(parts: list[Part], files: list[File]) -> bool:
    """Tell whether the code needs the linker's check for 80-bit `long double`."""
    if not may_take_long_double(name for part in parts for _, name, _, _ in part.imports):
        return False
    return any(EXTENDED_OPCODE.search(file.contents() or b"") for file in files if not file.assembled)


def _take_dll(file: File, binder: WindowsBinder) -> bool:
    """Open a file if it is a DLL, and tell whether it was."""
    if (data := file.contents()) is None:
        with reporting(file.label, "read"), open(file.label, "rb") as stream:
            head = stream.read(len(MAGIC))
    else:
        head = data[: len(MAGIC)].tobytes()
    if head == MAGIC:
        # llvmlite's default here is ELF with Windows' calling convention, which cannot be told from code for Linux.
        raise LoadError(Diagnostic(file.label, "the file is ELF, and Windows code must be COFF", _ELF_REMEDY))
    if not identify.is_image(head):
        return False
    if not file.is_path:
        raise UsageError(Diagnostic(file.label, "a DLL must be in a file", "pass its path"))
    binder.open_dll(file.label)
    return True


def _start(image: Image, arrays: Calls) -> None:
    """Run the lists of Microsoft's C library and of MinGW's, in the order that a DLL from `link` would."""

    def listed(prefix: bytes) -> list[int]:
        return functions_in([array for array in arrays if array[0].startswith(prefix)])

    for initializer in listed(b".CRT$XI"):
        if status := _Constructor(initializer)():
            raise LoadError(Diagnostic(image.label, f"an initializer in .CRT$XI failed with {status}"))
    if destructors := [*listed(b".CRT$XT"), *reversed(listed(b".dtors")), *reversed(listed(b".CRT$XP"))]:
        call_at_end(image, destructors)
    for constructor in (*listed(b".CRT$XC"), *reversed(listed(b".ctors"))):
        _Constructor(constructor)()

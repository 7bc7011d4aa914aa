"""Settle what options, .def files and directives say of the image as a whole. Options count most."""

from collections.abc import Iterator

from objsmith.coff.directives import Directives
from objsmith.coff.tables import UNDEFINED
from objsmith.columns.arrays import Ints, where
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.options import Options
from objsmith.pe.selection import Selection

DLL_ENTRY = b"_DllMainCRTStartup"
TLS_DIRECTORY, TLS_INDEX = b"_tls_used", b"_tls_index"
POINTER_PATCHER = b"__objsmith_patch_pointers"
LIST_RUNNER = b"__objsmith_construct"

# The functions that a program may start with, the likeliest first. Each has start-up code named NAMECRTStartup.
_SUBSYSTEM_OF_MAIN = {b"main": "console", b"wmain": "console", b"WinMain": "windows", b"wWinMain": "windows"}
_START_UP = b"CRTStartup"
_DEFAULT_SIZES = 1 << 20, 1 << 12  # of the stack and of the heap: reserved, committed

KNOWN_NAMES = [
    *(main + suffix for main in _SUBSYSTEM_OF_MAIN for suffix in (b"", _START_UP)),
    *(DLL_ENTRY, TLS_DIRECTORY, TLS_INDEX, POINTER_PATCHER, LIST_RUNNER, b"atexit"),
]


class Settings(Frozen):
    """The choices that go into the headers and steer the layout."""

    entry: bytes
    subsystem: str
    stack: tuple[int, int]
    heap: tuple[int, int]
    version: tuple[int, int]
    merges: dict[bytes, bytes]
    permissions: dict[bytes, int]
    directives: list[Directives]  # of the selected files


def choose_entry(options: Options, inputs: Inputs, names: Names) -> bytes:
    """Return the name of the entry point: by default, the start-up code for the kind of main function there is."""
    is_object = {file for step in inputs.steps if not step.is_lazy for file in step.files}
    asked = [directives for file, directives in inputs.directives.items() if file in is_object]
    if entry := options.entry or next((directives.entry for directives in asked if directives.entry), b""):
        return entry
    if options.is_dll:
        return DLL_ENTRY
    subsystem = options.subsystem or next((directives.subsystem for directives in asked if directives.subsystem), "")
    mains = [*_SUBSYSTEM_OF_MAIN]
    ranked = [
        (file not in is_object, _SUBSYSTEM_OF_MAIN[main] != (subsystem or "console"), mains.index(main), main)
        for main, file in _defined_mains(inputs, names)
    ]
    return (min(ranked)[-1] if ranked else b"WinMain" if subsystem == "windows" else b"main") + _START_UP


def _defined_mains(inputs: Inputs, names: Names) -> Iterator[tuple[bytes, int]]:
    """Yield each main function that the user's files define, or have their own start-up code for, and its file."""
    symbols = inputs.objects.symbols
    main_of_name = {names.of_request[main + end]: main for main in _SUBSYSTEM_OF_MAIN for end in (b"", _START_UP)}
    rows: Ints = where(names.mask_of_symbols([*main_of_name]))
    for row in rows[(symbols.section[rows] != UNDEFINED) & (symbols.file[rows] < inputs.first_runtime_file)].tolist():
        yield main_of_name[int(names.of_symbol[row])], int(symbols.file[row])


def settle(options: Options, inputs: Inputs, selection: Selection, entry: bytes) -> Settings:
    """Join the selected files' directives, and refuse those that are wrong or contradict each other."""
    selected = {file: directives for file, directives in inputs.directives.items() if selection.is_selected[file]}
    faults = [fault for directives in selected.values() for fault in directives.faults]
    first_setting: dict[str, tuple[str, str]] = {}
    for file, directives in selected.items():
        label = inputs.objects.labels[file]
        for key, value in directives.settings:
            other_value, other = first_setting.setdefault(key, (value, label))
            if value != other_value:
                what = f"it was compiled with {key}={value}, but {other} with {key}={other_value}"
                faults.append(Diagnostic(label, what, "compile all objects with the same settings"))
        if directives.entry not in (b"", entry) and not options.entry:
            what = f"it asks for the entry point '{directives.entry.decode(errors='replace')}', but another is chosen"
            faults.append(Diagnostic(label, what, "choose one with entry= (--entry)"))
    if faults:
        raise LinkError(*faults)

    asked = [*selected.values()]
    implied = "windows" if options.is_dll else _SUBSYSTEM_OF_MAIN.get(entry.removesuffix(_START_UP), "console")
    subsystems = [options.subsystem, *(directives.subsystem for directives in asked), implied]
    stacks = [(options.stack_size, 0), *(item.stack for item in inputs.definitions), *(item.stack for item in asked)]
    heaps = [*(item.heap for item in inputs.definitions), *(item.heap for item in asked)]
    return Settings(
        entry=entry,
        subsystem=next(filter(None, subsystems)),
        stack=_first_sizes(stacks),
        heap=_first_sizes(heaps),
        version=max((item.version for item in inputs.definitions), default=(0, 0)),
        merges={name: output for directives in asked for name, output in directives.merges.items()},
        permissions={name: flags for directives in asked for name, flags in directives.permissions.items()},
        directives=asked,
    )


def _first_sizes(choices: list[tuple[int, int]]) -> tuple[int, int]:
    reserved, committed = next((sizes for sizes in choices if sizes[0]), _DEFAULT_SIZES)
    return reserved, committed or min(reserved, _DEFAULT_SIZES[1])

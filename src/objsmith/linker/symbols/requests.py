"""The names that options and scripts ask for."""

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Ints
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.linker.input.locate import Located
from objsmith.linker.model.options import Assignment, LinkOptions
from objsmith.linker.symbols.linker_defined import may_be_builtin
from objsmith.linker.symbols.names import Names
from objsmith.linking.disk.input_files import Source


def entry_name(options: LinkOptions) -> str | None:
    """Return what is asked for as the entry point."""
    return options.entry_symbol if options.entry or options.kind in ("program", "pie") else None


def request_object(located: Located, machine: int) -> tuple[Source, ...]:
    """Make an object that refers to the names in options and scripts, so that they are numbered like any other."""
    options = located.options
    # A -u name pulls in members as a root. Its reference is weak, so that it makes no --as-needed library needed.
    asked = dict.fromkeys(options.undefined, elf.STB_GLOBAL if options.kind == "relocatable" else elf.STB_WEAK)
    asked.update(dict.fromkeys(options.required, elf.STB_GLOBAL))
    wrapped = set(options.wrapped)
    wanted = {f"__real_{name}" if name in wrapped else name: binding for name, binding in asked.items()}
    # A reference to a wrapped name means its wrapper, and one to __real_NAME the name itself.
    mentioned = [prefix + name for name in options.wrapped for prefix in ("", "__wrap_", "__real_")]
    for assignment in options.assignments:
        mentioned += [] if assignment.is_provided else [assignment.name]
        mentioned += _used_by(assignment)
    mentioned += _wanted_by_libraries(located)
    bindings = {**dict.fromkeys(mentioned, elf.STB_WEAK), **wanted}
    if not bindings:
        return ()
    from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, SymbolTable

    info = np.array([0, *bindings.values()]) << 4
    symbols = SymbolTable(Strings.of([b"", *map(encode_name, bindings)]), info, *np.zeros((4, len(info)), np.int64))
    return (Source.in_memory("<command line>", ObjectFile(machine, [NULL_SECTION], symbols).to_bytes()),)


def requested_names(names: Names, options: LinkOptions) -> tuple[Ints, Ints]:
    """Return the names that must be linked, and those that assignments define whatever the objects say."""
    assignments = options.assignments
    assigned = names.find(assignment.name for assignment in assignments)
    used = [
        text
        for assignment, name in zip(assignments, assigned, strict=True)
        if name != NONE
        for text in _used_by(assignment)
    ]
    roots = names.find(filter(None, (entry_name(options), *options.undefined, *options.required, *used)))
    return roots[roots != NONE], assigned[[not assignment.is_provided for assignment in assignments]]


def _wanted_by_libraries(located: Located) -> list[str]:
    """Return the names that the linker or a script could define, and that a library would take from the program."""
    if located.options.kind == "shared":
        return []
    provided = {assignment.name for assignment in located.options.assignments}
    return [
        name for text in located.graph.open_names if (name := decode_name(text)) in provided or may_be_builtin(text)
    ]


def _used_by(assignment: Assignment) -> list[str]:
    from objsmith.linker.input.scripts.evaluate import symbols_in

    return symbols_in(assignment.value)

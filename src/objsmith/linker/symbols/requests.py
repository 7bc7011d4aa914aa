"""The names that options and scripts ask for."""

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.linker.input.locate import Located
from objsmith.linker.symbols.linker_defined import may_be_builtin
from objsmith.linking.disk.input_files import Source
from objsmith.linking.precedence import Role


def request_object(located: Located, machine: int) -> tuple[Source, ...]:
    """Make an object that refers to the names in options and scripts, so that they are numbered like any other."""
    options = located.options
    # A reference to a wrapped name means its wrapper, and one to __real_NAME the name itself.
    mentioned = [prefix + name for name in options.wrapped for prefix in ("", "__wrap_", "__real_")]
    for assignment in options.assignments:
        mentioned += [*[assignment.name] * (not assignment.is_provided), *assignment.value.symbols()]
    bindings = dict.fromkeys([*mentioned, *_wanted_by_libraries(located), *options.undefined], elf.STB_WEAK)
    for name in (*options.required, *options.undefined * (options.kind == "relocatable")):
        bindings[f"__real_{name}" if name in options.wrapped else name] = elf.STB_GLOBAL
    if not bindings:
        return ()
    from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, SymbolTable

    info = np.array([0, *bindings.values()]) << 4
    symbols = SymbolTable(Strings.of([b"", *map(encode_name, bindings)]), info, *np.zeros((4, len(info)), np.int64))
    return (Source.in_memory("<command line>", ObjectFile(machine, [NULL_SECTION], symbols).to_bytes()),)


def _wanted_by_libraries(located: Located) -> list[str]:
    """Return the names that the linker or a script could define, and that a library would take from the program."""
    if located.options.kind == "shared":
        return []
    provided, graph = {assignment.name for assignment in located.options.assignments}, located.graph
    texts = graph.index.strings.take(graph.name[(graph.role < Role.IMPORT) | (graph.type == elf.STT_NOTYPE)]).tolist()
    return [name for text in texts if (name := decode_name(text)) in provided or may_be_builtin(text)]

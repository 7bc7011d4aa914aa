"""Why is this here? The chain of references that pulled in an archive member or kept a symbol."""

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Ints, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError, printable
from objsmith.linker.input.locate import Located
from objsmith.linker.model.describe import place, readable, symbol_name, symbols_named
from objsmith.linker.model.tables import Objects
from objsmith.linker.sections.gc import Graph
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.symbols.selection import Selection
from objsmith.linking.reachability import path_to_root
from objsmith.linking.reasons import files_named, why_linked


def why(
    subject: str,
    objects: Objects,
    names: Names,
    resolution: Resolution,
    selection: Selection,
    located: Located,
    graph: Graph | None,
) -> list[str]:
    """Explain a symbol, an archive member (`puts.o` or `libc.a(puts.o)`) or an object, from it back to a root."""
    symbols, file_names, demangle = objects.symbols, objects.files.name.tolist(), located.options.demangle

    def why_file(file: int) -> list[str]:
        chain = file_names, selection.is_selected, selection.wanted_name, selection.referrer
        return list(map(printable, why_linked(file, *chain, lambda name: readable(names.text(name), demangle))))

    if files := files_named(subject, file_names, selection.is_selected):
        return [line for file in files for line in why_file(file)]
    name = names.find([subject])[0]
    origin = Origin.UNUSED if name == NONE else resolution.origin[name]
    if origin == Origin.LIBRARY:
        user, library = symbols.file[resolution.symbol[name]], located.libraries[resolution.library[name]].library
        return [printable(f"{library.name} defines {subject}, needed by {file_names[user]}"), *why_file(user)]
    if Origin.COMMON < origin < Origin.UNUSED:
        return [printable(f"{subject} is {'undefined' if origin == Origin.UNDEFINED else 'defined by the linker'}")]
    if origin == Origin.UNUSED:
        rows = symbols_named(objects, encode_name(subject), symbols.section >= 0)
    else:
        rows = [int(resolution.symbol[name])]
    if not rows:
        what = f"the link has no symbol, member or object '{subject}'"
        raise UsageError(Diagnostic("", what, "give a C++ name in its mangled form, and a member as libc.a(puts.o)"))
    lines = []
    for row in rows:
        file, section = symbols.file[row], symbols.section[row]
        lines.append(f"{subject} is defined in {place(objects, section) if section >= 0 else file_names[file]}")
        if graph and section >= 0 and selection.is_selected[file]:
            lines += _why_live(int(section), objects, graph, demangle)
        lines += why_file(file)
    return list(map(printable, lines))


def _why_live(node: int, objects: Objects, graph: Graph, demangle: bool) -> list[str]:
    path = path_to_root(node, graph.roots, graph.node_count, graph.references, graph.ties)
    if path is None:
        return ["  which --gc-sections removes: nothing that is kept refers to it"]
    owner, lines = _owners(objects), []
    for node in path:
        if node >= len(owner):
            lines.append(f"  kept by the bounds of the section {printable(objects.stems[node - len(owner)])}")
        else:
            label = f"{symbol_name(objects, owner[node], demangle)} in " if owner[node] != NONE else ""
            lines.append(f"  kept by {label}{place(objects, node)}")
    return [*lines, "  which is a root: the entry point, an export, a constructor list, a note, or asked for"]


def _owners(objects: Objects) -> Ints:
    """Return the only function or variable in each section, or NONE."""
    symbols, count = objects.symbols, len(objects.sections.file)
    rows = where((symbols.section >= 0) & ((symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_OBJECT)))
    owner = np.full(count, NONE)
    owner[symbols.section[rows]] = rows
    owner[symbols.section[rows[symbols.value[rows] != 0]]] = NONE
    return owner

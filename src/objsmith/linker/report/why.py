"""Why is this here? The chain of references that pulled in an archive member or kept a symbol."""

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Ints, owners, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError, printable
from objsmith.linker.model.describe import place, readable, symbol_name
from objsmith.linker.sections.gc import Graph
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linking.reachability import distances


def why(link: Resolved, analysed: Analysed | None, subject: str) -> list[str]:
    """Explain a symbol, an archive member (`puts.o` or `libc.a(puts.o)`) or an object, from it back to a root."""
    files = [
        file
        for file, name in enumerate(link.objects.files.name)
        if name == subject or name.endswith((f"/{subject}", f"({subject})"))
    ]
    selected = [file for file in files if link.selection.is_selected[file]]
    lines = [line for file in selected or files for line in _why_file(link, file)]
    return list(map(printable, lines or _why_symbol(link, analysed, subject)))


def _why_file(link: Resolved, file: int) -> list[str]:
    objects, selection, lines = link.objects, link.selection, []
    if not selection.is_selected[file]:
        return [f"{objects.files.name[file]} is not linked: nothing needs what it defines"]
    while selection.wanted_name[file] != NONE:
        name, referrer = int(selection.wanted_name[file]), selection.wanted_by[file]
        cause = (
            "the entry point, an option or a library"
            if referrer == NONE
            else objects.files.name[objects.symbols.file[referrer]]
        )
        text = readable(link.names.text(name), link.options.demangle)
        lines.append(f"{objects.files.name[file]} defines {text}, needed by {cause}")
        if referrer == NONE:
            return lines
        file = objects.symbols.file[referrer]
    return [*lines, f"{objects.files.name[file]} is named in the link"]


def _why_symbol(link: Resolved, analysed: Analysed | None, subject: str) -> list[str]:
    objects, resolution, name = link.objects, link.resolution, link.names.find([subject])[0]
    symbols = objects.symbols
    if name != NONE and resolution.origin[name] == Origin.LIBRARY:
        user = symbols.file[resolution.symbol[name]]
        library = link.located.libraries[resolution.library[name]].library
        return [
            f"{library.name} defines {subject}, needed by {objects.files.name[user]}",
            *_why_file(link, user),
        ]
    if name != NONE and Origin.COMMON < resolution.origin[name] < Origin.UNUSED:
        return [
            f"{subject} is {'undefined' if resolution.origin[name] == Origin.UNDEFINED else 'defined by the linker'}"
        ]
    if name != NONE and resolution.origin[name] != Origin.UNUSED:
        rows = [int(resolution.symbol[name])]
    else:
        text = encode_name(subject)
        candidates = where((symbols.name_length == len(text)) & (symbols.section >= 0))
        rows = [
            row
            for row, other in zip(candidates.tolist(), objects.symbol_names(candidates).tolist(), strict=True)
            if other == text
        ]
    if not rows:
        what = f"the link has no symbol, member or object '{subject}'"
        raise UsageError(Diagnostic("", what, "give a C++ name in its mangled form, and a member as libc.a(puts.o)"))
    lines = []
    for row in rows:
        file, section = symbols.file[row], symbols.section[row]
        lines.append(f"{subject} is defined in {place(objects, section) if section >= 0 else objects.files.name[file]}")
        if analysed and analysed.graph and section >= 0 and link.selection.is_selected[file]:
            lines += _why_live(link, analysed.graph, int(section))
        lines += _why_file(link, file)
    return lines


def _why_live(link: Resolved, graph: Graph, node: int) -> list[str]:
    distance = distances(graph.roots, graph.node_count, graph.references, graph.bonds)
    if distance[node] == NONE:
        return ["  which --gc-sections removes: nothing that is kept refers to it"]
    parent = np.full(graph.node_count, NONE)
    for counts, targets in (graph.bonds, graph.references):
        sources = owners(counts)
        is_shortest = (distance[sources] != NONE) & (distance[sources] + 1 == distance[targets])
        parent[targets[is_shortest]] = sources[is_shortest]
    owner, lines = _owners(link), []
    while distance[node]:
        node = int(parent[node])
        if node >= len(owner):
            lines.append(f"  kept by the bounds of the section {printable(link.objects.stems[node - len(owner)])}")
        else:
            label = (
                f"{symbol_name(link.objects, owner[node], link.options.demangle)} in " if owner[node] != NONE else ""
            )
            lines.append(f"  kept by {label}{place(link.objects, node)}")
    return [*lines, "  which is a root: the entry point, an export, a constructor list, a note, or asked for"]


def _owners(link: Resolved) -> Ints:
    """Return the only function or variable in each section, or NONE."""
    symbols, count = link.objects.symbols, len(link.objects.sections.file)
    rows = where((symbols.section >= 0) & ((symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_OBJECT)))
    owner = np.full(count, NONE)
    owner[symbols.section[rows]] = rows
    owner[symbols.section[rows[symbols.value[rows] != 0]]] = NONE
    return owner

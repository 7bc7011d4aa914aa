"""Tell what a link did: where everything is, and why it is there."""

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Ints, where
from objsmith.errors import Diagnostic, UsageError, printable
from objsmith.linking.reachability import Graph
from objsmith.linking.reasons import files_named, why_linked
from objsmith.linking.spelling import demangle
from objsmith.pe.diagnostics import symbol_place
from objsmith.pe.externals import Kind
from objsmith.pe.layout import Layout
from objsmith.pe.plan import Plan
from objsmith.pe.resolved import Resolved


def link_map(link: Resolved, plan: Plan, layout: Layout, address_of_target: Ints, base: int) -> list[str]:
    """List each output section with its input sections, the linker's own parts, and the global symbols."""
    objects = link.inputs.objects
    # An address, a rank among the lines at that address, and the rest of the line.
    entries = [(base + output.address, 0, f"{output.size:10x} {decode_name(output.name)}") for output in layout.outputs]
    for section in plan.sections[objects.sections.size[plan.sections] != 0].tolist():
        text = f"{objects.sections.size[section]:10x}     {objects.place(section)}"
        entries.append((base + int(layout.address_of_section[section]), 1, text))
    for part in filter(lambda part: part.size, plan.parts):
        text = f"{part.size:10x}     <linker>:({decode_name(part.name)})"
        entries.append((base + layout.address_of_part[part.name], 1, text))
    target = link.resolution.target_of_name
    kind = plan.externals.kind[target]
    shown = where(((kind == Kind.PLACED) | (kind == Kind.FUNCTION)) & (address_of_target[target] > base))
    for address, name in zip(address_of_target[target[shown]].tolist(), link.names.texts(shown), strict=True):
        entries.append((address, 2, f"{'':18} {decode_name(name)}"))
    lines = [printable(f"{address:16x} {text}") for address, _, text in sorted(entries)]
    return [f"{'Address':>16} {'Size':>10} Out In  Symbol", *lines]


def why(link: Resolved, plan: Plan, graph: Graph | None, subject: str) -> list[str]:
    """Explain a symbol, an archive member (`f.obj` or `util.lib(f.obj)`) or an object, from it back to a root."""
    files = files_named(subject, link.inputs.objects.labels, link.selection.is_selected)
    lines = [line for file in files for line in _why_file(link, file)]
    return [*map(printable, lines or _why_symbol(link, plan, graph, subject))]


def _why_file(link: Resolved, file: int) -> list[str]:
    selection = link.selection
    reason, referrer = selection.selector.reason, selection.selector.referrer

    def spell(name: int) -> str:
        return demangle(link.names.texts(np.array([name]))[0])

    return why_linked(file, link.inputs.objects.labels, selection.is_selected, reason, referrer, spell)


def _why_symbol(link: Resolved, plan: Plan, graph: Graph | None, subject: str) -> list[str]:
    objects, externals = link.inputs.objects, plan.externals
    name = int(link.names.find([encode_name(subject)])[0])
    target = NONE if name == NONE else int(link.resolution.target_of_name[name])
    if source := externals.imports.get(target) or externals.slots.get(target):
        users = objects.sections.file[plan.uses.section[plan.uses.target == target]][:1].tolist()
        cause = objects.labels[users[0]] if users else "an export"
        lines = [f"{decode_name(source.dll)} defines {subject}, needed by {cause}"]
        return lines + [line for user in users for line in _why_file(link, user)]
    if target >= link.resolution.first_external:
        return [f"{subject} is {'defined by the linker' if externals.kind[target] == Kind.PLACED else 'not linked'}"]
    if target == NONE:
        what = f"the link has no global symbol, member or object '{subject}'"
        raise UsageError(Diagnostic("", what, "give a member as util.lib(f.obj)"))
    lines, section = [f"{subject} is defined in {symbol_place(objects, target)}"], int(objects.symbols.section[target])
    if graph and section >= 0:
        keepers = graph.path_to_root(section)
        if keepers is None:
            lines.append("  which gc_sections removes: nothing that is kept refers to it")
        else:
            lines += [f"  kept by {objects.place(keeper)}" for keeper in keepers]
            lines.append("  which is a root: the entry point, an export, or a list of constructors")
    return lines + _why_file(link, int(objects.symbols.file[target]))

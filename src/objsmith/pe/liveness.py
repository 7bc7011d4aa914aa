"""Garbage collection: find the sections that the entry point, the exports and the lists of constructors lead to."""

import numpy as np

from objsmith.coff.comdat import unwind_entries
from objsmith.coff.groups import THREAD_LOCALS, UNWIND_TABLE, in_groups
from objsmith.columns.arrays import NONE, Ints, lookup, mask_of, where
from objsmith.linking.reachability import Graph, edges_of
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.resolution import Resolution, section_of_targets

# A section of any other group may be found by its place, as the constructors are, so it stays.
_COLLECTED = (b".text", b".rdata", b".data", b".bss", b".xdata", UNWIND_TABLE, THREAD_LOCALS)


def reference_graph(inputs: Inputs, names: Names, resolution: Resolution, root_targets: Ints) -> Graph:
    """Return the graph whose roots include the sections of `root_targets`."""
    objects = inputs.objects
    sections, relocations = objects.sections, objects.relocations
    count = len(sections.file)
    section_of_target = section_of_targets(inputs, names)
    # `__imp_X` may turn out to be a pointer to an X that the objects define.
    pointee = lookup(resolution.target_of_name, names.pointee, NONE)
    section_of_target[resolution.first_external :] = lookup(section_of_target, pointee, NONE)

    # Unwind entries and associative COMDATs are kept by the code that they describe, which does not refer to them.
    children = where(sections.parent != np.arange(count))
    table, code = unwind_entries(objects)
    sources = np.concatenate([relocations.section, sections.parent[children], code])
    referents = section_of_target[resolution.target_of_symbol[relocations.symbol]]
    targets = np.concatenate([referents, children, table])
    is_kept = mask_of(resolution.sections, count)
    is_edge = is_kept[sources] & lookup(is_kept, targets, False)

    is_root = ~in_groups(objects, *_COLLECTED)
    is_root[children] = False
    named = section_of_target[root_targets]
    is_root[named[named >= 0]] = True
    return Graph(where(is_root & is_kept), (edges_of(sources[is_edge], targets[is_edge], count),))

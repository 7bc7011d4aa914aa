"""Choose the archive members and the start-up code that the link needs.

A name comes from the objects; or else from the first archive, DLL or import library that has it; or else from our
run-time code; or else from the system's DLLs.
"""

import numpy as np

from objsmith.coff.linkage import SLOT_PREFIX, Import
from objsmith.coff.tables import UNDEFINED
from objsmith.columns.arrays import NONE, Ints, Mask, expand_ranges, first_of_group, mask_of, where
from objsmith.frozen import Frozen
from objsmith.linking.precedence import Flag, Role
from objsmith.linking.selection import Mentions, Selector
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.system import system_import


class Selection(Frozen):
    """What is linked, in which order, and why."""

    selector: Selector
    is_selected: Mask  # by file
    files: Ints  # the selected ones, in the output's order
    alternates: dict[int, int]  # for a name that nothing defines: the name that /alternatename gives it

    def rows_in_order(self, file_of_row: Ints) -> Ints:
        """Return the selected files' rows of a table that is sorted by file, in the output's order."""
        starts = file_of_row.searchsorted(self.files)
        return expand_ranges(starts, file_of_row.searchsorted(self.files, "right") - starts)


def find_import(inputs: Inputs, name: bytes) -> Import | None:
    """Return the DLL that has a name: the first among the inputs, or else one of the system's."""
    return inputs.find_import(name) or system_import(name)


def select(inputs: Inputs, names: Names, roots: Ints) -> Selection:
    """Follow references from the objects and from the names in `roots`."""
    symbols = inputs.objects.symbols
    rows = where(names.of_symbol != NONE)
    file, name, is_defined = symbols.file[rows], names.of_symbol[rows], symbols.section[rows] != UNDEFINED
    is_offered = is_defined | (symbols.fallback[rows] != NONE)
    first_offer = first_of_group(name[is_offered], file[is_offered], len(names))
    # An archive that comes too early is searched again, so our own definition must not get in before it.
    is_offered &= (file < inputs.first_runtime_file) | (first_offer[name] == file)
    is_reference = ~is_defined & ~symbols.is_weak[rows]
    # Which definition wins is settled later, so here all count as weak. An assigned name pulls in no member.
    kinds = [is_reference, is_defined & is_offered, is_defined, is_offered]
    role = np.select(kinds, [Role.REFERENCE, Role.WEAK, Role.ASSIGNED, Role.WEAK | Flag.OFFER])
    selector = Selector(len(inputs.objects.labels), len(names), Mentions(file, name, role))

    if inputs.import_lists:
        selector.add(_imported_first(inputs, names, first_offer), Role.ASSIGNED)

    alternates: dict[int, int] = {}
    is_asked = np.zeros(len(names), np.bool_)
    while True:
        selector.add(roots, Role.REQUEST)
        is_asked[roots] = True
        while selector.scan(inputs.steps):
            pass
        roots = _further_needs(inputs, names, selector, first_offer != NONE, alternates)
        if is_asked[roots].all():
            break
    return Selection(selector, selector.is_selected, selector.order(), alternates)


def _imported_first(inputs: Inputs, names: Names, first_offer: Ints) -> Ints:
    """Return the names that a DLL among the inputs offers before any archive does."""
    found = names.find([text for offer in inputs.import_lists for text in offer.imports])
    position = np.array([offer.position for offer in inputs.import_lists for _ in offer.imports])
    found, position = found[found != NONE], position[found != NONE]
    imported: Ints = found[(first_offer[found] == NONE) | (first_offer[found] >= position)]
    return imported


def _further_needs(
    inputs: Inputs, names: Names, selector: Selector, is_offered: Mask, alternates: dict[int, int]
) -> Ints:
    """Return the names that the selected files need other than by a plain reference. Add to `alternates`."""
    wanted = selector.wanted()
    slots = wanted[names.pointee[wanted] != NONE]
    slots = slots[is_offered[names.pointee[slots]]]
    needs = [
        int(names.pointee[slot])
        for slot, text in zip(slots.tolist(), names.texts(slots), strict=True)
        if not find_import(inputs, text.removeprefix(SLOT_PREFIX))
    ]
    is_wanted = mask_of(wanted, len(names))
    for file, directives in inputs.directives.items():
        if selector.is_selected[file]:
            needs += [names.of_request[text] for text in directives.needed_names()]
            for text, alternate in directives.alternates.items():
                if is_wanted[name := names.of_request[text]] and not find_import(inputs, text):
                    needs.append(alternates.setdefault(name, names.of_request[alternate]))
    return np.array(needs, np.int64)

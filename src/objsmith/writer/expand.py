"""Turn a draft's references into relocations."""

from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Ints, is_among, mask_of, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.kinds import Rule, Surroundings
from objsmith.writer.layout import Layout
from objsmith.writer.names import Label

_WRONG_SORT = {  # by whether a reference wants a thread-local
    True: ("not thread-local", "define it with thread_local=True"),
    False: ("thread-local", "use one of the Ref.TLS_ kinds"),
}


class Expanded(NamedTuple):
    """A row for each relocation that the references became, in the caller's terms."""

    owner: Ints  # the id of the function, datum or section that it was given for
    offset: Ints  # from the owner's start
    code: Ints  # its reference's kind; see `Kinds`
    type: Ints
    target: Ints  # an id
    addend: Ints  # as given: without the bias that its kind adds


def expand_references(layout: Layout, new_target: Ints | None) -> Expanded:
    """Add the relocations of the draft's references, to other targets than they name if `new_target` is given."""
    kinds = layout.draft.kinds
    owner, offset, code, target, addend = layout.draft.references.columns()
    present = kinds.present(code)
    _check_thread_locals(layout, present, owner, offset, code, target)
    if layout.draft.ids.labels:
        _check_labels(layout, code, target)
    target = target if new_target is None else new_target
    if layout.draft.ids.labels:
        target, addend = _without_labels(layout, target, addend)

    def surroundings(rows: Ints) -> Surroundings:
        owners = owner[rows]
        low = layout.position(owners)
        is_section = layout.attributes[owners] == elf.STT_SECTION
        high = np.where(is_section, layout.contents.start[layout.section[owners] + 1], low + layout.size[owners])
        return Surroundings(layout.contents.data, low + offset[rows], low, high)

    row, kind, distance, bias = kinds.expand(present, code, surroundings)
    if not isinstance(row, slice):
        owner, offset, code, target, addend = owner[row], offset[row] + distance, code[row], target[row], addend[row]
    place = layout.value.take(owner)
    place += offset
    bias += addend
    columns: tuple[Ints, ...] = (layout.section.take(owner), place, kind, target, bias)
    if any(rule.is_thread_local for rule in present):
        # Linkers look for the call that ends a thread-local sequence in the very next relocation.
        order = np.lexsort((place, columns[0]))
        columns = tuple(column[order] for column in columns)
    layout.relocate(*columns)
    return Expanded(owner, offset, code, kind, target, addend)


def _check_labels(layout: Layout, code: Ints, target: Ints) -> None:
    kinds, labels = layout.draft.kinds, layout.draft.ids.labels
    is_label = mask_of(np.array(list(labels)), len(layout.names))
    for row in where(is_label[target] & (kinds.highest_addend[code] == 0))[:1].tolist():
        what = f"{kinds.rule_of_code[code[row]].kind!r} goes through a slot, and a label has none"
        raise UsageError(Diagnostic(f"label '{labels[target[row]]}'", what, "use Ref.ADDRESS"))


def _without_labels(layout: Layout, target: Ints, addend: Ints) -> tuple[Ints, Ints]:
    """Replace each label by its section's symbol and an addend, so that labels stay out of the symbol table."""
    labels = layout.draft.ids.labels
    function, offset = np.array([_place_of(layout, label) for label in labels.values()]).T
    symbol_of_id, addend_of_id = np.arange(len(layout.names)), np.zeros(len(layout.names), np.int64)
    ids = list(labels)
    symbol_of_id[ids], function_start = layout.by_section(function)
    addend_of_id[ids] = function_start + offset
    return symbol_of_id.take(target), addend + addend_of_id.take(target)


def _place_of(layout: Layout, label: Label) -> tuple[int, int]:
    """Return the id of the function that holds a label, and the label's offset in it."""
    functions = label.scope.functions.get(layout.draft.ids.identity, [])
    if label.offset is None:
        what, hint = "it is referred to, but was never placed", "call label() where it belongs"
    elif not functions:
        what, hint = "it is referred to, but its Code is no function of this object", "pass the Code to function()"
    elif len(functions) > 1:
        what = f"its Code is both '{layout.names[functions[0]]}' and '{layout.names[functions[1]]}'"
        hint = "make a Code for each function"
    else:
        return functions[0], label.offset
    raise UsageError(Diagnostic(f"label '{label}'", what, hint))


def _check_thread_locals(
    layout: Layout, present: list[Rule], owner: Ints, offset: Ints, code: Ints, target: Ints
) -> None:
    """Give undefined thread-locals their type. Refuse a reference of the wrong sort, which single calls cannot see."""
    local_sections = [index for index, section in enumerate(layout.sections) if section.flags & elf.SHF_TLS]
    if not local_sections and not any(rule.is_thread_local for rule in present):
        return
    kinds = layout.draft.kinds
    wants_thread_local = kinds.is_thread_local[code]
    is_undefined = mask_of(np.array(layout.undefined, np.int64), len(layout.names))
    is_thread_local = is_undefined & mask_of(target[wants_thread_local], len(layout.names))
    layout.attributes[is_thread_local] |= elf.STT_TLS
    is_thread_local |= is_among(layout.section, np.array(local_sections))
    is_wrong = np.where(is_thread_local[target], kinds.is_address[code], wants_thread_local)
    for row in where(is_wrong)[:1].tolist():
        sort, hint = _WRONG_SORT[bool(wants_thread_local[row])]
        what = f"{kinds.rule_of_code[code[row]].kind!r} to '{layout.names[target[row]]}', which is {sort}"
        raise UsageError(Diagnostic(f"'{layout.describe(owner[row])}'+{offset[row]:#x}", what, hint))

"""Decide what each symbol stands for.

A *target* is what a relocation finally refers to. It is the row of a symbol that has a place in the objects or,
for a name that no object defines, the count of symbols plus the name's number.
"""

import numpy as np

from objsmith.coff.comdat import discarded_sections
from objsmith.coff.groups import is_loaded
from objsmith.coff.tables import ABSOLUTE, COMMON, UNDEFINED
from objsmith.columns.arrays import NONE, Ints, Mask, first_of_group, lookup, mask_of, where
from objsmith.errors import LinkError
from objsmith.frozen import Frozen
from objsmith.pe.diagnostics import duplicate_symbols
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.selection import Selection

_MAX_COMMON_ALIGN = 32


class Commons(Frozen):
    """The common symbols: variables of zeros that any number of objects may declare."""

    symbol: Ints
    size: Ints
    align: Ints


class Resolution(Frozen):
    """The sections that stay, and the target of every symbol and name."""

    sections: Ints  # the selected files' sections that belong in memory and lost no COMDAT, in the output's order
    target_of_symbol: Ints
    target_of_name: Ints
    is_required: Mask  # by name: some reference to it is not weak
    commons: Commons
    name_of_request: dict[bytes, int]  # `Names.of_request`

    @property
    def first_external(self) -> int:
        """The target of name 0, if no object defines it."""
        return len(self.target_of_symbol)

    def target_of(self, request: bytes) -> int:
        """Return the target of a name that was passed to `number_names`, or that a directive mentions."""
        return int(self.target_of_name[self.name_of_request[request]])

    def defines(self, request: bytes) -> bool:
        """Tell whether an object defines such a name."""
        return self.target_of(request) < self.first_external


def resolve(inputs: Inputs, names: Names, selection: Selection) -> Resolution:
    """Choose one definition for each name: a strong one, or else a common one, or else the first weak one."""
    objects, count = inputs.objects, len(names)
    symbols = objects.symbols
    sections = selection.rows_in_order(objects.sections.file)
    is_kept = is_loaded(objects) & ~discarded_sections(objects, names.of_symbol, count, sections)

    rows = selection.rows_in_order(symbols.file)
    rows = rows[names.of_symbol[rows] != NONE]
    name, section, is_weak = names.of_symbol[rows], symbols.section[rows], symbols.is_weak[rows]
    is_placed = lookup(is_kept, section, False) | (section == ABSOLUTE)
    is_strong, is_common = is_placed & ~is_weak, section == COMMON
    first_external = len(symbols.file)
    target_of_name = np.arange(first_external, first_external + count)
    for is_candidate in (is_placed & is_weak, is_common, is_strong):  # each overrides those before it
        if len(candidates := where(is_candidate)):
            first = first_of_group(name[candidates], candidates, count)[name[candidates]]
            target_of_name[name[candidates]] = rows[first]

    strong = rows[is_strong]
    winner = target_of_name[name[is_strong]]
    if len(losers := where(strong != winner)):
        strong, winner = strong[losers], winner[losers]
        is_same_number = (symbols.section[strong] == ABSOLUTE) & (symbols.section[winner] == ABSOLUTE)
        if len(clashes := where(~is_same_number | (symbols.value[strong] != symbols.value[winner]))):
            raise LinkError(*duplicate_symbols(objects, winner[clashes], strong[clashes]))

    is_required = mask_of(name[~is_weak], count)
    is_required[list(selection.alternates.values())] = True
    stand_ins = rows[is_weak & ~is_placed & (symbols.fallback[rows] != NONE)]
    _follow_aliases(target_of_name, first_external, _aliases(inputs, names, stand_ins) | selection.alternates)
    target_of_symbol = np.arange(first_external)
    target_of_symbol[rows] = target_of_name[name]
    commons = _commons(inputs, names, selection, rows[is_common], target_of_symbol)
    kept = sections[is_kept[sections]]
    return Resolution(kept, target_of_symbol, target_of_name, is_required, commons, names.of_request)


def _aliases(inputs: Inputs, names: Names, weak: Ints) -> dict[int, int]:
    """Return the global name that stands in for each of some weak externals. The first for a name counts."""
    pairs = zip(
        names.of_symbol[weak].tolist(), names.of_symbol[inputs.objects.symbols.fallback[weak]].tolist(), strict=True
    )
    return {name: alias for name, alias in reversed(list(pairs)) if alias != NONE}


def _follow_aliases(target_of_name: Ints, first_external: int, aliases: dict[int, int]) -> None:
    """Give each undefined name the target of its alias, which may have an alias in turn."""
    pending = {name: alias for name, alias in aliases.items() if target_of_name[name] >= first_external}
    while pending:
        name, alias = pending.popitem()
        chain = [name]
        while alias in pending:
            chain.append(alias)
            alias = pending.pop(alias)
        target_of_name[chain] = target_of_name[alias]


def _commons(inputs: Inputs, names: Names, selection: Selection, rows: Ints, target_of_symbol: Ints) -> Commons:
    """Each gets the largest size that is declared for it. COFF gives no alignment, so that follows from the size."""
    symbols = inputs.objects.symbols
    chosen = rows[target_of_symbol[rows] == rows]
    if not len(chosen):
        return Commons(chosen, chosen, chosen)
    size, align = np.zeros((2, len(names)), np.int64)
    np.maximum.at(size, names.of_symbol[rows], symbols.value[rows])
    for file, directives in inputs.directives.items():
        if selection.is_selected[file]:
            alignments = directives.common_alignments
            np.maximum.at(align, names.requested(alignments), np.array([*alignments.values()], np.int64))
    name = names.of_symbol[chosen]
    natural = 1 << np.frexp(np.minimum(size[name], _MAX_COMMON_ALIGN) - 1)[1].astype(np.int64)
    return Commons(chosen, size[name], np.maximum(natural, align[name]))


def section_of_targets(inputs: Inputs, names: Names) -> Ints:
    """Return each target's section, or in its place one of the codes of `Symbols.section`."""
    return np.concatenate([inputs.objects.symbols.section, np.full(len(names), UNDEFINED)])

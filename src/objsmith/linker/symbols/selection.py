"""Choose the archive members and --as-needed libraries that the link uses, and the definition of each name."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain, count, groupby
from typing import cast

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, is_among, lookup
from objsmith.errors import MAX_FAULTS, FormatError, LinkError
from objsmith.frozen import Table
from objsmith.linker.input.locate import Operand
from objsmith.linker.model.options import Assignment, LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.symbols.elf_selector import ElfSelector
from objsmith.linker.symbols.linker_defined import is_linker_defined
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linking.precedence import Role
from objsmith.linking.selection import AnyStep, Step


class Selection(Table):
    """What is linked, in what order, and why."""

    roots: Ints  # the names that options ask for: the entry point, -u and the like
    assignments: tuple[Assignment, ...]  # those in force
    provided_late: frozenset[str]  # the names whose PROVIDE came into force only after the last file
    overridden_at: dict[int, int]  # by name that an assignment took from an object: the `time` of the next file
    is_selected: Mask  # by file
    order: Ints  # the selected files, as the output has them
    time: Ints  # by file: rises in the order in which files were selected
    needed: tuple[int, ...]  # the libraries that the output depends on, in that order
    is_loaded: Mask  # by library of the graph: needed, or a dependency of one that is
    wanted_name: Ints  # by file: the name that it was pulled in for, or NONE
    referrer: Ints  # by file: the one that referred to that name; NONE for an option or a library
    could_find_more: bool  # an archive or library that came too early defines a name that is undefined
    has_found_more: bool  # the second search has taken such a file
    name_of_global: Ints  # as `Names.of_global`, now that it is known which names f and f@V are one
    definer: Ints  # by name: the object's symbol that defines it, or NONE
    imported: Ints  # by name: the row of the graph that does, or NONE


def select(
    objects: Objects, names: Names, operands: tuple[Operand, ...], matches: Matches, options: LinkOptions
) -> Selection:
    """Link what GNU ld would. A second search adds what it would have found had the archives come later."""
    if names.spellings.pairs:
        from objsmith.linker.symbols.version_selector import VersionSelector

        selector: ElfSelector = VersionSelector(objects, names, matches, options)
    else:
        selector = ElfSelector(objects, names, matches, options)
    *steps, own_object = _steps(selector, operands, objects, names)
    later = Counter(operand.subject for operand in operands if isinstance(operand.subject, str))
    asked = [options.entry_symbol] * bool(options.entry or options.kind in ("program", "pie")) + [*options.required]
    selector.add(roots := names.among([*asked, *(Counter(options.undefined) - later)]), Role.REQUEST)
    selector.scan(steps)
    selector.sought = Role.UNDEFINED
    # Under --gc-sections, the code that needs a name may yet be collected.
    is_sure_to_miss = options.allows_undefined and (options.kind == "relocatable" or not options.gc_sections)
    waits = options.second_search == "if_it_helps" and not is_sure_to_miss
    searches_again, has_found_more = options.second_search != "never" and not waits, False
    _meet_last_assignments(selector, matches, options)
    while searches_again and _keep_wanted(selector, names, matches, options) and selector.scan(steps):
        has_found_more = True
        _meet_last_assignments(selector, matches, options)
    selector.scan([own_object])

    file_count, assignments = selector.first_library, selector.assignments(options.assignments)
    order, referrer = selector.order(), selector.referrer[:file_count]
    name_of_global, holder = selector.bindings()
    symbol = lookup(selector.symbol, holder[: names.count], NONE)
    is_import = lookup(selector.mentions.file, holder[: names.count], 0) >= file_count
    return Selection(
        roots=np.append(roots, names.among([*later, *(text for item in assignments for text in item.value.symbols())])),
        assignments=assignments,
        provided_late=frozenset(selector.provided_late),
        overridden_at=selector.overridden_at,
        is_selected=selector.is_selected[:file_count],
        order=order[order < file_count],
        time=selector.times()[:file_count],
        needed=tuple(sorted(selector.needed, key=selector.needed.__getitem__)),
        is_loaded=matches.graph.loaded_with(selector.needed),
        wanted_name=selector.reason[:file_count],
        referrer=np.where(referrer < file_count, referrer, NONE),
        could_find_more=waits and selector.has_candidates(),
        has_found_more=has_found_more,
        name_of_global=name_of_global,
        definer=np.where(is_import, NONE, symbol),
        imported=np.where(is_import, symbol, NONE),
    )


def _steps(selector: ElfSelector, operands: tuple[Operand, ...], objects: Objects, names: Names) -> list[AnyStep]:
    """Turn the command line into what the search goes through."""
    edges, positions = np.arange(cast(range, operands[-1].subject).stop + 1), count()
    bounds = [table.source.searchsorted(edges).tolist() for table in (objects.files, objects.unlinkable)]  # by source

    def refuse_unlinkable(rows: range, is_lazy: bool) -> None:
        wanted, listed = selector.wanted(), objects.unlinkable.names
        needed = [row for row in rows if not is_lazy or is_among(names.find(listed[row]), wanted).any()]
        if len(faults := objects.unlinkable.fault[needed[:MAX_FAULTS]]):
            raise (FormatError if faults[0].code == "format" else LinkError)(*faults)

    def step_of(operand: Operand) -> AnyStep:
        match subject := operand.subject:
            case range(start=start, stop=stop):
                files, bad = (range(own[start], own[stop]) for own in bounds)
                step = Step(files, operand.is_lazy)
                return [step, partial(refuse_unlinkable, bad, operand.is_lazy)] if bad else step
            case int():
                return partial(selector.meet_library, subject, operand.is_lazy, next(positions))
            case str():
                return partial(selector.add, names.find([subject]), Role.REQUEST)
            case _:
                return partial(selector.meet_assignment, subject)

    def nest(operands: Sequence[Operand], depth: int) -> list[AnyStep]:
        runs = groupby(operands, lambda operand: operand.groups[depth : depth + 1])
        return [*chain.from_iterable([nest([*run], depth + 1)] if group else map(step_of, run) for group, run in runs)]

    return nest(operands, 0)


def _meet_last_assignments(selector: ElfSelector, matches: Matches, options: LinkOptions) -> None:
    """After the last file, the assignments are made again, and PROVIDE serves the libraries' references too."""
    if options.assignments:
        is_direct = selector.is_selected[selector.first_library :]
        is_read = matches.graph.loaded_with(selector.needed) if options.serves_libraries else is_direct
        is_mention = is_read[matches.library] & (matches.role != Role.UNSEEN)
        selector.add(matches.name[is_mention], Role.WEAK_REFERENCE)
        selector.scan([[partial(selector.meet_assignment, assignment, True) for assignment in options.assignments]])


def _keep_wanted(selector: ElfSelector, names: Names, matches: Matches, options: LinkOptions) -> bool:
    """Forget the undefined names that need no further file. Tell whether to search again for the others."""
    is_loaded = matches.graph.loaded_with(selector.needed)
    # A library's own dependencies serve it first.
    wanted = selector.wanted()
    selector.forget(wanted[selector.state_of(wanted) == Role.LIBRARY_REFERENCE])
    if options.serves_libraries:
        selector.add(matches.name[matches.unmet(is_loaded, wanted[:0])], Role.REFERENCE)
    if not selector.has_candidates():
        return False
    wanted = wanted[wanted < names.count]
    selector.forget(wanted[list(map(is_linker_defined, names.index.strings.take(wanted).tolist()))])
    return True

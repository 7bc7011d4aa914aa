"""Choose the archive members that a link needs, as GNU ld does, in any object format.

The command line is read from left to right. An object is always linked. An archive gives the members that
define a name which is undefined at that moment: its members are visited in order, again and again until no
more names become undefined, and then the archive is left behind. A group of archives is repeated in the same way.
The order matters beyond the choice of members: the first weak definition wins, and constructors run in it.

GNU ld stops there. `sweep` goes on to find the names that stay undefined because their archive came too early.
"""

from collections.abc import Callable, Sequence

import numpy as np

from objsmith.columns.arrays import (
    NONE,
    Ints,
    Mask,
    distinct,
    expand_ranges,
    first_of_group,
    stable_order,
    where,
)
from objsmith.frozen import Frozen

_UNSEEN, _WANTED, _DEFINED = range(3)  # the states of a name


class Mentions(Frozen):
    """Symbols of one kind, a row each."""

    file: Ints  # rising
    name: Ints


class Step(Frozen):
    """Objects to link or, if lazy, the members of one archive. An archive may be searched by several steps."""

    files: range
    is_lazy: bool
    position: int = 0  # any number by which the caller knows the step; see `Selector.position_of`


class Group(Frozen):
    """Steps that are repeated until they ask for no new name, as between --start-group and --end-group."""

    steps: "Sequence[Step | Group]"


class Selector:
    """Follows references into archives. It loops over the members that it links, and never over symbols.

    `references` holds the strong ones only. `offers` are the names for which a lazy file is linked, as an
    archive's index lists them; by default, its definitions. `accepts` may turn down a lazy file for now.
    Asking for a name from `first_idle` on does not make an archive or a group go round again.
    """

    def __init__(
        self,
        file_count: int,
        name_count: int,
        definitions: Mentions,
        references: Mentions,
        offers: Mentions | None = None,
        accepts: Callable[[int], bool] = lambda _: True,
        first_idle: int = 1 << 62,
    ) -> None:
        offers = offers or definitions
        self.is_selected: Mask = np.zeros(file_count, np.bool_)
        self.position_of: dict[int, int] = {}  # by lazy file, or first file of a step: the step that linked it
        self._references, self._accepts, self._first_idle = references, accepts, first_idle
        self._requests = 0  # how often new names were asked for
        self._defined_by, self._referenced_by, self._offered_by = (
            _names_of_files(mentions, file_count) for mentions in (definitions, references, offers)
        )
        self._state = np.zeros(name_count, np.uint8)
        # Most names are offered by one file, which `_offerer` gives without a search. Two numbers past the last
        # file stand for "several", which are then looked up in `_contested`, and for "none".
        counts = np.bincount(offers.name, minlength=name_count)
        self._several, self._offerer = file_count, np.full(name_count, file_count + 1)
        self._offerer[offers.name] = offers.file
        rows = where((counts > 1).take(offers.name))
        rows = rows[stable_order(offers.name[rows])]
        self._contested = Mentions(offers.file[rows], offers.name[rows])  # sorted by name
        self._offerer[self._contested.name] = self._several
        # A file is flagged when a name that it offers becomes wanted. A bytearray finds the next flag quickly.
        self._is_candidate = bytearray(file_count + 2)
        self._candidate_mask = np.frombuffer(self._is_candidate, np.bool_)
        self._reason = np.full(file_count, NONE)
        self._linked: list[int] = []  # files, in the order in which they were selected
        self._step_of_linked: list[int] = []

    def define(self, names: Ints) -> None:
        """Note names that need no file."""
        self._state[names] = _DEFINED

    def want(self, names: Ints) -> None:
        """Ask for names, as a strong reference does."""
        fresh = names[self._state.take(names) == _UNSEEN]
        if not len(fresh):
            return
        self._state[fresh] = _WANTED
        self._requests += bool(fresh.item(0) < self._first_idle or fresh.min() < self._first_idle)
        self._candidate_mask[self._offerer.take(fresh)] = True
        if self._is_candidate[self._several]:
            self._is_candidate[self._several] = False
            files, offered, fresh = self._contested.file, self._contested.name, distinct(fresh)
            first = offered.searchsorted(fresh)
            self._candidate_mask[files[expand_ranges(first, offered.searchsorted(fresh, "right") - first)]] = True

    def forget(self, names: Ints) -> None:
        """Stop looking for names, until something asks for them again."""
        self._state[names[self.is_wanted(names)]] = _UNSEEN

    def is_wanted(self, names: Ints) -> Mask:
        """Flag the names that are asked for and not defined."""
        is_wanted: Mask = self._state[names] == _WANTED
        return is_wanted

    def wanted(self) -> Ints:
        """Return the names that are asked for and not defined."""
        return where(self._state == _WANTED)

    def scan(self, steps: Sequence[Step | Group]) -> bool:
        """Go through the command line once, and tell whether that linked anything."""
        before = len(self._linked)
        for number, step in enumerate(steps):
            self._take(step)
            self._step_of_linked += [number] * (len(self._linked) - len(self._step_of_linked))
        return len(self._linked) > before

    def sweep(self, steps: Sequence[Step | Group]) -> None:
        """Go through the command line again for as long as that links anything."""
        while self.scan(steps):
            pass

    def rank(self) -> Ints:
        """Return each file's place in the output's order, with those that are not selected last.

        A member that a sweep finds stands where its archive does, and so before the C library's closing objects.
        """
        linked = np.array(self._linked, np.int64)[stable_order(np.array(self._step_of_linked, np.int64))]
        rank = np.empty(len(self.is_selected), np.int64)
        rank[np.concatenate([linked, where(~self.is_selected)])] = np.arange(len(rank))
        return rank

    def reasons(self) -> Ints:
        """Return the name that each file was linked for, or NONE."""
        return self._reason

    def referrers(self) -> Ints:
        """Return for each file the one that first asked for that name, or NONE."""
        if not len(pulled := where(self._reason != NONE)):
            return self._reason.copy()
        time_of_file = np.full(len(self.is_selected), len(self._linked))
        time_of_file[self._linked] = np.arange(len(self._linked))
        file_of_reason = np.full(len(self._state), NONE)
        file_of_reason[self._reason[pulled]] = pulled
        member = file_of_reason[self._references.name]
        rows = where(member != NONE)
        first = first_of_group(member[rows], time_of_file[self._references.file[rows]], len(time_of_file))
        first[first >= time_of_file] = NONE  # an option asked for it, before any file did
        return np.array([*self._linked, NONE])[first]

    def _take(self, step: Step | Group) -> None:
        if isinstance(step, Step) and not step.is_lazy:
            if step.files and not self.is_selected[step.files.start]:
                self._link(step.files.start, step.files.stop, step)
            return
        before = NONE
        while before < self._requests:
            before = self._requests
            if isinstance(step, Step):
                self._visit_members(step)
            else:
                for inner in step.steps:
                    self._take(inner)

    def _visit_members(self, step: Step) -> None:
        member = step.files.start - 1
        while (member := self._is_candidate.find(True, member + 1, step.files.stop)) >= 0:
            offered = self._offered_by(member, member + 1)
            first_wanted = self._state.take(offered).tobytes().find(_WANTED)
            if first_wanted < 0 or self.is_selected[member]:
                self._is_candidate[member] = False
            elif self._accepts(member):
                self._is_candidate[member], self._reason[member] = False, offered[first_wanted]
                self._link(member, member + 1, step)

    def _link(self, start: int, stop: int, step: Step) -> None:
        self.is_selected[start:stop], self.position_of[start] = True, step.position
        self._linked += range(start, stop)
        self.define(self._defined_by(start, stop))
        self.want(self._referenced_by(start, stop))


def _names_of_files(mentions: Mentions, file_count: int) -> Callable[[int, int], Ints]:
    """Return a function that gives the names which a range of files mentions."""
    bounds = mentions.file.searchsorted(np.arange(file_count + 1, dtype=mentions.file.dtype)).tolist()
    names = mentions.name.astype(np.intp, copy=False)
    return lambda start, stop: names[bounds[start] : bounds[stop]]

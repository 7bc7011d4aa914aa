"""Choose the archive members that a link needs, as GNU ld does, in any object format.

The command line is read from left to right. An object is always linked. An archive gives the members that
define a name which is undefined at that moment: its members are visited in order, again and again until no
more names become undefined, and then the archive is left behind. A group of archives is repeated in the same way.
The order matters beyond the choice of members: the first weak definition wins, and constructors run in it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, expand_ranges, stable_order, where
from objsmith.frozen import Frozen
from objsmith.linking.precedence import ASKS, IS_SETTLED, NEXT_STATE, WINS, Flag, Role, pulls


class Mentions(Frozen):
    """The global symbols of all files, a row each."""

    file: Ints  # rising
    name: Ints
    role: Ints  # a `Role` and its flags


class Step(Frozen):
    """Objects to link or, if lazy, the members of one archive. An archive may be searched by several steps."""

    files: range
    is_lazy: bool


# A sequence is repeated until it asks for no new name, as between --start-group and --end-group.
AnyStep = Step | Sequence["AnyStep"] | Callable[[], object]


class Selector:
    """Follows references into archives. It loops over the files that it links, and never over symbols."""

    def __init__(self, file_count: int, name_count: int, mentions: Mentions) -> None:
        self.mentions, self.events = mentions, np.zeros(len(mentions.name), np.intp)  # those of linked files
        self.is_selected: Mask = np.zeros(file_count, np.bool_)
        self.reason = np.full(file_count, NONE)  # by file: the name that it was linked for
        self.referrer = np.full(file_count, NONE)  # by file: the one that asked for that name
        self.sought: Sequence[int] = (*Role.UNDEFINED, Role.COMMON)  # the states of the names to search for
        self.watched: set[int] = set()  # members to examine in full on every pass, as if a name can stop being defined
        self._bounds = mentions.file.searchsorted(np.arange(file_count + 1, dtype=mentions.file.dtype)).tolist()
        self._state, self._asker = np.zeros(name_count, np.intp), np.full(name_count, NONE, np.int32)
        self._requests = 0  # how often new names were asked for
        self._linked: dict[int, int] = {}  # files as they were selected, each with the number of its step
        self._step = 0
        # Most names are offered by one file, which `_offerer` gives without a search. Two numbers past the last
        # file stand for "several", which are then looked up in `_contested`, and for "none".
        offers = where((mentions.role >= Role.IMPORT) & (mentions.role != Role.ASSIGNED))
        file, name = mentions.file.take(offers), mentions.name.take(offers)
        self._several, self._offerer = file_count, np.full(name_count, file_count + 1)
        self._offerer[name] = file
        rows = where((np.bincount(name, minlength=name_count) > 1).take(name))
        rows = rows[stable_order(name[rows])]
        self._contested, self._offerer[name[rows]] = (file[rows], name[rows]), self._several
        # A file is flagged when a name that it offers becomes undefined. A bytearray finds the next flag quickly.
        self._is_candidate, self._flagged_for = bytearray(file_count + 2), np.zeros(file_count + 2, np.intp)
        self._candidate_mask = np.frombuffer(self._is_candidate, np.bool_)

    def add(self, names: Ints, roles: Ints | int, file: int = NONE) -> Ints:
        """Let some symbols meet their names, and return the events."""
        # On a few dozen rows, plain indexing by 64-bit numbers is twice as fast as `take` and `put`.
        events: Ints = self._state[names] + roles
        self._state[names] = Role.UNSEEN
        np.maximum.at(self._state, names, NEXT_STATE[events])  # a file may have a name twice
        if len(fresh := names[ASKS[events]]):
            self._requests += 1
            self._asker[fresh], files = file, self._offerer[fresh]
            self._candidate_mask[files], self._flagged_for[files] = True, fresh
            if self._is_candidate[self._several]:
                self._is_candidate[self._several], (files, offered) = False, self._contested
                first = offered.searchsorted(fresh)
                rows = expand_ranges(first, offered.searchsorted(fresh, "right") - first)
                self._candidate_mask[files[rows]], self._flagged_for[files[rows]] = True, offered[rows]
        return events

    def link(self, file: int) -> None:
        """Select a file, and add its symbols."""
        self.is_selected[file], rows = True, slice(self._bounds[file], self._bounds[file + 1])
        self._linked[file] = self._step
        self.events[rows] = self.add(self.mentions.name[rows], self._roles_of_file(file, rows), file)

    def forget(self, names: Ints) -> None:
        """Stop looking for names, until something asks for them again."""
        self._state[names] = Role.UNSEEN

    def state_of(self, names: Ints | slice) -> Ints:
        """Return the roles that hold some names."""
        return self._state[names] >> Role.SHIFT & Role.MASK

    def wanted(self) -> Ints:
        """Return the names that are undefined."""
        return where((self._state >= Role.REQUEST << Role.SHIFT) & (self._state < Role.IMPORT << Role.SHIFT))

    def has_candidates(self) -> bool:
        """Tell whether any file offers a name that is undefined."""
        return bool((self._offerer[self.wanted()] <= self._several).any())

    def scan(self, steps: Sequence[AnyStep]) -> bool:
        """Go through the command line once, and tell whether that linked anything."""
        before = len(self._linked)
        for self._step, step in enumerate(steps):
            self._take(step)
        return len(self._linked) > before

    def order(self) -> Ints:
        """Return the selected files in the output's order.

        A member that a later scan finds stands where its archive does, and so before the C library's closing objects.
        """
        return np.array(sorted(self._linked, key=self._linked.__getitem__), np.int64)

    def times(self) -> Ints:
        """Return for each selected file how many were selected before it."""
        time = np.zeros(len(self.is_selected), np.int64)
        time[list(self._linked)] = np.arange(len(self._linked))
        return time

    def wins(self, rows: slice = slice(None)) -> Mask:
        """Flag the definitions that took their names, if only for a while."""
        is_definition: Mask = (self.mentions.role[rows] >= Role.IMPORT) & (self.events[rows] & Flag.DISCARDED == 0)
        return WINS.take(self.events[rows]) & is_definition

    def holders(self) -> Ints:
        """Return for each name the mention that defines it, or NONE."""
        won, holder = where(self.wins())[::-1], np.full(len(self._state), NONE)
        won = won[self.state_of(self.mentions.name.take(won)) >= Role.IMPORT]
        time = self.times().take(self.mentions.file.take(won)) << Role.SHIFT | self.mentions.role.take(won)
        won = won[stable_order(time)]
        holder[self.mentions.name.take(won)] = won  # the last file's stays; of equals in one file, the first
        return holder

    def _roles_of_file(self, file: int, rows: slice) -> Ints:
        """Return the roles with which a file is linked."""
        return self.mentions.role[rows]

    def _try_file(self, file: int) -> Ints:
        """Return the events that decide whether a lazy file is linked."""
        start, stop = self._bounds[file], self._bounds[file + 1]
        return self._state[self.mentions.name[start:stop]] + self.mentions.role[start:stop]

    def _take(self, step: AnyStep) -> None:
        passed: dict[int, Mask] = {}  # by watched member: its symbols that this search has seen defined
        before = NONE
        while before < self._requests:
            before = self._requests
            if callable(step):
                step()
                return
            if not isinstance(step, Step):
                for inner in step:
                    self._take(inner)
            elif step.is_lazy:
                self._visit_members(step.files, passed)
            elif step.files and not self.is_selected[step.files.start]:
                for file in step.files:
                    self.link(file)

    def _visit_members(self, files: range, passed: dict[int, Mask]) -> None:
        member, is_pull_event = files.start - 1, pulls(*self.sought)
        if self.watched:
            self._candidate_mask[list(self.watched)] = True
        while (member := self._is_candidate.find(True, member + 1, files.stop)) >= 0:
            self._is_candidate[member], name = False, self._flagged_for.item(member)
            # Usually the name that flagged it is still undefined, and its other symbols need no look.
            if member in self.watched or not is_pull_event.item(self._state.item(name) + Role.WEAK):
                is_pull = is_pull_event[events := self._try_file(member)]
                if member in self.watched:
                    passed[member] = passed.get(member, False) | IS_SETTLED[events]
                    is_pull &= ~passed[member]
                name = self.mentions.name[self._bounds[member] + is_pull.argmax()] if is_pull.any() else NONE
            if name != NONE and not self.is_selected[member]:
                self.reason[member], self.referrer[member] = name, self._asker[name]
                self.link(member)

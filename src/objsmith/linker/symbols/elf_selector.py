"""ELF's additions to `linking.selection`: COMDAT groups, symbol versions, shared libraries and assignments."""

from collections.abc import Callable, Iterator

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Column, Ints, Mask, is_among, lookup, mask_of, where
from objsmith.elf import constants as elf
from objsmith.linker.model import tables
from objsmith.linker.model.options import Assignment, Expression, LinkOptions
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linking.precedence import IS_SETTLED, WINS, Flag, Role, pulls
from objsmith.linking.selection import Mentions, Selector

_ROLES = np.array(  # by whether a symbol is undefined, weak, and code
    [[[Role.VARIABLE, Role.FUNCTION], [Role.WEAK] * 2], [[Role.REFERENCE] * 2, [Role.WEAK_REFERENCE] * 2]], np.int16
)
# An object's f@@V is mentioned three times in a row: as f@@V, its whole name, and then at these distances.
_EXACT, _PLAIN = 1, 2  # as f@V, and as f


class ElfSelector(Selector):
    """Its files are the objects, and then the libraries of the graph."""

    def __init__(self, objects: tables.Objects, names: Names, matches: Matches, options: LinkOptions) -> None:
        symbols, groups, sections = objects.symbols, objects.groups, objects.sections
        self.first_library, self._graph, self._names = len(objects.files.source), matches.graph, names
        self.needed: dict[int, int] = {}  # the libraries that are linked, each with its place on the command line
        self.in_force: set[Assignment] = set()
        self._number_of = names.in_assignments(options.assignments)
        row, name, role, self._wholes = _with_aliases(objects, names, options)
        self.symbol = np.append(row, matches.symbol)  # by mention: its row in `Symbols`, or in the graph
        file = np.concatenate([symbols.file.take(row), self.first_library + matches.library], dtype=np.int32)
        name, role = np.append(name, matches.name), np.append(role, matches.role)
        mentions = Mentions(file, name, role.astype(np.intp))
        super().__init__(self.first_library + len(self._graph.libraries), matches.name_count, mentions)
        self._is_wrapping, self._types = bool(options.wrapped), symbols.type

        # Sections that are marked as excluded go as if they had a signature, `names.count`, that is always taken.
        self._signatures = lookup(names.of_key, groups.key, names.count)
        self._group_bounds = groups.file.searchsorted(np.arange(self.first_library + 1)).tolist()
        signature = lookup(lookup(names.of_key, groups.key, NONE), sections.group, NONE)
        signature[sections.flags & elf.SHF_EXCLUDE * (options.kind != "relocatable") != 0] = names.count
        self._signature_of_row = lookup(signature, symbols.section.take(row), NONE)
        self._is_taken = np.zeros(names.count + 2, np.intp)  # the last entry is for NONE
        self._is_taken[names.count] = Flag.DISCARDED

        # A common symbol reopens a name that was defined, and a hidden reference one that a library defined.
        # Whoever defines such a name, or one that has a default version, needs a closer look.
        hidden = name[(role & Flag.HIDDEN != 0) & (role < Role.IMPORT)]
        parts = (
            name[role & Role.MASK == Role.COMMON],
            hidden[is_among(hidden, matches.defined)],
            name[self._wholes + _PLAIN],
        )
        if len(reopened := np.concatenate(parts)):
            is_definer = (role >= Role.WEAK) & (role & Role.MASK != Role.COMMON)
            self.watched = set(file[mask_of(reopened, matches.name_count).take(name) & is_definer].tolist())

    def meet_library(self, library: int, as_needed: bool, position: int) -> None:
        """An --as-needed library is linked for an object, or for a library unless one names it in DT_NEEDED."""
        file, is_loaded = self.first_library + library, any(library in self._graph.needs[user] for user in self.needed)
        sought = (state for state in self.sought if state not in (Role.REQUEST, Role.LIBRARY_REFERENCE * is_loaded))
        if library not in self.needed and (not as_needed or pulls(*sought).take(self._try_file(file)).any()):
            self.needed[library] = position
            self.link(file)

    def meet_assignment(self, assignment: Assignment, is_at_end: bool = False) -> None:
        """An assignment asks for the names that it reads. It defines a name in use only once those are known.

        PROVIDE comes into force if its name is undefined. After the last file, it also does if only a library or an
        f@@V defines it.
        """
        name, state = self._look_up(assignment.name)
        is_open = Role.UNSEEN < state < (Role.ASSIGNED if is_at_end else Role.IMPORT)
        if is_at_end and len(plains := self._wholes + _PLAIN):
            is_open |= name[0] in self.mentions.name[plains[WINS[self.events[plains]]]]
        if not assignment.is_provided or is_open:
            self.in_force.add(assignment)
        if assignment in self.in_force and (self._is_known(assignment.value) or is_at_end or state == Role.UNSEEN):
            # `x = DEFINED(x) ? x : 1` leaves an object's x as it is.
            is_kept = state > Role.ASSIGNED and assignment.name in assignment.value.symbols()
            self.add(name, Role.UNSEEN if is_kept else Role.ASSIGNED)

    def join_versions(self, holder: Ints, is_loaded: Mask) -> Ints:
        """Return the name of each of the objects' global symbols, once f@@V is one with f and f@V. Update `holder`."""
        name, count = self.mentions.name, self._bounds[self.first_library]
        if not len(self._names.exact):
            return name[:count]
        role = np.append(self.mentions.role & Role.MASK, Role.UNSEEN)  # the last entry is for NONE
        joined = np.arange(len(holder))  # by name: the one that it has become part of

        def root(name: int) -> int:
            return name if joined[name] == name else root(joined[name])

        for row, other in self._same_symbols(lambda row: holder[root(name[row])], is_loaded):
            if (old := root(name[row])) != (new := root(name[other])):
                holder[new] = max(holder[new], holder[old], key=role.item)  # the stronger definition stays
                holder[old], joined[old] = NONE, new
        moved = where(joined != np.arange(len(holder)))
        joined[moved] = list(map(root, moved))
        return joined[np.delete(name[:count], np.append(self._wholes + _EXACT, self._wholes + _PLAIN))]

    def _same_symbols(self, holder_of: Callable[[int], int], is_loaded: Mask) -> Iterator[tuple[int, int]]:
        """Yield pairs of mentions whose names are one symbol, to be known by the second's name."""
        file, name, count = self.mentions.file, self.mentions.name, self._bounds[self.first_library]
        role, took = self.mentions.role & Role.MASK, self.wins()
        for whole in self._wholes[self.is_selected[file[self._wholes]]].tolist():
            exact, plain = whole + _EXACT, whole + _PLAIN
            # f@V is f@@V if that took the name, or if f@V is the stronger of the two.
            if took[exact] or (took[whole] and self.state_of(name[exact]) > role[whole]):
                yield exact, whole
            # f@@V is f if it took the name. One that is strong and did not is joined too, and so becomes a duplicate.
            if took[plain] or (role[plain] > Role.COMMON and not self.events[plain] & Flag.DISCARDED):
                yield whole, plain
        # A library's f@@V is mentioned as f and then as f@V. Our own definition of either replaces it under both,
        # unless the name is hidden, or one is a function and the other a variable.
        plains = count + where(np.diff(self.symbol[count:]) == 0)
        is_ours = (role[plains] >= Role.IMPORT) & (name[plains] < self._names.count)
        is_ours &= self._state[name[plains]] >> Role.SHIFT & Flag.HIDDEN == 0
        for plain in plains[is_ours & is_loaded[file[plains] - self.first_library]].tolist():
            exact = plain + 1
            own = holder_of(exact if took[plain] and holder_of(plain) >= count else plain)
            is_replaced = bool(self.state_of(name[plain]) == Role.ASSIGNED)
            if NONE < own < count:
                ours, theirs = self._types[self.symbol[own]], self._graph.type[self.symbol[plain]]
                is_replaced = not tables.is_other_sort(ours, theirs)
            if is_replaced and (took[exact] or holder_of(exact) == NONE):
                yield exact, plain

    def _roles_of_file(self, file: int, rows: slice) -> Column:
        if file >= self.first_library:
            return self.mentions.role[rows]
        roles: Column = self.mentions.role[rows] | self._is_taken[self._signature_of_row[rows]]
        self._is_taken[self._signatures[self._group_bounds[file] : self._group_bounds[file + 1]]] = Flag.DISCARDED
        if self._is_wrapping:  # what is left of a discarded definition is a reference like any other
            lost = rows.start + where(roles & Flag.OFFER == Flag.DISCARDED)
            self.mentions.name[lost] = self._names.wrapped[self.mentions.name[lost]]
        return roles

    def _try_file(self, file: int) -> Column:
        events = super()._try_file(file)
        if file in self.watched and Role.COMMON in self.sought:
            # An index has one entry for f@@V, which stands for the first of its names that anything has mentioned.
            # It has the symbol's own role, even where a version script has weakened the alias.
            for whole in (where(events & Flag.ALIAS)[::2] - _EXACT).tolist():
                own = events[whole : whole + _PLAIN + 1]
                first = (own >> Role.SHIFT != Role.UNSEEN).argmax()
                event = own[first] & ~Role.MASK | own[0] & Role.MASK
                own[:], own[first] = event if IS_SETTLED[event] else Role.WEAK, event
        if file >= self.first_library and self._is_wrapping:
            # A library's wrapped reference may ask for its own wrapper.
            name, role = self.mentions.name[self._bounds[file] : self._bounds[file + 1]], events & Role.MASK
            is_asked = is_among(name, name[role == Role.LIBRARY_REFERENCE])
            events = np.maximum(events, is_asked * (Role.LIBRARY_REFERENCE << Role.SHIFT) + role)
        return events

    def _look_up(self, text: str) -> tuple[Ints, int]:
        name = np.array([self._number_of[text]]) if text in self._number_of else self._names.find([text])
        return name, Role.UNSEEN if name[0] == NONE else self.state_of(name).item()

    def _is_known(self, expression: Expression) -> bool:
        operator, operands = expression.operator, expression.operands
        if operator == "symbol":
            name, state = self._look_up(expression.name)
            self.add(name, Role.REQUEST)
            return Role.IMPORT <= state != Role.COMMON
        if operator == "?" and operands[0].operator == "DEFINED":
            return self._is_known(operands[1 if self._look_up(operands[0].name)[1] >= Role.IMPORT else 2])
        return all([*map(self._is_known, operands), operator not in ("ADDR", "SIZEOF", "ALIGNOF")])


def _with_aliases(objects: tables.Objects, names: Names, options: LinkOptions) -> tuple[Ints, Ints, Column, Ints]:
    """Return the symbol, name and role of the objects' mentions. Each f@@V has three; also return the first of each."""
    symbols, versioned, row, name = objects.symbols, objects.versioned, names.symbol, names.of_global
    section = symbols.section.take(row)
    kind = (section == tables.UNDEFINED) * np.uint8(4) + (symbols.binding.take(row) == elf.STB_WEAK) * np.uint8(2)
    role = _ROLES.take(kind + tables.is_code(symbols.type.take(row)))
    role[tables.is_common(section)] = Role.COMMON
    role |= symbols.other.take(row) & 3 != elf.STV_DEFAULT
    if not len(own := where(versioned.is_default & (symbols.section[versioned.symbol] != tables.UNDEFINED))):
        return row, name, role, own
    at = row.searchsorted(versioned.symbol[own])
    row, name, role = (np.insert(column, at.repeat(2), column[at.repeat(2)]) for column in (row, name, role))
    whole = at + 2 * np.arange(len(at))
    name[whole], name[whole + _EXACT] = names.whole[own], names.exact[own]
    if options.versions:
        from objsmith.linker.symbols.patterns import UNMATCHED, match_versions

        # If the script makes f local or gives it another version, an object's f stands beside f@@V.
        node = match_versions(versioned.base[own].tolist(), options.versions)[0]
        given = lookup(np.array([encode_name(item.name) for item in options.versions], object), node, NONE)
        beside = whole[(node != UNMATCHED) & (given != versioned.version[own])] + _PLAIN
        role[beside] = role[beside] & Flag.HIDDEN | Role.WEAK
    role[whole + _EXACT] |= Flag.ALIAS
    role[whole + _PLAIN] |= Flag.OFFER if options.kind == "relocatable" else Flag.ALIAS
    return row, name, role, whole

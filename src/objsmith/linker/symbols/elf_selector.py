"""ELF's additions to `linking.selection`: COMDAT groups, shared libraries and assignments."""

from collections.abc import Iterable

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, is_among, lookup, mask_of, where
from objsmith.elf import constants as elf
from objsmith.frozen import cached_property
from objsmith.linker.model import tables
from objsmith.linker.model.options import Assignment, Expression, LinkOptions
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linking.precedence import WINS, Flag, Role, pulls
from objsmith.linking.selection import Mentions, Selector

HIDDEN, IN_USE, ROLE = (bits << Role.SHIFT for bits in (Flag.HIDDEN, Flag.IN_USE, Role.MASK))  # in a state
_ROLES = np.array(  # by whether a symbol is undefined, weak, and code
    [[[Role.VARIABLE, Role.FUNCTION], [Role.WEAK] * 2], [[Role.REFERENCE] * 2, [Role.WEAK_REFERENCE] * 2]], np.int16
)


class ElfSelector(Selector):
    """Its files are the objects, and then the libraries of the graph."""

    def __init__(self, objects: tables.Objects, names: Names, matches: Matches, options: LinkOptions) -> None:
        symbols, groups, sections = objects.symbols, objects.groups, objects.sections
        self.first_library, self._graph, self._names = len(objects.files.source), matches.graph, names
        self.needed: dict[int, int] = {}  # the libraries that are linked, each with its place on the command line
        self.in_force: set[Assignment] = set()
        self.provided_late: set[str] = set()  # the names whose PROVIDE came into force only after the last file
        self.overridden_at: dict[int, int] = {}  # by name: the time when an assignment took it from an object
        self._assigned_imports: set[int] = set()  # the names that an assignment took from a library, and still has
        self._were_imports: set[int] = set()  # all that one ever took from a library
        self._number_of = names.in_assignments(options.assignments)
        row, name, role = names.symbol, names.of_global, _roles_of_symbols(symbols, names.symbol)
        self.symbol = np.append(row, matches.symbol)  # by mention: its row in `Symbols`, or in the graph
        file = np.concatenate([symbols.file.take(row), self.first_library + matches.library], dtype=np.int32)
        name, role = np.append(name, matches.name), np.append(role, matches.role)
        mentions = Mentions(file, name, role.astype(np.intp))
        super().__init__(self.first_library + len(self._graph.libraries), matches.name_count, mentions)
        self._symbols, self._is_wrapping = symbols, bool(options.wrapped)
        self._type = np.zeros(matches.name_count, np.uint8)  # by name

        # Sections that are marked as excluded go as if they had a signature, `names.count`, that is always taken.
        self._signatures = lookup(names.of_key, groups.key, names.count)
        self._group_bounds = groups.file.searchsorted(np.arange(self.first_library + 1)).tolist()
        signature = lookup(lookup(names.of_key, groups.key, NONE), sections.group, NONE)
        signature[sections.flags & elf.SHF_EXCLUDE * (options.kind != "relocatable") != 0] = names.count
        self._signature_of_row = lookup(signature, symbols.section.take(row), NONE)
        self._is_taken = np.zeros(names.count + 2, np.intp)  # the last entry is for NONE
        self._is_taken[names.count] = Flag.DISCARDED

        # A common symbol reopens a name that was defined, and a hidden reference one that a library defined.
        # Whoever defines such a name needs a closer look.
        hidden, is_common = name[(role & Flag.HIDDEN != 0) & (role < Role.IMPORT)], role & Role.MASK == Role.COMMON
        # Following types costs time for each file, and only the common symbols that assignments name need it.
        self._commons = set(name[is_common].tolist() if options.assignments else ()) & {*self._number_of.values()}
        self._follows_types = bool(self._commons)
        for reopened, takes_commons in (name[is_common], False), (hidden[is_among(hidden, matches.defined)], True):
            if len(reopened):
                is_definer = (role >= Role.WEAK) & (~is_common | takes_commons)
                self.watched.update(file[mask_of(reopened, matches.name_count).take(name) & is_definer].tolist())

    def link(self, file: int) -> None:
        super().link(file)
        if self._follows_types:  # an assignment may take the type of any name
            won = self._bounds[file] + where(self.wins(slice(self._bounds[file], self._bounds[file + 1])))
            self._type[self.mentions.name[won]] = self._type_of_row[won]

    def meet_library(self, library: int, as_needed: bool, position: int) -> None:
        """An --as-needed library is linked for an object, or for a library unless one names it in DT_NEEDED."""
        file, is_loaded = self.first_library + library, any(library in self._graph.needs[user] for user in self.needed)
        sought = (state for state in self.sought if state not in (Role.REQUEST, Role.LIBRARY_REFERENCE * is_loaded))
        if library not in self.needed and (not as_needed or pulls(*sought).take(self._try_file(file)).any()):
            self.needed[library] = position
            self.link(file)
            # A name that is there in several versions keeps its highest state, which may be a replaced common's.
            rows = slice(self._bounds[file], self._bounds[file + 1])
            taken = self.mentions.name[rows][WINS[self.events[rows]]]
            self.add(taken[self.state_of(taken) == Role.COMMON], Role.IMPORTED_VARIABLE, file)

    def meet_assignment(self, assignment: Assignment, is_at_end: bool = False) -> None:
        """An assignment asks for the names that it reads. It defines a name in use only once those are known.

        PROVIDE comes into force if its name is undefined. After the last file, also if only a library defines it.
        """
        name, state = self._look_up(assignment.name)
        # Under -r, f@@V mentions f without giving it a role.
        is_mentioned = state != Role.UNSEEN or (name[0] != NONE and self._state[name[0]] != 0)
        is_open = is_mentioned and state < (Role.ASSIGNED if is_at_end else Role.IMPORT)
        if assignment not in self.in_force and (not assignment.is_provided or is_open):
            self.in_force.add(assignment)
            self.provided_late.update([assignment.name] * is_at_end)
        if assignment in self.in_force and (self._is_known(assignment.value) or is_at_end or state == Role.UNSEEN):
            # `x = DEFINED(x) ? x : 1` leaves an object's x as it is.
            is_kept = state > Role.ASSIGNED and assignment.name in assignment.value.symbols()
            self.add(name, Role.UNSEEN if is_kept else Role.ASSIGNED)
            if Role.IMPORT <= state < Role.ASSIGNED:
                self._assigned_imports.add(name.item())
                self._were_imports.add(name.item())
            elif Role.ASSIGNED < state != Role.COMMON:
                self.overridden_at.setdefault(name.item(), len(self._linked))
            if (value := self._chosen(assignment.value)).operator == "symbol" and not is_kept:
                source, held = self._look_up(value.name)
                if held >= Role.IMPORT:
                    self._copy_attributes(name.item(), source.item())

    def assignments(self, given: Iterable[Assignment]) -> tuple[Assignment, ...]:
        """Return the assignments that are in force."""
        return tuple(filter(self.in_force.__contains__, given))

    def bindings(self) -> tuple[Ints, Ints]:
        """Return the name of each of the objects' global symbols, and for each name the mention that defines it."""
        return self.mentions.name[: self._bounds[self.first_library]], self.holders()

    @cached_property
    def _type_of_row(self) -> Column:
        own, theirs = np.split(self.symbol, [self._bounds[self.first_library]])
        return np.append(self._symbols.type[own], self._graph.type[theirs])

    def _roles_of_file(self, file: int, rows: slice) -> Column:
        if file >= self.first_library:
            return self.mentions.role[rows]
        roles: Column = self.mentions.role[rows] | self._is_taken[self._signature_of_row[rows]]
        self._is_taken[self._signatures[self._group_bounds[file] : self._group_bounds[file + 1]]] = Flag.DISCARDED
        if self._is_wrapping:  # what is left of a discarded definition is a reference like any other
            lost = rows.start + where(roles & Flag.OFFER == Flag.DISCARDED)
            self.mentions.name[lost] = self._names.wrapped[self.mentions.name[lost]]
            # The file may now have a name twice, and be discarding or hiding it only once.
            self.add(self.mentions.name[lost], roles[lost - rows.start], file)
            name = self.mentions.name[rows]
            roles |= is_among(name, name[roles & Flag.HIDDEN != 0])
        if self._assigned_imports:
            self._meet_hidden(self.mentions.name[rows][roles & Flag.HIDDEN != 0])
        return roles

    def _meet_hidden(self, names: Ints) -> None:
        for name in self._assigned_imports.intersection(names):
            self._return_to_library(name)

    def _copy_attributes(self, name: int, source: int) -> None:
        """Let `name = source` pass on the type and the visibility, which decide whether a library can take the name."""
        self._type[name] = self._type[source]
        self._state[name] |= self._state[source] & HIDDEN
        # No library's variable replaces a common symbol with a function's type, just as if it were hidden.
        if name in self._commons and tables.is_code(self._type[name]):
            self._state[name] |= HIDDEN

    def _return_to_library(self, name: int) -> None:
        """Let a hidden symbol reopen a library's name that is in use, although an assignment has taken it since."""
        self._assigned_imports.discard(name)
        if self._state[name] & IN_USE and self._state[name] & ROLE == Role.ASSIGNED << Role.SHIFT:
            self._state[name] -= (Role.ASSIGNED - Role.IMPORT) << Role.SHIFT

    def _try_file(self, file: int) -> Column:
        events = super()._try_file(file)
        if file >= self.first_library and self._is_wrapping:
            # A library's wrapped reference may ask for its own wrapper.
            name, role = self.mentions.name[self._bounds[file] : self._bounds[file + 1]], events & Role.MASK
            is_asked = is_among(name, name[role == Role.LIBRARY_REFERENCE])
            events = np.maximum(events, is_asked * (Role.LIBRARY_REFERENCE << Role.SHIFT) + role)
        return events

    def _look_up(self, text: str) -> tuple[Ints, int]:
        name = np.array([self._number_of[text]]) if text in self._number_of else self._names.find([text])
        return name, Role.UNSEEN if name[0] == NONE else self.state_of(name).item()

    def _chosen(self, expression: Expression) -> Expression:
        """Return the branch of `DEFINED(x) ? a : b` that holds now, or any other expression as it is."""
        if expression.operator != "?" or (operands := expression.operands)[0].operator != "DEFINED":
            return expression
        return self._chosen(operands[1 if self._look_up(operands[0].name)[1] >= Role.IMPORT else 2])

    def _is_known(self, expression: Expression) -> bool:
        expression = self._chosen(expression)
        if (operator := expression.operator) == "symbol":
            name, state = self._look_up(expression.name)
            self.add(name, Role.REQUEST)
            return Role.IMPORT <= state != Role.COMMON
        return all([*map(self._is_known, expression.operands), operator not in ("ADDR", "SIZEOF", "ALIGNOF")])


def _roles_of_symbols(symbols: tables.Symbols, row: Ints) -> Column:
    section = symbols.section.take(row)
    kind = (section == tables.UNDEFINED) * np.uint8(4) + (symbols.binding.take(row) == elf.STB_WEAK) * np.uint8(2)
    role: Column = _ROLES.take(kind + tables.is_code(symbols.type.take(row)))
    role[tables.is_common(section)] = Role.COMMON
    role |= symbols.other.take(row) & 3 != elf.STV_DEFAULT
    return role

"""Symbol versions in the search: when GNU ld makes the names f, f@V and f@@V one symbol, and when it parts them again.

A definition of f@@V makes f and f@V aliases of itself, if it would win those names. If a library's loses f, it becomes
an alias of f instead. Only the names in `Names.spellings` are concerned, and only their definitions and hidden
references are met one by one.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE, Column, Ints, lookup, mask_of, where
from objsmith.elf import constants as elf
from objsmith.frozen import replace
from objsmith.linker.model import tables
from objsmith.linker.model.options import Assignment, LinkOptions
from objsmith.linker.symbols.aliases import AliasSelector
from objsmith.linker.symbols.elf_selector import IN_USE
from objsmith.linker.symbols.names import Matches, Names, Spellings
from objsmith.linking.precedence import WINS, Flag, Role, pulls


class VersionSelector(AliasSelector):
    """A family is the names that share one plain name. A `row` is a mention, and its `role` includes its flags."""

    def __init__(self, objects: tables.Objects, names: Names, matches: Matches, options: LinkOptions) -> None:
        spellings, versioned = names.spellings, objects.versioned
        self._spellings: list[list[int]] = np.stack([spellings.whole, spellings.exact, spellings.plain], 1).tolist()
        self._family_of_plain: dict[int, set[int]] = defaultdict(set)
        for whole, exact, plain in self._spellings:
            self._family_of_plain[plain] |= {whole, exact, plain}
        super().__init__(objects, names, matches, options, self._family_of_plain.values())
        self._is_spelling = mask_of(np.array(list(self._family)), matches.name_count)
        self._is_relocatable = options.kind == "relocatable"
        self._follows_types = bool(self._number_of)  # an assigned type decides whether a library's f@@V stands beside f
        self._joins_duplicates = not options.allow_multiple_definition  # so that they are reported
        self._denied = _denied_by_script(spellings, options)

        file, name, role = self.mentions.file, self.mentions.name, self.mentions.role
        own = where(objects.symbols.section[versioned.symbol] != tables.UNDEFINED)
        columns = names.symbol.searchsorted(versioned.symbol), spellings.of_versioned, versioned.is_default
        definitions = list(zip(*(column[own].tolist() for column in columns), strict=True))
        # By the row of a definition with a version: its spelling.
        self._default: dict[int, int] = {row: spelling for row, spelling, is_default in definitions if is_default}
        self._non_default = {row: spelling for row, spelling, is_default in definitions if not is_default}
        # A library's f@@V comes as f and then as f@V. The first row will do.
        rows = len(names.symbol) + where(np.diff(matches.symbol) == 0)
        rows = rows[self._is_spelling[name[rows]] & (role[rows] >= Role.IMPORT)]
        spelling_of_exact = {exact: spelling for spelling, (_, exact, _) in enumerate(self._spellings)}
        self._default |= {row: spelling_of_exact[name.item(row + 1)] for row in rows.tolist()}
        role[rows + 1] = Role.UNSEEN
        self._defaults_of_file: dict[int, list[int]] = defaultdict(list)
        for row in self._default:
            self._defaults_of_file[file.item(row)].append(row)
        self._definers = set(file[self._is_spelling[name] & (role >= Role.IMPORT)].tolist())
        self.watched |= {definer for definer in self._definers if definer < self.first_library}

        self._was_defined: set[int] = set()  # the names that an object has defined while they were roots
        self._was_assigned: set[int] = set()  # the aliases that an assignment had defined
        self._reached_by: dict[int, Assignment] = {}  # by f@@V: the last assignment to f while that was its alias
        self._twins: list[tuple[int, int, int]] = []  # an f, and the rows of f@V and f that are one definition

    def has_candidates(self) -> bool:
        left = (file for file in self._definers if not self.is_selected[file])
        return super().has_candidates() or any(pulls(*Role.UNDEFINED)[self._try_file(file)].any() for file in left)

    def meet_assignment(self, assignment: Assignment, is_at_end: bool = False) -> None:
        """After the last file, an assignment takes an alias from whatever defined it, even under PROVIDE."""
        name = self._look_up(assignment.name)[0].item()
        if is_at_end and name in self._target:
            self._make_root(name, Role.REQUEST if assignment.is_provided else self._role(name))
        super().meet_assignment(assignment, is_at_end)
        if name not in self._target or self._role(name) != Role.ASSIGNED:
            return
        if assignment in self.in_force:
            self._reached_by[self._root.item(name)] = assignment
        value = assignment.value
        if value.operator == "symbol" and self._is_held_by_library(self._look_up(value.name)[0].item()):
            self._return_to_library(name)  # its value still lies in one

    def assignments(self, given: Iterable[Assignment]) -> tuple[Assignment, ...]:
        """An f@@V keeps the value that an assignment gave it, even if f has gone on to another default version."""
        copies: dict[Assignment, list[Assignment]] = defaultdict(list)
        for root, assignment in self._reached_by.items():
            if root not in self._target and root in self._was_defined and self._role(root) == Role.ASSIGNED:
                copies[assignment].append(replace(assignment, name=decode_name(self._names.text(root))))
        return tuple(item for assignment in super().assignments(given) for item in (*copies[assignment], assignment))

    def bindings(self) -> tuple[Ints, Ints]:
        """A symbol goes by its plain name if it has that, and otherwise by the one that an object has given it."""
        self._replace_indirect_imports()
        self._part_twins()
        name, holder = super().bindings()
        wholes = {whole for whole, _, _ in self._spellings}
        own = {self._spellings[spelling][0] for row, spelling in self._default.items() if not self._is_import(row)}
        order = sorted(self._family, key=lambda one: (one in self._family_of_plain, one in own, one not in wholes))
        known_as = np.arange(len(self._root))
        known_as[self._root[order]] = order  # the last one stays
        for root, row in self._holder.items():
            if root not in self._target and self._role(root) >= Role.IMPORT:
                holder[known_as[root]] = row
        name = known_as[self._root[name]]
        self._import_named_versions(name, holder)
        return name, holder

    def _meet_hidden(self, names: Ints) -> None:
        super()._meet_hidden(names[~self._is_spelling[names]])  # `_part_from_library` sees to the others

    def _try_file(self, file: int) -> Column:
        for row in () if self.is_selected[file] else self._defaults_of_file[file]:
            self.mentions.name[row] = self._name_to_offer(row)
        return super()._try_file(file)

    def _name_to_offer(self, row: int) -> int:
        """Return the one of f@@V's names that decides whether its file is linked."""
        whole, _, plain = own = self._spellings[self._default[row]]
        if not self._is_import(row):  # an archive's index means the first name that anything has mentioned
            return next((name for name in own if self._state[name] or name in self._target), whole)
        role = self.mentions.role.item(row)
        if not self._wins(whole, role):
            return whole
        if not (self._wins(plain, role) or self._stands_beside(row)):
            return plain
        taken = (name for name in own[::-1] if self._wins(name, role) and not self._is_ignored(name, role & Role.MASK))
        return max(taken, key=self._role, default=whole)

    def _roles_of_file(self, file: int, rows: slice) -> Column:
        """Meet the symbols that need it here, and return no role for those."""
        for row in self._defaults_of_file[file]:
            self.mentions.name[row] = self._spellings[self._default[row]][0]
        roles, name = super()._roles_of_file(file, rows), self.mentions.name[rows]
        if not len(own := where(self._is_spelling[name] & (roles != Role.UNSEEN))):
            return roles
        is_definition = (roles[own] >= Role.IMPORT) & (roles[own] & Flag.DISCARDED == 0)
        is_single = is_definition | (roles[own] & Flag.HIDDEN != 0)
        for at, defines in zip(own[is_single].tolist(), is_definition[is_single].tolist(), strict=True):
            self._meet(rows.start + at, roles.item(at), defines)
        for row in self._non_default.keys() & (rows.start + own).tolist():
            self._join_twins(row)
        self._bind(rows.start + own[~is_single])
        references = own[~is_definition | (roles[own] & Role.MASK == Role.COMMON)]
        self._is_referenced[name[references]] |= file < self.first_library
        return roles * ~mask_of(own[is_single], len(roles))

    def _meet(self, row: int, role: int, is_definition: bool) -> None:
        name, kind = self.mentions.name.item(row), role & Role.MASK
        self._part_from_library(name, row, role)
        if is_definition and self._is_assigned_alias(name):
            is_duplicate = self._role(name) == Role.ASSIGNED and self._root[name] in self._was_defined
            if kind == Role.COMMON or (self._wins(name, role) and not is_duplicate):
                self._unlink(name, Role.UNSEEN)
        root = self.mentions.name[row] = self._root.item(name)
        held = self._role(root)
        if is_definition and self._is_ignored(name, kind):
            role &= Flag.HIDDEN
            self._is_referenced[root] |= not self._is_import(row)
        has_won = WINS[self.add(np.array([root]), role, self.mentions.file.item(row))].item() and is_definition
        if is_definition and (has_won or held == Role.COMMON) and kind >= Role.WEAK and kind != Role.COMMON:
            self._was_defined.add(root)
        if not has_won:
            if is_definition and self._is_assigned_alias(name):  # it follows the name, should that be parted later
                self.mentions.name[row] = name
            self._state[name] |= IN_USE * (name != root and self._is_import(row))  # as if it were a reference
            return
        self._holder[root] = row
        self._was_assigned.discard(root)
        if kind != Role.WEAK or self._type[root] == elf.STT_NOTYPE:
            self._type[root] = self._type_of_row[row] or self._type[root]
        if row in self._default:
            role |= Flag.ALIAS * (not self._is_import(row))
            self._define_plain(row, role)
            self._define_exact(row, role)

    def _is_ignored(self, name: int, kind: int) -> bool:
        """Tell whether a definition is passed over although its kind would win the name."""
        held, is_alias = self._role(name), name in self._target
        if kind == Role.WEAK and is_alias:
            return True
        if self._joins_duplicates or kind in (Role.IMPORT, Role.COMMON):
            return False
        # These would count as duplicates.
        if kind == Role.IMPORTED_VARIABLE:
            return is_alias and held == Role.COMMON
        is_fixed_alias = is_alias and (held != Role.WEAK or self._target[name] in self._target)
        return is_fixed_alias or (held == Role.ASSIGNED and name in self._was_defined)

    def _part_from_library(self, name: int, row: int, role: int) -> None:
        """Prepare for an object's symbol that meets an alias of a library's."""
        # A variable is not meant to replace a function, so what is already bound to the root stays so.
        is_alias, is_definition = name in self._target, role >= Role.IMPORT and not role & Flag.DISCARDED
        is_other = is_alias and is_definition and self._is_other_sort(name, row)
        if role & Flag.HIDDEN and not is_other:
            self._return_to_library(name)
        if self._is_import(row) or not is_alias or not self._is_held_by_library(name):
            return
        if is_other or (role & Flag.HIDDEN and not self._is_referenced[self._root[name]]):
            self._unlink(name, Role.IMPORT)
        elif role & Flag.HIDDEN or self._wins(name, role):
            self._make_root(name, self._role(name))

    def _define_plain(self, row: int, role: int) -> None:
        whole, _, plain = self._spellings[self._default[row]]
        if self._is_relocatable:
            self.add(np.array([plain]), role | Flag.OFFER)
            return
        self._part_from_library(plain, row, role)
        if self._stands_beside(row):
            return
        # The assignment follows the last strong f@@V. A weak one counts as strong where it meets an assigned value.
        is_strong = role >= (Role.WEAK if self._role(plain) == Role.ASSIGNED else Role.FUNCTION)
        if is_strong and self._is_assigned_alias(plain):
            self._unlink(plain, Role.ASSIGNED)
        held, holder = self._role(plain), self._holder.get(self._root.item(plain), NONE)
        # `.symver f, f@@V` may leave both names in one object.
        is_weak_twin = held == Role.WEAK and self.mentions.file[holder] == self.mentions.file[row]
        is_assigned = held == Role.ASSIGNED and plain not in self._target
        is_ignored = not is_assigned and self._is_ignored(plain, role & Role.MASK)
        if is_weak_twin or (self._wins(plain, role) and not is_ignored):
            if is_assigned:
                self._was_assigned.add(plain)
            self._state[plain] |= IN_USE * (held != Role.UNSEEN)  # even a weak reference counts
            self._join(plain, whole)
        elif (self._is_import(row) and not is_ignored) or (role >= Role.FUNCTION and self._joins_duplicates):
            self._join(whole, plain)

    def _define_exact(self, row: int, role: int) -> None:
        whole, exact, _ = self._spellings[self._default[row]]
        self._part_from_library(exact, row, role)
        # A strong f@V stays. It replaces a weak f@@V only if it is no alias itself.
        may_be_replaced = exact not in self._target if role < Role.COMMON else self._joins_duplicates
        if self._wins(exact, role):
            self._join(exact, whole, keeps_chain=True)
        elif role >= Role.WEAK and self._role(exact) > Role.COMMON and may_be_replaced:
            self._join(whole, exact)

    def _stands_beside(self, row: int) -> bool:
        """Tell whether f@@V leaves the output's own f alone."""
        plain = self._spellings[self._default[row]][-1]
        held = self._role(plain)
        is_only_assigned = held == Role.ASSIGNED and plain not in self._target and plain not in self._were_imports
        if (plain in self._was_defined or is_only_assigned) and self._default[row] in self._denied:
            return True
        is_other = held >= Role.ASSIGNED and self._is_other_sort(plain, row)
        return self._is_import(row) and (is_other or self._is_hidden(plain))

    def _join_twins(self, row: int) -> None:
        """`.symver f, f@V` leaves two names for one definition. If both have won, what replaces one replaces both."""
        exact, plain = self.mentions.name.item(row), self._spellings[self._non_default[row]][-1]
        other = self._holder.get(plain, NONE)
        if other == NONE or plain in self._target or self._holder.get(exact) != row or self._is_relocatable:
            return
        is_alike = self._role(exact) == self._role(plain) != Role.COMMON
        if is_alike and self._symbols.coincide(self.symbol[row], self.symbol[other]):
            self._twins.append((plain, row, other))
            self._join(plain, exact)

    def _part_twins(self) -> None:
        """Where nothing has replaced them, both names stay in the output."""
        for plain, row, other in self._twins:
            root = self._root.item(plain)
            if root != plain and self._holder[root] == row and self._role(root) != Role.ASSIGNED:
                self._unlink(plain, self._role(root))
                self._holder[plain] = other

    def _replace_indirect_imports(self) -> None:
        """A library that only others depend on defines nothing for the output, but our f still replaces its f@@V."""
        for library in where(self._graph.loaded_with(self.needed) & ~self.is_selected[self.first_library :]).tolist():
            for row in self._defaults_of_file[self.first_library + library]:
                _, exact, plain = self._spellings[self._default[row]]
                is_replaced = self._role(exact) < Role.IMPORT and self._role(plain) >= Role.ASSIGNED
                if is_replaced and not self._stands_beside(row):
                    self._join(exact, plain)

    def _import_named_versions(self, name: Ints, holder: Ints) -> None:
        """Give a reference to f@V its own library back, where the aliases lead to another library's f@@W.

        This waits until the search is over, so that members and libraries are still chosen as GNU ld chooses them.
        """
        exact_of_row, offer = np.full(len(self.mentions.name), NONE), np.full(len(holder), NONE)
        for library in reversed(self.needed):  # so that the first library's offer stays
            for row in self._defaults_of_file[self.first_library + library]:
                exact_of_row[row] = self._spellings[self._default[row]][1]
                offer[exact_of_row[row]] = row
        asked, found = self._names.of_global, lookup(exact_of_row, holder[name], NONE)
        strays = where(
            (offer[asked] != NONE) & (found != NONE) & (found != asked) & (self.state_of(name) < Role.ASSIGNED)
        )
        name[strays], holder[asked[strays]] = asked[strays], offer[asked[strays]]

    def _is_assigned_alias(self, name: int) -> bool:
        return name in self._was_assigned and name in self._target

    def _is_held_by_library(self, name: int) -> bool:
        return Role.IMPORT <= self._role(name) < Role.ASSIGNED

    def _is_import(self, row: int) -> bool:
        return bool(self.mentions.file[row] >= self.first_library)

    def _is_other_sort(self, name: int, row: int) -> bool:
        return bool(tables.is_other_sort(self._type[self._root[name]], self._type_of_row[row]))


def _denied_by_script(spellings: Spellings, options: LinkOptions) -> set[int]:
    """Return the spellings whose plain name the version script makes local, or gives another version."""
    if not options.versions:
        return set()
    from objsmith.linker.symbols.patterns import LOCAL, UNMATCHED, match_versions

    bases, versions = zip(*spellings.pairs, strict=True)
    nodes = match_versions(bases, options.versions)[0].tolist()
    return {
        spelling
        for spelling, (node, version) in enumerate(zip(nodes, versions, strict=True))
        if node == LOCAL or (node != UNMATCHED and encode_name(options.versions[node].name) != version)
    }

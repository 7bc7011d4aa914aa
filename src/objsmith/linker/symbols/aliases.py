"""A selector in which one name can stand for another, as GNU ld's indirect symbols do."""

from collections.abc import Iterable

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, where
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.symbols.elf_selector import HIDDEN, IN_USE, ROLE, ElfSelector
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linking.precedence import WINS, Role


class AliasSelector(ElfSelector):
    """An alias has flags but no role: whatever meets it meets its root. Only names of one family are joined."""

    def __init__(
        self, objects: Objects, names: Names, matches: Matches, options: LinkOptions, families: Iterable[set[int]]
    ) -> None:
        super().__init__(objects, names, matches, options)
        self._family = {member: family for family in families for member in family}
        self._target: dict[int, int] = {}  # by alias: the name that it stands for, which may be an alias too
        self._root = np.arange(matches.name_count)  # the end of that chain
        self._holder: dict[int, int] = {}  # by root in a family: the mention that defines it
        self._is_referenced = np.zeros(matches.name_count, np.bool_)  # by root: whether an object refers to it

    def add(self, names: Ints, roles: Ints | int, file: int = NONE) -> Ints:
        return super().add(self._root[names], roles, file)

    def state_of(self, names: Ints | slice) -> Ints:
        return super().state_of(self._root[names])

    def _try_file(self, file: int) -> Column:
        events, rows = super()._try_file(file), slice(self._bounds[file], self._bounds[file + 1])
        name, role = self.mentions.name[rows], self.mentions.role[rows]
        aliases = where(self._root[name] != name)
        events[aliases] = self._state[self._root[name[aliases]]] + role[aliases]
        return events

    def _copy_attributes(self, name: int, source: int) -> None:
        super()._copy_attributes(self._root.item(name), self._root.item(source))

    def _return_to_library(self, name: int) -> None:
        """The assignment has reached only the root, so an alias is reopened whether or not it is in use."""
        if name in self._assigned_imports:
            self._assigned_imports.remove(name)
            root = self._root.item(name)
            self._state[root] |= IN_USE * (root != name)
            super()._return_to_library(root)

    def _bind(self, rows: Ints) -> None:
        """Tie some references to their present roots, where they stay even if their names are unlinked."""
        name = self.mentions.name[rows]
        self._state[name[self._root[name] != name]] |= IN_USE
        self.mentions.name[rows] = self._root[name]

    def _wins(self, name: int, role: int) -> bool:
        return bool(WINS[self._state[self._root[name]] + role])

    def _role(self, name: int) -> int:
        return (int(self._state[self._root[name]]) & ROLE) >> Role.SHIFT

    def _is_hidden(self, name: int) -> bool:
        return bool(self._state[self._root[name]] & HIDDEN)

    def _join(self, name: int, other: int, keeps_chain: bool = False) -> None:
        """Make one name's root an alias of another's root or, with `keeps_chain`, of that name itself."""
        if (old := self._root.item(name)) != (new := self._root.item(other)):
            self._state[new] |= self._state[old] & (HIDDEN | IN_USE)
            self._state[old] &= ~ROLE
            self._is_referenced[new] |= self._is_referenced[old]
            self._target[old] = other if keeps_chain else new
            self._find_roots(name)

    def _unlink(self, alias: int, role: int) -> None:
        """Make an alias a name of its own again, which is held in some role."""
        del self._target[alias]
        self._state[alias] |= role << Role.SHIFT
        self._find_roots(alias)

    def _make_root(self, alias: int, role: int) -> None:
        """Let an alias and its root change places."""
        root, was_in_use = self._root.item(alias), self._state[alias] & IN_USE
        self._unlink(alias, role)
        self._join(root, alias)
        self._state[alias] = self._state[alias] & ~IN_USE | was_in_use
        self._holder[alias] = self._holder.get(root, NONE)

    def _find_roots(self, name: int) -> None:
        for member in self._family[name]:
            root = member
            while root in self._target:
                root = self._target[root]
            self._root[member] = root

"""Read the archives of run-time code that ship in this package. tools/build_runtime.py writes them.

"helpers" holds the functions that compilers call on their own, such as `__divti3`; a C compiler has them in libgcc.
"startup" holds what a C compiler adds from crt1.o, crtbegin.o and libc_nonshared.a, or from Microsoft's libraries.
"""

import os
from collections.abc import Collection, Iterable
from functools import cache

from objsmith import targets
from objsmith.elf.archive import Member, read_archive
from objsmith.files import read_bytes
from objsmith.frozen import cached_property
from objsmith.targets.model import Target

DATA = os.path.join(os.path.dirname(__file__), "data")
KINDS = ("helpers", "startup")  # the first may need the second
LABEL_OF_KIND = {"startup": "<start-up code>", "helpers": "<compiler helpers>"}  # what messages call each archive
# These make sense only at the start of a Linux program.
_FOR_PROGRAMS = frozenset(
    {b"_start", b"__libc_csu_init", b"__libc_csu_fini", b"_init", b"_fini", b"__wrap__dl_relocate_static_pie"}
)


class StoredArchive:
    """An archive, and its index. The archive itself is read only once a member is wanted."""

    def __init__(self, name: str) -> None:
        self._path = os.path.join(DATA, name)
        rows = [line.partition(b" needs") for line in read_bytes(f"{self._path}.txt").splitlines()]
        self._defined = [head.split()[1:] for head, _, _ in rows]
        self._needed = [tail.split() for _, _, tail in rows]
        self._member_of_name = {name: number for number, names in enumerate(self._defined) for name in names}
        self.names = frozenset(self._member_of_name)

    def members_for(self, names: Iterable[bytes]) -> list[Member]:
        """Return the members that define any of `names`, and the members that those need, in the archive's order."""
        return [self._members[number] for number in sorted(self._reached(names))]

    def needs_of(self, names: Iterable[bytes]) -> list[bytes]:
        """Return the names that the members for `names` refer to."""
        return [name for number in self._reached(names) for name in self._needed[number]]

    def _reached(self, names: Iterable[bytes]) -> set[int]:
        queue, chosen = list(names), set()
        for name in queue:
            if (number := self._member_of_name.get(name)) is not None and number not in chosen:
                chosen.add(number)
                queue += self._needed[number]
        return chosen

    @cached_property
    def data(self) -> bytes:
        """The whole archive."""
        return read_bytes(f"{self._path}.a")

    @cached_property
    def _members(self) -> list[Member]:
        data = self.data
        archive = read_archive(data, self._path)
        rows = zip(archive.names, archive.starts, archive.sizes, self._defined, strict=True)
        return [Member(name, data[start : start + size], defined) for name, start, size, defined in rows]


def has_stored_code(target: Target) -> bool:
    """Tell whether there are archives for a target. One of the caller's own has none."""
    return target.name in targets.ALL_NAMES


@cache
def stored_archive(kind: str, target_name: str) -> StoredArchive:
    """Return a target's "startup" or "helpers" archive."""
    return StoredArchive(f"{kind}-{target_name}")


def stored_objects(kind: str, target: Target, names: Iterable[bytes] | None) -> list[tuple[str, bytes]]:
    """Return a label and the contents of each member that `names` need; with None, of every member."""
    archive = stored_archive(kind, target.name)
    members = archive.members_for(archive.names if names is None else names)
    return [(f"{LABEL_OF_KIND[kind]}({member.name})", member.data) for member in members]


def objects_for_module(target: Target, names: Collection[bytes]) -> list[tuple[str, bytes]]:
    """Return the same for the helpers, and the routines such as `atexit`, that code loaded under Linux needs."""
    return [item for kind in KINDS for item in stored_objects(kind, target, set(names) - _FOR_PROGRAMS)]

"""A loaded module's names and state."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Self

import numpy as np

from objsmith.columns.arrays import Ints
from objsmith.loader.resources import Resource


class Exports:
    """The names that a module offers."""

    __slots__ = ("addresses", "row_of_name", "types")

    def __init__(self, row_of_name: dict[bytes, int], addresses: Ints | Sequence[int], types: bytes) -> None:
        self.row_of_name, self.addresses, self.types = row_of_name, addresses, types  # the types are STT_ numbers

    @classmethod
    def joined(cls, tables: list[Self]) -> Self:
        """Make one table of several that have no name in common. The first one's dictionary is used up."""
        row_of_name, first = tables[0].row_of_name, len(tables[0].types)
        for table in tables[1:]:
            row_of_name.update({name: first + row for name, row in table.row_of_name.items()})
            first += len(table.types)
        addresses = np.concatenate([table.addresses for table in tables])
        return cls(row_of_name, addresses, b"".join([table.types for table in tables]))

    @classmethod
    def of(cls, symbols: Mapping[bytes, tuple[int, int]]) -> Self:
        """Make the table from each name's address and type."""
        addresses = [address for address, _ in symbols.values()]
        return cls(dict(zip(symbols, count())), addresses, bytes(kind for _, kind in symbols.values()))

    def find(self, name: bytes) -> tuple[int, int] | None:
        """Return a name's address and type."""
        row = self.row_of_name.get(name)
        return None if row is None else (int(self.addresses[row]), self.types[row])

    def items(self) -> Iterator[tuple[bytes, tuple[int, int]]]:
        """Yield each name with its address and type."""
        return ((name, (int(self.addresses[row]), self.types[row])) for name, row in self.row_of_name.items())


class Image(Resource):
    """A module's life, which ends in two steps.

    The image itself is held by the open `Module`, by running calls and by the modules that use it. After them,
    its destructors run. Its `memory` is held by the image and by every callable, since native code may have been
    given the callable's address. After them, the code is unmapped and its callbacks and libraries are let go.
    """

    exports: Exports
    find_thread_local: Callable[[bytes], int | None]
    owner: tuple[Callable[[], Any], Callable[[], Any]]  # weak references to its module, and to the module's claim
    library: str | None = None  # if the dynamic linker loaded it, the name that it has there
    path: str | None = None  # the file that was left for perf
    cancellations: tuple[Callable[[], None], ...] = ()  # they keep the C library from calling its destructors
    has_destructors = False
    uses_destructors = False  # whether a module that it needs has some
    calls_python = False  # it may have been given a way into Python, or only Python can run its destructors
    serial_number = 0  # its key in `with_destructors`

    def __init__(self, label: str, memory: Resource | None = None) -> None:
        super().__init__()
        self.label = label
        self.memory = memory if memory and memory.hold() else Resource()
        self.needs.append(self.memory)

    def use(self, other: "Image") -> bool:
        """Keep another module whole for as long as this one needs it; tell whether it was still there."""
        if other not in self.needs:
            if not other.hold():
                return False
            other.memory.hold()
            self.needs.append(other)
            self.memory.needs.append(other.memory)
            self.uses_destructors |= other.has_destructors or other.uses_destructors
        return True

    def revive(self) -> None:
        """The garbage collector clears weak references before it ends a module, so they are made again."""
        super().revive()
        pending: list[Resource] = [self]
        for image in pending:
            if isinstance(image, Image) and image.serial_number and image.serial_number not in with_destructors:
                with_destructors[image.serial_number] = image
                pending += image.needs

    def add_destructor(self, function: Callable[..., object], *arguments: object) -> None:
        """Have a function called when the module's life ends, at the latest when the process does."""
        self.cleanups.append((function, *arguments))
        self.has_destructors = True


# The images that have destructors or use one that has, by the order of their loading.
with_destructors: "weakref.WeakValueDictionary[int, Image]" = weakref.WeakValueDictionary()

"""glibc's table of `STB_GNU_UNIQUE` symbols, which gives every library the first definition of a name that was used.

No call removes an entry, and the library that it came from is never unloaded. But an entry only points to that
library's symbol and to its name. So modules' variables are entered from a permanent library of ours, where spoiling
the name withdraws the entry, and changing the symbol gives it to the next module that has such a variable.

Both changes are plain stores, which `LibrarySearch` makes at a moment when no library has the name.
"""

import ctypes
import weakref
from functools import cache
from itertools import count

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.hash_tables import gnu_hashes
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.blank_library import BlankLibrary
from objsmith.loader.resources import lock

MANGLED, GUARD = b"_Z", b"_ZGV"  # how C++ names start, and those of the flags that say that a static is initialized
Store = tuple[int, int]  # an address, and the 8 bytes to put there

_MOST_SYMBOLS, _MOST_NAME_BYTES = 1 << 16, 1 << 23  # in each library
_HASH_DIGITS = 7  # in base 33, as many as 32 bits need
_libraries: list[BlankLibrary] = []
_serial_numbers = count()


class Offer:
    """One name's entry. While it is aimed at a module's variable, libraries that are opened use that variable."""

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.owner: weakref.ref[Image] | None = None
        alias = _alias_with_hash_of(name)
        text = alias.ljust(len(name), b"\0")
        self._library, self._symbol, self._name_at = _add_symbol(text)
        # Looking a symbol up makes its entry. Under the alias no library can use it yet, and it gets the name's place.
        dl.find(self._library.handle, alias)
        self._first_word = ctypes.c_uint64.from_address(self._name_at)
        ctypes.memmove(self._name_at, b"\0" + name[1:].ljust(len(text) - 1, b"\0"), len(text))

    @property
    def address(self) -> int:
        """That of the variable, or 0 while the entry is withdrawn."""
        return (self._library.start + self._symbol["value"].item()) % (1 << 64) if self._first_word.value & 0xFF else 0

    @property
    def size(self) -> int:
        """That of the variable."""
        return int(self._symbol["size"].item())

    def aiming(self, address: int, size: int) -> list[Store]:
        """Return the stores that make the entry stand for a variable."""
        return [
            (self._symbol["value"].ctypes.data, (address - self._library.start) % (1 << 64)),
            (self._symbol["size"].ctypes.data, size),
            (self._name_at, self._first_word.value | self.name[0]),
        ]

    def withdrawal(self) -> Store:
        """Return the store that makes the entry match no name."""
        return self._name_at, self._first_word.value & ~0xFF

    def look_up(self) -> int | None:
        """Return the address that the table gives for the name. This waits for the dynamic linker's lock."""
        return dl.find(self._library.handle, self.name)


offer_of_name: dict[bytes, Offer] = {}


def _add_symbol(name: bytes) -> tuple[BlankLibrary, Column, int]:
    """Define a unique symbol. Return its library, its record and the address of its name."""
    info, size = np.array([elf.STB_GNU_UNIQUE << 4 | elf.STT_OBJECT]), np.array([0])
    while True:
        with lock:
            if _libraries and (library := _libraries[-1]).has_room(name):
                # Any value but 0 will do, since the dynamic linker passes over a symbol with that one.
                return library, *library.add_symbols([name], info, np.array([library.arena]), size)
        _libraries.append(BlankLibrary(most_symbols=_MOST_SYMBOLS, most_name_bytes=_MOST_NAME_BYTES + len(name)))


def _alias_with_hash_of(name: bytes) -> bytes:
    """Return a new name with the same hash. The hash reads a name as a number in base 33, so its end can adjust it."""
    prefix = b"objsmith.%d." % next(_serial_numbers)
    wanted, lowest = gnu_hashes(Strings.of([name, prefix + b"A" * _HASH_DIGITS])).tolist()
    excess = (wanted - lowest) % (1 << 32)
    return prefix + bytes(ord("A") + excess // 33**place % 33 for place in reversed(range(_HASH_DIGITS)))


@cache
def can_withdraw() -> bool:
    """Try it once, since glibc does not promise it. If it ever fails, modules stay until exit, as libraries do."""
    offer = Offer(b"objsmith.probe%d" % next(_serial_numbers))
    rival, _, _ = _add_symbol(offer.name)  # it stands for a library that is opened later
    found = []
    for stores in offer.aiming(1, 0), [offer.withdrawal()]:
        for address, value in stores:
            ctypes.c_uint64.from_address(address).value = value
        found.append(dl.find(rival.handle, offer.name))
    return found == [1, rival.arena]


def shares_guard(names: frozenset[bytes]) -> bool:
    """Tell whether a library that defines these names could initialize a module's static variable."""
    return any(name.startswith(GUARD) and offer_of_name[name].address for name in offer_of_name.keys() & names)

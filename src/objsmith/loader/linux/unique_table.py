"""glibc's table of `STB_GNU_UNIQUE` symbols, which gives every library the first definition of a name that was used.

No call removes an entry, and the library that it came from is never unloaded. But an entry only points to that
library's symbol and to its name. So modules' variables are entered from a permanent library of ours, where spoiling
the name withdraws the entry, and changing the symbol gives it to the next module that has such a variable.
"""

import ctypes
import re
import weakref
from collections.abc import Collection
from functools import cache

import numpy as np

from objsmith.elf import constants as elf
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.blank_library import BlankLibrary
from objsmith.loader.linux.mappings import mapped_files, open_at, symbol_at
from objsmith.loader.resources import Resource, lock

MANGLED, GUARD = b"_Z", b"_ZGV"  # how C++ names start, and those of the flags that say that a static is initialized
_MOST_SYMBOLS, _MOST_NAME_BYTES = 1 << 16, 1 << 23  # in each library
_OUR_FILES = re.compile(r"/memfd:objsmith|/objsmith-\d+-\w+\.so")
_libraries: list[BlankLibrary] = []


class Offer:
    """One name's entry. While it is aimed at a module's variable, libraries that are opened use that variable."""

    def __init__(self, name: bytes) -> None:
        self.name, self.address, self.size = name, 0, 0
        self.owner: weakref.ref[Image] | None = None
        info, size = np.array([elf.STB_GNU_UNIQUE << 4 | elf.STT_OBJECT]), np.array([0])
        while True:
            with lock:
                if _libraries and (library := _libraries[-1]).has_room(name):
                    # Until it is aimed, its value is 0, and the dynamic linker passes over such a symbol.
                    self._symbol, name_at = library.add_symbols([name], info, np.array([library.start]), size)
                    break
            _libraries.append(BlankLibrary(most_symbols=_MOST_SYMBOLS, most_name_bytes=_MOST_NAME_BYTES + len(name)))
        self._first_letter = ctypes.c_uint8.from_address(name_at)
        self._library, self._is_entered = library, False

    def aim(self, address: int, size: int) -> None:
        """Make the entry stand for a variable. The first time, `enter` must follow."""
        self.address, self.size = address, size
        self._symbol["value"], self._symbol["size"] = (address - self._library.start) % (1 << 64), size
        self._first_letter.value = self.name[0]

    def enter(self) -> None:
        """Put the entry in the table, as looking a name up does. This waits for the dynamic linker's lock."""
        if not self._is_entered:
            self._is_entered = bool(self.look_up())

    def withdraw(self) -> None:
        """Make the entry match no name."""
        self._first_letter.value, self.address, self.owner = 0, 0, None

    def look_up(self) -> int | None:
        """Return the address that the table gives for the name."""
        return dl.find(self._library.handle, self.name)


offer_of_name: dict[bytes, Offer] = {}


@cache
def can_withdraw() -> bool:
    """Try it once, since glibc does not promise it. If it ever fails, modules stay until exit, as libraries do."""
    for address in 1, 2:
        offer = Offer(b"objsmith.probe")
        offer.aim(address, 0)
        found = offer.look_up()
        offer.withdraw()
    return found == address


def shares_guard(names: frozenset[bytes]) -> bool:
    """Tell whether a library that defines these names could initialize a module's static variable."""
    return any(name.startswith(GUARD) and offer_of_name[name].address for name in offer_of_name.keys() & names)


class LibrarySearch:
    """Finds the process's libraries that define unique symbols, even those that were opened with RTLD_LOCAL.

    Asking the table instead would enter the name. Each search covers the libraries that the earlier ones did not.
    """

    def __init__(self) -> None:
        self._handles = Resource()  # while they are open, an address stands for one library
        self._searched: set[int] = set()

    def find(self, names: Collection[bytes]) -> dict[bytes, int]:
        """Return the table's address for each of the names that some library has. That library is never unloaded."""
        found: dict[bytes, int] = {}
        # `dl_iterate_phdr` would call back into Python with the dynamic linker's lock held, which can deadlock.
        for start, path in mapped_files().items() if names else ():
            if start in self._searched or _OUR_FILES.search(path) or not (handle := open_at(start)):
                continue
            self._searched.add(start)
            if own := {name: at for name in names if name not in found and (at := _find_unique(handle, name))}:
                found |= own
            else:
                self._handles.cleanups.append((dl.close_library, handle))
        return found

    def close(self) -> None:
        """Let the other libraries go."""
        self._handles.clean_up()


def _find_unique(handle: int, name: bytes) -> int | None:
    address, offer = dl.find(handle, name), offer_of_name.get(name)
    if not address or (offer and address == offer.address):
        return address
    # `dladdr` may give another name for the address, or none if the library has only the old kind of hash table.
    known_name, binding = symbol_at(address)
    return address if binding == elf.STB_GNU_UNIQUE or (known_name != name and name.startswith(MANGLED)) else None

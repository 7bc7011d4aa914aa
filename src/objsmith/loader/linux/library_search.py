"""Find the process's libraries that define unique symbols, and act before another thread can open one more."""

import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain

from objsmith.elf import constants as elf
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.binder import LinuxBinder
from objsmith.loader.linux.in_memory import PATH_PREFIX
from objsmith.loader.linux.mappings import symbol_at
from objsmith.loader.linux.objects import view
from objsmith.loader.linux.unique_table import MANGLED, Store, offer_of_name
from objsmith.loader.machines import host_machine
from objsmith.loader.placer import place
from objsmith.loader.resources import Resource
from objsmith.runtime.stored import stored_archive

_ROUTINE = b"objsmith_store_or_list"  # tools/loader/new_libraries.c, which explains the structures below
_LEFT_FOR_PERF = re.compile(r"/objsmith-\d+-\w+\.so$")
_LIBRARIES_A_CALL = 16
_MOST_TRIES = 50
_Word = ctypes.c_uint64


class _Library(ctypes.Structure):
    _fields_ = (("dynamic", _Word), ("path", ctypes.c_char * 4096))


class _Request(ctypes.Structure):
    _fields_ = (
        ("ignored_prefix", ctypes.c_char_p),
        ("searched", ctypes.POINTER(_Word)),
        ("searched_count", _Word),
        ("stores", ctypes.POINTER(_Word)),
        ("store_count", _Word),
        ("unsearched", ctypes.POINTER(_Library)),
        ("room", _Word),
        ("unsearched_count", _Word),
    )


class LibrarySearch:
    """Searches every library, even those that were opened with RTLD_LOCAL.

    Asking glibc's table instead would enter the name. Each search covers the libraries that the earlier ones did not.
    """

    def __init__(self) -> None:
        self._handles = Resource()  # while they are open, an address stands for one library
        self._searched: list[int] = []
        self._tries: Counter[int] = Counter()

    def find(self, names: Collection[bytes]) -> dict[bytes, int]:
        """Return the table's address for each of the names that some library has. That library is never unloaded."""
        found: dict[bytes, int] = {}
        while names and (unsearched := self._store_or_list(())):
            for dynamic, path in unsearched:
                if not (handle := self._hold(dynamic, path)):
                    continue
                wanted = () if _LEFT_FOR_PERF.search(path) else (name for name in names if name not in found)
                if own := {name: at for name in wanted if (at := _find_unique(handle, name))}:
                    found |= own
                else:
                    self._handles.cleanups.append((dl.close_library, handle))
        return found

    def store_unless_outdated(self, stores: Sequence[Store]) -> bool:
        """Make all the stores, unless a library has been opened since the last search. None is opened meanwhile."""
        return not stores or not self._store_or_list(stores)

    def close(self) -> None:
        """Let the other libraries go."""
        self._handles.clean_up()

    def _hold(self, dynamic: int, path: str) -> int | None:
        """Return a new handle for a listed library, which then counts as searched."""
        if handle := dl.open_if_loaded(path):
            if dl.dynamic_section_of(handle) == dynamic:
                self._searched.append(dynamic)
                return handle
            dl.close_library(handle)
        # It has been closed, and another may take its address. One that stays listed is hidden by a namesake.
        self._tries[dynamic] += 1
        if self._tries[dynamic] == _MOST_TRIES:
            self._searched.append(dynamic)
        return None

    def _store_or_list(self, stores: Sequence[Store]) -> list[tuple[int, str]]:
        searched = (_Word * len(self._searched))(*self._searched)
        words = (_Word * (2 * len(stores)))(*chain.from_iterable(stores))
        listed = (_Library * _LIBRARIES_A_CALL)()
        request = _Request(PATH_PREFIX.encode(), searched, len(searched), words, len(stores), listed, len(listed))
        _routine()[0](request)
        return [(library.dynamic, os.fsdecode(library.path)) for library in listed[: request.unsearched_count]]


@cache
def _routine() -> tuple[Callable[[_Request], None], Image]:
    """Place the routine for good."""
    machine, image = host_machine(), Image("<objsmith>")
    (member,) = stored_archive("loader", machine.target.name).members_for([_ROUTINE])
    part = view(image.label, memoryview(member.data), machine)
    assert part
    place([part], LinuxBinder(image, None, ()), machine)
    found = image.exports.find(_ROUTINE)
    assert found
    return ctypes.CFUNCTYPE(None, ctypes.POINTER(_Request))(found[0]), image


def _find_unique(handle: int, name: bytes) -> int | None:
    address, offer = dl.find(handle, name), offer_of_name.get(name)
    if not address or (offer and address == offer.address):
        return address
    # `dladdr` may give another name for the address, or none if the library has only the old kind of hash table.
    known_name, binding = symbol_at(address)
    return address if binding == elf.STB_GNU_UNIQUE or (known_name != name and name.startswith(MANGLED)) else None

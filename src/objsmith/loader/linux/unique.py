"""`STB_GNU_UNIQUE` symbols, such as the static variables of C++ inline functions: one copy serves the process."""

import weakref
from collections.abc import Iterator

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ObjectFile
from objsmith.elf.records import SYMBOL
from objsmith.loader.image import Exports, Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.binder import LinuxBinder
from objsmith.loader.machines import NEARBY, host_machine
from objsmith.loader.resources import Resource, keep_forever

_owner_of_name: "weakref.WeakValueDictionary[bytes, Image]" = weakref.WeakValueDictionary()
_offered: set[bytes] = set()  # to the dynamic linker


class UniqueNames:
    """Makes an object use the copies that the process already has, by making those symbols undefined."""

    def __init__(self, obj: ObjectFile, data: memoryview, binder: LinuxBinder) -> None:
        self._binder = binder
        self._own: list[bytes] = []
        self.shared: dict[bytes, tuple[int, int]] = {}  # the address and type of each name that was there
        table = obj.symbol_table
        rows = where(table.info >> 4 == elf.STB_GNU_UNIQUE)
        if not len(rows):
            return
        symtab = next(section for section in obj.sections if section.type == elf.SHT_SYMTAB)
        symbols = np.frombuffer(data, SYMBOL, len(table), symtab.file_offset)
        symbols["info"][rows] = elf.STB_WEAK << 4 | table.info[rows] & 0xF
        # Code that reaches a variable without the GOT was compiled on the promise that it has its own.
        relocations = obj.relocation_table
        is_near = host_machine().value_of_type.take(relocations.type, mode="clip") == NEARBY
        bound_locally = set(relocations.symbol[is_near].tolist())
        row_of_name = {table.name[row]: row for row in rows.tolist() if table.section[row] and not table.other[row] & 3}
        self._own = list(row_of_name)
        wanted = {name: int(table.info[row]) & 0xF for name, row in row_of_name.items() if row not in bound_locally}
        self._find_in_modules(wanted)
        if len(self.shared) < len(wanted):
            self._find_in_libraries(wanted)
        for name, (_, symbol_type) in self.shared.items():
            row = row_of_name[name]
            symbols[row] = symbols["name"][row], elf.STB_GLOBAL << 4 | symbol_type, 0, elf.SHN_UNDEF, 0, 0

    def publish(self) -> None:
        """Offer the loaded module's own copies to later modules, and list the shared ones among its names."""
        image = self._binder.image
        for name in self._own:
            owner = _owner_of_name.get(name)
            if name not in self.shared and not (owner and owner.holders):
                _owner_of_name[name] = image
        if self.shared:
            image.exports = Exports.of({**dict(image.exports.items()), **self.shared})

    def _find_in_modules(self, wanted: dict[bytes, int]) -> None:
        for name, symbol_type in wanted.items():
            owner = _owner_of_name.get(name)
            if owner and (found := owner.exports.find(name)) and self._binder.image.use(owner):
                self._share(name, found[0], symbol_type, owner.library)

    def _find_in_libraries(self, wanted: dict[bytes, int]) -> None:
        """Any library counts, even one that was opened with RTLD_LOCAL."""
        binder = self._binder
        for path, handle in _loaded_libraries():
            is_used = False
            for name, symbol_type in wanted.items():
                if name not in self.shared and (address := dl.find(handle, name)):
                    self._share(name, address, symbol_type, path)
                    is_used = True
            if is_used:
                binder.image.memory.cleanups.append((dl.close_library, handle))
            else:
                dl.close_library(handle)

    def _share(self, name: bytes, address: int, symbol_type: int, library: str | None) -> None:
        self.shared[name] = address, symbol_type
        self._binder.bound[name] = address
        if symbol_type == elf.STT_TLS and library:
            self._binder.needed += (library,)


def offer_to_library(defined: frozenset[bytes]) -> None:
    """Make a library that is about to be opened use the copies that modules have, of the names that it defines.

    The dynamic linker keeps the first unique symbol of a name that it looks up, and never unloads its library.
    So it is given a library of absolute symbols, and their modules are kept for as long as the process lasts.
    """
    offers = [
        (name, found[0], owner)
        for name, owner in list(_owner_of_name.items())
        if name in defined and name not in _offered and owner.holders
        if (found := owner.exports.find(name)) and found[1] != elf.STT_TLS
    ]
    if not offers or not dl.IS_GLIBC:
        return
    from objsmith.linker.model.options import Input
    from objsmith.loader.linux.in_memory import open_until
    from objsmith.loader.linux.linker_calls import link
    from objsmith.writer.objects import ObjectWriter

    obj, label = ObjectWriter(host_machine().target), "<unique symbols>"
    for name, address, owner in offers:
        obj.absolute(decode_name(name), address, binding="unique")
        keep_forever(owner)
    handle, _ = open_until(Resource(), link([Input(label, data=obj.to_bytes())], kind="shared"), label)
    for name, _, _ in offers:
        _offered.add(name)
        dl.find(handle, name)


def _loaded_libraries() -> Iterator[tuple[str, int]]:
    """Yield the path of each library in the process, and a new handle for it. The program's path is empty.

    `dl_iterate_phdr` would call back into Python with the dynamic linker's lock held, which can deadlock.
    """
    paths = [path for path in dl.mapped_files().values() if not path.startswith(("/memfd:", "/dev/"))]
    for path in dict.fromkeys(["", *paths]):
        if handle := dl.open_if_loaded(path):
            yield path, handle

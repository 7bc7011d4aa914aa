"""`STB_GNU_UNIQUE` symbols, such as the static variables of C++ inline functions: one copy serves the process.

A module uses the copy that a library or an open module has. If there is none, it offers its own until it ends.
Thread-local ones are left to the dynamic linker, since its table can give those only from the library that holds them.
"""

import ctypes
import weakref
from contextlib import closing
from functools import partial

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ObjectFile
from objsmith.elf.records import SYMBOL
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.image import Exports, Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.binder import LinuxBinder
from objsmith.loader.linux.library_search import LibrarySearch
from objsmith.loader.linux.unique_table import GUARD, MANGLED, Offer, can_withdraw, offer_of_name
from objsmith.loader.machines import NEARBY, host_machine
from objsmith.loader.resources import keep_forever, lock


def has_unique_symbols(obj: ObjectFile) -> bool:
    """Tell whether an object needs `UniqueSymbols`."""
    return elf.STB_GNU_UNIQUE in obj.symbol_table.info >> 4


class UniqueSymbols:
    """Edits an object's bytes: a unique symbol becomes undefined if the process has a copy, and otherwise weak."""

    def __init__(self, obj: ObjectFile, data: memoryview, binder: LinuxBinder, libraries: LibrarySearch) -> None:
        self._binder, self._libraries = binder, libraries
        self._table = table = obj.symbol_table
        self._sections = sections = obj.sections
        symtab = next(section for section in sections if section.type == elf.SHT_SYMTAB)
        self._symbols = np.frombuffer(data, SYMBOL, len(table), symtab.file_offset)
        rows = where((table.info >> 4 == elf.STB_GNU_UNIQUE) & (table.section > 0))
        ordinary = rows[table.info[rows] & 0xF != elf.STT_TLS]
        self._symbols["info"][ordinary] = elf.STB_WEAK << 4 | table.info[ordinary] & 0xF
        # Code that reaches a variable without the GOT was compiled on the promise that it has its own.
        relocations = obj.relocation_table
        is_near = host_machine().value_of_type.take(relocations.type, mode="clip") == NEARBY
        self._bound_locally = set(relocations.symbol[is_near].tolist())

        self._own = {table.name[row]: row for row in rows.tolist() if not table.other[row] & 3}
        self._shared: dict[bytes, tuple[int, int]] = {}  # the address and type of each name that it takes
        self._guards: list[tuple[int, Image | None]] = []  # those among them that are not set yet, and their modules
        self._share_with_modules()
        # One from clang is only weak, and counts if `dlopen` would have bound the two together.
        self._share({name: at for name in self._own if name.startswith(MANGLED) and (at := binder.search(name))})
        for name in [name for name, row in self._own.items() if table.info[row] & 0xF == elf.STT_TLS]:
            del self._own[name]
        self._share_with_libraries()

    def publish(self) -> bool:
        """Offer the placed module's own copies. If others have appeared meanwhile, say that it must be placed again."""
        image, names = self._binder.image, list(self._own) if dl.IS_GLIBC else []
        offers = [offer_of_name.get(name) or offer_of_name.setdefault(name, Offer(name)) for name in names]
        variables = {offer: self._variable(offer.name) for offer in offers}
        stores = [store for offer in offers for store in offer.aiming(*variables[offer])]
        while True:  # again only if a library has been opened since the search
            if self._share_with_libraries():
                return False
            with lock:
                if self._share_with_modules():
                    return False
                if self._libraries.store_unless_outdated(stores):
                    self._own_offers(offers)
                    break
        if offers and not can_withdraw():
            for offer in offers:
                offer.look_up()  # this glibc may have kept the alias, so the entry is made as a library's would be
        if self._shared:
            image.exports = Exports.of({**dict(image.exports.items()), **self._shared})
        return True

    def _variable(self, name: bytes) -> tuple[int, int]:
        """Return the address and size of the module's own copy."""
        found = self._binder.image.exports.find(name)
        assert found
        return found[0], int(self._table.size[self._own[name]])

    def _own_offers(self, offers: list[Offer]) -> None:
        image = self._binder.image
        if self._guards:
            image.reprieves += (partial(_outlive_statics, self._guards),)
        _withdraw_at_end([offer for offer in offers if not self._is_constant(offer.name)], image)
        if constants := [offer for offer in offers if self._is_constant(offer.name)]:
            # Whoever shares only these needs the module's memory, but need not delay its destructors.
            image.needs.append(holder := Image(image.label, image.memory))
            _withdraw_at_end(constants, holder)

    def _is_constant(self, name: bytes) -> bool:
        return not self._sections[self._table.section[self._own[name]]].flags & elf.SHF_WRITE

    def _share_with_modules(self) -> bool:
        image, count = self._binder.image, len(self._own)
        with lock:
            for name, row in list(self._own.items()):
                offer = offer_of_name.get(name)
                if not (offer and offer.owner and (owner := offer.owner()) and owner.holders):
                    continue
                if row not in self._bound_locally:
                    if self._table.size[row] > offer.size or self._table.info[row] & 0xF == elf.STT_TLS:
                        what = f"the unique variable '{decode_name(name)}' has another type in {owner.label}"
                        hint = "close that module first, or compile with -fno-gnu-unique"
                        raise LoadError(Diagnostic(image.label, what, hint))
                    image.use(owner)
                self._share({name: offer.address}, owner)
        return len(self._own) < count

    def _share_with_libraries(self) -> bool:
        found = self._libraries.find(self._own) if dl.IS_GLIBC else {}
        self._share(found)
        return bool(found)

    def _share(self, address_of_name: dict[bytes, int], owner: Image | None = None) -> None:
        for name, address in address_of_name.items():
            if (row := self._own.pop(name)) in self._bound_locally:
                continue
            symbol_type = int(self._table.info[row]) & 0xF
            self._symbols[row] = self._symbols["name"][row], elf.STB_GLOBAL << 4 | symbol_type, 0, elf.SHN_UNDEF, 0, 0
            self._shared[name], self._binder.bound[name] = (address, symbol_type), address
            if name.startswith(GUARD) and symbol_type != elf.STT_TLS and not _is_set(address):
                self._guards.append((address, owner))


def _withdraw_at_end(offers: list[Offer], owner: Image) -> None:
    for offer in offers:
        offer.owner = weakref.ref(owner)
    if offers:
        owner.reprieves += (partial(_withdraw_or_keep, {offer: offer.address for offer in offers}),)


def _withdraw_or_keep(address_of_offer: dict[Offer, int], owner: Image) -> bool:
    """Withdraw the offers of a module that is ending, or keep it until exit if a library has one of the names."""

    def still_own() -> list[Offer]:
        # A module that is loaded meanwhile takes over those that no library has.
        return [offer for offer, address in address_of_offer.items() if offer.address == address]

    with closing(LibrarySearch()) as libraries:
        while can_withdraw() and not libraries.find([offer.name for offer in still_own()]):
            with lock:
                if libraries.store_unless_outdated([offer.withdrawal() for offer in still_own()]):
                    return False
    with lock:
        owner.revive()
        for offer in still_own():
            offer.owner = weakref.ref(owner)  # the garbage collector may have cleared it
    keep_forever(owner)
    return True


def _outlive_statics(guards: list[tuple[int, Image | None]], image: Image) -> bool:
    """Keep a module for as long as a shared static that it may have initialized, and whose destructor it would run."""
    for address, owner in guards:
        if (owner is None or owner in image.needs) and _is_set(address):
            image.revive()
            if owner is None:
                keep_forever(image)
            else:
                image.needs.remove(owner)  # from now on, the owner holds the module
                owner.cleanups.append((image.release,))
                owner.release()
            return True
    return False


def _is_set(guard: int) -> bool:
    return bool(ctypes.c_uint8.from_address(guard).value)

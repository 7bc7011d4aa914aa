"""The import table, and the thunks that let code call an import as if it were in the image.

For each DLL, a descriptor points to two equal lists of the wanted names. Windows overwrites the second, the import
address table, with their addresses. An entry of it is a *slot*.
"""

from itertools import groupby

import numpy as np

from objsmith.coff import image_records as pe
from objsmith.coff.linkage import Import
from objsmith.columns.arrays import Bytes, Ints
from objsmith.frozen import Frozen
from objsmith.linking.relocate import store
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.headers import Directories
from objsmith.pe.layout import Layout, Part, put
from objsmith.pe.outputs import READ, READ_EXECUTE
from objsmith.targets.relocations import WORD

_DESCRIPTORS, _LOOKUP, _SLOTS, _NAMES = b".idata$2", b".idata$4", b".idata$5", b".idata$6"
_THUNKS = b".text$objsmith.thunks"
_THUNK = bytes.fromhex("ff2500000000 cccc")  # jmp *slot(%rip)
_THUNK_FIELD, _THUNK_END = 2, 6


class ImportTable(Frozen):
    """The table, before it has an address."""

    entries: list[int]  # each DLL's, then a 0: an ordinal with its flag, or a name's offset in `text`
    is_name: list[bool]  # by entry
    text: bytes
    dlls: list[tuple[int, int]]  # the first entry, and the offset of the DLL's name
    entry_of_target: dict[int, int]
    functions: list[int]  # the targets that get a thunk

    def parts(self) -> list[Part]:
        """Return the room that the table takes."""
        if not self.dlls:
            return []
        return [
            Part(_DESCRIPTORS, READ, (len(self.dlls) + 1) * pe.IMPORT_DESCRIPTOR.itemsize, 4),
            Part(_LOOKUP, READ, 8 * len(self.entries), 8),
            Part(_SLOTS, READ, 8 * len(self.entries), 8),
            Part(_NAMES, READ, len(self.text), 2),
            Part(_THUNKS, READ_EXECUTE, len(_THUNK) * len(self.functions), len(_THUNK)),
        ]

    def slots(self, layout: Layout, targets: list[int]) -> Ints:
        """Return the addresses of some targets' slots."""
        entries = np.array([self.entry_of_target[target] for target in targets], np.int64)
        return layout.address_of_part.get(_SLOTS, 0) + 8 * entries

    def thunks(self, layout: Layout) -> Ints:
        """Return the address of the thunk for each of `functions`."""
        return layout.address_of_part.get(_THUNKS, 0) + len(_THUNK) * np.arange(len(self.functions))

    def write(self, memory: Bytes, layout: Layout) -> Directories:
        """Fill in the table and the thunks."""
        if not self.dlls:
            return {}
        at = layout.address_of_part
        entries = np.array(self.entries, "<u8") + np.array(self.is_name, "<u8") * np.uint64(at[_NAMES])
        rows = [(at[_LOOKUP] + 8 * first, 0, 0, at[_NAMES] + name, at[_SLOTS] + 8 * first) for first, name in self.dlls]
        descriptors = np.array([*rows, (0,) * len(rows[0])], pe.IMPORT_DESCRIPTOR)
        code = _THUNK * len(self.functions)
        contents = {_DESCRIPTORS: descriptors, _LOOKUP: entries, _SLOTS: entries, _NAMES: self.text, _THUNKS: code}
        for part, data in contents.items():
            put(memory, at[part], data)
        thunks = self.thunks(layout)
        store(WORD, memory, thunks + _THUNK_FIELD, self.slots(layout, self.functions) - (thunks + _THUNK_END))
        return {
            pe.Directory.IMPORT: (at[_DESCRIPTORS], descriptors.nbytes),
            pe.Directory.IMPORT_ADDRESS_TABLE: (at[_SLOTS], entries.nbytes),
        }


def plan_imports(externals: Externals) -> ImportTable:
    """Order the imports by DLL and name. Targets that mean the same import share a slot."""
    key_of_target = {target: _key(source) for target, source in (externals.imports | externals.slots).items()}
    spelling = {source.dll.lower(): source.dll for source in (*externals.imports.values(), *externals.slots.values())}
    entries: list[int] = []
    text, dlls, is_name, entry_of_key = bytearray(), [], [], {}
    for dll, keys in groupby(sorted({*key_of_target.values()}), lambda key: key[0]):
        first = len(entries)
        for key in keys:
            _, name, ordinal = key
            entry_of_key[key] = len(entries)
            entries.append(len(text) if name else pe.BY_ORDINAL | ordinal)
            is_name.append(bool(name))
            if name:  # two bytes before it may guess its place in the DLL's own table
                text += _terminated(b"\0\0" + name)
        entries.append(0)
        is_name.append(False)
        dlls.append((first, len(text)))
        text += _terminated(spelling[dll])
    entry_of_target = {target: entry_of_key[key] for target, key in key_of_target.items()}
    functions = [target for target in externals.imports if externals.kind[target] == Kind.FUNCTION]
    return ImportTable(entries, is_name, bytes(text), dlls, entry_of_target, functions)


def _key(source: Import) -> tuple[bytes, bytes, int]:
    return source.dll.lower(), source.name, source.ordinal


def _terminated(text: bytes) -> bytes:
    """Add a NUL, and another if the next name would start at an odd address."""
    return text + bytes(2 - len(text) % 2)

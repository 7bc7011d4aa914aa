"""The export table, in which Windows looks up the names and ordinals that other modules import."""

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import image_records as pe
from objsmith.coff.groups import EXPORT_TABLE, THREAD_LOCALS, in_groups
from objsmith.coff.linkage import Export
from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, lookup, where
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.pe.exports import Exports
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.headers import Directories
from objsmith.pe.inputs import Inputs
from objsmith.pe.layout import Layout, Part, put
from objsmith.pe.names import Names
from objsmith.pe.outputs import READ
from objsmith.pe.resolution import Resolution, section_of_targets


class ExportTable(Frozen):
    """The table, before it has an address: a header, three arrays, and the names.

    The first array gives the address for each ordinal. The others are in step: the sorted names, and each one's
    place in the first.
    """

    dll: bytes
    entries: list[Export]  # `is_data` is now true for every variable
    target: Ints  # by entry; NONE if it is forwarded

    def parts(self) -> list[Part]:
        """Return the room that the table takes."""
        return [Part(EXPORT_TABLE, READ, self._offsets()[-1] + sum(map(len, self._texts())), 4)] if self.entries else []

    def write(self, memory: Bytes, layout: Layout, address_of_target: Ints) -> Directories:
        """Fill in the table, given each target's RVA."""
        if not self.entries:
            return {}
        start, texts = layout.address_of_part[EXPORT_TABLE], self._texts()
        addresses_at, names_at, positions_at, texts_at = (start + offset for offset in self._offsets())
        text_bounds = texts_at + bounds_of(np.array([*map(len, texts)]))
        ordinal = np.array([export.ordinal for export in self.entries])
        first, named = int(ordinal.min()), where(np.array([not export.is_nameless for export in self.entries]))
        address = lookup(address_of_target, self.target, 0)
        address[self.target == NONE] = text_bounds[1 + len(named) : -1]
        addresses = np.zeros((names_at - addresses_at) // 4, "<u4")
        addresses[ordinal - first] = address
        header = 0, 0, 0, texts_at, first, len(addresses), len(named), addresses_at, names_at, positions_at
        put(memory, start, np.array([header], pe.EXPORT_DIRECTORY))
        put(memory, addresses_at, addresses)
        put(memory, names_at, text_bounds[1 : 1 + len(named)].astype("<u4"))
        put(memory, positions_at, (ordinal[named] - first).astype("<u2"))
        put(memory, texts_at, b"".join(texts))
        return {pe.Directory.EXPORT: (start, int(text_bounds[-1]) - start)}

    def _offsets(self) -> list[int]:
        """Return where the three arrays and the names start."""
        ordinals = [export.ordinal for export in self.entries]
        named = sum(not export.is_nameless for export in self.entries)
        sizes = pe.EXPORT_DIRECTORY.itemsize, 4 * (max(ordinals) - min(ordinals) + 1), 4 * named, 2 * named
        offsets: list[int] = np.cumsum(sizes).tolist()
        return offsets

    def _texts(self) -> list[bytes]:
        listed = [export.listed_name for export in self.entries if not export.is_nameless]
        forwards = [export.forward for export in self.entries if export.forward]
        return [text + b"\0" for text in (self.dll, *listed, *forwards)]


def plan_exports(
    dll: bytes, exports: Exports, inputs: Inputs, names: Names, resolution: Resolution, externals: Externals
) -> ExportTable:
    """Check that each export has an address in the image, and find out which are variables."""
    target = lookup(resolution.target_of_name, exports.name, NONE)
    if not len(target):
        return ExportTable(dll, [], target)
    objects, kind = inputs.objects, lookup(externals.kind, target, Kind.FUNCTION)
    section = lookup(section_of_targets(inputs, names), target, NONE)
    is_thread_local = lookup(in_groups(objects, THREAD_LOCALS), section, False)
    for row in where(((kind != Kind.PLACED) & (kind != Kind.FUNCTION)) | is_thread_local)[:1].tolist():
        what = f"cannot export '{decode_name(exports.entries[row].name)}', which has no fixed address in the image"
        hint = "a thread-local, an absolute symbol or another DLL's variable needs a function that gives it"
        raise LinkError(Diagnostic("", what, hint))
    is_data = (kind == Kind.PLACED) & ~lookup(objects.is_code(np.arange(len(objects.sections.file))), section, False)
    marked = zip(exports.entries, is_data.tolist(), strict=True)
    return ExportTable(
        dll, [export._replace(is_data=True) if is_data else export for export, is_data in marked], target
    )

"""Write an import library: the archive with which a linker can use a DLL's exports without the DLL.

It has a short record for each export. Three objects come first, from which Microsoft's and GNU's linkers assemble
the DLL's entry in an import table: its descriptor, the end of its lists, and the end of all descriptors.
"""

from collections.abc import Sequence

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.encode import CoffObject, Relocations, Section, Symbols
from objsmith.coff.image_records import IMPORT_DESCRIPTOR
from objsmith.coff.import_libraries import (
    AS_IT_IS,
    BY_NUMBER,
    IMPORT_CODE,
    IMPORT_DATA,
    IMPORT_HEADER,
    NAME_TYPE_SHIFT,
)
from objsmith.coff.linkage import SLOT_PREFIX, Export
from objsmith.columns.strings import Strings

_FLAGS = coff.IMAGE_SCN_CNT_INITIALIZED_DATA | coff.IMAGE_SCN_MEM_READ | coff.IMAGE_SCN_MEM_WRITE
_EXTERNAL, _STATIC, _SECTION = coff.IMAGE_SYM_CLASS_EXTERNAL, coff.IMAGE_SYM_CLASS_STATIC, coff.IMAGE_SYM_CLASS_SECTION
_ADDR32NB = 3
_LAST_DESCRIPTOR = b"__NULL_IMPORT_DESCRIPTOR"

Member = tuple[bytes, list[bytes]]  # the contents, and the names that they define


def import_library_members(dll: bytes, exports: Sequence[Export]) -> list[Member]:
    """Return the members for a DLL whose exports all have their ordinals. Each is to be named after the DLL."""
    stem = dll.rpartition(b".")[0] or dll
    descriptor, last_entry = b"__IMPORT_DESCRIPTOR_" + stem, b"\x7f" + stem + b"_NULL_THUNK_DATA"
    empty = bytes(IMPORT_DESCRIPTOR.itemsize)
    symbols = [
        (descriptor, 1, _EXTERNAL),
        # A section symbol with no section means the start of this library's share of that section.
        (b".idata$4", coff.IMAGE_SYM_UNDEFINED, _SECTION),
        (b".idata$6", 2, _STATIC),
        (b".idata$5", coff.IMAGE_SYM_UNDEFINED, _SECTION),
        (_LAST_DESCRIPTOR, coff.IMAGE_SYM_UNDEFINED, _EXTERNAL),
        (last_entry, coff.IMAGE_SYM_UNDEFINED, _EXTERNAL),
    ]
    fields = [(0, 1), (12, 2), (16, 3)]  # the lookup table, the name and the address table
    return [
        (_object([(".idata$2", 4, empty), (".idata$6", 2, dll + b"\0")], symbols, fields), [descriptor]),
        (_object([(".idata$3", 4, empty)], [(_LAST_DESCRIPTOR, 1, _EXTERNAL)]), [_LAST_DESCRIPTOR]),
        (_object([(".idata$5", 8, bytes(8)), (".idata$4", 8, bytes(8))], [(last_entry, 1, _EXTERNAL)]), [last_entry]),
        *(_short_record(dll, export) for export in exports if not export.is_private),
    ]


def _short_record(dll: bytes, export: Export) -> Member:
    is_by_number = export.is_nameless or export.public_name not in (b"", export.name)
    types = (IMPORT_DATA if export.is_data else IMPORT_CODE) | (
        BY_NUMBER if is_by_number else AS_IT_IS
    ) << NAME_TYPE_SHIFT
    names = export.name + b"\0" + dll + b"\0"
    number = export.ordinal if is_by_number else 0
    header = IMPORT_HEADER.pack(coff.ANONYMOUS_MAGIC, 0, coff.IMAGE_FILE_MACHINE_AMD64, 0, len(names), number, types)
    return header + names, [SLOT_PREFIX + export.name, *([] if export.is_data else [export.name])]


def _object(
    sections: list[tuple[str, int, bytes]],
    symbols: list[tuple[bytes, int, int]],
    fields: Sequence[tuple[int, int]] = (),
) -> bytes:
    """Encode sections (name, alignment, bytes), symbols (name, section, class) and RVAs (offset, symbol)."""
    names, numbers, classes = zip(*symbols, strict=True)
    zeros = np.zeros(len(symbols), np.int64)
    offset, symbol = np.array(fields, np.int64).reshape(-1, 2).T
    return CoffObject(
        coff.IMAGE_FILE_MACHINE_AMD64,
        [Section(name, _FLAGS, align, len(data), [data]) for name, align, data in sections],
        Symbols(Strings.of(names), zeros, np.array(numbers), zeros, np.array(classes), zeros),
        Relocations(np.ones_like(offset), offset, np.full_like(offset, _ADDR32NB), symbol),
    ).to_bytes()

"""Read import libraries: archives whose members only say which DLL has a name.

Microsoft's and LLVM's tools write a short record for each name. GNU dlltool writes a tiny object for each,
whose `.idata$` sections would add up to an import table; those are read back into the same facts.
"""

import struct

from objsmith.coff import constants as coff
from objsmith.coff.groups import IMPORT_TABLES, in_groups
from objsmith.coff.identify import machine_name
from objsmith.coff.image_records import BY_ORDINAL
from objsmith.coff.linkage import SLOT_PREFIX, Import
from objsmith.coff.tables import UNDEFINED, Objects
from objsmith.columns.arrays import Mask, mask_of, where
from objsmith.errors import Diagnostic, FormatError

# Magic, version, machine, timestamp, size of the names that follow, ordinal or hint, types.
IMPORT_HEADER = struct.Struct("<4sHHIIHH")
IMPORT_CODE, IMPORT_DATA = 0, 1  # in the low two bits of the types
NAME_TYPE_SHIFT = 2
# How the name in the DLL follows from the symbol's.
BY_NUMBER, AS_IT_IS, WITHOUT_PREFIX, UNDECORATED, GIVEN_APART = range(5)

_DAMAGED = "the import library is damaged: rebuild it"


def read_import_member(data: bytes | memoryview, label: str) -> tuple[bytes, Import]:
    """Return the symbol that a short record defines, and where it comes from."""
    if len(data) < IMPORT_HEADER.size:
        raise FormatError(Diagnostic(label, f"an import's header is cut off after {len(data)} bytes", _DAMAGED))
    _, _, machine, _, size, ordinal, types = IMPORT_HEADER.unpack_from(data)
    if machine != coff.IMAGE_FILE_MACHINE_AMD64:
        what = f"the import is for {machine_name(machine)}; only x86-64 is supported on Windows"
        raise FormatError(Diagnostic(label, what, "use the x86-64 build of the library"))
    name_type, is_data = types >> NAME_TYPE_SHIFT & 7, types & 3 != IMPORT_CODE
    names = bytes(data[IMPORT_HEADER.size : IMPORT_HEADER.size + size]).split(b"\0")[:-1]
    if name_type > GIVEN_APART or len(names) < 2 + (name_type == GIVEN_APART) or not all(names[:2]):
        raise FormatError(Diagnostic(label, f"an import of name type {name_type} lacks one of its names", _DAMAGED))
    symbol, dll = names[:2]
    if name_type == BY_NUMBER:
        return symbol, Import(dll, b"", is_data, ordinal)
    name = names[2] if name_type == GIVEN_APART else symbol
    if name_type in (WITHOUT_PREFIX, UNDECORATED) and name[:1] in b"?@_":
        name = name[1:]
    return symbol, Import(dll, name.partition(b"@")[0] if name_type == UNDECORATED else name, is_data)


def import_table_files(objects: Objects) -> Mask:
    """Flag the files that are pieces of an import table, and so no objects to link."""
    return mask_of(objects.sections.file[in_groups(objects, IMPORT_TABLES)], len(objects.labels))


def read_gnu_imports(objects: Objects, is_piece: Mask) -> list[tuple[int, bytes, Import]]:
    """Return the file, the symbol and the source of each import that dlltool's objects describe.

    An import's object refers to a "head" object, which refers to a "tail", whose `.idata$7` is the DLL's name.
    """
    symbols = objects.symbols
    rows = where(symbols.is_global & is_piece[symbols.file])
    defined: dict[bytes, list[int]] = {}  # the files, by name
    referenced: dict[int, bytes] = {}  # by file
    slots = []
    for file, section, name in zip(
        symbols.file[rows].tolist(), symbols.section[rows].tolist(), objects.symbol_names(rows).tolist(), strict=True
    ):
        if section == UNDEFINED:
            referenced[file] = name
        elif name.startswith(SLOT_PREFIX) and section >= 0:
            slots.append((file, section, name.removeprefix(SLOT_PREFIX)))
        else:
            defined.setdefault(name, []).append(file)
    name_section, dll_section = (
        dict(zip(objects.sections.file[found].tolist(), found.tolist(), strict=True))
        for found in map(objects.sections_named, (b".idata$6", b".idata$7"))
    )

    def referent(file: int) -> int:
        # Two libraries that were built under one file name use the same symbols, so take the nearest.
        if definers := defined.get(referenced.get(file, b"")):
            return min(definers, key=lambda other: abs(other - file))
        raise FormatError(Diagnostic(objects.labels[file], "an import does not lead to the name of a DLL", _DAMAGED))

    imports = []
    for file, section, symbol in slots:
        tail = referent(referent(file))
        dll = objects.contents(dll_section[tail]).partition(b"\0")[0] if tail in dll_section else b""
        entry = int.from_bytes(objects.contents(section)[:8], "little")
        name = objects.contents(name_section[file])[2:].partition(b"\0")[0] if file in name_section else b""
        if not dll or not (name or entry & BY_ORDINAL):
            raise FormatError(Diagnostic(objects.labels[file], "an import lacks its name or its DLL's", _DAMAGED))
        is_data = file not in defined.get(symbol, ())
        source = Import(dll, b"", is_data, entry & 0xFFFF) if entry & BY_ORDINAL else Import(dll, name, is_data)
        imports.append((file, symbol, source))
    return imports

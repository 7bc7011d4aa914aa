"""Facts about a Windows file's structure: its header, sections, COMDATs, directories and directives."""

from collections.abc import Sequence

from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff.directives import directive_words
from objsmith.columns.arrays import NONE, group_rows
from objsmith.dump import names
from objsmith.dump.table import Facts, Table
from objsmith.dump.windows_files import WindowsFile
from objsmith.errors import printable

_SUBSYSTEMS = names.named_numbers({number: name for name, number in pe.SUBSYSTEMS.items()})
_SELECTIONS = names.named_numbers(names.constants(coff, "IMAGE_COMDAT_SELECT_"))
_DLL_FLAGS = names.named_flags(names.constants(pe, "IMAGE_DLLCHARACTERISTICS_"), " ")
_SECTION_FLAGS = names.named_flags(
    {
        coff.IMAGE_SCN_MEM_READ: "R",
        coff.IMAGE_SCN_MEM_WRITE: "W",
        coff.IMAGE_SCN_MEM_EXECUTE: "X",
        coff.IMAGE_SCN_MEM_SHARED: "S",
        coff.IMAGE_SCN_MEM_DISCARDABLE: "D",
        coff.IMAGE_SCN_LNK_COMDAT: "G",
        coff.IMAGE_SCN_LNK_INFO: "I",
        coff.IMAGE_SCN_LNK_REMOVE: "E",
    },
    "",
)
_SECTION_TYPES = names.named_flags(names.constants(coff, "IMAGE_SCN_CNT_"), " ")
_CONTENT_FLAGS = sum(names.constants(coff, "IMAGE_SCN_CNT_"))
_SHOWN_OTHERWISE = _CONTENT_FLAGS | coff.IMAGE_SCN_ALIGN_MASK | coff.IMAGE_SCN_LNK_NRELOC_OVFL


def header(file: WindowsFile) -> Facts:
    """Return what kind of file this is."""
    common = {"machine": file.target.name, "size": file.size}
    if not (image := file.image):
        return {"format": "COFF", "type": "IMPORT" if file.imported else "REL", **common}
    return {
        "format": "PE",
        "type": "DLL" if image.is_dll else "EXEC",
        **common,
        **{field: image.optional[field] for field in ("entry", "image_base", "image_size", "stack_reserved")},
        "subsystem": _SUBSYSTEMS[image.optional["subsystem"]],
        "flags": _DLL_FLAGS[image.optional["dll_flags"]],
        "timestamp": image.header["timestamp"],
    }


def sections(file: WindowsFile) -> Table:
    """Return the section headers."""
    rows = []
    for number, (name, flags, *numbers) in enumerate(file.sections, 1):
        kinds = _SECTION_TYPES[flags & _CONTENT_FLAGS], _SECTION_FLAGS[flags & ~_SHOWN_OTHERWISE]
        rows.append((number, printable(name), *kinds, *numbers))
    return Table.of_rows("index name type flags address offset size file_size align", rows)


def groups(file: WindowsFile, symbol_names: Sequence[str]) -> Table:
    """Return each COMDAT, with the associative sections that stay or go with it."""
    table, rows = file.objects.sections, []
    for index, members in group_rows(table.parent):
        if selection := int(table.selection[index]):
            signature = symbol_names[leader] if (leader := table.leader[index]) != NONE else ""
            rows.append((index + 1, signature, True, _SELECTIONS[selection], (members + 1).tolist()))
    return Table.of_rows("index signature is_comdat selection sections", rows)


def directories(file: WindowsFile) -> Table:
    """Return where an image's tables are."""
    rows = []
    if image := file.image:
        for number, (address, size) in zip(pe.Directory, image.directories, strict=True):
            # A certificate is not loaded, and its address is an offset in the file.
            home = None if number == pe.Directory.CERTIFICATE else image.section_at(address)
            if size:
                rows.append((number.name, address, size, printable(home.name) if home else ""))
    return Table.of_rows("name address size section", rows)


def directives(file: WindowsFile) -> list[str]:
    """Return an object's options for the linker."""
    return [printable(word) for number in file.named(".drectve") for word in directive_words(file.contents(number))]

"""See a writer as a `Part`, without making a file of it. Anything unusual in it is left to the file's readers."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import Column, Ints
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import COMMON
from objsmith.loader.elf_attributes import IS_HIDDEN, PLAIN_INFOS, REGION_OF_FLAGS, SECTION_FLAGS, TYPE_OF_INFO
from objsmith.loader.machines import Machine
from objsmith.loader.part import CONSTANTS, NotPlain, Part

if TYPE_CHECKING:
    from objsmith.writer.assembled import Assembled

_PLAIN_NAMES = (".text", ".rodata", ".rdata", ".data", ".bss", ".eh_frame", ".xdata", ".pdata", ".gcc_except_table")
_FIRST_GLOBAL_INFO = 1 << 4
_MOST_SECTIONS = elf.SHN_LORESERVE - 3  # in the file that gdb is given
_ID_SIZE = 8  # of an item of `attributes`, whose first two bytes are st_info and st_other

# A format's way to add an undefined symbol, and to find the relocations that `Part.unwind` lists in a section.
AddImport = Callable[[Part, int, bytes, bool], None]
FunctionRows = Callable[[bytes | memoryview, Column], Ints]


def view_written(
    label: str, obj: "Assembled", machine: Machine, add_import: AddImport, function_rows: FunctionRows
) -> Part | None:
    """Return the view of a plain writer for a machine, or None."""
    part = Part(label)
    part.assembled, part.section_count = obj, len(obj.sections)
    try:
        if obj.target is not machine.target or len(obj.sections) > _MOST_SECTIONS:
            raise NotPlain
        unwind_section = _add_sections(part, obj)
        _add_symbols(part, obj, add_import)
    except NotPlain:
        return None
    if len(table := obj.relocations):
        part.relocations = table.section, table.offset, table.type, table.symbol, table.addend
        if unwind_section:
            rows = (table.section == unwind_section).nonzero()[0]
            part.unwind = rows.take(function_rows(obj.sections[unwind_section].data, table.offset.take(rows)))
    return part


def _add_sections(part: Part, obj: "Assembled") -> int:
    """Return the number of the section with the unwind records, or 0."""
    unwind_section = 0
    for number, section in enumerate(obj.sections[1:], 1):
        name, region = section.name, REGION_OF_FLAGS.get(section.flags & SECTION_FLAGS)
        if region is None or section.stream or not name.startswith(_PLAIN_NAMES) or ("$" in name and not section.group):
            raise NotPlain
        if name.startswith((".eh_frame", ".pdata")):
            if unwind_section:
                raise NotPlain
            unwind_section = number
        region = CONSTANTS if name.startswith(".data.rel.ro") else region
        part.sections.append((number, region, section.align or 1, section.size, section.data))
    return unwind_section


def _add_symbols(part: Part, obj: "Assembled", add_import: AddImport) -> None:
    attributes = obj.attributes.tobytes()
    infos, is_hidden = attributes[::_ID_SIZE], attributes[1::_ID_SIZE].translate(IS_HIDDEN)
    text = encode_name("\0".join(obj.names))
    # Apart from the id that stands for them, there must be no common symbols.
    if infos.translate(None, PLAIN_INFOS) or b"@" in text or np.count_nonzero(obj.section == COMMON) > 1:
        raise NotPlain
    part.symbol_names = names = text.split(b"\0")
    part.definitions = {names[row]: row for row in obj.defined.tolist() if infos[row] >= _FIRST_GLOBAL_INFO}
    if b"_init" in part.definitions or b"_fini" in part.definitions:
        raise NotPlain
    if 1 in is_hidden or b".refptr." in text:
        part.hidden = [name for name, row in part.definitions.items() if is_hidden[row] or name.startswith(b".refptr.")]
    part.symbol_section, part.symbol_value, part.symbol_size = obj.section, obj.value, obj.size
    part.symbol_type = infos.translate(TYPE_OF_INFO)
    for row in obj.undefined:
        if is_hidden[row]:
            raise NotPlain
        add_import(part, row, names[row], infos[row] >> 4 == elf.STB_WEAK)

"""The symbol table of a relocatable output."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, lookup, where
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf import objectfile
from objsmith.elf.objectfile import Section, SymbolTable
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linker.layout.assignments import evaluate_assignments
from objsmith.linker.model import tables
from objsmith.linker.model.options import Expression
from objsmith.linker.sections.commons import allocate_commons, common_shapes
from objsmith.linker.sections.contents import read_relocations
from objsmith.linker.stages.results import Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.notes import files_with_sections
from objsmith.linker.synthetic.symtab import names_as_written

_OFFSET_BITS = 44  # for expressions, a place is its section's index above its offset


class Homes(Frozen):
    """Where the input sections and groups went; index 0 means nowhere."""

    index: Ints
    offset: Ints
    of_group: Ints
    frames: int  # the index of .eh_frame


class SymbolMap(Frozen):
    """The output's symbols, and how references to input symbols are expressed in them."""

    table: SymbolTable
    index: Ints  # by input symbol; NONE if it was discarded
    bias: Ints  # by input symbol: what to add to an addend
    of_section: Ints  # by output section: its symbol


def list_symbols(link: Resolved, sections: list[Section], homes: Homes) -> SymbolMap:
    """List section symbols, local symbols and then names. Commons that are given space append to `sections`."""
    objects, resolution = link.objects, link.resolution
    symbols = objects.symbols
    section, value, size = _places(link, sections, homes)
    described = where(np.array([item.type not in (elf.SHT_NULL, elf.SHT_GROUP) for item in sections]))
    of_section = np.full(len(sections), NONE)
    of_section[described] = 1 + np.arange(len(described))

    is_local, is_section = symbols.binding == elf.STB_LOCAL, symbols.type == elf.STT_SECTION
    is_own = lookup(link.kept.is_kept, symbols.section, True) & link.selection.is_selected[symbols.file]
    locals_ = where(is_local & ~is_section & (section != 0) & is_own & ~_is_unused_local(link))
    is_collected = (resolution.origin == Origin.OBJECT) & (lookup(section, resolution.symbol, 0) == 0)
    has_sections = files_with_sections(objects, link.selection.is_selected)
    is_only_mentioned = (resolution.binding == elf.STB_WEAK) & ~lookup(
        has_sections, lookup(symbols.file, resolution.symbol, 0), True
    )
    names = where((resolution.origin != Origin.UNUSED) & ~is_collected & ~is_only_mentioned)
    rows = np.concatenate([locals_, resolution.symbol[names]])

    index, bias = lookup(of_section, section, 0), value.copy()
    index[is_local & (symbols.section == tables.UNDEFINED)] = 0
    index[rows], bias[rows] = 1 + len(described) + np.arange(len(rows)), 0

    strings = names_as_written(objects, link.names, resolution, link.selection.is_selected).take(names)
    heads = np.zeros(1 + len(described), np.int64)
    table = SymbolTable(
        name=Strings(
            objects.pool,
            np.concatenate([heads, symbols.name[locals_], strings.start]),
            np.concatenate([heads, symbols.name_length[locals_], strings.length]),
        ),
        info=np.concatenate(
            [
                [0],
                heads[1:] + elf.STT_SECTION,
                symbols.type[locals_],
                resolution.binding[names] << 4 | resolution.type[names],
            ]
        ),
        other=np.concatenate(
            [
                heads,
                symbols.other[locals_],
                symbols.other[resolution.symbol[names]] & 0xFC | resolution.visibility[names],
            ]
        ),
        section=np.concatenate([[0], described, section[rows]]),
        value=np.concatenate([heads, value[rows]]),
        size=np.concatenate([heads, size[rows]]),
    )
    return SymbolMap(table, index[resolution.definition], bias[resolution.definition], of_section)


def _places(link: Resolved, sections: list[Section], homes: Homes) -> tuple[Ints, Ints, Ints]:
    """Return each input symbol's section, value and size in the output."""
    symbols, resolution, groups = link.objects.symbols, link.resolution, link.objects.groups
    section, size = lookup(homes.index, symbols.section, 0), symbols.size.copy()
    value = symbols.value + lookup(homes.offset, symbols.section, 0)
    section[symbols.section == tables.ABSOLUTE] = objectfile.ABSOLUTE
    signed = where(homes.of_group)
    signed = signed[symbols.section[groups.symbol[signed]] == tables.NO_CONTENT]
    section[groups.symbol[signed]] = homes.of_group[signed]  # the assembler puts such a signature in its group
    undefined = resolution.symbol[resolution.origin == Origin.UNDEFINED]
    section[undefined] = value[undefined] = size[undefined] = 0

    if link.options.define_common:
        for space in allocate_commons(symbols, link.names, resolution, link.linking.large_flag):
            part = space.part
            section[space.symbol], value[space.symbol], size[space.symbol] = (
                len(sections),
                space.offset,
                space.size,
            )
            sections.append(Section(part.section.decode(), part.type, part.flags, part.align, part.size))
    else:
        commons, common_size, common_align = common_shapes(symbols, link.names, resolution)
        large = (link.linking.large_common_index or elf.SHN_COMMON) - objectfile.RESERVED_BASE
        section[commons] = np.where(symbols.section[commons] == tables.LARGE_COMMON, large, objectfile.COMMON)
        value[commons], size[commons] = common_align, common_size
    if resolution.assignments:
        _assign(link, section, value)
    return section, value, size


def _assign(link: Resolved, section: Ints, value: Ints) -> None:
    resolution = link.resolution

    def address(row: int) -> int:
        return int(section[row]) << _OFFSET_BITS | int(value[row])

    values = evaluate_assignments(link, None, address)
    for name, assignment in resolution.assignments:
        (number, anchor), row = values[name], resolution.symbol[name]
        if not _is_offset_from_one_symbol(assignment.value) or (
            anchor and not 0 < number >> _OFFSET_BITS <= section.max()
        ):
            what = f"with -r, '{assignment.name}' can only be a number, or a defined symbol plus a number"
            raise LinkError(Diagnostic(assignment.where, what, "make the assignment in the final link"))
        section[row] = number >> _OFFSET_BITS if anchor else objectfile.ABSOLUTE
        value.view(np.uint64)[row] = number % (1 << _OFFSET_BITS) if anchor else number


def _is_offset_from_one_symbol(expression: Expression) -> bool:
    def is_constant(part: Expression) -> bool:
        return not part.name and all(map(is_constant, part.operands))

    if expression.operator in ("+", "-") and is_constant(expression.operands[1]):
        return _is_offset_from_one_symbol(expression.operands[0])
    return expression.operator == "symbol" or is_constant(expression)


def _is_unused_local(link: Resolved) -> Mask:
    """Flag what -x and -s take out: the symbols that no relocation and no group names."""
    objects = link.objects
    is_unused = np.full(len(objects.symbols.file), link.options.discard == "all" or link.options.strip == "all")
    if is_unused.any():
        is_unused[objects.groups.symbol[objects.groups.symbol != NONE]] = False
        for batch, span in zip(link.batches, link.spans, strict=True):
            is_unused[span.symbols][
                read_relocations(batch, where(link.kept.is_kept[span.sections]), link.kinds).symbol
            ] = False
    return is_unused

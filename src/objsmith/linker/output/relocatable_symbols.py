"""The symbol table of a relocatable output (`-r`)."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, lookup, mask_of, where
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf import objectfile
from objsmith.elf.objectfile import Section, SymbolTable
from objsmith.elf.records import RESERVED_BASE
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linker.layout.assignments import evaluate_assignments
from objsmith.linker.model import tables
from objsmith.linker.model.options import Expression, LinkOptions
from objsmith.linker.model.tables import Objects, Relocations, Span
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.bss import allocate_commons, common_shapes
from objsmith.linker.synthetic.notes import files_with_sections
from objsmith.linker.synthetic.symtab import names_as_written
from objsmith.targets.linker_abi import Linking

_OFFSET_BITS = 44  # there are no addresses, so expressions see `section index << _OFFSET_BITS | offset`

_Places = tuple[Ints, Ints, Ints]  # by input symbol: its section, value and size in the output


class Homes(Frozen):
    """Where the input sections and groups went, as indices of output sections; 0 means nowhere."""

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


def place_symbols(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    sections: list[Section],
    homes: Homes,
    options: LinkOptions,
    linking: Linking,
) -> _Places:
    """Return where each input symbol is. Under -d, the sections of the common symbols are appended to `sections`."""
    symbols, groups = objects.symbols, objects.groups
    section, size = lookup(homes.index, symbols.section, 0), symbols.size.copy()
    value = symbols.value + lookup(homes.offset, symbols.section, 0)
    section[symbols.section == tables.ABSOLUTE] = objectfile.ABSOLUTE
    signed = where(homes.of_group)
    signed = signed[symbols.section[groups.symbol[signed]] == tables.NO_CONTENT]
    section[groups.symbol[signed]] = homes.of_group[signed]  # the assembler puts such a signature in its group
    undefined = resolution.symbol[resolution.origin == Origin.UNDEFINED]
    section[undefined] = value[undefined] = size[undefined] = 0
    if options.define_common:
        for block in allocate_commons(symbols, names, resolution, linking.large_flag):
            rows, chunk = block.symbol, block.chunk
            section[rows], value[rows], size[rows] = len(sections), block.offset, block.size
            sections.append(Section(chunk.section.decode(), chunk.type, chunk.flags, chunk.align, chunk.size))
    else:
        commons, common_size, common_align = common_shapes(symbols, names, resolution)
        large = (linking.large_common_index or elf.SHN_COMMON) - RESERVED_BASE
        section[commons] = np.where(symbols.section[commons] == tables.LARGE_COMMON, large, objectfile.COMMON)
        value[commons], size[commons] = common_align, common_size

    def address(row: int) -> int:
        return int(section[row]) << _OFFSET_BITS | int(value[row])

    results = evaluate_assignments(symbols, names, resolution, options, None, address)
    for name, assignment in resolution.assignments:
        (number, anchor), row = results[name], resolution.symbol[name]
        is_astray = anchor and not 0 < number >> _OFFSET_BITS <= section.max()
        if is_astray or not _is_offset_from_one_symbol(assignment.value):
            what = f"with -r, '{assignment.name}' can only be a number, or a defined symbol plus a number"
            raise LinkError(Diagnostic(assignment.where, what, "make the assignment in the final link"))
        section[row] = number >> _OFFSET_BITS if anchor else objectfile.ABSOLUTE
        value.view(np.uint64)[row] = number % (1 << _OFFSET_BITS) if anchor else number
    return section, value, size


def wanted_locals(
    objects: Objects, is_selected: Mask, is_kept: Mask, uses: list[tuple[Span, Relocations]], options: LinkOptions
) -> Mask:
    """Flag the local symbols to list. Under -x and -s, those are only the ones that a relocation or a group names."""
    symbols, signatures = objects.symbols, objects.groups.symbol
    is_wanted: Mask = (symbols.binding == elf.STB_LOCAL) & (symbols.type != elf.STT_SECTION)
    is_wanted &= lookup(is_kept, symbols.section, True) & is_selected[symbols.file]
    if options.discard == "all" or options.strip == "all":
        named = [signatures[signatures != NONE], *(table.symbol + span.symbols.start for span, table in uses)]
        is_wanted &= mask_of(np.concatenate(named), len(is_wanted))
    return is_wanted


def list_symbols(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_selected: Mask,
    is_wanted_local: Mask,
    places: _Places,
    sections: list[Section],
    homes: Homes,
) -> SymbolMap:
    """List section symbols, local symbols and then global ones. Give each group in `sections` its signature."""
    symbols, (section, value, size) = objects.symbols, places
    described = where(np.array([item.type not in (elf.SHT_NULL, elf.SHT_GROUP) for item in sections]))
    of_section = np.full(len(sections), NONE)
    of_section[described] = 1 + np.arange(len(described))
    locals_ = where(is_wanted_local & (section != 0))
    is_collected = (resolution.origin == Origin.OBJECT) & (lookup(section, resolution.symbol, 0) == 0)
    # The names that options only mention are weak symbols of a made-up object, which has no sections.
    is_real = lookup(files_with_sections(objects, is_selected), lookup(symbols.file, resolution.symbol, 0), True)
    listed = where(
        (resolution.origin != Origin.UNUSED) & ~is_collected & (is_real | (resolution.binding != elf.STB_WEAK))
    )
    rows = np.concatenate([locals_, resolution.symbol[listed]])

    index, bias = lookup(of_section, section, 0), value.copy()
    index[(symbols.binding == elf.STB_LOCAL) & (symbols.section == tables.UNDEFINED)] = 0
    index[rows], bias[rows] = 1 + len(described) + np.arange(len(rows)), 0
    index, bias = index[resolution.definition], bias[resolution.definition]
    for group in where(homes.of_group).tolist():
        home = homes.of_group[group]
        sections[home] = sections[home]._replace(info=int(index[objects.groups.symbol[group]]))

    strings = names_as_written(objects, names, resolution, is_selected).take(listed)
    heads, join = np.zeros(1 + len(described), np.int64), np.concatenate
    start, length = join([heads, symbols.name[locals_], strings.start]), symbols.name_length[locals_]
    info = resolution.binding[listed] << 4 | resolution.type[listed]
    other = symbols.other[resolution.symbol[listed]] & 0xFC | resolution.visibility[listed]
    table = SymbolTable(
        name=Strings(objects.pool, start, join([heads, length, strings.length])),
        info=join([[0], heads[1:] + elf.STT_SECTION, symbols.type[locals_], info]),
        other=join([heads, symbols.other[locals_], other]),
        section=join([[0], described, section[rows]]),
        value=join([heads, value[rows]]),
        size=join([heads, size[rows]]),
    )
    return SymbolMap(table, index, bias, of_section)


def _is_offset_from_one_symbol(expression: Expression) -> bool:
    def is_constant(part: Expression) -> bool:
        return not part.name and all(map(is_constant, part.operands))

    if expression.operator in ("+", "-") and is_constant(expression.operands[1]):
        return _is_offset_from_one_symbol(expression.operands[0])
    return expression.operator == "symbol" or is_constant(expression)

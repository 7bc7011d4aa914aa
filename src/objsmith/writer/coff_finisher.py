"""Make a COFF file of an assembled object.

COFF says several things differently. Addends lie in the fields. A COMDAT is one section, keyed by its first symbol,
and other sections are associated with it. A weak symbol is an undefined name with a fallback. There is no visibility.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from objsmith.binary import encode_name
from objsmith.coff import constants as coff
from objsmith.coff import encode
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.columns.arrays import NONE, Ints, bounds_of, first_of_group, mask_of, run_starts, where
from objsmith.columns.buffers import as_bytes, at_every_byte
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON, Buffer, Section, Stream
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.arguments import OTHER_SHIFT, binding_of, type_of
from objsmith.writer.assembled import Assembled, encoded_names

_IS_HIDDEN = mask_of(np.array([elf.VISIBILITIES["hidden"], elf.VISIBILITIES["internal"]]), 4)


class _Comdats(NamedTuple):
    """By section."""

    selection: Ints  # 0 if it is no COMDAT
    key: Ints  # the id of its key symbol, or NONE
    associated: Ints  # the section that it stays or goes with, or 0


def finish_coff(obj: Assembled) -> encode.CoffObject:
    """Return the object as COFF."""
    obj = _with_group_keys(obj._replace(sections=_with_stored_addends(obj)))
    comdats = _comdats(obj)
    patched, offset = obj.relocations.section, obj.relocations.offset
    sections = list(map(_section, obj.sections, comdats.selection.tolist(), comdats.associated.tolist()))
    if obj.function_table and np.count_nonzero(comdats.selection):
        patched, offset = _split_function_table(obj, sections)
    sections, number = _with_associated_last(sections)
    symbols, row_of_id, source = _symbols(obj, comdats.key, number)
    row_of_id[obj.section_symbols] = -number[: len(obj.section_symbols)]
    if hidden := _hidden_names(obj):
        sections.append(encode.Section(coff.HIDDEN_SECTION.decode(), coff.FOR_LINKER_ONLY, 1, len(hidden), [hidden]))
    symbol = row_of_id.take(obj.relocations.symbol)
    relocations = encode.Relocations(number.take(patched), offset, obj.relocations.type, symbol)
    return encode.CoffObject(obj.target.machine, sections, symbols, relocations, source)


def _with_associated_last(sections: list[encode.Section]) -> tuple[list[encode.Section], Ints]:
    """Return the sections without the null one, and each old index's number in the file.

    Microsoft's linker wants a COMDAT before the sections that are associated with it.
    """
    number, associated = np.arange(len(sections)), np.array([section.associated for section in sections])
    if not np.count_nonzero(associated > number):
        return sections[1:], number
    order = np.argsort(associated != 0, kind="stable")
    number[order] = np.arange(len(sections))
    return [sections[index]._replace(associated=number.item(associated[index])) for index in order[1:].tolist()], number


def _hidden_names(obj: Assembled) -> bytes:
    hidden = obj.defined[_IS_HIDDEN.take(obj.attributes.take(obj.defined) >> OTHER_SHIFT)]
    return encode_name("".join(f"{obj.names[one]}\0" for one in _globals(obj, hidden).tolist()))


def _globals(obj: Assembled, symbols: Ints) -> Ints:
    return symbols[where(binding_of(obj.attributes.take(symbols)) != elf.STB_LOCAL)]


def _with_stored_addends(obj: Assembled) -> list[Section]:
    """Return the sections with each relocation's addend in its field."""
    table, sections, target = obj.relocations, obj.sections.copy(), obj.target
    patched = where(np.bincount(table.section)).tolist()
    data = as_bytes(bytearray().join([sections[index].data for index in patched]))
    start = np.zeros(len(sections), np.int64)
    bounds = bounds_of(np.array([sections[index].size for index in patched], np.int64))
    start[patched] = bounds[:-1]
    position = start.take(table.section) + table.offset
    types = where(np.bincount(table.type)).tolist()
    for number in types:
        rows = where(table.type == number)
        stored, size = table.addend[rows] + target.stored_bias[number], target.reloc_by_number[number].field.size
        if size:
            fields = stored.astype(f"<i{size}")
            for row in rows[fields != stored][:1].tolist():
                place = f"{sections[table.section[row]].name}+{table.offset[row]:#x}"
                what = f"addend {table.addend[row]} does not fit: COFF keeps it in the {size}-byte field itself"
                raise UsageError(Diagnostic(place, what, "define a symbol nearer to the place, with alias()"))
            at_every_byte(data, fields.dtype)[position[rows]] = fields
    for index, low, high in zip(patched, bounds.tolist(), bounds[1:].tolist(), strict=False):
        sections[index] = sections[index]._replace(data=data.data[low:high])
    return sections


def _with_group_keys(obj: Assembled) -> Assembled:
    """Give a global symbol to each COMDAT group that defines none: linkers tell copies by that symbol."""
    indices = range(len(obj.sections) - 1, 0, -1)
    first_of_signature = {signature: index for index in indices if (signature := obj.sections[index].group)}
    if not first_of_signature:
        return obj
    homes = obj.section[_globals(obj, obj.defined)]
    for index in where(np.bincount(np.maximum(homes, 0))).tolist():
        first_of_signature.pop(obj.sections[index].group, None)
    if not first_of_signature:
        return obj
    zeros = np.zeros(len(first_of_signature), np.int64)
    return obj._replace(
        names=[*obj.names, *(f".group.{obj.names[signature]}" for signature in first_of_signature)],
        section=np.append(obj.section, np.array(list(first_of_signature.values()), np.int64)),
        value=np.append(obj.value, zeros),
        size=np.append(obj.size, zeros),
        attributes=np.append(obj.attributes, zeros + (elf.STB_GLOBAL << 4)),
        defined=np.append(obj.defined, np.arange(len(zeros)) + len(obj.names)),
    )


def _comdats(obj: Assembled) -> _Comdats:
    """Make a COMDAT of each section of a group, and of each that is there so that linkers can drop it."""
    count = len(obj.sections)
    selection, associated = np.zeros((2, count), np.int64)
    key = np.full(count, NONE)
    groups = [section.group for section in obj.sections]
    if not obj.separate_sections and not any(groups):
        return _Comdats(selection, key, associated)
    placed = obj.defined[(obj.section[obj.defined] > 0) & (type_of(obj.attributes[obj.defined]) != elf.STT_FILE)]
    separate = np.array(obj.separate_sections, np.int64)
    selection[separate] = coff.IMAGE_COMDAT_SELECT_NODUPLICATES
    key[separate] = first_of_group(obj.section[placed], placed, count)[separate]

    # In a group, every section with a global symbol is a COMDAT of its own, as MinGW's linker knows no associations.
    group = np.array(groups)
    members, named = where(group), _globals(obj, placed)
    key[members] = first_of_group(obj.section[named], named, count)[members]
    signatures = named[group[obj.section[named]] == named]
    key[obj.section[signatures]] = signatures
    keyed, others = members[key[members] != NONE], members[key[members] == NONE]
    leader = first_of_group(group[keyed], keyed, len(obj.names))
    leader[signatures] = obj.section[signatures]
    selection[keyed] = coff.IMAGE_COMDAT_SELECT_ANY
    selection[others], associated[others] = coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE, leader[group[others]]
    return _Comdats(selection, key, associated)


class _Chunks:
    """A stream's bytes, each time that they are asked for."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Buffer]:
        return self._stream.chunks()


def _section(section: Section, selection: int, associated: int) -> encode.Section:
    chunks = _Chunks(section.stream) if section.stream else (section.data,)
    flags = _flags(section.type, section.flags)
    return encode.Section(section.name, flags, section.align, section.size, chunks, selection, associated)


@lru_cache(maxsize=64)
def _flags(kind: int, elf_flags: int) -> int:
    if elf_flags & elf.SHF_EXCLUDE:
        return coff.FOR_LINKER_ONLY
    flags = coff.IMAGE_SCN_MEM_READ | coff.IMAGE_SCN_MEM_WRITE * bool(elf_flags & elf.SHF_WRITE)
    if elf_flags & elf.SHF_EXECINSTR:
        return flags | coff.IMAGE_SCN_CNT_CODE | coff.IMAGE_SCN_MEM_EXECUTE
    if kind == elf.SHT_NOBITS:
        return flags | coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA
    flags |= coff.IMAGE_SCN_CNT_INITIALIZED_DATA
    return flags if elf_flags & elf.SHF_ALLOC else flags | coff.IMAGE_SCN_MEM_DISCARDABLE


def _split_function_table(obj: Assembled, sections: list[encode.Section]) -> tuple[Ints, Ints]:
    """Give each code section a `.pdata` that stays or goes with it. Return where the relocations now are."""
    table, entry_size = obj.relocations, RUNTIME_FUNCTION.itemsize
    rows = where(table.section == obj.function_table)
    code_section = obj.section[table.symbol[rows[::3]]]  # an entry has three fields
    is_first = run_starts(code_section)
    starts = where(is_first) * entry_size
    whole, data = sections[obj.function_table], obj.sections[obj.function_table].data
    parts = []
    bounds = pairwise([*starts.tolist(), whole.size])
    for code, (start, end) in zip(code_section[is_first].tolist(), bounds, strict=True):
        leader = sections[code].associated or (code if sections[code].selection else 0)
        selection = coff.IMAGE_COMDAT_SELECT_ASSOCIATIVE if leader else 0
        # MinGW's linker drops a function's entry with it only if their names end alike.
        name = whole.name + "".join(sections[code].name.partition("$")[1:])
        parts.append(encode.Section(name, whole.flags, whole.align, end - start, (data[start:end],), selection, leader))
    part = (is_first.cumsum() - 1).repeat(3)
    patched, offset = table.section.copy(), table.offset.copy()
    patched[rows] = np.where(part, len(sections) - 1 + part, obj.function_table)
    offset[rows] -= starts[part]
    sections[obj.function_table] = parts[0]
    sections += parts[1:]
    return patched, offset


def _symbols(obj: Assembled, keys: Ints, number_of_section: Ints) -> tuple[encode.Symbols, Ints, str | None]:
    """Return the symbols, the row for each id, and the name of the source file."""
    is_file = type_of(obj.attributes[obj.defined]) == elf.STT_FILE
    source = next((str(obj.names[symbol]) for symbol in obj.defined[is_file].tolist()), None)
    ids = np.concatenate([obj.defined[~is_file], np.array(_needed(obj), np.int64)])
    if np.count_nonzero(keys != NONE):
        ids = ids[np.argsort(~mask_of(keys[keys != NONE], len(obj.names))[ids], kind="stable")]
    binding, section, value = binding_of(obj.attributes.take(ids)), obj.section[ids], obj.value[ids]
    number = number_of_section.take(section, mode="clip")
    number[section == ABSOLUTE] = coff.IMAGE_SYM_ABSOLUTE
    # A common symbol is undefined, with its size for a value. Linkers align it by its size.
    value = np.where(section == COMMON, np.maximum(obj.size[ids], value), value)
    kind = (type_of(obj.attributes[ids]) == elf.STT_FUNC) * coff.FUNCTION_TYPE
    storage_class = np.where(binding == elf.STB_LOCAL, coff.IMAGE_SYM_CLASS_STATIC, coff.IMAGE_SYM_CLASS_EXTERNAL)
    row_of_id = np.zeros(len(obj.names), np.int64)
    row_of_id[ids] = np.arange(len(ids))
    names, columns = obj.names, [value, number, kind, storage_class, np.full(len(ids), NONE)]

    weak = where(binding == elf.STB_WEAK)
    if len(weak):
        # Linkers choose among the copies of a COMDAT anyway, so a weak symbol in a group is a plain one.
        is_grouped = np.array([one.group != 0 for one in obj.sections])
        weak = weak[~is_grouped.take(section[weak], mode="clip")]
        # The symbol's row becomes its fallback, under another name. The weak external itself is a new row.
        suffix = _own_suffix(obj)
        is_defined = section[weak] != 0
        names = names + [
            f".weak.{names[symbol]}.default{suffix if has_place else ''}"
            for symbol, has_place in zip(ids[weak].tolist(), is_defined.tolist(), strict=True)
        ]
        number[weak[~is_defined]] = coff.IMAGE_SYM_ABSOLUTE
        row_of_id[ids[weak]] = len(ids) + np.arange(len(weak))
        ids = np.append(ids, ids[weak])
        ids[weak] = np.arange(len(obj.names), len(names))
        zeros = np.zeros(len(weak), np.int64)
        added = [zeros, zeros, kind[weak], zeros + coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL, weak]
        columns = list(map(np.append, columns, added))
    return encode.Symbols(encoded_names(names, ids), *columns), row_of_id, source


def _needed(obj: Assembled) -> list[int]:
    """Return the undefined symbols, less those that only name a group: a linker would look for them."""
    signatures = {section.group for section in obj.sections}
    if signatures == {0}:
        return obj.undefined
    is_used = mask_of(obj.relocations.symbol, len(obj.names))
    return [one for one in obj.undefined if one not in signatures or one in obj.declared or is_used[one]]


def _own_suffix(obj: Assembled) -> str:
    """Return text that tells this object's fallbacks, which must be global, from those of other objects."""
    digest = xxh3_64(encode_name("\0".join(obj.names)))
    for section in obj.sections:
        digest.update(section.data)
    return f".{digest.hexdigest()}"

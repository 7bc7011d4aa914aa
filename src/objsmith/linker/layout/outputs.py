"""Assign input sections to output sections, and order them within each."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, distinct, stable_order, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.frozen import Frozen
from objsmith.linker.input.stems import GNU_COMPRESSED
from objsmith.linker.model.describe import place
from objsmith.linker.model.tables import Objects, Table
from objsmith.linker.symbols.linker_defined import is_c_identifier

ARRAY_TYPES = {
    b".preinit_array": elf.SHT_PREINIT_ARRAY,
    b".init_array": elf.SHT_INIT_ARRAY,
    b".fini_array": elf.SHT_FINI_ARRAY,
}
_LAST = 1 << 16  # after every explicit priority
# Code that runs rarely or once stays together, as with GNU ld.
_TEXT_ORDER = {b".text.unlikely": 0, b".text.exit": 1, b".text.startup": 2, b".text.hot": 3}
_OUTPUT_OF_LINKONCE = {
    b"t": b".text", b"r": b".rodata", b"d": b".data", b"b": b".bss", b"td": b".tdata", b"tb": b".tbss",
}  # fmt: skip
_OLD_ARRAYS = {b".ctors": b".init_array", b".dtors": b".fini_array"}
_ARRAY_PREFIXES = (*ARRAY_TYPES, *_OLD_ARRAYS)
_PLACEMENT_FLAGS = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS

OutputKey = tuple[bytes, int]


class Output(Frozen):
    """An output section, as far as its input sections decide."""

    name: bytes
    type: int
    flags: int
    align: int
    has_symbols: bool


class Outputs(Table):
    """The output sections that hold input sections, in order of first appearance."""

    sections: tuple[Output, ...]
    members: Ints  # input sections, by output and then in their order there
    bounds: Ints  # by output, in `members`
    align: Ints  # by member; each output's first has the output's


def output_name(stem: bytes) -> tuple[bytes, int]:
    """Return the output section for a stem, and its rank there."""
    if stem in _TEXT_ORDER:
        return b".text", _TEXT_ORDER[stem]
    if stem.startswith(GNU_COMPRESSED):
        return b"." + stem[2:], _LAST
    if stem.startswith(b".gnu.linkonce."):
        return _OUTPUT_OF_LINKONCE.get(stem.split(b".")[3], stem), _LAST
    head, dot, suffix = stem[1:].partition(b".")
    array = stem[:1] + head
    if array not in ARRAY_TYPES and array not in _OLD_ARRAYS:
        return stem, _LAST
    if not (dot and suffix.isdigit() and len(suffix) < 10):
        return _OLD_ARRAYS.get(array, array), _LAST
    # .ctors ran from its end, so its numbers count the other way.
    priority = min(int(suffix), _LAST - 1)
    return _OLD_ARRAYS.get(array, array), _LAST - 1 - priority if array in _OLD_ARRAYS else priority


def is_array_stem(stem: bytes) -> bool:
    """Tell whether a stem is that of a list of constructors or destructors."""
    return stem.startswith(_ARRAY_PREFIXES) and output_name(stem)[0] in ARRAY_TYPES


def is_old_array(stem: bytes) -> bool:
    """Tell whether a stem is `.ctors` or `.dtors`, whose entries are in the opposite order to the arrays'."""
    return stem[:6] in _OLD_ARRAYS and stem[6:7] in (b"", b".")


def is_pair_list(name: bytes) -> bool:
    """Tell whether two zeros end a list in a debug section. There 1 marks discarded code, and elsewhere 0."""
    return output_name(name)[0] in (b".debug_ranges", b".debug_loc")


def output_key(name: bytes, flags: int) -> OutputKey:
    """Sections of one name share an output unless they differ in how they are loaded.

    Arrays and sections with `__start_` symbols must stay in one piece, so theirs get the union of the flags.
    """
    if name in ARRAY_TYPES:
        return name, 0
    return name, flags & (elf.SHF_ALLOC | elf.SHF_TLS if is_c_identifier(name) else _PLACEMENT_FLAGS)


def assign_outputs(objects: Objects, is_copied: Mask, large_flag: int) -> Outputs:
    """Group the sections that are copied whole. Sections of one sort are decided on once."""
    sections = objects.sections
    rows = where(is_copied)
    flags = sections.flags[rows]
    # Sections that agree in these are placed alike.
    traits = (sections.type[rows] == elf.SHT_NOBITS) << 32 | flags & (_PLACEMENT_FLAGS | large_flag)
    sort = sections.stem[rows].astype(np.int64) << 34 | traits
    # A .ctors without relocations holds only the end marks of old start-up files, which an array must not.
    is_old = list(map(is_old_array, objects.stems))
    is_end_mark = np.zeros(len(is_copied), np.bool_)
    if any(is_old):
        is_end_mark = np.array(is_old)[sections.stem] & (sections.reloc_count == 0)
        sort |= is_end_mark[rows].astype(np.int64) << 33
    sorts = distinct(sort)
    sort_of_row = sorts.searchsorted(sort)
    example = np.zeros(len(sorts), np.int64)
    example[sort_of_row[::-1]] = rows[::-1]

    found: dict[OutputKey, tuple[int, int, int]] = {}  # number, type, flags
    placings = [(0, 0)] * len(sorts)
    for number in example.argsort().tolist():
        row = int(example[number])
        stem, own_flags = objects.stems[sections.stem[row]], int(sections.flags[row]) & (_PLACEMENT_FLAGS | large_flag)
        name, rank = (stem, _LAST) if is_end_mark[row] else output_name(stem)
        own_type = ARRAY_TYPES.get(name) or int(sections.type[row])
        own_flags |= (elf.SHF_ALLOC | elf.SHF_WRITE) * (name in ARRAY_TYPES)
        key = output_key(name, own_flags)
        output, old_type, old_flags = found.get(key, (len(found), own_type, own_flags))
        found[key] = output, combined_type(old_type, own_type), old_flags | own_flags
        _check_flags(objects, row, name, old_flags | own_flags)
        placings[number] = output, rank

    order_of_placing = {placing: order for order, placing in enumerate(sorted(set(placings)))}
    order = np.array([order_of_placing[placing] for placing in placings], np.int64).take(sort_of_row)
    members = rows[stable_order(order)]
    output_of_sort = np.array([output for output, _ in placings], np.int64)
    bounds = bounds_of(np.bincount(output_of_sort.take(sort_of_row), minlength=len(found)))
    members = _in_link_order(sections.link, members, bounds)
    align = sections.align[members]
    align[bounds[:-1]] = largest = np.maximum.reduceat(align, bounds[:-1])
    symbols = objects.symbols
    is_named = np.zeros(len(is_copied) + 1, np.bool_)
    is_named[np.maximum(symbols.section[symbols.type != elf.STT_SECTION], NONE)] = True
    has_symbols = np.logical_or.reduceat(is_named[members], bounds[:-1])
    facts = zip(found.items(), largest.tolist(), has_symbols.tolist(), strict=True)
    outputs = tuple(Output(key[0], kind, bits, most, named) for (key, (_, kind, bits)), most, named in facts)
    return Outputs(outputs, members, bounds, align)


def combined_type(first: int, second: int) -> int:
    """Return the type of a section that holds sections of two types."""
    return first if first == second else elf.SHT_PROGBITS


def _check_flags(objects: Objects, row: int, name: bytes, flags: int) -> None:
    if flags & elf.SHF_ALLOC and flags & elf.SHF_WRITE and flags & elf.SHF_EXECINSTR:
        what = f"output section {printable(name)} would be both writable and executable"
        hint = "put code and writable data into different sections; code that changes itself can call mprotect"
        raise LinkError(Diagnostic(place(objects, row), what, hint))


def _in_link_order(link: Ints, members: Ints, bounds: Ints) -> Ints:
    """Sort SHF_LINK_ORDER sections as the sections that they describe are sorted."""
    slots = where(link[members] != NONE)
    if len(slots):
        slot_of_section = np.zeros(len(link), np.int64)
        slot_of_section[members] = np.arange(len(members))
        output = bounds.searchsorted(slots, side="right")
        members[slots] = members[slots[np.lexsort((slot_of_section[link[members[slots]]], output))]]
    return members

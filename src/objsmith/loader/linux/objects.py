"""See an ELF object as a `Part`. `elf.tables` reads and checks it; whatever is unusual is left to the linker."""

from functools import cache
from itertools import accumulate, compress, pairwise, starmap

import numpy as np

from objsmith.columns.arrays import Column, Ints, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.remember import kept_with_source
from objsmith.elf import constants as elf
from objsmith.elf.headers import headers_of_file
from objsmith.elf.identify import kind_of
from objsmith.elf.objectfile import COMMON
from objsmith.elf.outline import Counts, Outline, SymbolOutline
from objsmith.elf.tables import Tables
from objsmith.frozen import Frozen
from objsmith.loader.elf_attributes import IS_HIDDEN, PLAIN_INFOS, REGION_OF_FLAGS, SECTION_FLAGS, TYPE_OF_INFO
from objsmith.loader.machines import Machine
from objsmith.loader.part import CODE, CONSTANTS, NotPlain, Part, Placement, strings_at

_MAX_ALIGNMENT, _MAX_SIZE = 1 << 24, 1 << 40
_PLAIN_TYPES = frozenset({elf.SHT_PROGBITS, elf.SHT_NOBITS})
_SPECIAL_NAMES = (b".data.rel.ro", b".init", b".fini", b".ctors", b".dtors", b".preinit_array", b".gnu.linkonce")
_LOCAL_INFOS = bytes(range(1 << 4))
_FRAGMENT_ALIGNMENT = 16
_LAST = 1 << 16  # the rank of constructors that have no priority

_WORD, _SIGNED, _WORD_SIZE = np.dtype("<u4"), np.dtype(np.int64), np.array(4)


class _SectionPlan(Frozen):
    """What the outline of an object's sections means to the placer."""

    loaded: list[tuple[int, int, int, int]]  # each one's number, type, region and alignment
    names: int  # the string table of the sections
    symbol_names: int


class _RelocationPlan(Frozen):
    """Which of an object's relocations the placer applies: those that patch a section that is loaded."""

    rows: Ints | None  # None for all
    section: Ints  # by each of those
    share_of_section: dict[int, slice]


class _SymbolPlan(Frozen):
    """What the outline of an object's symbols means to the placer. Lists hold symbols' numbers."""

    types: bytes
    first_global: int
    undefined: list[tuple[int, bool]]  # each with whether it is weak
    hidden: list[int]
    commons: list[int]


def is_object(head: bytes) -> bool:
    """Tell a relocatable object from its first bytes."""
    return kind_of(head)[0] == elf.ET_REL


def view(label: str, file: memoryview, machine: Machine) -> Part | None:
    """Return the view of a plain object for a machine, or None. A damaged one raises `FormatError`."""
    if kind_of(file) != (elf.ET_REL, machine.target.machine):
        return None
    tables, part = Tables(headers_of_file(as_bytes(file), label)), Part(label)
    part.file, part.section_table = file, (tables.headers.table_offsets[0], len(tables.headers.size))
    try:
        plan = _plan_sections(tables.headers.outline, tables)
        frames = _add_sections(part, tables, plan, machine)
        _add_symbols(part, tables, tables.headers.contents(plan.symbol_names).tobytes())
    except NotPlain:
        return None
    if len(tables.roles.patched):
        _add_relocations(part, tables, frames, machine)
    return part


def add_import(part: Part, symbol: int, name: bytes, is_weak: bool) -> None:
    """Add an undefined symbol, unless only a link can define it."""
    if name.startswith((b"__start_", b"__stop_")) or name in _linker_defined():
        raise NotPlain
    part.imports.append((symbol, name, is_weak, False))


@kept_with_source
def _plan_sections(outline: Outline, tables: Tables) -> _SectionPlan:
    """Of `tables`, this reads only the roles, which follow from the outline."""
    roles, loaded = tables.roles, []
    columns = outline.records["type"], outline.records["flags"], outline.records["addralign"]
    for number, kind, flags, alignment in zip(roles.contents.tolist(), *(c[roles.contents].tolist() for c in columns)):  # noqa: B905
        if (region := REGION_OF_FLAGS.get(flags & SECTION_FLAGS)) is not None and alignment <= _MAX_ALIGNMENT:
            loaded.append((number, kind, region, alignment or 1))
        elif flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR):  # a note with the latter asks for an executable stack
            raise NotPlain
    # gdb could not read compact relocations.
    if not len(roles.symbol_tables) or len(outline.crel_rows):
        raise NotPlain
    return _SectionPlan(loaded, outline.names_row.item(), roles.symbol_strings.item())


def _add_sections(part: Part, tables: Tables, plan: _SectionPlan, machine: Machine) -> Placement | None:
    """Return the section with the unwind records, if there is one."""
    headers, file, frames = tables.headers, part.file, None
    starts, sizes, name_offsets = headers.position.tolist(), headers.size.tolist(), headers.records["name"].tolist()
    names = headers.contents(plan.names).tobytes()
    part.section_count = len(sizes)
    for number, kind, region, alignment in plan.loaded:
        start, size, name = starts[number], sizes[number], name_offsets[number]
        if not 0 <= size < _MAX_SIZE:
            raise NotPlain
        section = number, region, alignment, size, b"" if kind == elf.SHT_NOBITS else file[start : start + size]
        if not frames and names.startswith(b".eh_frame\0", name):
            part.sections.append(frames := section)
        elif kind in _PLAIN_TYPES and not names.startswith(_SPECIAL_NAMES, name):
            part.sections.append(section)
        else:
            _add_special(part, names[name : names.index(0, name)], kind, section, machine)
    return frames


def _add_special(part: Part, name: bytes, kind: int, section: Placement, machine: Machine) -> None:
    """Add a section whose name or type has a meaning."""
    number, region, alignment, size, contents = section
    calls = []
    if kind in (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY):
        priority = name[1:].partition(b".")[2]
        if priority and not (priority.isdigit() and len(priority) < 20):
            raise NotPlain
        calls += [(min(int(priority), _LAST - 1) if priority else _LAST, number, size)] if size else []
        part.sections.append((number, CONSTANTS, alignment, size, contents))
    elif name.startswith(b".data.rel.ro") and region != CODE:  # only relocation writes to it
        part.sections.append((number, CONSTANTS, alignment, size, contents))
    elif name in (b".init", b".fini") and region == CODE and alignment <= _FRAGMENT_ALIGNMENT:
        # This is the middle of a function, to which C's start files would give a start and an end.
        nop = machine.target.nop
        enter = machine.enter + nop * ((_FRAGMENT_ALIGNMENT - len(machine.enter)) // len(nop))
        calls.append((-1, part.add_section(CODE, _FRAGMENT_ALIGNMENT, len(enter), enter), 0))
        part.sections.append((number, CODE, 0, size, contents))
        part.add_section(CODE, 0, len(machine.leave), machine.leave)
    elif name.startswith(_SPECIAL_NAMES) or kind == elf.SHT_PREINIT_ARRAY:
        raise NotPlain
    else:
        part.sections.append(section)
    if kind == elf.SHT_FINI_ARRAY or name == b".fini":
        part.destructors = [*part.destructors, *calls]
    else:
        part.constructors = [*part.constructors, *calls]


@kept_with_source
def _plan_symbols(outline: SymbolOutline, _: None) -> _SymbolPlan:
    infos, is_hidden = outline.info.tobytes(), outline.other.tobytes().translate(IS_HIDDEN)
    first_global = len(infos) - len(infos.lstrip(_LOCAL_INFOS))
    undefined = [(row, infos[row] >> 4 == elf.STB_WEAK) for row in where(outline.section == 0).tolist() if row]
    commons = outline.commons.tolist()
    if (
        infos.translate(None, PLAIN_INFOS)
        or len(outline.extended)
        or any(outline.section[row] != COMMON for row in commons)
    ):
        raise NotPlain
    if any(row < first_global or (is_weak and is_hidden[row]) for row, is_weak in undefined):
        raise NotPlain
    hidden = [*compress(range(first_global, len(infos)), is_hidden[first_global:])] if 1 in is_hidden else []
    return _SymbolPlan(infos.translate(TYPE_OF_INFO), first_global, undefined, hidden, commons)


def _add_symbols(part: Part, tables: Tables, strings: bytes) -> None:
    plan, symbols = _plan_symbols(tables.symbol_outline, None), tables.symbols
    first = plan.first_global
    names = strings_at(strings, symbols["name"][first:])
    part.definitions = definitions = dict(zip(names, range(first, len(symbols))))  # noqa: B905
    if len(definitions) != len(names) or b"@" in strings or b"_init" in definitions or b"_fini" in definitions:
        raise NotPlain
    part.symbol_section, part.symbol_value = tables.symbol_section, symbols["value"].astype(_SIGNED)
    part.symbol_size, part.symbol_type = symbols["size"], plan.types
    for row, is_weak in plan.undefined:
        add_import(part, row, name := names[row - first], is_weak)
        del definitions[name]
    if plan.hidden:
        part.hidden = [names[row - first] for row in plan.hidden]
    if plan.commons:
        # A common symbol's value is its alignment.
        shapes = [(max(alignment, 1), size) for alignment, size in symbols[["value", "size"]][plan.commons].tolist()]
        if any(alignment > _MAX_ALIGNMENT or size >= _MAX_SIZE for alignment, size in shapes):
            raise NotPlain
        part.add_commons(plan.commons, shapes)


@kept_with_source
def _plan_relocations(counts: Counts, tables: Tables) -> _RelocationPlan:
    """Of `tables`, this reads only the outline and the roles, for which `counts` were made."""
    patched = tables.roles.patched
    is_used = tables.headers.outline.records["flags"][patched] & elf.SHF_ALLOC != 0
    rows = None if np.count_nonzero(is_used) == len(patched) else where(is_used.repeat(counts.relocations))
    used = counts.relocations * is_used
    shares = starmap(slice, pairwise(accumulate(used.tolist(), initial=0)))
    return _RelocationPlan(rows, patched.repeat(used), dict(zip(patched.tolist(), shares, strict=True)))


def _add_relocations(part: Part, tables: Tables, frames: Placement | None, machine: Machine) -> None:
    plan = _plan_relocations(tables.counts, tables)
    offset, types, symbol, addend = tables.relocations(machine.target.field_sizes)
    if (rows := plan.rows) is not None:
        offset, types, symbol, addend = offset[rows], types[rows], symbol[rows], addend[rows]
    offset = offset.astype(_SIGNED)
    part.relocations = plan.section, offset, types, symbol, addend
    if frames and (share := plan.share_of_section.get(frames[0])):
        part.unwind = function_rows(frames[-1], offset[share]) + share.start


def function_rows(frames: bytes | memoryview, offsets: Column) -> Ints:
    """Return which of the relocations of `.eh_frame` give an FDE its function.

    That field follows the FDE's distance from its CIE. Any other, such as the pointer to an exception table, follows
    a byte that gives its length or encoding, and that would make the distance many megabytes.
    """
    if len(frames) < _WORD.itemsize:
        return offsets[:0]
    word_before = np.ndarray((len(frames) - 3,), _WORD, frames, 0, (1,))[offsets - _WORD_SIZE]
    rows: Ints = (word_before <= offsets).nonzero()[0]
    return rows


@cache
def _linker_defined() -> frozenset[bytes]:
    """Return the names that only a link can give a meaning, such as `_end`."""
    from objsmith.linker.model.options import LinkOptions
    from objsmith.linker.symbols.linker_defined import builtins

    return frozenset(builtins((), LinkOptions(), is_dynamic=True)) - {b"__dso_handle", b"_GLOBAL_OFFSET_TABLE_"}

"""See a COFF object as a `Part`. `coff.read` reads and checks it; whatever is unusual is left to `joined`."""

from itertools import accumulate

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.groups import UNLOADED, UNWIND_TABLE
from objsmith.coff.identify import is_object
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.outline import Outline, SymbolOutline
from objsmith.coff.read import Tables
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.coff.tables import UNDEFINED, addends_at
from objsmith.columns.arrays import Column, Ints, mask_of, where
from objsmith.columns.remember import kept_with_source
from objsmith.elf.constants import STT_FUNC, STT_OBJECT
from objsmith.frozen import Frozen
from objsmith.loader.part import CODE, CONSTANTS, DATA, CannotPlace, NotPlain, Part, strings_at

_PROTECTION = coff.IMAGE_SCN_MEM_EXECUTE | coff.IMAGE_SCN_MEM_WRITE
_REGION_OF_FLAGS = {coff.IMAGE_SCN_MEM_EXECUTE: CODE, 0: CONSTANTS, coff.IMAGE_SCN_MEM_WRITE: DATA}
_CALLED = (b".CRT$X", b".ctors", b".dtors")
_USUAL_NAMES = frozenset(b".text .data .bss .rdata .xdata .pdata".split())
_TYPE_OF_REGION = (STT_FUNC, STT_OBJECT, STT_OBJECT)
_EXPORT = (b"/export:", b"-export:")
# Constants and pointers that compilers make up, and name only so that a linker can merge them.
_MADE_UP = (b".refptr.", b".weak.", b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"??_C@")
_ENTRY_SIZE, _SHORT_NAME, _SIGNED = np.array(RUNTIME_FUNCTION.itemsize), np.dtype("S8"), np.dtype(np.int64)


class _SectionPlan(Frozen):
    """What the outline of an object's sections means to the placer, for which they count from 1."""

    numbers: Ints
    # Each one's number, name among `Tables.section_names`, flags and alignment; and if it is usual, its region.
    sections: list[tuple[int, int, int, int, int | None]]
    has_comdats: bool


class _SymbolPlan(Frozen):
    """What the outline of an object's symbols means to the placer."""

    section: Ints
    types: bytes
    globals: Ints  # their rows
    global_list: list[int]
    global_records: Ints
    undefined: list[int]  # places among the globals


def view(label: str, file: memoryview) -> Part | None:
    """Return the view of a plain object, or None. A damaged one raises `FormatError`."""
    if not is_object(file[:8].tobytes()):
        return None
    tables, part = Tables([(label, file)]), Part(label)
    plan = _plan_sections(tables.outline, None)
    try:
        _add_symbols(part, tables)
        unloaded, unwind_tables = _add_sections(part, tables, plan, file)
    except NotPlain:
        return None
    if plan.has_comdats:
        part.hidden = [*part.hidden, *made_up_names(part)]
    if len(tables.relocations[0]):
        _add_relocations(part, tables, plan, unloaded, unwind_tables)
    return part


def add_section(part: Part, number: int, name: bytes, flags: int, alignment: int, size: int, data: memoryview) -> int:
    """Add a section that belongs in memory, and return the type of the symbols in it."""
    region = _REGION_OF_FLAGS.get(flags & _PROTECTION)
    if region is None:
        what = f"section {name.decode(errors='replace')} is both writable and executable"
        raise CannotPlace.because(part.label, what, "keep code and variables in separate sections")
    if name.startswith(b".tls"):
        raise no_thread_locals(part.label)
    if size and name.startswith(_CALLED):
        # The name says when they are called, destructors too.
        part.constructors = [*part.constructors, (name, number, size)]
    part.sections.append((number, region, alignment, size, data))
    return _TYPE_OF_REGION[region]


def no_thread_locals(label: str) -> CannotPlace:
    """Return the error for a module with thread-local variables."""
    what = "it has thread-local variables, which Windows gives only to programs and DLLs"
    return CannotPlace.because(label, what, 'call TlsAlloc, or link() it with kind="shared" and open the DLL')


def add_import(part: Part, symbol: int, name: bytes, is_weak: bool) -> None:
    """Add an undefined symbol."""
    part.imports.append((symbol, name.removeprefix(SLOT_PREFIX), is_weak, name.startswith(SLOT_PREFIX)))


def add_strong_import(part: Part, symbol: int, name: bytes, is_weak: bool) -> None:
    """Add an undefined symbol, unless it is weak: what may refer to a missing one is checked in `joined`."""
    if is_weak:
        raise NotPlain
    add_import(part, symbol, name, is_weak)


def made_up_names(part: Part) -> list[bytes]:
    """Return the global names that nobody wrote, and that the module does not offer."""
    return [name for name in part.definitions if name.startswith(_MADE_UP)]


def function_rows(_table: object, offsets: Column) -> Ints:
    """Return which of the relocations of `.pdata` start an entry."""
    rows: Ints = np.logical_not(offsets % _ENTRY_SIZE).nonzero()[0]
    return rows


@kept_with_source
def _plan_sections(outline: Outline, _: None) -> _SectionPlan:
    sections = []
    columns = outline.name.tolist(), outline.flags.tolist(), outline.align.tolist()
    for number, (name, flags, alignment) in enumerate(zip(*columns, strict=True), 1):
        is_usual = name < len(outline.short_names) and outline.short_names[name] in _USUAL_NAMES
        region = _REGION_OF_FLAGS.get(flags & (_PROTECTION | coff.FOR_LINKER_ONLY)) if is_usual else None
        sections.append((number, name, flags, alignment, region))
    has_comdats = bool(np.count_nonzero(outline.flags & coff.IMAGE_SCN_LNK_COMDAT))
    return _SectionPlan(np.arange(1, len(sections) + 1), sections, has_comdats)


def _add_sections(part: Part, tables: Tables, plan: _SectionPlan, file: memoryview) -> tuple[list[int], list[int]]:
    """Return the rows of the sections that are not loaded, and of those with the unwind table."""
    names, unloaded, unwind_tables = tables.section_names, [], []
    part.section_count = len(plan.sections) + 1
    columns = tables.start.tolist(), tables.stored.tolist(), tables.size.tolist()
    for (number, index, flags, alignment, region), start, stored, size in zip(plan.sections, *columns):  # noqa: B905
        name, contents = names[index], file[start : start + stored]
        if region is not None:
            part.sections.append((number, region, alignment, size, contents))
        elif flags & coff.FOR_LINKER_ONLY or name.startswith(UNLOADED):
            _read_directives(part, name, contents)
            unloaded.append(number - 1)
            continue
        elif b"$" in name and not flags & coff.IMAGE_SCN_LNK_COMDAT and not name.startswith(_CALLED):
            raise NotPlain  # its place depends on the other sections of its group
        else:
            add_section(part, number, name, flags, alignment, size, contents)
        if name.startswith(UNWIND_TABLE):
            unwind_tables.append(number - 1)
    return unloaded, unwind_tables


def _read_directives(part: Part, name: bytes, contents: memoryview) -> None:
    if name == coff.HIDDEN_SECTION:
        part.hidden = [*part.hidden, *contents.tobytes().split(b"\0")]
    elif name == b".drectve" and not all(word.startswith(_EXPORT) for word in contents.tobytes().lower().split()):
        raise NotPlain


@kept_with_source
def _plan_symbols(outline: SymbolOutline, sections: Outline) -> _SymbolPlan:
    """Of `sections`, this reads only the flags, which are part of the symbols' outline too."""
    if coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL in outline.storage_class.tobytes():
        raise NotPlain
    section, rows = np.maximum(outline.section + 1, 0), where(outline.is_external)
    is_code = np.append(False, sections.flags & coff.IMAGE_SCN_MEM_EXECUTE != 0)
    types = np.where(is_code, STT_FUNC, STT_OBJECT).astype(np.uint8).take(section).tobytes()
    undefined = where(outline.section[rows] == UNDEFINED).tolist()
    return _SymbolPlan(section, types, rows, rows.tolist(), outline.record[rows], undefined)


def _add_symbols(part: Part, tables: Tables) -> None:
    plan, records = _plan_symbols(tables.symbol_outline, tables.outline), tables.records
    names = records["name"][plan.global_records].view(_SHORT_NAME).tolist()
    if 0 in b"".join(names):  # some are in the string table, or have other bytes after their NUL
        offsets, table = tables.name_offsets[plan.globals], tables.strings
        own = np.arange(len(table), len(table) + 9 * len(names), 9)
        names = strings_at(table + np.array(names, "S9").tobytes(), np.where(offsets, offsets, own))
    part.definitions = definitions = dict(zip(names, plan.global_list))  # noqa: B905
    if len(definitions) != len(names):
        raise NotPlain
    part.symbol_section, part.symbol_type = plan.section, plan.types
    part.symbol_value = values = records["value"][tables.symbol_outline.record].astype(_SIGNED)
    for index in plan.undefined:
        if values.item(row := plan.global_list[index]):  # a common symbol
            raise NotPlain
        add_import(part, row, names[index], False)
        del definitions[names[index]]


def _add_relocations(part: Part, tables: Tables, plan: _SectionPlan, unloaded: list[int], unwind: list[int]) -> None:
    (offset, symbol, types), counts = tables.relocations, tables.relocation_counts
    if unloaded and np.count_nonzero(counts[unloaded]):
        is_loaded = ~mask_of(np.array(unloaded), len(counts))
        rows, counts = where(is_loaded.repeat(counts)), counts * is_loaded
        offset, symbol, types = offset[rows], symbol[rows], types[rows]
    fields = tables.start.repeat(counts)
    fields += offset
    part.relocations = plan.numbers.repeat(counts), offset, types, symbol, addends_at(tables.data, fields, types)
    if unwind:
        bounds = [0, *accumulate(counts.tolist())]
        found = [function_rows(None, offset[bounds[row] : bounds[row + 1]]) + bounds[row] for row in unwind]
        part.unwind = found[0] if len(found) == 1 else np.concatenate(found)

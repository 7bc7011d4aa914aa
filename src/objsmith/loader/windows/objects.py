"""See a COFF object as a `Part`.

This takes views of the tables where they lie, and explains nothing. Whatever is unusual or damaged is left to
`joined`, where the linker's reader checks all of it and says what is wrong.
"""

import struct

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.groups import UNLOADED, UNWIND_TABLE
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.records import RELOCATION, RUNTIME_FUNCTION, SYMBOL
from objsmith.coff.tables import FIELD_SIZE
from objsmith.columns.arrays import Column, Ints
from objsmith.elf.constants import STT_FUNC, STT_OBJECT
from objsmith.loader.part import CODE, CONSTANTS, DATA, CannotPlace, Part, Relocations
from objsmith.targets.windows_x86_64.relocations import STORED_BIAS

# The fields that are used: the machine, the sections, where the symbols are, the symbols, the optional header's size.
_FILE_HEADER = struct.Struct("<HH4xIIH2x")
_SECTION_HEADER = struct.Struct("<8s8xIII4xH2xI")  # name, size, where the contents and relocations are, count, flags
_SYMBOL_SIZE, _RELOCATION_SIZE = SYMBOL.itemsize, RELOCATION.itemsize
_STORAGE_CLASS = 16  # its offset in a symbol
_EXTERNAL = np.array(coff.IMAGE_SYM_CLASS_EXTERNAL, np.uint8)
_ALIGNMENTS = (16, *(1 << power for power in range(14)))
_NOT_LOADED = coff.IMAGE_SCN_LNK_REMOVE | coff.IMAGE_SCN_LNK_INFO
_PROTECTION = coff.IMAGE_SCN_MEM_EXECUTE | coff.IMAGE_SCN_MEM_WRITE
_REGION_OF_FLAGS = {coff.IMAGE_SCN_MEM_EXECUTE: CODE, 0: CONSTANTS, coff.IMAGE_SCN_MEM_WRITE: DATA}
_CALLED = (b".CRT$X", b".ctors", b".dtors")
_SPECIAL_NAMES = (*_CALLED, b".tls")
_EXPORT = (b"/export:", b"-export:")
# Constants and pointers that compilers make up, and name only so that a linker can merge them.
_MADE_UP = (b".refptr.", b".weak.", b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"??_C@")
# By relocation type: how far to shift 8 bytes to leave only the field, and what the field holds beyond the addend.
_FIELD_FORMS = np.array([64 - 8 * FIELD_SIZE, STORED_BIAS])


class _NotPlain(Exception):
    """The object needs the linker."""


def view(label: str, file: memoryview) -> Part | None:
    """Return the view of a plain object, or None."""
    try:
        return _view(Part(label, file))
    except (_NotPlain, struct.error, LookupError, ValueError):
        return None


def add_section(part: Part, number: int, name: bytes, flags: int, alignment: int, size: int, data: memoryview) -> int:
    """Add a section that belongs in memory, and return the type of the symbols in it."""
    region = _REGION_OF_FLAGS.get(flags & _PROTECTION)
    if region is None:
        what = f"section {name.decode(errors='replace')} is both writable and executable"
        raise CannotPlace.because(part.label, what, "keep code and variables in separate sections")
    if name.startswith(_SPECIAL_NAMES):
        if not name.startswith(_CALLED):
            raise no_thread_locals(part.label)
        part.constructors += [(name, number, size)] if size else []
    part.sections.append((number, region, alignment, size, data))
    return STT_FUNC if region == CODE else STT_OBJECT


def no_thread_locals(label: str) -> CannotPlace:
    """Return the error for a module with thread-local variables."""
    what = "it has thread-local variables, which Windows gives only to programs and DLLs"
    return CannotPlace.because(label, what, 'call TlsAlloc, or link() it with kind="shared" and open the DLL')


def add_import(part: Part, symbol: int, name: bytes, *, is_weak: bool) -> None:
    """Add an undefined symbol."""
    part.imports.append((symbol, name.removeprefix(SLOT_PREFIX), is_weak, name.startswith(SLOT_PREFIX)))


def made_up_names(part: Part) -> list[bytes]:
    """Return the global names that nobody wrote, and that the module does not offer."""
    return [name for name in part.definitions if name.startswith(_MADE_UP)]


def function_rows(is_in_table: Column, offsets: Column) -> Ints:
    """Return the relocation that starts each entry of `.pdata`, given flags for the relocations of those sections."""
    rows: Ints = (is_in_table & (offsets % RUNTIME_FUNCTION.itemsize == 0)).nonzero()[0]
    return rows


def _view(part: Part) -> Part:
    file = part.file
    machine, count, symbols_at, symbol_count, optional_size = _FILE_HEADER.unpack_from(file)
    strings_at = symbols_at + symbol_count * _SYMBOL_SIZE
    if machine != coff.IMAGE_FILE_MACHINE_AMD64 or optional_size or not symbols_at or strings_at + 4 > len(file):
        raise _NotPlain
    strings = file[strings_at:].tobytes()
    part.section_count = count + 1  # they count from 1
    symbol_types = bytearray([STT_OBJECT]) * (count + 2)
    patched, counts, tables, hidden = [], [], [], []
    stored = all_flags = 0
    headers = _SECTION_HEADER.iter_unpack(file[_FILE_HEADER.size : _FILE_HEADER.size + count * _SECTION_HEADER.size])
    for number, (name, size, offset, relocations_at, relocation_count, flags) in enumerate(headers, 1):
        name = name.rstrip(b"\0")
        if name.startswith(b"/"):
            name = strings[int(name[1:]) : strings.index(0, int(name[1:]))]
        is_stored = offset and not flags & coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA
        contents = file[offset : offset + size if is_stored else 0]
        stored += len(contents)
        all_flags |= flags
        if is_stored and len(contents) != size:
            raise _NotPlain
        if flags & _NOT_LOADED or name.startswith(UNLOADED):
            if name == b".objsmith.hidden":
                hidden += contents.tobytes().split(b"\0")
            elif name == b".drectve" and not all(word.startswith(_EXPORT) for word in bytes(contents).lower().split()):
                raise _NotPlain
            continue
        if b"$" in name and not flags & coff.IMAGE_SCN_LNK_COMDAT and not name.startswith(_CALLED):
            raise _NotPlain  # its place depends on the other sections of its group
        alignment = _ALIGNMENTS[flags >> coff.ALIGN_SHIFT & 0xF]
        symbol_types[number] = add_section(part, number, name, flags, alignment, size, contents)
        if relocation_count:
            if flags & coff.IMAGE_SCN_LNK_NRELOC_OVFL:
                relocation_count = struct.unpack_from("<I", file, relocations_at)[0] - 1
                relocations_at += _RELOCATION_SIZE
            tables.append(file[relocations_at : relocations_at + relocation_count * _RELOCATION_SIZE])
            stored += relocation_count * _RELOCATION_SIZE
            patched.append((number, offset, name.startswith(UNWIND_TABLE)))
            counts.append(relocation_count)
    if stored > len(file) or _FILE_HEADER.size + count * _SECTION_HEADER.size > len(file):
        raise _NotPlain

    _add_symbols(part, file[symbols_at:strings_at].tobytes(), strings)
    part.symbol_type = np.frombuffer(symbol_types, np.uint8).take(part.symbol_section, mode="clip").tobytes()
    part.hidden = hidden + made_up_names(part) if all_flags & coff.IMAGE_SCN_LNK_COMDAT else hidden
    if tables:
        records = np.frombuffer(b"".join(tables), RELOCATION)
        offsets, types = records["offset"], records["type"]
        section, start, is_in_table = np.array(patched).T.repeat(counts, 1)
        unused, bias = _FIELD_FORMS.take(types, 1)
        addends = np.ndarray((len(file) - 7,), "<i8", file, 0, (1,))[start + offsets] << unused >> unused
        part.relocations = Relocations(section, offsets, types, records["symbol"], addends - bias)
        part.unwind = function_rows(is_in_table, offsets)
    return part


def _add_symbols(part: Part, table: bytes, strings: bytes) -> None:
    """Auxiliary records count as symbols here. No relocation names one, and none has a global symbol's class."""
    symbols = np.frombuffer(table, SYMBOL)
    part.symbol_section, part.symbol_value = symbols["section"], symbols["value"]
    if coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL in table[_STORAGE_CLASS::_SYMBOL_SIZE]:
        raise _NotPlain
    rows = (symbols["storage_class"] == _EXTERNAL).nonzero()[0]
    names = [
        field.to_bytes(8, "little").rstrip(b"\0")
        if field & 0xFFFFFFFF
        else strings[field >> 32 : strings.index(0, field >> 32)]
        for field in symbols["name"].take(rows).tolist()
    ]
    row_list, sections = rows.tolist(), part.symbol_section.take(rows).tolist()
    part.definitions = dict(zip(names, row_list))  # noqa: B905
    if len(part.definitions) != len(names) or max(sections, default=0) >= part.section_count:
        raise _NotPlain
    if 0 in sections:
        for row, name, section in zip(row_list, names, sections):  # noqa: B905
            if not section:
                if part.symbol_value.item(row):  # a common symbol
                    raise _NotPlain
                add_import(part, row, name, is_weak=False)
                del part.definitions[name]

"""See a COFF object as a `Part`.

This takes views of the tables where they lie, and explains nothing. Whatever is unusual or damaged is left to
`joined`, where the linker's reader checks all of it and says what is wrong.
"""

import struct
from functools import lru_cache

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.groups import UNLOADED, UNWIND_TABLE
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.records import RELOCATION, RUNTIME_FUNCTION, SYMBOL
from objsmith.coff.tables import FIELD_SIZE
from objsmith.columns.arrays import Column, Ints
from objsmith.elf.constants import STT_FUNC, STT_OBJECT
from objsmith.loader.part import CODE, CONSTANTS, DATA, CannotPlace, NotPlain, Part
from objsmith.targets.windows_x86_64.relocations import STORED_BIAS

# The fields that are used: the machine, the sections, where the symbols are, the symbols, the optional header's size.
_FILE_HEADER = struct.Struct("<HH4xIIH2x")
_SECTION_HEADER = struct.Struct("<8s8xIII4xH2xI")  # name, size, where the contents and relocations are, count, flags
_SYMBOL_SIZE, _RELOCATION_SIZE = SYMBOL.itemsize, RELOCATION.itemsize
_STORAGE_CLASS = 16  # its offset in a symbol
_IS_EXTERNAL = bytes(number == coff.IMAGE_SYM_CLASS_EXTERNAL for number in range(256))
_SYMBOL = np.dtype([(name, "S8" if name == "name" else SYMBOL[name]) for name in SYMBOL.names or ()])
_WORD, _NAME_HALF = np.dtype("<i8"), np.dtype("<u4")
_ALIGNMENTS = (16, *(1 << power for power in range(14)))
_NOT_LOADED = coff.IMAGE_SCN_LNK_REMOVE | coff.IMAGE_SCN_LNK_INFO
_PROTECTION = coff.IMAGE_SCN_MEM_EXECUTE | coff.IMAGE_SCN_MEM_WRITE
_REGION_OF_FLAGS = {coff.IMAGE_SCN_MEM_EXECUTE: CODE, 0: CONSTANTS, coff.IMAGE_SCN_MEM_WRITE: DATA}
_CALLED = (b".CRT$X", b".ctors", b".dtors")
_USUAL_NAMES = frozenset(name.ljust(coff.NAME_SIZE, b"\0") for name in b".text .data .bss .rdata .xdata .pdata".split())
_TYPE_OF_REGION = (STT_FUNC, STT_OBJECT, STT_OBJECT)
_FIELDS_OF_ENTRY = 3  # in .pdata
_ZEROS, _NOTHING = coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA, memoryview(b"")
_EXPORT = (b"/export:", b"-export:")
# Constants and pointers that compilers make up, and name only so that a linker can merge them.
_MADE_UP = (b".refptr.", b".weak.", b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"??_C@")
# By relocation type: how far to shift 8 bytes to leave only the field, and what the field holds beyond the addend.
_UNUSED_BITS, _STORED_BIAS = 64 - 8 * FIELD_SIZE, np.array(STORED_BIAS)


def view(label: str, file: memoryview) -> Part | None:
    """Return the view of a plain object, or None."""
    try:
        return _view(Part(label), file)
    except (NotPlain, struct.error, LookupError, ValueError):
        return None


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
    rows: Ints = (offsets % RUNTIME_FUNCTION.itemsize == 0).nonzero()[0]
    return rows


def _view(part: Part, file: memoryview) -> Part:
    machine, count, symbols_at, symbol_count, optional_size = _FILE_HEADER.unpack_from(file)
    headers_end, strings_at = _FILE_HEADER.size + count * _SECTION_HEADER.size, symbols_at + symbol_count * _SYMBOL_SIZE
    if (
        machine != coff.IMAGE_FILE_MACHINE_AMD64
        or optional_size
        or not headers_end <= symbols_at <= strings_at < len(file)
    ):
        raise NotPlain
    strings = file[strings_at:].tobytes()
    part.section_count = count + 1  # they count from 1
    type_of_section = [STT_OBJECT] * (count + 2)
    patched, starts, counts, tables = [], [], [], []
    unwind: list[Ints] = []
    stored = all_flags = first = 0
    headers = _SECTION_HEADER.iter_unpack(file[_FILE_HEADER.size : headers_end])
    for number, (name, size, offset, relocations_at, relocation_count, flags) in enumerate(headers, 1):
        contents = file[offset : offset + size] if offset and not flags & _ZEROS else _NOTHING
        if len(contents) != size and contents is not _NOTHING:
            raise NotPlain
        stored += len(contents)
        all_flags |= flags
        if name in _USUAL_NAMES and (usual := _shape(flags)):
            region, alignment = usual
            part.sections.append((number, region, alignment, size, contents))
            type_of_section[number] = _TYPE_OF_REGION[region]
        else:
            name = name.rstrip(b"\0")
            if name.startswith(b"/"):
                name = strings[int(name[1:]) : strings.index(0, int(name[1:]))]
            if flags & _NOT_LOADED or name.startswith(UNLOADED):
                _read_directives(part, name, contents)
                continue
            if b"$" in name and not flags & coff.IMAGE_SCN_LNK_COMDAT and not name.startswith(_CALLED):
                raise NotPlain  # its place depends on the other sections of its group
            alignment = _ALIGNMENTS[flags >> coff.ALIGN_SHIFT & 0xF]
            type_of_section[number] = add_section(part, number, name, flags, alignment, size, contents)
        if relocation_count:
            if flags & coff.IMAGE_SCN_LNK_NRELOC_OVFL:
                relocation_count = struct.unpack_from("<I", file, relocations_at)[0] - 1
                relocations_at += _RELOCATION_SIZE
            if name.startswith(UNWIND_TABLE):
                unwind.append(np.arange(first, first + relocation_count, _FIELDS_OF_ENTRY))
            tables.append(file[relocations_at : relocations_at + relocation_count * _RELOCATION_SIZE])
            patched.append(number)
            starts.append(offset)
            counts.append(relocation_count)
            first += relocation_count
    if stored + first * _RELOCATION_SIZE > len(file):
        raise NotPlain

    _add_symbols(part, file[symbols_at:strings_at].tobytes(), strings)
    part.symbol_type = np.frombuffer(bytes(type_of_section), np.uint8).take(part.symbol_section, mode="clip").tobytes()
    if all_flags & coff.IMAGE_SCN_LNK_COMDAT:
        part.hidden = [*part.hidden, *made_up_names(part)]
    if tables:
        records = np.frombuffer(b"".join(tables), RELOCATION)
        offsets, types = records["offset"].astype(np.int64), records["type"].astype(np.intp)
        fields = np.array(starts).repeat(counts)
        fields += offsets
        addends = np.ndarray((len(file) - 7,), _WORD, file, 0, (1,))[fields]
        unused = _UNUSED_BITS.take(types)
        addends <<= unused
        addends >>= unused
        addends -= _STORED_BIAS.take(types)
        part.relocations = np.array(patched).repeat(counts), offsets, types, records["symbol"], addends
        if unwind:
            # Compilers list the three relocations of each entry in order.
            part.unwind = unwind[0] if len(unwind) == 1 else np.concatenate(unwind)
            if np.count_nonzero(offsets.take(part.unwind) % RUNTIME_FUNCTION.itemsize):
                raise NotPlain
    return part


@lru_cache(maxsize=256)
def _shape(flags: int) -> tuple[int, int] | None:
    """Return the region and alignment of a section with a usual name, if its flags are usual too."""
    region = _REGION_OF_FLAGS.get(flags & (_PROTECTION | _NOT_LOADED))
    return None if region is None else (region, _ALIGNMENTS[flags >> coff.ALIGN_SHIFT & 0xF])


def _read_directives(part: Part, name: bytes, contents: memoryview) -> None:
    if name == b".objsmith.hidden":
        part.hidden = [*part.hidden, *contents.tobytes().split(b"\0")]
    elif name == b".drectve" and not all(word.startswith(_EXPORT) for word in contents.tobytes().lower().split()):
        raise NotPlain


def _add_symbols(part: Part, table: bytes, strings: bytes) -> None:
    """Auxiliary records count as symbols here. No relocation names one, and none has a global symbol's class."""
    classes = table[_STORAGE_CLASS::_SYMBOL_SIZE]
    if coff.IMAGE_SYM_CLASS_WEAK_EXTERNAL in classes:
        raise NotPlain
    symbols = np.frombuffer(table, _SYMBOL)
    part.symbol_section, part.symbol_value = symbols["section"], symbols["value"]
    rows = np.frombuffer(classes.translate(_IS_EXTERNAL), np.bool_).nonzero()[0]
    names = symbols["name"][rows].tolist()
    if 0 in b"".join(names):  # a long name is four zeros and then its offset in the string table
        starts = symbols["name"][rows].view(_NAME_HALF)[1::2].tolist()
        names = [
            name if name[0] else strings[at : strings.index(0, at)] for name, at in zip(names, starts, strict=True)
        ]
    row_list, sections = rows.tolist(), part.symbol_section[rows].tolist()
    part.definitions = dict(zip(names, row_list))  # noqa: B905
    if len(part.definitions) != len(names) or (sections and max(sections) >= part.section_count):
        raise NotPlain
    index = -1
    for _ in range(sections.count(0)):
        index = sections.index(0, index + 1)
        if part.symbol_value.item(row_list[index]):  # a common symbol
            raise NotPlain
        add_import(part, row_list[index], names[index], False)
        del part.definitions[names[index]]

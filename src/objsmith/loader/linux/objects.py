"""See an ELF object as a `Part`.

This takes views of the tables where they lie, and explains nothing. Whatever is unusual or damaged is left to the
linker, whose reader checks all of it and says what is wrong.
"""

import ctypes
import struct
from functools import cache
from itertools import compress

import numpy as np

from objsmith.columns.arrays import Column, Ints
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA, SYMBOL
from objsmith.loader.machines import Machine
from objsmith.loader.part import CODE, CONSTANTS, NotPlain, Part, Placement
from objsmith.loader.vocabulary import IS_HIDDEN, PLAIN_INFOS, REGION_OF_FLAGS, SECTION_FLAGS, TYPE_OF_INFO

# The fields that are used, of the file header (identity, type, machine, sections) and of a section header.
_FILE_HEADER = struct.Struct("<6s10xHH20xQ10xHHH")
_SECTION_HEADER = struct.Struct("<IIQ8xQQIIQ8x")
_Header = tuple[int, ...]  # name, type, flags, offset, size, link, info, alignment
_IDENTITY = elf.MAGIC + bytes([elf.ELFCLASS64, elf.ELFDATA2LSB])
_RELA_SIZE = RELA.itemsize
_ALLOC, _NOBITS, _RELA, _SYMTAB = elf.SHF_ALLOC, elf.SHT_NOBITS, elf.SHT_RELA, elf.SHT_SYMTAB
_ALIGNMENTS = {0: 1} | {1 << power: 1 << power for power in range(25)}
_MAX_SIZE = 1 << 40

_PLAIN_TYPES = frozenset({elf.SHT_PROGBITS, elf.SHT_NOBITS})
_UNSUPPORTED_TYPES = frozenset({elf.SHT_SYMTAB, elf.SHT_REL, elf.SHT_CREL, elf.SHT_SYMTAB_SHNDX, elf.SHT_DYNSYM})
_SPECIAL_NAMES = (b".data.rel.ro", b".init", b".fini", b".ctors", b".dtors", b".preinit_array", b".gnu.linkonce")
_FRAGMENT_ALIGNMENT = 16
_LAST = 1 << 16  # the rank of constructors that have no priority

_ONE = np.array(1, np.uint16)
# Given a `c_char_p`: the address in it, and the array of strings that is at that address.
_ADDRESS_IN, _STRINGS_IN = struct.Struct("<q").unpack, ctypes.POINTER(ctypes.c_char_p).from_buffer
_WORD = np.dtype("<u4")
_SYMBOL = np.dtype([(name, "<i8" if name == "value" else SYMBOL[name]) for name in SYMBOL.names or ()])


def is_object(head: bytes) -> bool:
    """Tell a relocatable object from its first bytes."""
    return head.startswith(elf.MAGIC) and head[16:18] == elf.ET_REL.to_bytes(2, "little")


def view(label: str, file: memoryview, machine: Machine) -> Part | None:
    """Return the view of a plain object for a machine, or None."""
    try:
        return _view(Part(label), file, machine)
    except (NotPlain, struct.error, LookupError, ValueError, TypeError):
        return None


def add_import(part: Part, symbol: int, name: bytes, is_weak: bool) -> None:
    """Add an undefined symbol, unless only a link can define it."""
    if name.startswith((b"__start_", b"__stop_")) or name in _linker_defined():
        raise NotPlain
    part.imports.append((symbol, name, is_weak, False))


def _view(part: Part, file: memoryview, machine: Machine) -> Part:
    part.file = file
    identity, file_type, own_machine, table, header_size, count, names_index = _FILE_HEADER.unpack_from(file)
    if identity != _IDENTITY or file_type != elf.ET_REL or own_machine != machine.target.machine:
        raise NotPlain
    headers = list(_SECTION_HEADER.iter_unpack(file[table : table + count * header_size]))
    if len(headers) != count:
        raise NotPlain
    _, _, _, offset, size, _, _, _ = headers[names_index]
    names = file[offset : offset + size].tobytes()
    part.section_count = count
    patched, counts = [], []
    tables: list[slice] = []
    frames = symtab = stored = 0
    file_size = len(file)
    for number, (name, kind, flags, offset, size, _, info, alignment) in enumerate(headers):
        if kind != _NOBITS:
            stored += size
            if offset + size > file_size:
                raise NotPlain
        elif size > _MAX_SIZE:
            raise NotPlain
        if flags & _ALLOC:
            contents = b"" if kind == _NOBITS else file[offset : offset + size]
            section = number, REGION_OF_FLAGS[flags & SECTION_FLAGS], _ALIGNMENTS[alignment], size, contents
            if not frames and names.startswith(b".eh_frame\0", name):
                frames, records_of_frames = number, contents
                part.sections.append(section)
            elif kind in _PLAIN_TYPES and not names.startswith(_SPECIAL_NAMES, name):
                part.sections.append(section)
            else:
                _add_special(part, names[name : names.index(0, name)], kind, section, machine)
        elif kind == _RELA:
            if size % _RELA_SIZE:
                raise NotPlain
            if size and headers[info][2] & _ALLOC:
                patched.append(info)
                counts.append(size // _RELA_SIZE)
                # Compilers write these one after another, and then they need no copying to be one table.
                start = tables.pop().start if tables and tables[-1].stop == offset else offset
                tables.append(slice(start, offset + size))
        elif kind == _SYMTAB and not symtab:
            symtab = number
        elif kind in _UNSUPPORTED_TYPES or flags & elf.SHF_EXECINSTR:  # such a note asks for an executable stack
            raise NotPlain
    if stored > file_size or not symtab:
        raise NotPlain
    _add_symbols(part, headers, headers[symtab])
    if tables:
        records = np.frombuffer(
            file[tables[0]] if len(tables) == 1 else b"".join([file[span] for span in tables]), RELA
        )
        offsets, section_of_row = records["offset"], np.array(patched).repeat(counts)
        part.relocations = section_of_row, offsets, records["type"], records["symbol"], records["addend"]
        if frames in patched:
            first = sum(counts[: (index := patched.index(frames))])
            part.unwind = function_rows(records_of_frames, offsets[first : first + counts[index]]) + first
    return part


def _add_special(part: Part, name: bytes, kind: int, section: Placement, machine: Machine) -> None:
    """Add a section whose name or type has a meaning."""
    number, region, alignment, size, contents = section
    calls = []
    if kind in (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY):
        priority = name[1:].partition(b".")[2]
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


def _add_symbols(part: Part, headers: list[_Header], symtab: _Header) -> None:
    _, _, _, offset, size, strtab, first_global, _ = symtab
    symbols = np.frombuffer(part.file[offset : offset + size], _SYMBOL)
    _, _, _, offset, size, _, _, _ = headers[strtab]
    strings = part.file[offset : offset + size].tobytes()
    infos = symbols["info"].tobytes()
    names = _strings_at(strings, symbols["name"][first_global:])
    part.definitions = definitions = dict(zip(names, range(first_global, len(infos))))  # noqa: B905
    if infos.translate(None, PLAIN_INFOS) or len(definitions) != len(names) or b"@" in strings:
        raise NotPlain
    if b"_init" in definitions or b"_fini" in definitions:
        raise NotPlain
    is_hidden = symbols["other"].tobytes()[first_global:].translate(IS_HIDDEN)
    if 1 in is_hidden:
        part.hidden = list(compress(names, is_hidden))
    part.symbol_section = section = symbols["shndx"]
    part.symbol_value, part.symbol_type = symbols["value"], infos.translate(TYPE_OF_INFO)

    commons = []
    # Counted from 1 and unsigned, the undefined, reserved and wrong section numbers all come after the right ones.
    for row in (section - _ONE >= len(headers) - 1).nonzero()[0].tolist():
        index = section.item(row)
        if not index and row >= first_global:
            name, is_weak = names[row - first_global], infos[row] >> 4 == elf.STB_WEAK
            if is_weak and is_hidden[row - first_global]:
                raise NotPlain
            add_import(part, row, name, is_weak)
            del definitions[name]
        elif index == elf.SHN_COMMON:
            commons.append(row)
        elif row and index != elf.SHN_ABS:
            raise NotPlain
    if commons:
        # A common symbol's value is its alignment.
        shapes = zip(symbols["value"][commons].tolist(), symbols["size"][commons].tolist(), strict=True)
        part.add_commons(commons, [(_ALIGNMENTS[alignment], min(size, _MAX_SIZE)) for alignment, size in shapes])


def _strings_at(table: bytes, starts: Column) -> list[bytes]:
    """Return NUL-terminated strings. ctypes reads an array of pointers to them several times as fast as a loop."""
    if 1 in (starts >= len(table)).tobytes():
        raise NotPlain
    # A bytes object is followed by a NUL, so the last string ends even in a damaged table.
    pointers = np.add(starts, _ADDRESS_IN(ctypes.c_char_p(table))[0], dtype=np.int64).tobytes()
    strings: list[bytes] = _STRINGS_IN(ctypes.c_char_p(pointers))[: len(starts)]
    return strings


def function_rows(frames: bytes | memoryview, offsets: Column) -> Ints:
    """Return which of the relocations of `.eh_frame` give an FDE its function.

    That field follows the FDE's distance from its CIE. Any other, such as the pointer to an exception table, follows
    a byte that gives its length or encoding, and that would make the distance many megabytes.
    """
    word_at = np.ndarray((len(frames) - 3,), _WORD, frames, 0, (1,))
    rows: Ints = (word_at[offsets - _WORD.itemsize] <= offsets).nonzero()[0]
    return rows


@cache
def _linker_defined() -> frozenset[bytes]:
    """Return the names that only a link can give a meaning, such as `_end`."""
    from objsmith.linker.model.options import LinkOptions
    from objsmith.linker.symbols.linker_defined import builtins

    return frozenset(builtins((), LinkOptions(), is_dynamic=True)) - {b"__dso_handle", b"_GLOBAL_OFFSET_TABLE_"}

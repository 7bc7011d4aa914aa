"""The shared library whose `.bss` is an arena."""

import struct
from itertools import accumulate

import numpy as np

from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER, SYMBOL, file_header, pack
from objsmith.loader.arena import PAGE
from objsmith.loader.linux import debugger
from objsmith.loader.machines import host_machine

# The library's file is mapped twice, as code at address 0 and as data a page later. The arena follows.
HOOK, DESCRIPTOR, FRAMES, _DYNAMIC, _HASH, _TABLES = 0x200, 0x220, 0x240, 0x280, 0x300, 0x320
ARENA = 2 * PAGE
# A CIE, an FDE that covers no address, and the end of the list. The entries of unloaded code point to that FDE.
_EMPTY_FRAMES = bytes.fromhex(
    "14000000 00000000 017a5200 01781001 1b000000 00000000  10000000 1c000000 00000000 00000000 00000000  00000000"
)
EMPTY_FDE = FRAMES + 24


def arena_library(table_size: int, size: int) -> bytearray:
    """Return a library with an arena of `size` bytes, and with the two symbols that gdb looks for.

    It is written here because importing the linker would take longer than a thousand loads.
    """
    machine = host_machine()
    names = [b"", b".text", b".data", b".symtab", b".strtab", debugger.HOOK_NAME, debugger.DESCRIPTOR_NAME]
    name_at = list(accumulate((len(name) + 1 for name in names), initial=0))
    symbols = b"".join(
        [
            pack(SYMBOL),
            pack(SYMBOL, name=name_at[5], info=elf.STB_GLOBAL << 4 | elf.STT_FUNC, shndx=1, value=HOOK, size=8),
            pack(SYMBOL, name=name_at[6], info=elf.STB_GLOBAL << 4 | elf.STT_OBJECT, shndx=2, value=PAGE + DESCRIPTOR),
        ]
    )
    strings_at = _TABLES + len(symbols)
    sections_at = strings_at + name_at[-1] + -name_at[-1] % 8
    file_size = sections_at + 5 * SECTION_HEADER.itemsize
    # The hash table is empty, so the dynamic linker finds no symbol here.
    tags = {elf.DT_HASH: _HASH, elf.DT_SYMTAB: _TABLES, elf.DT_STRTAB: strings_at, elf.DT_STRSZ: name_at[-1]}
    dynamic = np.array([*tags.items(), (elf.DT_SYMENT, SYMBOL.itemsize), (elf.DT_NULL, 0)], "<u8").tobytes()
    read, write = elf.PF_R, elf.PF_R | elf.PF_W
    segments = [  # type, flags, offset, address twice, size in the file and in memory, alignment
        (elf.PT_LOAD, read | elf.PF_X, 0, 0, 0, file_size, file_size, PAGE),
        (elf.PT_LOAD, write, 0, PAGE, PAGE, file_size, PAGE + size, PAGE),
        (elf.PT_DYNAMIC, write, _DYNAMIC, PAGE + _DYNAMIC, PAGE + _DYNAMIC, len(dynamic), len(dynamic), 8),
        (elf.PT_GNU_EH_FRAME, read, 0, ARENA, ARENA, 0, table_size, 4),
        (elf.PT_GNU_STACK, write, 0, 0, 0, 0, 0, 16),
    ]
    code, data = elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.SHF_ALLOC | elf.SHF_WRITE
    sections = [  # name, type, flags, address, offset, size, link, info, alignment, entry size
        (name_at[1], elf.SHT_PROGBITS, code, HOOK, HOOK, len(machine.do_nothing), 0, 0, 4, 0),
        (name_at[2], elf.SHT_PROGBITS, data, PAGE + DESCRIPTOR, DESCRIPTOR, len(debugger.DESCRIPTOR), 0, 0, 8, 0),
        (name_at[3], elf.SHT_SYMTAB, 0, 0, _TABLES, len(symbols), 4, 1, 8, SYMBOL.itemsize),
        (name_at[4], elf.SHT_STRTAB, 0, 0, strings_at, name_at[-1], 0, 0, 1, 0),
    ]
    fields = {"machine": machine.target.machine, "phoff": FILE_HEADER.itemsize, "shoff": sections_at}
    header, null_section = file_header(len(sections) + 1, 4, type=elf.ET_DYN, phnum=len(segments), **fields)
    pieces = {
        0: header + np.array(segments, PROGRAM_HEADER).tobytes(),
        HOOK: machine.do_nothing,
        DESCRIPTOR: debugger.DESCRIPTOR,
        FRAMES: _EMPTY_FRAMES,
        _DYNAMIC: dynamic,
        _HASH: struct.pack("<4I", 1, 1, 0, 0),
        _TABLES: symbols + b"\0".join(names),
        sections_at: null_section + np.array(sections, SECTION_HEADER).tobytes(),
    }
    contents = bytearray(file_size)
    for offset, piece in pieces.items():
        contents[offset : offset + len(piece)] = piece
    return contents

"""Each ELF64 structure, declared once. Field names are the gABI's without their prefixes."""

from typing import NamedTuple

import numpy as np

from objsmith.columns.records import pack, record
from objsmith.elf import constants as elf

FILE_HEADER = record(
    "magic:S4 word_size:u1 byte_order:u1 ident_version:u1 osabi:u1 ident_rest:u8 type:u2 machine:u2"
    " version:u4 entry:u8 phoff:u8 shoff:u8 flags:u4 ehsize:u2 phentsize:u2 phnum:u2 shentsize:u2"
    " shnum:u2 shstrndx:u2"
)
SECTION_HEADER = record("name:u4 type:u4 flags:u8 addr:u8 offset:u8 size:u8 link:u4 info:u4 addralign:u8 entsize:u8")
PROGRAM_HEADER = record("type:u4 flags:u4 offset:u8 vaddr:u8 paddr:u8 filesz:u8 memsz:u8 align:u8")
SYMBOL = record("name:u4 info:u1 other:u1 shndx:u2 value:u8 size:u8")
RELA = record("offset:u8 type:u4 symbol:u4 addend:i8")  # r_info, split into its halves
DYNAMIC = record("tag:i8 value:u8")
COMPRESSION_HEADER = record("type:u4 reserved:u4 size:u8 addralign:u8")
# In the older GNU form, `.debug_X` is named `.zdebug_X`, and starts with this.
GNU_COMPRESSION_HEADER, GNU_MAGIC = np.dtype([("magic", "S4"), ("size", ">u8")]), b"ZLIB"
NOTE_HEADER = record("namesz:u4 descsz:u4 type:u4")
VERDEF = record("version:u2 flags:u2 ndx:u2 cnt:u2 hash:u4 aux:u4 next:u4")
VERDAUX = record("name:u4 next:u4")
VERNEED = record("version:u2 cnt:u2 file:u4 aux:u4 next:u4")
VERNAUX = record("hash:u4 flags:u2 other:u2 name:u4 next:u4")

# Tables of symbols hold a reserved section index less this. It is then negative, and never clashes with a real one.
RESERVED_BASE = 0x10000


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    align: int


def file_header(section_count: int, names_index: int, **fields: int) -> tuple[bytes, bytes]:
    """Return a file header and the null section header, which holds the counts that overflow it."""
    is_count_large, is_index_large = section_count >= elf.SHN_LORESERVE, names_index >= elf.SHN_LORESERVE
    header = pack(
        FILE_HEADER,
        magic=elf.MAGIC,
        word_size=elf.ELFCLASS64,
        byte_order=elf.ELFDATA2LSB,
        ident_version=elf.EV_CURRENT,
        version=elf.EV_CURRENT,
        ehsize=FILE_HEADER.itemsize,
        phentsize=PROGRAM_HEADER.itemsize if fields.get("phnum") else 0,
        shentsize=SECTION_HEADER.itemsize,
        shnum=0 if is_count_large else section_count,
        shstrndx=elf.SHN_XINDEX if is_index_large else names_index,
        **fields,
    )
    return header, pack(SECTION_HEADER, size=section_count * is_count_large, link=names_index * is_index_large)

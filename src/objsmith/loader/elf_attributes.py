"""What ELF's flags and symbol attributes mean to the placer. Writers use them for every format."""

from objsmith.elf import constants as elf
from objsmith.loader.part import CODE, CONSTANTS, DATA

SECTION_FLAGS = elf.SHF_ALLOC | elf.SHF_WRITE | elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_COMPRESSED | elf.SHF_EXCLUDE
# A section with any other choice of those flags needs the linker.
REGION_OF_FLAGS = {
    elf.SHF_ALLOC | elf.SHF_EXECINSTR: CODE,
    elf.SHF_ALLOC: CONSTANTS,
    elf.SHF_ALLOC | elf.SHF_WRITE: DATA,
}

# Tables for `bytes.translate`, by st_info or st_other. Unique, thread-local and indirect symbols are not plain.
_BINDINGS = (elf.STB_LOCAL, elf.STB_GLOBAL, elf.STB_WEAK)
PLAIN_INFOS = bytes(binding << 4 | kind for binding in _BINDINGS for kind in range(elf.STT_COMMON + 1))
TYPE_OF_INFO = bytes(info & 0xF for info in range(256))
IS_HIDDEN = bytes(other & 3 in (elf.STV_HIDDEN, elf.STV_INTERNAL) for other in range(256))

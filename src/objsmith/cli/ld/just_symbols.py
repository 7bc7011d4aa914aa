"""--just-symbols: refer to another image's symbols at their addresses, without linking it."""

import numpy as np

from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON, NULL_SECTION, ObjectFile, SymbolTable
from objsmith.elf.read import read_elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import read_bytes


def absolute_symbols(path: str) -> bytes:
    """Return an object with the global symbols of a program or object. They are weak, and so yield to strong ones."""
    image = read_elf(read_bytes(path), path)
    if image.type not in (elf.ET_EXEC, elf.ET_REL):
        what = "--just-symbols needs fixed addresses, which a shared library or PIE does not have"
        raise UsageError(Diagnostic(path, what, "link it as an input; for -rpath, name its folder"))
    if len(image.symbol_table) <= 1:
        raise UsageError(Diagnostic(path, "--just-symbols finds no symbol table", "use an unstripped file"))
    table = image.symbol_table
    # The values of the last two types are not the symbols' addresses.
    has_address = (table.section != elf.SHN_UNDEF) & (table.section != COMMON)
    has_address &= (table.info & 15 != elf.STT_TLS) & (table.info & 15 != elf.STT_GNU_IFUNC)
    rows = np.append(0, where(has_address & (table.info >> 4 != elf.STB_LOCAL)))
    is_real, zeros = rows != 0, np.zeros_like(rows)
    symbols = SymbolTable(
        table.name.take(rows), is_real * elf.STB_WEAK << 4, zeros, is_real * ABSOLUTE, table.value[rows], zeros
    )
    return ObjectFile(image.machine, [NULL_SECTION], symbols).to_bytes()

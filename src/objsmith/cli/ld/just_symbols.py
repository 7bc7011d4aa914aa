"""--just-symbols: refer to another image's symbols at their addresses, without linking it."""

from objsmith.elf import constants as elf
from objsmith.elf.read import read_elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import read_bytes
from objsmith.linker.model.options import Assignment, Expression


def absolute_symbols(path: str) -> list[Assignment]:
    """Return the global symbols of a program or object. They yield to the link's own definitions."""
    image = read_elf(read_bytes(path), path)
    if image.type not in (elf.ET_EXEC, elf.ET_REL):
        what = "--just-symbols needs fixed addresses, which a shared library or PIE does not have"
        raise UsageError(Diagnostic(path, what, "link it as an input; for -rpath, name its folder"))
    if len(image.symbol_table) <= 1:
        raise UsageError(Diagnostic(path, "--just-symbols finds no symbol table", "use an unstripped file"))
    return [
        Assignment(symbol.name, Expression("number", number=symbol.value), path, is_provided=True)
        for symbol in image.symbols
        # The values of the last two types are not the symbols' addresses.
        if symbol.binding != "local" and symbol.section not in (None, "*COM*") and symbol.type not in ("tls", "ifunc")
    ]

"""Where the bytes of some files go, by section and by symbol."""

import re
from collections import Counter
from collections.abc import Sequence
from heapq import nlargest

from objsmith.dump.table import Facts, Table
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, SECTION_HEADER
from objsmith.elf.view import File
from objsmith.errors import printable

# With a section for each function or datum, the family is what counts.
_FAMILY = re.compile(
    r"((?:\.rela)?\.(?:text|rodata|data\.rel\.ro|data|bss|tdata|tbss|gcc_except_table))\.(?!rel\.ro$).+"
)


class Sizes:
    """Adds up sizes over files."""

    def __init__(self) -> None:
        self._in_file: Counter[str] = Counter()
        self._in_memory: Counter[str] = Counter()
        self._symbols: list[tuple[int, str, str]] = []

    def add_other(self, size: int) -> None:
        """Count a member of an archive that is no ELF file."""
        self._in_file["(other members)"] += size

    def add(self, file: File, shown_names: Sequence[str]) -> None:
        """Count a file. Aliases count once."""
        headers = FILE_HEADER.itemsize + SECTION_HEADER.itemsize * len(file.sections)
        headers += PROGRAM_HEADER.itemsize * len(file.segments)
        self._in_file["(headers)"] += headers
        left = file.size - headers
        for section in file.sections:
            name = _family(section.name)
            if section.type not in (elf.SHT_NULL, elf.SHT_NOBITS):
                self._in_file[name] += section.size
                left -= section.size
            if section.flags & elf.SHF_ALLOC:
                self._in_memory[name] += section.size
        self._in_file["(padding)" if file.sections else "(no section)"] += max(left, 0)
        symbols = file.view.symbols
        self._symbols += [
            (symbols.size[row], shown_names[row], _family(file.section_name(symbols.section[row])))
            for row in file.symbol_at.values()
            if symbols.size[row]
        ]

    def facts(self, top: int) -> Facts:
        """Return every section and the `top` largest symbols, largest first."""
        names = sorted(self._in_file | self._in_memory, key=lambda name: (-self._in_file[name], name))
        largest = nlargest(top, self._symbols, key=lambda symbol: symbol[0])
        return {
            "total": self._in_file.total(),
            "sections": Table.of_rows(
                "name file_size memory_size",
                [(name, self._in_file[name], self._in_memory[name]) for name in names],
            ),
            "symbols": Table.of_rows("size name section", largest),
            "other_symbols": {
                "count": len(self._symbols) - len(largest),
                "size": sum(symbol[0] for symbol in self._symbols) - sum(symbol[0] for symbol in largest),
            },
        }


def _family(name: str) -> str:
    match = _FAMILY.fullmatch(name)
    return f"{match[1]}.*" if match else printable(name)

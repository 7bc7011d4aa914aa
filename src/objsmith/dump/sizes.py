"""Where the bytes of some files go, by section and by symbol."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import nlargest

from objsmith.dump.table import Facts, Table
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
        """Count a member of an archive that is of no kind that we read."""
        self._in_file["(other members)"] += size

    def add(
        self, size: int, headers: int, sections: Sequence[tuple[str, int, int]], symbols: Iterable[tuple[int, str, str]]
    ) -> None:
        """Count a file. A section is (name, size in the file, size in memory); a symbol, (size, name, section)."""
        self._in_file["(headers)"] += headers
        for name, in_file, in_memory in sections:
            self._in_file[_family(name)] += in_file
            self._in_memory[_family(name)] += in_memory
        left = size - headers - sum(in_file for _, in_file, _ in sections)
        self._in_file["(padding)" if sections else "(no section)"] += max(left, 0)
        self._symbols += [(size, name, _family(section)) for size, name, section in symbols if size]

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
    if "$" in name:  # COFF's way
        return f"{printable(name.partition('$')[0])}$*"
    match = _FAMILY.fullmatch(name)
    return f"{match[1]}.*" if match else printable(name)

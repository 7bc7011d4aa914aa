"""Find a file's functions, all of them or the one that was asked for."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from objsmith.dwarf.frame_reader import Record
from objsmith.elf import constants as elf
from objsmith.elf.view import File


class Function(NamedTuple):
    """A stretch of code. `section` and `start` are as in a `Place`."""

    section: int
    start: int
    end: int
    name: str

    def covers(self, section: int, address: int) -> bool:
        """Tell whether an address lies in the function."""
        return section == self.section and self.start <= address < self.end


def all_functions(file: File, records: Iterable[Record]) -> list[Function]:
    """Return the functions by address, none reaching into the next. A record will do for a symbol."""
    ends = {(record.section, record.start): record.start + record.size for record in records}
    sizes = file.view.symbols.size
    for place, row in file.symbol_at.items():
        section_end = _end_of_code(file, row)
        if section_end is not None:
            ends[place] = place[1] + sizes[row] if sizes[row] else ends.get(place, section_end)
    places = sorted(ends)
    functions = []
    for place, following in zip(places, [*places[1:], (-1, 0)], strict=False):
        end = min(ends[place], following[1]) if following[0] == place[0] else ends[place]
        functions.append(Function(*place, end, file.name_at(*place)))
    return functions


def select(file: File, wanted: str, names: Sequence[str], records: Callable[[], list[Record]]) -> list[Function]:
    """Return the functions that have this name, or that hold this address.

    `names` are the symbols' names as they are shown.
    """
    symbols = file.view.symbols
    found: dict[tuple[int, int], int] = {}
    for row in file.named_symbols():
        if wanted in (symbols.name[row], names[row]) and _end_of_code(file, row) is not None:
            found.setdefault(file.place_of(row), row)
    if found:
        # A symbol with no size, as in hand-written assembly, reaches to the next.
        is_sized = all(symbols.size[row] for row in found.values())
        guessed = {} if is_sized else {(f.section, f.start): f.end for f in all_functions(file, records())}
        return [
            Function(
                *place,
                place[1] + size if (size := symbols.size[row]) else guessed.get(place, 0),
                symbols.name[row],
            )
            for place, row in found.items()
        ]
    if "@" in wanted:  # as the symbol table shows it, with its version
        return select(file, wanted.partition("@")[0], names, records)
    if re.fullmatch("0x[0-9a-fA-F]{1,16}", wanted):
        address = int(wanted, 16)
        return [function for function in all_functions(file, records()) if function.start <= address < function.end]
    return []


def function_names(file: File) -> list[str]:
    """Return the names that `select` would find."""
    return [file.view.symbols.name[row] for row in file.named_symbols() if _end_of_code(file, row) is not None]


def _end_of_code(file: File, row: int) -> int | None:
    """Return where a symbol's section ends, if that holds code."""
    index = file.view.symbols.section[row]
    if index >= len(file.sections) or not file.sections[index].flags & elf.SHF_EXECINSTR:
        return None
    section = file.sections[index]
    return section.size + (0 if file.is_object else section.address)

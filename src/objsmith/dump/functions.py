"""Find a file's functions, all of them or the one that was asked for."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from objsmith.dwarf.unwind_record import UnwindRecord


class Label(NamedTuple):
    """A symbol in code. In an object, `start` counts from the start of `section`; otherwise that is 0."""

    section: int
    start: int
    size: int  # 0 if the file does not say
    limit: int  # where its section ends
    name: str
    shown: str  # the name, demangled if that was asked for


class Function(NamedTuple):
    """A stretch of code. `section` and `start` are as in a `Label`."""

    section: int
    start: int
    end: int
    name: str

    def covers(self, section: int, address: int) -> bool:
        """Tell whether an address lies in the function."""
        return section == self.section and self.start <= address < self.end


def all_functions(labels: Sequence[Label], records: Iterable[UnwindRecord]) -> list[Function]:
    """Return the functions by address, none reaching into the next.

    A record will do for a label. Of the labels at one place, the first counts.
    """
    ends = {(record.section, record.start): record.start + record.size for record in records}
    label_at = {label[:2]: label for label in reversed(labels)}
    for place, label in label_at.items():
        ends[place] = label.start + label.size if label.size else ends.get(place, label.limit)
    places = sorted(ends)
    functions = []
    for place, following in zip(places, [*places[1:], (-1, 0)], strict=False):
        end = min(ends[place], following[1]) if following[0] == place[0] else ends[place]
        functions.append(Function(*place, end, label_at[place].name if place in label_at else ""))
    return functions


def select(labels: Sequence[Label], wanted: str, functions: Callable[[], list[Function]]) -> list[Function]:
    """Return the functions that have this name, or that hold this address. `functions` gives all of them."""
    found = {label[:2]: label for label in labels if wanted in (label.name, label.shown)}
    if found:
        # A symbol with no size, as in hand-written assembly, reaches to the next.
        is_sized = all(label.size for label in found.values())
        guessed = {} if is_sized else {function[:2]: function.end for function in functions()}
        return [
            Function(*place, label.start + label.size if label.size else guessed.get(place, 0), label.name)
            for place, label in found.items()
        ]
    if "@" in wanted:  # as the symbol table shows it, with its version
        return select(labels, wanted.partition("@")[0], functions)
    if re.fullmatch("0x[0-9a-fA-F]{1,16}", wanted):
        address = int(wanted, 16)
        return [function for function in functions() if function.start <= address < function.end]
    return []

"""Tell which debug records of a linked file describe code that is no longer there.

A linker does not edit debug sections. Where it has dropped a function, it leaves a tombstone for the address: 0, or a
number just below 2**64. Code can really lie at address 0, and then a symbol of the same size says so.
"""

from collections.abc import Callable
from typing import TypeVar

from objsmith.elf import constants as elf
from objsmith.elf.view import File

_Item = TypeVar("_Item")
_TOMBSTONES = frozenset({0, 1, (1 << 64) - 2, (1 << 64) - 1})


def without_discarded(file: File, items: list[_Item], bounds_of: Callable[[_Item], tuple[int, int]]) -> list[_Item]:
    """Return the items whose code is in the file. `bounds_of` gives the addresses that one starts and ends at."""
    if file.is_object or not file.sections:
        return items
    loaded = elf.SHF_ALLOC | elf.SHF_EXECINSTR
    code = [(one.address, one.address + one.size) for one in file.sections if one.flags & loaded == loaded]
    # gold leaves an offset from 0, so anything below the first code is a tombstone too.
    lowest = min(code, default=(0, 0))[0]
    bounds = list(map(bounds_of, items))
    is_live = [start >= lowest and start not in _TOMBSTONES for start, _ in bounds]
    if code and not lowest:
        at_zero = {end for start, end in bounds if not start and any(not low and end <= high for low, high in code)}
        symbols = file.view.symbols
        ends = {symbols.value[row] + symbols.size[row] for row in file.named_symbols()}
        own_size = {symbols.size[row] for row in file.named_symbols() if not symbols.value[row]}
        # A line table's sequence may run on over several functions.
        real_ends = at_zero & own_size or at_zero & ends or at_zero
        is_live = [live or (not start and end in real_ends) for live, (start, end) in zip(is_live, bounds, strict=True)]
    return [item for item, live in zip(items, is_live, strict=True) if live]

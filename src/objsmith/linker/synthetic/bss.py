"""Zero-filled room for symbols that have no input section: common symbols, and the targets of copy relocations."""

import numpy as np

from objsmith.columns.arrays import Column, Ints, aligned_starts, group_rows, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, Table
from objsmith.linker.input.ingest import MAX_SIZE
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.layout import WRITABLE, Chunk
from objsmith.linker.model.library import SharedLibrary
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import LARGE_COMMON, Symbols, readable
from objsmith.linker.relocs.apply import Targets, rela_records
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution

_USE_THE_GOT = "refer to it through the GOT: recompile with -fPIC, or use Ref.GOT"

_Variable = tuple[int, int, list[tuple[int, int]]]  # size, alignment, and each of its symbols with that one's size


class BssBlock(Frozen):
    """One zero-filled chunk, and the symbols in it."""

    chunk: Chunk
    symbol: Ints
    offset: Ints
    size: Ints


class Copies(Table):
    """Libraries' variables that move into the program, with every name that they have."""

    blocks: tuple[BssBlock, ...]
    relocated: Ints  # one symbol a variable, which gets the copy relocation
    # One row a further name for them that no object mentions: the library, its row there, the symbol at that address.
    aliases: Ints

    def records(self, targets: Targets, number: int) -> Column:
        """Return the copy relocations, whose type is `number`."""
        return rela_records(targets.values.value[self.relocated], number, targets.dynamic_index(self.relocated), 0)


def common_shapes(symbols: Symbols, names: Names, resolution: Resolution) -> tuple[Ints, Ints, Ints]:
    """Return the common symbols that won, each with the largest size and alignment that was asked for."""
    rows = resolution.commons[resolution.origin[names.of_symbols(resolution.commons)] == Origin.COMMON]
    winners, winner_of_row = np.unique(resolution.definition[rows], return_inverse=True)
    size, align = resolution.least_common_size[names.of_symbols(winners)], np.ones(len(winners), np.int64)
    np.maximum.at(size, winner_of_row, symbols.size[rows])
    np.maximum.at(align, winner_of_row, symbols.value[rows])
    return winners, size, align


def allocate_commons(symbols: Symbols, names: Names, resolution: Resolution, large_flag: int) -> tuple[BssBlock, ...]:
    """Give common symbols room in `.bss`."""
    if not len(resolution.commons):
        return ()
    winners, size, align = common_shapes(symbols, names, resolution)
    homes = ((b".bss", 0), (b".tbss", elf.SHF_TLS), (b".lbss", large_flag))
    home = np.where(symbols.type[winners] == elf.STT_TLS, 1, 2 * (symbols.section[winners] == LARGE_COMMON))
    blocks = []
    for number, rows in group_rows(home):
        rows = rows[np.argsort(-align[rows], kind="stable")]  # which needs the least padding
        offset, (name, flag) = aligned_starts(size[rows], align[rows]), homes[number]
        total = int(offset[-1] + size[rows[-1]])
        chunk = Chunk(f"common {name.decode()}", name, elf.SHT_NOBITS, WRITABLE | flag, int(align[rows].max()), total)
        blocks.append(BssBlock(chunk, winners[rows], offset, size[rows]))
    return tuple(blocks)


def allocate_copies(
    slots: Slots, names: Names, resolution: Resolution, libraries: tuple[LibraryUse, ...], options: LinkOptions
) -> Copies:
    """Give each copied variable room in `.bss`. All its names move with it, or the library would use the original."""
    if not len(slots.copied) and not len(slots.canonical):
        return Copies((), slots.copied, np.zeros((0, 3), np.int64))
    _check_not_protected(np.concatenate([slots.copied, slots.canonical]), names, resolution, libraries, options)
    variables: dict[bool, list[_Variable]] = {False: [], True: []}  # by whether they are read-only
    relocated, extras = [], []
    copied = names.of_symbols(slots.copied)
    for number, picks in group_rows(resolution.library[copied]):
        library = libraries[number].library
        symbols_of_row: dict[int, list[int]] = {}
        for name in where(resolution.library == number).tolist():
            symbols_of_row.setdefault(resolution.library_row.item(name), []).append(resolution.symbol.item(name))
        for rows in _aliases(library, resolution.library_row[copied[picks]]):
            known = [(symbol, int(library.size[row])) for row in rows for symbol in symbols_of_row.get(row, ())]
            variables[bool(library.is_read_only[rows[0]])].append((*_shape(library, rows, options), known))
            relocated.append(max(known, key=lambda pair: pair[1])[0])  # the dynamic linker copies this one's size
            unknown = (row for row in rows if row not in symbols_of_row and library.is_default[row])
            extras += [(number, row, known[0][0]) for row in unknown]
    # An alias whose name means something else in this link is left out.
    found = names.find(libraries[number].library.names[row] for number, row, _ in extras)
    is_free = lookup(resolution.origin, found, Origin.UNUSED) == Origin.UNUSED
    blocks = tuple(_block(items, is_read_only) for is_read_only, items in variables.items() if items)
    return Copies(blocks, np.array(relocated, np.int64), np.array(extras, np.int64).reshape(-1, 3)[is_free])


def _aliases(library: SharedLibrary, rows: Ints) -> list[list[int]]:
    """Return, for each distinct address among `rows`, all the library's symbols there."""
    is_data = library.is_defined & (library.type != elf.STT_TLS)
    candidates = where(is_data & (library.section != elf.SHN_ABS) & is_among(library.value, library.value[rows]))
    rows_at: dict[int, list[int]] = {}
    for row in dict.fromkeys([*rows.tolist(), *candidates.tolist()]):
        rows_at.setdefault(int(library.value[row]), []).append(row)
    return list(rows_at.values())


def _shape(library: SharedLibrary, rows: list[int], options: LinkOptions) -> tuple[int, int]:
    size, address = int(library.size[rows].max()), int(library.value[rows[0]])
    if not 0 < size < MAX_SIZE:
        what = f"cannot copy '{readable(library.names[rows[0]], options.demangle)}' into the program"
        raise LinkError(Diagnostic(library.name, f"{what}: its size is {size}", _USE_THE_GOT, code="cannot-copy"))
    # A symbol states no alignment. It can be no more than that of its address, or of its section.
    limits = address | max(int(library.section_align[rows[0]]), 1)
    return size, limits & -limits


def _block(variables: list[_Variable], is_read_only: bool) -> BssBlock:
    sizes, aligns = np.array([item[:2] for item in variables], np.int64).T
    offsets, name = aligned_starts(sizes, aligns).tolist(), b".bss.rel.ro" if is_read_only else b".bss"
    members = [(row, offset, size) for offset, item in zip(offsets, variables, strict=True) for row, size in item[2]]
    align, total = int(aligns.max()), offsets[-1] + int(sizes[-1])
    chunk = Chunk(f"copies {name.decode()}", name, elf.SHT_NOBITS, WRITABLE, align, total)
    return BssBlock(chunk, *np.array(members, np.int64).T)


def _check_not_protected(
    symbols: Ints, names: Names, resolution: Resolution, libraries: tuple[LibraryUse, ...], options: LinkOptions
) -> None:
    """A library never looks elsewhere for a protected symbol, so a program cannot take it over."""
    symbols = symbols[is_among(symbols, names.symbol)]
    for name in names.of_symbols(symbols).tolist():
        if resolution.origin[name] == Origin.LIBRARY:
            library = libraries[resolution.library[name]].library
            if library.other[resolution.library_row[name]] & 3 == elf.STV_PROTECTED:
                text = readable(names.text(name), options.demangle)
                what = f"'{text}' is protected, so the program cannot take its address directly"
                raise LinkError(Diagnostic(library.name, what, _USE_THE_GOT, code="protected-symbol"))

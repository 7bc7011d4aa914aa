"""Listings of a finished link: files, removed sections, the map, and who mentions a name."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, group_rows, where
from objsmith.elf import constants as elf
from objsmith.errors import printable
from objsmith.linker.input.locate import LibraryUse, Located
from objsmith.linker.model.describe import place, readable
from objsmith.linker.model.layout import ABSOLUTE_INDEX, Layout, SymbolValues
from objsmith.linker.model.tables import COMMON, UNDEFINED, Files, Objects
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.symbols.selection import Selection

# Numbers have no 0x, as in lld's maps: glibc's build reads them to learn which members were linked.
_HEADING = f"{'Address':>16} {'Size':>8} {'Align':>5} Output, input, symbol"


def linked_files(files: Files, selection: Selection, libraries: tuple[LibraryUse, ...]) -> list[str]:
    """List the objects, archive members and libraries in command-line order."""
    selected = where(selection.is_selected)
    selected = selected[selection.rank[selected].argsort()]
    rows = list(zip((2 * files.source[selected] + 1).tolist(), files.name[selected], strict=True))
    rows += [(2 * use.position, use.library.name) for use in libraries]
    return [printable(name) for _, name in sorted(rows, key=lambda row: row[0]) if not name.startswith("<")]


def removed_sections(objects: Objects, is_removed: Mask) -> list[str]:
    """List what --gc-sections took out."""
    rows = where(is_removed & (objects.sections.size > 0)).tolist()
    files = objects.files.name[objects.sections.file[rows]]
    return [
        printable(f"removing unused section '{printable(objects.section_name(row))}' in file '{file}'")
        for row, file in zip(rows, files, strict=True)
    ]


def link_map(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    layout: Layout,
    values: SymbolValues,
    is_copied: Mask,
    demangle: bool,
) -> list[str]:
    """List each output section with its input sections, generated chunks and global symbols."""
    sections, defined = objects.sections, where(resolution.origin < Origin.UNDEFINED)
    rows = resolution.symbol[defined]
    homes = values.index[rows].tolist()
    addresses = values.value[rows].view(np.uint64).tolist()
    # By output section: an address, a rank among the lines at that address, and the line.
    entries: dict[int, list[tuple[int, int, str]]] = {}
    for home, address, text in zip(homes, addresses, names.index.strings.take(defined).tolist(), strict=True):
        entries.setdefault(home, []).append((address, 1, f"{address:16x} {'':22} {readable(text, demangle)}"))

    def add(home: int, address: int, size: int, align: int, label: str) -> None:
        line = f"{_numbers(address, size, align)}     {printable(label)}"
        entries.setdefault(home, []).append((address % 2**64, 0, line))

    for row in where(is_copied & (sections.size > 0)).tolist():
        add(
            layout.index.item(row),
            layout.address.item(row),
            sections.size[row],
            sections.align[row],
            place(objects, row),
        )
    lines = [_HEADING]
    for output in filter(lambda section: section.has_header, layout.sections):
        for chunk, start in output.chunks:
            add(output.index, output.address + start, chunk.size, chunk.align, f"<linker>:({chunk.key})")
        lines.append(f"{_numbers(output.address, output.size, output.align)} {printable(output.name)}")
        lines += [line for *_, line in sorted(entries.get(output.index, ()))]
    absolute = [line for *_, line in sorted(entries.get(ABSOLUTE_INDEX, ()))]
    return lines + [f"{'':31} *ABS*"] * bool(absolute) + absolute


def joined_map(objects: Objects, kept: Kept, index: Ints, offset: Ints) -> list[str]:
    """List the input sections of a relocatable output, given the section and offset that each went to."""
    sections, ordered, lines = objects.sections, kept.order[(kept.is_kept & (index != 0))[kept.order]], [_HEADING]
    for _, items in group_rows(index[ordered]):
        rows = ordered[items]
        size = (offset[rows] + sections.size[rows]).max()
        lines.append(f"{_numbers(0, size, sections.align[rows].max())} {printable(objects.section_name(rows[0]))}")
        for row in rows[sections.size[rows] > 0].tolist():
            numbers = _numbers(offset[row], sections.size[row], sections.align[row])
            lines.append(f"{numbers}     {printable(place(objects, row))}")
    return lines


def _numbers(address: int, size: int, align: int) -> str:
    return f"{int(address) % 2**64:16x} {size:8x} {align:5}"


def cross_references(
    objects: Objects, names: Names, resolution: Resolution, is_selected: Mask, located: Located
) -> list[str]:
    """List each global name with the file that defines it, and then those that refer to it."""
    used = where(is_selected[objects.symbols.file[names.symbol]])
    entries = []
    for name, items in group_rows(names.of_global[used]):
        rows = np.concatenate([resolution.symbol[name : name + 1], names.symbol[used[items]]])
        files = list(objects.files.name[objects.symbols.file[rows]])
        if resolution.library[name] != NONE:
            files.insert(0, located.libraries[resolution.library[name]].library.name)
        entries.append((readable(names.text(name), located.options.demangle), list(dict.fromkeys(files))))
    lines = ["Cross Reference Table", "", f"{'Symbol':49} File"]
    for text, files in sorted(entries):
        lines += [printable(f"{text if number == 0 else '':49} {file}") for number, file in enumerate(files)]
    return lines


def mentions(
    text: str, objects: Objects, names: Names, resolution: Resolution, is_selected: Mask, located: Located
) -> list[str]:
    """List the linked files that define a name or refer to it."""
    name = names.find([text])[0]
    rows: Ints = names.symbol[names.of_global == name]
    lines = []
    for row in rows[is_selected[objects.symbols.file[rows]]].tolist():
        roles = {UNDEFINED: "reference to", COMMON: "common definition of"}
        role = roles.get(int(objects.symbols.section[row]), "definition of")
        weak = "weak " if objects.symbols.binding[row] == elf.STB_WEAK else ""
        lines.append(f"{objects.files.name[objects.symbols.file[row]]}: {weak}{role} {text}")
    if name != NONE and resolution.library[name] != NONE:
        lines.append(f"{located.libraries[resolution.library[name]].library.name}: definition of {text}")
    return list(map(printable, lines))

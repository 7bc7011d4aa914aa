"""Listings of a finished link: files, removed sections, the map, and who mentions a name."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, group_rows, where
from objsmith.elf import constants as elf
from objsmith.errors import printable
from objsmith.linker.layout.values import ABSOLUTE_INDEX, section_indices
from objsmith.linker.model.describe import place, readable
from objsmith.linker.model.tables import COMMON, UNDEFINED
from objsmith.linker.stages.plan import Placed
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.symbols.resolution import Origin

# Numbers have no 0x, as in lld's maps: glibc's build reads them to learn which members were linked.
_HEADING = f"{'Address':>16} {'Size':>8} {'Align':>5} Output, input, symbol"


def linked_files(link: Resolved) -> list[str]:
    """List the objects, archive members and libraries in command-line order."""
    files, selected = link.objects.files, where(link.selection.is_selected)
    rows = [
        (2 * source + 1, name)
        for source, name in zip(files.source[selected].tolist(), files.name[selected], strict=True)
    ]
    rows += [(2 * use.position, use.library.name) for use in link.located.libraries]
    return [printable(name) for _, name in sorted(rows, key=lambda row: row[0]) if not name.startswith("<")]


def removed_sections(link: Resolved, analysed: Analysed) -> list[str]:
    """List what --gc-sections took out."""
    objects = link.objects
    rows = where(link.kept.is_kept & ~analysed.is_live & (objects.sections.size > 0)).tolist()
    files = objects.files.name[objects.sections.file[rows]]
    return [
        printable(f"removing unused section '{printable(objects.section_name(row))}' in file '{file}'")
        for row, file in zip(rows, files, strict=True)
    ]


def link_map(link: Resolved, analysed: Analysed, placed: Placed) -> list[str]:
    """List each output section with its input sections, generated parts and global symbols."""
    objects, layout, resolution = link.objects, placed.layout, link.resolution
    sections = objects.sections
    names = where(resolution.origin < Origin.UNDEFINED)
    rows = resolution.symbol[names]
    homes = section_indices(rows, objects.symbols.section[rows], placed.values, layout).tolist()
    addresses = placed.values.own[rows].view(np.uint64).tolist()
    # By output section: an address, a rank among the lines at that address, and the line.
    entries: dict[int, list[tuple[int, int, str]]] = {}
    for home, address, text in zip(homes, addresses, link.names.index.strings.take(names).tolist(), strict=True):
        entries.setdefault(home, []).append(
            (address, 1, f"{address:16x} {'':22} {readable(text, link.options.demangle)}")
        )

    def add(home: int, address: int, size: int, align: int, label: str) -> None:
        entries.setdefault(home, []).append(
            (address % 2**64, 0, f"{_numbers(address, size, align)}     {printable(label)}")
        )

    for row in where(analysed.is_copied & (sections.size > 0)).tolist():
        add(
            layout.index.item(row),
            layout.address.item(row),
            sections.size[row],
            sections.align[row],
            place(objects, row),
        )
    lines = [_HEADING]
    for output in filter(lambda section: section.has_header, layout.sections):
        for part, start in output.parts:
            add(output.index, output.address + start, part.size, part.align, f"<linker>:({part.key})")
        lines.append(f"{_numbers(output.address, output.size, output.align)} {printable(output.name)}")
        lines += [line for *_, line in sorted(entries.get(output.index, ()))]
    absolute = [line for *_, line in sorted(entries.get(ABSOLUTE_INDEX, ()))]
    return lines + [f"{'':31} *ABS*"] * bool(absolute) + absolute


def joined_map(link: Resolved, index: Ints, offset: Ints) -> list[str]:
    """List the input sections of a relocatable output, given the section and offset that each went to."""
    objects, lines = link.objects, [_HEADING]
    sections, kept = objects.sections, where(link.kept.is_kept)
    for _, items in group_rows(index[kept]):
        rows = kept[items]
        size = (offset[rows] + sections.size[rows]).max()
        lines.append(f"{_numbers(0, size, sections.align[rows].max())} {printable(objects.section_name(rows[0]))}")
        for row in rows[sections.size[rows] > 0].tolist():
            numbers = _numbers(offset[row], sections.size[row], sections.align[row])
            lines.append(f"{numbers}     {printable(place(objects, row))}")
    return lines


def _numbers(address: int, size: int, align: int) -> str:
    return f"{int(address) % 2**64:16x} {size:8x} {align:5}"


def cross_references(link: Resolved) -> list[str]:
    """List each global name with the file that defines it, and then those that refer to it."""
    objects, names, resolution = link.objects, link.names, link.resolution
    used = where(link.selection.is_selected[objects.symbols.file[names.symbol]])
    entries = []
    for name, items in group_rows(names.of_global[used]):
        rows = np.concatenate([resolution.symbol[name : name + 1], names.symbol[used[items]]])
        files = list(objects.files.name[objects.symbols.file[rows]])
        if resolution.library[name] != NONE:
            files.insert(0, link.located.libraries[resolution.library[name]].library.name)
        entries.append((readable(names.text(name), link.options.demangle), list(dict.fromkeys(files))))
    lines = ["Cross Reference Table", "", f"{'Symbol':49} File"]
    for text, files in sorted(entries):
        lines += [printable(f"{text if number == 0 else '':49} {file}") for number, file in enumerate(files)]
    return lines


def mentions(link: Resolved, text: str) -> list[str]:
    """List the linked files that define a name or refer to it."""
    objects, name = link.objects, link.names.find([text])[0]
    rows: Ints = link.names.symbol[link.names.of_global == name]
    lines = []
    for row in rows[link.selection.is_selected[objects.symbols.file[rows]]].tolist():
        role = {UNDEFINED: "reference to", COMMON: "common definition of"}.get(
            int(objects.symbols.section[row]), "definition of"
        )
        weak = "weak " if objects.symbols.binding[row] == elf.STB_WEAK else ""
        lines.append(f"{objects.files.name[objects.symbols.file[row]]}: {weak}{role} {text}")
    if name != NONE and link.resolution.library[name] != NONE:
        lines.append(f"{link.located.libraries[link.resolution.library[name]].library.name}: definition of {text}")
    return list(map(printable, lines))

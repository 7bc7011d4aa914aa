"""Listings of a finished link: files, removed sections, the map, and who mentions a name."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, group_rows, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import printable
from objsmith.linker.describe import place, readable
from objsmith.linker.plan import Placed
from objsmith.linker.stages import Analysed, Resolved
from objsmith.linker.tables import COMMON, UNDEFINED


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
    """List each output section with its input sections and their global symbols."""
    objects, layout, resolution = link.objects, placed.layout, link.resolution
    sections, own = objects.sections, placed.values.own
    names = where(
        lookup(lookup(analysed.is_copied, objects.symbols.section, False), resolution.symbol, False)
        & (resolution.origin == 0)
    )
    rows = resolution.symbol[names]
    texts = link.names.index.strings.take(names).tolist()
    symbols: dict[int, list[tuple[int, bytes]]] = {}
    for section, address, text in zip(objects.symbols.section[rows].tolist(), own[rows].tolist(), texts, strict=True):
        symbols.setdefault(section, []).append((address, text))
    copied = where(analysed.is_copied & (sections.size > 0))
    members = {index: copied[items] for index, items in group_rows(layout.index[copied])}

    lines = [f"{'Address':>18} {'Size':>10} {'Align':>5} Output, input, symbol"]
    for output in layout.sections:
        if not output.size:
            continue
        lines.append(f"{_numbers(output.address, output.size, output.align)} {printable(output.name)}")
        for row in sorted(members.get(output.index, copied[:0]).tolist(), key=layout.address.item):
            numbers = _numbers(layout.address[row], sections.size[row], sections.align[row])
            lines.append(f"{numbers}     {printable(place(objects, row))}")
            lines += [
                f"{address:#18x} {'':24} {readable(text, link.options.demangle)}"
                for address, text in sorted(symbols.get(row, ()))
            ]
        for part, start in output.parts:
            lines.append(f"{_numbers(output.address + start, part.size, part.align)}     <linker>:({part.key})")
    return lines


def _numbers(address: int, size: int, align: int) -> str:
    return f"{address:#18x} {size:#10x} {align:5}"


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
        weak = "weak " * (objects.symbols.binding[row] == elf.STB_WEAK)
        lines.append(f"{objects.files.name[objects.symbols.file[row]]}: {weak}{role} {text}")
    if name != NONE and link.resolution.library[name] != NONE:
        lines.append(f"{link.located.libraries[link.resolution.library[name]].library.name}: definition of {text}")
    return list(map(printable, lines))

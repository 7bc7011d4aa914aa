"""The result of an ELF link: the tables from which the output came to be, and the reports that list them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, group_rows, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError, printable
from objsmith.frozen import Frozen
from objsmith.linker.input.locate import Located
from objsmith.linker.model.layout import ABSOLUTE_INDEX, Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import COMMON, UNDEFINED, Objects, readable
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.symbols.selection import Selection
from objsmith.linking.linked import Linked

if TYPE_CHECKING:
    from objsmith.linking.reachability import Graph

# Numbers have no 0x, as in lld's maps: glibc's build reads them to learn which members were linked.
_HEADING = f"{'Address':>16} {'Size':>8} {'Align':>5} Output, input, symbol"


class LinkReport(Linked, Frozen):
    """Messages and reports may have to name anything, so they read this. The passes that make the output do not."""

    options: LinkOptions
    seconds: dict[str, float]  # by pass
    located: Located
    objects: Objects
    names: Names
    selection: Selection
    kept: Kept
    resolution: Resolution
    # The rest is known only if the link succeeds.
    warnings: tuple[Diagnostic, ...] = ()
    graph: "Graph | None" = None  # with --gc-sections
    is_live: Mask | None = None
    placed: tuple[Layout, SymbolValues, Mask] | None = None  # with the sections that were copied whole
    joined: tuple[Ints, Ints] | None = None  # instead, with -r: each input section's output and offset
    contents: Callable[[], Bytes] | None = None  # once the output is delivered

    @property
    def kind(self) -> str:
        """What was made: "program" (at a fixed address), "pie", "shared" or "relocatable"."""
        return self.options.kind

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The paths of the files that were read."""
        found = [path for path, is_there in self.located.attempts if is_there]
        return tuple(dict.fromkeys(filter(None, found + [source.path for source in self.located.sources])))

    def to_bytes(self) -> bytes:
        """Return the file's contents."""
        assert self.contents
        return self.contents().tobytes()

    def spell(self, name: int) -> str:
        """Return a name as messages show it."""
        return readable(self.names.text(name), self.options.demangle)

    def library_of(self, name: int) -> list[str]:
        """Return the shared library that a name is bound to, if there is one."""
        number = NONE if name == NONE else self.resolution.library[name]
        return [] if number == NONE else [self.located.libraries[number].library.name]

    def linked_symbols(self, name: int) -> Ints:
        """Return the symbols of the linked files that define a name or refer to it."""
        rows: Ints = self.names.symbol[self.names.of_global == name]
        return rows[self.selection.is_selected[self.objects.symbols.file[rows]]]

    def attempts(self) -> list[str]:
        """List every path that was tried."""
        outcomes = ((path, "succeeded" if is_there else "failed") for path, is_there in self.located.attempts)
        return [f"attempt to open {printable(path)} {outcome}" for path, outcome in outcomes]

    def trace(self) -> list[str]:
        """List the objects, archive members and libraries that were linked, in command-line order."""
        files, selected = self.objects.files, self.selection.order
        rows = list(zip((2 * files.source[selected] + 1).tolist(), files.name[selected], strict=True))
        rows += [(2 * use.position, use.library.name) for use in self.located.libraries]
        return [printable(name) for _, name in sorted(rows, key=lambda row: row[0]) if not name.startswith("<")]

    def removed_sections(self) -> list[str]:
        """List the sections that garbage collection removed."""
        objects, is_live = self.objects, self.kept.is_kept if self.is_live is None else self.is_live
        rows = where(self.kept.is_kept & ~is_live & (objects.sections.size > 0))
        pairs = zip(objects.section_names(rows).decoded(), objects.files.name[objects.sections.file[rows]], strict=True)
        return [printable(f"removing unused section '{name}' in file '{file}'") for name, file in pairs]

    def link_map(self) -> list[str]:
        """List each output section with its input sections, generated chunks and global symbols."""
        if not self.placed:
            return self._joined_map(*self.joined) if self.joined else []
        (layout, values, is_copied), sections = self.placed, self.objects.sections
        defined = where(self.resolution.origin < Origin.UNDEFINED)
        rows = self.resolution.symbol[defined]
        # By output section: an address, a rank among the lines at that address, and the line.
        entries: dict[int, list[tuple[int, int, str]]] = {}
        for name, row in zip(defined.tolist(), rows.tolist(), strict=True):
            address = values.value.item(row) % 2**64
            line = f"{address:16x} {'':22} {self.spell(name)}"
            entries.setdefault(values.index.item(row), []).append((address, 1, line))

        def add(home: int, address: int, size: int, align: int, label: str) -> None:
            entries.setdefault(home, []).append((address % 2**64, 0, _map_line(address, size, align, f"    {label}")))

        for row in where(is_copied & (sections.size > 0)).tolist():
            label = self.objects.place(row)
            add(layout.index.item(row), layout.address.item(row), sections.size[row], sections.align[row], label)
        lines = [_HEADING]
        for output in filter(lambda section: section.has_header, layout.sections):
            for chunk, start in output.chunks:
                add(output.index, output.address + start, chunk.size, chunk.align, f"<linker>:({chunk.key})")
            lines.append(_map_line(output.address, output.size, output.align, output.name))
            lines += [line for *_, line in sorted(entries.get(output.index, ()))]
        absolute = [line for *_, line in sorted(entries.get(ABSOLUTE_INDEX, ()))]
        return lines + [f"{'':31} *ABS*"] * bool(absolute) + absolute

    def _joined_map(self, index: Ints, offset: Ints) -> list[str]:
        objects, size, align = self.objects, self.objects.sections.size, self.objects.sections.align
        ordered, lines = self.kept.order[(self.kept.is_kept & (index != 0))[self.kept.order]], [_HEADING]
        for rows in (ordered[items] for _, items in group_rows(index[ordered])):
            lines.append(_map_line(0, max(offset[rows] + size[rows]), max(align[rows]), objects.section_name(rows[0])))
            for row in rows[size[rows] > 0].tolist():
                lines.append(_map_line(offset[row], size[row], align[row], f"    {objects.place(row)}"))
        return lines

    def cross_references(self) -> list[str]:
        """List each global name with the file that defines it, and then those that refer to it."""
        names, entries = self.names, []
        used = where(self.selection.is_selected[self.objects.symbols.file[names.symbol]])
        for name, items in group_rows(names.of_global[used]):
            files = map(self.objects.file_of, [self.resolution.symbol[name], *names.symbol[used[items]]])
            entries.append((self.spell(name), list(dict.fromkeys([*self.library_of(name), *files]))))
        lines = ["Cross Reference Table", "", f"{'Symbol':49} File"]
        for text, users in sorted(entries):
            lines += [printable(f"{text if number == 0 else '':49} {file}") for number, file in enumerate(users)]
        return lines

    def mentions(self, text: str) -> list[str]:
        """List the linked files that define a name or refer to it."""
        name, symbols, lines = self.names.find([text])[0], self.objects.symbols, []
        for row in self.linked_symbols(name).tolist():
            roles = {UNDEFINED: "reference to", COMMON: "common definition of"}
            weak = "weak " if symbols.binding[row] == elf.STB_WEAK else ""
            lines.append(f"{self.objects.file_of(row)}: {weak}{roles.get(symbols.section[row], 'definition of')}")
        lines += [f"{library}: definition of" for library in self.library_of(name)]
        return [printable(f"{line} {text}") for line in lines]

    def why(self, subject: str) -> list[str]:
        """Explain a symbol, an archive member (`puts.o` or `libc.a(puts.o)`) or an object, from it back to a root."""
        from objsmith.linking.reasons import files_named, why_linked

        objects, symbols, selection = self.objects, self.objects.symbols, self.selection
        labels = objects.files.name.tolist()

        def why_file(file: int) -> list[str]:
            chain = selection.is_selected, selection.wanted_name, selection.referrer
            return list(map(printable, why_linked(file, labels, *chain, self.spell)))

        if files := files_named(subject, labels, selection.is_selected):
            return [line for file in files for line in why_file(file)]
        name = self.names.find([subject])[0]
        origin = Origin.UNUSED if name == NONE else self.resolution.origin[name]
        for library in self.library_of(name):
            user = symbols.file[self.resolution.symbol[name]]
            return [printable(f"{library} defines {subject}, needed by {labels[user]}"), *why_file(user)]
        if Origin.COMMON < origin < Origin.UNUSED:
            return [printable(f"{subject} is {'undefined' if origin == Origin.UNDEFINED else 'defined by the linker'}")]
        if origin != Origin.UNUSED:
            rows = [int(self.resolution.symbol[name])]
        elif not (rows := objects.symbols_named(encode_name(subject), symbols.section >= 0)):
            hint = "give a C++ name in its mangled form, and a member as libc.a(puts.o)"
            raise UsageError(Diagnostic("", f"the link has no symbol, member or object '{subject}'", hint))
        lines = []
        for file, section in zip(symbols.file[rows], symbols.section[rows], strict=True):
            lines.append(f"{subject} is defined in {objects.place(section) if section >= 0 else labels[file]}")
            if self.graph and section >= 0 and selection.is_selected[file]:
                lines += self._why_live(self.graph.path_to_root(int(section)))
            lines += why_file(file)
        return list(map(printable, lines))

    def _why_live(self, path: list[int] | None) -> list[str]:
        if path is None:
            return ["  which --gc-sections removes: nothing that is kept refers to it"]
        objects, symbols, lines = self.objects, self.objects.symbols, []
        # A section is named after its function or variable, if it has only one.
        rows = where((symbols.section >= 0) & ((symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_OBJECT)))
        owner = np.full(len(objects.sections.file), NONE)
        owner[symbols.section[rows]] = rows
        owner[symbols.section[rows[symbols.value[rows] != 0]]] = NONE
        for node in path:
            if node >= len(owner):
                lines.append(f"  kept by the bounds of the section {printable(objects.stems[node - len(owner)])}")
            else:
                label = f"{objects.label(owner[node], self.options.demangle)} in " if owner[node] != NONE else ""
                lines.append(f"  kept by {label}{objects.place(node)}")
        return [*lines, "  which is a root: the entry point, an export, a constructor list, a note, or asked for"]


def _map_line(address: int, size: int, align: int, label: str | bytes) -> str:
    return f"{int(address) % 2**64:16x} {size:8x} {align:5} {printable(label)}"

"""The result of a link."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from objsmith.columns.arrays import Bytes, Ints, Mask
from objsmith.errors import Diagnostic, printable
from objsmith.files import StrPath, write_bytes
from objsmith.frozen import Frozen
from objsmith.linker.input.locate import Located
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution
from objsmith.linker.symbols.selection import Selection
from objsmith.linking.stopwatch import time_lines

if TYPE_CHECKING:
    from objsmith.linker.sections.gc import Graph


class LinkReport(Frozen):
    """How an output came to be. Reports are lines of text."""

    options: LinkOptions
    seconds: dict[str, float]  # by pass
    located: Located
    objects: Objects
    names: Names
    selection: Selection
    kept: Kept
    resolution: Resolution
    exports: Exports
    # The rest is known only if the link succeeds.
    warnings: tuple[Diagnostic, ...] = ()
    graph: "Graph | None" = None  # with --gc-sections
    is_live: Mask | None = None
    placed: tuple[Layout, SymbolValues, Mask] | None = None  # with the sections that were copied whole
    joined: tuple[Ints, Ints] | None = None  # instead, with -r: each input section's output and offset

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a {self.kind}>"

    @property
    def resolved(self) -> "LinkReport":
        return self

    @property
    def kind(self) -> str:
        """What was made: "program" (at a fixed address), "pie", "shared" or "relocatable"."""
        return self.options.kind

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The paths of the files that were read."""
        found = [path for path, is_there in self.located.attempts if is_there]
        return tuple(dict.fromkeys(filter(None, found + [source.path for source in self.located.sources])))

    def why(self, subject: str) -> list[str]:
        """Give the chain of references that pulled in an archive member or kept a symbol."""
        from objsmith.linker.report.why import why

        return why(subject, self.objects, self.names, self.resolution, self.selection, self.located, self.graph)

    def pass_times(self) -> list[str]:
        """Give the time of each pass, in the order in which they first ran."""
        return time_lines(self.seconds)

    def attempts(self) -> list[str]:
        """List every path that was tried."""
        outcomes = ((path, "succeeded" if is_there else "failed") for path, is_there in self.located.attempts)
        return [f"attempt to open {printable(path)} {outcome}" for path, outcome in outcomes]

    def trace(self) -> list[str]:
        """List the objects, archive members and libraries that were linked."""
        from objsmith.linker.report.listings import linked_files

        return linked_files(self.objects.files, self.selection, self.located.libraries)

    def removed_sections(self) -> list[str]:
        """List the sections that garbage collection removed."""
        from objsmith.linker.report.listings import removed_sections

        return [] if self.is_live is None else removed_sections(self.objects, self.kept.is_kept & ~self.is_live)

    def link_map(self) -> list[str]:
        """List the address and size of every section and global symbol."""
        from objsmith.linker.report.listings import joined_map, link_map

        if self.placed:
            return link_map(self.objects, self.names, self.resolution, *self.placed, self.options.demangle)
        return joined_map(self.objects, self.kept, *self.joined) if self.joined else []

    def cross_references(self) -> list[str]:
        """List every global symbol with the files that define and use it."""
        from objsmith.linker.report.listings import cross_references

        return cross_references(self.objects, self.names, self.resolution, self.selection.is_selected, self.located)

    def mentions(self, name: str) -> list[str]:
        """List the files that define a symbol or refer to it."""
        from objsmith.linker.report.listings import mentions

        return mentions(name, self.objects, self.names, self.resolution, self.selection.is_selected, self.located)


class Linked(LinkReport):
    """An output file, with its report."""

    contents: Callable[[], Bytes]  # type: ignore[misc]  # it has no default, and is always given by name

    def to_bytes(self) -> bytes:
        """Return the file's contents."""
        return self.contents().tobytes()

    def write(self, path: StrPath) -> None:
        """Write the file. It appears all at once, and an old one stays whole if that fails."""
        write_bytes(path, self.contents().data, executable=self.kind != "relocatable")

"""The result of an ELF link, with the reports that only `ld.objsmith` prints."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from objsmith.columns.arrays import Bytes, Ints, Mask
from objsmith.errors import Diagnostic, printable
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
from objsmith.linking.linked import Linked

if TYPE_CHECKING:
    from objsmith.linker.sections.gc import Graph


class LinkReport(Linked, Frozen):
    """The tables from which an output came to be."""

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

    def why(self, subject: str) -> list[str]:
        """Give the chain of references that pulled in an archive member or kept a symbol."""
        from objsmith.linker.report.why import why

        return why(subject, self.objects, self.names, self.resolution, self.selection, self.located, self.graph)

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

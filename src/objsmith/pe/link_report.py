"""The result of a PE link."""

from objsmith.binary import decode_name
from objsmith.columns.arrays import Ints
from objsmith.elf.archive import Member, encode_archive
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import Frozen
from objsmith.linking.linked import Linked
from objsmith.linking.reachability import Graph
from objsmith.pe.headers import image_base
from objsmith.pe.layout import Layout
from objsmith.pe.plan import Plan
from objsmith.pe.resolved import Resolved


class LinkedImage(Linked, Frozen):
    """A Windows program or DLL."""

    data: bytes
    is_dll: bool
    warnings: tuple[Diagnostic, ...]
    seconds: dict[str, float]  # by pass
    resolved: Resolved
    graph: Graph | None  # with `gc_sections`
    plan: Plan
    layout: Layout
    address_of_target: Ints

    @property
    def kind(self) -> str:
        """What was made: "program" or "shared"."""
        return "shared" if self.is_dll else "program"

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The paths of the files that were read."""
        return tuple(dict.fromkeys(self.resolved.inputs.paths))

    def to_bytes(self) -> bytes:
        """Return the file's contents."""
        return self.data

    def import_library(self) -> bytes:
        """Return the import library (.lib) with which other linkers can use the exports."""
        from objsmith.coff.encode_imports import import_library_members

        table = self.plan.exports
        if not table.dll:
            what = "an import library must name its DLL, and this one has no name"
            raise UsageError(Diagnostic("import_library", what, "pass an output path, or soname="))
        members = import_library_members(table.dll, table.entries)
        return encode_archive([Member(decode_name(table.dll), data, symbols) for data, symbols in members])

    def why(self, subject: str) -> list[str]:
        """Give the chain of references that pulled in an archive member or kept a symbol."""
        from objsmith.pe.reports import why

        return why(self.resolved, self.plan, self.graph, subject)

    def link_map(self) -> list[str]:
        """List the address and size of every section, and the address of every global symbol."""
        from objsmith.pe.reports import link_map

        return link_map(self.resolved, self.plan, self.layout, self.address_of_target, image_base(self.is_dll))

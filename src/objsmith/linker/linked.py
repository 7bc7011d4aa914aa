"""The result of a link."""

from collections.abc import Callable

from objsmith.columns.arrays import Bytes, Ints
from objsmith.errors import Diagnostic, printable
from objsmith.files import StrPath, write_bytes
from objsmith.frozen import Frozen
from objsmith.linker.stages.plan import Placed
from objsmith.linker.stages.results import Analysed, Resolved


class LinkReport(Frozen):
    """How an output came to be. Reports are lines of text."""

    warnings: tuple[Diagnostic, ...]
    seconds: dict[str, float]  # by pass
    resolved: Resolved
    analysed: Analysed | None
    placed: Placed | None
    joined: tuple[Ints, Ints] | None  # in their place with -r: each input section's output and offset

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a {self.kind}>"

    @property
    def kind(self) -> str:
        """What was made: "program" (at a fixed address), "pie", "shared" or "relocatable"."""
        return self.resolved.options.kind

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The paths of the files that were read."""
        located = self.resolved.located
        paths = [
            *(path for path, is_there in located.attempts if is_there),
            *(source.path for source in located.sources),
        ]
        return tuple(dict.fromkeys(filter(None, paths)))

    def why(self, subject: str) -> list[str]:
        """Give the chain of references that pulled in an archive member or kept a symbol."""
        from objsmith.linker.report.why import why

        return why(self.resolved, self.analysed, subject)

    def pass_times(self) -> list[str]:
        """Give the time of each pass, in the order in which they first ran."""
        rows = [*self.seconds.items(), ("all passes", sum(self.seconds.values()))]
        return [f"{1000 * seconds:9.2f} ms  {name.strip('_').replace('_', ' ')}" for name, seconds in rows]

    def attempts(self) -> list[str]:
        """List every path that was tried."""
        outcomes = self.resolved.located.attempts
        return [
            f"attempt to open {printable(path)} {'succeeded' if is_there else 'failed'}" for path, is_there in outcomes
        ]

    def trace(self) -> list[str]:
        """List the objects, archive members and libraries that were linked."""
        from objsmith.linker.report.listings import linked_files

        return linked_files(self.resolved)

    def removed_sections(self) -> list[str]:
        """List the sections that garbage collection removed."""
        from objsmith.linker.report.listings import removed_sections

        return removed_sections(self.resolved, self.analysed) if self.analysed else []

    def link_map(self) -> list[str]:
        """List the address and size of every section and global symbol."""
        from objsmith.linker.report.listings import joined_map, link_map

        if self.analysed and self.placed:
            return link_map(self.resolved, self.analysed, self.placed)
        return joined_map(self.resolved, *self.joined) if self.joined else []

    def cross_references(self) -> list[str]:
        """List every global symbol with the files that define and use it."""
        from objsmith.linker.report.listings import cross_references

        return cross_references(self.resolved)

    def mentions(self, name: str) -> list[str]:
        """List the files that define a symbol or refer to it."""
        from objsmith.linker.report.listings import mentions

        return mentions(self.resolved, name)


class Linked(LinkReport):
    """An output file, with its report."""

    contents: Callable[[], Bytes]

    def to_bytes(self) -> bytes:
        """Return the file's contents."""
        return self.contents().tobytes()

    def write(self, path: StrPath) -> None:
        """Write the file. It appears all at once, and an old one stays whole if that fails."""
        write_bytes(path, self.contents().data, executable=self.kind != "relocatable")

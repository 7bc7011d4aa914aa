"""What `link()` returns, in either format."""

from abc import ABC, abstractmethod

from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath, write_bytes


class Linked(ABC):
    """An output file, with reports on how it came to be. Each report is a list of lines.

    `warnings` holds the link's warnings, and `seconds` the time of each pass.
    """

    warnings: tuple[Diagnostic, ...]
    seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"<Linked of a {self.kind}>"

    @property
    @abstractmethod
    def kind(self) -> str:
        """What was made: "program" (on Linux, at a fixed address), "pie", "shared" or "relocatable"."""

    @property
    @abstractmethod
    def dependencies(self) -> tuple[str, ...]:
        """The paths of the files that were read."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the file's contents."""

    def write(self, path: StrPath) -> None:
        """Write the file. It appears all at once, and an old one stays whole if that fails."""
        write_bytes(path, self.to_bytes(), executable=self.kind != "relocatable")

    def import_library(self) -> bytes:
        """For Windows: return the import library (.lib) with which other linkers can use the exports."""
        what = "only an output for Windows has an import library"
        raise UsageError(Diagnostic("import_library", what, "on Linux, link against the shared library itself"))

    @abstractmethod
    def why(self, subject: str) -> list[str]:
        """Give the chain of references that pulled in an archive member or kept a symbol."""

    @abstractmethod
    def link_map(self) -> list[str]:
        """List the address and size of every section, and the address of every global symbol."""

    def pass_times(self) -> list[str]:
        """Give the time of each pass, in the order in which they first ran."""
        rows = [*self.seconds.items(), ("all passes", sum(self.seconds.values()))]
        return [f"{1000 * time:9.2f} ms  {name.strip('_').replace('_', ' ')}" for name, time in rows]

"""The changes that a comparison finds, each with the Go source that shows it."""

from typing import Literal, NamedTuple

from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.compatibility.members import Member
from objsmith.exportdata.go.compatibility.scope import Found, Scope
from objsmith.exportdata.go.compatibility.shapes import Key
from objsmith.exportdata.go.package import Package
from objsmith.exportdata.go.paths import is_internal
from objsmith.exportdata.go.syntax import Printer


class Change(NamedTuple):
    """One difference between two versions of an API, and whether it can stop a client from compiling."""

    kind: Literal["added", "removed", "changed"]
    name: str
    """`F` for a declaration, `T.M` for a field or method, and empty for a whole package."""
    old: str | None
    """Go source, or None if it was added."""
    new: str | None
    """Go source, or None if it was removed."""
    breaking: bool
    reason: str
    package: str
    """The import path. It can be that of an internal package or a dependency, whose types the API hands out."""


class Verdict(NamedTuple):
    """Whether a change breaks clients, and why."""

    breaking: bool
    reason: str


def breaking(reason: str) -> Verdict:
    """Return the verdict that some client no longer compiles."""
    return Verdict(True, reason)


def compatible(reason: str) -> Verdict:
    """Return the verdict that every client still compiles."""
    return Verdict(False, reason)


Shown = Key | tuple[Member, str] | Package | None
"""What one side of a change shows: a declaration, a member with its name, a package, or nothing."""


class Subject(NamedTuple):
    """What a verdict is about. `name` has the path that both versions share."""

    name: Key
    old: Shown
    new: Shown


class Report:
    """Gathers changes."""

    def __init__(self, old: Scope, new: Scope) -> None:
        self._old, self._new = old, new
        self._printers: dict[int, Printer] = {}  # by the id of the file
        self.changes: list[Change] = []

    def add(self, subject: Subject, verdict: Verdict | None) -> None:
        """Note a change, if there is one. Of a dependency, only what breaks clients is worth noting."""
        if verdict is None:
            return
        path, name = subject.name
        file = self._old.files.get(path, self._new.files.get(path))
        if not (verdict.breaking or file is not None or is_internal(path)):
            return
        old, new = self._source(subject.old, self._old), self._source(subject.new, self._new)
        kind: Literal["added", "removed", "changed"]
        kind = "added" if subject.old is None else "removed" if subject.new is None else "changed"
        self.changes.append(Change(kind, name, old, new, *verdict, path if file is None else file.path))

    def _source(self, shown: Shown, scope: Scope) -> str | None:
        match shown:
            case Package():
                return f"package {self._printer(shown).name(shown.name)}"
            case (Member() as member, str(name)):
                return self._member_source(member, name, scope)
            case (str(path), str(name)):
                found = scope.find((path, name))
                return self._printer(found.file).declaration(found.declaration, multiline=True) if found else name
        return None

    def _member_source(self, member: Member, name: str, scope: Scope) -> str:
        match member.owner.kind == "named" and scope.find(member.owner.label):
            case Found(gotypes.TypeDecl(underlying=of, methods=methods), file):
                items: list[gotypes.Method | gotypes.Field | gotypes.InterfaceMethod] = [*methods]
                match of:
                    case gotypes.Struct(fields=listed) | gotypes.Interface(methods=listed):
                        items += listed
                for item in items:
                    if item.name == name:
                        return self._printer(file).member(item)
        return name

    def _printer(self, file: Package) -> Printer:
        if id(file) not in self._printers:
            self._printers[id(file)] = Printer(file)
        return self._printers[id(file)]

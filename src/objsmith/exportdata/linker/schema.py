"""What a language tells the linker."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from objsmith.errors import Diagnostic, UsageError
from objsmith.exportdata.reader import ElementReader
from objsmith.exportdata.wire_format import META, Section, foreign_section, members_of


class Identity(NamedTuple):
    """What a keyed element stands for."""

    key: Hashable
    """Equal keys are one thing, whatever the file. Messages join the parts of a tuple with dots."""
    is_stub: bool = False
    """Whether the element only names what another file defines."""
    summary: Hashable = None
    """If given, two definitions agree when their summaries do. Otherwise their whole contents must."""


Identify = Callable[[ElementReader], Identity]


class Schema:
    """A language's rules for linking.

    `keyed` gives, by section, the function that reads an element's identity from the start of its
    payload. Each entry of `parallel` lists sections whose elements share an index and move as one.
    Elements of the `merged` sections that have equal contents become one element.
    """

    def __init__(
        self,
        sections: type[Section],
        *,
        keyed: Mapping[Section, Identify] | None = None,
        parallel: Sequence[Sequence[Section]] = (),
        merged: Sequence[Section] = (),
    ) -> None:
        self.sections = sections
        self.members = members_of(sections)
        self.keyed = dict(keyed or {})
        self.parallel = tuple(tuple(group) for group in parallel if group)
        self.merged = tuple(sorted(merged))
        self._check()

    def group_of(self, section: Section) -> tuple[Section, ...]:
        """Return the sections that move with `section`, itself included."""
        return next((group for group in self.parallel if section in group), (section,))

    def _check(self) -> None:
        grouped = [section for group in self.parallel for section in group]
        for section in (*self.keyed, *grouped, *self.merged):
            if type(section) is not self.sections:
                raise foreign_section(section, self.sections, "Schema")
            if section <= META:
                what = "holds the strings or the roots, which have rules of their own"
            elif [*grouped, *self.merged].count(section) > 1:
                what = "appears more than once among the parallel and merged sections"
            elif section in self.keyed and section in self.merged:
                what = "is both keyed and merged by contents"
            elif sum(member in self.keyed for member in self.group_of(section)) > 1:
                what = "is in a parallel group with two keyed sections"
            else:
                continue
            raise UsageError(Diagnostic("Schema", f"{section.name} {what}"))

"""One function's unwind record, whichever format it was read from."""

from abc import ABC, abstractmethod
from bisect import bisect_right

from objsmith.dwarf.frame_program import Rules
from objsmith.dwarf.operation import Op


class UnwindRecord(ABC):
    """One function's unwind record. In an object, `start` counts from the start of `section`."""

    __slots__ = ("section", "size", "start")

    section: int  # an index; 0 in a program or library
    start: int
    size: int

    def __repr__(self) -> str:
        return f"<Record {self.name or '?'} at {self.start:#x}, {self.size} bytes>"

    @property
    @abstractmethod
    def name(self) -> str:
        """The function's name, or an empty string if no symbol starts there."""

    @property
    @abstractmethod
    def signal_frame(self) -> bool:
        """Whether the function is entered by a signal or an interrupt, not a call."""

    @property
    @abstractmethod
    def personality(self) -> str | None:
        """The routine that handles exceptions, or a pointer to it: a symbol or an address."""

    @property
    @abstractmethod
    def lsda(self) -> str | None:
        """The language-specific data area: a symbol, `section+offset` or an address."""

    @property
    @abstractmethod
    def rows(self) -> list[tuple[int, Op]]:
        """The rows as the writer takes them, without the target's entry state."""

    @property
    @abstractmethod
    def rules(self) -> list[Rules]:
        """The rules at offset 0 and wherever they change."""

    def rules_at(self, offset: int) -> Rules | None:
        """Return the rules in force at an offset from the function's start, or None outside it."""
        return next(iter(self.rules_between(offset, offset + 1)), None)

    def rules_between(self, start: int, end: int) -> list[Rules]:
        """Return the rules that are in force somewhere from offset `start` up to `end`."""
        start, last = max(start, 0), min(end, self.size) - 1
        if start > last:
            return []
        rules = self.rules
        first, stop = (bisect_right(rules, edge, key=lambda entry: entry.offset) for edge in (start, last))
        return rules[first - 1 : stop]

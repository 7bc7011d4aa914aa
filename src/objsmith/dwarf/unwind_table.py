"""Look up a file's unwind records by name or address."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from objsmith.dwarf.frame_program import Rules
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import cached_property

Places = Iterable[tuple[str, tuple[int, int]]]  # each symbol's name, with its section and address


class UnwindTable:
    """A file's unwind records, to look up by name or address. `read_unwind` returns it."""

    def __init__(
        self,
        name: str,
        records: Iterable[UnwindRecord],
        section_name: Callable[[int], str] | None,
        places: Callable[[], Places],
    ) -> None:
        self.records = list(records)
        self._name, self._places = name, places
        self._section_name = section_name  # only an object's records go by section

    def __iter__(self) -> Iterator[UnwindRecord]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __contains__(self, name: object) -> bool:
        return name in self._record_of_name

    def __getitem__(self, name: str) -> UnwindRecord:
        """Return the record of a function, by any of its names."""
        if name not in self._record_of_name:
            what = f"no function named {name!r} has an unwind record"
            raise UsageError(Diagnostic(self._name, what, "`records` lists those that have one"))
        return self._record_of_name[name]

    def record_at(self, address: int, section: str | int | None = None) -> UnwindRecord | None:
        """Return the record that covers an address, or None.

        In an object, `address` is an offset in `section`, a name or an index. It may be left out
        if all records are in one section.
        """
        records = self._records_of_section.get(self._section_index(section), [])
        position = bisect_right(records, address, key=lambda record: record.start) - 1
        is_covered = position >= 0 and address < records[position].start + records[position].size
        return records[position] if is_covered else None

    def rules_at(self, address: int, section: str | int | None = None) -> Rules | None:
        """Return the rules in force at an address, given as for `record_at`, or None."""
        record = self.record_at(address, section)
        return record.rules_at(address - record.start) if record else None

    def _section_index(self, section: str | int | None) -> int:
        if not self._section_name:
            return 0
        if isinstance(section, int):
            return section
        found = self._sections_of_name.get(section, [0])
        if len(found) > 1:
            what = f"{len(found)} sections{f' named {section!r}' if section else ''} have unwind records"
            raise UsageError(Diagnostic(self._name, what, "give section=, a name or an index"))
        return found[0]

    @cached_property
    def _records_of_section(self) -> dict[int, list[UnwindRecord]]:
        records: dict[int, list[UnwindRecord]] = {}
        for record in sorted(self.records, key=lambda record: (record.start, record.size)):
            records.setdefault(record.section, []).append(record)
        return records

    @cached_property
    def _sections_of_name(self) -> dict[str | None, list[int]]:
        sections: dict[str | None, list[int]] = {}
        for index in self._records_of_section:
            for name in (None, self._section_name and self._section_name(index)):
                sections.setdefault(name, []).append(index)
        return sections

    @cached_property
    def _record_of_name(self) -> dict[str, UnwindRecord]:
        record_at = {(record.section, record.start): record for record in reversed(self.records)}
        return {name: record_at[place] for name, place in self._places() if place in record_at}

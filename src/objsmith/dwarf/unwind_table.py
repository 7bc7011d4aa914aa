"""`read_unwind`: look up a file's unwind records by name or address."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from objsmith.dwarf.frame_program import Rules
from objsmith.dwarf.frame_reader import Record, read_records
from objsmith.elf.view import File
from objsmith.errors import Diagnostic, UsageError
from objsmith.sources import Linkable, contents_of, name_of


class UnwindTable:
    """A file's unwind records, to look up by name or address."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.records = read_records(file)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __contains__(self, name: object) -> bool:
        return name in self._record_of_name

    def __getitem__(self, name: str) -> Record:
        """Return the record of a function, by any of its names."""
        if name not in self._record_of_name:
            what = f"no function named {name!r} has an unwind record"
            raise UsageError(Diagnostic(self._file.name, what, "`records` lists those that have one"))
        return self._record_of_name[name]

    def record_at(self, address: int, section: str | int | None = None) -> Record | None:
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
        if not self._file.is_object:
            return 0
        if isinstance(section, int):
            return section
        found = self._sections_of_name.get(section, [0])
        if len(found) > 1:
            what = f"{len(found)} sections{f' named {section!r}' if section else ''} have unwind records"
            raise UsageError(Diagnostic(self._file.name, what, "give section=, a name or an index"))
        return found[0]

    @cached_property
    def _records_of_section(self) -> dict[int, list[Record]]:
        records: dict[int, list[Record]] = {}
        for record in sorted(self.records, key=lambda record: (record.start, record.size)):
            records.setdefault(record.section, []).append(record)
        return records

    @cached_property
    def _sections_of_name(self) -> dict[str | None, list[int]]:
        sections: dict[str | None, list[int]] = {}
        for index in self._records_of_section:
            for name in (None, self._file.section_name(index)):
                sections.setdefault(name, []).append(index)
        return sections

    @cached_property
    def _record_of_name(self) -> dict[str, Record]:
        file, symbols = self._file, self._file.view.symbols
        record_at = {(record.section, record.start): record for record in reversed(self.records)}
        places = ((symbols.name[row], file.place_of(row)) for row in file.named_symbols())
        return {name: record_at[place] for name, place in places if place in record_at}


def read_unwind(source: Linkable) -> UnwindTable:
    """Read the unwind table of an object, program or library: a path, its bytes or a writer."""
    return UnwindTable(File.of(contents_of(source, "read_unwind"), name_of(source)))

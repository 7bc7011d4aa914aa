"""The parts of a dump that mean the same for every format: unwind rules, source lines and code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

from objsmith.binary import encode_name
from objsmith.dump.functions import Function, Label, all_functions, select
from objsmith.dump.inputs import AnyFile, subject_of
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts, Table
from objsmith.dwarf.line_reader import LineRow
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import Diagnostic, ObjsmithError, printable
from objsmith.frozen import cached_property


class Request(NamedTuple):
    """What to show."""

    parts: Sequence[str]  # names of a `Parts`' methods, in the order of the output
    function: str | None = None
    demangle: bool = False
    top: int | None = None  # how many symbols the sizes list; None for no sizes
    checks: bool = True  # whether to mark the unwind rules that the code contradicts

    def show(self, name: str) -> str:
        """Return a symbol's name as it is shown."""
        if self.demangle:
            from objsmith.linking.spelling import demangle

            name = demangle(encode_name(name))
        return printable(name)


class Parts(ABC):
    """One file, with a method for each part. A damaged part costs only that part: its error goes to `errors`."""

    FOREIGN_PARTS: ClassVar[tuple[str, ...]]  # those that only the other format has

    def __init__(self, file: AnyFile, request: Request, errors: list[Diagnostic]) -> None:
        self._file, self._request, self._all_errors = file, request, errors
        self._errors: set[Diagnostic] = set()
        self._findings: dict[UnwindRecord, Facts] = {}

    def facts(self) -> Facts:
        """Return the parts that were asked for."""
        parts = (part for part in self._request.parts if part not in self.FOREIGN_PARTS)
        return {"name": printable(self._file.name), **{part: self.attempt(getattr(self, part)) for part in parts}}

    def attempt(self, work: Callable[..., Any]) -> Any:
        """Return what `work` does, or note its error and return None."""
        try:
            return work()
        except ObjsmithError as error:
            self._all_errors += [fault for fault in error.diagnostics if fault not in self._errors]
            self._errors.update(error.diagnostics)
            return None

    @property
    @abstractmethod
    def labels(self) -> list[Label]:
        """The symbols in code. Of those at one place, the best name comes first."""

    @property
    @abstractmethod
    def records(self) -> Sequence[UnwindRecord]:
        """The unwind records."""

    @property
    @abstractmethod
    def _lines(self) -> list[LineRow]:
        """The rows of the line tables."""

    @abstractmethod
    def count_sizes(self, sizes: Sizes) -> None:
        """Add the file's sections and symbols to `sizes`."""

    @abstractmethod
    def _relocation_tables(self) -> list[Facts]:
        """Return all the relocations."""

    @abstractmethod
    def _relocated_section(self, table: Facts) -> int:
        """Return the section, as a `Label` has it, that a table's offsets count from."""

    @cached_property
    def chosen(self) -> list[Function] | None:
        """The functions to keep to, or None for the whole file."""
        wanted = self._request.function
        return None if wanted is None else select(self.labels, wanted, lambda: self._functions(self.records))

    def _functions(self, records: Sequence[UnwindRecord]) -> list[Function]:
        return all_functions(self.labels, records)

    @cached_property
    def _chosen_records(self) -> Sequence[UnwindRecord]:
        if (chosen := self.chosen) is None:
            return self.records
        return [
            record
            for record in self.records
            if any(
                f.section == record.section and -record.size < record.start - f.start < f.end - f.start for f in chosen
            )
        ]

    @staticmethod
    def check(files: "Sequence[Parts]") -> None:
        """Find the first rule of each record that the code contradicts. Many small files are quicker together."""
        from objsmith.code.files import check_files

        try:
            results = check_files([subject_of(one._file, one._chosen_records) for one in files])
        except ObjsmithError:
            # Damage is reported by the part that shows it. It must not cost the other files their marks.
            for one in files if len(files) > 1 else ():
                Parts.check([one])
            return
        for one, checked in zip(files, results, strict=True):
            for record, finding in checked.findings:
                rules = {"register": finding.register, "given": finding.given, "needed": finding.needed}
                one._findings[record] = {"address": record.start + finding.offset, **rules}

    def _section_name(self, section: int) -> str | None:
        return printable(self._file.section_name(section)) if section else None

    def relocations(self) -> list[Facts]:
        """Return each table of relocations."""
        tables = self._relocation_tables()
        if self.chosen is None:
            return tables
        for table in tables:
            section, offsets = self._relocated_section(table), table["entries"]["offset"]
            spans = [range(f.start, f.end) for f in self.chosen if f.section == section]
            rows = [row for span in spans for row, offset in enumerate(offsets) if offset in span]
            table["entries"] = table["entries"].take(rows)
        return [table for table in tables if table["entries"]]

    def unwind(self) -> list[Facts]:
        """Return each function's unwind rules."""
        show, records, findings = self._request.show, self._chosen_records, self._findings
        return [
            {
                "function": show(self._file.name_at(record.section, record.start)) or None,
                "section": self._section_name(record.section),
                "start": record.start,
                "size": record.size,
                "personality": (personality := record.personality) and show(personality),
                "lsda": (lsda := record.lsda) and show(lsda),
                "signal_frame": record.signal_frame,
                "rules": self.attempt(lambda record=record: record.rules),
                "wrong": findings.get(record),
            }
            for record in records
        ]

    def lines(self) -> Table:
        """Return the source line tables."""
        chosen = self.chosen
        rows = [
            (self._section_name(row.section), row.address, printable(row.file), *row[4:])
            for row in self._lines
            if chosen is None or any(function.covers(row.section, row.address - row.is_end) for function in chosen)
        ]
        return Table.of_rows("section address file line column is_statement prologue_end is_end", rows)

    def code(self) -> list[Facts]:
        """Return each function's instructions."""
        from objsmith.dump.code import Listing

        relocations = [
            (self._relocated_section(table), entry)
            for table in self.attempt(self.relocations) or []
            for entry in table["entries"].to_objects()
        ]
        records, lines = self.attempt(lambda: self.records) or [], self.attempt(lambda: self._lines) or []
        listing = Listing(self._file, relocations, records, self._findings, lines, self._request.show)
        return [
            {
                "function": self._request.show(function.name) or None,
                "section": self._section_name(function.section),
                "start": function.start,
                "size": function.end - function.start,
                "instructions": self.attempt(partial(listing.instructions, function)),
            }
            for function in self.chosen or self._functions(records)
        ]

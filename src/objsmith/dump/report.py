"""Gather the facts that were asked for, file by file. A damaged part costs only that part."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from objsmith.binary import encode_name
from objsmith.dump import structure
from objsmith.dump.functions import Function, all_functions, function_names, select
from objsmith.dump.inputs import Other
from objsmith.dump.linkage import Linkage
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts, Table
from objsmith.dwarf.frame_reader import Dialects, Record, read_records
from objsmith.dwarf.line_reader import LineRow, read_lines
from objsmith.elf import constants as elf
from objsmith.elf.view import File, View
from objsmith.errors import Diagnostic, ObjsmithError, printable

_MAX_SUGGESTION_POOL = 20_000


class Request(NamedTuple):
    """What to show."""

    parts: Sequence[str]  # names of `_Subject`'s methods, in the order of the output
    function: str | None = None
    demangle: bool = False
    top: int | None = None  # how many symbols the sizes list; None for no sizes


class Report:
    """The facts about some files. `errors` and `sizes` are complete once `files` has run out."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.errors: list[Diagnostic] = []
        self.dialects: Dialects = {}
        self._linkage: Linkage | None = None
        self._sizes = Sizes()

    def files(self, inputs: Iterable[File | Other]) -> Iterator[Facts]:
        """Yield each file's facts; if one function was asked for, only of the files that have it."""
        wanted, is_found = self.request.function, False
        candidates: list[str] = []
        for file in inputs:
            if isinstance(file, Other):
                self._sizes.add_other(file.size)
                if file.is_error:
                    self.errors.append(file.reason)
                elif wanted is None and self.request.parts:
                    yield {"name": printable(file.name), "skipped": printable(file.reason.what)}
                continue
            subject = _Subject(self, file)
            if self.request.top is not None:
                subject.attempt(lambda file=file: self._sizes.add(file, self.linkage(file.view).symbol_names))
            if wanted is not None and not subject.attempt(lambda subject=subject: subject.chosen):
                candidates += subject.attempt(lambda file=file: function_names(file)) or []
            elif self.request.parts:
                is_found = True
                yield subject.facts()
        if wanted is not None and not is_found and not self.errors:
            self.errors.append(_no_such_function(wanted, candidates))

    @property
    def sizes(self) -> Facts | None:
        """The sizes over all files, if they were asked for."""
        return None if self.request.top is None else self._sizes.facts(self.request.top)

    def show(self, name: str) -> str:
        """Return a symbol's name as it is shown."""
        if self.request.demangle:
            from objsmith.linker.model.demangle import demangle

            name = demangle(encode_name(name))
        return printable(name)

    def linkage(self, view: View) -> Linkage:
        """Return a view's symbols and relocations; its files come one after the other."""
        if self._linkage is None or self._linkage.view is not view:
            self._linkage = Linkage(view, self.show if self.request.demangle else None)
        return self._linkage


def _no_such_function(wanted: str, names: list[str]) -> Diagnostic:
    from difflib import get_close_matches

    names = list(dict.fromkeys(names))
    similar = list(islice((name for name in names if wanted in name), 3))
    similar = similar or get_close_matches(wanted, names[:_MAX_SUGGESTION_POOL])
    hint = f"did you mean {', '.join(similar)}?" if similar else "--symbols lists the names"
    return Diagnostic("--function", f"no function '{wanted}' is defined", hint)


class _Subject:
    """One file, with a method for each part."""

    def __init__(self, report: Report, file: File) -> None:
        self._report, self._file, self._linkage = report, file, report.linkage(file.view)
        self._errors: set[Diagnostic] = set()

    def facts(self) -> Facts:
        facts: Facts = {"name": printable(self._file.name)}
        for part in self._report.request.parts:
            gather = getattr(self, part, None)
            facts[part] = self.attempt(gather or partial(getattr(structure, part), self._file))
        return facts

    def attempt(self, work: Callable[..., Any]) -> Any:
        """Return what `work` does, or note its error and return None."""
        try:
            return work()
        except ObjsmithError as error:
            self._report.errors += [fault for fault in error.diagnostics if fault not in self._errors]
            self._errors.update(error.diagnostics)
            return None

    @cached_property
    def chosen(self) -> list[Function] | None:
        """The functions to keep to, or None for the whole file."""
        wanted = self._report.request.function
        return None if wanted is None else select(self._file, wanted, self._linkage.symbol_names, lambda: self._records)

    def _is_chosen(self, section: int, address: int) -> bool:
        return self.chosen is None or any(function.covers(section, address) for function in self.chosen)

    @cached_property
    def _records(self) -> list[Record]:
        return read_records(self._file, self._report.dialects)

    @cached_property
    def _lines(self) -> list[LineRow]:
        return read_lines(self._file)

    def _section_name(self, section: int) -> str | None:
        return printable(self._file.section_name(section)) if section else None

    def symbols(self) -> list[Facts]:
        tables = self._linkage.symbols(self._file)
        if self.chosen is None:
            return tables
        places, named = {function[:2] for function in self.chosen}, set(self._file.named_symbols())
        for index, table in zip(self._file.typed(elf.SHT_SYMTAB, elf.SHT_DYNSYM), tables, strict=True):
            rows = enumerate(self._file.symbol_rows(index))
            kept = [number for number, row in rows if row in named and self._file.place_of(row) in places]
            table["entries"] = table["entries"].take(kept)
        return [table for table in tables if table["entries"]]

    def relocations(self) -> list[Facts]:
        tables = self._linkage.relocations(self._file)
        if self.chosen is None:
            return tables
        for table in tables:
            section, offsets = self._relocated_section(table), table["entries"]["offset"]
            spans = [range(f.start, f.end) for f in self.chosen if f.section == section]
            table["entries"] = table["entries"].take(
                [n for span in spans for n, at in enumerate(offsets) if at in span]
            )
        return [table for table in tables if table["entries"]]

    def _relocated_section(self, table: Facts) -> int:
        """Return the section, as a `Place` has it, that a table's offsets count from."""
        index: int = table["applies_to_index"]
        sections = self._file.sections
        is_loaded = not 0 < index < len(sections) or sections[index].flags & elf.SHF_ALLOC
        return 0 if is_loaded and not self._file.is_object else index

    def unwind(self) -> list[Facts]:
        records = self._records
        if (chosen := self.chosen) is not None:
            records = [
                record
                for record in records
                if any(
                    f.section == record.section and -record.size < record.start - f.start < f.end - f.start
                    for f in chosen
                )
            ]
        show = self._report.show
        return [
            {
                "function": show(record.name) or None,
                "section": self._section_name(record.section),
                "start": record.start,
                "size": record.size,
                "personality": (personality := record.personality) and show(personality),
                "lsda": (lsda := record.lsda) and show(lsda),
                "signal_frame": record.signal_frame,
                "rules": self.attempt(lambda record=record: record.rules),
            }
            for record in records
        ]

    def lines(self) -> Table:
        rows = [
            (self._section_name(row.section), row.address, printable(row.file), *row[4:])
            for row in self._lines
            if self._is_chosen(row.section, row.address - row.is_end)
        ]
        return Table.of_rows("section address file line column is_statement prologue_end is_end", rows)

    def code(self) -> list[Facts]:
        from objsmith.dump.code import Listing

        relocations = [
            (self._relocated_section(table), entry)
            for table in self.attempt(self.relocations) or []
            for entry in table["entries"].to_objects()
        ]
        records, lines = self.attempt(lambda: self._records) or [], self.attempt(lambda: self._lines) or []
        listing = Listing(self._file, relocations, records, lines, self._report.show)
        return [
            {
                "function": self._report.show(function.name) or None,
                "section": self._section_name(function.section),
                "start": function.start,
                "size": function.end - function.start,
                "instructions": self.attempt(partial(listing.instructions, function)),
            }
            for function in self.chosen or all_functions(self._file, records)
        ]

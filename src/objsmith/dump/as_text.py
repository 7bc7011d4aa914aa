"""Show facts as text for people."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import add

from objsmith.dump.layout import (
    DECIMAL,
    FAULT,
    HEADING,
    HEX,
    KIND,
    NAME,
    NUMBER,
    SOURCE,
    TEXT,
    TITLE,
    Column,
    Style,
    text_width,
)
from objsmith.dump.report import Report
from objsmith.dump.table import Facts, Spellings, Table
from objsmith.dwarf.frame_program import Rules

_KIND_OF_TYPE = {"REL": "object", "EXEC": "program", "DYN": "shared library", "DLL": "library", "IMPORT": "import"}
_BAR_WIDTH = 30
_MAX_NOTE_DIGITS = 64


def render(report: Report, files: Iterable[Facts], style: Style) -> Iterator[str]:
    """Yield the text in pieces. A part with nothing in it is left out, unless no part has anything."""
    page = _Page(style)
    separator = ""
    for facts in files:
        title = style.paint(TITLE, facts["name"])
        if "skipped" in facts:
            yield f"{separator}{title}: skipped: {facts['skipped']}\n"
        else:
            pieces = page.pieces(facts, report.request.parts)
            first = next(pieces, None)
            if first is None:
                absent = " or ".join(part for part in report.request.parts if facts.get(part) is not None)
                foreign = " or ".join(part for part in report.request.parts if part not in facts)
                first = f": no {absent}\n" if absent else f": its format has no {foreign} part\n" if foreign else "\n"
            elif not facts.get("header"):
                first = "\n" + first
            yield separator + title + first
            yield from pieces
        separator = "\n"
    if (sizes := report.sizes) and sizes["total"]:
        yield page.sizes(sizes)[not separator :]


class _Page:
    """A method for each part."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._table, self._paint = style.table, style.paint
        self._rule_texts = Spellings(lambda rule: str(rule) if rule else "-")
        self._addends = Spellings(lambda addend: f"{addend:+#x}" if addend else "")
        # By the identity of a list of rules, which is kept so that it stays unique.
        self._rule_tables: dict[tuple[int, int], tuple[list[Rules], str, list[int]]] = {}

    def pieces(self, facts: Facts, parts: Sequence[str]) -> Iterator[str]:
        for part in parts:
            if facts.get(part):
                text = getattr(self, part)(facts[part])
                yield from [text] if isinstance(text, str) else text

    def header(self, header: Facts) -> str:
        kind = _KIND_OF_TYPE.get(header["type"], "file")
        if header["format"] != "ELF":
            return _windows_header(header, kind)
        if header["type"] == "DYN" and header["interpreter"]:
            kind = "position-independent program"
        details = [f"{header['machine']} {kind} ({header['type']})", f"{header['size']:,} bytes"]
        details += [f"{field} {header[field]:#x}" for field in ("entry", "osabi", "flags") if header[field]]
        if header["interpreter"]:
            details.append(f"interpreter {header['interpreter']}")
        return f": {', '.join(details)}\n"

    def sections(self, table: Table) -> str:
        columns: list[Column] = [
            ("#", DECIMAL, "", table["index"]),
            ("name", TEXT, NAME, table["name"]),
            ("type", TEXT, KIND, table["type"]),
            ("flags", TEXT, "", table["flags"]),
            ("address", HEX, NUMBER, table["address"]),
            ("offset", HEX, NUMBER, table["offset"]),
            ("size", DECIMAL, "", table["size"]),
        ]
        headings = {"file_size": "in file", "align": "align", "entry_size": "entry", "link": "link", "info": "info"}
        columns += [(heading, DECIMAL, "", table[key]) for key, heading in headings.items() if key in table]
        return self._table("Sections", *columns)

    def groups(self, table: Table) -> str:
        kinds = ["COMDAT" if is_comdat else "plain" for is_comdat in table["is_comdat"]]
        if "selection" in table:
            kinds = [f"COMDAT {selection}" for selection in table["selection"]]
        return self._table(
            "Groups",
            ("#", DECIMAL, "", table["index"]),
            ("kind", TEXT, KIND, kinds),
            ("sections", TEXT, "", [" ".join(map(str, members)) for members in table["sections"]]),
            ("signature", TEXT, NAME, table["signature"]),
        )

    def segments(self, table: Table) -> str:
        return self._table(
            "Segments",
            ("type", TEXT, KIND, table["type"]),
            ("flags", TEXT, "", table["flags"]),
            ("address", HEX, NUMBER, table["address"]),
            ("offset", HEX, NUMBER, table["offset"]),
            ("in file", DECIMAL, "", table["file_size"]),
            ("in memory", DECIMAL, "", table["memory_size"]),
            ("align", DECIMAL, "", table["align"]),
            ("sections", TEXT, NAME, list(map(" ".join, table["sections"]))),
        )

    def dynamic(self, table: Table) -> str:
        values = [
            text or (str(value) if tag.endswith(("SZ", "ENT", "NUM", "COUNT")) else f"{value:#x}")
            for tag, value, text in zip(table["tag"], table["value"], table["text"], strict=True)
        ]
        return self._table("Dynamic entries", ("tag", TEXT, KIND, table["tag"]), ("value", TEXT, "", values))

    def notes(self, table: Table) -> str:
        contents = [
            text or digits[:_MAX_NOTE_DIGITS] + "..." * (len(digits) > _MAX_NOTE_DIGITS)
            for text, digits in zip(table["text"], table["bytes"], strict=True)
        ]
        return self._table(
            "Notes",
            ("section", TEXT, NAME, table["section"]),
            ("owner", TEXT, "", table["owner"]),
            ("type", TEXT, KIND, table["type"]),
            ("contents", TEXT, "", contents),
        )

    def directories(self, table: Table) -> str:
        return self._table(
            "Directories",
            ("name", TEXT, KIND, table["name"]),
            ("address", HEX, NUMBER, table["address"]),
            ("size", DECIMAL, "", table["size"]),
            ("section", TEXT, NAME, table["section"]),
        )

    def directives(self, words: list[str]) -> str:
        return self._table("Linker directives", ("directive", TEXT, "", words))

    def imports(self, table: Table) -> str:
        names = [name or f"@{ordinal}" for name, ordinal in zip(table["name"], table["ordinal"], strict=True)]
        columns: list[Column] = [("slot", HEX, NUMBER, table["slot"])] if None not in table["slot"] else []
        return self._table("Imports", *columns, ("from", TEXT, KIND, table["dll"]), ("name", TEXT, NAME, names))

    def exports(self, table: Table) -> str:
        pairs = zip(table["name"], table["forward"], strict=True)
        names = [(name or "(no name)") + (f" = {forward}" if forward else "") for name, forward in pairs]
        return self._table(
            "Exports",
            ("ordinal", DECIMAL, "", table["ordinal"]),
            ("address", HEX, NUMBER, table["address"]),
            ("type", TEXT, KIND, table["type"]),
            ("name", TEXT, NAME, names),
        )

    def symbols(self, tables: list[Facts]) -> Iterator[str]:
        for table in tables:
            if "storage_class" in (entries := table["entries"]):
                homes = zip(entries["section_index"], entries["section"], strict=True)  # many may share a name
                yield self._table(
                    "Symbols",
                    ("#", DECIMAL, "", entries["index"]),
                    ("value", HEX, NUMBER, entries["value"]),
                    ("type", TEXT, KIND, entries["type"]),
                    ("class", TEXT, "", entries["storage_class"]),
                    ("section", TEXT, "", [f"{number} {name}" if number else name for number, name in homes]),
                    ("name", TEXT, NAME, entries["name"]),
                )
            elif entries:
                yield self._table(
                    f"Symbols in {table['section']}",
                    ("#", DECIMAL, "", entries["index"]),
                    ("value", HEX, NUMBER, entries["value"]),
                    ("size", DECIMAL, "", entries["size"]),
                    ("type", TEXT, KIND, entries["type"]),
                    ("binding", TEXT, "", entries["binding"]),
                    ("visibility", TEXT, "", entries["visibility"]),
                    ("section", TEXT, "", entries["section"]),
                    ("name", TEXT, NAME, list(map(add, entries["name"], entries["version"]))),
                )

    def relocations(self, tables: list[Facts]) -> Iterator[str]:
        for table in tables:
            if entries := table["entries"]:
                targets = list(map(add, entries["symbol"], self._addends.each(entries["addend"])))
                yield self._table(
                    f"Relocations in {table['section']}",
                    ("offset", HEX, NUMBER, entries["offset"]),
                    ("type", TEXT, KIND, entries["type"]),
                    ("target", TEXT, NAME, targets),
                )

    def unwind(self, records: list[Facts]) -> Iterator[str]:
        for record in records:
            extras = [f"{key} {record[key]}" for key in ("personality", "lsda") if record[key]]
            extras += ["signal frame"] * record["signal_frame"]
            text = self._function_title("Unwind rules of", record, extras) + "\n"
            if table := record["rules"]:
                start = record["start"]
                width = max(((start + table[-1].offset).bit_length() + 3) // 4, len("address"))
                if (key := (id(table), width)) not in self._rule_tables:
                    self._rule_tables[key] = table, *self._rule_template(table, width)
                _, template, offsets = self._rule_tables[key]
                text += template % tuple(map(start.__add__, offsets))
                if wrong := record["wrong"]:
                    text = self._marked(text, bisect_right(offsets, wrong["address"] - start), wrong)
            yield text

    def _marked(self, text: str, row: int, wrong: Facts) -> str:
        """Add a note to a row of a record's text, where the rows count from 1."""
        lines = text.split("\n")  # an empty line, the title and the headings come first
        lines[row + 2] += "  " + self._paint(FAULT, _complaint(wrong))
        return "\n".join(lines)

    def _rule_template(self, table: list[Rules], width: int) -> tuple[str, list[int]]:
        """Return a record's text with a gap for each address, and the offsets that go there."""
        offsets, cfas, registers, signs = zip(*table, strict=True)
        columns = [["CFA", *self._rule_texts.each(cfas)]]
        for name in dict.fromkeys(chain.from_iterable(registers)):
            columns.append([name, *self._rule_texts.each([rules.get(name) for rules in registers])])
        if any(signs):
            columns.append(["return", *["signed" if is_signed else "-" for is_signed in signs]])
        layout = "".join([f"%-{text_width(column)}s  " for column in columns[:-1]]) + "%s"
        heading, *rows = map(layout.__mod__, zip(*columns, strict=True))
        address = f"\n  {self._paint(NUMBER, f'%{width}x')}  "
        return address.join([self._paint(HEADING, f"  {'address':>{width}}  {heading}"), *rows]) + "\n", list(offsets)

    def _function_title(self, what: str, function: Facts, extras: Sequence[str] = ()) -> str:
        place = f"{function['section']}+" if function["section"] else ""
        details = ", ".join([f"{place}{function['start']:#x}", f"{function['size']} bytes", *extras])
        name = function["function"] or "a function with no name"
        return f"\n{self._paint(TITLE, f'{what} {name}')} ({details})"

    def lines(self, table: Table) -> str:
        rows = table.to_objects()
        marks = [
            ""
            if row["is_end"]
            else " ".join(["statement"] * row["is_statement"] + ["prologue_end"] * row["prologue_end"])
            for row in rows
        ]
        columns: list[Column] = [
            ("section", TEXT, "", [section or "" for section in table["section"]]),
            ("address", HEX, NUMBER, table["address"]),
            ("source", TEXT, SOURCE, ["(end)" if row["is_end"] else _source(row) for row in rows]),
            ("marks", TEXT, "", marks),
        ]
        return self._table("Source lines", *columns[not any(table["section"]) :])

    def code(self, functions: list[Facts]) -> Iterator[str]:
        for function in functions:
            lines = self._instructions(function["instructions"]) if function["instructions"] else ()
            yield "\n".join([self._function_title("Code of", function), *lines, ""])

    def _instructions(self, instructions: list[Facts]) -> Iterator[str]:
        paint, texts = self._paint, self._rule_texts
        address_width = len(f"{instructions[-1]['address']:x}") + 2
        bytes_width = max(len(instruction["bytes"]) for instruction in instructions)
        indent = " " * (address_width + bytes_width + 6)
        for instruction in instructions:
            for source in instruction["lines"]:
                yield f"  {paint(SOURCE, _source(source))}  {source['text'] or ''}".rstrip()
            if rules := instruction["rules"]:
                saved = [f"{name}={texts[rule]}" for name, rule in rules.registers.items()]
                words = [f"; CFA={texts[rules.cfa]}", *saved, *["signed"] * rules.is_return_signed]
                yield indent + paint(HEADING, " ".join(words))
            if wrong := instruction["wrong"]:
                yield indent + paint(FAULT, f"; {_complaint(wrong)}")
            address = paint(NUMBER, f"{instruction['address']:{address_width}x}")
            target = f"  <{paint(NAME, instruction['target'])}>" if instruction["target"] else ""
            yield f"  {address}  {instruction['bytes']:{bytes_width}}  {instruction['text']}{target}"
            for relocation in instruction["relocations"]:
                target = paint(NAME, relocation["symbol"] + self._addends[relocation["addend"]])
                yield f"{indent}  {relocation['offset']:x}: {paint(KIND, relocation['type'])} {target}"

    def sizes(self, sizes: Facts) -> str:
        sections, symbols, others = sizes["sections"], sizes["symbols"], sizes["other_symbols"]
        text = self._table(
            f"Bytes by section ({sizes['total']:,} in all)",
            *self._shares("in file", sections["file_size"], sizes["total"]),
            ("in memory", DECIMAL, "", sections["memory_size"]),
            ("section", TEXT, NAME, sections["name"]),
        )
        if symbols:
            text += self._table(
                "Largest symbols",
                *self._shares("size", symbols["size"], sum(symbols["size"]) + others["size"]),
                ("section", TEXT, "", symbols["section"]),
                ("name", TEXT, NAME, symbols["name"]),
            )
            text += f"  and {others['count']:,} more, of {others['size']:,} bytes\n" * bool(others["count"])
        return text

    def _shares(self, heading: str, sizes: Sequence[int], total: int) -> list[Column]:
        largest = max(sizes)
        return [
            ("", TEXT, NUMBER, [self._style.bar(size / largest, _BAR_WIDTH) for size in sizes]),
            (" share", TEXT, "", [f"{size / total:6.1%}" for size in sizes]),
            (heading, DECIMAL, "", sizes),
        ]


def _windows_header(header: Facts, kind: str) -> str:
    details = [f"{header['machine']} {kind} ({header['format']})", f"{header['size']:,} bytes"]
    if header["format"] == "PE":
        details += [
            f"base {header['image_base']:#x}",
            f"entry {header['entry']:#x}",
            f"subsystem {header['subsystem']}",
        ]
        details += [f"stack {header['stack_reserved']:,}", f"flags {header['flags'] or 'none'}"]
    return f": {', '.join(details)}\n"


def _complaint(wrong: Facts) -> str:
    return f"WRONG at {wrong['address']:x}: the code needs {wrong['register']} = {wrong['needed']}"


def _source(row: Facts) -> str:
    return f"{row['file']}:{row['line']}" + (f":{row['column']}" if row["column"] else "")

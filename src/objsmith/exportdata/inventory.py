"""What a file holds, and where its bytes go."""

from collections.abc import Iterator, Sequence
from typing import Any

from objsmith.errors import printable
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.wire_format import FINGERPRINT_SIZE, STRINGS, Reference, Section

_SHOWN_CHARACTERS = 40
_COLUMNS = ("elements", "references", "index", "strings", "tables", "payloads", "total")


def summary(data: ExportData) -> dict[str, Any]:
    """Return the header's fields and each section's sizes. The parts of "bytes" add up to "size"."""
    sections = [_measure(data, section) for section in data.sections]
    parts = {part: sum(section[part] for section in sections) for part in ("index", "strings", "tables", "payloads")}
    return {
        "version": data.version,
        "markers": data.markers,
        "fingerprint": data.fingerprint.hex(),
        "hash": data.hash,
        "size": len(data.to_bytes()),
        "bytes": {"header": data.elements_start - parts["index"], **parts, "fingerprint": FINGERPRINT_SIZE},
        "sections": sections,
    }


def summary_lines(data: ExportData) -> Iterator[str]:
    """Yield `summary` as text."""
    facts = summary(data)
    markers = f"{'' if data.markers else 'no '}sync markers"
    yield f"{printable(data.name)}: version {data.version}, {markers}, {facts['size']} bytes"
    yield f"fingerprint {facts['fingerprint']} ({facts['hash'] or 'not a hash of these contents'})"
    yield ""
    total: dict[str, Any] = {
        "name": "all",
        **{column: sum(row[column] for row in facts["sections"]) for column in _COLUMNS},
    }
    width = max(len("section"), *(len(section.name) for section in data.sections))
    yield "section".ljust(width) + "".join(f"{column:>11}" for column in _COLUMNS)
    for row in (*facts["sections"], total):
        yield printable(row["name"]).ljust(width) + "".join(f"{row[column]:>11}" for column in _COLUMNS)
    yield ""
    yield ", ".join(f"{part} {size / facts['size']:.1%}" for part, size in facts["bytes"].items())


def elements(data: ExportData, sections: Sequence[Section]) -> Iterator[dict[str, Any]]:
    """Yield each element of `sections`: a string's text, or a table and a payload in hexadecimal."""
    for section in sections:
        for index in data.indices(section):
            head = {"section": section.name, "index": index, "size": len(data.raw(section, index))}
            if section == STRINGS:
                yield {**head, "text": data.string(index)}
            else:
                table = [[target.section.name, target.index] for target in data.table(section, index)]
                yield {**head, "table": table, "payload": data.payload(section, index).hex()}


def element_lines(data: ExportData, sections: Sequence[Section]) -> Iterator[str]:
    """Yield each element of `sections` as text, with a line for each slot of its table."""
    for section in sections:
        for index in data.indices(section):
            element = Reference(section, index)
            if section == STRINGS:
                yield f"{element}: {_quoted(data.string(index))}"
                continue
            yield f"{element}: {len(data.raw(*element))} bytes, {len(data.payload(*element))} of them payload"
            for slot, target in enumerate(data.table(*element)):
                text = data.string(target.index)[: _SHOWN_CHARACTERS + 1] if target.section == STRINGS else None
                yield f"  {slot} -> {target}" + ("" if text is None else f" {_excerpt(text)}")


def _measure(data: ExportData, section: Section) -> dict[str, Any]:
    size = sum(map(len, data.raw_elements(section)))
    with_table = () if section == STRINGS else list(data.indices(section))
    payloads = sum(len(data.payload(section, index)) for index in with_table)
    strings = size if section == STRINGS else 0
    return {
        "name": section.name,
        "elements": data.counts[section],
        "references": sum(len(data.table(section, index)) for index in with_table),
        "index": 4 * data.counts[section],
        "strings": strings,
        "tables": size - strings - payloads,
        "payloads": payloads,
        "total": size + 4 * data.counts[section],
    }


def _excerpt(text: str) -> str:
    return _quoted(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)


def _quoted(text: str) -> str:
    return f'"{printable(text)}"'

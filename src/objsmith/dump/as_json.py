"""Show facts as one JSON document, whose shape docs/dump.md gives."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from objsmith.dump.report import Report
from objsmith.dump.table import Facts, Memo, Table
from objsmith.dwarf.frame_program import Rules
from objsmith.errors import printable

FORMAT = 1


def render(report: Report, files: Iterable[Facts]) -> Iterator[str]:
    """Yield the document in pieces, a line for each file."""
    encode = json.JSONEncoder(default=Table.to_objects, separators=(",", ":"), check_circular=False).encode
    texts = Memo(str)

    def spell(rules: Rules, address: int) -> Facts:
        registers = dict(zip(rules.registers, texts.each(rules.registers.values()), strict=True))
        return {
            "address": address,
            "cfa": texts[rules.cfa],
            "registers": registers,
            "is_return_signed": rules.is_return_signed,
        }

    yield f'{{"format":{FORMAT},"files":['
    for number, facts in enumerate(files):
        for record in facts.get("unwind") or ():
            record["rules"] = record["rules"] and [
                spell(r, record["start"] + r.offset) for r in record["rules"]
            ]
        for function in facts.get("code") or ():
            for instruction in function["instructions"] or ():
                instruction["rules"] = instruction["rules"] and spell(
                    instruction["rules"], instruction["address"]
                )
        yield f"{',' if number else ''}\n{encode(facts)}"
    errors: list[Any] = [
        {"where": printable(error.where), "what": printable(error.what)} for error in report.errors
    ]
    yield f'\n],"sizes":{encode(report.sizes)},"errors":{encode(errors)}}}\n'

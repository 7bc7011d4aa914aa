"""Show facts as one JSON document, whose shape docs/dump.md gives."""

import json
from collections.abc import Iterable, Iterator

from objsmith.dump.report import Report
from objsmith.dump.table import Facts, Spellings, Table
from objsmith.dwarf.frame_program import Rules
from objsmith.errors import printable

FORMAT = 1


def render(report: Report, files: Iterable[Facts]) -> Iterator[str]:
    """Yield the document in pieces."""
    encode = json.JSONEncoder(default=Table.to_objects, separators=(",", ":"), check_circular=False).encode
    speller = _Speller()
    yield f'{{"format":{FORMAT},"files":['
    for number, facts in enumerate(files):
        for record in facts.get("unwind") or ():
            record["rules"] = record["rules"] and speller.table(record["rules"], record["start"])
        for function in facts.get("code") or ():
            for instruction in function["instructions"] or ():
                if rules := instruction["rules"]:
                    (instruction["rules"],) = speller.table([rules], instruction["address"] - rules.offset).to_objects()
        yield ",\n" if number else "\n"
        yield encode(facts)
    errors = [{"where": printable(error.where), "what": printable(error.what)} for error in report.errors]
    yield f'\n],"sizes":{encode(report.sizes)},"errors":{encode(errors)}}}\n'


class _Speller:
    """Turns rules into text, once for all the records that share them."""

    def __init__(self) -> None:
        self._texts = Spellings(str)
        # By the identity of a list of rules, which is kept so that it stays unique.
        self._columns: dict[int, tuple[list[Rules], tuple[int, ...], Facts]] = {}

    def table(self, table: list[Rules], start: int) -> Table:
        if id(table) not in self._columns:
            offsets, cfas, registers, signs = zip(*table, strict=True)
            spell = self._texts.each
            saved = [dict(zip(rules, spell(rules.values()), strict=True)) for rules in registers]
            self._columns[id(table)] = (
                table,
                offsets,
                {"cfa": spell(cfas), "registers": saved, "is_return_signed": signs},
            )
        _, offsets, columns = self._columns[id(table)]
        return Table({"address": [start + offset for offset in offsets], **columns})

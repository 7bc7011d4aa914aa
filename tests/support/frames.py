"""Unwind tables as readelf interprets them, and ours in the same terms."""

import re

from support.tools import run

_RECORD = re.compile(r"([0-9a-f]{8}) \w+ \w+ (?:CIE|FDE cie=(\w+) pc=(\w+)\.\.(\w+))")
_EXPRESSION = r"expr\(\w+\)"


def readelf_frames(machine, path):
    """Return (start, size, {address: (CFA, {register: rule})}) for each record."""
    text = run(machine.tool("readelf"), "-W", "--debug-dump=frames-interp,no-follow-links", path).stdout
    unwinding = machine.target.unwinding
    records, entry_of_cie = [], {}
    for block in text.split("\n\n"):
        head, *lines = block.strip("\n").split("\n")
        if not (match := _RECORD.match(head)):
            continue
        names = [unwinding.register_names[unwinding.registers[n]] for n in lines[0].split()[2:]] if lines else []
        rows = {}
        for line in lines[1:]:
            address, cfa, *cells = re.sub(r"r\d+ \((\S+)\)", r"\1", line).split()
            rows[int(address, 16)] = (
                cfa,
                {n: cell for n, cell in zip(names, cells, strict=True) if cell != "u"},
            )
        if match[2] is None:
            entry_of_cie[match[1]] = rows.get(0)
        else:
            start, end = int(match[3], 16), int(match[4], 16)
            records.append((start, end - start, _changes(rows or {start: entry_of_cie[match[2]]})))
    return records


def in_readelf_terms(start, size, rules):
    """The same for one of our records; `rules` are (address, CFA, {register: rule}), as text."""
    rows = {
        address: (
            re.sub(_EXPRESSION, "exp", cfa),
            {name: _cell(rule) for name, rule in registers.items() if rule != "undefined"},
        )
        for address, cfa, registers in rules
    }
    return start, size, _changes(rows)


def our_frames(table):
    """The same for an `UnwindTable`."""
    return [
        in_readelf_terms(
            record.start,
            record.size,
            [
                (record.start + rules.offset, str(rules.cfa), {n: str(r) for n, r in rules.registers.items()})
                for rules in record.rules
            ],
        )
        for record in table.records
    ]


def _cell(rule):
    for ours, theirs in [
        (r"\[cfa(.*)\]", r"c\1"),
        ("cfa(.*)", r"v\1"),
        (rf"\[{_EXPRESSION}\]", "exp"),
        (_EXPRESSION, "vexp"),
        ("same", "s"),
    ]:
        if match := re.fullmatch(ours, rule):
            return match.expand(theirs)
    return rule


def _changes(rows):
    items = list(rows.items())
    return dict(item for item, before in zip(items, [(0, 0), *items], strict=False) if item[1] != before[1])

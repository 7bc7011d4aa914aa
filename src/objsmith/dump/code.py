"""Disassemble functions, and set their relocations, unwind rules and source lines beside the instructions."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Generic, TypeVar

from objsmith.dump import names
from objsmith.dump.functions import Function
from objsmith.dump.inputs import AnyFile
from objsmith.dump.table import Facts
from objsmith.dwarf.line_reader import LineRow
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import Diagnostic, UsageError, printable

_MAX_SOURCE_SIZE = 1 << 24
_MAX_SOURCE_LINE = 200
_BRANCHES = {"call", "jmp", "bl", "b"}
_RIP_RELATIVE = re.compile(r"qword ptr \[rip ([+-] \w+)\]")
_RENAMED_IN_CAPSTONE_6 = {"CS_ARCH_ARM64": "CS_ARCH_AARCH64"}
_Item = TypeVar("_Item")


class ByAddress(Generic[_Item]):
    """Things that stand at a section and an address."""

    def __init__(self, items: Sequence[_Item], place_of: Callable[[_Item], tuple[int, int]]) -> None:
        self._items = sorted(items, key=place_of)
        self._places = list(map(place_of, self._items))

    def within(self, function: Function) -> list[_Item]:
        """Return those in a function."""
        first, last = (bisect_left(self._places, (function.section, edge)) for edge in function[1:3])
        return self._items[first:last]

    def before(self, function: Function) -> list[_Item]:
        """Return the last one at or before a function's start, in its section, if there is one."""
        last = bisect_right(self._places, function[:2]) - 1
        return [self._items[last]] if last >= 0 and self._places[last][0] == function.section else []


def require_capstone() -> Any:
    """Return the capstone module."""
    try:
        import capstone
    except ImportError:
        hint = "pip install 'objsmith[disassemble]'"
        raise UsageError(Diagnostic("--code", "disassembly needs capstone", hint)) from None
    return capstone


class Listing:
    """Lists the functions of one file."""

    def __init__(
        self,
        file: AnyFile,
        relocations: list[tuple[int, Facts]],
        records: Sequence[UnwindRecord],
        findings: dict[UnwindRecord, Facts],
        lines: list[LineRow],
        show: Callable[[str], str],
    ) -> None:
        target = names.target_of(file.machine)
        if target is None or target.capstone is None:
            raise UsageError(Diagnostic(file.name, f"machine {file.machine} cannot be disassembled"))
        self._file, self._show, self._disassembler = file, show, _disassembler(*target.capstone)
        self._relocations = ByAddress(relocations, lambda item: (item[0], item[1]["offset"]))
        self._records = ByAddress(records, lambda record: (record.section, record.start))
        self._findings = findings
        self._lines = ByAddress([row for row in lines if not row.is_end], lambda row: row[:2])

    def instructions(self, function: Function) -> list[Facts]:
        """Return a function's instructions. What starts inside an instruction is given to it."""
        code = self._file.code_at(function.section, function.start, function.end - function.start)
        instructions: list[Facts] = []
        for address, size, mnemonic, operands in self._disassembler.disasm_lite(code, function.start):
            offset = (address - function.start) % (1 << 64)
            instructions.append(
                {
                    "address": function.start + offset,
                    "bytes": code[offset : offset + size].hex(),
                    "text": f"{mnemonic} {operands}".rstrip(),
                    "target": self._branch_target(function, operands, address + size)
                    if mnemonic in _BRANCHES
                    else None,
                    "relocations": [],
                    "rules": None,
                    "wrong": None,
                    "lines": [],
                }
            )
        if instructions:
            self._annotate(function, instructions)
        return instructions

    def _annotate(self, function: Function, instructions: list[Facts]) -> None:
        starts = [instruction["address"] for instruction in instructions]

        def at(address: int) -> Facts:
            return instructions[max(bisect_right(starts, address) - 1, 0)]

        for _, relocation in self._relocations.within(function):
            instruction = at(relocation["offset"])
            instruction["relocations"].append(relocation)
            instruction["target"] = None
        for row in self._lines.within(function):
            source = {
                "file": printable(row.file),
                "line": row.line,
                "column": row.column,
                "text": _source_text(row),
            }
            if source not in (lines := at(row.address)["lines"])[-1:]:
                lines.append(source)
        for record in dict.fromkeys(self._records.before(function) + self._records.within(function)):
            first, end = (edge - record.start for edge in function[1:3])
            for rules in record.rules_between(first, end):
                at(record.start + rules.offset)["rules"] = rules
            if (finding := self._findings.get(record)) and function.covers(record.section, finding["address"]):
                at(finding["address"])["wrong"] = finding

    def _branch_target(self, function: Function, operands: str, following: int) -> str | None:
        """Name where a branch goes, or the pointer that it goes through."""
        if through := _RIP_RELATIVE.fullmatch(operands):
            operands = str(following + int(through[1].replace(" ", ""), 0))
        with suppress(ValueError):
            return self._show(self._file.name_at(function.section, int(operands.removeprefix("#"), 0))) or None
        return None


@cache
def _disassembler(architecture: str, mode: str) -> Any:
    capstone = require_capstone()
    if not hasattr(capstone, architecture):
        architecture = _RENAMED_IN_CAPSTONE_6[architecture]
    disassembler = capstone.Cs(getattr(capstone, architecture), getattr(capstone, mode))
    disassembler.skipdata = True
    return disassembler


def _source_text(row: LineRow) -> str | None:
    lines = _source_lines(os.path.abspath(os.path.join(row.directory, row.file)))
    if not 1 <= row.line <= len(lines):
        return None
    text = lines[row.line - 1].decode("utf-8-sig", "surrogateescape")
    return printable(text.strip()[:_MAX_SOURCE_LINE].expandtabs(4))


@lru_cache(maxsize=64)
def _source_lines(path: str) -> list[bytes]:
    # A size of zero also rules out the endless files under /proc.
    with suppress(OSError):
        if os.path.isfile(path) and 0 < os.path.getsize(path) <= _MAX_SOURCE_SIZE:
            with open(path, "rb") as file:
                return file.read(_MAX_SOURCE_SIZE).splitlines()
    return []

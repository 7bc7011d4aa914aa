"""Disassemble an image's functions with capstone, and say where each instruction can lead."""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from support.tools import need_module


class Kind(Enum):
    PLAIN = auto()
    PADDING = auto()
    CALL = auto()
    BRANCH = auto()
    JUMP = auto()
    INDIRECT_JUMP = auto()
    RETURN = auto()
    TRAP = auto()


_PATTERN_OF_KIND = {
    Kind.PADDING: "nop",
    Kind.CALL: "call|blr?",
    Kind.JUMP: "jmp|br?",
    Kind.BRANCH: r"j\w+|b\.\w+|[ct]bn?z",
    Kind.RETURN: "ret(a[ab])?",
    Kind.TRAP: "ud[12f]|int3|hlt|brk",
}
# What the headers of C, C++ and Rust declare never to return.
_NEVER_RETURNING = re.compile(
    r"(abort|_?exit|_*(sig)?longjmp(_chk)?|_Unwind_Resume|__assert_fail|__stack_chk_fail|_ZSt9terminatev"
    r"|__cxa_(throw\w*|rethrow|bad_\w+|call_unexpected|call_terminate)|_ZSt\d+__throw_\w+|_ZSt21__glibcxx_assert_fail\w+"
    r"|_ZN4llvm\d+(report_fatal_error|report_bad_alloc_error|llvm_unreachable_internal)\w+"
    r"|_(ZN|R\w*)(4core|5alloc|3std)\S*(9panicking\d+(panic(?!_count)|assert_failed|begin_panic)|_fail(ed)?(\d|$)"
    r"|handle_alloc_error|handle_error|capacity_overflow|\dpanic_(?!count)|7process5abort|resume_unwind)\S*)$"
)


class Instruction(NamedTuple):
    size: int
    kind: Kind
    mnemonic: str
    operands: str
    target: int | None  # of a direct branch or call; or the address in the GOT slot that one goes through

    def __str__(self):
        return f"{self.mnemonic} {self.operands}"


@cache
def disassembler(is_arm, detail=False):
    capstone = need_module("capstone")
    found = capstone.Cs(*((1, 0) if is_arm else (capstone.CS_ARCH_X86, capstone.CS_MODE_64)))
    found.detail, found.skipdata = detail, not detail
    return found


@cache
def _kind(mnemonic):
    found = (kind for kind, pattern in _PATTERN_OF_KIND.items() if re.fullmatch(pattern, mnemonic.split()[-1]))
    return next(found, Kind.PLAIN)


class Listing:
    """The instructions of each record of an image."""

    def __init__(self, image, records):
        self.image, self.records = image, records
        self.instructions = {start: dict(self._disassemble(record)) for start, record in records.items()}
        self.never_returning = {
            address for address, names in image.names.items() if any(map(_NEVER_RETURNING.match, names))
        }
        undecided = {start for start, record in records.items() if record.is_called and not record.call_sites}
        while found := {start for start in undecided if not self._may_return(start)}:
            self.never_returning |= found
            undecided -= found
        self.cold_parts = {}
        for record in records.values():
            if ".cold" in record.name:
                self.cold_parts.setdefault(record.name.partition(".cold")[0], []).append(record)

    def parts_of(self, record):
        """Return a function's record, and those of the parts that gcc moved out of it."""
        return [record, *(part for name in self.image.names[record.start] for part in self.cold_parts.get(name, ()))]

    def is_understood(self, record):
        """Tell whether capstone knows all of a function's instructions. It lacks some of AVX-512's."""
        return all(one.mnemonic != ".byte" for one in self.instructions[record.start].values())

    def _disassemble(self, record):
        code = self.image.read(record.start, record.end - record.start)
        for address, size, mnemonic, operands in disassembler(self.image.is_arm).disasm_lite(code, record.start):
            kind, target = _kind(mnemonic), None
            if kind in (Kind.CALL, Kind.BRANCH, Kind.JUMP):
                if (last := operands.rpartition(" ")[2].lstrip("#")).startswith("0x") and "[" not in operands:
                    target = int(last, 16)
                elif slot := re.search(r"\[rip ([+-]) (\w+)\]", operands):
                    target = self.image.number(address + size + int(slot[1] + slot[2], 0), 8)
                elif kind is Kind.JUMP:
                    kind = Kind.INDIRECT_JUMP
            yield address, Instruction(size, kind, mnemonic, operands, target)

    def _may_return(self, start):
        instructions, pending, seen = self.instructions[start], [start], set()
        end = self.records[start].end
        while pending:
            if (address := pending.pop()) in seen or address == end or address in self.never_returning:
                continue
            seen.add(address)
            one = instructions.get(address)
            if one is None or one.kind in (Kind.RETURN, Kind.INDIRECT_JUMP):
                return True
            if one.kind not in (Kind.JUMP, Kind.TRAP) and not (
                one.kind is Kind.CALL and one.target in self.never_returning
            ):
                pending.append(address + one.size)
            if one.kind in (Kind.JUMP, Kind.BRANCH):
                pending.append(one.target)
        return False

"""Derive and check the unwind rows of assembled or compiled functions."""

import random
from typing import NamedTuple

import numpy as np

from objsmith import ObjectWriter, read_unwind
from objsmith.code.files import batches_of, elf_subject
from objsmith.code.records import handlers_of
from objsmith.code.unwinding import Rows, follow
from objsmith.dwarf.frame_reader import read_records
from objsmith.dwarf.operation import Kind, pack, unpack
from objsmith.elf.view import File
from objsmith.targets import by_machine
from objsmith.targets.instructions import Flow
from support.tools import run


def assemble(machine, folder, *bodies):
    """Return an object with the functions f0, f1 and so on. `@` stands for `.cfi_`."""
    head = ".arch armv8.5-a+sve\n" if machine.name == "aarch64" else ".intel_syntax noprefix\n"
    text = "".join(f"f{n}: .cfi_startproc\n{body}\n.cfi_endproc\n" for n, body in enumerate(bodies))
    run(machine.tool("as"), "-o", folder / "f.o", input=head + text.replace("@", ".cfi_"))
    return folder / "f.o"


class Function(NamedTuple):
    """A function of a file, with the file's own record and with what was derived."""

    record: object
    code: bytes
    fields: frozenset  # the offsets that have a relocation
    derived: object  # a record that was written and read back, or None
    declined: str
    skipped: frozenset  # the offsets of padding and traps, at which compilers' own tables may say anything


class Functions:
    """The functions of a file that have a record."""

    def __init__(self, path, target):
        file = File.of(path.read_bytes(), str(path))
        self.target, self._elf_target = (
            target,
            by_machine(file.machine),
        )  # the first may be Windows', for its convention
        self.batches = [
            (batch.records, batch.decode())
            for batch in batches_of([elf_subject(file, ())._replace(target=target)], [read_records(file)])
        ]
        self.records = [record for records, _ in self.batches for record in records]

    def derive(self):
        functions = []
        for records, code in self.batches:
            followed = follow(code, np.ones(len(records), bool), None, handlers_of(records))
            codes = [
                code.data[start : start + one.size].tobytes() for start, one in zip(code.bounds, records, strict=False)
            ]
            obj, rows = ObjectWriter(self._elf_target, check=False), followed.rows
            pairs = iter(zip(rows.offset.tolist(), rows.op.tolist(), strict=True))
            for number, count in zip(rows.function.tolist(), rows.count.tolist(), strict=True):
                obj.function(f"f{number}", codes[number], unwind=[next(pairs) for _ in range(count)])
            table = {record.name: record for record in read_unwind(obj)}
            for number, record in enumerate(records):
                fields = frozenset(code.references.offset[code.references.function == number].tolist())
                derived = table.get(f"f{number}")
                own = slice(*code.first[number : number + 2])
                is_skipped = np.isin(code.flow[own], (Flow.PADDING, Flow.TRAP))
                skipped = frozenset((code.start[own][is_skipped] - code.bounds[number]).tolist())
                declined = followed.declined.get(number, "")
                functions.append(Function(record, codes[number], fields, derived, declined, skipped))
        return functions

    def record_with(self, function, rows):
        """Return a function's record as it would be with other rows."""
        obj = ObjectWriter(self.target, check=False)
        obj.function("f", function.code, unwind=rows)
        return read_unwind(obj)["f"]

    def check(self, rows=None):
        """Return the findings by function, for the file's own rows or for a list of rows for each function."""
        ((records, code),) = self.batches
        rows = [record.rows for record in records] if rows is None else rows
        flat = np.array([row for part in rows for row in part], np.int64).reshape(-1, 2)
        given = Rows(np.arange(len(rows)), np.array([len(part) for part in rows]), flat[:, 0], flat[:, 1])
        followed = follow(code, np.zeros(len(rows), bool), given, handlers_of(records))
        return {finding.function: finding for finding in followed.findings}


def step_at_random(stepper, function, walks, limit=300):
    """Take random paths. Return the offsets visited, and the first at which only the compiler's rules are right."""
    stepper.load(function.code)
    visited = set()
    for seed in range(walks):
        for offset in stepper.walk(rng=random.Random(seed), exits=function.fields, limit=limit):
            if offset not in function.skipped and (fault := stepper.fault(function.derived, offset)):
                if not stepper.fault(function.record, offset):
                    return visited, fault
                break  # no real run takes this path: it went on after a call that never returns, say
            visited.add(offset)
    return visited, ""


def disagreement(function):
    """Return where the derived rules and the compiler's say different things in the same terms."""
    ours, theirs = function.derived, function.record
    for offset in sorted({rules.offset for rules in (*ours.rules, *theirs.rules)} - function.skipped - {theirs.size}):
        first, second = ours.rules_at(offset), theirs.rules_at(offset)
        pairs = [(rule, second.registers[name]) for name, rule in first.registers.items() if name in second.registers]
        for one, other in [(first.cfa, second.cfa), *pairs]:
            if one[:2] == other[:2] and one.offset != other.offset:
                return offset, str(one), str(other)
        if first.is_return_signed != second.is_return_signed:
            return offset, "signed"
    return None


def damage(record, rng):
    """Return a record's rows with one of them dropped, moved, or given another number or register."""
    rows = record.rows
    chosen = [n for n, (_, op) in enumerate(rows) if unpack(op)[0] not in (Kind.REMEMBER_STATE, Kind.RESTORE_STATE)]
    if not chosen:
        return rows
    number, how = rng.choice(chosen), rng.choice(["drop", "move", "number", "register"])
    (offset, op), (kind, arguments) = rows[number], unpack(rows[number][1])
    if how == "number" and arguments and isinstance(arguments[-1], int) and kind != Kind.GNU_ARGS_SIZE:
        rows[number] = offset, pack(kind, *arguments[:-1], arguments[-1] + rng.choice([-16, -8, 8, 16]))
    elif how == "register" and arguments and isinstance(arguments[0], str):
        others = ["x19", "x22", "x28", "x29"] if arguments[0][0] in "xvs" else ["rbx", "rbp", "r12", "r15"]
        rows[number] = offset, pack(kind, rng.choice([one for one in others if one != arguments[0]]), *arguments[1:])
    elif how == "move":
        rows[number] = min(max(offset + 4 * rng.choice([-2, -1, 1, 2]), 0), record.size), op
        rows.sort(key=lambda row: row[0])
    else:
        del rows[number]
    return rows

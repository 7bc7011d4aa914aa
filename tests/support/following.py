"""Derive and check the unwind rows of assembled or compiled functions."""

from typing import NamedTuple

import numpy as np

from objsmith import ObjectWriter, read_unwind
from objsmith.code.batches import batches_of
from objsmith.code.records import handlers_of
from objsmith.code.subjects import elf_subject
from objsmith.code.unwinding import Rows, follow
from objsmith.dwarf.frame_reader import read_records
from objsmith.elf.view import File
from objsmith.targets import by_machine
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
                declined = followed.declined.get(number, "")
                functions.append(Function(record, codes[number], fields, derived, declined))
        return functions

    def check(self, rows=None):
        """Return the findings by function, for the file's own rows or for a list of rows for each function."""
        ((records, code),) = self.batches
        rows = [record.rows for record in records] if rows is None else rows
        flat = np.array([row for part in rows for row in part], np.int64).reshape(-1, 2)
        given = Rows(np.arange(len(rows)), np.array([len(part) for part in rows]), flat[:, 0], flat[:, 1])
        followed = follow(code, np.zeros(len(rows), bool), given, handlers_of(records))
        return {finding.function: finding for finding in followed.findings}

"""Write a compiler's object anew with `ObjectWriter`, as that compiler would if objsmith were its last step."""

import contextlib
import io
import json
import re
import tempfile
from bisect import bisect_left
from pathlib import Path

from objsmith import AARCH64, X86_64, ObjectWriter, Ref, UsageError, read_unwind
from objsmith.cli.main import main
from objsmith.dwarf.operation import Kind, pack, unpack
from support.step_judge.image import EXECUTABLE, Image
from support.step_judge.tables import read_records

_THREAD_LOCAL = 0x400
_BY_ZERO = (bytes.fromhex("e8 00000000"), bytes.fromhex("e9 00000000"))
_DECLINED = re.compile(r"function '(\w+)': it has a personality routine, but [^:]*: (.*)")


def name_of(record):
    return f"f{record.start:x}"


def derive(image, records):
    """Return the derived records, and why a function got none, both by its address in `image`."""
    declined = {}
    while True:
        obj = rewrite(image, records, dict.fromkeys(declined, False))
        try:
            reasons = obj.without_unwind()
            break
        except UsageError as error:  # a function with landing pads must have a record
            if not (found := _DECLINED.findall(str(error))):
                raise
            declined |= {int(name[1:], 16): reason for name, reason in found}
    return records_in(obj.to_bytes()), {int(name[1:], 16): reason for name, reason in reasons.items()} | declined


def rows_of(data, image):
    """Return an object's own rows as `unwind=` takes them, by the address of their function."""
    return {image.sections[one.section].address + one.start: one.rows for one in read_unwind(data).records}


def check(image, records, rows_of_function):
    """Give some functions rows. Return their records, and the findings of `objsmith check`, both by address."""
    written = rewrite(image, records, dict.fromkeys(records, False) | rows_of_function, check=False).to_bytes()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output:
        Path(folder, "given.o").write_bytes(written)
        main(["check", "--json", f"{folder}/given.o"])
        output.flush()
    (report,) = json.loads(output.buffer.getvalue())["files"]
    return records_in(written), {int(one["function"][1:], 16): one for one in report["findings"]}


def damage(rows, size, rng):
    """Return rows with one of them dropped, moved, or given another number or register."""
    rows = rows.copy()
    chosen = [n for n, (_, op) in enumerate(rows) if unpack(op)[0] not in (Kind.REMEMBER_STATE, Kind.RESTORE_STATE)]
    if not chosen:
        return rows
    number, how = rng.choice(chosen), rng.choice(["drop", "move", "number", "register"])
    (offset, op), (kind, arguments) = rows[number], unpack(rows[number][1])
    if how == "number" and arguments and isinstance(arguments[-1], int):
        changed = arguments[-1] + rng.choice([-16, -8, 8, 16])
        rows[number] = offset, pack(kind, *arguments[:-1], abs(changed) if kind == Kind.GNU_ARGS_SIZE else changed)
    elif how == "register" and arguments and isinstance(arguments[0], str):
        others = ["x19", "x22", "x28", "x29"] if arguments[0][0] in "xvs" else ["rbx", "rbp", "r12", "r15"]
        rows[number] = offset, pack(kind, rng.choice([one for one in others if one != arguments[0]]), *arguments[1:])
    elif how == "move":
        rows[number] = min(max(offset + 4 * rng.choice([-2, -1, 1, 2]), 0), size), op
        rows.sort(key=lambda row: row[0])
    else:
        del rows[number]
    return rows


def records_in(written):
    """Return the records of a rewritten object, moved to the addresses that their functions had."""
    moved = {}
    for record in read_records(Image(written)).values():
        start = int(record.name[1:], 16)
        addresses = [address - record.start + start for address in record.addresses]
        moved[start] = record._replace(start=start, end=record.end - record.start + start, addresses=addresses)
    return moved


def rewrite(image, records, unwind_of_function, check=True):
    """Return a writer with the same code, data and relocations, and with the given `unwind=` for some functions."""
    obj, starts = ObjectWriter(AARCH64 if image.is_arm else X86_64, check=check), sorted(records)
    kept = {number: one for number, one in image.sections.items() if one.name != ".eh_frame"}
    sections = {
        number: obj.section(
            f"s{number}", "ax" if one.flags & EXECUTABLE else "awT" if one.flags & _THREAD_LOCAL else "aw"
        )
        for number, one in kept.items()
    }
    lsdas = sorted({record.lsda for record in records.values()})
    for number, (_, _, base, data) in kept.items():
        section, done = sections[number], 0
        refs = [
            (one.address - base, one.type, one.symbol or sections[one.section].symbol, one.addend)
            for one in sorted(image.relocations[number])
            if one.symbol or one.section in sections
        ]
        for record in map(records.get, _between(starts, base, base + len(data))):
            start, end, unwind = record.start - base, record.end - base, unwind_of_function.get(record.start)
            own = slice(bisect_left(refs, (start,)), bisect_left(refs, (end,)))
            unwind = False if unwind is None and not record.is_called else unwind
            has_pads = record.lsda and unwind is not False
            own_refs = [(offset - start, *rest) for offset, *rest in refs[own]]
            if (
                data.endswith(_BY_ZERO, start, end)
                and not image.is_arm
                and end - 4 not in (one[0] for one in refs[own])
            ):
                own_refs.append((end - 4 - start, Ref.CALL, section.symbol, end))  # the assembler filled it in
            section.append(data[done:start])
            obj.function(
                name_of(record),
                data[start:end],
                refs=own_refs,
                section=section,
                align=1,
                unwind=unwind,
                **({"personality": "personality", "lsda": f"lsda{record.lsda:x}"} if has_pads else {}),
            )
            refs[own], done = [], end
        section.append(data[done:])
        for reference in refs:
            section.refer(*reference)
        for lsda in _between(lsdas, base, base + len(data)):
            section.define(f"lsda{lsda:x}", lsda - base, binding="local")
    return obj


def _between(rising, low, high):
    return rising[bisect_left(rising, low) : bisect_left(rising, high)]

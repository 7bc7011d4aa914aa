"""The decoders, judged by objdump and by an emulator."""

import random
import re

import numpy as np
import pytest

from objsmith import AARCH64, X86_64
from objsmith.code import sweep
from objsmith.code.chasing import chase
from objsmith.code.decoding import References, decode
from objsmith.code.forms import written_registers
from objsmith.targets.instructions import Field, Flow
from support.following import Functions
from support.machines import ARM, X86
from support.stepping import CODE, STACK, Stepper
from support.tools import need_file, run

_FLOW_OF_MNEMONIC = {
    r"call|bl|blr\w*": {Flow.CALL, Flow.INDIRECT_CALL},
    r"jmp|b|br|bra[ab]z?": {Flow.JUMP, Flow.INDIRECT_JUMP},
    r"j\w+|loop\w*|b\.\w+|[ct]bn?z": {Flow.BRANCH},
    r"ret\w*": {Flow.RETURN, Flow.INDIRECT_JUMP},
    r"ud\w|hlt|brk": {Flow.TRAP},
    r".*": {Flow.NEXT, Flow.PADDING},
}
# The emulator runs VEX as if it were SSE, and gets lahf with REX wrong. fxrstor and system instructions disturb it.
_NOT_EMULATED = {X86_64: rb".{0,2}([\xc4\xc5\x62\x9f]|\x0f\xae)", AARCH64: rb"...\xd5"}
_LINE = re.compile(
    r"^ *(\w+):\t([0-9a-f ]+?) *\t(?:(?:notrack|bnd|repz|data16|addr32|rex\S*|[cdefgs]s) )*(\S+)(.*)$", re.M
)


def decode_one(target, code, **options):
    data = np.frombuffer(bytes.fromhex(code) if isinstance(code, str) else code, np.uint8)
    return decode(target, data, np.array([0]), np.array([len(data)]), **options)


def objdump(machine, *arguments):
    """Return each instruction's size, mnemonic and operands, by address."""
    text = run(machine.tool("objdump"), "-w", *arguments).stdout
    return {int(at, 16): (len(code.replace(" ", "")) // 2, name, rest) for at, code, name, rest in _LINE.findall(text)}


@pytest.mark.parametrize("machine", [X86, ARM], ids=lambda machine: machine.name)
def test_the_c_library_is_decoded_as_objdump_decodes_it(machine):
    folder = f"/usr/lib/{machine.name}-linux-gnu" if machine.is_host else machine.sysroot / "lib"
    path = need_file(f"{folder}/libc.so.6", machine.package)
    functions = Functions(path, machine.target)
    end = max(record.start for record in functions.records)
    listed = objdump(machine, "-d", f"--start-address={end - 300_000}", path)  # the vector string routines are there
    compared, flows = 0, {}
    for records, code in functions.batches:
        shift = (np.array([record.start for record in records]) - code.bounds[:-1]).repeat(np.diff(code.first))
        address, size = code.start[:-1] + shift, np.diff(code.start)
        target_of = dict(zip(code.source.tolist(), address[code.target].tolist(), strict=True))
        for row in np.flatnonzero(np.isin(address, list(listed)) & (code.flow < Flow.UNKNOWN)).tolist():
            their_size, name, operands = listed[address[row]]
            if name not in flows:
                flows[name] = next(found for names, found in _FLOW_OF_MNEMONIC.items() if re.fullmatch(names, name))
            assert size[row] == their_size or code.show(row) == "9b", code.show(row)  # objdump joins fwait to the next
            assert code.flow[row] in flows[name], code.show(row)
            assert row not in target_of or f"{target_of[row]:x}" in operands, code.show(row)
            compared += 1
        assert np.count_nonzero(code.flow == Flow.UNKNOWN) < len(code.flow) / 5000
    assert compared > 40_000


def random_x86(rng):
    prefix = rng.choice(["", "", "", "66", "f2", "f3", "67", "64"]) + rng.choice(["", f"4{rng.randrange(16):x}"])
    vex = f"c4{rng.randrange(8) << 5 | rng.randrange(1, 4):02x}"
    evex = f"62{rng.randrange(16) << 4 | rng.randrange(1, 4):02x}{rng.randrange(256) | 4:02x}"
    escape = rng.choice(
        [prefix, prefix, prefix + "0f", prefix + "0f", prefix + "0f38", prefix + "0f3a", "c5", vex, evex]
    )
    return (bytes.fromhex(escape) + rng.randbytes(15))[:15]


def test_random_x86_instructions_have_objdumps_sizes(tmp_path):
    rng = random.Random(1)
    samples = [random_x86(rng) + b"\x90" * 17 for _ in range(6000)]
    (tmp_path / "code").write_bytes(data := b"".join(samples))
    listed = objdump(X86, "-D", "-bbinary", "-mi386:x86-64", tmp_path / "code")
    code = decode(X86_64, np.frombuffer(data, np.uint8), np.arange(0, len(data), 32), np.full(len(samples), 32))
    compared = 0
    for number, row in enumerate(code.first[:-1].tolist()):
        size, name, operands = listed[32 * number]
        is_whole = not re.search(r"\(bad\)|rex\S*\s*$|\.byte|fwait", name + operands)
        if is_whole and code.flow[row] != Flow.UNKNOWN and not code.show(row).endswith("9b"):
            assert code.start[row + 1] - code.start[row] == size, (code.show(row), name, operands)
            compared += 1
    assert compared > 2000


@pytest.mark.parametrize("target", [X86_64, AARCH64], ids=lambda target: target.name)
def test_no_random_instruction_changes_a_register_that_its_form_leaves_out(target):
    rng, stepper, ran = random.Random(2), Stepper(target), 0
    names = stepper.general + stepper.vector
    for _ in range(3000):
        code = decode_one(target, random_x86(rng) if target is X86_64 else rng.randbytes(4))
        form, instruction = code.forms.all[code.form[0]], code.data[: code.start[1]].tobytes()
        if form.flow != Flow.NEXT or re.match(_NOT_EMULATED[target], instruction, re.S):
            continue
        stepper.load(instruction)
        before = {name: STACK - 0x1000 - 16 * rng.randrange(64) for name in names}
        for name, value in before.items():
            stepper[name] = value
        if stepper.execute(CODE):
            changed = {target.unwinding.registers[name] for name in names if stepper[name] != before[name]}
            assert changed <= set(written_registers(form)), code.show(0)
            ran += 1
    assert ran > 500


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("e8 00000000", (Field.BRANCH, 1, 4, 0)),
        ("74 05", (Field.BRANCH, 1, 1, 0)),
        ("48b8 0000000000000000", (Field.IMMEDIATE, 2, 8, 0)),
        ("66c705 00000000 0100", (Field.PC_RELATIVE, 3, 4, 2)),
        ("c4e3790f05 00000000 08", (Field.PC_RELATIVE, 5, 4, 1)),
        ("62f17c481005 00000000", (Field.PC_RELATIVE, 6, 4, 0)),
        ("f7048500000000 01000000", (Field.DISPLACEMENT, 3, 4, 4)),
        ("f71485 00000000", (Field.DISPLACEMENT, 3, 4, 0)),
    ],
)
def test_fields(code, fields):
    assert tuple(int(column[0]) for column in decode_one(X86_64, code).fields(np.array([0]))) == fields


def test_a_jump_over_data_puts_the_sweep_back_in_step():
    code = decode_one(X86_64, "eb02 48b8 5b c3")
    assert code.start.tolist() == [0, 2, 4, 5, 6]
    assert [code.is_reached(row) for row in range(4)] == [True, False, True, True]


def test_a_reference_overrides_the_field_of_a_branch():
    def edges(target_function, target_offset):
        references = References(*np.array([[0], [1], [target_function], [target_offset]]))
        return decode_one(X86_64, "e900000000 90 c3", references=references).edges_of(0)

    assert (decode_one(X86_64, "e900000000 90 c3").edges_of(0), edges(-1, 0), edges(0, 6)) == ({0: 1}, {}, {0: 2})


@pytest.mark.parametrize("target", [X86_64, AARCH64], ids=lambda target: target.name)
def test_functions_decode_alike_together_and_alone(target, monkeypatch):
    monkeypatch.setattr(sweep, "_PART_SIZE", 1000)
    rng = random.Random(3)
    parts = [rng.randbytes(rng.choice([0, 1, 5, 40, 300, 1500])) for _ in range(60)]
    size = np.array([len(part) for part in parts])
    together = decode(target, np.frombuffer(b"".join(parts), np.uint8), size.cumsum() - size, size)
    for number, part in enumerate(parts):
        alone, rows = decode_one(target, part), slice(*together.first[number : number + 2])
        assert (together.start[rows] - together.bounds[number]).tolist() == alone.start[:-1].tolist()
        assert together.form[rows].tolist() == alone.form.tolist()
        assert together.edges_of(number) == alone.edges_of(0)


@pytest.mark.parametrize("count", [0, 1, 700, 9000, 70_000])
def test_chase_equals_a_loop(count):
    rng = np.random.default_rng(count)
    sizes, stops = rng.integers(1, 16, count, np.uint8), np.unique([0, count, *rng.integers(0, count + 1, 9)])
    expected = [0]
    for stop in stops.tolist():
        while expected[-1] < stop:
            expected.append(min(expected[-1] + int(sizes[expected[-1]]), stop))
    assert chase(sizes, stops).tolist() == expected

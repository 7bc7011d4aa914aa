import pickle
import random
import re
import sys

import numpy as np
import pytest

from objsmith import AARCH64, X86_64, Frame, ObjectWriter, UsageError, cfi, encode_frames, read_unwind
from objsmith.binary import uleb128
from objsmith.elf.view import File
from support.frames import our_frames, readelf_frames
from support.tools import run

# GNU as has no directive for these: (opcode, whether a register comes first).
ESCAPES = {"def_cfa_expression": (0x0F, 0), "expression": (0x10, 1), "val_expression": (0x16, 1)}


def random_calls(generator, target):
    """Yield (name, arguments) of cfi calls without end."""
    unwinding, depth = target.unwinding, 0
    unknown_to_readelf = re.compile(r"pc|elr_mode|ra_sign_state|r(1[6-9]|[23]\d)")
    numbers = [n for n, name in sorted(unwinding.register_names.items()) if not unknown_to_readelf.fullmatch(name)]

    def register():
        return generator.choice(numbers[:32] if generator.random() < 0.7 else numbers)

    def distance():
        return generator.randrange(1 << generator.choice([3, 7, 8, 14, 15, 24]))

    def slot():
        return 8 * distance() * generator.choice([-1, -1, 1])

    def cfa_offset():
        return 8 * distance() * generator.choice([1, 1, 1, -1])

    def expression():
        return b"\x96" * generator.choice([0, 1, 5, 130]) + b"\x30"  # nops, then the number 0

    arguments = {
        "def_cfa": [register, cfa_offset],
        "def_cfa_offset": [cfa_offset],
        "adjust_cfa_offset": [cfa_offset],
        "register": [register, register],
        "gnu_args_size": [distance],
        "def_cfa_expression": [expression],
        **{name: [register, slot] for name in ("offset", "rel_offset", "val_offset")},
        **{name: [register] for name in ("def_cfa_register", "restore", "undefined", "same_value")},
        **{name: [register, expression] for name in ("expression", "val_expression")},
        **{name: [] for name in ["remember_state", "restore_state", *["negate_ra_state"] * (target is AARCH64)]},
    }
    while True:
        name = generator.choice(list(arguments))
        if name != "restore_state" or depth:
            depth += (name == "remember_state") - (name == "restore_state")
            yield name, [make() for make in arguments[name]]
        if name == "def_cfa_expression":
            yield "def_cfa", [register(), 16]


def directive(name, arguments):
    if name in ESCAPES:
        opcode, count = ESCAPES[name]
        body = b"".join(map(uleb128, [*arguments[:count], len(arguments[-1])])) + arguments[-1]
        name, arguments = "escape", [opcode, *body]
    elif name == "gnu_args_size":
        name, arguments = "escape", [0x2E, *uleb128(*arguments)]
    return f".cfi_{name} {', '.join(map(str, arguments))}"


def random_object(seed, target, *, rows_at_zero=False):
    """Return some frames, and the assembly that says the same."""
    generator, step = random.Random(seed), target.unwinding.code_factor
    frames, text = [], [".text"]
    for number in range(generator.choice([1, 2, 30])):
        extras = {}
        text += [f"f{number}:", ".cfi_startproc"]
        if generator.random() < 0.25:
            extras["personality"] = generator.choice(["routine_a", "routine_b"])
            text.append(f".cfi_personality 0x9b, {extras['personality']}")
        if generator.random() < 0.25:
            extras["lsda"] = f"table{number}"
            text.append(f".cfi_lsda 0x1b, table{number}")
        if generator.random() < 0.15:
            extras["signal_frame"] = True
            text.append(".cfi_signal_frame")
        offset, rows, calls = 0, [], random_calls(generator, target)
        for _ in range(generator.choice([0, 1, 3, 8, 25])):
            advance = generator.choice([0, 0, 1, 2, 9, 63, 64, 255, 256, 700])
            advance = generator.choice([65535, 65536]) if generator.random() < 0.01 else advance
            advance = step * (advance if rows or rows_at_zero else advance or 1)
            name, arguments = next(calls)
            offset += advance
            rows.append((offset, getattr(cfi, name)(*arguments)))
            text += [f".skip {advance}"] * bool(advance) + [directive(name, arguments)]
        tail = step * generator.choice([0, 1, 5] if offset else [1])
        text += [f".skip {tail}"] * bool(tail) + [".cfi_endproc"]
        frames.append(Frame(f"f{number}", offset + tail, rows, **extras))
    return frames, "\n".join(text) + "\n"


def assemble(machine, text, path):
    run(machine.tool("as"), "-o", path, input=text)
    return path


def write(target, frames):
    obj = ObjectWriter(target, check=False)
    for name, size, rows, personality, lsda, signal_frame in frames:
        extras = {"personality": personality, "lsda": personality and lsda, "signal_frame": signal_frame}
        obj.function(name, bytes(size), unwind=rows, align=target.instruction_align, **extras)
    return obj


@pytest.mark.parametrize("first_seed", [0, 50, 100, 150])
def test_bytes_and_relocations_equal_gnu_as(machine, first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 50):
        frames, text = random_object(seed, machine.target)
        file = File.of(assemble(machine, text, tmp_path / "a.o").read_bytes(), "a.o")
        (index,) = file.named(".eh_frame")
        data, relocations = encode_frames(frames, machine.target)
        assert data == file.contents(index), seed
        theirs = {at: place.symbol or file.name_at(*place[:2]) for at, place in file.pointers(index).items()}
        assert {relocation.offset: relocation.symbol for relocation in relocations} == theirs, seed
        types = {machine.target.reloc_by_number[number].name for number in file.view.relocations.type}
        assert {relocation.type for relocation in relocations} == types


def test_rows_at_offset_zero_decode_as_those_of_gnu_as(machine, tmp_path):
    compared = 0
    for seed in range(30):
        frames, text = random_object(seed, machine.target, rows_at_zero=True)
        write(machine.target, frames).write(tmp_path / "ours.o")
        ours = readelf_frames(machine, tmp_path / "ours.o")
        theirs = readelf_frames(machine, assemble(machine, text, tmp_path / "theirs.o"))
        for frame, left, right in zip(frames, ours, theirs, strict=True):
            # What GNU as moves into the CIE becomes the rule that `restore` goes back to.
            if "restore(" not in repr(frame.rows):
                assert left == right, (seed, frame)
                compared += any(offset == 0 for offset, _ in frame.rows)
    assert compared > 10


def test_reader_agrees_with_readelf_and_returns_the_rows(machine, tmp_path):
    for seed in range(20):
        frames, text = random_object(seed, machine.target)
        table = read_unwind(assemble(machine, text, tmp_path / "a.o"))
        assert our_frames(table) == readelf_frames(machine, tmp_path / "a.o"), seed
        again = [Frame(r.name, r.size, r.rows, r.personality, r.lsda, r.signal_frame) for r in table.records]
        assert encode_frames(again, machine.target) == encode_frames(frames, machine.target), seed


def test_register_names_are_those_of_gnu_as(machine, tmp_path):
    # GNU as 2.40 knows these only by number.
    unknown = r"ra|rip|r(1[6-9]|[23]\d)|eflags|ldtr|tr|f[cs]w|mxcsr|pc|elr_mode|ra_sign_state|vg|ffr|[pvz]\d+"
    names = [name for name in machine.target.unwinding.registers if not re.fullmatch(unknown, name)]
    directives = "".join(f".cfi_undefined {name}\n" for name in names)
    directives = re.sub(r" st(.)", r" st(\1)", directives)
    path = assemble(machine, f".cfi_startproc\n.skip 4\n{directives}.cfi_endproc\n", tmp_path / "a.o")
    file = File.of(path.read_bytes(), "a.o")
    ours = encode_frames([Frame("f", 4, [(4, cfi.undefined(name)) for name in names])], machine.target)[0]
    assert len(names) > 80
    assert ours == file.contents(*file.named(".eh_frame"))


def as_batch(target, frames):
    obj = ObjectWriter(target, check=False)
    rows = [(number, offset, op) for number, frame in enumerate(frames) for offset, op in frame.rows]
    columns = tuple(np.array(rows, np.int64).reshape(-1, 3).T)
    code = [bytes(frame.size) for frame in frames]
    obj.functions([frame.name for frame in frames], code, unwind=columns, align=target.instruction_align)
    return obj


def test_columns_give_the_same_bytes_as_rows(machine):
    for seed in range(20):
        frames = [
            Frame(*frame[:3]) for frame in random_object(seed, machine.target, rows_at_zero=True)[0] if frame.rows
        ]
        assert as_batch(machine.target, frames).to_bytes() == write(machine.target, frames).to_bytes()


def test_many_distinct_operations_and_functions():
    frames = [Frame(f"f{n}", 9, [(1, cfi.def_cfa_offset(n)), (8, cfi.offset(3, -8 * n))]) for n in range(10_000)]
    records = read_unwind(as_batch(X86_64, frames)).records
    found = [(record.rules[-1].cfa.offset, record.rules[-1].registers["rbx"].offset) for record in records]
    assert found == [(n, -8 * n) for n in range(10_000)]


def test_no_functions_give_no_table():
    assert encode_frames([], X86_64) == (b"", [])


GOOD = cfi.def_cfa_offset(16)
BAD_ROWS = [
    (X86_64, [(4, GOOD), (3, GOOD)], r"\(3, cfi.def_cfa_offset\(16\)\): it follows a row at offset 4"),
    (X86_64, [(17, GOOD)], "the function has 16 bytes"),
    (X86_64, [(-1, GOOD)], "the function has 16 bytes"),
    (AARCH64, [(2, GOOD)], "aarch64 instructions start at multiples of 4"),
    (X86_64, [(1, cfi.offset("rbp", -12))], "-12 from the CFA is no multiple of 8"),
    (X86_64, [(1, cfi.val_offset("rbp", 4))], "4 from the CFA is no multiple of 8"),
    (X86_64, [(1, cfi.def_cfa_offset(-4))], "-4 from the CFA is no multiple of 8"),
    (X86_64, [(1, cfi.adjust_cfa_offset(4)), (1, cfi.rel_offset(3, 0))], r"rel_offset\(3, 0\)\): -12 from"),
    (X86_64, [(1, cfi.def_cfa_expression(b"\x30")), (2, cfi.adjust_cfa_offset(8))], "is an expression here"),
    (X86_64, [(1, cfi.restore_state())], "nothing is remembered"),
    (X86_64, [(1, cfi.remember_state()), *[(2, cfi.restore_state())] * 2], "nothing is remembered"),
    (X86_64, [(1, cfi.offset("x29", -16))], "x86_64 has no register 'x29'"),
    (X86_64, [(1, cfi.register("rbx", 56))], "x86_64 has no register 56"),
    (AARCH64, [(4, cfi.def_cfa("rsp", 16))], "aarch64 has no register 'rsp'"),
    (X86_64, [(1, cfi.negate_ra_state())], "x86_64 does not sign return addresses"),
    (X86_64, [(1, cfi.gnu_args_size(-8))], "cannot be negative"),
    (X86_64, [(1, 16)], r"\(1, 16\): no cfi function"),
    (X86_64, [(1, 0)], r"\(1, 0\): no cfi function"),
]


@pytest.mark.parametrize("form", [encode_frames, lambda frames, target: as_batch(target, frames)])
@pytest.mark.parametrize(("target", "rows", "message"), BAD_ROWS)
def test_bad_rows_are_refused(form, target, rows, message):
    # The first function's leftover state must not excuse the second.
    frames = [
        Frame("good", 16, [(0, cfi.remember_state()), (8, GOOD)]),
        Frame("bad", 16, rows),
        Frame("last", 4),
    ]
    with pytest.raises(UsageError, match=f"function 'bad': unwind row .*{message}"):
        form(frames, target)


@pytest.mark.parametrize(
    "rows", [[GOOD], [(1.0, GOOD)], [("1", GOOD)], [(1, GOOD, 2)], [(1, None)], [(1, cfi.remember_state)], 7]
)
def test_what_is_no_row_is_refused(rows):
    with pytest.raises(UsageError, match=r"function 'f': .* is no unwind row"):
        encode_frames([Frame("f", 4, rows)], X86_64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cfi.offset(-1, 8), r"cfi.offset\(-1, 8\): -1 is no register"),
        (lambda: cfi.offset(None, 8), "None is no register"),
        (lambda: cfi.def_cfa_offset(16.0), "16.0 is not a whole number"),
        (lambda: cfi.def_cfa_offset(1 << 35), "within 32 GiB"),
        (lambda: cfi.def_cfa_expression("77"), "'77' is no DWARF expression"),
        (lambda: cfi.expression("rbx", b""), "is no DWARF expression"),
        (lambda: encode_frames([("f",)], X86_64), "is no function"),
        (lambda: encode_frames([("f", -1)], X86_64), "-1 is no size"),
        (lambda: encode_frames([("f", 1 << 31)], X86_64), "more than a record covers"),
        (lambda: encode_frames([("f", 1)], "x86_64"), "'x86_64' is no target"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_operations_survive_a_trip_to_another_process():
    rows = [(1, cfi.offset("%RBP", np.int32(-16))), (2, cfi.expression("rbx", b"\x77\x08"))]
    plain = (3, int(cfi.restore("r12")))
    script = (
        "import objsmith, pickle, sys; frames = pickle.loads(bytes.fromhex(sys.argv[1]));"
        "print(objsmith.encode_frames(frames, objsmith.X86_64)[0].hex())"
    )
    frames = [Frame("f", 4, [*rows, plain])]
    output = run(sys.executable, "-c", script, pickle.dumps(frames).hex()).stdout
    assert bytes.fromhex(output) == encode_frames(frames, X86_64)[0]
    assert repr(rows[0][1]) == "cfi.offset('rbp', -16)"

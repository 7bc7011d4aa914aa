"""The batch form gives the bytes of the single calls, and refuses what they refuse."""

import random

import numpy as np
import pytest

from objsmith import AARCH64, X86_64, Line, ObjectWriter, Ref, UsageError, cfi, read
from support.machines import X86
from support.objects import returning, snippet

PURPOSES = ["address", "load", "store 42", "got", "jump", "jump by got"]


def random_functions(machine, rng, others):
    names = [f"f{number}{rng.choice(['', 'é', '.x'])}" for number in range(rng.choice([0, 1, 5, 400]))]
    functions = []
    for name in names:
        code, refs = b"", []
        for _ in range(rng.randrange(4)):
            purpose = rng.choice([*PURPOSES, "descriptor", "general dynamic"])
            target = rng.choice(names + others) if purpose in PURPOSES else "thread_local"
            piece = snippet(machine, purpose, target, rng.randrange(-9, 9) * 4 * (purpose == "address"))
            refs += [(offset + len(code), *rest, 0)[:4] for offset, *rest in piece["refs"]]
            code += piece["code"]
        if code and rng.random() < 0.2:
            refs.append((0, machine.target.unwinding.pointer_type.number, rng.choice(others), 5))
        places = range(0, len(code), 4)
        offsets = sorted(rng.choices(places, k=rng.randrange(4))) if code else []
        operations = [cfi.def_cfa_offset(32), cfi.adjust_cfa_offset(16), cfi.offset(3, -16), cfi.remember_state()]
        functions.append(
            {
                "name": name,
                "code": code,
                "refs": refs,
                "unwind": [(offset, rng.choice(operations)) for offset in offsets] or None,
                "lines": [
                    Line(offset, rng.randrange(99), rng.randrange(9), rng.choice([None, "b.toy"]), offset != 4, True)
                    for offset in offsets
                ],
                "binding": rng.choice(["global", "weak"] + ["local"] * (not others[0].endswith("!"))),
                "visibility": rng.choice(["default", "hidden", 3]),
                "align": rng.choice([1, 4, 16, 64]),
            }
        )
    return functions


def columns(functions, field, width, rng):
    """Rows of different functions may be mixed, as long as each function's keep their order."""
    rows = [(number, *row) for number, function in enumerate(functions) for row in function[field] or ()]
    if rng.random() < 0.5:
        rows.sort(key=lambda row: row[0] % 7)
    return [list(column) for column in zip(*rows, strict=True)] or [[] for _ in range(width)]


@pytest.mark.parametrize("seed", range(40))
def test_same_bytes_as_single_calls(machine, seed):
    rng = random.Random(seed)
    split, place = rng.random() < 0.3, rng.choice([{}, {}, {"section": "own"}, {"comdat": "g"}, {"comdat": True}])
    single, batch = writers = [
        ObjectWriter(machine.target, "a.toy", function_sections=split, check=False) for _ in range(2)
    ]
    strings = [writer.string("text") for writer in writers]
    for writer in writers:
        writer.function("before", **snippet(machine, "jump", "f1"), unwind=[], lines=[(0, 1)], align=4)
    others = ["local is not allowed!" if place.get("comdat") is True else "x", "before", "y", "z", "a string"]
    functions = random_functions(machine, rng, others)
    for function in functions:
        refs = [(o, kind, strings[0] if to == "a string" else to, a) for o, kind, to, a in function["refs"]]
        single.function(**{**function, "refs": refs}, **place)

    names, codes, binding, visibility, align = (
        [function[field] for function in functions] for field in ("name", "code", "binding", "visibility", "align")
    )
    refs, unwind, lines = (columns(functions, *shape, rng) for shape in (("refs", 5), ("unwind", 3), ("lines", 7)))
    refs[3] = [strings[1] if target == "a string" else target for target in refs[3]]
    sizes = targets = None
    if seed % 2:
        codes, sizes = bytearray(b"".join(codes)), np.array([len(code) for code in codes], np.uint16)
        targets = [*dict.fromkeys(reversed(refs[3])), "never used"]
        refs[3] = [targets.index(target) for target in refs[3]]
        refs, unwind, align = [np.array(one) for one in refs], [np.array(one) for one in unwind], np.array(align)
    options = {"binding": binding, "visibility": visibility, "align": align, **place}
    batch.functions(names, codes, sizes, refs=refs, targets=targets, unwind=unwind, lines=lines, **options)
    for column in (*refs, *unwind):
        column[:] = [0] * len(column)  # the writer has its own copy
    for writer in writers:
        writer.function(None, returning(machine, 1), unwind=[])
    assert batch.to_bytes() == single.to_bytes()


def test_one_value_stands_for_a_column_and_a_matrix_for_the_code():
    obj = ObjectWriter(X86_64)
    code = np.tile(np.frombuffer(snippet(X86, "jump", "")["code"], np.uint8), (3, 1))
    obj.functions(np.array(["a", "b", "c"]), code, refs=(range(3), 1, Ref.CALL, [1, 2, 0]), unwind=False)
    obj.functions(["d"], [code[0]], refs=([0], [1], ["R_X86_64_PC32"], "elsewhere", -4), unwind=([], [], []))
    found = [one[1:5] for one in read(obj.to_bytes()).relocations]
    calls = [(1, 4, "b", -4), (17, 4, "c", -4), (33, 4, "a", -4)]
    assert found == [*calls, (49, 2, "elsewhere", -4), (32, 2, ".text", 48)]


GOOD = {"names": ["a", "b"], "code": [bytes(8), bytes(8)]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["a", "a"]}, "function 'a': the name is already defined"),
        ({"names": ["a", "old"]}, "function 'old': the name is already defined"),
        ({"names": ["a", "b\0"]}, r"function 'b\\x00'.*NUL"),
        ({"names": ["a", ""]}, "function 1 of the batch: the name is empty"),
        ({"names": ["a", 5]}, "function 1 of the batch: name 5 is no string"),
        ({"names": "ab"}, "names 'ab' is no sequence"),
        ({"code": [bytes(8)]}, "has 1 rows, not 2"),
        ({"code": [bytes(8), "text"]}, "'text' is of type str, not bytes"),
        ({"code": [bytes(8), bytes(6)]}, "function 'b': its 6 bytes are no whole number"),
        ({"code": bytes(16)}, "needs sizes"),
        ({"code": bytes(16), "sizes": [8, 4]}, "add up to 12, but the code has 16"),
        ({"code": bytes(16), "sizes": [20, -4]}, "function 'a': size 20 is not between 0 and 16"),
        ({"code": bytes(16), "sizes": np.array([8.0, 8.0])}, "8.0 is no integer"),
        ({"binding": ["weak", "strong"]}, "function 'b': 'strong' is no binding"),
        ({"visibility": "secret"}, "'secret' is no visibility"),
        ({"align": [4, 12]}, "function 'b': alignment 12"),
        ({"section": ".data"}, "'.data' is not executable"),
        ({"refs": [(0, Ref.CALL, "x")]}, r"no tuple of the columns \(function, offset, kind, target\["),
        ({"refs": ([0, 2], 0, Ref.CALL, "x")}, "row 1 of refs is for function 2, but there are 2"),
        ({"refs": ([0, 1], [0], Ref.CALL, "x")}, "offset column of refs has 1 rows, not 2"),
        ({"refs": ([0, 1], [0, 8], Ref.CALL, "x")}, r"function 'b': reference \(8, Ref.CALL, 'x', 0\)"),
        ({"refs": ([0, 1], [0, 2], Ref.CALL, "x")}, "function 'b'.*offset 2 is misaligned"),
        ({"refs": ([0, 1], [0, -4], Ref.CALL, "x")}, "function 'b'.*offset -4"),
        ({"refs": ([0, 1], [0, 1 << 70], Ref.CALL, "x")}, "row 1: 1180591620717411303424 is not between"),
        ({"refs": ([0, 1], 0, np.array([Ref.CALL, 9999]), "x")}, "function 'b'.*9999 is no kind of reference"),
        ({"refs": ([0, 1], 0, np.array([Ref.CALL, Ref.ADDRESS_IMM32]), "x")}, "function 'b'.*has no Ref.ADDRESS_IMM32"),
        ({"refs": ([0, 1], 0, [Ref.CALL, []], "x")}, "function 'b'.*is no reference"),
        ({"refs": ([0, 1], 0, Ref.CALL, ["x", "y\0"])}, "function 'b'.*NUL"),
        ({"refs": ([0, 1], 0, Ref.CALL, ["x", None])}, "function 'b'.*None is no string"),
        ({"refs": ([0, 1], 0, Ref.CALL, [0, 2])}, "function 'b': target 2 is no position among the 2"),
        ({"refs": ([0, 1], 0, Ref.CALL, [0, 1]), "targets": ["x", ""]}, "function 'b'.*empty"),
        ({"refs": ([0, 1], 0, Ref.GOT, "x", [0, 8])}, "function 'b'.*addend 8"),
        ({"refs": ([1], 0, Ref.TLS_INITIAL_EXEC, "x")}, "function 'b'.*linkers rewrite"),
        ({"refs": ([0], 0, Ref.CALL, "x"), "unwind": ([1], 12, cfi.restore(19))}, "function 'b'.*has 8 bytes"),
        ({"unwind": ([1], 4, cfi.restore_state())}, "function 'b'.*nothing is remembered"),
        ({"unwind": ([1], 4, None)}, "operation column of unwind is None"),
        ({"lines": ([1, 1], [4, 0], 1)}, "function 'b'.*follows a row at offset 4"),
        ({"comdat": True, "binding": ["weak", "local"]}, "function 'b'.*local symbol's group"),
    ],
)
def test_a_bad_batch_names_the_function_and_changes_nothing(arguments, message):
    obj, untouched = writers = [ObjectWriter(AARCH64, "a.toy", check=False) for _ in range(2)]
    for writer in writers:
        writer.function("old", bytes(4), refs=[(0, Ref.CALL, "b")])
    with pytest.raises(UsageError, match=message):
        obj.functions(**{**GOOD, **arguments})
    assert obj.to_bytes() == untouched.to_bytes()
    for writer in writers:
        writer.functions(**GOOD)
        writer.string("numbered after the names")
    assert obj.to_bytes() == untouched.to_bytes()

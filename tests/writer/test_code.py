"""`Code` finds fields and fills in labels."""

import random
import subprocess

import numpy as np
import pytest

from objsmith import (
    AARCH64,
    WINDOWS_X86_64,
    X86_64,
    Code,
    Line,
    ObjectWriter,
    Ref,
    UsageError,
    cfi,
    link,
    read,
    read_unwind,
)

RET, NOP = 0xD65F03C0, 0xD503201F


def written(code, **options):
    obj = ObjectWriter(code.target)
    obj.function("f", code, **options)
    return obj.to_bytes()


def text_of(code):
    return bytes(read(written(code, unwind=False)).section(".text").data)


@pytest.mark.parametrize("target", [X86_64, WINDOWS_X86_64])
@pytest.mark.parametrize(
    ("text", "kind", "offset", "meant"),
    [
        ("e800000000", Ref.CALL, 1, Ref.CALL),
        ("4889c7 0f8400000000 31c0", Ref.CALL, 5, Ref.CALL),
        ("b800000000 488d3d00000000", Ref.ADDRESS, 8, Ref.ADDRESS),
        ("c70500000000 00000000", Ref.ADDRESS, 2, Ref.ADDRESS_IMM32),
        ("66c70500000000 0100", Ref.ADDRESS, 3, Ref.ADDRESS_IMM16),
        ("48833d00000000 00", Ref.GOT, 3, Ref.GOT_IMM8),
        ("62f17c48100500000000", Ref.ADDRESS, 6, Ref.ADDRESS),
        ("48b8 0000000000000000", Ref.POINTER, 2, Ref.POINTER),
        ("c7048500000000 00000000", 2, 3, 2),  # by its type's number; the displacement, and not the immediate
    ],
)
def test_x86_fields_are_found(target, text, kind, offset, meant):
    expected = ObjectWriter(target)
    expected.function("f", bytes.fromhex(f"90 {text} c3"), refs=[(1 + offset, meant, "g")], unwind=False)
    assert written(Code(target).emit("90").emit(text, kind, "g").emit("c3"), unwind=False) == expected.to_bytes()


def test_aarch64_instructions_are_found_in_every_spelling():
    pair = [0x90000001, 0xB9400020]  # adrp x1; ldr w0, [x1]
    expected = ObjectWriter(AARCH64)
    expected.function("f", np.array([NOP, *pair, RET], "<u4"), refs=[(4, Ref.ADDRESS, "g", 8)])
    for spelling in ([NOP, *pair], np.array([NOP, *pair], np.uint32), "1f2003d5 01000090 200040b9"):
        assert written(Code(AARCH64).emit(spelling, Ref.ADDRESS, "g", 8).emit(RET)) == expected.to_bytes()


def test_a_long_thread_local_sequence_comes_in_parts():
    code = Code(AARCH64).emit([0x90000000, 0x91000000], Ref.TLS_GENERAL_DYNAMIC, "t")
    code.emit([0x94000000, NOP], Ref.CALL, "__tls_get_addr")
    assert [one.offset for one in read(written(code, unwind=False)).relocations] == [0, 4, 8]


# The bytes with a zero distance, the assembler's text, and whether it takes an address.
BRANCHES = {
    "x86_64": [
        ("e900000000", "{disp32} jmp @", False),
        ("eb00", "jmp @", False),
        ("7500", "jne @", False),
        ("0f8f00000000", "{disp32} jg @", False),
        ("e300", "jrcxz @", False),
        ("488d0500000000", "lea @(%rip), %rax", True),
        ("833d00000000 05", "cmpl $5, @(%rip)", True),
    ],
    "aarch64": [
        (0x14000000, "b @", False),
        (0x54000001, "b.ne @", False),
        (0xB4000003, "cbz x3, @", False),
        (0x37080002, "tbnz w2, 1, @", False),
        (0x10000004, "adr x4, @", True),
        (0x58000005, "ldr x5, @", True),
    ],
}


@pytest.mark.parametrize("seed", range(3))
def test_labels_are_filled_in_as_the_assembler_does(machine, seed):
    rng, code, lines = random.Random(seed), Code(machine.target), []
    for block in range(0, 200, 5):  # labels stay near, for the short forms
        for number in range(block, block + 5):
            instruction, text, is_address = rng.choice(BRANCHES[machine.name])
            name = f".L{rng.randrange(block, block + 5)}"
            code.label(f".L{number}")
            if is_address or rng.random() < 0.5:
                code.emit(instruction, Ref.ADDRESS if is_address else Ref.CALL, name)
            else:
                code.jump(instruction, name)
            lines.append(f".L{number}: {text.replace('@', name)}\n")
    subprocess.run([machine.tool("as"), "-o", "theirs.o"], input="".join(lines).encode(), check=True)
    assert text_of(code) == read("theirs.o").section(".text").data
    assert [symbol.name for symbol in read(written(code, unwind=False)).symbols if symbol.name[:2] == ".L"] == []


@pytest.mark.parametrize(
    ("target", "branch", "forward", "backward"), [(X86_64, "eb00", 127, 126), (AARCH64, 0x36000000, 32760, 32768)]
)
def test_a_branch_reaches_exactly_so_far(target, branch, forward, backward):
    def ahead(gap):
        code = Code(target).jump(branch, "there").data(bytes(gap))
        code.label("there")
        return text_of(code.emit(target.nop))

    def behind(gap):
        code = Code(target)
        code.label("there")
        return text_of(code.data(bytes(gap)).jump(branch, "there"))

    for way, gap in ((ahead, forward), (behind, backward)):
        assert way(gap)
        with pytest.raises(UsageError, match=r"function 'f': at offset \d+: label 'there' is -?\d+ bytes away"):
            way(gap + target.instruction_align)


@pytest.mark.parametrize("place", ["jump_table", "pointers", "in the code"])
def test_a_jump_table_names_labels(machine, place):
    """main returns 10 times the number of its arguments, through a table that is made before the labels are placed."""
    obj, code, is_x86 = ObjectWriter(machine.target), Code(machine.target), machine.name == "x86_64"
    cases = [code["none"], code.new_label(), code["two"]]
    if place == "pointers":
        table = obj.rodata(None, bytes(32), refs=[(8 + 8 * n, Ref.POINTER, label) for n, label in enumerate(cases)])
    else:
        table = obj.jump_table(None, [cases[0], *cases]) if place == "jump_table" else "table"
    if is_x86:
        code.emit("53 89ff 488d0d00000000", Ref.ADDRESS, table)
        code.emit("ff24f9" if place == "pointers" else "486304b9 4801c8 ffe0")
    else:
        code.emit(0xD10043FF).emit([0x90000001, 0x91000021], Ref.ADDRESS, table)
        code.emit([0xF8605821] if place == "pointers" else [0xB8A05822, 0x8B020021]).emit(0xD61F0020)
    if place == "in the code":
        code.align(4).label("table")
        for n, label in enumerate([cases[0], *cases]):
            code.data(bytes(4), Ref.RELATIVE, label, 4 * n)
    for n, label in enumerate(cases):
        code.label(label)
        code.emit(f"b8{10 * n:02x}000000 5b c3" if is_x86 else [0x52800000 | 10 * n << 5, 0x910043FF, RET])
    obj.function("main", code)
    link([obj], "program", sysroot=machine.sysroot)
    for count in range(3):
        machine.run("./program", *["x"] * count, status=10 * count)
    assert obj.without_unwind() == {}
    assert str(read_unwind(obj)["main"].rules_at(cases[1].offset).cfa).endswith("sp+16")


def test_lines_rows_patches_and_alignment():
    code = Code(X86_64).line(1).emit("4883ec00").unwind(cfi.def_cfa_offset(32)).line(2, 5, "b.toy", prologue_end=True)
    code.emit("4883c418").unwind(cfi.def_cfa_offset(8)).emit("c3").align(32).line(3).patch(3, "18")
    ours, expected = ObjectWriter(X86_64, "a.toy"), ObjectWriter(X86_64, "a.toy")
    ours.function("f", code)
    expected.function(
        "f",
        bytes.fromhex("4883ec18 4883c418 c3").ljust(32, b"\x90"),
        unwind=[(4, cfi.def_cfa_offset(32)), (8, cfi.def_cfa_offset(8))],
        lines=[(0, 1), Line(4, 2, 5, "b.toy", prologue_end=True)],
        align=32,
    )
    assert ours.to_bytes() == expected.to_bytes()


def test_a_label_hides_a_symbol_only_in_its_own_code():
    obj, first = ObjectWriter(X86_64), Code(X86_64).emit("e900000000", Ref.CALL, "exit")
    first.label("exit")
    obj.function("first", first.emit("c3"))
    obj.function("second", Code(X86_64).emit("e900000000", Ref.CALL, "exit"))
    assert [(one.offset, one.symbol) for one in read(obj).relocations if one.section == ".text"] == [(17, "exit")]


def test_a_label_says_that_a_zero_distance_is_meant():
    code = Code(X86_64).emit("488d0500000000", Ref.ADDRESS, "here")
    code.label("here")
    assert text_of(code.emit("c3")).hex() == "488d0500000000c3"


def test_data_is_no_forgotten_reference():
    assert written(Code(X86_64).emit("ff2500000000").data(bytes(8), Ref.POINTER, "g"))
    assert written(Code(X86_64).emit("50 e800000000", Ref.CALL, "abort").data((0xE8).to_bytes(8, "little")))
    assert written(Code(X86_64).emit("e800000000 58 c3"))


def after_a_label(code, text):
    code.jump("eb00", "a").label("a")
    written(code.emit(text))


def twice(code):
    code.label("a")
    code.label("a")


def in_table(code, times):
    obj = ObjectWriter(X86_64)
    obj.jump_table(None, [code.label("a")])
    code.emit("c3")
    for number in range(times):
        obj.function(f"f{number}", code)
    obj.to_bytes()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda code: code.emit("mov eax, 1"), "not pairs of hexadecimal digits(?s:.*)no assembler"),
        (lambda code: code.emit("90").emit("e8", Ref.CALL, "g"), "code at offset 1: .*cut short"),
        (lambda code: code.emit("e8fcffffff", Ref.CALL, "g"), "no zero field for Ref.CALL"),
        (lambda code: code.emit("e800000000 e800000000", Ref.CALL, "g"), "has 2 fields"),
        (lambda code: code.emit("488d0500000000", Ref.CALL, "g"), "does not fit(?s:.*)Ref.ADDRESS"),
        (lambda code: code.emit("8b048500000000", Ref.ADDRESS, "g"), "with lea from rip.*R_X86_64_32S"),
        (lambda code: written(code.emit("488d3d00000000 c3")), r"no reference(?s:.*)give emit\(\) Ref.ADDRESS"),
        (lambda code: written(code.emit("ff2500000000")), r"give emit\(\) Ref.GOT"),
        (lambda _: written(Code(AARCH64).emit([NOP, 0x90000003, RET])), "90000003.* has no reference.*offset 4"),
        *((lambda code, op=op: code.emit(f"{op}0500000000", Ref.GOT, "g"), "64 bits") for op in ("8b", "488d", "4889")),
        (written, "has no instructions"),
        *(
            (lambda code, text=text: after_a_label(code, text), "no ref")
            for text in ("e900000000 c3", "0f8400000000 c3", "55 4889e5 5050 e800000000 5959 c9 c3")
        ),
        (lambda code: written(code.emit("50 e800000000").data(b"after")), "no reference"),
        (lambda _: written(Code(AARCH64).emit(0x14000000)), "no reference"),
        (lambda _: Code(AARCH64).emit("52800000 d65f03c0"), "spells words"),
        (lambda code: code.emit("e800000000", Ref.CALL), "has no target"),
        (lambda code: code.emit("e800000000", "puts"), "'puts' is no kind of reference"),
        (lambda code: code.emit("e800000000", Ref.CALL, 5), "target 0x5 is no name(?s:.*)symbols="),
        (lambda code: code.emit(0x31C0), "byte 12736 is not between 0 and 255"),
        (lambda code: code.emit(np.array([0x31, 0xC0])), "array of int64"),
        (lambda code: code.jump("90", "a"), "no zero field for the distance"),
        (lambda code: code.label(Code(X86_64).new_label()), "belongs to another Code"),
        (lambda code: code.data(b"\1\0\0\0", Ref.RELATIVE, "g"), "not the zero field"),
        (lambda code: code.emit("90").patch(1, "90"), "offset 1 is not between 0 and 0"),
        (lambda code: written(code.jump("eb00", "typo")), "label 'typo' was never placed"),
        (lambda code: written(code.emit("7400", Ref.CALL, "typo")), "'typo' is no label of this code"),
        (lambda code: written(code.emit("488b0500000000", Ref.GOT, code.label("a"))), "a label has none"),
        (lambda code: written(code.emit("c3").unwind(cfi.def_cfa_offset(8)), unwind=[]), "give them in one place"),
        (lambda code: ObjectWriter(AARCH64).function("f", code.emit("c3")), "the Code is for x86_64"),
        (lambda code: ObjectWriter(X86_64).functions(["f"], [code]), r"only function\(\) takes a Code"),
        (lambda code: in_table(code, 0), "label 'a': .*no function of this object"),
        (lambda code: in_table(code, 2), "both 'f0' and 'f1'"),
        (twice, "label 'a' is already at offset 0"),
        (lambda _: Code(AARCH64).emit("1f20"), "no whole number of 4-byte"),
        (lambda _: Code(AARCH64).emit(0x90000000, Ref.ADDRESS, "g"), "adrp and the next one together"),
        (lambda _: Code(AARCH64).data(b"x").emit(NOP), r"align\(4\)"),
        (lambda _: Code("x86_64"), "is no target"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(Code(X86_64))

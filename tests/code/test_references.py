"""References are checked against the instructions that they would change."""

import itertools
import random
import re
from contextlib import nullcontext

import numpy as np
import pytest

from objsmith import AARCH64, WINDOWS_X86_64, X86_64, Code, ELFWriter, ObjectWriter, Ref, UsageError, read
from support.machines import X86
from support.programs import compiled
from support.tools import run

RET = 0xD65F03C0
ADRP, ADD, LDR, BL, BLR, NOP = 0x90000000, 0x91000000, 0xF9400000, 0x94000000, 0xD63F0000, 0xD503201F


def by_call(target, code, refs, **options):
    obj = ObjectWriter(target, **options)
    obj.function("f", code, refs=[(offset, kind, "g") for offset, kind in refs], unwind=False)
    return obj


def by_batch(target, code, refs, **options):
    obj = ObjectWriter(target, **options)
    columns = (1, [offset for offset, _ in refs], [kind for _, kind in refs], ["g"] * len(refs)) if refs else None
    obj.functions(["before", "f"], [target.nop * 3, code], refs=columns, unwind=False)
    return obj


def by_section(target, code, refs, **options):
    obj = ObjectWriter(target, **options)
    text = obj.section(".text")
    text.append(code + target.nop)
    for offset, kind in refs:
        text.refer(offset, kind, "g")
    text.define("f", 0, len(code), unwind=False)
    return obj


def by_code(target, code, refs):
    obj, ((_, kind),) = ObjectWriter(target), refs
    obj.function("f", Code(target).emit(code, kind, "g"), unwind=False)
    return obj


ways = pytest.mark.parametrize("way", [by_call, by_batch, by_section])


def words(*instructions):
    return np.array(instructions, "<u4").tobytes()


@ways
@pytest.mark.parametrize("target", [X86_64, WINDOWS_X86_64])
@pytest.mark.parametrize(
    ("code", "refs", "message"),
    [
        (
            "90 e900000000",
            [(1, Ref.CALL)],
            r"not on a field of the instruction at offset 1, e9 00(?s:.*)meant offset 2",
        ),
        ("488d0500000000 c3", [(4, Ref.ADDRESS)], "meant offset 3"),
        ("488d0500000000 c3", [(3, Ref.CALL)], "displacement from rip(?s:.*)takes Ref.ADDRESS or Ref.GOT"),
        ("50 e800000000 59 c3", [(2, Ref.GOT)], "a branch's distance(?s:.*)takes Ref.CALL"),
        ("c70500000000 01000000 c3", [(2, Ref.ADDRESS)], "4-byte immediate follows(?s:.*)meant Ref.ADDRESS_IMM32"),
        ("c70500000000 00000000 c3", [(0, Ref.ADDRESS)], "meant offset 2 and Ref.ADDRESS_IMM32"),
        ("488b0500000000 c3", [(3, Ref.GOT_IMM8)], "meant Ref.GOT$"),
        ("c5fd700500000000 1b c3", [(4, Ref.ADDRESS)], "meant Ref.ADDRESS_IMM8"),  # vpshufd
        ("8b8300000000 c3", [(2, Ref.ADDRESS)], "a displacement from a register"),
        ("b800000000 c3", [(1, Ref.ADDRESS)], "an immediate"),
        ("b800000000 00000000 c3", [(1, Ref.POINTER)], "an immediate, 4 bytes"),
        ("488d0500000000 c3", [(3, Ref.RELATIVE)], "takes Ref.ADDRESS or Ref.GOT"),
        ("eb00 909090 c3", [(1, Ref.CALL)], "form with a 4-byte field"),
        ("488d0508000000 c3", [(3, Ref.ADDRESS)], "field is not zero(?s:.*)08 00 00 00"),
        ("e900000000", [(1, Ref.CALL), (1, Ref.CALL)], "another reference is at the same offset"),
        ("ffe0 c3 830500000000 01 c3", [(5, Ref.ADDRESS)], "meant Ref.ADDRESS_IMM8"),  # a case of a jump table
        ("50 ffe0 e800000000 59 c3", [], "has no reference"),
        ("50 e800000000 59 c3", [], r"e8 00 00 00 00.* has no reference(?s:.*)\(2, Ref.CALL, name\)"),
        ("55 4889e5 e800000000 c9 c3", [], "has no reference"),
        ("55 4889e5 e800000000 5d c3", [], "has no reference"),
        ("50 ff1500000000 59 c3", [], r"\(3, Ref.GOT, name\)"),
        ("85ff 7406 ff2500000000 c3", [], r"\(6, Ref.GOT, name\)"),
        ("8b0500000000 c3", [], r"8b 05 00 00 00 00.* has no reference(?s:.*)\(2, Ref.ADDRESS, name\)"),
        ("f20f100500000000 c3", [], r"\(4, Ref.ADDRESS, name\)"),
        ("c70500000000 01000000 c3", [], r"\(2, Ref.ADDRESS_IMM32, name\)"),
    ],
)
def test_x86_mistakes_are_refused_with_what_was_meant(way, target, code, refs, message):
    with pytest.raises(UsageError, match=message):
        way(target, bytes.fromhex(code), refs).to_bytes()
    assert way(target, bytes.fromhex(code), refs, check=False).to_bytes()


@ways
@pytest.mark.parametrize(
    ("code", "refs"),
    [
        ("e800000000 58 c3", []),  # reads its own address
        ("e800000000 488b0424 4883c408 c3", []),
        ("55 4889e5 e800000000 58 c9 c3", []),
        ("e900000000 c3", []),  # a jump to the next instruction
        ("8b0500000000", [(2, Ref.GOT)]),  # a fragment
        ("eb00", []),  # no reference would fit
        ("488d0500000000 c3", []),  # takes its address
        ("0f1f0500000000 0f180d00000000 c3", []),  # a no-op and a prefetch
        ("ff2500000000 0000000000000000", [(6, Ref.POINTER)]),
        ("eb06 8b0500000000 c3", []),  # data that looks like a load
        ("8b0500000000 c3", [(2, "R_X86_64_GOTPCREL")]),  # clang's (int)&g
        ("eb05 e800000000 c3", []),  # data that looks like a call
        ("488d0502000000 ffe0 e800000000", []),
        ("50 e800000000 9090 0000000000000000", [(2, Ref.CALL), (8, Ref.POINTER)]),  # after a call that never returns
        ("eb04 00000000 c3", [(2, Ref.RELATIVE)]),
        ("c3 0000000000000000", [(1, Ref.POINTER)]),
        ("48a1 0000000000000000 c3", [(2, Ref.POINTER)]),
        ("c7430800000000 c3", [(3, "R_X86_64_32")]),  # the immediate after a displacement
        ("e900000000", [(1, Ref.ADDRESS), (0, "R_X86_64_NONE")]),
        ("06 48c7c000000000 c3", [(4, Ref.ADDRESS)]),  # nothing is known after an unknown instruction
    ],
)
def test_unusual_x86_code_is_accepted(way, code, refs):
    assert len(read(way(X86_64, bytes.fromhex(code), refs)).relocations) == len(refs)


def test_a_last_jump_by_zero_is_forgotten_unless_the_caller_laid_out_the_section():
    with pytest.raises(UsageError, match=r"\(1, Ref.CALL, name\)"):
        by_call(X86_64, bytes.fromhex("e900000000"), []).to_bytes()
    obj = by_section(X86_64, bytes.fromhex("e900000000"), [])
    assert obj.to_bytes()
    text = obj.section(".text")
    text.define("last", text.append(bytes.fromhex("e900000000")), 5)
    with pytest.raises(UsageError, match="function 'last'"):
        obj.to_bytes()


@ways
@pytest.mark.parametrize(
    ("code", "refs", "message"),
    [
        ([ADD, RET], [(0, Ref.CALL)], r"91000000 \(add with an immediate\), and must be bl or b"),
        ([NOP, ADRP, ADD, RET], [(0, Ref.ADDRESS)], r"reference \(0, Ref.ADDRESS, 'g'\)(?s:.*)must be adrp"),
        ([ADRP, NOP, ADD, RET], [(0, Ref.ADDRESS)], r"reference \(0, Ref.ADDRESS, 'g'\): the instruction at offset 4"),
        ([ADRP, ADD, RET], [(0, Ref.GOT)], "must be a 64-bit ldr(?s:.*)meant Ref.ADDRESS"),
        ([ADRP, ADD, RET], [(0, Ref.CALL)], "meant Ref.ADDRESS"),
        ([BL, RET], [(0, Ref.ADDRESS)], "meant Ref.CALL"),
        ([ADRP, ADD, RET], [(4, Ref.ADDRESS)], "meant offset 0"),
        ([NOP, ADRP, LDR, RET], [(0, Ref.GOT)], "meant offset 4"),
        ([BL, NOP, NOP, BL, RET], [(0, Ref.CALL), (4, Ref.CALL)], "meant offset 12"),
        ([NOP, ADD, RET], [(0, "R_AARCH64_ADD_ABS_LO12_NC")], "meant offset 4"),
        ([NOP, NOP, RET], [(0, Ref.ADDRESS)], "stands on adrp and then add.*; or adrp and then a load or store. For"),
        ([ADRP | 3, LDR | 4 << 5, RET], [(0, Ref.GOT)], "page in x3.*counts from x4"),
        ([ADRP, LDR | 1 << 10, RET], [(0, Ref.ADDRESS)], "field is not zero"),
        ([LDR, RET], [(0, "R_AARCH64_LDST32_ABS_LO12_NC")], "must be a 32-bit load or store"),
        ([0xF2800000, RET], [(0, "R_AARCH64_MOVW_UABS_G1_NC")], "movk with lsl 16"),
        ([ADD, ADD, RET], [(0, Ref.TLS_LOCAL_EXEC)], "must be add with lsl 12"),
        ([ADRP, ADD, RET], [(0, Ref.ADDRESS), (4, "R_AARCH64_ADD_ABS_LO12_NC")], "same offset"),
        ([ADRP, ADD - (1 << 31), RET], [(0, Ref.ADDRESS)], "11000000 adds in 32 bits(?s:.*)64 bits: 91000000"),
        ([ADRP, LDR | 1, RET], [(0, Ref.TLS_INITIAL_EXEC)], "ldr must load the register that adrp sets"),
        ([ADRP, ADD | 1, BL | 2, NOP, RET], [(0, Ref.TLS_GENERAL_DYNAMIC)], "add must set x0"),
        ([ADRP, LDR | 1, ADD, BLR | 2 << 5, RET], [(0, Ref.TLS_DESCRIPTOR)], "blr must call the one that ldr loads"),
        ([ADRP, LDR | 1, ADD | 3, BLR | 1 << 5, RET], [(0, Ref.TLS_DESCRIPTOR)], "add must set x0"),
        ([NOP, ADRP, ADD, RET], [], r"90000000.* has no reference(?s:.*)\(4, Ref.ADDRESS"),
        ([ADRP | 2, LDR | 2 << 5, RET], [(4, "R_AARCH64_LDST64_ABS_LO12_NC")], "90000002.* has no reference"),
        ([0x58000000, RET], [], "58000000.* has no reference"),
        ([NOP, BL, RET], [], r"94000000.* has no reference(?s:.*)\(4, Ref.CALL"),
    ],
)
def test_aarch64_mistakes_are_refused(way, code, refs, message):
    with pytest.raises(UsageError, match=message):
        way(AARCH64, words(*code), refs).to_bytes()
    assert way(AARCH64, words(*code), refs, check=False).to_bytes()


@ways
@pytest.mark.parametrize(
    ("code", "refs"),
    [
        ([0x14000000], []),  # an endless loop
        ([0x10000000, RET], []),  # adr: its own address
        ([ADRP, RET], []),  # and its own page
        ([RET, ADRP, ADD, RET], []),  # data
        ([ADRP, ADD - (1 << 31), RET], [(0, "R_AARCH64_ADR_PREL_PG_HI21"), (4, "R_AARCH64_ADD_ABS_LO12_NC")]),
        ([ADRP | 2, LDR | 2 << 5 | 1, ADD | 2 << 5, BLR | 1 << 5, RET], [(0, Ref.TLS_DESCRIPTOR)]),
    ],
)
def test_unusual_aarch64_code_is_accepted(way, code, refs):
    assert way(AARCH64, words(*code), refs).to_bytes()


READS_ADDRESS = """
    mov @, %r9; call *@; jmp *@; push @; cmp @, %rax; cmp %rax, @; add @, %r12; sub @, %rdi; xor @, %rax; test %rax, @
    cmpq $0, @; cmpq $999, @; cmove @, %rcx; movq @, %xmm9; movhps @, %xmm0; movddup @, %xmm1; pinsrq $1, @, %xmm0
    vmovq @, %xmm0; vmovq @, %xmm20; vmovhps @, %xmm0, %xmm1; vpinsrq $1, @, %xmm0, %xmm1; vpbroadcastq @, %ymm0
    vpbroadcastq @, %zmm1; notrack jmp *@
"""
MISUSES_SLOT = """
    mov @, %eax; mov @, %r9d; mov @, %al; movzbl @, %eax; movslq @, %rax; cmpl $0, @; add @, %eax; lea @, %rax
    mov %rax, @; movq $1, @; incl @; incq @; addq $1, @; add %rax, @; xchg %rax, @; lock cmpxchg %rcx, @; pop @
    movsd @, %xmm0; movss @, %xmm0; mulsd @, %xmm0; vmulsd @, %xmm0, %xmm0; movups @, %xmm0; movq %xmm0, @; fldl @
"""


@pytest.mark.parametrize("target", [X86_64, WINDOWS_X86_64])
@pytest.mark.parametrize(
    ("listing", "is_right"), [(READS_ADDRESS, True), (MISUSES_SLOT, False)], ids=["right", "wrong"]
)
def test_a_got_slot_must_be_read_as_an_address(tmp_path, target, listing, is_right):
    texts = re.split(r"; |\n", listing.strip())
    source = "".join(f'.section .text.{n}, "ax"; {text}; ret\n' for n, text in enumerate(texts))
    run(X86.tool("as"), "-o", tmp_path / "f.o", input=source.replace("@", "g(%rip)"))
    file = read(tmp_path / "f.o")
    assert len(file.relocations) == len(texts)
    for one, way in itertools.product(file.relocations, [by_call, by_batch, by_section, by_code]):
        kind = {-4: Ref.GOT, -5: Ref.GOT_IMM8, -8: Ref.GOT_IMM32}[one.addend]
        with nullcontext() if is_right else pytest.raises(UsageError, match=r"does not load it(?s:.*)all 64 bits"):
            way(target, bytes(file.section(one.section).data), [(one.offset, kind)]).to_bytes()


@pytest.mark.parametrize(
    ("target", "instructions"),
    [(X86_64, "50 e8fb0f0000 59 c3"), (X86_64, "488d0578563412 c3"), (X86_64, "ebf0"), (AARCH64, [BL | 0x400, RET])],
)
def test_a_distance_that_an_assembler_filled_in_cannot_leave_a_code(target, instructions):
    obj = ObjectWriter(target)
    obj.function("f", Code(target).emit(instructions))
    with pytest.raises(UsageError, match="has no reference"):
        obj.to_bytes()


def test_fields_in_data_are_checked_too(machine):
    for contents, offsets, message in ((b"\1" + bytes(7), [0], "not zero"), (bytes(12), [4, 0], "starts inside the 8")):
        obj = ObjectWriter(machine.target)
        obj.data("table", contents, refs=[(offset, Ref.POINTER, "g") for offset in offsets])
        with pytest.raises(UsageError, match=f"^data 'table': .*{message}") as caught:
            obj.to_bytes()
        assert caught.value.diagnostics[0].code == "wrong-reference"


def test_elfwriter_stays_raw():
    obj = ELFWriter(X86_64).add_text_section(bytes.fromhex("e8fcffffff c3")).add_text_relocation(0, "g")
    assert read(obj.add_global_func("f", 0, 6).add_unwind("f", [])).relocations[0].offset == 0


SOURCE = """
extern int flag, other(int); extern short half; extern char byte; extern double real; extern __thread int mine;
static int local[99]; int (*hook)(int);
int work(int n) {
    flag = 7, half = 3, byte = 1, hook = other, mine++;
    switch (n) { case 0: return other(1); case 1: return puts("a"); case 2: return local[flag]++; case 3: return 9;
                 case 4: return real * 2.5; case 5: return hook(2) + 1; }
    return flag > 99 ? other(n) + half : byte;
}
"""


@pytest.mark.parametrize(
    "options", ["-O0 -fPIC", "-O2 -fno-pic", "-O2 -fPIE", "-O2 -fno-pic -mcmodel=large -D__thread="]
)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_compilers_relocations_are_accepted_and_shifted_ones_are_not(machine, compiler, options):
    file, target = read(compiled(machine, SOURCE, options, compiler=compiler)), machine.target
    code = bytes(file.section(".text").data)
    refs = [
        (one.offset, one.type, f"to {one.symbol}", one.addend) for one in file.relocations if one.section == ".text"
    ]

    def write(refs):
        obj = ObjectWriter(target)
        obj.function("work", code, refs=refs, unwind=False)
        return obj.to_bytes()

    assert len(read(write(refs)).relocations) == len(refs) > 10
    rng = random.Random(options)
    for row in range(len(refs)) if target is X86_64 else range(4):
        offset, *rest = refs[row]
        shift = rng.choice([-2, -1, 1, 2]) if target is X86_64 else 4
        with pytest.raises(UsageError):
            write([*refs[:row], (offset + shift, *rest), *refs[row + 1 :]])

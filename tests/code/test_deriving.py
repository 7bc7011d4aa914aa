"""Rows for handwritten code: right at every instruction of a real run, or declined with a reason."""

# ruff: noqa: E501

import random
import time

import numpy as np
import pytest

from objsmith import AARCH64, WINDOWS_X86_64, X86_64, ObjectWriter, read, read_unwind
from objsmith.code.decoding import decode
from objsmith.code.unwinding import follow
from support.following import Functions, assemble
from support.machines import ARM, X86
from support.stepping import Stepper

# Each is run with the arguments 0, 1 and 2, which together reach all of its code.
PROVEN_X86 = {
    "leaf": "lea rax, [rdi + 1]; ret",
    "pushes and pops": "push rbx; push r12; push rax; mov ebx, 1; xor r12d, r12d; call g; pop rcx; pop r12; pop rbx; ret",
    "frame pointer": "push rbp; mov rbp, rsp; push rbx; sub rsp, 8; mov ebx, edi; mov rbx, [rbp - 8]; leave; ret",
    "enter": "enter 32, 0; call g; leave; ret",
    "alloca": "push rbp; mov rbp, rsp; shl rdi, 4; sub rsp, rdi; call g; mov rsp, rbp; pop rbp; ret",
    "alloca in a loop": "push rbp; mov rbp, rsp; inc edi; 1: push rdi; dec edi; jnz 1b; leave; ret",
    "another base register": "push rbx; mov rbx, rsp; and rsp, -64; call g; mov rsp, rbx; pop rbx; ret",
    "stack pointer kept on the stack": """mov rax, rsp; push rbx; and rsp, -64; sub rsp, 64; mov [rsp + 8], rax
        xor ebx, ebx; call g; mov rax, [rsp + 8]; mov rbx, [rax - 8]; mov rsp, rax; ret""",
    "realigned as gcc does": """lea r10, [rsp + 8]; and rsp, -32; push qword ptr [r10 - 8]; push rbp; mov rbp, rsp
        push r10; push rbx; mov ebx, 1; call g; pop rbx; pop r10; pop rbp; lea rsp, [r10 - 8]; ret""",
    "probe loop": """lea r11, [rsp - 0x3000]; 1: sub rsp, 0x1000; or qword ptr [rsp], 0; cmp rsp, r11; jne 1b
        sub rsp, 8; call g; add rsp, 0x3008; ret""",
    "probe routine": "mov eax, 0x2008; call __chkstk; sub rsp, rax; call g; add rsp, 0x2008; ret",
    "saves by moves": "sub rsp, 24; mov [rsp + 8], r15; mov r15d, 1; call g; mov r15, [rsp + 8]; add rsp, 24; ret",
    "save in the red zone": "mov [rsp - 8], rbx; xor ebx, ebx; mov rbx, [rsp - 8]; ret",
    "save in a register": "mov r8, rbx; xor eax, eax; cpuid; xchg rbx, r8; ret",
    "a push that only makes room": "push rbx; mov [rsp], rdi; add qword ptr [rsp], 1; call g; add rsp, 8; ret",
    "slot reused after its restore": "push rbx; mov ebx, 1; mov rbx, [rsp]; mov [rsp], rdi; pop rax; ret",
    "computed jump back": "mov r8, rsp; 1: sub edi, 1; js 2f; push rcx; lea rax, [rip + 1b]; jmp rax; 2: mov rsp, r8; ret",
    "computed jump after a change": "mov r8, rbx; 1: sub edi, 1; js 2f; lea rbx, [rip + 1b]; jmp rbx; 2: mov rbx, r8; ret",
    "probe of a saved register": "push rbx; inc ebx; or qword ptr [rsp], 0; lock add dword ptr [rsp], 0; pop rbx; ret",
    "many stretches of data": "push rbx; .rept 20; jmp 1f; .byte 0xb8; 1:; .endr; pop rbx; ret",
    "a constant that looks like a table": "push rbx; mov eax, [rip + 1f]; jmp 2f; 1: .long 5; 2: mov ebx, 1; pop rbx; ret",
    "a label that looks like a table": "lea rax, [rip + 1f]; jmp rax; 1: mov eax, 1; .fill 500, 2, 0x9066; ret",
    "padding in a case": """push rbx; lea rax, [rip + 2f]; jmp rax; 1: pop rbx; ret
        2: push rax; nop; pop rax; sub edi, 1; jns 2b; jmp 1b""",
    "own address": "call 1f; 1: pop rax; ret",
    "high byte registers": "mov ah, 1; mov ch, 2; mov dh, 3; ret",
    "flags": "pushfq; popfq; ret",
    "shrink-wrapping": "test edi, edi; jz 1f; push rbx; mov ebx, edi; call g; pop rbx; 1: ret",
    "several returns": """push rbx; push rbp; push r12; mov ebx, 1; test edi, edi; jnz 1f; pop r12; pop rbp; pop rbx; ret
        1: cmp edi, 1; je 2f; pop r12; pop rbp; pop rbx; jmp g; 2: call g; pop r12; pop rbp; pop rbx; ret""",
    "data inside": "push rbx; jmp 1f; .byte 0x50, 0xe8, 0, 0, 0, 0, 0xc3, 0x48; 1: pop rbx; ret",
    "jump table before its cases": """push rbx; lea rbx, [rip + 4f]; movsxd rax, dword ptr [rbx + rdi * 4]; add rax, rbx
        jmp rax; 4: .long 1f - 4b, 2f - 4b, 3f - 4b; 1: pop rbx; ret; 2: call g; jmp 1b; 3: nop; pop rbx; jmp g""",
    "jump table without a frame": """lea rcx, [rip + 4f]; movsxd rax, dword ptr [rcx + rdi * 4]; add rax, rcx; jmp rax
        1: push rax; call g; ud2; 2: ret; 3: push rbx; call g; pop rbx; ret; 4: .long 1b - 4b, 2b - 4b, 3b - 4b""",
}
PROVEN_ARM = {
    "leaf": "add x0, x0, 1; ret",
    "frame record": "stp x29, x30, [sp, -32]!; mov x29, sp; str x19, [sp, 16]; mov x19, 1; bl g; ldr x19, [sp, 16]; ldp x29, x30, [sp], 32; ret",
    "vector registers": "stp d8, d9, [sp, -32]!; str q10, [sp, 16]; movi v8.2d, 0; fmov d10, x0; ldr q10, [sp, 16]; ldp d8, d9, [sp], 32; ret",
    "alloca": "stp x29, x30, [sp, -16]!; mov x29, sp; sub sp, sp, x0, lsl 4; bl g; mov sp, x29; ldp x29, x30, [sp], 16; ret",
    "realigned": """stp x29, x30, [sp, -16]!; mov x29, sp; sub x9, sp, 64; and sp, x9, -64; bl g
        mov sp, x29; ldp x29, x30, [sp], 16; ret""",
    "large frame": "mov x12, 0x1230; movk x12, 1, lsl 16; sub sp, sp, x12; mov x13, 0x11230 - 0x10000; add sp, sp, x13; add sp, sp, 16, lsl 12; ret",
    "size as a bit mask": "mov x12, 0x1fff0; sub sp, sp, x12; add sp, sp, x12; ret",
    "probe loop": """sub x12, sp, 3, lsl 12; 1: sub sp, sp, 1, lsl 12; cmp sp, x12; str xzr, [sp]; b.ne 1b
        add sp, sp, 3, lsl 12; ret""",
    "return address in a register": "mov x9, x30; mov x30, 0; mov x30, x9; ret",
    "signed return address": """cbz x0, 1f; paciasp; str x30, [sp, -16]!; bl g; ldr x30, [sp], 16; autiasp; ret; 1: ret""",
    "computed jump past a restore": """stp x19, x30, [sp, -16]!; cbz x0, 2f; adr x19, 1f; br x19; 2: ldr x19, [sp]
        1: nop; ldp x19, x30, [sp], 16; ret""",
    "literal pool": "sub sp, sp, 16; ldr x0, 1f; b 2f; 1: .word 0xd10083ff, 0xd65f03c0; 2: add sp, sp, 16; ret",
    "jump table": """str x30, [sp, -16]!; adr x1, 4f; ldrsw x2, [x1, x0, lsl 2]; add x1, x1, x2; br x1
        1: ldr x30, [sp], 16; ret; 2: bl g; b 1b; 3: ldr x30, [sp], 16; b g; 4: .word 1b - 4b, 2b - 4b, 3b - 4b""",
}
PROVEN_WINDOWS = {
    "its own callee-saved registers": """push rsi; push rdi; sub rsp, 56; movaps [rsp + 32], xmm6; xor esi, esi; mov edi, 1
        xorps xmm6, xmm6; call g; movaps xmm6, [rsp + 32]; add rsp, 56; pop rdi; pop rsi; ret""",
    "home space": "mov [rsp + 8], rbx; sub rsp, 40; xor ebx, ebx; call g; add rsp, 40; mov rbx, [rsp + 8]; ret",
}


@pytest.mark.parametrize(
    ("machine", "target", "table"),
    [(X86, X86_64, PROVEN_X86), (ARM, AARCH64, PROVEN_ARM), (X86, WINDOWS_X86_64, PROVEN_WINDOWS)],
    ids=["x86_64", "aarch64", "windows"],
)
def test_derived_rows_are_right_at_every_instruction(machine, target, table, tmp_path):
    functions, stepper = Functions(assemble(machine, tmp_path, *table.values()), target), Stepper(target)
    derived = functions.derive()
    for what, function in zip(table, derived, strict=True):
        assert function.derived, (what, function.declined)
        stepper.load(function.code)
        for argument in range(3):
            offsets = []
            for offset in stepper.walk([argument], exits=function.fields):
                assert not stepper.fault(function.derived, offset), what
                offsets.append(offset)
            assert stepper.mnemonic(offsets[-1]) in ("ret", "jmp", "b", "ud2"), what
    assert not functions.check([function.derived.rows for function in derived])


@pytest.mark.parametrize(
    ("machine", "code", "reason"),
    [
        (X86, "pop rax; pop rcx; jmp rax", "pops what it never pushed"),
        (X86, "push rax; ret", "without having restored the stack pointer"),
        (X86, "push rbx; call g; ret", "without having restored the stack pointer"),
        (X86, "push rbx; xor ebx, ebx; pop rax; ret", "without having restored a register"),
        (X86, "xor ebx, ebx; ret", "rbx is overwritten, and no saved copy"),
        (X86, "mov [rsp], rdi; ret", "the return address is overwritten"),
        (X86, "push rbp; mov rbp, rsp; mov byte ptr [rbp + 3], 0; pop rbp; ret", "rbp is overwritten"),
        (X86, "push rbx; push rax; inc ebx; movups [rsp], xmm0; pop rax; pop rbx; ret", "rbx is overwritten"),
        (ARM, "stp x29, x30, [sp, -32]!; bl g; str w0, [sp, 12]; ldp x29, x30, [sp], 32; ret", "return address is"),
        (X86, "movsd [rsp - 4], xmm0; ret", "the return address is overwritten"),
        (X86, "fnstcw [rsp]; ret", "the return address is overwritten"),
        (
            ARM,
            "str x30, [sp, -16]!; bl g; st1 {v0.8b}, [sp]; ldr x30, [sp], 16; ret",
            "the return address is overwritten",
        ),
        (X86, "xchg rax, [rsp]; ret", "the return address is overwritten"),
        (X86, "push rbx; inc ebx; movq [rsp], xmm0; pop rbx; ret", "rbx is overwritten"),
        (X86, "mov [rsp - 200], rbx; inc ebx; mov rbx, [rsp - 200]; ret", "rbx is overwritten"),
        (ARM, "str x19, [sp, -8]; mov x19, 1; ldr x19, [sp, -8]; ret", "x19 is overwritten"),
        (X86, "push rbp; mov rbp, rsp; mov [rsp - 8], rbx; inc ebx; sub rsp, rdi; push 0; ud2", "rbx is overwritten"),
        (X86, "push rbp; mov rbp, rsp; push rbx; inc ebx; jz 1f; pop rax; 1: push 0; ud2", "rbx is overwritten"),
        (X86, "push rbp; mov rbp, rsp; push rbx; inc ebx; mov [rbp - 8], rax; inc ebp; ud2", "rbx is overwritten"),
        (X86, "push rbp; mov rbp, rsp; jz 1f; push rax; 1: mov [rsp], rax; ud2", "rbp is overwritten"),
        (X86, "push rbp; mov rbp, rsp; sub rsp, 32; 1: pop rax; jz 1b; ud2", "rbp is overwritten"),
        (X86, "push rbp; mov rbp, rsp; mov [rsp], rax; jz 1f; sub rsp, rdi; 1: ud2", "rbp is overwritten"),
        (X86, "push rbx; call g; push rax; inc ebp; ud2; push rbp; jmp g", "rbp is overwritten"),
        (X86, "push rbx; jz g; sub rsp, 16; call g; pop rbx; ret", "without having restored the stack pointer"),
        (X86, "push rbp; mov rbp, rsp; and rsp, -16; mov [rsp], rax; leave; ret", "rbp is overwritten"),
        (X86, "sub rsp, rdi; add rsp, rdi; ret", "there is no frame pointer"),
        (X86, "test edi, edi; jz 1f; push rax; 1: ud2", "there is no frame pointer"),
        (X86, "mov rsp, [rsi]; ret", "there is no frame pointer"),
        (X86, "mov edi, eax; call abort", "misaligned stack"),
        (X86, "mov eax, 15; syscall", "runs off its end"),
        (X86, "push rbx; call 1f; pop rbx; ret; 1: push rax; pop rax; ret", "calls into its own body"),
        (X86, "nop; .byte 0xd5, 0x08, 0x50; ret", "at offset 1, d5: the instruction is not known"),
        (X86, "sub rsp, 4; mov [rsp - 8], rbx; xor ebx, ebx; mov rbx, [rsp - 8]; add rsp, 4; ret", "cannot express"),
        (X86, "test edi, edi; jz 1f; jmp rsi; 1: push rax; jmp rdx; jmp g", "fits more than one frame"),
        (ARM, "bl g; b g", "the return address is overwritten"),
        (ARM, "paciaz; autiaz; ret", "not known"),
        (ARM, "cbz x0, 1f; pacibsp; autibsp; ret; 1: paciasp; retaa", "both keys"),
        (ARM, "sub sp, sp, 16; paciasp; autiasp; add sp, sp, 16; ret", "as no unwinder expects"),
        (ARM, "cbz x0, 1f; paciasp; 1: b g", "signed on only some paths"),
        (ARM, "addvl sp, sp, -1; addvl sp, sp, 1; ret", "there is no frame pointer"),
    ],
)
def test_what_cannot_be_proven_is_declined(machine, code, reason, tmp_path):
    (function,) = Functions(assemble(machine, tmp_path, code), machine.target).derive()
    assert function.derived is None
    assert reason in function.declined


# Each store ends in the first byte of a saved register if {} is the first number, and just before it with the second.
_X86_FRAME = "push rbx; sub rsp, 1024; inc ebx; {}; add rsp, 1024; pop rbx; ret"
_ARM_FRAME = "str x19, [sp, -16]!; sub sp, sp, 1024; mov x19, 1; {}; add sp, sp, 1024; ldr x19, [sp], 16; ret"
EDGES = [
    (X86, "stmxcsr [rsp + {}]", 1021, 1020),
    (X86, "fstp tbyte ptr [rsp + {}]", 1015, 1014),
    (X86, "fxsave [rsp + {}]", 513, 512),
    (X86, "vmovdqu [rsp + {}], ymm0", 993, 992),
    (X86, "vmovdqu64 [rsp + {}]{{k1}}, zmm0", 1024, 960),
    (X86, "vpcompressd [rsp + {}], zmm0", 964, 960),
    (X86, "or qword ptr [rsp + 1024], {}", 1, 0),
    (X86, "lock add dword ptr [rsp + 1024], {}", 256, 0),
    (X86, "lea rax, [rsp + 1000]; mov [rax + {}], rcx", 17, 16),
    (X86, "lea rax, [rsp + {}]; mov rdi, rax; stosb", 1024, 1023),
    (X86, "mov rdi, rsp; mov ecx, {}; rep stosq", 129, 128),
    (X86, "lea rax, [rsp + 1000]; mov {}, rdi; mov [rax + 24], rcx", "rdx", "rax"),
    (ARM, "add x9, sp, {}; st4 {{v0.2d-v3.2d}}, [x9]", 961, 960),
    (ARM, "add x9, sp, {}; st3 {{v0.s-v2.s}}[1], [x9]", 1013, 1012),
    (ARM, "add x9, sp, {}; ldadd x0, x1, [x9]", 1024, 1016),
    (ARM, "add x9, sp, {}; stxp w1, x2, x3, [x9]", 1009, 1008),
    (ARM, "add x9, sp, {}; casp x0, x1, x2, x3, [x9]", 1009, 1008),
    (ARM, "str x20, [sp, 1008]; mov x20, 1; add x9, sp, {}; str x0, [x9]; ldr x20, [sp, 1008]", 1017, 1016),
    (ARM, "str z0, [sp, {}, mul vl]", 4, 3),
    (ARM, "st2d {{z0.d, z1.d}}, p0, [sp, {}, mul vl]", 4, 2),
    (ARM, "sub x9, sp, {}; dc zva, x9", 0, 1024),
]


@pytest.mark.parametrize("machine", [X86, ARM], ids=lambda machine: machine.name)
def test_a_store_is_seen_up_to_its_last_byte(machine, tmp_path):
    frame = _X86_FRAME if machine is X86 else _ARM_FRAME
    bodies = [frame.format(code.format(one)) for owner, code, *both in EDGES if owner is machine for one in both]
    functions = Functions(assemble(machine, tmp_path, *bodies), machine.target).derive()
    for number, (body, function) in enumerate(zip(bodies, functions, strict=True)):
        assert ("is overwritten" in function.declined, bool(function.derived)) == (number % 2 == 0, number % 2 == 1), (
            body
        )


def test_on_windows_all_16_bytes_of_a_saved_vector_count(tmp_path):
    code = "sub rsp, 24; movaps [rsp], xmm6; xorps xmm6, xmm6; mov [rsp + 8], rax; movaps xmm6, [rsp]; add rsp, 24; ret"
    (function,) = Functions(assemble(X86, tmp_path, code), WINDOWS_X86_64).derive()
    assert "xmm6 is overwritten" in function.declined


@pytest.mark.parametrize("key", ["a", "b"])
def test_the_record_of_a_signed_return_address_is_that_of_gnu_as(key, tmp_path):
    code = f"{'@b_key_frame' * (key == 'b')}; paci{key}sp; @negate_ra_state; auti{key}sp; @negate_ra_state; ret"
    path = assemble(ARM, tmp_path, code)
    theirs, obj = read(path), ObjectWriter(AARCH64)
    obj.function("f", bytes(theirs.section(".text").data))
    assert read(obj).section(".eh_frame").data == theirs.section(".eh_frame").data
    assert read_unwind(obj)["f"].rows == read_unwind(path)["f0"].rows


def test_the_code_after_a_call_that_never_returns_has_the_frame_of_the_branch_to_it(tmp_path):
    code = "push rbx; call g; test eax, eax; jz 1f; push 1; push 2; call die; 1: call g; pop rbx; ret"
    (function,) = Functions(assemble(X86, tmp_path, code), X86_64).derive()
    assert [str(function.derived.rules_at(offset).cfa) for offset in (14, 19)] == ["rsp+32", "rsp+16"]


def test_a_cold_part_is_declined(tmp_path):
    hot = "push rbx; test edi, edi; jz f1; js 8f; 9: pop rbx; ret"
    functions = Functions(assemble(X86, tmp_path, hot, "ud2", "8: inc eax; jmp 9b", "jmp f0"), X86_64).derive()
    assert [bool(function.derived) for function in functions] == [True, False, False, True]


def test_a_cold_part_may_change_a_register_that_is_only_pushed_here(tmp_path):
    (function,) = Functions(assemble(X86, tmp_path, "push rbx; test edi, edi; jz cold; nop; jmp cold"), X86_64).derive()
    assert str(function.derived.rules_at(9).registers["rbx"]) == "[cfa-16]"


def follow_one(target, code):
    data = np.frombuffer(code, np.uint8)
    return follow(decode(target, data, np.array([0]), np.array([len(data)])), np.ones(1, bool))


def test_a_true_leaf_has_no_rows_and_is_not_declined():
    followed = follow_one(X86_64, bytes.fromhex("31c0 c3"))
    assert (followed.rows.function.tolist(), followed.rows.count.tolist(), followed.declined) == ([0], [0], {})


def random_function(rng):
    """Return code that is often nearly right: a frame with random instructions, branches and mistakes in it."""
    saved = rng.sample(["rbx", "r12", "r13"], rng.randrange(4))
    size, has_frame = 8 * rng.randrange(4), rng.random() < 0.4
    prologue = ["push rbp", "mov rbp, rsp"] * has_frame + [f"push {one}" for one in saved] + [f"sub rsp, {size}"]
    freeing = f"lea rsp, [rbp - {8 * len(saved)}]" if has_frame else f"add rsp, {size}"
    epilogue = "; ".join([freeing, *(f"pop {one}" for one in reversed(saved)), *["pop rbp"] * has_frame, "ret"])
    choices = [
        *["jz 1f", "jz 2f", "jnz 3f", "jmp 2f", "call g", "push rax; pop rcx", "push rbx; add rsp, 8", epilogue] * 2,
        *[f"inc {one}" for one in saved] * 2,
        *["push rdi", "pop rdx", "inc r12", "and rsp, -16", "mov rax, rbx; inc rbx; mov rbx, rax", "xchg rbx, r13"],
    ]
    blocks = ["; ".join(rng.choices(choices, k=rng.randrange(4))).replace(f" {n}f", " 3f") for n in (0, 1)]
    early = rng.choice(["", "jz 4f"])
    return f"{early}; {'; '.join(prologue)}; {blocks[0]}; 1: {blocks[1]}; 2: nop; 3: {epilogue}; 4: ret"


def test_random_functions_get_right_rows_or_none(tmp_path):
    rng, stepper = random.Random(4), Stepper(X86_64)
    bodies = [random_function(rng) for _ in range(400)]
    functions = Functions(assemble(X86, tmp_path, *bodies), X86_64).derive()
    assert 200 < sum(bool(function.derived) for function in functions) < 390
    for body, function in zip(bodies, functions, strict=True):
        stepper.load(function.code)
        for seed in range(3 if function.derived else 0):
            for offset in stepper.walk(rng=random.Random(seed), exits=function.fields):
                if stepper.fault(function.derived, offset):
                    # Only by never returning could the call before have been part of a working function.
                    assert stepper.mnemonic(max(offset - 5, 0)) == "call", body
                    break


@pytest.mark.parametrize("target", [X86_64, AARCH64], ids=lambda target: target.name)
def test_random_bytes_are_declined_or_derived_without_an_error(target):
    rng = np.random.default_rng(5)
    size = rng.integers(0, 40, 3000)
    code = decode(target, rng.integers(0, 256, size.sum(), np.uint8), size.cumsum() - size, size)
    followed = follow(code, np.ones(len(size), bool), None, dict.fromkeys(range(0, len(size), 2)))
    assert sorted([*followed.rows.function.tolist(), *followed.declined]) == list(range(len(size)))


@pytest.mark.parametrize(
    "unit",
    ["50 7400", "50 ffe0 ", "7402 ffe0 50", "50 e800000001 7400", "90 ffe0 7401"],
    ids=["branches", "jumps", "frames to choose from", "calls", "cases"],
)
def test_tangled_code_takes_linear_time(unit):
    def seconds(count):
        start = time.process_time()
        follow_one(X86_64, bytes.fromhex("55 4889e5" + unit * count + "31db c9 c3"))
        return time.process_time() - start

    assert seconds(2000) < 30 * seconds(250) + 0.5


def test_a_slot_that_lay_below_the_stack_pointer_is_not_trusted_again(tmp_path):
    code = "mov x13, x19; str x19, [sp, -16]!; add sp, sp, 16; mov x19, 4; sub sp, sp, 16; add sp, sp, 16; mov x19, x13; ret"
    (function,) = Functions(assemble(ARM, tmp_path, code), AARCH64).derive()
    assert str(function.derived.rules_at(20).registers["x19"]) == "x13"


def test_the_mark_of_a_removed_case_does_not_run_into_the_next_function(tmp_path):
    first = "stp x29, x30, [sp, -16]!; br x0; bti j; ldp x29, x30, [sp], 16; ret; bti j"
    functions = Functions(assemble(ARM, tmp_path, first, "ret"), AARCH64).derive()
    assert [str(function.derived.rules[-1].cfa) for function in functions] == ["sp+16", "sp+0"]


def test_a_function_that_another_runs_into_with_a_frame_is_declined(tmp_path):
    functions = Functions(assemble(X86, tmp_path, "push rbx", "jmp g", "push rax; call die", "jmp g"), X86_64).derive()
    assert [bool(function.derived) for function in functions] == [False, False, True, True]

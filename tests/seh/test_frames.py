"""Windows' unwind data: judged by stepping through the code under wine, and against clang's."""

import random
import re

import pytest

from objsmith import WINDOWS_X86_64, FormatError, ObjectWriter, Ref, UsageError, cfi, read, read_unwind
from support import wine
from support.tools import run

SAVED = ["rbx", "rsi", "rdi", "r12", "r13", "r14", "r15"]

# Runs each function with the trap flag set. At every instruction, the system's unwinder must give back the caller.
STEPPER = r"""
#include <windows.h>
#include <stdio.h>
#include <string.h>
extern void (*const functions[])(int); extern char code_start[], code_end[];
static CONTEXT entry; static int inside, steps, wrong; static DWORD64 back;
static LONG CALLBACK step(EXCEPTION_POINTERS *info) {
    if (info->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP) return EXCEPTION_CONTINUE_SEARCH;
    CONTEXT c = *info->ContextRecord; DWORD64 at = c.Rip, base, frame; void *data;
    if (inside && at == back) { inside = 0; return EXCEPTION_CONTINUE_EXECUTION; }
    info->ContextRecord->EFlags |= 0x100;
    if (at < (DWORD64)code_start || at >= (DWORD64)code_end) return EXCEPTION_CONTINUE_EXECUTION;
    if (!inside) inside = 1, entry = c, back = *(DWORD64 *)c.Rsp;
    RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(at, &base, 0);
    RtlVirtualUnwind(0, base, at, function, &c, &data, &frame, 0);
    steps++;
    if (c.Rip != back || c.Rsp != entry.Rsp + 8 || c.Rbx != entry.Rbx || c.Rbp != entry.Rbp || c.Rsi != entry.Rsi
        || c.Rdi != entry.Rdi || memcmp(&c.R12, &entry.R12, 32) || memcmp(&c.Xmm6, &entry.Xmm6, 160))
        wrong++, printf("wrong at %llx\n", at - (DWORD64)code_start);
    return EXCEPTION_CONTINUE_EXECUTION;
}
void callee(void) {}
int main(void) {
    AddVectoredExceptionHandler(1, step);
    for (int i = 0; functions[i]; i++)
        for (int path = 0; path < 2; path++) {
            __writeeflags(__readeflags() | 0x100);
            functions[i](path);
        }
    printf("%d steps, %d wrong\n", steps, wrong);
}
"""


def random_function(rng):
    """Return the assembly of a function with one of the frames that Windows allows, and two epilogues."""
    pushed, moved = (names := rng.sample(SAVED, rng.randrange(6)))[: rng.randrange(6)], []
    moved, vectors = names[len(pushed) :], rng.sample(range(6, 16), rng.randrange(3))
    style = rng.choice(["plain", "plain", "early frame pointer", "late frame pointer", "home space"])
    size = rng.choice([128, 144] + [1008, 3008] * (style != "early frame pointer"))
    size += 8 * ((len(pushed) + ("pointer" in style) + 1) % 2)
    slots = {name: f"[rsp+{32 + 8 * n}]" for n, name in enumerate(moved)}
    slots |= {f"xmm{number}": f"[rsp+{80 + 16 * n}]" for n, number in enumerate(vectors)}
    lines = {"early frame pointer": ["push rbp", "mov rbp, rsp"], "late frame pointer": ["push rbp"]}.get(style, [])
    if style == "home space" and moved:
        lines.append(f"mov [rsp+8], {moved[0]}")
        slots[moved[0]] = f"[rsp+{size + 8 * len(pushed) + 8}]"
    lines += [*(f"push {name}" for name in pushed), f"sub rsp, {size}"]
    pointer = rng.choice([0, 32, 128]) if style == "late frame pointer" else size + 8 * len(pushed)
    lines += [f"lea rbp, [rsp+{pointer}]"] * (style == "late frame pointer")
    move = {name: "movaps" if "xmm" in name else "mov" for name in slots}
    lines += [
        f"{move[name]} {slot}, {name}" for name, slot in slots.items() if (style, [name]) != ("home space", moved[:1])
    ]
    lines += [f"mov {name}, -1" for name in names] + [f"pcmpeqd xmm{number}, xmm{number}" for number in vectors]
    for path in range(2):
        lines += ["1:"] if path else ["test ecx, ecx", "jnz 1f"]
        if "pointer" in style and rng.random() < 0.7:
            lines += [
                rng.choice(["sub rsp, 64", "and rsp, -64; sub rsp, 64"]),
                "call callee",
                f"lea rsp, [rbp-{pointer}]",
            ]
        lines += ["call callee", "nop", *(f"{move[name]} {name}, {slot}" for name, slot in slots.items())]
        lines += [f"add rsp, {size}", *(f"pop {name}" for name in reversed(pushed))]
        lines += ["pop rbp"] * ("pointer" in style) + ["ret"]
    return "\n".join(lines)


def functions_of(sources):
    """Return the code and the references of each function, as clang assembles it."""
    parts = (f'.section .text${n},"xr"\n{source}\n' for n, source in enumerate(sources))
    file = read(wine.assemble(".intel_syntax noprefix\n" + "".join(parts)))
    for n in range(len(sources)):
        refs = [(one.offset, Ref.CALL, one.symbol) for one in file.relocations if one.section == f".text${n}"]
        yield bytes(file.section(f".text${n}").data), refs


def one_function(source, **options):
    ((code, refs),) = functions_of([source])
    obj = ObjectWriter(WINDOWS_X86_64, check=options.pop("check", True))
    obj.function("f", code, refs=refs, **options)
    return obj


def test_the_system_unwinds_from_every_instruction():
    rng, obj = random.Random(1), ObjectWriter(WINDOWS_X86_64)
    obj.function("code_start", b"\xc3")
    names = [
        obj.function(f"f{n}", code, refs=refs)
        for n, (code, refs) in enumerate(functions_of([random_function(rng) for _ in range(80)]))
    ]
    obj.function("code_end", b"\xc3")
    obj.rodata(
        "functions", bytes(8 * len(names) + 8), refs=[(8 * n, Ref.POINTER, name) for n, name in enumerate(names)]
    )
    obj.write("ours.obj")
    run(wine.mingw("gcc"), "-O1", "-xc", "-", "-xnone", "ours.obj", "-o", "stepper.exe", input=STEPPER)
    steps, wrong = map(int, re.search(r"(\d+) steps, (\d+) wrong", wine.run("stepper.exe").stdout).groups())
    assert (wrong, steps > 2000) == (0, True)


COMPILED = """
void use(void *); double real(double);
int pushes(int a, int b, int c) { use(0); use(&a); return a + b * c; }
double vectors(double a, double b, double c) { return real(a) * b + real(c) * a * c; }
void probed(void) { char room[9000]; use(room); }
void huge(void) { char room[600000]; use(room); }
void grows(int n) { use(__builtin_alloca(n)); use(0); }
void aligned(void) { _Alignas(64) char room[64]; use(room); }
int tail(int (*next)(int), int a) { use(&next); return next(a); }
int never(int a) { if (a) __builtin_trap(); use(0); return a; }
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_derived_rules_are_clangs(level):
    data = wine.compile_c(COMPILED, level, "-ffunction-sections")
    file, theirs, obj = read(data), read_unwind(data), ObjectWriter(WINDOWS_X86_64)
    for record in theirs:
        refs = [
            (one.offset, one.type, one.symbol, one.addend + 4)
            for one in file.relocations
            if one.section_index == record.section
        ]
        obj.function(record.name, file.sections[record.section].data, refs=refs)
    ours = read_unwind(obj)
    assert len(theirs) == 8
    for record in theirs:
        assert ours[record.name].rules == record.rules, record.name


def test_codes_are_the_assemblers():
    source = """f: .seh_proc f
        push rbp; .seh_pushreg rbp; push r12; .seh_pushreg r12; sub rsp, 0x100008; .seh_stackalloc 0x100008
        lea rbp, [rsp+32]; .seh_setframe rbp, 32; mov [rsp+40], rsi; .seh_savereg rsi, 40
        mov [rsp+0x80000], rdi; .seh_savereg rdi, 0x80000; movaps [rsp+48], xmm15; .seh_savexmm xmm15, 48
        movaps [rsp+0x100000], xmm6; .seh_savexmm xmm6, 0x100000; .seh_endprologue
        nop; lea rsp, [rbp+0xfffe8]; pop r12; pop rbp; ret; .seh_endproc"""
    data = wine.assemble(f".intel_syntax noprefix\n{source}\n")
    file, obj = read(data), ObjectWriter(WINDOWS_X86_64, check=False)
    obj.function("f", file.section(".text").data, unwind=read_unwind(data)["f"].rows)
    assert read(obj).section(".xdata").data == file.section(".xdata").data


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "test ecx, ecx; jz 1f; push rbx; call g; nop; pop rbx; ret; 1: xor eax, eax; ret",
            "offset 13: 31 c0.*no part",
        ),
        ("push rbx; call g; pop rbx; xor eax, eax; ret", "no part of an epilogue"),
        ("push rbx; call g; pop rbx; jmp rax", "ff e0.*no part"),
        ("push rbx; test ecx, ecx; jz 1f; pop rbx; jmp 2f; 1: pop rbx; 2: ret", "eb 01.*no part"),
        ("push rbx; push rax; push rax; call g; add rsp, 16; call g; pop rbx; ret", "no part of an epilogue"),
        (
            "test ecx, ecx; jz 1f; push rax; call g; ud2; 1: push rbx; push rsi; push rdi; call g; ud2",
            "cannot describe",
        ),
        (".fill 260, 1, 0x90; push rbx; mov ebx, 1; pop rbx; ret", "only 255 bytes"),
        ("mov [rsp+8], rbx; mov ebx, 1; sub rsp, 40; call g; add rsp, 40; mov rbx, [rsp+8]; ret", "other work is done"),
        (
            "sub rsp, 56; test ecx, ecx; jz 1f; mov [rsp+40], rbx; mov ebx, 1; mov rbx, [rsp+40]; 1: call g; nop;"
            " add rsp, 56; ret",
            "only some paths save it",
        ),
        (
            "push rbp; mov rbp, rsp; sub rsp, 512; mov [rsp], rbx; mov ebx, 1; mov rbx, [rsp]; leave; ret",
            "512 bytes above",
        ),
        ("push rbp; mov rbp, rsp; push rbx; mov ebx, 1; pop rbx; sub rsp, 32; call g; leave; ret", "restored early"),
        (
            "sub rsp, 56; mov [rsp+32], rbx; cpuid; mov rbx, [rsp+32]; mov [rsp+32], rax; call g; nop;"
            " add rsp, 56; ret",
            "rbx is restored early",
        ),
        ("push rbp; mov rbp, rsp; push rbx; mov ebx, 1; pop rbx; mov eax, [rcx]; leave; ret", "8b 01.*was given up"),
        ("push rbp; mov rbp, rsp; push rbx; mov ebx, 1; pop rbx; leave; ret", "c9.*was given up"),
        ("push rbx; lea rax, [rip+1f]; .byte 0x48; jmp rax; 1: pop rbx; ret", "48 ff e0.*keeps the frame"),
        ("mov rsp, rcx; ret", "no unwind rows can be derived(?s:.*)take it for a leaf"),
    ],
)
def test_a_frame_that_windows_cannot_describe_is_refused(source, message, check):
    with pytest.raises(UsageError, match=f"^function 'f': .*{message}") as caught:
        one_function(source, check=check).to_bytes()
    assert caught.value.diagnostics[0].code == "undescribable-frame"
    assert len(read_unwind(one_function(source, unwind=False))) == 0


@pytest.mark.parametrize(
    "source",
    [
        "push rbx; mov eax, 0x25ffe0ff; pop rbx; .byte 0x48; jmp rax",
        "test ecx, ecx; jz 1f; .byte 0x48; jmp rax; 1: push rbx; mov ebx, 1; pop rbx; ret",
        "push rbp; mov rbp, rsp; push rbx; sub rsp, 40; mov ebx, 1; add rsp, 40; pop rbx; pop rbp; ret",
        "push rbp; mov rbp, rsp; sub rsp, 96; mov [rsp+88], rbx; cpuid; mov rbx, [rsp+88]; mov eax, [rcx]; leave; ret",
    ],
)
def test_a_frame_that_only_looks_doubtful_is_described(source):
    assert len(read_unwind(one_function(source))) == 1


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (cfi.register("rbx", "rax"), "the caller's rbx is in rax"),
        (cfi.undefined("rip"), "the return address is undefined"),
        (cfi.def_cfa_expression(b"\x77\x08"), "the CFA is expr"),
        (cfi.offset("rbx", -16), "no red zone"),
        (cfi.offset("xmm16", 8), "xmm0 to xmm15"),
        (cfi.def_cfa_offset(12), "grows by 4 bytes"),
    ],
)
def test_rows_that_windows_has_no_codes_for(operation, message):
    obj = ObjectWriter(WINDOWS_X86_64, check=False)
    obj.function("f", b"\x90\xc3", unwind=[(1, operation)])
    with pytest.raises(UsageError, match=f"(?s)at offset 1.*{message}"):
        obj.to_bytes()


def test_a_return_address_stays_inside_its_function_and_its_frame():
    code, refs = bytes.fromhex("4883ec28" + "90" * 7 + "e800000000"), [(12, Ref.CALL, "abort")]
    single, batch, laid_out = (ObjectWriter(WINDOWS_X86_64) for _ in range(3))
    single.function("f", code, refs=refs)
    single.function("g", b"\xc3")
    batch.functions(["f", "g"], [code, b"\xc3"], refs=(0, *zip(*refs, strict=True)))
    assert batch.to_bytes() == single.to_bytes()
    assert str(read_unwind(single).rules_at(16).cfa) == "rsp+48"
    text = laid_out.section(".text")
    text.define("f", text.append(code), 16)
    text.refer(*refs[0])
    before_a_return = one_function("test ecx, ecx; jz 1f; push rax; call abort; 1: ret")
    for obj in (laid_out, before_a_return):
        with pytest.raises(UsageError, match="put int3"):
            obj.to_bytes()


def test_data_and_padding_after_an_epilogue_are_no_instructions():
    obj = one_function("push rbx; mov ebx, [rip+1f]; mov eax, ebp; pop rbx; ret; .p2align 4; 1: .long 0x12345678")
    assert [str(rules.cfa) for rules in read_unwind(obj)["f"].rules][:3] == ["rsp+8", "rsp+16", "rsp+8"]


def test_a_register_may_be_restored_early_if_its_slot_is_left_alone():
    source = (
        "sub rsp, 56; mov [rsp+40], rbx; cpuid; mov rbx, [rsp+40]; mov [rsp+32], rax; call g; nop; add rsp, 56; ret"
    )
    assert str(read_unwind(one_function(source)).rules_at(22).registers["rbx"]) == "[cfa-24]"


def test_a_pop_that_only_frees_the_frame_restores_nothing():
    table = read_unwind(one_function("push rax; call g; nop; pop rcx; ret"))
    assert {name for rules in table["f"].rules for name in rules.registers} == {"rip"}


def test_an_image_and_chained_records_are_read():
    source = """.globl f; f: .seh_proc f; .seh_handler handler, @except
        push rbx; .seh_pushreg rbx; sub rsp, 48; .seh_stackalloc 48; .seh_endprologue; nop
        .seh_startchained; mov [rsp+32], rsi; .seh_savereg rsi, 32; .seh_endprologue; nop; .seh_endchained
        add rsp, 48; pop rbx; ret; .seh_endproc; .globl handler; handler: ret"""
    with open("f.obj", "wb") as file:
        file.write(wine.assemble(f".intel_syntax noprefix\n{source}\n"))
    wine.lld_link("/dll", "/noentry", "/export:f", "/export:handler", "f.obj")
    for path in ("f.obj", "f.dll"):
        outer, chained = read_unwind(path).records
        assert (outer.name, outer.personality) == ("f", "handler")
        assert [(rules.offset, str(rules.cfa)) for rules in outer.rules] == [
            (0, "rsp+8"), (1, "rsp+16"), (5, "rsp+64"), (16, "rsp+16"), (17, "rsp+8"),
        ]  # fmt: skip
        saved = [{name: str(rule) for name, rule in rules.registers.items()} for rules in chained.rules]
        assert saved == [first := {"rip": "[cfa-8]", "rbx": "[cfa-16]"}, first | {"rsi": "[cfa-32]"}]


def test_damaged_tables_are_read_or_refused():
    rng = random.Random(2)
    data, refused = one_function(random_function(rng)).to_bytes(), 0
    for _ in range(400):
        damaged = bytearray(data)
        for _ in range(rng.randrange(1, 4)):
            damaged[rng.randrange(2, len(data))] = rng.randrange(256)
        try:
            for record in read_unwind(bytes(damaged)):
                repr((record.rows, record.personality, record.lsda, record.signal_frame))
        except FormatError:
            refused += 1
    assert 0 < refused < 400

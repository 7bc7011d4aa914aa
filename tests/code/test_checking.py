"""Given rows are refused on proof, and only then; and `objsmith check` does the same for files."""

# ruff: noqa: E501

import json
import random
import re
import sys

import pytest

from objsmith import WINDOWS_X86_64, X86_64, ObjectWriter, Ref
from objsmith.cli.main import main
from objsmith.code.records import rows_of_records
from objsmith.dwarf.operation import unpack
from support.following import Functions, assemble
from support.fuzzing import load_target, mutate
from support.machines import ARM, HOST, X86
from support.tools import need_file, run

# {right|wrong} marks the directives that differ. Then come the offset, register, given rule and needed rule.
X86_MISTAKES = [
    ("{|@def_cfa_offset 16}; push rax; {@def_cfa_offset 16|}; call die", "0 cfa rsp+16 rsp+8"),
    ("{|@def_cfa_offset 16}; push rax; {@def_cfa_offset 16|}; pop rcx; @def_cfa_offset 8; ret", "0 cfa rsp+16 rsp+8"),
    ("push rax; {@def_cfa_offset 16|}; nop; @def_cfa_offset 16; pop rcx; @def_cfa_offset 8; ret", "1 cfa rsp+8 rsp+16"),
    ("push rbx; @def_cfa_offset 16; {@offset rbx, -16|}; inc ebx; pop rbx; @def_cfa_offset 8; ret", "3 rbx same [cfa-16]"),
    ("nop; {|@offset rbx, -16}; push rbx; @def_cfa_offset 16; pop rbx; @def_cfa_offset 8; ret", "1 rbx [cfa-16] same"),
    ("push rax; @def_cfa_offset 16; {|@offset rcx, -16}; pop rcx; @def_cfa_offset 8; ret", "1 rcx [cfa-16] same"),
    ("push rbp; @def_cfa_offset 16; @offset rbp, -16; mov rbp, rsp; @def_cfa_register rbp; pop rbp; {@def_cfa rsp, 8|}; ret", "5 cfa rbp+16 rsp+8"),
    ("push rbp; @def_cfa_offset 16; @offset rbp, -16; mov rbp, rsp; {@def_cfa_register rbp|}; sub rsp, rdi; leave; @def_cfa rsp, 8; ret", "7 cfa rsp+16 rbp+16"),
    ("push rbp; @def_cfa_offset 16; @offset rbp, -16; mov rbp, rsp; {|@def_cfa_register rbp}; mov rbp, rdx; pop rbp; @def_cfa rsp, 8; ret", "7 cfa rbp+16 rsp+16"),
    ("lea r10, [rsp + 8]; push rax; {@def_cfa_offset 16|@def_cfa r10, 0}; nop; call g; pop rax; @def_cfa rsp, 8; ret", "7 cfa r10+0 rsp+16"),
    ("push rbp; @def_cfa_offset 16; @offset rbp, -16; mov rbp, rsp; @def_cfa_register rbp; sub rsp, rdi; nop; {|@def_cfa rsp, 8}; leave; @def_cfa rsp, 8; ret", "8 cfa rsp+8 rbp+16"),
    ("push rax; @def_cfa_offset {16|8}; mov rsp, [rsi]; ret", "1 cfa rsp+8 rsp+16"),
    ("push rax; @def_cfa_offset 16; call g; @def_cfa_offset {16|8}; nop; pop rcx; @def_cfa_offset 8; ret", "7 cfa rsp+8 rsp+16"),
    ("push rax; @def_cfa_offset 16; jmp rdi; pop rcx; {@def_cfa_offset 8|}; ret", "4 cfa rsp+16 rsp+8"),
    (
        """mov rax, rsp; @def_cfa_register rax; and rsp, -16; push rax; @escape 0x0f, 5, 0x77, 0, 6, 0x23, 8
        push rcx; {@escape 0x0f, 5, 0x77, 8, 6, 0x23, 8|}; mov rsp, [rsp + 8]; @def_cfa rsp, 8; ret""",
        "9 cfa expr(7700062308) rax+8",
    ),
]  # fmt: skip
ARM_MISTAKES = [
    ("str x30, [sp, -16]!; @def_cfa_offset 16; {@offset x30, -16|}; bl g; ldr x30, [sp], 16; @def_cfa_offset 0; ret", "4 x30 same [cfa-16]"),
    ("paciasp; {@negate_ra_state|}; autiasp; @negate_ra_state; ret", "4 ra_sign_state unsigned signed"),
    ("{@b_key_frame|}; pacibsp; @negate_ra_state; retab", "4 ra_sign_state signed signed with the B key, by cfi.b_key_frame()"),
    ("paciasp; @negate_ra_state; str x30, [sp]; @offset x30, 0; ldr x30, [sp]; autiasp; @negate_ra_state; {@restore x30|}; ret", "16 x30 [cfa+0] same"),
    ("str x19, [sp, -16]!; @def_cfa_offset 16; {@offset x19, -16|}; add x19, x19, x0; ldr x19, [sp], 16; @def_cfa_offset 0; @restore x19; ret", "8 x19 same [cfa-16]"),
    ("stp d8, d9, [sp, -16]!; @def_cfa_offset 16; @offset d8, {-16|-8}; ldp d8, d9, [sp], 16; @def_cfa_offset 0; ret", "4 v8 [cfa-8] [cfa-16]"),
]  # fmt: skip
UNPROVEN = {
    "a cold part": "@def_cfa_offset 32; @offset rbx, -16; call g; add rsp, 16; @def_cfa_offset 16; pop rbx; @def_cfa_offset 8; ret",
    "a cold part that starts with padding": "nop; @def_cfa_offset 32; jmp g",
    "the outermost frame": "@undefined rip; xor ebp, ebp; pop rsi; and rsp, -16; call g",
    "other code after a call": "push rax; @def_cfa_offset 16; call die; @def_cfa_offset 48; call g; ud2",
    "a string after a call": "push rax; @def_cfa_offset 16; lea rdi, [rip + 1f]; call die; 1: .ascii \"PPPP\"",
    "dead code": "push rax; @def_cfa_offset 16; call g; pop rcx; @def_cfa_offset 8; ret; pop rcx; ret",
    "code after an unknown instruction": ".byte 0xd5, 0x08, 0x50; @def_cfa_offset 16; pop rax; @def_cfa_offset 8; ret",
    "a callee that pops its argument": "push rax; @def_cfa_offset 16; call g; @def_cfa_offset 8; nop; ret",
    "a save that we cannot see": "push rax; @def_cfa_offset 16; movq xmm0, rbx; movq [rsp], xmm0; @offset rbx, -16; inc ebx; pop rbx; @def_cfa_offset 8; ret",
    "a register that is pushed and never changed": "push rbx; @def_cfa_offset 16; jmp rdi; pop rbx; @def_cfa_offset 8; ret",
    "a save with an index": "xor eax, eax; mov [rsp + rax - 8], rbx; @offset rbx, -16; nop; @restore rbx; ret",
    "a value that comes back": "push rbx; @def_cfa_offset 16; @offset rbx, -16; not rbx; not rbx; @restore rbx; nop; pop rbx; @def_cfa_offset 8; ret",
    "a store that may miss the slot": "push rbx; @def_cfa_offset 16; @offset rbx, -16; mov r8, rbx; vmaskmovps [rsp - 16], ymm0, ymm1; pop rbx; @def_cfa_offset 8; mov rbx, r8; ret",
    "a nested enter": "enter 8, 1; @def_cfa_offset 32; @offset rbp, -16; leave; @def_cfa_offset 8; ret",
    "another way to count the CFA": "push rbp; @def_cfa_offset 16; mov rbp, rsp; @offset rbp, -16; pop rbp; @def_cfa_offset 8; ret",
    "an expression of another shape": "@escape 0x0f, 4, 0x77, 0, 0x38, 0x22; ret",
}  # fmt: skip


def side(source, number):
    return re.sub(r"\{(.*?)\|(.*?)\}", lambda match: match[number], source)


@pytest.mark.parametrize(("machine", "table"), [(X86, X86_MISTAKES), (ARM, ARM_MISTAKES)], ids=["x86_64", "aarch64"])
def test_a_wrong_row_is_found_and_the_right_one_accepted(machine, table, tmp_path):
    def findings(number):
        return Functions(
            assemble(machine, tmp_path, *(side(code, number) for code, _ in table)), machine.target
        ).check()

    assert findings(1) == {}
    found = [f"{one.offset} {one.register} {one.given} {one.needed}" for one in findings(2).values()]
    assert found == [expected for _, expected in table]


def test_nothing_is_refused_without_proof(tmp_path):
    findings = Functions(assemble(X86, tmp_path, *UNPROVEN.values()), X86_64).check()
    assert {list(UNPROVEN)[number]: str(finding) for number, finding in findings.items()} == {}


IDLE = {
    X86: """rol rbx, 64; xchg rbx, rbx; mov rbx, rbx; mov bl, bl; xchg bx, bx; or rbx, rbx; and rbx, -1; xor rbx, 0
        shl rbx, 0; imul rbx, rbx, 1; cmovz rbx, rbx; rol bl, 8; shld rbx, rax, 0; lea rbx, [rbx]; or rsp, 0; and rsp, -16""",
    ARM: """orr x19, x19, x19; add x19, x19, xzr; lsl x19, x19, 0; ror x19, x19, 0; csel x19, x19, x19, eq; mov x19, x19
        madd x19, xzr, x0, x19; fmov d8, d8; mov v8.16b, v8.16b; ins v8.d[1], x0; fmov v8.d[1], x0; ld1 {v8.d}[1], [x0]""",
}  # fmt: skip


@pytest.mark.parametrize("machine", [X86, ARM], ids=lambda machine: machine.name)
def test_a_register_that_is_written_and_keeps_its_value_needs_no_row(machine, tmp_path):
    frame = "push rbx; @def_cfa_offset 16; %s; nop; pop rbx; @def_cfa_offset 8; ret"
    changes = ["rol rbx, 63", "mov ebx, ebx", "and rbx, -2", "xor rbx, rbx"]
    if machine is ARM:
        frame = "stp x19, x20, [sp, -32]!; @def_cfa_offset 32; str d8, [sp, 16]; %s; ldr d8, [sp, 16]; ldr x19, [sp], 32; @def_cfa_offset 0; ret"
        changes = ["mov w19, w19", "lsl x19, x0, 1", "fmov d8, d0", "movi v8.2d, 0"]
    lines = re.split(r"[;\n]", IDLE[machine])
    findings = Functions(
        assemble(machine, tmp_path, *[frame % line for line in changes + lines]), machine.target
    ).check()
    assert [(changes + lines)[number] for number in findings] == changes


def library(machine, name):
    folder = f"/usr/lib/{machine.name}-linux-gnu" if machine.is_host else machine.sysroot / "lib"
    return need_file(f"{folder}/{name}", machine.package)


@pytest.mark.parametrize("machine", [X86, ARM], ids=lambda machine: machine.name)
def test_rows_are_read_in_bulk_as_they_are_one_by_one(machine):
    records = Functions(library(machine, "libc.so.6"), machine.target).records
    numbers = machine.target.unwinding.registers

    def plain(offset, op):
        kind, arguments = unpack(op)
        return offset, kind, [numbers.get(argument, argument) for argument in arguments]

    rows = rows_of_records(records)
    assert rows.count.tolist() == [len(record.rows) for record in records]
    assert [*map(plain, rows.offset.tolist(), rows.op.tolist())] == [plain(*row) for one in records for row in one.rows]


@pytest.fixture
def objects(tmp_path):
    """A right object and a wrong one."""
    for number, name in enumerate(["right.o", "wrong.o"], 1):
        assemble(X86, tmp_path, "ret", side(X86_MISTAKES[2][0], number)).rename(tmp_path / name)
    return tmp_path / "right.o", tmp_path / "wrong.o"


def test_the_command_names_each_wrong_function(objects, capsys):
    right, wrong = objects
    assert main(["check", str(right)]) == 0
    assert capsys.readouterr().out == "2 unwind records checked, none wrong\n"
    assert main(["check", str(right), str(wrong)]) == 1
    assert capsys.readouterr().out.splitlines() == [
        f"{wrong}: f1 (.text+0x1): at offset 1 (0x1), 90 (nop), after 50 (push):"
        " the unwind rows give cfa = rsp+8, but the code needs cfa = rsp+16",
        "4 unwind records checked, 1 wrong",
    ]


def test_the_command_reads_archives_and_libraries_and_writes_json(objects, tmp_path, capsys):
    run(X86.tool("ar"), "rc", tmp_path / "both.a", *objects)
    run(X86.tool("ld"), "-shared", "-o", tmp_path / "wrong.so", objects[1])
    assert main(["check", "--json", str(tmp_path / "both.a"), str(tmp_path / "wrong.so")]) == 1
    reports = json.loads(capsys.readouterr().out)["files"]
    assert [(one["functions"], [finding["function"] for finding in one["findings"]]) for one in reports] == [
        (2, []),
        (2, ["f1"]),
        (2, ["f1"]),
    ]
    assert reports[2]["findings"][0].items() >= {"section": None, "given": "rsp+8", "needed": "rsp+16"}.items()


def test_a_file_that_cannot_be_read_hides_no_other(objects, tmp_path, capsys):
    (tmp_path / "text").write_text("hello")
    (tmp_path / "cut.o").write_bytes(objects[0].read_bytes()[:200])
    assert main(["check", *(str(tmp_path / name) for name in ("text", "missing", "cut.o", "right.o"))]) == 1
    output = capsys.readouterr()
    assert output.out == "2 unwind records checked, none wrong\n"
    assert all(name in output.err for name in ("text", "missing", "cut.o"))


def test_processes_find_what_one_finds():
    path = library(HOST, "libc.so.6")
    alone = run(sys.executable, "-m", "objsmith", "check", "--json", path, status=None).stdout
    program = f"from objsmith.code import batches; batches._BATCH_SIZE = 50_000; from objsmith.cli.main import main; main(['check', '--json', {str(path)!r}])"
    assert run(sys.executable, "-c", program).stdout == alone
    assert json.loads(alone)["files"][0]["functions"] > 3000


def test_the_share_of_a_fork_that_dies_is_done_again():
    program = """import os
from objsmith.code.forks import map_in_forks
parent = os.getpid()
print(map_in_forks(lambda n: n * n if os.getpid() == parent else os._exit(1), range(5), 2))"""
    assert run(sys.executable, "-c", program).stdout == "[0, 1, 4, 9, 16]\n"


def test_derived_rows_of_mutated_code_pass_the_check():
    target, rng = load_target("machine_code"), random.Random(1)
    seeds = target.seeds()
    for _ in range(600):
        data = mutate(seeds, rng)
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"input: {data.hex()}")
            raise


def test_a_damaged_file_gives_a_report_or_an_error(tmp_path, capsys):
    bodies = [side(code, 1) for code, _ in X86_MISTAKES]
    run(X86.tool("ld"), "-shared", "-n", "-o", tmp_path / "f.so", path := assemble(X86, tmp_path, *bodies))
    seeds, rng, statuses = [path.read_bytes(), (tmp_path / "f.so").read_bytes()], random.Random(2), set()
    for _ in range(150):
        data = bytearray(rng.choice(seeds))
        for _ in range(4):
            data[rng.randrange(len(data))] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        (tmp_path / "damaged").write_bytes(data)
        statuses.add(main(["check", str(tmp_path / "damaged")]))
    assert statuses == {0, 1}
    assert "wrong" in capsys.readouterr().out


def test_functions_without_a_record_are_counted_and_explained(tmp_path, capsys):
    obj = ObjectWriter(X86_64)
    obj.function("bare", bytes.fromhex("c3"), unwind=False)
    obj.function("broken", bytes.fromhex("55 31c0 c3"))
    obj.write(path := tmp_path / "f.o")
    assert main(["check", str(path)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"{path}: broken (.text+0x10): no record, and none can be derived:"
        " at offset 3, c3 (ret): it returns without having restored the stack pointer",
        "0 unwind records checked, none wrong; 2 functions have no record",
    ]


@pytest.mark.parametrize(
    ("target", "room", "callee", "warning"),
    [
        (X86_64, 8, "puts", ""),
        (X86_64, 16, "puts", "the stack pointer is 8 bytes off a multiple of 16"),
        (X86_64, 16, "f", ""),
        (X86_64, 16, "__fentry__", ""),
        (WINDOWS_X86_64, 40, "puts", ""),
        (WINDOWS_X86_64, 8, "puts", "the callee may overwrite 32 bytes above the stack pointer, and 8 are free"),
    ],
)
def test_a_call_that_breaks_the_convention_gets_a_warning(target, room, callee, warning, tmp_path, capsys):
    obj = ObjectWriter(target)
    obj.function(
        "f", bytes.fromhex(f"4883ec{room:02x} e800000000 90 4883c4{room:02x} c3"), refs=[(5, Ref.CALL, callee)]
    )
    obj.write(path := tmp_path / "f.o")
    assert main(["check", str(path)]) == 0
    expected = [f"{path}: f (.text+0x0): warning: at offset 4, the call to puts: {warning}"] * bool(warning)
    assert capsys.readouterr().out.splitlines()[:-1] == expected

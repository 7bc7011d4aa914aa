"""Each kind of reference becomes the relocations that GNU as gives its instructions."""

import pytest

from objsmith import AARCH64, X86_64, ObjectWriter, Ref, read
from support.machines import ARM, X86
from support.objects import describe
from support.tools import run

CASES = [
    (X86, "call x", 1, Ref.CALL, 0),
    (X86, "jne x+3", 2, Ref.CALL, 3),
    (X86, "lea x@PLT(%rip), %rax", 3, Ref.CALLEE, 0),
    (X86, "lea x-9(%rip), %rax", 3, Ref.ADDRESS, -9),
    (X86, "movb $1, x(%rip)", 2, Ref.ADDRESS_IMM8, 0),
    (X86, "movw $1, x+2(%rip)", 3, Ref.ADDRESS_IMM16, 2),
    (X86, "movl $1, x(%rip)", 2, Ref.ADDRESS_IMM32, 0),
    (X86, "mov x@GOTPCREL(%rip), %rax", 3, Ref.GOT, 0),
    (X86, "mov x@GOTPCREL(%rip), %r13", 3, Ref.GOT, 0),
    (X86, "call *x@GOTPCREL(%rip)", 2, Ref.GOT, 0),
    (X86, "jmp *x@GOTPCREL(%rip)", 2, Ref.GOT, 0),
    (X86, "push x@GOTPCREL(%rip)", 2, Ref.GOT, 0),
    (X86, "movq x@GOTPCREL(%rip), %xmm0", 4, Ref.GOT, 0),
    (X86, "cmpq $0, x@GOTPCREL(%rip)", 3, Ref.GOT_IMM8, 0),
    (X86, "cmpq $999, x@GOTPCREL(%rip)", 3, Ref.GOT_IMM32, 0),
    (X86, ".quad x+5", 0, Ref.POINTER, 5),
    (X86, ".long x+5-.", 0, Ref.RELATIVE, 5),
    (X86, "mov %fs:x@tpoff+4, %eax", 4, Ref.TLS_LOCAL_EXEC, 4),
    (X86, "add x@gottpoff(%rip), %r9", 3, Ref.TLS_INITIAL_EXEC, 0),
    (X86, "data16 lea x@tlsgd(%rip), %rdi; .long 0xe8486666, 0", 4, Ref.TLS_GENERAL_DYNAMIC, 0),
    (X86, "lea x@tlsld(%rip), %rdi; .byte 0xe8; .long 0", 3, Ref.TLS_LOCAL_DYNAMIC, 0),
    (X86, "lea x@dtpoff(%rax), %rax", 3, Ref.TLS_OFFSET, 0),
    (X86, "lea x@tlsdesc(%rip), %rax; call *x@tlscall(%rax)", 3, Ref.TLS_DESCRIPTOR, 0),
    (X86, "mov $x+1, %eax", 1, "R_X86_64_32", 1),
    (X86, "movabs $x, %rax", 2, 1, 0),
    (ARM, "bl x", 0, Ref.CALL, 0),
    (ARM, "nop; b x+8", 4, Ref.CALL, 8),
    (ARM, "b.ne x", 0, Ref.CALL, 0),
    (ARM, "cbnz w3, x", 0, Ref.CALL, 0),
    (ARM, "tbz x3, 40, x", 0, Ref.CALL, 0),
    (ARM, "adrp x1, x; add x1, x1, :lo12:x", 0, Ref.CALLEE, 0),
    *(
        (ARM, f"adrp x1, x+16; {access}, [x1, :lo12:x+16]", 0, Ref.ADDRESS, 16)
        for access in (
            *("ldrb w0", "ldrsb x0", "strh w0", "ldrsh w0", "ldr w0", "ldrsw x0", "str x0"),
            *("ldr b0", "str h0", "ldr s0", "str d0", "ldr q0", "str q0", "prfm pldl1keep"),
        )
    ),
    (ARM, "adrp x1, x-3; add x2, x1, :lo12:x-3", 0, Ref.ADDRESS, -3),
    (ARM, "adrp x1, :got:x; ldr x1, [x1, :got_lo12:x]", 0, Ref.GOT, 0),
    (ARM, ".hword 0; .quad x+5; .hword 0", 2, Ref.POINTER, 5),
    (ARM, ".word x-.", 0, Ref.RELATIVE, 0),
    (ARM, "add x0, x0, :tprel_hi12:x; add x0, x0, :tprel_lo12_nc:x", 0, Ref.TLS_LOCAL_EXEC, 0),
    (ARM, "adrp x0, :gottprel:x; ldr x0, [x0, :gottprel_lo12:x]", 0, Ref.TLS_INITIAL_EXEC, 0),
    (ARM, "adrp x0, :tlsgd:x; add x0, x0, :tlsgd_lo12:x; bl .; nop", 0, Ref.TLS_GENERAL_DYNAMIC, 0),
    (ARM, "adrp x0, :tlsldm:x; add x0, x0, :tlsldm_lo12_nc:x; bl .; nop", 0, Ref.TLS_LOCAL_DYNAMIC, 0),
    (ARM, "add x0, x0, :dtprel_hi12:x, lsl 12; add x0, x0, :dtprel_lo12_nc:x", 0, Ref.TLS_OFFSET, 0),
    (
        ARM,
        "adrp x0, :tlsdesc:x; ldr x1, [x0, :tlsdesc_lo12:x]; add x0, x0, :tlsdesc_lo12:x; .tlsdesccall x; blr x1",
        0,
        Ref.TLS_DESCRIPTOR,
        0,
    ),
    (ARM, "movk x0, :abs_g1_nc:x", 0, "R_AARCH64_MOVW_UABS_G1_NC", 0),
]


@pytest.mark.parametrize(("machine", "text", "offset", "kind", "addend"), CASES, ids=[c[1] for c in CASES])
def test_agrees_with_gnu_as(machine, text, offset, kind, addend, tmp_path):
    run(machine.tool("as"), "-o", tmp_path / "as.o", input=text + "\n")
    theirs = describe((tmp_path / "as.o").read_bytes())
    if text.startswith("jne"):  # GNU as uses PLT32 only for a branch with no addend
        theirs["relocations"][".rela.text"][0][1] = 4
    is_fragment = text.startswith((".quad", ".long")) or kind in (Ref.TLS_GENERAL_DYNAMIC, Ref.TLS_LOCAL_DYNAMIC)
    obj = ObjectWriter(machine.target, check=not is_fragment)
    obj.function("f", bytes.fromhex(theirs["contents"][".text"][4]), refs=[(offset, kind, "x", addend)], unwind=False)
    ours = describe(obj.to_bytes())
    assert ours["relocations"] == theirs["relocations"]
    assert ours["symbols"][-1] == next(symbol for symbol in theirs["symbols"] if symbol[0] == "x")


def test_the_cases_cover_every_kind():
    for machine in (X86, ARM):
        assert {case[3] for case in CASES if case[0] is machine} >= set(machine.target.references)


def test_a_load_with_no_rex_prefix_may_not_be_rewritten():
    obj = ObjectWriter(X86_64)
    obj.function("ends_like_a_prefix", b"\x48" * 16)
    obj.function(
        "f", bytes.fromhex("8b0500000000 8b0500000000"), refs=[(2, Ref.GOT, "x"), (8, Ref.GOT, "x")], unwind=False
    )
    assert [one.type for one in read(obj.to_bytes()).relocations] == [9, 9]


@pytest.mark.parametrize("target", [X86_64, AARCH64], ids=repr)
def test_every_relocation_of_objects_by_its_abi_name(target):
    written = 0
    for reloc in target.relocations:
        if reloc.operand.name != "LOADER_ONLY":
            obj = ObjectWriter(target, check=False)
            obj.function("f", bytes(12), refs=[(4, reloc.name, "x", -7)], unwind=False)
            assert [one[1:5] for one in read(obj.to_bytes()).relocations] == [(4, reloc.number, "x", -7)]
            written += 1
    assert written > 35

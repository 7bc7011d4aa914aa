"""A third machine needs only a value: RISC-V, described here, with LLVM's tools as the judge."""

import pytest

from objsmith import ELFWriter, ObjectWriter, Ref, Target, UsageError, cfi, read
from objsmith.targets.model import Expansion, Step, Unwinding, numbered
from objsmith.targets.relocations import DOUBLE_WORD, WORD, Base, Bits, Operand, Pattern, RelocType, word32
from support.objects import describe
from support.tools import need, run

ABS32 = RelocType(1, "R_RISCV_32", Operand.SYMBOL, Base.ZERO, WORD)
ABS64 = RelocType(2, "R_RISCV_64", Operand.SYMBOL, Base.ZERO, DOUBLE_WORD)
JAL = RelocType(17, "R_RISCV_JAL", Operand.CALLEE, Base.PLACE, word32(Bits(1, 10, 21)))
CALL = RelocType(19, "R_RISCV_CALL_PLT", Operand.CALLEE, Base.PLACE, DOUBLE_WORD)
HIGH = RelocType(26, "R_RISCV_HI20", Operand.SYMBOL, Base.ZERO, word32(Bits(12, 20, 12)))
LOW = RelocType(27, "R_RISCV_LO12_I", Operand.SYMBOL, Base.ZERO, word32(Bits(0, 12, 20)))
PCREL32 = RelocType(57, "R_RISCV_32_PCREL", Operand.SYMBOL, Base.PLACE, WORD)

RISCV = Target(
    name="riscv64",
    machine=243,
    nop=bytes.fromhex("13000000"),
    relocations=(ABS32, ABS64, JAL, CALL, HIGH, LOW, PCREL32),
    references={
        Ref.CALL: (Expansion((Step(JAL),), when=Pattern.of_word(0x6F, 0x7F)), Expansion((Step(CALL),))),
        Ref.ADDRESS: (Expansion((Step(HIGH), Step(LOW, distance=4))),),
        Ref.POINTER: (Expansion((Step(ABS64),)),),
    },
    unwinding=Unwinding(
        code_factor=4,
        data_factor=-8,
        return_column=1,
        entry_state=bytes.fromhex("0c0200"),
        registers={"ra": 1, "sp": 2, **numbered("x", range(32), 0)},
        pointer_type=PCREL32,
        absolute_types={4: ABS32, 8: ABS64},
    ),
    instruction_align=4,
    function_align=8,
)

# jal ra, load; li a7, 93 (exit); ecall
START = bytes.fromhex("ef000000 9308d005 73000000")
# addi sp, sp, -16; lui a0, pointer; ld a0, pointer(a0); lw a0, 0(a0); addi sp, sp, 16; tail finish
LOAD = bytes.fromhex("130101ff 37050000 03350500 03250500 13010101 17030000 67000300")
RETURN = bytes.fromhex("67800000")


def test_its_objects_link_and_run(tmp_path):
    obj = ObjectWriter(RISCV, "a.toy")
    obj.function("_start", START, refs=[(0, Ref.CALL, "load")], unwind=[(0, cfi.undefined("ra"))])
    obj.function(
        "load",
        LOAD,
        refs=[(4, Ref.ADDRESS, "pointer"), (20, Ref.CALL, "finish")],
        unwind=[(4, cfi.def_cfa_offset(16)), (20, cfi.def_cfa_offset(0))],
        lines=[(0, 7)],
    )
    obj.functions(["finish"], [RETURN])
    obj.rodata("pointer", bytes(8), refs=[(0, Ref.POINTER, obj.data(None, bytes([1, 0, 0, 0, 42, 0, 0, 0])), 4)])
    read(obj.to_bytes()).write(tmp_path / "a.o")
    assert read(tmp_path / "a.o").section(".text").data[12:16] == RISCV.nop

    run(need("ld.lld", "lld"), "--fatal-warnings", tmp_path / "a.o", "-o", tmp_path / "a")
    run(need("qemu-riscv64", "qemu-user"), tmp_path / "a", status=42)
    tables = run(need("llvm-dwarfdump", "llvm"), "--eh-frame", "--debug-line", tmp_path / "a").stdout
    assert "CFA=X2+16" in tables
    assert '"a.toy"' in tables


def test_elfwriter_takes_it_too():
    writer = ELFWriter(RISCV).add_text_section(START + LOAD).add_text_relocation(0, "f").add_func_relocation(16, "g")
    expected = [[0, 17, "f", 0], [16, 26, "g", 0], [20, 27, "g", 0]]
    assert describe(writer.to_binary())["relocations"] == {".rela.text": expected}


def test_what_it_lacks_is_refused():
    with pytest.raises(UsageError, match=r"riscv64 has no Ref\.GOT"):
        ObjectWriter(RISCV).function("f", LOAD, refs=[(0, Ref.GOT, "x")])

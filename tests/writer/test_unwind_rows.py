"""Unwind rows are derived and checked in every way of writing, and no record is invented."""

import pytest

from objsmith import X86_64, Code, ELFWriter, Line, ObjectWriter, Ref, UsageError, cfi, read, read_unwind
from support.machines import X86
from support.programs import compiled
from support.tools import run

FRAMED = bytes.fromhex("53 89fb ffd6 89d8 5b c3")  # push rbx; mov ebx, edi; call rsi; mov eax, ebx; pop rbx; ret
ROWS = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbx", -16)), (8, cfi.def_cfa_offset(8))]
SWITCHES_STACKS = bytes.fromhex("4889fc c3")  # mov rsp, rdi; ret
LEAF = bytes.fromhex("31c0 c3")


def by_call(obj, functions):
    for name, code, unwind in functions:
        obj.function(name, code, unwind=unwind)


def by_code(obj, functions):
    by_call(obj, [(name, Code(obj.target).emit(code), unwind) for name, code, unwind in functions])


def by_batch(obj, functions):
    wanted = [function for function in functions if function[2] is not False]
    rows = [(number, *row) for number, (_, _, unwind) in enumerate(wanted) for row in unwind or ()]
    obj.functions([one[0] for one in wanted], [one[1] for one in wanted], unwind=[*zip(*rows, strict=True)] or None)
    unwanted = [function for function in functions if function[2] is False]
    obj.functions([one[0] for one in unwanted], [one[1] for one in unwanted], unwind=False)


def by_section(obj, functions):
    text = obj.section(".text")
    for name, code, unwind in functions:
        text.define(name, text.append(code), len(code), unwind=unwind)


ways = pytest.mark.parametrize("way", [by_call, by_code, by_batch, by_section])


def frames(record):
    return [str(record.rules_at(offset).cfa) for offset in range(record.size)]


@ways
@pytest.mark.parametrize("check", [True, False])
def test_each_function_gets_its_true_rows_or_a_reason(way, check):
    obj = ObjectWriter(X86_64, check=check)
    way(
        obj,
        [
            ("derived", FRAMED, None),
            ("given", FRAMED, ROWS),
            ("unproven", SWITCHES_STACKS, None),
            ("leaf", LEAF, None),
            ("f.cold.1", b"\x0f\x0b", None),
            ("given again", FRAMED, ROWS),
            ("unwanted", FRAMED, False),
        ],
    )
    table, reasons = read_unwind(obj), obj.without_unwind()
    assert [record.name for record in table] == ["derived", "given", "leaf", "given again"]
    assert table["given"].rows == table["given again"].rows == ROWS
    assert table["leaf"].rows == []
    assert frames(table["derived"]) == frames(table["given"])
    assert str(table["derived"].rules_at(3).registers["rbx"]) == "[cfa-16]"
    assert sorted(reasons) == ["f.cold.1", "unproven", "unwanted"]
    assert ("at offset" in reasons["unproven"], "unwind=False" in reasons["unwanted"]) == (True, True)


@ways
def test_a_wrong_row_is_refused_with_the_one_that_is_needed(way):
    functions = [("right", FRAMED, None), ("wrong", FRAMED, [(1, cfi.def_cfa_offset(24)), *ROWS[1:]])]
    obj, unchecked = ObjectWriter(X86_64), ObjectWriter(X86_64, check=False)
    way(obj, functions)
    with pytest.raises(
        UsageError, match=r"^function 'wrong': at offset 1.*rsp\+24.*rsp\+16(?s:.*)check=False"
    ) as caught:
        obj.to_bytes()
    assert caught.value.diagnostics[0].code == "wrong-unwind-row"
    way(unchecked, functions)
    assert read_unwind(unchecked)["wrong"].rows == functions[1][2]


def test_no_rows_are_a_claim_too():
    obj = ObjectWriter(X86_64)
    obj.function("f", FRAMED, unwind=[])
    with pytest.raises(UsageError, match=r"rsp\+8.*rsp\+16"):
        obj.to_bytes()


def test_no_records_make_no_table():
    obj = ObjectWriter(X86_64)
    obj.function("f", FRAMED, unwind=False)
    assert ".eh_frame" not in [section.name for section in read(obj).sections]


def test_code_that_another_function_jumps_into_with_its_frame_gets_no_record():
    obj = ObjectWriter(X86_64)
    obj.function("hot", Code(X86_64).emit("53 85ff 0f8400000000", Ref.CALL, "rare").emit("5b c3"))
    obj.function("rare", b"\x0f\x0b")
    assert "rare" in obj.without_unwind()


def test_names_for_the_same_code_share_one_record():
    obj = ObjectWriter(X86_64)
    text = obj.section(".text")
    text.append(FRAMED)
    for name, offset, size in (("label", 3, 0), ("inner", 3, 2), ("f", 0, len(FRAMED)), ("same", 0, len(FRAMED))):
        text.define(name, offset, size)
    obj.alias("other", "f")
    assert [(record.start, record.size) for record in read_unwind(obj)] == [(0, len(FRAMED))]


def test_a_personality_needs_a_record_and_a_signal_frame_is_not_checked():
    obj = ObjectWriter(X86_64)
    obj.function("handled", FRAMED, personality="routine", lsda=obj.rodata(None, b"\xff\xff\1\0"))
    obj.function("trampoline", LEAF, unwind=[(0, cfi.def_cfa_offset(160))], signal_frame=True)
    obj.function("given", FRAMED, unwind=ROWS)
    assert [bool(record.personality) for record in read_unwind(obj)] == [True, False, False]
    with pytest.raises(UsageError, match="give unwind="):
        obj.function("f", LEAF, signal_frame=True)
    obj.function("f", SWITCHES_STACKS, personality="routine")
    with pytest.raises(UsageError, match="function 'f': it has a personality routine, but no unwind rows"):
        obj.to_bytes()


def test_a_target_without_tables_derives_and_checks_nothing():
    obj = ObjectWriter(X86_64.replace(instructions=None))
    obj.function("f", FRAMED, refs=[(0, Ref.CALL, "g")])
    obj.function("g", FRAMED, unwind=[], lines=[Line(0, 1, file="a")])
    assert ([record.name for record in read_unwind(obj)], list(obj.without_unwind())) == (["g"], ["f"])


def test_elfwriter_writes_no_table_until_it_is_asked():
    obj = ELFWriter().add_text_section(FRAMED * 2).add_global_func("a", 0, 9).add_global_func("b", 9, 9)
    assert (len(read_unwind(obj)), list(obj.without_unwind())) == (0, ["a", "b"])
    table = read_unwind(obj.add_unwind("a", ROWS))
    assert frames(table["a"]) == frames(table["b"])


def test_an_exception_passes_through_a_derived_frame(machine):
    code = Code(machine.target)
    if machine is X86:
        code.emit("53 bb07000000 4883ec20 ffd7 4883c420 5b c3")
    else:  # stp x19, x30, [sp, -32]!; mov x19, 7; blr x0; ldp x19, x30, [sp], 32; ret
        code.emit([0xA9BE7BF3, 0xD28000F3, 0xD63F0000, 0xA8C27BF3, 0xD65F03C0])
    obj = ObjectWriter(machine.target)
    obj.function("through", code)
    obj.write("ours.o")
    source = """extern "C" void through(void (*)());
        int main(int count, char **) { try { through([] { throw 40; }); } catch (int n) { return n + count; } }"""
    read(compiled(machine, source, "-O2", "c++")).write("main.o")
    run(machine.tool("g++"), "main.o", "ours.o", "-o", "program")
    machine.run("./program", status=41)

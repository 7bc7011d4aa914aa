"""`ELFWriter` keeps to its contract."""

import json
import random

import pytest

import objsmith
from objsmith import AARCH64, X86_64, ELFWriter, UsageError, cfi, read_unwind
from support.machines import X86
from support.objects import LINKERS, describe, link_with, lint, returning, snippet
from support.tools import ROOT

CASES = ROOT.parent / "shared" / "data" / "elfwriter-cases.jsonl"
LAST_SECTIONS = [".note.GNU-stack", ".symtab", ".strtab", ".shstrtab"]


def replay(target, calls):
    writer = ELFWriter(target)
    for method, arguments, options in calls:
        arguments = [bytes.fromhex(one["hex"]) if isinstance(one, dict) else one for one in arguments]
        assert getattr(writer, method)(*arguments, **options) is writer
    return writer.to_binary()


def interleaved(calls, rng):
    """Shuffle calls, but keep the order of those whose order shows in the object."""

    def family(method):
        return ("data" if "_data_" in method else "text") if method.endswith("relocation") else method

    queues = {}
    for call in calls:
        queues.setdefault(family(call[0]), []).append(call)
    return [queues[family(call[0])].pop(0) for call in rng.sample(calls, len(calls))]


@pytest.mark.parametrize("line", CASES.read_text().splitlines() if CASES.exists() else [], ids=lambda _: "")
def test_agrees_with_the_recorded_cases_in_any_order(line):
    case = json.loads(line)
    target = getattr(objsmith, case["machine"])
    data = replay(target, case["calls"])
    assert describe(data) == case["expected"]
    for seed in range(5):
        assert replay(target, interleaved(case["calls"], random.Random(seed))) == data


def test_only_text_and_the_last_four_sections_are_there_when_empty():
    for writer in (ELFWriter(), ELFWriter().set_rodata(b"").set_data(b"x").set_data(b"").set_bss(0, 8)):
        seen = describe(writer.to_binary())
        assert seen["sections"] == ["", ".text", *LAST_SECTIONS]
        assert [symbol[2] for symbol in seen["symbols"]] == ["STT_NOTYPE", "STT_SECTION"]


def program(machine):
    """main returns 7, after two constructors and before a destructor that print."""
    writer, text = ELFWriter(machine.target), b""

    def add(name, purpose, relocate, *arguments):
        nonlocal text
        code, ((offset, *_),) = snippet(machine, purpose, "").values()
        (writer.add_global_func if name.islower() else writer.add_local_func)(name, len(text), len(code))
        relocate(len(text) + offset, *arguments)
        text += code

    add("Greet", "jump", writer.add_text_relocation, "greet")
    add("text", "address", writer.add_rodata_relocation, 3)
    add("counter", "address", writer.add_global_relocation, "Counter")
    add("library_variable", "got", writer.add_got_relocation, "stdout")
    add("callee", "address", writer.add_func_relocation, "seven")
    writer.add_global_func("seven", len(text), len(returning(machine, 7)), "hidden")
    writer.add_global_func("also_seven", len(text), len(returning(machine, 7))).add_unwind("also_seven", [])
    writer.add_text_section(text + returning(machine, 7)).set_rodata(b"no\0yes\0")
    writer.add_array_entry("fini", "bye").add_array_entry("init", "Greet").add_array_entry("init", "hi", 101)
    writer.add_global_object("pointers", "data", 0, 16).add_local_object("Counter", "bss", 4, 4)
    writer.add_data_rodata_relocation(0, 3).add_data_relocation(8, "Counter", 4)
    writer.add_undefined_symbol("stdout").add_undefined_symbol("seven").add_file_symbol("unit.c")
    return writer.set_data(bytes(16), 8).set_bss(8, 4)


MAIN = r"""
#include <stdio.h>
extern char *text(void), *counter(void), *pointers[2];
extern FILE **library_variable(void);
extern int (*callee(void))(void);
void hi(void) { puts("hi"); }
void greet(void) { puts("greet"); }
void bye(void) { puts("bye"); }
int main(void) {
  fprintf(*library_variable(), "%s %s %d\n", text(), pointers[0], (int)(pointers[1] - counter()));
  return callee()();
}
"""


def test_order_of_sections_and_symbols(machine):
    writer = program(machine)
    seen = describe(writer.to_binary())
    arrays = [".init_array.00101", ".init_array", ".fini_array"]
    patched = [f".rela{name}" for name in (".text", ".data", *arrays, ".eh_frame")]
    assert seen["sections"] == ["", ".text", ".rodata", ".data", ".bss", *arrays, ".eh_frame", *patched, *LAST_SECTIONS]
    assert [symbol[0] or symbol[4] for symbol in seen["symbols"]] == [
        *("SHN_UNDEF", "unit.c", ".text", ".rodata", "Greet", "Counter"),
        *("text", "counter", "library_variable", "callee", "seven", "also_seven", "pointers"),
        *("stdout", "greet", "bye", "hi"),
    ]
    assert writer.to_binary() == writer.to_bytes()


@pytest.mark.parametrize("linker", LINKERS)
def test_links_and_runs(machine, linker, tmp_path):
    program(machine).write(tmp_path / "a.o")
    lint(tmp_path / "a.o")
    (tmp_path / "main.c").write_text(MAIN)
    path = link_with(machine, linker, tmp_path / "a", tmp_path / "main.c", tmp_path / "a.o")
    assert machine.run(path, status=7).stdout == "hi\ngreet\nyes yes 4\nbye\n"


def test_after_one_unwind_call_the_other_functions_get_their_true_rows_or_none():
    rows = [(1, cfi.def_cfa_offset(16)), (3, cfi.adjust_cfa_offset(8))]
    writer = ELFWriter().add_unwind("c", rows).add_text_section(bytes.fromhex("4889fc c3 50 58 c3").rjust(19).ljust(48))
    writer.add_global_func("a", 0, 4).add_local_func("switches stacks", 12, 4).add_local_func("b", 16, 3)
    writer.add_global_func("name of c", 32, 6)
    writer.add_global_func("c", 32, 6).add_local_func("inside c", 34, 2).add_unwind("a", rows[:1])
    records = read_unwind(writer).records
    expected = [
        (0, 4, rows[:1]),
        (16, 3, [(1, cfi.def_cfa_offset(16)), (2, cfi.def_cfa_offset(8))]),
        (32, 6, [rows[0], (3, cfi.def_cfa_offset(24))]),
    ]
    assert [(record.start, record.size, record.rows) for record in records] == expected
    assert list(writer.without_unwind()) == ["switches stacks"]


def started():
    writer = ELFWriter(AARCH64).add_text_section(bytes(16)).add_local_func("f", 0, 8).add_unwind("f", [])
    return writer.add_global_object("v", "bss", 4, 4).set_bss(8).add_text_relocation(12, "g")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_global_func", ("f", 0, 4), "symbol 'f': the name is already defined"),
        ("add_global_func", ("g", 12, 8), "symbol 'g': its 8 bytes at offset 12 pass the section's end at 16"),
        ("add_local_func", ("h", 2, 4), "symbol 'h': offset 2 is misaligned"),
        ("add_global_func", ("h", 0, 4, "secret"), "'secret' is no visibility"),
        ("add_local_object", ("w", "rodata", 0, 4), "symbol 'w': 'rodata' is no section"),
        ("add_undefined_symbol", ("a\0",), "NUL"),
        ("add_got_relocation", (12, "x"), r"'x'\): its 8 bytes at offset 12"),
        ("add_text_relocation", (6, "x"), "offset 6 is misaligned"),
        ("add_array_entry", ("preinit", "x"), "'preinit' is no kind of array"),
        ("add_array_entry", ("init", "x", -1), "priority -1"),
        ("add_unwind", ("f", []), "function 'f': it already has its unwind rows"),
        ("add_unwind", ("h", [(2, cfi.restore(19))]), r"function 'h': unwind row \(2, "),
        ("set_data", (b"x", 6), "section '.data': alignment 6"),
        ("set_bss", (7,), "symbol 'v': its 4 bytes at offset 4 pass the section's end at 7"),
        ("add_text_section", (bytes(12),), r"reference \(12, Ref.CALL, 'g'\)"),
    ],
)
def test_a_bad_call_is_a_value_error_and_changes_nothing(method, arguments, message):
    writer = started()
    with pytest.raises(ValueError, match=message) as caught:
        getattr(writer, method)(*arguments)
    assert isinstance(caught.value, UsageError)
    assert writer.to_binary() == started().to_binary()


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        (lambda w: w.add_global_func("f", 0, 1), "symbol 'f'.*end at 0"),
        (lambda w: w.add_data_relocation(0, "x"), "section '.data'.*'x'"),
        (lambda w: w.set_data(bytes(8)).add_data_rodata_relocation(0, 1), "'.rodata'.*referred to, but empty"),
        (lambda w: w.add_unwind("f", []), "function 'f': it has unwind rows, but is no function"),
        (
            lambda w: w.add_unwind("f", [(5, cfi.restore(3))]).add_text_section(bytes(9)).add_local_func("f", 0, 4),
            r"function 'f': unwind row \(5, .*has 4 bytes",
        ),
    ],
)
def test_what_never_came_is_missed_at_the_end(calls, message):
    writer = calls(ELFWriter(X86_64))
    with pytest.raises(UsageError, match=message):
        writer.to_binary()


def test_the_default_machine_is_x86_64():
    assert ELFWriter().target is X86.target

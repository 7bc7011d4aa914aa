"""Landing pads get the frame of the calls that the LSDA names, and exceptions really arrive there."""

import pytest

from objsmith import AARCH64, X86_64, ObjectWriter, Ref, UsageError, cfi, read, read_unwind
from support.following import assemble
from support.machines import ARM, X86
from support.tools import run

MAIN = """#include <cstdio>
extern "C" long f();
extern "C" void g() { throw 1; }
int main() { std::printf("%ld", f()); }
"""
# It catches what g throws, and returns the local variable.
CATCHING = """push rbx; sub rsp, 16; mov qword ptr [rsp], 42; {}; start: call g; end: {}; 1: mov rax, [rsp]
    add rsp, 16; pop rbx; ret; pad: mov rdi, rax; call __cxa_begin_catch; call __cxa_end_catch; jmp 1b"""


def catch_all(start, end, pad):
    return bytes([0xFF, 0x03, 12, 0x01, 4, start, end - start, pad, 1, 1, 0, 0, 0, 0, 0])


def writer_with(machine, folder, code, table=catch_all, unwind=None):
    """Return a writer with the function f, whose labels say where its one call site is."""
    source, obj = read(assemble(machine, folder, code)), ObjectWriter(machine.target)
    labels = {symbol.name: symbol.value for symbol in source.symbols}
    lsda = obj.rodata(None, table(labels["start"], labels["end"], labels["pad"])) if table else "elsewhere"
    refs = [(one.offset, Ref.CALL, one.symbol) for one in source.relocations if one.section == ".text"]
    code = bytes(source.section(".text").data)
    obj.function("f", code, refs=refs, personality="__gxx_personality_v0", lsda=lsda, unwind=unwind)
    return obj, labels


@pytest.mark.parametrize(("before", "after"), [("", ""), ("push 1; push 2", "add rsp, 16")], ids=["plain", "pushing"])
def test_an_exception_is_caught_with_the_stack_that_the_landing_pad_expects(before, after, tmp_path):
    obj, _ = writer_with(X86, tmp_path, CATCHING.format(before, after))
    obj.write(tmp_path / "ours.o")
    run(X86.tool("g++"), "-xc++", "-", "-xnone", tmp_path / "ours.o", "-o", tmp_path / "main", input=MAIN)
    assert X86.run(tmp_path / "main").stdout == "42"


def test_given_rows_that_forget_the_pushed_arguments_are_refused(tmp_path):
    code = CATCHING.format("push 1; push 2", "add rsp, 16")
    rows = read_unwind(writer_with(X86, tmp_path, code)[0])["f"].rows
    assert cfi.gnu_args_size(16) in [op for _, op in rows]
    for shift in (0, 4):  # up to the call's last byte
        moved = [(offset + shift * (op == cfi.gnu_args_size(16)), op) for offset, op in rows]
        writer_with(X86, tmp_path, code, unwind=moved)[0].to_bytes()
    obj, labels = writer_with(X86, tmp_path, code, unwind=[row for row in rows if row[1] != cfi.gnu_args_size(16)])
    with pytest.raises(
        UsageError, match=f"at offset {labels['start']} .* args_size = 0, but the code needs args_size = 16"
    ):
        obj.to_bytes()


@pytest.mark.parametrize("table", [catch_all, None], ids=["read", "in another object"])
@pytest.mark.parametrize("room", ["32", "rdi; mov rsi, rsp; sub rsp, rdx"], ids=["fixed", "alloca"])
def test_pushed_arguments_are_not_guessed_at(room, table, tmp_path):
    code = f"push rbp; mov rbp, rsp; sub rsp, {room}; push 1; push 2; start: call g; end: leave; ret; pad: jmp cold"
    with pytest.raises(UsageError, match="may have pushed arguments"):
        writer_with(X86, tmp_path, code, table)[0].to_bytes()


def test_a_landing_pad_that_sets_the_stack_pointer_needs_nothing_popped(tmp_path):
    code = """push rbp; mov rbp, rsp; sub rsp, 16; push 1; push 2; start: call g; end: leave; ret
        pad: lea rsp, [rbp - 16]; call _Unwind_Resume"""
    assert "args_size" not in repr(read_unwind(writer_with(X86, tmp_path, code)[0])["f"].rows)


# x19 is saved around the second call only. The landing pad never returns, so it fits both frames.
TWO_FRAMES = """stp x29, x30, [sp, -32]!; {}: bl g; {}: str x19, [sp, 16]; mov x19, 1; {}: bl g; {}: ldr x19, [sp, 16]
    ldp x29, x30, [sp], 32; ret; pad: bl _Unwind_Resume"""


@pytest.mark.parametrize(("labels", "is_saved"), [("start end one two", False), ("one two start end", True)])
def test_the_call_site_decides_between_two_frames(labels, is_saved, tmp_path):
    obj, offsets = writer_with(ARM, tmp_path, TWO_FRAMES.format(*labels.split()))
    assert ("x19" in read_unwind(obj)["f"].rules_at(offsets["pad"]).registers) == is_saved


@pytest.mark.parametrize(
    "table",
    [
        None,
        lambda *_: b"\0" * 8,
        lambda start, end, pad: catch_all(start, end, pad + 1),
        lambda *all: catch_all(*all)[:7],
    ],
    ids=["in another object", "another format", "inside an instruction", "cut short"],
)
def test_without_a_call_site_table_two_frames_are_declined(table, tmp_path):
    obj, _ = writer_with(ARM, tmp_path, TWO_FRAMES.format("start", "end", "one", "two"), table)
    with pytest.raises(UsageError, match=r"fits (both|more than one) frame"):
        obj.to_bytes()


@pytest.mark.parametrize(("target", "code"), [(X86_64, "0f05 f4"), (AARCH64, "010000d4 000020d4")])
def test_a_program_s_entry_point_has_no_caller(target, code):
    obj = ObjectWriter(target)
    obj.function("_start", bytes.fromhex(code))
    obj.function("other", bytes.fromhex(code))
    assert list(obj.without_unwind()) == ["_start"]

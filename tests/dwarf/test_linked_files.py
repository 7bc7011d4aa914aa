"""What linkers and other tools leave in the tables: discarded code, and rare instructions."""

import pytest

from objsmith import read_unwind
from objsmith.dwarf.line_reader import read_lines
from objsmith.elf.view import File
from support.machines import ARM, HOST
from support.objects import link_with
from support.programs import compiled
from support.tools import run

# Counted from address 0, the unused function would reach over main. The headers take three lines.
SOURCE = "volatile int v;\nint main(void) { return v; }\nvoid unused(void) {\n" + "v++;\n" * 600 + "}\n"
OPTIONS = "-g -O1 -ffunction-sections -fno-asynchronous-unwind-tables -fno-unwind-tables"


def lines_of(path):
    return {row.line for row in read_lines(File.of(path.read_bytes(), path.name)) if not row.is_end}


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_discarded_code_has_no_records_or_lines(linker, tmp_path):
    (tmp_path / "a.o").write_bytes(compiled(HOST, SOURCE, OPTIONS))
    whole = link_with(HOST, linker, tmp_path / "whole", tmp_path / "a.o")
    trimmed = link_with(HOST, linker, tmp_path / "trimmed", tmp_path / "a.o", "-Wl,--gc-sections")
    assert len(read_unwind(trimmed)) == len(read_unwind(whole)) - 1
    assert read_unwind(trimmed).record_at(64) is None
    assert (len(lines_of(whole)) > 600, lines_of(trimmed)) == (True, {5})


def test_code_at_address_zero_keeps_its_own(tmp_path):
    (tmp_path / "a.o").write_bytes(compiled(HOST, SOURCE, OPTIONS))
    run(HOST.tool("ld"), tmp_path / "a.o", "-e", "main", "-Ttext=0", "--gc-sections", "-o", tmp_path / "low")
    assert [(record.name, record.start) for record in read_unwind(tmp_path / "low")] == [("main", 0)]
    assert lines_of(tmp_path / "low") == {5}


def test_a_return_address_that_is_signed_with_the_program_counter(tmp_path):
    text = "f: .cfi_startproc; hint 25; .cfi_escape 0x2c; hint 29; .cfi_escape 0x2c; ret; .cfi_endproc\n"
    run(ARM.tool("as"), "-o", tmp_path / "a.o", input=text)
    assert [rules.is_return_signed for rules in read_unwind(tmp_path / "a.o")["f"].rules] == [False, True, False]

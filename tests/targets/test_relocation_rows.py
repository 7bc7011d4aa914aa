"""Every relocation row against GNU as and ld: its name, its number, and the bits that it writes."""

import random
import re

import numpy as np
import pytest

import objsmith
from objsmith.cli.main import ld_main
from objsmith.linking.relocate import all_fit, misfits
from objsmith.targets.relocations import Base, Operand
from support.tools import need_file, run


def test_numbers_are_those_of_elf_h(machine):
    header = need_file("/usr/include/elf.h", "libc6-dev").read_text()
    declared = {name: int(number) for name, number in re.findall(r"#define\s+(R_\w+)\s+(\d+)", header)}
    known = [reloc for reloc in machine.target.relocations if reloc.name in declared]
    assert len(known) > 40
    assert {reloc.name: reloc.number for reloc in known} == {reloc.name: declared[reloc.name] for reloc in known}


def plain_rows(target):
    """The rows whose value needs no table that a linker is free to arrange."""
    operands = (Operand.SYMBOL, Operand.CALLEE, Operand.TP_OFFSET, Operand.DTP_OFFSET, Operand.SIZE)
    rows = [row for row in target.relocations if row.operand in operands and row.base < Base.GOT]
    beyond_gnu_ld = re.compile("AARCH64_PLT32|TLS_DTPREL|LDST128_D?TPREL|X86_64_D?TPOFF")
    return [row for row in rows if not beyond_gnu_ld.search(row.name)]


def test_fields_equal_gnu_ld(machine, tmp_path):
    """Each row is applied to random instructions with a random value that fits."""
    generator, obj, code, refs = random.Random(1), objsmith.ObjectWriter(machine.target), b"", []
    obj.data("variable", bytes(16), align=16, thread_local=True)
    obj.absolute("zero", 0)
    for row in plain_rows(machine.target):
        for _ in range(4):
            span = row.fits or range(-(1 << 40), 1 << 40)
            # GNU ld refuses some negative values that the ABI allows.
            lowest = span.start // 2 if row.base != Base.ZERO or "SABS" in row.name else 0
            value = generator.randrange(lowest, span.stop // 2) // row.align * row.align
            is_tls, is_relative = (
                row.operand in (Operand.TP_OFFSET, Operand.DTP_OFFSET),
                row.base in (Base.PLACE, Base.PAGE),
            )
            symbol = "variable" if is_tls or row.operand == Operand.SIZE else "_start" if is_relative else "zero"
            refs.append((len(code), row.name, symbol, value + len(code) * is_relative))
            code += (0xD2800000 | generator.getrandbits(5)).to_bytes(8, "little")
    obj.function("_start", code, refs=refs)
    (tmp_path / "a.o").write_bytes(obj.to_bytes())
    arguments = [str(tmp_path / "a.o"), "-Ttext=0x800000", "-o"]
    run(machine.tool("ld"), *arguments, tmp_path / "theirs")
    assert ld_main([*arguments, str(tmp_path / "ours")]) == 0

    def words(name):
        run(machine.tool("objcopy"), "-O", "binary", "-j", ".text", tmp_path / name, tmp_path / "text")
        return np.frombuffer((tmp_path / "text").read_bytes()[: len(code)], "<u8")

    assert [refs[row][1] for row in np.flatnonzero(words("ours") != words("theirs"))] == []


@pytest.mark.parametrize("edge", ["below", "above"])
def test_one_past_each_range_is_refused(machine, edge):
    for row in (row for row in machine.target.relocations if row.fits):
        inside = row.fits.start if edge == "below" else row.fits.stop - row.align
        outside = inside + (-row.align if edge == "below" else row.align)
        assert misfits(row, np.array([inside, outside])).tolist() == [False, True]
        assert all_fit(row, np.array([inside])) and not all_fit(row, np.array([inside, outside]))

"""Every relocation row against GNU as and ld: its name, its number, and the bits that it writes."""

import random
import re

import numpy as np

import objsmith
from objsmith.cli.main import ld_main
from objsmith.targets.relocations import Base, Operand
from support.linking import Workshop
from support.tools import need_file, run

# Where GNU ld 2.40 judges the edge of a range otherwise than the psABI, or mends it.
GNU_LD_DIFFERS = {
    # It takes one bit more than these fields have, or checks nothing, and writes a wrong value.
    *[("8", "below"), ("16", "below"), ("PC16", "below"), ("PC16", "above")],
    *[(f"TLSLE_MOVW_TPREL_G{group}", edge) for group in (0, 1) for edge in ("below", "above")],
    # It refuses the most negative value.
    *[(name, "first") for name in ("SIZE32", "ABS16", "ABS32", "TLSLE_MOVW_TPREL_G2")],
    *[(f"TLSLD_MOVW_DTPREL_G{group}", "first") for group in range(3)],
    # It makes a thunk even for a target outside all code.
    *[(name, edge) for name in ("CALL26", "JUMP26") for edge in ("below", "above")],
}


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


def symbol_for(row):
    if row.operand in (Operand.TP_OFFSET, Operand.DTP_OFFSET, Operand.SIZE):
        return "variable"
    return "_start" if row.base in (Base.PLACE, Base.PAGE) else "zero"


def test_fields_equal_gnu_ld(machine, tmp_path):
    """Each row is applied to random instructions with a random value that fits."""
    generator, obj, code, refs = random.Random(1), objsmith.ObjectWriter(machine.target, check=False), b"", []
    obj.data("variable", bytes(16), align=16, thread_local=True)
    obj.absolute("zero", 0)
    for row in plain_rows(machine.target):
        for _ in range(4):
            span = row.fits or range(-(1 << 40), 1 << 40)
            # GNU ld refuses some negative values that the ABI allows.
            lowest = span.start // 2 if row.base != Base.ZERO or "SABS" in row.name else 0
            value = generator.randrange(lowest, span.stop // 2) // row.align * row.align
            refs.append((len(code), row.name, symbol_for(row), value + len(code) * (symbol_for(row) == "_start")))
            code += (0xD2800000 | generator.getrandbits(5)).to_bytes(8, "little")
    obj.function("_start", code, refs=refs, unwind=False)
    (tmp_path / "a.o").write_bytes(obj.to_bytes())
    arguments = [str(tmp_path / "a.o"), "-Ttext=0x800000", "-o"]
    run(machine.tool("ld"), *arguments, tmp_path / "theirs")
    assert ld_main([*arguments, str(tmp_path / "ours")]) == 0

    def words(name):
        run(machine.tool("objcopy"), "-O", "binary", "-j", ".text", tmp_path / name, tmp_path / "text")
        return np.frombuffer((tmp_path / "text").read_bytes()[: len(code)], "<u8")

    assert [refs[row][1] for row in np.flatnonzero(words("ours") != words("theirs"))] == []


def test_one_past_each_range_is_refused(machine, tmp_path, monkeypatch):
    """Both linkers get the first and last value of each range, and the values just outside."""
    monkeypatch.chdir(tmp_path)
    shop, differences = Workshop(machine), set()
    rows = [row for row in plain_rows(machine.target) if row.fits]
    # What each operand adds to the addend, given where `variable` is.
    operands = {Operand.TP_OFFSET: shop.pick(-16, 16), Operand.SIZE: 16}
    for first in range(0, len(rows), 5):  # we show 20 errors at most
        obj, refs, edges = objsmith.ObjectWriter(machine.target, check=False), [], []
        obj.data("variable", bytes(16), align=16, thread_local=True)
        obj.absolute("zero", 0)
        for row in rows[first : first + 5]:
            step, start, stop = 4096 if row.base == Base.PAGE else row.align, row.fits.start, row.fits.stop
            for edge, value in {"below": start - step, "first": start, "last": stop - step, "above": stop}.items():
                symbol = symbol_for(row)
                addend = value - operands.get(row.operand, 0) + 8 * len(refs) * (symbol == "_start")
                refs.append((8 * len(refs), row.name, symbol, addend))
                edges.append((row.name.split("_", 2)[2].removeprefix("64_"), edge))
        obj.function("_start", (0xD2800000).to_bytes(8, "little") * len(refs), refs=refs, unwind=False)
        obj.write("a.o")
        ours, theirs = (
            {edges[int(offset, 16) // 8] for offset in re.findall(r"\(\.text\+0x(\w+)\)", said)}
            for said in (shop.attempt("a.o -Ttext=0x800000 --verbose", "out", linker)[2] for linker in (None, "bfd"))
        )
        assert ours == {item for item in edges if item[1] in ("below", "above")}
        differences |= ours ^ theirs
    assert differences - GNU_LD_DIFFERS == set()

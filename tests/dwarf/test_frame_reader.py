import struct

import pytest

from objsmith import X86_64, FormatError, ObjectWriter, UsageError, cfi, read_unwind
from objsmith.dwarf.frame_program import Rule
from support.frames import our_frames, readelf_frames
from support.fuzzing import check_mutations
from support.machines import ARM, X86
from support.tools import need, run

PROGRAM = """
struct Guard { ~Guard(); };
void work(int);
int twice(int n) { Guard guard; work(n); work(n); return n; }
"""


def library(machine, name):
    return run(machine.tool("g++"), f"-print-file-name={name}").stdout.strip()


def compile_to(path, machine, *options):
    run(machine.tool("g++"), "-O2", "-fPIC", "-xc++", "-", "-o", path, *options, input=PROGRAM)
    return path


@pytest.mark.parametrize("name", ["libc.so.6", "libgcc_s.so.1"])
def test_agrees_with_readelf_on_a_whole_library(machine, name):
    path = library(machine, name)
    theirs = readelf_frames(machine, path)
    assert len(theirs) > (3000 if name == "libc.so.6" else 100)
    assert our_frames(read_unwind(path)) == theirs


@pytest.mark.parametrize(
    "options",
    [
        ["-c", "-ffunction-sections"],
        ["-shared"],
        ["-c", "-g", "-gz", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"],
        ["-shared", "-g", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"],
    ],
    ids=["object", "library", "debug_frame object", "debug_frame library"],
)
def test_agrees_with_readelf_on_compiled_code(machine, options, tmp_path):
    path = compile_to(tmp_path / "out", machine, *options)
    table = read_unwind(path)
    assert our_frames(table) == readelf_frames(machine, path)
    record = table["_Z5twicei"]
    assert len(record.rules) > 2
    if "-fno-exceptions" not in options:
        assert record.personality == "DW.ref.__gxx_personality_v0"
        assert record.lsda.startswith(".gcc_except_table" if "-c" in options else "0x")


def test_a_file_without_section_headers_is_read_through_its_segments(machine, tmp_path):
    path = compile_to(tmp_path / "lib.so", machine, "-shared", "-nostdlib")
    run(need("llvm-objcopy", "llvm"), "--strip-sections", path, tmp_path / "bare.so")
    assert our_frames(read_unwind(tmp_path / "bare.so")) == readelf_frames(machine, path)


def test_signed_return_addresses(tmp_path):
    path = compile_to(tmp_path / "a.o", ARM, "-c", "-mbranch-protection=pac-ret+b-key")
    record = read_unwind(path)["_Z5twicei"]
    assert [record.rules_at(offset).is_return_signed for offset in (0, 4, 8)] == [False, True, True]


def example(**options):
    obj = ObjectWriter(X86_64, check=False, **options)
    rows = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (9, cfi.def_cfa_offset(8))]
    obj.function("first", bytes(10), unwind=rows)
    obj.function("bare", bytes(4))
    obj.function("second", bytes(4), unwind=[])
    obj.alias("other_name", "first")
    return obj


def test_rules_at_an_address():
    table = read_unwind(example())
    cfa = [rules and str(rules.cfa) for rules in map(table.rules_at, [-1, 0, 1, 8, 9, 10, 16, 32, 35, 36])]
    assert cfa == [None, "rsp+8", "rsp+16", "rsp+16", "rsp+8", None, None, "rsp+8", "rsp+8", None]
    assert table.rules_at(5).registers == {
        "rip": Rule("offset", offset=-8),
        "rbp": Rule("offset", offset=-16),
    }
    assert table["other_name"] is table["first"] is table.record_at(9)
    with pytest.raises(UsageError, match="no function named 'bare' has an unwind record"):
        table["bare"]
    assert [record.name for record in table] == ["first", "second"]
    assert ("first" in table, "bare" in table, len(table)) == (True, False, 2)


def test_an_address_in_an_object_may_need_its_section():
    table = read_unwind(example(function_sections=True))
    assert table.record_at(1, ".text.second").name == "second"
    assert table.record_at(1, table["first"].section).name == "first"
    assert table.record_at(1, ".text.bare") is None
    with pytest.raises(UsageError, match="2 sections have unwind records"):
        table.rules_at(1)


def with_table(program=b"", cie=b"\1zR\0\1\x78\x10\1\x1b", cie_pointer=None):
    """An object whose table is made by hand."""
    record = struct.pack("<IiiB", cie_pointer or len(cie) + 12, 0, 16, 0) + program
    obj = ObjectWriter(X86_64, check=False)
    table = struct.pack("<II", len(cie) + 4, 0) + cie + struct.pack("<I", len(record)) + record
    obj.rodata("table", table, section=obj.section(".eh_fram_", "a"))
    return obj.to_bytes().replace(b".eh_fram_", b".eh_frame")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"program": b"\x3f"}, r"\(.eh_frame\)\+0x22: call-frame instruction 0x3f is not supported"),
        ({"program": b"\x0b"}, "restore_state at offset 0x0 finds nothing remembered"),
        ({"program": b"\x0e\x80"}, "truncated"),
        ({"program": b"\x0f\xff\xff\xff\xff\x7f"}, "truncated"),
        ({"program": b"\x07\xff\xff\x7f"}, "register 2097151 is above the highest"),
        ({"program": b"".join(bytes([7, 0x80 | n & 0x7F, n >> 7]) for n in range(300))}, "more than 256"),
        ({"cie_pointer": 8}, "names a CIE at 0xd, where there is none"),
        ({"cie": b"\2zR\0\1\x78\x10\1\x1b"}, "version 2"),
        ({"cie": b"\1eh\0\1\x78\x10\1\x1b"}, "augmentation b'eh'"),
        ({"cie": b"\1zR\0\1\x78\x10\1\x3b"}, "pointer encoding 0x3b"),
    ],
)
def test_damage_is_named(damage, message):
    with pytest.raises(FormatError, match=message):
        _ = read_unwind(with_table(**damage)).records[0].rules


def test_forms_that_only_other_encoders_write():
    program = bytes.fromhex("0c0708 2f0302 041000000012077e")
    rules = read_unwind(with_table(program)).records[0].rules
    assert [(r.offset, str(r.cfa), str(r.registers["rbx"])) for r in rules] == [
        (0, "rsp+8", "[cfa+16]"),
        (16, "rsp+16", "[cfa+16]"),
    ]


@pytest.mark.parametrize(("source", "message"), [(3, "type int is no file"), (b"text", "not an ELF file")])
def test_what_is_no_elf_file_is_refused(source, message):
    with pytest.raises((UsageError, FormatError), match=message):
        read_unwind(source)


def test_an_archive_is_refused_with_a_way_out():
    with pytest.raises(FormatError, match="the file is an archive"):
        read_unwind(library(X86, "libgcc_eh.a"))


def test_mutations():
    check_mutations("frames", 1000)

"""The object reader, judged by llvm-readobj."""

import re
import struct

import numpy as np
import pytest

from objsmith import FormatError
from objsmith.coff import records
from objsmith.coff.read import read_objects
from objsmith.coff.tables import ABSOLUTE, COMMON, DEBUG, UNDEFINED
from support import wine
from support.fuzzing import check_mutations
from support.tools import run

SOURCE = """
int puts(const char *), common[3], data = 1;
__attribute__((weak)) int absent(void), a_weak_function(void);
int a_weak_function(void) { return 1; }
__attribute__((section("a_long_section_name"))) const char *text = "text";
int exactly8(void) { return puts(text) + common[2] + absent() + (data = 7); }
"""


def gcc_object(folder, *options):
    # A long file name fills auxiliary records with text, which then looks like symbols.
    source = wine.save(folder / "a_name_that_takes_several_auxiliary_records_of_the_symbol_table.c", SOURCE)
    run(wine.mingw("gcc"), "-c", "-O1", "-fcommon", "-ffunction-sections", *options, source, "-o", folder / "gcc.o")
    return (folder / "gcc.o").read_bytes()


def ours(objects, file):
    sections, symbols, relocations = objects.sections, objects.symbols, objects.relocations
    own_sections, own_symbols = np.flatnonzero(sections.file == file), np.flatnonzero(symbols.file == file)
    names = objects.symbol_names(np.arange(len(symbols.file))).decoded()
    number_of_code = {UNDEFINED: 0, COMMON: 0, ABSOLUTE: -1, DEBUG: -2}

    def number(row):
        return (
            0
            if symbols.is_weak[row]
            else number_of_code.get(symbols.section[row], symbols.section[row] - own_sections[0] + 1)
        )

    return (
        [
            (objects.section_names[sections.name[row]].decode(), sections.size[row], sections.flags[row])
            for row in own_sections
        ],
        [(names[row], 0 if symbols.is_weak[row] else symbols.value[row], number(row)) for row in own_symbols],
        [
            (relocations.offset[row], names[relocations.symbol[row]])
            for row in np.flatnonzero(sections.file[relocations.section] == file)
        ],
    )


def theirs(path):
    def found(option, pattern):
        return re.findall(pattern, wine.readobj(option, path), re.DOTALL)

    sections = found("--sections", r"Name: (\S+) .*?RawDataSize: (\d+).*?Characteristics \[ \((\w+)\)")
    symbols = found("--symbols", r"Symbol \{\s+Name: (\S+)\s+Value: (\d+)\s+Section: \S+ \((-?\d+)\)")
    return (
        [(name, int(size), int(flags, 0)) for name, size, flags in sections],
        [(name, int(value), int(section)) for name, value, section in symbols],
        [(int(offset, 0), name) for offset, name in found("--relocations", r"(0x\w+) IMAGE_REL_\w+ (\S+)")],
    )


def test_usual_and_big_objects_read_together_as_llvm_reads_each(tmp_path):
    files = [
        wine.compile_c(SOURCE, "-fcommon", "-ffunction-sections", "-gcodeview", "-g"),
        gcc_object(tmp_path, "-Wa,-mbig-obj"),
        wine.assemble('.file "%s"\n.data\n.quad x\n.globl y\ny = 5' % ("long" * 30)),
        gcc_object(tmp_path, "-g"),
    ]
    assert files[1].startswith(b"\0\0\xff\xff")
    objects = read_objects([(f"file {number}", data) for number, data in enumerate(files)])
    for number, data in enumerate(files):
        assert ours(objects, number) == theirs(wine.save(tmp_path / "one.obj", data))


def test_more_sections_and_relocations_than_16_bits_count():
    source = r"""
        .macro one
        .section .data,"dw",discard,f\@
        .globl f\@
        f\@: .byte 1
        .section .rdata,"dr",associative,f\@
        .byte 2
        .endm
        .rept 33000
        one
        .endr
        .text
        .rept 70000
        .quad f32999 + 3
        .endr
    """
    objects = read_objects([("big.obj", wine.assemble(source))])
    children = np.flatnonzero(objects.sections.selection == 5)
    leaders = objects.symbol_names(objects.sections.leader[objects.sections.parent[children]]).decoded()
    assert leaders == [f"f{number}" for number in range(33000)]
    assert objects.relocations.offset.tolist() == list(range(0, 560000, 8))
    assert set(objects.addends().tolist()) == {3}


def test_addends_count_from_the_start_of_the_field():
    code = "call f; movl $1, v+8(%rip); .quad v-2; .rva v+5; .secrel32 v+6"
    assert read_objects([("a", wine.assemble(code))]).addends().tolist() == [-4, 0, -2, 5, 6]


def patched(data, offset, layout, value):
    copy = bytearray(data)
    struct.pack_into(layout, copy, offset, value)
    return bytes(copy)


def test_damage_is_refused_with_its_cause():
    good = wine.assemble(".globl a_long_symbol_name\na_long_symbol_name: call g")
    symbols, count = struct.unpack_from("<II", good, 8)
    text = records.FILE_HEADER.itemsize
    relocation = struct.unpack_from("<I", good, text + 24)[0]
    last = symbols + 18 * (count - 1)
    for data, message in [
        (good[:10], "header is cut off"),
        (good[:-1], "string table ends"),
        (patched(good, 2, "<H", 900), "section headers end"),
        (patched(good, 12, "<I", 900), "symbols end"),
        (patched(good, text, "8s", b"/9999"), "not in the string table"),
        (patched(good, text + 16, "<I", 9999), "passes the file's end"),
        (patched(good, text + 32, "<H", 9999), "9999 relocations"),
        (patched(good, text + 36, "<I", 0xF00000), "no valid alignment"),
        (patched(good, relocation, "<I", 2), "outside its section"),
        (patched(good, relocation + 4, "<I", 1), "which is no symbol"),
        (patched(good, relocation + 4, "<I", count), "which is no symbol"),
        (patched(good, relocation + 8, "<H", 13), "relocation type 13"),
        (patched(good, last + 12, "<H", 77), "section 77"),
        (patched(good, last + 17, "B", 1), "auxiliary records pass"),
        (patched(good, last + 16, "B", 105), "names no fallback"),
        (patched(good, last - 14, "<I", 9999), "name at 0x270f"),
    ]:
        with pytest.raises(FormatError, match=message) as caught:
            read_objects([("good.obj", good), ("bad.obj", data)])
        assert caught.value.diagnostics[0].where == "bad.obj"


def test_sections_that_share_their_bytes_cannot_fill_the_memory():
    count, size = 5000, 100_000
    start = records.FILE_HEADER.itemsize + count * records.SECTION_HEADER.itemsize
    header = struct.pack("<HH16x", 0x8664, count)
    section = struct.pack("<8s8xII12xI", b".data", size, start, 0xC0000040)
    with pytest.raises(FormatError, match="overlap"):
        read_objects([("bomb.obj", header + section * count + bytes(size))])


def test_mutated_windows_inputs_link_or_are_refused():
    check_mutations("coff", 600)

"""COFF objects: linked by lld-link and MinGW's ld, and run under wine."""

import re
from pathlib import Path

import numpy as np
import pytest

import objsmith
from objsmith import (
    WINDOWS_X86_64,
    X86_64,
    Code,
    ELFWriter,
    ObjectWriter,
    Ref,
    UsageError,
    archive,
    embed,
    exportdata,
    read,
)
from support import wine
from support.tools import need, run

linkers = pytest.mark.parametrize("linker", ["mingw", "lld"])


def writer(**options):
    return ObjectWriter(WINDOWS_X86_64, **options)


def returning(value):
    return b"\xb8" + value.to_bytes(4, "little") + b"\xc3"


def saying(obj, text):
    code = Code(WINDOWS_X86_64).emit("4883ec28 488d0d00000000", Ref.ADDRESS, obj.string(text))
    return code.emit("e800000000 90 4883c428 c3", Ref.CALL, "puts")


def output_of(linker, source, *inputs, options=()):
    """Link with MinGW's C library, by its own linker or by lld's COFF linker, and run the program."""
    paths = [item if isinstance(item, str) else item.write(f"{n}.obj") or f"{n}.obj" for n, item in enumerate(inputs)]
    driver = [wine.mingw("gcc")]
    if linker == "lld":
        libgcc = Path(run(*driver, "-print-libgcc-file-name").stdout.strip()).parent
        need("ld.lld-16", "lld-16")
        driver = [need("clang-16", "clang-16"), "--target=x86_64-w64-mingw32", "-fuse-ld=lld-16", f"-L{libgcc}"]
    command = [*driver, "-w", "-xc", "-", "-xnone", *paths, *options, "-o", "a.exe"]
    assert run(*command, input=f"#include <stdio.h>\n{source}").stderr == ""
    return wine.run("a.exe").stdout.split()


@linkers
@pytest.mark.parametrize("split", [False, True])
def test_symbols_data_and_references(linker, split):
    obj = writer(source="a long name for a source file.toy", function_sections=split, data_sections=split)
    counter, local = obj.zeros("counter", 4), obj.data(None, (5).to_bytes(4, "little"))
    array = obj.rodata("a_constant_array", np.arange(10, 14, dtype="<i4"), align=4096)
    obj.rodata("pointer", bytes(8), refs=[(0, Ref.POINTER, array, 8)])
    obj.rodata("distance", bytes(4), refs=[(0, Ref.RELATIVE, array, 4)])
    obj.alias("last", array, 12)
    obj.common("shared", 3, align=16)
    obj.function("set", Code(WINDOWS_X86_64).emit("c70500000000 07000000 c3", Ref.ADDRESS, counter))
    for name, target in (("get_local", local), ("get_theirs", "theirs")):
        obj.function(name, Code(WINDOWS_X86_64).emit("488b0500000000 8b00 c3", Ref.GOT, target))
    obj.function("raw", bytes.fromhex("e900000000"), refs=[(1, "IMAGE_REL_AMD64_REL32", "get_local")])
    obj.function("greet", saying(obj, "hi"), lines=[(0, 1)])
    source = """int theirs = 9; extern int counter, *const pointer, distance, last;
        extern char shared[], a_constant_array[];
        int set(), get_local(), get_theirs(), raw(), greet();
        int main() { set(), greet(); printf("%d %d %d %d %d %d %d %d", counter, *pointer,
            *(int *)((char *)&distance + distance), last, get_local(), get_theirs(), raw(),
            (int)((size_t)shared % 16 + (size_t)a_constant_array % 4096)); }"""
    assert output_of(linker, source, obj, options=["-Wl,--gc-sections"]) == [
        "hi",
        "7",
        "12",
        "11",
        "13",
        "5",
        "9",
        "5",
        "0",
    ]
    assert read(obj).source == "a long name for a source file.toy"


@linkers
def test_weak_symbols_groups_constructors_and_thread_locals(linker):
    objects = [writer(), writer()]
    for number, obj in enumerate(objects, 1):
        obj.declare("absent", binding="weak")
        obj.rodata(f"maybe{number}", bytes(8), refs=[(0, Ref.POINTER, "absent")])
        table = obj.rodata(None, number.to_bytes(4, "little"), comdat="inline")
        code = Code(WINDOWS_X86_64).emit("53 8b1d00000000 89d8 5b c3", Ref.ADDRESS, table)
        obj.function("inline", code, comdat=True, binding="weak")
        obj.function("grouped", returning(number), comdat="only a name")
    first, second = objects
    first.function("overridden", returning(1), binding="weak")
    # MinGW's linker lets only a weak symbol's own object use its default.
    first.function("default", returning(3), binding="weak")
    first.function("kept", Code(WINDOWS_X86_64).emit("e900000000", Ref.CALL, "default"))
    second.function("overridden", returning(2))
    for obj, name, priority in ((first, "c", 65535), (second, "a", 101), (first, "b", 1000)):
        obj.constructor(obj.function(None, saying(obj, name)), priority)
        obj.destructor(obj.function(None, saying(obj, name.upper())), priority)
    first.data("padding", bytes(24), thread_local=True)
    for name, variable in (
        ("six", first.data(None, b"\6\0\0\0", thread_local=True)),
        ("nil", first.zeros(None, 4, thread_local=True)),
    ):
        code = Code(WINDOWS_X86_64).emit("8b0500000000", Ref.ADDRESS, "_tls_index").emit("65488b0c2558000000 488b04c1")
        first.function(name, code.emit("8b8000000000 c3", Ref.TLS_OFFSET, variable))
    source = """extern void *maybe1, *maybe2; int copy() asm("inline"), grouped(), overridden(), kept(), six(), nil();
        int main() { printf("%d %d %d %d %d %d %d\\n",
            !maybe1 && !maybe2, copy(), grouped(), overridden(), kept(), six(), nil()); }"""
    assert output_of(linker, source, *objects) == ["a", "b", "c", "1", "1", "1", "2", "3", "6", "0", "C", "B", "A"]


def test_lld_link_keeps_one_copy_of_a_group_and_drops_what_is_unused():
    for number in (1, 2):
        obj = writer(function_sections=True)
        obj.function("inline", b"\x53" + returning(number)[:-1] + b"\x5b\xc3", comdat=True)
        obj.function(f"unused{number}", returning(0xDEAD))
        obj.data(None, b"once only", section=".CRT$XYZ", comdat="a group of locals")
        obj.declare("absent", binding="weak")
        obj.data(f"maybe{number}", bytes(8), refs=[(0, Ref.POINTER, "absent")], visibility="hidden")
        obj.section(".drectve").append(b' /EXPORT:inline /INCLUDE:".group.a group of locals"')
        obj.export_data(b"not in programs")
        obj.write(f"{number}.obj")
    assert wine.lld_link("/dll", "/noentry", "/WX", "/out:a.dll", "1.obj", "2.obj").stderr == ""
    image = Path("a.dll").read_bytes()
    assert [
        image.count(part) for part in (returning(1)[:-1], returning(2)[:-1], returning(0xDEAD), b"once only", b"not in")
    ] == [1, 0, 0, 1, 0]
    assert [record.name for record in objsmith.read_unwind("a.dll")] == ["inline"]


@pytest.mark.parametrize("split", [False, True])
def test_big_objects(split):
    """Too many relocations for a section's header, or too many sections for the file's. Each function adds 1."""
    count = 33_000 if split else 70_000
    obj, number = writer(function_sections=split), np.arange(count)
    names = [f"step{n}" for n in range(count)]
    obj.functions(
        names,
        bytes.fromhex("ffc0 e900000000") * count,
        7,
        refs=(number, 3, Ref.CALL, number + 1),
        targets=[*names, "end"],
    )
    obj.function("end", b"\xc3")
    obj.function("start", Code(WINDOWS_X86_64).emit("31c0 e900000000", Ref.CALL, "step0"))
    obj.write("big.obj")
    assert Path("big.obj").read_bytes().startswith(b"\0\0\xff\xff") == split
    wine.lld_link("/entry:start", "/subsystem:console", "/opt:noicf", "big.obj")
    wine.run("big.exe", status=count % 256)
    assert len(objsmith.read_unwind("big.exe")) == count + 2
    if not split:  # MinGW's linker takes minutes over so many sections
        assert output_of("mingw", 'int start(); int main() { printf("%d", start()); }', "big.obj") == [str(count)]


@linkers
def test_archives_and_embedded_files(linker):
    used, unused = writer(), writer()
    used.function("used", returning(4))
    unused.function("unused", Code(WINDOWS_X86_64).emit("e900000000", Ref.CALL, "nowhere"))
    Path("notes.txt").write_text("some text")
    data = embed(["notes.txt"], "data.obj", target="win64", align=64, header="data.h")
    assert data.to_bytes() == Path("data.obj").read_bytes()
    assert data.symbol("notes_txt_end").value == read("data.obj").symbol("notes_txt_end").value == 9
    archive({"caf\udce9 with a long name.obj": unused, "used.obj": used, "data.obj": data}, "ours.lib")
    source = """#include "data.h"
        int used(); int main() { printf("%d %s %d", used(), notes_txt_start, (int)notes_txt_size); }"""
    assert output_of(linker, source, "ours.lib", options=["-I."]) == ["4", "some", "text", "9"]
    with pytest.raises(UsageError, match=r"it is for x86_64, but .* is for windows_x86_64"):
        archive([used, ObjectWriter(X86_64)], "mixed.lib")


def test_source_lines_are_dwarf():
    obj = writer(source="a.toy")
    obj.function("first", returning(0), lines=[(0, 3)])
    obj.function("start", returning(1), lines=[(0, 7), (5, 8)])
    obj.write("a.obj")
    run(wine.mingw("ld"), "-e", "start", "--image-base=0x400000", "a.obj", "-o", "a.exe")
    assert re.search(r"start\n.*a.toy:8", run(wine.mingw("addr2line"), "-fe", "a.exe", "0x401015").stdout)


def test_reading_gives_back_what_was_written():
    encoder, obj = exportdata.Encoder(), writer(source="m.toy")
    encoder.public_root.string("module")
    obj.export_data(encoder)
    obj.function("a function", Code(WINDOWS_X86_64).emit("830500000000 01 c3", Ref.ADDRESS, "elsewhere", 12))
    obj.absolute("limit", 0xFFFFFFFF)
    obj.common("common", 24)
    obj.declare("optional", binding="weak")
    file = read(obj)
    assert file.to_bytes() == obj.to_bytes()
    assert exportdata.read(file).public_root().string() == "module"
    assert file.relocations[0][:5] == (".text", 2, 4, "elsewhere", 12 - 5)
    assert [file.symbol(name)[1:] for name in ("a function", "limit", "common", "optional")] == [
        (0, 0, "func", "global", "default", ".text", 1),
        (0xFFFFFFFF, 0, "notype", "global", "default", "*ABS*", objsmith.elf.objectfile.ABSOLUTE),
        (0, 24, "object", "global", "default", "*COM*", objsmith.elf.objectfile.COMMON),
        (0, 0, "notype", "weak", "default", None, 0),
    ]
    assert "Name: a function" in wine.readobj("--symbols", file.write("m.obj") or "m.obj")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda obj: obj.indirect_function("i", obj.function("r", b"\xc3")),
            "symbol 'i': COFF has no indirect functions",
        ),
        (lambda obj: obj.data("u", b"x", binding="unique"), 'no binding "unique"'),
        (lambda obj: obj.data("d", b"x", align=16384), "COFF allows 8192"),
        (lambda obj: obj.zeros("z", 1 << 32), "COFF allows 4294967295"),
        (lambda obj: obj.zeros("z", 1 << 31, thread_local=True), "COFF allows"),
        (lambda obj: obj.absolute("a", -1), "32 bits"),
        (lambda obj: obj.common("c", 64, align=64), "aligned to at most 16"),
        (lambda obj: obj.section(".note.x"), "COFF has no note"),
        (lambda obj: obj.section(".fini_array"), r"destructor\(\)"),
        (lambda obj: obj.function("f", b"\xc3", personality="p"), "COFF has no personality"),
        (lambda obj: obj.data("d", bytes(4), refs=[(0, Ref.RELATIVE, "g", 1 << 31)]), "does not fit"),
        (lambda obj: obj.data("d", bytes(4), refs=[(0, Ref.TLS_LOCAL_EXEC, "t")]), "has no Ref.TLS_LOCAL_EXEC"),
        (lambda obj: obj.data("d", bytes(4), refs=[(0, "R_X86_64_PC32", "g")]), "IMAGE_REL_AMD64_REL32"),
        (lambda obj: obj.data("d", bytes(4), refs=[(0, Ref.GOT, "g", 8)]), "another slot"),
        (lambda _: writer(features=["ibt"]), "no feature of windows_x86_64"),
        (lambda _: ELFWriter(WINDOWS_X86_64), "use ObjectWriter"),
        (lambda _: embed({"a": b"x"}, target=WINDOWS_X86_64, align=1 << 14), "COFF allows 8192"),
    ],
)
def test_what_coff_cannot_say_is_refused_by_name(mistake, message):
    obj = writer()
    with pytest.raises(UsageError, match=message):
        mistake(obj)
        obj.to_bytes()


def test_an_empty_object_links():
    writer().write("empty.obj")
    wine.lld_link("/dll", "/noentry", "empty.obj")
    assert read("empty.obj").symbols[1:] == []


def test_a_section_follows_the_comdat_that_it_is_associated_with():
    obj = writer()
    obj.function(None, b"\xc3", comdat="table")
    obj.data("table", b"x", comdat=True)
    obj.write("a.obj")
    listing = wine.readobj("--symbols", "a.obj")
    pairs = re.findall(r"Section: \S+ \((\d+)\)[^}]*AssocSection: \S+ \((\d+)\)", listing)
    assert (len(pairs), all(int(own) > int(leader) for own, leader in pairs)) == (2, True)
    wine.lld_link("/dll", "/noentry", "/export:table,DATA", "a.obj", "a.obj")

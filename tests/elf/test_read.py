"""Real objects go through `read` and back with their meaning kept."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from objsmith import X86_64, ObjectFile, ObjectWriter, ObjsmithError, Ref, read
from objsmith.elf import constants as elf
from objsmith.elf.archive import read_archive
from objsmith.elf.notes import encode_note, encode_properties, parse_notes, parse_properties
from objsmith.elf.objectfile import NULL_SECTION, RelocationTable, Section
from objsmith.elf.read import read_elf
from support.fuzzing import load_target
from support.machines import X86
from support.objects import describe, link_with
from support.tools import need, run

meaning = load_target("objects").meaning

PROGRAM = r"""
#include <iostream>
#include <map>
#include <thread>
thread_local std::string greeting = "hello";
template <class T> T twice(T x) { static T calls; return calls++, x + x; }
int main() {
  std::thread([] { std::cout << greeting << ' ' << twice(1.25) << ' '; }).join();
  try { std::map<int, int>().at(1); } catch (const std::exception &e) { std::cout << e.what() << std::endl; }
}
"""
OUTPUT = "hello 2.5 map::at\n"


def rewritten_archive(machine, name, folder):
    """Pass every member through `read`, and have GNU ar pack the results."""
    data = Path(run(machine.tool("g++"), f"-print-file-name={name}").stdout.strip()).read_bytes()
    archive, paths = read_archive(data, name), []
    for number, (start, size) in enumerate(zip(archive.starts, archive.sizes, strict=True)):
        obj = read(data[start : start + size])
        paths.append(folder / f"{name}-{number}.o")
        paths[-1].write_bytes(obj.to_bytes())
        if number % 40 == 0:
            assert meaning(read(paths[-1]), len(obj.sections)) == meaning(obj, len(obj.sections))
    run(machine.tool("ar"), "rcs", folder / name, *paths)
    return len(paths)


def test_a_static_program_from_rewritten_libraries_is_the_same_program(machine, tmp_path):
    assert rewritten_archive(machine, "libc.a", tmp_path) > 1000
    assert rewritten_archive(machine, "libstdc++.a", tmp_path) > 100
    run(machine.tool("g++"), "-c", "-xc++", "-", "-o", tmp_path / "main.o", input=PROGRAM)
    read(tmp_path / "main.o").write(tmp_path / "again.o")
    command = [machine.tool("g++"), "-static", "-s", "-Wl,--build-id=none"]
    traced = run(*command, "-o", tmp_path / "ours", tmp_path / "again.o", f"-L{tmp_path}", "-Wl,-t").stdout
    assert {f"{tmp_path}/libc.a", f"{tmp_path}/libstdc++.a"} <= set(traced.split())
    assert machine.run(tmp_path / "ours").stdout == OUTPUT
    run(*command, "-o", tmp_path / "theirs", tmp_path / "main.o")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


SOURCE = """
int puts(const char *); int shared; __thread int mine = 3; __attribute__((weak)) int maybe(void);
static int helper(int x) { return x + mine; }
int (*pointer)(int) = helper;
int main(void) { puts("text"); return maybe ? 1 : pointer(shared); }
"""


@pytest.mark.parametrize(
    "command",
    [
        "gcc -fcommon -g -gz",
        "gcc -O2 -ffunction-sections -fpatchable-function-entry=2 -g3",
        "clang -O2 -g -faddrsig -ffunction-sections -fstack-size-section",
    ],
)
def test_views_and_the_rewritten_file_agree_with_pyelftools(command, tmp_path):
    compiler, *options = command.split()
    run(need(compiler, compiler), *options, "-c", "-xc", "-", "-o", tmp_path / "a.o", input=SOURCE)
    obj, theirs = read(str(tmp_path / "a.o")), describe((tmp_path / "a.o").read_bytes())
    assert [section.name for section in obj.sections] == theirs["sections"]
    special = {None: "SHN_UNDEF", "*ABS*": "SHN_ABS", "*COM*": "SHN_COMMON"}
    assert [
        [
            *("" if one.type == "section" else one.name, f"STB_{one.binding.upper()}", f"STT_{one.type.upper()}"),
            *(f"STV_{one.visibility.upper()}", special.get(one.section, one.section), one.value, one.size),
        ]
        for one in obj.symbols
    ] == theirs["symbols"]
    relocations = {}
    for one in obj.relocations:
        relocations.setdefault(f".rela{one.section}", []).append(list(one[1:5]))
    assert relocations == theirs["relocations"]
    ours = describe(obj.to_bytes())
    assert ours.pop("sections")[: len(obj.sections)] == theirs.pop("sections")
    assert ours == theirs
    obj.write(tmp_path / "b.o")
    assert X86.run(link_with(X86, "lld", tmp_path / "b", tmp_path / "b.o"), status=3).stdout == "text\n"


def test_a_library_gives_its_dynamic_symbols_and_relocations(machine):
    path = run(machine.tool("gcc"), "-print-file-name=libm.so.6").stdout.strip()
    library = read_elf(Path(path).read_bytes(), path)
    listing = run(machine.tool("readelf"), "-rW", path).stdout
    rows = [line.split() for line in listing.splitlines() if " R_" in line]
    assert [(one.offset, one.symbol) for one in library.relocations] == [
        (int(row[0], 16), row[-3].partition("@")[0] if len(row) > 4 else "") for row in rows
    ]
    assert "cos" in {symbol.name for symbol in library.dynamic_symbols}
    for call in (library.to_bytes, lambda: read(path)):
        with pytest.raises(ObjsmithError, match=r"libm\.so\.6: .*library"):
            call()


def test_changed_columns_are_what_is_written():
    writer = ObjectWriter(X86_64)
    writer.data("d", bytes(8), refs=[(0, Ref.POINTER, "x")])
    writer.function("f", bytes(8))
    obj = read(bytearray(writer.to_bytes()))
    text, data = obj.symbol("f").section_index, obj.symbol("d").section_index
    rows = [[data, 0, 1, 1, 5], [text, 4, 2, 2, -4], [text, 0, 4, 3, 0]]
    changed = read(obj.replace(relocation_table=RelocationTable(*np.array(rows).T)).to_bytes())
    assert describe(changed.to_bytes())["relocations"] == {
        ".rela.data": [[0, 1, "f", 5]],
        ".rela.text": [[4, 2, "d", -4], [0, 4, "x", 0]],
    }
    for find in (obj.symbol, obj.section):
        with pytest.raises(ObjsmithError, match=r"there is no .* 'missing'"):
            find("missing")


def test_a_streamed_section_is_never_whole_in_memory(tmp_path):
    class Pattern:
        def chunks(self):
            return (bytes([number]) * 100_001 for number in range(200))

    section = Section(".rodata", elf.SHT_PROGBITS, elf.SHF_ALLOC, size=200 * 100_001, stream=Pattern())
    obj = ObjectFile(X86_64.machine, [NULL_SECTION, section], adds_stack_note=True)
    obj.write(tmp_path / "a.o")
    tracemalloc.start()
    obj.write(tmp_path / "a.o")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert read(tmp_path / "a.o").section(".rodata").data == b"".join(Pattern().chunks())


def test_notes_agree_with_gcc(tmp_path):
    run(
        X86.tool("gcc"),
        "-fcf-protection",
        "-Wa,-mx86-used-note=yes",
        "-c",
        "-xc",
        "-",
        "-o",
        tmp_path / "a.o",
        input=SOURCE,
    )
    section = bytes(read(tmp_path / "a.o").section(".note.gnu.property").data)
    properties = parse_properties(section, "a.o")
    assert properties[0xC0000002] == 3
    assert len(properties) == 3
    assert section.startswith(encode_properties({0xC0000002: 3}))
    assert encode_properties({}) == b""
    notes = encode_note(b"Toy", 7, b"abcde") + encode_note(b"Other", 1, b"")
    assert [note[:3] for note in parse_notes(notes, "a.o")] == [(b"Toy", 7, b"abcde"), (b"Other", 1, b"")]
    with pytest.raises(ObjsmithError, match=r"a\.o\+0x10: truncated"):
        parse_properties(section[:20], "a.o")

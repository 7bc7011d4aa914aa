"""`objsmith dump` on COFF and PE files, judged by llvm-readobj and GNU objdump."""

import json
import re
from pathlib import Path

import pytest

from objsmith import WINDOWS_X86_64, ObjectWriter, Ref, link, read
from objsmith.cli.main import main
from support import wine
from support.tools import need_module, run

SOURCE = """
int puts(const char *);
__declspec(dllexport) int counter = 1, *pointer = &counter;
__attribute__((weak)) int hook(void) { return 2; }
__declspec(dllexport) int leaf(int step) { return counter += step; }
int main(int count) { puts("hello"); return hook() + count; }
"""


@pytest.fixture
def dump(tmp_path, monkeypatch, capsys):
    """Run the command, and return what it wrote: with --json, the first file's facts."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(["dump", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        assert bool(err) == bool(status)
        return (out, err) if status else json.loads(out)["files"][0] if "--json" in arguments else out

    return call


def greeting():
    obj = ObjectWriter(WINDOWS_X86_64, source="hello.toy")
    code = bytes.fromhex("4883ec28 488d0d00000000 e800000000 4883c428 c3")
    obj.function("greet", code, refs=[(7, Ref.ADDRESS, "text"), (12, Ref.CALL, "puts")], lines=[(0, 1), (4, 2)])
    obj.rodata("text", b"hello\0")
    return obj


def test_an_objects_tables_are_llvms(dump):
    wine.save("a.obj", wine.compile_c(SOURCE, "-ffunction-sections"))
    facts = dump("a.obj", "--json")
    sections = re.findall(r"Name: (\S+) .*?RawDataSize: (\d+)", wine.readobj("--sections", "a.obj"), re.DOTALL)
    assert [(one["name"], str(one["size"])) for one in facts["sections"]] == sections
    relocations = re.findall(r"(0x\w+) (IMAGE_REL_\w+) (\S+) \((\d+)\)", wine.readobj("--relocations", "a.obj"))
    entries = [entry for table in facts["relocations"] for entry in table["entries"]]
    assert [(one["offset"], one["type"], one["symbol"]) for one in entries] == [
        (int(at, 0), *rest) for at, *rest, _ in relocations
    ]
    symbols = {one["index"]: one for one in facts["symbols"][0]["entries"]}
    assert all(symbols[int(index)]["name"] == name for _, _, name, index in relocations)
    assert {one["name"]: one["binding"] for one in symbols.values()}.items() >= {
        "hook": "WEAK",
        "main": "GLOBAL",
    }.items()
    (group,) = [one for one in facts["groups"] if one["signature"] == "main"]
    assert [facts["sections"][index - 1]["name"] for index in group["sections"]] == [".text", ".xdata", ".pdata"]
    assert sorted(facts["directives"]) == ["/EXPORT:counter,DATA", "/EXPORT:leaf", "/EXPORT:pointer,DATA"]


def test_a_quoted_directive_is_shown_whole(dump):
    wine.save("a.obj", wine.compile_c('#pragma comment(lib, "my tools.lib")\nint x;'))
    assert dump("a.obj", "--json")["directives"] == ['/DEFAULTLIB:"my tools.lib"']


def test_a_long_source_name_from_gnu_as_is_read_from_the_string_table(dump):
    name = "a_source_file_with_a_long_name.c"
    Path("a.s").write_text(f'.file "{name}"\nret\n')
    run(wine.mingw("as"), "a.s", "-o", "a.obj")
    assert name in [one["name"] for one in dump("a.obj", "--json")["symbols"][0]["entries"]]
    assert [one.name for one in read("a.obj").symbols if one.type == "file"] == [name]


@pytest.mark.parametrize("linker", ["objsmith", "MinGW"])
def test_an_images_tables_and_code_are_binutils(dump, linker):
    need_module("capstone")
    if linker == "MinGW":
        run(wine.mingw("gcc"), "-O1", wine.save("a.c", SOURCE), "-o", "a.exe")
    else:
        link([wine.compile_c(SOURCE)], "a.exe")
    facts = dump("a.exe", "--json")
    assert (facts["header"]["type"], facts["header"]["subsystem"]) == ("EXEC", "console")
    assert [one["name"] for one in facts["imports"]] == re.findall(
        r"Symbol: (\S+)", wine.readobj("--coff-imports", "a.exe")
    )
    exports = re.findall(r"Name: (\S+)\s+RVA: (\w+)", wine.readobj("--coff-exports", "a.exe"))
    assert [(one["name"], one["address"]) for one in facts["exports"]] == [(name, int(at, 0)) for name, at in exports]
    assert [one["type"] for one in facts["exports"]] == ["DATA", "CODE", "DATA"]
    rebased = re.findall(r"DIR64\s+Address: (\w+)", wine.readobj("--coff-basereloc", "a.exe"))
    assert [one["offset"] for one in facts["relocations"][0]["entries"]] == [int(at, 0) for at in rebased]
    base = facts["header"]["image_base"]
    starts = re.findall(r"StartAddress: .*\((0x\w+)\)", wine.readobj("--unwind", "a.exe"))
    assert [one["start"] + base for one in facts["unwind"]] == [int(at, 0) for at in starts]

    calls = re.findall(r"^ +(\w+):.*\tcall ", run(wine.mingw("objdump"), "-d", "a.exe").stdout, re.MULTILINE)
    code = [one for function in dump("a.exe", "--code", "--json")["code"] for one in function["instructions"]]
    ours = [one["address"] + base for one in code if one["text"].startswith("call ")]
    assert ours[: len(calls)] == [int(at, 16) for at in calls]  # MinGW's .text ends with tables, which are no code
    assert "puts" in {one["target"] for one in code}


def test_one_function_of_an_object_and_of_a_dll(dump):
    need_module("capstone")
    greeting().write("a.obj")
    assert dump("a.obj", "-f", "greet", "--code").splitlines()[2:] == [
        "Code of greet (.text+0x0, 21 bytes)",
        "  hello.toy:1",
        "                        ; CFA=rsp+8 rip=[cfa-8]",
        "     0  4883ec28        sub rsp, 0x28",
        "  hello.toy:2",
        "                        ; CFA=rsp+48 rip=[cfa-8]",
        "     4  488d0d00000000  lea rcx, [rip]",
        "                          7: IMAGE_REL_AMD64_REL32 text-0x4",
        "     b  e800000000      call 0x10",
        "                          c: IMAGE_REL_AMD64_REL32 puts-0x4",
        "    10  4883c428        add rsp, 0x28",
        "                        ; CFA=rsp+8 rip=[cfa-8]",
        "    14  c3              ret",
    ]
    link(["a.obj"], "a.dll", kind="shared")
    for name in ("greet", "0x1004"):
        text = dump("a.dll", "-f", name, "--code", "--unwind", "--exports")
        assert re.search(r"call 0x\w+  <puts>", text)
        assert "Unwind rules of greet (0x1000, 21 bytes)" in text
        assert " text" not in text
    assert "did you mean greet?" in dump("a.dll", "-f", "gree", status=1)[1]


def test_an_import_library_and_sizes(dump):
    link([greeting()], "a.dll", kind="shared", import_library="a.lib")
    assert re.findall(r"a\.dll  (\w+)", dump("a.lib", "--imports")) == ["greet", "text"]
    assert dump("a.dll", "--segments") == "a.dll: its format has no segments part\n"
    greeting().write("a.obj")
    for name in ("a.dll", "a.obj"):
        assert f"({Path(name).stat().st_size:,} in all)" in dump(name, "--sizes")
    assert re.search(r" 21  \.text +greet", dump("a.obj", "--sizes"))


def test_mingws_import_library(dump):
    run(wine.mingw("dlltool"), "-d", wine.save("a.def", "LIBRARY a.dll\nEXPORTS\none\ntwo\n"), "-l", "liba.a")
    assert sorted(re.findall(r"name\n +(\w+)\n", dump("liba.a", "--imports"))) == ["one", "two"]


def test_a_damaged_table_hides_no_other_part(dump):
    data = bytearray(link([greeting()], kind="shared", soname="a.dll").to_bytes())
    imports = data.index(b"PE\0\0") + 24 + 112 + 8
    data[imports : imports + 4] = b"\0\0\0\x70"
    out, err = dump(wine.save("a.dll", bytes(data)), status=1)
    assert "a.dll: the import directory is at 0x70000000, which is in no section" in err
    assert "Exports" in out
    assert "Unwind rules of greet" in out
    assert "the file ends inside" in dump(wine.save("b.dll", bytes(data[:200])), status=1)[1]
    assert "past the file's end" in dump(wine.save("c.obj", greeting().to_bytes()[:200]), status=1)[1]

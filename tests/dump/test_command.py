import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from objsmith import AARCH64, X86_64, Line, ObjectWriter, Ref, cfi, link
from objsmith.cli.main import main
from objsmith.dump import code
from objsmith.elf.archive import Member, encode_archive
from objsmith.elf.view import File
from support import wine
from support.fuzzing import check_mutations
from support.machines import X86
from support.tools import ROOT, SCRIPTS, need, need_module, run

COMMAND = [SCRIPTS / "objsmith", "dump"]


def hello():
    obj = ObjectWriter(X86_64, source="hello.toy")
    obj.function("_Z5otheri", b"\xc3", unwind=[], lines=[(0, 9)])
    obj.function(
        "main",
        bytes.fromhex("55 488d3d00000000 e800000000 31c0 5d c3"),
        refs=[(4, Ref.ADDRESS, "greeting"), (9, Ref.CALL, "puts")],
        unwind=[(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbp", -16)), (16, cfi.def_cfa_offset(8))],
        lines=[(0, 1), (1, 2, 3), (13, 3)],
    )
    obj.rodata("greeting", b"hello\0", binding="local")
    obj.zeros("buffer", 4096)
    return obj


@pytest.fixture
def dump(tmp_path, monkeypatch, capsys):
    """Run the command beside hello.o, and return what it wrote."""
    monkeypatch.chdir(tmp_path)
    hello().write("hello.o")

    def call(*arguments, status=0):
        assert main(["dump", *arguments]) == status
        out, err = capsys.readouterr()
        assert bool(err) == bool(status)
        return (out, err) if status else out

    return call


def test_one_function(dump):
    tables = dump("hello.o", "--function", "main").split("\n\n")
    assert re.fullmatch(r"Symbols in .symtab\n.*\n.* 10 +17  FUNC  GLOBAL +DEFAULT +.text +main", tables[1])
    assert tables[2:] == [
        "Relocations in .rela.text\n"
        "  offset  type            target\n"
        "      14  R_X86_64_PC32   greeting-0x4\n"
        "      19  R_X86_64_PLT32  puts-0x4",
        "Unwind rules of main (.text+0x10, 17 bytes)\n"
        "  address  CFA     rip      rbp\n"
        "       10  rsp+8   [cfa-8]  -\n"
        "       11  rsp+16  [cfa-8]  [cfa-16]\n"
        "       20  rsp+8   [cfa-8]  [cfa-16]",
        "Source lines\n"
        "  section  address  source         marks\n"
        "  .text         10  hello.toy:1    statement\n"
        "  .text         11  hello.toy:2:3  statement\n"
        "  .text         1d  hello.toy:3    statement\n"
        "  .text         21  (end)\n",
    ]


def test_a_function_is_found_by_address_and_by_its_source_name(dump):
    assert dump("hello.o", "-f", "0x1a") == dump("hello.o", "-f", "main")
    assert dump("hello.o", "-f", "main@@V1") == dump("hello.o", "-f", "main")
    assert "Unwind rules of other(int) " in dump("hello.o", "-C", "-f", "other(int)")
    assert "did you mean main?" in dump("hello.o", "-f", "mian", status=1)[1]
    assert "no function 'buffer'" in dump("hello.o", "-f", "buffer", status=1)[1]


def test_a_label_with_no_size_reaches_to_the_next(dump):
    run(X86.tool("as"), "-o", "a.o", input="first: call x\ncall y\nsecond: call z\n")
    (file,) = json.loads(dump("a.o", "-f", "first", "--json"))["files"]
    assert [entry["symbol"] for entry in file["relocations"][0]["entries"]] == ["x", "y"]


def test_code_is_interleaved_with_all_else(dump):
    need_module("capstone")
    Path("hello.toy").write_bytes(b'\xef\xbb\xbffn main()\r\n  say "\x1b[2J"\r\n')
    assert dump("hello.o", "-f", "main", "--code").splitlines()[2:] == [
        "Code of main (.text+0x10, 17 bytes)",
        "  hello.toy:1  fn main()",
        "                        ; CFA=rsp+8 rip=[cfa-8]",
        "    10  55              push rbp",
        '  hello.toy:2:3  say "\\x1b[2J"',
        "                        ; CFA=rsp+16 rip=[cfa-8] rbp=[cfa-16]",
        "    11  488d3d00000000  lea rdi, [rip]",
        "                          14: R_X86_64_PC32 greeting-0x4",
        "    18  e800000000      call 0x1d",
        "                          19: R_X86_64_PLT32 puts-0x4",
        "  hello.toy:3",
        "    1d  31c0            xor eax, eax",
        "    1f  5d              pop rbp",
        "                        ; CFA=rsp+8 rip=[cfa-8] rbp=[cfa-16]",
        "    20  c3              ret",
    ]


def test_code_of_a_program_agrees_with_objdump(dump, machine):
    need_module("capstone")
    Path("a.c").write_text("int leaf(int n) { return n + 1; }\nint main(int n) {\n  return leaf(n);\n}\n")
    run(machine.tool("gcc"), "-g", "a.c", "-o", "a")
    (function,) = json.loads(dump("a", "-f", "main", "--code", "--json"))["files"][0]["code"]
    listing = run(machine.tool("objdump"), "--disassemble=main", "--no-show-raw-insn", "a").stdout
    instructions = function["instructions"]
    assert [f"{i['address']:x}" for i in instructions] == re.findall(r"^ +(\w+):\t", listing, re.M)
    assert [i["target"] for i in instructions if i["target"]] == ["leaf"]
    assert "return leaf(n);" in [line["text"] for i in instructions for line in i["lines"]]
    assert instructions[0]["rules"]["cfa"] == {"x86_64": "rsp+8", "aarch64": "sp+0"}[machine.name]


def test_code_says_how_to_get_capstone(dump, monkeypatch):
    monkeypatch.setitem(sys.modules, "capstone", None)
    assert "pip install 'objsmith[disassemble]'" in dump("hello.o", "--code", status=1)[1]
    assert "Unwind rules" in dump("hello.o")


def test_sizes_account_for_every_byte(dump):
    sizes = json.loads(dump("hello.o", "--sizes", "--json", "--top", "2"))["sizes"]
    assert sizes["total"] == sum(row["file_size"] for row in sizes["sections"]) == os.path.getsize("hello.o")
    assert {"name": ".bss", "file_size": 0, "memory_size": 4096} in sizes["sections"]
    assert [(row["name"], row["size"]) for row in sizes["symbols"]] == [("buffer", 4096), ("main", 17)]
    assert sizes["other_symbols"] == {"count": 2, "size": 7}
    assert re.search(r"\n  #{30} +99.4% +4096 +.bss +buffer\n", dump("hello.o", "--sizes"))


@wine.linux_only("no file name has a control character")
def test_control_characters_and_stray_bytes_are_escaped(dump):
    need_module("capstone")
    obj = ObjectWriter(AARCH64, source="s.toy")
    name = "f\x1b[2J\n\udcff\u202eé"
    obj.function(
        name,
        bytes(4),
        unwind=[],
        lines=[Line(0, 1, file="\x1b.toy")],
        section=obj.section(".t\a", "ax"),
        comdat=True,
    )
    obj.data("d", bytes(8), refs=[(0, Ref.POINTER, name)])
    obj.write("a\t.o")
    for options in ([], ["--lines"], ["--sizes"], ["--code"], ["-f", name]):
        assert dump("a\t.o", *options).replace("\n", "").isprintable()
    escaped = r"f\x1b[2J\n\xff\u202eé"
    assert f"Unwind rules of {escaped} " in dump("a\t.o")
    assert json.loads(dump("a\t.o", "--json"))["files"][0]["unwind"][0]["function"] == escaped
    ascii_only = run(*COMMAND, "a\t.o", env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout
    assert escaped.replace("é", r"\xe9") in ascii_only


def on_a_terminal(*arguments, **environment):
    leader, follower = pytest.importorskip("pty").openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "PYTHONIOENCODING": "utf-8", **environment}
    subprocess.run([*COMMAND, *arguments], stdout=follower, env=environment, check=True, timeout=60)
    output = os.read(leader, 1 << 16).decode()
    os.close(leader), os.close(follower)
    return output


def test_colour_is_for_terminals(dump):
    assert "\x1b[1mUnwind rules of main" in on_a_terminal("hello.o", "--unwind")
    assert "\x1b" not in on_a_terminal("hello.o", "--unwind", NO_COLOR="1")
    assert "█" in on_a_terminal("hello.o", "--sizes")
    coloured = dump("hello.o", "--color", "always")
    plain = dump("hello.o")
    assert "\x1b" in coloured
    assert re.sub(" +$", "", re.sub(r"\x1b\[\d+m", "", coloured), flags=re.M) == plain


def test_a_closed_pipe_ends_it_quietly():
    library = run(X86.tool("gcc"), "-print-file-name=libgcc.a").stdout.strip()
    with subprocess.Popen([*COMMAND, library], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@wine.linux_only("there is no /dev/full")
def test_a_full_disk_is_an_error(dump):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "hello.o"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.stderr == "objsmith: error: standard output: cannot write: No space left on device\n"
    assert done.returncode == 1


def damaged(data, section, at, value):
    file = File.of(data, "")
    start = file.sections[file.named(section)[0]].offset + at
    return data[:start] + value + data[start + len(value) :]


def test_a_damaged_part_hides_no_other(dump):
    Path("bad.o").write_bytes(damaged(hello().to_bytes(), ".eh_frame", 0, b"\xf0\xff"))
    out, err = dump("bad.o", status=1)
    assert "Sections" in out and "R_X86_64_PLT32  puts" in out and "Unwind rules" not in out
    assert "bad.o:(.eh_frame)+0x0: a record of 0xfff0 bytes passes the table's end" in err
    document = json.loads(dump("bad.o", "--json", status=1)[0])
    assert document["files"][0]["unwind"] is None
    assert [error["where"] for error in document["errors"]] == ["bad.o:(.eh_frame)+0x0"]


def test_a_damaged_member_hides_no_other(dump):
    good = hello().to_bytes()
    contents = {
        "cut.o": good[:100],
        "bad.o": damaged(good, ".rela.text", 12, b"\xff"),
        "a.txt": b"hi",
        "good.o": good,
    }
    Path("lib.a").write_bytes(encode_archive([Member(*member) for member in contents.items()]))
    out, err = dump("lib.a", status=1)
    assert out.endswith(dump("hello.o").removeprefix("hello.o"))
    assert "lib.a(a.txt): skipped: not an ELF file" in out
    assert "lib.a(cut.o): the section headers start at" in err
    assert re.search(r"lib.a\(bad.o\): section \d+: a relocation names symbol 255", err)


def test_a_thin_archive_is_read_from_its_folder(dump):
    os.mkdir("lib")
    run(X86.tool("ar"), "rcT", "lib/thin.a", "hello.o")
    assert dump("lib/thin.a") == dump("hello.o").replace("hello.o", "lib/thin.a(../hello.o)")
    os.remove("hello.o")
    assert "hello.o: cannot read" in dump("lib/thin.a", status=1)[1]


def test_a_program_without_section_headers(dump):
    run(X86.tool("gcc"), "hello.o", "-o", "a")
    run(need("llvm-objcopy", "llvm"), "--strip-sections", "a")
    out = dump("a")
    assert re.search(r"NEEDED +libc.so.6\n.*Unwind rules of a function with no name \(0x\w+, 17 bytes\)", out, re.S)


def test_another_machine_is_shown_by_number(dump):
    data = hello().to_bytes()
    Path("other.o").write_bytes(data[:18] + struct.pack("<H", 243) + data[20:])
    out = dump("other.o")
    assert "0xf3 object" in out and "reg7+16" in out and re.search("0x4 +puts-0x4", out)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("absent.o", None, "cannot read: No such file"),
        (".", None, "name a file, not a folder"),
        ("empty.o", b"", "the file is empty"),
        ("a.c", b"int x;", "C source"),
        ("cut.o", b"\x7fELF\2\1\1", "cut off"),
    ],
)
def test_a_file_that_cannot_be_shown_is_named_and_the_next_is_shown(dump, name, contents, message):
    if contents is not None:
        Path(name).write_bytes(contents)
    out, err = dump(name, "hello.o", status=1)
    assert err.startswith(f"objsmith: error: {name}: ") and message in err
    assert out == dump("hello.o")


def test_a_file_with_nothing_to_show_says_so(dump):
    assert dump("hello.o", "--dynamic", "--segments") == "hello.o: no segments or dynamic\n"
    Path("empty.a").write_bytes(encode_archive([]))
    assert "the archive has no members" in dump("empty.a")


def test_a_rule_that_the_code_contradicts_is_marked(dump):
    need_module("capstone")
    obj = ObjectWriter(X86_64, check=False)
    rows = [(1, cfi.def_cfa_offset(16)), (1, cfi.offset("rbx", -16))]
    obj.function("right", bytes.fromhex("53 90 5b c3"), unwind=[*rows, (3, cfi.def_cfa_offset(8))])
    obj.function("stale", bytes.fromhex("53 90 5b c3"), unwind=rows)
    obj.write("a.o")
    complaint = "WRONG at 13: the code needs cfa = rsp+8"
    for options in ([], ["--unwind"], ["-f", "stale"]):
        marked = [line.split() for line in dump("a.o", *options).splitlines() if "WRONG" in line]
        assert marked == [["11", "rsp+16", "[cfa-8]", "[cfa-16]", *complaint.split()]]
    assert re.search(rf"; {re.escape(complaint)}\n +13  c3 +ret\n", dump("a.o", "--code"))
    assert "WRONG" not in dump("a.o", "--no-check") + dump("a.o", "-f", "right")
    (file,) = json.loads(dump("a.o", "--unwind", "--code", "--json"))["files"]
    wrong = {"address": 0x13, "register": "cfa", "given": "rsp+16", "needed": "rsp+8"}
    assert [record["wrong"] for record in file["unwind"]] == [None, wrong]
    assert [instruction["wrong"] for instruction in file["code"][1]["instructions"]] == [None, None, None, wrong]


def test_capstone_6_has_another_name_for_aarch64(dump, monkeypatch):
    capstone = need_module("capstone")
    number = capstone.CS_ARCH_ARM64 if hasattr(capstone, "CS_ARCH_ARM64") else capstone.CS_ARCH_AARCH64
    monkeypatch.delattr(capstone, "CS_ARCH_ARM64", raising=False)
    monkeypatch.setattr(capstone, "CS_ARCH_AARCH64", number, raising=False)
    code._disassembler.cache_clear()
    obj = ObjectWriter(AARCH64)
    obj.function("f", bytes.fromhex("c0035fd6"))
    obj.write("a.o")
    assert dump("a.o", "--code").endswith("c0035fd6  ret\n")


def test_the_manual_names_every_json_key(dump):
    need_module("capstone")
    Path("a.cc").write_text("inline int g() { return 1; }\nint main() { return g(); }\n")
    run(X86.tool("g++"), "-c", "a.cc")
    run(X86.tool("gcc"), "hello.o", "-o", "a")
    wine.save("b.obj", wine.c('EXPORT const char *text = "x"; int main(void) { return puts(text); }'))
    link(["b.obj"], "b.exe")
    keys = set()

    def note(pairs):
        keys.update(key for key, _ in pairs if not re.fullmatch(r"r\w\w?", key))

    for options in ([], ["--lines", "--code", "--sizes"]):
        json.loads(dump("a.o", "a", "b.obj", "b.exe", "--json", *options), object_pairs_hook=note)
    assert len(keys) > 50
    assert keys <= set(re.findall(r"`(\w+)`", (ROOT / "docs/dump.md").read_text()))


def test_mutations():
    need_module("capstone")
    check_mutations("dump", 500)

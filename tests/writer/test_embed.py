import os
import random
import tracemalloc
from pathlib import Path

import pytest

from objsmith import FileError, UsageError, embed, link, read
from objsmith.cli.main import main
from support.objects import LINKERS, link_with, lint
from support.programs import compiled

USER = r"""
#include "%s"
int main(void) {
    printf("%%zu %%d %%zu %%s", _2_l_go_png_size, (int)((size_t)_2_l_go_png_start %% 256), empty_size, note_txt_start);
    FILE *copy = fopen("copy", "wb");
    fwrite(_2_l_go_png_start, 1, _2_l_go_png_end - _2_l_go_png_start, copy);
    return fclose(copy);
}"""


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_programs_see_the_files(machine, tmp_path):
    files = {"note.txt": b"text\r\n", "2 lögo.png": random.Random(1).randbytes(600_001), "empty": b""}
    for name, contents in files.items():
        Path(name).write_bytes(contents)
    assert main(["embed", *files, "-o", "data.o", "--header=data.h", "--align=256", "--target", machine.name]) == 0
    lint("data.o")
    Path("user.o").write_bytes(compiled(machine, USER % (tmp_path / "data.h"), language="c++"))
    link(["user.o", "data.o"], "ours", sysroot=machine.sysroot)
    for program in [
        tmp_path / "ours",
        *(link_with(machine, name, tmp_path / name, "user.o", "data.o") for name in LINKERS),
    ]:
        assert machine.run(program).stdout == "600001 0 0 text\n"
        assert Path("copy").read_bytes() == files["2 lögo.png"]
        os.remove("copy")


def test_names_and_bytes_of_the_callers_choice():
    Path("file").write_bytes(b"abc")
    obj = read(embed({"one": "file", "two": b"de"}, target="x86_64").to_bytes())
    assert bytes(obj.section(".rodata.one").data) == b"abc\0"
    assert obj.symbol("two_end").value == 2
    assert main(["embed", "file", "--name", "one", "-o", "one.o"]) == 0
    assert Path("one.o").read_bytes() == embed({"one": b"abc"}).to_bytes()


def test_unused_files_are_dropped(machine):
    data = embed({"used": b"kept text", "unused": b"lost text"}, target=machine.target)
    user = compiled(machine, "extern char used_start[]; int main(void) { puts(used_start); }")
    image = link([user, data], gc_sections=True, sysroot=machine.sysroot).to_bytes()
    assert b"kept text" in image and b"lost text" not in image


def test_a_large_file_is_never_in_memory():
    with open("large", "wb") as file:
        file.truncate(1 << 30)
    tracemalloc.start()
    obj = embed(["large"], os.devnull, target="x86_64")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert obj.symbol("large_start").section == ".lrodata.large"


@pytest.mark.parametrize("contents", [b"ab", b"abcd"])
def test_a_file_that_changes_is_refused(contents):
    Path("file").write_bytes(b"abc")
    obj = embed(["file"])
    Path("file").write_bytes(contents)
    with pytest.raises(FileError, match="no longer has the 3 bytes"):
        obj.write("data.o")
    assert os.listdir() == ["file"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"files": "a.b"}, UsageError, "expected a list"),
        ({"files": []}, UsageError, "no files"),
        ({"files": [b"data"]}, UsageError, "has no name"),
        ({"files": ["a.b", "a-b"]}, UsageError, "a.b and a-b would both be named a_b"),
        ({"files": {"a b": b""}}, UsageError, "not a C name"),
        ({"files": {"a": 1}}, UsageError, "no data"),
        ({"files": ["absent"]}, FileError, "absent: cannot read"),
        ({"files": ["."]}, FileError, "cannot embed a folder"),
        ({"align": 3}, UsageError, "not a power of two"),
        ({"target": "mips"}, UsageError, "no target"),
        ({"output": "./a.b"}, UsageError, "both an input and the output"),
        ({"header": "data.o"}, UsageError, "both the object and the header"),
        ({"output": "absent/data.o"}, FileError, "cannot write"),
    ],
)
def test_mistakes_leave_nothing_behind(options, error, message):
    Path("a.b").write_bytes(b"x")
    with pytest.raises(error, match=message):
        embed(**{"files": ["a.b"], "output": "data.o", "header": "data.h", **options})
    assert os.listdir() == ["a.b"]

"""Where the command sends each report, and when it writes. A stand-in takes the linker's place."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from objsmith.cli.main import ld_main
from objsmith.errors import Diagnostic
from support.tools import need, run

WARNING = "ld.objsmith: warning: a.o: careful\n"


class Linked:
    warnings = (Diagnostic("a.o", "careful"),)
    dependencies = ("a.o", "my #1 $lib.a")

    def __getattr__(self, report):
        return lambda *names: [" ".join([report, *names])]


def link_file(options, runner, on_success, on_failure):
    on_success(Linked())
    Path(options.output).write_text("image")
    return Linked()


@pytest.fixture
def ld(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "objsmith.linker.api", SimpleNamespace(link_file=link_file))

    def command(line, status=0):
        assert ld_main(line.split()) == status
        return tuple(capsys.readouterr())

    return command


def test_streams(ld):
    assert ld("a.o") == ("", WARNING)
    assert Path("a.out").read_text() == "image"
    assert ld("a.o -w -t -M --cref --why=f")[0] == "trace\nwhy f\nlink_map\ncross_references\n"
    assert ld("a.o -w --print-gc-sections -y f -y\x1b --stats") == (
        "",
        "removed_sections\nmentions f\nmentions \\x1b\npass_times\n",
    )
    assert ld("a.o --verbose")[0].endswith("linkers)\nattempts\n")


@pytest.mark.parametrize("option", ["-v", "-V", "--version", "--verbose"])
def test_version_satisfies_build_systems(ld, option):
    printed, errors = ld(option)
    assert "compatible with GNU linkers" in printed and not errors
    assert not re.search(r" [01]\.", printed)  # libtool's test for an ancient GNU ld
    assert not Path("a.out").exists()


def test_no_inputs(ld):
    assert "ld.objsmith: error: no input files" in ld("-pie", status=1)[1]
    assert ld("--sysroot=/r --print-sysroot") == ("/r\n", "")


@pytest.mark.parametrize(("given", "path"), [("m", "m"), ("d", "d/p.map"), ("%", "p.map"), ("%.txt", "p.txt")])
def test_map_file(ld, given, path):
    Path("d").mkdir()
    assert ld(f"a.o -o p -Map={given} --cref")[0] == ""
    assert Path(path).read_text() == "link_map\ncross_references\n"


def test_make_reads_the_dependency_file(ld):
    Path("r").write_text("a.o --dependency-file=deps")
    ld("@r")
    Path("Makefile").write_text("include deps\na.out:\n\t@echo '$^'\n")
    assert run(need("make", "make"), "-s").stdout == "r a.o my #1 $lib.a\n"


def test_no_input_is_overwritten_and_a_failure_writes_no_output(ld):
    Path("a.o").write_text("object")
    Path("v.map").write_text("{ f; };")
    for line in ("-Map a.o", "--dependency-file=a.o", "--version-script v.map -o v.map"):
        assert "both an input and the output" in ld(f"a.o {line}", status=1)[1]
    assert "cannot write" in ld("a.o -Map absent/m", status=1)[1]
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.o": "object", "v.map": "{ f; };"}

"""What the linker can tell about a link."""

import re
from pathlib import Path

import pytest

LINE = "start.o liba.a --gc-sections"


@pytest.fixture
def small(x86):
    x86.start("call middle")
    source = "int leaf(void); int middle(void) { return leaf(); } int dead(void) { return 0; }"
    x86.compile("middle.c", source, "-ffunction-sections")
    x86.compile("leaf.c", "int common; int leaf(void) { return common; }", "-fcommon")
    x86.compile("idle.c", "int idle;")
    x86.tool("ar rc liba.a leaf.o middle.o idle.o")
    return x86


def test_map(small):
    out = small.ld(f"{LINE} -Map=map")
    text = Path("map").read_text()
    assert re.search(rf" {out.sections['.text'].address:x} +{out.sections['.text'].size:x} .* \.text\n", text)
    assert "liba.a(middle.o):(.text.middle)" in text and "dead" not in text
    for name in ("_start", "middle", "leaf", "common"):
        assert re.search(rf" {out.symbols[name].value:x} +{name}\n", text), name
    assert small.ld(f"{LINE} -M").stdout == text


def test_trace(small):
    assert small.ld(f"{LINE} --trace").stdout.split() == ["start.o", "liba.a(middle.o)", "liba.a(leaf.o)"]
    status, _, stderr = small.attempt(f"{LINE} -y leaf -y absent", "out")
    assert status == 0 and sorted(stderr.splitlines()) == [
        "liba.a(leaf.o): definition of leaf",
        "liba.a(middle.o): reference to leaf",
    ]
    assert "liba.a" in small.ld("start.o -L. -la --verbose").stdout


def test_traces_are_printed_when_the_link_fails(small):
    """That is when they are wanted."""
    status, stdout, stderr = small.attempt("start.o middle.o middle.o --trace -y middle", "out")
    assert status == 1 and "start.o: reference to middle" in stdout + stderr and "middle.o\n" in stdout


def test_why(small):
    printed = small.ld(f"{LINE} --why leaf.o").stdout
    assert re.search(r"leaf\.o\) defines leaf, needed by .*middle\.o\)\n.*needed by start\.o", printed)
    assert re.search(r"kept by middle.*\n.*start\.o", small.ld(f"{LINE} --why leaf").stdout)
    assert "removes" in small.ld(f"{LINE} --why dead").stdout
    assert "not linked" in small.ld(f"{LINE} --why idle.o").stdout


def test_cross_references(small):
    printed = small.ld(f"{LINE} --cref").stdout
    assert re.search(r"\nleaf +liba.a\(leaf.o\)\n +liba.a\(middle.o\)\n", printed) and "idle" not in printed


def test_times(small):
    status, stdout, stderr = small.attempt(f"{LINE} --time-passes", "out")
    assert status == 0 and re.search(r"resolve.*\d|\d.*resolve", stdout + stderr)


def test_dependency_file(small):
    Path("script").write_text("INPUT(liba.a)")
    Path("versions").write_text("{ local: *; };")
    small.ld("start.o script --version-script versions --dependency-file=deps")
    rule = Path("deps").read_text().replace("\\\n", " ").splitlines()[0].split()
    assert rule[0] == "out:" and set(rule[1:]) == {"start.o", "script", "liba.a", "versions"}


def test_reports_on_a_partial_link(small):
    printed = small.ld("-r start.o liba.a --trace --cref --why leaf -Map=map").stdout
    assert "liba.a(leaf.o)" in printed and ".text.middle" in Path("map").read_text()

"""Mistakes, reports, sessions and the command."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from objsmith import WINDOWS_X86_64, FileError, LinkError, ObjectWriter, Session, UsageError, archive, link
from objsmith.cli.main import main
from support.machines import ARM, X86
from support.programs import calling, compiled, constant, hello


@pytest.mark.parametrize("options", [{}, {"kind": "shared"}, {"static": True}], ids=str)
def test_undefined_names_are_refused_and_the_old_output_stays(machine, build, options):
    Path("program").write_text("old")
    with pytest.raises(LinkError, match=r"undefined symbol: nowhere\n  referenced by <input 1>"):
        build([calling(machine, "main", "nowhere")], **options)
    assert Path("program").read_text() == "old"


def test_a_library_may_leave_names_to_its_program(machine, build):
    build([calling(machine, "relay", "callback")], "librelay.so", kind="shared", allow_undefined=True)
    build([calling(machine, "main", "relay"), constant(machine, "callback", 8), "librelay.so"]).run(status=8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [constant(X86, "other", 0)], r'(?s)undefined symbol: main.*kind="shared"'),
        (lambda: [compiled(X86, "int main() { throw 1; }", language="c++")], r'libraries=\["stdc\+\+"\]'),
        (lambda: [hello(X86), constant(ARM, "f", 0)], "<input 2>: .*aarch64"),
        (lambda: [hello(X86), hello(X86)], r"(?s)duplicate symbol: main.*<hello.toy>.*<hello.toy, input 2>"),
        (lambda: [compiled(X86, "int main(void) { return 0; }", "-Wa,--execstack")], "executable_stack=True"),
    ],
)
def test_errors_give_a_way_out(make, message):
    with pytest.raises(LinkError, match=message):
        link(make())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "a.o"}, "inputs: expected a list"),
        ({"inputs": ObjectWriter(X86.target)}, "inputs: expected a list"),
        ({"inputs": []}, "no input files"),
        ({"inputs": [3]}, "input 1: a value of type int is no file"),
        ({"libraries": "m"}, "libraries: expected a list"),
        ({"libraries": [""]}, "no name or path"),
        ({"output": 4}, "output: 4 is no name"),
        ({"kind": "static"}, "no kind of output"),
        ({"kind": "shared", "static": True}, "only a program"),
        ({"static": True, "pie": True}, "fixed address"),
        ({"allow_undefined": True}, "only a shared library"),
        ({"sysroot": "absent"}, "absent: the sysroot is not a folder"),
        ({"libc": "bionic"}, "no C library"),
        ({"target": "riscv"}, "no target"),
        ({"subsystem": "console"}, "subsystem: it is for Windows only"),
        ({"target": "win64", "glibc": "2.17"}, "glibc: it is for Linux only"),
        ({"target": "win64", "subsystem": "gui"}, "no subsystem"),
        ({"target": "win64", "stack_size": -1}, "no size for a stack"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        link(**{"inputs": [hello(X86)], **options})


def test_bad_files():
    with pytest.raises(FileError, match=r"absent\.o: cannot read"):
        link(["absent.o"])
    with pytest.raises(UsageError, match="in memory has no soname"):
        link([hello(X86), link([constant(X86, "f", 1)], kind="shared")])
    hello(X86).write("a.o")
    with pytest.raises(UsageError, match="both an input and the output"):
        link(["a.o"], "a.o")
    with pytest.raises(FileError, match="cannot write"):
        link(["a.o"], "absent/program")


def test_relinks_equal_cold_links(machine):
    session, choose = Session(), random.Random(5).choice
    fixed = compiled(machine, "int n; int *const at(void) { return &n; }", "-fno-pic -mcmodel=large")
    failures = 0
    for _ in range(25):
        constant(machine, choose(["value"] * 5 + ["other"]), choose(range(3))).write("value.o")
        inputs = [calling(machine, "main", "value"), "value.o", *choose([[], [hello(machine, name="f")], [fixed]])]
        options = {"sysroot": machine.sysroot, **choose([{}, {}, {"libraries": ["m"]}, {"gc_sections": True}])}
        try:
            expected = link(inputs, **options).to_bytes()
        except LinkError as error:
            failures += 1
            with pytest.raises(LinkError, match=re.escape(str(error))):
                session.link(inputs, **options)
        else:
            assert session.link(inputs, **options).to_bytes() == expected
    assert 0 < failures < 15


def test_threads_share_a_session():
    session, objects = Session(), [constant(X86, "main", value).to_bytes() for value in range(24)]
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda obj: session.link([obj]).to_bytes(), objects))
    assert images == [link([obj]).to_bytes() for obj in objects]


def test_command_and_its_reports(machine, capsys):
    calling(machine, "main", "middle").write("main.o")
    archive({"middle.o": calling(machine, "middle", "leaf"), "leaf.o": constant(machine, "leaf", 6)}, "libchain.a")
    words = ["link", "-L.", "main.o", "-lchain", "-o", "program", "--why", "leaf", "--map", "--time-passes"]
    assert main(words + [f"--sysroot={machine.sysroot}"] * (not machine.is_host)) == 0
    machine.run("./program", status=6)
    shown, times = capsys.readouterr()
    assert re.search(r"(?s)leaf\.o.*middle\.o.*main\.o.*\.text", shown)
    assert re.search(r"ms +all passes", times)
    assert main(["link", "main.o", "-o", "broken"]) == 1
    assert capsys.readouterr().err.startswith("objsmith: error: undefined symbol: middle")
    assert not os.path.exists("broken")


def test_the_command_names_a_windows_output_as_windows_does():
    obj = ObjectWriter(WINDOWS_X86_64)
    obj.function("main", bytes.fromhex("31c0 c3"))
    archive([obj], "main.lib")
    obj.write("main.obj")
    assert main(["link", "main.lib"]) == main(["link", "main.obj", "--shared"]) == 0
    assert Path("a.exe").read_bytes()[:2] == Path("a.dll").read_bytes()[:2] == b"MZ"

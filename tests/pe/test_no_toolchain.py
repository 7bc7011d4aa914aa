"""Whole jobs that need nothing but objsmith, so they also run under Windows' Python."""

import ctypes
import os
from pathlib import Path

import pytest

from objsmith import WINDOWS_X86_64, Code, LinkError, ObjectWriter, Ref, archive, embed, link
from support import wine
from support.tools import SCRIPTS, run

ENTER, LEAVE = "4883ec28", "4883c428 c3"  # sub $40, %rsp; and add $40, %rsp; ret


def function(name, *instructions, obj=None):
    obj, code = obj or ObjectWriter(WINDOWS_X86_64), Code(WINDOWS_X86_64)
    for instruction in instructions:
        code.emit(*instruction) if isinstance(instruction, tuple) else code.emit(instruction)
    obj.function(name, code)
    return obj


def call(name):
    return "e800000000", Ref.CALL, name


def to_rcx(name, kind=Ref.ADDRESS):
    return "488d0d00000000" if kind is Ref.ADDRESS else "488b0d00000000", kind, name


def test_a_program_from_writers_an_archive_and_an_embedded_file(output_of):
    greeter = function("greet", ENTER, to_rcx("motto_start"), call("puts"), "90", LEAVE)
    greeter.constructor("greet")
    greeter.destructor("greet")
    archive({"größe.obj": greeter, "idle.obj": function("idle", ENTER, call("nowhere"), "90", LEAVE)}, "é.lib")
    main = function("main", ENTER, call("greet"), "b803000000", LEAVE)
    motto = embed({"motto": b"no toolchain"}, target=WINDOWS_X86_64)
    assert output_of([main, "é.lib", motto], status=3) == "no toolchain\n" * 3


def test_a_program_uses_the_functions_and_variables_of_a_dll(output_of):
    library = function("shout", ENTER, call("puts"), "90", LEAVE)
    library.data("word", b"first\0second\0")
    library.data("private", b"\1", visibility="hidden")
    link([library], "words.dll", kind="shared")
    main = ObjectWriter(WINDOWS_X86_64)
    main.data("later", bytes(8), refs=[(0, Ref.POINTER, "word", 6)])
    load_later = "488b0d00000000", Ref.ADDRESS, "later"
    function("main", ENTER, to_rcx("word", Ref.GOT), call("shout"), load_later, call("shout"), "31c0", LEAVE, obj=main)
    assert output_of([main], libraries=["words"], library_paths=["."]) == "first\nsecond\n"
    with pytest.raises(LinkError, match="undefined symbol: private"):
        link([function("main", to_rcx("private", Ref.GOT), "c3"), "words.dll"])


def test_the_command_takes_windows_options():
    function("main", "b805000000 c3").write("main.obj")
    options = "--subsystem", "windows", "--stack-size", "2097152", "--export", "main", "--import-library", "a.lib"
    run(SCRIPTS / "objsmith", "link", "main.obj", *options)
    wine.run("./a.exe", status=5)
    assert "subsystem windows, stack 2,097,152" in run(SCRIPTS / "objsmith", "dump", "--header", "a.exe").stdout
    assert b"main\0a.exe\0" in Path("a.lib").read_bytes()


@pytest.mark.skipif(not wine.IS_WINDOWS, reason="it looks in Windows' own folders")
def test_on_windows_the_systems_and_pythons_dlls_are_found_by_name():
    upper = function("upper", ("e900000000", Ref.CALL, "CharUpperA"))
    sign = function("sign", ("e900000000", Ref.CALL, "_PyLong_Sign"))
    link([upper, sign], "found.dll", kind="shared", libraries=["user32", "python311"])
    library = ctypes.PyDLL(os.path.abspath("found.dll"))
    assert library.upper(ord("q")) == ord("Q")
    assert library.sign(ctypes.py_object(-5)) == -1

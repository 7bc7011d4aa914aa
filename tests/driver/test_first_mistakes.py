"""What a new user tries first gets the way out."""

import pytest

from objsmith import X86_64, ObjectWriter, ObjsmithError, link
from objsmith.cli.main import main
from support.linking import Elf
from support.machines import X86


@pytest.fixture
def obj(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = ObjectWriter(X86_64)
    writer.function("main", bytes.fromhex("31c0 c3"))
    return writer


@pytest.mark.parametrize("data", [bytes.fromhex("31c0 c3"), b"define i32 @f() {\n  ret i32 0\n}", b"; ModuleID = 'm'"])
def test_raw_code_or_ir_as_an_input(obj, data):
    with pytest.raises(ObjsmithError, match=r"no object file.*\n.*obj.function.*emit_object"):
        link([obj, data], glibc="2.17")


@pytest.mark.parametrize("script", [b"alias = main;", b"/* a script */", b"\r\nEXTERN(main)"])
def test_a_script_in_memory_still_links(obj, script):
    assert link([obj, script], glibc="2.17").to_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(("name", "hint"), [("-lz", "without its prefix, as 'z'"), ("z", "by its path")])
def test_a_library_that_is_not_found(obj, name, hint):
    with pytest.raises(ObjsmithError, match=hint):
        link([obj], libraries=[name], glibc="2.17")


def test_options_as_ld_spells_them(obj):
    obj.write("a.o")
    assert (
        main(
            [
                "link",
                "a.o",
                "--glibc",
                "2.17",
                "-shared",
                "-o",
                "a.so",
                "-rpath",
                "/x",
                "-soname",
                "b.so",
                "-export-dynamic",
            ]
        )
        == 0
    )
    library = Elf(X86, "a.so")
    assert (library.dynamic["RUNPATH"], library.dynamic["SONAME"], library.exports) == (["/x"], ["b.so"], {"main"})

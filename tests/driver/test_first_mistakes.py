"""What a new user tries first gets the way out."""

import pytest

from objsmith import X86_64, ObjectWriter, ObjsmithError, Ref, archive, link
from objsmith.cli.main import main
from support.linking import Elf
from support.machines import X86
from support.programs import calling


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


def test_a_large_archive_of_few_members_is_found_by_name(obj):
    obj.rodata("large", bytes(200_001))
    archive([obj], "libfew.a")
    assert "main" in "".join(
        link([ObjectWriter(X86_64)], libraries=["few"], library_paths=["."], glibc="2.17").why("main")
    )


@pytest.mark.parametrize("name", ["rand", "__divti3"])
def test_the_callers_archive_beats_what_the_link_adds_wherever_it_stands(obj, name):
    own, user = ObjectWriter(X86_64), ObjectWriter(X86_64)
    own.function(name, bytes.fromhex("b82a000000 c3"))
    user.function("main", bytes.fromhex("e900000000"), refs=[(1, Ref.CALL, name)])
    archive([own], "libown.a")
    for inputs in (["libown.a", user], [user, "libown.a"]):
        link(inputs, "out", glibc="2.17")
        X86.run("./out", status=42)


@pytest.mark.parametrize(
    ("name", "kind", "hint"),
    [
        ("PyLong_FromLung", "shared", "did you mean 'PyLong_FromLong'"),
        ("_Py_Dealoc", "shared", "did you mean '_Py_Dealloc'"),
        ("PyTuple_GET_ITEM", "shared", "macro.*allow_undefined"),
        ("PyLong_FromLong", "program", 'kind="shared"'),
    ],
)
def test_a_name_that_no_python_would_supply(name, kind, hint):
    with pytest.raises(ObjsmithError, match=f"(?s)undefined symbol: {name}.*{hint}"):
        link([calling(X86, "main", name)], kind=kind, glibc="2.17")
    link([calling(X86, "main", name)], kind="shared", glibc="2.17", allow_undefined=True)


@pytest.mark.parametrize("name", ["PyEval_CallMethod", "PyLong_AsInt64", "_Py_DecRefShared", "PyPyLong_FromLong"])
def test_the_names_of_other_pythons_are_left_to_them(name):
    assert name.encode() in link([calling(X86, "f", name)], kind="shared", glibc="2.17").to_bytes()

import json
import os
import re

import pytest

import objsmith
from objsmith import FormatError, exportdata
from objsmith.cli.main import main
from objsmith.exportdata import go
from support import golang
from support.golang import FIXTURES, fixture
from support.modules import Toy, definitions_of, module
from support.tools import SCRIPTS, run

SHAPES = fixture("shapes")


@pytest.fixture
def export(capsys):
    def call(*arguments, status=0):
        assert main(["export", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.out or printed.err

    return call


def test_api_prints_utf8_in_any_locale():
    done = run(
        SCRIPTS / "objsmith", "export", "api", SHAPES, env={**os.environ, "PYTHONIOENCODING": "ascii"}, encoding="utf-8"
    )
    assert done.stdout == (FIXTURES / "shapes.api").read_text("utf-8")


def test_api_shows_the_unexported_types_that_importers_meet(export):
    usual, everything = export("api", SHAPES), export("api", SHAPES, "--all")
    assert "func (secret) Reveal() int" in usual
    for hidden in ("type buried int", "func (b Box) hidden()"):
        assert (hidden in usual, hidden in everything) == (False, True)


def test_api_as_json(export):
    described = json.loads(export("api", SHAPES, "--json"))
    assert (described["path"], described["imports"]) == ("example/shapes", ["example/units", "unsafe"])
    found = {declaration["name"]: declaration for declaration in described["declarations"]}
    assert found["Inch"] == {
        "kind": "const",
        "name": "Inch",
        "position": {"file": "shapes/shapes.go", "line": 19, "column": 2},
        "exported": True,
        "source": "const Inch example/units.Length = 25.5",
        "type": "example/units.Length",
        "value": "25.5",
    }
    assert [(param["name"], param["constraint"]) for param in found["Sum"]["type_params"]] == [
        ("S", "~[]N"),
        ("N", "example/units.Number"),
    ]
    assert [(field["name"], field["tag"], field["embedded"]) for field in found["Box"]["fields"]] == [
        ("Length", "", True),
        ("Next", 'json:"next"', False),
        ("label", "", False),
    ]
    assert found["Stack"]["methods"][0]["receiver"]["type"] == "*Stack[E]"
    assert found["Shape"]["interface_methods"][1]["variadic"] is True


@pytest.mark.parametrize("release", ["go1.20", "go1.26-markers"])
def test_dump_accounts_for_every_byte(export, release):
    data, dumped = (
        exportdata.read(fixture("units", release)),
        json.loads(export("dump", fixture("units", release), "--json")),
    )
    assert sum(dumped["bytes"].values()) == dumped["size"] == len(data.to_bytes())
    assert [section["elements"] for section in dumped["sections"]] == data.counts
    assert sum(len(element.get("payload", "")) // 2 for element in dumped["elements"]) == dumped["bytes"]["payloads"]


def test_dump_of_another_language(export, tmp_path):
    (path := tmp_path / "mön 1.x").write_bytes(module("m", {"f": ("\x1b[31m", ["f"])}).to_bytes())
    assert "\nSection3 0: 8 bytes, 3 of them payload\n" in export("dump", path)
    text = export("dump", path, "--sections", "String,Meta,Symbol,Body,Node", "--only", "body")
    assert text.endswith('\n\nBody 0: 8 bytes, 3 of them payload\n  0 -> String 1 "\\x1b[31m"\n  1 -> Node 0\n')
    assert "not a list of distinct names" in export("dump", path, "--sections", "a,a", status=1)
    assert "no section 'nothing'" in export("dump", SHAPES, "--only", "Nothing", status=1)


@pytest.mark.parametrize("form", [{}, {"version": 0}, {"version": 5, "markers": True}], ids=str)
@pytest.mark.parametrize("count", [2, 3, 9, 10, 11, 128])
def test_another_language_is_not_taken_for_damage(export, count, form, tmp_path):
    sections = exportdata.Section("Other", [f"Part{number}" for number in range(count)], start=0)
    encoder = exportdata.Encoder(sections, **form)
    encoder.public_root.string("root")
    for section in list(sections)[2:]:
        encoder.public_root.ref(element := encoder.element(section))
        element.string(section.name)
    (path := tmp_path / "other.x").write_bytes(blob := encoder.to_bytes())
    assert len(json.loads(export("dump", path, "--json"))["sections"]) == count
    for said in (export("api", path, status=1), export("diff", path, path, status=2)):
        assert re.search(r"not (a|those of a later) Go", said)
        assert "damaged" not in said
    for size in range(len(blob) - 24, len(blob)):
        path.write_bytes(blob[:size])
        export("dump", path, status=1)


def test_link_writes_a_blob_or_an_archive(export, tmp_path):
    stubbed, output = tmp_path / "stubbed.a", tmp_path / "out"
    stubbed.write_bytes(go.Archive.read(SHAPES).with_blob(go.split(SHAPES)["example/shapes"].to_bytes()).to_bytes())
    assert "no input defines example/units.Length" in export("link", stubbed, "-o", output, status=1)
    assert not output.exists()
    assert "both an input and the output" in export("link", stubbed, "-o", stubbed, status=1)

    export("link", "--package", "example/shapes", stubbed, fixture("units"), "-o", output)
    blob = output.read_bytes()
    assert exportdata.read(blob).hash == "sha256"
    assert export("diff", "--all", SHAPES, output) == ""
    export("link", stubbed, "-o", output, "--archive", fixture("units"))
    assert go.Archive.read(output).blob == blob[:-8] + exportdata.read(SHAPES).fingerprint
    export("link", stubbed, fixture("units"), "-o", output, "--no-merge-types")
    assert len(output.read_bytes()) > len(blob)


def test_diff_ignores_numbering_and_versions(export):
    assert export("diff", fixture("shapes", "go1.20"), fixture("shapes", "go1.26-markers")) == ""
    assert "cannot read" in export("diff", SHAPES, "absent", status=2)


def test_diff_of_two_versions_of_a_package(export, tmp_path):
    sources = {
        "old": "type T struct{A int; B string}; func (T) M() {}; func Same(int) {}; const C = 1; var Gone T",
        "new": """
            const C = 1.0
            func Same(int) { println() }
            type T struct{A int; B []byte}
            func (*T) N() {}
            func (T) M() {}
            func (T) private() {}""",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.go").write_text(f"package p\n{source}")
        golang.go("tool", "compile", "-p", "p", "-o", f"{name}.a", f"{name}.go", cwd=tmp_path)
    files = tmp_path / "old.a", tmp_path / "new.a"
    breaking = [
        *("changed C (breaking: its type changed)", "  -const C = 1", "  +const C = 1.0"),
        *("removed Gone (breaking: the variable is gone)", "  -var Gone T"),
        "changed T (breaking: it is no longer comparable)",
        *("   type T struct {", "   \tA int", "  -\tB string", "  +\tB []byte", "   }"),
        *("changed T.B (breaking: its type changed)", "  -B string", "  +B []byte"),
    ]
    assert export("diff", "--breaking", *files, status=1).splitlines() == breaking
    added = ["added T.N (compatible: a new method)", "  +func (*T) N()"]
    assert export("diff", *files, status=1).splitlines() == breaking + added
    assert json.loads(export("diff", *files, "--json", "--all", status=1))[-1] == {
        "kind": "added",
        "name": "T.private",
        "old": None,
        "new": "func (T) private()",
        "breaking": False,
        "reason": "clients cannot see it",
        "package": "p",
    }


def test_a_windows_object_carries_export_data(export, tmp_path):
    writer = objsmith.ObjectWriter(objsmith.WINDOWS_X86_64)
    writer.export_data(exportdata.read(SHAPES))
    writer.write(tmp_path / "shapes.obj")
    assert export("api", tmp_path / "shapes.obj") == export("api", SHAPES)


def test_export_data_travels_beside_the_code(export, machine, tmp_path):
    def write(name, blob):
        writer = objsmith.ObjectWriter(machine.target)
        writer.data("datum", b"in the program")
        if blob:
            writer.export_data(blob)
        writer.write(tmp_path / name)
        return tmp_path / name

    toy = write("toy.o", module("m", {"f": ("not in the program", [])}).to_bytes())
    assert definitions_of(exportdata.read(objsmith.read(toy), Toy)) == {"f": ("not in the program", [])}
    run(machine.tool("ld"), "-e", "datum", toy, "-o", tmp_path / "program")
    program = (tmp_path / "program").read_bytes()
    assert (b"in the program" in program, b"not in the program" in program) == (True, False)

    assert export("api", write("shapes.o", exportdata.read(SHAPES).to_bytes())) == export("api", SHAPES)
    with pytest.raises(FormatError, match=r"bare\.o: holds no export data"):
        exportdata.read(objsmith.read(write("bare.o", None)))


def test_mistakes_with_an_importcfg(export, tmp_path):
    config = tmp_path / "importcfg"
    config.write_text("packagefile example/gone=gone.a\n")
    assert "is a list of packages" in export("api", config, status=1)
    assert "Go trims its build cache" in export("diff", config, config, status=2)

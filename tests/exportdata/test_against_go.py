"""Go's compiler, linker and go/importer judge what we read and write.

OBJSMITH_GO names another release's `go`; the programs here need 1.24.
"""

import json
from fractions import Fraction
from pathlib import Path

import pytest

from objsmith import exportdata
from objsmith.exportdata import GoSection, Reference, Sync, go
from support import golang
from support.go_facts import our_facts
from support.modules import reencoded
from support.tools import ROOT, need, run

PROGRAMS = Path(__file__).parent / "programs"
STUBS = ROOT.parent / "shared/data/go-stubs"

# One process builds the standard library, instead of each building it.
pytestmark = pytest.mark.xdist_group("go")


@pytest.fixture(scope="module")
def standard():
    archives = golang.compile_standard("net/http", "go/types")
    assert len(archives) > 100
    return archives


@pytest.fixture(scope="module")
def importer(standard, tmp_path_factory):
    """A function from archives by path to go/importer's facts by path."""
    archives = golang.compile_standard("go/importer", "encoding/json", "encoding/hex")
    program, _ = golang.build_program(PROGRAMS / "describe.go", archives, tmp_path_factory.mktemp("importer"))

    def describe(archives):
        lines = run(program, *(f"{path}={archive}" for path, archive in archives.items())).stdout.split("\n")
        return dict(zip(archives, map(json.loads, lines[:-1]), strict=True))

    return describe


@pytest.fixture(scope="module")
def gos_facts(standard, importer):
    return importer(standard)


def compile_fixtures(folder, *flags, names=("base", "units", "shapes")):
    archives = {}
    for name in names:
        config, source = (
            golang.write_config(folder / "importcfg", archives),
            golang.FIXTURES / f"source/{name}/{name}.go",
        )
        archives[f"example/{name}"] = output = folder / f"{name}.a"
        golang.go(
            "tool",
            "compile",
            "-p",
            f"example/{name}",
            "-importcfg",
            config,
            *flags,
            "-pack",
            "-o",
            output,
            source,
        )
    return archives


def rewritten(archives, relink, folder):
    folder.mkdir()
    outputs = {path: folder / f"{number}.a" for number, path in enumerate(archives)}
    for path, archive in archives.items():
        outputs[path].write_bytes(go.Archive.read(archive).with_blob(relink(archive).to_bytes()).to_bytes())
    return outputs


def split_and_link(archive):
    main, *imports = go.split(archive).values()
    return go.link(main, imports)


def test_every_file_reencodes_to_the_same_bytes(standard):
    for archive in standard.values():
        data = exportdata.read(archive)
        assert reencoded(data) == data.to_bytes()


@pytest.mark.parametrize("frames", [0, 3])
def test_files_with_markers_reencode_to_the_same_bytes(frames, tmp_path):
    flag = f"-d=syncframes={frames}"
    archives = golang.compile_standard(f"-gcflags=all={flag}", "container/list", "math/bits", "unicode/utf8")
    for archive in (archives | compile_fixtures(tmp_path, flag)).values():
        data = exportdata.read(archive)
        assert data.markers
        assert reencoded(data) == data.to_bytes()
        assert frames or reencoded(data, write_value_by_value) == data.to_bytes()


def write_value_by_value(data, element, writer):
    """Markers say what each value is, so the encoder's own primitives and table can rebuild even a Body."""
    if element.section == GoSection.Pkg:  # Go's linker leaves duplicates in these tables
        return writer.copy(data.table(*element), data.payload(*element))
    for marker, value in data.element(*element).values():
        if isinstance(value, Reference):
            writer.ref(value)
        elif marker == Sync.Int:
            writer.int(-(value + 1) // 2 if value % 2 else value // 2)
        elif value is not None:
            (writer.bool if marker == Sync.Bool else writer.uint)(value)
        else:
            writer.sync(marker)
    return None


def test_linking_many_files_at_once_equals_linking_each(standard):
    for merge_types in (False, True):
        together = go.link_each(standard.values(), merge_types=merge_types)
        alone = [go.link(archive, merge_types=merge_types) for archive in standard.values()]
        assert [data.to_bytes() for data in together] == [data.to_bytes() for data in alone]


def test_every_api_equals_what_go_importer_reads(standard, gos_facts):
    for path, archive in standard.items():
        assert our_facts(go.read(archive)) == gos_facts[path]
    assert sum(map(len, gos_facts.values())) > 5000


def test_the_fixtures_api_equals_what_go_importer_reads(importer, tmp_path):
    archives = compile_fixtures(tmp_path, "-d=syncframes=2")
    assert {path: our_facts(go.read(archive)) for path, archive in archives.items()} == importer(archives)


def test_corners_of_the_language(importer, tmp_path):
    def compiled(source):
        golang.go("tool", "compile", "-p", "corners", "-o", tmp_path / "corners.a", source)
        return go.read(tmp_path / "corners.a")

    package = compiled(PROGRAMS / "corners.go")
    assert our_facts(package) == importer({"corners": tmp_path / "corners.a"})["corners"]
    source = go.api_source(package)
    assert "func Count(all func(func() bool)) (int, error)\n" in source
    with_bodies = [f"{line} {{ panic(0) }}" if line.startswith("func") else line for line in source.split("\n")]
    (tmp_path / "printed.go").write_text("\n".join(with_bodies), "utf-8")
    assert go.diff(package, compiled(tmp_path / "printed.go")) == []


def test_printed_source_is_go_with_the_same_constants(standard, tmp_path):
    for number, path in enumerate(["net/http", "go/types", "math", "sync/atomic", "reflect", "syscall"]):
        (tmp_path / f"{number}.go").write_text(go.api_source(go.read(standard[path])), "utf-8")
    run(need("gofmt", "go-nocgo from conda-forge"), "-e", "-l", *tmp_path.glob("*.go"))

    for original in (go.read(standard["math"]), go.read(compile_fixtures(tmp_path)["example/shapes"])):
        constants = [
            item for item in go.api(original) if isinstance(item, go.Const) and isinstance(item.type, go.Basic)
        ]
        lines = map(go.Printer(original).declaration, constants)
        (tmp_path / "again.go").write_text("\n".join(["package again", *lines]), "utf-8")
        golang.go("tool", "compile", "-p", "again", "-o", tmp_path / "again.a", tmp_path / "again.go")
        again = go.read(tmp_path / "again.a")
        assert [again[item.name][3:] for item in constants] == [item[3:] for item in constants]
        assert any(isinstance(item.value, Fraction) for item in constants)


def test_go_compiles_generics_against_split_and_relinked_files(standard, gos_facts, importer, tmp_path):
    source = PROGRAMS / "generics.go"
    program, inlined = golang.build_program(source, standard, tmp_path / "before")
    imported = {path: archive for path, archive in standard.items() if f'\t"{path}"\n' in source.read_text()}
    relinked = rewritten(imported, split_and_link, tmp_path / "relinked")
    new_program, new_inlined = golang.build_program(source, standard | relinked, tmp_path / "after")
    assert run(new_program).stdout == run(program).stdout == "grace,alan,ada 1 6\n85 1.5\n"
    assert new_inlined == inlined
    assert len(inlined) > 30
    assert importer(relinked) == {path: gos_facts[path] for path in relinked}


@pytest.mark.parametrize("flags", [(), ("-d=syncframes=1",)], ids=["plain", "markers"])
def test_go_inlines_through_stubs_that_real_imports_define(standard, flags, tmp_path):
    archives, source = compile_fixtures(tmp_path, *flags), golang.FIXTURES / "source/program/main.go"
    runtime = golang.compile_standard("runtime")
    _, inlined = golang.build_program(source, runtime | archives, tmp_path / "before")
    shapes = {"example/shapes": archives["example/shapes"]}
    imports = [archives["example/units"], archives["example/base"]]
    relinked = rewritten(shapes, lambda file: go.link(go.split(file)["example/shapes"], imports), tmp_path / "relinked")
    program, new_inlined = golang.build_program(source, runtime | archives | relinked, tmp_path / "after")
    assert run(program).stderr == "top 4 four 42 8 6 100\n"
    assert set(new_inlined) >= set(inlined)
    assert any("base.Clamp" in line for line in new_inlined)


@pytest.mark.parametrize("flags", [(), ("-d=syncframes=1",)], ids=["plain", "markers"])
def test_go_compiles_generic_methods_against_relinked_files(flags, importer, tmp_path):
    golang.need_release("go1.27")
    archives = compile_fixtures(tmp_path, *flags, names=("streams", "reports"))
    relinked = rewritten(archives, split_and_link, tmp_path / "relinked")
    assert importer(relinked) == importer(archives)
    source, runtime = golang.FIXTURES / "source/reporter/main.go", golang.compile_standard("runtime")
    program, _ = golang.build_program(source, runtime | relinked, tmp_path / "build")
    assert run(program).stderr == "4 7 3\n"


def test_merged_types_give_the_same_api_and_the_same_machine_code(standard, gos_facts, importer, tmp_path):
    merged = rewritten(standard, go.link, tmp_path / "merged")
    assert importer(merged) == gos_facts
    sizes = [sum(len(exportdata.read(file).to_bytes()) for file in files.values()) for files in (merged, standard)]
    assert sizes[0] < 0.95 * sizes[1]
    programs = [
        golang.build_program(PROGRAMS / "generics.go", archives, tmp_path / "build")[0].read_bytes()
        for archives in (standard, merged)
    ]
    assert programs[0] == programs[1]


@pytest.mark.skipif(not STUBS.is_dir(), reason="needs the unlinked output of Go's compiler")
@pytest.mark.parametrize("path", ["errors", "sort", "container/list"])
def test_the_compilers_own_stubs_link_to_the_same_api(path, standard, gos_facts, importer, tmp_path):
    if exportdata.read(standard[path]).version != 2:
        pytest.skip("the stubs are those of Go 1.26")
    unlinked = STUBS / f"{path.replace('/', '_')}.uir"
    imports = [standard[name] for name in go.read(unlinked).imports if name != "unsafe"]
    linked = go.link(unlinked, imports, package=path)
    assert go.diff(go.read(standard[path]), go.read(linked)) == []
    (facts,) = importer(rewritten({path: standard[path]}, lambda _: linked, tmp_path / "linked")).values()
    assert facts == our_facts(go.read(linked))
    assert {name: facts[name] for name in gos_facts[path]} == gos_facts[path]

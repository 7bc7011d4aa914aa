"""Comparing whole modules, given as folders or as importcfg files."""

import json
import shutil

import pytest

from objsmith import FileError, FormatError, UsageError
from objsmith.cli.main import main
from objsmith.exportdata import go
from support import golang
from support.golang import fixture
from support.tools import SCRIPTS, run
from support.wine import linux_only

pytestmark = pytest.mark.xdist_group("go")

OLD = {
    "kept": 'package kept; import ("MODULE/internal/shared"; "unicode/utf8"); var V shared.T; var _ = utf8.RuneLen',
    "gone": "package gone",
    "renamed": "package renamed",
    "moved": "package moved; type T int",
    "user": 'package user; import "MODULE/moved"; func F(moved.T) {}',
    "internal/shared": "package shared; type T struct{ A int }; func Unreachable() {}",
    "internal/gone": "package gone",
    "cmd/tool": "package main; func Gone() {}; func main() {}",
}
NEW = {
    "kept": 'package kept; import "MODULE/internal/shared"; var V shared.T',
    "fresh": "package fresh; type T int",
    "renamed": "package other",
    "moved": 'package moved; import "MODULE/fresh"; type T = fresh.T',
    "user": 'package user; import "MODULE/fresh"; func F(fresh.T) {}',
    "internal/shared": "package shared; type T struct{ B int }",
    "cmd/tool": "package main; func main() {}",
    "cmd/second": "package main; func Other() {}; func main() {}",
}
CHANGES = [
    "added package example.com/m/fresh (compatible: a new package)",
    "removed package example.com/m/gone (breaking: the package is gone)",
    "removed example.com/m/internal/shared.T.A (breaking: the field is gone)",
    "added example.com/m/internal/shared.T.B (compatible: a new field)",
    "changed package example.com/m/renamed (breaking: the package has another name)",
]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    def compiled(sources, module):
        folder = tmp_path_factory.mktemp("module")
        for path, source in sources.items():
            (folder / path).mkdir(parents=True)
            (folder / path / "source.go").write_text(source.replace("MODULE", module))
        return golang.compile_module(folder, module)

    return compiled(OLD, "example.com/m"), compiled(NEW, "example.com/m"), compiled(OLD, "example.com/m/v2")


@pytest.fixture
def diff(capsys):
    def call(*arguments, status=1):
        assert main(["export", "diff", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return [line for line in (printed.out or printed.err).splitlines() if not line.startswith(" ")]

    return call


def folder_of(archives, folder):
    for path, archive in archives.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(archive, folder / f"{path}.a")
    (folder / "README").write_text("not a package")
    return folder


def test_folders_and_configs_give_the_same_changes(versions, diff, tmp_path):
    folders = [folder_of(archives, tmp_path / f"{number} ü") for number, archives in enumerate(versions[:2])]
    configs = [
        golang.write_config(tmp_path / f"{number}.cfg", archives) for number, archives in enumerate(versions[:2])
    ]
    assert diff(*folders) == diff(*configs) == diff(folders[0], configs[1]) == CHANGES
    assert diff("--breaking", *folders) == [line for line in CHANGES if "breaking" in line]
    assert diff("--module", "example.com/m/moved", *folders, status=0) == []
    (printed,) = diff("--json", "--breaking", *configs)
    assert json.loads(printed)[0] == {
        "kind": "removed",
        "name": "",
        "old": "package gone",
        "new": None,
        "breaking": True,
        "reason": "the package is gone",
        "package": "example.com/m/gone",
    }


def test_compatible_changes_alone_pass_with_breaking(diff, tmp_path):
    old = folder_of({"base": fixture("base")}, tmp_path / "old")
    new = folder_of({"base": fixture("base"), "units": fixture("units")}, tmp_path / "new")
    assert diff(old, new) == ["added package example/units (compatible: a new package)"]
    assert diff("--breaking", old, new, status=0) == []


@linux_only("it needs bash")
def test_both_kinds_of_input_may_come_from_a_pipe():
    command, base = f"{SCRIPTS}/objsmith export diff", fixture("base")
    configs = f"<(echo packagefile b={base}) <(echo packagefile u={fixture('units')})"
    assert "removed package example/base" in run("bash", "-c", f"{command} {configs}", status=1).stdout
    run("bash", "-c", f"{command} <(cat {base}) {base}")


def test_a_major_version_is_the_same_module(versions):
    first, second = ({path: go.read(file) for path, file in versions[side].items()} for side in (0, 2))
    assert go.diff(first, second) == go.diff(second, first) == []
    assert go.diff(first["example.com/m/user"], second["example.com/m/v2/user"]) == []


def test_stubs_of_dependencies_are_taken_as_unchanged_but_internal_ones_are_refused(versions):
    for archive in (fixture("shapes"), fixture("reports", "go1.27.3")):
        linked, (stubbed, *_) = go.read(archive), map(go.read, go.split(archive).values())
        assert go.diff(linked, stubbed) == go.diff(stubbed, linked) == go.diff(stubbed, stubbed) == []
    parts = {path: go.read(part) for path, part in go.split(versions[0]["example.com/m/kept"]).items()}
    assert go.diff(parts, parts) == []
    with pytest.raises(UsageError, match=r"has only a stub of example\.com/m/internal/shared\.T"):
        go.diff(parts["example.com/m/kept"], parts["example.com/m/kept"])


def test_the_standard_library_is_no_part_of_a_module(versions, tmp_path):
    listed = versions[0] | golang.compile_standard("unicode/utf8", "runtime")
    opened = go.read_module(golang.write_config(tmp_path / "importcfg", listed))
    assert set(opened) == {path for path in versions[0] if "/cmd/" not in path}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_as_people_save_it(encoding, tmp_path):
    shutil.copy(fixture("base"), tmp_path / "bäse = 1.a")
    lines = ["# import config", "", "importmap a=b", "packagefile unsafe=", "  packagefile\texample/base=bäse = 1.a  "]
    (tmp_path / "importcfg").write_bytes("\r\n".join(lines).encode(encoding))
    assert list(go.read_module(tmp_path / "importcfg")) == ["example/base"]


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ({"importcfg": b"\nexample/base base.a"}, FormatError, "importcfg:2: expected `packagefile PATH=FILE`"),
        ({"importcfg": "packagefile a=b".encode("utf-16")}, FormatError, "UTF-16"),
        ({"importcfg": b"packagefile a=absent.a"}, FileError, "absent.a: cannot read"),
        ({"importcfg": b""}, UsageError, "cannot find a compiled Go package in this list"),
        ({"source.go": b"package p"}, UsageError, "in this folder\n.*go list -export"),
        ({"p.a": fixture("base").read_bytes(), "cut.a": b""}, FormatError, "cut.a: the file is empty"),
        ({"p.a": fixture("base").read_bytes(), "q": fixture("base", "go1.20").read_bytes()}, UsageError, "and so is"),
    ],
    ids=range(7),
)
def test_mistakes_are_named(files, error, message, tmp_path):
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(error, match=message):
        go.read_module(tmp_path / "importcfg" if "importcfg" in files else tmp_path)


def test_a_package_is_not_compared_with_a_module(diff, tmp_path):
    folder = folder_of({"base": fixture("base")}, tmp_path / "old")
    assert "cannot compare a package with a module" in diff(folder, fixture("base"), status=2)[0]
    assert "has no package in the module 'other'" in diff("--module", "other", folder, folder, status=2)[0]
    with pytest.raises(UsageError, match="old is neither a package nor a module"):
        go.diff(fixture("base"), go.read(fixture("base")))

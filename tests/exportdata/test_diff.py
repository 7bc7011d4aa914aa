"""`go.diff` against Go's compiler, which builds both versions of each package, and a client against each."""

import re

import pytest

from objsmith.exportdata import go
from support import golang
from support.go_api_changes import BREAKING, BREAKING_WITH_GENERIC_METHODS, CLIENTS, COMPATIBLE

pytestmark = pytest.mark.xdist_group("go")


def write_package(folder, case, source, client=None):
    """Write `p`, the packages that its source holds behind `@`, and a client."""
    own, *others = re.split(r"@(\w+)", source)
    places = {"p": "p", "inner": "p/internal/inner", "other": "other", "client": "client"}
    sources = {"p": own, **dict(zip(others[::2], others[1::2], strict=True)), **({"client": client} if client else {})}
    for name, text in sources.items():
        imports = [
            f'import "example.com/m/{case}/{places[used]}"\n' for used in places if re.search(rf"\b{used}\.", text)
        ]
        imports += ['import "container/list"\n'] * ("list." in text)
        (folder / case / places[name]).mkdir(parents=True, exist_ok=True)
        (folder / case / places[name] / "source.go").write_text(f"package {name}\n{''.join(imports)}{text}\n")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """For the old and the new version, the archive of each package that compiles."""
    versions = []
    cases = BREAKING | COMPATIBLE | (BREAKING_WITH_GENERIC_METHODS if golang.has_release("go1.27") else {})
    for side in (0, 1):
        folder = tmp_path_factory.mktemp("version")
        for case, entry in cases.items():
            write_package(folder, case, entry[side], CLIENTS.get(case) if case in COMPATIBLE else entry[2])
        versions.append(golang.compile_module(folder, "example.com/m"))
    return versions


def changes_of(built, case, **options):
    return go.diff(*(go.read(archives[f"example.com/m/{case}/p"]) for archives in built), **options)


@pytest.mark.parametrize("case", BREAKING | BREAKING_WITH_GENERIC_METHODS)
def test_a_change_that_breaks_a_client(built, case):
    if case in BREAKING_WITH_GENERIC_METHODS:
        golang.need_release("go1.27")
    expected = (BREAKING | BREAKING_WITH_GENERIC_METHODS)[case][3]
    assert [f"example.com/m/{case}/client" in archives for archives in built] == [True, False]
    (blamed,) = {change.name for change in changes_of(built, case) if change.breaking}
    assert blamed in ((expected,) if isinstance(expected, str) else expected)


@pytest.mark.parametrize("case", COMPATIBLE)
def test_a_change_that_breaks_none(built, case):
    assert case not in CLIENTS or all(f"example.com/m/{case}/client" in archives for archives in built)
    expected = [(name, False) for name in COMPATIBLE[case][2]]
    assert [(change.name, change.breaking) for change in changes_of(built, case)] == expected


def test_no_package_differs_from_itself(built):
    for archive in (*built[0].values(), *built[1].values()):
        assert go.diff(go.read(archive), go.read(archive), unexported=True) == []


def test_unexported_names_never_change_a_verdict(built):
    for case in BREAKING | COMPATIBLE:
        usual, everything = changes_of(built, case), changes_of(built, case, unexported=True)
        assert set(usual) <= set(everything)
        assert not any(change.breaking for change in set(everything) - set(usual))
    names = [change.name for change in changes_of(built, "private_parts", unexported=True)]
    assert names == ["T.b", "T.c", "T.m", "T.n"]


def test_a_module_gets_the_verdicts_of_its_packages(built):
    old, new = ({path: go.read(file) for path, file in side.items() if "/client" not in path} for side in built)
    blamed = {change.package.split("/")[2] for change in go.diff(old, new) if change.breaking}
    assert blamed - set(BREAKING_WITH_GENERIC_METHODS) == set(BREAKING)


def test_a_type_that_becomes_an_alias_of_someone_elses(tmp_path):
    """Clients may have named both, unless the comparison shows that the other is new."""
    versions = []
    for side, source in enumerate(("type T int", 'import "github.com/you/q"; type T = q.T')):
        for path, text in {"me/p": source, "you/q": "type T int" * side}.items():
            (folder := tmp_path / str(side) / path).mkdir(parents=True)
            (folder / "source.go").write_text(f"package {path[-1]}\n{text}\n")
        archives = golang.compile_module(tmp_path / str(side), "github.com")
        versions.append({path: go.read(archive) for path, archive in archives.items()})
    assert not any(change.breaking for change in go.diff(*versions))
    assert [change.breaking for change in go.diff(*(side["github.com/me/p"] for side in versions))] == [True]

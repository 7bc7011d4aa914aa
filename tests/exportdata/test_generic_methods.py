"""Versions 4 and 5, on fixtures from Go 1.27. The .json files hold what each release's go/importer read."""

import json

import pytest

from objsmith import FormatError, exportdata
from objsmith.exportdata import Encoder, GoSection, Reference, go
from objsmith.exportdata.go import Interface, Slice, Term, TypeParamUse, Union
from support.go_facts import our_facts
from support.golang import fixture
from support.modules import reencoded

RELEASES = ("go1.27.0", "go1.27.3", "go1.27.3-markers")


@pytest.mark.parametrize("package", ["streams", "reports"])
@pytest.mark.parametrize("release", RELEASES)
def test_the_api_is_what_go_importer_read_before_and_after_linking(package, release):
    archive = fixture(package, release)
    expected = json.loads(archive.with_suffix(".json").read_text("utf-8"))
    data = exportdata.read(archive)
    assert reencoded(data) == data.to_bytes()
    own, *parts = go.split(data).values()
    for source in (data, go.link(data), go.link(own, parts), go.link(own, [fixture("streams", release)])):
        assert our_facts(go.read(source)) == expected


@pytest.mark.parametrize(
    ("release", "order"), [("go1.27.0", "Last Len Select Extend tagged"), ("go1.27.3", "Select Last Extend Len tagged")]
)
def test_only_version_5_keeps_the_order_of_methods(release, order):
    assert [method.name for method in go.read(fixture("streams", release))["Stream"].methods] == order.split()


def test_a_methods_own_parameters_follow_its_receivers():
    package = go.read(fixture("streams", "go1.27.3"))
    extend = package["Stream"].methods[2]
    assert [param.name for param in (*extend.type_params, *extend.own_type_params)] == ["Item", "List"]
    assert extend.signature.params[0].type == TypeParamUse(1, "List")
    assert extend.own_type_params[0].constraint == Interface(
        (), (Union((Term(True, Slice(TypeParamUse(0, "Item"))),)),), True
    )
    assert list(package) == ["Handle", "Integer", "Meter", "Stream", "Table", "scale"]
    assert "Stream.Select" not in go.read(package.data)


def test_generic_methods_are_listed_with_their_type():
    package = go.read(fixture("streams", "go1.27.3"))
    source = go.api_source(package)
    assert "\nfunc (t Table[A, B]) Total[N Integer, F ~func(A, B) N](weigh F) (sum N)\n" in source
    assert ("type scale" in source, "tagged" in source) == (True, False)
    (table,) = [found for found in go.api_json(package)["declarations"] if found["name"] == "Table"]
    assert [param["constraint"] for param in table["methods"][0]["type_params"]] == ["Integer", "~func(A, B) N"]


@pytest.mark.parametrize(("release", "zeros"), [("go1.26", 7), ("go1.27.3", 8)])
def test_a_stubs_dictionary_is_as_gos_own(release, zeros):
    stubbed = go.split(fixture("shapes", release))["example/shapes"]
    stubs = [index for index in stubbed.indices(GoSection.Name) if stubbed.payload(GoSection.Name, index)[-1] == 5]
    assert len(stubs) > 5  # Go's own, for predeclared names, and ours
    assert {stubbed.payload(GoSection.ObjDict, index) for index in stubs} == {bytes(zeros)}


@pytest.mark.parametrize("old", RELEASES)
def test_changes_to_generic_methods(old):
    before = go.read(fixture("streams", old))
    assert go.diff(before, go.read(fixture("streams", "go1.27.0")), unexported=True) == []
    changes = go.diff(before, go.read(fixture("edited", "go1.27.3")))
    assert [(change.name, change.breaking, change.reason) for change in changes] == [
        ("Meter.Scaled", False, "a constraint allows more types"),
        ("Meter.Ticks", True, "only pointers have the method now"),
        ("Stream.Extend", True, "a constraint allows fewer types"),
        ("Stream.Len", True, "the number of type parameters changed"),
    ]


def test_a_type_that_lists_another_object_as_its_method():
    data = exportdata.read(fixture("streams", "go1.27.3"))
    (table,) = data.referrers(GoSection.Name, Reference(GoSection.String, data.find_string("Table")))
    own = Reference(GoSection.Obj, table)
    encoder = Encoder.editing(data)
    targets = [own if target.section == GoSection.Obj else target for target in data.table(*own)]
    encoder.rewrite(*own).copy(targets, data.payload(*own))
    with pytest.raises(FormatError, match=rf"Obj {table} at \+0x\w+: Obj {table} is listed as a generic method"):
        go.read(encoder.finish())["Table"]

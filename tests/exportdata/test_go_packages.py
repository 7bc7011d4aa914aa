"""Go's schema on the fixtures, which need no Go."""

from fractions import Fraction

import pytest

from objsmith import FormatError, LinkError, UsageError, exportdata
from objsmith.exportdata import BigFloat, Complex, Encoder, GoSection, go
from objsmith.exportdata.go import Basic, Named, Pointer, Position, Slice, TypeParamUse
from support.golang import FIXTURES, RELEASES, fixture
from support.modules import reencoded

SHAPES, UNITS = "example/shapes", "example/units"
VERSION_OF_RELEASE = dict(zip(RELEASES, (1, 1, 2, 2, 2, 4, 5), strict=True))


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


def by_name(source):
    return {(found.package, found.name): found for found in go.read(source).declarations()}


def bodies(data):
    reader = data.private_root(go.GoSync.Private)
    reader.bool()
    return {(reader.string(), reader.string(), reader.ref(GoSection.Body))[:2] for _ in range(reader.length())}


def test_files_reencode_to_the_same_bytes(release):
    data = exportdata.read(fixture("shapes", release))
    assert (data.version, data.hash) == (VERSION_OF_RELEASE[release], "md5" if release < "go1.24" else "sha256")
    assert reencoded(data) == data.to_bytes() == Encoder.editing(data).to_bytes()


def test_constants_are_encoded_as_go_encodes_them():
    data = exportdata.read(fixture("shapes"))
    constants = [index for index in data.indices(GoSection.Obj) if data.raw(GoSection.Name, index)[-1] == 1]
    encoder = Encoder.editing(data)
    for index in constants:
        reader, writer = data.element(GoSection.Obj, index), encoder.rewrite(GoSection.Obj, index)
        writer.bool(reader.bool())
        writer.ref(reader.reference())
        writer.uint(reader.uint())
        writer.uint(reader.uint())
        writer.bool(reader.bool())
        writer.ref(reader.reference())
        writer.constant(reader.constant())
    assert len(constants) == 11
    assert encoder.to_bytes() == data.to_bytes()


def test_the_api_as_source(release):
    assert go.api_source(go.read(fixture("shapes", release))) == (FIXTURES / "shapes.api").read_text("utf-8")


def test_typed_values(release):
    package = go.read(fixture("shapes", release))
    assert (package.path, package.name, package.imports) == (SHAPES, "shapes", (UNITS, "unsafe"))
    assert package["Sides"] == go.Const(SHAPES, "Sides", Position("shapes/shapes.go", 10, 2), Basic("untyped int"), 4)
    values = [package[name].value for name in ("Huge", "Third", "Turn", "Title", "Closed")]
    assert values == [2**100, Fraction(1, 3), Complex(Fraction(3, 2), 2), 'π \udcff"\n', True]
    vast = package["Vast"].value
    assert isinstance(vast, BigFloat)
    assert abs((vast.mantissa << vast.exponent) - 10**2000) < 10**1850
    assert package["Grid"].type == go.Array(3, Slice(Pointer(Named(SHAPES, "Box"))))
    assert package["Grid"].type != go.Array(3, Pointer(Slice(Named(SHAPES, "Box"))))
    assert (package["Größe"].position.file.removeprefix("shapes/"), package["Größe"].position.line) == (
        "generated.y",
        76,
    )

    push, top = package["Stack"].methods
    assert push.receiver.type == Pointer(Named(SHAPES, "Stack", (TypeParamUse(0, "E"),)))
    assert [result.type for result in top.signature.results] == [TypeParamUse(0, "F")]
    slices, number = package["Sum"].type_params
    assert slices.constraint == go.Interface((), (go.Union((go.Term(True, Slice(TypeParamUse(1, "N"))),)),), True)
    assert package.resolve(number.constraint).package == UNITS
    assert package.resolve(Named("builtin", "error")) is None
    assert len(set(package.declarations())) == len(package.declarations())


def test_searching_and_listing_find_the_same(release):
    listed = go.read(fixture("shapes", release))
    assert "local" not in "".join(listed)
    for name in [*listed, "Length", "items", "error", "", "local·1", "Absent"]:
        assert go.read(fixture("shapes", release)).get(name) == listed.get(name)


def test_the_archive_is_rewritten_around_a_new_blob(release):
    original = fixture("shapes", release).read_bytes() + b"more members"
    archive = go.Archive.read(original)
    assert archive.to_bytes() == original
    assert archive.blob == exportdata.read(original).to_bytes()
    for extra in ("odd", "even"):
        encoder = Encoder.editing(exportdata.read(original))
        encoder.intern(extra)
        rewritten = archive.with_blob(encoder.to_bytes()).to_bytes()
        assert rewritten.index(b"more members") % 2 == 0
        assert exportdata.read(rewritten).to_bytes() == encoder.to_bytes()[:-8] + archive.blob[-8:]


def test_split_files_link_back(release):
    whole = exportdata.read(fixture("shapes", release))
    parts = go.split(whole)
    assert list(parts) == [SHAPES, UNITS, "example/base"]
    for path, part in parts.items():
        assert {package for package, _ in by_name(part)} == {path}
    linked = go.link(parts[SHAPES], list(parts.values())[1:])
    assert by_name(linked) == by_name(whole)
    assert bodies(linked) == bodies(whole)
    assert linked.counts[GoSection.Type] < whole.counts[GoSection.Type]


def test_stubs_link_against_real_imports(release):
    whole = exportdata.read(fixture("shapes", release))
    linked = go.link(go.split(whole)[SHAPES], [fixture("units", release), fixture("base", release)])
    assert by_name(linked) == by_name(whole)
    assert bodies(linked) > bodies(whole)  # Go passes on only the bodies that it inlined
    assert linked.find_string("Nobody") is None
    assert linked.counts[GoSection.Pkg] == whole.counts[GoSection.Pkg]


def test_a_plain_relink_of_gos_file_changes_nothing(release):
    data = exportdata.read(fixture("units", release))
    assert by_name(go.link(data)) == by_name(data)
    assert go.link(data, merge_types=False).to_bytes() == data.to_bytes()


@pytest.mark.parametrize("merge_types", [False, True])
def test_files_of_any_form_link_together_as_they_do_alone(merge_types):
    files = [fixture(package, release) for release in RELEASES for package in ("base", "shapes", "base")]
    with_garbage = Encoder.editing(exportdata.read(files[1]))
    with_garbage.element(GoSection.Type).string("unreachable")
    files.insert(2, with_garbage.finish())
    together = [data.to_bytes() for data in go.link_each(files, merge_types=merge_types)]
    assert together == [go.link(file, merge_types=merge_types).to_bytes() for file in files]
    assert together[1] == together[2]
    assert go.link_each([]) == []
    with pytest.raises(LinkError, match="no input defines example/units"):
        go.link_each([fixture("base"), go.split(fixture("shapes"))[SHAPES]])


def test_version_3_is_read_as_version_2():
    data = exportdata.read(fixture("shapes"))
    third = b"\3" + data.to_bytes()[1:]
    assert by_name(third) == by_name(data)
    own, *imports = go.split(third).values()
    assert (go.link(own, imports).version, by_name(go.link(own, imports))) == (3, by_name(data))
    with pytest.raises(LinkError, match=r"is version 2, but .* is version 3"):
        go.link(own, [fixture("units")])


def test_a_missing_import_is_named():
    with pytest.raises(LinkError, match=r"no input defines example/units\.Length\n  referred to by example/shapes\."):
        go.link(go.split(fixture("shapes"))[SHAPES])


def test_a_stale_import_conflicts():
    stale = fixture("base").read_bytes().replace(b"ID", b"No")
    with pytest.raises(LinkError, match=r"definitions of example/base\.Tag conflict"):
        go.link(go.split(fixture("shapes"))[SHAPES], [fixture("units"), stale])


def test_an_unlinked_file_gets_its_path_from_the_caller():
    stubbed = go.split(fixture("units"))[UNITS]
    (own,) = [
        index for index in stubbed.indices(GoSection.Pkg) if stubbed.element(GoSection.Pkg, index).string() == UNITS
    ]
    encoder = Encoder.editing(stubbed)
    table = [
        encoder.intern("") if entry == encoder.intern(UNITS) else entry for entry in stubbed.table(GoSection.Pkg, own)
    ]
    encoder.rewrite(GoSection.Pkg, own).copy(table, stubbed.payload(GoSection.Pkg, own))
    unlinked = encoder.finish("units.uir")
    assert (go.read(unlinked).path, go.read(unlinked, package=UNITS)["Length"].package) == ("", UNITS)
    assert by_name(go.link(unlinked, [fixture("base")], package=UNITS)) == by_name(fixture("units"))
    with pytest.raises(UsageError, match="--package PATH"):
        go.link(unlinked, [fixture("base")])
    with pytest.raises(UsageError, match=r"units\.uir: cannot be an import"):
        go.link(fixture("shapes"), [unlinked])
    with pytest.raises(UsageError, match="is package 'example/units', not 'other'"):
        go.link(fixture("units"), package="other")


@pytest.mark.parametrize(("release", "form"), [("go1.19", (0, True, "md5")), ("go1.24-version1", (1, False, "sha256"))])
def test_the_containers_of_experiments(release, form):
    data = exportdata.read(fixture("base", release))
    assert (data.version, data.markers, data.hash) == form
    schema = exportdata.Schema(
        GoSection, parallel=[[GoSection.Obj, GoSection.Name, GoSection.ObjExt, GoSection.ObjDict]]
    )
    assert reencoded(data) == exportdata.link(data, schema=schema).to_bytes() == data.to_bytes()


def test_the_payloads_of_version_0_are_refused():
    with pytest.raises(FormatError, match=r"version 0 .*\n.*Go 1\.20 to 1\.27"):
        go.read(fixture("base", "go1.19"))

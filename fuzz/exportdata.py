"""Fuzz target: export data, through the decoder, the dump, Go's schema and the linker."""

from contextlib import suppress
from pathlib import Path

from objsmith import ObjsmithError, exportdata
from objsmith.exportdata import go, inventory

FIXTURES = Path(__file__).resolve().parents[1] / "tests/exportdata/fixtures"
RELEASE_OF_VERSION = {1: "go1.20", 4: "go1.27.0", 5: "go1.27.3"}


def seeds() -> list[bytes]:
    """Return an archive, bare blobs of each version with and without markers, and a file with stubs."""
    archives = [FIXTURES / name for name in ("go1.20/shapes.a", "go1.26/shapes.a", "go1.26-markers/base.a")]
    archives += [FIXTURES / "go1.27.0/streams.a", FIXTURES / "go1.27.3/reports.a"]
    blobs = [exportdata.read(archive) for archive in archives]
    stubbed = go.split(FIXTURES / "go1.26/units.a")["example/units"]
    return [(FIXTURES / "go1.26/base.a").read_bytes(), *(data.to_bytes() for data in (*blobs, stubbed))]


def check(data: bytes) -> None:
    """Use `data` in every way. One use may fail where the next does not, so each gets its turn."""
    opened = exportdata.read(data)
    for use in (_dump, _look_up, _show_api, _compare, _link, _link_with_import, _rewrap):
        with suppress(ObjsmithError):
            use(opened, data)


def _dump(opened: exportdata.ExportData, _: bytes) -> None:
    "\n".join(inventory.element_lines(opened, [exportdata.GoSection.Pkg, exportdata.GoSection.Type])).encode()


def _look_up(opened: exportdata.ExportData, _: bytes) -> None:
    package = go.read(opened)
    for name in ("Tag", "Pair", "Stack", "Vast"):
        package.get(name)


def _show_api(opened: exportdata.ExportData, _: bytes) -> None:
    package = go.read(opened)
    go.api_source(package).encode()
    go.api_json(package, unexported=True)


def _compare(opened: exportdata.ExportData, _: bytes) -> None:
    package = go.read(opened)
    name = package.path.rpartition("/")[2]
    sound = go.read(FIXTURES / f"go1.27.3/{name if name in ('base', 'streams', 'reports') else 'shapes'}.a")
    go.diff(package, sound, unexported=True)
    go.diff(sound, package)


def _link(opened: exportdata.ExportData, _: bytes) -> None:
    linked = go.link(opened, package=None if go.read(opened).path else "unlinked")
    try:
        again = go.link(linked)
    except ObjsmithError:
        return  # a payload was damaged, and was copied as it was
    assert sum(again.counts) <= sum(linked.counts)


def _link_with_import(opened: exportdata.ExportData, _: bytes) -> None:
    release = "go1.26-markers" if opened.markers else RELEASE_OF_VERSION.get(opened.version, "go1.26")
    go.link(opened, [FIXTURES / release / "base.a"])


def _rewrap(opened: exportdata.ExportData, data: bytes) -> None:
    assert exportdata.read(go.Archive.read(data).to_bytes()).to_bytes() == opened.to_bytes()

"""Fuzz target: export data, through the decoder, the dump, Go's schema and the linker."""

from contextlib import suppress
from pathlib import Path

from objsmith import ObjsmithError, exportdata
from objsmith.exportdata import go, inventory

FIXTURES = Path(__file__).resolve().parents[1] / "tests/exportdata/fixtures"


def seeds() -> list[bytes]:
    """Return an archive, bare blobs of both versions with and without markers, and a file with stubs."""
    archives = [FIXTURES / name for name in ("go1.20/shapes.a", "go1.26/shapes.a", "go1.26-markers/base.a")]
    blobs = [exportdata.read(archive) for archive in archives]
    stubbed = go.split(FIXTURES / "go1.26/units.a")["example/units"]
    return [(FIXTURES / "go1.26/base.a").read_bytes(), *(data.to_bytes() for data in (*blobs, stubbed))]


def check(data: bytes) -> None:
    """Use `data` in every way. One use may fail where the next does not, so each gets its turn."""
    opened = exportdata.read(data)
    for use in (_dump, _look_up, _show_api, _link, _link_with_import, _rewrap):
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


def _link(opened: exportdata.ExportData, _: bytes) -> None:
    linked = go.link(opened, package=None if go.read(opened).path else "unlinked")
    try:
        again = go.link(linked)
    except ObjsmithError:
        return  # a payload was damaged, and was copied as it was
    assert sum(again.counts) <= sum(linked.counts)


def _link_with_import(opened: exportdata.ExportData, _: bytes) -> None:
    release = "go1.26-markers" if opened.markers else "go1.26" if opened.version == 2 else "go1.20"
    go.link(opened, [FIXTURES / release / "base.a"])


def _rewrap(opened: exportdata.ExportData, data: bytes) -> None:
    assert exportdata.read(go.Archive.read(data).to_bytes()).to_bytes() == opened.to_bytes()

"""Export data beside Go's own code, on packages of Go's standard library. Both sides start from a path."""

import os
import subprocess
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from benchmarks.harness import Case, Runner, Timed, tool
from objsmith.exportdata import go

IMPORTER, COPIER = "go/importer", "a copy on Go's pkgbits"
PACKAGE_OF_SIZE = {"small": "sort", "usual": "net/http"}  # "large" is all that net/http and go/types need


def cases(work: Path, size: str) -> Iterator[Case]:
    archives = _compile("net/http", "go/types")
    if size in PACKAGE_OF_SIZE:
        label = PACKAGE_OF_SIZE[size]
        archives = {label: archives[label]}
    else:
        label = f"{len(archives)} packages, one by one"
    wanted = {archive: _middle_name(archive) for archive in archives.values()}
    peers = {IMPORTER: _peer(work, "import", archives), COPIER: _peer(work, "copy", archives)}

    def case(work: str, job: Callable, is_right: Callable, *more_peers: str, **goal: float) -> Case:
        def run() -> None:
            for archive in wanted:
                job(archive)

        def check() -> None:
            assert all(is_right(archive, job(archive)) for archive in wanted)

        has_target = size != "small" and goal
        targets = {IMPORTER: 1 / goal["imports"], COPIER: 2.0} if has_target else {}
        chosen = {name: peers[name] for name in (IMPORTER, *more_peers)}
        return Case(f"Export data: {work}", label, Runner(run, check), chosen, targets)

    def is_listed(archive: str, found: object) -> bool:
        return bool(found) == (wanted[archive] in list(go.read(archive)))

    def has_same_api(archive: str, linked: object) -> bool:
        return set(go.read(linked).declarations()) == set(go.read(archive).declarations())

    def is_complete(archive: str, declarations: list) -> bool:
        return {found.name for found in declarations} >= set(go.read(archive))

    yield case("open, find one", lambda file: wanted[file] in go.read(file), is_listed, imports=0.2)
    yield case("open, find and decode one", lambda file: go.read(file).get(wanted[file]), is_listed)
    yield case("relink", lambda file: go.link(file, merge_types=False), has_same_api, COPIER, imports=0.8)
    yield case("relink, merging types", go.link, has_same_api, COPIER, imports=0.8)
    yield case("whole API", lambda file: go.read(file).declarations(), is_complete, imports=12)
    stubbed = {archive: list(go.split(archive).values()) for archive in wanted}
    yield case("link from stubs", lambda file: go.link(stubbed[file][0], stubbed[file][1:]), has_same_api)


def _middle_name(archive: str) -> str:
    names = [name for name in go.read(archive) if go.is_exported(name)]
    return names[len(names) // 2] if names else "Absent"


def _go(*arguments: str | Path) -> str:
    environment = {**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "local"}
    return subprocess.check_output([tool("go"), *arguments], text=True, env=environment)


@cache
def _compile(*packages: str) -> dict[str, str]:
    listing = _go("list", "-export", "-deps", "-f", "{{if .Export}}{{.ImportPath}}={{.Export}}{{end}}", *packages)
    return dict(line.split("=", 1) for line in listing.splitlines() if line)


@cache
def _peer_process(work: Path) -> subprocess.Popen:
    """Start the peer. It is compiled by hand, since `go build` would not let it import Go's internals."""
    config, source = work / "importcfg", Path(__file__).with_name("export_peer.go")
    config.write_text("".join(f"packagefile {path}={file}\n" for path, file in _compile("go/importer").items()))
    _go("tool", "compile", "-p", "main", "-importcfg", config, "-o", work / "peer.a", source)
    _go("tool", "link", "-importcfg", config, "-o", work / "peer", work / "peer.a")
    return subprocess.Popen([work / "peer"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _peer(work: Path, job: str, archives: dict[str, str]) -> Runner:
    process = _peer_process(work)
    request = "\t".join([job, *(word for pair in archives.items() for word in pair)])

    def run() -> Timed:
        print(request, file=process.stdin, flush=True)
        return Timed(float(process.stdout.readline()))

    return Runner(run)

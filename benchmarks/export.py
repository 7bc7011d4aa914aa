"""Export data beside Go's own code, on packages of Go's standard library. Both sides start from a path."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import Case, Runner, Timed, tool
from objsmith.exportdata import go

IMPORTER, COPIER, APIDIFF = "go/importer", "a copy on Go's pkgbits", "apidiff"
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
    relink_goal = {"imports": 0.8} if size == "usual" else {}  # for many packages, `link_each` has the target
    yield case("relink", lambda file: go.link(file, merge_types=False), has_same_api, COPIER, **relink_goal)
    yield case("relink, merging types", go.link, has_same_api, COPIER, **relink_goal)
    if size == "large":
        yield from _batch_cases(list(wanted), peers[COPIER])
        yield from _comparison_cases(work)
    yield case(
        "whole API", lambda file: go.read(file).declarations(), is_complete, imports=7 if size == "usual" else 12
    )
    stubbed = {archive: list(go.split(archive).values()) for archive in wanted}
    yield case("link from stubs", lambda file: go.link(stubbed[file][0], stubbed[file][1:]), has_same_api)


def _batch_cases(archives: list[str], copier: Runner) -> Iterator[Case]:
    for work, merge_types in {"relink": False, "relink, merging types": True}.items():
        run = partial(go.link_each, archives, merge_types=merge_types)

        def check(run: Callable = run) -> None:
            for archive, linked in zip(archives, run(), strict=True):
                assert set(go.read(linked).declarations()) == set(go.read(archive).declarations())

        label = f"{len(archives)} packages at once"
        yield Case(f"Export data: {work}", label, Runner(run, check), {COPIER: copier}, {COPIER: 2.0})


def _comparison_cases(work: Path) -> Iterator[Case]:
    """Compare the standard library of two releases, command against command.

    This runs only if OBJSMITH_OLD_GO names the `go` of an older release. apidiff comes from GOPATH, by default
    from Debian 12's golang-golang-x-exp-dev.
    """
    old_go = os.environ.get("OBJSMITH_OLD_GO")
    if old_go is None:
        return
    configs = work / "old.importcfg", work / "new.importcfg"
    template = "{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}"
    for config, program in zip(configs, (old_go, tool("go")), strict=True):
        config.write_text(_go("list", "-export", "-f", template, "std", program=program))
    source, gopath = Path(__file__).with_name("export_apidiff.go"), os.environ.get("GOPATH", "/usr/share/gocode")
    _go("build", "-o", work / "apidiff", source, GO111MODULE="off", GOPATH=gopath)

    def run(*command: str | Path) -> str:
        return subprocess.run([*command, *configs], capture_output=True, text=True, check=False).stdout

    ours = partial(run, sys.executable, "-m", "objsmith", "export", "diff")

    def check() -> None:
        assert "(compatible: a new function)" in ours()

    peers = {APIDIFF: Runner(partial(run, work / "apidiff"))}
    yield Case("Export data: compare APIs", "two standard libraries", Runner(ours, check), peers, {APIDIFF: 2.0})


def _middle_name(archive: str) -> str:
    names = [name for name in go.read(archive) if go.is_exported(name)]
    return names[len(names) // 2] if names else "Absent"


def _go(*arguments: str | Path, program: str | None = None, **settings: str) -> str:
    environment = {**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "local", **settings}
    return subprocess.check_output([program or tool("go"), *arguments], text=True, env=environment)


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

"""Go's toolchain as the judge of export data, and small packages that it compiled."""

import os
import subprocess
from pathlib import Path

import pytest

from support.tools import ROOT, need, run

FIXTURES = ROOT / "tests/exportdata/fixtures"
RELEASES = ("go1.20", "go1.23", "go1.24", "go1.26", "go1.26-markers", "go1.27.0", "go1.27.3")
ENVIRONMENT = {
    **os.environ,
    "CGO_ENABLED": "0",
    "GOTOOLCHAIN": "local",
    "GOPROXY": "off",
    "GOFLAGS": "",
    "GOWORK": "off",
}


def fixture(package, release="go1.26"):
    """The path of base, units or shapes, as that release compiled it."""
    return FIXTURES / release / f"{package}.a"


def go(*arguments, **options) -> subprocess.CompletedProcess:
    program = os.environ.get("OBJSMITH_GO") or need("go", "go-nocgo from conda-forge")
    return run(program, *arguments, env=ENVIRONMENT, **options)


def has_release(release):
    """Tell whether the installed Go is that release, such as "go1.27", or a later one."""
    return release in go("list", "-f", "{{context.ReleaseTags}}", "unsafe").stdout


def need_release(release):
    """Skip a test that an older Go cannot compile. The fixtures cover the same ground without it."""
    if not has_release(release):
        pytest.skip(f"needs {release}: name its `go` in OBJSMITH_GO")


def compile_standard(*arguments):
    """Compile standard packages and all that they import, and return their archives by import path."""
    return _list_archives("-deps", *arguments)


def compile_module(folder, path):
    """Make `folder` a module, and return the archives of those of its packages that compile."""
    (folder / "go.mod").write_text(f"module {path}\n\ngo {1.27 if has_release('go1.27') else 1.24}\n")
    return _list_archives("-e", "-trimpath", "./...", cwd=folder)


def _list_archives(*arguments, **options):
    template = "{{if .Export}}{{.ImportPath}}={{.Export}}{{end}}"
    lines = go("list", "-export", "-f", template, *arguments, **options).stdout.splitlines()
    return {path: Path(archive) for path, archive in (line.split("=", 1) for line in lines if line)}


def write_config(path, archives):
    """Write the file that tells Go's compiler and linker where packages are."""
    path.write_text("".join(f"packagefile {name}={archive}\n" for name, archive in archives.items()))
    return path


def build_program(source, archives, folder):
    """Build a main package against `archives`; return the program and the calls that were inlined."""
    folder.mkdir(exist_ok=True)
    config, main, program = (
        write_config(folder / "importcfg", archives),
        folder / "main.a",
        folder / "program",
    )
    notes = go("tool", "compile", "-p", "main", "-importcfg", config, "-m", "-pack", "-o", main, source).stdout
    go("tool", "link", "-importcfg", config, "-o", program, main)
    return program, sorted(line for line in notes.splitlines() if "inlining call to" in line)

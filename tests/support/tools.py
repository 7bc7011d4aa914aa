"""Finding and running the reference tools."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# conda-forge's packages, one environment a folder, as .ci/run lays them out.
CONDA_TOOLS = Path(os.environ.get("OBJSMITH_TOOLS", "~/.cache/objsmith-tools")).expanduser()
SCRIPTS = Path(sys.executable).parent


def missing(what, package):
    """Skip the test, or fail it where every tool is meant to be installed."""
    message = f"needs {what}: install {package}"
    if os.environ.get("OBJSMITH_REQUIRE_TOOLS"):
        pytest.fail(message)
    pytest.skip(message)


def need(program, package):
    """Return the path of a program from conda-forge's environments or PATH."""
    native = [str(folder) for folder in sorted(CONDA_TOOLS.glob("*/bin")) if not folder.parent.name.endswith("aarch64")]
    folders = [*native, os.environ.get("PATH", "")]
    return shutil.which(program, path=os.pathsep.join(folders)) or missing(program, package)


def need_file(path, package):
    """Return `path`, which a package installs."""
    return Path(path) if Path(path).exists() else missing(path, package)


def need_module(name):
    """Import a Python package that is only used as a reference."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(name, f"{name.partition('.')[0]} from PyPI")


def run(*command, status=0, **options):
    """Run a command, check its exit status (None: any), and return the finished process."""
    words = [str(word) for word in command]
    if os.name == "nt" and _is_elf(Path(options.get("cwd") or ".", words[0])):
        pytest.skip("not on Windows: it runs a Linux program")
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=240, **options)
    assert status in (None, done.returncode), f"{words} exited {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def _is_elf(path):
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"

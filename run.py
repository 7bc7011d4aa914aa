#!/usr/bin/env python3
"""Set up `.venv` if need be, then run one of: demo, test [pytest's arguments], bench [topics and options]."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# For each job: what to install, and Python's arguments.
JOBS = {
    "demo": (".", ["examples/hello.py"]),
    "test": (".[test]", ["-m", "pytest", "-q", "-n", "auto", "--dist", "loadgroup"]),
    "bench": (".[bench]", ["-m", "benchmarks"]),
}


def install(requirement: str) -> None:
    """Install the checkout into `.venv`, unless that was done since pyproject.toml last changed."""
    record = ENVIRONMENT / f"installed{requirement.strip('.')}.toml"
    project = (ROOT / "pyproject.toml").read_bytes()
    if record.exists() and record.read_bytes() == project:
        return
    print(f"Installing {requirement} into {ENVIRONMENT}", file=sys.stderr)
    if not PYTHON.with_name("pip" + PYTHON.suffix).exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement], cwd=ROOT, check=True)
    record.write_bytes(project)


def main() -> int | str:
    if sys.version_info < (3, 11):  # noqa: UP036
        return "objsmith needs Python 3.11 or later."
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        return __doc__
    requirement, arguments = JOBS[sys.argv[1]]
    try:
        install(requirement)
    except subprocess.CalledProcessError as failure:
        return f"Set-up failed: {' '.join(map(str, failure.cmd))}"
    return subprocess.run([PYTHON, *arguments, *sys.argv[2:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())

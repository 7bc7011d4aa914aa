"""What the tests of `load()` share."""

import os
import shlex
import sys
from ctypes import CFUNCTYPE, c_int
from pathlib import Path

from objsmith import ObjectWriter
from support import wine
from support.machines import HOST
from support.programs import compiled
from support.tools import ROOT, run

# Under an emulator, this says how to start another Python.
PYTHON = shlex.split(os.environ.get("OBJSMITH_TEST_PYTHON", "")) or [sys.executable]
ROUTES = ("direct", "linked")
TRIPLES = {"msvc": wine.MSVC, "gnu": wine.GNU}
WINDOWS_SOURCES = ROOT / "tests/loader/windows"
Note = CFUNCTYPE(None, c_int)
_PRELUDE = """
from ctypes import *
from objsmith import load
import faulthandler; faulthandler.dump_traceback_later(120, exit=True)
"""


def call(module, name="f"):
    return module.function(name, c_int)()


def by_route(route, *inputs):
    """Return inputs that take a route: a thread-local needs the dynamic linker."""
    if route == "direct":
        return list(inputs)
    local = ObjectWriter(HOST.target)
    local.zeros("unused_thread_local", 4, thread_local=True, binding="local")
    return [*inputs, local]


def route_of(module):
    return "linked" if module._claim.resource.library else "direct"


def saved(name, source, route="direct", options="-fPIC", language="c"):
    """Compile some code into a file in the current folder, and return the file's name."""
    extra = "\nstatic __thread int unused __attribute__((used));" * (route == "linked")
    Path(name).write_bytes(compiled(HOST, source + extra, options, language))
    return name


def windows_object(name, flavour):
    return wine.compile_c((WINDOWS_SOURCES / f"{name}.c").read_text(), triple=TRIPLES[flavour])


def in_new_process(script, **options):
    """Run a script that may crash, hang or end the process, and return what it prints."""
    environment = {**os.environ, "PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}"}
    return run(*PYTHON, "-c", _PRELUDE + script, env=environment, **options).stdout


def mappings():
    """Return the start, end and permissions of each of this process's mappings."""
    rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    return [(*(int(bound, 16) for bound in row[0].split("-")), row[1][:3]) for row in rows]


def permissions(address):
    return next((mode for start, end, mode in mappings() if start <= address < end), None)

"""Driving `--incremental` as a build system does, with a server of the test's own."""

import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from objsmith import X86_64, ObjectWriter, Ref
from support.tools import SCRIPTS, run

LINKER, OBJSMITH = SCRIPTS / "ld.objsmith", SCRIPTS / "objsmith"
DIRECT = [sys.executable, "-c", "import sys, objsmith.cli.main as main; sys.exit(main.ld_main())", "--incremental"]


def write_program(status, path="a.o", padding=0, calls=()):
    obj = ObjectWriter(X86_64, check=False)
    code = b"\x90" * padding + b"\xbf" + status.to_bytes(4, "little") + bytes.fromhex("b83c000000 0f05")
    refs = [(len(code) + 1 + 5 * row, Ref.CALL, name) for row, name in enumerate(calls)]
    obj.function("_start", code + b"\xe8\0\0\0\0" * len(calls), refs=refs, unwind=[])
    obj.write(path)


def link(*words, **options):
    return run(LINKER, "--incremental", *(words or ("a.o", "-o", "out")), **options)


def start_link(*words):
    return subprocess.Popen([LINKER, "--incremental", *words], stderr=subprocess.PIPE, text=True)


def exit_code(path="./out"):
    return run(path, status=None).returncode


def status():
    return run(OBJSMITH, "server", "status").stdout


def processes():
    """The supervisor, and then its workers."""
    return list(map(int, re.findall(r"process (\d+)", status())))


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def served_links():
    return sum(map(int, re.findall(r"links: (\d+)", status())))


@contextmanager
def holding(path):
    """Make whoever opens `path` wait until the block ends. Yield a function that returns once someone is waiting."""
    import fcntl

    with open(path, "rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: wait_for(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)

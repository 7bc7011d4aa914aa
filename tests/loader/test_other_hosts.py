"""The other tests, in AArch64's own Python under qemu and in Windows' under wine."""

import os
import shlex
from pathlib import Path

import pytest

from support import wine
from support.loading import TRIPLES, WINDOWS_SOURCES, windows_object
from support.machines import ARM
from support.systems import aarch64_python
from support.tools import ROOT, need, run

# Emulation is slow, so this is a sample. OBJSMITH_LOAD_AARCH64 may give another expression for pytest's -k.
SAMPLE = os.environ.get(
    "OBJSMITH_LOAD_AARCH64",
    "exceptions or erratum or init_and_fini or started_a_thread or within_and_between or any_distance"
    " or thread_local_destructor or (random_modules and 1) or (compiled_code and gcc)"
    " or (any_moment and True)",
)


@pytest.mark.skipif(ARM.is_host, reason="the tests already run on AArch64")
def test_under_qemu():
    python = [need("qemu-aarch64", "qemu-user"), "-L", str(ARM.sysroot), str(aarch64_python())]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "OBJSMITH_TEST_PYTHON": shlex.join(python)}
    arguments = ["-m", "pytest", "-q", "-pno:cacheprovider", "--assert=plain", Path(__file__).parent, "-k", SAMPLE]
    summary = run(*python, *arguments, env=environment).stdout.splitlines()[-1]
    assert " passed" in summary and "skipped" not in summary


def test_under_wine(tmp_path):
    for source in WINDOWS_SOURCES.glob("*.c"):
        for flavour in TRIPLES:
            Path(f"{source.stem}-{flavour}.obj").write_bytes(windows_object(source.stem, flavour))
    arguments = ["-m", "pytest", "-q", "-pno:cacheprovider", "--tb=short", Path(__file__).with_name("test_windows.py")]
    summary = wine.python(*arguments, env={"OBJSMITH_TEST_OBJECTS": f"Z:{tmp_path}"}).stdout.splitlines()[-1]
    assert " passed" in summary and "skipped" not in summary

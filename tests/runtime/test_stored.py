"""The files in runtime/data are what the scripts in tools/ make of today's sources."""

import zlib
from pathlib import Path

import pytest

from objsmith.runtime.stored import DATA
from support.systems import RELEASES, SYSTEMS, system_root
from support.tools import need
from tools import build_glibc_table, build_runtime


@pytest.mark.parametrize("archive", build_runtime.ARCHIVES)
def test_archive_is_current(archive):
    need(build_runtime.COMPILER, "clang-16"), need(build_runtime.NM, "llvm")
    stale = [name for name, data in build_runtime.build(archive).items() if Path(DATA, name).read_bytes() != data]
    assert not stale, f"run tools/build_runtime.py {archive}"


def test_glibc_table_is_current(machine):
    for release in RELEASES:
        system_root(machine, release)
    is_current = build_glibc_table.build(machine.name, SYSTEMS) == Path(DATA, f"glibc-{machine.name}.txt").read_text()
    assert is_current, f"run tools/build_glibc_table.py {SYSTEMS}"


def test_glibc_tables_add_little_to_the_wheel():
    assert 0 < sum(len(zlib.compress(path.read_bytes())) for path in Path(DATA).glob("glibc-*")) < 100_000

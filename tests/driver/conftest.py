import pytest

from objsmith import link
from support.linking import Elf


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build(machine):
    """Link for the machine under test, and return the file as readelf sees it."""

    def build(inputs, output="program", **options):
        assert not link(inputs, output, **{"sysroot": machine.sysroot, **options}).warnings
        return Elf(machine, output)

    return build

import pytest

from support.linking import PROGRAMS, Workshop
from support.machines import ARM, X86


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def shop(machine, folder):
    return Workshop(machine)


@pytest.fixture
def x86(folder):
    """For what only x86-64 has, and for what does not depend on the machine."""
    return Workshop(X86)


@pytest.fixture
def arm(folder):
    return Workshop(ARM)


@pytest.fixture(params=PROGRAMS)
def kind(request):
    return request.param

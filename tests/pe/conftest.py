import pytest

from objsmith import link
from support import wine


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def output_of():
    """Link a program, run it, and return what it prints."""

    def run(inputs, *arguments, status=0, input=None, **options):
        link(inputs, "program.exe", **options)
        return wine.run("./program.exe", *arguments, status=status, input=input).stdout

    return run

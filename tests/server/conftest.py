import os

import pytest

from support.server import OBJSMITH, write_program
from support.tools import run


@pytest.fixture(autouse=True)
def sockets(tmp_path, monkeypatch):
    """Give each test servers of its own, in a folder whose path is too long for a socket's."""
    runtime = tmp_path / ("run" * 40)
    runtime.mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    monkeypatch.setenv("OBJSMITH_SERVER_IDLE_SECONDS", "60")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    write_program(1)
    yield runtime / f"objsmith-{os.geteuid()}"
    run(OBJSMITH, "server", "stop", status=None)

import sys

import pytest

from support.loading import ROUTES

collect_ignore_glob = ["test_[!w]*.py" if sys.platform == "win32" else "test_windows.py"]


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param

import gc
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


@pytest.fixture
def allocated_blocks():
    """A function that counts Python's objects, apart from garbage and the names in the interpreter's caches."""

    def count():
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return sys.getallocatedblocks()

    return count

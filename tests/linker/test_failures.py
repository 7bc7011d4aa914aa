"""When the system fails a link, or changes its output afterwards: a right result or a clear error."""

import errno
import mmap
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from objsmith import ObjsmithError
from objsmith.linker.api import link_file
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.linking import memo, threads


@pytest.fixture
def large(x86):
    """A link that is large enough for threads and for a mapped output, and its bytes."""
    x86.start(rest=".data\n.fill 17 << 20, 1, 1")
    x86.compile("more.s", ".data\n.fill 5 << 20, 1, 2")
    options = LinkOptions(inputs=(Input("start.o"), Input("more.o")), output="out/program")
    os.mkdir("out")
    return options, link_file(options).to_bytes()


def fail(error):
    def raiser(*_, **__):
        raise error

    return raiser


def test_a_link_goes_on_without_threads(large, monkeypatch):
    monkeypatch.setattr(memo, "thread_count", lambda: 3)
    monkeypatch.setattr(threads, "start_new_thread", start := Mock(side_effect=RuntimeError("can't start new thread")))
    assert link_file(large[0]).to_bytes() == large[1]
    assert start.called


def test_one_large_batch_starts_no_thread(large, x86, monkeypatch):
    x86.compile("more.s", ".data\n.byte 2")
    monkeypatch.setattr(memo, "thread_count", lambda: 3)
    monkeypatch.setattr(threads, "start_new_thread", start := Mock())
    link_file(large[0])
    assert not start.called


def test_an_output_that_cannot_be_mapped_is_written(large, monkeypatch):
    real = mmap.mmap

    def only_inputs(descriptor, size, *more, **named):
        return real(descriptor, size, *more, **named) if more or named else fail(OSError(errno.ENODEV, "no"))()

    monkeypatch.setattr(mmap, "mmap", only_inputs)
    link_file(large[0])
    assert Path("out/program").read_bytes() == large[1]


def test_a_failed_write_leaves_the_old_output_and_nothing_else(large):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(ObjsmithError, match="out/program: cannot write: File too large"):
            link_file(large[0])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert os.listdir("out") == ["program"] and Path("out/program").read_bytes() == large[1]


def test_to_bytes_gives_its_own_link_or_an_error(large):
    linked = link_file(large[0])
    os.rename("out/program", "moved")
    Path("out/program").write_bytes(b"another file")
    assert linked.to_bytes() == large[1]
    for damage in (lambda: shutil.copyfile("start.o", "out/program"), lambda: os.truncate("out/program", 0)):
        linked = link_file(large[0])
        damage()
        with pytest.raises(ObjsmithError, match="changed after the link"):
            linked.to_bytes()

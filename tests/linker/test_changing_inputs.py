"""Inputs that change under a link, or between a session's links."""

import mmap
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from objsmith import Session, embed, link
from support.tools import run

if sys.platform != "linux":
    pytest.skip("these use Linux's signals and mappings", allow_module_level=True)

# Do something to the input just before a pass runs.
SCRIPT = """if True:
    import os, shutil, signal, sys
    from objsmith.cli.main import ld_main
    from objsmith.linker import pipeline
    original = pipeline.{step}
    def {step}(*arguments):
        {action}
        return original(*arguments)
    pipeline.{step} = {step}
    sys.exit(ld_main(["start.o", "large.o", "-o", "folder/out"]))"""


@pytest.fixture
def link_while(x86):
    x86.start()
    embed({"blob": b"A" * (9 << 20)}, "large.o", target=x86.machine.target)
    os.mkdir("folder")
    return lambda step, action: run(sys.executable, "-c", SCRIPT.format(step=step, action=action), status=None)


@pytest.mark.parametrize(
    ("step", "action"),
    [
        ("ingest", "os.truncate('large.o', 100)"),
        ("select", "os.truncate('large.o', 0)"),
        ("fill_frames", "os.truncate('large.o', 5000)"),
        ("select", "open('large.o', 'r+b', 0).write(b'junk')"),
    ],
)
def test_an_input_that_is_cut_or_overwritten_is_an_error(link_while, step, action):
    done = link_while(step, action)
    assert (done.returncode, os.listdir("folder")) == (1, [])
    assert "error: large.o: the file changed during the link" in done.stderr


def test_an_input_that_is_replaced_links_as_it_was(link_while):
    assert link_while("select", "os.unlink('large.o'); open('large.o', 'w')").returncode == 0
    assert b"A" * (9 << 20) in Path("folder/out").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGBUS])
def test_a_killed_link_leaves_no_file(link_while, number):
    done = link_while("fill_frames", f"os.kill(os.getpid(), {number}); os.kill(os.getpid(), {number})")
    assert (done.returncode, os.listdir("folder")) == (-number, [])


def test_a_session_reads_again_a_file_that_is_open_for_writing(x86):
    x86.compile("main.c", 'char text[] = "edition 0"; int main(void) { return 0; }')
    session = Session()
    with open("main.o", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        digit = mapped.find(b"edition 0") + 8
        mapped[digit] = ord("1")
        time.sleep(0.05)  # until the file's times look settled
        assert b"edition 1" in session.link(["main.o"]).to_bytes()
        mapped[digit] = ord("2")  # the page is dirty already, so the times stay
        assert session.link(["main.o"]).to_bytes() == link(["main.o"]).to_bytes()

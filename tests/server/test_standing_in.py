"""What a direct link would see of its process, a link through the server sees too."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import (
    DIRECT,
    LINKER,
    exit_code,
    holding,
    link,
    processes,
    served_links,
    status,
    write_program,
)
from support.tools import need, run

if sys.platform != "linux":
    pytest.skip("the server is for Linux", allow_module_level=True)

SERVED = [LINKER, "--incremental"]


def in_shell(script, command):
    """Run `script`, in which "$@" is the linker. Return all that it leaves behind."""
    Path("out").unlink(missing_ok=True)
    words = [need("bash", "bash"), "-c", script, "bash", *command]
    done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    return done.returncode, done.stdout, done.stderr, Path("out").exists() and Path("out").read_bytes()


def assert_same_as_direct(script, status=0):
    direct = in_shell(script, DIRECT)
    assert direct[0] == status, (script, direct[2])
    assert in_shell(script, SERVED) == direct, script
    return direct


@pytest.fixture
def ways_to_descriptor_7():
    """Every way to name an input. A decoy waits further along the search path."""
    os.symlink("/dev/fd", "open files")
    os.symlink("/proc/self/fd/7", "libseven.a")
    os.mkdir("decoy")
    write_program(2, "decoy/libseven.a")
    Path("script").write_text("INPUT(/dev/fd/7)")
    Path("quoted").write_text("'open files/7'")
    shutil.copy("a.o", "member.o")
    run(need("ar", "binutils"), "rcT", "thin.a", "member.o")
    os.unlink("member.o")
    os.symlink("/dev/fd/7", "member.o")
    return ["/dev/fd/7", "'open files/7'", "@quoted", "script", "-L. -Ldecoy -lseven", "thin.a"]


def test_the_server_reads_the_clients_open_files(ways_to_descriptor_7):
    scripts = [f'"$@" {way} -o out 7<a.o' for way in ways_to_descriptor_7]
    scripts += ['"$@" /dev/stdin -o out <a.o', '"$@" /dev/fd/300 -o out 300<a.o', '"$@" a.o -o /dev/fd/8 8>out']
    for script in scripts:
        assert in_shell(script, SERVED)[:3] == (0, b"", b""), script
        os.chmod("out", 0o755)
        assert exit_code() == 1, script
    assert served_links() == len(scripts)


def test_pipes_are_left_to_the_client(ways_to_descriptor_7):
    scripts = [f'"$@" {way} -o out 7< <(cat a.o)' for way in ways_to_descriptor_7[:3]]
    scripts += [
        'mkfifo pipe; echo a.o >pipe & "$@" @pipe -o out; rm pipe',
        'mkfifo pipe; cat a.o >pipe & "$@" pipe -o out; rm pipe',
        "\"$@\" a.o -o 'open files/1' | cat >out",
        '"$@" /dev/fd/600 -o out 600<a.o',
    ]
    expected = in_shell('"$@" a.o -o out', DIRECT)
    for script in scripts:
        assert in_shell(script, SERVED) == expected, script
    assert (served_links(), "/out: process" in status()) == (0, True)


def test_a_descriptor_that_the_client_lacks_is_not_the_last_clients_or_the_servers():
    in_shell('"$@" /dev/fd/7 -o out 7<a.o', SERVED)
    for number in (3, 4, 7):
        assert b"No such file" in assert_same_as_direct(f'"$@" /dev/fd/{number} -o out', status=1)[2]


def test_nothing_is_printed_twice_when_the_client_takes_over():
    _, printed, _, _ = assert_same_as_direct('"$@" a.o -V -t -y _start -Map /dev/stderr -o out 2>&1')
    assert [printed.count(text) for text in (b"emulations", b"definition of _start", b"Size")] == [1, 1, 1]


def test_nothing_is_printed_twice_when_the_server_is_killed():
    words = ["a.o", "-V", "slow.o", "--allow-multiple-definition", "-t", "-o", "out"]
    write_program(9, "slow.o")
    expected = run(*DIRECT, *words).stdout
    with holding("slow.o") as wait_for_opener:
        client = subprocess.Popen([*SERVED, *words], stdout=subprocess.PIPE, text=True)
        wait_for_opener()
        os.kill(processes()[1], signal.SIGKILL)
    assert (client.communicate()[0], client.returncode, exit_code()) == (expected, 0, 1)


def test_streams_that_fail():
    assert b"No space left" in assert_same_as_direct('"$@" a.o -M -o out >/dev/full', status=1)[2]
    assert_same_as_direct('exec 5> >(:); wait $!; "$@" a.o -M -o out >&5', status=128 + signal.SIGPIPE)
    assert_same_as_direct('"$@" a.o -M -o out >&-', status=1)
    assert served_links() == 2


def test_the_terminal_is_the_clients():
    link()
    Path("to-terminal").symlink_to("/dev/tty")
    ours, theirs = os.openpty()
    in_terminal = [need("setsid", "util-linux"), "--ctty", "--wait"]
    subprocess.run([*in_terminal, *SERVED, "a.o", "-Map", "to-terminal", "-o", "out"], stdin=theirs, check=True)
    os.set_blocking(ours, False)
    assert b"_start" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_limits_are_the_clients():
    write_program(1, padding=1 << 20)
    link()
    assert b"File too large" in assert_same_as_direct('ulimit -f 64; "$@" a.o -o out', status=1)[2]
    assert_same_as_direct('ulimit -n 40; "$@" a.o -o out')
    link()
    assert (status().count("ends when idle"), served_links()) == (3, 4)
    for limit in ("-v 8000000", "-S -d 8000000", "-t 100"):
        assert in_shell(f'ulimit {limit}; "$@" a.o -o out', SERVED)[0] == 0
    assert served_links() == 4


def test_priority_and_processors_are_the_clients():
    link()
    own, processor = os.nice(0), min(os.sched_getaffinity(0))
    run("nice", "-n", "1", need("taskset", "util-linux"), "-c", processor, *SERVED, "a.o", "-o", "nicer")
    worker = int(re.search(r"nicer: process (\d+)", status())[1])
    assert (os.getpriority(os.PRIO_PROCESS, worker), os.sched_getaffinity(worker)) == (min(own + 1, 19), {processor})


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can change its rights")
def test_rights_are_the_clients():
    os.chown("a.o", 65534, 4242)
    os.chmod("a.o", 0o040)
    link()
    powerless = f"{need('setpriv', 'util-linux')} --bounding-set=-all --inh-caps=-all"
    assert b"Permission denied" in assert_same_as_direct(f'{powerless} --clear-groups "$@" a.o -o out', status=1)[2]
    assert_same_as_direct(f'{powerless} --groups=4242 "$@" a.o -o out')
    assert served_links() == 3


def test_mounts_are_the_clients():
    unshare = need("unshare", "util-linux")
    if run(unshare, "--mount", "mount", "--bind", "a.o", "a.o", status=None).returncode:
        pytest.skip("this process may not make a mount namespace")
    write_program(5, "other.o")
    words = [*SERVED, os.path.abspath("a.o"), "-o", "out"]
    run(*words)
    run(unshare, "--mount", "sh", "-c", 'mount --bind other.o a.o && "$@"', "sh", *words)
    assert (exit_code(), served_links()) == (5, 2)


# Linux's calls: make a Landlock rule set on creating files, allow that in one folder, and enter the sandbox.
SANDBOX = """import ctypes, os, struct, sys
libc, make_file = ctypes.CDLL(None), 1 << 8
rules = libc.syscall(444, struct.pack("Q", make_file), ctypes.c_size_t(8), 0)
libc.syscall(445, rules, 1, struct.pack("=Qi", make_file, os.open(sys.argv[1], os.O_PATH)), 0)
libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0)))
sys.exit(77) if libc.syscall(446, rules, 0) else os.execv(sys.argv[2], sys.argv[2:])
"""


def test_the_sandbox_is_the_clients():
    def link_in_sandbox(folder, output):
        return run(sys.executable, "-c", SANDBOX, folder, *SERVED, "a.o", "-o", output, status=None).returncode

    os.mkdir("first"), os.mkdir("second")
    if (code := link_in_sandbox("first", "first/out")) == 77:
        pytest.skip("this kernel has no Landlock")
    assert (code, served_links()) == (0, 1)
    assert [link_in_sandbox("second", output) for output in ("second/out", "first/other")] == [0, 1]


def test_make_gets_its_job_slots_and_its_pipes_back():
    rule = f"all: out1 out2 out3 out4\nout%:\n\t+@{LINKER} --incremental a.o -o $@\n"
    Path("Makefile").write_text(rule)
    done = run(need("make", "make"), "-j2")  # make counts the slots as it ends, and complains of any that are missing
    assert (done.stdout, done.stderr, served_links()) == ("", "", 4)
    held = {os.readlink(path) for process in processes() for path in Path(f"/proc/{process}/fd").iterdir()}
    assert [name for name in held if name.startswith("pipe:")] == []

"""`--incremental` as build systems use it: the link behaves as a direct one, whatever happens to the server."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import objsmith
from objsmith.cli.main import ld_main
from support.server import (
    DIRECT,
    LINKER,
    OBJSMITH,
    exit_code,
    has_ended,
    holding,
    link,
    processes,
    start_link,
    status,
    wait_for,
    write_program,
)
from support.tools import need, run

if sys.platform != "linux":
    pytest.skip("the server is for Linux", allow_module_level=True)

NOBODY = 65534


def test_a_series_of_edits_goes_to_one_session_until_the_server_is_stopped(sockets):
    Path("line").write_text("a.o '@the rest'")
    Path("the rest").write_bytes(b"--incremental\r\n-o 'o'ut\r\n")
    for number in range(3):
        write_program(number)
        run(LINKER, "@line")
        assert exit_code() == number
    assert re.search(r"/work/out: process \d+, \d+ MB, links: 3", status())
    running = processes()
    assert run(OBJSMITH, "server", "stop").stdout == f"stopped process {running[0]}\n"
    wait_for(lambda: all(map(has_ended, running)))
    assert (status(), os.listdir(sockets)) == ("no server is running\n", [])


def test_no_process_stays_without_the_option(sockets):
    shutil.copy("a.o", "b-incremental.o")
    Path("line").write_text("a.o -rpath --incremental")
    for words in (["b-incremental.o"], ["a.o", "--incremental", "--no-incremental"], ["@line"]):
        run(LINKER, *words)
    assert exit_code("./a.out") == 1
    assert not sockets.exists()


def test_gcc_and_objsmith_link_reach_the_server():
    Path("ld").symlink_to(LINKER)
    Path("hello.c").write_text('int puts(const char *); int main(void) { puts("hello"); }')
    run(need("gcc", "gcc"), "-c", "hello.c")
    run(need("gcc", "gcc"), "-B.", "-Wl,--incremental", "hello.o", "-o", "by-gcc")
    run(OBJSMITH, "link", "--incremental", "hello.o", "-o", "ours")
    assert [run(name).stdout for name in ("./by-gcc", "./ours")] == ["hello\n"] * 2
    assert Path("ours").read_bytes() == objsmith.link(["hello.o"], incremental=True).to_bytes()
    assert len(processes()) == 3
    assert (
        "unrecognized arguments: --nonsense"
        in run(OBJSMITH, "link", "--incremental", "x", "--nonsense", status=2).stderr
    )


def test_it_behaves_as_a_direct_link(monkeypatch):
    link()
    os.mkdir("föl der")
    write_program(2, "föl der/a.o")
    write_program(3, "föl der/bad.o", calls=["größe"])
    for words, environment in [
        ("a.o -o out --print-map -t", {}),
        ("bad.o -o out", {}),
        ("bad.o -o out", {"PYTHONIOENCODING": "ascii"}),
        ("a.o -shared -o out", {"LD_RUN_PATH": "/one"}),
        ("a.o -shared -o out", {}),
        ("a.o -o missing/out", {}),
        ("--no-such-option", {}),
    ]:
        outcomes = []
        for command in (DIRECT, [LINKER, "--incremental"]):
            done = run(*command, *words.split(), status=None, cwd="föl der", umask=0o027, env=os.environ | environment)
            output = Path("föl der/out")
            outcomes.append((done.returncode, done.stdout, done.stderr, output.read_bytes(), output.stat().st_mode))
        assert outcomes[0] == outcomes[1]
    assert "der/out: process" in status()
    assert {os.readlink(f"/proc/{process}/cwd") for process in processes()} == {"/"}


def test_the_server_holds_none_of_the_builds_pipes():
    for _ in range(2):  # the link that starts the server, and one that finds it
        reading, writing = os.pipe()
        subprocess.run([LINKER, "--incremental", "a.o"], stdout=writing, stderr=writing, pass_fds=[writing], check=True)
        os.close(writing)
        os.set_blocking(reading, False)
        assert os.read(reading, 1) == b""
        os.close(reading)


@contextmanager
def blocked_link():
    write_program(9, "slow.o")
    with holding("slow.o") as wait_for_opener:
        client = start_link("slow.o", "-o", "out")
        wait_for_opener()
        yield client


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_client_stops_the_link(number):
    link()
    worker, before = processes()[1], Path("out").read_bytes()
    with blocked_link() as client:
        client.send_signal(number)
        assert client.communicate()[1] == ""
        assert client.returncode == (-number if number == signal.SIGKILL else 128 + number)
        wait_for(lambda: has_ended(worker))
    assert (Path("out").read_bytes(), sorted(os.listdir())) == (before, ["a.o", "out", "slow.o"])
    link()


def test_ctrl_c_while_the_client_waits_for_the_server():
    link()
    supervisor = processes()[0]
    os.kill(supervisor, signal.SIGSTOP)
    client = start_link("a.o", "-o", "other")
    wait_for(lambda: any(map(Path.is_socket, Path(f"/proc/{client.pid}/fd").glob("[3-9]"))))
    client.send_signal(signal.SIGINT)
    outcome = client.communicate()[1], client.returncode, os.path.exists("other")
    os.kill(supervisor, signal.SIGCONT)
    assert outcome == ("", 128 + signal.SIGINT, False)


def test_a_slow_link_is_waited_for_and_holds_up_no_other():
    with blocked_link() as client:
        link("a.o", "-o", "other")
        link()  # the same output: this one links in its own process
        time.sleep(5.5)  # longer than a client waits for a silent server
        assert "links: 0, linking now" in status()
    assert (client.communicate()[1], client.returncode, exit_code()) == ("", 0, 9)


@pytest.mark.parametrize("which", [0, 1], ids=["supervisor", "worker"])
def test_a_hung_server_is_replaced(which):
    link()
    hung = processes()[which]
    os.kill(hung, signal.SIGSTOP)
    for number in (2, 3):
        write_program(number)
        link()  # this also waits until nobody holds its pipes
        assert exit_code() == number
    wait_for(lambda: has_ended(hung))
    assert "links: 1" in status()


def test_random_edits_with_kills_at_random_moments():
    generator, kills = random.Random(16), 0
    write_program(0, "big.o", padding=3 << 20)
    big = ["big.o", "--allow-multiple-definition", "--build-id"]
    for number in range(24):
        write_program(number, padding=generator.choice([0, 10, 20, 5000]))
        victims = processes() if number % 3 == 2 else []
        client = start_link("a.o", *big, "-o", "out")
        if victims:
            # Wait for the worker to take on the link: it then has our folder as its own.
            deadline = time.monotonic() + 5
            while client.poll() is None and time.monotonic() < deadline:
                if os.path.realpath(f"/proc/{victims[-1]}/cwd") != "/":
                    break
            time.sleep(generator.random() / 200)
            for victim in generator.choice([victims[:1], victims[1:], victims]):
                os.kill(victim, signal.SIGKILL)
                kills += 1
        assert (client.communicate()[1], client.returncode, exit_code()) == ("", 0, number)
        assert ld_main(["--incremental", "a.o", *big, "-o", "cold"]) == 0
        assert Path("out").read_bytes() == Path("cold").read_bytes()
    assert kills >= 8


def test_parallel_links_start_one_server(sockets):
    for number in range(6):
        write_program(number, f"{number}.o")
    clients = [start_link(f"{number}.o", "-o", f"out{number}") for number in range(6)]
    assert [(client.communicate()[1], client.returncode) for client in clients] == [("", 0)] * 6
    assert [exit_code(f"./out{number}") for number in range(6)] == list(range(6))
    assert (len(os.listdir(sockets)), len(processes())) == (1, 7)


def test_the_oldest_sessions_go_when_memory_is_short(monkeypatch):
    monkeypatch.setenv("OBJSMITH_SERVER_MEGABYTES", "150")
    write_program(1, padding=30 << 20)
    for name in ("first", "second", "third", "fourth"):
        link("a.o", "-o", name)
    shown = status()
    assert ("fourth" in shown, "first" in shown) == (True, False)
    assert int(re.search(r"holds (\d+) of 150 MB", shown)[1]) <= 150


def test_an_idle_server_ends(monkeypatch, sockets):
    monkeypatch.setenv("OBJSMITH_SERVER_IDLE_SECONDS", "2")
    link()
    wait_for(lambda: not os.listdir(sockets))
    monkeypatch.setenv("OBJSMITH_SERVER_IDLE_SECONDS", "ten")
    assert "OBJSMITH_SERVER_IDLE_SECONDS: 'ten' is not a whole number" in link(status=1).stderr


def test_another_installation_gets_another_server(sockets, tmp_path):
    shutil.copytree(Path(objsmith.__file__).parent, tmp_path / "other/objsmith")
    link()
    link(env=os.environ | {"PYTHONPATH": "../other"})
    assert len(os.listdir(sockets)) == 2
    assert status().count("links: 1") == 2


def test_a_folder_that_others_can_enter_is_not_used(sockets):
    sockets.mkdir()
    sockets.chmod(0o755)
    link()
    assert (exit_code(), os.listdir(sockets)) == (1, [])
    assert "other users can enter the folder" in run(OBJSMITH, "server", "status", status=1).stderr


def as_nobody(action):
    """Run `action` in a child that belongs to another user, and return the child's exit code."""
    if not (child := os.fork()):
        try:
            os.seteuid(NOBODY)
            os._exit(action())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can act as two users")
def test_each_side_checks_the_others_user(sockets):
    from objsmith.cli.server import connection

    link()
    (name,) = os.listdir(sockets)
    os.chmod(sockets / name, 0o777)
    handle = os.open(sockets / name, os.O_PATH)  # reaches our own test socket past the private folder

    def ask_for_status():
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(f"/proc/self/fd/{handle}")
            try:
                connection.send(caller, (connection.STATUS, None))
                return len(connection.receive(caller)[0])
            except ConnectionError:
                return 0

    assert (ask_for_status(), as_nobody(ask_for_status)) == (3, 0)
    run(OBJSMITH, "server", "stop")
    folder = os.open(sockets, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as stand_in:
        stand_in.bind(connection.address(folder, name))
        assert as_nobody(lambda: stand_in.listen() or 0) == 0  # the socket now counts as that user's
        link()
        assert (exit_code(), stand_in.accept()[0].recv(1)) == (1, b"")


def test_the_client_imports_next_to_nothing():
    link()
    script = "import sys; sys.argv[1:] = ['--incremental', 'a.o']; from objsmith.cli.scripts import ld; ld()"
    imports = [
        set(re.findall(r"\| +([\w.]+)\n", run(sys.executable, "-X", "importtime", "-c", code).stderr))
        for code in (script, "pass")
    ]
    assert {name for name in imports[0] - imports[1] if not name.startswith("objsmith")} <= {"_socket", "gc"}

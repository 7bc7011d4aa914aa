"""The process that holds one output's session. For each link it stands in for the client that asked."""

import fcntl
import gc
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from objsmith.cli.main import guarded, limit_numpy
from objsmith.cli.server import connection
from objsmith.cli.server.descriptors import detach_streams

_HEARTBEAT_MS = 500
_LOW_DESCRIPTORS = 64  # shells hand out numbers below this
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_INTERRUPTED = {128 + number for number in _STOP_SIGNALS}


def preload() -> None:
    """Import the linker before the fork, so that no worker has to."""
    limit_numpy()
    for module in ("cli.ld", "cli.ld.job", "cli.link", "driver.link", "linker.api"):
        import_module(f"objsmith.{module}")


def serve(channel: socket.socket) -> None:
    """Do each link that the supervisor passes on, until it closes the channel or a link is interrupted."""
    from objsmith import Session
    from objsmith.cli import ld, link
    from objsmith.linking.memo import Memo

    commands: dict[str, Callable[[list[str]], int]] = {
        "ld": partial(ld.run, runner=Memo()),
        "link": partial(link.run, session=Session()),
    }
    channel = _keeping_low_descriptors_unusable(channel)
    gc.disable()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in _STOP_SIGNALS:  # whatever the build that started the server chose to ignore
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    while True:
        with socket.socket(fileno=connection.receive(channel)[1][0]) as client:
            status = _link_for(client, commands)
            if status not in _INTERRUPTED:
                with suppress(OSError):  # a server that was stopped still lets this link finish
                    connection.send(channel, _private_memory())
            with suppress(OSError):
                connection.send(client, status)
        if status in _INTERRUPTED:  # the session may be half updated
            return
        gc.collect()


def _keeping_low_descriptors_unusable(channel: socket.socket) -> socket.socket:
    """A symbolic link to /dev/fd/N means the client's file. It must not open one of ours, and no socket opens."""
    moved = socket.socket(fileno=fcntl.fcntl(channel.detach(), fcntl.F_DUPFD, _LOW_DESCRIPTORS))
    placeholder = socket.socket(socket.AF_UNIX).detach()
    for number in range(len(connection.STREAMS), _LOW_DESCRIPTORS):
        os.dup2(placeholder, number)
    return moved


def _link_for(client: socket.socket, commands: dict[str, Callable[[list[str]], int]]) -> int | None:
    """Return the exit code, or None if the client left before it had asked.

    A bug of ours ends this process without a word. The client then meets it again, and shows the traceback.
    """
    try:
        client.settimeout(connection.PATIENCE)
        connection.send(client, None)  # ready
        (command, arguments, *settings), descriptors = connection.receive(client)
    except OSError:
        return None
    with _standing_in(descriptors, *settings), _heartbeat(client):
        try:
            return guarded(connection.PROGRAM_OF_COMMAND[command], partial(commands[command], arguments))
        except SystemExit as stop:  # argparse's way to end
            return int(stop.code or 0)


@contextmanager
def _standing_in(descriptors: list[int], environment: dict[bytes, bytes], umask: int, encodings: Any) -> Iterator[None]:
    """Take on the client's streams, folder, environment and umask. Let go of its files before it gets its answer."""
    *streams, folder = descriptors
    for descriptor, number in zip(streams, connection.STREAMS, strict=True):
        os.dup2(descriptor, number)
    os.fchdir(folder)
    for descriptor in descriptors:
        os.close(descriptor)
    os.umask(umask)
    if environment != dict(os.environb):
        os.environb.clear()
        os.environb.update(environment)
    sys.stdout, sys.stderr = texts = [
        open(number, "w", buffering, encoding, errors, closefd=False)  # noqa: SIM115
        for number, buffering, (encoding, errors) in zip((1, 2), (-1, 1), encodings, strict=True)
    ]
    try:
        yield
    finally:
        for text in texts:
            with suppress(OSError):
                text.close()
        detach_streams()
        os.chdir("/")


@contextmanager
def _heartbeat(client: socket.socket) -> Iterator[None]:
    """Show the client that the link goes on, and stop the link if the client is killed."""
    wake, waker = os.pipe()

    def beat() -> None:
        poll = select.poll()
        poll.register(wake, select.POLLIN)
        poll.register(client, select.POLLIN)
        while not (ready := dict(poll.poll(_HEARTBEAT_MS))):
            with suppress(OSError):
                connection.send(client, None)
        if wake not in ready:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(waker)
        thread.join()
        os.close(wake)


def _private_memory() -> int:
    """Return the resident bytes that no file backs. The kernel can drop the inputs' pages by itself."""
    with open("/proc/self/statm", "rb") as counts:
        _size, resident, of_files, *_ = map(int, counts.read().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")

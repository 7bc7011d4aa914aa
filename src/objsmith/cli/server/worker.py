"""The process that holds one output's session. For each link it stands in for the client that asked."""

import gc
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

from objsmith.cli.main import guarded, limit_numpy
from objsmith.cli.server import connection
from objsmith.cli.server.descriptors import ClientDescriptors, NeedsClient, only_plain_files, working_in
from objsmith.cli.server.streams import report_printed
from objsmith.cli.signals import KILLED_BY, STOP_SIGNALS

_HEARTBEAT_SECONDS = 1
_HEAD_START_SECONDS = 0.003  # lets the client end before the collector competes for its processor

_Commands = dict[str, Callable[[list[str]], int]]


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

    commands: _Commands = {"ld": partial(ld.run, runner=Memo()), "link": partial(link.run, session=Session())}
    gc.disable()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in STOP_SIGNALS:  # whatever the build that started the server chose to ignore
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    descriptors = ClientDescriptors(channel)
    heartbeat = _Heartbeat()
    while True:
        with socket.socket(fileno=connection.receive(descriptors.channel)[1][0]) as client:
            try:
                with heartbeat.beating_for(client):
                    status = _link_for(client, commands, descriptors)
            except (NeedsClient, OSError):  # a client that gets no exit code links by itself, if it is still there
                status = None
            if status and status - KILLED_BY in STOP_SIGNALS:
                return _tell(client, status)  # the session may be half updated
            _tell(descriptors.channel, (_private_memory(), status is not None))
            if status is not None:
                _tell(client, status)
        time.sleep(_HEAD_START_SECONDS)
        gc.collect()


def _link_for(client: socket.socket, commands: _Commands, descriptors: ClientDescriptors) -> int:
    """Stand in for the client, and return the exit code. Let go of its files before it gets that answer.

    A bug of ours ends this process without a word. The client then meets it again, and shows the traceback.
    """
    client.settimeout(connection.PATIENCE)
    (command, arguments, numbers, environment, umask, styles), (folder, *received) = connection.receive(client)
    os.umask(umask)
    own = dict(os.environb)
    for name in own.keys() - environment.keys():
        del os.environb[name]
    os.environb.update(environment.items() - own.items())
    with working_in(folder), descriptors.borrowed(received, numbers), only_plain_files:
        report_printed(styles, partial(_tell, client))
        try:
            return guarded(connection.PROGRAM_OF_COMMAND[command], partial(commands[command], arguments))
        except SystemExit as stop:  # argparse's way to end
            return int(stop.code or 0)
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):
                    stream.close()


def _tell(listener: socket.socket, message: object) -> None:
    """The listener may have gone: a server that was stopped still lets this link finish."""
    with suppress(OSError):
        connection.send(listener, message)


class _Heartbeat:
    """A thread that shows the client that its link goes on, and stops the link if the client is killed."""

    def __init__(self) -> None:
        self._client: socket.socket | None = None
        self._hang_ups, self._lock = select.epoll(), threading.Lock()
        threading.Thread(target=self._beat, daemon=True).start()

    @contextmanager
    def beating_for(self, client: socket.socket) -> Iterator[None]:
        self._hang_ups.register(client, select.EPOLLRDHUP)
        self._client = client
        try:
            yield
        finally:
            with self._lock:
                self._hang_ups.unregister(client)
                self._client = None

    def _beat(self) -> None:
        while True:
            self._hang_ups.poll(_HEARTBEAT_SECONDS)
            with self._lock:
                if self._hang_ups.poll(0):  # asked again, since the client may have changed meanwhile
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                    return
                if self._client:
                    _tell(self._client, {})


def _private_memory() -> int:
    """Return the resident bytes that no file backs. The kernel can drop the inputs' pages by itself."""
    with open("/proc/self/statm", "rb") as counts:
        _size, resident, of_files, *_ = map(int, counts.read().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")

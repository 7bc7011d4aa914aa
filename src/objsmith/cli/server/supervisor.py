"""The server's first process. It forks a worker for each output, and keeps them all within the limits.

A link changes its process's working folder, environment and umask, so links that run at once need a process each.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from objsmith.cli.server import connection, worker
from objsmith.cli.server.command_line import session_name
from objsmith.cli.server.descriptors import close_above, working_in
from objsmith.cli.server.limits import Limits
from objsmith.version import VERSION

_MOST_WORKERS = 256


@dataclass
class _Worker:
    process: int
    channel: socket.socket  # takes connections to the worker, and brings back word that a link is done
    links: int = 0
    is_busy: bool = False
    memory: int = 0  # bytes, after its last link


class Supervisor:
    """Accepts connections until it has been idle for too long."""

    def __init__(self, listener: socket.socket, limits: Limits) -> None:
        self._listener, self._limits = listener, limits
        self._workers: dict[str, _Worker] = {}  # by output, the one that was used longest ago first
        self._callers: list[socket.socket] = []  # connections whose first message has not come yet
        self._last_link = time.monotonic()

    def serve(self) -> None:
        """Return when the idle time has passed."""
        while True:
            is_busy = any(each.is_busy for each in self._workers.values())
            left = self._last_link + self._limits.idle_seconds - time.monotonic()
            if left <= 0 and not is_busy:
                return
            poll = select.poll()
            for each in (self._listener, *self._callers, *(each.channel for each in self._workers.values())):
                poll.register(each, select.POLLIN)
            ready = {number for number, _ in poll.poll(None if is_busy else 1000 * left)}
            # Workers first: the link that is calling may follow the one that has just ended.
            for output in [output for output, each in self._workers.items() if each.channel.fileno() in ready]:
                self._hear_from(output)
            for caller in [caller for caller in self._callers if caller.fileno() in ready]:
                self._callers.remove(caller)
                with caller, suppress(OSError, EOFError, TypeError, ValueError):
                    self._answer(caller)
            if self._listener.fileno() in ready:
                self._accept()
            self._keep_within_limits()

    def _accept(self) -> None:
        with suppress(OSError):
            caller = self._listener.accept()[0]
            try:
                connection.peer_process(caller)
            except PermissionError:
                caller.close()
            else:
                self._callers.append(caller)

    def _answer(self, caller: socket.socket) -> None:
        """A caller that is dropped without an answer links in its own process."""
        caller.settimeout(1)
        (kind, command_line), descriptors = connection.receive(caller)
        if kind == connection.STATUS:
            connection.send(caller, self._status())
            return
        with working_in(*descriptors):
            connection.check_same_sandbox(caller)
            output = session_name(*command_line)
        if output and (output not in self._workers or not self._workers[output].is_busy):
            chosen = self._workers[output] = self._workers.pop(output) if output in self._workers else self._fork()
            connection.send(caller, chosen.process)
            connection.send(chosen.channel, None, [caller.fileno()])
            chosen.is_busy = True

    def _fork(self) -> _Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            if process := os.fork():
                return _Worker(process, ours)
            try:
                kept = theirs.fileno()
                os.closerange(len(connection.STREAMS), kept)
                close_above(kept)
                worker.serve(theirs)
            finally:
                os._exit(0)

    def _hear_from(self, output: str) -> None:
        sender, self._last_link = self._workers[output], time.monotonic()
        try:
            sender.memory, has_linked = connection.receive(sender.channel)[0]
        except OSError:
            self._drop(output)
        else:
            sender.links, sender.is_busy = sender.links + has_linked, False

    def _keep_within_limits(self) -> None:
        for output in [output for output, each in self._workers.items() if not each.is_busy]:
            memory = sum(each.memory for each in self._workers.values())
            if memory <= self._limits.megabytes << 20 and len(self._workers) <= _MOST_WORKERS:
                return
            self._drop(output)

    def _drop(self, output: str) -> None:
        """A worker ends when its channel closes."""
        self._workers.pop(output).channel.close()

    def _status(self) -> list[str]:
        """Return finished lines, so that any version of `objsmith server` can show them."""
        used = sum(each.memory for each in self._workers.values()) >> 20
        return [
            f"objsmith {VERSION}, process {os.getpid()}, under {sys.executable}",
            f"  holds {used} of {self._limits.megabytes} MB; ends when idle for {self._limits.idle_seconds} s",
            *(
                f"  {output}: process {each.process}, {each.memory >> 20} MB, links: {each.links}"
                + ", linking now" * each.is_busy
                for output, each in self._workers.items()
            ),
        ]


def main() -> NoReturn:
    """Serve on the socket that `launch.py` left open."""
    listener, folder, name, *limits = sys.argv[1:]
    own_socket = os.stat(name, dir_fd=int(folder))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then clears ended workers away
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        worker.preload()
        gc.freeze()  # or a worker's collector would write to, and so copy, the pages that it shares with us
        Supervisor(socket.socket(fileno=int(listener)), Limits(*map(int, limits))).serve()
    finally:
        with suppress(OSError):
            if os.path.samestat(own_socket, os.stat(name, dir_fd=int(folder))):
                os.unlink(name, dir_fd=int(folder))
    os._exit(0)


if __name__ == "__main__":
    main()

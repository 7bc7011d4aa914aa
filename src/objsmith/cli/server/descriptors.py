"""The server's open files: it has a client's for the length of a link, and none of a build's otherwise."""

import fcntl
import os
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from objsmith.cli.server.connection import STREAMS

_MOST_RESERVED = 512


class NeedsClient(BaseException):
    """Only the client can do this link. Like `KeyboardInterrupt`, this passes every handler of errors."""


class ClientDescriptors:
    """Keeps the low descriptor numbers for clients' files, so that /dev/fd/N means here what it means to them.

    Between links, those numbers hold a socket, which no path can open.
    """

    def __init__(self, channel: socket.socket) -> None:
        self._reserved = range(min(os.sysconf("SC_OPEN_MAX") // 2, _MOST_RESERVED))
        self.channel = socket.socket(fileno=self._moved_up(channel))  # the worker's only open file so far
        self._placeholder = self._moved_up(socket.socket(socket.AF_UNIX))
        for number in self._reserved:
            os.dup2(self._placeholder, number)

    def _moved_up(self, own: socket.socket) -> int:
        with own:
            return fcntl.fcntl(own, fcntl.F_DUPFD, len(self._reserved))

    @contextmanager
    def borrowed(self, received: list[int], numbers: list[int]) -> Iterator[None]:
        """Give each received file the number that it has in the client, for the length of the block."""
        try:
            if len(received) != len(numbers) or max(numbers) not in self._reserved:
                raise NeedsClient
            for descriptor, number in zip(received, numbers, strict=True):
                os.dup2(descriptor, number)
        finally:
            for descriptor in received:
                os.close(descriptor)
        try:
            yield
        finally:
            for number in numbers:
                os.dup2(self._placeholder, number)


class _OnlyPlainFiles:
    """In this block, opening anything but a plain file or a folder raises `NeedsClient`.

    What the server took from a pipe would be lost if it were then killed. A terminal, and the files in /proc, depend
    on who opens them.
    """

    def __init__(self) -> None:
        self._is_entered, self._proc_device = False, os.stat("/proc/self").st_dev
        sys.addaudithook(self._check)  # Python tells it of each path before opening it

    def __enter__(self) -> None:
        self._is_entered = True

    def __exit__(self, *_: object) -> None:
        self._is_entered = False

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_entered or isinstance(path := arguments[0], int) or path == os.devnull:
            return
        try:
            status = os.stat(path)
        except (OSError, ValueError):  # opening will create it, or fail as it would in the client
            return
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR) or status.st_dev == self._proc_device:
            raise NeedsClient


only_plain_files = _OnlyPlainFiles()


@contextmanager
def working_in(folder: int) -> Iterator[None]:
    """Work in a client's folder for the length of the block. Staying there would keep its disk from being unmounted."""
    try:
        os.fchdir(folder)
        yield
    finally:
        os.close(folder)
        os.chdir("/")


def detach_streams() -> None:
    """Point standard input, output and error at /dev/null."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in STREAMS:
        os.dup2(nowhere, number)
    os.close(nowhere)


def close_above(kept: int) -> None:
    """Close every descriptor with a higher number than `kept`."""
    os.closerange(kept + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)

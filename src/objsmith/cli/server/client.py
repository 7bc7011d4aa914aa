"""Send a link to the server. Whatever goes wrong, the caller can still link in its own process.

Like `connection.py`, this imports next to nothing: its start-up is most of a small relink's time.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from objsmith.cli.server import connection
from objsmith.cli.server.connection import Socket
from objsmith.cli.signals import KILLED_BY, STOP_SIGNALS


def link_on_server(command: str, arguments: list[str]) -> int | None:
    """Have the server run "ld" or "link". Return the exit code, or None if this process must do the link."""
    if not (sys.stdin and sys.stdout and sys.stderr):
        return None
    try:
        server = _connect(command, arguments)
        if not server:
            return None
        try:
            connection.check_same_sandbox(server)
            return _link(server, command, arguments)
        finally:
            server.close()
    except OSError:
        return None
    except KeyboardInterrupt:  # before a worker had the link
        return KILLED_BY + int(_signal.SIGINT)


def _connect(command: str, arguments: list[str]) -> Socket | None:
    if not (name := connection.server_name()):
        return None
    try:
        folder = connection.open_folder()
        try:
            return connection.connect(folder, name)
        finally:
            os.close(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        from objsmith.cli.server.launch import launch_for

        return launch_for(command, arguments, name)


def _link(server: Socket, command: str, arguments: list[str]) -> int | None:
    listener = connection.peer_process(server)  # the supervisor, and then the worker that it names
    received: list[int] = []
    printed = dict.fromkeys(connection.OUTPUT_STREAMS, 0)
    folder = os.open(".", os.O_PATH)
    try:
        connection.send(server, (connection.LINK, (command, arguments)), [folder])
        descriptors = list(filter(_is_inherited, map(int, os.listdir("/proc/self/fd"))))
        os.umask(umask := os.umask(0))
        request = command, arguments, descriptors, dict(os.environb), umask, connection.stream_styles()
        # Wait before sending open files. In a hung supervisor's queue, they would hold pipes open after a Ctrl-C.
        listener = connection.receive(server)[0]

        def pass_on(number: int, _frame: object) -> None:
            received.append(number)
            _signal_process(listener, number)

        heeded = [number for number in STOP_SIGNALS if _signal.getsignal(number) != _signal.SIG_IGN]
        handlers = {number: _signal.signal(number, pass_on) for number in heeded}
        try:
            connection.send(server, request, [folder, *descriptors])
            # Until the exit code, each message has the bytes printed so far by stream. An empty one is a sign of life.
            while not isinstance(message := connection.receive(server)[0], int):
                printed |= message
            return message
        finally:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
    except OSError as error:
        if isinstance(error, TimeoutError):
            # It must not wake up later and write over our output. The next link starts a new one.
            _signal_process(listener, _signal.SIGKILL)
        if any(printed.values()):
            from objsmith.cli.server.streams import skip_printed

            skip_printed(printed)
        return KILLED_BY + received[0] if received else None
    finally:
        os.close(folder)


def _is_inherited(descriptor: int) -> bool:
    try:
        return os.get_inheritable(descriptor)
    except OSError:  # it was open only to list the others
        return False


def _signal_process(process: int, number: int) -> None:
    try:
        if process:
            os.kill(process, number)
    except ProcessLookupError:
        return

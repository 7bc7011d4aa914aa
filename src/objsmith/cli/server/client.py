"""Send a link to the server. Whatever goes wrong, the caller can still link in its own process.

Like `connection.py`, this imports next to nothing: its start-up is most of a small relink's time.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from objsmith.cli.server import connection
from objsmith.cli.server.connection import Socket

_KILLED_BY = 128  # a shell's exit code is this plus a signal's number
_STOP_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
# These paths name the client's open files, and a pipe cannot be read again if the server dies.
_OWN_FILES = ("/dev/fd/", "/dev/std", "/dev/tty", "/proc/")
_MAX_SYMBOLIC_LINKS = 40  # Linux follows no longer a chain
_OUTPUT_OPTIONS = ("-o", "--output")


def link_on_server(command: str, arguments: list[str]) -> int | None:
    """Have the server run "ld" or "link". Return the exit code, or None if this process must do the link."""
    words = _rough_words(arguments)
    text = " ".join(words)
    if "-incremental" not in text or _names_own_file(text) or any(map(_leads_to_own_file, words)):
        return None
    if not (sys.stdin and sys.stdout and sys.stderr):
        return None
    try:
        server = _connect(command, arguments)
        if not server:
            return None
        try:
            return _link(server, command, arguments, _session_name(words))
        finally:
            server.close()
    except OSError:
        return None


def _names_own_file(text: str) -> bool:
    return any(path in text for path in _OWN_FILES)


def _leads_to_own_file(path: str) -> bool:
    """Follow symbolic links one at a time: `realpath` would go through /dev/fd/N to the file behind it."""
    for _ in range(_MAX_SYMBOLIC_LINKS):
        try:
            target = os.readlink(path)
        except (OSError, ValueError):  # it is no symbolic link, or no path at all
            break
        if _names_own_file(target):
            return True
        path = os.path.join(os.path.dirname(path), target)
    return False


def _rough_words(arguments: list[str], depth: int = 0) -> list[str]:
    """Put response files' words in their place, ignoring quotes. The server reads them properly."""
    words = []
    for word in arguments:
        if word.startswith("@") and depth < 2 and not word.startswith(_OWN_FILES, 1) and os.path.isfile(word[1:]):
            try:
                with open(word[1:], "rb", buffering=0) as file:
                    words += _rough_words(os.fsdecode(file.read()).split(), depth + 1)
                continue
            except OSError:
                pass
        words.append(word)
    return words


def _session_name(words: list[str]) -> str:
    """Guess the output's path. A wrong guess costs only time: any session gives the same bytes."""
    output = "a.out"
    for before, word in zip(["", *words], words, strict=False):
        if before.strip("'\"") in _OUTPUT_OPTIONS:
            output = word
        elif word.startswith("--output="):
            output = word.partition("=")[2]
        elif word.startswith("-o") and word != "-o":
            output = word[2:]
    return os.path.abspath(output.strip("'\""))


def _connect(command: str, arguments: list[str]) -> Socket | None:
    name = connection.server_name()
    try:
        folder = connection.open_folder()
        try:
            return connection.connect(folder, name)
        finally:
            os.close(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        from objsmith.cli.server.launch import launch_for

        return launch_for(command, arguments, name)


def _link(server: Socket, command: str, arguments: list[str], session: str) -> int | None:
    listener = connection.peer_process(server)  # the supervisor, and then the worker that it names
    received: list[int] = []
    try:
        connection.send(server, (connection.LINK, session))
        listener = connection.receive(server)[0]
        # Wait for the worker before sending open files. In a hung one's queue, they would hold pipes open.
        connection.receive(server)

        def pass_on(number: int, _frame: object) -> None:
            received.append(number)
            _signal_process(listener, number)

        handlers = {
            number: _signal.signal(number, pass_on)
            for number in _STOP_SIGNALS
            if _signal.getsignal(number) != _signal.SIG_IGN
        }
        try:
            return _request(server, command, arguments)
        finally:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
    except OSError as error:
        if isinstance(error, TimeoutError):
            # It must not wake up later and write over our output. The next link starts a new one.
            _signal_process(listener, _signal.SIGKILL)
        return _KILLED_BY + received[0] if received else None


def _request(worker: Socket, command: str, arguments: list[str]) -> int:
    umask = os.umask(0)
    os.umask(umask)
    encodings = [(stream.encoding, stream.errors) for stream in (sys.stdout, sys.stderr)]
    folder = os.open(".", os.O_PATH)
    try:
        request = command, arguments, dict(os.environb), umask, encodings
        connection.send(worker, request, (*connection.STREAMS, folder))
    finally:
        os.close(folder)
    status: int | None = None
    while status is None:  # the worker sends None every so often, to show that it is alive
        status = connection.receive(worker)[0]
    return status


def _signal_process(process: int, number: int) -> None:
    try:
        if process:
            os.kill(process, number)
    except ProcessLookupError:
        return

"""Start a server, detached from the build that asked for it."""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from objsmith.cli.printing import print_diagnostics
from objsmith.cli.server import connection
from objsmith.cli.server.command_line import session_name
from objsmith.cli.server.descriptors import close_above, detach_streams
from objsmith.cli.server.limits import Limits
from objsmith.errors import UsageError

_LISTENER, _FOLDER = 3, 4  # the descriptors that the supervisor finds open
_BACKLOG = 1024
# Each relink allocates what the last one freed. Keeping those pages spares it a page fault for each.
_KEEP_FREED_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.arena_max=1:glibc.malloc.trim_threshold={1 << 30}"


def launch_for(command: str, arguments: list[str], name: str) -> connection.Socket | None:
    """Start the server `name` and connect to it, if the command line really asks for one."""
    if not session_name(command, arguments):
        return None
    try:
        limits = Limits.from_environment()
    except UsageError as error:
        print_diagnostics(connection.PROGRAM_OF_COMMAND[command], "error", error.diagnostics)
        sys.exit(1)
    with suppress(FileExistsError):
        os.mkdir(connection.folder_path(), 0o700)
    folder = connection.open_folder()
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # of many links that start at once, only the first starts a server
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return connection.connect(folder, name)
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        _spawn(folder, name, limits)
        return connection.connect(folder, name)
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)
        os.close(folder)


def _spawn(folder: int, name: str, limits: Limits) -> None:
    """Return once the socket listens. Clients then wait in its queue while the supervisor imports the linker."""
    done_reading, done_writing = os.pipe()
    if child := os.fork():
        os.close(done_writing)
        os.read(done_reading, 1)
        os.close(done_reading)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        return
    try:
        # A grandchild in a session of its own gets neither the terminal's signals nor the build's.
        os.setsid()
        if not os.fork():
            _become_supervisor(folder, name, limits)
    finally:
        os._exit(0)


def _become_supervisor(folder: int, name: str, limits: Limits) -> NoReturn:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(connection.address(folder, name))
    listener.listen(_BACKLOG)
    # Out of the way first, so that putting one in its place cannot close the other.
    kept = [fcntl.fcntl(number, fcntl.F_DUPFD, _FOLDER + 1) for number in (listener.detach(), folder)]
    detach_streams()
    for number, place in zip(kept, (_LISTENER, _FOLDER), strict=True):
        os.dup2(number, place)
    close_above(_FOLDER)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment["GLIBC_TUNABLES"] = _KEEP_FREED_MEMORY
    os.chdir("/")
    words = ["-P", "-m", "objsmith.cli.server.supervisor", *map(str, (_LISTENER, _FOLDER, name, *limits))]
    os.execve(sys.executable, [sys.executable, "-X", f"utf8={sys.flags.utf8_mode}", *words], environment)

"""How a client finds its server, how each knows that the other is the same user, and the messages between them.

The client imports this, so it uses only modules that are built into Python or already loaded: `socket` alone
would take longer to import than a small program takes to relink.
"""

import _socket
import marshal
import os
import stat
import sys

from objsmith.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Styles = list[tuple[str, str | None, bool]]

Socket = _socket.socket

PATIENCE = 5.0  # seconds of silence after which the other side counts as hung
STREAMS, OUTPUT_STREAMS = (0, 1, 2), (1, 2)
# A connection's first message is one of these, with its arguments.
LINK, STATUS = "link", "status"
PROGRAM_OF_COMMAND = {"ld": "ld.objsmith", "link": "objsmith"}  # what messages call each kind of link

_INT_SIZE = 4
_MOST_DESCRIPTORS = 253  # that Linux passes in one message
# How the lines start that matter to a link, in /proc/self/status and /proc/self/limits.
_RIGHTS = (b"Uid", b"Gid", b"Groups", b"CapEff", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed:")
_SHARED_LIMITS = (b"Max file size", b"Max open files", b"Max processes")
_LIMITS_OF_ONE_LINK = (b"Max cpu time", b"Max data size", b"Max address space")
_NAME_MODULUS = 2**127 - 1


def folder_path() -> str:
    """Return the folder that holds this user's sockets."""
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    return os.path.join(base if os.path.isabs(base) and os.path.isdir(base) else "/tmp", f"objsmith-{os.geteuid()}")


def open_folder() -> int:
    """Return a descriptor of the sockets' folder, once it is known that no other user can enter it."""
    folder = os.open(folder_path(), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    status = os.fstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        os.close(folder)
        raise PermissionError(0, "other users can enter the folder")
    return folder


def address(folder: int, name: str) -> str:
    """Name a socket through the open folder: the path cannot be swapped, and is never too long for a socket."""
    return f"/proc/self/fd/{folder}/{name}"


def server_name() -> str | None:
    """Name the server that would link exactly as this process does, or return None if none would.

    The name covers what a worker cannot take on for one link: its code, rights, limits, priority and view of files.
    """
    limits = _lines_about_self("limits")
    # What a worker remembers, and the time that it has used, would count against these.
    if any(line.startswith(_LIMITS_OF_ONE_LINK) and line.count(b"unlimited") < 2 for line in limits):
        return None
    code, root = os.stat(__file__), os.stat("/")
    facts = (
        (VERSION, __file__, code.st_ino, code.st_ctime_ns, sys.prefix, sys.version, sys.getfilesystemencoding()),
        [line for line in (*_lines_about_self("status"), *limits) if line.startswith(_RIGHTS + _SHARED_LIMITS)],
        (_lines_about_self("attr/current"), _lines_about_self("cgroup"), os.nice(0), os.sched_getscheduler(0)),
        (root.st_dev, root.st_ino, [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid", "user")]),
        os.environ.get("LD_PRELOAD"),
    )
    # A remainder is as good a hash here as any, and needs no import.
    return f"{pow(int.from_bytes(ascii(facts).encode()), 3, _NAME_MODULUS):032x}"


def _lines_about_self(name: str) -> list[bytes]:
    try:
        with open(f"/proc/self/{name}", "rb", buffering=0) as file:
            return file.read().splitlines()
    except OSError:  # the kernel was built without that feature
        return []


def stream_styles() -> "Styles":
    """Return, for standard output and error: the encoding, its error handler, and whether lines go out at once."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    return [(stream.encoding, stream.errors, stream.line_buffering or stream.write_through) for stream in streams]


def connect(folder: int, name: str) -> Socket:
    """Connect to a server."""
    connection = Socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(PATIENCE)
        connection.connect(address(folder, name))
        peer_process(connection)
    except OSError:
        connection.close()
        raise
    return connection


def peer_process(connection: Socket) -> int:
    """Return the process at the other end, which the kernel must vouch is this user's. 0 is one that we cannot see."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 3 * _INT_SIZE)
    process, user, _group = memoryview(credentials).cast("I")
    if user != os.geteuid():
        raise PermissionError(0, f"the other end of the socket belongs to user {user}")
    return process


def check_same_sandbox(connection: Socket) -> None:
    """Raise `PermissionError` unless the other end is within our sandbox, if we have one. Each side asks.

    Landlock's rules cannot be read, but it hides from a process the root folder of any other that is not bound by them.
    """
    os.readlink(f"/proc/{peer_process(connection)}/root")


def send(connection: Socket, message: "Any", descriptors: "Sequence[int]" = ()) -> None:
    """Send plain values, and with them open files."""
    body = marshal.dumps(message)
    data = len(body).to_bytes(_INT_SIZE) + body
    numbers = b"".join(number.to_bytes(_INT_SIZE, sys.byteorder) for number in descriptors)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)] if numbers else []
    if (sent := connection.sendmsg([data], rights, _socket.MSG_NOSIGNAL)) < len(data):
        connection.sendall(data[sent:], _socket.MSG_NOSIGNAL)


def receive(connection: Socket) -> "tuple[Any, list[int]]":
    """Return the next message and its open files. Raise `ConnectionError` if the other side has gone."""
    room = _socket.CMSG_SPACE(_MOST_DESCRIPTORS * _INT_SIZE)
    start, rights, _flags, _sender = connection.recvmsg(1, room, _socket.MSG_CMSG_CLOEXEC)
    descriptors = [number for _level, _kind, numbers in rights for number in memoryview(numbers).cast("i")]
    try:
        size = int.from_bytes(start + _read(connection, _INT_SIZE - len(start)))
        return marshal.loads(_read(connection, size)), descriptors
    except BaseException:
        for number in descriptors:
            os.close(number)
        raise


def _read(connection: Socket, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(connection.recv(min(size, 1 << 20)))
        if not pieces[-1]:
            raise ConnectionResetError(0, "the other side has gone")
        size -= len(pieces[-1])
    return b"".join(pieces)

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

Socket = _socket.socket

PATIENCE = 5.0  # seconds of silence after which the other side counts as hung
STREAMS = (0, 1, 2)
# A connection's first message is one of these, with its arguments.
LINK, STATUS = "link", "status"
PROGRAM_OF_COMMAND = {"ld": "ld.objsmith", "link": "objsmith"}  # what messages call each kind of link

_INT_SIZE = 4
_MOST_DESCRIPTORS = len(STREAMS) + 1  # and the working folder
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


def server_name() -> str:
    """Name the server that would link exactly as this process does.

    It has the same code, the same rights, the same view of the file system and the same limit on files' sizes.
    """
    code, root = os.stat(__file__), os.stat("/")
    with open("/proc/self/limits", "rb", buffering=0) as limits:
        file_size_limit = [line for line in limits.read().splitlines() if line.startswith(b"Max file size")]
    facts = (
        (VERSION, __file__, code.st_ino, code.st_ctime_ns, sys.prefix, sys.version, sys.getfilesystemencoding()),
        (os.getegid(), os.getgroups(), file_size_limit),
        (root.st_dev, root.st_ino, [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid")]),
    )
    # A remainder is as good a hash here as any, and needs no import.
    return f"{pow(int.from_bytes(ascii(facts).encode()), 3, _NAME_MODULUS):032x}"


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

"""Reading and writing whole files, with the system's failures as our errors."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, BinaryIO

from objsmith.errors import Diagnostic, FileError, UsageError

if TYPE_CHECKING:
    import ctypes

StrPath = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd/"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
# These may lead to a regular file, but it is the one that is already open that must get the bytes.
_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", _OPEN_FILES)
_HINT_OF_FAILURE = {
    FileNotFoundError: "check the path",
    IsADirectoryError: "name a file, not a folder",
    PermissionError: "check the permissions of the file and its folder",
}


@contextmanager
def reporting(path: StrPath, action: str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `FileError` that says "cannot <action>"."""
    _check_path(path, action)
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        what = f"cannot {action}: {error.strerror or error}"
        # Windows says "permission denied" to opening a folder as a file.
        is_folder = sys.platform == "win32" and isinstance(error, PermissionError) and os.path.isdir(path)
        hint = _HINT_OF_FAILURE.get(IsADirectoryError if is_folder else type(error), "")
        raise FileError(Diagnostic(os.fspath(path), what, hint)) from None


def read_bytes(path: StrPath) -> bytes:
    """Return a file's contents."""
    with reporting(path, "read"), open(path, "rb") as file:
        return file.read()


@contextmanager
def replacing(path: StrPath, *, executable: bool = False, unnamed: BinaryIO | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only when the block ends well.

    A failure leaves the old file whole, and a running program keeps its old image.
    Special files such as /dev/null are written in place. `unnamed` is an O_TMPFILE file to use instead of a new one.
    """
    with reporting(path, "write"):
        if _is_special(path):
            with open(path, "wb") as file:
                yield file
            return
        folder, mode = os.path.dirname(path) or ".", 0o777 if executable else 0o666
        temporary = os.path.join(folder, f".objsmith-{os.urandom(6).hex()}")
        try:
            unnamed = unnamed or _open_unnamed(folder, mode)
            with unnamed or open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                if unnamed:
                    file.flush()
                    os.link(file.name, temporary, src_dir_fd=file.fileno())  # the argument makes it follow the link
            if _exchange(temporary, path):
                os.unlink(temporary)
            else:
                os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise


def write_bytes(path: StrPath, data: bytes | bytearray | memoryview, *, executable: bool = False) -> None:
    """Replace `path` with `data`, atomically."""
    with replacing(path, executable=executable) as file:
        file.write(data)


def refuse_overwriting(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is one of the files at `inputs`, under any name."""
    _check_path(output, "write")
    if os.path.isfile(output) and any(os.path.exists(path) and os.path.samefile(path, output) for path in inputs):
        what = "the file is both an input and the output"
        raise UsageError(Diagnostic(os.fspath(output), what, "choose another output"))


def claim_blocks(file: BinaryIO, size: int) -> bool:
    """Reserve the disk space of a file, if the system can: it is then written and renamed faster."""
    if size and hasattr(os, "posix_fallocate"):
        with suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, size)
            return True
    return False


def _open_unnamed(folder: StrPath, mode: int) -> BinaryIO | None:
    """Open a file that has no name yet, so that even a killed process leaves nothing behind. Only Linux can."""
    if sys.platform != "linux" or not os.path.isdir(_OPEN_FILES):
        return None
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    except OSError:  # not every file system can; any other failure recurs with a named file
        return None
    return open(f"{_OPEN_FILES}{descriptor}", "wb", opener=lambda *_: descriptor)


def _exchange(new: str, old: StrPath) -> bool:
    """Swap two files' names, if the system can. Renaming over a file makes ext4 write the new one out first."""
    if sys.platform != "linux" or not os.path.isfile(old) or not (rename := getattr(libc(), "renameat2", None)):
        return False
    return not rename(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old), _RENAME_EXCHANGE)


@cache
def libc() -> "ctypes.CDLL":
    """Return the C library of this process, for the system calls that Python lacks."""
    import ctypes

    return ctypes.CDLL(None)


def _check_path(path: StrPath, action: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(Diagnostic("", f"cannot {action} {path!r:.60}: it is no path", "pass a string or a Path"))
    if "\0" in os.fspath(path):
        raise FileError(Diagnostic(os.fspath(path), f"cannot {action}: the name holds a NUL"))


def _is_special(path: StrPath) -> bool:
    if os.fspath(path).startswith(_DESCRIPTOR_PATHS):
        return True
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False

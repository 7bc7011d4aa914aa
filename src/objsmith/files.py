"""Reading and writing whole files, with the system's failures as our errors."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from objsmith.errors import Diagnostic, FileError, UsageError

StrPath = str | os.PathLike[str]

# These may lead to a regular file, but it is the one that is already open that must get the bytes.
_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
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
        raise FileError(Diagnostic(os.fspath(path), what, _HINT_OF_FAILURE.get(type(error), ""))) from None


def read_bytes(path: StrPath) -> bytes:
    """Return a file's contents."""
    with reporting(path, "read"), open(path, "rb") as file:
        return file.read()


@contextmanager
def replacing(path: StrPath, *, executable: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only when the block ends well.

    A failure leaves the old file whole, and a running program keeps its old image.
    Special files such as /dev/null are written in place.
    """
    with reporting(path, "write"):
        if _is_special(path):
            with open(path, "wb") as file:
                yield file
            return
        temporary = os.path.join(os.path.dirname(path), f".objsmith-{os.urandom(6).hex()}")
        mode = 0o777 if executable else 0o666
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
            os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise


def write_bytes(path: StrPath, data: bytes | bytearray | memoryview, *, executable: bool = False) -> None:
    """Replace `path` with `data`, atomically."""
    with replacing(path, executable=executable) as file:
        claim_blocks(file, len(data))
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

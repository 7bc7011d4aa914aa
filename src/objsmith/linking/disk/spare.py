"""Replace a large output file quickly, with a copy of the last image that was made ahead of time.

The old output may be running or may have been changed, so it is never read or written. After each link, a thread
writes the image to a spare file beside the output. The next link writes the changed pages to the spare, and renames it
over the output. The spare has no name until then (O_TMPFILE), so nothing stays behind if the process is killed.
"""

import os
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from typing import BinaryIO

from objsmith.columns.arrays import Bytes
from objsmith.files import claim_blocks, replacing, reporting, write_bytes
from objsmith.linking.disk.pages import ChangedPages

_LARGE_OUTPUT = 2 << 20  # a smaller file is quicker to write whole
_MODE = 0o777
_HEAD_START_SECONDS = 0.005  # lets the link's caller finish before the copy competes for a processor


def can_have_spare(path: str, size: int) -> bool:
    """Tell whether a spare would pay. Devices, and links such as /dev/stdout, are written in the plain way."""
    is_plain = (os.path.isfile(path) and not os.path.islink(path)) or not os.path.lexists(path)
    return size >= _LARGE_OUTPUT and hasattr(os, "O_TMPFILE") and is_plain


class Publisher:
    """Writes the successive images of one session."""

    def __init__(self) -> None:
        self._spare: _Spare | None = None

    def publish(self, path: str, image: Bytes, pages: ChangedPages) -> None:
        """Replace `path` with `image`, all at once."""
        spare, self._spare = self._spare, None
        folder = os.path.dirname(path) or "."
        with ExitStack() as old_files:
            # Freeing a large file takes long. While we hold the old output open, the rename need not do that.
            with suppress(OSError):
                old_files.callback(os.close, os.open(path, os.O_PATH))
            if spare and spare.is_ready_for(folder):
                with reporting(path, "write"), replacing(path, unnamed=spare.open()) as file:
                    _write_ranges(file, image, pages.unwritten())
                    os.utime(file.fileno())
            else:
                write_bytes(path, image.data, executable=True)
            pages.note_written()
            with suppress(OSError, RuntimeError):  # without a spare, the next link writes everything
                self._spare = _Spare(folder, image, old_files)


class _Spare:
    """A nameless file that a thread fills with an image.

    The next link may change the image meanwhile. That does no harm: it marks those pages, and they are written again.
    """

    def __init__(self, folder: str, image: Bytes, old_files: ExitStack) -> None:
        # It is open for writing only while it is written. A program cannot run while any process has it open so,
        # and a forked child would inherit the descriptor.
        writing = os.open(folder, os.O_TMPFILE | os.O_WRONLY, _MODE)
        try:
            self._descriptor = os.open(_path_of(writing), os.O_RDONLY)
        finally:
            os.close(writing)
        weakref.finalize(self, os.close, self._descriptor)
        self._process, self._is_filled = os.getpid(), False
        self._thread = threading.Thread(target=self._fill, args=(image, old_files.pop_all()), daemon=True)
        self._thread.start()

    def is_ready_for(self, folder: str) -> bool:
        """Wait for the copy. Tell whether it is like a file made in `folder` now: the umask may have changed."""
        if self._process != os.getpid():
            return False
        self._thread.join()
        try:
            probe = os.open(folder, os.O_TMPFILE | os.O_WRONLY, _MODE)
        except OSError:
            return False
        new, own = ((item.st_dev, item.st_mode, item.st_gid) for item in map(os.fstat, (probe, self._descriptor)))
        os.close(probe)
        return self._is_filled and new == own

    def open(self) -> BinaryIO:
        """Open the file for writing."""
        return open(_path_of(self._descriptor), "r+b", buffering=0)

    def _fill(self, image: Bytes, old_files: ExitStack) -> None:
        time.sleep(_HEAD_START_SECONDS)
        old_files.close()
        with suppress(OSError), self.open() as file:
            claim_blocks(file, len(image))
            _write_ranges(file, image, [(0, len(image))])
            self._is_filled = True


def _write_ranges(file: BinaryIO, image: Bytes, ranges: list[tuple[int, int]]) -> None:
    if os.fstat(file.fileno()).st_size != len(image):
        file.truncate(len(image))
    for start, end in ranges:
        while start < end:
            start += os.pwrite(file.fileno(), image.data[start:end], start)


def _path_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"

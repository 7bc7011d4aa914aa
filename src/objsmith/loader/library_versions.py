"""Notice a library whose file has changed while a module has it open. The system would give the old code again."""

import os
import weakref

from objsmith.errors import Diagnostic, LoadError
from objsmith.files import reporting
from objsmith.loader.resources import Resource


class Stamp:
    """What tells one version of a file from the next."""

    def __init__(self, path: str) -> None:
        with reporting(path, "read"):
            status = os.stat(path)
        self.path, self.inode = path, status.st_ino
        self.version = status.st_size, status.st_mtime_ns

    def check(self, handle: int, user: Resource) -> None:
        """Refuse a library's handle if it was opened for another version, and its users have not all gone."""
        first = _stamp_of_handle.setdefault(handle, self)
        user.kept.append(first)
        if first.version != self.version:
            raise self.refusal()

    def refusal(self) -> LoadError:
        """Return the error for a file of which the process has an earlier version."""
        what = "the file has changed while this process has had it loaded"
        return LoadError(Diagnostic(self.path, what, "close the modules that use the old one, or use a new name"))


_stamp_of_handle: "weakref.WeakValueDictionary[int, Stamp]" = weakref.WeakValueDictionary()

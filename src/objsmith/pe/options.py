"""What a PE link is asked to do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from objsmith.frozen import Frozen


class File(NamedTuple):
    """An object, archive, import library, DLL or .def file."""

    label: str  # what messages call it
    data: bytes | memoryview
    path: str = ""  # empty if it is only in memory


class Options(Frozen):
    """The inputs and the choices of one link."""

    files: Sequence[File]
    # Start-up code and compiler helpers: objects that are linked only if nothing in `files` has what they define.
    runtime: Sequence[tuple[str, bytes]] = ()
    # For a library that an object asks for: its file, no file if it is built in, or None if it cannot be found.
    find_libraries: Callable[[str], list[File] | None] = lambda _: None
    name: bytes = b""  # the output's file name, which a DLL records
    is_dll: bool = False
    entry: bytes = b""
    exports: Sequence[bytes] | None = None  # names and globs
    gc_sections: bool = False
    subsystem: str = ""  # "console" or "windows"; by default, what the main function implies
    stack_size: int = 0

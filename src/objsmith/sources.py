"""What a caller may pass for a file: a path, bytes, or anything that can give its bytes."""

import os
from collections.abc import Iterable
from typing import Any, Protocol

from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath, read_bytes


class Writer(Protocol):
    """An `ObjectWriter`, an `ELFWriter`, an `ObjectFile`, or anything else that gives a file's bytes."""

    def to_bytes(self) -> bytes:
        """Return the file."""


Linkable = Writer | bytes | bytearray | memoryview | StrPath

_HINT_OF_TYPE = {
    "Code": "put it in an ObjectWriter first, with obj.function(name, code)",
    "ModuleRef": "have llvmlite compile it first, with target_machine.emit_object(module)",
}


def is_writer(value: object) -> bool:
    """Tell whether a value is a `Writer`; an integer has `to_bytes` too."""
    return hasattr(value, "to_bytes") and not isinstance(value, int | type)


def contents_of(source: Any, where: str) -> bytes:
    """Return the bytes that a `Linkable` stands for. `where` is the call or argument that took it."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return read_bytes(source)
    if is_writer(source):
        data: bytes = source.to_bytes()
        return data
    kind = type(source).__name__
    hint = _HINT_OF_TYPE.get(kind, "pass a path, bytes, a writer or an ObjectFile")
    raise UsageError(Diagnostic(where, f"a value of type {kind} is no file", hint))


def name_of(source: object, default: str | None = None) -> str:
    """Return what messages call a `Linkable`: its path, or else in angle brackets where it came from."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return f"<{default or 'bytes'}>"
    origin = getattr(source, "name", None)
    if not isinstance(origin, str) or origin.startswith("<"):
        origin = getattr(source, "source", None)
    return f"<{origin if isinstance(origin, str) else default or type(source).__name__}>"


def as_list(items: Any, argument: str) -> list[Any]:
    """Return the items of an argument, refusing a lone value, whose letters or bytes would pass for items."""
    if isinstance(items, str | bytes | bytearray | memoryview) or not isinstance(items, Iterable):
        what = f"expected a list, not one {type(items).__name__}"
        raise UsageError(Diagnostic(argument, what, "put the value in brackets"))
    return list(items)

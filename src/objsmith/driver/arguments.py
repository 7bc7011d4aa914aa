"""From what a caller passes to what a linker takes."""

import os
from collections.abc import Iterable
from typing import Any

from objsmith import targets
from objsmith.driver.guessing import target_of
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath
from objsmith.linker.model.options import Input
from objsmith.runtime.peek import starts_shared
from objsmith.sources import Linkable, as_list, contents_of, name_of
from objsmith.targets.model import Target


def gather(inputs: Iterable[Linkable], target: Target | str | None) -> tuple[tuple[Input, ...], Target]:
    """Return the linker's inputs, and the target that they are for."""
    items = as_list(inputs, "inputs")
    if not items:
        raise UsageError(Diagnostic("", "no input files", "name at least one object"))
    labels: set[str] = set()
    gathered = tuple(_input(item, number, labels) for number, item in enumerate(items, 1))
    if target is not None:
        return gathered, targets.target_named(target)
    # A writer may be for a target of the caller's own, which its bytes would not tell.
    first = getattr(items[0], "target", None)
    return gathered, first if isinstance(first, Target) else target_of(gathered)


def as_texts(items: Iterable[StrPath], argument: str) -> tuple[str, ...]:
    """Return a list of names or paths as strings."""
    return tuple(as_text(item, argument) for item in as_list(items, argument))


def as_text(item: StrPath, argument: str) -> str:
    """Return a name or path as a string."""
    text = os.fspath(item) if isinstance(item, os.PathLike) else item
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(Diagnostic(argument, f"{item!r} is no name or path", "pass a string with no NUL in it"))
    return text


def as_optional_text(item: StrPath | None, argument: str) -> str | None:
    """Return a name or path that may be left out."""
    return None if item is None else as_text(item, argument)


def _input(item: Any, number: int, labels: set[str]) -> Input:
    if isinstance(item, str | os.PathLike):
        return Input(as_text(item, "inputs"))
    data = contents_of(item, f"input {number}")
    # A session keeps results by label, so each is distinct, and independent of position where it can be.
    label = name_of(item, f"input {number}")
    while label in labels:
        label = f"{label[:-1]}, input {number}>"
    labels.add(label)
    if starts_shared(data) and not _has_soname(label, data):
        what = "a shared library in memory has no soname, so the output could not name it"
        raise UsageError(Diagnostic(label, what, "pass the library's path"))
    return Input(label, data=data)


def _has_soname(label: str, data: bytes) -> bool:
    from objsmith.linker.input.library_reader import read_library
    from objsmith.linking.disk.input_files import Source

    return bool(read_library(Source.in_memory(label, data)).soname)

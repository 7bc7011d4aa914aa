"""Checks of the arguments that the writer's calls share."""

import os
from collections.abc import Mapping
from operator import index
from typing import Any, Literal, TypeVar

from objsmith.binary import decode_name, encode_name, is_power_of_two
from objsmith.columns.arrays import Ints
from objsmith.elf.constants import VISIBILITIES
from objsmith.elf.headers import MAX_ALIGNMENT
from objsmith.elf.objectfile import BINDINGS
from objsmith.errors import Diagnostic, UsageError
from objsmith.targets.model import Target

Binding = Literal["global", "local", "weak", "unique"]
Visibility = Literal["default", "hidden", "protected", "internal"] | int
Contents = Any  # bytes, or any other buffer: a bytearray, a memoryview, a NumPy array

_Attributes = TypeVar("_Attributes", int, Ints)
MAX_SIZE = 1 << 48
OTHER_SHIFT = 8  # a symbol's attributes are its st_info, with its st_other above

_VISIBILITIES: dict[Visibility | str, int] = {**VISIBILITIES, **{n: n for n in VISIBILITIES.values()}}  # type: ignore[dict-item]
_ATTRIBUTES = {
    binding: {key: bind << 4 | visibility << OTHER_SHIFT for key, visibility in _VISIBILITIES.items()}
    for binding, bind in BINDINGS.items()
}


class Refusal(Exception):
    """What is wrong with a call, and the way out. The method that was called adds where."""


def check_target(target: Any) -> Target:
    """Return `target` if it is one."""
    if not isinstance(target, Target):
        hint = "pass X86_64, AARCH64 or WINDOWS_X86_64, or what target_named() returns"
        raise UsageError(Diagnostic("", f"{shown(target)} is no target", hint))
    return target


def attributes_of(binding: str, visibility: Visibility) -> int:
    """Return a symbol's attributes, less its type."""
    try:
        return _ATTRIBUTES[binding][visibility]
    except (KeyError, TypeError):
        choose(BINDINGS, binding, "binding")
        raise _no_choice(VISIBILITIES, visibility, "visibility") from None


def binding_of(attributes: _Attributes) -> _Attributes:
    """Return the STB_ number in one symbol's attributes, or in a column of them."""
    return attributes >> 4 & 0xF


def type_of(attributes: _Attributes) -> _Attributes:
    """Return the STT_ number in one symbol's attributes, or in a column of them."""
    return attributes & 0xF


def choose(options: Mapping[str, int], word: Any, what: str) -> int:
    """Return the number for one of some words."""
    if not isinstance(word, str) or word not in options:
        raise _no_choice(options, word, what)
    return options[word]


def _no_choice(options: Mapping[str, int], word: Any, what: str) -> Refusal:
    return Refusal(f"{shown(word)} is no {what}", f"use one of: {', '.join(options) or '(there is none)'}")


def check_name(name: Any, what: str = "name") -> str:
    """Return `name` if a string table can hold it."""
    if not isinstance(name, str):
        hint = 'decode bytes with .decode("utf-8", "surrogateescape")' if isinstance(name, bytes) else ""
        raise Refusal(f"{what} {shown(name)} is no string", hint)
    if not name:
        raise Refusal(f"the {what} is empty")
    if not name.isprintable():
        if "\0" in name:
            raise Refusal(f"{what} {name!r} holds a NUL", "ELF ends names with one: spell it another way")
        same = decode_name(encode_text(name))
        if same != name[:]:  # the slice is plain text; a Symbol equals only itself
            raise Refusal(f"{what} {name!r} has the same bytes as {same!r}", "spell it that way")
    return name


def check_path(path: Any, what: str) -> str:
    """Return a path as text that debug information can hold."""
    return check_name(os.fspath(path) if isinstance(path, os.PathLike) else path, what)


def encode_text(text: str) -> bytes:
    """Return text in UTF-8."""
    try:
        return encode_name(text)
    except UnicodeError:
        raise Refusal(f"{shown(text)} holds a surrogate that stands for no stray byte") from None


def check_integer(value: Any, what: str, low: int = 0, high: int = MAX_SIZE) -> int:
    """Return `value` as an int from `low` to `high`."""
    try:
        number = index(value)
    except TypeError:
        raise Refusal(f"{what} {shown(value)} is no integer") from None
    if not low <= number <= high:
        raise Refusal(f"{what} {shown(number)} is not between {low} and {high}")
    return number


def check_align(align: Any) -> int:
    """Return `align` if it is a power of two that linkers accept."""
    number = check_integer(align, "alignment", -MAX_SIZE)
    if not is_power_of_two(number) or number > MAX_ALIGNMENT:
        raise Refusal(f"alignment {number} is not a power of two up to {MAX_ALIGNMENT}", "give it in bytes")
    return number


def natural_align(size: int) -> int:
    """Return an alignment that suits any datum of this size; the x86-64 psABI wants 16 for large arrays."""
    return 16 if size > 8 else 1 << max(size - 1, 0).bit_length()


def as_contents(contents: Contents) -> bytes:
    """Return a buffer's bytes, which later changes to it do not reach."""
    if type(contents) is bytes:
        return contents
    try:
        view = memoryview(contents)
    except (TypeError, ValueError):
        view = None
    if view is None or view.format == "O":
        hint = (
            "use bytes.fromhex() for hexadecimal, or str.encode() for text"
            if isinstance(contents, str)
            else "give bytes"
        )
        hint = "only function() takes a Code" if type(contents).__name__ == "Code" else hint
        raise Refusal(f"{shown(contents)} is of type {type(contents).__name__}, not bytes", hint)
    return view.tobytes()


def as_code(code: Contents, instruction_size: int) -> bytes:
    """Return the bytes of some machine code. An array of numbers must hold bytes, or whole instructions."""
    contents = as_contents(code)
    if contents is code or (view := memoryview(code)).itemsize == 1 or view.format[-1] in "sx}":
        return contents
    if view.itemsize == instruction_size and view.format.lstrip("<=@") in "hHiIlLqQ":
        return contents
    what = f"the code is an array of {getattr(code, 'dtype', repr(view.format))}"
    words = f", or instructions as uint{8 * instruction_size}" if instruction_size > 1 else ""
    raise Refusal(f"{what}: each number would become {view.itemsize} bytes", f"give bytes as uint8{words}")


def shown(value: Any) -> str:
    """Return a value's repr, cut short if it is long."""
    text = hex(value) if isinstance(value, int) and value.bit_length() > 256 else repr(value)
    return text if len(text) <= 100 else f"{text[:97]}..."

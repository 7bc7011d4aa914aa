"""The symbol version sections: `.gnu.version_d` and `.gnu.version_r`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from objsmith.columns.records import pack
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.elf.records import VERDAUX, VERDEF, VERNAUX, VERNEED
from objsmith.errors import Diagnostic, FormatError


class Version(NamedTuple):
    """A version that a file defines or needs."""

    number: int  # as .gnu.version has it
    name: bytes
    flags: int = 0
    parents: tuple[bytes, ...] = ()  # of a defined one
    library: bytes = b""  # of a needed one


def read_definitions(section: bytes, strings: bytes, where: str) -> list[Version]:
    """Parse `.gnu.version_d`."""
    versions = []
    for head, items in _lists(section, VERDEF, VERDAUX, where):
        names = [string_at(strings, item["name"], where) for item in items] or [b""]
        versions.append(Version(head["ndx"], names[0], head["flags"], tuple(names[1:])))
    return versions


def read_needs(section: bytes, strings: bytes, where: str) -> list[Version]:
    """Parse `.gnu.version_r`."""
    return [
        Version(
            item["other"],
            string_at(strings, item["name"], where),
            item["flags"],
            library=string_at(strings, head["file"], where),
        )
        for head, items in _lists(section, VERNEED, VERNAUX, where)
        for item in items
    ]


def encode_definitions(versions: Sequence[Version], offset_of: Callable[[bytes], int]) -> bytes:
    """Return `.gnu.version_d`; `offset_of` gives a name's place in the string table."""
    lists = [
        (
            {"flags": version.flags, "ndx": version.number, "hash": sysv_hash(version.name)},
            [{"name": offset_of(name)} for name in (version.name, *version.parents)],
        )
        for version in versions
    ]
    return _encode_lists(lists, VERDEF, VERDAUX)


def encode_needs(versions: Sequence[Version], offset_of: Callable[[bytes], int]) -> bytes:
    """Return `.gnu.version_r`; `offset_of` gives a name's place in the string table."""
    items_of_library: dict[bytes, list[dict[str, int]]] = {}
    for number, name, flags, _, library in versions:
        item = {"hash": sysv_hash(name), "flags": flags, "other": number, "name": offset_of(name)}
        items_of_library.setdefault(library, []).append(item)
    lists = [({"file": offset_of(library)}, items) for library, items in items_of_library.items()]
    return _encode_lists(lists, VERNEED, VERNAUX)


def sysv_hash_step(state: Any, byte: Any) -> Any:
    """Feed one byte to the gABI's hash function; works on numbers and on arrays."""
    state = (state << 4) + byte
    return (state ^ (state >> 24 & 0xF0)) & 0x0FFFFFFF


def sysv_hash(name: bytes) -> int:
    """Return the gABI's hash of a name."""
    state = 0
    for byte in name:
        state = sysv_hash_step(state, byte)
    return state


def string_at(strings: bytes, offset: int, where: str) -> bytes:
    """Return the NUL-terminated string at `offset` of a string table."""
    end = strings.find(b"\0", offset) if offset < len(strings) else -1
    if end < 0:
        what = f"a name at {offset:#x} lies outside its string table of {len(strings):#x} bytes"
        raise FormatError(Diagnostic(where, what, DAMAGED))
    return strings[offset:end]


def _lists(
    section: bytes, head_record: np.dtype[Any], item_record: np.dtype[Any], where: str
) -> Iterator[tuple[dict[str, int], list[dict[str, int]]]]:
    """Walk a linked list of heads, each with its linked list of items."""
    budget = len(section) // item_record.itemsize  # lists that share items could take quadratic time

    def chain(record: np.dtype[Any], offset: int, limit: int) -> Iterator[tuple[int, dict[str, int]]]:
        nonlocal budget
        for _ in range(limit):
            budget -= 1
            if offset + record.itemsize > len(section) or budget < 0:
                what = f"a version record at {offset:#x} does not fit its section of {len(section):#x} bytes"
                raise FormatError(Diagnostic(where, what, DAMAGED))
            values = np.frombuffer(section, record, 1, offset).item()
            fields = dict(zip(record.names or (), values, strict=True))
            yield offset, fields
            if not fields["next"]:
                return
            offset += fields["next"]

    for offset, head in chain(head_record, 0, len(section)):
        yield head, [item for _, item in chain(item_record, offset + head["aux"], head["cnt"])]


def _encode_lists(
    lists: Sequence[tuple[dict[str, int], list[dict[str, int]]]],
    head_record: np.dtype[Any],
    item_record: np.dtype[Any],
) -> bytes:
    pieces = []
    for number, (head, items) in enumerate(lists, 1):
        size = head_record.itemsize + item_record.itemsize * len(items)
        links = {"cnt": len(items), "aux": head_record.itemsize, "next": size * (number < len(lists))}
        pieces.append(pack(head_record, version=elf.EV_CURRENT, **links, **head))
        for count, item in enumerate(items, 1):
            pieces.append(pack(item_record, next=item_record.itemsize * (count < len(items)), **item))
    return b"".join(pieces)

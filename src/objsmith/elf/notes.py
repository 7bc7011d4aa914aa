"""GNU notes, and the program properties that `.note.gnu.property` holds."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from objsmith.binary import Cursor
from objsmith.columns.records import pack
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.elf.records import NOTE_HEADER

PROPERTY_ALIGN = 8


class Note(NamedTuple):
    """One note. `name` has no closing NUL; `offset` is where `description` starts in its section."""

    name: bytes
    type: int
    description: bytes
    offset: int


def encode_note(name: bytes, type: int, description: bytes, align: int = 4) -> bytes:
    """Return one note, padded to `align`. The NUL that closes `name` is added here."""
    head = pack(NOTE_HEADER, namesz=len(name) + 1, descsz=len(description), type=type) + name + b"\0"
    return _padded(head, align) + _padded(description, align)


def encode_properties(values: Mapping[int, int]) -> bytes:
    """Return a whole `.note.gnu.property` section of 4-byte properties, by rising type; empty for none."""
    entries = (
        _padded(b"".join(word.to_bytes(4, "little") for word in (kind, 4, value)), PROPERTY_ALIGN)
        for kind, value in sorted(values.items())
    )
    description = b"".join(entries)
    return description and encode_note(b"GNU", elf.NT_GNU_PROPERTY_TYPE_0, description, PROPERTY_ALIGN)


def parse_notes(section: bytes, where: str, align: int = 4) -> Iterator[Note]:
    """Yield the notes of a section or segment that is aligned to `align`."""
    cursor = Cursor(section, where)
    while cursor.remaining:
        name_size, description_size, kind = cursor.u32(), cursor.u32(), cursor.u32()
        name = cursor.bytes(name_size).removesuffix(b"\0")
        cursor.offset += -cursor.offset % align
        start = cursor.offset
        yield Note(name, kind, cursor.bytes(description_size) if description_size else b"", start)
        cursor.offset += -cursor.offset % align


def parse_properties(section: bytes, where: str) -> dict[int, int]:
    """Return the 4-byte properties of a `.note.gnu.property` section. As in GNU ld, repeats are or-ed."""
    values: dict[int, int] = {}
    for note in parse_notes(section, where, PROPERTY_ALIGN):
        if (note.name, note.type) != (b"GNU", elf.NT_GNU_PROPERTY_TYPE_0):
            continue
        cursor = Cursor(section, where, note.offset, note.offset + len(note.description))
        while cursor.remaining:
            kind, size = cursor.u32(), cursor.u32()
            if size > cursor.remaining:
                raise cursor.error(f"property {kind:#x} has {size} bytes, past its note's end", DAMAGED)
            value = cursor.integer(size)
            if size == 4:
                values[kind] = values.get(kind, 0) | value
            cursor.offset += -size % PROPERTY_ALIGN
    return values


def _padded(data: bytes, align: int) -> bytes:
    return data + bytes(-len(data) % align)

"""The vocabulary of the container, and its outer layout.

    blob    = version flags section_ends element_ends elements fingerprint
    element = table payload                     (a String is bare bytes)
    table   = count (section index)*

The first four parts are little-endian 32-bit words; version 0 has no flags. Tables and payloads are
LEB128 numbers. A payload names another element only by a slot in its own table, so a linker can
find and renumber every reference without understanding any payload.
"""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple, NewType

from objsmith.errors import Diagnostic, UsageError
from objsmith.exportdata.versions import FIELDS_OF_VERSION, Hash

RelIndex = NewType("RelIndex", int)
"""An element's place within its section. Tables hold these."""
AbsIndex = NewType("AbsIndex", int)
"""An element's place among all the elements of a file."""

STRINGS, META = 0, 1  # the two sections that every language has
PUBLIC_ROOT, PRIVATE_ROOT = RelIndex(0), RelIndex(1)

HAS_MARKERS = 1  # the only flag
FINGERPRINT_SIZE = 8
MAX_SECTIONS = 128
MAX_BYTES = (1 << 32) - 1


class Section(IntEnum):
    """Subclass this to declare a language's sections: 0 holds the strings, and 1 the two roots."""


class GoSection(Section):
    """Go's ten sections, the default."""

    String = 0
    Meta = 1
    PosBase = 2
    Pkg = 3
    Name = 4
    Type = 5
    Obj = 6
    ObjExt = 7
    ObjDict = 8
    Body = 9


class Reference(NamedTuple):
    """One element of a file, as a table names it."""

    section: Section
    index: RelIndex  # type: ignore[assignment]  # hides tuple.index

    def __str__(self) -> str:
        return f"{self.section.name} {self.index}"


class Sync(IntEnum):
    """The container's own sync markers. A language numbers its markers from 11 up."""

    End = 1
    Bool = 2
    Int = 3
    Uint = 4
    String = 5
    Constant = 6
    Scalar = 7
    Table = 8
    TableEntry = 9
    Ref = 10


class TableForm(NamedTuple):
    """The fixed bytes in front of each number of a table. A marker there has no frames."""

    before_count: bytes
    before_section: bytes
    before_index: bytes


PLAIN_TABLE = TableForm(b"", b"", b"")
MARKED_TABLE = TableForm(
    bytes([Sync.Table, 0, Sync.Uint, 0]), bytes([Sync.TableEntry, 0, Sync.Uint, 0]), bytes([Sync.Uint, 0])
)


@cache
def members_of(sections: type[Section]) -> tuple[Section, ...]:
    """Return a language's sections, which must be numbered in order."""
    members = tuple(sections)
    if not 2 <= len(members) <= MAX_SECTIONS or members != tuple(range(len(members))):
        what = f"sections are numbered {list(map(int, members))}"
        hint = f"declare 2 to {MAX_SECTIONS} sections, numbered 0, 1, 2...: strings, roots, then your own"
        raise UsageError(Diagnostic(sections.__name__, what, hint))
    return members


def foreign_section(section: object, sections: type[Section], where: str) -> UsageError:
    """Return the error for a section that is not one of a file's own."""
    return UsageError(Diagnostic(where, f"{section!r} is not a member of {sections.__name__}"))


@cache
def unnamed_sections(count: int) -> type[Section]:
    """Return sections for a file whose language is unknown: String, Meta, Section2 and so on."""
    return sections_named(["String", "Meta", *(f"Section{number}" for number in range(2, count))])


def sections_named(names: Sequence[str]) -> type[Section]:
    """Return what a subclass of `Section` with these members would be."""
    sections: type[Section] = Section("Sections", names, start=0)  # type: ignore[arg-type,assignment,call-arg]
    return sections


def fingerprint_of(hash: Hash, contents: bytes | memoryview) -> bytes:
    """Return the fingerprint of everything that comes before it."""
    import hashlib  # loads OpenSSL, which reading a file does not need

    return hashlib.new(hash, contents, usedforsecurity=False).digest()[:FINGERPRINT_SIZE]


def assemble(
    version: int, markers: bool, hash: Hash, section_ends: Sequence[int], contents: Iterable[bytes | memoryview]
) -> bytes:
    """Return a whole blob. `contents` are the element ends, as little-endian words, and then the elements."""
    flags = [HAS_MARKERS * markers] if FIELDS_OF_VERSION[version].flags_word else []
    words = [version, *flags, *section_ends]
    hashed = b"".join([struct.pack(f"<{len(words)}I", *words), *contents])
    return hashed + fingerprint_of(hash, hashed)


def check_size(size: int) -> None:
    """Refuse elements that 32-bit offsets cannot span."""
    if size > MAX_BYTES:
        what = f"the elements take {size} bytes; the format holds {MAX_BYTES}"
        raise UsageError(Diagnostic("export data", what, "split the module"))

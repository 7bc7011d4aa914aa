"""The parts of a file that need no knowledge of payloads: its header, strings and reference tables."""

import struct
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

from objsmith.binary import Cursor, decode_name, encode_name, uleb128
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata import wire_format
from objsmith.exportdata.markers import describe_mismatch
from objsmith.exportdata.versions import FIELDS_OF_VERSION, HASHES, SUPPORTED, Fields, Hash
from objsmith.exportdata.wire_format import (
    FINGERPRINT_SIZE,
    META,
    STRINGS,
    AbsIndex,
    GoSection,
    Reference,
    RelIndex,
    Section,
)
from objsmith.frozen import cached_property


class Container:
    """Finds the elements of a blob. It is the base of `ExportData`, which also reads their payloads.

    A file does not record its sections, so the caller names them. With None they are counted: ten are
    taken for Go's, and any others are named by number.
    """

    name: str
    """What messages call the file."""
    sections: type[Section]
    version: int
    fields: Fields
    """Which fields that version has."""
    markers: bool
    """Whether values carry sync markers."""
    counts: list[int]
    """The number of elements, by section."""
    section_bounds: list[int]
    """The absolute index at which each section starts, and then the number of elements."""
    element_bounds: "array[int]"
    """The offset from `elements_start` of each element, and then of their end. Not yet checked."""
    elements_start: int

    def __init__(self, blob: bytes, sections: type[Section] | None = GoSection, name: str = "<export data>") -> None:
        self.name = name
        self._blob = bytes(blob)
        self._strings: dict[int, str] = {}
        self._index_start = self._read_version()
        self.sections = sections or self._guess_sections()
        self._members = wire_format.members_of(self.sections)
        self._read_index()
        if not self.fields.flags_word:
            self.markers = self._tables_start_with_markers()
        self.table_form = wire_format.MARKED_TABLE if self.markers else wire_format.PLAIN_TABLE

    def __repr__(self) -> str:
        return f"<ExportData {self.name!r}: version {self.version}, {self.section_bounds[-1]} elements>"

    def to_bytes(self) -> bytes:
        """Return the blob."""
        return self._blob

    @property
    def fingerprint(self) -> bytes:
        """The eight bytes by which importers know this version of the module."""
        return self._blob[-FINGERPRINT_SIZE:]

    @cached_property
    def hash(self) -> Hash | None:
        """The hash that yields the fingerprint. None if the file was edited under an old fingerprint."""
        contents = memoryview(self._blob)[:-FINGERPRINT_SIZE]
        for hash in dict.fromkeys([*self.fields.hashes, *HASHES]):
            if wire_format.fingerprint_of(hash, contents) == self.fingerprint:
                return hash
        return None

    def absolute(self, section: Section, index: RelIndex) -> AbsIndex:
        """Return an element's place among all the file's elements."""
        self.raw(section, index)  # checks both
        return AbsIndex(self.section_bounds[section] + index)

    def relative(self, index: AbsIndex) -> Reference:
        """Return the section of an element, and its place there."""
        if not 0 <= index < self.section_bounds[-1]:
            what = f"there is no element {index}; the file has {self.section_bounds[-1]}"
            raise UsageError(Diagnostic(self.name, what))
        section = bisect_right(self.section_bounds, index) - 1
        return Reference(self._members[section], RelIndex(index - self.section_bounds[section]))

    def indices(self, section: Section) -> Iterator[RelIndex]:
        """Return the index of each element of a section."""
        if type(section) is not self.sections:
            raise wire_format.foreign_section(section, self.sections, self.name)
        return map(RelIndex, range(self.counts[section]))

    def root(self, index: RelIndex) -> Reference:
        """Return the element that is `PUBLIC_ROOT` or `PRIVATE_ROOT`, if the file has it."""
        root = Reference(self._members[META], index)
        if index >= self.counts[META]:
            raise self._error(f"has no {'private' if index else 'public'} root, {root}")
        return root

    def string(self, index: RelIndex) -> str:
        """Return a String element as text. Bytes that are not UTF-8 become surrogate escapes."""
        text = self._strings.get(index)
        if text is None:
            text = self._strings[index] = decode_name(self.raw(self._members[STRINGS], index))
        return text

    def raw(self, section: Section, index: RelIndex) -> bytes:
        """Return an element's bytes: a string, or a table and its payload."""
        if type(section) is not self.sections:
            raise wire_format.foreign_section(section, self.sections, self.name)
        if not 0 <= index < self.counts[section]:
            what = f"there is no {section.name} {index}; the section has {self.counts[section]} elements"
            raise UsageError(Diagnostic(self.name, what))
        number = self.section_bounds[section] + index
        start, end = self.element_bounds[number], self.element_bounds[number + 1]
        if not start <= end <= self._size:
            what = f"spans bytes {start:#x} to {end:#x} of the elements, which end at {self._size:#x}"
            raise FormatError(Diagnostic(f"{self.name}: {section.name} {index} at +0x0", what))
        return self._blob[self.elements_start + start : self.elements_start + end]

    def raw_elements(self, section: Section) -> list[bytes]:
        """Return the bytes of each element of a section."""
        indices, first = self.indices(section), self.section_bounds[section]
        bounds = self.element_bounds[first : first + self.counts[section] + 1].tolist()
        if bounds != sorted(bounds) or bounds[-1] > self._size:
            for index in indices:
                self.raw(section, index)  # names the damaged one
        elements = self._blob[self.elements_start :]
        return [elements[start:end] for start, end in pairwise(bounds)]

    def table(self, section: Section, index: RelIndex) -> list[Reference]:
        """Return the elements that an element refers to, slot by slot. The payload is not read."""
        return list(self.references(section, index))

    def references(self, section: Section, index: RelIndex) -> Iterator[Reference]:
        """Read an element's table only as far as the caller goes."""
        return self._entries(section, self.cursor(section, index))

    def payload(self, section: Section, index: RelIndex) -> bytes:
        """Return what follows an element's table."""
        cursor = self.cursor(section, index)
        for _ in self._entries(section, cursor):
            pass
        return cursor.bytes(cursor.remaining)

    def cursor(self, section: Section, index: RelIndex) -> Cursor:
        """Return a cursor over an element's bytes, whose errors name the file, section and element."""
        return Cursor(self.raw(section, index), f"{self.name}: {section._name_} {index} at ")

    def find_string(self, text: str | bytes) -> RelIndex | None:
        """Return the index of the String element that equals `text`, without decoding the others."""
        wanted = text if isinstance(text, bytes) else encode_name(text)
        section = self._members[STRINGS]
        bounds = self.element_bounds
        for index in self._holding(section, wanted) if wanted else self.indices(section):
            if bounds[index + 1] - bounds[index] == len(wanted) and self.raw(section, index) == wanted:
                return index
        return None

    def referrers(self, section: Section, target: Reference) -> Iterator[RelIndex]:
        """Yield the elements of `section` whose tables name `target`, without decoding the others."""
        entry = b"%c%b%b" % (target.section, self.table_form.before_index, uleb128(target.index))
        return (index for index in self._holding(section, entry) if target in self.references(section, index))

    def _holding(self, section: Section, needle: bytes) -> Iterator[RelIndex]:
        """Yield each element in which an occurrence of `needle` starts."""
        if type(section) is not self.sections:
            raise wire_format.foreign_section(section, self.sections, self.name)
        bounds, base = self.element_bounds, self.elements_start
        first = number = self.section_bounds[section]
        last = self.section_bounds[section + 1]
        offset, end = bounds[first], bounds[last]
        while number < last and (found := self._blob.find(needle, base + offset, base + end)) >= 0:
            number = bisect_left(bounds, found - base + 1, number + 1, last)
            yield RelIndex(number - 1 - first)
            offset = max(bounds[number], found - base + 1)

    def _entries(self, section: Section, cursor: Cursor) -> Iterator[Reference]:
        if section == STRINGS:
            return
        before_count, before_section, before_index = self.table_form
        count = _table_number(cursor, before_count)
        if count > cursor.remaining // 2:
            what = f"a table of {count} entries cannot fit in {cursor.remaining} bytes"
            raise cursor.error(what, offset=0)
        for _ in range(count):
            start = cursor.offset
            number, index = _table_number(cursor, before_section), _table_number(cursor, before_index)
            if number >= len(self._members):
                what = f"the table names section {number}; there are {len(self._members)}"
                raise cursor.error(what, offset=start)
            target = Reference(self._members[number], RelIndex(index))
            if index >= self.counts[number]:
                what = f"the table names {target}; the section has {self.counts[number]} elements"
                raise cursor.error(what, offset=start)
            yield target

    def _read_version(self) -> int:
        """Read the version and the flags, and return where they end."""
        (self.version,) = self._words(0, 1, "the version")
        if self._blob.startswith(b"\x7fELF"):
            raise self._error("not export data, but an ELF file", "pass what objsmith.read() makes of it")
        if self.version > 0xFFFF:
            what = f"not export data: starts with {self._blob[:8]!r}, which would be version {self.version}"
            raise self._error(what, "pass a blob, a Go archive, or an object read by objsmith.read()")
        if self.version not in FIELDS_OF_VERSION:
            raise self._error(f"export data version {self.version} is not supported", SUPPORTED)
        self.fields = FIELDS_OF_VERSION[self.version]
        if not self.fields.flags_word:
            return 4
        (flags,) = self._words(4, 1, "the flags")
        if flags & ~wire_format.HAS_MARKERS:
            raise self._error(f"unknown flags {flags:#x}; only bit 0, sync markers, is defined")
        self.markers = bool(flags)
        return 8

    def _guess_sections(self) -> type[Section]:
        count = self._count_sections()
        return GoSection if count is None or count == len(GoSection) else wire_format.unnamed_sections(count)

    def _count_sections(self) -> int | None:
        """Return the number of sections with which the index accounts for every byte of the blob, if there is one."""
        if self.hash is None:
            return None  # a file that was cut short could fit some number by chance
        word_count = (len(self._blob) - self._index_start) // 4
        section_ends = self._words(self._index_start, min(word_count, wire_format.MAX_SECTIONS), "the section ends")
        for count, (previous, element_count) in enumerate(pairwise(section_ends), start=2):
            if element_count < previous or count + element_count > word_count:
                break
            index_end = self._index_start + 4 * (count + element_count)
            (size,) = self._words(index_end - 4, 1, "the element ends")
            if index_end + size + FINGERPRINT_SIZE == len(self._blob):
                return count
        return None

    def _read_index(self) -> None:
        offset = self._index_start
        if len(self._blob) < offset + 4 * len(self._members):
            raise self._misfit(f"truncated at offset {len(self._blob):#x}, in the section ends")
        self.section_bounds = [0, *self._words(offset, len(self._members), "the section ends")]
        self.counts = [end - start for start, end in pairwise(self.section_bounds)]
        if min(self.counts) < 0:
            section = self._members[self.counts.index(min(self.counts))]
            raise self._misfit(f"section {section.name} ends before it starts, at offset {offset + 4 * section:#x}")
        offset += 4 * len(self._members)
        self.elements_start = offset + 4 * self.section_bounds[-1]
        if self.elements_start > len(self._blob):
            cut = self.relative(AbsIndex((len(self._blob) - offset) // 4))
            raise self._misfit(f"truncated at offset {len(self._blob):#x}, in the index entry of {cut}")
        self.element_bounds = array("I", bytes(4) + self._blob[offset : self.elements_start])
        if sys.byteorder == "big":
            self.element_bounds.byteswap()
        self._size = self.element_bounds[-1]
        if self.elements_start + self._size + FINGERPRINT_SIZE != len(self._blob):
            raise self._wrong_size()

    def _wrong_size(self) -> FormatError:
        size, expected = len(self._blob), self.elements_start + self._size + FINGERPRINT_SIZE
        if size > expected:
            return self._misfit(f"{size - expected} stray bytes follow the fingerprint, at offset {expected:#x}")
        present = size - self.elements_start
        place = "the fingerprint"
        if present < self._size:
            number = next(number for number, end in enumerate(self.element_bounds) if end > present) - 1
            place = f"{self.relative(AbsIndex(number))} at +{present - self.element_bounds[number]:#x}"
        return self._misfit(f"truncated at offset {size:#x} of {expected:#x}, in {place}")

    def _tables_start_with_markers(self) -> bool:
        """Version 0 has no flag: Go 1.19 always wrote markers, and later releases never do."""
        starts = self.element_bounds[self.section_bounds[META] : -1]
        marker = wire_format.MARKED_TABLE.before_count
        return bool(starts) and all(self._blob.startswith(marker, self.elements_start + at) for at in starts)

    def _words(self, offset: int, count: int, what: str) -> tuple[int, ...]:
        if offset + 4 * count > len(self._blob):
            raise self._error(
                f"truncated at offset {len(self._blob):#x}, in {what}" if self._blob else "the file is empty"
            )
        return struct.unpack_from(f"<{count}I", self._blob, offset)

    def _misfit(self, what: str) -> FormatError:
        unexpected = f"its sections are not the {len(self._members)} that were expected"
        count = self._count_sections()
        if count is None:
            return self._error(what, f"the file is damaged, or {unexpected}")
        language = "not a Go package" if self.sections is GoSection else f"not of {self.sections.__name__}"
        what = f"export data, but {language}: {unexpected}, but {count}"
        return self._error(what, "`objsmith export dump` shows any language; in Python, pass its sections to read()")

    def _error(self, what: str, hint: str = "") -> FormatError:
        return FormatError(Diagnostic(self.name, what, hint))


def _table_number(cursor: Cursor, markers: bytes) -> int:
    for expected in markers[::2]:
        start = cursor.offset
        found, frames = cursor.uleb(), cursor.uleb()
        if found != expected:
            raise cursor.error(describe_mismatch(expected, found), offset=start)
        if frames:
            raise cursor.error(f"a marker in a table has {frames} frames, not 0", offset=start)
    return cursor.uleb()

"""Writing export data."""

import builtins
import math
import operator
import struct
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate
from typing import Self

from objsmith.binary import encode_name, uleb128
from objsmith.errors import Diagnostic, UsageError
from objsmith.exportdata import wire_format
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.markers import calling_frames
from objsmith.exportdata.scalars import (
    MAX_INTEGER_BITS,
    MAX_RATIONAL_BITS,
    NEGATIVE_ZERO,
    BigFloat,
    Complex,
    Constant,
    ScalarCode,
)
from objsmith.exportdata.versions import DEFAULT_VERSION, FIELDS_OF_VERSION, HASHES, SUPPORTED, Hash
from objsmith.exportdata.wire_format import (
    MAX_SECTIONS,
    META,
    STRINGS,
    GoSection,
    Reference,
    RelIndex,
    Section,
    Sync,
)

_BOOL, _INT, _UINT, _STRING, _REF = Sync.Bool, Sync.Int, Sync.Uint, Sync.String, Sync.Ref


class Encoder:
    """Builds one file. Elements can be made and filled in any order; nothing needs closing.

    With `markers`, each value is preceded by its kind and by `frames` places from the writer's call
    stack, so that a reader that falls out of step is stopped at once. `hash` makes the fingerprint.
    """

    def __init__(
        self,
        sections: type[Section] = GoSection,
        *,
        version: int = DEFAULT_VERSION,
        markers: bool = False,
        frames: int = 3,
        hash: Hash | None = None,
    ) -> None:
        if version not in FIELDS_OF_VERSION:
            raise UsageError(Diagnostic("Encoder", f"cannot write version {version!r}", SUPPORTED))
        if hash not in (None, *HASHES):
            raise UsageError(Diagnostic("Encoder", f"unknown hash {hash!r}", "use 'md5' or 'sha256'"))
        self.sections = sections
        self.version = version
        self.fields = FIELDS_OF_VERSION[version]
        self.markers = bool(markers)
        self.frames = frames
        self.hash = hash or self.fields.hashes[0]
        self._members = wire_format.members_of(sections)
        # Bytes stand for an element that is already encoded.
        self._elements: list[list[ElementWriter | bytes]] = [[] for _ in self._members]
        self._table_form = wire_format.MARKED_TABLE if markers else wire_format.PLAIN_TABLE
        self._promised: list[tuple[ElementWriter, Reference]] = []  # references to elements not yet made
        self._index_of_string: dict[bytes, RelIndex] = {}

    @classmethod
    def editing(cls, data: ExportData, *, frames: int = 0) -> Self:
        """Return an encoder that starts with all of `data`. Add to it, or `rewrite` its elements."""
        encoder = cls(data.sections, version=data.version, markers=data.markers, frames=frames, hash=data.hash)
        strings = data.raw_elements(data.sections(STRINGS))
        encoder._index_of_string = {string: RelIndex(index) for index, string in enumerate(strings)}
        encoder._elements = [[*data.raw_elements(section)] for section in data.sections]
        return encoder

    @property
    def public_root(self) -> "ElementWriter":
        """The writer of Meta 0, from which importers start."""
        return self._root(wire_format.PUBLIC_ROOT)

    @property
    def private_root(self) -> "ElementWriter":
        """The writer of Meta 1, for what only the compiler reads."""
        return self._root(wire_format.PRIVATE_ROOT)

    def element(self, section: Section, marker: int | None = None) -> "ElementWriter":
        """Add an element to `section`. It has its index at once, so others can refer to it.

        The first two elements of section 1 are the roots, whether made here or on first use.
        """
        elements = self._elements_of(section)
        writer = ElementWriter(self, section, RelIndex(len(elements)), marker)
        elements.append(writer)
        return writer

    def rewrite(self, section: Section, index: RelIndex, marker: int | None = None) -> "ElementWriter":
        """Empty an element, and return its writer."""
        elements = self._elements_of(section)
        if not 0 <= index < len(elements):
            what = f"there is no {section.name} {index}; the section has {len(elements)} elements"
            raise UsageError(Diagnostic("Encoder", what))
        writer = elements[index] = ElementWriter(self, section, index, marker)
        return writer

    def intern(self, text: str | bytes) -> Reference:
        """Return the String element that holds `text`, adding it if it is new."""
        return Reference(self._members[STRINGS], self._string_index(text))

    def to_bytes(self) -> bytes:
        """Return the blob, fingerprint included."""
        self._make_roots(2 if self.fields.private_root else 1)
        counts = [len(elements) for elements in self._elements]
        for writer, target in self._promised:
            if target.index >= counts[target.section]:
                raise writer._error(f"refers to {target}, which was never made")
        encoded = [
            element if isinstance(element, bytes) else element._encode()
            for elements in self._elements
            for element in elements
        ]
        wire_format.check_size(sum(map(len, encoded)))
        if not self.fields.flags_word and not self.markers:
            self._refuse_false_markers(encoded[counts[STRINGS] :])
        ends = struct.pack(f"<{len(encoded)}I", *accumulate(map(len, encoded)))
        section_ends = list(accumulate(counts))
        return wire_format.assemble(self.version, self.markers, self.hash, section_ends, [ends, *encoded])

    def finish(self, name: str = "<export data>") -> ExportData:
        """Return the blob, opened for reading or linking. `name` stands for it in messages."""
        return ExportData(self.to_bytes(), self.sections, name)

    def _make_roots(self, count: int) -> None:
        while len(self._elements[META]) < count:
            self.element(self._members[META])

    def _root(self, index: RelIndex) -> "ElementWriter":
        self._make_roots(index + 1)
        if isinstance(root := self._elements[META][index], ElementWriter):
            return root
        raise UsageError(Diagnostic("Encoder", "the roots came from a file", "use rewrite() to replace one"))

    def _elements_of(self, section: Section) -> "list[ElementWriter | bytes]":
        if type(section) is not self.sections:
            raise wire_format.foreign_section(section, self.sections, "Encoder")
        if section == STRINGS:
            raise UsageError(Diagnostic("Encoder", f"{section.name} holds bare strings", "use intern()"))
        return self._elements[section]

    def _string_index(self, text: str | bytes) -> RelIndex:
        try:
            encoded = text if isinstance(text, bytes) else encode_name(text)
        except (AttributeError, UnicodeEncodeError):
            raise UsageError(Diagnostic("Encoder", f"{text!r} is neither bytes nor valid text")) from None
        index = self._index_of_string.get(encoded)
        if index is None:
            strings = self._elements[STRINGS]
            index = self._index_of_string[encoded] = RelIndex(len(strings))
            strings.append(encoded)
        return index

    def _refuse_false_markers(self, elements: list[bytes]) -> None:
        if all(element.startswith(wire_format.MARKED_TABLE.before_count) for element in elements):
            what = "every table happens to start like a sync marker, and version 0 has no flag to deny it"
            raise UsageError(Diagnostic("Encoder", what, "write a later version"))


class ElementWriter:
    """Appends values to one element. `ElementReader` has a method of the same name for each."""

    __slots__ = (
        "_encoder",
        "_markers",
        "_payload",
        "_slot_of_target",
        "_slots",
        "_table",
        "index",
        "section",
    )

    def __init__(self, encoder: Encoder, section: Section, index: RelIndex, marker: int | None) -> None:
        self.section = section
        self.index = index
        self._encoder = encoder
        self._markers = encoder.markers
        self._clear()
        if marker is not None:
            self.sync(marker)

    @property
    def reference(self) -> Reference:
        """The element's section and its index there."""
        return Reference(self.section, self.index)

    def sync(self, marker: int) -> None:
        """Write a marker for the reader to check, if the file has markers."""
        if self._markers:
            frames = calling_frames(self._encoder.frames, __name__)
            slots = [self._slot(STRINGS, self._encoder._string_index(frame)) for frame in frames]
            for number in (self._in_range(marker, 0, 1 << 64), len(slots), *slots):
                self._payload += uleb128(number)

    def uint(self, value: int) -> None:
        """Write an integer from 0 to 2**64 - 1, such as a length."""
        self._number(_UINT, self._in_range(value, 0, 1 << 64))

    def code(self, marker: int, value: int) -> None:
        """Write which of several forms follows. `marker` names the set of forms."""
        self.sync(marker)
        self.uint(value)

    def ref(self, target: "ElementWriter | Reference") -> None:
        """Refer to an element, which may be this one or one that is yet to be written."""
        if not isinstance(target, ElementWriter):
            self._check_reference(target)
        elif target._encoder is not self._encoder:
            raise self._error(f"{target.reference} belongs to another encoder", "refer to a stub of it")
        self._use(target.section, target.index)

    def string(self, text: str | bytes) -> None:
        """Write a string. The file holds each distinct one once."""
        index = self._encoder._string_index(text)
        if self._markers:
            self.sync(_STRING)
        self._use(STRINGS, index)

    def constant(self, value: Constant | bytes | float | complex) -> None:
        """Write an exact constant. A `float` is stored as the fraction that it equals, and -0.0 keeps its sign."""
        self.sync(Sync.Constant)
        if isinstance(value, Complex | complex):
            self.bool(True)
            self._scalar(value.real)
            self._scalar(value.imag)
        else:
            self.bool(False)
            self._scalar(value)

    def copy(self, table: Iterable[Reference], payload: bytes) -> None:
        """Replace the element's contents by a table and a payload that is already encoded."""
        self._clear()
        for target in table:
            self._check_reference(target)
            self._slot(target.section, target.index, may_share=False)
        self._payload += payload

    def _scalar(self, value: object) -> None:
        if isinstance(value, bool):
            self.code(Sync.Scalar, ScalarCode.BOOL)
            self.bool(value)
        elif isinstance(value, str | bytes):
            self.code(Sync.Scalar, ScalarCode.STRING)
            self.string(value)
        elif isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
            self.code(Sync.Scalar, ScalarCode.INT64)
            self.int(value)
        elif isinstance(value, int):
            self.code(Sync.Scalar, ScalarCode.BIG_INTEGER)
            self._big(value, MAX_INTEGER_BITS)
        elif isinstance(value, float) and value == 0 and math.copysign(1, value) < 0:
            self.code(Sync.Scalar, ScalarCode.BIG_FLOAT)
            self.string(NEGATIVE_ZERO)
        elif isinstance(value, Fraction) or (isinstance(value, float) and math.isfinite(value)):
            self.code(Sync.Scalar, ScalarCode.RATIONAL)
            for part in value.as_integer_ratio():
                self._big(part, MAX_RATIONAL_BITS)
        elif isinstance(value, BigFloat):
            if BigFloat.parse(str(value)) is None:
                raise self._error("a BigFloat has at most 8192 bits, and 10 digits in its exponent")
            self.code(Sync.Scalar, ScalarCode.BIG_FLOAT)
            self.string(str(value))
        else:
            raise self._error(f"{value!r} is not a constant", "use a bool, a string or a finite number")

    def _big(self, value: int, max_bits: int) -> None:
        bits = value.bit_length()
        if bits > max_bits:
            raise self._error(f"a constant has {bits} bits; the limit is {max_bits}")
        self.string(abs(value).to_bytes((bits + 7) // 8, "big"))
        self.bool(value < 0)

    def _clear(self) -> None:
        self._table, self._payload = bytearray(), bytearray()
        self._slots = 0
        self._slot_of_target: dict[int, int] = {}  # integer keys are no work for the garbage collector

    def _use(self, section: int, index: int) -> None:
        if self._markers:
            self.sync(_REF)
        self._number(_UINT, self._slot(section, index))

    def _slot(self, section: int, index: int, *, may_share: bool = True) -> int:
        slot = self._slot_of_target.setdefault(index * MAX_SECTIONS + section, self._slots)
        if slot == self._slots or not may_share:
            _, before_section, before_index = self._encoder._table_form
            self._table += b"%b%c%b%b" % (before_section, section, before_index, uleb128(index))
            self._slots += 1
        return slot

    def _number(self, marker: int, value: int) -> None:
        if self._markers:
            self.sync(marker)
        if value < 0x80:
            self._payload.append(value)
        else:
            self._payload += uleb128(value)

    def _in_range(self, value: int, low: int, end: int) -> int:
        try:
            number = operator.index(value)
        except TypeError:
            raise self._error(f"{value!r} is not an integer") from None
        if not low <= number < end:
            raise self._error(f"{number:#x} is not from {low:#x} to {end - 1:#x}", "use constant()")
        return number

    def _check_reference(self, target: Reference) -> None:
        if not isinstance(target, Reference):
            raise self._error(f"cannot refer to {target!r}", "pass an element's writer or a Reference")
        if not isinstance(target.index, builtins.int) or target.index < 0:
            raise self._error(f"{target.index!r} is not an index")
        if type(target.section) is not self._encoder.sections:
            raise wire_format.foreign_section(target.section, self._encoder.sections, str(self.reference))
        if target.index >= len(self._encoder._elements[target.section]):
            self._encoder._promised.append((self, target))

    def _encode(self) -> bytes:
        return b"".join([self._encoder._table_form.before_count, uleb128(self._slots), self._table, self._payload])

    def _error(self, what: str, hint: str = "") -> UsageError:
        return UsageError(Diagnostic(str(self.reference), what, hint))

    # Last, since their names hide the built-in types from the annotations below them.
    def bool(self, value: bool) -> bool:
        """Write a flag, and return it, so that `if writer.bool(x):` mirrors `if reader.bool():`."""
        self._number(_BOOL, 1 if value else 0)
        return builtins.bool(value)

    def int(self, value: int) -> None:
        """Write an integer from -2**63 to 2**63 - 1."""
        number = self._in_range(value, -(1 << 63), 1 << 63)
        self._number(_INT, number << 1 ^ number >> 63)

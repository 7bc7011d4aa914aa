"""A draft's sections in their order, and its symbols as columns, while the generated tables are added."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON, NULL_SECTION, RelocationTable, Section
from objsmith.writer.draft import Draft
from objsmith.writer.names import ABSOLUTE_ID, COMMON_ID, NULL_ID
from objsmith.writer.sections import SectionDraft

_UNDEFINED = elf.STB_GLOBAL << 4
_READ_AHEAD = bytes(16)  # fields are read as whole words, also at a section's end


class Contents(NamedTuple):
    """The bytes of the sections that hold code or references, end to end."""

    data: Bytes
    start: Ints  # by section
    position: Ints  # by the id of a symbol that lies in one of those sections


class Layout:
    """Columns by symbol id. Nothing that is added here reaches the draft, which can be assembled again."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.target = draft, draft.target
        drafts = sorted(draft.sections.values(), key=SectionDraft.rank)
        self.sections = [NULL_SECTION, *map(_header, drafts)]
        self.section_symbols = [NULL_ID, *(section.id for section in drafts)]
        self.separate_sections = [index for index, section in enumerate(drafts, 1) if section.is_separate]
        self.names = list(draft.ids)
        self._columns = np.zeros((4, len(self.names)), np.int64)
        self._name_columns()
        self.section[ABSOLUTE_ID], self.section[COMMON_ID] = ABSOLUTE, COMMON
        for index, section in enumerate(drafts, 1):
            self.section[section.id], self.attributes[section.id] = index, elf.STT_SECTION
        self.defined, home, value, size, attributes = draft.definitions.columns()
        self.section[self.defined] = self.section[home]
        self.value[self.defined], self.size[self.defined] = value, size
        self.attributes[self.defined] = attributes
        self.undefined = [symbol for symbol in draft.declared if symbol in draft.ids.undefined]
        self.undefined += sorted(draft.ids.undefined.difference(self.undefined))
        if self.undefined:
            self.attributes.put(self.undefined, [draft.declared.get(one, _UNDEFINED) for one in self.undefined])
        self._relocations: list[tuple[Ints, ...]] = []
        self._contents: Contents | None = None

    @property
    def contents(self) -> Contents:
        """The draft's code and the bytes that its references lie in."""
        if self._contents is None:
            parts = [section.data if section.flags & elf.SHF_EXECINSTR else b"" for section in self.sections]
            if self.draft.references:
                for index in where(np.bincount(self.section.take(self.draft.references.columns()[0]))).tolist():
                    parts[index] = self.sections[index].data
            start = np.array([0, *accumulate(map(len, parts))])
            position = start.take(self.section, mode="clip") + self.value
            self._contents = Contents(as_bytes(b"".join([*parts, _READ_AHEAD])), start, position)
        return self._contents

    def position(self, symbols: Ints) -> Ints:
        """Return where some symbols lie in `contents`."""
        return self.contents.position.take(symbols)

    def by_section(self, symbols: Ints) -> tuple[Ints, Ints]:
        """Return each symbol as its section's symbol and an addend, which no other object can override."""
        return np.array(self.section_symbols).take(self.section.take(symbols)), self.value.take(symbols)

    def describe(self, symbol: int) -> str:
        """Return what messages call a symbol."""
        return self.names[symbol] or self.sections[self.section[symbol]].name

    def add_sections(self, sections: list[Section]) -> int:
        """Add generated sections, and return the index of the first."""
        first = len(self.sections)
        self.sections += sections
        symbols = self._add_ids([""] * len(sections))
        self.section_symbols += range(symbols.start, symbols.stop)
        self.section[symbols], self.attributes[symbols] = np.arange(first, len(self.sections)), elf.STT_SECTION
        return first

    def add_symbols(self, names: list[str], section: Ints, size: int, attributes: Ints) -> Ints:
        """Define a symbol at the start of each of some sections, and return their ids."""
        symbols = self._add_ids(names)
        self.section[symbols], self.size[symbols], self.attributes[symbols] = section, size, attributes
        ids = np.arange(symbols.start, symbols.stop)
        self.defined = np.concatenate([self.defined, ids])
        return ids

    def relocate(self, section: Ints | int, offset: Ints, kind: Ints | int, symbol: Ints, addend: Ints) -> None:
        """Add relocations. One number may stand for all their sections, or types."""
        if isinstance(section, int):
            section = np.array([section]).repeat(len(offset))
        if isinstance(kind, int):
            kind = np.array([kind], np.int32).repeat(len(offset))
        self._relocations.append((section, offset, kind, symbol, addend))

    def relocations(self) -> RelocationTable:
        """Return all relocations in the order that they were added."""
        parts = self._relocations or [(self.defined[:0],) * 5]
        columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        section, offset, kind, symbol, addend = columns
        return RelocationTable(section, offset, kind, symbol, addend, None)

    def _add_ids(self, names: list[str]) -> slice:
        first = len(self.names)
        self.names += names
        self._columns = np.concatenate([self._columns, np.zeros((4, len(names)), np.int64)], axis=1)
        self._name_columns()
        return slice(first, len(self.names))

    def _name_columns(self) -> None:
        columns = self._columns
        self.section, self.value, self.size, self.attributes = columns[0], columns[1], columns[2], columns[3]


def _header(section: SectionDraft) -> Section:
    flags, kind, entry_size = section.shape
    return Section(
        section.name, kind, flags, section.align, section.size, section.contents(), entry_size, 0, 0, section.group
    )

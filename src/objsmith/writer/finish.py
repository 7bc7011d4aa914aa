"""Turn a draft into an `ObjectFile`: order the sections and symbols, and expand the references."""

from collections.abc import Collection
from functools import cached_property
from itertools import chain

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, is_among, mask_of, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.strings import PADDING, Strings
from objsmith.dwarf.frame_encoder import TABLE_ALIGN, encode_frame_columns
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, COMMON, NULL_SECTION, ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.arguments import OTHER_SHIFT
from objsmith.writer.draft import Draft
from objsmith.writer.kinds import Rule, Surroundings
from objsmith.writer.names import ABSOLUTE_ID, COMMON_ID, NULL_ID
from objsmith.writer.sections import SectionDraft

_GROUP = Section(".group", elf.SHT_GROUP, align=4, data=elf.GRP_COMDAT.to_bytes(4, "little"), entry_size=4)
_UNDEFINED = elf.STB_GLOBAL << 4
_MAX_TABLES = 8  # .eh_frame and the debug sections, whose symbols get ids after the draft's
_GNU_INFOS = [i for i in range(256) if i >> 4 == elf.STB_GNU_UNIQUE or i & 0xF == elf.STT_GNU_IFUNC]
_IS_GNU_INFO = mask_of(np.array(_GNU_INFOS), 256)
_WRONG_SORT = {  # by whether a reference wants a thread-local
    True: ("not thread-local", "define it with thread_local=True"),
    False: ("thread-local", "use one of the Ref.TLS_ kinds"),
}

# The order of symbols; within a rank they keep the order of the calls.
_NULL, _FILE, _SECTION, _LOCAL_FUNCTION, _LOCAL, _GLOBAL_FUNCTION, _GLOBAL, _EXTERNAL = range(8)
_RANK_OF_INFO = np.full(256, _GLOBAL, np.uint8)
_RANK_OF_INFO[elf.STT_FUNC :: 16] = _GLOBAL_FUNCTION
_RANK_OF_INFO[:16] = _LOCAL
_RANK_OF_INFO[[elf.STT_FILE, elf.STT_SECTION, elf.STT_FUNC]] = _FILE, _SECTION, _LOCAL_FUNCTION


def finish(draft: Draft, named_sections: Collection[SectionDraft] = ()) -> ObjectFile:
    """Return the object so far. `named_sections` get a section symbol even if nothing refers to it."""
    return _Finisher(draft).run(named_sections)


class _Finisher:
    """Works on columns by symbol id, and renumbers the symbols last."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.names = np.fromiter(chain(draft.ids, [""] * _MAX_TABLES), object, len(draft.ids) + _MAX_TABLES)
        self.section, self.value, self.size, self.attributes = np.zeros((4, len(self.names)), np.int64)
        drafts = sorted(draft.sections.values(), key=SectionDraft.rank)
        # The gABI wants a group before its members.
        signatures = dict.fromkeys(section.group for section in drafts if section.group)
        self.group_of_signature = {signature: index for index, signature in enumerate(signatures, 1)}
        self.sections = [NULL_SECTION, *[_GROUP] * len(signatures), *map(self._header, drafts)]
        self.section_ids = [section.id for section in drafts]
        self.first_named = len(signatures) + 1  # the index of the section that `section_ids` starts with
        self.section[ABSOLUTE_ID], self.section[COMMON_ID] = ABSOLUTE, COMMON
        self.section[self.section_ids] = np.arange(self.first_named, len(self.sections))
        self.size[self.section_ids] = [section.size for section in drafts]  # until symbols are ordered
        self.defined, home, value, size, attributes = draft.definitions.columns()
        self.section[self.defined] = self.section[home]
        self.value[self.defined], self.size[self.defined] = value, size
        self.attributes[self.defined] = attributes
        self.external = [symbol for symbol in draft.declared if symbol in draft.ids.undefined]
        self.external += sorted(draft.ids.undefined.difference(self.external))
        if self.external:
            self.attributes[self.external] = [draft.declared.get(one, _UNDEFINED) for one in self.external]
        self.relocations: list[tuple[Ints, ...]] = []  # as in a RelocationTable, but with ids

    def run(self, named_sections: Collection[SectionDraft]) -> ObjectFile:
        draft = self.draft
        if draft.references:
            self._add_references()
        if draft.frames:
            self._add_frames()
        if draft.lined:
            self._add_lines()
        parts = self.relocations or [(self.defined[:0],) * 5]
        section, offset, kind, symbol, addend = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        is_used = mask_of(symbol, len(self.names))
        for named in named_sections:
            is_used[named.id] = True
        order = self._symbol_order(is_used)
        index_of_id = np.zeros(len(self.names), np.uint32)
        index_of_id[order] = np.arange(len(order))
        for signature, index in self.group_of_signature.items():
            self.sections[index] = _GROUP._replace(info=int(index_of_id[signature]))
        symbols = self._symbol_table(order)
        is_retaining = any(section.flags & elf.SHF_GNU_RETAIN for section in self.sections)
        return ObjectFile(
            draft.target.machine,
            self.sections,
            symbols,
            RelocationTable(section, offset, kind, index_of_id.take(symbol), addend),
            osabi=elf.ELFOSABI_GNU
            if is_retaining or np.count_nonzero(_IS_GNU_INFO[symbols.info])
            else elf.ELFOSABI_NONE,
            adds_stack_note=True,
        )

    def _symbol_table(self, ids: Ints) -> SymbolTable:
        attributes = self.attributes[ids]
        info, other = attributes.astype(np.uint8), attributes >> OTHER_SHIFT
        return SymbolTable(self._names(ids), info, other, self.section[ids], self.value[ids], self.size[ids])

    def _header(self, section: SectionDraft) -> Section:
        flags, kind, entry_size = section.shape
        group = self.group_of_signature.get(section.group, 0)
        flags |= elf.SHF_GROUP if group else 0
        data = section.contents()
        return Section(section.name, kind, flags, section.align, section.size, data, entry_size, 0, 0, group)

    def _symbol_order(self, is_used: Mask) -> Ints:
        """Return the ids of the symbols to write, in their order."""
        # A signature that is only a name becomes a local symbol in its group, as in GNU as.
        undefined, declared = self.draft.ids.undefined, self.draft.declared
        bare = [s for s in self.group_of_signature if s in undefined and s not in declared and not is_used[s]]
        for signature in bare:
            self.section[signature], self.attributes[signature] = self.group_of_signature[signature], 0
        external = [symbol for symbol in self.external if not self.section[symbol]] if bare else self.external
        sections = [symbol for symbol in self.section_ids if is_used[symbol]]
        self.attributes[sections], self.size[sections] = elf.STT_SECTION, 0
        order = np.concatenate([[NULL_ID, *sections, *bare], self.defined, np.array(external, np.int64)])
        rank = _RANK_OF_INFO[self.attributes[order] & 0xFF]
        rank[0], rank[len(rank) - len(external) :] = _NULL, _EXTERNAL
        ordered: Ints = order[rank.argsort(kind="stable")]
        return ordered

    def _names(self, symbols: Ints) -> Strings:
        data = as_bytes(encode_name("\0".join(self.names.take(symbols).tolist())) + bytes(PADDING + 1))
        end = where(data == 0)[: len(symbols)]
        start = np.zeros(len(symbols), np.int64)
        start[1:] = end[:-1] + 1
        return Strings(data, start, end - start)

    def _add_references(self) -> None:
        kinds = self.draft.kinds
        owner, offset, code, target, addend = self.draft.references.columns()
        present = kinds.present(code)
        section, place = self.section.take(owner), self.value.take(owner)
        place += offset

        def surroundings(rows: Ints) -> Surroundings:
            data, start = self._joined_contents
            owners, base = owner[rows], start[section[rows]]
            low = base + self.value[owners]
            return Surroundings(data, base + place[rows], low, low + self.size[owners])

        self._check_thread_locals(present, owner, offset, code, target)
        row, kind, distance, bias = kinds.expand(present, code, surroundings)
        bias += addend[row]
        place = place[row]
        place += distance
        columns: tuple[Ints, ...] = (section[row], place, kind, target[row], bias)
        if any(rule.is_thread_local for rule in present):
            # Linkers look for the call that ends a thread-local sequence in the very next relocation.
            order = np.lexsort((place, columns[0]))
            columns = tuple(column[order] for column in columns)
        self.relocations.append(columns)

    @cached_property
    def _joined_contents(self) -> tuple[Bytes, Ints]:
        """The bytes of the sections with references, and where each section starts."""
        is_patched = mask_of(self.section[self.draft.references.columns()[0]], len(self.sections)).tolist()
        parts = [section.data if is_in else b"" for section, is_in in zip(self.sections, is_patched, strict=True)]
        filled = [part for part in parts if part]
        return as_bytes(b"".join(filled)), bounds_of(np.array([len(part) for part in parts]))

    def _check_thread_locals(self, present: list[Rule], owner: Ints, offset: Ints, code: Ints, target: Ints) -> None:
        """Give undefined thread-locals their type. Refuse a reference of the wrong sort, as calls cannot."""
        local_sections = [index for index, section in enumerate(self.sections) if section.flags & elf.SHF_TLS]
        if not local_sections and not any(rule.is_thread_local for rule in present):
            return
        kinds = self.draft.kinds
        wants_thread_local = kinds.is_thread_local[code]
        is_external = self.section == 0
        is_thread_local = is_external & mask_of(target[wants_thread_local], len(self.names))
        self.attributes[is_thread_local] |= elf.STT_TLS
        is_thread_local |= is_among(self.section, np.array(local_sections))
        is_wrong = np.where(is_thread_local[target], kinds.is_address[code], wants_thread_local)
        for row in where(is_wrong)[:1].tolist():
            place = self.names[owner[row]] or self.sections[self.section[owner[row]]].name
            sort, hint = _WRONG_SORT[bool(wants_thread_local[row])]
            what = f"{kinds.rule_of_code[code[row]].kind!r} to '{self.names[target[row]]}', which is {sort}"
            raise UsageError(Diagnostic(f"'{place}'+{offset[row]:#x}", what, hint))

    def _add_frames(self) -> None:
        draft = self.draft
        function, row_count = draft.frames.columns()
        personality = lsda = is_signal = None
        if draft.handlers:
            handlers = np.zeros((len(self.names), 3), np.int64)
            handlers[list(draft.handlers)] = list(draft.handlers.values())
            personality, lsda, is_signal = handlers[function].T
        table = encode_frame_columns(
            draft.target,
            self.size[function],
            row_count,
            *draft.frame_rows.columns(),
            personality=None if personality is None else np.where(personality, personality, NONE),
            has_lsda=None if lsda is None else lsda != 0,
            is_signal=None if is_signal is None else is_signal != 0,
        )
        index = self._add_table(".eh_frame", table.data, elf.SHF_ALLOC, TABLE_ALIGN)
        fields = [(table.function_field, *self._by_section(function))]
        if lsda is not None:
            fields.append((table.personality_field, table.personality, np.zeros_like(table.personality)))
            fields.append((table.lsda_field, lsda[lsda != 0], np.zeros_like(table.lsda_field)))
            offset, symbol, addend = map(np.concatenate, zip(*fields, strict=True))
            order = offset.argsort()
            fields = [(offset[order], symbol[order], addend[order])]
        self._relocate(index, draft.target.unwinding.pointer_type.number, *fields[0])

    def _add_lines(self) -> None:
        from objsmith.dwarf.line_encoder import encode_lines  # most objects have no lines

        draft = self.draft
        (function,) = draft.lined.columns()
        tables = encode_lines(
            draft.line_rows(),
            self._names(function),
            self.section[function],
            self.value[function],
            self.size[function],
            self.attributes[function] & 0xF0 != elf.STB_LOCAL << 4,
            draft.directory,
        )
        index_of_name = {table.name: self._add_table(table.name, table.data, 0, 1) for table in tables}
        id_of_name = {name: self.section_ids[index - self.first_named] for name, index in index_of_name.items()}
        types = draft.target.unwinding.absolute_types
        for table in tables:
            index = index_of_name[table.name]
            if table.links:
                links = [(field, id_of_name[name], addend) for field, name, addend in table.links]
                self._relocate(index, types[4].number, *np.array(links).T)
            places = self._by_section(function[table.address_function])
            self._relocate(index, types[8].number, table.address_field, *places)

    def _add_table(self, name: str, data: Bytes, flags: int, align: int) -> int:
        """Add a section that an encoder made, and return its index."""
        index = len(self.sections)
        symbol = len(self.draft.ids) + len(self.section_ids) - len(self.draft.sections)
        self.sections.append(Section(name, elf.SHT_PROGBITS, flags, align, len(data), data.data))
        self.section_ids.append(symbol)
        self.section[symbol] = index
        return index

    def _by_section(self, symbols: Ints) -> tuple[Ints, Ints]:
        """Return each symbol as its section's symbol and an addend, which no other object can override."""
        return np.array(self.section_ids)[self.section[symbols] - self.first_named], self.value[symbols]

    def _relocate(self, section: int, kind: int, offset: Ints, symbol: Ints, addend: Ints) -> None:
        count = len(offset)
        self.relocations.append((np.full(count, section), offset, np.full(count, kind, np.int32), symbol, addend))

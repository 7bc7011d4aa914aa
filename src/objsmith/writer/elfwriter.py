"""`ELFWriter`: for a compiler that lays out its own `.text`, `.rodata`, `.data` and `.bss`."""

from copy import copy
from functools import partial
from typing import Literal, Self

import numpy as np

from objsmith.columns.arrays import bounds_of, expand_ranges, lookup, mask_of, where
from objsmith.dwarf.frame_rules import MAX_FUNCTION_SIZE
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath
from objsmith.targets.model import Ref, Target
from objsmith.targets.x86_64 import X86_64
from objsmith.writer.arguments import (
    MAX_SIZE,
    Binding,
    Contents,
    Refusal,
    Visibility,
    as_code,
    as_contents,
    attributes_of,
    check_align,
    check_integer,
    check_path,
    choose,
    shown,
)
from objsmith.writer.assemble import assemble
from objsmith.writer.assembled import Assembled
from objsmith.writer.draft import DERIVED, Draft, Reference, UnwindRows
from objsmith.writer.elf_finisher import finish_elf
from objsmith.writer.rows import Rows
from objsmith.writer.sections import DEFAULT_PRIORITY, SHAPE_OF_STEM, SectionDraft

# An enum's members are slow to reach through their class.
_CALL, _ADDRESS, _GOT, _POINTER = Ref.CALL, Ref.ADDRESS, Ref.GOT, Ref.POINTER
_NOT_YET_SET = MAX_SIZE  # the limit for offsets into a section whose contents are still to come


class ELFWriter:
    """Writes a relocatable object from whole sections, with offsets that count from their starts.

    Calls may come in any order, and return the writer. One that is refused raises `UsageError`
    and changes nothing. What depends on a call that is still to come is checked by `to_binary`.
    Unlike `ObjectWriter`, it does not check references and unwind rows against the code.
    """

    def __init__(self, machine: Target = X86_64) -> None:
        self._draft = draft = Draft(machine, checks=False)
        if draft.is_coff:
            raise UsageError(Diagnostic("ELFWriter", f"{machine.name} has COFF objects, not ELF", "use ObjectWriter"))
        draft.is_laid_out_by_caller = True
        self._text, self._rodata, self._data, self._bss = (
            draft.section(name, SHAPE_OF_STEM[name]) for name in (".text", ".rodata", ".data", ".bss")
        )
        self._text.align, self._rodata.align = 16, 8
        self._limits = dict.fromkeys(draft.sections.values(), _NOT_YET_SET)
        self._function_address = Ref.CALLEE if Ref.CALLEE in machine.references else Ref.ADDRESS
        self._size_of_function: dict[int, int] = {}  # by id
        self._unwound: set[int] = set()

    @property
    def target(self) -> Target:
        """The machine that the object is for."""
        return self._draft.target

    def add_text_section(self, data: Contents) -> Self:
        """Set `.text`."""
        return self._set(self._text, data, 16)

    def set_rodata(self, data: Contents) -> Self:
        """Set `.rodata`."""
        return self._set(self._rodata, data, 8)

    def set_data(self, data: Contents, align: int = 1) -> Self:
        """Set `.data`."""
        return self._set(self._data, data, align)

    def set_bss(self, size: int, align: int = 1) -> Self:
        """Set `.bss` to `size` zeros."""
        with self._draft.call("section", ".bss"):
            return self._resize(self._bss, check_integer(size, "size"), align)

    def add_file_symbol(self, filename: StrPath) -> Self:
        """Name the source file."""
        with self._draft.call("file symbol", None):
            self._draft.add_file(check_path(filename, "name"))
        return self

    def add_global_func(self, name: str, offset: int, size: int, visibility: Visibility = "default") -> Self:
        """Define a global function in `.text`."""
        return self._define(name, self._text, offset, size, "global", visibility)

    def add_local_func(self, name: str, offset: int, size: int) -> Self:
        """Define a local function in `.text`."""
        return self._define(name, self._text, offset, size, "local", "default")

    def add_global_object(
        self, name: str, section: Literal["data", "bss"], offset: int, size: int, visibility: Visibility = "default"
    ) -> Self:
        """Define a global variable."""
        return self._define(name, self._variables(name, section), offset, size, "global", visibility)

    def add_local_object(self, name: str, section: Literal["data", "bss"], offset: int, size: int) -> Self:
        """Define a local variable."""
        return self._define(name, self._variables(name, section), offset, size, "local", "default")

    def add_undefined_symbol(self, name: str) -> Self:
        """Declare a name that another object defines. Repeats, and a name defined here, add nothing."""
        draft = self._draft
        try:
            draft.declared[draft.ids.mention(name, "name")] = elf.STB_GLOBAL << 4
        except Refusal as refusal:
            raise draft.undo(len(draft.ids), refusal, "symbol", name) from None
        return self

    def add_text_relocation(self, offset: int, symbol: str) -> Self:
        """Add a call."""
        return self._refer(self._text, (offset, _CALL, symbol))

    def add_func_relocation(self, offset: int, symbol: str) -> Self:
        """Add a reference to a function's address."""
        return self._refer(self._text, (offset, self._function_address, symbol))

    def add_global_relocation(self, offset: int, symbol: str) -> Self:
        """Add a reference to a variable's address."""
        return self._refer(self._text, (offset, _ADDRESS, symbol))

    def add_got_relocation(self, offset: int, symbol: str) -> Self:
        """Add a reference to the GOT slot that holds a symbol's address."""
        return self._refer(self._text, (offset, _GOT, symbol))

    def add_rodata_relocation(self, offset: int, addend: int) -> Self:
        """Add a reference to the address of byte `addend` of `.rodata`."""
        return self._refer(self._text, (offset, _ADDRESS, self._rodata.symbol, addend))

    def add_data_relocation(self, offset: int, symbol: str, addend: int = 0) -> Self:
        """Add a pointer in `.data` to a symbol."""
        return self._refer(self._data, (offset, _POINTER, symbol, addend))

    def add_data_rodata_relocation(self, offset: int, addend: int) -> Self:
        """Add a pointer in `.data` to byte `addend` of `.rodata`."""
        return self._refer(self._data, (offset, _POINTER, self._rodata.symbol, addend))

    def add_array_entry(self, kind: Literal["init", "fini"], symbol: str, priority: int = DEFAULT_PRIORITY) -> Self:
        """Add a constructor ("init") or a destructor ("fini")."""
        with self._draft.call("array entry", symbol):
            choose({"init": 0, "fini": 0}, kind, "kind of array")
            self._draft.add_array_entry(kind, symbol, priority)
        return self

    def add_unwind(self, name: str, rows: UnwindRows) -> Self:
        """Give a function its unwind rows, by offset from its start.

        After one such call the other functions get the rows that their code implies, where those can be proven.
        """
        draft = self._draft
        id_count = len(draft.ids)
        try:
            symbol = draft.ids[name] if type(name) is str else draft.ids.mention(name, "name")
            if symbol in self._unwound:
                raise Refusal("it already has its unwind rows", "give them all in one call")
            size = self._size_of_function.get(symbol, MAX_FUNCTION_SIZE)
            if isinstance(rows, bool):
                raise Refusal(f"{rows} is no list of unwind rows", "give rows, or leave the call out")
            draft.add_tables(name, symbol, size, () if rows is None else rows, None)
        except BaseException as error:
            raise draft.undo(id_count, error, "function", name) from None
        self._unwound.add(symbol)
        return self

    def to_binary(self) -> bytes:
        """Return the object's bytes. More calls may follow."""
        return self.assembled().to_bytes()

    def to_bytes(self) -> bytes:
        """The same as `to_binary`, under the name that `ObjectWriter` uses."""
        return self.to_binary()

    def write(self, path: StrPath) -> None:
        """Write the object to a file; a failure leaves the old file whole."""
        self.assembled().write(path)

    def without_unwind(self) -> dict[str, str]:
        """Return the functions that get no unwind record, each with the reason."""
        if self._unwound:
            return dict(self.assembled().without_unwind)
        names = list(self._draft.ids)
        return {names[function]: "add_unwind was never called" for function in self._size_of_function}

    def assembled(self) -> Assembled:
        """Return the object so far in the form that `load` takes, short of becoming a file."""
        draft = copy(self._draft)
        unwanted = set(filter(self._is_unwanted, (self._rodata, self._data, self._bss)))
        draft.sections = {key: one for key, one in draft.sections.items() if one not in unwanted}
        if self._limits[self._text] == _NOT_YET_SET:
            self._check_room(self._text, 0)
        if self._unwound:
            draft.frames, draft.frame_rows = self._frames()
        kept = [section.id for section in (self._text, self._rodata) if section not in unwanted]
        return assemble(draft)._replace(finisher=partial(finish_elf, kept_symbols=kept))

    def _set(self, section: SectionDraft, data: Contents, align: int) -> Self:
        with self._draft.call("section", section.name):
            data = as_code(data, self.target.instruction_align) if section is self._text else as_contents(data)
            self._resize(section, len(data), align)
        section.pieces = [data]
        return self

    def _resize(self, section: SectionDraft, size: int, align: int) -> Self:
        align = check_align(align)
        self._check_room(section, size)
        self._limits[section] = section.size = size
        section.align = align
        return self

    def _variables(self, name: str, section: str) -> SectionDraft:
        if not isinstance(section, str) or section not in ("data", "bss"):
            what = f"{shown(section)} is no section for a variable"
            raise UsageError(Diagnostic(f"symbol '{name}'", what, 'use "data" or "bss"'))
        return self._data if section == "data" else self._bss

    def _define(
        self, name: str, section: SectionDraft, offset: int, size: int, binding: Binding, visibility: Visibility
    ) -> Self:
        draft, is_code = self._draft, section is self._text
        id_count = len(draft.ids)
        try:
            symbol = draft.ids.claim(name)
            attributes = attributes_of(binding, visibility) | (elf.STT_FUNC if is_code else elf.STT_OBJECT)
            offset, size = draft.check_extent(offset, size, self._limits[section], is_code=is_code)
        except BaseException as error:
            raise draft.undo(id_count, error, "symbol", name) from None
        draft.define(symbol, section.id, offset, size, attributes)
        if is_code:
            self._size_of_function[symbol] = size
        return self

    def _refer(self, section: SectionDraft, ref: Reference) -> Self:
        draft = self._draft
        try:
            flat = draft.check_references((ref,), section.id, self._limits[section], section)
        except Refusal as refusal:  # a name is taken last, so there is none to forget
            raise draft.undo(len(draft.ids), refusal, "section", section.name) from None
        draft.references.pending += flat
        return self

    def _name_of(self, symbol: int) -> str:
        return list(self._draft.ids)[symbol]

    def _check_room(self, section: SectionDraft, limit: int) -> None:
        """Refuse a size that leaves no room for a symbol or a field that came before it."""
        draft = self._draft
        symbol, home, offset, size, _ = draft.definitions.columns()
        for row in where((home == section.id) & (offset + size > limit))[:1].tolist():
            with draft.call("symbol", self._name_of(symbol[row])):
                draft.check_extent(offset[row], size[row], limit, is_code=False)
        owner, offset, code, target, _ = draft.references.columns()
        rows = where(owner == section.id)
        for row in rows[offset[rows] + draft.kinds.reach[code[rows]] > limit][:1].tolist():
            ref = (int(offset[row]), draft.kinds.rule_of_code[code[row]].kind, self._name_of(target[row]))
            with draft.call("section", section.name):
                draft.check_references([ref], section.id, limit, section)

    def _is_unwanted(self, section: SectionDraft) -> bool:
        """Tell whether a section is empty, and nothing lies in it or points to it."""
        if section.size:
            return False
        self._check_room(section, 0)
        draft = self._draft
        if section.id in draft.references.columns()[3]:
            raise UsageError(Diagnostic("section '.rodata'", "it is referred to, but empty", "call set_rodata()"))
        return section.id not in draft.definitions.columns()[1]

    def _frames(self) -> tuple[Rows, Rows]:
        """Return the functions in the order of their definitions, and the rows that were given, in that order."""
        draft = self._draft
        symbol, home, _, size, _ = draft.definitions.columns()
        symbol, size = symbol[home == self._text.id], size[home == self._text.id]
        unwound, given_counts = draft.frames.columns()
        for stray in unwound[~mask_of(symbol, len(draft.ids))[unwound]][:1].tolist():
            what, hint = "it has unwind rows, but is no function here", "add it with add_global_func"
            raise UsageError(Diagnostic(f"function '{self._name_of(stray)}'", what, hint))
        first_row, counts = np.zeros((2, len(draft.ids)), np.int64)
        first_row[unwound], counts[unwound] = bounds_of(given_counts)[:-1], given_counts
        rows = expand_ranges(first_row[symbol], counts := counts[symbol])
        offset, op = (column.take(rows) for column in draft.frame_rows.columns())
        # Rows that came before their function have not met its size yet.
        last = bounds_of(counts)[1:] - 1
        is_suspect = (size > MAX_FUNCTION_SIZE) | (counts > 0) & (lookup(offset, last, 0) > size)
        for function in where(is_suspect)[:1].tolist():
            part = slice(last[function] + 1 - counts[function], last[function] + 1)
            pairs = zip(offset[part].tolist(), op[part].tolist(), strict=True)
            draft.frame_rules.check_rows(pairs, int(size[function]), self._name_of(symbol[function]))
        is_given = mask_of(unwound, len(draft.ids))[symbol]
        is_listed = is_given | (size > 0)
        frames, frame_rows = Rows(2), Rows(2)
        frames.extend(symbol[is_listed], np.where(is_given, counts, DERIVED)[is_listed])
        frame_rows.extend(offset, op)
        return frames, frame_rows

"""One section of an `ObjectWriter`, for a compiler that lays it out itself."""

from typing import Literal

from objsmith.elf import constants as elf
from objsmith.elf.objectfile import SYMBOL_TYPES
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.arguments import (
    Binding,
    Contents,
    Refusal,
    Visibility,
    as_code,
    as_contents,
    check_align,
    check_integer,
    choose,
)
from objsmith.writer.draft import Draft, SourceLines, Unwind
from objsmith.writer.kinds import Kind
from objsmith.writer.names import Symbol
from objsmith.writer.sections import SectionDraft, T, X

_TYPES = {word: SYMBOL_TYPES[word] for word in ("func", "object", "notype", "ifunc")}


class SectionWriter:
    """What `ObjectWriter.section` returns. Offsets count from the start of the section."""

    def __init__(self, draft: Draft, section: SectionDraft) -> None:
        self._draft, self._section = draft, section

    def __repr__(self) -> str:
        return f"<SectionWriter {self.name!r}: {self.size} bytes, {self._section.shape}>"

    @property
    def name(self) -> str:
        """The section's name."""
        return self._section.name

    @property
    def size(self) -> int:
        """How many bytes it has so far."""
        return self._section.size

    @property
    def symbol(self) -> Symbol:
        """The symbol for its first byte, as the target of a reference whose addend is an offset."""
        if self._section.shape.flags & elf.SHF_MERGE:
            what = "linkers move the pieces of a mergeable section, so an offset from its start can miss"
            raise UsageError(Diagnostic(f"section '{self.name}'", what, "refer to define(None, offset)"))
        return self._section.symbol

    def append(self, contents: Contents, align: int = 1, *, is_code: bool = True) -> int:
        """Add bytes at the next multiple of `align`; return their offset.

        In an executable section, `is_code=False` tells disassemblers and linkers that they are data.
        """
        draft = self._draft
        with draft.call("section", self.name):
            is_code = is_code and bool(self._section.shape.flags & X)
            contents = as_code(contents, draft.instruction_align) if is_code else as_contents(contents)
            align = check_align(align)
            self._section.check_contents(contents)
        return draft.put(self._section, contents, align, is_code=is_code)

    def reserve(self, size: int, align: int = 1) -> int:
        """Add `size` zeros at the next multiple of `align`; return their offset."""
        draft = self._draft
        with draft.call("section", self.name):
            size, align = check_integer(size, "size"), check_align(align)
            self._section.check_contents(size)
        return draft.put(self._section, size, align, is_code=False)

    def define(
        self,
        name: str | None,
        offset: int,
        size: int = 0,
        *,
        type: Literal["func", "object", "notype", "ifunc"] | None = None,
        binding: Binding = "global",
        visibility: Visibility = "default",
        unwind: Unwind = None,
        lines: SourceLines | None = None,
    ) -> str:
        """Define a symbol for bytes that the section already has, and return it.

        It is a function in an executable section and a datum in any other, unless `type` says otherwise.
        Give a function its `size`: it then gets an unwind record, and takes `unwind` and `lines` as in
        `ObjectWriter.function`.
        """
        draft, section = self._draft, self._section
        id_count = len(draft.ids)
        try:
            name, symbol, attributes = draft.claim(name, binding, visibility)
            flags = section.shape.flags
            kind = choose(_TYPES, ("func" if flags & X else "object") if type is None else type, "type of symbol")
            attributes |= elf.STT_TLS if flags & T else kind
            is_code = kind in (elf.STT_FUNC, elf.STT_GNU_IFUNC)
            offset, size = draft.check_extent(offset, size, section.size, is_code=is_code)
            has_tables = (unwind is not None and unwind is not False) or lines is not None
            if (is_code or has_tables) and not (is_code and flags & X):
                raise Refusal(f"only a function in an executable section is code; {self.name!r} has {section.shape}")
            if is_code:
                draft.add_tables(name, symbol, size, unwind, lines)
                draft.is_laid_out_by_caller = True
        except BaseException as error:
            raise draft.undo(id_count, error, "symbol", name) from None
        if is_code and not size and (unwind is None or unwind is True):
            draft.sizeless.pending.append(symbol)
        draft.define(symbol, section.id, offset, size, attributes)
        return name

    def refer(self, offset: int, kind: Kind, target: str, addend: int = 0) -> None:
        """Add a reference in bytes that the section already has."""
        draft, section = self._draft, self._section
        id_count = len(draft.ids)
        try:
            section.check_patchable()
            flat = draft.check_references([(offset, kind, target, addend)], section.id, section.size, section)
        except BaseException as error:
            raise draft.undo(id_count, error, "section", self.name) from None
        draft.references.pending += flat


def key_of(handle: SectionWriter, draft: Draft, group: int) -> tuple[str, int]:
    """Return the name and group of a section that was passed as `section=`, along with a `group` or 0."""
    if handle._draft is not draft:
        raise Refusal(f"section {handle.name!r} belongs to another writer")
    return handle.name, group or handle._section.group

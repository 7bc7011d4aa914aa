"""Choose the section for each symbol of an `ObjectWriter`, and put its data there."""

from collections.abc import Iterable

from objsmith.elf import constants as elf
from objsmith.elf.notes import PROPERTY_ALIGN, encode_properties
from objsmith.writer.arguments import (
    Binding,
    Contents,
    Refusal,
    Visibility,
    as_contents,
    binding_of,
    check_align,
    choose,
    encode_text,
    natural_align,
    shown,
)
from objsmith.writer.draft import Draft, Reference
from objsmith.writer.section_writer import SectionWriter, key_of
from objsmith.writer.sections import RELRO, SHAPE_OF_STEM, SectionDraft, Shape, T

_STRINGS = ".rodata.str1.1", Shape(elf.SHF_ALLOC | elf.SHF_MERGE | elf.SHF_STRINGS, entry_size=1)


class Placer:
    """A stem, such as ".data", is the section that a kind of symbol goes to unless the caller says otherwise."""

    def __init__(self, draft: Draft, *, function_sections: bool, data_sections: bool) -> None:
        self._draft = draft
        self.splits = dict.fromkeys(SHAPE_OF_STEM, data_sections) | {".text": function_sections}  # by stem
        self._strings: dict[bytes, str] = {}

    def add_datum(
        self,
        stem: str,
        name: str | None,
        contents: Contents,
        zeros: int | None,
        refs: Iterable[Reference],
        binding: Binding,
        visibility: Visibility,
        align: int | None,
        section: str | SectionWriter | None,
        comdat: bool | str,
    ) -> str:
        """Add a datum: `contents`, or that many `zeros`."""
        draft = self._draft
        id_count = len(draft.ids)
        try:
            name, symbol, attributes = draft.claim(name, binding, visibility)
            contents = as_contents(contents)
            filling, size = (contents, len(contents)) if zeros is None else (zeros, zeros)
            references = draft.check_references(refs, symbol, size, contents)
            if stem == ".rodata" and draft.has_pointers(references):
                stem = RELRO
            home = self.home(stem, name, attributes, section, comdat)
            home.check_contents(filling)
            if references:
                home.check_patchable()
            if align is not None:
                align = check_align(align)
            else:
                align = natural_align(size) if section is None else home.packed_align(size)
        except BaseException as error:
            raise draft.undo(id_count, error, "data", name) from None
        draft.references.pending += references
        attributes |= elf.STT_TLS if home.shape.flags & T else elf.STT_OBJECT
        draft.define(symbol, home.id, draft.put(home, filling, align, is_code=False), size, attributes)
        return name

    def home(
        self, stem: str, name: str, attributes: int, section: str | SectionWriter | None, comdat: bool | str
    ) -> SectionDraft:
        """Return the section for a symbol whose kind would usually put it in `stem`."""
        draft = self._draft
        if section is None and not comdat and not self.splits[stem]:
            return draft.sections.get((stem, 0)) or draft.section(stem, SHAPE_OF_STEM[stem])
        if comdat is True and binding_of(attributes) == elf.STB_LOCAL:
            what = "linkers would take a local symbol's group for another object's of the same name"
            raise Refusal(what, "make the symbol global or weak, or name a group with comdat=")
        group = draft.ids.mention(name if comdat is True else comdat, "comdat") if comdat else 0
        if section is None:
            home = draft.section(f"{stem}.{name}", SHAPE_OF_STEM[stem], group)
            home.is_separate = True
            return home
        if isinstance(section, SectionWriter):
            section, group = key_of(section, draft, group)
        return draft.section_for(section, stem, group)

    def add_features(self, features: Iterable[str]) -> None:
        """Add the note that lists the hardware protections which the code is ready for."""
        target = self._draft.target
        if isinstance(features, str) or not isinstance(features, Iterable):
            raise Refusal(f"features {shown(features)} are no list", f"give some of {list(target.features)}")
        bits = sum({choose(target.features, feature, f"feature of {target.name}") for feature in features})
        if bits and target.feature_property is not None:
            note = self._draft.section(".note.gnu.property", SHAPE_OF_STEM[".note"])
            note.place(encode_properties({target.feature_property: bits}), PROPERTY_ALIGN)

    def add_string(self, text: str | bytes) -> str:
        """Return the symbol of a NUL-terminated constant, which is added if it is new."""
        draft = self._draft
        id_count = len(draft.ids)
        try:
            data = (encode_text(text) if isinstance(text, str) else as_contents(text)) + b"\0"
        except Refusal as refusal:
            raise draft.undo(id_count, refusal, "string", None) from None
        if (symbol := self._strings.get(data)) is None:
            # Linkers cut a section of strings at every NUL.
            is_whole = data.index(0) == len(data) - 1
            home = draft.section(*_STRINGS) if is_whole else draft.section(".rodata", SHAPE_OF_STEM[".rodata"])
            symbol = self._strings[data] = draft.ids.anonymous()
            draft.define(draft.ids.claim(symbol), home.id, home.place(data, 1), len(data), elf.STT_OBJECT)
        return symbol

"""`ObjectWriter`: functions and data in, a relocatable object out."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

from objsmith.elf import constants as elf
from objsmith.elf.notes import PROPERTY_ALIGN, encode_properties
from objsmith.elf.objectfile import EXPORT_SECTION
from objsmith.files import StrPath
from objsmith.sources import Writer, contents_of, is_writer
from objsmith.targets.model import Target
from objsmith.writer.arguments import (
    Binding,
    Contents,
    Refusal,
    Visibility,
    as_contents,
    attributes_of,
    check_align,
    check_integer,
    check_name,
    check_path,
    choose,
    encode_text,
    is_local,
    natural_align,
    shown,
)
from objsmith.writer.assemble import assemble
from objsmith.writer.assembled import Assembled
from objsmith.writer.batch import Batch
from objsmith.writer.draft import Draft, Reference, SourceLines, Unwind
from objsmith.writer.given import Column, Columns
from objsmith.writer.names import ABSOLUTE_ID, COMMON_ID
from objsmith.writer.section_writer import SectionWriter, key_of
from objsmith.writer.sections import DEFAULT_PRIORITY, RELRO, SHAPE_OF_STEM, SectionDraft, Shape, T, declared_shape

_STRINGS = ".rodata.str1.1", Shape(elf.SHF_ALLOC | elf.SHF_MERGE | elf.SHF_STRINGS, entry_size=1)


class ObjectWriter:
    """Collects one module's functions and data, and writes them as an ELF relocatable object.

    A method that defines a symbol returns it, for use as a target: the name, or a `Symbol` if the
    name was None. A target that nothing defines becomes an undefined symbol. A call that is
    refused raises `UsageError` and leaves the writer as it was.

    `source` is the module's file, for the symbol table and for `lines=`; if it is relative, debuggers
    look for it from `directory`. `function_sections` and `data_sections` give each function and each
    datum a section, which `--gc-sections` can drop. `features` are the target's hardware protections
    that all the code is ready for, such as "ibt" and "shstk", or "bti" and "pac".
    """

    def __init__(
        self,
        target: Target,
        source: StrPath | None = None,
        *,
        directory: StrPath = ".",
        function_sections: bool = False,
        data_sections: bool = False,
        features: Iterable[str] = (),
        check: bool = True,
    ) -> None:
        self._draft = draft = Draft(target, checks=bool(check))
        self._splits = dict.fromkeys(SHAPE_OF_STEM, data_sections) | {".text": function_sections}
        self._strings: dict[bytes, str] = {}
        with draft.call("ObjectWriter", None):
            draft.directory = check_path(directory, "directory")
            if source is not None:
                draft.source = check_path(source, "source")
                draft.add_file(draft.source)
            if features:
                self._add_features(features)

    def __repr__(self) -> str:
        return f"<ObjectWriter for {self.target.name}{f': {self.source!r}' if self.source else ''}>"

    @property
    def target(self) -> Target:
        """The machine that the object is for."""
        return self._draft.target

    @property
    def source(self) -> str | None:
        """The module's source file."""
        return self._draft.source

    @property
    def exported(self) -> bytes | None:
        """The blob that `export_data` stored, or None."""
        section = self._draft.sections.get((EXPORT_SECTION, 0))
        return section.contents() if section else None

    def function(
        self,
        name: str | None,
        code: Contents,
        *,
        refs: Iterable[Reference] = (),
        unwind: Unwind = None,
        lines: SourceLines | None = None,
        binding: Binding = "global",
        visibility: Visibility = "default",
        align: int | None = None,
        section: str | SectionWriter | None = None,
        comdat: bool | str = False,
        personality: str | None = None,
        lsda: str | None = None,
        signal_frame: bool = False,
    ) -> str:
        """Add a function. All offsets count from its first byte.

        `refs` are `(offset, kind, target[, addend])`, where `kind` is a `Ref` or a relocation's ABI
        name. `unwind` rows are `(offset, cfi operation)`: `[]` gives a record with no rows, and None
        no record. `lines` are `(offset, line[, column])` or `Line`s. With `comdat`, linkers keep one
        copy of the group of this name (True: the function's). `personality` and `lsda` name the
        routine and the table that handle exceptions in it.
        """
        draft = self._draft
        id_count = len(draft.ids)
        try:
            if name is None:
                name, binding = draft.ids.anonymous(), "local"
            symbol = draft.ids.claim(name)
            attributes = attributes_of(binding, visibility) | elf.STT_FUNC
            if type(code) is not bytes or len(code) % draft.instruction_align:
                code = draft.check_code(code)
            size = len(code)
            align = draft.default_align if align is None else draft.function_align(align)
            references = draft.check_references(refs, symbol, size, code)
            home = self._home(".text", name, attributes, section, comdat)
            has_handler = personality is not None or lsda is not None or signal_frame
            handler = (personality, lsda, signal_frame) if has_handler else None
            draft.add_tables(name, symbol, size, unwind, lines, handler)
        except BaseException as error:
            raise draft.undo(id_count, error, "function", name) from None
        draft.references.pending += references
        draft.define(symbol, home.id, draft.put(home, code, align, is_code=True), size, attributes)
        return name

    def functions(
        self,
        names: Sequence[str],
        code: Sequence[Contents] | Contents,
        sizes: Column | None = None,
        *,
        refs: Columns | None = None,
        targets: Sequence[str] | None = None,
        unwind: Columns | Literal[False] | None = None,
        lines: Columns | None = None,
        binding: Binding | Sequence[Binding] = "global",
        visibility: Visibility | Sequence[Visibility] = "default",
        align: int | Column | None = None,
        section: str | SectionWriter | None = None,
        comdat: bool | str = False,
    ) -> None:
        """Add many functions from columns; the object is the same as if `function` had added each.

        `code` is a buffer for each function, or, with `sizes`, one buffer that has them end to end.
        `refs`, `unwind` and `lines` are tuples of columns (sequences or NumPy arrays): first the
        position in `names` of each row's function, then the fields of `function`'s rows. One value
        may stand for a whole column. A column of integer targets holds positions in `targets`, which
        is `names` by default. With `unwind`, every function gets a record.
        """
        draft = self._draft
        with draft.call("functions", None):
            batch = Batch(draft, names, code, sizes, binding, visibility, align)
            if refs is not None:
                batch.check_references(refs, targets)
            if unwind is not None:
                batch.check_unwind(unwind)
            if lines is not None:
                batch.check_lines(lines)
            is_split = comdat is True or (section is None and bool(comdat or self._splits[".text"]))
            homes = batch.homes(partial(self._home, section=section, comdat=comdat), is_split=is_split)
        batch.add(homes)

    def data(
        self,
        name: str | None,
        contents: Contents,
        *,
        refs: Iterable[Reference] = (),
        binding: Binding = "global",
        visibility: Visibility = "default",
        align: int | None = None,
        section: str | SectionWriter | None = None,
        comdat: bool | str = False,
        thread_local: bool = False,
    ) -> str:
        """Add a variable with its first value. By default it is aligned by its size, up to 16."""
        stem = ".tdata" if thread_local else ".data"
        return self._datum(stem, name, contents, None, refs, binding, visibility, align, section, comdat)

    def rodata(
        self,
        name: str | None,
        contents: Contents,
        *,
        refs: Iterable[Reference] = (),
        binding: Binding = "global",
        visibility: Visibility = "default",
        align: int | None = None,
        section: str | SectionWriter | None = None,
        comdat: bool | str = False,
    ) -> str:
        """Add a constant. One that holds pointers goes to `.data.rel.ro`, where the loader can set them."""
        return self._datum(".rodata", name, contents, None, refs, binding, visibility, align, section, comdat)

    def zeros(
        self,
        name: str | None,
        size: int,
        *,
        binding: Binding = "global",
        visibility: Visibility = "default",
        align: int | None = None,
        section: str | SectionWriter | None = None,
        comdat: bool | str = False,
        thread_local: bool = False,
    ) -> str:
        """Add a variable of `size` zeros, which take no room in the file."""
        stem = ".tbss" if thread_local else ".bss"
        with self._draft.call("data", name):
            size = check_integer(size, "size")
        return self._datum(stem, name, b"", size, (), binding, visibility, align, section, comdat)

    def string(self, text: str | bytes) -> str:
        """Return the symbol of a constant that holds `text`, in UTF-8, and a NUL. Equal texts share one."""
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

    def alias(
        self,
        name: str | None,
        target: str,
        offset: int = 0,
        size: int | None = None,
        *,
        binding: Binding = "global",
        visibility: Visibility = "default",
    ) -> str:
        """Give another name to a symbol that is already defined, or to the part of it from `offset` on."""
        with self._draft.call("alias", name):
            name, symbol, attributes = self._claim(name, binding, visibility)
            home, value, whole, original = self._draft.definition(target)
            if home == COMMON_ID:
                raise Refusal(f"{target!r} is a common symbol, which has no place yet", "define it with zeros()")
            offset = check_integer(offset, "offset", 0, whole)
            size = whole - offset if size is None else check_integer(size, "size", 0, whole - offset)
        self._draft.define(symbol, home, value + offset, size, attributes | original & 0xF)
        return name

    def indirect_function(
        self, name: str, resolver: str, *, binding: Binding = "global", visibility: Visibility = "default"
    ) -> str:
        """Add an IFUNC: the loader calls the function `resolver`, already defined, for the code to use."""
        with self._draft.call("indirect function", name):
            name, symbol, attributes = self._claim(name, binding, visibility)
            home, value, size, original = self._draft.definition(resolver)
            if original & 0xF != elf.STT_FUNC:
                raise Refusal(f"its resolver {resolver!r} is no function")
        self._draft.define(symbol, home, value, size, attributes | elf.STT_GNU_IFUNC)
        return name

    def absolute(
        self, name: str, value: int, *, binding: Binding = "global", visibility: Visibility = "default"
    ) -> str:
        """Add a symbol whose address is a fixed number."""
        with self._draft.call("absolute symbol", name):
            name, symbol, attributes = self._claim(name, binding, visibility)
            value = check_integer(value, "value", -(1 << 63), (1 << 64) - 1)
        self._draft.define(symbol, ABSOLUTE_ID, value - (value >= 1 << 63) * (1 << 64), 0, attributes)
        return name

    def common(self, name: str, size: int, *, align: int | None = None, visibility: Visibility = "default") -> str:
        """Add zeros that the linker merges with others of this name, or drops for a real definition."""
        with self._draft.call("common symbol", name):
            name, symbol, attributes = self._claim(check_name(name), "global", visibility)
            size = check_integer(size, "size")
            align = natural_align(size) if align is None else check_align(align)
        self._draft.define(symbol, COMMON_ID, align, size, attributes | elf.STT_OBJECT)
        return name

    def declare(self, name: str, *, binding: Binding = "global", visibility: Visibility = "default") -> str:
        """Say more of a name that another object defines: if it is weak and none does, its address is 0."""
        with self._draft.call("symbol", name):
            attributes = attributes_of(binding, visibility)
            if binding not in ("global", "weak"):
                raise Refusal(f"a symbol of another object cannot be {binding!r}", 'use "global" or "weak"')
            self._draft.declared[self._draft.ids.mention(name, "name")] = attributes
        return name

    def constructor(self, name: str, priority: int = DEFAULT_PRIORITY) -> None:
        """Have a function run before `main`, or when its library loads. Lower priorities run first."""
        with self._draft.call("constructor", name):
            self._draft.add_array_entry("init", name, priority)

    def destructor(self, name: str, priority: int = DEFAULT_PRIORITY) -> None:
        """Have a function run at exit, or when its library is unloaded. Lower priorities run last."""
        with self._draft.call("destructor", name):
            self._draft.add_array_entry("fini", name, priority)

    def section(
        self,
        name: str,
        flags: str | None = None,
        *,
        type: str | int | None = None,
        align: int = 1,
        entry_size: int | None = None,
        comdat: str | None = None,
    ) -> SectionWriter:
        """Return a section, to fill directly or to pass as `section=`; it is made if it is new.

        `flags` are the assembler's letters: a(llocated), w(ritable), (e)x(ecutable), M(ergeable),
        S(trings), T(hread-local), R(etained), e(xcluded). `type` is "progbits", "nobits", "note",
        "init_array", "fini_array" or "preinit_array". A usual name, such as ".data.x", implies both.
        """
        draft = self._draft
        with draft.call("section", name):
            check_name(name, "section name")
            group = 0 if comdat is None else draft.ids.mention(comdat, "comdat")
            old = draft.sections.get((name, group))
            shape = declared_shape(name, flags, type, entry_size, old.shape if old else None)
            align = check_align(align)
            section = draft.section(name, shape, group)
        section.align = max(section.align, align)
        return SectionWriter(draft, section)

    def export_data(self, blob: bytes | bytearray | memoryview | Writer) -> None:
        """Store the module's export data: bytes, an `ExportData` or an `Encoder`. Linkers leave it out of programs."""
        draft = self._draft
        with draft.call("export data", None):
            data = contents_of(blob, "export data") if is_writer(blob) else as_contents(blob)
            if (EXPORT_SECTION, 0) in draft.sections:
                raise Refusal("the object already has its export data", "store one blob for each module")
        draft.section(EXPORT_SECTION, Shape(elf.SHF_EXCLUDE)).place(data, 1)

    def to_bytes(self) -> bytes:
        """Return the object so far, as a file for any linker. More can be added afterwards."""
        return assemble(self._draft).to_bytes()

    def write(self, path: StrPath) -> None:
        """Write the object so far to a file; a failure leaves the old file whole."""
        assemble(self._draft).write(path)

    def without_unwind(self) -> dict[str, str]:
        """Return the functions that get no unwind record, each with the reason. Stack walks stop at them."""
        return dict(assemble(self._draft).without_unwind)

    def assembled(self) -> Assembled:
        """Return the object so far in the form that `load` takes, short of becoming a file."""
        return assemble(self._draft)

    def _claim(self, name: str | None, binding: Binding, visibility: Visibility) -> tuple[str, int, int]:
        """Return the name, id and attributes for a new symbol."""
        if name is None:
            name, binding = self._draft.ids.anonymous(), "local"
        return name, self._draft.ids.claim(name), attributes_of(binding, visibility)

    def _datum(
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
        draft = self._draft
        id_count = len(draft.ids)
        try:
            name, symbol, attributes = self._claim(name, binding, visibility)
            contents = as_contents(contents)
            filling, size = (contents, len(contents)) if zeros is None else (zeros, zeros)
            references = draft.check_references(refs, symbol, size, contents)
            if stem == ".rodata" and draft.has_pointers(references):
                stem = RELRO
            home = self._home(stem, name, attributes, section, comdat)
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

    def _home(
        self, stem: str, name: str, attributes: int, section: str | SectionWriter | None, comdat: bool | str
    ) -> SectionDraft:
        """Return the section for a symbol whose kind would usually put it in `stem`."""
        draft = self._draft
        if section is None and not comdat and not self._splits[stem]:
            return draft.sections.get((stem, 0)) or draft.section(stem, SHAPE_OF_STEM[stem])
        if comdat is True and is_local(attributes):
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

    def _add_features(self, features: Iterable[str]) -> None:
        target = self.target
        if isinstance(features, str) or not isinstance(features, Iterable):
            raise Refusal(f"features {shown(features)} are no list", f"give some of {list(target.features)}")
        bits = sum({choose(target.features, feature, f"feature of {target.name}") for feature in features})
        if bits and target.feature_property is not None:
            note = self._draft.section(".note.gnu.property", SHAPE_OF_STEM[".note"])
            note.place(encode_properties({target.feature_property: bits}), PROPERTY_ALIGN)

"""`ObjectWriter`: functions and data in, a relocatable object out."""

from collections.abc import Iterable, Sequence
from functools import partial

from objsmith.binary import as_signed
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import EXPORT_SECTION
from objsmith.files import StrPath
from objsmith.sources import Writer, as_list, contents_of, is_writer
from objsmith.targets.model import Target
from objsmith.targets.references import Ref
from objsmith.writer import windows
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
    natural_align,
    type_of,
)
from objsmith.writer.assemble import assemble
from objsmith.writer.assembled import Assembled
from objsmith.writer.batch import Batch
from objsmith.writer.code import Code, ResolvedCode
from objsmith.writer.draft import Draft, Reference, SourceLines, Unwind
from objsmith.writer.given import Column, Columns
from objsmith.writer.names import ABSOLUTE_ID, COMMON_ID
from objsmith.writer.placer import Placer
from objsmith.writer.section_writer import SectionWriter
from objsmith.writer.sections import DEFAULT_PRIORITY, Shape, declared_shape


class ObjectWriter:
    """Collects one module's functions and data, and writes them as a relocatable object: ELF, or COFF for Windows.

    A method that defines a symbol returns it, for use as a target: the name, or a `Symbol` if the
    name was None. A target that nothing defines becomes an undefined symbol. A call that is
    refused raises `UsageError` and leaves the writer as it was.

    `source` is the module's file, for the symbol table and for `lines=`; if it is relative, debuggers
    look for it from `directory`. `function_sections` and `data_sections` give each function and each
    datum a section, which `--gc-sections` can drop. `features` are the target's hardware protections
    that all the code is ready for, such as "ibt" and "shstk", or "bti" and "pac".

    When the object is written, its references and unwind rows are checked against the code, and one that the
    code contradicts raises `UsageError`. `check=False` skips that, for a compiler that has been tested.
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
        self._placer = Placer(draft, function_sections=function_sections, data_sections=data_sections)
        with draft.call("ObjectWriter", None):
            draft.directory = check_path(directory, "directory")
            if source is not None:
                draft.source = check_path(source, "source")
                draft.add_file(draft.source)
            if features:
                self._placer.add_features(features)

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
        code: Code | Contents,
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
        """Add a function: a `Code`, or bytes. All offsets count from its first byte.

        `refs` are `(offset, kind, target[, addend])`, where `kind` is a `Ref` or a relocation's ABI
        name. Unwind rows are derived from the code, unless `unwind` gives them as `(offset, cfi operation)`,
        or is False for no record. `lines` are `(offset, line[, column])` or `Line`s. With `comdat`, linkers keep one
        copy of the group of this name (True: the function's). `personality` and `lsda` name the
        routine and the table that handle exceptions in it.
        """
        draft = self._draft
        id_count = len(draft.ids)
        try:
            name, symbol, attributes = draft.claim(name, binding, visibility)
            attributes |= elf.STT_FUNC
            resolved = None
            if type(code) is not bytes or len(code) % draft.instruction_align:
                if isinstance(code, Code):
                    resolved = ResolvedCode(code, draft.target)
                    code, refs, unwind, lines, align = resolved.with_arguments(refs, unwind, lines, align)
                code = draft.check_code(code)
            if draft.is_coff:
                code = windows.with_return_address_inside(code)
            size = len(code)
            align = draft.default_align if align is None else draft.function_align(align)
            references = draft.check_references(refs, symbol, size, code)
            home = self._placer.home(".text", name, attributes, section, comdat)
            has_handler = personality is not None or lsda is not None or signal_frame
            handler = (personality, lsda, signal_frame) if has_handler else None
            draft.add_tables(name, symbol, size, unwind, lines, handler)
        except BaseException as error:
            raise draft.undo(id_count, error, "function", name) from None
        if resolved:
            resolved.become(draft, symbol)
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
        unwind: Columns | bool | None = None,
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
        is `names` by default. A function with no rows in `unwind` has its rows derived, and
        `unwind=False` gives none of them a record.
        """
        draft = self._draft
        with draft.call("functions", None):
            batch = Batch(draft, names, code, sizes, binding, visibility, align)
            if refs is not None:
                batch.check_references(refs, targets)
            if unwind is not None and unwind is not True:
                batch.check_unwind(unwind)
            if lines is not None:
                batch.check_lines(lines)
            is_split = comdat is True or (section is None and bool(comdat or self._placer.splits[".text"]))
            homes = batch.homes(partial(self._placer.home, section=section, comdat=comdat), is_split=is_split)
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
        return self._placer.add_datum(stem, name, contents, None, refs, binding, visibility, align, section, comdat)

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
        return self._placer.add_datum(
            ".rodata", name, contents, None, refs, binding, visibility, align, section, comdat
        )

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
        return self._placer.add_datum(stem, name, b"", size, (), binding, visibility, align, section, comdat)

    def string(self, text: str | bytes) -> str:
        """Return the symbol of a constant that holds `text`, in UTF-8, and a NUL. Equal texts share one."""
        return self._placer.add_string(text)

    def jump_table(self, name: str | None, labels: Iterable[str], *, comdat: str | None = None) -> str:
        """Add a local constant with a signed 32-bit entry for each label: its distance from the table's start.

        The labels are a `Code`'s, as in `code["case"]`, and may be placed later. If their function is in a
        COMDAT group, name that group.
        """
        refs = [(4 * n, Ref.RELATIVE, label, 4 * n) for n, label in enumerate(as_list(labels, "labels"))]
        return self.rodata(name, bytes(4 * len(refs)), refs=refs, binding="local", align=4, comdat=comdat or False)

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
            name, symbol, attributes = self._draft.claim(name, binding, visibility)
            home, value, whole, original = self._draft.definition(target)
            if home == COMMON_ID:
                raise Refusal(f"{target!r} is a common symbol, which has no place yet", "define it with zeros()")
            offset = check_integer(offset, "offset", 0, whole)
            size = whole - offset if size is None else check_integer(size, "size", 0, whole - offset)
        self._draft.define(symbol, home, value + offset, size, attributes | type_of(original))
        return name

    def indirect_function(
        self, name: str, resolver: str, *, binding: Binding = "global", visibility: Visibility = "default"
    ) -> str:
        """Add an IFUNC: the loader calls the function `resolver`, already defined, for the code to use."""
        with self._draft.call("indirect function", name):
            name, symbol, attributes = self._draft.claim(name, binding, visibility)
            home, value, size, original = self._draft.definition(resolver)
            if type_of(original) != elf.STT_FUNC:
                raise Refusal(f"its resolver {resolver!r} is no function")
        self._draft.define(symbol, home, value, size, attributes | elf.STT_GNU_IFUNC)
        return name

    def absolute(
        self, name: str, value: int, *, binding: Binding = "global", visibility: Visibility = "default"
    ) -> str:
        """Add a symbol whose address is a fixed number."""
        with self._draft.call("absolute symbol", name):
            name, symbol, attributes = self._draft.claim(name, binding, visibility)
            value = check_integer(value, "value", -(1 << 63), (1 << 64) - 1)
        self._draft.define(symbol, ABSOLUTE_ID, as_signed(value), 0, attributes)
        return name

    def common(self, name: str, size: int, *, align: int | None = None, visibility: Visibility = "default") -> str:
        """Add zeros that the linker merges with others of this name, or drops for a real definition."""
        with self._draft.call("common symbol", name):
            name, symbol, attributes = self._draft.claim(check_name(name), "global", visibility)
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
            if self._draft.is_coff:
                windows.add_destructor(self._draft, name, priority)
            else:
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
            shape = declared_shape(name, flags, type, entry_size, old.shape if old else None, draft.is_coff)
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

"""What the calls so far have said about an object, and the checks that they share.

A symbol gets an id when it is first named. A call checks all that it was given before it adds to
any table, so `undo` has only names and new sections to forget.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from objsmith.dwarf.frame_rules import rules_of
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.targets.model import Ref, Target
from objsmith.writer.arguments import (
    Binding,
    Contents,
    Refusal,
    Visibility,
    as_code,
    attributes_of,
    check_align,
    check_integer,
    check_name,
    check_target,
    shown,
)
from objsmith.writer.kinds import Kind, Rule, kinds_of
from objsmith.writer.names import ABSOLUTE_ID, Ids, Symbol
from objsmith.writer.rows import MOST_PENDING, Rows
from objsmith.writer.sections import DEFAULT_PRIORITY, RELRO, SHAPE_OF_STEM, SectionDraft, Shape, T, W, X, implied_shape

if TYPE_CHECKING:
    from objsmith.dwarf.line_rows import LineRows

Reference = tuple[int, Kind, str] | tuple[int, Kind, str, int]
UnwindRow = tuple[int, int]  # an offset and a `cfi` operation
UnwindRows = Iterable[UnwindRow]
Unwind = UnwindRows | bool | None  # None or True: derive the rows; False: write no record
SourceLines = Iterable[Sequence[Any]]

REFERENCE_WIDTH = 5
DERIVED, UNWANTED = -1, -2  # in place of a function's number of unwind rows
_REFERENCE_SHAPE = "a reference is (offset, kind, target) or (offset, kind, target, addend)"
_PURPOSE_OF_FLAG = {X: "executable", T: "thread-local", W: "writable"}


class Definition(NamedTuple):
    """Where a symbol is."""

    section: int
    value: int
    size: int
    attributes: int


class Handler(NamedTuple):
    """What an unwind record says beyond its rows. Symbols are ids, and 0 for none."""

    personality: int
    lsda: int
    is_signal: bool


class Draft:
    """The tables of one object."""

    def __init__(self, target: Target, *, checks: bool) -> None:
        self.target, self.is_coff = check_target(target), target.platform.format == "coff"
        self.source: str | None = None
        self.directory = "."
        self.checks = checks  # whether references and unwind rows are checked against the code
        # Functions in a section that the caller filled may overlap, and branch to each other with no reference.
        self.is_laid_out_by_caller = False
        self.kinds, self.frame_rules = kinds_of(target), rules_of(target)
        self.ids = Ids()
        # Every function needs these, and a field of a draft is quicker to reach than one of a target.
        self.instruction_align, self.default_align = target.instruction_align, target.function_align
        self._markers, self._known_id = target.mapping_symbols, self.ids.get
        self.declared: dict[int, int] = {}  # attributes for names that may stay undefined
        self.sections: dict[tuple[str, int], SectionDraft] = {}  # by name and group
        self.definitions = Rows(5)  # id, then the fields of a Definition
        self.references = Rows(REFERENCE_WIDTH)  # id of the symbol that it lies in, offset, code, id, addend
        self.frames = Rows(2)  # each function's id, and its number of unwind rows
        self.frame_rows = Rows(2)  # offset, operation
        self.with_labels = Rows(1)  # id of each function that came from a Code
        self.meant_zeros = Rows(3)  # id of one of those, and the offsets between which a zero distance is meant
        self.code_starts = Rows(2)  # id of a function, and an offset in it at which instructions follow data
        self.sizeless = Rows(1)  # id of each function that a section's `define` was given no size for
        self.handlers: dict[int, Handler] = {}  # by function's id
        self.lined = Rows(1)  # id of each function that `lines` has
        self.lines: LineRows | None = None
        self._definition_of_id: dict[int, Definition] = {}
        self._indexed_chunks = 0
        self._pointer_of_routine: dict[int, int] = {}

    def undo(self, id_count: int, error: BaseException, what: str, name: Any) -> BaseException:
        """Forget what a failed call added since there were `id_count` ids. Return the error to raise."""
        self.ids.forget(id_count)
        while self.sections and next(reversed(self.sections.values())).id >= id_count:
            self.sections.popitem()
        if not isinstance(error, Refusal):
            return error
        place = f"{what} '{name}'" if isinstance(name, str) and name else what
        return UsageError(Diagnostic(place, *error.args))

    @contextmanager
    def call(self, what: str, name: Any) -> Iterator[None]:
        """Undo the block if it fails. The most frequent calls save time by using `undo` themselves."""
        id_count = len(self.ids)
        try:
            yield
        except BaseException as error:
            raise self.undo(id_count, error, what, name) from None

    def claim(self, name: str | None, binding: Binding, visibility: Visibility) -> tuple[str, int, int]:
        """Return the name, id and attributes for a new symbol."""
        if name is None:
            name, binding = self.ids.anonymous(), "local"
        return name, self.ids.claim(name), attributes_of(binding, visibility)

    def define(self, symbol: int, section: int, value: int, size: int, attributes: int) -> None:
        """Add the definition of a claimed symbol."""
        pending = self.definitions.pending
        pending += (symbol, section, value, size, attributes)
        if len(pending) > MOST_PENDING:
            for table in (self.definitions, self.references, self.frames, self.frame_rows):
                table.pack()
        self.ids.undefined.discard(symbol)

    def add_file(self, name: str) -> None:
        """Add the symbol that names a source file."""
        self.define(self.ids.claim(Symbol(name)), ABSOLUTE_ID, 0, 0, elf.STT_FILE)

    def definition(self, name: str) -> Definition:
        """Return where a name is defined."""
        symbol = self.ids.mention(name, "target")
        chunks = self.definitions.chunks()
        for ids, *fields in chunks[self._indexed_chunks :]:
            found = map(Definition, *(field.tolist() for field in fields))
            self._definition_of_id.update(zip(ids.tolist(), found, strict=True))
        self._indexed_chunks = len(chunks)
        if symbol not in self._definition_of_id:
            raise Refusal(f"{name!r} is not defined yet", "define it first")
        return self._definition_of_id[symbol]

    def section(self, name: str, shape: Shape, group: int = 0) -> SectionDraft:
        """Return a section, which gets `shape` if it is new."""
        section = self.sections.get((name, group))
        if section is None:
            section = SectionDraft(name, shape, group, len(self.ids), self.target)
            self.sections[name, group] = section
            self.ids[section.symbol] = section.id
        return section

    def section_for(self, name: str, stem: str, group: int = 0) -> SectionDraft:
        """Return the section `name`, for something that would go to `stem` if no name were given."""
        needed, implied = SHAPE_OF_STEM[stem], implied_shape(check_name(name, "section name"), self.is_coff)
        is_new = (name, group) not in self.sections
        section = self.section(name, implied or Shape(needed.flags), group)
        section.is_inferred |= is_new and implied is None
        # A name that says "read-only" is a choice; a section that happened to start with constants is not.
        lacking = needed.flags & ~section.shape.flags & (X | T | W * section.is_inferred)
        for flag, purpose in _PURPOSE_OF_FLAG.items():
            if lacking & flag:
                hint = "choose another, or give it its flags first, with section()"
                raise Refusal(f"section {name!r} is not {purpose}: it has {section.shape}", hint)
        return section

    def put(self, section: SectionDraft, contents: bytes | int, align: int, *, is_code: bool) -> int:
        """Add checked bytes, or a number of zeros, to a section; return their offset."""
        offset = section.reserve(contents, align) if isinstance(contents, int) else section.place(contents, align)
        markers = self._markers
        if markers and section.marker != (marker := markers[not is_code]) and section.shape.flags & X:
            section.marker = marker
            self.define(self.ids.claim(Symbol(marker)), section.id, offset, 0, elf.STT_NOTYPE)
        return offset

    def check_code(self, code: Contents) -> bytes:
        """Return a function's bytes, if they are whole instructions."""
        contents = as_code(code, unit := self.instruction_align)
        if len(contents) % unit:
            raise Refusal(f"its {len(contents)} bytes are no whole number of {unit}-byte instructions")
        return contents

    def function_align(self, align: int | None) -> int:
        """Return the alignment for a function."""
        return self.default_align if align is None else max(check_align(align), self.instruction_align)

    def check_extent(self, offset: int, size: int, limit: int, *, is_code: bool) -> tuple[int, int]:
        """Return a symbol's offset and size, if it lies within the `limit` bytes of its section."""
        if type(offset) is not int or type(size) is not int or offset < 0 or size < 0:
            offset, size = check_integer(offset, "offset"), check_integer(size, "size")
        if offset + size > limit:
            raise Refusal(f"its {size} bytes at offset {offset} pass the section's end at {limit}")
        if is_code and offset % (unit := self.instruction_align):
            raise Refusal(f"offset {offset} is misaligned: instructions start at multiples of {unit}")
        return offset, size

    def check_references(
        self, refs: Iterable[Reference], owner: int, size: int, contents: bytes | SectionDraft
    ) -> list[int]:
        """Check references that lie in the `size` bytes of `owner`; return their rows, flat."""
        flat: list[int] = []
        plain, known_id = self.kinds.plain, self._known_id
        ref: Any = refs
        try:
            for ref in refs:
                if len(ref) == 3:
                    offset, kind, target = ref
                    addend = 0
                else:
                    offset, kind, target, addend = ref
                    addend = _check_addend(self.kinds.rule_of_kind.get(kind) or self.kinds.rule(kind), addend)
                code, reach, misaligned = plain.get(kind) or self._check_strict(kind, offset, size, contents)
                if offset & misaligned or offset < 0 or offset > size - reach:
                    raise _misplaced(self.kinds.rule(kind), offset, size, isinstance(contents, bytes))
                flat += (owner, offset, code, known_id(target) or self.ids[target], addend)
        except Refusal as refusal:
            what, *hint = refusal.args
            raise Refusal(f"reference {shown(ref)}: {what}", *hint) from None
        except (TypeError, ValueError):
            raise Refusal(f"{shown(ref)} is no reference", _REFERENCE_SHAPE) from None
        return flat

    def has_pointers(self, flat: list[int]) -> bool:
        """Tell whether the loader must write to the place of one of these checked references."""
        return any(self.kinds.rule_of_code[code].is_absolute for code in flat[2::REFERENCE_WIDTH])

    def add_tables(
        self,
        name: str,
        symbol: int,
        size: int,
        unwind: Unwind,
        lines: SourceLines | None,
        handler: tuple[str | None, str | None, bool] | None = None,
    ) -> None:
        """Check a function's unwind rows and lines, and add them. Nothing may fail after this."""
        rows = (
            None
            if unwind is None or unwind is False or unwind is True
            else self.frame_rules.check_rows(unwind, size, name)
        )
        line_rows = None if lines is None else self.line_rows().check_rows(lines, size, name)
        if handler:
            if unwind is False:
                raise Refusal("personality, lsda and signal_frame belong to an unwind record", "leave out unwind=False")
            if rows is None and handler[2]:
                raise Refusal("the code does not show where a signal left the registers", "give unwind=")
            self.handlers[symbol] = self._handler(*handler)
        if rows is not None:
            self.frames.pending += (symbol, len(rows) >> 1)
            self.frame_rows.pending += rows
        elif size:
            self.frames.pending += (symbol, UNWANTED if unwind is False else DERIVED)
        if line_rows:
            self.lined.pending.append(symbol)
            self.line_rows().add_rows(line_rows)

    def line_rows(self) -> "LineRows":
        """Return the source lines; most objects have none, and need not load their code."""
        if self.lines is None:
            from objsmith.dwarf.line_rows import LineRows

            self.lines = LineRows(self.target, self.source)
        return self.lines

    def add_array_entry(self, kind: str, function: str, priority: int) -> None:
        """Add a function to the "init" or "fini" array of a priority."""
        priority = check_integer(priority, "priority", 0, DEFAULT_PRIORITY)
        stem = f".{kind}_array"
        name = stem if priority == DEFAULT_PRIORITY else f"{stem}.{priority:05}"
        self.add_pointer(self.section(name, SHAPE_OF_STEM[stem]), function)

    def add_pointer(self, section: SectionDraft, target: str) -> int:
        """Add a pointer at the end of a section, and return its offset."""
        rule, symbol = self.kinds.rule(Ref.POINTER), self.ids.mention(target, "name")
        offset = section.place(bytes(rule.reach), rule.reach)
        self.references.pending += (section.id, offset, rule.code, symbol, 0)
        return offset

    def _handler(self, personality: str | None, lsda: str | None, is_signal: bool) -> Handler:
        if self.is_coff:
            raise Refusal("COFF has no personality, lsda or signal_frame: they belong to .eh_frame", "leave them out")
        if personality is None:
            if lsda is not None:
                raise Refusal(f"nothing would read the lsda {shown(lsda)}", "give personality=")
            return Handler(0, 0, bool(is_signal))
        lsda_id = 0 if lsda is None else self.ids.mention(lsda, "lsda")
        routine = self.ids.mention(personality, "personality")
        if routine not in self._pointer_of_routine:
            # A record refers to a pointer to the routine. Each object has its own, as routines may be local.
            section = self.section(RELRO, SHAPE_OF_STEM[RELRO])
            offset = self.add_pointer(section, personality)
            pointer = self._pointer_of_routine[routine] = self.ids.claim(self.ids.anonymous())
            self.define(pointer, section.id, offset, section.size - offset, elf.STT_OBJECT)
        return Handler(self._pointer_of_routine[routine], lsda_id, bool(is_signal))

    def _check_strict(self, kind: Kind, offset: int, size: int, contents: bytes | SectionDraft) -> tuple[int, int, int]:
        rule = self.kinds.rule(kind)
        if not offset & rule.misaligned and 0 <= offset <= size - rule.reach:
            offset, start = index(offset), 0
            if isinstance(contents, SectionDraft):
                contents, start = contents.tail(offset + min(pattern.start for pattern in rule.patterns))
            self.kinds.check_code(rule, contents, offset - start)
        return rule[:3]


def _misplaced(rule: Rule, offset: int, size: int, is_in_symbol: bool) -> Refusal:
    if offset & rule.misaligned:
        return Refusal(f"offset {offset} is misaligned: instructions start at multiples of {rule.misaligned + 1}")
    what = f"its {rule.reach} bytes at offset {offset} do not lie within the {size} that there are"
    return Refusal(what, f"count offsets from the start of the {'function or datum' if is_in_symbol else 'section'}")


def _check_addend(rule: Rule, addend: int) -> int:
    if type(addend) is int and rule.lowest_addend <= addend <= rule.highest_addend:
        return addend
    if not rule.highest_addend and index(addend):
        raise Refusal(
            f"addend {addend} would move to another slot, not to another byte of the target",
            "add it to the address that the slot gives; Ref.GOT_IMM8 allows for an immediate",
        )
    return check_integer(addend, "addend", rule.lowest_addend, rule.highest_addend)

"""`Code`: a function's instructions in order, so that nobody has to count offsets."""

from collections.abc import Iterable
from typing import Any, Self

from objsmith.dwarf.line_rows import Line
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath
from objsmith.targets.model import Target
from objsmith.targets.references import Ref
from objsmith.writer.arguments import (
    Contents,
    Refusal,
    as_contents,
    check_align,
    check_integer,
    check_name,
    check_target,
    shown,
)
from objsmith.writer.draft import Draft, Reference, SourceLines, Unwind, UnwindRow
from objsmith.writer.fields import Distance, Instructions, field_finder_of
from objsmith.writer.kinds import Kind
from objsmith.writer.names import Label, LabelScope, Symbol

_ADDEND_LIMIT = 1 << 62


class Code:
    """Collects one function: its instructions, with references, labels and source lines. Pass it to `function`.

    `Code` is no assembler: you give each instruction's bytes, with zeros where an address or a distance belongs.
    It finds those fields, fills in the distances to labels, and leaves the rest to the linker.
    """

    def __init__(self, target: Target) -> None:
        self.target = check_target(target)
        self._finder = field_finder_of(target)
        self._bytes = bytearray()
        self._scope = LabelScope()
        self._label_of_name: dict[str, Label] = {}
        # Each has where its instructions start, their bytes, and then kind, target and addend.
        self._uses: list[tuple[int, bytes, Kind, str, int]] = []
        self._lines: list[Line] = []
        self._unwind: list[UnwindRow] = []
        self._is_in_data = False
        self._after_data: list[int] = []  # where instructions follow data
        self._data_ranges: list[tuple[int, int]] = []
        self._align = 1

    def __len__(self) -> int:
        """Return the number of bytes so far, which is the offset of what comes next."""
        return len(self._bytes)

    def __repr__(self) -> str:
        return f"<Code for {self.target.name}: {len(self)} bytes>"

    def __getitem__(self, name: str) -> Label:
        """Return the label of this name, placed or not. Data, such as a jump table, can refer to it."""
        if name not in self._label_of_name:
            try:
                self._label_of_name[name] = self.new_label(check_name(name, "label"))
            except Refusal as refusal:
                raise self._error(len(self), refusal) from None
        return self._label_of_name[name]

    __iter__ = None  # or Python would iterate by asking for labels 0, 1, 2...

    def emit(
        self, instructions: Instructions, kind: Kind | None = None, target: str | None = None, addend: int = 0
    ) -> Self:
        """Add instructions: as hexadecimal text, as bytes, or on AArch64 as one 32-bit number or a list of them.

        With `kind` and `target`, they refer to a symbol, or to a label of this code. They must then have one zero
        field that suits the kind; on AArch64 give all instructions of the reference, such as `adrp` and `add`.
        """
        start = len(self._bytes)
        try:
            data = self._finder.as_bytes(instructions)
            if start % self._finder.unit:
                raise Refusal("after this data, an instruction would be misaligned", f"call align({self._finder.unit})")
            if kind is not None or target is not None:
                kind = self._finder.known_kind(kind)
                if self._finder.is_bare_field(data, kind):
                    return self.data(data, kind, target, addend)
                self._add_use(data, kind, target, addend)
        except Refusal as refusal:
            raise self._error(start, refusal) from None
        if self._is_in_data and data:
            self._is_in_data = False
            self._after_data.append(start)
        self._bytes += data
        return self

    def jump(self, instructions: Instructions, label: str) -> Self:
        """Add a branch of any kind and reach to a label, which may come later. Its distance must be zero."""
        try:
            self._finder.distance_field(self._finder.as_bytes(instructions), None)
        except Refusal as refusal:
            raise self._error(len(self), refusal) from None
        return self.emit(instructions, Ref.CALL, label if isinstance(label, Label) else self[label])

    def label(self, name: str | None = None) -> Label:
        """Place a label here, and return it: one of that name, one from `new_label`, or else a new one.

        Names are local to this code. Within it they hide symbols of the same name.
        """
        label = name if isinstance(name, Label) else self.new_label() if name is None else self[name]
        if label.scope is not self._scope:
            raise self._error(len(self), Refusal(f"{label!r} belongs to another Code"))
        if label.offset is not None:
            hint = "give each its own name, or use new_label()"
            raise self._error(len(self), Refusal(f"label '{label}' is already at offset {label.offset}", hint))
        label.offset = len(self._bytes)
        return label

    def new_label(self, name: str = "unnamed") -> Label:
        """Return a label that differs from every other, to place later. `name` is only for messages."""
        label = Label(name)
        label.scope = self._scope
        return label

    def line(
        self,
        line: int,
        column: int = 0,
        file: StrPath | None = None,
        *,
        is_statement: bool = True,
        prologue_end: bool = False,
    ) -> Self:
        """Say which source line the next instructions come from. The arguments are those of a `Line`."""
        self._lines.append(Line(len(self._bytes), line, column, file, is_statement, prologue_end))
        return self

    def unwind(self, *operations: int) -> Self:
        """Say with `cfi` operations what the last instruction did to the frame. Without any, the rows are derived."""
        self._unwind += [(len(self._bytes), operation) for operation in operations]
        return self

    def data(self, contents: Contents, kind: Kind | None = None, target: str | None = None, addend: int = 0) -> Self:
        """Add bytes that are no instructions, such as a constant. With `kind` and `target`, they are one field."""
        start = len(self._bytes)
        try:
            data = as_contents(contents)
            if kind is not None or target is not None:
                if not self._finder.is_bare_field(data, self._finder.known_kind(kind)):
                    raise Refusal(f"{shown(data)} is not the zero field of a {kind!r}", "give one field at a time")
                self._add_use(data, self._finder.known_kind(kind), target, addend)
        except Refusal as refusal:
            raise self._error(start, refusal) from None
        self._bytes += data
        self._data_ranges.append((start, len(self._bytes)))
        self._is_in_data = True
        return self

    def align(self, boundary: int) -> Self:
        """Pad with no-ops up to a multiple of `boundary`. The function is then aligned at least as much."""
        try:
            boundary = check_align(boundary)
        except Refusal as refusal:
            raise self._error(len(self), refusal) from None
        count, rest = divmod(-len(self._bytes) % boundary, len(self.target.nop))
        self._bytes += bytes(rest) + self.target.nop * count
        self._align = max(self._align, boundary)
        return self

    def patch(self, offset: int, instructions: Instructions) -> Self:
        """Overwrite bytes from `offset` on, as for a frame whose size is known last. `len(code)` gives offsets."""
        try:
            data = self._finder.as_bytes(instructions)
            offset = check_integer(offset, "offset", 0, len(self._bytes) - len(data))
        except Refusal as refusal:
            raise self._error(len(self), refusal) from None
        self._bytes[offset : offset + len(data)] = data
        return self

    def _add_use(self, data: bytes, kind: Kind, target: Any, addend: int) -> None:
        if target is None:
            raise Refusal(f"{kind!r} has no target", "give the name of a symbol or a label after it")
        if isinstance(target, int):
            raise Refusal(f"the target {target:#x} is no name", "name it, and give load() the address in symbols=")
        if not isinstance(target, Symbol):
            check_name(target, "target")
        if addend or type(addend) is not int:
            addend = check_integer(addend, "addend", -_ADDEND_LIMIT, _ADDEND_LIMIT)
        self._finder.check_use(data, kind)
        self._uses.append((len(self._bytes), data, kind, target, addend))

    def _error(self, offset: int, refusal: Refusal) -> UsageError:
        return UsageError(Diagnostic(f"code at offset {offset}", *refusal.args))


class ResolvedCode:
    """What a `Code` comes to, in the terms of `ObjectWriter.function`."""

    def __init__(self, code: Code, target: Target) -> None:
        if code.target is not target:
            raise Refusal(f"the Code is for {code.target.name}, but the object is for {target.name}", "use one target")
        if not len(code):
            raise Refusal("the Code has no instructions", "emit them before you add it; later ones are not seen")
        self._code, self._bytes = code, code._bytes.copy()
        self._refs: list[Reference] = []
        self._meant_zeros = code._data_ranges.copy()
        for start, data, kind, name, addend in code._uses:
            try:
                self._resolve(start, data, kind, name, addend)
            except Refusal as refusal:
                raise Refusal(f"at offset {start}: {refusal.args[0]}", *refusal.args[1:]) from None

    def with_arguments(
        self, refs: Iterable[Reference], unwind: Unwind, lines: SourceLines | None, align: int | None
    ) -> tuple[bytes, list[Reference], Unwind, SourceLines | None, int | None]:
        """Return the bytes, and those arguments of `function` with what the code has to add."""
        code = self._code
        if (code._unwind and unwind is not None) or (code._lines and lines is not None):
            what = "unwind" if code._unwind and unwind is not None else "lines"
            raise Refusal(f"both the Code and {what}= have rows", "give them in one place")
        if not isinstance(refs, Iterable):
            raise Refusal(f"refs {shown(refs)} are no list of references")
        if code._align > 1:
            align = max(code._align, code.target.function_align if align is None else check_align(align))
        own_lines = [line for line in code._lines if line.offset < len(code)]  # a line that made no code has no row
        return bytes(self._bytes), [*self._refs, *refs], code._unwind or unwind, own_lines or lines, align

    def become(self, draft: Draft, function: int) -> None:
        """Record that the code is now a function of `draft`, which is where references to its labels lead."""
        self._code._scope.functions.setdefault(draft.ids.identity, []).append(function)
        draft.with_labels.pending.append(function)
        for start, end in self._meant_zeros:
            draft.meant_zeros.pending += (function, start, end)
        for offset in self._code._after_data:
            draft.code_starts.pending += (function, offset)

    def _resolve(self, start: int, data: bytes, kind: Kind, target: str, addend: int) -> None:
        code = self._code
        label = target if isinstance(target, Label) else code._label_of_name.get(target)
        if label is not None and label.scope is code._scope:
            if label.offset is None:
                raise Refusal(f"label '{label}' was never placed", "call label() where it belongs")
            if field := code._finder.own_distance_field(data, kind):
                self._fill(start, field, label, label.offset + addend)
                return
        try:
            offset, kind = code._finder.reference_field(data, kind)
        except Refusal:  # `emit` let it pass, so it has a field that only a label can use
            what = f"'{target}' is no label of this code, and the instruction cannot reach a symbol"
            raise Refusal(what, "place the label; or use the instruction's form for a full address") from None
        self._refs.append((start + offset, kind, target if label is None else label, addend))

    def _fill(self, start: int, field: Distance, label: Label, destination: int) -> None:
        distance = destination - (start + field.origin)
        if not distance:
            self._meant_zeros.append((start + field.offset, start + field.offset + field.size))
        if distance not in field.reach:
            reach = f"from {field.reach.start} to {field.reach.stop - field.align}"
            what = f"label '{label}' is {distance} bytes away, and the instruction reaches {reach}"
            raise Refusal(what, "use a form that reaches further; or invert the condition, and skip a plain jump")
        if distance % field.align:
            raise Refusal(
                f"label '{label}' is {distance} bytes away, which is no multiple of {field.align}", "call align()"
            )
        place = slice(start + field.offset, start + field.offset + field.size)
        word = int.from_bytes(self._bytes[place], "little") | field.encode(distance)
        self._bytes[place] = word.to_bytes(field.size, "little")

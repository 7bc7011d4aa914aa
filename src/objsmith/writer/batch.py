"""Many functions from columns.

Rows are checked in bulk. The first that fails goes through the check of a single call, which explains it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from objsmith.columns.arrays import Ints, Mask, aligned_starts, bounds_of, first_of_group, where
from objsmith.columns.buffers import as_bytes, copy_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.targets.model import Ref
from objsmith.writer import windows
from objsmith.writer.arguments import Contents, Refusal, as_code, attributes_of, check_integer, check_name
from objsmith.writer.draft import DERIVED, UNWANTED, Draft
from objsmith.writer.given import Column, Columns, GivenTable, as_integers, as_items, is_column, looked_up, once_each
from objsmith.writer.kinds import Surroundings
from objsmith.writer.names import DEFINED_TWICE
from objsmith.writer.sections import SectionDraft

if TYPE_CHECKING:
    from objsmith.dwarf.line_rows import LineBatch

_REFERENCE_FIELDS = ("function", "offset", "kind", "target", "addend")
_UNWIND_FIELDS = ("function", "offset", "operation")
_LINE_FIELDS = ("function", "offset", "line", "column", "file", "is_statement", "prologue_end")


class Batch:
    """The checked columns of some functions. Only `add` changes the draft's tables."""

    def __init__(
        self,
        draft: Draft,
        names: Sequence[str],
        code: Sequence[Contents] | Contents,
        sizes: Column | None,
        binding: Column,
        visibility: Column,
        align: Column | None,
    ) -> None:
        self._draft = draft
        self._names = as_items(names, "names")
        self._count = len(self._names)
        self._known = len(draft.ids)
        self._ids = self._claim()
        self._code, self._size = self._check_code(code, sizes)
        if draft.is_coff:
            self._code, self._size = windows.with_return_addresses_inside(self._code, self._size)
        self._bounds = bounds_of(self._size)
        self._attributes = self._settle(attributes_of, binding=binding, visibility=visibility) | elf.STT_FUNC
        self._align = self._settle(draft.function_align, align=align)
        self._references: tuple[Ints, ...] = ()
        self._row_count = np.full(self._count, DERIVED)
        self._frame_rows: tuple[Ints, ...] = ()
        self._lines: LineBatch | None = None

    def homes(self, home: Callable[[str, str, int], SectionDraft], *, is_split: bool) -> list[SectionDraft]:
        """Return the section that `home` gives each function, or the one that it gives all."""
        homes: list[SectionDraft] = []
        try:
            for name, attributes in zip(
                self._names, self._attributes[: None if is_split else 1].tolist(), strict=False
            ):
                homes.append(home(".text", name, attributes))
        except Refusal as refusal:
            raise self._error(len(homes), refusal) from None
        return homes

    def check_references(self, columns: Columns, targets: Sequence[str] | None) -> None:
        """Take the references."""
        table = GivenTable("refs", columns, _REFERENCE_FIELDS, 4, self._count)
        if not table.length:
            return
        kinds, function = self._draft.kinds, table.function
        offset, addend = table.integers("offset"), table.integers("addend")
        code, (target, target_of_row) = self._codes(table), self._targets(table, targets)
        is_bad = (code | target | offset) < 0
        is_bad |= offset > self._size.take(function) - kinds.reach.take(code, mode="clip")
        if self._draft.target.instruction_align > 1:
            is_bad |= offset & kinds.misaligned.take(code, mode="clip") != 0
        if np.count_nonzero(addend):
            is_bad |= (addend < kinds.lowest_addend[code]) | (addend > kinds.highest_addend[code])
        if not is_bad.any():
            self._flag_wrong_code(is_bad, function, offset, code)
        for row in where(is_bad)[:1].tolist():
            ref = (offset[row].item(), _named(table.items("kind")[row]), target_of_row(row), addend[row].item())
            with self._about(function[row]):
                contents = self._contents(function[row])
                self._draft.check_references([ref], 0, len(contents), contents)
            raise AssertionError(f"{ref} is refused only in bulk")
        self._references = (self._ids.take(function), offset, code, target, addend)

    def check_unwind(self, columns: Columns | Literal[False]) -> None:
        """Take the unwind rows. Those of a function that has none here are derived."""
        if columns is False:
            self._row_count[:] = UNWANTED
            return
        table = GivenTable("unwind", columns, _UNWIND_FIELDS, 3, self._count)
        counts, offset, op = table.counts(), table.integers("offset"), table.integers("operation")
        op = self._draft.frame_rules.check_columns(self._size, counts, offset, op, self._names.__getitem__)
        self._row_count, self._frame_rows = np.where(counts, counts, DERIVED), (offset, op)

    def check_lines(self, columns: Columns) -> None:
        """Take the source lines."""
        table = GivenTable("lines", columns, _LINE_FIELDS, 3, self._count)
        if table.length:
            self._lines = self._draft.line_rows().check_columns(
                self._size,
                table.counts(),
                table.integers("offset"),
                table.integers("line"),
                self._names.__getitem__,
                column=table.integers("column"),
                file=table.items("file") if table.has("file") else None,
                is_statement=table.integers("is_statement") != 0 if table.has("is_statement") else None,
                prologue_end=table.integers("prologue_end") != 0 if table.has("prologue_end") else None,
            )

    def add(self, homes: list[SectionDraft]) -> None:
        """Add the functions: all to one section, or each to its own."""
        if not self._count:
            return
        draft = self._draft
        if len(homes) == 1:
            home, start = np.full(self._count, homes[0].id), self._put_together(homes[0])
        else:
            home = np.array([section.id for section in homes])
            rows = enumerate(zip(homes, self._align.tolist(), strict=True))
            start = np.array([draft.put(to, self._contents(n), align, is_code=True) for n, (to, align) in rows])
        draft.definitions.extend(self._ids, home, start, self._size, self._attributes)
        if draft.ids.undefined:
            draft.ids.undefined.difference_update(self._ids[self._ids < self._known].tolist())
        if self._references:
            draft.references.extend(*self._references)
        is_listed = slice(None) if self._size.all() else (self._size > 0) | (self._row_count > 0)
        draft.frames.extend(self._ids[is_listed], self._row_count[is_listed])
        if self._frame_rows:
            draft.frame_rows.extend(*self._frame_rows)
        if self._lines:
            draft.lined.extend(self._ids)
            draft.line_rows().add_batch(self._lines)

    def _put_together(self, home: SectionDraft) -> Ints:
        """Lay out the code as single calls would, and return each function's offset."""
        start = aligned_starts(np.append(home.size, self._size), np.append(1, self._align))[1:]
        first, code = int(start[0]), self._code
        length = int(start[-1] + self._size[-1]) - first
        if length > len(code):
            padded = bytearray(home.padding(length))
            copy_ranges(as_bytes(padded), start - first, as_bytes(code), self._bounds[:-1], self._size)
            code = bytes(padded)
        self._draft.put(home, code, int(self._align[0]), is_code=True)
        home.align = max(home.align, int(self._align.max()))
        return start

    def _claim(self) -> Ints:
        """Return the ids of the names, none of which may be defined yet."""
        draft, names, known = self._draft, self._names, self._known
        if not _are_plain(names):
            for function, name in enumerate(names):
                with self._about(function):
                    check_name(name)
        ids = list(map(draft.ids.setdefault, names, iter(draft.ids.__len__, None)))
        if len(draft.ids) == known + len(names):
            return np.arange(known, len(draft.ids))
        # Some names have been mentioned or defined before, or stand twice.
        claimed: set[int] = set()
        for function, symbol in enumerate(ids):
            if symbol in claimed or (symbol < known and symbol not in draft.ids.undefined):
                with self._about(function):
                    raise Refusal(*DEFINED_TWICE)
            claimed.add(symbol)
        return np.array(ids)

    def _check_code(self, code: Sequence[Contents] | Contents, sizes: Column | None) -> tuple[bytes, Ints]:
        """Return the code end to end, and each function's size."""
        unit = self._draft.instruction_align
        if sizes is None and isinstance(code, np.ndarray) and code.ndim == 2:
            sizes = np.full(len(code), code.shape[1] * code.itemsize)
        if sizes is None:
            if isinstance(code, bytes | bytearray | memoryview):
                raise Refusal("one buffer of code needs sizes", "give sizes=, or a list of buffers")
            pieces = as_items(code, "code")
            if set(map(type, pieces)) - {bytes}:
                pieces = [as_code(piece, unit) for piece in pieces]
            code, sizes = b"".join(pieces), list(map(len, pieces))
        code, size = as_code(code, unit), as_integers(sizes, "sizes", self._count)
        is_bad = (size < 0) | (size > len(code)) | (size & unit - 1 != 0)
        for function in where(is_bad)[:1].tolist():
            with self._about(function):
                self._draft.check_code(code[: check_integer(size[function], "size", 0, len(code))])
        if (total := int(size.sum())) != len(code):
            raise Refusal(f"the sizes add up to {total}, but the code has {len(code)} bytes")
        return code, size

    def _settle(self, check: Callable[..., int], **options: Column) -> Ints:
        """Return what `check` makes of each function's options, calling it once for each combination."""
        if not any(map(is_column, options.values())):
            return np.full(self._count, check(*options.values()))
        results: dict[Any, int] = {}
        rows = list(zip(*(as_items(column, what, self._count) for what, column in options.items()), strict=True))
        for function, row in enumerate(rows):
            if not all(isinstance(value, str | int) for value in row) or row not in results:
                with self._about(function):
                    results[row] = check(*row)
        return np.array([results[row] for row in rows], np.int64)

    def _codes(self, table: GivenTable) -> Ints:
        """Return each reference's code; NONE where its kind is unknown."""
        kinds = self._draft.kinds
        if table.holds_integers("kind"):
            return kinds.codes_of(table.integers("kind", copy=False))
        code_of_kind = {kind: rule.code for kind, rule in kinds.rule_of_kind.items()}
        return looked_up(code_of_kind, table.items("kind"))

    def _targets(self, table: GivenTable, targets: Sequence[str] | None) -> tuple[Ints, Callable[[int], Any]]:
        """Return each reference's target id (NONE if it has none), and a way to a row's target."""
        if not table.holds_integers("target"):
            names = table.items("target")
            return self._mention(names), names.__getitem__
        names = self._names if targets is None else as_items(targets, "targets")
        position = table.integers("target", copy=False)
        if position.min() < 0 or position.max() >= len(names):
            row = int(((position < 0) | (position >= len(names))).argmax())
            with self._about(table.function[row]):
                raise Refusal(f"target {position[row]} is no position among the {len(names)} targets")
        ids = self._ids if targets is None else looked_up(self._draft.ids, names)
        if ids.min() < 0:
            # New names get their ids in the order of the references, as in single calls.
            rows = where(ids.take(position) < 0)
            first_row = first_of_group(position[rows], rows, len(names))
            used = position[np.sort(first_row[first_row >= 0])]
            ids[used] = self._mention([names[number] for number in used.tolist()])
        return ids.take(position), lambda row: names[position[row]]

    def _mention(self, names: list[Any]) -> Ints:
        ids = self._draft.ids
        try:
            return once_each(ids, names)
        except (Refusal, TypeError):  # it is raised again, with the reference that it is about
            return looked_up(ids, names)

    def _flag_wrong_code(self, is_bad: Mask, function: Ints, offset: Ints, code: Ints) -> None:
        kinds = self._draft.kinds
        for rule in kinds.present(code):
            if rule.is_strict:
                rows = where(code == rule.code)
                low, high = self._bounds[function[rows]], self._bounds[function[rows] + 1]
                is_bad[rows] = kinds.mismatches(rule, Surroundings(as_bytes(self._code), low + offset[rows], low, high))

    def _contents(self, function: int) -> bytes:
        return self._code[self._bounds[function] : self._bounds[function + 1]]

    @contextmanager
    def _about(self, function: int) -> Iterator[None]:
        """Have a refusal name one function."""
        try:
            yield
        except Refusal as refusal:
            raise self._error(function, refusal) from None

    def _error(self, function: int, refusal: Refusal) -> UsageError:
        name = self._names[function]
        place = f"function '{name}'" if isinstance(name, str) and name else f"function {function} of the batch"
        return UsageError(Diagnostic(place, *refusal.args))


def _are_plain(names: list[Any]) -> bool:
    try:
        joined = "".join(names)
        return joined.isascii() and "\0" not in joined and all(names)
    except TypeError:
        return False


def _named(kind: Any) -> Any:
    """Return the Ref that a number from a column stands for, for a message."""
    return next((ref for ref in Ref if isinstance(kind, int) and ref == kind), kind)

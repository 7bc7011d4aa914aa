"""Source lines as a compiler gives them: checked, and gathered into columns."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import Ints, Mask, bounds_of, owners
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import StrPath
from objsmith.frozen import Frozen
from objsmith.targets.model import Target

MAX_NUMBER = (1 << 31) - 1  # of a line or a column
# A row's marks: two flags, then the number of its file.
NOT_STATEMENT, PROLOGUE_END, FILE_SHIFT = 1, 2, 2
_WIDTH = 4  # offset, line, column, marks
_ROW_SHAPE = "a row is (offset, line), (offset, line, column) or a Line"


class Line(NamedTuple):
    """The code from `offset` to the next row comes from this place. A tuple of the first fields will do."""

    offset: int
    line: int  # from 1; 0 means that the code belongs to no line
    column: int = 0  # from 1; 0 means the whole line
    file: StrPath | None = None  # None: the object's `source`
    is_statement: bool = True  # whether a breakpoint or a step may stop here
    prologue_end: bool = False  # whether a breakpoint on the function goes here


class LineBatch(Frozen):
    """The checked rows of some functions."""

    row_count: Ints  # by function
    rows: Ints  # a matrix whose four lines are offset, line, column and marks


class LineRows:
    """Gathers the rows of an object's functions. A `check_*` method changes nothing that is written."""

    def __init__(self, target: Target, source: str | None = None) -> None:
        self.target = target
        self.source = source
        self._misaligned = target.instruction_align - 1
        self._marks_of_file: dict[StrPath | None, int] = {}
        self.files: list[str] = []  # by number; those of refused calls too
        self._batches: list[LineBatch] = []
        self._row_count: list[int] = []
        self._flat: list[int] = []

    def check_rows(self, rows: Iterable[Sequence[Any]], size: int, name: str) -> list[int]:
        """Check one function's rows, and return them for `add_rows`."""
        flat: list[int] = []
        misaligned, marks_of_file = self._misaligned, self._marks_of_file
        previous = 0
        row: Any = rows
        try:
            for row in rows:
                if len(row) == 2:
                    (offset, line), column, file, marks = row, 0, None, 0
                elif len(row) == 3:
                    (offset, line, column), file, marks = row, None, 0
                else:
                    offset, line, column, file, is_statement, prologue_end = row if len(row) == 6 else Line(*row)
                    marks = (0 if is_statement else NOT_STATEMENT) | (PROLOGUE_END if prologue_end else 0)
                if offset & misaligned or not previous <= offset < size or (line | column) >> 31:
                    raise self._row_error(name, row, previous, size)
                marks |= marks_of_file[file] if file in marks_of_file else self._add_file(file, name)
                previous = offset
                flat += (offset, line, column, marks)
        except UsageError:
            raise
        except (TypeError, ValueError):
            raise _error(name, f"{row!r} is no source line", _ROW_SHAPE) from None
        return flat

    def add_rows(self, flat: list[int]) -> None:
        """Add the next function, with what `check_rows` returned."""
        self._row_count.append(len(flat) // _WIDTH)
        self._flat += flat

    def check_columns(
        self,
        size: Ints,
        row_count: Ints,
        offset: Ints,
        line: Ints,
        name_of: Callable[[int], str],
        *,
        column: Ints | None = None,
        file: Sequence[StrPath | None] | None = None,
        is_statement: Mask | None = None,
        prologue_end: Mask | None = None,
    ) -> LineBatch:
        """Check many functions' rows, which lie end to end, and return them for `add_batch`."""
        rows = np.zeros((_WIDTH, len(offset)), np.int64)
        rows[0], rows[1], rows[2] = offset, line, 0 if column is None else column
        function, bounds = owners(row_count), bounds_of(row_count)
        is_bad = (rows[0] < 0) | (rows[0] >= size[function]) | (rows[0] & self._misaligned != 0)
        is_bad |= (rows[1] | rows[2]) >> 31 != 0
        is_bad[1:] |= (rows[0, 1:] < rows[0, :-1]) & (function[1:] == function[:-1])
        if is_bad.any():
            bad = int(function[is_bad.argmax()])
            self.check_rows(rows[:3, bounds[bad] : bounds[bad + 1]].T.tolist(), int(size[bad]), name_of(bad))
        if len(offset):
            rows[3] = self._file_marks([None] if file is None else file, lambda row: name_of(function[row]))
        if is_statement is not None:
            rows[3] |= np.logical_not(is_statement) * NOT_STATEMENT
        if prologue_end is not None:
            rows[3] |= np.asarray(prologue_end, np.bool_) * PROLOGUE_END
        return LineBatch(row_count.astype(np.int64), rows)

    def add_batch(self, batch: LineBatch) -> None:
        """Add the next functions, with what `check_columns` returned."""
        self._flush()
        self._batches.append(batch)

    def gathered(self) -> LineBatch:
        """Return all rows that were added."""
        self._flush()
        if len(self._batches) == 1:
            return self._batches[0]
        return LineBatch(
            np.concatenate([np.zeros(0, np.int64), *(batch.row_count for batch in self._batches)]),
            np.hstack([np.zeros((_WIDTH, 0), np.int64), *(batch.rows for batch in self._batches)]),
        )

    def _flush(self) -> None:
        if self._row_count:
            rows = np.array(self._flat, np.int64).reshape(-1, _WIDTH).T.copy()
            self._batches.append(LineBatch(np.array(self._row_count, np.int64), rows))
            self._row_count, self._flat = [], []

    def _file_marks(self, files: Sequence[StrPath | None], name_of_row: Callable[[int], str]) -> list[int]:
        marks_of_file = self._marks_of_file
        return [
            marks_of_file[file]
            if isinstance(file, str | None) and file in marks_of_file
            else self._add_file(file, name_of_row(row))
            for row, file in enumerate(files)
        ]

    def _add_file(self, file: Any, function: str) -> int:
        if not self.target.unwinding.absolute_types.keys() >= {4, 8}:
            what = f"source lines need absolute relocations, which {self.target.name} does not name"
            raise _error(function, what, "set the target's unwinding.absolute_types")
        path = self.source if file is None else os.fspath(file) if isinstance(file, os.PathLike) else file
        if path is None:
            hint = "give the writer a source=, or each row a file: Line(offset, line, file=...)"
            raise _error(function, "its source lines belong to no file", hint)
        if not _is_file_name(path):
            raise _error(function, f"{path!r} is no file name", "give a string that is not empty, with no NUL")
        if path not in self._marks_of_file:
            self._marks_of_file[path] = len(self.files) << FILE_SHIFT
            self.files.append(path)
        marks = self._marks_of_file[file] = self._marks_of_file[path]
        return marks

    def _row_error(self, name: str, row: Sequence[Any], previous: int, size: int) -> UsageError:
        offset, head = row[0], f"source line ({', '.join(map(str, row[:3]))})"
        if not 0 <= offset < size:
            return _error(name, f"{head}: the function has {size} bytes", "count offsets from its start")
        if offset < previous:
            return _error(name, f"{head}: it follows a row at offset {previous}", "give rows by rising offset")
        if offset & self._misaligned:
            return _error(name, f"{head}: instructions start at multiples of {self._misaligned + 1}")
        return _error(name, f"{head}: lines and columns go from 0 to {MAX_NUMBER}")


def _is_file_name(path: Any) -> bool:
    try:
        return isinstance(path, str) and bool(path) and b"\0" not in encode_name(path)
    except UnicodeError:
        return False


def _error(function: str, what: str, hint: str = "") -> UsageError:
    return UsageError(Diagnostic(f"function '{function}'", what, hint))

"""A table of integers that grows by single rows or by whole columns."""

from struct import Struct, calcsize

import numpy as np

from objsmith.columns.arrays import Ints

MOST_PENDING = 2048  # callers pack about this many values, while they are still in the processor's cache
_INT64 = "n" if calcsize("n") == 8 else "q"  # the first takes large values twice as fast
_EMPTY = np.zeros(0, np.int64)


def packed(values: list[int]) -> bytes:
    """Return values as int64; several times as fast as np.array, which first looks for their type."""
    return Struct(f"{len(values)}{_INT64}").pack(*values)


class Rows:
    """Extend `pending` by a row's values, or call `extend` with columns."""

    __slots__ = ("_chunks", "_packed", "_width", "pending")

    def __init__(self, width: int) -> None:
        self._width = width
        # The rows in order: runs of columns, then runs of packed rows, then single values.
        self._chunks: list[list[Ints]] = []
        self._packed: list[bytes] = []
        self.pending: list[int] = []

    def __bool__(self) -> bool:
        return bool(self.pending or self._packed or self._chunks)

    def pack(self) -> None:
        """Pack the pending values."""
        if self.pending:
            self._packed.append(packed(self.pending))
            self.pending.clear()

    def extend(self, *columns: Ints) -> None:
        """Add rows from columns that nobody else will change."""
        self.chunks().append(list(columns))

    def chunks(self) -> list[list[Ints]]:
        """Return the rows so far as runs of columns. Later calls return the same runs, and more."""
        self.pack()
        if self._packed:
            runs = [np.frombuffer(run, np.int64).reshape(-1, self._width).T for run in self._packed]
            columns = np.empty((self._width, sum(map(len, self._packed)) // (8 * self._width)), np.int64)
            np.concatenate(runs, axis=1, out=columns)
            self._chunks.append([columns[field] for field in range(self._width)])  # quicker than iterating
            self._packed.clear()
        return self._chunks

    def columns(self) -> list[Ints]:
        """Return all rows as columns, which are not to be changed."""
        chunks = self.chunks() if self.pending or self._packed else self._chunks
        if len(chunks) == 1:
            return chunks[0]
        if not chunks:
            return [_EMPTY] * self._width
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

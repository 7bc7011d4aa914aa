"""A table of integers that grows by single rows or by whole columns."""

from struct import pack

import numpy as np

from objsmith.columns.arrays import Ints


class Rows:
    """Extend `pending` by a row's values, or call `extend` with columns."""

    __slots__ = ("_chunks", "_width", "pending")

    def __init__(self, width: int) -> None:
        self.pending: list[int] = []
        self._width = width
        self._chunks: list[list[Ints]] = []

    def __bool__(self) -> bool:
        return bool(self.pending or self._chunks)

    def extend(self, *columns: Ints) -> None:
        """Add rows from columns that nobody else will change."""
        self._flush()
        self._chunks.append(list(columns))

    def chunks(self) -> list[list[Ints]]:
        """Return the rows so far as runs of columns. Later calls return the same runs, and more."""
        self._flush()
        return self._chunks

    def columns(self) -> list[Ints]:
        """Return all rows as columns, which are not to be changed."""
        chunks = self.chunks()
        if len(chunks) == 1:
            return chunks[0]
        if not chunks:
            return [np.zeros(0, np.int64)] * self._width
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def _flush(self) -> None:
        if values := self.pending:
            # Several times as fast as np.array, which first looks for a type that holds every item.
            packed = pack(f"{len(values)}q", *values)
            width = self._width
            flat = np.frombuffer(packed, np.int64)
            self._chunks.append([flat[column::width] for column in range(width)])
            values.clear()

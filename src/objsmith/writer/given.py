"""Columns as a caller gives them: sequences, NumPy arrays, or one value for every row."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence, Set, Sized
from itertools import islice, repeat
from typing import Any

import numpy as np

from objsmith.columns.arrays import NONE, Ints, run_starts, stable_order, where
from objsmith.writer.arguments import Refusal, check_integer, shown
from objsmith.writer.rows import MOST_PENDING, packed

Column = Any
Columns = Sequence[Column]

_INT64 = -(1 << 63), (1 << 63) - 1


class GivenTable:
    """Columns of one length whose first holds each row's function. Rows come out in order of function."""

    def __init__(self, what: str, columns: Columns, fields: tuple[str, ...], required: int, count: int) -> None:
        if not isinstance(columns, tuple | list) or not required <= len(columns) <= len(fields):
            optional = "".join(f"[, {field}]" for field in fields[required:])
            raise Refusal(f"{what} is no tuple of the columns ({', '.join(fields[:required])}{optional})")
        self._what, self._count = what, count
        self._columns = {field: one for field, one in zip(fields, columns, strict=False) if one is not None}
        for field in fields[:required]:
            if field not in self._columns:
                raise Refusal(f"the {field} column of {what} is None")
        self.length = next((len(column) for column in columns if is_column(column)), 1)
        self._order: Ints | None = None
        self.function = function = self.integers("function", copy=False)
        if self.length and (function.min() < 0 or function.max() >= count):
            row = int(((function < 0) | (function >= count)).argmax())
            raise Refusal(f"row {row} of {what} is for function {function[row]}, but there are {count} names")
        if np.count_nonzero(function[1:] < function[:-1]):
            self._order = stable_order(function)
            self.function = function[self._order]

    def has(self, field: str) -> bool:
        """Tell whether an optional column was given."""
        return field in self._columns

    def counts(self) -> Ints:
        """Return how many rows each function has."""
        return np.bincount(self.function, minlength=self._count)

    def holds_integers(self, field: str) -> bool:
        """Tell whether a column holds numbers rather than names."""
        column = self._columns[field]
        if isinstance(column, np.ndarray):
            return column.dtype.kind in "iu"
        if field == "kind" and is_column(column):  # ABI names may stand among Refs
            return False
        return isinstance(next(iter(column)) if is_column(column) else column, int | np.integer)

    def integers(self, field: str, *, copy: bool = True) -> Ints:
        """Return a column as int64; zeros if it was left out."""
        values = as_integers(self._columns.get(field, 0), f"the {field} column of {self._what}", self.length, copy)
        return values if self._order is None else values[self._order]

    def items(self, field: str) -> list[Any]:
        """Return a column as a list, which is not to be changed."""
        values = as_items(self._columns[field], f"the {field} column of {self._what}", self.length)
        return values if self._order is None else [values[row] for row in self._order.tolist()]


def is_column(value: Any) -> bool:
    """Tell a column from one value that stands for every row."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Set | Mapping)


def as_items(column: Column, what: str, length: int | None = None) -> list[Any]:
    """Return a column as a list, which is not to be changed."""
    if not is_column(column):
        if length is None:
            raise Refusal(f"{what} {shown(column)} is no sequence", "give a list or a NumPy array")
        return [column] * length
    items = column if type(column) is list else column.tolist() if isinstance(column, np.ndarray) else list(column)
    _check_length(items, what, length)
    return items


def as_integers(column: Column, what: str, length: int, copy: bool = True) -> Ints:
    """Return a column as int64. Without `copy` it may be the caller's own array."""
    if not is_column(column):
        return np.broadcast_to(np.int64(check_integer(column, what, *_INT64)), length)
    if isinstance(column, np.ndarray) and column.ndim == 1 and np.can_cast(column.dtype, np.int64, "same_kind"):
        _check_length(column, what, length)
        if column.dtype != np.uint64 or column.max(initial=0) <= _INT64[1]:
            return column.astype(np.int64, copy=copy)
    items = as_items(column, what, length)
    try:
        return collected(iter(items), length)
    except (TypeError, OverflowError, struct.error):
        return np.array([check_integer(item, f"in {what}, row {row}:", *_INT64) for row, item in enumerate(items)])


def collected(values: Iterator[int], count: int) -> Ints:
    """Return `count` integers as a column. Short runs beat `np.fromiter` when lookups miss the cache."""
    runs = (packed(list(islice(values, MOST_PENDING))) for _ in range(0, count, MOST_PENDING))
    return np.frombuffer(bytearray().join(runs), np.int64)


def once_each(number_of_key: Mapping[Any, int], keys: list[Any]) -> Ints:
    """Return each key's number. Keys that the mapping lacks are asked for in order of first appearance.

    References name the same strings again and again. Looking each object up once, by rising address,
    avoids most of the cache misses.
    """
    objects = np.fromiter(keys, object, len(keys))
    addresses = np.frombuffer(objects.tobytes(), np.intp)  # what `id` gives, ten times as fast
    order = stable_order(addresses >> 4 & 0x7FFFFFFF)  # objects that agree in these bits only cost a repeat
    starts = where(run_starts(addresses.take(order)))
    first = order.take(starts)
    numbers = looked_up(number_of_key, objects.take(first).tolist())
    for item in sorted(where(numbers == NONE).tolist(), key=first.item):
        numbers[item] = number_of_key[keys[first[item]]]
    result = np.empty(len(keys), np.int64)
    result[order] = numbers.repeat(np.diff(starts, append=len(keys)))
    return result


def looked_up(number_of_key: Mapping[Any, int], keys: list[Any]) -> Ints:
    """Return each key's number, or NONE."""
    try:
        return collected(map(number_of_key.get, keys, repeat(NONE)), len(keys))
    except TypeError:
        return looked_up(number_of_key, [key if isinstance(key, str | int) else None for key in keys])


def _check_length(column: Sized, what: str, length: int | None) -> None:
    if length is not None and len(column) != length:
        raise Refusal(f"{what} has {len(column)} rows, not {length}", "give columns of one length")

"""Remember what was worked out from a small table, for the next table that is alike.

A NumPy call has a fixed cost, so checking a table of ten rows takes nearly as long as checking one of a thousand.
But small tables repeat: the objects of one compiler differ in their sizes and names, and seldom in anything else.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.frozen import Frozen

_Facts = TypeVar("_Facts", bound=Hashable)
_Source = TypeVar("_Source", bound=Frozen)
_Context = TypeVar("_Context")
_Record = TypeVar("_Record", bound=Frozen)
_Compute = Callable[[Column, _Facts, _Context], _Record]

Numbers = tuple[int, ...]  # a column among the facts; unlike an array, it can be part of a dictionary's key

_MOST_ROWS = 128
_MOST_RESULTS = 1024  # of one function


def remembered(
    record: np.dtype[Any], *, ignoring: tuple[str, ...] = ()
) -> Callable[[_Compute[_Facts, _Context, _Record]], _Compute[_Facts, _Context, _Record]]:
    """Decorate `compute(records, facts, context)`, which reads none of the fields in `ignoring`.

    Those fields are zeroed in a table that is remembered, so the result cannot depend on them. `context` may serve
    only to word an error, and errors are not remembered.
    """
    ones = np.frombuffer(bytearray(b"\xff" * record.itemsize * _MOST_ROWS), record)
    for field in ignoring:
        ones[field] = 0
    mask = int.from_bytes(ones.tobytes(), "little")  # for so few bytes, one long integer is quicker than an array

    def decorate(compute: _Compute[_Facts, _Context, _Record]) -> _Compute[_Facts, _Context, _Record]:
        results: dict[tuple[int, int, _Facts], _Record] = {}

        def recall(records: Column, facts: _Facts, context: _Context) -> _Record:
            if len(records) > _MOST_ROWS or records.dtype is not record:
                return compute(records, facts, context)
            key = int.from_bytes(records.tobytes(), "little") & mask, len(records), facts
            if (result := results.get(key)) is None:
                if len(results) >= _MOST_RESULTS:
                    results.clear()
                kept = np.frombuffer(key[0].to_bytes(records.nbytes, "little"), record)
                result = results[key] = _read_only(compute(kept, facts, context))
            return result

        return recall

    return decorate


def kept_with_source(compute: Callable[[_Source, _Context], _Record]) -> Callable[[_Source, _Context], _Record]:
    """Decorate `compute(source, context)`, to keep its result with the record `source`. `context` is as above."""
    name = f"{compute.__module__}.{compute.__name__}"

    def recall(source: _Source, context: _Context) -> _Record:
        result: _Record | None = source.__dict__.get(name)
        if result is None:
            result = source.__dict__[name] = _read_only(compute(source, context))
        return result

    return recall


def _read_only(result: _Record) -> _Record:
    for value in vars(result).values():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
    return result

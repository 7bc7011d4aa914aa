"""Running passes: each time, or only when what a pass read last time has changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import is_
from time import perf_counter
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from objsmith.frozen import Frozen, Table, fields_of
from objsmith.linking.threads import run_all, thread_count

_LARGE_INPUT = 8 << 20
# Once glibc has freed a block of this size, it reuses memory for smaller ones rather than mapping each afresh.
_HEAP_BLOCK = 30 << 20
_FEW_ITEMS, _COMPARED_AT_ONCE = 1 << 10, 1 << 16

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Runner:
    """Runs the passes of a link. `run` is for those whose result is not worth keeping."""

    remembers = False

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by pass, for `--stats`
        self.threads = 1

    @contextmanager
    def linking(self) -> Iterator[None]:
        """Run one link in this block."""
        self.seconds, self.threads = defaultdict(float), 1
        yield

    def prepare_for(self, batch_bytes: list[int], max_threads: int | None) -> None:
        """Use a larger heap if the link is large, and threads if they can share its batches."""
        if sum(batch_bytes) >= _LARGE_INPUT:
            np.empty(_HEAP_BLOCK, np.uint8)
            # A thread has a heap of its own. If it took the one large batch, later passes could not reuse that memory.
            if sum(batch_bytes) - max(batch_bytes) >= _LARGE_INPUT // 2:
                self.threads = min(thread_count(), max_threads or thread_count())

    def run(self, step: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Run a pass."""
        start = perf_counter()
        result = step(*arguments)
        self.seconds[step.__name__] += perf_counter() - start
        return result

    def run_each(self, step: Callable[[*_Arguments], _Result], jobs: Iterable[tuple[*_Arguments]]) -> list[_Result]:
        """Run a pass for each batch, given its arguments."""
        start = perf_counter()
        results = run_all(step, list(jobs), self.threads)
        self.seconds[step.__name__] += perf_counter() - start
        return results

    def cached(self, step: Callable[[*_Arguments], _Result], *arguments: *_Arguments, key: object = None) -> _Result:
        """Run a pass that depends on its arguments alone. `key` tells its several uses in one link apart."""
        return self.run(step, *arguments)

    def cached_each(
        self, step: Callable[[*_Arguments], _Result], keys: Iterable[object], jobs: Iterable[tuple[*_Arguments]]
    ) -> list[_Result]:
        """As `cached`, for each batch."""
        return self.run_each(step, jobs)

    def lasting(self, make: Callable[[], _Result]) -> _Result:
        """Return an object that a `Memo` keeps from one link to the next."""
        return make()


class Memo(Runner):
    """A runner that keeps results from one link to the next.

    A pass gets its tables behind views that note which fields it reads, and runs again only when one of
    those differs. Fields of a new result that equal the old one's are replaced by the old objects, so
    later passes see at a glance that they are unchanged.
    """

    remembers = True

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[object, tuple[Any, Any]] = {}
        self._used: set[object] = set()
        self._used_by_last_success: set[object] = set()
        self._lasting: dict[object, Any] = {}

    def lasting(self, make: Callable[[], _Result]) -> _Result:
        """Return what `make` made the first time."""
        if make not in self._lasting:
            self._lasting[make] = make()
        result: _Result = self._lasting[make]
        return result

    @contextmanager
    def linking(self) -> Iterator[None]:
        """Run one link in this block; afterwards, forget what neither it nor the last good link used."""
        self._used = set()
        try:
            with super().linking():
                yield
            self._used_by_last_success = self._used
        finally:
            for slot in self._entries.keys() - self._used - self._used_by_last_success:
                del self._entries[slot]

    def cached(self, step: Callable[[*_Arguments], _Result], *arguments: *_Arguments, key: object = None) -> _Result:
        """Return the pass's last result if it still holds, and run it otherwise."""
        return self.cached_each(step, [key], [arguments])[0]

    def cached_each(
        self, step: Callable[[*_Arguments], _Result], keys: Iterable[object], jobs: Iterable[tuple[*_Arguments]]
    ) -> list[_Result]:
        """As `cached`, for each batch."""
        start, stale = perf_counter(), []
        results: list[Any] = []
        for key, job in zip(keys, jobs, strict=True):
            self._used.add(slot := (step, key))
            reads, result = self._entries.get(slot, (None, None))
            if reads is None or not _still_holds(reads, list(job)):
                stale.append((len(results), slot, *_watch(list(job))))
            results.append(result)
        fresh = run_all(step, [views for _, _, views, _ in stale], self.threads)
        for (number, slot, _, reads), result in zip(stale, fresh, strict=True):
            results[number] = _shared(result, results[number])
            _make_read_only(results[number])
            self._entries[slot] = reads, results[number]
        self.seconds[step.__name__] += perf_counter() - start
        return results


class _Reads:
    """The fields of one table that a pass read."""

    def __init__(self, table: Frozen) -> None:
        self.table = table
        self.fields: dict[str, Any] = {}


class _WatchedField:
    """Notes the first read of a field; the view's own dictionary serves later ones."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, view: Any, owner: type) -> Any:
        if view is None:
            return self
        reads = view.__dict__["_reads"]
        view.__dict__[self.name], reads.fields[self.name] = _watch(getattr(reads.table, self.name))
        return view.__dict__[self.name]


@cache
def _view_class(table: type[Frozen]) -> type:
    fields = {name: _WatchedField(name) for name in table.field_names}
    return type(table.__name__, (table,), {**fields, "_is_view": True})


def _watch(value: Any) -> tuple[Any, Any]:
    """Return what to hand to a pass in place of `value`, and the record of what it depends on."""
    if isinstance(value, Table):
        kind: Any = type(value)
        view: Any = object.__new__(_view_class(kind))
        reads = view.__dict__["_reads"] = _Reads(value)
        return view, reads
    if type(value) is list:
        pairs = [_watch(item) for item in value]
        return [view for view, _ in pairs], [reads for _, reads in pairs]
    return value, value


def _still_holds(reads: Any, value: Any) -> bool:
    if reads is value:
        return True
    if type(reads) is _Reads:
        if reads.table is not value:
            if type(value) is not type(reads.table):
                return False
            for name, old in reads.fields.items():
                if (new := getattr(value, name)) is not old and not _still_holds(old, new):
                    return False
            reads.table = value
        return True
    if type(reads) is list:
        return type(value) is list and len(reads) == len(value) and all(map(_still_holds, reads, value))
    return _shared(value, reads) is reads


def _shared(new: Any, old: Any) -> Any:
    """Return a value equal to `new` that shares all it can with `old`; `old` itself if they are equal."""
    if new is old:
        return old
    if type(new) is not type(old):
        assert not hasattr(new, "_is_view"), "a pass must not return a table that it was given"
        return new
    if isinstance(new, np.ndarray):
        return old if _equal_arrays(new, old) else new
    if isinstance(new, Frozen):
        fields = fields_of(old)
        settled = _shared(fields_of(new), fields)
        return old if settled is fields else type(new)(*settled)
    if type(new) in (tuple, list):
        if len(new) != len(old):
            return new
        items = list(map(_shared, new, old))
        return old if all(map(is_, items, old)) else type(new)(items)
    # Dictionaries are ordered, and their order may reach the output.
    return old if new == old and (not isinstance(new, dict) or list(new) == list(old)) else new


def _make_read_only(value: Any) -> None:
    """A pass that changed a remembered array would spoil the next link; this makes it fail at once instead."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, (Frozen, tuple, list)):
        for item in fields_of(value) if isinstance(value, Frozen) else value:
            if not isinstance(item, (int, bytes, str)):
                _make_read_only(item)


def _equal_arrays(left: np.ndarray[Any, Any], right: np.ndarray[Any, Any]) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    if left.size <= _FEW_ITEMS and left.dtype != object:
        return left.tobytes() == right.tobytes()
    # Piece by piece, since an edit is usually in the objects that come first.
    pieces = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, len(left), _COMPARED_AT_ONCE))
    return not any(np.count_nonzero(left[piece] != right[piece]) for piece in pieces)

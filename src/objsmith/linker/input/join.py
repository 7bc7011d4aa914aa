"""Join the tables of all batches into one table each for the whole link."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.linker.input.sources import Source
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.tables import Batch, Objects, Span, Table

_Table = TypeVar("_Table", bound=Table)
_Bases = tuple[int, ...]


def batch_key(sources: Sequence[Source]) -> object:
    """Name a batch from one link to the next."""
    return (sources[0].name, sources[0].share) if sources else None


def join(runner: Runner, batches: list[Batch]) -> tuple[Objects, list[Span], list[Batch]]:
    """Return the whole link's tables, each batch's place in them, and the batches."""
    parts = [batch.objects for batch in batches]
    file = _bases([len(part.files.name) for part in parts])
    section = _bases([len(part.sections.file) for part in parts])
    symbol = _bases([len(part.symbols.file) for part in parts])
    spans = [Span(*(slice(*bases[n : n + 2]) for bases in (file, section, symbol))) for n in range(len(parts))]
    if len(parts) == 1:
        return parts[0], spans, batches
    pool = _bases([len(part.pool) for part in parts])
    group = _bases([len(part.groups.file) for part in parts])
    key = _bases([len(part.keys.symbol) for part in parts])

    # For each table, the columns that hold row numbers, and what each batch adds to those.
    bases_of_table: dict[str, dict[str, _Bases]] = {
        "files": {"source": _bases([batch.source_count for batch in batches])},
        "sections": {"file": file, "name": pool, "group": group, "link": section},
        "symbols": {"file": file, "name": pool, "section": section},
        "groups": {"file": file, "symbol": symbol, "key": key},
        "keys": {"symbol": symbol, "start": pool},
        "versioned": {"symbol": symbol},
    }
    # The pool comes first: it takes one thread as long as all the rest take another.
    jobs: dict[tuple[str, str], tuple[tuple[Column, ...], _Bases | None]] = {
        ("pool", ""): (tuple([part.pool for part in parts]), None)
    }
    for table, bases in bases_of_table.items():
        pieces = [getattr(part, table) for part in parts]
        for name in pieces[0].field_names:
            if name != "stem":
                jobs[table, name] = tuple([getattr(piece, name) for piece in pieces]), bases.get(name)
    columns = dict(zip(jobs, runner.cached_each(join_column, jobs, jobs.values()), strict=True))
    columns["sections", "stem"], stems = runner.cached(join_stems, parts)

    def joined(table: str) -> Any:
        kind = type(getattr(parts[0], table))
        return kind(*[columns[table, name] for name in kind.field_names])

    objects = Objects(**{table: joined(table) for table in bases_of_table}, pool=columns["pool", ""], stems=stems)
    if not runner.remembers:
        batches = [
            _sharing(*pair, objects, slice(*pool[n : n + 2])) for n, pair in enumerate(zip(batches, spans, strict=True))
        ]
    return objects, spans, batches


def _sharing(batch: Batch, span: Span, whole: Objects, pool: slice) -> Batch:
    """Return a batch that uses the joined columns where they equal its own, so that its copies are freed."""
    own = batch.objects

    def shared(table: _Table, joined: _Table, rows: slice, *names: str) -> _Table:
        return table.replace(**{name: getattr(joined, name)[rows] for name in names})

    objects = own.replace(
        sections=shared(own.sections, whole.sections, span.sections, "type", "flags", "size", "align", "entsize"),
        symbols=shared(own.symbols, whole.symbols, span.symbols, "name_length", "value", "size"),
        keys=shared(own.keys, whole.keys, slice(0), *own.keys.field_names),  # only the joined ones are read
        pool=whole.pool[pool],
    )
    return batch.replace(objects=objects)


def join_column(pieces: tuple[Column, ...], bases: _Bases | None) -> Column:
    """Concatenate, adding each piece's base to the row numbers in it. Negative codes stay."""
    column = np.concatenate(pieces)
    start = 0
    for piece, base in zip(pieces, bases or (), strict=False):
        if base:
            column[start : start + len(piece)] += (piece >= 0) * column.dtype.type(base)
        start += len(piece)
    return column


def join_stems(parts: list[Objects]) -> tuple[Column, tuple[bytes, ...]]:
    """Number the stems of all batches alike."""
    number_of_stem = {stem: number for number, stem in enumerate(KNOWN_STEMS)}
    pieces = []
    for part in parts:
        numbers = [number_of_stem.setdefault(stem, len(number_of_stem)) for stem in part.stems]
        pieces.append(np.array(numbers, np.int32).take(part.sections.stem))
    return np.concatenate(pieces), tuple(number_of_stem)


def _bases(counts: list[int]) -> _Bases:
    return tuple(accumulate(counts, initial=0))

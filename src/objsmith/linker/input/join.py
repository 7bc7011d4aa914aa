"""Join the tables of all batches into one table each for the whole link."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.frozen import Table, fields_of, replace
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model import tables
from objsmith.linker.model.tables import Batch, Files, Objects, Span
from objsmith.linking.disk.input_files import Source
from objsmith.linking.memo import Runner
from objsmith.linking.size_classes import least_batch_steps

_Table = TypeVar("_Table", bound=Table)
_Bases = tuple[int, ...]


def batch_keys(batches: Sequence[Sequence[Source]]) -> list[object]:
    """Name each batch from one link to the next. A count tells apart those that start with files of one name."""
    seen: dict[object, int] = {}
    keys: list[object] = []
    for sources in batches:
        first = (sources[0].name, sources[0].share) if sources else None
        seen[first] = seen.get(first, 0) + 1
        keys.append((first, seen[first]))
    return keys


def batch_steps(files: Files, spans: list[Span]) -> tuple[int, ...]:
    """Return each batch's smallest step between size classes, for an incremental link."""
    return least_batch_steps(["" in files.archive[span.files] for span in spans], spans[-1].symbols.stop)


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
    # A column's declared type says what it points into, and so what each batch must add to it.
    bases_of_type: dict[object, _Bases] = {
        tables.SourceRows: _bases([batch.source_count for batch in batches]),
        tables.FileRows: file,
        tables.SectionRows: section,
        tables.SymbolRows: symbol,
        tables.GroupRows: _bases([len(part.groups.file) for part in parts]),
        tables.KeyRows: _bases([len(part.keys.hash) for part in parts]),
        tables.PoolOffsets: pool,
    }
    pieces_of_table = list(zip(*(part.tables for part in parts), strict=True))
    # The pool comes first: it takes one thread as long as all the rest take another.
    jobs: list[tuple[tuple[Column, ...], _Bases | None]] = [(tuple(part.pool for part in parts), None)]
    for pieces in pieces_of_table:
        columns = zip(*map(fields_of, pieces), strict=True)
        jobs += zip(columns, map(bases_of_type.get, _column_types(pieces[0])), strict=True)
    joined = iter(runner.cached_each(join_column, range(len(jobs)), jobs))
    whole_pool = next(joined)
    whole: list[Any] = [type(first)(*[next(joined) for _ in first.field_names]) for first, *_ in pieces_of_table]
    stem, stems = runner.cached(join_stems, parts)
    objects = Objects(*whole, pool=whole_pool, stems=stems)  # type: ignore[misc]
    objects = replace(objects, sections=replace(objects.sections, stem=stem))
    if runner.remembers:
        return objects, spans, batches

    def shared(own: _Table, table: _Table, rows: slice) -> _Table:
        columns = zip(fields_of(own), fields_of(table), _column_types(own), strict=True)
        is_own = {*bases_of_type, tables.StemRows}
        return type(own)(*[mine if kind in is_own else column[rows] for mine, column, kind in columns])

    # Free a batch's copy of each column that the joined table holds unchanged. Only the joined keys are read.
    for number, (part, span) in enumerate(zip(parts, spans, strict=True)):
        part = replace(
            part,
            sections=shared(part.sections, objects.sections, span.sections),
            symbols=shared(part.symbols, objects.symbols, span.symbols),
            keys=tables.Keys(*[column[:0] for column in fields_of(objects.keys)]),
            pool=objects.pool[pool[number] : pool[number + 1]],
        )
        batches[number] = replace(batches[number], objects=part)
    return objects, spans, batches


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


def _column_types(table: Table) -> list[object]:
    return list(type(table).__annotations__.values())


def _bases(counts: list[int]) -> _Bases:
    return tuple(accumulate(counts, initial=0))

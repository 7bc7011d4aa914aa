"""Deduplicate the strings and constants of SHF_MERGE sections."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, lookup, mask_of, range_finder, where
from objsmith.columns.buffers import copy_ranges
from objsmith.columns.strings import PADDING, Hashes, Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, Table, cached_property, replace
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.model.layout import Chunk, Replaced
from objsmith.linker.model.layout_rules import LayoutRules
from objsmith.linker.model.tables import Batch, Inflated, Objects, Span
from objsmith.linking.size_classes import size_class

_MAX_ALIGN = 256  # each piece is padded to the alignment, so a large one would cost more than merging saves
_DISQUALIFYING = elf.SHF_WRITE | elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_LINK_ORDER


class Family(Frozen):
    """A batch's share of the sections that merge with each other."""

    chunk: Chunk  # that they go into, still empty
    sections: slice  # of `Pieces.section`
    pieces: slice


class Pieces(Table):
    """A batch's mergeable sections, by family, cut into strings or constants."""

    section: Ints  # the sections, in the order in which `pieces` covers them
    section_bounds: Ints  # in step: where each lies in `pieces.data`
    pieces: Strings
    hashes: Hashes
    families: tuple[Family, ...]
    offset: Ints | None = None  # by piece, once they are merged: its offset in its chunk

    @cached_property
    def piece_at(self) -> Callable[[Ints], Ints]:
        """From positions in `pieces.data` to the pieces that hold them."""
        return range_finder(self.pieces.start, len(self.pieces.data))


def cut_pieces(batch: Batch, inflated: Inflated, is_live: Mask, rules: LayoutRules, group: int) -> Pieces:
    """Cut up the live sections that can be merged safely. Only batches of one `group` will share their pieces."""
    objects, sections = batch.objects, batch.objects.sections
    rows = where(is_live & (sections.flags & (elf.SHF_MERGE | _DISQUALIFYING) == elf.SHF_MERGE))
    rows = rows[(sections.type[rows] == elf.SHT_PROGBITS) & (sections.reloc_count[rows] == 0)]
    members: dict[tuple[bytes, int, int, int], list[int]] = {}
    columns = (sections.stem, sections.flags, sections.entsize, sections.align, sections.size)
    data = batch.buffer.data.data
    ends = (batch.position[rows] + batch.stored_size[rows]).tolist()
    facts = zip(rows.tolist(), ends, *(column[rows].tolist() for column in columns), strict=True)
    for row, end, stem, flags, entsize, align, size in facts:
        if not 0 < entsize <= size or size % entsize or align > _MAX_ALIGN:
            continue
        if flags & elf.SHF_STRINGS and any(inflated[row][-entsize:] if row in inflated else data[end - entsize : end]):
            continue  # the last string has no terminator
        if not flags & elf.SHF_STRINGS and entsize % align:
            continue  # the entries are read together, as a vector
        flags &= ~(elf.SHF_GROUP | elf.SHF_COMPRESSED | elf.SHF_GNU_RETAIN)
        members.setdefault((rules.output_of(objects.stems[stem])[0], flags, entsize, align), []).append(row)

    section = np.array([row for family in members.values() for row in family], np.int64)
    bounds = bounds_of(sections.size[section])
    contents = np.zeros(bounds[-1] + PADDING, np.uint8)
    copy_sections(contents, bounds[:-1], batch, inflated, section)
    families, edges, first, first_piece = [], [bounds[:1]], 0, 0
    for (name, flags, entsize, align), own in members.items():
        start, end = bounds[first], bounds[last := first + len(own)]
        edges.append(start + _piece_ends(contents[start:end], entsize, bool(flags & elf.SHF_STRINGS)))
        key = f"merged {decode_name(name)} flags={flags:#x} size={entsize} align={align} group={group}"
        chunk = Chunk(key, name, elf.SHT_PROGBITS, flags, align, 0, entsize)
        families.append(Family(chunk, slice(first, last), slice(first_piece, first_piece + len(edges[-1]))))
        first, first_piece = last, families[-1].pieces.stop
    joined = np.concatenate(edges)
    pieces = Strings(contents, joined[:-1], joined[1:] - joined[:-1])
    return Pieces(section, bounds, pieces, hash_strings(pieces), tuple(families))


def merge(batches: list[Pieces], least_step: int) -> tuple[list[Chunk], list[Ints]]:
    """Keep the first of each family's equal pieces. Return the chunks, and each batch's `Pieces.offset`.

    With a `least_step`, leave room in the chunks as an incremental link does.
    """
    piece_offsets = [np.zeros(len(batch.hashes), np.int64) for batch in batches]
    shares: dict[str, tuple[Chunk, list[tuple[Strings, Hashes, Ints]]]] = {}
    for batch, offsets in zip(batches, piece_offsets, strict=True):
        for family in batch.families:
            share = _slice(batch.pieces, family.pieces), batch.hashes[family.pieces], offsets[family.pieces]
            shares.setdefault(family.chunk.key, (family.chunk, []))[1].append(share)
    chunks = []
    for chunk, own in shares.values():
        parts, hashes, results = zip(*own, strict=True)
        distinct_of_piece, first = intern(strings := Strings.concatenate(parts), np.concatenate(hashes))
        sizes = strings.length[first]
        bounds = bounds_of(sizes + (chunk.align - 1) & -chunk.align)
        size = int(bounds[-1])
        if least_step and chunk.section != b".comment":
            size += (size_class(size, least_step) - size) // chunk.entsize * chunk.entsize
        contents = np.zeros(size, np.uint8)
        copy_ranges(contents, bounds[:-1], strings.data, strings.start[first], sizes)
        for result, done in zip(results, accumulate(map(len, results)), strict=True):
            result[:] = bounds.take(distinct_of_piece[done - len(result) : done])
        chunks.append(replace(chunk, size=size, contents=contents))
    return chunks, piece_offsets


def merged_sections(spans: list[Span], batches: list[Pieces]) -> tuple[Replaced, Mask]:
    """Return the input sections that went into each chunk, and a flag for each section that went into any."""
    replaced, is_merged = [], np.zeros(spans[-1].sections.stop, np.bool_)
    for span, pieces in zip(spans, batches, strict=True):
        is_merged[rows := span.sections.start + pieces.section] = True
        replaced += [(rows[family.sections], family.chunk.key) for family in pieces.families]
    return replaced, is_merged


def translate(objects: Objects, pieces: Pieces, section: Ints, offset: Ints) -> Ints:
    """Turn offsets in a batch's merged sections into offsets in their chunks."""
    assert pieces.offset is not None
    position_of_section = np.full(len(objects.sections.file), NONE)
    position_of_section[pieces.section] = np.arange(len(pieces.section))
    position = position_of_section.take(section)
    start, end = pieces.section_bounds.take(position), pieces.section_bounds.take(position + 1)
    for row in where(offset.view(np.uint64) > (end - start).view(np.uint64))[:1].tolist():
        what = f"a reference to offset {offset[row]:#x} lies outside this mergeable section"
        hint = "refer to the string or constant by a local symbol, not by the section's symbol"
        raise LinkError(Diagnostic(objects.place(section[row]), what, hint, code="outside-merged-section"))
    start += offset
    piece = pieces.piece_at(np.minimum(start, end - 1))
    return pieces.offset.take(piece) + (start - pieces.pieces.start.take(piece))


def move_symbols(objects: Objects, pieces: Pieces) -> tuple[Ints, Ints]:
    """Return a batch's named symbols in merged sections, and their offsets in the chunks."""
    symbols, is_merged = objects.symbols, mask_of(pieces.section, len(objects.sections.file))
    rows = where(lookup(is_merged, symbols.section, False) & (symbols.type != elf.STT_SECTION))
    return rows, translate(objects, pieces, symbols.section[rows], symbols.value[rows]) if len(rows) else rows


def _piece_ends(contents: Bytes, entsize: int, are_strings: bool) -> Ints:
    if not are_strings:
        return np.arange(entsize, len(contents) + 1, entsize)
    is_terminator = contents == 0 if entsize == 1 else np.asarray(~contents.reshape(-1, entsize).any(axis=1))
    return (where(is_terminator) + 1) * entsize


def _slice(pieces: Strings, rows: slice) -> Strings:
    """Return neighbouring pieces with only their part of the buffer."""
    start, length = pieces.start[rows], pieces.length[rows]
    return Strings(pieces.data[start[0] : start[-1] + length[-1] + PADDING], start - start[0], length)

"""Deduplicate the strings and constants of SHF_MERGE sections."""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, Mask, bounds_of, group_rows, range_finder, where
from objsmith.columns.buffers import copy_ranges
from objsmith.columns.strings import PADDING, Hashes, Strings, hash_strings, intern
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table, cached_property, replace
from objsmith.linker.input.contents import copy_sections
from objsmith.linker.model.chunks import Chunk
from objsmith.linker.model.describe import place
from objsmith.linker.model.layout import Replaced
from objsmith.linker.model.layout_rules import LayoutRules
from objsmith.linker.model.tables import Batch, Inflated, Objects, Span
from objsmith.linking.size_classes import size_class

_MAX_ALIGN = 256  # each piece is padded to the alignment, so a large one would cost more than merging saves
_DISQUALIFYING = elf.SHF_WRITE | elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_LINK_ORDER

_Family = tuple[bytes, int, int, int]  # sections that merge: output name, flags, entry size, alignment


class Pieces(Table):
    """A batch's mergeable sections, by family, cut into strings or constants."""

    section: Ints  # the sections, in the order in which `pieces` covers them
    section_bounds: Ints  # in step: where each lies in `pieces.data`
    pieces: Strings
    hashes: Hashes
    families: tuple[_Family, ...]
    family_sections: tuple[int, ...]  # bounds in `section`
    family_pieces: tuple[int, ...]  # bounds in `pieces`

    @cached_property
    def piece_at(self) -> Callable[[Ints], Ints]:
        """From positions in `pieces.data` to the pieces that hold them."""
        return range_finder(self.pieces.start, len(self.pieces.data))


class Merged(Table):
    """The merged contents, and where each piece went."""

    chunks: tuple[Chunk, ...]
    chunk_of_section: tuple[Ints, ...]  # by batch, in step with `Pieces.section`
    piece_offsets: tuple[Ints, ...]  # by batch and piece: the offset in its chunk


def cut_pieces(batch: Batch, inflated: Inflated, is_live: Mask, rules: LayoutRules) -> Pieces:
    """Cut up the live sections that can be merged safely; all others are copied whole."""
    objects = batch.objects
    sections = objects.sections
    rows = where(is_live & (sections.flags & (elf.SHF_MERGE | _DISQUALIFYING) == elf.SHF_MERGE))
    rows = rows[(sections.type[rows] == elf.SHT_PROGBITS) & (sections.reloc_count[rows] == 0)]
    members: dict[_Family, list[int]] = {}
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
    family_sections, family_pieces, piece_ends = [0], [0], [bounds[:1]]
    for (_, flags, entsize, _), family in members.items():
        family_sections.append(family_sections[-1] + len(family))
        start, end = bounds[family_sections[-2:]].tolist()
        piece_ends.append(start + _piece_ends(contents[start:end], entsize, bool(flags & elf.SHF_STRINGS)))
        family_pieces.append(family_pieces[-1] + len(piece_ends[-1]))
    edges = np.concatenate(piece_ends)
    pieces = Strings(contents, edges[:-1], edges[1:] - edges[:-1])
    return Pieces(
        section, bounds, pieces, hash_strings(pieces), tuple(members), tuple(family_sections), tuple(family_pieces)
    )


def merge(batches: list[Pieces]) -> Merged:
    """Keep the first of each family's equal pieces."""
    shares: dict[_Family, list[tuple[int, slice, slice]]] = {}
    for number, batch in enumerate(batches):
        for n, family in enumerate(batch.families):
            share = number, slice(*batch.family_sections[n : n + 2]), slice(*batch.family_pieces[n : n + 2])
            shares.setdefault(family, []).append(share)
    chunk_of_section = tuple(np.zeros(len(batch.section), np.int64) for batch in batches)
    piece_offsets = tuple(np.zeros(len(batch.hashes), np.int64) for batch in batches)
    chunks: list[Chunk] = []
    for (name, flags, entsize, align), family_shares in shares.items():
        strings = Strings.concatenate([_slice(batches[number].pieces, rows) for number, _, rows in family_shares])
        hashes = np.concatenate([batches[number].hashes[rows] for number, _, rows in family_shares])
        distinct_of_piece, first = intern(strings, hashes)
        sizes = strings.length[first]
        bounds = bounds_of(sizes + (align - 1) & -align)
        contents = np.zeros(bounds[-1], np.uint8)
        copy_ranges(contents, bounds[:-1], strings.data, strings.start[first], sizes)
        offsets, done = bounds[distinct_of_piece], 0
        for number, sections, rows in family_shares:
            chunk_of_section[number][sections] = len(chunks)
            piece_offsets[number][rows] = offsets[done : done + rows.stop - rows.start]
            done += rows.stop - rows.start
        key = f"merged {len(chunks)}"
        chunks.append(Chunk(key, name, elf.SHT_PROGBITS, flags, align, len(contents), entsize, contents=contents))
    return Merged(tuple(chunks), chunk_of_section, piece_offsets)


def merge_alone(pieces: Pieces, least_step: int) -> Merged:
    """Merge within one batch, and leave room. In an incremental link, an edit then moves no other batch's strings."""
    merged, chunks = merge([pieces]), []
    for chunk in merged.chunks:
        assert isinstance(chunk.contents, np.ndarray)
        room = 0 if chunk.section == b".comment" else size_class(chunk.size, least_step) - chunk.size
        zeros = np.zeros(room - room % chunk.entsize, np.uint8)
        chunks.append(replace(chunk, size=chunk.size + len(zeros), contents=np.append(chunk.contents, zeros)))
    return replace(merged, chunks=tuple(chunks))


def join_merged(batches: list[Merged]) -> Merged:
    """Number the chunks of batches that were merged alone."""
    chunks: list[Chunk] = []
    chunk_of_section = []
    for batch in batches:
        chunk_of_section.append(batch.chunk_of_section[0] + len(chunks))
        chunks += [replace(chunk, key=f"merged {number}") for number, chunk in enumerate(batch.chunks, len(chunks))]
    return Merged(tuple(chunks), tuple(chunk_of_section), tuple(batch.piece_offsets[0] for batch in batches))


def merged_sections(spans: list[Span], batches: list[Pieces], merged: Merged) -> tuple[Replaced, Mask]:
    """Return the input sections that went into each chunk, and a flag for each section that went into any."""
    is_merged = np.zeros(spans[-1].sections.stop, np.bool_)
    for span, pieces in zip(spans, batches, strict=True):
        is_merged[span.sections][pieces.section] = True
    return [
        (span.sections.start + pieces.section[items], merged.chunks[number].key)
        for span, pieces, chunk_of_section in zip(spans, batches, merged.chunk_of_section, strict=True)
        for number, items in (group_rows(chunk_of_section) if len(chunk_of_section) else ())
    ], is_merged


def translate(objects: Objects, pieces: Pieces, piece_offsets: Ints, section: Ints, offset: Ints) -> Ints:
    """Turn offsets in a batch's merged sections into offsets in their chunks."""
    position_of_section = np.full(len(objects.sections.file), NONE)
    position_of_section[pieces.section] = np.arange(len(pieces.section))
    position = position_of_section.take(section)
    start, end = pieces.section_bounds.take(position), pieces.section_bounds.take(position + 1)
    for row in where(offset.view(np.uint64) > (end - start).view(np.uint64))[:1].tolist():
        what = f"a reference to offset {offset[row]:#x} lies outside this mergeable section"
        hint = "refer to the string or constant by a local symbol, not by the section's symbol"
        raise LinkError(Diagnostic(place(objects, section[row]), what, hint))
    start += offset
    piece = pieces.piece_at(np.minimum(start, end - 1))
    return piece_offsets.take(piece) + (start - pieces.pieces.start.take(piece))


def move_symbols(batch: Batch, pieces: Pieces, piece_offsets: Ints) -> tuple[Ints, Ints]:
    """Return a batch's named symbols in merged sections, and their offsets in the chunks."""
    objects, symbols = batch.objects, batch.objects.symbols
    is_merged = np.zeros(len(objects.sections.file) + 1, np.bool_)
    is_merged[pieces.section] = True
    rows = where(is_merged[np.maximum(symbols.section, NONE)] & (symbols.type != elf.STT_SECTION))
    if not len(rows):
        return rows, rows
    return rows, translate(objects, pieces, piece_offsets, symbols.section[rows], symbols.value[rows])


def _piece_ends(contents: Bytes, entsize: int, are_strings: bool) -> Ints:
    if not are_strings:
        return np.arange(entsize, len(contents) + 1, entsize)
    is_terminator = contents == 0 if entsize == 1 else np.asarray(~contents.reshape(-1, entsize).any(axis=1))
    return (where(is_terminator) + 1) * entsize


def _slice(pieces: Strings, rows: slice) -> Strings:
    """Return neighbouring pieces with only their part of the buffer."""
    start, length = pieces.start[rows], pieces.length[rows]
    return Strings(pieces.data[start[0] : start[-1] + length[-1] + PADDING], start - start[0], length)

"""Split `.eh_frame` sections into their records, and choose those of live functions.

An FDE tells how to unwind one function. It points back to a CIE, which holds what many FDEs have in common, such
as the personality routine that handles C++ exceptions. A function's own table of handlers is its LSDA.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from objsmith.columns.arrays import (
    NONE,
    Bytes,
    Column,
    Ints,
    Mask,
    distinct,
    first_of_group,
    is_among,
    lookup,
    mask_of,
    stable_order,
    where,
)
from objsmith.columns.buffers import at_every_byte, join_ranges
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import Table, fields_of, replace
from objsmith.linker.input.contents import read_relocations
from objsmith.linker.input.stems import EH_FRAME
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Objects, Relocations

CIE_POINTER, FUNCTION_POINTER = 4, 8  # where these fields are in an FDE


class Frames(Table):
    """One row a CIE or FDE of a batch."""

    data: Bytes
    start: Ints  # in `data`
    size: Ints
    section: Ints  # the input section that it comes from
    cie: Ints  # an FDE's CIE; NONE for a CIE
    # An FDE describes code in its own file, even if the symbol that it names is overridden from elsewhere.
    function: Ints  # the section of that code; NONE for a CIE, and for an FDE that describes nothing
    function_offset: Ints
    pointer_kind: Column  # how the FDE points at it
    labels: Ints  # the symbols that lie in these sections, which are rare
    label_bases: Ints  # in step: where each one's section starts in `data`
    relocations: Relocations  # to personality routines and LSDAs. Holders are records.


class LiveFrames(Frames):
    """The same, with the records that reach the output. `relocations` has only theirs."""

    fdes: Ints
    cies: Ints  # one record for each distinct CIE that they use
    cie_keys: tuple[object, ...]  # in step; equal for CIEs that can be shared
    cie_of_fde: Ints  # position in `cies`


class PlacedFrames(LiveFrames):
    """The same, with the records' places in the output's `.eh_frame`. Symbols among the records move with them."""

    offset: Ints  # by record; meaningful for the live ones
    bounds: tuple[int, int]  # the start and end of the records that no other batch shares
    terminator: int

    def moved_labels(self, objects: Objects) -> tuple[Ints, Ints]:
        """Return the named symbols, and their new offsets."""
        rows = self.labels[objects.symbols.type[self.labels] != elf.STT_SECTION]
        return rows, self._moved(objects, rows, objects.symbols.value[rows])

    def moved_addends(self, objects: Objects, holder: Ints, symbol: Ints, addend: Ints, code_bias: Ints) -> Ints:
        """Follow references to local labels, which an assembler writes as the section's symbol plus an offset."""
        rows = where(is_among(symbol, self.labels) & (objects.symbols.type[symbol] == elf.STT_SECTION))
        is_code = np.append(objects.sections.flags & elf.SHF_EXECINSTR != 0, False).take(holder, mode="clip")
        offsets, addend = (addend + code_bias * is_code)[rows], addend.copy()
        addend[rows] += self._moved(objects, symbol[rows], offsets) - offsets
        return addend

    def _moved(self, objects: Objects, symbols: Ints, offsets: Ints) -> Ints:
        """A place in a record moves with it. One in a dropped record, or at a section's end, goes to the next FDE."""
        fdes, section, start = self.fdes, objects.symbols.section[symbols], np.full(len(self.cie) + 1, NONE)
        start[fdes], start[self.cie[fdes]] = self.offset[fdes], self.offset[self.cies[self.cie_of_fde]]
        position = self.label_bases[self.labels.searchsorted(symbols)] + offsets
        record = (self.start + self.size).searchsorted(position, side="right")  # that holds it, or follows
        within = position - np.append(self.start, len(self.data))[record]
        is_in_record = (within >= 0) & (np.append(self.section, NONE)[record] == section)
        is_terminator = ~is_in_record & (offsets >= 0) & (offsets < objects.sections.size[section])
        next_fde = np.append(start[fdes], self.bounds[1])[fdes.searchsorted(record)]
        elsewhere = np.where(is_terminator, self.terminator, next_fde)
        return np.where(is_in_record & (start[record] != NONE), start[record] + within, elsewhere)


def split_frames(batch: Batch, is_kept: Mask, kinds: Kinds) -> Frames:
    """Find the records of a batch's `.eh_frame` sections and what each refers to."""
    objects, sections = batch.objects, batch.objects.sections
    rows = where(is_kept & (sections.stem == EH_FRAME) & (sections.type != elf.SHT_NOBITS))
    data, bounds = join_ranges(batch.buffer.data, batch.position[rows], batch.stored_size[rows], padding=32)
    relocations = read_relocations(batch, rows, kinds)
    width = kinds.field_size.take(relocations.kind)
    if np.count_nonzero(width) < len(width):  # R_*_NONE
        relocations, width = relocations.take(where(width)), width[width != 0]
    position = bounds[rows.searchsorted(relocations.holder)] + relocations.offset
    start = _walk(data, bounds.tolist(), np.maximum(position[position & 3 == 0] - FUNCTION_POINTER, 0))
    owner = bounds.searchsorted(start, side="right") - 1
    words = at_every_byte(data, "<u4")
    size, back = words[start].astype(np.int64) + 4, words[start + CIE_POINTER]

    def refuse(is_bad: Mask, what: str, records: Ints | None = None) -> None:
        if np.count_nonzero(is_bad):
            record = is_bad.argmax() if records is None else records[is_bad.argmax()]
            where_ = objects.place(rows[owner[record]], start[record] - bounds[owner[record]])
            raise FormatError(Diagnostic(where_, what, DAMAGED))

    is_cut_short = (start + size > bounds[owner + 1]) | (size < 12)
    refuse(is_cut_short, "an unwind record is too short or passes its section's end")
    cie_start = start + CIE_POINTER - back
    cie = np.where(back == 0, NONE, np.minimum(start.searchsorted(cie_start), len(start) - 1))
    is_astray = (start[cie] != cie_start) | (back[cie] != 0) | (owner[cie] != owner)
    refuse(is_astray & (back != 0), "an FDE does not point at a CIE")

    record = start.searchsorted(position, side="right") - 1
    offset = position - lookup(start, record, 0)
    is_outside = (offset < FUNCTION_POINTER) | (offset + width > lookup(size, record, 0))
    for row in where(is_outside)[:1].tolist():
        where_ = objects.place(relocations.holder[row], relocations.offset[row])
        raise FormatError(Diagnostic(where_, "a relocation lies outside the body of every unwind record", DAMAGED))
    is_function = (offset == FUNCTION_POINTER) & (back[record] != 0)
    pointers, fdes, width = relocations.take(where(is_function)), record[is_function], width[is_function]
    is_odd = ~kinds.is_address[pointers.kind] | (FUNCTION_POINTER + 2 * width > size[fdes])
    refuse(is_odd, "an FDE does not start with a function's address and length", fdes)

    # An FDE of length 0 could hide the function at its address from a binary search.
    length = at_every_byte(data, "<u8")[start[fdes] + FUNCTION_POINTER + width] << (64 - 8 * width).astype(np.uint64)
    function, function_offset = np.full(len(start), NONE), np.zeros(len(start), np.int64)
    function[fdes] = np.where(length == 0, NONE, np.maximum(objects.symbols.section[pointers.symbol], NONE))
    function_offset[fdes] = objects.symbols.value[pointers.symbol] + pointers.addend
    pointer_kind = np.zeros(len(start), np.uint8)
    pointer_kind[fdes] = pointers.kind
    rest = where(~is_function)
    others = replace(relocations, holder=record.astype(np.int32), offset=offset).take(rest[stable_order(record[rest])])
    # An empty section's symbols, such as __EH_FRAME_BEGIN__, stay at the start of the whole table.
    labels = where(lookup(mask_of(rows[sections.size[rows] > 0], len(is_kept)), objects.symbols.section, False))
    bases = bounds[rows.searchsorted(objects.symbols.section[labels])]
    return Frames(data, start, size, rows[owner], cie, function, function_offset, pointer_kind, labels, bases, others)


def choose_frames(frames: Frames, is_live: Mask, definition: Ints | None) -> LiveFrames:
    """Keep the FDEs of live sections and find the distinct CIEs among theirs. `definition` is by symbol."""
    fdes = where(lookup(is_live, frames.function, False))
    used, table, data = distinct(frames.cie[fdes]), frames.relocations, frames.data.data
    # Two CIEs can be shared if their bytes are equal, and they name the same personality routine.
    references: dict[int, list[tuple[int, ...]]] = {}
    if len(table.holder):
        own = table.take(where(mask_of(used, len(frames.cie))[table.holder]))
        own = own if definition is None else replace(own, symbol=definition[own.symbol])
        for record, *reference in zip(*(column.tolist() for column in fields_of(own)), strict=True):
            references.setdefault(record, []).append(tuple(reference))
    spans = zip(used.tolist(), frames.start[used].tolist(), frames.size[used].tolist(), strict=True)
    keys = [(data[start + 4 : start + size].tobytes(), *references.get(cie, ())) for cie, start, size in spans]
    number_of_key = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    numbers = np.array([number_of_key[key] for key in keys], np.int64)
    cies, cie_of_fde = first_of_group(numbers, used, len(number_of_key)), numbers[used.searchsorted(frames.cie[fdes])]
    live = table.take(where(mask_of(np.concatenate([cies, fdes]), len(frames.cie))[table.holder]))
    same: dict[str, Any] = dict(zip(frames.field_names, fields_of(frames), strict=True), relocations=live)
    return LiveFrames(**same, fdes=fdes, cies=cies, cie_keys=tuple(number_of_key), cie_of_fde=cie_of_fde)


def _walk(data: Bytes, bounds: list[int], guesses: Ints) -> Ints:
    """Return where records start. Each holds the distance to the next, so they must be visited in order.

    `guesses` are where the relocations suggest FDEs. Where each of them leads to the next, one step passes them all.
    """
    words = at_every_byte(data, "<u4")
    ends = guesses + words[guesses] + 4
    edges = np.append(0, where(ends != np.append(guesses[1:], NONE)) + 1)
    run_at = dict(zip(guesses[edges[:-1]].tolist(), enumerate(ends[edges[1:] - 1].tolist()), strict=True))
    starts, is_passed = [], np.zeros(len(edges) - 1, np.bool_)
    for position, end in pairwise(bounds):
        while position < end:
            starts.append(position)
            if position in run_at:
                run, position = run_at[position]
                is_passed[run] = True
            else:
                position += words.item(position) + 4
    start = distinct(np.append(guesses[is_passed.repeat(edges[1:] - edges[:-1])], np.array(starts, np.int64)))
    return start[where(words[start])]  # a length of zero ends a table; ours gets its own

"""Leave room for edits in an incremental link.

Each file's share of an output section is rounded up to its size class, and then each batch's share of those. An edit
that stays in its file's class moves no other file. One that stays in its batch's class, as when an archive member
is added, moves no other batch.
"""

import numpy as np

from objsmith.columns.arrays import Ints, expand_ranges, run_starts, where
from objsmith.dwarf.empty_units import LEAST_SIZE
from objsmith.elf import constants as elf
from objsmith.frozen import Table
from objsmith.linker.model.layout import Block, Chunk, Layout, Output, Outputs
from objsmith.linker.model.tables import Files, Sections, Span
from objsmith.linker.synthetic.debug_padding import ABBREVIATIONS, INFO, LOCLISTS, PADDED_SECTIONS, Gap, fill_gaps
from objsmith.linking.packing import pack_runs
from objsmith.linking.size_classes import MEMBER_STEP, OBJECT_STEP, size_classes


class Shares(Table):
    """How the output sections that get room divide into files' shares, and those into batches' shares."""

    members: Ints  # the input sections of those outputs
    member_align: Ints  # in step; the first of each share has the whole share's
    align: Ints  # the same, in step with all of `Outputs.members`
    file_bounds: Ints  # by file's share, in `members`
    file_step: Ints  # by file's share: the smallest step between its classes, or 0 if it gets no room
    batch_bounds: Ints  # by batch's share, in the files' shares
    batch_step: Ints
    debug_shares: tuple[tuple[int, bytes, int], ...]  # a batch's share of a debug section, its name, and the batch


class Room(Table):
    """The input sections' sizes with room added."""

    size: Ints  # by input section
    debug_gaps: tuple[Gap, ...]

    def chunks(self) -> list[Chunk]:
        """Return what the fillers of the debug sections need."""
        return [ABBREVIATIONS] if self.debug_gaps else []

    def fillers(self, layout: Layout) -> list[Block]:
        """Return valid DWARF for the gaps."""
        return fill_gaps(self.debug_gaps, layout)


def find_shares(
    outputs: Outputs, sections: Sections, files: Files, spans: list[Span], step_of_batch: tuple[int, ...]
) -> Shares:
    """Cut the outputs into shares."""
    names = {output.name for output in outputs.sections if _is_plain_debug(output)}
    # clang's lists are found through a table, so they move cheaply. readelf would want such a table in a filler too.
    padded = set(PADDED_SECTIONS if INFO in names else ()) - ({LOCLISTS} if b".debug_addr" in names else set())
    is_debug = np.array([item.name in padded and _is_plain_debug(item) for item in outputs.sections], np.bool_)
    has_room = np.array([_has_room(item) for item in outputs.sections], np.bool_)
    chosen = where(is_debug | has_room)
    counts = outputs.bounds[chosen + 1] - outputs.bounds[chosen]
    positions = expand_ranges(outputs.bounds[chosen], counts)
    members, output = outputs.members[positions], chosen.repeat(counts)

    file = sections.file[members]
    file_firsts = where(run_starts(output << 32 | file))
    file, output = file[file_firsts], output[file_firsts]
    batch = np.searchsorted([span.files.start for span in spans], file, side="right") - 1
    batch_firsts = where(run_starts(output << 32 | batch))
    member_align, align = outputs.align[positions], outputs.align.copy()
    for firsts in (file_firsts, file_firsts[batch_firsts]):
        member_align[firsts] = np.maximum.reduceat(member_align, firsts)
    align[positions] = member_align
    # Only a file's own batch refers into its debug sections, and an edit rewrites the whole batch anyway.
    file_step = np.where((files.archive == "")[file], OBJECT_STEP, MEMBER_STEP) * has_room[output]
    batch, output = batch[batch_firsts], output[batch_firsts]
    debug = where(is_debug[output]).tolist()
    return Shares(
        members=members,
        member_align=member_align,
        align=align,
        file_bounds=np.append(file_firsts, len(members)),
        file_step=file_step,
        batch_bounds=np.append(batch_firsts, len(file_firsts)),
        batch_step=np.take(step_of_batch, batch),
        debug_shares=tuple((share, outputs.sections[output[share]].name, int(batch[share])) for share in debug),
    )


def leave_room(shares: Shares, size_of_section: Ints) -> Room:
    """Add each share's room to the size of its last input section."""
    file_bounds, batch_bounds = shares.file_bounds, shares.batch_bounds
    file_size = pack_runs(size_of_section.take(shares.members), shares.member_align, file_bounds)[1]
    file_class = np.where(shares.file_step, size_classes(file_size, np.maximum(shares.file_step, 1)), file_size)
    batch_size = pack_runs(file_class, shares.member_align[file_bounds[:-1]], batch_bounds)[1]
    batch_room = size_classes(batch_size + LEAST_SIZE, shares.batch_step) - batch_size
    last_of_file = shares.members[file_bounds[1:] - 1]
    last_of_batch = last_of_file[batch_bounds[1:] - 1]
    size = size_of_section.astype(np.int64)
    size[last_of_file] += file_class - file_size
    size[last_of_batch] += batch_room
    gaps = (
        Gap(name, batch, last := last_of_batch.item(share), size_of_section.item(last), batch_room.item(share))
        for share, name, batch in shares.debug_shares
    )
    return Room(size, tuple(gaps))


def _has_room(output: Output) -> bool:
    return output.rule.has_room and output.flags & (elf.SHF_ALLOC | elf.SHF_LINK_ORDER) == elf.SHF_ALLOC


def _is_plain_debug(output: Output) -> bool:
    return output.name.startswith(b".debug_") and output.type == elf.SHT_PROGBITS and not output.flags

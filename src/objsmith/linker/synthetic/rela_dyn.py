"""Dynamic relocations outside the PLT: `.rela.dyn`, and the packed relative ones of `.relr.dyn`."""

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA
from objsmith.elf.relr import EMPTY_BITMAP, pack_relative
from objsmith.frozen import Frozen, replace
from objsmith.linker.model.layout import READ_ONLY, Chunk, Contents, Layout
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.synthetic.got import Words


class RelaDyn(Frozen):
    """The room in the two sections."""

    relative_count: int  # of records in `.rela.dyn`
    other_count: int
    is_packed: bool  # relative relocations go into `.relr.dyn` if their places are aligned
    word_count: int = 0  # of `.relr.dyn`

    def chunks(self) -> list[Chunk]:
        """Return the sections that are not empty."""
        size = (self.relative_count + self.other_count) * RELA.itemsize
        records = Chunk.whole(".rela.dyn", elf.SHT_RELA, READ_ONLY, 8, size, RELA.itemsize, link=".dynsym")
        words = Chunk.whole(".relr.dyn", elf.SHT_RELR, READ_ONLY, 8, 8 * self.word_count, entsize=8)
        return [chunk for chunk in (records, words) if chunk.size]


def plan_rela_dyn(batches: list[ScannedBatch], got: list[Words], copies: int, kinds: Kinds, packs: bool) -> RelaDyn:
    """Count the relocations. How well they pack depends on addresses, so packed ones start without room."""
    relative = sum(len(words.slot) for words in got if words.relocation == kinds.linking.dynamic.relative)
    others = sum(len(words.slot) for words in got if words.relocation) - relative + copies
    for fixups in (fixups for batch in batches for fixups in batch.scan.fixups):
        relative += len(fixups.holder) * (fixups.kind == kinds.relative)
        others += len(fixups.holder) * (fixups.kind in kinds.symbolic.values())
    return RelaDyn(0 if packs else relative, others, packs and relative > 0)


def grow_rela_dyn(
    room: RelaDyn, batches: list[ScannedBatch], got: list[Words], kinds: Kinds, layout: Layout
) -> RelaDyn:
    """Return `room` itself if the relocations fit it in this layout, and more room if not."""
    if not room.is_packed:
        return room
    start = layout.chunks[".got"].address
    places = [start + 8 * words.slot for words in got if words.relocation == kinds.linking.dynamic.relative]
    for batch in batches:
        address = batch.holder_places(layout)[0]
        places += [address[item.holder] + item.offset for item in batch.scan.fixups if item.kind == kinds.relative]
    joined = np.concatenate(places)
    aligned = joined[joined % 8 == 0]
    records, words = len(joined) - len(aligned), len(pack_relative(aligned))
    if records <= room.relative_count and words <= room.word_count:
        return room
    return replace(room, relative_count=max(records, room.relative_count), word_count=max(words, room.word_count))


def fill_rela_dyn(room: RelaDyn, groups: list[Column], dynamic_symbols: Column, relative: int) -> Contents:
    """Join groups of records, each of one type. Relative ones go first, where DT_RELACOUNT counts them."""
    is_ifunc = dynamic_symbols["info"] & 15 == elf.STT_GNU_IFUNC
    if np.count_nonzero(is_ifunc):  # binding an IFUNC runs its resolver, which needs the rest relocated
        groups = [group[is_ifunc[group["symbol"]] == is_last] for is_last in (False, True) for group in groups]
    groups = sorted((group for group in groups if len(group)), key=lambda group: group["type"][0] != relative)
    contents: Contents = {}
    if room.word_count:
        joined = np.concatenate(groups)
        is_packed = (joined["type"] == relative) & (joined["offset"] % 8 == 0)
        words, rest = pack_relative(joined["offset"][is_packed].astype(np.int64)), joined[~is_packed]
        # An earlier round of layout may have asked for more room. Empty bitmaps and R_*_NONE fill it up.
        spare = np.full(room.word_count - len(words), EMPTY_BITMAP)
        contents[".relr.dyn"] = np.concatenate([words, spare]).astype("<i8").tobytes()
        groups = [rest, np.zeros(room.relative_count + room.other_count - len(rest), RELA)]
    if groups:
        contents[".rela.dyn"] = np.concatenate([group.view(np.uint8) for group in groups])
    return contents

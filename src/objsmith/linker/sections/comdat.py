"""Decide which sections of the selected files take part: one copy of each COMDAT group, and no mere markers."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, expand_ranges, first_of_group, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.frozen import Table
from objsmith.linker.input.stems import KNOWN_STEMS
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Objects, Sections
from objsmith.linker.symbols.selection import Selection

# These only tell the linker something about their own object, or would be wrong if simply concatenated.
_DROPPED_NAMES = (
    b".note.GNU-stack", b".note.GNU-split-stack", b".note.GNU-no-split-stack", b".note.gnu.property",
    b".note.gnu.build-id", b".llvm_addrsig", b".sframe", b".gnu_debuglink",
)  # fmt: skip
_LTO_PREFIXES = (b".gnu.lto_", b".gnu.debuglto_")
_WARNING_PREFIXES = (b".gnu.warning", b".gnu.glibc-stub.")
_DROPPED_TYPES = (elf.SHT_LLVM_ADDRSIG, elf.SHT_LLVM_CALL_GRAPH_PROFILE, elf.SHT_GNU_SFRAME, elf.SHT_GNU_ATTRIBUTES)
_DEBUG_PREFIXES = (b".debug", b".zdebug", b".stab", b".line")


class Kept(Table):
    """The sections that may reach the output, before garbage collection."""

    is_kept: Mask  # by section
    order: Ints  # the sections of the selected files, in the order in which the files were linked
    # Debug sections refer into groups by local symbols. If a group loses, they get the winner's matching section.
    lost_twin: Ints
    kept_twin: Ints


def keep_sections(objects: Objects, name_of_key: Ints, selection: Selection, options: LinkOptions) -> Kept:
    """Keep the first copy of each COMDAT group."""
    sections, stems, groups = objects.sections, objects.stems, objects.groups
    is_selected, files = selection.is_selected, selection.order
    is_kept = is_selected.take(sections.file) & ~_is_dropped(sections, stems, options)
    bounds = objects.section_bounds()
    order = expand_ranges(bounds[files], bounds[files + 1] - bounds[files])
    is_group_kept = is_selected[groups.file]
    lost = kept = np.zeros(0, np.int64)
    if len(contenders := where(is_group_kept & (groups.key != NONE))):
        name = name_of_key[groups.key[contenders]]
        winner = np.arange(len(groups.key))
        ranked = selection.time[groups.file[contenders]].astype(np.int64) << 32 | contenders
        winner[contenders] = first_of_group(name, ranked, int(name.max()) + 1)[name] & 0xFFFFFFFF
        is_group_kept[contenders] = winner[contenders] == contenders
        unallocated = order[(is_kept & (sections.group != NONE) & (sections.flags & elf.SHF_ALLOC == 0))[order]]
        lost, kept = _find_twins(sections, unallocated, winner)
        is_kept &= lookup(is_group_kept, sections.group, True)
    dependents = where(sections.link != NONE)
    is_kept[dependents] &= is_kept[sections.link[dependents]]
    return Kept(is_kept, order, lost, kept)


def traced_sections(sections: Sections) -> Mask:
    """Flag the sections whose references keep others alive. Debug information does not; a probe's note does."""
    is_traced: Mask = (sections.flags & (elf.SHF_ALLOC | elf.SHF_GNU_RETAIN) != 0) | (sections.type == elf.SHT_NOTE)
    return is_traced


def sections_to_read(sections: Sections, is_kept: Mask, is_remembered: bool, options: LinkOptions) -> Mask:
    """Flag the sections whose relocations are read now. Those of debug sections wait, unless they are to be kept."""
    if is_remembered or options.incremental or options.emit_relocations or options.kind == "relocatable":
        return is_kept
    is_read: Mask = is_kept & (traced_sections(sections) | (sections.reloc_count == 0))
    return is_read


def _is_dropped(sections: Sections, stems: tuple[bytes, ...], options: LinkOptions) -> Mask:
    prefixes = _LTO_PREFIXES + _WARNING_PREFIXES * (options.kind != "relocatable")
    is_dropped_stem = np.array([stem in _DROPPED_NAMES or stem.startswith(prefixes) for stem in stems])
    is_dropped: Mask = is_dropped_stem.take(sections.stem)
    rare = where(sections.stem >= len(KNOWN_STEMS))
    is_unwanted = is_among(sections.type[rare], np.array((*_DROPPED_TYPES, options.linking.attributes_type or NONE)))
    if options.kind != "relocatable":
        is_dropped |= sections.flags & elf.SHF_EXCLUDE != 0
    if options.strip != "none":
        is_debug = np.array([stem.startswith(_DEBUG_PREFIXES) for stem in stems])
        is_unwanted |= is_debug[sections.stem[rare]] & (sections.flags[rare] & elf.SHF_ALLOC == 0)
    is_dropped[rare[is_unwanted]] = True
    return is_dropped


def _find_twins(sections: Sections, members: Ints, winner_of_group: Ints) -> tuple[Ints, Ints]:
    """Pair each of `members` whose group lost with the winner's section of the same name and size."""
    if not len(members):
        return members, members
    group = sections.group[members]
    key = winner_of_group[group] << 32 | sections.stem[members]
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    twin = members[first[inverse]]
    is_pair = (winner_of_group[group] != group) & (sections.group[twin] == winner_of_group[group])
    is_pair &= sections.size[twin] == sections.size[members]
    return members[is_pair], twin[is_pair]

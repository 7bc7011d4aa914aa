"""Make an ELF file of an assembled object: add the COMDAT groups, and put the symbols in the gABI's order."""

from collections.abc import Collection

import numpy as np

from objsmith.columns.arrays import Ints, Mask, mask_of
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.frozen import replace
from objsmith.writer.arguments import OTHER_SHIFT
from objsmith.writer.assembled import Assembled, encoded_names
from objsmith.writer.names import NULL_ID

_GROUP = Section(".group", elf.SHT_GROUP, align=4, data=elf.GRP_COMDAT.to_bytes(4, "little"), entry_size=4)
_GNU_INFOS = [i for i in range(256) if i >> 4 == elf.STB_GNU_UNIQUE or i & 0xF == elf.STT_GNU_IFUNC]
_IS_GNU_INFO = mask_of(np.array(_GNU_INFOS), 256)

# The order of symbols; within a rank they keep the order of the calls.
_NULL, _FILE, _SECTION, _LOCAL_FUNCTION, _LOCAL, _GLOBAL_FUNCTION, _GLOBAL, _EXTERNAL = range(8)
_RANK_OF_INFO = np.full(256, _GLOBAL, np.uint8)
_RANK_OF_INFO[elf.STT_FUNC :: 16] = _GLOBAL_FUNCTION
_RANK_OF_INFO[:16] = _LOCAL
_RANK_OF_INFO[[elf.STT_FILE, elf.STT_SECTION, elf.STT_FUNC]] = _FILE, _SECTION, _LOCAL_FUNCTION


def finish_elf(obj: Assembled, kept_symbols: Collection[int] = ()) -> ObjectFile:
    """Return the object as ELF. A section's symbol is left out unless it is referred to or among `kept_symbols`."""
    relocations = obj.relocations
    is_used = mask_of(relocations.symbol, len(obj.names))
    for symbol in kept_symbols:
        is_used[symbol] = True
    signatures = list(dict.fromkeys(section.group for section in obj.sections if section.group))
    if signatures:
        obj = _with_groups(obj, signatures, is_used)
        relocations = obj.relocations
    order = _symbol_order(obj, is_used)
    index_of_id = np.zeros(len(obj.names), np.uint32)
    index_of_id[order] = np.arange(len(order))
    for index, signature in enumerate(signatures, 1):
        obj.sections[index] = _GROUP._replace(info=int(index_of_id[signature]))
    attributes = obj.attributes[order]
    info, other = attributes.astype(np.uint8), attributes >> OTHER_SHIFT
    names = encoded_names(obj.names, order)
    is_gnu = any(section.flags & elf.SHF_GNU_RETAIN for section in obj.sections) or np.count_nonzero(_IS_GNU_INFO[info])
    return ObjectFile(
        obj.target.machine,
        obj.sections,
        SymbolTable(names, info, other, obj.section[order], obj.value[order], obj.size[order]),
        RelocationTable(
            relocations.section,
            relocations.offset,
            relocations.type,
            index_of_id.take(relocations.symbol),
            relocations.addend,
        ),
        osabi=elf.ELFOSABI_GNU if is_gnu else elf.ELFOSABI_NONE,
        adds_stack_note=True,
    )


def _with_groups(obj: Assembled, signatures: list[int], is_used: Mask) -> Assembled:
    """Return a copy that has a section for each group. They come first: the gABI wants a group before its members."""
    count = len(signatures)
    group_of_signature = {signature: index for index, signature in enumerate(signatures, 1)}
    members = [
        one._replace(flags=one.flags | elf.SHF_GROUP, group=group_of_signature[one.group]) if one.group else one
        for one in obj.sections[1:]
    ]
    # A signature that is only a name becomes a local symbol in its group, as in GNU as.
    undefined = set(obj.undefined)
    bare = [one for one in signatures if one in undefined and one not in obj.declared and not is_used[one]]
    section, attributes = obj.section + count * (obj.section > 0), obj.attributes.copy()
    section[bare], attributes[bare] = [group_of_signature[one] for one in bare], 0
    return obj._replace(
        sections=[obj.sections[0], *[_GROUP] * count, *members],
        section=section,
        attributes=attributes,
        defined=np.concatenate([np.array(bare, np.int64), obj.defined]),
        undefined=[one for one in obj.undefined if not section[one]],
        relocations=replace(obj.relocations, section=obj.relocations.section + count),
    )


def _symbol_order(obj: Assembled, is_used: Mask) -> Ints:
    """Return the ids of the symbols to write, in their order."""
    sections = [symbol for symbol in obj.section_symbols[1:] if is_used[symbol]]
    order = np.concatenate([[NULL_ID, *sections], obj.defined, np.array(obj.undefined, np.int64)])
    rank = _RANK_OF_INFO[obj.attributes[order] & 0xFF]
    rank[0], rank[len(rank) - len(obj.undefined) :] = _NULL, _EXTERNAL
    ordered: Ints = order[rank.argsort(kind="stable")]
    return ordered

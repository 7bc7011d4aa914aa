"""Kinds: a target's relocation types, numbered from 0 without gaps, so that one byte holds them and indexes tables."""

from functools import cache

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.frozen import Frozen
from objsmith.targets.linker_abi import Linking
from objsmith.targets.model import Target
from objsmith.targets.relocations import BYTE, DOUBLE_WORD, HALF, WORD, Base, Operand, RelocType

UNKNOWN = 255


class Kinds(Frozen):
    """The ABI's types, followed by those that only arise inside the linker."""

    linking: Linking
    types: tuple[RelocType, ...]
    of_number: Column  # by the ABI's number: its kind; the last entry is UNKNOWN
    of_rewrite: tuple[int, ...]  # by rewrite of the target: the kind that it leaves
    numbers: Column  # by kind: the ABI's number, or -1
    field_size: Column
    is_address: Column  # by kind: the field holds the symbol's address, or its distance from the field
    code_bias: Column  # by kind: what an instruction's addend lacks, because x86 measures from the end of the field
    relative: int  # a pointer to which the dynamic linker adds the image's address
    symbolic: dict[int, int]  # for a pointer or a size: the kind that has the dynamic linker look it up
    tombstone_of_size: dict[int, int]  # by field size: a reference to discarded code, which gets a constant


@cache
def kinds_of(target: Target, linking: Linking) -> Kinds:
    """Number the relocation types of a target."""
    types = list(target.relocations)
    of_number = np.full(max(item.number for item in types) + 2, UNKNOWN, np.uint8)
    of_number[[item.number for item in types]] = range(len(types))

    def add(item: RelocType) -> int:
        types.append(item)
        return len(types) - 1

    # Unlike the ABI's NONE, a relocation that a rewrite erases must still report an undefined symbol.
    erased = add(RelocType(-1, "a relaxed relocation", Operand.SIZE))
    results = dict.fromkeys(rewrite.becomes for rewrite in linking.rewrites)
    kind_of_result = {
        item: erased if item.operand == Operand.NONE else types.index(item) if item in types else add(item)
        for item in results
    }
    pointer = target.reloc_by_number[linking.dynamic.absolute]
    relative = add(pointer)
    sizes = [item for item in target.relocations if item.operand == Operand.SIZE]
    symbolic = {types.index(item): add(item) for item in (pointer, *sizes)}
    tombstones = {
        field.size: add(RelocType(-1, "a tombstone", Operand.NONE, field=field))
        for field in (BYTE, HALF, WORD, DOUBLE_WORD)
    }
    return Kinds(
        linking=linking,
        types=tuple(types),
        of_number=of_number,
        of_rewrite=tuple(kind_of_result[rewrite.becomes] for rewrite in linking.rewrites),
        numbers=np.array([item.number for item in types]),
        field_size=np.array([item.field.size for item in types], np.int64),
        code_bias=np.array([item.field.size * (item.base == Base.PLACE and not item.field.bits) for item in types]),
        is_address=np.array([item.operand == Operand.SYMBOL and item.base <= Base.PLACE for item in types]),
        relative=relative,
        symbolic=symbolic,
        tombstone_of_size=tombstones,
    )

"""Finds the sequences that trigger two errata of the Cortex-A53.

Both tests match a little more than the faults, which only costs a needless veneer.
"""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, Mask, where

PERIOD = 0x1000


def find_page_accesses(code: Bytes, address: int) -> Ints:
    """843419: return the offsets of the loads and stores to move out of line.

    The core may compute a wrong address when an ADRP stands in one of a page's last two words, a load or store
    follows it, and the next or next but one instruction is a load or store at an offset from the ADRP's register.
    """
    words = code[: len(code) & ~3].view("<u4")
    last_in_page = np.arange((-4 - address) % PERIOD // 4, len(words), PERIOD // 4)
    first = np.sort(np.concatenate([last_in_page[last_in_page > 0] - 1, last_in_page]))
    first = first[first + 2 < len(words)]
    adrp, second, third = words[first], words[first + 1], words[first + 2]
    fourth = words.take(first + 3, mode="clip")
    starts = (adrp & 0x9F000000 == 0x90000000) & _accesses_memory(second)
    at_third = starts & _accesses_page(third, adrp)
    is_branch = third & 0x1C000000 == 0x14000000
    is_branch &= third & 0xFF000000 != 0xD5000000  # hints and barriers share the branches' group
    at_fourth = starts & ~at_third & ~is_branch & _accesses_page(fourth, adrp)
    hazards: Ints = np.where(at_third, first + 2, first + 3)[at_third | at_fourth] * 4
    return hazards


def find_accumulations(code: Bytes, _address: int) -> Ints:
    """835769: return the offsets of the 64-bit multiply-accumulates that directly follow a load or store."""
    words = code[: len(code) & ~3].view("<u4")
    rows = where(words[1:] >> 24 == 0x9B) + 1
    is_accumulation = np.isin(words[rows] >> 21 & 7, (0, 1, 5)) & (words[rows] >> 10 & 31 != 31)
    return rows[where(is_accumulation & _accesses_memory(words[rows - 1]))] * 4


def _accesses_memory(instruction: Column) -> Mask:
    is_match: Mask = instruction & 0x0A000000 == 0x08000000
    return is_match


def _accesses_page(instruction: Column, adrp: Column) -> Mask:
    is_match: Mask = (instruction & 0x3B000000 == 0x39000000) & (instruction >> 5 & 31 == adrp & 31)
    return is_match

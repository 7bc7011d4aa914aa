"""Find a shared library's tables as the dynamic linker does, by its dynamic segment. Section headers are optional."""

import numpy as np

from objsmith.columns.arrays import Column, Mask, where
from objsmith.elf import constants as elf
from objsmith.elf.headers import Headers
from objsmith.elf.records import SYMBOL
from objsmith.elf.segments import TO_THE_END, Image

_GNU_HASH_HEADER_SIZE = 16


class DynamicTables(Image):
    """Reads by address. All that it returns is a copy."""

    def __init__(self, headers: Headers) -> None:
        super().__init__(headers, 0)
        if self.dynamic_entries is None:
            raise self.error("the library has no dynamic segment", "link with the library itself, not its debug file")
        self.entries, self.value_of_tag = self.dynamic_entries, dict(self.dynamic_entries)

    def table(self, tag: int, size: int) -> bytes:
        """Return the table that a tag points at, if there is one."""
        return self._read(self.value_of_tag[tag], size) if tag in self.value_of_tag else b""

    def versions(self, tag: int, section_type: int) -> bytes:
        """Return `.gnu.version_d` or `.gnu.version_r`, whose size no tag gives, and perhaps more."""
        if tag not in self.value_of_tag:
            return b""
        return self.loaded_from(self.value_of_tag[tag], "a table of versions", self._section_size(section_type))

    def symbol_count(self) -> int:
        """Return the size of `.dynsym`, which no tag gives either, but the hash tables imply."""
        if (size := self._section_size(elf.SHT_DYNSYM)) != TO_THE_END:
            return size // SYMBOL.itemsize
        if elf.DT_HASH in self.value_of_tag:
            return int.from_bytes(self.table(elf.DT_HASH, 8)[4:], "little")
        if elf.DT_GNU_HASH not in self.value_of_tag:
            raise self.error("the library has neither section headers nor a hash table")
        header = self.table(elf.DT_GNU_HASH, _GNU_HASH_HEADER_SIZE)
        bucket_count, first, bloom_size, _ = np.frombuffer(header, "<u4").tolist()
        buckets = self.value_of_tag[elf.DT_GNU_HASH] + _GNU_HASH_HEADER_SIZE + 8 * bloom_size
        last_chain = int(np.frombuffer(self._read(buckets, 4 * bucket_count), "<u4").max(initial=0))
        if last_chain < first:
            return int(first)
        chain = self.loaded_from(buckets + 4 * (bucket_count + last_chain - first), "the hash table")
        return last_chain + int((np.frombuffer(chain, np.uint8)[::4] & 1).argmax()) + 1

    def is_read_only(self, addresses: Column) -> Mask:
        """Flag the addresses that cannot be written once the library is relocated."""
        spans = [
            (one.address, min(one.address + one.memory_size, TO_THE_END - 1))
            for one in self.segments
            if one.type == elf.PT_GNU_RELRO or (one.type == elf.PT_LOAD and not one.flags & elf.PF_W)
        ]
        starts, ends = np.sort(np.array(spans, np.uint64).reshape(-1, 2), axis=0).T
        is_inside: Mask = starts.searchsorted(addresses, "right") > ends.searchsorted(addresses, "right")
        return is_inside

    def _read(self, address: int, size: int) -> bytes:
        if len(table := self.loaded_from(address, "a table", size)) < size:
            raise self.error(f"a table of {size:#x} bytes at address {address:#x} is not in the file")
        return table

    def _section_size(self, section_type: int) -> int:
        sizes: list[int] = self._headers.size[where(self._headers.outline.type == section_type)].tolist()
        return sizes[0] if sizes else TO_THE_END

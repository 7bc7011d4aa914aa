"""Find a shared library's tables as the dynamic linker does, by its dynamic segment. Section headers are optional."""

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Mask, where
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED, Headers
from objsmith.elf.records import DYNAMIC, PROGRAM_HEADER, SYMBOL
from objsmith.errors import Diagnostic, FormatError


class DynamicTables:
    """Reads by address. All that it returns is a copy."""

    def __init__(self, data: Bytes, headers: Headers) -> None:
        self._data, self._headers = data, headers
        start, count = int(headers.files["phoff"][0]), int(headers.files["phnum"][0])
        if start + count * PROGRAM_HEADER.itemsize > len(data):
            raise self.damage(f"program headers at {start:#x} pass the file's end")
        self._segments = np.frombuffer(data[start : start + count * PROGRAM_HEADER.itemsize].tobytes(), PROGRAM_HEADER)
        self._loads = self._segments[self._segments["type"] == elf.PT_LOAD][["vaddr", "offset", "filesz"]].tolist()
        dynamic = self._segments[self._segments["type"] == elf.PT_DYNAMIC]
        size = int(dynamic["filesz"][0]) if len(dynamic) else 0
        if size < DYNAMIC.itemsize:
            what = "the library has no dynamic segment"
            raise FormatError(Diagnostic(headers.names[0], what, "link with the library itself, not its debug file"))
        entries = np.frombuffer(self.read(int(dynamic["vaddr"][0]), size - size % DYNAMIC.itemsize), DYNAMIC)
        self.entries: list[tuple[int, int]] = entries[
            : np.append(entries["tag"], elf.DT_NULL).tolist().index(elf.DT_NULL)
        ].tolist()
        self.value_of_tag = dict(self.entries)

    def table(self, tag: int, size: int | None = None) -> bytes:
        """Return the table that a tag points at, if there is one; without a size, all that its segment has left."""
        return self.read(self.value_of_tag[tag], size) if tag in self.value_of_tag else b""

    def read(self, address: int, size: int | None) -> bytes:
        """Return the bytes at an address."""
        return self._view(address, size).tobytes()

    def versions(self, tag: int, section_type: int) -> bytes:
        """Return `.gnu.version_d` or `.gnu.version_r`, whose size no tag gives, and perhaps more."""
        if tag not in self.value_of_tag:
            return b""
        return self._view(self.value_of_tag[tag], None)[: self._section_size(section_type)].tobytes()

    def symbol_count(self) -> int:
        """Return the size of `.dynsym`, which no tag gives either, but the hash tables imply."""
        if (size := self._section_size(elf.SHT_DYNSYM)) is not None:
            return size // SYMBOL.itemsize
        if elf.DT_HASH in self.value_of_tag:
            return int.from_bytes(self.table(elf.DT_HASH, 8)[4:], "little")
        if elf.DT_GNU_HASH not in self.value_of_tag:
            raise self.damage("the library has neither section headers nor a hash table")
        bucket_count, first, bloom_size, _ = np.frombuffer(self.table(elf.DT_GNU_HASH, 16), "<u4").tolist()
        buckets = self.value_of_tag[elf.DT_GNU_HASH] + 16 + 8 * bloom_size
        last_chain = int(self._view(buckets, 4 * bucket_count).view("<u4").max(initial=0))
        if last_chain < first:
            return int(first)
        chain = self._view(buckets + 4 * (bucket_count + last_chain - first), None)[::4]
        return last_chain + int((chain & 1).argmax()) + 1

    def is_read_only(self, addresses: Column) -> Mask:
        """Flag the addresses that cannot be written once the library is relocated."""
        segments = self._segments
        is_fixed = (segments["type"] == elf.PT_GNU_RELRO) | (segments["type"] == elf.PT_LOAD) & (
            segments["flags"] & elf.PF_W == 0
        )
        is_inside = np.zeros(len(addresses), np.bool_)
        for segment in segments[is_fixed][:16]:
            is_inside |= addresses - segment["vaddr"] < segment["memsz"]
        return is_inside

    def damage(self, what: str) -> FormatError:
        """Return the error for a damaged library."""
        return FormatError(Diagnostic(self._headers.names[0], what, DAMAGED))

    def _view(self, address: int, size: int | None) -> Bytes:
        for start, offset, file_size in self._loads:
            if start <= address < start + file_size:
                rest = self._data[offset + address - start : offset + file_size]
                if len(rest) >= (1 if size is None else size):
                    return rest[:size]
        raise self.damage(f"a table of {size or 1:#x} bytes at address {address:#x} is not in the file")

    def _section_size(self, section_type: int) -> int | None:
        return next(iter(self._headers.size[where(self._headers.outline.type == section_type)].tolist()), None)

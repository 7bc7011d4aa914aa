"""The one reader of ELF's program headers and dynamic entries: a file as the dynamic linker sees it."""

from itertools import starmap, takewhile

import numpy as np

from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED, Headers
from objsmith.elf.records import DYNAMIC, FILE_HEADER, PROGRAM_HEADER, Segment
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import cached_property

_EXTENDED_COUNT = 0xFFFF  # in e_phnum: the count is in the null section header
TO_THE_END = 1 << 64


class Image:
    """One of the files of some `Headers`, read by offset or by address. It need not have section headers."""

    def __init__(self, headers: Headers, number: int) -> None:
        self.name, self.size = headers.names[number], headers.sizes[number]
        self.header: dict[str, int] = dict(zip(FILE_HEADER.names or (), headers.files.item(number), strict=True))
        self.rows = range(headers.outline.bounds.item(number), headers.outline.bounds.item(number + 1))  # of `headers`
        self._headers, self._start = headers, headers.starts.item(number)

    @cached_property
    def segments(self) -> list[Segment]:
        """The program headers."""
        count, entry_size = self.header["phnum"], self.header["phentsize"]
        if not count:
            return []
        if count == _EXTENDED_COUNT and self.rows:
            count = self._headers.records["info"].item(self.rows.start)
        if entry_size != PROGRAM_HEADER.itemsize:
            raise self.error(f"program headers have {entry_size} bytes each, not {PROGRAM_HEADER.itemsize}")
        table = self.bytes_at(self.header["phoff"], count * entry_size, "the program headers")
        return [*starmap(Segment, np.frombuffer(table, PROGRAM_HEADER).tolist())]

    @cached_property
    def dynamic_entries(self) -> list[tuple[int, int]] | None:
        """Each tag and value before DT_NULL; None if there is no dynamic segment, as in a file of debug information."""
        for segment in self.segments:
            if segment.type == elf.PT_DYNAMIC and segment.file_size:
                table = self.loaded_from(segment.address, "the dynamic table", segment.file_size)
                entries = np.frombuffer(table, DYNAMIC, len(table) // DYNAMIC.itemsize).tolist()
                return [*takewhile(lambda entry: entry[0] != elf.DT_NULL, entries)]
        return None

    def error(self, what: str, hint: str = DAMAGED) -> FormatError:
        """Return an error about this file."""
        return FormatError(Diagnostic(self.name, what, hint))

    def bytes_at(self, offset: int, size: int, what: str) -> bytes:
        """Return a range of the file, which a message calls `what`."""
        if offset + size > self.size:
            raise self.error(f"{what}, {size:#x} bytes at {offset:#x}, would pass the end at {self.size:#x}")
        return self._headers.memory[self._start + offset : self._start + offset + size].tobytes()

    def loaded_from(self, address: int, what: str, size: int = TO_THE_END) -> bytes:
        """Return the bytes loaded from `address` on: `size` of them, or up to their segment's end."""
        for segment in self.segments:
            skipped = address - segment.address
            if segment.type == elf.PT_LOAD and 0 <= skipped < segment.file_size:
                return self.bytes_at(segment.offset + skipped, min(size, segment.file_size - skipped), what)
        raise self.error(f"{what} at address {address:#x} is in no segment")

"""Read an ELF object, and lay it out in memory with its relocations applied."""

import struct
from collections import defaultdict
from typing import NamedTuple

BASE = 0x100_0000
ALLOC, EXECUTABLE = 2, 4
_SYMTAB, _RELA, _NOBITS, _FUNCTION = 2, 4, 8, 2
_WHOLE = {1, 257}  # R_X86_64_64, R_AARCH64_ABS64
_THROUGH_SLOT = {9, 41, 42, 311, 312}
# The field of an AArch64 relocation: its position, its width, and the low bits of the value that it leaves out.
_FIELD_OF_TYPE = {277: (10, 12, 0), 279: (5, 14, 2), 280: (5, 19, 2), 282: (0, 26, 2), 283: (0, 26, 2)}


class Section(NamedTuple):
    name: str
    flags: int
    address: int
    data: bytes


class Relocation(NamedTuple):
    address: int
    type: int
    symbol: str  # if it is undefined
    section: int  # or else this, with the addend counted from the section's start
    addend: int


class Image:
    """An object's allocated sections, in `memory` from BASE on. Each undefined symbol gets an address too."""

    def __init__(self, data):
        self.is_arm = data[18] == 183
        self.memory, self.sections = bytearray(), {}
        self.relocations = defaultdict(list)  # by section
        self.names = defaultdict(list)  # of the functions and undefined symbols, by address
        self.named = set()  # the addresses that a symbol or an instruction names
        self.pointed_to = set()  # the addresses that a pointer in data holds
        (table,) = struct.unpack_from("<Q", data, 40)
        count, name_table = struct.unpack_from("<HH", data, 60)
        headers = [struct.unpack_from("<IIQQQQII", data, table + 64 * number) for number in range(count)]

        def text(strings, offset):
            start = headers[strings][4] + offset
            return data[start : data.index(0, start)].decode()

        def entries(header, layout):
            return struct.iter_unpack(layout, data[header[4] : header[4] + header[5]])

        for number, (name, kind, flags, _, offset, size, _, _) in enumerate(headers):
            if flags & ALLOC:
                contents = bytes(min(size, 1 << 23)) if kind == _NOBITS else data[offset : offset + size]
                self.sections[number] = Section(text(name_table, name), flags, self._place(contents), contents)
                self.named.add(self.sections[number].address + len(contents))
        symbols = []
        for header in (one for one in headers if one[1] == _SYMTAB):
            for name, kind, _, section, value, _ in entries(header, "<IBBHQQ"):
                name, is_defined = text(header[6], name), section in self.sections
                address = self.sections[section].address + value if is_defined else self._place(b"")
                symbols.append((address, "", section, value) if is_defined else (address, name, 0, 0))
                self.named.add(address)
                if kind & 15 == _FUNCTION or not is_defined:
                    self.names[address].append(name)
        self._slots = {}
        for header in (one for one in headers if one[1] == _RELA and one[7] in self.sections):
            section = self.sections[header[7]]
            for offset, kind, symbol, addend in entries(header, "<QIIq"):
                address, name, target_section, value = symbols[symbol]
                relocation = Relocation(section.address + offset, kind, name, target_section, value + addend)
                self.relocations[header[7]].append(relocation)
                self._apply(relocation.address, kind, address, addend, section.flags & EXECUTABLE)

    def read(self, address, size):
        return bytes(self.memory[address - BASE : address - BASE + size])

    def number(self, address, size, signed=False):
        return int.from_bytes(self.read(address, size), "little", signed=signed)

    def _place(self, contents):
        address = BASE + len(self.memory)
        self.memory += contents + bytes(16 + -len(contents) % 16)
        return address

    def _apply(self, place, kind, symbol, addend, is_in_code):
        """Apply what bears on control flow. The offsets of thread-locals and of loaded data may stay zero."""
        if kind in _THROUGH_SLOT:
            if symbol not in self._slots:
                self._slots[symbol] = self._place(symbol.to_bytes(8, "little"))
            symbol = self._slots[symbol]
        value, size, word = symbol + addend, 4, self.number(place, 4)
        if is_in_code:
            self.named.add(value + 4 * (kind in (2, 4)))
        if kind in _WHOLE:
            self.pointed_to.add(value)
            word, size = value, 8
        elif kind in (24, 260):
            word, size = value - place, 8
        elif kind in (10, 11):
            word = value
        elif kind in (2, 4, 9, 41, 42, 261):
            word = value - place
        elif kind in (275, 311):
            pages = (value >> 12) - (place >> 12)
            word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
        elif kind == 312:
            word |= (value & 0xFFF) >> 3 << 10
        elif kind in _FIELD_OF_TYPE:
            position, width, shift = _FIELD_OF_TYPE[kind]
            word |= ((value - place >> shift if shift else value) & (1 << width) - 1) << position
        self.memory[place - BASE : place - BASE + size] = (word % (1 << 8 * size)).to_bytes(size, "little")


def members(data):
    """Yield the ELF objects of an archive, or the one that `data` is."""
    if not data.startswith(b"!<arch>\n"):
        yield data
        return
    offset = 8
    while offset < len(data):
        size = int(data[offset + 48 : offset + 58])
        if data.startswith(b"\x7fELF", offset + 60):
            yield data[offset + 60 : offset + 60 + size]
        offset += 60 + size + size % 2

"""Read a PE image: a Windows program or DLL."""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff import records
from objsmith.coff.identify import is_image, machine_name
from objsmith.coff.linkage import Export, Import
from objsmith.columns.arrays import Column
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import Frozen, cached_property

MAX_NAME_SIZE = 1 << 16

_DAMAGED = "the file is damaged: get it again, or rebuild it"
_MAX_NAME_SHARING = 8  # names may overlap, but not so much that a small file fills the memory


class ImageSection(NamedTuple):
    """One section. In memory, zeros follow the bytes that the file holds."""

    name: bytes
    address: int  # an RVA
    size: int  # in memory
    offset: int
    stored_size: int
    flags: int


class ImageExport(NamedTuple):
    """An export, and the RVA that it stands for; that is 0 if it is forwarded to another DLL."""

    export: Export
    address: int


class ImageImport(NamedTuple):
    """An import, and the RVA of the slot that gets its address."""

    source: Import
    slot: int


class Image(Frozen):
    """The headers of an image. Its tables are read, and checked, on request."""

    label: str
    data: bytes
    header: dict[str, int]  # the fields of FILE_HEADER
    optional: dict[str, int]  # the fields of OPTIONAL_HEADER
    directories: list[tuple[int, int]]  # the RVA and size of each `Directory`
    sections: list[ImageSection]  # by rising address

    @property
    def is_dll(self) -> bool:
        """Whether the image is a DLL, and no program."""
        return bool(self.header["flags"] & pe.IMAGE_FILE_DLL)

    @cached_property
    def _addresses(self) -> list[int]:
        return [section.address for section in self.sections]

    def section_at(self, address: int) -> ImageSection | None:
        """Return the section that holds an RVA."""
        number = bisect_right(self._addresses, address)
        section = self.sections[number - 1] if number else None
        return section if section and address < section.address + section.size else None

    def stored_from(self, address: int, what: str) -> memoryview:
        """Return the file's bytes from an RVA to the end of its section. `what` is there, for messages."""
        section = self.section_at(address)
        if not section:
            raise self.error(f"{what} is at {address:#x}, which is in no section")
        stored = memoryview(self.data)[section.offset :][: min(section.stored_size, section.size)]
        return stored[address - section.address :]

    def table(self, address: int, dtype: Any, count: int, what: str) -> Column:
        """Return `count` items at an RVA."""
        stored = self.stored_from(address, what) if count else b""
        if count * np.dtype(dtype).itemsize > len(stored):
            raise self.error(f"{what} at {address:#x}, of {count} entries, passes the end of its section")
        return np.frombuffer(stored, dtype, count)

    def directory(self, number: pe.Directory, dtype: Any) -> Column:
        """Return a directory that is an array of records."""
        address, size = self.directories[number]
        what = f"the {number.name.lower().replace('_', ' ')} directory"
        return self.table(address, dtype, size // np.dtype(dtype).itemsize if address else 0, what)

    def exports(self) -> tuple[bytes, list[ImageExport]]:
        """Return the name that the DLL gives itself, and its exports by rising ordinal."""
        start, size = self.directories[pe.Directory.EXPORT]
        if not start:
            return b"", []
        header = _fields(self.table(start, pe.EXPORT_DIRECTORY, 1, "the export directory"))
        addresses = self.table(header["addresses"], "<u4", header["address_count"], "the export address table")
        name_places = self.table(header["names"], "<u4", header["name_count"], "the export name table")
        positions = self.table(header["name_ordinals"], "<u2", header["name_count"], "the export ordinal table")
        if len(positions) and positions.max() >= len(addresses):
            raise self.error(f"an export's name stands for entry {positions.max()} of {len(addresses)}")
        strings = _Strings(self)
        names_at: dict[int, list[bytes]] = {}
        for position, place in zip(positions.tolist(), name_places.tolist(), strict=True):
            names_at.setdefault(position, []).append(strings.at(place, "an export's name"))
        exports = []
        for position in addresses.nonzero()[0].tolist():
            address, ordinal = int(addresses[position]), header["first_ordinal"] + position
            # An entry that points into the directory itself is the name of another DLL's export.
            forward = strings.at(address, "a forwarded export") if start <= address < start + size else b""
            section = self.section_at(address)
            is_data = not forward and not (section and section.flags & coff.IMAGE_SCN_MEM_EXECUTE)
            exports += [
                ImageExport(Export(name, b"", forward, ordinal, is_data, not name), 0 if forward else address)
                for name in names_at.get(position, [b""])
            ]
        return strings.at(header["name"], "the DLL's name") if header["name"] else b"", exports

    def imports(self) -> list[ImageImport]:
        """Return what the image takes from DLLs when it is loaded."""
        start = self.directories[pe.Directory.IMPORT][0]
        if not start:
            return []
        strings, imports = _Strings(self), []
        for descriptor in self._terminated(start, pe.IMPORT_DESCRIPTOR, "the import directory"):
            dll, slots = strings.at(int(descriptor["name"]), "an imported DLL's name"), int(descriptor["address_table"])
            entries = self._terminated(int(descriptor["lookup_table"]) or slots, "<u8", "an import lookup table")
            strings.spend(entries.nbytes)
            for number, entry in enumerate(entries.tolist()):
                # A name follows two bytes that guess its place in the DLL's table.
                name = b"" if entry & pe.BY_ORDINAL else strings.at(entry + 2, "an import's name")
                imports.append(ImageImport(Import(dll, name, False, 0 if name else entry & 0xFFFF), slots + 8 * number))
        return imports

    def base_relocations(self) -> list[tuple[int, int]]:
        """Return the RVA and the type of each field that Windows adjusts when it moves the image."""
        words = self.directory(pe.Directory.BASE_RELOCATION, "<u2").tolist()
        found, at = [], 0
        while at + 4 <= len(words):
            page, size = (words[low] | words[low + 1] << 16 for low in (at, at + 2))
            if size < 8 or size % 2 or at + size // 2 > len(words):
                raise self.error(f"the base relocations of page {page:#x} claim {size} bytes")
            found += [(page + (word & 0xFFF), word >> 12) for word in words[at + 4 : at + size // 2] if word >> 12]
            at += size // 2
        return found

    def symbol_table(self) -> bytes:
        """Return an object that has only the image's section names and symbols. Only GNU's linker leaves symbols."""
        start, count = self.header["symbols_offset"], self.header["symbol_count"]
        headers = np.zeros(len(self.sections), records.SECTION_HEADER)
        headers["name"] = [section.name for section in self.sections]
        header = np.zeros(1, records.FILE_HEADER)
        header["machine"], header["section_count"] = self.header["machine"], len(headers)
        header["symbols_offset"], header["symbol_count"] = header.nbytes + headers.nbytes, count if start else 0
        return header.tobytes() + headers.tobytes() + (self.data[start:] if start else b"")

    def error(self, what: str) -> FormatError:
        """Return the error for some damage."""
        return FormatError(Diagnostic(self.label, what, _DAMAGED))

    def _terminated(self, address: int, dtype: Any, what: str) -> Column:
        """Return the items before the first one that is all zeros."""
        stored, size = self.stored_from(address, what), np.dtype(dtype).itemsize
        for offset in range(0, len(stored), size):
            if stored[offset : offset + size] == bytes(size):
                return np.frombuffer(stored[:offset], dtype)
        raise self.error(f"{what} at {address:#x} has no end")


class _Strings:
    """Reads an image's names, up to a total that its size can justify."""

    def __init__(self, image: Image) -> None:
        self.image, self.allowance = image, _MAX_NAME_SHARING * len(image.data)

    def at(self, address: int, what: str) -> bytes:
        stored = self.image.stored_from(address, what)
        for limit in (256, MAX_NAME_SIZE):
            text, terminator, _ = bytes(stored[:limit]).partition(b"\0")
            if terminator:
                self.spend(len(text))
                return text
        raise self.image.error(f"{what} at {address:#x} has no end")

    def spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise self.image.error("its tables of names overlap many times over")


def read_image(data: bytes, label: str) -> Image:
    """Read the headers of an x86-64 image, which messages call `label`."""

    def items(offset: int, dtype: np.dtype[Any], count: int, what: str) -> Column:
        if offset + count * dtype.itemsize > len(data):
            raise FormatError(Diagnostic(label, f"the file ends inside {what}, at {len(data):#x}", _DAMAGED))
        return np.frombuffer(data, dtype, count, offset)

    offset = int.from_bytes(data[pe.DOS_HEADER_SIZE - 4 : pe.DOS_HEADER_SIZE], "little")
    if not is_image(data) or not data.startswith(pe.SIGNATURE, offset):
        raise FormatError(Diagnostic(label, f"not a PE image: there is no PE signature at {offset:#x}", _DAMAGED))
    offset += len(pe.SIGNATURE)
    header = _fields(items(offset, records.FILE_HEADER, 1, "the file header"))
    if header["machine"] != coff.IMAGE_FILE_MACHINE_AMD64:
        what = f"the image is for {machine_name(header['machine'])}; only x86-64 is supported on Windows"
        raise FormatError(Diagnostic(label, what, "use the x86-64 build"))
    offset += records.FILE_HEADER.itemsize
    optional = _fields(items(offset, pe.OPTIONAL_HEADER, 1, "the optional header"))
    count, size = min(optional["directory_count"], pe.DIRECTORY_COUNT), header["optional_header_size"]
    if optional["magic"] != pe.PE32_PLUS or size < pe.OPTIONAL_HEADER.itemsize + count * pe.DIRECTORY.itemsize:
        what = f"the optional header, of {size} bytes with the magic number {optional['magic']:#x}, is not PE32+"
        raise FormatError(Diagnostic(label, what, _DAMAGED))
    directories = items(offset + pe.OPTIONAL_HEADER.itemsize, pe.DIRECTORY, count, "the data directories").tolist()
    directories += [(0, 0)] * (pe.DIRECTORY_COUNT - count)

    headers = items(offset + size, records.SECTION_HEADER, header["section_count"], "the section headers")
    sections = [
        ImageSection(name.partition(b"\0")[0], address, size or stored, start, stored if start else 0, flags)
        for name, size, address, stored, start, *_, flags in headers.tolist()
    ]
    image = Image(label, data, header, optional, directories, sections)
    end = 0
    for number, section in enumerate(sections, 1):
        if section.stored_size and section.offset + min(section.stored_size, section.size) > len(data):
            raise image.error(f"section {number}, of {section.stored_size} bytes, passes the file's end")
        if section.address < end:
            raise image.error(f"section {number} starts at {section.address:#x}, before the previous one ends")
        end = section.address + section.size
    if sum(min(section.stored_size, section.size) for section in sections) > len(data):
        raise image.error("its sections overlap in the file")
    return image


def _fields(one: Column) -> dict[str, int]:
    return dict(zip(one.dtype.names or (), one[0].tolist(), strict=True))

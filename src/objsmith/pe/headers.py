"""The headers of an image, and the file that they start. Each value is what Microsoft's and LLVM's linkers write."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from objsmith.binary import align_up
from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff import records
from objsmith.columns.arrays import Bytes
from objsmith.columns.records import pack
from objsmith.pe.settings import Settings

PAGE_SIZE, FILE_ALIGN = 4096, 512

_OLDEST_WINDOWS = 6  # Vista
_LINKER_VERSION = 14  # that of Visual Studio 2015, which introduced ucrtbase.dll
_DOS_CODE = bytes.fromhex(
    "0e 1f"  # push %cs; pop %ds
    "ba0e00 b409 cd21"  # print the text that follows the code
    "b8014c cd21"  # exit(1)
)
# The fields of the DOS header that are not 0: the file's size in bytes and in pages, the header's in paragraphs,
# and the offsets of DOS's relocations and of the PE signature.
_DOS_PROGRAM = (
    b"MZ\x78\0\x01\0\0\0\x04\0".ljust(0x18, b"\0")
    + b"\x40".ljust(0x24, b"\0")
    + b"\x78\0\0\0"
    + (_DOS_CODE + b"This program cannot be run in DOS mode.$").ljust(0x38, b"\0")
)
_OPTIONAL_SIZE = pe.OPTIONAL_HEADER.itemsize + pe.DIRECTORY_COUNT * pe.DIRECTORY.itemsize

Directories = Mapping[pe.Directory, tuple[int, int]]  # the RVA and size of each table


class OutputSection(NamedTuple):
    """One section of the image."""

    name: bytes
    permissions: int  # IMAGE_SCN_MEM_*
    address: int
    size: int
    stored_size: int  # zeros make up the rest, and take no room in the file

    @property
    def flags(self) -> int:
        """The section header's flags."""
        if self.permissions & coff.IMAGE_SCN_MEM_EXECUTE:
            return self.permissions | coff.IMAGE_SCN_CNT_CODE
        is_data = self.stored_size or self.name == b".data"
        return self.permissions | (
            coff.IMAGE_SCN_CNT_INITIALIZED_DATA if is_data else coff.IMAGE_SCN_CNT_UNINITIALIZED_DATA
        )


def image_base(is_dll: bool) -> int:
    """Return the address that the image is linked for. Windows then picks another at random."""
    return 0x180000000 if is_dll else 0x140000000


def headers_size(section_count: int) -> int:
    """Return the room that the headers take in the file."""
    fixed = len(_DOS_PROGRAM) + len(pe.SIGNATURE) + records.FILE_HEADER.itemsize + _OPTIONAL_SIZE
    return align_up(fixed + section_count * records.SECTION_HEADER.itemsize, FILE_ALIGN)


def encode_file(
    memory: Bytes,
    outputs: Sequence[OutputSection],
    directories: Directories,
    entry: int,
    settings: Settings,
    is_dll: bool,
) -> bytes:
    """Return the file for an image, given as it lies in memory."""
    offset = size_of_headers = headers_size(len(outputs))
    section_headers, contents = [], []
    stored = dict.fromkeys((coff.IMAGE_SCN_CNT_CODE, coff.IMAGE_SCN_CNT_INITIALIZED_DATA), 0)
    for output in outputs:
        size = align_up(output.stored_size, FILE_ALIGN)
        name = output.name[: coff.NAME_SIZE].decode(errors="ignore").encode()  # cut between characters
        section_headers.append(
            (name, output.size, output.address, size, offset if size else 0, 0, 0, 0, 0, output.flags)
        )
        contents.append(memory[output.address : output.address + size].data)
        offset += size
        for flag in stored:
            stored[flag] += size if output.flags & flag else 0

    file_flags = pe.IMAGE_FILE_EXECUTABLE_IMAGE | pe.IMAGE_FILE_LARGE_ADDRESS_AWARE | pe.IMAGE_FILE_DLL * is_dll
    file_header = pack(
        records.FILE_HEADER,
        machine=coff.IMAGE_FILE_MACHINE_AMD64,
        section_count=len(outputs),
        optional_header_size=_OPTIONAL_SIZE,
        flags=file_flags,
    )
    optional_header = pack(
        pe.OPTIONAL_HEADER,
        magic=pe.PE32_PLUS,
        linker_major=_LINKER_VERSION,
        code_size=stored[coff.IMAGE_SCN_CNT_CODE],
        data_size=stored[coff.IMAGE_SCN_CNT_INITIALIZED_DATA],
        entry=entry,
        code_start=next((output.address for output in outputs if output.flags & coff.IMAGE_SCN_CNT_CODE), 0),
        image_base=image_base(is_dll),
        section_align=PAGE_SIZE,
        file_align=FILE_ALIGN,
        os_major=_OLDEST_WINDOWS,
        image_major=settings.version[0],
        image_minor=settings.version[1],
        subsystem_major=_OLDEST_WINDOWS,
        image_size=align_up(max(size_of_headers, *(output.address + output.size for output in outputs)), PAGE_SIZE),
        headers_size=size_of_headers,
        subsystem=pe.SUBSYSTEMS[settings.subsystem],
        dll_flags=pe.IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA
        | pe.IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
        | pe.IMAGE_DLLCHARACTERISTICS_NX_COMPAT
        | pe.IMAGE_DLLCHARACTERISTICS_TERMINAL_SERVER_AWARE * (not is_dll),
        stack_reserved=settings.stack[0],
        stack_committed=settings.stack[1],
        heap_reserved=settings.heap[0],
        heap_committed=settings.heap[1],
        directory_count=pe.DIRECTORY_COUNT,
    )
    ranges = [directories.get(number, (0, 0)) for number in pe.Directory]
    table = np.array([(address if size else 0, size) for address, size in ranges], pe.DIRECTORY).tobytes()
    headers = _DOS_PROGRAM + pe.SIGNATURE + file_header + optional_header + table
    headers += np.array(section_headers, records.SECTION_HEADER).tobytes()
    return b"".join([headers.ljust(size_of_headers, b"\0"), *contents])

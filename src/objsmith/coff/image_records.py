"""The structures and numbers of PE images (programs and DLLs), beyond those that they share with objects.

An RVA is a "relative virtual address": a distance from the start of the image in memory.
"""

from enum import IntEnum

from objsmith.columns.records import record

DOS_HEADER_SIZE = 0x40  # it ends with the offset of SIGNATURE
SIGNATURE = b"PE\0\0"
PE32_PLUS = 0x20B  # the optional header's magic number in a 64-bit image

IMAGE_FILE_EXECUTABLE_IMAGE = 0x2
IMAGE_FILE_LARGE_ADDRESS_AWARE = 0x20
IMAGE_FILE_DLL = 0x2000

IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA = 0x20
IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE = 0x40
IMAGE_DLLCHARACTERISTICS_NX_COMPAT = 0x100
IMAGE_DLLCHARACTERISTICS_TERMINAL_SERVER_AWARE = 0x8000

SUBSYSTEMS = {"windows": 2, "console": 3}

IMAGE_REL_BASED_DIR64 = 10
BY_ORDINAL = 1 << 63  # in an import lookup table

OPTIONAL_HEADER = record(
    "magic:u2 linker_major:u1 linker_minor:u1 code_size:u4 data_size:u4 zeros_size:u4 entry:u4 code_start:u4"
    " image_base:u8 section_align:u4 file_align:u4 os_major:u2 os_minor:u2 image_major:u2 image_minor:u2"
    " subsystem_major:u2 subsystem_minor:u2 reserved:u4 image_size:u4 headers_size:u4 checksum:u4 subsystem:u2"
    " dll_flags:u2 stack_reserved:u8 stack_committed:u8 heap_reserved:u8 heap_committed:u8 loader_flags:u4"
    " directory_count:u4"
)
DIRECTORY = record("address:u4 size:u4")
DIRECTORY_COUNT = 16
EXPORT_DIRECTORY = record(
    "flags:u4 timestamp:u4 version:u4 name:u4 first_ordinal:u4 address_count:u4 name_count:u4"
    " addresses:u4 names:u4 name_ordinals:u4"
)
IMPORT_DESCRIPTOR = record("lookup_table:u4 timestamp:u4 forwarder_chain:u4 name:u4 address_table:u4")
TLS_DIRECTORY = record("start:u8 end:u8 index:u8 callbacks:u8 zeros_size:u4 flags:u4")


class Directory(IntEnum):
    """The tables that the optional header points to."""

    EXPORT = 0
    IMPORT = 1
    RESOURCE = 2
    EXCEPTION = 3
    CERTIFICATE = 4
    BASE_RELOCATION = 5
    DEBUG = 6
    ARCHITECTURE = 7
    GLOBAL_POINTER = 8
    TLS = 9
    LOAD_CONFIG = 10
    BOUND_IMPORT = 11
    IMPORT_ADDRESS_TABLE = 12
    DELAY_IMPORT = 13
    CLR_RUNTIME = 14
    RESERVED = 15

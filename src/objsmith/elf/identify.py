"""Say what a file is when it is not the ELF64 little-endian file that was wanted."""

import os
import re

from objsmith.columns.records import struct_of
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER
from objsmith.errors import Diagnostic

IDENTITY = elf.MAGIC, elf.ELFCLASS64, elf.ELFDATA2LSB  # the first three fields of the files that we read
_KIND = struct_of(FILE_HEADER, "magic", "word_size", "byte_order", "type", "machine")
_FOR_LINUX = "compile for x86_64-linux-gnu or aarch64-linux-gnu"
_FOREIGN_CODE = (
    (
        (b"BC\xc0\xde", b"\xde\xc0\x17\x0b"),
        "LLVM bitcode, which holds no machine code",
        "compile without -flto and -emit-llvm, or turn it into an object with llc -filetype=obj",
    ),
    ((b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe"), "Mach-O (macOS), not ELF", _FOR_LINUX),
    ((b"\x64\x86", b"\x64\xaa", b"\x4c\x01", b"\0\0\xff\xff"), "COFF (Windows), not ELF", _FOR_LINUX),
    ((b"MZ\x90", b"MZ\x78\0"), "PE/COFF (Windows), not ELF", _FOR_LINUX),
    ((b"\0asm",), "a WebAssembly module, not ELF", _FOR_LINUX),
)
_CONTAINERS = (
    ((b"!<arch>\n", b"!<thin>\n"), "an archive", "name one of its members, extracted with ar x"),
    ((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"), "compressed", "unpack it first"),
)
_LANGUAGE_OF_SUFFIX = {
    "c": "C", "h": "C", "cc": "C++", "cpp": "C++", "cxx": "C++", "s": "assembly", "asm": "assembly",
    "ll": "LLVM IR", "rs": "Rust", "go": "Go", "py": "Python", "zig": "Zig",
}  # fmt: skip


def kind_of(data: bytes | memoryview) -> tuple[int, int]:
    """Return e_type and e_machine of a file that starts with a whole ELF64 little-endian header; else two zeros."""
    if len(data) < _KIND.size:
        return 0, 0
    magic, word_size, byte_order, file_type, machine = _KIND.unpack_from(data)
    return (file_type, machine) if (magic, word_size, byte_order) == IDENTITY else (0, 0)


def is_foreign_code(head: bytes) -> bool:
    """Tell whether a file's first bytes are those of compiled code in a format other than ELF."""
    return any(head.startswith(magics) for magics, _, _ in _FOREIGN_CODE)


def known_other_kind(name: str, head: bytes) -> Diagnostic | None:
    """Recognise, from its name and first 64 bytes, a file of a kind that we do not read."""
    if not head:
        return Diagnostic(name, "the file is empty", "check the step that wrote it")
    if head.startswith(elf.MAGIC):
        return _other_elf(name, head)
    for magics, kind, hint in _FOREIGN_CODE + _CONTAINERS:
        if head.startswith(magics):
            return Diagnostic(name, f"the file is {kind}", hint)
    if language := _LANGUAGE_OF_SUFFIX.get(os.path.splitext(name)[1][1:].lower()):
        return Diagnostic(name, f"the file is {language} source, not an object", "compile it first")
    return None


def not_elf(name: str, head: bytes) -> Diagnostic:
    """Explain why a file with these first 64 bytes is no ELF64 little-endian file."""
    if re.fullmatch(rb"[\s -~]+", head):
        unknown = Diagnostic(name, "not an ELF file, but text", "check the path; source code must be compiled first")
    else:
        unknown = Diagnostic(name, f"not an ELF file: it starts with {head[:8].hex(' ')}", "check the path")
    return known_other_kind(name, head) or unknown


def _other_elf(name: str, head: bytes) -> Diagnostic | None:
    if head[4:5] not in (b"", bytes([elf.ELFCLASS64])):
        kind = "32-bit ELF" if head[4] == 1 else f"ELF of unknown class {head[4]}"
        return Diagnostic(name, f"the file is {kind}; only 64-bit is supported", _FOR_LINUX)
    if head[5:6] not in (b"", bytes([elf.ELFDATA2LSB])):
        return Diagnostic(name, "the file is big-endian ELF; only little-endian is supported", _FOR_LINUX)
    if len(head) < FILE_HEADER.itemsize:
        return Diagnostic(name, f"the ELF header is cut off after {len(head)} bytes", "rebuild the file")
    return None

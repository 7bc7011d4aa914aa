"""The contents of SHF_COMPRESSED sections: a header, then a zlib or zstd stream."""

from typing import Literal

import numpy as np

from objsmith.columns.records import pack
from objsmith.elf import constants as elf
from objsmith.elf.headers import DAMAGED
from objsmith.elf.records import COMPRESSION_HEADER, GNU_COMPRESSION_HEADER, GNU_MAGIC
from objsmith.errors import Diagnostic, FormatError

MAX_SIZE = 1 << 32  # of a section's contents, once decompressed
_STEP = 1 << 24

Method = Literal["zlib", "zlib-gnu", "zstd"]


def compress(contents: bytes | bytearray | memoryview, align: int, method: Literal["zlib", "zstd"]) -> bytes:
    """Return a compressed section, header included; `align` is that of the contents."""
    if method == "zlib":
        import zlib

        kind, stream = elf.ELFCOMPRESS_ZLIB, zlib.compress(contents, 1)
    else:
        import zstandard

        kind, stream = elf.ELFCOMPRESS_ZSTD, zstandard.compress(contents, 1)
    return pack(COMPRESSION_HEADER, type=kind, size=memoryview(contents).nbytes, addralign=align) + stream


def compressed(
    name: bytes, flags: int, align: int, contents: bytes | bytearray | memoryview, method: Method
) -> tuple[bytes, int, int, bytes]:
    """Return the name, flags, alignment and contents of a debug section once it is compressed."""
    if method != "zlib-gnu":
        return name, flags | elf.SHF_COMPRESSED, 8, compress(contents, align, method)
    stream = compress(contents, align, "zlib")[COMPRESSION_HEADER.itemsize :]
    header = GNU_MAGIC + len(contents).to_bytes(8, "big")
    return b".z" + name.removeprefix(b"."), flags, 1, header + stream


def decompress(section: bytes | memoryview, where: str) -> bytes:
    """Return the contents of a compressed section. Memory follows the stream, never the declared size."""
    is_gnu = section[: len(GNU_MAGIC)] == GNU_MAGIC
    header_size = (GNU_COMPRESSION_HEADER if is_gnu else COMPRESSION_HEADER).itemsize
    if len(section) < header_size:
        what = f"a compressed section of {len(section)} bytes has no room for its header"
        raise FormatError(Diagnostic(where, what, DAMAGED))
    if is_gnu:
        kind, size = elf.ELFCOMPRESS_ZLIB, int.from_bytes(section[len(GNU_MAGIC) : header_size], "big")
    else:
        kind, _, size, _ = np.frombuffer(section, COMPRESSION_HEADER, 1).item()
    if kind not in _DECOMPRESSOR_OF_KIND:
        raise FormatError(Diagnostic(where, f"unknown compression type {kind}", "compile with -gz=zlib or none"))
    if size > MAX_SIZE:
        what = f"the section would decompress to {size} bytes; the limit is {MAX_SIZE}"
        raise FormatError(Diagnostic(where, what, "compile with -gz=none"))
    # One byte more shows a stream that is too long.
    contents = _DECOMPRESSOR_OF_KIND[kind](memoryview(section)[header_size:], size + 1, where)
    if len(contents) != size:
        found = "more" if len(contents) > size else len(contents)
        what = f"the section should decompress to {size} bytes, but holds {found}"
        raise FormatError(Diagnostic(where, what, DAMAGED))
    return contents


def _from_zlib(stream: memoryview, limit: int, where: str) -> bytes:
    import zlib

    decompressor = zlib.decompressobj()
    try:
        contents = decompressor.decompress(stream, limit)
    except zlib.error as error:
        raise FormatError(Diagnostic(where, f"bad zlib stream: {error}", DAMAGED)) from None
    if len(contents) < limit and not decompressor.eof:
        raise FormatError(Diagnostic(where, "the zlib stream is cut off", DAMAGED))
    return contents


def _from_zstd(stream: memoryview, limit: int, where: str) -> bytes:
    import zstandard

    # lld and mold write several frames. A read allocates all that it is asked for, hence the steps.
    reader = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
    parts = []
    try:
        while limit and (part := reader.read(min(limit, _STEP))):
            parts.append(part)
            limit -= len(part)
    except zstandard.ZstdError as error:
        raise FormatError(Diagnostic(where, f"bad zstd stream: {error}", DAMAGED)) from None
    return b"".join(parts)


_DECOMPRESSOR_OF_KIND = {elf.ELFCOMPRESS_ZLIB: _from_zlib, elf.ELFCOMPRESS_ZSTD: _from_zstd}

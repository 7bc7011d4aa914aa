"""Chunks: the blocks of bytes that the linker generates itself, as layout sees them."""

from objsmith.columns.arrays import Bytes
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen

READ_ONLY = elf.SHF_ALLOC
WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE
CODE = elf.SHF_ALLOC | elf.SHF_EXECINSTR

Contents = dict[str, bytes | Bytes]  # by the chunk's key


class Chunk(Frozen):
    """A generated block. It goes at the end of the output section `section`, and is often all of it."""

    key: str  # names it within one link
    section: bytes
    type: int
    flags: int
    align: int
    size: int
    entsize: int = 0
    link: str = ""  # sh_link, as the key of a chunk
    info: int | str | tuple[bytes, int] = 0  # sh_info: a number, or the key of a chunk or of an output section
    contents: bytes | Bytes | None = None  # given if they do not depend on addresses


def whole_section(
    name: str, type: int, flags: int, align: int, size: int | bytes | Bytes, entsize: int = 0, link: str = "",
    info: int | str = 0,
) -> Chunk:  # fmt: skip
    """Describe a chunk whose key is its section's name. In place of a size, `size` may be the contents."""
    count, contents = (size, None) if isinstance(size, int) else (len(size), size)
    return Chunk(name, name.encode(), type, flags, align, count, entsize, link, info, contents)

"""Contents that the linker generates, as layout sees them."""

from objsmith.columns.arrays import Bytes
from objsmith.elf import constants as elf
from objsmith.frozen import Frozen

READ_ONLY = elf.SHF_ALLOC
WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE
CODE = elf.SHF_ALLOC | elf.SHF_EXECINSTR

Contents = dict[str, bytes | Bytes]  # by the part's key


class Part(Frozen):
    """A block that goes at the end of the output section of its name."""

    key: str
    section: bytes
    type: int
    flags: int
    align: int
    size: int
    entsize: int = 0
    link: str = ""  # the key of the part that sh_link names
    info: int | str | tuple[bytes, int] = 0  # sh_info, or the key of the part or output that it names
    contents: bytes | Bytes | None = None  # if they do not depend on addresses


def whole_section(
    name: str, section_type: int, flags: int, align: int, size: int | bytes | Bytes, **header: int | str
) -> Part:
    """Describe a part that is named after its section; `size` may be the contents themselves."""
    contents = None if isinstance(size, int) else size
    size = size if isinstance(size, int) else len(size)
    return Part(name, name.encode(), section_type, flags, align, size, contents=contents, **header)  # type: ignore[arg-type]

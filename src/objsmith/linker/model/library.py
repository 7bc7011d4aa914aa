"""What a link needs to know of a shared library."""

from objsmith.columns.arrays import Column, Ints, Mask, where
from objsmith.columns.strings import Hashes, StringIndex, Strings
from objsmith.elf.versions import Version
from objsmith.frozen import Frozen, cached_property


class SharedLibrary(Frozen):
    """A library's dynamic entries and global symbols. Nothing here refers to the file any more."""

    name: str
    machine: int
    soname: bytes | None
    needed: tuple[bytes, ...]
    runpath: tuple[str, ...]
    auditors: tuple[str, ...]
    warnings: dict[bytes, bytes]  # what to tell whoever uses a name
    version_names: dict[int, bytes]  # by number, without the base version
    needed_versions: tuple[Version, ...]  # without which it will not load

    names: Strings
    hashes: Hashes
    is_defined: Mask
    is_default: Mask  # defined, and found by its plain name
    is_weak: Mask
    type: Column
    other: Column
    value: Column
    size: Column
    version: Column
    section: Column
    section_align: Ints
    is_read_only: Mask  # once the dynamic linker has relocated it
    is_zero_filled: Mask | bool = False

    @cached_property
    def definitions(self) -> StringIndex:
        """The names that the library defines in any version."""
        rows = where(self.is_defined)
        return StringIndex.of(self.names.take(rows), self.hashes[rows])

"""An object that is complete, but not yet a file of any format."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import Ints, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.strings import PADDING, Strings
from objsmith.elf.objectfile import RelocationTable, Section
from objsmith.files import StrPath
from objsmith.targets.model import Target


class Finished(Protocol):
    """An object in its platform's format."""

    def to_bytes(self) -> bytes:
        """Return the file."""

    def write(self, path: StrPath) -> None:
        """Write the file; a failure leaves the old one whole."""


class Assembled(NamedTuple):
    """Sections, symbols and relocations, with the references checked and the unwind and line tables encoded.

    The loader places this directly, and a finisher makes an ELF or a COFF file of it. For either, sections
    and symbols are described with ELF's flags and types, and every relocation has an explicit addend.
    """

    target: Target
    sections: list[Section]  # the first is the null section; `group` is the id of a COMDAT group's signature, or 0
    section_symbols: list[int]  # by section: the id of the symbol for its first byte
    # By symbol id.
    names: list[str]
    section: Ints  # 0 if it is undefined or unused; or ABSOLUTE, COMMON
    value: Ints
    size: Ints
    attributes: Ints  # st_info, with st_other above it
    defined: Ints  # ids in the order of their definitions, without the sections' own
    undefined: list[int]
    relocations: RelocationTable  # `symbol` is an id
    without_unwind: Mapping[str, str]  # by function's name: why it has no unwind record
    finisher: "Callable[[Assembled], Finished]"
    declared: Mapping[int, int] = {}  # by id: the attributes that the caller gave a name of another object
    separate_sections: Sequence[int] = ()  # those that hold one symbol, so that a linker can drop it
    function_table: int = 0  # the section that is the generated `.pdata`, if there is one

    def to_bytes(self) -> bytes:
        """Return the object as a file."""
        return self.finisher(self).to_bytes()

    def write(self, path: StrPath) -> None:
        """Write the object to a file."""
        self.finisher(self).write(path)


def encoded_names(names: Sequence[str], ids: Ints) -> Strings:
    """Return the names of some symbols as a column, in a buffer that has each once, followed by a NUL."""
    chosen = np.fromiter(names, object, len(names)).take(ids).tolist()
    data = as_bytes(encode_name("\0".join(chosen)) + bytes(PADDING + 1))
    end = where(data == 0)[: len(ids)]
    start = np.zeros(len(ids), np.int64)
    start[1:] = end[:-1] + 1
    return Strings(data, start, end - start)

"""What a DLL offers and what a program takes from it, whichever kind of file says so."""

from typing import NamedTuple

SLOT_PREFIX = b"__imp_"  # `__imp_puts` is the slot in which Windows puts the address of `puts`
MAX_ORDINAL = 0xFFFF


class Export(NamedTuple):
    """One entry of a DLL's export table. A DLL numbers its exports; that number is the ordinal."""

    name: bytes
    symbol: bytes = b""  # what it stands for in the objects, if that has another name
    forward: bytes = b""  # or the export of another DLL that it stands for, as in "kernel32.Sleep"
    ordinal: int = 0  # 0: the linker chooses
    is_data: bool = False
    is_nameless: bool = False  # the DLL lists only the ordinal
    is_private: bool = False  # it is left out of import libraries
    public_name: bytes = b""  # what the DLL lists, if that is not `name`

    @property
    def listed_name(self) -> bytes:
        """What the DLL's export table calls it."""
        return self.public_name or self.name

    @property
    def own_symbol(self) -> bytes:
        """The symbol that the objects must define for it; empty if it is forwarded."""
        return b"" if self.forward else self.symbol or self.name

    def standing_for(self, other: bytes) -> "Export":
        """Return the export as `NAME=other` defines it: a dot marks another DLL's export."""
        return self._replace(forward=other) if b"." in other else self._replace(symbol=other)


class Import(NamedTuple):
    """Where a name comes from when the program starts."""

    dll: bytes
    name: bytes  # in that DLL; empty to go by the ordinal
    is_data: bool = False
    ordinal: int = 0


def imports_of(dll: bytes, exports: list[Export]) -> dict[bytes, Import]:
    """Return how to import each of a DLL's exports, by the name that objects use."""
    return {
        export.name: Import(dll, b"", export.is_data, export.ordinal)
        if export.is_nameless
        else Import(dll, export.listed_name, export.is_data)
        for export in exports
        if export.name and not export.is_private
    }

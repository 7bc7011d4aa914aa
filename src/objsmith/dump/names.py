"""What ELF's numbers are called. A number with no name is shown in hex."""

from functools import cache

from objsmith import targets
from objsmith.dump.table import Memo
from objsmith.elf import constants as elf


def _constants(prefix: str, skip: str = " ") -> dict[int, str]:
    return {
        number: name.removeprefix(prefix)
        for name, number in vars(elf).items()
        if name.startswith(prefix) and not name.startswith(skip)
    }


def _names(known: dict[int, str]) -> Memo:
    return Memo(lambda number: known.get(number) or f"{number:#x}")


def _flags(known: dict[int, str], separator: str) -> Memo:
    def spell(flags: int) -> str:
        names = separator.join(name for bit, name in known.items() if flags & bit)
        others = flags & ~sum(known)
        return f"{names} {others:#x}".lstrip() if others else names

    return Memo(spell)


_BINDINGS, _SYMBOL_TYPES = _constants("STB_"), _constants("STT_")
_VISIBILITIES = _constants("STV_")
_OTHER_TAGS = {
    17: "REL",
    18: "RELSZ",
    19: "RELENT",
    24: "BIND_NOW",
    0x6FFFFEF6: "TLSDESC_PLT",
    0x6FFFFEF7: "TLSDESC_GOT",
}

FILE_TYPES = _names({**_constants("ET_"), 4: "CORE"})
SECTION_TYPES = _names(_constants("SHT_"))
SEGMENT_TYPES = _names(_constants("PT_"))
DYNAMIC_TAGS = _names({**_constants("DT_"), **_OTHER_TAGS})
DYNAMIC_FLAGS = {
    elf.DT_FLAGS: _flags(_constants("DF_", skip="DF_1_"), " "),
    elf.DT_FLAGS_1: _flags(_constants("DF_1_"), " "),
}
SEGMENT_FLAGS = _flags({elf.PF_R: "R", elf.PF_W: "W", elf.PF_X: "X"}, "")
SECTION_FLAGS = _flags(
    {
        elf.SHF_WRITE: "W",
        elf.SHF_ALLOC: "A",
        elf.SHF_EXECINSTR: "X",
        elf.SHF_MERGE: "M",
        elf.SHF_STRINGS: "S",
        elf.SHF_INFO_LINK: "I",
        elf.SHF_LINK_ORDER: "L",
        elf.SHF_GROUP: "G",
        elf.SHF_TLS: "T",
        elf.SHF_COMPRESSED: "C",
        elf.SHF_GNU_RETAIN: "R",
        elf.SHF_EXCLUDE: "E",
    },
    "",
)
# By a symbol's `info` or `other` byte.
BINDINGS = Memo(lambda info: _BINDINGS.get(info >> 4) or f"{info >> 4:#x}")
SYMBOL_TYPES = Memo(lambda info: _SYMBOL_TYPES.get(info & 0xF) or f"{info & 0xF:#x}")
VISIBILITIES = Memo(lambda other: _VISIBILITIES[other & 3])


@cache
def relocation_types(machine: int) -> Memo:
    """Return the names of a machine's relocation types."""
    target = targets.by_machine(machine)
    return _names({reloc.number: reloc.name for reloc in target.relocations} if target else {})

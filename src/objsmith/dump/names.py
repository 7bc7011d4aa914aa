"""What the numbers in a file are called. A number with no name is shown in hex."""

from functools import cache
from types import ModuleType

from objsmith import targets
from objsmith.coff.constants import IMAGE_FILE_MACHINE_AMD64
from objsmith.dump.table import Spellings
from objsmith.elf import constants as elf
from objsmith.targets.model import Target


def constants(module: ModuleType, prefix: str, skip: str = " ") -> dict[int, str]:
    """Return the names, without the prefix, of a module's constants that have it."""
    return {
        number: name.removeprefix(prefix)
        for name, number in vars(module).items()
        if name.startswith(prefix) and not name.startswith(skip)
    }


def named_numbers(known: dict[int, str]) -> Spellings:
    """Return a table that spells numbers."""
    return Spellings(lambda number: known.get(number) or f"{number:#x}")


def named_flags(known: dict[int, str], separator: str) -> Spellings:
    """Return a table that spells sets of flags."""

    def spell(flags: int) -> str:
        names = separator.join(name for bit, name in known.items() if flags & bit)
        others = flags & ~sum(known)
        return f"{names} {others:#x}".lstrip() if others else names

    return Spellings(spell)


_BINDINGS, _SYMBOL_TYPES = constants(elf, "STB_"), constants(elf, "STT_")
_VISIBILITIES = constants(elf, "STV_")
_OTHER_TAGS = {
    17: "REL",
    18: "RELSZ",
    19: "RELENT",
    24: "BIND_NOW",
    0x6FFFFEF6: "TLSDESC_PLT",
    0x6FFFFEF7: "TLSDESC_GOT",
}

FILE_TYPES = named_numbers({**constants(elf, "ET_"), 4: "CORE"})
SECTION_TYPES = named_numbers(constants(elf, "SHT_"))
SEGMENT_TYPES = named_numbers(constants(elf, "PT_"))
DYNAMIC_TAGS = named_numbers({**constants(elf, "DT_"), **_OTHER_TAGS})
DYNAMIC_FLAGS = {
    elf.DT_FLAGS: named_flags(constants(elf, "DF_", skip="DF_1_"), " "),
    elf.DT_FLAGS_1: named_flags(constants(elf, "DF_1_"), " "),
}
SEGMENT_FLAGS = named_flags({elf.PF_R: "R", elf.PF_W: "W", elf.PF_X: "X"}, "")
SECTION_FLAGS = named_flags(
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
BINDINGS = Spellings(lambda info: _BINDINGS.get(info >> 4) or f"{info >> 4:#x}")
SYMBOL_TYPES = Spellings(lambda info: _SYMBOL_TYPES.get(info & 0xF) or f"{info & 0xF:#x}")
VISIBILITIES = Spellings(lambda other: _VISIBILITIES[other & 3])


def target_of(machine: int) -> Target | None:
    """Return the target for a header's machine number. ELF has no machine with the number that COFF gives x86-64."""
    return targets.by_name("windows_x86_64") if machine == IMAGE_FILE_MACHINE_AMD64 else targets.by_machine(machine)


@cache
def relocation_types(machine: int) -> Spellings:
    """Return the names of a machine's relocation types."""
    target = target_of(machine)
    return named_numbers({reloc.number: reloc.name for reloc in target.relocations} if target else {})

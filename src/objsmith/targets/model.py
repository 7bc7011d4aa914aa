"""A target: one frozen value that says all that objsmith knows of a machine and of the platform that it runs."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from objsmith.columns.arrays import Ints
from objsmith.frozen import Frozen, cached_property
from objsmith.targets.linker_abi import Linking
from objsmith.targets.references import Expansion as Expansion
from objsmith.targets.references import Ref as Ref
from objsmith.targets.references import Site
from objsmith.targets.references import Step as Step
from objsmith.targets.relocations import RelocType

if TYPE_CHECKING:
    from objsmith.targets.instructions import InstructionSet


class Unwinding(Frozen):
    """The constants of a machine's call-frame information."""

    code_factor: int
    data_factor: int
    return_column: int
    entry_state: bytes  # DWARF call-frame instructions that hold at a function's first byte
    registers: Mapping[str, int]  # DWARF numbers; a number's first name is the one to print
    pointer_type: RelocType  # 32 bits, relative to the place
    absolute_types: Mapping[int, RelocType] = {}  # by size; line tables need 4 and 8
    signs_return_address: bool = False  # whether `cfi.negate_ra_state` has a meaning

    @cached_property
    def register_names(self) -> Mapping[int, str]:
        """The name to print for each DWARF number."""
        names: dict[int, str] = {}
        for name, number in self.registers.items():
            names.setdefault(number, name)
        return names

    def numbers(self, names: str) -> frozenset[int]:
        """Return the DWARF numbers of some registers, whose names are separated by spaces."""
        return frozenset(self.registers[name] for name in names.split())


def numbered(prefix: str, suffixes: range, first: int) -> dict[str, int]:
    """Give registers such as xmm0 to xmm15 the DWARF numbers from `first` on."""
    return {f"{prefix}{suffix}": number for number, suffix in enumerate(suffixes, first)}


class Platform(Frozen):
    """An operating system, whichever machine it runs on."""

    name: str
    format: Literal["elf", "coff"]  # of its objects


LINUX, WINDOWS = Platform("linux", "elf"), Platform("windows", "coff")


class Convention(Frozen):
    """What a platform's calling convention says about the stack and the registers of one machine."""

    callee_saved: frozenset[int]  # DWARF numbers of the registers that a function must leave as it found them
    red_zone: int = 0  # bytes below the stack pointer that signal handlers leave alone
    home_space: int = 0  # bytes above the return address that a function may overwrite


class Target(Frozen):
    """A machine on a platform. Pass `X86_64`, `AARCH64`, `WINDOWS_X86_64`, or a value of your own.

    Targets with the same `architecture` have the same instructions, registers and alignments. The
    platform decides the object format, and with it the relocations, and the calling convention.
    """

    name: str
    machine: int  # the number for it in a file's header: ELF's e_machine, or COFF's Machine
    nop: bytes  # pads code
    relocations: tuple[RelocType, ...]
    references: Mapping[Ref, tuple[Expansion, ...]]  # the first expansion that matches is used
    unwinding: Unwinding
    instruction_align: int = 1
    function_align: int = 16
    mapping_symbols: tuple[str, str] | None = None  # mark where code, and data, start in a code section
    feature_property: int | None = None  # the GNU property that holds `features`
    features: Mapping[str, int] = {}
    capstone: tuple[str, str] | None = None  # the names of its architecture and mode, for `dump --code`
    linking: Linking | None = None  # without it, objects can be written but not linked
    architecture: str = ""  # the machine's name without the platform's
    platform: Platform = LINUX
    convention: Convention | None = None
    # Gives the tables for decoding, which take time to build. Without them nothing is derived from the code or checked.
    instructions: "Callable[[], InstructionSet] | None" = None
    sites: Callable[[], Mapping[int, Site]] = dict  # gives them by relocation type, if instructions are 32-bit words
    # By relocation type, where the format keeps addends in the fields: what a field holds beyond the addend.
    stored_bias: Mapping[int, int] = {}

    @cached_property
    def reloc_by_number(self) -> Mapping[int, RelocType]:
        """The relocation types by number."""
        return {reloc.number: reloc for reloc in self.relocations}

    @cached_property
    def reloc_by_name(self) -> Mapping[str, RelocType]:
        """The relocation types by ABI name."""
        return {reloc.name: reloc for reloc in self.relocations}

    @cached_property
    def field_sizes(self) -> Ints:
        """By relocation type: the bytes that it changes. Unknown types have 0, and the last entry stands for them."""
        sizes = np.zeros(max(self.reloc_by_number, default=0) + 2, np.int64)
        sizes[list(self.reloc_by_number)] = [reloc.field.size for reloc in self.reloc_by_number.values()]
        return sizes

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

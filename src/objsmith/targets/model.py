"""A target: one frozen value that says all that objsmith knows of a machine."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property

from objsmith.frozen import Frozen
from objsmith.targets.linking import Linking
from objsmith.targets.relocations import Pattern, RelocType
from objsmith.targets.runtime import Runtime


class Ref(IntEnum):
    """A kind of reference, in a compiler's terms. Each target says which relocations it becomes.

    Its offset is that of the 4-byte field on x86-64, and of the first instruction on AArch64.
    Members are integers, so NumPy columns hold them; being negative, none is a relocation's number.
    """

    CALL = -101  # a call or a jump
    ADDRESS = -102  # the target's address, counted from the instruction
    GOT = -103  # the same for a slot that holds the address; for what may lie in another library
    POINTER = -104  # in data: the address itself
    RELATIVE = -105  # in data: 32 bits of distance from the field, as in a jump table
    CALLEE = -106  # as ADDRESS, of a function that is only called: it may be that of a stub
    # x86-64: as ADDRESS and GOT, in an instruction that has an immediate of this many bits after the field.
    ADDRESS_IMM8 = -107
    ADDRESS_IMM16 = -108
    ADDRESS_IMM32 = -109
    GOT_IMM8 = -110
    GOT_IMM32 = -111
    TLS_LOCAL_EXEC = -112  # a thread-local's distance from the thread pointer; for programs only
    TLS_INITIAL_EXEC = -113  # a slot that holds that distance
    TLS_GENERAL_DYNAMIC = -114  # the argument of __tls_get_addr for a thread-local
    TLS_LOCAL_DYNAMIC = -115  # the same for the start of this module's thread-locals
    TLS_OFFSET = -116  # a thread-local's distance from that start
    TLS_DESCRIPTOR = -117  # the whole sequence that calls a thread-local's descriptor

    def __repr__(self) -> str:
        return f"Ref.{self.name}"


class Step(Frozen):
    """One relocation of a reference."""

    type: RelocType
    distance: int = 0  # from the reference's offset
    bias: int = 0  # added to the reference's addend


class Expansion(Frozen):
    """The relocations that a reference becomes, if the code at its offset matches `when`.

    A reference that matches none of its kind's expansions is refused.
    """

    steps: tuple[Step, ...]
    when: Pattern | None = None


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


def numbered(prefix: str, suffixes: range, first: int) -> dict[str, int]:
    """Give registers such as xmm0 to xmm15 the DWARF numbers from `first` on."""
    return {f"{prefix}{suffix}": number for number, suffix in enumerate(suffixes, first)}


class Target(Frozen):
    """A machine. Pass `X86_64`, `AARCH64`, or a value of your own."""

    name: str
    machine: int  # e_machine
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
    runtime: Runtime | None = None  # without it, `link()` supplies no start-up code and no C library

    @cached_property
    def reloc_by_number(self) -> Mapping[int, RelocType]:
        """The relocation types by number."""
        return {reloc.number: reloc for reloc in self.relocations}

    @cached_property
    def reloc_by_name(self) -> Mapping[str, RelocType]:
        """The relocation types by ABI name."""
        return {reloc.name: reloc for reloc in self.relocations}

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

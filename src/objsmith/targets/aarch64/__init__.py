"""The AArch64 System V ABI."""

from typing import TYPE_CHECKING

from objsmith.targets.aarch64.linker_abi import LINKING, NOP, words
from objsmith.targets.aarch64.references import REFERENCES, sites
from objsmith.targets.aarch64.relocations import R
from objsmith.targets.aarch64.unwinding import UNWINDING
from objsmith.targets.model import Convention, Target

if TYPE_CHECKING:
    from objsmith.targets.instructions import InstructionSet


def _instructions() -> "InstructionSet":
    from objsmith.targets.aarch64.instructions import INSTRUCTIONS

    return INSTRUCTIONS


AARCH64 = Target(
    name="aarch64",
    machine=183,
    nop=words(NOP),
    relocations=tuple(R.values()),
    references=REFERENCES,
    unwinding=UNWINDING,
    instruction_align=4,
    mapping_symbols=("$x", "$d"),
    feature_property=0xC0000000,
    features={"bti": 1, "pac": 2, "gcs": 4},
    capstone=("CS_ARCH_ARM64", "CS_MODE_ARM"),
    linking=LINKING,
    instructions=_instructions,
    sites=sites,
    architecture="aarch64",
    convention=Convention(
        UNWINDING.numbers("x19 x20 x21 x22 x23 x24 x25 x26 x27 x28 x29 d8 d9 d10 d11 d12 d13 d14 d15")
    ),
)

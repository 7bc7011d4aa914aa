"""The x86-64 System V psABI."""

from typing import TYPE_CHECKING

from objsmith.targets.model import Convention, Target
from objsmith.targets.x86_64.linker_abi import LINKING
from objsmith.targets.x86_64.references import REFERENCES
from objsmith.targets.x86_64.relocations import R
from objsmith.targets.x86_64.unwinding import UNWINDING

if TYPE_CHECKING:
    from objsmith.targets.instructions import InstructionSet


def _instructions() -> "InstructionSet":
    from objsmith.targets.x86_64.instructions import INSTRUCTIONS

    return INSTRUCTIONS


X86_64 = Target(
    name="x86_64",
    machine=62,
    nop=b"\x90",
    relocations=tuple(R.values()),
    references=REFERENCES,
    unwinding=UNWINDING,
    feature_property=0xC0000002,
    features={"ibt": 1, "shstk": 2},
    capstone=("CS_ARCH_X86", "CS_MODE_64"),
    linking=LINKING,
    instructions=_instructions,
    architecture="x86_64",
    convention=Convention(UNWINDING.numbers("rbx rbp r12 r13 r14 r15"), red_zone=128),
)
